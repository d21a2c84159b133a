//! The progress of one verdict to its targets. Pure.
//!
//! `Delivery` says which target is next and when to retry, and keeps each outcome. A target is
//! *open* until it has an outcome, and *closed* from then on.

use std::time::Duration;

use base::duration::format_duration;
use base::retry::{Retry, RetryClass, default_budget};
use base::{Outcome, RecordKey, SignalReport, Status};

use super::address::{Address, TargetTraits};
use super::error::DeliveryError;
use super::ledger::Ledger;

struct TargetState {
    traits: TargetTraits,
    /// The last address that was learnt. It stays when a later attempt to resolve it fails.
    address: Option<Address>,
    /// Why the last attempt to resolve it failed.
    unresolved: Option<DeliveryError>,
    retry: Retry,
    /// When its first attempt began, on the clock of `Delivery::time_spent`.
    first_attempt: Option<Duration>,
    /// When it is to be tried again.
    due: Duration,
    /// What became of the signal. `None` while the target is open.
    report: Option<SignalReport>,
}

/// The targets that one attempt goes to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Recipients {
    pub resolved: Vec<(usize, Address)>,
    /// The targets that could not be resolved. That error counts as their failed attempt.
    pub unresolved: Vec<usize>,
}

/// The targets of one wait. Methods take a target by its index in the list given to `new`.
pub struct Delivery {
    targets: Vec<TargetState>,
    /// `--delivery-timeout`, where it is given.
    budget: Option<Duration>,
    deadline: Duration,
    /// The time that was spent waiting for the checks, which counts against no budget.
    time_waiting: Duration,
    waiting_since: Option<Duration>,
}

impl Delivery {
    pub fn new(
        targets: Vec<TargetTraits>,
        budget: Option<Duration>,
        deadline: Duration,
    ) -> Delivery {
        let state = |traits| TargetState {
            traits,
            address: None,
            unresolved: None,
            retry: Retry::default(),
            first_attempt: None,
            due: Duration::ZERO,
            report: None,
        };
        let targets = targets.into_iter().map(state).collect();
        Delivery {
            targets,
            budget,
            deadline,
            time_waiting: Duration::ZERO,
            waiting_since: Some(Duration::ZERO),
        }
    }

    pub fn set_deadline(&mut self, deadline: Duration) {
        self.deadline = deadline;
    }

    /// Starts or resumes the retry budget, now that there is a verdict.
    pub fn resume(&mut self, now: Duration) {
        self.time_waiting += now.saturating_sub(self.waiting_since.take().unwrap_or(now));
    }

    /// Pauses the retry budget, because the verdict has been withdrawn.
    pub fn suspend(&mut self, now: Duration) {
        self.waiting_since.get_or_insert(now);
    }

    /// The time spent on delivery so far, without the time spent waiting for checks.
    fn time_spent(&self, now: Duration) -> Duration {
        self.waiting_since
            .unwrap_or(now)
            .saturating_sub(self.time_waiting)
    }

    fn open_states(&self) -> impl Iterator<Item = (usize, &TargetState)> {
        self.targets
            .iter()
            .enumerate()
            .filter(|(_, target)| target.report.is_none())
    }

    /// The targets that have no outcome yet.
    pub fn open(&self) -> impl Iterator<Item = (usize, &TargetTraits)> {
        self.open_states()
            .map(|(index, target)| (index, &target.traits))
    }

    pub fn traits(&self, target: usize) -> Option<&TargetTraits> {
        Some(&self.targets.get(target)?.traits)
    }

    pub fn address(&self, target: usize) -> Option<&Address> {
        self.targets.get(target)?.address.as_ref()
    }

    pub fn name(&self, target: usize) -> String {
        let named = self
            .address(target)
            .map(|address| &address.name)
            .or(self.traits(target).map(|traits| &traits.name));
        named.cloned().unwrap_or_default()
    }

    pub fn keys(&self) -> impl Iterator<Item = &RecordKey> {
        self.targets
            .iter()
            .filter_map(|target| Some(&target.address.as_ref()?.key))
    }

