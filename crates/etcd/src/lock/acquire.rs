//! The machine that takes the lock: wait for the gate, claim the key, check the gate again, confirm.
//!
//! A yes needs a poll that began while the key was ours, and then a write that succeeds at that
//! same revision. So nobody else held the lock at any time since that poll began.

use std::time::Duration;

use base::{Finding, Verdict};

use super::{
    Claim, LockAction, LockEvent, LockMachine, LockPurpose, LockRequest, MAX_LATE_WRITES,
    StabilityWindow, poll_later,
};
use crate::client::lock::{HeldLock, LockRecord, LockStage, LockWrite};
use crate::client::{EtcdError, TxnOutcome};
use crate::rules::lock::{availability, key_failure, may_give_back, own_lock};
use crate::view::MembershipStatus;

/// Who on this host has had a yes under the present lock, and so may be stopping the member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum GrantedTo {
    Nobody,
    ThisProcess,
    AnotherProcess,
}

/// Takes the lock, once the gate has said yes for a whole window.
pub struct Acquire {
    request: LockRequest,
    /// The stage at which it finishes.
    goal: LockStage,
    window: StabilityWindow,
    deadline: Duration,
    state: Claim,
    granted_to: GrantedTo,
    /// Whether the last write was a grant, which may count even though it got no reply.
    has_sent_grant: bool,
    /// Since when the gate has said no.
    refused_since: Option<Duration>,
    late_writes: usize,
    gate: Finding,
    lock: Finding,
}

impl Acquire {
    /// It finishes with a yes once the key is at the `goal`.
    pub fn new(
        request: LockRequest,
        goal: LockStage,
        stable_for: Duration,
        deadline: Duration,
    ) -> Self {
        Acquire {
            request,
            goal,
            window: StabilityWindow::new(stable_for),
            deadline,
            state: Claim::NotHeld,
            granted_to: GrantedTo::Nobody,
            has_sent_grant: false,
            refused_since: None,
            late_writes: 0,
            gate: Finding::unknown("no answer yet"),
            lock: Finding::unknown("no answer yet"),
        }
    }

    /// Goes on after a finish, towards a grant. Even past the deadline it gets one window.
    pub fn resume(&mut self) {
        self.goal = LockStage::Granted;
        self.refused_since = None;
        self.window.restart();
    }

    /// The key's revision after a yes.
    pub fn revision(&self) -> Option<i64> {
        match self.state {
            Claim::Held { revision } => Some(revision),
            _ => None,
        }
    }

    /// Whether the yes came under a lock that an earlier call had been granted, and may still need.
    pub fn is_shared(&self) -> bool {
        self.granted_to == GrantedTo::AnotherProcess
    }

    fn after_poll(&mut self, status: &MembershipStatus) -> Vec<LockAction> {
        self.gate = self.window.observe(status, status.finding.clone());
        self.refused_since =
            (!status.finding.is_ready()).then(|| self.refused_since.unwrap_or(status.ended));
        let before = std::mem::replace(&mut self.state, Claim::NotHeld);
        let lock = match &status.lock {
            Ok(lock) => lock.as_ref(),
            Err(error) => {
                self.lock = key_failure("read", error);
                if self.has_sent_grant && self.request.purpose == LockPurpose::Stop {
                    let unlock =
                        "cfn-ready unlock  # a write got no reply, so the lock may be held";
                    self.lock.next.push(unlock.into());
                }
                if error.is_forbidden() {
                    return vec![LockAction::Finish(Verdict::Unknown)];
                }
                return self.wait(status);
            }
        };
        if let Some(own) = own_lock(
            status,
            self.request.purpose,
            self.request.instance.as_deref(),
        ) && let Some(record) = &own.record
        {
            return self.while_held(status, own, record, before);
        }
        // A poll that cannot tell which member this is cannot tell whose lock it is.
        if status.member().is_some() {
            self.granted_to = GrantedTo::Nobody;
        }
        self.lock = availability(lock, status.clock);
        match status.member() {
            Some(member) if self.may_write() && self.lock.is_ready() => self.write(
                self.request
                    .claim(Some((member.id, &member.name)), lock, status.clock),
            ),
            _ => self.wait(status),
        }
    }

