//! What `run`, `check` and `gate` show while they wait, and say when a wait ends without a verdict.

use std::time::Duration;

use base::duration::format_duration;
use base::{CheckReport, Permanence, Report};
use host::{notify, variable};
use tokio::time::{Instant, sleep_until};

use super::console;
use crate::report::{Style, live_view};

pub const STOPPING: &str = "the system is shutting down";

/// The terminal's live view, and systemd's `STATUS=`.
pub struct Progress {
    live: Option<Style>,
    /// When to show the progress next. `None` if there is neither a terminal nor systemd to show it
    /// to.
    due: Option<Instant>,
}

impl Progress {
    pub fn new() -> Progress {
        let live = console::live_style();
        let is_wanted = live.is_some() || variable("NOTIFY_SOCKET").is_some();
        Progress {
            live,
            due: is_wanted.then(|| Instant::now() + Duration::from_millis(300)),
        }
    }

    /// Returns when it is time to `show` again.
    pub async fn tick(&mut self) {
        let Some(due) = self.due else {
            return std::future::pending().await;
        };
        sleep_until(due).await;
        self.due = Some(Instant::now() + Duration::from_secs(1));
    }

    pub fn show(&self, checks: &[CheckReport], elapsed: Duration, timeout: Duration) {
        if let Some(style) = self.live {
            console::show_live(&live_view(checks, elapsed, timeout, style));
        }
        notify::status(&format!(
            "waiting ({} of {}) for {}",
            format_duration(elapsed),
            format_duration(timeout),
            Report::awaited(checks)
        ));
    }
}

/// Why the flags do not fit this host.
pub fn usage_error(checks: &[CheckReport]) -> Vec<String> {
    let misfit = checks
        .iter()
        .find(|check| check.finding.permanence == Permanence::UsageError);
    misfit
        .map(|check| check.finding.reason.clone())
        .into_iter()
        .collect()
}
