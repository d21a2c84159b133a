//! Chooses the next step of `join`, from the disk and one poll.

use std::time::Duration;

use base::{Finding, Lifecycle, State};

pub use super::change::JoinChange;
use super::environment;
use super::member::Inputs;
use super::recovery::{Outage, follow_generation};
use crate::client::lock::{HeldLock, LockWrite};
use crate::lock::Claim;
use crate::rules::join as rules;
use crate::rules::lock::is_held_by_join;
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
    pub has_added_learner: bool,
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

/// The lock, if `join` on this instance holds it. `join` must not free a lock that this host's
/// member holds.
pub fn own_lock(seen: &GroupStatus) -> Option<&HeldLock> {
    let lock = seen.lock.as_ref().ok()?.as_ref();
    lock.filter(|lock| is_held_by_join(lock, &seen.instance))
}

/// Frees this instance's lock, and then waits. The instances that `join` waits for may need the
/// lock.
pub(super) fn release_lock_and_wait(seen: &GroupStatus, finding: Finding) -> JoinStep {
    match own_lock(seen) {
        Some(lock) => JoinStep::Apply(JoinChange::WriteLock(LockWrite::delete(lock))),
        None => JoinStep::Wait(finding),
    }
}
