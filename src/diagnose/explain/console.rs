//! Finds a reason in an instance's console log or tags. Pure.
//!
//! The lines that it knows are those that `run` has logged since 0.1.0. The journal starts each
//! with `cfn-ready[PID]: `. Where user data runs cfn-ready itself, they come as cloud-init's.

use base::duration;
use base::explanation::{Cause, CauseSource};
use base::mask_url_secrets;
use base::text::truncate;

const NO_CHECK: &str = "no check is configured";
/// How cfn-init ends, on its own output and in its log, which the CDK copies to the output.
const CFN_INIT_ERRORS: [&str; 2] = [
    "Error occurred during build: ",
    "[ERROR] Error encountered during build of ",
];
const MAX_DETAILS: usize = 20;
/// How much of a script's output is shown before cloud-init's error.
const LINES_BEFORE_ERROR: usize = 5;
const MAX_LINE_LENGTH: usize = 2000;
/// cloud-init logs to the console as `TIME - FILE[LEVEL]: MESSAGE`, from warnings up.
const LEVELS: [&str; 3] = ["[WARNING]: ", "[ERROR]: ", "[CRITICAL]: "];
/// How those of its warnings start that keep user data from running, and do not say "fail".
const FATAL_WARNINGS: [&str; 5] = [
    "Unhandled ",
    "Ignoring jinja template",
    "Boothooks ",
    "No instance datasource",
    "IMDS's HTTP endpoint",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum LogSource {
    Agent,
    CloudInit,
}

struct Line {
    source: LogSource,
    text: String,
}

/// The lines of a console log that cfn-ready or cloud-init wrote.
pub struct ConsoleLog(Vec<Line>);

impl ConsoleLog {
    pub fn new(log: &str) -> ConsoleLog {
        ConsoleLog(log.split(['\n', '\r']).filter_map(line).collect())
    }

    /// cfn-ready's last "not ready", with the report that follows it. For an instance that sent
    /// nothing, a verdict that a later "ready" has replaced does not count.
    pub fn verdict(&self, sent_failure: bool) -> Option<Cause> {
        let (index, reason) = self.last(|text| {
            after_duration(text, "not ready after ", ": ")
                .filter(|rest| !is_signal_count(rest))
                .map(|_| text)
        })?;
        let ready = self.last(is_ready).map(|(index, _)| index);
        (sent_failure || ready < Some(index)).then(|| self.with_report(index, reason))
    }

    /// Why cfn-ready sent nothing although it gave no "not ready": what became of its SUCCESS, or
    /// what it was still waiting for. An error of cloud-init's goes with it, since that is often
    /// why the wait was in vain.
    pub fn final_cause(&self) -> Option<Cause> {
        let mut cause = self.agents_final_cause()?;
        if let Some(Cause {
            reason, details, ..
        }) = self.cloud_init_error()
        {
            let lines = details.iter().chain([&reason]);
            cause
                .details
                .extend(lines.map(|line| format!("cloud-init: {line}")));
        }
        Some(cause)
    }

    fn agents_final_cause(&self) -> Option<Cause> {
        let progress = self.last(|text| {
            let (elapsed, rest) = text.split_once(" of ").unwrap_or_default();
            let is_progress =
                duration::parse(elapsed).is_ok() && after_duration(rest, "", ": ").is_some();
            (is_progress || after_duration(text, "stopped after ", ", ").is_some()).then_some(text)
        });
        let is_last_word = |(ready, _): &(usize, &str)| {
            progress.is_none_or(|(index, text)| index < *ready || text.starts_with("stopped"))
        };
        if let Some((index, ready)) = self.last(is_ready).filter(is_last_word) {
            let signal = self.last(|text| {
                text.strip_prefix("signal  ")
                    .or_else(|| text.contains("; trying again in ").then_some(text))
            });
            let outcome = signal.map_or(
                "the log does not say what became of its signal",
                |(_, text)| text.trim(),
            );
            return Some(self.with_report(
                index,
                &format!("{ready}, but the stack did not count it: {outcome}"),
            ));
        }
        let reason = progress.map(|(_, text)| format!("no verdict yet: {text}"));
        match reason.or_else(|| self.awaited_checks()) {
            Some(reason) => Some(Cause::new(CauseSource::Console, &reason)),
            None => self.startup_error(),
        }
    }

    /// cfn-init's error, or else cloud-init's last one, with the output that came before it.
    pub fn cloud_init_error(&self) -> Option<Cause> {
        let lines = self
            .0
            .iter()
            .filter(|line| line.source == LogSource::CloudInit);
        let lines: Vec<&str> = lines.map(|line| line.text.as_str()).collect();
        if let Some(cause) = cfn_init_error(&lines) {
            return Some(cause);
        }
        let last = lines.iter().rposition(|text| is_error(text))?;
        // A module's own words say more than the summaries that follow them.
        let errors = lines
            .iter()
            .take(last + 1)
            .rev()
            .take_while(|text| is_error(text));
        let summaries = errors.clone().take_while(|text| is_summary(text)).count();
        let (before, from_error) = lines.split_at(last - summaries.min(errors.count() - 1));
        let error = from_error.first()?;
        // Amazon Linux puts a second tag before the level.
        let reason = LEVELS
            .iter()
            .find_map(|level| error.split_once(level))
            .map_or(*error, |(_, words)| words);
        let output = before.iter().rev().take(LINES_BEFORE_ERROR).rev();
        Some(Cause {
            details: output.map(|text| text.to_string()).collect(),
            ..Cause::new(CauseSource::CloudInit, reason)
        })
    }

    /// The last line of cfn-ready's of which `pick` takes a part.
    fn last<'a>(&'a self, pick: impl Fn(&'a str) -> Option<&'a str>) -> Option<(usize, &'a str)> {
        let mut lines = self.0.iter().enumerate().rev();
        lines.find_map(|(index, line)| Some((index, pick(line.logged()?)?)))
    }

    /// The report ends with the lines about its signals, which are kept even if it is cut.
    fn with_report(&self, index: usize, reason: &str) -> Cause {
        let source = self.0.get(index).map(|line| line.source);
        let later = self
            .0
            .iter()
            .skip(index + 1)
            .filter(|line| Some(line.source) == source);
        let later: Vec<&str> = later.map(|line| line.text.as_str()).collect();
        let is_signal = |text: &&str| text.starts_with("signal  ");
        let is_headline =
            |text: &&str| text.starts_with("not ready") || text.starts_with("ready after");
        let end = later.iter().position(is_signal);
        let (report, rest) = later.split_at(end.unwrap_or(if source == Some(LogSource::Agent) {
            later.len()
        } else {
            0
        }));
        let report = report
            .iter()
            .copied()
            .filter(|text| !is_headline(text))
            .take(MAX_DETAILS);
        let signals = rest.iter().copied().take_while(is_signal).take(MAX_DETAILS);
        Cause {
            details: report.chain(signals).map(String::from).collect(),
            ..Cause::new(CauseSource::Console, reason)
        }
    }

    /// 0.1.0 logs only changes of state, so the last change of each check shows what it waits for.
    fn awaited_checks(&self) -> Option<String> {
        let (mut seen, mut awaited) = (std::collections::BTreeSet::new(), Vec::new());
        for text in self.0.iter().rev().filter_map(Line::logged) {
            let Some((name, rest)) = text.split_once(" is ") else {
                continue;
            };
            let state = rest.split_once(": ").map(|(state, _)| state);
            let is_awaited = matches!(state, Some("pending" | "broken" | "unknown"));
            let is_last_change = (is_awaited || state == Some("ready")) && seen.insert(name);
            if is_last_change && is_awaited {
                awaited.insert(0, text);
            }
        }
        let awaited = truncate(&awaited.join("; "), MAX_LINE_LENGTH);
        (!awaited.is_empty()).then(|| format!("no verdict yet: {awaited}"))
    }

    /// An error that ended cfn-ready before it began to wait, such as one in its configuration.
    pub fn startup_error(&self) -> Option<Cause> {
        let error = self.0.iter().rev().find_map(|line| {
            let text = (line.text.strip_prefix("error: ")).or(line.text.strip_prefix("Error: "));
            // In a script's output, other programs' errors start in the same way.
            text.filter(|text| line.source == LogSource::Agent || text.contains("cfn-ready"))
                .or_else(|| {
                    line.text
                        .find(NO_CHECK)
                        .and_then(|start| line.text.get(start..))
                })
        });
        error.map(|error| Cause::new(CauseSource::Console, error))
    }
}

impl Line {
    /// The text without its level, if the line can be cfn-ready's. Outside the journal, its log
    /// lines start with their level.
    fn logged(&self) -> Option<&str> {
        let mut levels = ["error: ", "warning: ", "info: "].into_iter();
        let plain = levels.find_map(|level| self.text.strip_prefix(level));
        let is_ours = self.source == LogSource::Agent || self.text.starts_with("signal  ");
        plain.or(is_ours.then_some(&self.text))
    }
}

/// The details are the lines of its log about the command that has failed. Without its log, they are the
/// script's last lines, since a script may go on after the error, and end on another.
fn cfn_init_error(lines: &[&str]) -> Option<Cause> {
    let is_its_error = |text: &&str| CFN_INIT_ERRORS.iter().any(|words| text.contains(words));
    let (before, from_error) = lines.split_at(lines.iter().rposition(is_its_error)?);
    let (error, later) = from_error.split_first()?;
    if later.iter().any(|text| text.contains("-Build complete-")) {
        return None;
    }
    let command = before
        .iter()
        .rposition(|text| text.contains("[ERROR] Command "));
    let details = match (command, later.iter().position(|text| is_error(text))) {
        (Some(start), _) => before.split_at(start).1,
        (None, Some(end)) if !error.contains("[ERROR] ") => {
            later.get(end.saturating_sub(LINES_BEFORE_ERROR)..end)?
        }
        (None, _) => &[],
    };
    let details = details
        .iter()
        .take_while(|text| !is_its_error(text))
        .take(MAX_DETAILS);
    let reason = error
        .split_once("[ERROR] ")
        .map_or(*error, |(_, words)| words);
    Some(Cause {
        details: details.map(|text| text.to_string()).collect(),
        ..Cause::new(CauseSource::CloudInit, &format!("cfn-init: {reason}"))
    })
}

/// The first tag counts, since cfn-ready's report quotes cloud-init's lines.
fn line(raw: &str) -> Option<Line> {
    let (head, text) = raw.split_once("]: ")?;
    let (program, _process_id) = head.rsplit_once('[')?;
    let source = match program {
        _ if program.ends_with("cfn-ready") => LogSource::Agent,
        _ if program.ends_with("cloud-init") => LogSource::CloudInit,
        _ => return None,
    };
    let text = truncate(&mask_url_secrets(text.trim_end()), MAX_LINE_LENGTH);
    (!text.is_empty()).then_some(Line { source, text })
}

/// What follows `start`, a duration and `separator`.
fn after_duration<'a>(text: &'a str, start: &str, separator: &str) -> Option<&'a str> {
    let (time, rest) = text.strip_prefix(start)?.split_once(separator)?;
    duration::parse(time).is_ok().then_some(rest)
}

