//! The commands on one host. Each runs the real machine on the real observer, and stands in only
//! for the driver: it carries the actions out on the world, where a call may be lost or late.

use std::time::Duration;

use base::retry::RetryClass;
use base::{Finding, MemberAnswer, QuorumAnswer, Timing, Verdict};

use super::Simulation;
use super::promises::Promise;
use super::replies::{Replies, no_answer};
use super::world::{Setup, World};
use crate::client::lock::{LockStage, LockWrite};
use crate::client::{EtcdError, TxnOutcome};
use crate::join::{Join, JoinAction, JoinChange, JoinError, JoinEvent};
use crate::leave::{Departure, Destination, HookReply, Leave, LeaveAction, LeaveEvent, LeavePoll};
use crate::lock::{
    Acquire, LockAction, LockEvent, LockMachine, LockPurpose, LockRequest, Release, UnlockReason,
};
use crate::observe::{
    ClusterClient, GroupProbe, GroupWatch, MembershipProbe, Transport, ask_about_quorum_through,
};
use crate::rules::verdict::Assessment;
use crate::spec::{EtcdSpec, HookResult, JoinSpec, LeaveSpec, Level, LockSpec};
use crate::view::MembershipStatus;

/// Then `join` cleans up, and is started again.
const JOIN_TIMEOUT: Duration = Duration::from_secs(90);
/// The other commands wait for longer than any history lasts.
const TIMEOUT: Duration = Duration::from_secs(100_000);
/// How late a call may take effect. etcd gives up on a request after seven seconds.
const MAX_IN_FLIGHT: Duration = Duration::from_secs(7);

/// One command.
pub struct Process {
    simulation: Simulation,
    io: Replies,
    host: usize,
    setup: Setup,
    began: Duration,
    /// When its last poll began, and since when this host's etcd had been running then.
    polled: Duration,
    etcd_since: Option<Duration>,
    /// What it waits for, and since when.
    waiting: (String, Duration),
}

