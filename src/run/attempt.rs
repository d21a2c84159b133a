//! One attempt to deliver the verdict, from resolving the targets to their replies. Pure.

use std::time::Duration;

use aws::signal::{DeliveryError, Recipients};
use base::duration::format_duration;
use base::retry::RetryClass;
use base::text::{printable, truncate};
use base::{Lifecycle, Outcome, Receipt, RecordKey, Report, Signal, Status};

use super::protocol::{Action, LogLevel, ReadPurpose};
use super::state::{AttemptStep, CurrentVerdict, Machine, Phase};

/// The checks are polled again before every attempt to send, unless it is the first attempt and
/// the verdict is at most this old. An address this recent is not resolved again either.
const FRESH_FOR: Duration = Duration::from_millis(250);
/// The pause before another attempt, when the instance's lifecycle state could not be read.
const LIFECYCLE_PAUSE: Duration = Duration::from_secs(1);
/// The longest reason that stack events show.
const MAX_REASON_LENGTH: usize = 1024;

/// The steps of an attempt, in the order of `AttemptStep`. A step that returns a `bool` returns true
/// if the attempt has moved on, and false if it is waiting for an event.
impl Machine {
    pub(super) fn begin_attempt(&mut self) -> bool {
        let targets = self.wait.delivery.due_now(self.now);
        for &target in &targets {
            let Some(watch) = self.wait.watches.get_mut(target) else {
                continue;
            };
            if watch
                .resolve
                .ask_unless_answered_since(self.now.saturating_sub(FRESH_FOR), self.now)
            {
                self.actions.push(Action::Resolve { target });
            }
        }
        self.enter(Phase::Attempting {
            targets,
            step: AttemptStep::Resolving,
        });
        true
    }

    pub(super) fn finish_resolving(&mut self) -> bool {
        let mut watches = self
            .attempted_targets()
            .iter()
            .filter_map(|target| self.wait.watches.get(*target));
        if watches.any(|watch| watch.resolve.is_open()) {
            return false;
        }
        self.read_state(ReadPurpose::Attempt {
            lock: !self.plan.dry_run,
        });
        self.enter_step(AttemptStep::ReadingState);
        true
    }

    pub(super) fn finish_reading_state(&mut self) {
        if self.records.ledger.has_record_in_doubt() {
            let since = *self.records.owner_unknown_since.get_or_insert(self.now);
            if self.now < since + self.max_outage() {
                return self.back_off(LIFECYCLE_PAUSE);
            }
            self.warn(["cannot read the instance id; assuming that the saved signal records belong to this instance".into()]);
        }
        self.follow_earlier_failure();
        self.wait.delivery.close_already_sent(&self.records.ledger);
        self.confirm();
    }

    /// Asks for fresh polls, unless the verdict was confirmed within `FRESH_FOR`.
    pub(super) fn confirm(&mut self) {
        if self
            .wait
            .confirmed_at
            .is_none_or(|confirmed| self.now > confirmed + FRESH_FOR)
        {
            self.wait.decision.require_fresh_polls();
        }
        self.enter_step(AttemptStep::Confirming);
    }

    /// Fresh polls have confirmed the verdict. A FAILURE must pass the quorum check next.
    pub(super) fn finish_confirming(&mut self, status: Status) -> bool {
        self.wait.confirmed_at = Some(self.now);
        if self.recipients(status) == Recipients::default() {
            self.back_off(Duration::ZERO);
        } else if status == Status::Failure {
            self.quorum.request.forget_answer();
            self.enter_step(AttemptStep::AskingQuorum { since: self.now });
        } else {
            self.begin_last_check();
        }
        true
    }

    pub(super) fn ask_quorum(&mut self, since: Duration) -> bool {
        if self
            .quorum
            .request
            .ask_unless_answered_since(since, self.now)
        {
            let last_answer = self.quorum.last_answer(&self.records.ledger).cloned();
            self.actions.push(Action::AskQuorum { last_answer });
        }
        let is_answered = self.quorum.request.is_answered_since(since);
        if is_answered {
            self.begin_last_check();
        }
        is_answered
    }

