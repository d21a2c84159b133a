//! What a stack's events say: which operation failed, which failures caused the rest, and who
//! signalled. CloudFormation's wording is read here and nowhere else. Pure.

use std::collections::BTreeMap;

use aws::cloudformation::StackEvent;
use aws::history::Timestamp;

pub const STACK: &str = "AWS::CloudFormation::Stack";
pub const GROUP: &str = "AWS::AutoScaling::AutoScalingGroup";

/// Whether the event is about the stack itself, and not about a stack nested in it.
pub fn is_own(event: &StackEvent) -> bool {
    event.resource_type == STACK
        && event.logical_resource_id == event.stack_name
        && event.physical_resource_id == event.stack_id
}

fn starts_operation(event: &StackEvent) -> bool {
    let kind = event.resource_status.strip_suffix("_IN_PROGRESS");
    let is_start = matches!(kind, Some("CREATE" | "UPDATE" | "DELETE" | "IMPORT"));
    is_refused_delete(event) || (is_own(event) && event.detailed_status.is_none() && is_start)
}

/// A stack whose export is in use goes back to the status that it had. That one event is the whole delete.
fn is_refused_delete(event: &StackEvent) -> bool {
    is_own(event)
        && event.resource_status.ends_with("_COMPLETE")
        && event.resource_status_reason.contains(" in use by ")
}

/// After this, an update has succeeded, and only deletes what it has replaced.
fn starts_cleanup(event: &StackEvent) -> bool {
    is_own(event) && event.resource_status == "UPDATE_COMPLETE_CLEANUP_IN_PROGRESS"
}

/// The positions of the last events of the resources that the clean-up of an update, or of its rollback,
/// could not delete. `events` are oldest first.
fn left_behind(events: &[&StackEvent]) -> Vec<usize> {
    let mut last = BTreeMap::new();
    for (index, event) in events
        .iter()
        .enumerate()
        .skip_while(|(_, event)| !(is_own(event) && event.resource_status.contains("CLEANUP")))
    {
        last.insert(
            &event.logical_resource_id,
            (index, is_failure(event) && !is_own(event)),
        );
    }
    let failed = last.into_values().filter(|(_, has_failed)| *has_failed);
    failed.map(|(index, _)| index).collect()
}

fn is_failure(event: &StackEvent) -> bool {
    event.resource_status.ends_with("_FAILED")
}

fn is_rollback(event: &StackEvent) -> bool {
    is_own(event) && event.resource_status.contains("ROLLBACK")
}

/// A group goes on for a while after a signal has failed or stayed out, before it fails itself.
fn is_bad_signal(event: &StackEvent) -> bool {
    let reason = &event.resource_status_reason;
    reason.starts_with("Received FAILURE signal") || reason.starts_with("Failed to receive")
}

/// Whether someone has called `CancelUpdateStack`.
pub fn is_cancellation(event: &StackEvent) -> bool {
    is_own(event)
        && event.resource_status == "UPDATE_ROLLBACK_IN_PROGRESS"
        && event.resource_status_reason == "User Initiated"
}

/// Whether the operation was stopped from outside, while its resources were still being worked on.
pub fn is_interruption(event: &StackEvent) -> bool {
    let reason = &event.resource_status_reason;
    let is_imposed = reason.starts_with("Stack creation time exceeded")
        || reason.starts_with("Initiated by parent stack");
    is_cancellation(event) || (is_own(event) && is_imposed)
}

/// The resources that an operation has begun on and not completed. `events` are oldest first.
fn unfinished<'a>(events: impl IntoIterator<Item = &'a StackEvent>) -> Vec<&'a str> {
    let mut names = Vec::new();
    for event in events.into_iter().filter(|event| !is_own(event)) {
        names.retain(|name| *name != event.logical_resource_id);
        if !event.resource_status.ends_with("_COMPLETE") {
            names.push(event.logical_resource_id.as_str());
        }
    }
    names
}