    pub fn reports(&self) -> impl Iterator<Item = &SignalReport> {
        self.targets
            .iter()
            .filter_map(|target| target.report.as_ref())
    }

    pub fn resolve_error(&self, target: usize) -> Option<&DeliveryError> {
        self.targets.get(target)?.unresolved.as_ref()
    }

    /// Stores the result of resolving a target. An error leaves an earlier address in place.
    pub fn set_resolved(&mut self, target: usize, result: Result<Address, DeliveryError>) {
        let Some(target) = self.targets.get_mut(target) else {
            return;
        };
        match result {
            Ok(address) => {
                target.address = Some(address);
                target.unresolved = None;
            }
            Err(error) => target.unresolved = Some(error),
        }
    }

    /// Whether there are targets, and none of them can ever be resolved.
    pub fn can_never_deliver(&self) -> bool {
        let can_never_deliver = |target: &TargetState| {
            target
                .unresolved
                .as_ref()
                .is_some_and(|error| error.class == RetryClass::Permanent)
        };
        !self.targets.is_empty() && self.targets.iter().all(can_never_deliver)
    }

    /// The signal that keeps a resolved target from getting another, and a note for the report.
    fn already_sent(target: &TargetState, ledger: &Ledger) -> Option<(Status, String)> {
        let address = target.address.as_ref();
        ledger.already_sent(&address.filter(|_| !target.traits.always_sends)?.key)
    }

    /// Returns true if an open, resolved target is still to be signalled.
    pub fn has_unsent_target(&self, ledger: &Ledger) -> bool {
        self.open_states().any(|(_, target)| {
            target.address.is_some() && Delivery::already_sent(target, ledger).is_none()
        })
    }

    /// Closes the targets that have had their signal from this instance.
    pub fn close_already_sent(&mut self, ledger: &Ledger) {
        let sent = |(index, target)| Some((index, Delivery::already_sent(target, ledger)?));
        for (target, (status, words)) in self.open_states().filter_map(sent).collect::<Vec<_>>() {
            self.close(target, status, Outcome::AlreadySent, words);
        }
    }

    /// Returns true if the other targets get no SUCCESS until this target has accepted SUCCESS.
    /// That includes an unresolved target while any FAILURE is on record, since that FAILURE may
    /// have gone to it.
    fn holds_others_back(target: &TargetState, ledger: &Ledger) -> bool {
        target.traits.goes_first || (target.address.is_none() && ledger.has_any_failure())
    }

    /// The open targets whose turn it is. A FAILURE waits only for the first attempt at those that
    /// go first.
    fn eligible(&self, status: Status, ledger: &Ledger) -> Vec<(usize, &TargetState)> {
        let goes_first = |(_, target): &(usize, &TargetState)| match status {
            Status::Success => Delivery::holds_others_back(target, ledger),
            Status::Failure => target.traits.goes_first && target.first_attempt.is_none(),
        };
        let (first, others): (Vec<_>, Vec<_>) = self.open_states().partition(goes_first);
        let unresolved: Vec<_> = first
            .iter()
            .copied()
            .filter(|(_, target)| target.address.is_none())
            .collect();
        [unresolved, first, others]
            .into_iter()
            .find(|group| !group.is_empty())
            .unwrap_or_default()
    }

    /// Closes the remaining targets if SUCCESS could not be delivered to a target that must accept
    /// it first.
    pub fn close_held_back(&mut self, ledger: &Ledger) {
        let blockers = self
            .targets
            .iter()
            .filter(|target| Delivery::holds_others_back(target, ledger));
        let mut reports = blockers.filter_map(|target| target.report.as_ref());
        if let Some(failed) =
            reports.find(|report| matches!(report.outcome, Outcome::Undelivered | Outcome::Refused))
        {
            let (outcome, detail) = (
                failed.outcome,
                format!("not sent, since {} has not taken its own", failed.target),
            );
            self.close_all(Status::Success, outcome, &detail);
        }
    }

