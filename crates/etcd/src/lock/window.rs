//! The stability window of `wait`, for a machine that polls by itself.

use std::time::Duration;

use base::Finding;
use base::wait::{CheckHistory, GRACE_PERIOD, MAX_GAP, PollResult};

use crate::view::MembershipStatus;

/// For how long a finding has been ready without a break.
pub struct StabilityWindow {
    length: Duration,
    history: CheckHistory,
}

impl StabilityWindow {
    /// The finding must stay ready for `length`.
    pub fn new(length: Duration) -> StabilityWindow {
        let history = CheckHistory::new(String::new(), false, Duration::ZERO);
        StabilityWindow { length, history }
    }

    /// Forgets all polls, so that the next one opens a window in time for any deadline.
    pub fn restart(&mut self) {
        *self = StabilityWindow::new(self.length);
    }

    /// Takes in a poll, and returns its finding as a report shows it: pending until the window is
    /// over. Only observed time counts, so a gap starts the window again.
    pub fn observe(&mut self, status: &MembershipStatus, finding: Finding) -> Finding {
        let mut began = Duration::ZERO;
        if let Some(last) = &self.history.last {
            began = status.began;
            if began > last.ended + MAX_GAP || status.ended > began + GRACE_PERIOD {
                self.history.window = None;
            }
        }
        let poll = PollResult {
            began,
            ended: status.ended,
            finding,
        };
        self.history.observe(poll, self.length);
        self.history.result(status.began)
    }

    /// Whether this poll was the last. A window that opened by the deadline may finish after it.
    pub fn is_out_of_time(&self, status: &MembershipStatus, deadline: Duration) -> bool {
        let window = self.history.running_window();
        status.began >= deadline && window.is_none_or(|window| window.opened > deadline)
    }
}
