//! Tracks a request that the machine repeats, such as reading the configuration. Pure.
//!
//! At most one request is open at a time. An answer carries the time at which its request was made,
//! so that a slow reply does not count as fresh.

use std::time::Duration;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RepeatedRequest {
    /// When the open request was made.
    open_since: Option<Duration>,
    /// When the most recently answered request was made.
    answered: Option<Duration>,
    /// When the next periodic request is due.
    due: Option<Duration>,
}

impl RepeatedRequest {
    pub fn due_at(moment: Duration) -> RepeatedRequest {
        RepeatedRequest {
            due: Some(moment),
            ..RepeatedRequest::default()
        }
    }

    pub fn is_open(&self) -> bool {
        self.open_since.is_some()
    }

    /// Whether the last answer is to a request that was made at `moment` or later.
    pub fn is_answered_since(&self, moment: Duration) -> bool {
        self.answered.is_some_and(|asked| asked >= moment)
    }

    /// Returns true if the caller is to ask now, because there is no answer since `moment`.
    pub fn ask_unless_answered_since(&mut self, moment: Duration, now: Duration) -> bool {
        !self.is_answered_since(moment) && self.ask(now)
    }

    /// Returns true if the caller is to ask now, because the periodic request is due.
    pub fn ask_if_due(&mut self, now: Duration) -> bool {
        self.due.is_some_and(|due| due <= now) && self.ask(now)
    }

    /// Returns true if the caller is to ask now, because no request is open.
    pub fn ask(&mut self, now: Duration) -> bool {
        if self.is_open() {
            return false;
        }
        self.open_since = Some(now);
        self.due = None;
        true
    }

    /// Marks the open request as answered, and schedules the next request if a time is given.
    pub fn answer(&mut self, ask_again_at: Option<Duration>) {
        (self.answered, self.due) = (self.open_since.take(), ask_again_at);
    }

    /// Discards the last answer, so that a new request is needed even if the clock has not moved.
    pub fn forget_answer(&mut self) {
        self.answered = None;
    }

    pub fn due(&self) -> Option<Duration> {
        self.due
    }
}