impl Process {
    pub fn new(simulation: &Simulation, host: usize) -> Process {
        let world = simulation.world();
        Process {
            simulation: simulation.clone(),
            io: simulation.replies(host),
            host,
            setup: world.setup,
            began: world.now,
            polled: world.now,
            etcd_since: None,
            waiting: (String::new(), world.now),
        }
    }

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
        };
        let mut probe = GroupProbe::new(self.io.clone(), &spec, &etcd);
        let mut machine = Join::new(spec, JOIN_TIMEOUT, self.writer());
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
                    let disk = |io: &Replies| io.world().hosts[io.host].disk.clone();
                    match action {
                        JoinAction::Finish => {}
                        JoinAction::Sleep(pause) => self.rest(pause, [machine.finding()]).await,
                        JoinAction::ReadDisk => {
                            next = Some(JoinEvent::DiskRead {
                                instance: instance.clone(),
                                disk: disk(&self.io),
                            })
                        }
                        JoinAction::Poll { instance, has_data } => {
                            self.begin_poll();
                            next = Some(match probe.poll(&self.io, &instance, has_data).await {
                                Ok(seen) => JoinEvent::Polled(seen.into(), disk(&self.io)),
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

    /// `lock`, and after its yes a reboot. Before that, a second call may find the gate closed.
    pub async fn lock_and_reboot(mut self) {
        self.lock().await;
        let simulation = self.simulation.clone();
        let host = self.host;
        let pause = self.io.world().up_to(Duration::from_secs(20));
        let off_until = self.io.world().hosts[host].off_until;
        self.simulation.after(pause, move |world| {
            // A power cut has done the job already.
            if world.is_on(host) && world.hosts[host].off_until == off_until {
                world.hosts[host].wants_reboot = false;
                world.count("rebooted");
                let pause = Duration::from_secs(1) + world.up_to(Duration::from_secs(20));
                world.power_off(host, pause);
                world.forget_uptime(host);
                simulation.kill(host, |_| true);
            }
        });
        if self.io.world().is_unlucky(4) {
            self.io.world().count("called again");
            self.simulation.strike_soon();
            Process::new(&self.simulation, host).lock().await;
        }
        self.io.sleep(TIMEOUT).await;
    }

    /// Returns after a yes.
    pub async fn lock(&mut self) {
        let request = LockRequest {
            purpose: LockPurpose::Stop,
            reason: String::new(),
            instance: Some(self.instance()),
            writer: self.writer(),
        };
        let acquire = Acquire::new(request, LockStage::Granted, self.setup.stable_for, TIMEOUT);
        assert_eq!(
            self.run(acquire, Level::MayStop, false).await,
            Verdict::Ready
        );
        self.note("lock says yes");
        self.io
            .world()
            .judge_yes(self.host, self.polled, false, Duration::MAX);
    }

    /// `unlock`, as at every boot.
    pub async fn unlock(mut self) {
        let release = Release::new(UnlockReason::Requested, self.setup.stable_for, TIMEOUT);
        assert_eq!(self.run(release, Level::Member, true).await, Verdict::Ready);
    }

    async fn run(
        &mut self,
        mut machine: impl LockMachine,
        level: Level,
        is_unlock: bool,
    ) -> Verdict {
        let mut probe = self.membership_probe(level);
        let mut event = LockEvent::Start;
        loop {
            for action in machine.next(
                std::mem::replace(&mut event, LockEvent::Start),
                self.elapsed(),
            ) {
                match action {
                    LockAction::Finish(verdict) => return verdict,
                    LockAction::Sleep(pause) => {
                        self.rest(pause, machine.findings().map(|(_, f)| f)).await
                    }
                    LockAction::Poll => {
                        event = LockEvent::Polled(self.poll(&mut probe).await.into())
                    }
                    LockAction::Write(write) => {
                        if is_unlock {
                            self.io.world().judge_unlock(self.etcd_since, self.polled);
                        }
                        let target = probe.client.connect(&probe.spec, None).await;
                        event = LockEvent::Written(self.write_lock(target, write).await);
                    }
                }
            }
        }
    }

    /// Returns when the hook has its result.
    pub async fn leave(mut self) {
        let Setup {
            removes_member,
            drains,
            stable_for,
            ..
        } = self.setup;
        let spec = LeaveSpec {
            hook: String::new(),
            lock: Some(self.lock_spec()),
            removes_member,
            drain: drains.then(String::new),
            drain_limit: TIMEOUT,
            on_return: String::new(),
            waits_for_next_hook: false,
            on_timeout: HookResult::Abandon,
            timing: Timing {
                timeout: TIMEOUT,
                stable_for,
                fail_after: None,
            },
            state_dir: "/state".into(),
        };
        let host = self.host;
        let clock = self.io.wall_clock();
        let saved = self.io.world().hosts[host].departure.clone();
        let departure = saved.unwrap_or(Departure {
            destination: Destination::Termination,
            noticed: clock,
            drained: false,
            result: None,
            member: None,
        });
        if departure.result.is_some() {
            return;
        }
        let mut machine = Leave::new(&spec, departure, &self.instance(), clock, self.writer());
        let mut probe = self.membership_probe(if removes_member {
            Level::MayRemove
        } else {
            Level::MayStop
        });
        let group = GroupWatch::default();
        let mut group_due = Duration::ZERO;
        let mut held = None;
        let mut event = LeaveEvent::Start;
        loop {
            for action in machine.next(
                std::mem::replace(&mut event, LeaveEvent::Start),
                self.elapsed(),
            ) {
                let is_retained = self.io.world().hosts[host].retained.is_some();
                if !matches!(
                    action,
                    LeaveAction::Poll | LeaveAction::Sleep(_) | LeaveAction::WriteLock(_)
                ) {
                    self.note(format!("leave: {action:?}"));
                }
                match action {
                    LeaveAction::Finish(..) => return,
                    LeaveAction::Sleep(pause) => {
                        self.rest(pause, machine.findings().into_iter().map(|(_, f)| f))
                            .await
                    }
                    LeaveAction::Save(departure) => {
                        self.io.world().hosts[host].departure = Some(departure)
                    }
                    LeaveAction::CheckRetained { .. } => event = LeaveEvent::Retained(is_retained),
                    LeaveAction::ReleaseLock => {
                        self.io.world().count("retained");
                        let release = Release::new(UnlockReason::Retained, Duration::ZERO, TIMEOUT);
                        Process::new(&self.simulation, host)
                            .run(release, Level::Member, false)
                            .await;
                    }
                    LeaveAction::Poll => {
                        if self.io.now() >= group_due {
                            group.refresh(&self.io).await;
                            group_due = self.io.now() + Duration::from_secs(5);
                        }
                        probe.consider_hosts(&group.hosts.borrow());
                        let status = self.poll(&mut probe).await;
                        held = status
                            .own_lock()
                            .and_then(|lock| Some(lock.record.as_ref()?.stage));
                        let leader = if removes_member && held.is_some() {
                            probe.leader().await
                        } else {
                            None
                        };
                        let capacity = group.capacity.borrow().clone();
                        event = LeaveEvent::Polled(Box::new(LeavePoll {
                            status,
                            capacity,
                            leader,
                            seems_retained: is_retained,
                        }));
                    }
                    LeaveAction::WriteLock(write) => {
                        let stage = write.record.as_ref().map(|record| record.stage);
                        if stage == Some(LockStage::Granted) && held != stage {
                            self.io.world().judge_leaving(host, self.polled);
                        }
                        let target = probe.client.connect(&probe.spec, None).await;
                        event = LeaveEvent::LockWritten(self.write_lock(target, write).await);
                    }
                    LeaveAction::Drain => {
                        self.io.world().judge_disruption(host);
                        self.io.delay(70_000).await;
                        self.io.world().hosts[host].was_drained = true;
                        event = LeaveEvent::Drained;
                    }
                    LeaveAction::MoveLeader { from, to } => {
                        let target = probe.client.connect(&probe.spec, Some(from)).await;
                        let move_leader = move |world: &mut World, cluster: usize| {
                            world.clusters[cluster].leader = to;
                            world.clusters[cluster].term += 1;
                            world.count("leader moved");
                        };
                        let _ = self.call(target, move_leader).await;
                        event = LeaveEvent::LeaderMoveSent;
                    }
                    LeaveAction::RemoveMember(id) => {
                        let polled = self.polled;
                        let until = self.io.now() + MAX_IN_FLIGHT;
                        self.io.world().judge_disruption(host);
                        self.io.world().judge_yes(host, polled, true, until);
                        let target = probe.client.connect(&probe.spec, None).await;
                        let _ = self
                            .call(target, move |world, cluster| {
                                world.remove(host, cluster, id, polled)
                            })
                            .await;
                        event = LeaveEvent::RemovalSent;
                    }
                    LeaveAction::Complete(result) => {
                        assert_eq!(result, HookResult::Continue);
                        event = LeaveEvent::Completed(self.complete_hook());
                    }
                }
            }
        }
    }

    /// Auto Scaling terminates the instance soon after a CONTINUE, whose reply may be lost.
    fn complete_hook(&self) -> HookReply {
        let host = self.host;
        let mut world = self.io.world();
        if world.hosts[host].retained.is_some() {
            return HookReply::Over(String::new());
        }
        let is_lost = world.is_unlucky(5);
        if !is_lost || world.rng.bool() {
            world.judge_continue(host, self.polled);
            world.hosts[host].is_let_go = true;
            world.count("left");
            let at = world.now + world.up_to(Duration::from_secs(10));
            self.simulation.at(at, move |world| {
                if world.hosts[host].terminated.is_none() {
                    world.terminate(host);
                    world.forget_uptime(host);
                }
            });
        }
        if !is_lost {
            return HookReply::Accepted;
        }
        HookReply::Failed {
            class: RetryClass::Transient,
            cause: String::new(),
            jitter: world.rng.u8(..),
        }
    }

    /// One poll of `check` or `gate`.
    pub async fn check(mut self, level: Level) {
        let spec = EtcdSpec {
            level,
            ..self.lock_spec().etcd
        };
        let mut client = ClusterClient::new(self.io.clone());
        self.begin_poll();
        let holder = self.io.world().other_may_stop(self.host);
        let view = client.poll(&spec, spec.endpoints.first()).await;
        let (serves, can_spare) = {
            let world = self.io.world();
            let is_voter = world
                .member_on(self.host)
                .is_some_and(|member| !member.is_learner);
            let can_spare = |host| world.can_spare(host, self.polled, level == Level::MayRemove);
            let can_spare = match level {
                Level::Member => true,
                Level::Spare if self.setup.size == 1 => true,
                Level::Spare => world.existing().into_iter().all(can_spare),
                _ => can_spare(self.host),
            };
            (is_voter && world.has_quorum(self.host), can_spare)
        };
        let finding = client
            .finding_with_lock(&Assessment::new(&spec, &view), &self.io)
            .await;
        let mut world = self.io.world();
        world.count(if finding.is_ready() {
            "check says yes"
        } else {
            "check says no"
        });
        if finding.is_ready() {
            world.require(serves || level.is_gate(), Promise::ReadyMeansVoter);
            world.require(can_spare, Promise::StopKeepsQuorum);
            let is_held = holder.is_some() && holder == world.other_may_stop(self.host);
            world.require(!is_held || level == Level::Member, Promise::OneHolder);
        }
    }

    /// `run`'s question before a FAILURE.
    pub async fn ask_about_quorum(self) {
        let spec = EtcdSpec {
            guards: true,
            ..self.lock_spec().etcd
        };
        let last = self.io.world().hosts[self.host].last_answer.clone();
        let answer =
            ask_about_quorum_through(self.io.clone(), Some(&spec), last.as_ref(), false).await;
        let mut world = self.io.world();
        let runs = world.hosts[self.host].running_since.is_some();
        // A lone voter holds up no other member's quorum.
        let is_alone = world
            .clusters
            .iter()
            .all(|cluster| cluster.voters().count() == 1);
        let is_needed = !world.can_spare(self.host, self.polled, false) && !is_alone;
        let (event, holds) = match &answer {
            QuorumAnswer::Own(MemberAnswer { needed: None, .. })
            | QuorumAnswer::Cluster { needed: None } => ("quorum can spare it", !is_needed),
            QuorumAnswer::NoMember => ("no member", !runs),
            _ => ("quorum may need it", true),
        };
        world.count(event);
        world.require(holds, Promise::FailureKeepsQuorum);
        if let QuorumAnswer::Own(answer) = answer {
            world.hosts[self.host].last_answer = Some(answer);
        }
    }

    fn lock_spec(&self) -> LockSpec {
        LockSpec {
            etcd: EtcdSpec {
                endpoints: vec!["http://127.0.0.1:2379".parse().unwrap()],
                size: Some(self.setup.size),
                ..EtcdSpec::default()
            },
            also_required: None,
            healthy: Level::Member,
            state_dir: "/state".into(),
            reason: None,
            command_limit: TIMEOUT,
            unlock_timeout: TIMEOUT,
            is_forced: false,
            is_configured: true,
        }
    }

    fn membership_probe(&self, level: Level) -> MembershipProbe<Replies> {
        let last = self.io.world().hosts[self.host].last_answer.clone();
        MembershipProbe::new(self.io.clone(), &self.lock_spec(), level, last)
    }

    async fn poll(&mut self, probe: &mut MembershipProbe<Replies>) -> MembershipStatus {
        self.begin_poll();
        let status = probe.poll(&self.io, || self.elapsed()).await;
        if probe.last.is_some() {
            self.io.world().hosts[self.host]
                .last_answer
                .clone_from(&probe.last);
        }
        status
    }

    fn begin_poll(&mut self) {
        let mut world = self.io.world();
        world.settle();
        world.count("polls");
        self.polled = world.now;
        self.etcd_since = world.hosts[self.host].running_since;
    }

    async fn write_lock(
        &mut self,
        target: Result<usize, EtcdError>,
        write: LockWrite,
    ) -> Result<TxnOutcome, EtcdError> {
        let stage = write.record.as_ref().map(|record| record.stage);
        self.note(format!("writes {stage:?} over revision {}", write.revision));
        self.call(target, move |world, cluster| {
            world.write_lock(cluster, &write)
        })
        .await
    }

    /// A call to the etcd on the host `target`. It may be lost on either way, or take effect late.
    async fn call<T>(
        &self,
        target: Result<usize, EtcdError>,
        effect: impl FnOnce(&mut World, usize) -> T + 'static,
    ) -> Result<T, EtcdError> {
        self.io.delay(200).await;
        let cluster = self.io.cluster_at(target?)?;
        if !self.io.world().is_unlucky(6) {
            let reply = effect(&mut self.io.world(), cluster);
            self.io.delay(200).await;
            return Ok(reply);
        }
        let mishaps = [
            ("lost request", None),
            ("lost reply", Some(Duration::ZERO)),
            ("late call", Some(MAX_IN_FLIGHT - Duration::from_secs(1))),
        ];
        let (name, limit) = self.io.world().rng.choice(mishaps).unwrap();
        self.io.world().count(name);
        self.io.world().note(self.host, name);
        if let Some(limit) = limit {
            let pause = self.io.world().up_to(limit);
            self.simulation.after(pause, move |world| {
                if world.serving == Some(cluster) {
                    effect(world, cluster);
                }
            });
            // While a slow call is on its way, a fault may close the gate.
            if !limit.is_zero() {
                self.simulation.strike_soon();
            }
        }
        self.io.delay(3000).await;
        Err(no_answer())
    }

    /// Sleeps for `pause`. To save time, a process that has waited for the same thing for a while
    /// sleeps on until something happens, as if its host were slow.
    async fn rest<'a>(&mut self, pause: Duration, findings: impl IntoIterator<Item = &'a Finding>) {
        let awaited = findings.into_iter().filter(|finding| !finding.is_ready());
        let reasons: Vec<_> = awaited.map(|finding| finding.reason.as_str()).collect();
        let reason = reasons.last().copied().unwrap_or_default();
        let words: String = reason
            .chars()
            .filter(|c| c.is_ascii_lowercase())
            .take(40)
            .collect();
        let now = self.io.now();
        if words != self.waiting.0 {
            self.note(format!("waits: {reason}"));
            self.waiting = (words, now);
        }
        let events = self.io.world().events;
        self.io.sleep(pause).await;
        let waited = now - self.waiting.1;
        // A gap would start a running window again.
        if waited > Duration::from_secs(1)
            && !reasons.iter().any(|text| text.contains("steady for"))
        {
            let until = now + waited.min(Duration::from_secs(30));
            while self.io.now() < until && self.io.world().events == events {
                self.io.delay(1500).await;
            }
        }
    }

    fn note(&self, event: impl std::fmt::Display) {
        self.io.world().note(self.host, event);
    }

    fn instance(&self) -> String {
        self.io.world().hosts[self.host].id.clone()
    }

    fn writer(&self) -> u32 {
        self.io.world().rng.u32(..)
    }

    fn elapsed(&self) -> Duration {
        self.io.now() - self.began
    }
}
