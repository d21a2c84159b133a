//! The history of one check: its last look and its stability window. Pure.

use std::time::Duration;

use crate::duration::show;
use crate::{Finality, Finding, State, Steadiness};

/// What a look saw. Times are on the wait's clock.
#[derive(Clone, Debug)]
pub struct Look<T> {
    pub began: Duration,
    pub ended: Duration,
    pub saw: T,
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
    /// A look that begins at this time or later completes it.
    pub ends: Duration,
    /// When the look that completed it began.
    pub completed: Option<Duration>,
}

/// What the decision knows about one check.
pub struct Track {
    pub name: String,
    pub advisory: bool,
    pub last: Option<Look<Finding>>,
    /// When the present state was first seen.
    pub since: Duration,
    pub window: Option<Window>,
    /// When the look that is under way began.
    pub looking_since: Option<Duration>,
    /// The current look has run for too long, and counts as not ready until it ends.
    pub is_overdue: bool,
    /// After a gap, the window starts again with the first look that begins at this time or later.
    restarts_from: Option<Duration>,
    /// The state and the cause that the log shows.
    logged: Option<(State, String)>,
}

impl Track {
    /// The first look is under way from `start` on.
    pub fn new(name: String, advisory: bool, start: Duration) -> Track {
        Track {
            name,
            advisory,
            last: None,
            since: start,
            window: None,
            looking_since: Some(start),
            is_overdue: false,
            restarts_from: None,
            logged: None,
        }
    }

    pub fn finding(&self) -> Option<&Finding> {
        self.last.as_ref().map(|look| &look.saw)
    }

    pub fn has_finality(&self, finality: Finality) -> bool {
        self.finding()
            .is_some_and(|finding| finding.finality == finality)
    }

    /// When the look that completed the window began, if the window has passed.
    pub fn completed(&self) -> Option<Duration> {
        self.window?.completed
    }

    /// The window, if it has begun and not yet passed. An advisory check's window is ignored.
    pub fn running_window(&self) -> Option<Window> {
        self.window
            .filter(|window| window.completed.is_none() && !self.advisory)
    }

    /// Whether its finding rests on a look that began at `moment` or later.
    pub fn was_seen_since(&self, moment: Duration) -> bool {
        self.is_overdue || self.last.as_ref().is_some_and(|look| look.began >= moment)
    }

    pub fn observe(&mut self, look: Look<Finding>, stable_for: Duration) {
        // A look that spans a gap may have failed only because its time limit ran on.
        let spans_gap = self
            .restarts_from
            .is_some_and(|gap_ended| look.began < gap_ended);
        if spans_gap && self.window.is_some() && !look.saw.is_ready() {
            self.looking_since = None;
            return;
        }
        if self
            .finding()
            .is_none_or(|last| last.state != look.saw.state)
        {
            self.since = look.ended;
        }
        self.window = look
            .saw
            .is_ready()
            .then(|| self.window_after(&look, stable_for));
        if self
            .restarts_from
            .is_some_and(|gap_ended| look.began >= gap_ended)
        {
            self.restarts_from = None;
        }
        (self.last, self.looking_since, self.is_overdue) = (Some(look), None, false);
    }

    /// Counts the look that is under way as not ready.
    pub fn mark_overdue(&mut self, now: Duration) {
        let running = now.saturating_sub(self.looking_since.unwrap_or(now));
        let mut finding = Finding::pending(format!(
            "no result by the deadline: the check has been running for {}",
            show(running)
        ));
        if let Some(last) = self.finding().filter(|last| !last.is_ready()) {
            // The last finding explains more than "no result" does, so it is kept.
            finding = Finding {
                finality: Finality::Open,
                ..last.clone()
            };
        }
        let looking_since = self.looking_since;
        self.observe(
            Look {
                began: now,
                ended: now,
                saw: finding,
            },
            Duration::ZERO,
        );
        (self.looking_since, self.is_overdue) = (looking_since, true);
    }

    /// Restarts the window after a gap that ended at `now`. A window that rests on a unit's own
    /// timestamps goes on, since those would show a restart during the gap.
    pub fn note_gap(&mut self, now: Duration) {
        self.looking_since = self.looking_since.map(|_| now);
        (self.is_overdue, self.restarts_from) = (false, Some(now));
        let is_observed = matches!(
            self.finding().map(|last| last.steadiness),
            Some(Steadiness::Observed { .. })
        );
        if let Some(window) = self
            .window
            .as_mut()
            .filter(|window| is_observed && !window.length.is_zero())
        {
            (window.ends, window.completed) = (now + window.length, None);
        }
    }

    /// Starts, continues or completes the window after a look that found the check ready.
    fn window_after(&self, look: &Look<Finding>, stable_for: Duration) -> Window {
        let new = |opened, length, ends| Window {
            opened,
            length,
            ends,
            completed: None,
        };
        let is_same_epoch = self
            .finding()
            .is_some_and(|last| last.steadiness == look.saw.steadiness);
        let mut window = match (look.saw.steadiness, self.window) {
            (Steadiness::Settled, _) => new(Duration::ZERO, Duration::ZERO, Duration::ZERO),
            (Steadiness::Aged { age, at_least }, _) => {
                let length = stable_for.max(at_least);
                new(
                    look.began.saturating_sub(age),
                    length,
                    (look.began + length).saturating_sub(age),
                )
            }
            (Steadiness::Observed { .. }, _) if stable_for.is_zero() => {
                new(look.began, stable_for, look.began)
            }
            (Steadiness::Observed { .. }, Some(running)) if is_same_epoch => running,
            (Steadiness::Observed { .. }, _) => {
                new(look.began, stable_for, look.ended + stable_for)
            }
        };
        let is_observed = matches!(look.saw.steadiness, Steadiness::Observed { .. });
        if self.restarts_from.is_some() && is_observed && !window.length.is_zero() {
            window.ends = look.ended + window.length;
        }
        window.completed =
            (look.began >= window.ends).then(|| self.completed().unwrap_or(look.began));
        window
    }

    /// The check as a report shows it. One whose window is still running is pending.
    pub fn standing(&self, now: Duration) -> Finding {
        let Some(mut finding) = self.finding().cloned() else {
            return Finding::unknown("no answer yet");
        };
        if let Some(window) = self.running_window() {
            let steady = window
                .length
                .saturating_sub(window.ends.saturating_sub(now));
            let progress = format!("; steady for {} of {}", show(steady), show(window.length));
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
                    show(window.ends.saturating_sub(now))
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
