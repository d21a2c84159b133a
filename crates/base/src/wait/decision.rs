//! When a wait ends, and how. Pure: polls and the time go in, the next step comes out.
//!
//! Time alone never proves anything. A window is over only when a poll that began after its end
//! found the check ready, and a verdict rests only on polls that began after it became possible.

use std::time::Duration;

use super::history::{Change, CheckHistory, PollResult};
use crate::{CheckReport, Context, Finding, Permanence, State, Timing, Verdict};

/// The decision asks to be called at least this often, so that it notices a gap.
const TICK: Duration = Duration::from_secs(1);
/// A longer time between two calls means that the process was stopped or the host was suspended.
pub const MAX_GAP: Duration = Duration::from_secs(3);
/// A poll that still runs this long after the deadline counts as not ready.
pub const GRACE_PERIOD: Duration = Duration::from_secs(10);
/// After a check has failed for good, how long to wait for the first results of the other checks,
/// so that the report is complete.
const FIRST_POLL_GRACE: Duration = Duration::from_secs(1);
/// How long a verdict waits for an advisory check's first poll. It equals the default of
/// `--command-timeout`.
const ADVISORY_GRACE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct CheckInfo {
    pub name: String,
    /// The check only warns, and does not affect the verdict.
    pub advisory: bool,
}

/// A message from a probe. `check` is an index into the list given to `Decision::new`.
#[derive(Clone, Debug)]
pub enum Observation {
    PollBegan {
        check: usize,
        at: Duration,
    },
    Check {
        check: usize,
        poll: PollResult<Finding>,
    },
    ContextPollBegan {
        at: Duration,
    },
    Context(PollResult<Context>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Verdict(Verdict),
    /// The system is shutting down.
    Stopping,
    /// The flags do not fit this host.
    UsageError,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Finish(Ending),
    Wait(NextPolls),
}

/// What the wait needs next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NextPolls {
    /// The checks to poll now, unless a poll is under way.
    pub checks: Vec<usize>,
    /// Whether to poll the context too.
    pub context: bool,
    /// When to ask again, if no poll comes in before.
    pub until: Duration,
}

impl NextPolls {
    fn wake_at(&mut self, moment: Duration) {
        self.until = self.until.min(moment);
    }
}

/// Decides when a wait is over. Call `advance` with the time, `observe` with each observation, and
/// then `step`. All times count from the start of the command.
pub struct Decision {
    timing: Timing,
    start: Duration,
    deadline: Duration,
    /// The time of the last call to `advance`.
    now: Duration,
    histories: Vec<CheckHistory>,
    context: Option<PollResult<Context>>,
    context_polling_since: Option<Duration>,
    /// Since when systemd has had no job left.
    idle_since: Option<Duration>,
    /// A verdict may rest only on polls that began at this time or later.
    fresh_from: Duration,
}

impl Decision {
    /// A wait whose first polls begin at `start`. If `deadline` has passed by then, it still gets
    /// those polls and one window.
    pub fn new(
        timing: Timing,
        checks: impl IntoIterator<Item = CheckInfo>,
        start: Duration,
        deadline: Duration,
    ) -> Self {
        Decision {
            timing,
            start,
            deadline: deadline.max(start),
            now: start,
            histories: checks
                .into_iter()
                .map(|check| CheckHistory::new(check.name, check.advisory, start))
                .collect(),
            context: None,
            context_polling_since: Some(start),
            idle_since: None,
            fresh_from: start,
        }
    }

    /// Sets the time. Call it before the other methods, and again no later than `next_tick`.
    /// Returns true after a gap, which starts the windows again and makes every earlier poll stale.
    pub fn advance(&mut self, now: Duration) -> bool {
        let is_gap = now.saturating_sub(self.now) > MAX_GAP;
        self.now = now;
        if is_gap {
            self.histories
                .iter_mut()
                .for_each(|history| history.note_gap(now));
            self.context_polling_since = self.context_polling_since.map(|_| now);
            self.require_fresh_polls();
        }
        is_gap
    }

    pub fn set_deadline(&mut self, deadline: Duration) {
        self.deadline = deadline.max(self.start);
    }

    pub fn next_tick(&self) -> Duration {
        self.now + TICK
    }

