//! What has been sent from this instance, by this process or an earlier one. Pure.
//!
//! `Ledger` mirrors the state directory, and returns the changes that the store needs. What this
//! process knows stays known even if the store cannot be written.

use std::collections::BTreeMap;

use base::{
    DamagedRecord, Memory, Receipt, Record, RecordKey, RecordKind, RecordOutcome, StateChange,
    Status, StoredSignal,
};

use super::address::{Address, TargetTraits};
use super::error::Arrival;

#[derive(Default)]
pub struct Ledger {
    /// The real instance id, once it is known.
    instance: Option<String>,
    /// The kernel's id of this boot.
    boot: Option<String>,
    /// This process has seen the instance in a warm pool, where one boot may have several launches.
    has_seen_pool: bool,
    /// The records from the last reading of the store.
    stored: Vec<StoredSignal>,
    damaged: Vec<DamagedRecord>,
    /// What this process has written, which overrides `stored`. `None` is a record that it removed.
    written: BTreeMap<(RecordKey, RecordKind), Option<Record>>,
    /// The record to put back if the attempt that is under way turns out not to have arrived.
    replaced: BTreeMap<RecordKey, Option<Record>>,
    /// For each target, the unanswered attempt that most likely arrived. If the target later calls
    /// a signal a duplicate, the target holds this attempt's status.
    maybe_arrived: BTreeMap<RecordKey, (Arrival, Status)>,
    /// The results that lifecycle hooks have accepted since `expect_new_lifecycle_action` was last called.
    accepted_by_hooks: BTreeMap<RecordKey, Status>,
}

impl Ledger {
    pub fn instance(&self) -> Option<&str> {
        self.instance.as_deref()
    }

    pub fn set_instance(&mut self, instance: String) {
        self.instance = Some(instance);
    }

    /// Whether a record that the instance `writer` wrote is this instance's.
    pub fn is_ours(&self, writer: Option<&str>) -> bool {
        !base::came_with_image(writer, self.instance())
    }

    /// Whether a record may be part of a baked image, while this instance's id is not known.
    pub fn has_record_in_doubt(&self) -> bool {
        self.instance.is_none() && self.stored().any(|signal| signal.record.instance.is_some())
    }

    /// Takes in a new reading of the state directory.
    pub fn load(&mut self, memory: &Memory) {
        self.boot = memory.boot.clone().or(self.boot.take());
        // If the store could not be read, the previous reading is kept.
        if memory.signals.is_empty() && memory.damaged.is_empty() && !memory.warnings.is_empty() {
            return;
        }
        self.stored = memory.signals.clone();
        self.damaged = memory.damaged.clone();
        // Another process may have rewritten a record that this process removed, or replaced this
        // process's SUCCESS with a FAILURE.
        self.written.retain(|_, record| record.is_some());
        for signal in &memory.signals {
            let place = (signal.key.clone(), signal.kind);
            let has_own_failure = (self.written.get(&place))
                .is_some_and(|record| record.as_ref().is_some_and(is_failure_that_counts));
            if is_failure_that_counts(&signal.record)
                && self.is_ours(signal.record.instance.as_deref())
                && !has_own_failure
            {
                self.written.remove(&place);
            }
        }
    }

    /// Allows lifecycle hooks to be answered again, as on the way out of a warm pool.
    pub fn expect_new_lifecycle_action(&mut self) {
        self.accepted_by_hooks.clear();
        self.has_seen_pool = true;
    }

    /// Whether a target that may ask again has taken SUCCESS for this very launch.
    pub fn succeeded_in_this_boot(&self, key: &RecordKey) -> bool {
        let boot = self
            .find(key, RecordKind::Attempt)
            .and_then(|(record, _)| record.boot.as_ref());
        !self.has_seen_pool && boot.is_some() && boot == self.boot.as_ref()
    }

    /// The keys of all signals that carried this instance's own id.
    pub fn keys_with_instance_id(&self) -> impl Iterator<Item = &RecordKey> {
        self.stored()
            .filter(|signal| Some(&signal.record.id) == self.instance.as_ref())
            .map(|signal| &signal.key)
    }

    fn stored(&self) -> impl Iterator<Item = &StoredSignal> {
        let is_current = |signal: &&StoredSignal| {
            !self
                .written
                .contains_key(&(signal.key.clone(), signal.kind))
        };
        self.stored
            .iter()
            .filter(|signal| self.is_ours(signal.record.instance.as_deref()))
            .filter(is_current)
    }

