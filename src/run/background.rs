//! What is due whatever the phase: readings, heartbeats and the progress log. Pure.

use std::time::Duration;

use base::duration::show;

use super::lifecycle;
use super::protocol::{Action, LogLevel};
use super::state::{PROGRESS_INTERVAL, Phase, State};

const HEARTBEAT_REPEAT: Duration = Duration::from_secs(10);

impl State {
    /// Starts the periodic work that is due, such as reloads and heartbeats, and asks for the next
    /// `Tick`.
    pub fn schedule_background_work(&mut self) {
        let (now, is_in_pool) = (self.now, self.phase == Phase::InWarmPool);
        let mut wake = if is_in_pool {
            now + lifecycle::INTERVAL
        } else {
            self.wait.decision.next_tick()
        };
        let is_active = !is_in_pool && !matches!(self.phase, Phase::Finishing(_));
        let (follows_lifecycle, is_waiting) =
            (self.follows_lifecycle(), self.phase == Phase::Waiting);
        let followed = self.followed_target().filter(|_| is_waiting);
        let open: Vec<_> = self
            .wait
            .delivery
            .open()
            .map(|(target, _)| target)
            .collect();
        let mut questions = vec![
            (
                follows_lifecycle || is_in_pool,
                &mut self.lifecycle.question,
                Action::ReadLifecycle,
            ),
            (is_active, &mut self.config.question, Action::ReadConfig),
        ];
        if let Some(target) = followed {
            questions.push((true, &mut self.stack.question, Action::ReadStack { target }));
        }
        for (target, upkeep) in self.wait.upkeep.iter_mut().enumerate() {
            questions.push((is_waiting, &mut upkeep.resolve, Action::Resolve { target }));
            questions.push((
                is_active && open.contains(&target),
                &mut upkeep.heartbeat,
                Action::Heartbeat { target },
            ));
        }
        for (_, question, action) in questions.into_iter().filter(|(applies, ..)| *applies) {
            if question.ask_if_due(now) {
                self.actions.push(action);
            }
            wake = wake.min(question.due().unwrap_or(wake));
        }
        if let (Phase::BackingOff { until }, Some(ruling)) = (&self.phase, &self.ruling) {
            let due = self
                .wait
                .delivery
                .next_due(ruling.status(), &self.ledger)
                .map(|due| due.max(*until));
            wake = wake.min(due.filter(|due| *due > now).unwrap_or(wake));
        }
        for action in &self.actions {
            if let Action::Look(agenda) = action {
                wake = wake.min(agenda.until);
            }
        }
        if self.heartbeat_repeat_due.is_some_and(|due| due <= now) {
            self.heartbeat_repeat_due = Some(now + HEARTBEAT_REPEAT);
            self.actions.push(Action::RepeatHeartbeat);
        }
        if now >= self.next_progress_log {
            self.next_progress_log = now + PROGRESS_INTERVAL;
            if is_active {
                self.log(
                    LogLevel::Info,
                    format!(
                        "{} of {}: {}",
                        show(self.elapsed()),
                        show(self.timeout()),
                        self.activity()
                    ),
                );
            }
        }
        self.actions.push(Action::WakeAt(wake));
    }
}
