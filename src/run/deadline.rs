//! The deadline that follows the stack. Pure.
//!
//! CloudFormation does not say when its timeout began. It gives only the time and the reason of the
//! resource's last event, so the start is worked out from those and from the instance's launch.

use std::time::Duration;

use base::duration::format_duration;
use base::{DEADLINE_MARGIN, MIN_HOOK_WAIT, SignalTimeouts};
use serde::{Deserialize, Serialize};

use super::request::RepeatedRequest;

/// Checks that are ready at once need no deadline, and so cost no calls.
const FIRST_READ_AFTER: Duration = Duration::from_millis(500);
const FIRST_INTERVAL: Duration = Duration::from_secs(15);
const MIN_INTERVAL: Duration = Duration::from_secs(3);

/// One reading of the resource that is to be signalled.
#[derive(Clone, Debug)]
pub enum StackReading {
    /// No operation runs on the stack, as on a scale-out. Holds a sentence with its status.
    StackIdle(String),
    /// The operation has finished with the resource, or has yet to reach it. Holds a sentence.
    ResourceIdle(String),
    InProgress(Box<ResourceInProgress>),
    /// Holds the cause.
    Unreadable(String),
}

/// A resource that is being created or updated. Times count back or forward from the reading.
#[derive(Clone, Debug)]
pub struct ResourceInProgress {
    pub name: String,
    pub is_being_created: bool,
    /// The reason of its last event.
    pub event: String,
    pub since_event: Option<Duration>,
    /// The time since this instance was launched.
    pub since_launch: Option<Duration>,
    /// What is left of the stack's own `TimeoutInMinutes`.
    pub stack_time_left: Option<Duration>,
    pub timeouts: SignalTimeouts,
}

/// A deadline that was taken from the stack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StackDeadline {
    pub at: Duration,
    /// The reason of the event that it was worked out from.
    pub event: String,
    /// For the log: which timeout it follows.
    pub source: String,
}

/// What the agent knows of its own wait.
#[derive(Clone, Copy)]
pub(super) struct OwnWait {
    pub now: Duration,
    pub began: Duration,
    /// The deadline that applies if the stack sets no deadline.
    pub default_deadline: Duration,
    pub has_launch_hook: bool,
}

/// What a resource's last event says of its wait.
#[derive(Clone, Copy, PartialEq, Eq)]
enum EventKind {
    /// The resource is being created, or replaced whole.
    Creation,
    /// A rolling update has begun to wait for this instance.
    BatchWaits,
    /// A rolling update has yet to begin that wait.
    BeforeBatch,
    /// Such as another instance's signal, which says nothing of when the wait began.
    Other,
    /// The event has no reason.
    Blank,
}

impl ResourceInProgress {
    fn event_kind(&self) -> EventKind {
        const BEFORE_BATCH: [&str; 4] = [
            "Rolling update initiated",
            "Temporarily setting",
            "Terminating instance",
            "Successfully terminated",
        ];
        // The two times come from different services.
        let is_before_launch = (self.since_event.zip(self.since_launch))
            .is_some_and(|(event, launch)| event > launch + Duration::from_secs(10));
        match self.event.as_str() {
            "" => EventKind::Blank,
            event if event.contains("creation") => EventKind::Creation,
            event if event.starts_with("New instance(s) added") && is_before_launch => {
                EventKind::BeforeBatch
            }
            event if event.starts_with("New instance(s) added") => EventKind::BatchWaits,
            event if BEFORE_BATCH.iter().any(|start| event.starts_with(start)) => {
                EventKind::BeforeBatch
            }
            _ => EventKind::Other,
        }
    }

    /// Whether the CreationPolicy's timeout applies, and not the rolling update's. In doubt, the
    /// longer timeout applies.
    fn is_creation(&self) -> Result<bool, String> {
        let timeouts = &self.timeouts;
        if self.is_being_created || timeouts.update_replaces.clone()? {
            return Ok(true);
        }
        Ok(match self.event_kind() {
            EventKind::Creation => true,
            EventKind::Other => {
                let rolling = timeouts.rolling_update.clone()?;
                rolling.is_some() && timeouts.creation.clone()? > rolling
            }
            _ => false,
        })
    }

