//! The verdict on one unit. Pure.

use base::duration::format_duration;
use base::text::truncate;
use base::{Finding, Permanence, WindowStart};

use super::advice::{command_for, systemctl, with_journal};
use super::facts::{Unit, load_fault};
use super::history::LastStart;
use super::queue::Job;
use super::snapshot::UnitSnapshot;

impl UnitSnapshot<'_> {
    /// The verdict on this unit alone, without the units that it pulls in.
    pub fn judge(&self, unit: &Unit) -> Finding {
        if let Some(deadlock) = self.deadlock(unit) {
            return Finding::broken(deadlock).with_permanence(Permanence::Permanent);
        }
        if unit.is_between_restarts() {
            return with_journal(Finding::pending(self.describe_restart(unit)), unit);
        }
        match unit.active.as_str() {
            "active" | "reloading" => self.judge_active(unit),
            "inactive" | "failed" if unit.job.is_some() => {
                Finding::pending(self.describe_queued(unit))
            }
            "failed" => with_journal(Finding::broken(self.describe_failure(unit)), unit),
            "inactive" => self.judge_idle(unit),
            state => {
                let mut reason = format!("{state} ({})", unit.sub);
                if let ("activating", Some(started)) = (state, unit.started) {
                    reason += &format!(" for {}", format_duration(self.since(started)));
                }
                reason += &self.after_restarts(unit);
                if !unit.status_text.is_empty() {
                    reason += &format!(": {}", truncate(&unit.status_text, 200));
                }
                with_journal(Finding::pending(reason), unit)
            }
        }
    }

    /// Why the unit cannot become ready while the agent runs.
    pub fn deadlock(&self, unit: &Unit) -> Option<String> {
        let held: Vec<_> = self.queue.held.iter().map(String::as_str).collect();
        let way_out = if held.iter().all(|unit| unit.starts_with("cfn-ready")) {
            "do not order a checked unit after cfn-ready's own"
        } else {
            "run cfn-ready as its own unit, with `systemctl start --no-block cfn-ready.service`"
        };
        if self.queue.held.contains(&unit.id) {
            return Some(format!(
                "it waits for cfn-ready, so it cannot finish before cfn-ready ends; {way_out}"
            ));
        }
        let blocker = unit
            .after
            .iter()
            .find(|earlier| self.queue.waits_for_agent(earlier))?;
        let unstarted =
            unit.active == "inactive" && !unit.has_finished() && self.listener(unit).is_none();
        let through = if held.contains(&blocker.as_str()) {
            String::new()
        } else {
            format!(", and that after {}", held.join(" and "))
        };
        unstarted.then(|| {
            format!("it is ordered after {blocker}{through}, which waits for cfn-ready, so it cannot start before cfn-ready ends; {way_out}")
        })
    }

    fn judge_active(&self, unit: &Unit) -> Finding {
        let is_leaving = |job: &Job| {
            job.unit == unit.id && matches!(job.kind.as_str(), "stop" | "restart" | "try-restart")
        };
        if let Some(job) = self
            .queue
            .jobs
            .iter()
            .find(|job| unit.job.is_some() && is_leaving(job))
        {
            return Finding::pending(format!("active, but a {} job is queued", job.kind));
        }
        if unit.has_finished() {
            return Finding::ready("finished").steady(WindowStart::Settled);
        }
        let has_exited = unit.kind() == "service" && unit.sub == "exited";
        if has_exited && unit.service_type != "forking" {
            let reason = format!(
                "its process has exited; only Type=oneshot is ready by having finished, and it is Type={}",
                unit.service_type
            );
            return with_journal(Finding::broken(reason), unit);
        }
        let mut reason = format!("{} ({})", unit.active, unit.sub);
        if unit.became_active.is_some() {
            reason += &format!(" for {}", format_duration(self.age(unit)));
        }
        reason += &self.after_restarts(unit);
        if self.just_restarted(unit) {
            return with_journal(Finding::pending(reason), unit);
        }
        let mut finding = Finding::ready(reason).steady(self.window_start(unit));
        if self.restarts(unit) > 0 {
            finding.evidence.add_unit(&unit.id);
        }
        if has_exited {
            finding = finding.warn("it has no running process");
        }
        if unit.load != "loaded" {
            finding.warn(format!(
                "its unit file is {}, so it will not start again",
                unit.load
            ))
        } else {
            finding
        }
    }

    /// The verdict on a unit that is not running and has no job, with the most specific cause first.
    fn judge_idle(&self, unit: &Unit) -> Finding {
        if let Some(fault) = load_fault(unit) {
            return match (unit.load.as_str(), &self.nearest) {
                ("not-found", Some(nearest)) => {
                    Finding::broken(format!("{fault}; did you mean {nearest}?"))
                }
                ("not-found", None) => Finding::broken(fault).then_run("systemctl list-unit-files"),
                ("masked", _) => Finding::broken(fault).then_run(systemctl("unmask", &unit.id)),
                _ => {
                    Finding::broken(fault).then_run(command_for("systemd-analyze verify", &unit.id))
                }
            };
        }
        if let Some(assertion) = &unit.unmet_assertion {
            return Finding::broken(format!("its assertion failed: {assertion}"));
        }
        if unit.has_finished() {
            return Finding::ready("finished").steady(WindowStart::Settled);
        }
        if let Some(condition) = &unit.unmet_condition {
            return Finding::broken(format!("skipped by its condition {condition}"))
                .then_run(systemctl("cat", &unit.id));
        }
        if let Some(stranded) = self.blocked_by_dependency(unit) {
            return stranded;
        }
        if let Some(winner) = self
            .among(&unit.conflicts)
            .find(|rival| rival.is_active() || rival.active == "activating")
        {
            return Finding::broken(format!(
                "not running: it conflicts with {}, which is {}",
                winner.id, winner.active
            ));
        }
        if let Some(socket) = self.listener(unit) {
            return Finding::ready(format!("idle, and {} is listening", socket.id))
                .steady(self.window_start(socket));
        }
        if let Some(remembered) = self.judge_forgotten(unit) {
            return remembered;
        }
        if let Some(trigger) = self
            .among(&unit.triggered_by)
            .find(|trigger| trigger.is_active() || trigger.job.is_some())
        {
            return Finding::pending(format!("not running; {} has yet to start it", trigger.id));
        }
        match unit.became_inactive {
            _ if unit.kind() == "device" => Finding::pending("no such device has appeared"),
            Some(_) if unit.is_oneshot() && unit.command_failed => with_journal(
                Finding::broken(
                    "its last start failed, and was reset; nothing will start it again",
                ),
                unit,
            ),
            Some(ended) => {
                let exit = unit.bad_exit.as_deref().unwrap_or("exit status 0");
                let how = if unit.kind() == "service" {
                    format!(" ({exit})")
                } else {
                    String::new()
                };
                with_journal(
                    Finding::broken(format!(
                        "stopped {} ago{how}, and nothing will start it",
                        format_duration(self.since(ended))
                    )),
                    unit,
                )
            }
            None => self.never_started(unit),
        }
    }

    /// systemd drops a finished or skipped unit that nothing refers to, and it then reads as if it never ran.
    fn judge_forgotten(&self, unit: &Unit) -> Option<Finding> {
        match self.last_start.as_ref()? {
            LastStart::Ended { result, message }
                if result != "done" || message.contains("skipped") =>
            {
                Some(Finding::broken(format!(
                    "not running; systemd last said: {}",
                    truncate(message, 300)
                )))
            }
            LastStart::Ended { .. } if unit.is_oneshot() && !unit.remains_after_exit => {
                Some(Finding::ready("finished").steady(WindowStart::Settled))
            }
            LastStart::Unreadable
                if unit.is_oneshot()
                    && !unit.remains_after_exit
                    && unit.wanted_by.is_empty()
                    && unit.triggered_by.is_empty() =>
            {
                Some(Finding::unknown(
                    "cannot tell whether it has run: systemd forgets a oneshot that nothing refers to, and the journal \
                     does not say; give it RemainAfterExit=yes",
                ))
            }
            _ => None,
        }
    }

    fn never_started(&self, unit: &Unit) -> Finding {
        match unit.wanted_by.first() {
            None => {
                let verb = if unit.file_state == "disabled" { "enable --now" } else { "start" };
                let state = if unit.file_state.is_empty() { "not enabled" } else { &unit.file_state };
                Finding::broken(format!("never started: it is {state} and nothing pulls it in")).then_run(systemctl(verb, &unit.id))
            }
            Some(dependent) => Finding::broken(format!(
                "never started, although {dependent} wants it: it was enabled after that started, or dropped to break an ordering cycle"
            ))
            .then_run(systemctl("start", &unit.id)),
        }
    }

    fn describe_queued(&self, unit: &Unit) -> String {
        let ahead = self
            .queue
            .jobs
            .iter()
            .filter(|job| unit.after.contains(&job.unit));
        match ahead.min_by_key(|job| job.waiting) {
            Some(job) => format!("its start is queued behind {}", job.unit),
            None => "its start is queued".into(),
        }
    }
}
