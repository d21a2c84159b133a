//! stdout and stderr. Writing to them never blocks, and never fails.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use base::text::printable;
use host::variable;

use super::stream::Stream;
use crate::report::Style;

static STDOUT: Stream = Stream::new(|| Box::new(io::stdout()));
static STDERR: Stream = Stream::new(|| Box::new(io::stderr()));
/// How many lines of the live view are on the terminal.
static LIVE_LINES: AtomicUsize = AtomicUsize::new(0);

fn style_of(stream: impl IsTerminal + AsFd) -> Style {
    if !stream.is_terminal() {
        return Style::default();
    }
    let columns = rustix::termios::tcgetwinsize(stream)
        .ok()
        .map(|size| size.ws_col.into())
        .filter(|width| *width > 0);
    Style {
        colour: variable("NO_COLOR").is_none() && !is_dumb(),
        width: columns.or(Some(80)),
    }
}

fn is_dumb() -> bool {
    variable("TERM").as_deref() == Some("dumb")
}

pub fn stdout_style() -> Style {
    style_of(io::stdout())
}

/// The style of the live view, where a terminal can show one.
pub fn live_style() -> Option<Style> {
    let style = style_of(io::stderr());
    let is_terminal = style.width.is_some();
    (is_terminal && !is_dumb()).then_some(style)
}

/// Writes to stderr in place of the live view.
fn overwrite(text: &str) {
    let erase = match LIVE_LINES.swap(0, Ordering::Relaxed) {
        0 => String::new(),
        lines => format!("\r\x1b[{lines}A\x1b[J"),
    };
    STDERR.write(format!("{erase}{text}"));
}

/// Replaces the live view, the table that a terminal shows during a wait.
pub fn show_live(view: &str) {
    overwrite(view);
    LIVE_LINES.store(view.lines().count(), Ordering::Relaxed);
}

/// Writes to stdout, after erasing the live view.
pub fn print(text: &str) {
    overwrite("");
    // stdout and stderr may be the same terminal or file, and the report should follow the log.
    STDERR.drain(Duration::from_secs(1));
    STDOUT.write(text.into());
}

/// Writes to stderr, and adds a newline. The caller must escape outside text with `printable`.
pub fn complain(text: &str) {
    overwrite(&format!("{text}\n"));
}

pub fn error(text: &str) {
    complain(&format!("error: {}", printable(text)));
}

/// Waits until all is written, and returns false if that takes longer than `limit`.
pub fn drain(limit: Duration) -> bool {
    STDOUT.drain(limit / 2) && STDERR.drain(limit / 2)
}
