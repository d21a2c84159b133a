//! Chooses the next step of `join`, from the disk and one poll.

use std::time::Duration;

use base::text::truncate;
use base::{Finding, Lifecycle, State};

pub use super::change::JoinChange;
use super::environment;
use super::recovery::{Outage, follow_generation};
use crate::client::grpc::Member;
use crate::client::lock::{HeldLock, LockStage, LockWrite};
use crate::lock::{Claim, LockPurpose, LockRequest};
use crate::records::Generation;
use crate::rules::health::{ClusterHealth, MemberStatus};
use crate::rules::join as rules;
use crate::rules::lock::{allows_repair, availability, is_held_by_join, is_orphaned, key_failure};
use crate::rules::{creation, own_member};
use crate::spec::JoinSpec;
use crate::view::{DiskState, GroupStatus, JoinRecord, PeerInstance};

pub const NEEDS_ROOT: &str = "`join` needs an etcd user with the role root";

/// What follows from one poll.
pub enum JoinStep {
    /// A change to make. A new poll follows, whether or not the change succeeds.
    Apply(JoinChange),
    Wait(Finding),
    Finish(Finding),
}

/// What `join` carries from one step to the next.
pub struct Planner {
    pub spec: JoinSpec,
    /// A random number for this process.
    pub writer: u32,
    pub claim: Claim,
    pub may_etcd_start: bool,
    has_added_learner: bool,
    /// Whether the member was a voter before this process began. `None` until that is known.
    is_restart: Option<bool>,
    /// The member has joined, or has failed to. What is left is to keep watch over its data.
    pub is_watching: bool,
    /// Why etcd may not start on the data here. With a store, that data is saved before `join` ends.
    pub refusal: Option<Finding>,
    pub outage: Outage,
    /// By the last poll: a cluster has quorum, or the data on this disk is in the store.
    pub is_data_safe: bool,
    /// By the last poll: no cluster has quorum, and there is data to bring one back from.
    pub awaits_recovery: bool,
}

impl Planner {
    /// `writer` is a random number, by which the lock's record names this process.
    pub fn new(spec: JoinSpec, writer: u32) -> Planner {
        Planner {
            spec,
            writer,
            claim: Claim::NotHeld,
            may_etcd_start: false,
            has_added_learner: false,
            is_restart: None,
            is_watching: false,
            refusal: None,
            outage: Outage::default(),
            is_data_safe: false,
            awaits_recovery: false,
        }
    }

    /// Takes note of a change that has succeeded.
    pub fn applied(&mut self, change: &JoinChange) {
        self.may_etcd_start |= *change == JoinChange::LetEtcdStart;
        self.has_added_learner |= matches!(change, JoinChange::AddLearner(_));
        if let JoinChange::MoveDataAside(_) = change {
            let spec = JoinSpec {
                reset: false,
                ..self.spec.clone()
            };
            *self = Planner {
                claim: self.claim,
                ..Planner::new(spec, self.writer)
            };
        }
    }

    /// The step that follows from this host's disk alone, if any. It comes before every poll, so
    /// that a cluster whose members all reboot needs neither quorum nor AWS to come back.
    pub fn local_step(&mut self, instance: &str, disk: &DiskState) -> Option<JoinStep> {
        self.refusal = None;
        if self.is_watching || (self.spec.reset && disk.has_data) {
            return None;
        }
        if !disk.has_data {
            let point = disk.pending_mount.as_ref()?.display();
            let reason = format!(
                "waiting for {point} to be mounted, since the data directory is on that volume"
            );
            return Some(JoinStep::Wait(Finding::pending(reason)));
        }
        let own_file = disk
            .environment
            .as_ref()
            .filter(|text| environment::names_instance(text, instance));
        let record =
            match own_member::check_data_owner(&self.spec, instance, disk, own_file.is_some()) {
                Ok(record) => record.cloned(),
                Err(refusal) if self.spec.store.is_some() => {
                    self.refusal = Some(*refusal);
                    return None;
                }
                Err(refusal) => return Some(JoinStep::Finish(*refusal)),
            };
        let from_data = || {
            let owner = disk.owner.as_ref().filter(|_| own_file.is_none())?;
            Some(JoinRecord {
                instance: instance.into(),
                peer_url: owner.peer_urls.first()?.clone(),
                environment: environment::for_stored_member(&self.spec, owner),
                is_voter: !owner.is_learner,
            })
        };
        // The file may be gone after a reboot, and the data may have been moved since it was written.
        let current = record.or_else(from_data).map(|record| JoinRecord {
            environment: environment::with_data_dir(
                own_file.unwrap_or(&record.environment),
                &self.spec,
            ),
            ..record
        });
        match current {
            Some(record) if disk.environment.as_ref() != Some(&record.environment) => {
                Some(JoinStep::Apply(JoinChange::WriteEnvironment(record)))
            }
            _ if !self.may_etcd_start => Some(JoinStep::Apply(JoinChange::LetEtcdStart)),
            Some(record) if record.is_voter && self.is_restart == Some(false) => {
                let directory = self.spec.data_dir.display();
                Some(JoinStep::Finish(Finding::ready(format!(
                    "{instance} has joined as a voter, and its data is in {directory}"
                ))))
            }
            record => {
                self.is_restart = Some(record.is_some_and(|record| record.is_voter));
                None
            }
        }
    }

