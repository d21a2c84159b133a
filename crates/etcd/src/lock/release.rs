//! The machine that frees the lock, once this member is healthy again.

use std::time::Duration;

use base::{Finding, Verdict};

use super::{
    LockAction, LockEvent, LockMachine, MAX_LATE_WRITES, StabilityWindow, UnlockReason, poll_later,
};
use crate::client::lock::LockWrite;
use crate::client::{EtcdError, TxnOutcome};
use crate::rules::lock::{TAKEN_AGAIN, key_failure, reason_to_keep};
use crate::view::{Membership, MembershipStatus, PendingStop};

/// It frees one revision only: the one that it was given, or else the first that it sees.
enum State {
    /// It has not seen a lock that it may free.
    Searching,
    /// It waits for this member's health.
    Waiting { revision: i64 },
    /// With the description of the holder.
    Deleting { revision: i64, holder: String },
}

/// Frees the lock.
pub struct Release {
    reason: UnlockReason,
    window: StabilityWindow,
    deadline: Duration,
    state: State,
    late_writes: usize,
    health: Finding,
    lock: Finding,
}

impl Release {
    /// Where the reason needs it, this member must have been healthy for `stable_for`.
    pub fn new(reason: UnlockReason, stable_for: Duration, deadline: Duration) -> Release {
        Release {
            reason,
            window: StabilityWindow::new(stable_for),
            deadline,
            state: match reason {
                UnlockReason::AfterCommand(revision) | UnlockReason::NothingRan(revision) => {
                    State::Waiting { revision }
                }
                _ => State::Searching,
            },
            late_writes: 0,
            health: Finding::unknown("no answer yet"),
            lock: Finding::unknown("no answer yet"),
        }
    }

    /// What has become of the lock so far.
    pub fn outcome(&self) -> &Finding {
        &self.lock
    }

    fn after_poll(&mut self, status: &MembershipStatus) -> Vec<LockAction> {
        self.health = self.window.observe(status, status.finding.clone());
        let lock = match &status.lock {
            Ok(Some(lock)) => lock,
            Ok(None) => return self.leave_unchanged(status, "the lock is free".into()),
            Err(error) => {
                self.lock = key_failure("read", error);
                if error.is_forbidden() {
                    return vec![LockAction::Finish(Verdict::Unknown)];
                }
                return self.wait(status);
            }
        };
        let holder = lock.describe(status.clock);
        self.lock = Finding::pending(format!(
            "the lock stays held until this member is healthy: {holder}"
        ));
        if status.this == Membership::Unknown && self.reason != UnlockReason::Forced {
            return self.wait(status);
        }
        let revision = match self.state {
            State::Searching => lock.revision,
            State::Waiting { revision } | State::Deleting { revision, .. } => revision,
        };
        let is_newer = lock.revision != revision;
        if let Some(why) =
            reason_to_keep(self.reason, status, lock).or(is_newer.then_some(TAKEN_AGAIN))
        {
            return self.leave_unchanged(
                status,
                format!("nothing was changed, because {why}: {holder}"),
            );
        }
        self.state = State::Waiting { revision };
        if self.late_writes >= MAX_LATE_WRITES {
            self.lock = Finding::unknown(format!("cannot free the lock: {holder}"));
            return vec![LockAction::Finish(Verdict::Unknown)];
        }
        if self.reason.needs_health() && !self.health.is_ready() {
            return self.wait(status);
        }
        self.state = State::Deleting { revision, holder };
        vec![LockAction::Write(LockWrite::delete(lock))]
    }

    fn leave_unchanged(&mut self, status: &MembershipStatus, reason: String) -> Vec<LockAction> {
        self.lock = Finding::ready(reason);
        let ran_command = matches!(
            self.reason,
            UnlockReason::AfterCommand(_) | UnlockReason::AfterSharedCommand
        );
        let is_shutting_down = status.pending_stop == Some(PendingStop::Shutdown);
        if ran_command && !self.health.is_ready() && !is_shutting_down {
            return self.wait(status);
        }
        vec![LockAction::Finish(Verdict::Ready)]
    }

    fn wait(&self, status: &MembershipStatus) -> Vec<LockAction> {
        if !self.window.is_out_of_time(status, self.deadline) {
            return poll_later();
        }
        vec![LockAction::Finish(match Verdict::of([self.health.state]) {
            Verdict::Ready => Verdict::Unknown,
            verdict => verdict,
        })]
    }

    fn after_write(
        &mut self,
        result: Result<TxnOutcome, EtcdError>,
        now: Duration,
    ) -> Vec<LockAction> {
        self.late_writes += usize::from(now > self.deadline);
        match (result, &self.state) {
            (Ok(TxnOutcome::Done(_)), State::Deleting { holder, .. }) => {
                self.lock = Finding::ready(format!("freed; until now, {holder}"));
                vec![LockAction::Finish(Verdict::Ready)]
            }
            (Ok(_), _) => vec![LockAction::Poll],
            (Err(error), _) => {
                self.lock = key_failure("write", &error);
                if error.is_forbidden() {
                    return vec![LockAction::Finish(Verdict::Unknown)];
                }
                poll_later()
            }
        }
    }
}

impl LockMachine for Release {
    fn next(&mut self, event: LockEvent, now: Duration) -> Vec<LockAction> {
        match event {
            LockEvent::Start => vec![LockAction::Poll],
            LockEvent::Polled(status) => self.after_poll(&status),
            LockEvent::Written(result) => self.after_write(result, now),
        }
    }

    fn findings(&self) -> [(&'static str, &Finding); 2] {
        [("etcd", &self.health), ("lock", &self.lock)]
    }
}