    /// A record, with a note for the report on when it was made and how to remove it.
    fn find(&self, key: &RecordKey, kind: RecordKind) -> Option<(&Record, String)> {
        if let Some(written) = self.written.get(&(key.clone(), kind)) {
            return written
                .as_ref()
                .map(|record| (record, format!("{} just now", record.outcome.as_str())));
        }
        let signal = self
            .stored()
            .find(|signal| signal.key == *key && signal.kind == kind)?;
        let outcome = signal.record.outcome.as_str();
        Some((
            &signal.record,
            format!(
                "{outcome} at {}; to send again, remove {}",
                signal.time, signal.path
            ),
        ))
    }

    /// If this target must get no further signal: the status that it got, and a note for the
    /// report.
    pub fn already_sent(&self, key: &RecordKey) -> Option<(Status, String)> {
        if let Some(status) = self.accepted_by_hooks.get(key) {
            return Some((*status, "accepted just now".into()));
        }
        // After an accepted ABANDON the instance is terminated, so the hook never asks again.
        let is_abandon = |(record, _): &(&Record, String)| {
            (record.status, record.outcome) == (Status::Failure, RecordOutcome::Accepted)
        };
        let found = self
            .find(key, RecordKind::Answer)
            .or_else(|| self.find(key, RecordKind::Attempt).filter(is_abandon));
        found.map(|(record, words)| (record.status, words))
    }