    /// Whether the member was already a voter. Polls then only show what its peers know about it.
    pub fn is_restart(&self) -> bool {
        self.is_restart == Some(true)
    }

    /// The step after a poll. `disk` must have been read after the poll, so that a member which has
    /// published itself has its data there.
    pub fn step(&mut self, seen: &GroupStatus, disk: &DiskState, now: Duration) -> JoinStep {
        if let Some(step) = self.local_step(&seen.instance, disk) {
            return step;
        }
        let has_quorum = rules::has_quorum(&seen.view);
        (self.is_data_safe, self.awaits_recovery) = (has_quorum, false);
        if (has_quorum || seen.own().is_none())
            && let Some(withdrawal) = self.outage.withdraw(seen.generation())
        {
            return JoinStep::Apply(withdrawal);
        }
        if has_quorum {
            self.outage = Outage::default();
        }
        let may_stop_etcd = self.spec.watch || self.spec.reset;
        if let Some(change) =
            follow_generation(&self.spec, seen, disk, may_stop_etcd, self.may_etcd_start)
        {
            return JoinStep::Apply(change);
        }
        if self.is_watching || self.refusal.is_some() {
            return self.keep_watch(seen, disk, now);
        }
        if self.is_restart() {
            let finding =
                own_member::after_restart(&self.spec, seen, disk, self.spec.is_supervised);
            return match finding.state {
                State::Pending => JoinStep::Wait(finding),
                _ => JoinStep::Finish(finding),
            };
        }
        if seen.lifecycle == Lifecycle::Terminated {
            // The cluster may need this member's vote until the instance has left.
            let may_get_data = !disk.has_data && now < own_member::DATA_WAIT;
            let waiting = Finding::pending("waiting for this member's data to be mounted");
            return match disk.record.as_ref().filter(|_| may_get_data) {
                Some(record) if record.is_voter => release_lock_and_wait(seen, waiting),
                // An earlier process may have promoted the member, and not have recorded it.
                Some(record) if record.has_environment() && !self.may_etcd_start => {
                    JoinStep::Wait(waiting)
                }
                _ => JoinStep::Finish(Finding::broken("this instance is being terminated")),
            };
        }
        if seen.lifecycle == Lifecycle::WarmPool {
            let reason = "this instance is in a warm pool, and joins only on its way into service";
            return release_lock_and_wait(seen, Finding::pending(reason));
        }
        let Some(own) = seen.own() else {
            return JoinStep::Wait(Finding::pending(
                "AWS does not list this instance in its group yet",
            ));
        };
        if let Err(refusal) = rules::check_one_cluster(&seen.view) {
            return release_lock_and_wait(seen, *refusal);
        }
        if !rules::is_settled(&seen.view) {
            return JoinStep::Wait(Finding::pending("the membership is changing"));
        }
        if let Err(refusal) = creation::check_restore_source(&self.spec, seen, disk) {
            return JoinStep::Finish(*refusal);
        }
        match rules::running_cluster(&seen.view) {
            Some(cluster) => self.inputs(seen, disk, own).join(&cluster, now),
            None => self.without_quorum(seen, disk, own, now),
        }
    }