    fn begin_last_check(&mut self) {
        self.config.request.forget_answer();
        self.shutdown.request.forget_answer();
        self.lifecycle.request.forget_answer();
        self.records.last_read.forget_answer();
        self.enter_step(AttemptStep::LastCheck { since: self.now });
    }

    /// Just before sending, reads the configuration, the shutdown state and the lifecycle state
    /// once more. Any of them can still stop the signal.
    pub(super) fn last_check(&mut self, status: Status, since: Duration) -> bool {
        let recipients = self.recipients(status);
        let needs_lifecycle = self.follows_lifecycle() && !recipients.resolved.is_empty();
        // Other targets may be used outside EC2. For those, read the lifecycle state only if the
        // metadata service has already given the instance id.
        let may_be_terminating = !self.plan.dry_run && self.records.ledger.instance().is_some();
        let keys = self.wait.delivery.keys().cloned().collect();
        let read_state = Action::ReadState {
            keys,
            purpose: ReadPurpose::LastCheck,
        };
        let requests = [
            (true, &mut self.config.request, Action::ReadConfig),
            (true, &mut self.shutdown.request, Action::ReadShutdown),
            (true, &mut self.records.last_read, read_state),
            (
                needs_lifecycle || may_be_terminating,
                &mut self.lifecycle.request,
                Action::ReadLifecycle,
            ),
        ];
        let mut is_complete = true;
        for (_, request, action) in requests.into_iter().filter(|(is_needed, ..)| *is_needed) {
            if request.ask_unless_answered_since(since, self.now) {
                self.actions.push(action);
            }
            is_complete &= request.is_answered_since(since);
        }
        if !is_complete {
            return false;
        }
        if status == Status::Success && self.wait_for_scheduled_shutdown() {
            return true;
        }
        self.follow_earlier_failure();
        self.wait.delivery.close_already_sent(&self.records.ledger);
        if self.recipients(status) != recipients
            || self.current_verdict.as_ref().map(CurrentVerdict::status) != Some(status)
        {
            // Another agent has signalled in the meantime.
            self.back_off(Duration::ZERO);
        } else if needs_lifecycle
            && self
                .lifecycle
                .is_worth_waiting_for(self.max_outage(), self.now)
        {
            self.back_off(LIFECYCLE_PAUSE);
        } else if !self.hold_back(status) {
            if needs_lifecycle && let Some(cause) = self.lifecycle.error() {
                self.warn([format!("cannot tell whether the instance is in a warm pool or being terminated: {cause}")]);
            }
            self.tag_or_record(status, recipients);
        }
        true
    }

    /// Returns true if this status must not be sent. In that case, closes all targets, so that no
    /// target stays open for a later verdict.
    fn hold_back(&mut self, status: Status) -> bool {
        let (outcome, detail) = match status {
            Status::Failure => match self.quorum.reason_to_withhold(&self.records.ledger) {
                Some(reason_to_withhold) => (
                    Outcome::Withheld,
                    format!("it would get this instance terminated, and {reason_to_withhold}"),
                ),
                None if self.waits_only_for_lock() => (
                    Outcome::Withheld,
                    "this instance is healthy, and only the etcd lock keeps it from signalling SUCCESS".into(),
                ),
                None => return false,
            },
            Status::Success if self.lifecycle.known == Some(Lifecycle::Terminated) => (
                Outcome::Refused,
                "not sent, since Auto Scaling is terminating this instance".into(),
            ),
            Status::Success => match self
                .records
                .ledger
                .damaged_record(|key| self.failure_forbids_success(key))
            {
                Some(damage) => (Outcome::Withheld, damage),
                None => return false,
            },
        };
        self.wait.delivery.close_all(status, outcome, &detail);
        self.back_off(Duration::ZERO);
        true
    }

