//! When a wait ends, and how. Pure: looks and the time go in, the next step comes out.
//!
//! Time alone never proves anything. A window is over only when a look that began after its end
//! found the check ready, and a verdict rests only on looks that began after it became possible.

use std::time::Duration;

use super::track::{Change, Look, Track};
use crate::{CheckReport, Context, Finality, Finding, State, Timing, Verdict};

/// The decision asks to be called at least this often, so that it notices a gap.
const TICK: Duration = Duration::from_secs(1);
/// A longer time between two calls means that the process was stopped or the host was suspended.
pub const LONGEST_GAP: Duration = Duration::from_secs(3);
/// A look that still runs this long after the deadline counts as not ready.
pub const OVERTIME: Duration = Duration::from_secs(10);
/// After a check has failed for good, how long to wait for the first results of the other checks,
/// so that the report is complete.
const FIRST_LOOK_GRACE: Duration = Duration::from_secs(1);
/// How long a verdict waits for an advisory check's first look. It equals the default of
/// `--command-timeout`.
const ADVISORY_GRACE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct CheckInfo {
    pub name: String,
    /// It warns, and does not decide.
    pub advisory: bool,
}

/// A message from a probe. `check` is an index into the list given to `Decision::new`.
#[derive(Clone, Debug)]
pub enum Observation {
    LookBegan { check: usize, at: Duration },
    Check { check: usize, look: Look<Finding> },
    ContextLookBegan { at: Duration },
    Context(Look<Context>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Verdict(Verdict),
    /// The system is shutting down.
    Stopping,
    /// The flags do not fit this host.
    Misuse,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Finish(Ending),
    Wait(Agenda),
}

/// What the wait needs next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Agenda {
    /// The checks to look at now, unless a look is under way.
    pub checks: Vec<usize>,
    /// Whether to look at the context too.
    pub context: bool,
    /// When to ask again, if no look comes in before.
    pub until: Duration,
}

impl Agenda {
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
    tracks: Vec<Track>,
    context: Option<Look<Context>>,
    context_looking_since: Option<Duration>,
    /// Since when systemd has had no job left.
    idle_since: Option<Duration>,
    /// A verdict may rest only on looks that began at this time or later.
    fresh_from: Duration,
}

