//! Findings and receipts as text, JSON, Nagios, Prometheus and SARIF. Text from units and servers is escaped in each.

mod diagnosis;
mod explanation;
mod json;
mod layout;
mod live;
mod members;
mod nagios;
mod prometheus;
mod recovery;
mod sarif;
mod snapshots;
mod text;

use std::time::SystemTime;

pub(crate) use diagnosis::{diagnoses_as_report, diagnoses_as_text};
pub(crate) use explanation::{explanation_as_json, explanation_as_text};
pub(crate) use json::{render_diagnoses, render_with};
pub(crate) use layout::Style;
pub(crate) use live::live_view;
pub(crate) use nagios::{NAGIOS_UNKNOWN, nagios_code};
pub(crate) use recovery::{recovery_as_json, recovery_as_text};
pub(crate) use sarif::diagnoses_as_sarif;
pub(crate) use snapshots::{snapshots_as_json, snapshots_as_text};
pub(crate) use text::Headline;

use base::{Format, Report};

/// The report in one of the four formats. `now` is the time that Prometheus's gauges carry.
pub(crate) fn render(
    report: &Report,
    format: Format,
    headline: Headline,
    style: Style,
    now: SystemTime,
) -> String {
    match format {
        Format::Text => text::render(report, headline, style),
        Format::Json => render_with(report, []),
        Format::Nagios => nagios::render(report),
        Format::Prometheus => prometheus::render(report, now),
    }
}