    /// If a FAILURE may have arrived, returns a message that says so: no SUCCESS may follow it.
    /// Checks the records of `keys`, every record that this process has written, and any ABANDON.
    pub fn final_failure<'a>(&self, keys: impl Iterator<Item = &'a RecordKey>) -> Option<String> {
        let ours = self.written.keys().map(|(key, _)| key.clone());
        let terminating = self
            .stored()
            .filter(|signal| signal.record.terminates)
            .map(|signal| signal.key.clone());
        let keys: Vec<_> = ours.chain(keys.cloned()).chain(terminating).collect();
        let mut records = keys
            .iter()
            .flat_map(|key| {
                [RecordKind::Answer, RecordKind::Attempt].map(|kind| self.find(key, kind))
            })
            .flatten();
        let (record, words) = records.find(|(record, _)| is_failure_that_counts(record))?;
        Some(format!(
            "FAILURE was sent to {}, and is final ({words})",
            record.target
        ))
    }

    /// Whether a FAILURE may have gone to any target at all, even one that is not resolved yet.
    pub fn has_any_failure(&self) -> bool {
        !self.damaged.is_empty()
            || self
                .stored()
                .any(|signal| is_failure_that_counts(&signal.record))
    }

    /// If a damaged record has a key for which `matters` is true, returns a message that names the
    /// record. No SUCCESS may be sent then.
    pub fn damaged_record(&self, matters: impl Fn(&RecordKey) -> bool) -> Option<String> {
        let damaged = self.damaged.iter().find(|record| matters(&record.key))?;
        Some(format!(
            "the record {} is damaged, and may be of a FAILURE; if none was sent, remove that file and run again",
            damaged.path
        ))
    }

    /// If this target has accepted a SUCCESS, returns a message for whoever sends a FAILURE now.
    pub fn earlier_success(&self, key: &RecordKey) -> Option<String> {
        let (record, _) = self.find(key, RecordKind::Answer)?;
        ((record.status, record.outcome) == (Status::Success, RecordOutcome::Accepted)).then(|| {
            format!(
                "a SUCCESS went to {} before this FAILURE, and the stack may already have acted on it",
                record.target
            )
        })
    }

    /// Notes an attempt before it is made, so that a crash cannot hide it.
    pub fn begin_attempt(&mut self, address: &Address, status: Status) -> Vec<StateChange> {
        let earlier = self
            .find(&address.key, RecordKind::Attempt)
            .map(|(record, _)| record.clone());
        if let Some(earlier) = earlier
            .as_ref()
            .filter(|earlier| earlier.outcome == RecordOutcome::Unanswered)
        {
            self.note_possible_arrival(&address.key, Arrival::Maybe, earlier.status);
        }
        if earlier
            .as_ref()
            .is_some_and(|earlier| earlier.status == status)
        {
            return Vec::new();
        }
        // To undo this attempt would remove a damaged record, which may be of a FAILURE.
        let is_damaged = |record: &DamagedRecord| {
            (&record.key, record.kind) == (&address.key, RecordKind::Attempt)
        };
        if !self.damaged.iter().any(is_damaged) {
            self.replaced.insert(address.key.clone(), earlier);
        }
        vec![self.write(
            address,
            RecordKind::Attempt,
            status,
            RecordOutcome::Unanswered,
        )]
    }

    /// Undoes `begin_attempt`, because the attempt was not made or certainly had no effect.
    pub fn cancel_attempt(&mut self, key: &RecordKey) -> Vec<StateChange> {
        let earlier = self.replaced.remove(key);
        earlier
            .map(|earlier| self.put(key, RecordKind::Attempt, earlier))
            .into_iter()
            .collect()
    }

    /// Records a failed attempt. Its record stays only if the signal may have arrived.
    pub fn end_attempt(
        &mut self,
        key: &RecordKey,
        status: Status,
        arrival: Arrival,
    ) -> Vec<StateChange> {
        self.note_possible_arrival(key, arrival, status);
        if arrival == Arrival::Maybe {
            self.replaced.remove(key);
        }
        let mut changes = self.cancel_attempt(key);
        let is_unanswered = self
            .find(key, RecordKind::Attempt)
            .is_some_and(|(record, _)| record.outcome == RecordOutcome::Unanswered);
        if arrival == Arrival::NoAttemptArrived && is_unanswered {
            changes.push(self.put(key, RecordKind::Attempt, None));
        }
        changes
    }

    /// Takes in a reply that settles the signal. Returns the status that the target now has, which
    /// for a duplicate is that of the earlier attempt.
    pub fn settle(
        &mut self,
        address: &Address,
        traits: &TargetTraits,
        sent: Status,
        receipt: &Receipt,
    ) -> (Status, Vec<StateChange>) {
        let key = &address.key;
        let (status, progress) = match receipt {
            Receipt::Accepted => (sent, RecordOutcome::Accepted),
            Receipt::Duplicate(_) => (
                self.maybe_arrived
                    .get(key)
                    .map_or(sent, |(_, status)| *status),
                RecordOutcome::Accepted,
            ),
            Receipt::NotWaiting(_) => (sent, RecordOutcome::NotWaiting),
            Receipt::Terminating(_) => {
                // The record of the attempt stays, and so FAILURE is final.
                self.replaced.remove(key);
                return (sent, Vec::new());
            }
        };
        let mut changes = Vec::new();
        // A repeated signal that nothing waits for must not overwrite the record of the signal that
        // counted.
        let is_repeat = progress == RecordOutcome::NotWaiting
            && (self.find(key, RecordKind::Answer).is_some()
                || self.damaged.iter().any(|record| record.key == *key));
        if !traits.may_ask_again && !is_repeat {
            changes.push(self.write(address, RecordKind::Answer, status, progress));
        }
        if progress == RecordOutcome::NotWaiting {
            // An earlier FAILURE that got no reply may be the very reason why nothing waits.
            changes.extend(self.cancel_attempt(key));
        } else if traits.may_ask_again {
            self.accepted_by_hooks.insert(key.clone(), status);
            changes.push(self.write(address, RecordKind::Attempt, status, progress));
        } else {
            changes.push(self.put(key, RecordKind::Attempt, None));
        }
        self.replaced.remove(key);
        (status, changes)
    }

    /// Remembers this attempt if it is more likely to have arrived than earlier ones. On a tie it
    /// keeps the FAILURE, so that no report claims a SUCCESS that may not have counted.
    fn note_possible_arrival(&mut self, key: &RecordKey, arrival: Arrival, status: Status) {
        let rank = |&(arrival, status): &(Arrival, Status)| (arrival, status == Status::Failure);
        let known = self.maybe_arrived.get(key).map(rank);
        if arrival > Arrival::No && Some(rank(&(arrival, status))) > known {
            self.maybe_arrived.insert(key.clone(), (arrival, status));
        }
    }

    fn write(
        &mut self,
        address: &Address,
        kind: RecordKind,
        status: Status,
        outcome: RecordOutcome,
    ) -> StateChange {
        let is_for_service = kind == RecordKind::Attempt
            && (status, outcome) == (Status::Success, RecordOutcome::Accepted)
            && !self.has_seen_pool;
        let record = Record {
            terminates: address.failure_terminates && status == Status::Failure,
            boot: if is_for_service {
                self.boot.clone()
            } else {
                None
            },
            id: address.id.clone(),
            instance: self.instance.clone(),
            target: address.name.clone(),
            status,
            outcome,
        };
        self.put(&address.key, kind, Some(record))
    }

    fn put(&mut self, key: &RecordKey, kind: RecordKind, record: Option<Record>) -> StateChange {
        self.written.insert((key.clone(), kind), record.clone());
        StateChange::Signal {
            key: key.clone(),
            kind,
            record,
        }
    }
}

/// A FAILURE that nothing was waiting for had no effect.
fn is_failure_that_counts(record: &Record) -> bool {
    record.status == Status::Failure && record.outcome != RecordOutcome::NotWaiting
}
