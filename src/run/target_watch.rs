//! Background work for one target during the wait: resolving it early, and its heartbeats. Pure.

use std::time::Duration;

use aws::signal::{DeliveryError, heartbeat_pause};
use base::retry::RetryClass;

use super::request::RepeatedRequest;

const FIRST_RESOLVE_PAUSE: Duration = Duration::from_millis(500);
const MAX_RESOLVE_PAUSE: Duration = Duration::from_secs(15);

pub(super) struct TargetWatch {
    pub resolve: RepeatedRequest,
    pub heartbeat: RepeatedRequest,
    resolve_pause: Duration,
    /// The last errors of resolving and of heartbeats, so that each error is logged once.
    resolve_error: Option<String>,
    heartbeat_error: Option<String>,
}

impl TargetWatch {
    pub fn new(needs_heartbeats: bool, now: Duration) -> TargetWatch {
        TargetWatch {
            resolve: RepeatedRequest::due_at(now),
            heartbeat: if needs_heartbeats {
                RepeatedRequest::due_at(now)
            } else {
                RepeatedRequest::default()
            },
            resolve_pause: FIRST_RESOLVE_PAUSE,
            resolve_error: None,
            heartbeat_error: None,
        }
    }

    /// Schedules another attempt if resolving failed and may yet work. Returns the error if it
    /// differs from the last one, for the log. `jitter` is from 0 to 1.
    pub fn resolved(
        &mut self,
        error: Option<&DeliveryError>,
        now: Duration,
        jitter: f64,
    ) -> Option<String> {
        let pause = self.resolve_pause.mul_f64(1.0 + jitter);
        self.resolve_pause = (self.resolve_pause * 2).min(MAX_RESOLVE_PAUSE);
        let should_retry = error.is_some_and(|error| error.class != RetryClass::Permanent);
        self.resolve.answer(should_retry.then_some(now + pause));
        replace_error(&mut self.resolve_error, error)
    }

    /// Schedules the next heartbeat. Returns the error if it differs from the last one, for the log.
    pub fn heartbeat_sent(
        &mut self,
        error: Option<&DeliveryError>,
        now: Duration,
        jitter: f64,
    ) -> Option<String> {
        let pause = heartbeat_pause(error.map(|error| error.class), jitter);
        self.heartbeat.answer(Some(now + pause));
        replace_error(&mut self.heartbeat_error, error)
    }
}

fn replace_error(last: &mut Option<String>, error: Option<&DeliveryError>) -> Option<String> {
    let text = error.map(|error| error.text.clone());
    if *last == text {
        return None;
    }
    last.clone_from(&text);
    text
}
