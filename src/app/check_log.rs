//! What `lock`, `unlock`, `join` and `leave` show while they wait.

use std::collections::BTreeMap;
use std::time::Duration;

use base::{CheckReport, Report, State, Verdict};
use tokio::time::Instant;

use super::progress::Progress;

/// Logs each change of a check, and keeps the last state of all for the report.
pub struct CheckLog {
    began: Instant,
    timeout: Duration,
    progress: Progress,
    /// By the check's name: its state, since when, and the cause that the log shows.
    known: BTreeMap<String, (State, Instant, String)>,
    checks: Vec<CheckReport>,
}

impl CheckLog {
    /// `timeout` is for the line that shows the progress.
    pub fn new(timeout: Duration) -> CheckLog {
        CheckLog {
            began: Instant::now(),
            timeout,
            progress: Progress::new(),
            known: BTreeMap::new(),
            checks: Vec::new(),
        }
    }

    /// Takes in the checks after a step.
    pub fn show(&mut self, checks: &[CheckReport]) {
        if self.known.is_empty() {
            self.began = Instant::now();
        }
        self.checks = checks.to_vec();
        for check in &mut self.checks {
            let (state, reason) = (check.finding.state, &check.finding.reason);
            // Times and counts that tick on are no change.
            let cause = reason.replace(|c: char| !c.is_alphabetic() || "hms".contains(c), "");
            let known = self.known.get(&check.name);
            if known.is_none_or(|known| known.0 != state || known.2 != cause) {
                tracing::info!("{} is {}: {reason}", check.name, state.as_str());
            }
            let same_state = known.filter(|known| known.0 == state);
            let since = same_state.map_or_else(Instant::now, |known| known.1);
            check.lasted = since.elapsed();
            self.known.insert(check.name.clone(), (state, since, cause));
        }
        if self.checks.iter().any(CheckReport::is_awaited) {
            self.progress
                .show(&self.checks, self.began.elapsed(), self.timeout);
        }
    }

    /// A report of the checks as they were last shown.
    pub fn report(&self, verdict: Verdict, warnings: Vec<String>) -> Report {
        Report {
            verdict,
            elapsed: self.began.elapsed(),
            checks: self.checks.clone(),
            signals: Vec::new(),
            warnings,
        }
    }
}