    pub(super) fn inputs<'a>(
        &'a self,
        seen: &'a GroupStatus,
        disk: &'a DiskState,
        own: &'a PeerInstance,
    ) -> Inputs<'a> {
        Inputs {
            planner: self,
            spec: &self.spec,
            seen,
            disk,
            own,
        }
    }

    /// What to undo before `join` ends without success. A learner that never started would keep
    /// every other instance out, since etcd allows only one. After an interruption the learner
    /// stays, because etcd may be about to start.
    pub fn cleanup(
        &self,
        seen: &GroupStatus,
        has_requested_learner: bool,
        is_interrupted: bool,
    ) -> Vec<JoinChange> {
        let free = own_lock(seen).map(|lock| JoinChange::WriteLock(LockWrite::delete(lock)));
        if free.is_none() && !has_requested_learner {
            return Vec::new();
        }
        let cluster = rules::running_cluster(&seen.view).zip(seen.own());
        let member = cluster.and_then(|(cluster, own)| {
            cluster
                .list
                .members
                .iter()
                .find(|member| rules::is_own_member(&self.spec, own, member))
        });
        let mut changes = Vec::new();
        if let Some(member) =
            member.filter(|member| member.is_learner && !member.has_published() && !is_interrupted)
        {
            let why = "this instance's learner, which never started";
            changes = vec![
                JoinChange::DeleteEnvironment,
                JoinChange::Remove(member.clone(), why),
            ];
        }
        changes.extend(free);
        changes
    }
}

/// All that one step is chosen from, once this instance is known to be in its group.
pub(super) struct Inputs<'a> {
    planner: &'a Planner,
    spec: &'a JoinSpec,
    seen: &'a GroupStatus,
    disk: &'a DiskState,
    own: &'a PeerInstance,
}

