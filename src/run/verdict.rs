//! Keeping the verdict in step with the checks until it has been delivered, and ending the run. Pure.

use std::time::Duration;

use base::duration::format_duration;
use base::wait::{Ending, Step};
use base::{Report, Status, Verdict};

use super::protocol::{Action, End, LogLevel, Summary};
use super::state::{
    AttemptStep, CurrentVerdict, MAX_LATE_CHANGES, Machine, Phase, Stage, status_of,
};

impl Machine {
    /// Keeps the verdict in step with the checks, and moves its delivery on.
    pub(super) fn follow_checks(&mut self) -> bool {
        if self.phase == Phase::Waiting && !self.records.ledger.has_record_in_doubt() {
            self.follow_earlier_failure();
        }
        let verdict = match self.wait.decision.step() {
            Step::Finish(Ending::Stopping) => {
                self.shutdown.is_stopping = true;
                return true;
            }
            _ if self.is_final() => self.current_verdict.as_ref().map(|current| current.verdict),
            Step::Finish(Ending::UsageError) => {
                self.stop_early(End::UsageError);
                return true;
            }
            Step::Finish(Ending::Verdict(verdict)) => Some(verdict),
            Step::Wait(next_polls) => {
                self.actions.push(Action::Poll(next_polls));
                None
            }
        };
        match (
            self.current_verdict.as_ref().map(|current| current.verdict),
            verdict,
        ) {
            (None, None) => self.give_up_if_no_target_can_work(),
            (None, Some(verdict)) if verdict != Verdict::Ready && self.may_get_more_time() => false,
            (None, Some(verdict)) => self.announce(verdict),
            (Some(old), Some(new)) if status_of(old) == status_of(new) => self.deliver(new),
            (Some(old), None) if !self.wait.decision.contradicts(old) => self.await_fresh_polls(),
            // The verdict has changed too often since the deadline. A flapping check could keep
            // this up for ever, so a failing poll now decides.
            (Some(Verdict::Ready), _)
                if self.late.verdicts >= MAX_LATE_CHANGES
                    && !self.wait.decision.contradicts(Verdict::NotReady) =>
            {
                self.return_to_waiting();
                self.announce(Verdict::NotReady)
            }
            (Some(_), _) => {
                self.log(
                    LogLevel::Info,
                    "the verdict no longer stands; waiting again",
                );
                self.late.verdicts += u32::from(self.now >= self.deadline());
                self.current_verdict = None;
                self.return_to_waiting();
                true
            }
        }
    }

    /// Whether the default deadline has passed before the stack was first read, as it can after a
    /// crash or a reload. The stack may wait longer.
    fn may_get_more_time(&self) -> bool {
        self.followed_target().is_some()
            && self.phase == Phase::Waiting
            && self.stack.known.is_none()
            && !self.stack.request.is_answered_since(Duration::ZERO)
            && self.now >= self.deadline()
    }

    /// Logs a new verdict and stores it in `current`.
    fn announce(&mut self, verdict: Verdict) -> bool {
        let (checks, after) = (
            self.wait.decision.results(),
            format_duration(self.elapsed()),
        );
        // This line reaches the console before a rollback can take the instance away.
        match (verdict, self.wait.stage) {
            (Verdict::Ready, Stage::Service) => {
                self.log(LogLevel::Info, format!("ready after {after}"))
            }
            (Verdict::Ready, Stage::EnteringWarmPool) => {}
            _ => self.log(
                LogLevel::Error,
                format!("not ready after {after}: {}", Report::awaited(&checks)),
            ),
        }
        self.actions.push(Action::SetStatus(format!(
            "{}; delivering the verdict",
            verdict.as_str()
        )));
        let is_final = verdict != Verdict::Ready && self.late.verdicts >= MAX_LATE_CHANGES;
        self.current_verdict = Some(CurrentVerdict {
            verdict,
            checks,
            is_final,
        });
        self.wait.confirmed_at = Some(self.now);
        true
    }

    /// The polls behind the verdict are too old, so the attempt goes back to `Confirming`. Returns
    /// true if the attempt was past that step.
    pub(super) fn await_fresh_polls(&mut self) -> bool {
        let is_past_confirming = matches!(
            self.step(),
            Some(
                AttemptStep::AskingQuorum { .. }
                    | AttemptStep::LastCheck { .. }
                    | AttemptStep::Recording(_)
            )
        );
        if is_past_confirming {
            self.abandon_recording();
            self.enter_step(AttemptStep::Confirming);
        }
        is_past_confirming
    }

