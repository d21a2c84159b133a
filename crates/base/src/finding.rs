//! What one poll of a check finds, and what all the polls add up to.

use std::time::Duration;

use super::evidence::Evidence;
use super::state::State;

/// Where the stability window of a ready check starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowStart {
    /// At the first ready poll. A probe changes `epoch` to start the window again, as when etcd
    /// elects a new leader.
    Observed { epoch: u64 },
    /// `age` before the poll began, as a unit's own timestamps show. The window lasts
    /// `--stable-for`, or `at_least` if that is longer.
    Aged { age: Duration, at_least: Duration },
    /// No window is needed, because the result cannot change, as for a script that has exited.
    Settled,
}

/// Whether waiting can change a finding that is not ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permanence {
    /// A later poll may find the check ready.
    Temporary,
    /// Nothing that happens while the agent runs can repair it.
    Permanent,
    /// The flags do not fit this host. The command ends with a usage error and sends nothing.
    UsageError,
}

/// The result of one poll.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub state: State,
    /// One line that follows the name of the check in a report, such as "does not exist".
    pub reason: String,
    /// Replaces the check's name and reason in an instance tag or a wait-condition handle. Set it
    /// if either may hold a secret, since people outside this host can read those.
    pub public_line: Option<String>,
    /// Evidence behind the reason, a line each.
    pub details: Vec<String>,
    pub warnings: Vec<String>,
    /// Commands to run next.
    pub next: Vec<String>,
    pub window_start: WindowStart,
    pub permanence: Permanence,
    pub evidence: Evidence,
}

impl Finding {
    pub fn new(state: State, reason: impl Into<String>) -> Self {
        Finding {
            state,
            reason: reason.into(),
            public_line: None,
            details: Vec::new(),
            warnings: Vec::new(),
            next: Vec::new(),
            window_start: WindowStart::Observed { epoch: 0 },
            permanence: Permanence::Temporary,
            evidence: Evidence::None,
        }
    }

    pub fn ready(reason: impl Into<String>) -> Self {
        Self::new(State::Ready, reason)
    }

    /// For something that is checked only where it runs, and does not run here.
    pub fn absent(reason: impl Into<String>) -> Self {
        Finding {
            evidence: Evidence::Absent,
            ..Self::ready(reason)
        }
    }

    /// Not ready, but it may become so by itself. The wait goes on until the deadline.
    pub fn pending(reason: impl Into<String>) -> Self {
        Self::new(State::Pending, reason)
    }

    /// Not ready until someone acts. The wait may end early, after `--fail-after`.
    pub fn broken(reason: impl Into<String>) -> Self {
        Self::new(State::Broken, reason)
    }

    /// The poll itself failed, so nothing is known about the check.
    pub fn unknown(reason: impl Into<String>) -> Self {
        Self::new(State::Unknown, reason)
    }

    pub fn is_ready(&self) -> bool {
        self.state == State::Ready
    }

    /// Sets where the stability window starts.
    pub fn steady(mut self, window_start: WindowStart) -> Self {
        self.window_start = window_start;
        self
    }

    pub fn with_permanence(mut self, permanence: Permanence) -> Self {
        self.permanence = permanence;
        self
    }

    pub fn warn(mut self, warning: impl Into<String>) -> Self {
        self.warnings.push(warning.into());
        self
    }

    /// Adds a command for the report to suggest. Quote its arguments with `text::shell_word`.
    pub fn then_run(mut self, command: impl Into<String>) -> Self {
        self.next.push(command.into());
        self
    }
}

/// How long a wait may take, and how long a state must last to count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    /// With 0, check once. If `stable_for` is set, keep checking for that long.
    pub timeout: Duration,
    /// The stability window: how long each check must stay ready before it counts.
    pub stable_for: Duration,
    /// How long a check may be broken before the wait fails early. `None` waits for the deadline.
    pub fail_after: Option<Duration>,
}

/// What the service manager is doing, apart from the checks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Context {
    /// systemd is still starting units, other than cfn-ready and those that wait for it. User data
    /// may therefore still repair a broken check.
    pub jobs_left: bool,
    /// The system is shutting down.
    pub stopping: bool,
}

/// The answer for all the checks together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Ready,
    NotReady,
    Unknown,
}

impl Verdict {
    /// The worst state decides. A pending or broken check outweighs any number of unknown ones.
    pub fn of(states: impl IntoIterator<Item = State>) -> Verdict {
        match states.into_iter().min() {
            None | Some(State::Ready) => Verdict::Ready,
            Some(State::Unknown) => Verdict::Unknown,
            Some(State::Pending | State::Broken) => Verdict::NotReady,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Verdict::Ready => "ready",
            Verdict::NotReady => "not-ready",
            Verdict::Unknown => "unknown",
        }
    }
}