    /// Whether every check that is not ready waits for nothing but another member's lock.
    fn waits_only_for_lock(&self) -> bool {
        let checks = self
            .current_verdict
            .iter()
            .flat_map(|current| &current.checks);
        let mut awaited = checks
            .filter(|check| !check.advisory && !check.finding.is_ready())
            .peekable();
        awaited.peek().is_some()
            && awaited.all(|check| {
                check
                    .finding
                    .evidence
                    .etcd()
                    .is_some_and(|etcd| etcd.waits_only_for_lock)
            })
    }

    /// Whether a FAILURE under this key would forbid SUCCESS. Any FAILURE forbids a hook's CONTINUE.
    fn failure_forbids_success(&self, key: &RecordKey) -> bool {
        let delivery = &self.wait.delivery;
        delivery.keys().any(|own| own == key)
            || delivery.open().any(|(_, traits)| traits.goes_first)
    }

    /// Writes the failure tag if it is due, after which the verdict is confirmed again. Otherwise
    /// records the attempts in the state directory.
    fn tag_or_record(&mut self, status: Status, recipients: Recipients) {
        let is_real = !self.plan.dry_run && !recipients.resolved.is_empty();
        if is_real && status == Status::Failure && self.plan.has_failure_tag && !self.is_tagged {
            self.is_tagged = true;
            self.actions.push(Action::WriteTag {
                reason: self.signal(status).reason,
            });
            return self.enter_step(AttemptStep::Tagging);
        }
        if is_real {
            let changes = recipients
                .resolved
                .iter()
                .flat_map(|(_, address)| self.records.ledger.begin_attempt(address, status))
                .collect();
            self.write_state(changes);
        }
        self.enter_step(AttemptStep::Recording(recipients));
    }

    /// Removes the records of attempts that will not be made after all.
    pub(super) fn abandon_recording(&mut self) {
        if let Some(AttemptStep::Recording(recipients)) = self.step().cloned() {
            let changes = recipients
                .resolved
                .iter()
                .flat_map(|(_, address)| self.records.ledger.cancel_attempt(&address.key))
                .collect();
            self.write_state(changes);
            self.enter_step(AttemptStep::Confirming);
        }
    }

    /// Sends to the attempt's targets, once the attempts have been recorded.
    pub(super) fn send(&mut self, status: Status, recipients: Recipients) -> bool {
        if self.records.writes_due > 0 {
            return false;
        }
        // The checks' own polls may have brought a new answer about quorum since the last check.
        if status == Status::Failure
            && self
                .quorum
                .reason_to_withhold(&self.records.ledger)
                .is_some()
        {
            self.abandon_recording();
            return true;
        }
        self.wait.confirmed_at = None;
        self.enter_step(AttemptStep::Sending {
            replies_due: recipients.resolved.len(),
        });
        for target in recipients.unresolved {
            if let Some(error) = self.wait.delivery.resolve_error(target).cloned() {
                self.fail_attempt(target, status, error);
            }
        }
        for (target, address) in recipients.resolved {
            self.wait.delivery.begin_attempt(target, self.now);
            if status == Status::Failure {
                self.warn(self.records.ledger.earlier_success(&address.key));
            }
            let signal = self.signal(status);
            self.actions.push(if self.plan.dry_run {
                Action::Describe {
                    target,
                    address,
                    signal,
                }
            } else {
                Action::Send {
                    target,
                    address,
                    signal,
                }
            });
        }
        true
    }

