//! Keeping the verdict in step with the checks, until it has been delivered. Pure.

use std::time::Duration;

use base::duration::show;
use base::wait::{Ending, Step};
use base::{Report, Status, Verdict};

use super::protocol::{Action, End, LogLevel};
use super::state::{MOST_LATE_CHANGES, Phase, Ruling, Stage, State, status_of};

impl State {
    /// Keeps the ruling in step with the checks, and moves its delivery on.
    pub fn follow_checks(&mut self) -> bool {
        if self.phase == Phase::Waiting && !self.ledger.has_record_in_doubt() {
            self.follow_earlier_failure();
        }
        let verdict = match self.wait.decision.step() {
            Step::Finish(Ending::Stopping) => {
                self.is_stopping = true;
                return true;
            }
            _ if self.is_final => self.ruling.as_ref().map(|ruling| ruling.verdict),
            Step::Finish(Ending::Misuse) => {
                self.stop_early(End::Misuse);
                return true;
            }
            Step::Finish(Ending::Verdict(verdict)) => Some(verdict),
            Step::Wait(agenda) => {
                self.actions.push(Action::Look(agenda));
                None
            }
        };
        match (self.ruling.as_ref().map(|ruling| ruling.verdict), verdict) {
            (None, None) => self.give_up_if_hopeless(),
            (None, Some(verdict)) => self.announce(verdict),
            (Some(old), Some(new)) if status_of(old) == status_of(new) => self.deliver(new),
            (Some(old), None) if !self.wait.decision.contradicts(old) => self.await_fresh_looks(),
            // The verdict has changed too often since the deadline. A flapping check could keep
            // this up for ever, so a failing look now decides.
            (Some(Verdict::Ready), _)
                if self.late_verdicts >= MOST_LATE_CHANGES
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
                self.late_verdicts += u32::from(self.now >= self.deadline());
                self.ruling = None;
                self.return_to_waiting();
                true
            }
        }
    }

    /// Logs a new verdict and makes it the ruling.
    fn announce(&mut self, verdict: Verdict) -> bool {
        let (checks, after) = (self.wait.decision.standings(), show(self.elapsed()));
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
        self.is_final = verdict != Verdict::Ready && self.late_verdicts >= MOST_LATE_CHANGES;
        self.ruling = Some(Ruling { verdict, checks });
        self.wait.confirmed_at = Some(self.now);
        true
    }

    /// Nothing contradicts the verdict, but its looks are too old, so the round goes back to
    /// `Confirming`. Returns true if the phase changed.
    fn await_fresh_looks(&mut self) -> bool {
        let is_past_confirming = matches!(
            self.phase,
            Phase::AskingQuorum | Phase::LastCheck | Phase::Recording(_)
        );
        if is_past_confirming {
            self.abandon_recording();
            self.enter(Phase::Confirming);
        }

        is_past_confirming
    }

    /// Takes the next step of the round, while the verdict stands. Returns true if there was one.
    fn deliver(&mut self, verdict: Verdict) -> bool {
        let status = status_of(verdict);
        match self.phase.clone() {
            Phase::Waiting
                if self.config.is_changing() && self.late_reloads <= MOST_LATE_CHANGES =>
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
                    self.wait.delivery.close_held_back(&self.ledger);
                }
                match self.wait.delivery.next_due(status, &self.ledger) {
                    None => self.conclude(status),
                    Some(due) => due.max(until) <= self.now && self.begin_round(),
                }
            }
            Phase::Confirming => {
                if !self.is_final {
                    self.ruling = Some(Ruling {
                        verdict,
                        checks: self.wait.decision.standings(),
                    });
                }
                self.finish_confirming(status)
            }
            _ if self.was_paused => {
                self.abandon_recording();
                self.enter(Phase::Confirming);
                true
            }
            Phase::AskingQuorum => self.ask_quorum(),
            Phase::LastCheck => self.last_check(status),
            Phase::Recording(round) => self.send(status, round),
            _ => false,
        }
    }

    /// Ends the run without sending if every target has a permanent error, as from a wrong flag or
    /// variable. Waiting for the checks could not help.
    fn give_up_if_hopeless(&mut self) -> bool {
        let (delivery, decision) = (&mut self.wait.delivery, &self.wait.decision);
        if !delivery.is_hopeless() || !decision.has_first_looks() {
            return false;
        }
        delivery.refuse_unresolved(Status::Failure);
        let checks = decision.standings();
        let states = checks
            .iter()
            .filter(|check| !check.advisory)
            .map(|check| check.finding.state);
        let verdict = if Verdict::of(states) == Verdict::NotReady {
            Verdict::NotReady
        } else {
            Verdict::Unknown
        };
        self.ruling = Some(Ruling { verdict, checks });
        self.enter(Phase::Finishing(End::Signalled));
        true
    }
}
