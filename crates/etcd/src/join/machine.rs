//! The machine of `join`: it takes the planner's steps until this member is a voter or the time is up.

use std::io;
use std::time::Duration;

use aws::AwsError;
use base::Finding;

use super::planner::{JoinChange, JoinStep, NEEDS_ROOT, Planner, own_lock};
use crate::client::grpc::Member;
use crate::client::{EtcdError, TxnOutcome};
use crate::lock::Claim;
use crate::rules::join::serving;
use crate::rules::lock::CHANGE_SETTLES;
use crate::rules::recovery::RESTART_CLIENTS;
use crate::spec::JoinSpec;
use crate::view::{DiskState, GroupStatus};

/// The pause after a poll that led to no change.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The pause once `join` has waited this long for a recovery. AWS limits the rate of calls.
const LONG_WAIT: Duration = Duration::from_secs(5 * 60);
const LONG_WAIT_INTERVAL: Duration = Duration::from_secs(5);
/// The pause of `--watch` while its member is down, and the others have quorum.
const MEMBER_DOWN_INTERVAL: Duration = Duration::from_secs(15);

/// `--watch` gives each later attempt to join at least this long.
const MIN_RETRY_TIME: Duration = Duration::from_secs(60);

/// How long an etcd that has just read the environment file may take to write its first data.
const START_SETTLES: Duration = Duration::from_secs(2);

