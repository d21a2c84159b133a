//! The history of one check: its last poll and its stability window. Pure.

use std::time::Duration;

use crate::duration::format_duration;
use crate::{Finding, Permanence, State, WindowStart};

/// What a poll saw. Times are on the wait's clock.
#[derive(Clone, Debug)]
pub struct PollResult<T> {
    pub began: Duration,
    pub ended: Duration,
    pub finding: T,
}

/// A line for the log, when a check's state or its cause has changed.
#[derive(Clone, Debug)]
pub struct Change {
    pub state: State,
    pub line: String,
}

impl Change {
    pub fn is_trouble(&self) -> bool {
        matches!(self.state, State::Broken | State::Unknown)
    }
}

/// The time for which a ready check must stay so.
#[derive(Clone, Copy)]
pub struct Window {
    /// When the check turned ready. A window that opened by the deadline may finish after it.
    pub opened: Duration,
    pub length: Duration,
    /// A poll that begins at this time or later completes the window.
    pub ends: Duration,
    /// When the poll that completed the window began.
    pub completed: Option<Duration>,
}

/// What the decision knows about one check.
pub struct CheckHistory {
    pub name: String,
    pub advisory: bool,
    pub last: Option<PollResult<Finding>>,
    /// When the present state was first seen.
    pub since: Duration,
    pub window: Option<Window>,
    /// When the poll that is under way began.
    pub polling_since: Option<Duration>,
    /// The current poll has run for too long, and counts as not ready until it ends.
    pub is_overdue: bool,
    /// After a gap, the window starts again with the first poll that begins at this time or later.
    restarts_from: Option<Duration>,
    /// The state and the cause that the log shows.
    logged: Option<(State, String)>,
}

impl CheckHistory {
    /// The first poll is under way from `start` on.
    pub fn new(name: String, advisory: bool, start: Duration) -> CheckHistory {
        CheckHistory {
            name,
            advisory,
            last: None,
            since: start,
            window: None,
            polling_since: Some(start),
            is_overdue: false,
            restarts_from: None,
            logged: None,
        }
    }

    pub fn finding(&self) -> Option<&Finding> {
        self.last.as_ref().map(|poll| &poll.finding)
    }

    pub fn has_permanence(&self, permanence: Permanence) -> bool {
        self.finding()
            .is_some_and(|finding| finding.permanence == permanence)
    }

    /// When the poll that completed the window began, if the window has passed.
    pub fn completed(&self) -> Option<Duration> {
        self.window?.completed
    }

    /// The window, if it has begun and not yet passed. An advisory check's window is ignored.
    pub fn running_window(&self) -> Option<Window> {
        self.window
            .filter(|window| window.completed.is_none() && !self.advisory)
    }

    /// Whether its finding rests on a poll that began at `moment` or later.
    pub fn was_seen_since(&self, moment: Duration) -> bool {
        self.is_overdue || self.last.as_ref().is_some_and(|poll| poll.began >= moment)
    }

    pub fn observe(&mut self, poll: PollResult<Finding>, stable_for: Duration) {
        // A poll that spans a gap may have failed only because its time limit ran on.
        let spans_gap = self
            .restarts_from
            .is_some_and(|gap_ended| poll.began < gap_ended);
        if spans_gap && self.window.is_some() && !poll.finding.is_ready() {
            self.polling_since = None;
            return;
        }
        if self
            .finding()
            .is_none_or(|last| last.state != poll.finding.state)
        {
            self.since = poll.ended;
        }
        self.window = poll
            .finding
            .is_ready()
            .then(|| self.window_after(&poll, stable_for));
        if self
            .restarts_from
            .is_some_and(|gap_ended| poll.began >= gap_ended)
        {
            self.restarts_from = None;
        }
        (self.last, self.polling_since, self.is_overdue) = (Some(poll), None, false);
    }

