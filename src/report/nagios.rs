//! A Nagios plugin's output and exit code.

use base::text::{count, printable, truncate};
use base::{Outcome, Report, SnapshotAge, Verdict};

/// Nagios's exit code for no verdict, and also for bad arguments.
pub(crate) const NAGIOS_UNKNOWN: u8 = 3;

/// The exit code, and the word that starts the output.
fn status(report: &Report) -> (u8, &'static str) {
    let is_lost = report
        .signals
        .iter()
        .any(|signal| matches!(signal.outcome, Outcome::Undelivered | Outcome::Refused));
    match report.verdict {
        Verdict::NotReady => (2, "CRITICAL"),
        _ if is_lost => (2, "CRITICAL"),
        Verdict::Unknown => (NAGIOS_UNKNOWN, "UNKNOWN"),
        Verdict::Ready if report.has_warnings() => (1, "WARNING"),
        Verdict::Ready => (0, "OK"),
    }
}

pub(crate) fn nagios_code(report: &Report) -> u8 {
    status(report).0
}

/// Escapes text for one line of output, where a `|` would start performance data.
fn escape(text: &str) -> String {
    truncate(&printable(text).replace('|', "/"), 1000)
}

/// A summary line with performance data, and then a line for each check, warning and signal.
pub(crate) fn render(report: &Report) -> String {
    let mut checks: Vec<_> = report.checks.iter().collect();
    checks.sort_by_key(|check| (!check.is_awaited(), check.finding.state));
    let named = checks.iter().flat_map(|check| {
        check
            .finding
            .warnings
            .iter()
            .map(|text| format!("{}: {text}", check.short_name()))
    });
    let warnings: Vec<_> = report.warnings.iter().cloned().chain(named).collect();
    let signals = report.signals.iter().map(|signal| {
        format!(
            "{} {} {} {}",
            signal.status.as_str(),
            signal.outcome.as_str(),
            signal.target,
            signal.detail
        )
    });
    let summary = [Report::awaited(&report.checks)]
        .into_iter()
        .chain(signals.clone())
        .chain(warnings.iter().cloned());
    let advice = checks.iter().filter(|check| !check.finding.is_ready());
    let summary = summary
        .chain(advice.map(|check| format!("{}: {}", check.short_name(), check.finding.reason)))
        .find(|text| !text.is_empty());
    let ready = checks
        .iter()
        .filter(|check| check.finding.is_ready())
        .count();
    let snapshot_age = match report.snapshot_age() {
        Some(SnapshotAge::Known { age, .. }) => format!(" snapshot_age={}s", age.as_secs()),
        _ => String::new(),
    };
    let mut text = format!(
        "{} - {} | ready={ready};;;0;{} time={:.3}s{snapshot_age}\n",
        status(report).1,
        escape(&summary.unwrap_or_else(|| format!("{} ready", count(ready, "check")))),
        checks.len(),
        report.elapsed.as_secs_f64()
    );
    let lines = checks.iter().map(|check| {
        format!(
            "{} {}: {}",
            check.finding.state.as_str(),
            check.short_name(),
            check.finding.reason
        )
    });
    let lines = lines.chain(warnings.iter().map(|warning| format!("warning {warning}")));
    text.extend(
        lines
            .chain(signals.map(|signal| format!("signal {signal}")))
            .map(|line| escape(line.trim_end()) + "\n"),
    );
    text
}
