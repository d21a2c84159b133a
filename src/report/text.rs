//! The report for people: the answer, then each check, worst first, then the signals.

use std::time::Duration;

use base::duration::format_duration;
use base::text::{count, truncate};
use base::{CheckReport, Outcome, Report, SignalReport, State, UnitGroup, Verdict};

use super::layout::{Page, Style, Tone, width_of};
use super::members::write_members;

/// Where names and evidence start, after the state.
pub(super) const INDENT: usize = 9;
/// A longer name does not push every reason to the right.
pub(crate) const MAX_NAME_WIDTH: usize = 28;

/// What the command was asked, which decides the words of the headline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Headline {
    IsReady,
    MayGo,
}

/// The checks in the order of the report: those that stand in the way of a yes come first.
pub(crate) fn worst_first(checks: &[CheckReport]) -> Vec<&CheckReport> {
    let mut sorted: Vec<_> = checks.iter().collect();
    sorted.sort_by_key(|check| {
        (
            !check.is_awaited(),
            check.finding.state,
            check.finding.warnings.is_empty(),
        )
    });
    sorted
}

/// The column in which the reasons of these checks line up.
pub(crate) fn reason_column<'a>(checks: impl IntoIterator<Item = &'a CheckReport>) -> usize {
    let widths = checks
        .into_iter()
        .map(|check| width_of(&check.short_name()));
    INDENT
        + widths
            .filter(|width| *width <= MAX_NAME_WIDTH)
            .max()
            .unwrap_or(2)
        + 2
}

pub(crate) fn render(report: &Report, headline: Headline, style: Style) -> String {
    let mut page = Page::new(style);
    add_headline(&mut page, report, headline);
    let column = reason_column(&report.checks);
    for check in worst_first(&report.checks) {
        write_check(&mut page, check, column);
    }
    for warning in &report.warnings {
        page.put(0, Tone::Caution, "warning")
            .flow(INDENT, Tone::Plain, warning);
    }
    report
        .signals
        .iter()
        .for_each(|signal| write_signal(&mut page, signal));
    page.finish()
}

fn add_headline(page: &mut Page, report: &Report, headline: Headline) {
    let (tone, answer) = match (report.verdict, headline) {
        (Verdict::Ready, Headline::IsReady) => (Tone::Good, "ready"),
        (Verdict::Ready, Headline::MayGo) => (Tone::Good, "yes"),
        (Verdict::NotReady, Headline::IsReady) => (Tone::Bad, "not ready"),
        (Verdict::NotReady, Headline::MayGo) => (Tone::Bad, "no"),
        (Verdict::Unknown, _) => (Tone::Caution, "could not tell"),
    };
    let time = if report.elapsed < Duration::from_secs(1) {
        String::new()
    } else {
        format!(" after {}", format_duration(report.elapsed))
    };
    let tally = |state: State| {
        let number = report
            .checks
            .iter()
            .filter(|check| check.finding.state == state)
            .count();
        (number > 0).then(|| format!("{number} {}", state.as_str()))
    };
    let tallies: Vec<_> = [State::Broken, State::Pending, State::Unknown, State::Ready]
        .into_iter()
        .filter_map(tally)
        .collect();
    let checks = match tallies.len() {
        0 => String::new(),
        1 if report.verdict == Verdict::Ready
            && report.checks.iter().all(|check| check.finding.is_ready()) =>
        {
            format!(": {}", count(report.checks.len(), "check"))
        }
        _ => format!(": {}", tallies.join(", ")),
    };
    // A green "ready" would be all that a hurried reader sees of an etcd without quorum.
    let failing = report
        .checks
        .iter()
        .filter(|check| !check.finding.is_ready());
    let failing: Vec<_> = failing.map(CheckReport::short_name).collect();
    let has_caveat = report.verdict == Verdict::Ready && !failing.is_empty();
    page.put(0, if has_caveat { Tone::Caution } else { tone }, answer)
        .put(0, Tone::Plain, &format!("{time}{checks}"))
        .end();
    if has_caveat {
        let names = truncate(&failing.join(", "), 200);
        page.flow(
            0,
            Tone::Caution,
            &format!("but these advisory checks do not hold: {names}"),
        );
    }
    page.end();
}

