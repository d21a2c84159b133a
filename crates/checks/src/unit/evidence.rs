//! Quotes the journal in the report.

use std::collections::HashMap;

use base::text::truncate;
use base::{CheckReport, Evidence};
use futures_util::future::join_all;
use host::journal;

/// How many units' journals one report quotes. Each costs a `journalctl`.
const MAX_JOURNALS: usize = 16;

/// Adds the last journal lines of the units at fault to the checks that are not ready.
pub async fn quote_journal(checks: &mut [CheckReport]) {
    let findings = checks.iter_mut().map(|check| &mut check.finding);
    let faulty: Vec<_> = findings.filter(|finding| !finding.is_ready()).collect();
    // Each check's own reason comes before any group's further faults.
    let first = faulty.iter().flat_map(|finding| finding.evidence.units());
    let groups = faulty
        .iter()
        .filter_map(|finding| finding.evidence.unit_group());
    let further = groups
        .flat_map(|group| &group.rows)
        .flat_map(|row| &row.journals);
    let mut units: Vec<String> = Vec::new();
    for unit in first.chain(further) {
        if units.len() < MAX_JOURNALS && !units.contains(unit) {
            units.push(unit.clone());
        }
    }
    let lines = join_all(units.iter().map(|unit| journal::last_lines(unit))).await;
    let journals: HashMap<_, _> = units.into_iter().zip(lines).collect();
    let quote = |units: &[String]| -> Vec<String> {
        let lines = units.iter().filter_map(|unit| journals.get(unit)).flatten();
        lines
            .map(|line| format!("journal: {}", truncate(line, 300)))
            .collect()
    };
    for finding in faulty {
        finding.details.splice(..0, quote(finding.evidence.units()));
        if let Evidence::UnitGroup(group) = &mut finding.evidence {
            for row in &mut group.rows {
                row.details.splice(..0, quote(&row.journals));
            }
        }
    }
}
