//! The report of `recover`, as text and as JSON.

use aws::store::StoreUrl;
use base::{Report, State};
use etcd::recover::{InstanceRow, Recovery};
use serde_json::{Value, json};

use super::layout::{Page, Style, Tone};
use super::snapshots::snapshots_as_json;
use super::text::INDENT;

/// The state in one line, the instances, the plan, the warnings, and last the command to type.
pub(crate) fn recovery_as_text(report: &Report, found: &Recovery, style: Style) -> String {
    let (mut page, finding) = (Page::new(style), &found.finding);
    let word = match finding.state {
        State::Ready => "ok",
        State::Unknown => "unknown",
        State::Pending | State::Broken => "broken",
    };
    (page.put(0, finding.state.into(), word)).flow(INDENT, Tone::Plain, &finding.reason);
    let cells = |row: &InstanceRow| [row.instance.clone(), row.state.clone(), row.data.clone()];
    page.table(
        INDENT,
        ["INSTANCE", "STATE", "HOLDS"],
        found.instances.iter().map(cells),
    );
    for line in &finding.details {
        page.flow(INDENT, Tone::Plain, line);
    }
    for warning in finding.warnings.iter().chain(&report.warnings) {
        (page.put(0, Tone::Caution, "warning")).flow(INDENT, Tone::Plain, warning);
    }
    for command in &finding.next {
        // A command that is wrapped cannot be pasted.
        page.put(0, Tone::Quiet, "next:")
            .put(INDENT, Tone::Plain, command)
            .end();
    }
    page.finish()
}

/// The field `recovery`.
pub(crate) fn recovery_as_json(found: &Recovery, store: &StoreUrl) -> Value {
    json!({
        "generation": found.generation,
        "instances": found.instances,
        "snapshot": snapshots_as_json(found.snapshot.as_slice(), store).get(0),
        "token": found.token,
        "ordered": found.is_ordered,
    })
}
