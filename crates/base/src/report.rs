//! The results of a command, before they are formatted.

use std::time::Duration;

use super::evidence::SnapshotAge;
use super::finding::{Finding, Verdict};
use super::signal::{Outcome, Status};
use super::state::State;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Text,
    Json,
    Nagios,
    Prometheus,
}

#[derive(Clone, Debug)]
pub struct CheckReport {
    pub name: String,
    /// An advisory check warns and does not decide.
    pub advisory: bool,
    pub finding: Finding,
    /// How long the check has been in this state, as far as the wait saw.
    pub lasted: Duration,
}

impl CheckReport {
    /// The name for people to read, with a long command line cut short. Never use it as a key.
    pub fn short_name(&self) -> String {
        match self.name.strip_prefix("command:") {
            Some(line) => format!("command:{}", super::text::truncate(line, 60)),
            None => self.name.clone(),
        }
    }

    fn line(&self) -> String {
        format!("{}: {}", self.short_name(), self.finding.reason)
    }

    /// Returns true if this check is not ready and not advisory, so the verdict cannot be "ready".
    pub fn is_awaited(&self) -> bool {
        !self.advisory && !self.finding.is_ready()
    }
}

#[derive(Clone, Debug)]
pub struct SignalReport {
    pub target: String,
    /// The target may wait for this instance more than once, so its answer has no lasting record.
    pub may_ask_again: bool,
    pub status: Status,
    pub outcome: Outcome,
    /// The cause of the outcome; for a dry run, the endpoint and the request.
    pub detail: String,
}

#[derive(Clone, Debug)]
pub struct Report {
    pub verdict: Verdict,
    pub elapsed: Duration,
    pub checks: Vec<CheckReport>,
    pub signals: Vec<SignalReport>,
    pub warnings: Vec<String>,
}

fn awaited_lines(checks: &[CheckReport], line: fn(&CheckReport) -> String) -> String {
    let mut awaited: Vec<_> = checks.iter().filter(|check| check.is_awaited()).collect();
    awaited.sort_by_key(|check| check.finding.state);
    awaited.into_iter().map(line).collect::<Vec<_>>().join("; ")
}

impl Report {
    /// The checks that prevent a "ready" verdict, with their reasons, worst first, on one line.
    pub fn awaited(checks: &[CheckReport]) -> String {
        awaited_lines(checks, CheckReport::line)
    }

    /// Like `awaited`, but safe for a tag or a handle, which people outside this host can read.
    pub fn awaited_in_public(checks: &[CheckReport]) -> String {
        awaited_lines(checks, |check| {
            check
                .finding
                .public_line
                .clone()
                .unwrap_or_else(|| check.line())
        })
    }

    /// What the etcd check says of the newest snapshot, if it has a store.
    pub fn snapshot_age(&self) -> Option<&SnapshotAge> {
        let mut findings = self.checks.iter().map(|check| &check.finding);
        findings.find_map(|finding| finding.evidence.etcd()?.snapshot.as_ref())
    }

    /// Returns true if there is any warning, or any check that is not ready, even an advisory one.
    pub fn has_warnings(&self) -> bool {
        let warns =
            |check: &CheckReport| !check.finding.warnings.is_empty() || !check.finding.is_ready();
        !self.warnings.is_empty() || self.checks.iter().any(warns)
    }
}

/// How one of `doctor`'s questions came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Grade {
    Pass,
    Warning,
    Fault,
    NotChecked,
}

impl Grade {
    pub fn as_str(self) -> &'static str {
        match self {
            Grade::Pass => "ok",
            Grade::Warning => "warning",
            Grade::Fault => "fault",
            Grade::NotChecked => "not checked",
        }
    }

    pub fn state(self) -> State {
        match self {
            Grade::Pass | Grade::Warning => State::Ready,
            Grade::Fault => State::Broken,
            Grade::NotChecked => State::Unknown,
        }
    }
}

/// One line of `doctor`'s report.
#[derive(Clone, Debug)]
pub struct Diagnosis {
    pub subject: String,
    pub grade: Grade,
    pub text: String,
    pub fix: Option<String>,
    /// The id of the template check's rule that has found it.
    pub rule: Option<&'static str>,
    pub place: Option<Place>,
    /// Whether the user has suppressed its rule.
    pub is_ignored: bool,
}

/// A line of a template.
#[derive(Clone, Debug)]
pub struct Place {
    /// `None` for the template of a deployed stack.
    pub file: Option<String>,
    pub line: usize,
    /// The path of the CDK's construct that the finding is about.
    pub construct: Option<String>,
}

impl Diagnosis {
    pub fn new(subject: &str, grade: Grade, text: impl Into<String>) -> Self {
        Diagnosis {
            subject: subject.into(),
            grade,
            text: text.into(),
            fix: None,
            rule: None,
            place: None,
            is_ignored: false,
        }
    }

    pub fn text_with_place(&self) -> String {
        let Some(Place {
            file,
            line,
            construct,
        }) = &self.place
        else {
            return self.text.clone();
        };
        let file = file
            .as_ref()
            .map_or("line ".into(), |file| format!("{file}:"));
        let construct = construct.as_ref().map(|path| format!(" (in {path})"));
        format!(
            "{file}{line}: {}{}",
            self.text,
            construct.unwrap_or_default()
        )
    }

    pub fn fix(mut self, fix: impl Into<String>) -> Self {
        self.fix = Some(fix.into());
        self
    }
}