    /// Records an observation. Returns a line for the log if a check has changed.
    pub fn observe(&mut self, observation: Observation) -> Option<Change> {
        match observation {
            Observation::PollBegan { check, at } => {
                self.histories.get_mut(check)?.polling_since = Some(at)
            }
            Observation::ContextPollBegan { at } => self.context_polling_since = Some(at),
            Observation::Context(poll) => {
                self.idle_since =
                    (!poll.finding.jobs_left).then(|| self.idle_since.unwrap_or(poll.ended));
                (self.context, self.context_polling_since) = (Some(poll), None);
            }
            Observation::Check { check, poll } => {
                let history = self.histories.get_mut(check)?;
                history.observe(poll, self.timing.stable_for);
                return history.take_change(self.now);
            }
        }
        None
    }

    /// Requires new polls before the next verdict. A window that has already passed does not start
    /// again.
    pub fn require_fresh_polls(&mut self) {
        self.fresh_from = self.now;
    }

    /// Returns how the wait ends, or else which polls it needs and when to call again.
    pub fn step(&mut self) -> Step {
        if self
            .context
            .as_ref()
            .is_some_and(|context| context.finding.stopping)
        {
            return Step::Finish(Ending::Stopping);
        }
        if self
            .deciding()
            .any(|(_, history)| history.has_permanence(Permanence::UsageError))
        {
            return Step::Finish(Ending::UsageError);
        }
        let mut next_polls = NextPolls {
            checks: Vec::new(),
            context: false,
            until: self.next_tick(),
        };
        self.mark_overdue_polls(&mut next_polls);
        match self
            .ready(&mut next_polls)
            .or_else(|| self.failed(&mut next_polls))
        {
            Some(verdict) => Step::Finish(Ending::Verdict(verdict)),
            None => Step::Wait(next_polls),
        }
    }

    /// Returns true if the last polls disagree with this verdict. Polls that agree with it but are
    /// too old do not count as disagreeing.
    pub fn contradicts(&self, verdict: Verdict) -> bool {
        match verdict {
            Verdict::Ready => !self.all_windows_passed(),
            _ => !self.deciding().any(|(_, history)| {
                self.fails_from(history)
                    .is_some_and(|moment| moment <= self.now)
            }),
        }
    }

    /// Returns true once every check has a result. An advisory check that takes too long is not
    /// waited for.
    pub fn has_first_polls(&self) -> bool {
        let is_excused = |history: &CheckHistory| {
            history.advisory && self.advisory_limit().is_some_and(|limit| self.now >= limit)
        };
        self.histories
            .iter()
            .all(|history| history.last.is_some() || is_excused(history))
    }

    /// The current state of each check, for a report. A ready check whose window is still running
    /// is shown as pending.
    pub fn results(&self) -> Vec<CheckReport> {
        let report = |history: &CheckHistory| CheckReport {
            name: history.name.clone(),
            advisory: history.advisory,
            finding: history.result(self.now),
            lasted: self.now.saturating_sub(history.since),
        };
        self.histories.iter().map(report).collect()
    }

    fn deciding(&self) -> impl Iterator<Item = (usize, &CheckHistory)> {
        self.histories
            .iter()
            .enumerate()
            .filter(|(_, history)| !history.advisory)
    }

    fn all_windows_passed(&self) -> bool {
        self.deciding()
            .all(|(_, history)| history.completed().is_some())
    }

    /// With a timeout of 0, each check gets one poll, however long it takes.
    fn has_deadline(&self) -> bool {
        !self.timing.timeout.is_zero()
    }

    /// When to stop waiting for the first poll of an advisory check.
    fn advisory_limit(&self) -> Option<Duration> {
        let limit = self
            .deadline
            .clamp(self.start + FIRST_POLL_GRACE, self.start + ADVISORY_GRACE);
        self.has_deadline().then_some(limit)
    }

    /// When to give up on a poll that began at `began`. Normally that is `GRACE_PERIOD` after the
    /// deadline. A poll that begins even later, as between two attempts to send, gets `GRACE_PERIOD`
    /// from its own start.
    fn cut_off(&self, began: Duration) -> Duration {
        if began < self.deadline + GRACE_PERIOD {
            self.deadline + GRACE_PERIOD
        } else {
            began + GRACE_PERIOD
        }
    }

    /// Gives up on polls that are still running after their cut-off, so that there is a verdict.
    fn mark_overdue_polls(&mut self, next_polls: &mut NextPolls) {
        if !self.has_deadline() {
            return;
        }
        for check in 0..self.histories.len() {
            let Some(history) = self
                .histories
                .get(check)
                .filter(|history| !history.advisory && !history.is_overdue)
            else {
                continue;
            };
            let Some(began) = history.polling_since else {
                continue;
            };
            let cut_off = match &history.last {
                // A check that was ready may take as long as it took last time, plus `GRACE_PERIOD`.
                Some(last) if history.window.is_some() => {
                    self.deadline
                        .max(began + last.ended.saturating_sub(last.began))
                        + GRACE_PERIOD
                }
                _ => self.cut_off(began),
            };
            if self.has_come(cut_off, next_polls)
                && let Some(history) = self.histories.get_mut(check)
            {
                history.mark_overdue(self.now);
            }
        }
        if self
            .context_polling_since
            .is_some_and(|began| self.has_come(self.cut_off(began), next_polls))
        {
            let finding = self
                .context
                .as_ref()
                .map(|context| context.finding)
                .unwrap_or_default();
            self.context = Some(PollResult {
                began: self.now,
                ended: self.now,
                finding,
            });
        }
    }