    /// Counts the poll that is under way as not ready.
    pub fn mark_overdue(&mut self, now: Duration) {
        let running = now.saturating_sub(self.polling_since.unwrap_or(now));
        let mut finding = Finding::pending(format!(
            "no result by the deadline: the check has been running for {}",
            format_duration(running)
        ));
        if let Some(last) = self.finding().filter(|last| !last.is_ready()) {
            // The last finding explains more than "no result" does, so it is kept.
            finding = Finding {
                permanence: Permanence::Temporary,
                ..last.clone()
            };
        }
        let polling_since = self.polling_since;
        self.observe(
            PollResult {
                began: now,
                ended: now,
                finding,
            },
            Duration::ZERO,
        );
        (self.polling_since, self.is_overdue) = (polling_since, true);
    }

    /// Restarts the window after a gap that ended at `now`. A window that rests on a unit's own
    /// timestamps goes on, since those would show a restart during the gap.
    pub fn note_gap(&mut self, now: Duration) {
        self.polling_since = self.polling_since.map(|_| now);
        (self.is_overdue, self.restarts_from) = (false, Some(now));
        let is_observed = matches!(
            self.finding().map(|last| last.window_start),
            Some(WindowStart::Observed { .. })
        );
        if let Some(window) = self
            .window
            .as_mut()
            .filter(|window| is_observed && !window.length.is_zero())
        {
            (window.ends, window.completed) = (now + window.length, None);
        }
    }

    /// Starts, continues or completes the window after a poll that found the check ready.
    fn window_after(&self, poll: &PollResult<Finding>, stable_for: Duration) -> Window {
        let new = |opened, length, ends| Window {
            opened,
            length,
            ends,
            completed: None,
        };
        let is_same_epoch = self
            .finding()
            .is_some_and(|last| last.window_start == poll.finding.window_start);
        let mut window = match (poll.finding.window_start, self.window) {
            (WindowStart::Settled, _) => new(Duration::ZERO, Duration::ZERO, Duration::ZERO),
            (WindowStart::Aged { age, at_least }, _) => {
                let length = stable_for.max(at_least);
                new(
                    poll.began.saturating_sub(age),
                    length,
                    (poll.began + length).saturating_sub(age),
                )
            }
            (WindowStart::Observed { .. }, _) if stable_for.is_zero() => {
                new(poll.began, stable_for, poll.began)
            }
            (WindowStart::Observed { .. }, Some(running)) if is_same_epoch => running,
            (WindowStart::Observed { .. }, _) => {
                new(poll.began, stable_for, poll.ended + stable_for)
            }
        };
        let is_observed = matches!(poll.finding.window_start, WindowStart::Observed { .. });
        if self.restarts_from.is_some() && is_observed && !window.length.is_zero() {
            window.ends = poll.ended + window.length;
        }
        window.completed =
            (poll.began >= window.ends).then(|| self.completed().unwrap_or(poll.began));
        window
    }

    /// The check as a report shows it. A check whose window is still running is pending.
    pub fn result(&self, now: Duration) -> Finding {
        let Some(mut finding) = self.finding().cloned() else {
            return Finding::unknown("no answer yet");
        };
        if let Some(window) = self.running_window() {
            let steady = window
                .length
                .saturating_sub(window.ends.saturating_sub(now));
            let progress = format!(
                "; steady for {} of {}",
                format_duration(steady),
                format_duration(window.length)
            );
            finding.state = State::Pending;
            finding.reason.push_str(&progress);
            if let Some(line) = &mut finding.public_line {
                line.push_str(&progress);
            }
        }
        finding
    }

    /// A line for the log, if the state or the reason has changed since the last call. Numbers are
    /// ignored in the comparison, so that a growing time or count is not logged again and again.
    pub fn take_change(&mut self, now: Duration) -> Option<Change> {
        let finding = self.finding()?;
        let (state, rest) = match self.running_window() {
            Some(window) => (
                State::Pending,
                format!(
                    "; it must stay so for {} more",
                    format_duration(window.ends.saturating_sub(now))
                ),
            ),
            None => (finding.state, String::new()),
        };
        let line = format!(
            "{} is {}: {}{rest}",
            self.name,
            state.as_str(),
            finding.reason
        );
        let cause = line
            .split(' ')
            .filter(|word| !word.starts_with(|c: char| c.is_ascii_digit()));
        let logged = Some((state, cause.collect()));
        if self.logged == logged {
            return None;
        }
        self.logged = logged;
        Some(Change { state, line })
    }
}
