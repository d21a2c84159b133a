//! The JSON report, on one line. Fields are only ever added.

use base::text::printable_json;
use base::{CheckReport, Diagnosis, MemberRow, Report, SignalReport, SnapshotAge, UnitRow};
use serde::Serialize;
use serde_json::{Map, Value};

use super::diagnosis::json_fields;

#[derive(Serialize)]
struct Document<'a> {
    schema: u32,
    verdict: &'a str,
    elapsed_ms: u128,
    checks: Vec<Check<'a>>,
    signals: Vec<Signal<'a>>,
    warnings: &'a [String],
    #[serde(flatten)]
    more: Map<String, Value>,
}

#[derive(Serialize)]
struct Check<'a> {
    name: &'a str,
    state: &'a str,
    reason: &'a str,
    warnings: &'a [String],
    advisory: bool,
    details: &'a [String],
    next: &'a [String],
    #[serde(flatten)]
    cluster: Option<Cluster<'a>>,
    #[serde(flatten)]
    group: Option<Group<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    snapshot: Option<Snapshot<'a>>,
    #[serde(flatten)]
    more: Map<String, Value>,
}

#[derive(Default, Serialize)]
struct Snapshot<'a> {
    store_readable: bool,
    name: Option<&'a str>,
    time: Option<&'a str>,
    age_seconds: Option<u64>,
}

#[derive(Serialize)]
struct Cluster<'a> {
    members: Vec<Member<'a>>,
    may_fail: Option<usize>,
}

#[derive(Serialize)]
struct Member<'a> {
    name: &'a str,
    id: &'a str,
    role: &'a str,
    this_member: bool,
    healthy: bool,
    state: &'a str,
    read_ms: Option<u128>,
    commit_ms: Option<u128>,
    leader: Option<bool>,
    version: Option<&'a str>,
    db_bytes: Option<u64>,
}

#[derive(Serialize)]
struct Group<'a> {
    units: Vec<Unit<'a>>,
    units_omitted: usize,
}

#[derive(Serialize)]
struct Unit<'a> {
    name: &'a str,
    state: &'a str,
    reason: &'a str,
    details: &'a [String],
    next: &'a [String],
}

#[derive(Serialize)]
struct Signal<'a> {
    target: &'a str,
    status: &'a str,
    outcome: &'a str,
    detail: &'a str,
}

/// The report, with a command's own fields after the common ones.
pub(crate) fn render_with(
    report: &Report,
    more: impl IntoIterator<Item = (&'static str, Value)>,
) -> String {
    render_diagnoses(report, &[], more)
}

/// Like `render_with`, for a report that has one check for each of `diagnoses`.
pub(crate) fn render_diagnoses(
    report: &Report,
    diagnoses: &[Diagnosis],
    more: impl IntoIterator<Item = (&'static str, Value)>,
) -> String {
    let mut checks: Vec<_> = report.checks.iter().map(check).collect();
    for (check, diagnosis) in checks.iter_mut().zip(diagnoses) {
        check
            .more
            .extend(json_fields(diagnosis).map(|(name, value)| (name.into(), value)));
    }
    let document = Document {
        schema: 1,
        verdict: report.verdict.as_str(),
        elapsed_ms: report.elapsed.as_millis(),
        checks,
        signals: report.signals.iter().map(signal).collect(),
        warnings: &report.warnings,
        more: more
            .into_iter()
            .map(|(name, value)| (name.into(), value))
            .collect(),
    };
    // Only a map whose keys are not strings could fail to serialize.
    let json = serde_json::to_value(&document).unwrap_or_default();
    format!("{}\n", printable_json(json))
}

fn check(check: &CheckReport) -> Check<'_> {
    let finding = &check.finding;
    let etcd = finding.evidence.etcd();
    Check {
        name: &check.name,
        state: finding.state.as_str(),
        reason: &finding.reason,
        warnings: &finding.warnings,
        advisory: check.advisory,
        details: &finding.details,
        next: &finding.next,
        cluster: etcd
            .filter(|etcd| !etcd.members.is_empty())
            .map(|etcd| Cluster {
                members: etcd.members.iter().map(member).collect(),
                may_fail: etcd.may_fail,
            }),
        group: finding.evidence.unit_group().map(|group| Group {
            units: group.rows.iter().map(unit).collect(),
            units_omitted: group.omitted,
        }),
        snapshot: etcd.and_then(|etcd| etcd.snapshot.as_ref()).map(snapshot),
        more: Map::new(),
    }
}

fn snapshot(newest: &SnapshotAge) -> Snapshot<'_> {
    match newest {
        SnapshotAge::Known { name, time, age } => Snapshot {
            store_readable: true,
            name: Some(name),
            time: Some(time),
            age_seconds: Some(age.as_secs()),
        },
        SnapshotAge::NoSnapshot | SnapshotAge::Unknown => Snapshot {
            store_readable: *newest == SnapshotAge::NoSnapshot,
            ..Snapshot::default()
        },
    }
}

fn member(row: &MemberRow) -> Member<'_> {
    Member {
        name: &row.name,
        id: &row.id,
        role: row.role,
        this_member: row.this_member,
        healthy: row.healthy,
        state: &row.state,
        read_ms: row.read.map(|time| time.as_millis()),
        commit_ms: row.commit.map(|time| time.as_millis()),
        leader: row.is_leader,
        version: row.version.as_deref(),
        db_bytes: row.db_bytes,
    }
}

fn unit(row: &UnitRow) -> Unit<'_> {
    Unit {
        name: &row.name,
        state: row.state.as_str(),
        reason: &row.reason,
        details: &row.details,
        next: &row.next,
    }
}

fn signal(signal: &SignalReport) -> Signal<'_> {
    Signal {
        target: &signal.target,
        status: signal.status.as_str(),
        outcome: signal.outcome.as_str(),
        detail: &signal.detail,
    }
}
