//! How `run` ends, and its summary. Pure.

use base::duration::show;
use base::{Report, Status, Verdict};

use super::protocol::{Action, End, LogLevel, Summary};
use super::state::{MOST_LATE_CHANGES, Phase, Ruling, Stage, State};

impl State {
    /// Called once every target has its outcome. Ends the run, or starts waiting in the warm pool.
    pub fn conclude(&mut self, status: Status) -> bool {
        let has_failed = status == Status::Failure && self.wait.delivery.reports().next().is_some();
        if self.wait.stage == Stage::Service || has_failed {
            self.enter(Phase::Finishing(End::Signalled));
            return true;
        }
        // No hook takes this failure, and once the pool has stopped the instance nothing shows it.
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
    pub fn stop_early(&mut self, end: End) {
        if matches!(self.phase, Phase::Finishing(_) | Phase::Done) {
            return;
        }
        if end != End::Misuse && self.phase != Phase::InWarmPool {
            self.log(
                LogLevel::Warning,
                format!(
                    "stopped after {}, {}",
                    show(self.elapsed()),
                    self.activity()
                ),
            );
        }
        self.abandon_recording();
        self.enter(Phase::Finishing(end));
    }

    /// What the log says that `run` is doing.
    pub fn activity(&self) -> String {
        let awaited = Report::awaited(&self.wait.decision.standings());
        match &self.ruling {
            Some(ruling) => format!("still delivering {}", ruling.status().as_str()),
            None if awaited.is_empty() => "still waiting for a last look at the checks".into(),
            None => format!("still waiting for {awaited}"),
        }
    }

    pub fn finish(&mut self, end: End) -> bool {
        let Ruling { verdict, checks } = match self.ruling.take() {
            Some(ruling) if end == End::Signalled => ruling,
            _ => Ruling {
                verdict: Verdict::Unknown,
                checks: self.wait.decision.standings(),
            },
        };
        let report = Report {
            verdict,
            elapsed: self.elapsed(),
            checks,
            signals: self.signals(),
            warnings: std::mem::take(&mut self.warnings),
        };
        let is_config_broken = self.plan.is_broken || self.late_reloads > MOST_LATE_CHANGES;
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