/// Whether the event only follows from another resource's failure.
pub fn is_consequence(event: &StackEvent) -> bool {
    let reason = event.resource_status_reason.trim_end_matches('.');
    reason.is_empty()
        || reason.starts_with("The following resource(s) failed")
        || (reason.starts_with("Resource ") && reason.ends_with(" cancelled"))
}

/// Whether a nested stack's failure only points to that stack's own events.
pub fn points_to_nested_stack(event: &StackEvent) -> bool {
    event.resource_status_reason.starts_with("Embedded stack")
}

/// The events of one create, update, delete or import, with its rollback, oldest first.
pub struct Operation {
    events: Vec<StackEvent>,
    pub is_latest: bool,
}

/// What the events read so far show.
pub enum EventSearch {
    Failed(Operation),
    /// Every operation that they cover from its start has succeeded, or still runs.
    NoneFailed,
    /// They do not reach back to the start of an operation that has failed, or of any.
    Incomplete,
}

/// Finds the last failed operation among `events`, which are newest first. With `before`, only
/// operations that had begun by then count.
pub fn last_failed(events: &[StackEvent], before: Option<Timestamp>) -> EventSearch {
    let mut search = EventSearch::Incomplete;
    for (index, events) in events.split_inclusive(starts_operation).enumerate() {
        let start = events.last().filter(|event| starts_operation(event));
        let is_too_late = start
            .zip(before)
            .is_some_and(|(start, before)| start.timestamp > before);
        match (start, has_failed(events)) {
            _ if is_too_late => {}
            (None, true) => return EventSearch::Incomplete,
            (None, false) => {}
            (Some(_), false) => search = EventSearch::NoneFailed,
            (Some(_), true) => {
                let events = events.iter().rev().cloned().collect();
                return EventSearch::Failed(Operation {
                    events,
                    is_latest: index == 0,
                });
            }
        }
    }
    search
}

/// `events` are newest first.
fn has_failed(events: &[StackEvent]) -> bool {
    let is_success =
        |event: &StackEvent| is_own(event) && event.resource_status.contains("_COMPLETE");
    let open = unfinished(events.iter().rev());
    let is_bad = |event: &StackEvent| {
        is_failure(event)
            || (is_bad_signal(event) && open.contains(&event.logical_resource_id.as_str()))
    };
    events
        .iter()
        .any(|event| is_rollback(event) || is_refused_delete(event))
        || (events.iter().any(is_bad) && !events.iter().any(is_success))
        || !left_behind(&events.iter().rev().collect::<Vec<_>>()).is_empty()
}

/// The latest operation, if `events` reach back to its start. They are newest first.
fn latest(events: &[StackEvent]) -> Option<Operation> {
    let start = events.iter().position(starts_operation)?;
    Some(Operation {
        events: events.iter().take(start + 1).rev().cloned().collect(),
        is_latest: true,
    })
}

/// The latest operation, if it is still creating or updating resources.
pub fn running(events: &[StackEvent]) -> Option<Operation> {
    let operation = latest(events)?;
    let status = &operation
        .events
        .iter()
        .rfind(|event| is_own(event))?
        .resource_status;
    let is_running = [
        "CREATE_IN_PROGRESS",
        "UPDATE_IN_PROGRESS",
        "UPDATE_ROLLBACK_IN_PROGRESS",
    ]
    .contains(&status.as_str());
    is_running.then_some(operation)
}

/// The latest operation, if it is an update that has succeeded.
pub fn good_update(events: &[StackEvent]) -> Option<Operation> {
    latest(events).filter(Operation::has_succeeded)
}

/// Whether a group's failure only says that its instances did not come up, and not why.
pub fn points_to_launches(event: &StackEvent) -> bool {
    let reason = event.resource_status_reason.to_lowercase();
    event.resource_type == GROUP && (reason.contains("stabilize") || reason.contains("refresh"))
}