    /// When the next attempt is due, or `None` if every target has its outcome.
    pub fn next_due(&self, status: Status, ledger: &Ledger) -> Option<Duration> {
        self.eligible(status, ledger)
            .iter()
            .map(|(_, target)| target.due)
            .min()
    }

    /// The open targets that may be tried now, whatever the verdict turns out to be.
    pub fn due_now(&self, now: Duration) -> Vec<usize> {
        self.open_states()
            .filter(|(_, target)| target.due <= now)
            .map(|(index, _)| index)
            .collect()
    }

    /// The targets among `prepared` to send to now.
    pub fn recipients(&self, status: Status, prepared: &[usize], ledger: &Ledger) -> Recipients {
        let mut recipients = Recipients::default();
        for (index, target) in self
            .eligible(status, ledger)
            .into_iter()
            .filter(|(index, _)| prepared.contains(index))
        {
            match &target.address {
                Some(_) if target.unresolved.is_some() => recipients.unresolved.push(index),
                // Flags and tags may name the same target twice. The duplicate waits for the next
                // attempt, which finds the record of the signal already sent.
                Some(address)
                    if recipients
                        .resolved
                        .iter()
                        .any(|(_, other)| other.key == address.key) => {}
                Some(address) => recipients.resolved.push((index, address.clone())),
                None => recipients.unresolved.push(index),
            }
        }
        recipients
    }

    pub fn begin_attempt(&mut self, target: usize, now: Duration) {
        let spent = self.time_spent(now);
        if let Some(target) = self.targets.get_mut(target) {
            target.first_attempt.get_or_insert(spent);
        }
    }

    /// Records a failed attempt, and returns the pause before the next. If the error is permanent
    /// or the budget has run out, closes the target and returns `None`.
    pub fn fail_attempt(
        &mut self,
        target: usize,
        status: Status,
        error: &DeliveryError,
        now: Duration,
        jitter: f64,
    ) -> Option<Duration> {
        let (clock, until_deadline) = (self.time_spent(now), self.deadline.saturating_sub(now));
        let state = self.targets.get_mut(target)?;
        let spent = clock.saturating_sub(*state.first_attempt.get_or_insert(clock));
        let budget = self
            .budget
            .unwrap_or_else(|| default_budget(spent, until_deadline));
        if let Some(pause) = state.retry.pause_after(error.class, spent, budget, jitter) {
            state.due = now + pause;
            return Some(pause);
        }
        let cause = match &error.hint {
            Some(hint) => format!("{}; {hint}", error.text.trim_end_matches('.')),
            None => error.text.clone(),
        };
        let (outcome, detail) = match error.class {
            RetryClass::NothingWaits => (Outcome::NotWaiting, cause),
            RetryClass::Transient | RetryClass::TooEarly => (
                Outcome::Undelivered,
                format!("gave up after {}: {cause}", format_duration(spent)),
            ),
            _ => (Outcome::Refused, cause),
        };
        self.close(target, status, outcome, detail);
        None
    }

    pub fn close(&mut self, target: usize, status: Status, outcome: Outcome, detail: String) {
        let report = SignalReport {
            target: self.name(target),
            may_ask_again: self.traits(target).is_some_and(|it| it.may_ask_again),
            status,
            outcome,
            detail,
        };
        if let Some(target) = self.targets.get_mut(target) {
            target.report = Some(report);
        }
    }

    /// Closes each target that could not be resolved, with the reason.
    pub fn refuse_unresolved(&mut self, status: Status) {
        let errors = self
            .open_states()
            .filter_map(|(index, target)| Some((index, target.unresolved.as_ref()?.text.clone())));
        for (target, detail) in errors.collect::<Vec<_>>() {
            self.close(target, status, Outcome::Refused, detail);
        }
    }

    pub fn close_all(&mut self, status: Status, outcome: Outcome, detail: &str) {
        for target in self.open().map(|(index, _)| index).collect::<Vec<_>>() {
            self.close(target, status, outcome, detail.into());
        }
    }
}
