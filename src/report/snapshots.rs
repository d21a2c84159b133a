//! The report of `snapshot`, as text and as JSON.

use aws::store::StoreUrl;
use base::text::{format_bytes, truncate};
use base::{Report, State};
use etcd::snapshot::StoredSnapshot;
use serde_json::{Value, json};

use super::layout::{Page, Style, Tone};
use super::text::INDENT;

const HEADINGS: [&str; 6] = ["TIME", "REVISION", "SIZE", "REASON", "MEMBER", "NAME"];

/// The result in one line, then the table if there are `listed` snapshots, then the warnings.
pub(crate) fn snapshots_as_text(
    report: &Report,
    listed: &[StoredSnapshot],
    style: Style,
) -> String {
    let mut page = Page::new(style);
    for finding in report.checks.iter().map(|check| &check.finding) {
        let word = match finding.state {
            State::Ready => "ok",
            State::Unknown => "unknown",
            State::Pending | State::Broken => "failed",
        };
        page.put(0, finding.state.into(), word)
            .flow(INDENT, Tone::Plain, &finding.reason);
    }
    write_table(&mut page, listed);
    for warning in &report.warnings {
        page.put(0, Tone::Caution, "warning")
            .flow(INDENT, Tone::Plain, warning);
    }
    page.finish()
}

fn write_table(page: &mut Page, snapshots: &[StoredSnapshot]) {
    let row = |snapshot: &StoredSnapshot| {
        let origin = &snapshot.record.origin;
        let caveat = if origin.linearizable {
            ""
        } else {
            " (no quorum)"
        };
        [
            origin.time.to_string(),
            origin.revision.to_string(),
            format_bytes(snapshot.bytes.unwrap_or_default()),
            format!("{}{caveat}", snapshot.record.reason.as_str()),
            truncate(&origin.member, 40),
            snapshot.name(),
        ]
    };
    page.table(0, HEADINGS, snapshots.iter().map(row));
}

/// The field `snapshots`.
pub(crate) fn snapshots_as_json(snapshots: &[StoredSnapshot], store: &StoreUrl) -> Value {
    let fields = |snapshot: &StoredSnapshot| {
        let record = &snapshot.record;
        json!({
            "name": snapshot.name(),
            "time": record.origin.time.to_string(),
            "bytes": snapshot.bytes,
            "sha256": record.sha256,
            "revision": record.origin.revision,
            "generation": record.generation,
            "member": record.origin.member,
            "reason": record.reason.as_str(),
            "linearizable": record.origin.linearizable,
            "url": store.join(&snapshot.file_key()),
        })
    };
    snapshots.iter().map(fields).collect()
}