/// A failure that is no consequence of another.
pub struct RootFailure<'a> {
    pub event: &'a StackEvent,
    /// The events of the same direction, forward or back, up to this one.
    pub earlier: &'a [StackEvent],
    pub during_rollback: bool,
}

impl Operation {
    /// `create`, `update`, `delete` or `import`, and when it began.
    pub fn start(&self) -> (String, Timestamp) {
        let start = self.events.first().cloned().unwrap_or_default();
        if is_refused_delete(&start) {
            return ("delete".into(), start.timestamp);
        }
        (
            start
                .resource_status
                .replace("_IN_PROGRESS", "")
                .to_lowercase(),
            start.timestamp,
        )
    }

    /// Whether it is a good update, of which only the clean-up has failed.
    pub fn has_succeeded(&self) -> bool {
        // A nested stack rolls back even then, if its parent fails.
        self.events.iter().any(starts_cleanup) && !self.events.iter().any(is_rollback)
    }

    /// The last event of each resource that the clean-up has updated, which only a nested stack's is.
    pub fn cleaned_up(&self) -> impl Iterator<Item = &StackEvent> {
        let cleanup = self
            .events
            .iter()
            .skip_while(|event| !starts_cleanup(event));
        cleanup.filter(|event| !is_own(event) && event.resource_status == "UPDATE_COMPLETE")
    }

    /// The last event of each resource that a running operation is creating or updating.
    pub fn in_progress(&self) -> Vec<RootFailure<'_>> {
        let turn = self.events.iter().position(is_rollback);
        let (_, earlier) = self.events.split_at(turn.unwrap_or(0));
        let last = |name| {
            earlier
                .iter()
                .rfind(|event| event.logical_resource_id == name && !is_own(event))
        };
        (unfinished(earlier).into_iter().filter_map(last))
            .filter(|event| {
                ["CREATE_IN_PROGRESS", "UPDATE_IN_PROGRESS"]
                    .contains(&event.resource_status.as_str())
            })
            .map(|event| RootFailure {
                event,
                earlier,
                during_rollback: turn.is_some(),
            })
            .collect()
    }

    /// What failed on the way forward, and then what made the rollback fail, if it did.
    pub fn root_failures(&self) -> Vec<RootFailure<'_>> {
        if self.events.first().is_some_and(is_refused_delete) {
            return self.root_at(0).into_iter().collect();
        }
        if self.has_succeeded() {
            let left = left_behind(&self.events.iter().collect::<Vec<_>>()).into_iter();
            return left.filter_map(|index| self.root_at(index)).collect();
        }
        let turn = self.events.iter().position(is_rollback);
        let (forward, back) = self.events.split_at(turn.unwrap_or(self.events.len()));
        let mut failures = roots_among(forward, false);
        if failures.is_empty() {
            // The stack itself gives the reason, as when an update is cancelled or an alarm goes off.
            let ends =
                |event: &StackEvent| is_own(event) && (is_failure(event) || is_rollback(event));
            failures.extend(
                self.events
                    .iter()
                    .position(ends)
                    .and_then(|index| self.root_at(index)),
            );
        }
        if failures.is_empty() {
            // It still runs, and each resource's last bad signal is all that there is so far.
            for name in unfinished(forward) {
                let last = forward
                    .iter()
                    .rposition(|event| event.logical_resource_id == name && is_bad_signal(event));
                failures.extend(last.and_then(|index| self.root_at(index)));
            }
        }
        if back.iter().any(|event| is_own(event) && is_failure(event)) {
            failures.extend(roots_among(back, true));
        } else {
            let left = left_behind(&back.iter().collect::<Vec<_>>()).into_iter();
            let left = left.filter_map(|index| self.root_at(forward.len() + index));
            failures.extend(left.map(|root| RootFailure {
                during_rollback: true,
                ..root
            }));
        }
        failures
    }

    fn root_at(&self, index: usize) -> Option<RootFailure<'_>> {
        Some(RootFailure {
            event: self.events.get(index)?,
            earlier: self.events.get(..=index)?,
            during_rollback: false,
        })
    }
}