    /// Where the start of the stack's wait is in doubt, uses the later start: a late FAILURE does
    /// less harm than a false FAILURE. The error says why the stack sets no deadline.
    fn deadline(&self, own: OwnWait) -> Result<StackDeadline, String> {
        let (name, event) = (&self.name, self.event_kind());
        let is_creation = self.is_creation()?;
        let (timeout, policy) = if is_creation {
            (&self.timeouts.creation, "CreationPolicy Timeout")
        } else {
            (&self.timeouts.rolling_update, "PauseTime")
        };
        let timeout = timeout
            .clone()?
            .ok_or_else(|| format!("{name} waits for no signal in this operation"))?;

        let since_start = own.now.saturating_sub(own.began);
        let since_launch = self.since_launch.unwrap_or(since_start);
        let since_event = self.since_event.unwrap_or(since_launch);
        let waited = match event {
            EventKind::Other if self.is_being_created && self.event.starts_with("Received ") => {
                since_event.max(since_launch)
            }
            _ if is_creation => since_event,
            EventKind::BatchWaits => since_event,
            // The wait for this batch cannot have begun before the launch.
            _ => since_event.min(since_launch),
        };
        // A stack that still waits after the time that was worked out must have begun later.
        let time_left = [waited, since_launch, since_start]
            .into_iter()
            .find_map(|waited| timeout.checked_sub(waited))
            .ok_or_else(|| {
                format!(
                    "{name} still waits after its {policy} of {}",
                    format_duration(timeout)
                )
            })?;

        let own_limit = (
            own.now + time_left,
            format!("the {policy} of {name}, {},", format_duration(timeout)),
        );
        let stack_limit = (self.stack_time_left)
            .map(|left| (own.now + left, "the stack's TimeoutInMinutes".to_owned()));
        let hook_limit = own.has_launch_hook.then(|| {
            let left = MIN_HOOK_WAIT.saturating_sub(since_launch.max(since_start));
            let source = format!(
                "the {} that any launch hook allows",
                format_duration(MIN_HOOK_WAIT)
            );
            ((own.now + left).max(own.default_deadline), source)
        });
        let (end, source) = [stack_limit, hook_limit]
            .into_iter()
            .flatten()
            .fold(own_limit, Ord::min);
        let at = end.saturating_sub(DEADLINE_MARGIN);
        // A rolling update begins to wait only once the instance is past its launch hook.
        let is_yet_to_begin = event == EventKind::BeforeBatch
            || (own.has_launch_hook && event != EventKind::BatchWaits);
        if !is_creation && is_yet_to_begin && at < own.default_deadline {
            return Err(format!("the PauseTime of {name} has yet to begin"));
        }
        Ok(StackDeadline {
            at,
            event: self.event.clone(),
            source,
        })
    }
}

/// Reads the stack from time to time, since its wait may begin late or end early.
pub(super) struct DeadlineWatch {
    pub request: RepeatedRequest,
    pub known: Option<StackDeadline>,
    last_logged: Option<String>,
}

impl DeadlineWatch {
    pub fn new(known: Option<StackDeadline>, now: Duration) -> DeadlineWatch {
        DeadlineWatch {
            request: RepeatedRequest::due_at(now + FIRST_READ_AFTER),
            known,
            last_logged: None,
        }
    }