fn is_ready(text: &str) -> Option<&str> {
    duration::parse(text.strip_prefix("ready after ")?)
        .is_ok()
        .then_some(text)
}

/// The report's headline starts like the verdict's line, but goes on with `1 broken, 2 ready`.
fn is_signal_count(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
}

/// cloud-init logs a failed script as a warning. cfn-signal's errors are in the script's output.
/// `url_helper` warns of each request that it tries again, on boots that go well too.
fn is_error(text: &str) -> bool {
    let is_failure = text
        .split_once("[WARNING]: ")
        .is_some_and(|(head, message)| {
            !head.ends_with("url_helper.py")
                && (message.to_lowercase().contains("fail")
                    || FATAL_WARNINGS
                        .iter()
                        .any(|start| message.starts_with(start)))
        });
    let of_cfn_signal = ["ValidationError: ", "AccessDenied: ", "cfn-signal: error: "];
    is_failure
        || text.contains("[ERROR]: ")
        || text.contains("[CRITICAL]: ")
        || of_cfn_signal.iter().any(|start| text.starts_with(start))
}

/// Whether an error only repeats that a module has failed.
fn is_summary(text: &str) -> bool {
    text.contains("]: Running module ") || text.contains(" failed with exceptions, ")
}

/// Whether a tag's value looks like a reason of ours, which starts with the name of a check.
pub fn is_failure_tag(value: &str) -> bool {
    let Some((name, _)) = value.split_once(": ") else {
        return false;
    };
    match name.split_once(':') {
        Some((kind, _)) => {
            ["unit", "http", "tcp", "file", "command", "target-group"].contains(&kind)
        }
        None => [
            "system",
            "etcd",
            "config",
            "exit-code",
            "cloud-init",
            "kube-node",
            "command",
        ]
        .contains(&name),
    }
}
