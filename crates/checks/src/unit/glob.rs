//! The verdict on the units that match a glob. Pure.

use std::collections::HashSet;

use base::text::count;
use base::{Finding, WindowStart};

use super::facts::Unit;
use super::group::summarise;
use super::snapshot::UnitSnapshot;

/// Stock targets want these units whether or not they are installed.
const OPTIONAL_UNITS: [&str; 2] = ["tmp.mount", "display-manager.service"];

/// The units to read in order to tell whether anything asked an idle unit to start.
pub fn possible_requesters(unit: &Unit) -> Vec<String> {
    if unit.is_idle() && !unit.has_finished() {
        unit.wanted_by.clone()
    } else {
        Vec::new()
    }
}

impl UnitSnapshot<'_> {
    /// Every match that is meant to run must be ready, and there must be at least one.
    pub fn judge_glob(&self, matches: &[String], ignored: &dyn Fn(&str) -> bool) -> Finding {
        let counts =
            |unit: &&Unit| self.is_meant_to_run(unit) && !self.queue.held.contains(&unit.id);
        let findings = self
            .among(matches)
            .filter(counts)
            .map(|unit| (unit.id.clone(), self.judge_named(unit, ignored)));
        let (ready, faults): (Vec<_>, Vec<_>) =
            findings.partition(|(_, finding)| finding.is_ready());
        if let Some(faults) = summarise(faults) {
            return faults;
        }
        if ready.is_empty() {
            let but = if self.among(matches).any(Unit::is_skipped) {
                ", but for some that a condition skipped"
            } else if self
                .among(matches)
                .any(|unit| unit.is_idle() && unit.load != "not-found")
            {
                " that anything has asked to start"
            } else {
                ""
            };
            return Finding::broken(format!("matches no loaded unit{but}"))
                .then_run("systemctl list-units --all");
        }
        let mut finding = Finding::ready(format!("{} ready", count(ready.len(), "unit")))
            .steady(WindowStart::Settled);
        for (name, member) in ready {
            finding.warnings.extend(
                member
                    .warnings
                    .iter()
                    .map(|warning| format!("{name}: {warning}")),
            );
            finding.window_start = self.less_steady(finding.window_start, member.window_start);
        }
        finding
    }

    /// systemd also loads units that are merely mentioned, or that wait for an event such as the shutdown.
    pub fn is_meant_to_run(&self, unit: &Unit) -> bool {
        if !unit.is_idle() || unit.has_finished() {
            return true;
        }
        if unit.is_skipped() {
            return false;
        }
        if unit.load == "masked" || (unit.is_absent() && OPTIONAL_UNITS.contains(&unit.id.as_str()))
        {
            return self.is_requested_by(&unit.required_by);
        }
        if self.is_requested_by(&unit.wanted_by) {
            return true;
        }
        // Without a unit that wants it, a start by hand shows only in what became of that start.
        let starts_on_demand = unit.has_bus_name || !unit.triggered_by.is_empty();
        let has_stopped = unit.started.is_some() && (unit.command_failed || !starts_on_demand);
        !unit.is_absent()
            && (has_stopped
                || unit.unmet_assertion.is_some()
                || self.listener(unit).is_some()
                || self.among(&unit.requires).any(Unit::has_failed))
    }

    /// Whether one of these units has been started, or is pulled in by one that has, however indirectly.
    fn is_requested_by(&self, dependents: &[String]) -> bool {
        let mut seen = HashSet::new();
        let mut pending: Vec<_> = self.among(dependents).collect();
        while let Some(unit) = pending.pop() {
            if !unit.is_idle() || unit.has_finished() {
                return true;
            }
            if !unit.is_skipped() && seen.insert(&unit.id) {
                pending.extend(self.among(&unit.wanted_by));
            }
        }
        false
    }
}