    /// Takes in a reading. Returns a line for the log, unless it would repeat the last one.
    pub fn observe(&mut self, reading: StackReading, own: OwnWait) -> Option<String> {
        let may_change = !matches!(reading, StackReading::StackIdle(_));
        // A batch's wait may begin at any moment, and must be seen well before its end.
        let max_interval = match &reading {
            StackReading::InProgress(resource)
                if resource.event_kind() == EventKind::BeforeBatch =>
            {
                let pause = resource.timeouts.rolling_update.clone().ok().flatten();
                pause.map_or(Duration::MAX, |pause| pause / 3)
            }
            _ => Duration::MAX,
        };
        let found = match (reading, self.known.take()) {
            (StackReading::Unreadable(_), Some(known)) => Ok(known),
            (StackReading::InProgress(resource), Some(known))
                if resource.event == known.event
                    || resource.event_kind() != EventKind::BatchWaits =>
            {
                Ok(known)
            }
            (StackReading::InProgress(resource), _) => resource.deadline(own),
            (
                StackReading::StackIdle(cause)
                | StackReading::ResourceIdle(cause)
                | StackReading::Unreadable(cause),
                _,
            ) => Err(cause),
        };
        let at = found
            .as_ref()
            .map_or(own.default_deadline, |found| found.at);
        let length = format_duration(at.saturating_sub(own.began));
        let line = match &found {
            Ok(found) => format!(
                "the deadline is {length}, which is {} before {} ends",
                format_duration(DEADLINE_MARGIN),
                found.source
            ),
            Err(cause) => format!("the deadline is the default of {length}: {cause}"),
        };
        self.known = found.ok();

        // Rarely in the middle of a long wait, and often near its start and its end.
        let interval = (own.now.saturating_sub(own.began).max(FIRST_INTERVAL))
            .min(at.saturating_sub(own.now) / 2)
            .min(max_interval)
            .max(MIN_INTERVAL);
        let next = own.now + interval;
        self.request
            .answer((may_change && next < at).then_some(next));
        (self.last_logged.replace(line.clone()).as_ref() != Some(&line)).then_some(line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BATCH: &str =
        "New instance(s) added to autoscaling group - Waiting on 1 resource signal(s)";
    const TERMINATING: &str = "Terminating instance(s) [i-0]; replacing with 1 new instance(s).";
    const SIGNAL: &str = "Received SUCCESS signal with UniqueId i-2";

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    /// `run` began at 0, and its default deadline is 900.
    fn at(now: u64) -> OwnWait {
        OwnWait {
            now: seconds(now),
            began: Duration::ZERO,
            default_deadline: seconds(900),
            has_launch_hook: false,
        }
    }

    /// Creation waits 3,600 s and a batch 300 s. The launch was 50 s ago.
    fn resource(is_being_created: bool, event: &str, since_event: u64) -> ResourceInProgress {
        ResourceInProgress {
            name: "Nodes".into(),
            is_being_created,
            event: event.into(),
            since_event: Some(seconds(since_event)),
            since_launch: Some(seconds(50)),
            stack_time_left: None,
            timeouts: SignalTimeouts {
                creation: Ok(Some(seconds(3600))),
                rolling_update: Ok(Some(seconds(300))),
                update_replaces: Ok(false),
            },
        }
    }

    fn deadline(resource: ResourceInProgress) -> u64 {
        resource.deadline(at(0)).unwrap().at.as_secs()
    }

    #[test]
    fn creation_counts_from_its_event_and_not_from_another_instances_signal() {
        assert_eq!(deadline(resource(true, "", 80)), 3600 - 80 - 15);
        assert_eq!(deadline(resource(true, SIGNAL, 2)), 3600 - 50 - 15);
    }

    #[test]
    fn a_batch_counts_from_its_own_event_and_never_from_before_the_launch() {
        assert_eq!(deadline(resource(false, BATCH, 20)), 300 - 20 - 15);
        assert_eq!(deadline(resource(false, "", 250)), 300 - 50 - 15);
    }

    #[test]
    fn a_batch_that_has_yet_to_begin_does_not_shorten_the_default() {
        let behind_hook = OwnWait {
            has_launch_hook: true,
            ..at(0)
        };
        assert!(resource(false, TERMINATING, 60).deadline(at(0)).is_err());
        // This batch began before the launch, so it is another instance's.
        assert!(resource(false, BATCH, 100).deadline(at(0)).is_err());
        assert!(resource(false, "", 60).deadline(behind_hook).is_err());
    }

    #[test]
    fn a_signal_in_an_update_gives_the_latest_start_and_the_longer_policy() {
        assert_eq!(deadline(resource(false, SIGNAL, 5)), 3600 - 5 - 15);
        let mut rolling = resource(false, SIGNAL, 5);
        rolling.timeouts.creation = Ok(None);
        assert_eq!(deadline(rolling), 300 - 5 - 15);
    }

    #[test]
    fn an_update_that_creates_the_resource_anew_is_under_the_creation_policy() {
        let mut replacing = resource(false, "", 80);
        replacing.timeouts.update_replaces = Ok(true);
        assert_eq!(deadline(replacing), 3600 - 80 - 15);
        let renamed = resource(false, "Resource creation Initiated", 80);
        assert_eq!(deadline(renamed), 3600 - 80 - 15);
    }

    #[test]
    fn a_stack_that_waits_past_the_computed_time_causes_no_failure_at_once() {
        assert_eq!(deadline(resource(true, "", 4000)), 3600 - 50 - 15);
    }

    #[test]
    fn the_stacks_own_timeout_counts_if_it_ends_first() {
        let mut resource = resource(true, "", 80);
        resource.stack_time_left = Some(seconds(100));
        assert_eq!(deadline(resource), 85);
    }

    #[test]
    fn the_deadline_never_outlasts_a_launch_hook() {
        let own = OwnWait {
            has_launch_hook: true,
            ..at(0)
        };
        let deadline = resource(true, "", 80).deadline(own).unwrap();
        assert_eq!(deadline.at, seconds(3000 - 50 - 15));
    }

    #[test]
    fn only_a_new_event_or_the_end_of_the_wait_moves_the_deadline() {
        let mut watch = DeadlineWatch::new(None, Duration::ZERO);
        let mut read = |reading, now| {
            watch.observe(reading, at(now));
            watch.known.as_ref().map(|known| known.at.as_secs())
        };
        let running = |event, since| StackReading::InProgress(resource(false, event, since).into());
        assert_eq!(read(running(TERMINATING, 60), 0), None);
        assert_eq!(read(running("", 60), 0), Some(235));
        assert_eq!(read(running("", 0), 15), Some(235));
        assert_eq!(read(running(BATCH, 5), 30), Some(310));
        assert_eq!(read(running(SIGNAL, 1), 60), Some(310));
        assert_eq!(read(StackReading::Unreadable(String::new()), 90), Some(310));
        assert_eq!(read(StackReading::ResourceIdle(String::new()), 120), None);
    }
}