impl Decision {
    /// A wait whose first looks begin at `start`. If `deadline` has passed by then, it still gets
    /// those looks and one window.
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
            tracks: checks
                .into_iter()
                .map(|check| Track::new(check.name, check.advisory, start))
                .collect(),
            context: None,
            context_looking_since: Some(start),
            idle_since: None,
            fresh_from: start,
        }
    }

    /// Sets the time. Call it before the other methods, and again no later than `next_tick`.
    /// Returns true after a gap, which starts the windows again and makes every earlier look stale.
    pub fn advance(&mut self, now: Duration) -> bool {
        let is_gap = now.saturating_sub(self.now) > LONGEST_GAP;
        self.now = now;
        if is_gap {
            self.tracks.iter_mut().for_each(|track| track.note_gap(now));
            self.context_looking_since = self.context_looking_since.map(|_| now);
            self.demand_fresh();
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
            Observation::LookBegan { check, at } => {
                self.tracks.get_mut(check)?.looking_since = Some(at)
            }
            Observation::ContextLookBegan { at } => self.context_looking_since = Some(at),
            Observation::Context(look) => {
                self.idle_since =
                    (!look.saw.jobs_left).then(|| self.idle_since.unwrap_or(look.ended));
                (self.context, self.context_looking_since) = (Some(look), None);
            }
            Observation::Check { check, look } => {
                let track = self.tracks.get_mut(check)?;
                track.observe(look, self.timing.stable_for);
                return track.take_change(self.now);
            }
        }
        None
    }

    /// Requires new looks before the next verdict. A window that has already passed does not start
    /// again.
    pub fn demand_fresh(&mut self) {
        self.fresh_from = self.now;
    }

    /// Returns how the wait ends, or else which looks it needs and when to call again.
    pub fn step(&mut self) -> Step {
        if self
            .context
            .as_ref()
            .is_some_and(|context| context.saw.stopping)
        {
            return Step::Finish(Ending::Stopping);
        }
        if self
            .deciding()
            .any(|(_, track)| track.has_finality(Finality::Misuse))
        {
            return Step::Finish(Ending::Misuse);
        }
        let mut agenda = Agenda {
            checks: Vec::new(),
            context: false,
            until: self.next_tick(),
        };
        self.mark_overdue_looks(&mut agenda);
        match self.ready(&mut agenda).or_else(|| self.failed(&mut agenda)) {
            Some(verdict) => Step::Finish(Ending::Verdict(verdict)),
            None => Step::Wait(agenda),
        }
    }

    /// Returns true if the last looks disagree with this verdict. Looks that agree with it but are
    /// too old do not count as disagreeing.
    pub fn contradicts(&self, verdict: Verdict) -> bool {
        match verdict {
            Verdict::Ready => !self.all_windows_passed(),
            _ => !self.deciding().any(|(_, track)| {
                self.fails_from(track)
                    .is_some_and(|moment| moment <= self.now)
            }),
        }
    }

    /// Returns true once every check has a result. An advisory check that takes too long is not
    /// waited for.
    pub fn has_first_looks(&self) -> bool {
        let is_excused = |track: &Track| {
            track.advisory && self.advisory_limit().is_some_and(|limit| self.now >= limit)
        };
        self.tracks
            .iter()
            .all(|track| track.last.is_some() || is_excused(track))
    }

    /// The current state of each check, for a report. A ready check whose window is still running
    /// is shown as pending.
    pub fn standings(&self) -> Vec<CheckReport> {
        let report = |track: &Track| CheckReport {
            name: track.name.clone(),
            advisory: track.advisory,
            finding: track.standing(self.now),
            lasted: self.now.saturating_sub(track.since),
        };
        self.tracks.iter().map(report).collect()
    }

    fn deciding(&self) -> impl Iterator<Item = (usize, &Track)> {
        self.tracks
            .iter()
            .enumerate()
            .filter(|(_, track)| !track.advisory)
    }

    fn all_windows_passed(&self) -> bool {
        self.deciding()
            .all(|(_, track)| track.completed().is_some())
    }

    /// With a timeout of 0, each check gets one look, however long it takes.
    fn has_deadline(&self) -> bool {
        !self.timing.timeout.is_zero()
    }

    /// When to stop waiting for the first look at an advisory check.
    fn advisory_limit(&self) -> Option<Duration> {
        let limit = self
            .deadline
            .clamp(self.start + FIRST_LOOK_GRACE, self.start + ADVISORY_GRACE);
        self.has_deadline().then_some(limit)
    }

    /// When to give up on a look that began at `began`. Normally that is `OVERTIME` after the
    /// deadline. A look that begins even later, as between two attempts to send, gets `OVERTIME`
    /// from its own start.
    fn cut_off(&self, began: Duration) -> Duration {
        if began < self.deadline + OVERTIME {
            self.deadline + OVERTIME
        } else {
            began + OVERTIME
        }
    }

    /// Gives up on looks that are still running after their cut-off, so that there is a verdict.
    fn mark_overdue_looks(&mut self, agenda: &mut Agenda) {
        if !self.has_deadline() {
            return;
        }
        for check in 0..self.tracks.len() {
            let Some(track) = self
                .tracks
                .get(check)
                .filter(|track| !track.advisory && !track.is_overdue)
            else {
                continue;
            };
            let Some(began) = track.looking_since else {
                continue;
            };
            let cut_off = match &track.last {
                // A check that was ready may take as long as it took last time, plus `OVERTIME`.
                Some(last) if track.window.is_some() => {
                    self.deadline
                        .max(began + last.ended.saturating_sub(last.began))
                        + OVERTIME
                }
                _ => self.cut_off(began),
            };
            if self.has_come(cut_off, agenda)
                && let Some(track) = self.tracks.get_mut(check)
            {
                track.mark_overdue(self.now);
            }
        }
        if self
            .context_looking_since
            .is_some_and(|began| self.has_come(self.cut_off(began), agenda))
        {
            let saw = self
                .context
                .as_ref()
                .map(|context| context.saw)
                .unwrap_or_default();
            self.context = Some(Look {
                began: self.now,
                ended: self.now,
                saw,
            });
        }
    }

    /// Returns `Ready` if every window has passed, and every deciding check was seen again after
    /// the last of them did. Otherwise it adds the missing looks to the agenda.
    fn ready(&self, agenda: &mut Agenda) -> Option<Verdict> {
        for (check, track) in self.deciding() {
            if track
                .running_window()
                .is_some_and(|window| self.has_come(window.ends, agenda))
            {
                agenda.checks.push(check);
            }
        }
        if !self.all_windows_passed() {
            return None;
        }
        let completions = self.deciding().filter_map(|(_, track)| track.completed());
        let moment = completions.fold(self.fresh_from, Duration::max);
        let stale: Vec<_> = self
            .deciding()
            .filter(|(_, track)| !track.was_seen_since(moment))
            .map(|(check, _)| check)
            .collect();
        let is_confirmed = self.context_was_seen_since(moment, agenda) && stale.is_empty();
        agenda.checks.extend(stale);
        (is_confirmed && self.has_first_looks()).then_some(Verdict::Ready)
    }

    /// Returns a verdict if a check's time is up and a look since then confirms that it is not
    /// ready. Otherwise it adds the missing looks to the agenda.
    fn failed(&self, agenda: &mut Agenda) -> Option<Verdict> {
        let mut failed_since = None;
        for (check, track) in self.deciding() {
            let Some(moment) = self
                .fails_from(track)
                .filter(|moment| self.has_come(*moment, agenda))
            else {
                continue;
            };
            let moment = moment.max(self.fresh_from);
            let is_final = track.has_finality(Finality::Final);
            if !track.was_seen_since(moment) {
                agenda.checks.push(check);
            } else if self.has_first_looks()
                || (is_final && self.has_come(self.start + FIRST_LOOK_GRACE, agenda))
            {
                failed_since = Some(failed_since.map_or(moment, |since| moment.min(since)));
            }
        }
        if !self.context_was_seen_since(failed_since?, agenda) {
            return None;
        }
        // Ready checks are left out, even if their window is unfinished. So if all the others are
        // unknown, the verdict is unknown too.
        let states = self
            .deciding()
            .filter_map(|(_, track)| Some(track.finding()?.state));
        match Verdict::of(states.filter(|state| *state != State::Ready)) {
            Verdict::Unknown => Some(Verdict::Unknown),
            _ => Some(Verdict::NotReady),
        }
    }

    /// The time from which this check, if it stays as it is, fails the wait. `None` if it has
    /// passed its window, or became ready by the deadline and may still finish it.
    fn fails_from(&self, track: &Track) -> Option<Duration> {
        if track.has_finality(Finality::Final) {
            return Some(self.start);
        }
        if track
            .window
            .is_some_and(|window| window.opened <= self.deadline || window.completed.is_some())
        {
            return None;
        }
        // A broken check fails early only once systemd has finished starting units, because one of
        // them may still repair it.
        let is_broken = track
            .finding()
            .is_some_and(|finding| finding.state == State::Broken);
        match (self.timing.fail_after, self.idle_since) {
            (Some(fail_after), Some(idle_since)) if is_broken => Some(
                (track.since + fail_after)
                    .max(idle_since)
                    .min(self.deadline),
            ),
            _ => Some(self.deadline),
        }
    }

    /// Returns true if the last look at the context began at `moment` or later. If not, it adds one
    /// to the agenda.
    fn context_was_seen_since(&self, moment: Duration, agenda: &mut Agenda) -> bool {
        let was_seen = self
            .context
            .as_ref()
            .is_some_and(|context| context.began >= moment);
        agenda.context |= !was_seen;
        was_seen
    }

    /// Whether `moment` has come. If not, the wait wakes when it does.
    fn has_come(&self, moment: Duration, agenda: &mut Agenda) -> bool {
        if self.now < moment {
            agenda.wake_at(moment);
        }
        self.now >= moment
    }
}