impl Inputs<'_> {
    /// `--reset`: the member is removed while it still has its data, which is then moved aside.
    fn reset(&self, cluster: &ClusterHealth<'_>) -> JoinStep {
        let Inputs { seen, disk, .. } = *self;
        let is_own =
            |member: &&Member| Some(member.id) == disk.member_id || member.name == seen.instance;
        let Some(this) = cluster.list.members.iter().find(is_own) else {
            return JoinStep::Apply(JoinChange::MoveDataAside(self.record(String::new())));
        };
        if let Some(refusal) =
            (own_member::check_may_reset(seen, this).err().map(|it| *it)).or(seen.alarm.clone())
        {
            return release_lock_and_wait(seen, refusal);
        }
        let removal = JoinChange::Remove(this.clone(), "which is this instance's, for --reset");
        (self.take_lock(cluster, false)).unwrap_or(JoinStep::Apply(removal))
    }

    /// Deletes the lock that a restore has brought back with the other keys.
    fn drop_restored_lock(&self, cluster: &ClusterHealth<'_>) -> Option<JoinStep> {
        let is_running =
            |it: &&Generation| it.cluster_id == Some(format!("{:x}", cluster.list.cluster));
        let restored = self
            .seen
            .generation()
            .filter(is_running)?
            .restored
            .as_ref()?;
        let lock = self.seen.lock.as_ref().ok()?.as_ref()?;
        let delete = || JoinStep::Apply(JoinChange::WriteLock(LockWrite::delete(lock)));
        (lock.revision <= restored.revision).then(delete)
    }

    /// The step in a cluster that has quorum.
    fn join(&self, cluster: &ClusterHealth<'_>, now: Duration) -> JoinStep {
        let Inputs {
            spec,
            seen,
            disk,
            own,
            ..
        } = *self;
        if let Some(step) = self.drop_restored_lock(cluster) {
            return step;
        }
        let this = cluster
            .statuses
            .iter()
            .find(|status| rules::is_own_member(spec, own, status.member));
        // What is left of an etcd that never reached the old cluster is no member's data.
        let is_leftover = spec.watch
            && this.is_none()
            && disk.cluster_id.is_none()
            && disk.damaged_file.is_none()
            && seen
                .generation()
                .is_some_and(|it| it.has_old_instance(&own.id));
        if disk.has_data && (spec.reset || is_leftover) {
            return self.reset(cluster);
        }
        let startable = this.filter(|this| rules::may_start_as(spec, own, disk, this.member));
        match (this, startable) {
            (Some(this), _) if !this.member.is_learner && this.is_healthy() => {
                return self.finish();
            }
            (None, _) if disk.has_data => {
                let mut finding = Finding::broken(format!(
                    "this instance's data is in {}, but cluster {:x} does not list this instance as a \
                     member. `join` never deletes data",
                    spec.data_dir.display(),
                    cluster.list.cluster
                ));
                finding.next.push("cfn-ready join --reset".into());
                return JoinStep::Finish(finding);
            }
            // An initial member that is late, or a voter that someone added for us, changes no membership.
            (_, Some(voter)) if !voter.member.is_learner => {
                return self.start(cluster, voter.member).unwrap_or_else(|| {
                    let reason = format!("this member is a voter, and {}", rules::trouble(voter));
                    release_lock_and_wait(seen, Finding::pending(reason))
                });
            }
            _ => {}
        }
        if let Some(step) = self.refuse_old_release() {
            return step;
        }
        let former =
            this.filter(|this| startable.is_none() && rules::is_own_member_down(seen, this.member));
        let refusal = former
            .and_then(|former| own_member::check_data_is_lost(spec, former.member, now).err());
        let cannot_start = || {
            own_member::check_can_start(spec, own, seen)
                .err()
                .filter(|_| startable.is_none())
        };
        if let Some(finding) = refusal
            .or_else(cannot_start)
            .map(|refusal| *refusal)
            .or(seen.alarm.clone())
        {
            return release_lock_and_wait(seen, finding);
        }
        let is_gone = |other: &&Member| {
            this.is_none_or(|this| this.member.id != other.id) && rules::may_remove(seen, other)
        };
        let step = match (cluster.list.members.iter().find(is_gone), startable, this) {
            (Some(gone), ..) => {
                JoinStep::Apply(JoinChange::Remove(gone.clone(), "whose instance is gone"))
            }
            (_, Some(learner), _) => self.catch_up(cluster, learner),
            (_, _, Some(former)) if rules::is_own_member_down(seen, former.member) => {
                let why = "which has this instance's name or address, and whose data is lost";
                JoinStep::Apply(JoinChange::Remove(former.member.clone(), why))
            }
            (_, _, Some(_)) => return release_lock_and_wait(seen, self.no_data("answers")),
            (_, _, None) => match rules::check_may_add_learner(spec, seen, cluster) {
                Err(refusal) => return release_lock_and_wait(seen, *refusal),
                Ok(()) if rules::has_record(own, disk) => {
                    JoinStep::Apply(JoinChange::AddLearner(spec.own_peer_url(own)))
                }
                Ok(()) => JoinStep::Apply(JoinChange::SaveRecord(self.record(String::new()))),
            },
        };
        let lock = seen.lock.as_ref().ok().and_then(Option::as_ref);
        let may_stop = lock
            .zip(startable)
            .is_some_and(|(lock, this)| lock.is_held_by(this.member.id));
        let is_repair = match step {
            JoinStep::Apply(JoinChange::Remove(..)) => true,
            // A learner that is about to stop must not become a voter. It must start, or `unlock` would wait for ever.
            JoinStep::Apply(JoinChange::Promote(_)) if may_stop => false,
            _ => may_stop || cluster.healthy() < spec.size,
        };
        self.take_lock(cluster, is_repair).unwrap_or(step)
    }

    fn refuse_old_release(&self) -> Option<JoinStep> {
        Some(
            match rules::release_without_learners(&self.seen.view).transpose()? {
                Ok((url, release)) => JoinStep::Finish(Finding::broken(format!(
                    "{url} runs etcd {}, which has no learners. A member that votes before it has \
                 started can cost the quorum, so `join` needs etcd 3.4 or later",
                    truncate(release, 40)
                ))),
                // Some releases tell this only to root, and none adds a member for anyone else.
                Err(error) if error.is_forbidden() => {
                    JoinStep::Finish(Finding::unknown(NEEDS_ROOT))
                }
                Err(error) => release_lock_and_wait(
                    self.seen,
                    Finding::unknown(format!("cannot read a voter's etcd version: {error}")),
                ),
            },
        )
    }

    /// The next step towards holding the lock. `None` if this process held the granted lock
    /// throughout the poll, or if this is a repair that may go on under another member's lock.
    fn take_lock(&self, cluster: &ClusterHealth<'_>, is_repair: bool) -> Option<JoinStep> {
        let GroupStatus {
            instance, clock, ..
        } = self.seen;
        let request = LockRequest {
            purpose: LockPurpose::Join,
            reason: "it is joining the cluster".into(),
            instance: Some(instance.clone()),
            location: None,
            peer_url: Some(self.spec.own_peer_url(self.own)),
            writer: self.planner.writer,
        };
        let write = match (own_lock(self.seen), &self.seen.lock) {
            (Some(own), _) => {
                let is_granted = own
                    .record
                    .as_ref()
                    .is_some_and(|record| record.stage == LockStage::Granted);
                if is_granted && self.planner.claim.covers(own) {
                    return None;
                }
                request.confirm(None, own, LockStage::Granted, *clock)
            }
            (None, Ok(lock)) => {
                let alive = cluster.serving_ids();
                let counts =
                    |lock: &&HeldLock| !is_orphaned(lock, instance, self.disk.has_data, &alive);
                let finding = availability(lock.as_ref().filter(counts), *clock);
                if !finding.is_ready() {
                    let may_go_on = is_repair && lock.as_ref().is_some_and(allows_repair);
                    return (!may_go_on).then_some(JoinStep::Wait(finding));
                }
                request.claim(None, lock.as_ref(), *clock)
            }
            (None, Err(error)) => return Some(JoinStep::Wait(key_failure("read", error))),
        };
        Some(JoinStep::Apply(JoinChange::WriteLock(write)))
    }

    fn catch_up(&self, cluster: &ClusterHealth<'_>, learner: &MemberStatus<'_>) -> JoinStep {
        if !self.planner.has_added_learner && own_member::may_be_under_removal(self.disk) {
            let why = "this instance's learner, whose removal may be under way";
            return JoinStep::Apply(JoinChange::Remove(learner.member.clone(), why));
        }
        if let Some(step) = self.start(cluster, learner.member) {
            return step;
        }
        match own_member::check_may_promote(self.spec, self.own, self.seen, learner) {
            Ok(()) => JoinStep::Apply(JoinChange::Promote(learner.member.id)),
            Err(refusal) => JoinStep::Wait(*refusal),
        }
    }

    /// The lock is freed before the record says that all is done, since nothing is polled after that.
    fn finish(&self) -> JoinStep {
        if let Some(lock) = own_lock(self.seen) {
            return JoinStep::Apply(JoinChange::WriteLock(LockWrite::delete(lock)));
        }
        if let Err(error) = &self.seen.lock {
            return JoinStep::Wait(key_failure("read", error));
        }
        if !self.disk.has_data {
            return JoinStep::Finish(self.no_data("serves"));
        }
        let before = self.disk.environment.clone().unwrap_or_default();
        let mut record = self.record(environment::after_creation(&before));
        if record.environment != before {
            return JoinStep::Apply(JoinChange::WriteEnvironment(record));
        }
        record.is_voter = true;
        JoinStep::Apply(JoinChange::SaveRecord(record))
    }

    fn no_data(&self, verb: &str) -> Finding {
        Finding::broken(format!(
            "this instance's member {verb}, but {} holds no data; is --data-dir right?",
            self.spec.data_dir.display()
        ))
    }

    /// etcd refuses to start with a list of members that is out of date, so the environment file is
    /// kept in step with the cluster until etcd has run.
    fn start(&self, cluster: &ClusterHealth<'_>, member: &Member) -> Option<JoinStep> {
        if member.has_published() {
            return None;
        }
        self.configure(environment::for_added_member(
            self.spec,
            self.own,
            member.id,
            &cluster.list.members,
        ))
    }

    /// The next step towards starting etcd. `None` once the environment file holds `text` and etcd
    /// may start.
    pub(super) fn configure(&self, text: String) -> Option<JoinStep> {
        let is_written = self.disk.environment.as_ref() == Some(&text);
        let record = self.record(text);
        if !is_written || self.disk.record.as_ref() != Some(&record) {
            return Some(JoinStep::Apply(JoinChange::WriteEnvironment(record)));
        }
        (!self.planner.may_etcd_start).then_some(JoinStep::Apply(JoinChange::LetEtcdStart))
    }

    fn record(&self, environment: String) -> JoinRecord {
        JoinRecord {
            instance: self.own.id.clone(),
            peer_url: self.spec.own_peer_url(self.own),
            environment,
            is_voter: false,
        }
    }
}

/// The lock, if `join` on this instance holds it. `join` must not free a lock that this host's
/// member holds.
pub fn own_lock(seen: &GroupStatus) -> Option<&HeldLock> {
    let lock = seen.lock.as_ref().ok()?.as_ref();
    lock.filter(|lock| is_held_by_join(lock, &seen.instance))
}

/// Frees this instance's lock, and then waits. The instances that `join` waits for may need the
/// lock.
fn release_lock_and_wait(seen: &GroupStatus, finding: Finding) -> JoinStep {
    match own_lock(seen) {
        Some(lock) => JoinStep::Apply(JoinChange::WriteLock(LockWrite::delete(lock))),
        None => JoinStep::Wait(finding),
    }
}
