//! Watching for a shutdown. A scheduled shutdown holds back SUCCESS until the next boot. Pure.

use std::time::Duration;

use base::duration::format_duration;

use super::protocol::LogLevel;
use super::request::RepeatedRequest;
use super::state::Machine;

/// The pause before another attempt, which finds out whether the shutdown was cancelled.
const PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct ShutdownWatch {
    pub request: RepeatedRequest,
    /// The system has begun to shut down.
    pub is_stopping: bool,
    /// When a scheduled shutdown is due.
    scheduled_at: Option<Duration>,
}

impl Machine {
    pub(super) fn observe_shutdown(&mut self, is_stopping: bool, time_left: Option<Duration>) {
        self.shutdown.request.answer(None);
        self.shutdown.is_stopping |= is_stopping;
        // The schedule may be gone once its time has come, before anything else shows the shutdown.
        let begun = self
            .shutdown
            .scheduled_at
            .filter(|moment| *moment <= self.now);
        let moment = time_left.map(|left| self.now + left).or(begun);
        if let (None, Some(left)) = (self.shutdown.scheduled_at, time_left)
            && self.defers_success(self.now + left)
        {
            let line = format!(
                "a shutdown is scheduled in {}, so SUCCESS is left to the next boot",
                format_duration(left)
            );
            self.log(LogLevel::Info, line);
        }
        self.shutdown.scheduled_at = moment;
    }

    /// Ends the attempt if SUCCESS has to wait, and returns whether it did.
    pub(super) fn wait_for_scheduled_shutdown(&mut self) -> bool {
        match self.shutdown.scheduled_at {
            Some(moment) if self.defers_success(moment) => {
                self.back_off(PAUSE);
                return true;
            }
            Some(_) => self.warn([
                "a shutdown is scheduled, and SUCCESS does not wait for it; see `shutdown --show`"
                    .to_owned(),
            ]),
            None => {}
        }
        false
    }

    /// Whether SUCCESS is left to the next boot. Never in a dry run, whose user is waiting for the
    /// answer, and never for a script's result, which is lost at a reboot.
    fn defers_success(&self, shutdown_at: Duration) -> bool {
        !self.plan.dry_run
            && !self.plan.has_script_result
            && shutdown_at.max(self.now) < self.deadline()
    }
}
