//! The verdict on a target or a timer, and what all verdicts on several units share. Pure.

use std::collections::BTreeSet;

use base::{Evidence, Finding, Permanence, UnitGroup, UnitRow, WindowStart};

use super::advice::{systemctl, with_journal};
use super::facts::{Unit, load_fault};
use super::name::kind;
use super::snapshot::UnitSnapshot;

/// How many of a group's faults get a row in the report.
const MAX_FAULTS: usize = 10;

/// The units that this one pulls in. Targets count only for a target: every service requires
/// `sysinit.target`, and would otherwise cover half the system.
pub fn pulled_in(unit: &Unit) -> Vec<String> {
    let timed = unit.triggers.iter().filter(|_| unit.kind() == "timer");
    let counts =
        |name: &&String| unit.kind() == "target" || !matches!(kind(name), "target" | "slice");
    let was_started = !unit.is_idle() || unit.has_finished();
    if !was_started {
        return Vec::new();
    }
    let dependencies = unit.wants.iter().chain(&unit.requires);
    dependencies.filter(counts).chain(timed).cloned().collect()
}

impl UnitSnapshot<'_> {
    /// A named unit, with what it pulls in if it is a target or a timer.
    pub fn judge_named(&self, unit: &Unit, ignored: &dyn Fn(&str) -> bool) -> Finding {
        let own = self.judge(unit);
        if !unit.is_group() || own.permanence == Permanence::Permanent {
            return own;
        }
        let (mut seen, mut queue, mut members) = (
            BTreeSet::from([unit.id.clone()]),
            pulled_in(unit),
            Vec::new(),
        );
        while let Some(name) = queue.pop() {
            if let Some(member) = self
                .units
                .get(&name)
                .filter(|member| !ignored(&member.id) && seen.insert(member.id.clone()))
            {
                queue.extend(pulled_in(member));
                members.push(member);
            }
        }
        // A timer's service comes and goes, but a target's members are still on their way up while they have jobs.
        let timed = |member: &Unit| {
            member
                .triggered_by
                .iter()
                .any(|trigger| kind(trigger) == "timer")
        };
        let starting =
            |member: &&Unit| member.job.is_some() && !member.is_active() && !timed(member);
        let fault = |member: &&Unit| {
            if self.queue.waits_for_agent(&member.id) {
                return None;
            }
            let finding = self
                .member_fault(member)
                .or_else(|| starting(member).then(|| self.judge(member)))?;
            Some((member.id.clone(), finding))
        };
        match summarise(members.iter().filter_map(fault).collect()) {
            Some(faults) => faults,
            None if own.is_ready() => self.with_least_steady(own, &members),
            None => own,
        }
    }

    /// A fault by which a unit holds back its group: it failed, keeps restarting, or a dependency left it unstarted.
    pub fn member_fault(&self, unit: &Unit) -> Option<Finding> {
        let is_restarting =
            unit.is_between_restarts() || (unit.active == "activating" && self.restarts(unit) > 0);
        if unit.has_failed() || is_restarting || self.just_restarted(unit) {
            return Some(self.judge(unit));
        }
        if !unit.is_idle() || unit.has_finished() || unit.is_skipped() || unit.is_absent() {
            return None;
        }
        if load_fault(unit).is_some() || unit.unmet_assertion.is_some() {
            return Some(self.judge(unit));
        }
        // Masking a dependency is a way to turn its dependents off on purpose.
        if self
            .among(&unit.requires)
            .any(|required| required.load == "masked")
        {
            return None;
        }
        self.blocked_by_dependency(unit)
    }

    /// Gives a group the window of its least steady daemon. Services that a socket, a timer or a
    /// login starts come and go, so they count only if they have been restarted.
    pub fn with_least_steady(&self, mut finding: Finding, members: &[&Unit]) -> Finding {
        let is_daemon =
            |unit: &&&Unit| unit.kind() == "service" && unit.is_active() && unit.sub != "exited";
        let stays = |unit: &&&Unit| {
            self.restarts(unit) > 0 || (unit.triggered_by.is_empty() && !unit.transient)
        };
        let mut youngest = None;
        for member in members.iter().filter(is_daemon).filter(stays) {
            let window_start = self.less_steady(finding.window_start, self.window_start(member));
            if window_start != finding.window_start {
                (finding.window_start, youngest) = (window_start, Some(member));
            }
        }
        if let Some(member) = youngest
            .filter(|member| self.restarts(member) > 0 && self.shortfall(finding.window_start) > 0)
        {
            finding.reason = format!("{} is up{}", member.id, self.after_restarts(member));
            finding = with_journal(finding, member);
        }
        finding
    }

    /// Microseconds that are missing from the window; negative once it has passed.
    fn shortfall(&self, window_start: WindowStart) -> i128 {
        match window_start {
            WindowStart::Aged { age, at_least } => {
                self.stable_for.max(at_least).as_micros() as i128 - age.as_micros() as i128
            }
            _ => i128::MIN,
        }
    }

    /// The one that has more of its window still to pass.
    pub fn less_steady(&self, one: WindowStart, other: WindowStart) -> WindowStart {
        if self.shortfall(other) > self.shortfall(one) {
            other
        } else {
            one
        }
    }
}

/// One finding for a group: the worst fault is its reason, and each of the first few has a row.
pub fn summarise(mut faults: Vec<(String, Finding)>) -> Option<Finding> {
    faults.sort_by_cached_key(|(name, finding)| {
        (
            finding.permanence != Permanence::Permanent,
            finding.state,
            !finding.evidence.units().contains(name),
            name.clone(),
        )
    });
    let total = faults.len();
    faults.truncate(MAX_FAULTS);
    let (name, mut summary) = faults.first()?.clone();
    summary.reason = format!("{name}: {}", summary.reason);
    if total == 1 {
        return Some(summary);
    }
    summary.reason += &format!("; and {} more", total - 1);
    let rows: Vec<_> = faults.into_iter().map(row).collect();
    for row in rows.iter().skip(1) {
        summary
            .details
            .push(format!("{}: {}", row.name, row.reason));
    }
    for command in rows.iter().flat_map(|row| &row.next) {
        if !summary.next.contains(command) {
            summary.next.push(command.clone());
        }
    }
    let omitted = total - rows.len();
    summary.evidence = Evidence::UnitGroup(UnitGroup { rows, omitted });
    Some(summary)
}

fn row((name, mut finding): (String, Finding)) -> UnitRow {
    if finding.next.is_empty() {
        finding.next.push(systemctl("status", &name));
    }
    UnitRow {
        name,
        journals: finding.evidence.units().to_vec(),
        state: finding.state,
        reason: finding.reason,
        details: finding.details,
        next: finding.next,
    }
}
