//! The verdict on the whole system. Pure.

use std::collections::HashSet;

use base::text::count;
use base::{Finding, WindowStart};

use super::facts::Unit;
use super::group::summarise;
use super::snapshot::UnitSnapshot;

impl UnitSnapshot<'_> {
    /// No unit may have a fault, and the boot's jobs must have ended.
    pub fn judge_system(&self, names: &[String], ignored: &dyn Fn(&str) -> bool) -> Finding {
        let is_wanted = |unit: &Unit| self.among(&unit.wanted_by).any(Unit::is_active);
        let counts = |unit: &&Unit| {
            !self.queue.waits_for_agent(&unit.id) && (!unit.is_idle() || is_wanted(unit))
        };
        let members: Vec<_> = self.among(names).filter(counts).collect();
        let faults = members
            .iter()
            .filter_map(|unit| Some((unit.id.clone(), self.member_fault(unit)?)));
        if let Some(faults) = summarise(faults.collect()) {
            return faults;
        }
        let timed = self.started_by_timers();
        let jobs: Vec<_> = self
            .queue
            .left()
            .filter(|job| !ignored(&job.unit) && !timed.contains(job.unit.as_str()))
            .collect();
        if let Some(job) = jobs.iter().min_by_key(|job| job.waiting) {
            let reason = format!(
                "{} left, such as the {} of {}",
                count(jobs.len(), "job"),
                job.kind,
                job.unit
            );
            return Finding::pending(reason).then_run("systemctl list-jobs");
        }
        self.with_least_steady(
            Finding::ready("no unit has failed and no job is left").steady(WindowStart::Settled),
            &members,
        )
    }

    /// The units that have a job only because a timer elapsed: the timers' own services, and what those pull in.
    fn started_by_timers(&self) -> HashSet<&str> {
        let jobs = self.queue.jobs.iter();
        let busy: Vec<_> = jobs.filter_map(|job| self.units.get(&job.unit)).collect();
        let has_elapsed = |trigger: &Unit| trigger.kind() == "timer" && trigger.sub == "running";
        let mut timed = HashSet::new();
        loop {
            let before = timed.len();
            for unit in &busy {
                let is_timed = |other: &Unit| timed.contains(other.id.as_str());
                let is_for_a_timer = self.among(&unit.triggered_by).any(has_elapsed)
                    || self.among(&unit.wanted_by).any(is_timed);
                let is_for_the_boot = self
                    .among(&unit.wanted_by)
                    .any(|other| !is_timed(other) && (other.job.is_some() || other.is_active()));
                if is_for_a_timer && !is_for_the_boot {
                    timed.insert(unit.id.as_str());
                }
            }
            if timed.len() == before {
                return timed;
            }
        }
    }
}