    fn while_held(
        &mut self,
        status: &MembershipStatus,
        own: &HeldLock,
        record: &LockRecord,
        before: Claim,
    ) -> Vec<LockAction> {
        if record.stage == LockStage::Granted && record.writer != self.request.writer {
            self.granted_to = GrantedTo::AnotherProcess;
        }
        self.state = Claim::Held {
            revision: own.revision,
        };
        self.lock = Finding::ready(format!("this member holds the lock: {}", record.reason));
        if let Some(member) = status.member().filter(|_| self.may_write()) {
            if !before.covers(own) {
                return vec![LockAction::Poll];
            }
            let member = Some((member.id, member.name.as_str()));
            return self.write(self.request.confirm(member, own, self.goal, status.clock));
        }
        let is_ending = self.late_writes >= MAX_LATE_WRITES
            || self.window.is_out_of_time(status, self.deadline);
        let refused_for = self
            .refused_since
            .map_or(Duration::ZERO, |since| status.began.saturating_sub(since));
        let was_granted = self.granted_to != GrantedTo::Nobody;
        if (is_ending || !status.finding.is_ready())
            && self.late_writes <= MAX_LATE_WRITES
            && may_give_back(record, self.request.purpose, was_granted, refused_for)
        {
            return self.write(LockWrite::delete(own));
        }
        self.wait(status)
    }

    fn may_write(&self) -> bool {
        self.gate.is_ready() && self.late_writes < MAX_LATE_WRITES
    }

    fn write(&mut self, write: LockWrite) -> Vec<LockAction> {
        self.state = Claim::during(&write);
        self.has_sent_grant = self.state == Claim::Writing(LockStage::Granted);
        vec![LockAction::Write(write)]
    }

    fn wait(&mut self, status: &MembershipStatus) -> Vec<LockAction> {
        if self.late_writes >= MAX_LATE_WRITES {
            self.lock = Finding::unknown(
                "writes to the lock kept failing, and one of them may still take effect",
            )
            .then_run("cfn-ready unlock");
            return vec![LockAction::Finish(Verdict::Unknown)];
        }
        let is_out_of_time = if self.lock.is_ready() {
            self.window.is_out_of_time(status, self.deadline)
        } else {
            status.began >= self.deadline
        };
        if !is_out_of_time {
            return poll_later();
        }
        // A window that had no time left says nothing where the key could not be read.
        vec![LockAction::Finish(
            match Verdict::of([status.finding.state, self.lock.state]) {
                Verdict::Ready => Verdict::NotReady,
                verdict => verdict,
            },
        )]
    }

    fn after_write(
        &mut self,
        result: Result<TxnOutcome, EtcdError>,
        now: Duration,
    ) -> Vec<LockAction> {
        let sent = self.state;
        self.state = sent.after(result.as_ref().ok().copied());
        match (result, sent) {
            (Ok(TxnOutcome::Done(_)), Claim::Writing(stage)) if stage < self.goal => {
                vec![LockAction::Poll]
            }
            (Ok(TxnOutcome::Done(_)), Claim::Writing(stage)) => {
                if stage == LockStage::Granted && self.granted_to == GrantedTo::Nobody {
                    self.granted_to = GrantedTo::ThisProcess;
                }
                self.lock = Finding::ready(format!(
                    "this member holds the lock: {}",
                    self.request.reason
                ));
                vec![LockAction::Finish(Verdict::Ready)]
            }
            (Ok(TxnOutcome::Done(_)), _) => {
                self.granted_to = GrantedTo::Nobody;
                self.lock = Finding::ready("the lock was given back");
                if now > self.deadline {
                    return vec![LockAction::Finish(Verdict::NotReady)];
                }
                poll_later()
            }
            (Ok(TxnOutcome::Conflict), _) => {
                self.late_writes += usize::from(now > self.deadline);
                vec![LockAction::Poll]
            }
            (Err(error), _) => {
                self.lock = key_failure("write", &error);
                if error.is_forbidden() {
                    return vec![LockAction::Finish(Verdict::Unknown)];
                }
                self.late_writes += usize::from(now > self.deadline);
                poll_later()
            }
        }
    }
}

impl LockMachine for Acquire {
    fn next(&mut self, event: LockEvent, now: Duration) -> Vec<LockAction> {
        match event {
            LockEvent::Start => vec![LockAction::Poll],
            LockEvent::Polled(status) => self.after_poll(&status),
            LockEvent::Written(result) => self.after_write(result, now),
        }
    }

    fn findings(&self) -> [(&'static str, &Finding); 2] {
        [("etcd", &self.gate), ("lock", &self.lock)]
    }
}
