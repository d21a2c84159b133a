//! The one retry policy. Pure: an error, the time and a random number go in, the next step comes out.

use std::time::Duration;

/// The least time for which a signal is retried by default. It lets 1,000 agents pass an API that
/// admits 10 requests a second.
pub const DEFAULT_BUDGET: Duration = Duration::from_secs(180);
/// How long to retry an error that either clears within seconds or is permanent.
pub const SHORT_BUDGET: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(200);

/// `run`'s budget without `--delivery-timeout`: until the deadline, and at least `DEFAULT_BUDGET`.
pub fn default_budget(spent: Duration, until_deadline: Duration) -> Duration {
    DEFAULT_BUDGET.max(spent + until_deadline)
}

/// How long an error is worth retrying, and what it means if it stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryClass {
    /// A permanent error.
    Permanent,
    /// Retry for `SHORT_BUDGET`, as when a new IAM policy has not taken effect yet.
    Brief,
    /// Retry for 30 s, as when a tag has not appeared yet early in the boot.
    Boot,
    /// A file that user data may still write. Retry until the budget ends.
    LocalFile,
    /// Retry until the budget ends.
    Transient,
    /// The target is not waiting yet, but is expected to. Retry often until the budget ends.
    TooEarly,
    /// Nothing seems to wait, which is no error. Retry briefly in case it is about to.
    NothingWaits,
}

impl RetryClass {
    /// For how long it is retried, and the longest pause.
    fn limits(self) -> (Duration, Duration) {
        let seconds = Duration::from_secs;
        match self {
            RetryClass::Permanent => (Duration::ZERO, Duration::ZERO),
            RetryClass::Brief | RetryClass::NothingWaits => {
                (SHORT_BUDGET, Duration::from_millis(1500))
            }
            RetryClass::Boot => (seconds(30), seconds(3)),
            RetryClass::LocalFile | RetryClass::TooEarly => (Duration::MAX, seconds(5)),
            RetryClass::Transient => (Duration::MAX, seconds(20)),
        }
    }
}

/// The attempts at one delivery.
#[derive(Clone, Debug, Default)]
pub struct Retry {
    failures: u32,
    /// The class of the last errors, and when the first of them came.
    streak: Option<(RetryClass, Duration)>,
}

impl Retry {
    /// The pause before the next attempt, or `None` to give up. `spent` is the time since the first
    /// attempt began, and `jitter` is from 0 to 1.
    pub fn pause_after(
        &mut self,
        class: RetryClass,
        spent: Duration,
        budget: Duration,
        jitter: f64,
    ) -> Option<Duration> {
        let since = match self.streak {
            Some((last, since)) if last == class => since,
            _ => spent,
        };
        self.streak = Some((class, since));
        let (retry_for, longest) = class.limits();
        let left = since
            .saturating_add(retry_for)
            .min(budget)
            .checked_sub(spent)
            .filter(|left| !left.is_zero())?;
        // The jitter spans nearly the whole pause, which spreads a fleet best.
        let ceiling = FIRST_PAUSE
            .saturating_mul(1 << self.failures.min(16))
            .min(longest);
        self.failures += 1;
        Some(ceiling.mul_f64(jitter.clamp(0.1, 1.0)).min(left))
    }
}