fn write_check(page: &mut Page, check: &CheckReport, column: usize) {
    let finding = &check.finding;
    let tone = if check.advisory && !finding.is_ready() {
        Tone::Caution
    } else {
        finding.state.into()
    };
    let group = finding.evidence.unit_group();
    let reason = match group {
        // Its own reason would only repeat the first row.
        Some(group) => format!("{} units are not ready", group.rows.len() + group.omitted),
        None => finding.reason.clone(),
    };
    let reason = format!(
        "{}{reason}",
        if check.advisory { "(advisory) " } else { "" }
    );
    page.put(0, tone, finding.state.as_str())
        .put(INDENT, Tone::Plain, &check.short_name());
    let after_name = INDENT + width_of(&check.short_name()) + 2;
    if after_name <= column || page.fits(after_name + width_of(&reason)) {
        page.flow(column.max(after_name), Tone::Plain, &reason);
    } else {
        page.end();
        page.flow(column, Tone::Plain, &reason);
    }
    let indent = INDENT + 2;
    match group {
        Some(group) => write_units(page, group, indent),
        None => write_details(page, &finding.details, indent),
    }
    if let Some(etcd) = finding.evidence.etcd() {
        write_members(page, etcd, indent);
    }
    for warning in &finding.warnings {
        page.put(indent, Tone::Caution, "warning:")
            .flow(indent + 9, Tone::Plain, warning);
    }
    // A group's commands are in its rows.
    if group.is_none() {
        write_commands(page, &finding.next, indent);
    }
}

fn write_details(page: &mut Page, details: &[String], indent: usize) {
    for detail in details {
        page.flow(indent, Tone::Quiet, detail);
    }
}

/// A command is never wrapped, so that it can be copied. One that is too long for its place moves
/// to the left, since serial consoles and tmux break a line that the terminal itself wraps.
fn write_commands(page: &mut Page, commands: &[String], indent: usize) {
    let widest = commands.iter().map(|command| width_of(command)).max();
    let width = "next: ".len() + widest.unwrap_or(0);
    let mut places = [indent, INDENT + 2, 2].into_iter();
    let indent = places
        .find(|place| page.fits(place + width))
        .unwrap_or(indent);
    for command in commands {
        page.put(indent, Tone::Quiet, "next: ")
            .put(0, Tone::Plain, command)
            .end();
    }
}

/// Writes each faulty unit of a group with its own evidence and next step.
fn write_units(page: &mut Page, group: &UnitGroup, indent: usize) {
    for row in &group.rows {
        page.put(indent, row.state.into(), row.state.as_str()).flow(
            indent + INDENT,
            Tone::Plain,
            &format!("{}: {}", row.name, row.reason),
        );
        write_details(page, &row.details, indent + INDENT + 2);
        write_commands(page, &row.next, indent + INDENT + 2);
    }
    if group.omitted > 0 {
        page.flow(
            indent,
            Tone::Plain,
            &format!("and {}", count(group.omitted, "more unit")),
        );
    }
}

fn write_signal(page: &mut Page, signal: &SignalReport) {
    let (status, target) = (signal.status.as_str(), &signal.target);
    let (tone, words) = match signal.outcome {
        Outcome::Accepted => (Tone::Plain, format!("{status} accepted by {target}")),
        Outcome::NotWaiting => (Tone::Plain, format!("{target} is not waiting for a signal")),
        Outcome::AlreadySent => (
            Tone::Plain,
            format!("{status} was already sent to {target}"),
        ),
        Outcome::DryRun => (
            Tone::Plain,
            format!("dry run: {status} would go to {target}"),
        ),
        Outcome::Withheld => (Tone::Caution, format!("{status} withheld from {target}")),
        Outcome::Undelivered => (Tone::Bad, format!("{status} not delivered to {target}")),
        Outcome::Refused => (Tone::Bad, format!("{status} refused for {target}")),
    };
    let words = if signal.detail.is_empty() {
        words
    } else {
        format!("{words}: {}", signal.detail)
    };
    page.put(0, tone, "signal")
        .flow(INDENT, Tone::Plain, &words);
}
