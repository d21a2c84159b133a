//! Starting the wait again, for a warm pool or a changed configuration. Pure.

use std::rc::Rc;

use base::{Lifecycle, Outcome, SignalReport};

use super::deadline::DeadlineWatch;
use super::protocol::{ConfigContent, End, LogLevel, RunPlan};
use super::state::{MAX_LATE_CHANGES, Machine, Phase, Stage, Wait};

impl Machine {
    /// Switches between the wait for a warm pool and the wait for service. A launch hook fires on
    /// the way into the pool and again on the way out, and only the second needs all the checks.
    /// Returns true if anything changed.
    pub(super) fn follow_lifecycle(&mut self) -> bool {
        match (self.wait.stage, self.lifecycle.known) {
            (Stage::Service, Some(Lifecycle::WarmPool)) if self.follows_lifecycle() => {
                self.log(
                    LogLevel::Info,
                    "the instance is on its way into a warm pool",
                );
                self.records.ledger.expect_new_lifecycle_action();
                self.start_wait(Stage::EnteringWarmPool);
            }
            (Stage::EnteringWarmPool, Some(Lifecycle::InService)) => {
                self.log(
                    LogLevel::Info,
                    "the instance is bound for service; the checks begin",
                );
                self.began = self.now;
                self.late = Default::default();
                self.records.ledger.expect_new_lifecycle_action();
                self.start_wait(Stage::Service);
            }
            (Stage::EnteringWarmPool, Some(Lifecycle::Terminated)) => {
                self.stop_early(End::Stopping)
            }
            _ => return false,
        }
        true
    }

    /// Starts the wait again once a change to the files has settled. Until then, holds back the
    /// delivery. Returns true if anything changed.
    pub(super) fn follow_config(&mut self) -> bool {
        if self.late.reloads > MAX_LATE_CHANGES {
            return false;
        }
        let Some(content) = self.config.take_settled_change() else {
            let must_wait = self.config.is_changing() && self.phase != Phase::Waiting;
            if must_wait {
                self.return_to_waiting();
            }
            return must_wait;
        };
        self.late.reloads += u32::from(self.now > self.deadline());
        match content {
            _ if self.late.reloads > MAX_LATE_CHANGES => {
                self.return_to_waiting();
                self.set_final_failure(
                    "config",
                    "the configuration keeps changing, and the deadline has passed".into(),
                );
            }
            ConfigContent::Empty(cause) => {
                let warning =
                    format!("the configuration has changed, and the previous one goes on: {cause}");
                self.log(LogLevel::Warning, &warning);
                self.warn([warning]);
            }
            ConfigContent::Plan(plan) => {
                self.log(
                    LogLevel::Info,
                    "the configuration has changed; starting over",
                );
                self.adopt((*plan).clone());
                self.start_wait(self.wait.stage);
            }
        }
        true
    }

    fn adopt(&mut self, mut plan: RunPlan) {
        let needs_heartbeats = |plan: &RunPlan| {
            !plan.dry_run && plan.targets.iter().any(|target| target.needs_heartbeats)
        };
        let had_heartbeats = needs_heartbeats(&self.plan) || self.heartbeat_repeat_due.is_some();
        self.heartbeat_repeat_due = None;
        if plan.is_broken {
            // Keep the previous settings, which may come from the file that no longer loads.
            plan.timing = self.plan.timing;
            plan.has_own_timeout = self.plan.has_own_timeout;
            plan.dry_run |= self.plan.dry_run;
            if had_heartbeats && !needs_heartbeats(&plan) {
                self.heartbeat_repeat_due = Some(self.now);
            }
            if plan.targets.len() < self.plan.targets.len() {
                self.warn(["a target is named in a file that does not load, and gets no signal until the file is corrected".into()]);
            }
        }
        self.plan = Rc::new(plan);
        self.config.has_reloaded = true;
    }

    fn start_wait(&mut self, stage: Stage) {
        self.return_to_waiting();
        self.keep_accepted_signals();
        let known = self.stack.known.take().filter(|_| stage == Stage::Service);
        self.stack = DeadlineWatch::new(known, self.now);
        let (wait, start) = Wait::new(
            &self.plan,
            stage,
            self.checkpoint.crashes,
            self.deadline(),
            self.now,
        );
        self.wait = wait;
        self.actions.push(start);
        if !self.is_final() {
            self.current_verdict = None;
        }
    }

    /// Keeps the accepted signals of the wait that is ending, for the report. The next wait tries
    /// the other targets again.
    fn keep_accepted_signals(&mut self) {
        let mut signals: Vec<SignalReport> = self.wait.delivery.reports().cloned().collect();
        signals.retain(|signal| signal.outcome == Outcome::Accepted);
        if self.wait.stage == Stage::EnteringWarmPool {
            signals
                .iter_mut()
                .for_each(|signal| signal.detail = "into the warm pool".into());
        }
        self.earlier_signals.extend(signals);
    }

    pub(super) fn return_to_waiting(&mut self) {
        self.abandon_recording();
        self.wait.delivery.suspend(self.now);
        self.enter(Phase::Waiting);
    }
}
