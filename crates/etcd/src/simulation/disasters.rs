//! What costs a cluster with a store its quorum, and the operator who brings it back.

use super::world::World;
use super::{SECOND, Simulation};
use crate::observe::{StoreReader, possible_voters};
use crate::records::{Order, SnapshotReason};
use crate::rules::recovery::{NoPlan, ordered_plan, plan};
use crate::view::RecoveryView;

impl Simulation {
    /// Brings one of them on now.
    pub(super) fn strike_disaster(&self) {
        let mut world = self.world();
        let mut hosts = world.existing();
        world.rng.shuffle(&mut hosts);
        let (majority, rest) = hosts.split_at(hosts.len().div_ceil(2));
        let pause = 20 * SECOND + world.up_to(150 * SECOND);
        let until = world.now + pause;
        world.faults_end = world.faults_end.max(until);
        match world.rng.u8(..8) {
            0 | 1 => {
                majority.iter().for_each(|host| world.terminate(*host));
                // The survivor's client port then answers nothing.
                for host in rest {
                    if world.rng.u8(..3) == 0 && world.is_on(*host) && !world.hosts[*host].is_let_go
                    {
                        world.power_off(*host, 5 * SECOND);
                        self.kill(*host, |_| true);
                    }
                }
            }
            2 => hosts.iter().for_each(|host| world.terminate(*host)),
            3 | 4 => {
                world.log.push("the group is scaled to 0".into());
                world.emptied = Some(world.now);
                world.emptied_until = until;
                for host in hosts {
                    let now = world.now;
                    world.hosts[host].noticed.get_or_insert(now);
                }
            }
            5 => {
                for host in majority {
                    world.note(
                        *host,
                        format!("is cut off, and perhaps detached, for {pause:.0?}"),
                    );
                    world.count("majority cut off");
                    let is_detached =
                        world.rng.u8(..4) == 0 && world.hosts[*host].noticed.is_none();
                    let now = world.now;
                    world.hosts[*host].cut_until = until;
                    if is_detached {
                        world.hosts[*host].detached.get_or_insert(now);
                        let host = *host;
                        self.at(until + 30 * SECOND, move |world| {
                            world.terminate_if_exists(host)
                        });
                    }
                }
                rest.iter().take(1).for_each(|host| world.terminate(*host));
            }
            // One member keeps its list while all the others are replaced, and some of the new ones die.
            _ => {
                let Some((stale, others)) = hosts.split_first() else {
                    return;
                };
                world.note(*stale, format!("is cut off for {pause:.0?}"));
                world.hosts[*stale].cut_until = until;
                for host in others {
                    let now = world.now;
                    world.hosts[*host].noticed.get_or_insert(now);
                }
                let (stale, others) = (*stale, others.to_vec());
                let at = world.now + world.up_to(pause);
                self.at(at, move |world| {
                    others
                        .into_iter()
                        .for_each(|host| world.terminate_if_exists(host));
                    let known = &world.hosts[stale].known;
                    if world.hosts[stale]
                        .data
                        .is_some_and(|(it, _)| world.clusters[it].members != *known)
                    {
                        world.count("survivor with a stale list");
                    }
                });
            }
        }
        world.settle();
    }

    /// The timer of one member.
    pub(super) fn save_on_schedule(&self) {
        let mut world = self.world();
        let existing = world.existing();
        let host = world.rng.choice(existing).filter(|host| {
            world.has_quorum(*host) && world.member_on(*host).is_some_and(|it| !it.is_learner)
        });
        if let Some(data) = host.and_then(|host| world.read_data(host)) {
            let _ = world.save(data, SnapshotReason::Scheduled);
        }
    }

    /// `recover`, and a while later `recover --confirm`. Once the faults are over, the operator
    /// terminates what has long stood in the way.
    pub(super) async fn recover(self) {
        let io = self.replies(0);
        let read = async || {
            let store = io.contents().await.ok()?;
            let group = store.generation.as_ref()?.group.clone()?;
            let now = io.world().clock();
            let instances = possible_voters(&io, &store, &group, now.millis() / 1000).await;
            Some(RecoveryView {
                store,
                instances,
                now,
            })
        };
        let Some(view) = read().await else { return };
        let token = match plan(&view, None) {
            _ if (view.store.order.iter()).any(|order| ordered_plan(&view, order).is_ok()) => {
                return;
            }
            Ok(plan) => plan.token,
            Err(NoPlan::NoProof(obstacles)) => {
                let mut world = io.world();
                let patience = 240 * SECOND + 2 * world.setup.max_aws_lag;
                let since = world
                    .faults_end
                    .max(world.quorum_seen)
                    .max(world.operator_acted);
                if world.now > since + patience {
                    world.operator_acted = world.now;
                    for obstacle in obstacles {
                        if let Some(host) = world.hosts.iter().position(|it| it.id == obstacle.name)
                        {
                            world.note(host, format!("stands in the way: {}", obstacle.cause));
                            world.count("terminated by the operator");
                            world.terminate_if_exists(host);
                        }
                    }
                }
                return;
            }
            Err(_) => return,
        };
        io.delay(10_000).await;
        let Some(view) = read().await else { return };
        let Some(plan) = plan(&view, None).ok().filter(|plan| plan.token == token) else {
            return io.world().count("stale token");
        };
        io.delay(2_000).await;
        let mut world = io.world();
        world
            .log
            .push(format!("the restore of {} is ordered", plan.snapshot.stem));
        world.events += 1;
        let orders = world.store.orders.entry(plan.terms.generation).or_default();
        if orders.len() as u64 == view.store.orders {
            orders.push(Order {
                time: view.now,
                token,
                snapshot: plan.snapshot.stem,
                terms: plan.terms,
            });
        }
    }
}

impl World {
    pub fn terminate_if_exists(&mut self, host: usize) {
        if self.hosts[host].terminated.is_none() {
            self.terminate(host);
        }
    }
}
