//! A scheduled shutdown, which holds SUCCESS until the next boot. Pure.

use std::time::Duration;

use base::duration::show;

use super::protocol::LogLevel;
use super::state::State;

/// The pause before another round, which finds out whether the shutdown was cancelled.
const PAUSE: Duration = Duration::from_secs(2);

impl State {
    pub fn observe_schedule(&mut self, time_left: Option<Duration>) {
        // The schedule may be gone once its time has come, before anything else shows the shutdown.
        let begun = self.shutdown_at.filter(|moment| *moment <= self.now);
        let moment = time_left.map(|left| self.now + left).or(begun);
        if let (None, Some(left)) = (self.shutdown_at, time_left)
            && self.holds_success(self.now + left)
        {
            let line = format!(
                "a shutdown is scheduled in {}, so SUCCESS is left to the next boot",
                show(left)
            );
            self.log(LogLevel::Info, line);
        }
        self.shutdown_at = moment;
    }

    /// Ends the round if SUCCESS has to wait, and returns whether it did.
    pub fn wait_for_scheduled_shutdown(&mut self) -> bool {
        match self.shutdown_at {
            Some(moment) if self.holds_success(moment) => {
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

    /// A dry run is typed by someone who waits for its answer, and no later boot hands a result
    /// over again.
    fn holds_success(&self, shutdown_at: Duration) -> bool {
        !self.plan.dry_run
            && !self.plan.is_handed_over
            && shutdown_at.max(self.now) < self.deadline()
    }
}
