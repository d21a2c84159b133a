//! The log: one line for each event, on stderr.

use std::{fmt, io};

use base::text::{printable, truncate};
use host::variable;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;

use super::console;

/// Starts the log at this level, unless `CFN_READY_LOG`, or else `RUST_LOG`, sets another for this program.
pub(crate) fn start(level: LevelFilter) {
    let targets = requested_levels(level);
    // Libraries' events are never shown, whatever is asked for, because they quote URLs and headers.
    let filter = filter_fn(move |event| {
        event.target().starts_with(env!("CARGO_CRATE_NAME"))
            && targets.would_enable(event.target(), event.level())
    });
    let lines = tracing_subscriber::fmt::layer()
        .fmt_fields(debug_fn(|line, _, value| {
            line.write_str(&truncate(&printable(&format!("{value:?}")), 4000))
        }))
        .event_format(LineFormat {
            to_journal: stderr_is_journal(),
        })
        .with_writer(|| Console);
    let subscriber = tracing_subscriber::registry().with(filter).with(lines);
    let _ = tracing::subscriber::set_global_default(subscriber);
}

/// Starts the log at the command's usual level, or with `--verbose` at the debug level.
pub(crate) fn start_at(usual: LevelFilter, is_verbose: bool) {
    start(if is_verbose {
        LevelFilter::DEBUG
    } else {
        usual
    });
}

/// The log of a command that ends with a report. After one poll, or under a live view, a log would
/// only repeat that.
pub(crate) fn start_for_wait(is_verbose: bool, timeout: std::time::Duration) {
    let is_redundant = timeout.is_zero() || console::live_style().is_some();
    let usual = if is_redundant {
        LevelFilter::ERROR
    } else {
        LevelFilter::INFO
    };
    start_at(usual, is_verbose);
}

/// `RUST_LOG` may be meant for another program, so a directive that does not parse is skipped.
fn requested_levels(default: LevelFilter) -> Targets {
    let requested = variable("CFN_READY_LOG").or_else(|| variable("RUST_LOG"));
    let requested = requested.unwrap_or_default().replace('-', "_");
    let mut targets = Targets::new().with_default(default);
    let directives = requested
        .split(',')
        .map(str::trim)
        .filter(|text| !text.is_empty());
    for directive in directives.filter_map(|text| text.parse::<Targets>().ok()) {
        if let Some(level) = directive.default_level() {
            targets = targets.with_default(level);
        }
        targets.extend(directive);
    }
    targets
}

fn stderr_is_journal() -> bool {
    let stderr =
        rustix::fs::fstat(io::stderr()).map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
    variable("JOURNAL_STREAM").is_some_and(|journal| stderr == Ok(journal))
}

/// Starts each line with its level: a word for people, or the prefix from which the journal takes a priority.
struct LineFormat {
    to_journal: bool,
}

impl<S, N> FormatEvent<S, N> for LineFormat
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut line: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let (priority, word) = match *event.metadata().level() {
            Level::ERROR => ("<3>", "error: "),
            Level::WARN => ("<4>", "warning: "),
            Level::INFO => ("<6>", "info: "),
            _ => ("<7>", "debug: "),
        };
        line.write_str(if self.to_journal { priority } else { word })?;
        context.format_fields(line, event)
    }
}

/// Hands each line to the console, which ends it. The subscriber writes a whole line at a time.
struct Console;

impl io::Write for Console {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        console::complain(&String::from_utf8_lossy(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
