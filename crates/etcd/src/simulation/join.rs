//! `join` on one host.

use std::time::Duration;

use super::promises::Promise;
use super::replies::Replies;
use super::world::World;
use crate::client::EtcdError;
use crate::join::{Join, JoinAction, JoinChange, JoinError, JoinEvent};
use crate::observe::GroupProbe;
use crate::spec::JoinSpec;
use crate::view::GroupStatus;

use super::processes::Process;

/// Then `join` cleans up, and is started again. The long one outlasts the wait for EC2.
const JOIN_TIMEOUTS: [u64; 3] = [90, 90, 900];

impl Process {
    /// Returns whether this member is a voter.
    pub async fn join(mut self) -> bool {
        let etcd = self.lock_spec().etcd;
        let spec = JoinSpec {
            endpoint: etcd.endpoints[0].clone(),
            size: self.setup.size,
            env_file: "/env".into(),
            data_dir: "/data".into(),
            state_dir: "/state".into(),
            lock_key: String::new(),
            peer_url: None,
            found: false,
            dry_run: false,
            is_supervised: true,
        };
        let mut probe = GroupProbe::new(self.io.clone(), &spec, &etcd);
        let timeout = self.io.world().rng.choice(JOIN_TIMEOUTS).unwrap();
        let mut machine = Join::new(spec, Duration::from_secs(timeout), self.writer());
        let instance = self.instance();
        for first in [
            JoinEvent::Start,
            JoinEvent::Stop {
                is_interrupted: false,
            },
        ] {
            let mut next = Some(first);
            while let Some(event) = next.take() {
                for action in machine.next(event, self.elapsed()) {
                    let disk = |io: &Replies| io.world().disk(io.host);
                    match action {
                        JoinAction::Finish => {}
                        JoinAction::Sleep(pause) => self.rest(pause, [machine.finding()]).await,
                        JoinAction::ReadDisk => {
                            next = Some(JoinEvent::DiskRead {
                                instance: instance.clone(),
                                disk: disk(&self.io),
                            })
                        }
                        JoinAction::Poll {
                            instance,
                            has_data,
                            is_optional,
                        } => {
                            self.begin_poll();
                            next = Some(match probe.poll(&self.io, &instance, has_data).await {
                                Ok(seen) => {
                                    if let Some(answer) = probe.own_answer(&seen) {
                                        self.io.world().hosts[self.host].last_answer = Some(answer);
                                    }
                                    JoinEvent::Polled(seen.into(), disk(&self.io))
                                }
                                Err(_) if is_optional => JoinEvent::Polled(
                                    GroupStatus::empty(instance).into(),
                                    disk(&self.io),
                                ),
                                Err(error) => JoinEvent::Failed(JoinError::Aws(error)),
                            });
                        }
                        JoinAction::PollEtcd { instance } => {
                            self.begin_poll();
                            next = Some(JoinEvent::EtcdPolled(
                                probe.poll_etcd(&self.io, &instance).await.into(),
                            ));
                        }
                        JoinAction::Apply(change) => {
                            let target = probe.client.connect(&etcd, None).await;
                            let result = self.apply(change, target).await;
                            next = Some(
                                result.unwrap_or_else(|error| JoinEvent::Failed(error.into())),
                            );
                        }
                    }
                }
            }
        }
        let result = machine.into_result();
        let mut world = self.io.world();
        world.note(self.host, format!("join ends: {}", result.reason));
        let own = &world.hosts[self.host];
        let is_refused = world.disk(self.host).owner.is_some()
            && !own.may_etcd_start
            && result.state != base::State::Pending;
        world.require(!is_refused, Promise::DataIsKept);
        // `leave` may have removed the member since.
        let is_learner = world
            .member_on(self.host)
            .is_some_and(|member| member.is_learner);
        let is_voter = world.hosts[self.host].data.is_some() && !is_learner;
        world.require(is_voter || !result.is_ready(), Promise::ReadyMeansVoter);
        result.is_ready()
    }

    async fn apply(
        &mut self,
        change: JoinChange,
        target: Result<usize, EtcdError>,
    ) -> Result<JoinEvent, EtcdError> {
        self.note(format!("join: {change}"));
        let (host, polled) = (self.host, self.polled);
        match change {
            JoinChange::WriteLock(write) => {
                return Ok(JoinEvent::LockWritten(
                    self.write_lock(target, write).await?,
                ));
            }
            JoinChange::Remove(member, _) => {
                self.call(target, move |world, cluster| {
                    world.remove(host, cluster, member.id, polled)
                })
                .await?
            }
            JoinChange::AddLearner(url) => {
                let add = move |world: &mut World, cluster: usize| {
                    let learner = world.new_member("", &url, true);
                    let members = &mut world.clusters[cluster].members;
                    // etcd allows one learner, and one member for each peer URL.
                    if members
                        .iter()
                        .all(|m| !m.is_learner && m.peer_urls != learner.peer_urls)
                    {
                        members.push(learner);
                        world.judge_change(cluster, polled);
                    }
                };
                self.call(target, add).await?
            }
            JoinChange::Promote(id) => {
                let promote = move |world: &mut World, cluster: usize| {
                    let is_under_other_lock = world.clusters[cluster]
                        .lock_record()
                        .is_some_and(|lock| lock.holder.member.is_some());
                    if is_under_other_lock {
                        world.count("repaired under a lock");
                    }
                    let mut members = world.clusters[cluster].members.iter_mut();
                    if let Some(learner) = members.find(|m| m.id == id && m.is_learner) {
                        learner.is_learner = false;
                        world.count("promoted");
                        world.judge_change(cluster, polled);
                    }
                };
                self.call(target, promote).await?
            }
            local => {
                self.io.delay(100).await;
                let mut world = self.io.world();
                let host = &mut world.hosts[host];
                match local {
                    JoinChange::WriteEnvironment(record) => {
                        host.disk.environment = Some(record.environment.clone());
                        host.disk.record = Some(record);
                    }
                    JoinChange::SaveRecord(record) => host.disk.record = Some(record),
                    JoinChange::DeleteEnvironment => host.disk.environment = None,
                    _ => host.may_etcd_start = true,
                }
            }
        }
        Ok(JoinEvent::Applied)
    }
}
