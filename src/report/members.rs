//! The table of etcd members in the text report.

use base::duration::format_duration;
use base::text::{count, format_bytes, printable, truncate};
use base::{EtcdEvidence, MemberRow};

use super::layout::{Page, Tone, width_of};

/// A column's heading, and its cell for a member.
type Cell = (&'static str, fn(&MemberRow) -> Option<String>);

/// All columns but the last, which is the state.
const CELLS: [Cell; 7] = [
    ("MEMBER", name),
    ("ID", |row| Some(row.id.clone())),
    ("ROLE", role),
    ("VERSION", |row| Some(truncate(row.version.as_ref()?, 20))),
    ("DB", |row| row.db_bytes.map(format_bytes)),
    ("READ", |row| row.read.map(format_duration)),
    ("COMMIT", |row| row.commit.map(format_duration)),
];
/// The columns that a narrow terminal does without, the first one first.
const DISPENSABLE: [&str; 4] = ["READ", "COMMIT", "DB", "VERSION"];
/// Where the table starts if it does not fit under its check.
const NARROW_INDENT: usize = 2;

fn name(row: &MemberRow) -> Option<String> {
    let name = if row.name.is_empty() {
        "-".into()
    } else {
        truncate(&row.name, 80)
    };
    Some(if row.this_member {
        format!("{name} (this)")
    } else {
        name
    })
}

fn role(row: &MemberRow) -> Option<String> {
    Some(
        if row.is_leader == Some(true) {
            "leader"
        } else {
            row.role
        }
        .into(),
    )
}

/// The heading, and then a cell for each member.
struct Column(Vec<String>);

impl Column {
    /// `None` if it would be empty.
    fn of((heading, cell): Cell, members: &[MemberRow]) -> Option<Column> {
        members.iter().find_map(cell)?;
        let cells = members
            .iter()
            .map(|row| cell(row).map_or("-".into(), |text| printable(&text)));
        Some(Column([heading.into()].into_iter().chain(cells).collect()))
    }

    /// With the gap after it.
    fn width(&self) -> usize {
        self.0.iter().map(|text| width_of(text)).max().unwrap_or(0) + 2
    }
}

/// Writes a row for each member, and then how many more voters may fail.
pub(crate) fn write_members(page: &mut Page, etcd: &EtcdEvidence, indent: usize) {
    if etcd.members.is_empty() {
        return;
    }
    let mut columns: Vec<_> = CELLS
        .into_iter()
        .filter_map(|cell| Column::of(cell, &etcd.members))
        .collect();
    let width =
        |columns: &[Column]| columns.iter().map(Column::width).sum::<usize>() + width_of("healthy");
    // The timings go before the table leaves its place: a member that is slow says so in its state.
    let is_timing = |column: &&Column| {
        matches!(
            column.0.first().map(String::as_str),
            Some("READ" | "COMMIT")
        )
    };
    let timings: usize = columns.iter().filter(is_timing).map(Column::width).sum();
    let left = if page.fits(indent + width(&columns) - timings) {
        indent
    } else {
        NARROW_INDENT
    };
    for heading in DISPENSABLE {
        if !page.fits(left + width(&columns)) {
            columns.retain(|column| column.0.first().is_some_and(|first| first != heading));
        }
    }
    let states = etcd.members.iter().map(|row| {
        let tone = if row.healthy { Tone::Good } else { Tone::Bad };
        (tone, row.state.as_str())
    });
    for (line, (tone, state)) in [(Tone::Quiet, "STATE")]
        .into_iter()
        .chain(states)
        .enumerate()
    {
        let mut position = left;
        for column in &columns {
            let cell_tone = if line == 0 { tone } else { Tone::Plain };
            page.put(
                position,
                cell_tone,
                column.0.get(line).map_or("", String::as_str),
            );
            position += column.width();
        }
        if tone != Tone::Bad || page.fits(position + width_of(state)) {
            page.put(position, tone, state).end();
        } else {
            page.put(position, tone, "faulty").end();
            page.flow(left + 2, Tone::Plain, state);
        }
    }
    let margin = match etcd.may_fail {
        _ if etcd.is_undercounted => {
            "the cluster has quorum; whether a voter may fail is not known".into()
        }
        None => "too few voters are healthy for quorum".into(),
        Some(0) => "no more voters may fail".into(),
        Some(more) => format!("{} may fail", count(more, "more voter")),
    };
    page.flow(left, Tone::Plain, &margin);
}
