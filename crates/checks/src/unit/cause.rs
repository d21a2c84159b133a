//! Finds the dependency that kept a unit from starting. Pure.

use std::collections::{HashSet, VecDeque};

use base::Finding;

use super::advice::{systemctl, with_journal};
use super::facts::{Unit, load_fault};
use super::snapshot::UnitSnapshot;

/// The units that may explain why this one is not running.
pub fn possible_causes(unit: &Unit) -> Vec<String> {
    let explains = unit.active == "inactive" && !unit.has_finished();
    if explains {
        [&unit.requires, &unit.conflicts, &unit.triggered_by]
            .into_iter()
            .flatten()
            .cloned()
            .collect()
    } else {
        Vec::new()
    }
}

impl UnitSnapshot<'_> {
    /// The finding for a unit that is not running because of a dependency, however indirect.
    pub fn blocked_by_dependency(&self, unit: &Unit) -> Option<Finding> {
        let mut seen = HashSet::from([unit.id.as_str()]);
        let mut paths = VecDeque::from([(unit, Vec::<&str>::new())]);
        let mut recovered = None;
        while let Some((dependent, path)) = paths.pop_front() {
            for required in self
                .among(&dependent.requires)
                .filter(|required| seen.insert(&required.id))
            {
                let path = [path.as_slice(), &[required.id.as_str()]].concat();
                let broken_by = |what: &str| {
                    let state = if unit.started.is_some() {
                        "stopped"
                    } else {
                        "not started"
                    };
                    Finding::broken(format!(
                        "{state}: it requires {}, {what}",
                        path.join(", which requires ")
                    ))
                };
                if let Some(fault) = self.dependency_fault(required) {
                    let finding = broken_by(&fault);
                    return Some(if required.load == "loaded" {
                        with_journal(finding, required)
                    } else {
                        finding
                    });
                }
                if unit.started.is_none() && self.failed_earlier(required) {
                    let finding = broken_by(
                        "which failed once and has recovered; systemd does not try its dependents again",
                    );
                    recovered.get_or_insert(finding.then_run(systemctl("start", &unit.id)));
                }
                if required.is_idle() && !required.has_finished() && !required.is_skipped() {
                    paths.push_back((required, path));
                }
            }
        }
        recovered
    }

    /// What is wrong with a required unit, as a clause that follows its name.
    fn dependency_fault(&self, unit: &Unit) -> Option<String> {
        if unit.has_failed() {
            return Some(format!("which {}", self.describe_failure(unit)));
        }
        if unit.is_between_restarts() {
            return Some(format!("which is {}", self.describe_restart(unit)));
        }
        if !unit.is_idle() {
            return None;
        }
        match (load_fault(unit), &unit.unmet_assertion) {
            (Some(fault), _) if unit.is_absent() => Some(format!("which is {fault}")),
            (Some(fault), _) => Some(format!("and {fault}")),
            (None, Some(assertion)) => Some(format!("whose assertion failed: {assertion}")),
            (None, None) => (unit.kind() == "device").then(|| "which has not appeared".into()),
        }
    }

    /// Whether a start of the unit failed before the present one: it was restarted, or it ended without ever being active.
    fn failed_earlier(&self, unit: &Unit) -> bool {
        let ended_unready =
            unit.is_active() && unit.became_inactive.is_some() && unit.left_active.is_none();
        self.restarts(unit) > 0 || ended_unready
    }
}