    /// Takes the next step of the attempt, while the verdict stands. Returns true if a step was
    /// taken.
    fn deliver(&mut self, verdict: Verdict) -> bool {
        let status = status_of(verdict);
        match self.phase.clone() {
            Phase::Waiting
                if self.config.is_changing() && self.late.reloads <= MAX_LATE_CHANGES =>
            {
                false
            }
            Phase::Waiting => {
                self.wait.delivery.resume(self.now);
                self.back_off(Duration::ZERO);
                true
            }
            Phase::BackingOff { until } => {
                if status == Status::Success {
                    self.wait.delivery.close_held_back(&self.records.ledger);
                }
                match self.wait.delivery.next_due(status, &self.records.ledger) {
                    None => self.conclude(status),
                    Some(due) => due.max(until) <= self.now && self.begin_attempt(),
                }
            }
            Phase::Attempting { step, .. } => match step {
                AttemptStep::Confirming => {
                    if !self.is_final() {
                        let checks = self.wait.decision.results();
                        self.current_verdict = Some(CurrentVerdict {
                            verdict,
                            checks,
                            is_final: false,
                        });
                    }
                    self.finish_confirming(status)
                }
                AttemptStep::AskingQuorum { since } => self.ask_quorum(since),
                AttemptStep::LastCheck { since } => self.last_check(status, since),
                AttemptStep::Recording(recipients) => self.send(status, recipients),
                _ => false,
            },
            Phase::InWarmPool | Phase::Finishing(_) | Phase::Done => false,
        }
    }

    /// Ends the run without sending if every target has a permanent error, as from a wrong flag or
    /// variable. Waiting for the checks could not help.
    fn give_up_if_no_target_can_work(&mut self) -> bool {
        let (delivery, decision) = (&mut self.wait.delivery, &self.wait.decision);
        if !delivery.can_never_deliver() || !decision.has_first_polls() {
            return false;
        }
        delivery.refuse_unresolved(Status::Failure);
        let checks = decision.results();
        let states = checks
            .iter()
            .filter(|check| !check.advisory)
            .map(|check| check.finding.state);
        let verdict = if Verdict::of(states) == Verdict::NotReady {
            Verdict::NotReady
        } else {
            Verdict::Unknown
        };
        self.current_verdict = Some(CurrentVerdict {
            verdict,
            checks,
            is_final: false,
        });
        self.enter(Phase::Finishing(End::Signalled));
        true
    }

    /// Called once every target has its outcome. Ends the run, or starts waiting in the warm pool.
    pub(super) fn conclude(&mut self, status: Status) -> bool {
        let has_failed = status == Status::Failure && self.wait.delivery.reports().next().is_some();
        if self.wait.stage == Stage::Service || has_failed {
            self.enter(Phase::Finishing(End::Signalled));
            return true;
        }
        // No hook receives this failure. Record it now, because the evidence is lost when the warm
        // pool stops the instance.
        if status == Status::Failure && self.now >= self.deadline() {
            self.actions.push(Action::RememberUnfinishedUserData);
        }
        for signal in self.wait.delivery.reports().cloned().collect::<Vec<_>>() {
            let line = format!(
                "CONTINUE into the warm pool for {}: {} {}",
                signal.target,
                signal.outcome.as_str(),
                signal.detail
            );
            self.log(LogLevel::Info, line.trim_end());
        }
        // This wait has no limit, since an instance may stay in the pool for weeks.
        let line = "in a warm pool; the checks begin when the instance is bound for service";
        self.log(LogLevel::Info, line);
        self.actions.push(Action::SetStatus(line.into()));
        self.actions.push(Action::StartWait {
            revision: self.plan.revision,
            checks: Vec::new(),
            targets: Vec::new(),
        });
        self.enter(Phase::InWarmPool);
        true
    }

    /// Ends the run without sending anything more.
    pub(super) fn stop_early(&mut self, end: End) {
        if matches!(self.phase, Phase::Finishing(_) | Phase::Done) {
            return;
        }
        if end != End::UsageError && self.phase != Phase::InWarmPool {
            self.log(
                LogLevel::Warning,
                format!(
                    "stopped after {}, {}",
                    format_duration(self.elapsed()),
                    self.activity()
                ),
            );
        }
        self.abandon_recording();
        self.enter(Phase::Finishing(end));
    }

    /// Describes what `run` is doing, for the log.
    pub(super) fn activity(&self) -> String {
        let awaited = Report::awaited(&self.wait.decision.results());
        match &self.current_verdict {
            Some(current) => format!("still delivering {}", current.status().as_str()),
            None if awaited.is_empty() => "still waiting for a last poll of the checks".into(),
            None => format!("still waiting for {awaited}"),
        }
    }

    pub(super) fn finish(&mut self, end: End) -> bool {
        let (verdict, checks) = match self.current_verdict.take() {
            Some(current) if end == End::Signalled => (current.verdict, current.checks),
            _ => (Verdict::Unknown, self.wait.decision.results()),
        };
        let report = Report {
            verdict,
            elapsed: self.elapsed(),
            checks,
            signals: self.signals(),
            warnings: std::mem::take(&mut self.warnings),
        };
        let is_config_broken = self.plan.is_broken || self.late.reloads > MAX_LATE_CHANGES;
        self.actions.push(Action::Finish(Box::new(Summary {
            end,
            report,
            is_config_broken,
            time_left: self.deadline().saturating_sub(self.now),
        })));
        self.enter(Phase::Done);
        false
    }
}