fn roots_among(events: &[StackEvent], during_rollback: bool) -> Vec<RootFailure<'_>> {
    let is_root =
        |event: &StackEvent| is_failure(event) && !is_own(event) && !is_consequence(event);
    let roots = events
        .iter()
        .enumerate()
        .filter(|(_, event)| is_root(event));
    roots
        .map(|(index, event)| RootFailure {
            event,
            earlier: events.split_at(index + 1).0,
            during_rollback,
        })
        .collect()
}

/// What one resource heard while it waited.
#[derive(Default)]
pub struct Signals {
    /// Each id that sent FAILURE, with the reason that a handle carried.
    pub failed: Vec<(String, Option<String>)>,
    pub succeeded: Vec<String>,
    pub timed_out: bool,
}

impl Signals {
    pub fn explain_the_failure(&self) -> bool {
        self.timed_out || !self.failed.is_empty()
    }

    fn add_failure(&mut self, id: &str, reason: Option<&str>) {
        self.failed.retain(|(known, _)| known != id);
        let reason = reason.filter(|reason| !matches!(*reason, "" | "Configuration failed."));
        self.failed.push((id.into(), reason.map(String::from)));
    }
}

impl RootFailure<'_> {
    /// The resource that has failed, or those that an interrupted operation was still working on.
    pub fn resources(&self) -> Vec<&str> {
        if is_interruption(self.event) {
            return unfinished(self.earlier);
        }
        vec![&self.event.logical_resource_id]
    }

    pub fn signals(&self) -> Signals {
        // An operation is mostly interrupted because it waits for an instance in vain.
        let mut signals = Signals {
            timed_out: is_interruption(self.event),
            ..Signals::default()
        };
        let resources = self.resources();
        let is_about_it =
            |event: &&StackEvent| resources.contains(&event.logical_resource_id.as_str());
        for event in self.earlier.iter().filter(is_about_it) {
            let reason = event.resource_status_reason.trim();
            let handle_message = reason.strip_prefix("WaitCondition received failed message: '");
            if let Some(id) = reason.strip_prefix("Received FAILURE signal with UniqueId ") {
                signals.add_failure(id, None);
            } else if let Some(id) = reason.strip_prefix("Received SUCCESS signal with UniqueId ") {
                signals.succeeded.push(id.into());
            } else if let Some((words, id)) =
                handle_message.and_then(|rest| rest.rsplit_once("' for uniqueId: "))
            {
                signals.add_failure(id, Some(words));
            } else {
                signals.timed_out |= reason.starts_with("Failed to receive")
                    || reason.starts_with("WaitCondition timed out")
                    || reason.contains("SUCCESS signal(s) out of");
            }
        }
        signals
    }

    /// The instances and groups whose silence may have caused a timeout: the resource itself, or
    /// for a wait condition all that the operation has touched. Each is its last event that has a
    /// physical id, with the time at which the operation reached it.
    pub fn awaited(&self) -> Vec<(&StackEvent, Timestamp)> {
        let is_wait_condition = self.event.resource_type == "AWS::CloudFormation::WaitCondition";
        let mut awaited: Vec<(&StackEvent, Timestamp)> = Vec::new();
        let resources = self.resources();
        for event in self.earlier {
            let name = &event.logical_resource_id;
            if !is_wait_condition && !resources.contains(&name.as_str()) {
                continue;
            }
            match awaited
                .iter_mut()
                .find(|(known, _)| known.logical_resource_id == *name)
            {
                Some((known, _)) if !event.physical_resource_id.is_empty() => *known = event,
                Some(_) => {}
                None => awaited.push((event, event.timestamp)),
            }
        }
        awaited.retain(|(event, _)| !event.physical_resource_id.is_empty());
        awaited
    }
}
