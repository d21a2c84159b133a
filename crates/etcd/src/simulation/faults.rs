//! The faults that strike a history.

use super::world::{Cut, World};
use super::{Command, SECOND, Simulation};

impl Simulation {
    /// Brings a fault within the next second.
    pub(super) fn strike_soon(&self) {
        let simulation = self.clone();
        let pause = self.world().up_to(SECOND);
        self.after(pause, move |world| simulation.strike(world));
    }

    fn strike(&self, world: &mut World) {
        let existing = world.existing();
        let Some(host) = world.rng.choice(existing).filter(|host| world.is_on(*host)) else {
            return;
        };
        let lock = world
            .serving
            .and_then(|cluster| world.clusters[cluster].lock_record());
        if lock.is_some_and(|lock| lock.holder.name == world.hosts[host].id) {
            world.count("holder struck");
        }
        let pause = SECOND + world.up_to(30 * SECOND);
        let until = world.now + pause;
        let it = &world.hosts[host];
        let may_be_retained = it.noticed.is_some() && it.retained.is_none() && !it.is_let_go;
        // A host that `leave` has let go is terminated whether or not it crashes first.
        let may_crash = !it.is_let_go;
        match world.rng.u32(..32) {
            0 => world.terminate(host),
            1 if world.created.is_some() && may_crash => {
                world.note(host, "loses its data");
                world.count("data lost");
                world.power_off(host, pause);
                world.hosts[host].data = None;
                world.hosts[host].disk.has_data = false;
                world.hosts[host].disk.restored = None;
                self.kill(host, |_| true);
            }
            2..=4 if may_be_retained => {
                world.note(host, "is retained, until an operator terminates it");
                world.hosts[host].retained = Some(world.now);
                self.at(until + 40 * SECOND, move |world| {
                    if world.hosts[host].terminated.is_none() {
                        world.terminate(host);
                    }
                });
            }
            5..=7 if may_crash => {
                world.power_off(host, pause);
                self.kill(host, |_| true);
            }
            8..=10 => {
                world.note(host, format!("etcd is down for {pause:.0?}"));
                world.hosts[host].down_until = until;
            }
            11..=14 => {
                world.note(host, format!("is cut off for {pause:.0?}"));
                world.hosts[host].cut_until = until;
            }
            15 | 16 => world
                .clusters
                .iter_mut()
                .for_each(|cluster| cluster.term += 1),
            17 | 18 => change_aws_lag(world, host),
            // Nothing could know of a member whose data and state files are both missing.
            19 if may_crash && world.hosts[host].last_answer.is_some() => {
                world.power_off(host, pause);
                world.note(host, "its volume is mounted late");
                world.count("late disk");
                world.hosts[host].unmounted_until = until + world.up_to(55 * SECOND);
                self.kill(host, |_| true);
            }
            20 if may_crash && world.disk(host).owner.is_some() => {
                world.power_off(host, pause);
                world.note(host, "its state files are damaged");
                world.count("state files damaged");
                world.hosts[host].disk.record = None;
                world.hosts[host].last_answer = None;
                self.kill(host, |_| true);
            }
            21..=23 => {
                let other = world.rng.choice(world.existing()).unwrap();
                if other != host && world.cut_between(host, other).is_none() {
                    let is_one_way = world.rng.bool();
                    world.note(
                        host,
                        format!("is cut from host {other}; one way: {is_one_way}"),
                    );
                    world.count(if is_one_way {
                        "one-way cut"
                    } else {
                        "two-way cut"
                    });
                    world.cuts.push(Cut {
                        hosts: [host, other],
                        is_one_way,
                        from: world.now,
                        until: until + pause,
                    });
                }
            }
            24 => {
                if let Some((cluster, id)) = world.hosts[host].data {
                    world.note(host, "raises an alarm, until an operator disarms it");
                    world.count("alarm");
                    world.clusters[cluster].alarm = Some(id);
                    self.at(until, move |world| {
                        world.clusters[cluster].alarm = None;
                        world.events += 1;
                    });
                }
            }
            25 => world.store.down_until = until,
            _ => {
                world.note(host, "its commands are killed");
                self.kill(host, |command| command != Command::Unlock);
            }
        }
        world.settle();
    }
}

/// Replicas of AWS differ: most are nearly current, and some lag by as much as the history allows.
pub fn change_aws_lag(world: &mut World, host: usize) {
    let limit = if world.rng.bool() {
        world.setup.max_aws_lag
    } else {
        SECOND
    };
    world.hosts[host].aws_lag = world.up_to(limit);
}