    /// Returns `Ready` if every window has passed, and every deciding check was seen again after
    /// the last window passed. Otherwise adds the missing polls to `next_polls`.
    fn ready(&self, next_polls: &mut NextPolls) -> Option<Verdict> {
        for (check, history) in self.deciding() {
            if history
                .running_window()
                .is_some_and(|window| self.has_come(window.ends, next_polls))
            {
                next_polls.checks.push(check);
            }
        }
        if !self.all_windows_passed() {
            return None;
        }
        let completions = self
            .deciding()
            .filter_map(|(_, history)| history.completed());
        let moment = completions.fold(self.fresh_from, Duration::max);
        let stale: Vec<_> = self
            .deciding()
            .filter(|(_, history)| !history.was_seen_since(moment))
            .map(|(check, _)| check)
            .collect();
        let is_confirmed = self.context_was_seen_since(moment, next_polls) && stale.is_empty();
        next_polls.checks.extend(stale);
        (is_confirmed && self.has_first_polls()).then_some(Verdict::Ready)
    }

    /// Returns a verdict if a check's time is up and a poll since then confirms that it is not
    /// ready. Otherwise adds the missing polls to `next_polls`.
    fn failed(&self, next_polls: &mut NextPolls) -> Option<Verdict> {
        let mut failed_since = None;
        for (check, history) in self.deciding() {
            let Some(moment) = self
                .fails_from(history)
                .filter(|moment| self.has_come(*moment, next_polls))
            else {
                continue;
            };
            let moment = moment.max(self.fresh_from);
            let is_final = history.has_permanence(Permanence::Permanent);
            if !history.was_seen_since(moment) {
                next_polls.checks.push(check);
            } else if self.has_first_polls()
                || (is_final && self.has_come(self.start + FIRST_POLL_GRACE, next_polls))
            {
                failed_since = Some(failed_since.map_or(moment, |since| moment.min(since)));
            }
        }
        if !self.context_was_seen_since(failed_since?, next_polls) {
            return None;
        }
        // Ready checks are left out, even if their window is unfinished. So if all the others are
        // unknown, the verdict is unknown too.
        let states = self
            .deciding()
            .filter_map(|(_, history)| Some(history.finding()?.state));
        match Verdict::of(states.filter(|state| *state != State::Ready)) {
            Verdict::Unknown => Some(Verdict::Unknown),
            _ => Some(Verdict::NotReady),
        }
    }

    /// The time from which this check, if it stays as it is, fails the wait. `None` if it has
    /// passed its window, or became ready by the deadline and may still finish it.
    fn fails_from(&self, history: &CheckHistory) -> Option<Duration> {
        if history.has_permanence(Permanence::Permanent) {
            return Some(self.start);
        }
        if history
            .window
            .is_some_and(|window| window.opened <= self.deadline || window.completed.is_some())
        {
            return None;
        }
        // A broken check fails early only once systemd has finished starting units, because one of
        // them may still repair it.
        let is_broken = history
            .finding()
            .is_some_and(|finding| finding.state == State::Broken);
        match (self.timing.fail_after, self.idle_since) {
            (Some(fail_after), Some(idle_since)) if is_broken => Some(
                (history.since + fail_after)
                    .max(idle_since)
                    .min(self.deadline),
            ),
            _ => Some(self.deadline),
        }
    }

    /// Returns true if the last poll of the context began at `moment` or later. If not, requests a
    /// poll of the context in `next_polls`.
    fn context_was_seen_since(&self, moment: Duration, next_polls: &mut NextPolls) -> bool {
        let was_seen = self
            .context
            .as_ref()
            .is_some_and(|context| context.began >= moment);
        next_polls.context |= !was_seen;
        was_seen
    }

    /// Whether `moment` has come. If not, the wait wakes when it does.
    fn has_come(&self, moment: Duration, next_polls: &mut NextPolls) -> bool {
        if self.now < moment {
            next_polls.wake_at(moment);
        }
        self.now >= moment
    }
}