    pub(super) fn take_reply(&mut self, target: usize, result: Result<Receipt, DeliveryError>) {
        let Some(status) = self.count_reply() else {
            return;
        };
        let delivery = &mut self.wait.delivery;
        let Some((address, traits)) = delivery.address(target).zip(delivery.traits(target)) else {
            return;
        };
        let result = match result {
            // The instance is still pending because of another hook.
            Err(error)
                if error.class == RetryClass::TooEarly
                    && self.records.ledger.succeeded_in_this_boot(&address.key) =>
            {
                Ok(Receipt::NotWaiting(
                    "it was completed earlier in this boot".into(),
                ))
            }
            other => other,
        };
        let is_repeated_success = status == Status::Success
            && self.records.ledger.earlier_success(&address.key).is_some();
        match result {
            Ok(receipt) => {
                let (status, changes) = self
                    .records
                    .ledger
                    .settle(address, traits, status, &receipt);
                let (outcome, detail) = match receipt {
                    Receipt::Accepted => (Outcome::Accepted, String::new()),
                    Receipt::Duplicate(words) => (Outcome::Accepted, words),
                    Receipt::NotWaiting(words) if is_repeated_success => {
                        (Outcome::AlreadySent, words)
                    }
                    Receipt::NotWaiting(words) | Receipt::Terminating(words) => {
                        (Outcome::NotWaiting, words)
                    }
                };
                delivery.close(target, status, outcome, detail);
                self.write_state(changes);
            }
            Err(error) => {
                let changes = self
                    .records
                    .ledger
                    .end_attempt(&address.key, status, error.arrival);
                self.write_state(changes);
                self.fail_attempt(target, status, error);
            }
        }
    }

    pub(super) fn take_description(
        &mut self,
        target: usize,
        result: Result<String, DeliveryError>,
    ) {
        let Some(status) = self.count_reply() else {
            return;
        };
        match result {
            Ok(request) => self
                .wait
                .delivery
                .close(target, status, Outcome::DryRun, request),
            Err(error) => self.fail_attempt(target, status, error),
        }
    }

    /// Counts one reply of the attempt. Returns the status that was sent, or `None` outside an attempt.
    fn count_reply(&mut self) -> Option<Status> {
        let Phase::Attempting {
            step: AttemptStep::Sending { replies_due },
            ..
        } = &mut self.phase
        else {
            return None;
        };
        *replies_due = replies_due.saturating_sub(1);
        Some(self.current_verdict.as_ref()?.status())
    }

    /// Every reply of the attempt is in.
    pub(super) fn finish_sending(&mut self) -> bool {
        if let Some(reason) = self.records.ledger.final_failure(std::iter::empty()) {
            self.set_final_failure("record", reason);
        }
        self.back_off(Duration::ZERO);
        true
    }

    fn fail_attempt(&mut self, target: usize, status: Status, error: DeliveryError) {
        self.warn(error.warning.clone());
        if let Some(pause) =
            self.wait
                .delivery
                .fail_attempt(target, status, &error, self.now, self.rng.f64())
        {
            let name = self.wait.delivery.name(target);
            self.log(
                LogLevel::Warning,
                format!(
                    "{name}: {}; trying again in {}",
                    error.text,
                    format_duration(pause)
                ),
            );
        }
    }

    /// Ends the attempt. The next attempt begins when a target is due, and no sooner than after
    /// `pause`.
    pub(super) fn back_off(&mut self, pause: Duration) {
        self.enter(Phase::BackingOff {
            until: self.now + pause,
        });
    }

    fn attempted_targets(&self) -> &[usize] {
        match &self.phase {
            Phase::Attempting { targets, .. } => targets,
            _ => &[],
        }
    }

    fn recipients(&self, status: Status) -> Recipients {
        self.wait
            .delivery
            .recipients(status, self.attempted_targets(), &self.records.ledger)
    }

    fn signal(&self, status: Status) -> Signal {
        let reason = self
            .current_verdict
            .as_ref()
            .map(|current| Report::awaited_in_public(&current.checks))
            .unwrap_or_default();
        Signal {
            status,
            reason: truncate(&printable(&reason), MAX_REASON_LENGTH),
            data: String::new(),
        }
    }
}