/// Why an action of `join` failed.
#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error(transparent)]
    Disk(#[from] io::Error),
    #[error("cannot read this instance's group: {0}")]
    Aws(AwsError),
    #[error(transparent)]
    Etcd(#[from] EtcdError),
    /// Of the store, or of a restore. It is tried again.
    #[error("{cause}")]
    Recovery { cause: String, is_damaged: bool },
}

/// What the machine asks for.
#[derive(Clone, Debug, PartialEq)]
pub enum JoinAction {
    /// Show the finding, and pause.
    Sleep(Duration),
    /// Read the disk, and this instance's id.
    ReadDisk,
    /// Poll the group and the cluster, and then read the disk again.
    Poll {
        instance: String,
        has_data: bool,
        /// The member starts on its own data whatever the poll finds. If the poll fails or is slow,
        /// the answer is an empty status.
        is_optional: bool,
    },
    /// Poll the cluster alone.
    PollEtcd {
        instance: String,
    },
    Apply(JoinChange),
    /// Show the finding, and wait until this instance's member serves no read.
    WaitForFailure {
        instance: String,
    },
    Finish,
}

/// The result of the last action.
#[derive(Debug)]
pub enum JoinEvent {
    Start,
    DiskRead {
        instance: String,
        disk: DiskState,
    },
    Polled(Box<GroupStatus>, DiskState),
    EtcdPolled(Box<GroupStatus>),
    /// A change other than to the lock has succeeded.
    Applied,
    LockWritten(TxnOutcome),
    /// With the snapshot's name, or the cause of the failure.
    SurvivorSaved(Result<String, String>),
    Failed(JoinError),
    /// Comes after `Finish`, or cuts any action short. The machine cleans up, and finishes again.
    Stop {
        is_interrupted: bool,
    },
}

enum State {
    Observing,
    Applying(JoinChange),
    /// Polling once more, since a write whose reply was lost may have taken the lock.
    Stopping {
        is_interrupted: bool,
    },
    /// The change that is under way, and those that follow it whether or not it succeeds.
    CleaningUp(JoinChange, std::vec::IntoIter<JoinChange>),
    /// Reading the disk before this removal of its own learner. Data of a removed member would keep
    /// the instance out for good.
    CheckingForData(JoinChange, std::vec::IntoIter<JoinChange>),
}

/// Makes this instance a voter.
pub struct Join {
    planner: Planner,
    timeout: Duration,
    /// With `--watch`, the timeout counts from the last poll that waited for a recovery.
    deadline: Duration,
    awaits_recovery_since: Option<Duration>,
    state: State,
    /// This instance's id, while it may hold the lock: from a write of the lock until a reply or a
    /// poll shows otherwise.
    possible_holder: Option<String>,
    /// This instance's id, once it has asked for its learner to be added.
    learner_requested_by: Option<String>,
    /// Until then, a promotion that got no reply may still take effect, and so needs the lock.
    promotion_settles_at: Duration,
    /// By the last read of the disk.
    has_data: bool,
    /// It has a result that more time would not change.
    has_ended: bool,
    /// What `join` is waiting for, or its result.
    finding: Finding,
    /// The changes of membership, for the report.
    changes: Vec<String>,
}

impl Join {
    /// `writer` is a random number, by which the lock's record names this process.
    pub fn new(spec: JoinSpec, deadline: Duration, writer: u32) -> Join {
        Join {
            planner: Planner::new(spec, writer),
            timeout: deadline,
            deadline,
            awaits_recovery_since: None,
            state: State::Observing,
            possible_holder: None,
            learner_requested_by: None,
            promotion_settles_at: Duration::ZERO,
            has_data: false,
            has_ended: false,
            finding: Finding::unknown("no answer yet"),
            changes: Vec::new(),
        }
    }

    /// With `--watch`, the machine that follows this one, if etcd has data here. It keeps watch, or
    /// tries again where a learner has run out of time: that learner would keep all others out.
    pub fn successor(&self) -> Option<Join> {
        let Planner { spec, writer, .. } = &self.planner;
        if !spec.watch || spec.dry_run || !self.planner.may_etcd_start || !self.has_data {
            return None;
        }
        let mut next = Join::new(spec.clone(), self.timeout.max(MIN_RETRY_TIME), *writer);
        next.planner.is_watching = self.has_ended || self.planner.is_restart();
        next.planner.may_etcd_start = true;
        Some(next)
    }

    /// When the machine gives up. `None` while it keeps watch or waits for a recovery.
    pub fn deadline(&self) -> Option<Duration> {
        let Planner {
            spec,
            is_watching,
            awaits_recovery,
            ..
        } = &self.planner;
        (!(*is_watching || spec.watch && *awaits_recovery)).then_some(self.deadline)
    }

    /// Whether it only keeps watch.
    pub fn is_watching(&self) -> bool {
        self.planner.is_watching
    }

    /// Whether a cluster has quorum, or this host's data is in the store.
    pub fn is_data_safe(&self) -> bool {
        self.planner.is_data_safe
    }

    /// `now` counts from the start.
    pub fn next(&mut self, event: JoinEvent, now: Duration) -> Vec<JoinAction> {
        let has_no_reply = match &event {
            JoinEvent::Failed(JoinError::Etcd(error)) => {
                error.is_unavailable() || matches!(error, EtcdError::Unreachable(_))
            }
            event => matches!(event, JoinEvent::Stop { .. }),
        };
        if has_no_reply && matches!(self.state, State::Applying(JoinChange::Promote(_))) {
            self.promotion_settles_at = now + CHANGE_SETTLES;
        }
        if let JoinEvent::DiskRead { disk, .. } | JoinEvent::Polled(_, disk) = &event {
            self.has_data = disk.has_data;
        }
        if self.deadline().is_none() {
            self.deadline = now + self.timeout;
        }
        let mut actions = self.after(event, now);
        if matches!(&actions[..], [JoinAction::Apply(JoinChange::WriteLock(write))] if write.record.is_none())
            && now < self.promotion_settles_at
        {
            actions.insert(0, JoinAction::Sleep(self.promotion_settles_at - now));
        }
        actions
    }

    fn after(&mut self, event: JoinEvent, now: Duration) -> Vec<JoinAction> {
        let is_dry_run = self.planner.spec.dry_run;
        match (std::mem::replace(&mut self.state, State::Observing), event) {
            (_, JoinEvent::Stop { is_interrupted }) => {
                match self
                    .possible_holder
                    .clone()
                    .or(self.learner_requested_by.clone())
                {
                    Some(instance) if !self.finding.is_ready() => {
                        self.state = State::Stopping { is_interrupted };
                        vec![JoinAction::PollEtcd { instance }]
                    }
                    _ => vec![JoinAction::Finish],
                }
            }
            (State::Stopping { is_interrupted }, JoinEvent::EtcdPolled(seen)) => {
                self.note_lock(&seen);
                self.clean_up(
                    self.planner
                        .cleanup(&seen, self.learner_requested_by.is_some(), is_interrupted)
                        .into_iter(),
                )
            }
            (State::CleaningUp(change, rest), event) => {
                if let Some(JoinStep::Wait(why) | JoinStep::Finish(why)) =
                    self.after_change(&change, event, now)
                {
                    self.finding.warnings.push(why.reason);
                }
                self.clean_up(rest)
            }
            (State::CheckingForData(removal, rest), event) => {
                let change = match event {
                    // An etcd that cannot reach its peers leaves an empty database, but no log.
                    JoinEvent::DiskRead { disk, .. } if disk.member_id.is_none() => Some(removal),
                    JoinEvent::DiskRead { disk, .. } => {
                        disk.record.map(JoinChange::WriteEnvironment)
                    }
                    _ => None,
                };
                let Some(change) = change else {
                    return self.clean_up(rest);
                };
                self.state = State::CleaningUp(change.clone(), rest);
                self.begin(change)
            }
            (State::Applying(change), event) => match self.after_change(&change, event, now) {
                Some(step) => self.take(step, now),
                None => vec![JoinAction::ReadDisk],
            },
            (_, JoinEvent::DiskRead { instance, disk }) => {
                match self.planner.local_step(&instance, &disk) {
                    Some(_) if is_dry_run => self.preview(GroupStatus::empty(instance), disk),
                    Some(step) => self.take(step, now),
                    None => vec![JoinAction::Poll {
                        instance,
                        has_data: disk.has_data,
                        is_optional: self.planner.is_restart(),
                    }],
                }
            }
            (_, JoinEvent::Polled(seen, disk)) if is_dry_run => self.preview(*seen, disk),
            (_, JoinEvent::Polled(seen, disk)) => {
                self.note_lock(&seen);
                let step = self.planner.step(&seen, &disk, now);
                if matches!(step, JoinStep::Apply(JoinChange::AddLearner(_))) {
                    self.learner_requested_by = Some(seen.instance.clone());
                }
                let since = self.awaits_recovery_since.unwrap_or(now);
                self.awaits_recovery_since = self.planner.awaits_recovery.then_some(since);
                match step {
                    JoinStep::Wait(finding) if self.planner.is_watching && finding.is_ready() => {
                        self.finding = finding;
                        let is_at_rest = seen.generation().is_some() && own_serves(&seen);
                        let instance = seen.instance;
                        let wait = if is_at_rest {
                            JoinAction::WaitForFailure { instance }
                        } else {
                            JoinAction::Sleep(MEMBER_DOWN_INTERVAL)
                        };
                        vec![wait, JoinAction::ReadDisk]
                    }
                    step => self.take(step, now),
                }
            }
            (_, JoinEvent::Failed(error)) => self.take(after_error(&error, error.to_string()), now),
            _ => vec![JoinAction::ReadDisk],
        }
    }

    /// What `join` is waiting for.
    pub fn finding(&self) -> &Finding {
        &self.finding
    }

    /// The result, with the changes that were made.
    pub fn into_result(mut self) -> Finding {
        if self.possible_holder.is_some() && !self.finding.is_ready() {
            let warning = "this instance may still hold the lock; run `cfn-ready join` again, or `cfn-ready unlock --force`";
            self.finding.warnings.push(warning.into());
        }
        self.finding.details.extend(self.changes);
        self.finding
    }

    fn preview(&mut self, seen: GroupStatus, disk: DiskState) -> Vec<JoinAction> {
        self.finding = self.planner.preview(seen, disk);
        vec![JoinAction::Finish]
    }

    fn note_lock(&mut self, seen: &GroupStatus) {
        let record = own_lock(seen).and_then(|lock| lock.record.as_ref());
        // An earlier process may have sent a promotion.
        if record.is_some_and(|record| record.writer != self.planner.writer) {
            self.promotion_settles_at = self.promotion_settles_at.max(CHANGE_SETTLES);
        }
        let may_be_promoted = |member: &Member| member.is_learner && member.has_published();
        if serving(&seen.view).any(|(_, _, list)| !list.members.iter().any(may_be_promoted)) {
            self.promotion_settles_at = Duration::ZERO;
        }
        if seen.lock.is_ok() {
            self.possible_holder = own_lock(seen).map(|_| seen.instance.clone());
        }
    }

    fn take(&mut self, step: JoinStep, now: Duration) -> Vec<JoinAction> {
        self.has_ended = matches!(step, JoinStep::Finish(_));
        match step {
            JoinStep::Apply(change) => {
                self.state = State::Applying(change.clone());
                self.begin(change)
            }
            JoinStep::Wait(finding) | JoinStep::Finish(finding) if self.planner.is_watching => {
                self.poll_again(finding, now)
            }
            JoinStep::Wait(finding)
                if self.deadline().is_none_or(|deadline| now < deadline)
                    && !self.planner.spec.dry_run =>
            {
                self.poll_again(finding, now)
            }
            JoinStep::Wait(finding) | JoinStep::Finish(finding) => {
                self.finding = finding;
                vec![JoinAction::Finish]
            }
        }
    }

    fn poll_again(&mut self, finding: Finding, now: Duration) -> Vec<JoinAction> {
        self.finding = finding;
        let is_long = match self.awaits_recovery_since {
            Some(since) => now > since + LONG_WAIT,
            None => self.planner.is_watching && self.finding.state == base::State::Unknown,
        };
        let pause = if is_long {
            LONG_WAIT_INTERVAL
        } else {
            POLL_INTERVAL
        };
        vec![JoinAction::Sleep(pause), JoinAction::ReadDisk]
    }

    fn clean_up(&mut self, mut changes: std::vec::IntoIter<JoinChange>) -> Vec<JoinAction> {
        let Some(change) = changes.next() else {
            return vec![JoinAction::Finish];
        };
        if matches!(change, JoinChange::Remove(..)) {
            self.state = State::CheckingForData(change, changes);
            return vec![JoinAction::Sleep(START_SETTLES), JoinAction::ReadDisk];
        }
        self.state = State::CleaningUp(change.clone(), changes);
        self.begin(change)
    }

    fn begin(&mut self, change: JoinChange) -> Vec<JoinAction> {
        if let JoinChange::WriteReport(generation, report) = &change {
            self.planner.outage.sends(*generation, report);
        }
        if let JoinChange::WriteLock(write) = &change {
            self.planner.claim = Claim::during(write);
            if let Some(record) = &write.record {
                self.possible_holder.clone_from(&record.holder.instance);
            }
        }
        if matches!(change, JoinChange::SaveSurvivor(_) | JoinChange::Restore(_)) {
            self.finding = Finding::pending(format!("waiting to {change}"));
            return vec![JoinAction::Sleep(Duration::ZERO), JoinAction::Apply(change)];
        }
        vec![JoinAction::Apply(change)]
    }

    /// Takes in the result of a change. Returns the next step only if the change failed.
    fn after_change(
        &mut self,
        change: &JoinChange,
        event: JoinEvent,
        now: Duration,
    ) -> Option<JoinStep> {
        let cannot = |cause: &dyn std::fmt::Display| format!("cannot {change}: {cause}");
        if let JoinChange::WriteLock(write) = change {
            let reply = match event {
                JoinEvent::LockWritten(outcome) => Some(outcome),
                _ => None,
            };
            self.planner.claim = self.planner.claim.after(reply);
            match reply {
                Some(TxnOutcome::Conflict) => {
                    return Some(JoinStep::Wait(Finding::pending(cannot(
                        &"another process changed the lock first",
                    ))));
                }
                Some(TxnOutcome::Done(_)) if write.record.is_none() => self.possible_holder = None,
                _ => {}
            }
        }
        match (change, &event) {
            (JoinChange::SaveSurvivor(save), JoinEvent::SurvivorSaved(result)) => {
                self.planner.outage.saved(save, result.clone(), now)
            }
            (
                JoinChange::Restore(job),
                JoinEvent::Failed(JoinError::Recovery { cause, is_damaged }),
            ) => (self.planner.outage).restore_failed(job, cause.clone(), *is_damaged, now),
            _ => {}
        }
        if let JoinEvent::Failed(error) = event {
            let reason = match &error {
                JoinError::Etcd(error) if error.is_forbidden() => cannot(&NEEDS_ROOT),
                JoinError::Etcd(error) if error.is_unavailable() => {
                    cannot(&format!("the leader {error}"))
                }
                JoinError::Etcd(error) => cannot(error),
                JoinError::Recovery { cause, .. } => cannot(cause),
                error => error.to_string(),
            };
            return Some(after_error(&error, reason));
        }
        self.planner.applied(change);
        if matches!(
            change,
            JoinChange::Remove(..)
                | JoinChange::AddLearner(_)
                | JoinChange::Promote(_)
                | JoinChange::Restore(_)
                | JoinChange::MoveDataAside(_)
        ) {
            self.changes.push(format!("done: {change}"));
        }
        if matches!(change, JoinChange::Restore(job) if job.bump == 0) {
            tracing::warn!("{RESTART_CLIENTS}");
            self.changes.push(RESTART_CLIENTS.into());
        }
        None
    }
}

fn own_serves(seen: &GroupStatus) -> bool {
    serving(&seen.view).any(|(_, _, list)| {
        (list.members.iter()).any(|it| it.id == list.member && it.name == seen.instance)
    })
}

/// Whether an error is worth a retry, and what the report says of it.
fn after_error(error: &JoinError, reason: String) -> JoinStep {
    match error {
        JoinError::Disk(_) | JoinError::Aws(AwsError::Setup(_)) => {
            JoinStep::Finish(Finding::unknown(reason))
        }
        JoinError::Etcd(error) if error.is_forbidden() => {
            JoinStep::Finish(Finding::unknown(reason))
        }
        JoinError::Etcd(error) if error.is_unavailable() => {
            JoinStep::Wait(Finding::pending(reason))
        }
        JoinError::Aws(error) if error.is_denied() => {
            JoinStep::Wait(Finding::unknown(reason).then_run("cfn-ready doctor"))
        }
        JoinError::Aws(_) | JoinError::Etcd(_) | JoinError::Recovery { .. } => {
            JoinStep::Wait(Finding::unknown(reason))
        }
    }
}
