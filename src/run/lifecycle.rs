//! Watching where Auto Scaling is taking the instance. Pure.

use std::time::Duration;

use base::Lifecycle;

use super::request::RepeatedRequest;

pub(super) const INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct LifecycleWatch {
    pub request: RepeatedRequest,
    /// The last state that could be read.
    pub known: Option<Lifecycle>,
    /// Since when the state has been unreadable, and why.
    outage: Option<(Duration, String)>,
}

impl LifecycleWatch {
    /// Records a reading, and schedules another if the state may still change: before the first
    /// successful reading, in a warm pool, and while the state is unset and `is_expected` is true.
    pub fn observe(&mut self, result: Result<Lifecycle, String>, is_expected: bool, now: Duration) {
        let was_in_pool = self.known == Some(Lifecycle::WarmPool);
        match result {
            // An unset state does not prove that the instance has left the pool.
            Ok(Lifecycle::Unset) if was_in_pool => {
                self.outage = Some((now, "it is not set".into()))
            }
            Ok(state) => (self.known, self.outage) = (Some(state), None),
            Err(cause) => {
                let since = self.outage.as_ref().map_or(now, |(since, _)| *since);
                self.outage = Some((since, cause));
            }
        }
        let may_change = match self.known {
            None | Some(Lifecycle::WarmPool) => true,
            Some(Lifecycle::Unset) => is_expected,
            Some(Lifecycle::InService | Lifecycle::Terminated) => false,
        };
        self.request.answer(may_change.then_some(now + INTERVAL));
    }

    /// Why the last reading failed.
    pub fn error(&self) -> Option<&str> {
        self.outage.as_ref().map(|(_, cause)| cause.as_str())
    }

    /// Returns true if the state cannot be read and the signal should wait until it can. In a warm
    /// pool the signal waits without limit: the instance may have left the pool unseen, and a
    /// CONTINUE meant for the way in would then put it into service unchecked.
    pub fn is_worth_waiting_for(&self, longest: Duration, now: Duration) -> bool {
        let is_in_pool = self.known == Some(Lifecycle::WarmPool);
        self.outage
            .as_ref()
            .is_some_and(|(since, _)| is_in_pool || now < *since + longest)
    }
}
