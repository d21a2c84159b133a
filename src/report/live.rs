//! The view of a wait in progress, which a terminal shows until the report replaces it.

use std::time::Duration;

use base::CheckReport;
use base::duration::format_duration;
use base::text::{count, printable, truncate};

use super::layout::{Page, Style, Tone, width_of};
use super::text::{INDENT, MAX_NAME_WIDTH, reason_column, worst_first};

/// What is still awaited, and for how long. No line is wider than the terminal, so that all can be erased again.
pub(crate) fn live_view(
    checks: &[CheckReport],
    elapsed: Duration,
    timeout: Duration,
    style: Style,
) -> String {
    const MAX_LINES: usize = 10;
    let awaited: Vec<_> = worst_first(checks)
        .into_iter()
        .filter(|check| check.is_awaited())
        .collect();
    let (mut page, width) = (
        Page::new(style),
        style.width.unwrap_or(80).saturating_sub(1),
    );
    let seconds = |time: Duration| format_duration(Duration::from_secs(time.as_secs()));
    let limit = if timeout.is_zero() {
        String::new()
    } else {
        format!(" of {}", format_duration(timeout))
    };
    let (all, elapsed) = (count(checks.len(), "check"), seconds(elapsed));
    // With none awaited, a window is running or an advisory check has yet to answer.
    let title = match awaited.len() {
        0 => format!("watching {all}: {elapsed}{limit}"),
        number => format!("waiting for {number} of {all}: {elapsed}{limit}"),
    };
    page.put(0, Tone::Plain, &truncate(&title, width)).end();
    let name_width = reason_column(awaited.iter().copied()) - INDENT - 2;
    for check in awaited.iter().take(MAX_LINES) {
        let name = truncate(&printable(&check.name), MAX_NAME_WIDTH);
        let padding = " ".repeat(name_width.saturating_sub(width_of(&name)));
        let line = format!(
            "{:>6}  {name}{padding}  {}",
            seconds(check.lasted),
            printable(&check.finding.reason)
        );
        page.put(0, check.finding.state.into(), check.finding.state.as_str());
        page.put(
            INDENT - 1,
            Tone::Plain,
            &truncate(&line, width.saturating_sub(INDENT - 1)),
        )
        .end();
    }
    page.finish()
}
