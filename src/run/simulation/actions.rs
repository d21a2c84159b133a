//! Carries out the machine's actions on the simulated world.

use std::rc::Rc;

use super::history::Files;
use super::world::*;
use crate::run::{Action, ConfigContent, Event, ReadPurpose};

impl World<'_> {
    pub(super) fn perform(&mut self, action: Action) -> Result<(), String> {
        let (history, now) = (self.history, self.now);
        match action {
            Action::StartWait {
                revision,
                checks,
                targets,
            } => {
                self.queue.retain(|_, due| {
                    !matches!(
                        due,
                        Due::WaitEvent(_) | Due::PollBegins(_) | Due::PollEnds { .. }
                    )
                });
                self.targets = targets
                    .iter()
                    .map(|target| history.settings.targets[*target])
                    .collect();
                (self.observed.polls, self.observed.files_in_use) = (
                    vec![Vec::new(); checks.len()],
                    Some(self.revisions[revision as usize]),
                );
                self.checks = checks;
                (0..self.checks.len()).for_each(|check| self.begin_poll(check));
                self.poll_context();
            }
            Action::Poll(next_polls) => {
                let is_asked_for = |due: &Due| matches!(due, Due::PollBegins(check) if next_polls.checks.contains(check));
                for (_, resting) in self
                    .queue
                    .extract_if(.., |_, due| is_asked_for(due))
                    .collect::<Vec<_>>()
                {
                    self.schedule(0, resting);
                }
                if next_polls.context
                    && !self
                        .queue
                        .values()
                        .any(|due| matches!(due, Due::WaitEvent(Event::Polls(_))))
                {
                    self.poll_context();
                }
            }
            Action::ReadConfig => {
                let files = history.host.files.at(now);
                if files == Files::Churning || Some(&files) != self.revisions.last() {
                    self.revisions.push(files);
                }
                let revision = self.revisions.len() - 1;
                let content = match files {
                    Files::Empty => ConfigContent::Empty(String::new()),
                    _ => ConfigContent::Plan(Rc::new(self.plan(revision))),
                };
                self.answer(
                    50,
                    Event::ConfigRead {
                        revision: revision as u64,
                        content,
                    },
                );
            }
            Action::ReadLifecycle => {
                let result = self.aws.read_lifecycle(now);
                self.schedule(
                    history.aws.metadata_takes,
                    Due::Event(Event::LifecycleRead(result)),
                );
            }
            Action::ReadStack { .. } => {
                let reading = self.aws.read_stack(now + 1);
                self.schedule(1, Due::WaitEvent(Event::StackRead(reading)));
            }
            Action::SaveCheckpoint(checkpoint) => self.checkpoint = checkpoint,
            Action::UnlockState => self.is_state_locked = false,
            Action::ReadShutdown => {
                let is_stopping = history.host.shutdown_at.is_some_and(|began| began <= now);
                self.answer(
                    1000,
                    Event::ShutdownRead {
                        is_stopping,
                        scheduled_in: None,
                    },
                );
            }
            Action::Resolve { target } => {
                let result = self.aws.resolve(self.targets[target], now, &mut self.rng);
                let event = Event::Resolved {
                    target,
                    instance: result.is_ok().then(|| "i-1".into()),
                    result,
                };
                self.schedule(history.aws.metadata_takes, Due::WaitEvent(event));
            }
            Action::Heartbeat { target } => self.schedule(
                20,
                Due::WaitEvent(Event::HeartbeatSent {
                    target,
                    result: Ok(()),
                }),
            ),
            Action::ReadState { purpose, .. } => {
                self.is_state_locked |= purpose == ReadPurpose::Attempt { lock: true };
                let memory = self.store.read(self.queued_writes());
                let delay = self.store.delay(now, &mut self.rng);
                self.schedule(delay, Due::Event(Event::StateRead { memory, purpose }));
            }
            Action::WriteState(changes) => {
                let delay = self.store.delay(now, &mut self.rng);
                self.schedule(delay, Due::Write(changes));
            }
            Action::AskQuorum { .. } => {
                let delay = self.rng.u64(1..4000);
                self.schedule(delay, Due::Quorum { sampled: now });
            }
            Action::WriteTag { .. } => self.answer(5000, Event::TagWritten { warning: None }),
            Action::Send { target, signal, .. } => {
                let (kind, status) = (self.targets[target], signal.status);
                self.observed.judge_signal(history, kind, status, now)?;
                let result = self.aws.request(kind, status, now, &mut self.observed);
                self.answer(10_000, Event::Replied { target, result });
            }
            Action::WakeAt(moment) => self.wake_at = moment.as_nanos().div_ceil(1_000_000) as u64,
            Action::RepeatHeartbeat
            | Action::RememberUnfinishedUserData
            | Action::Log(..)
            | Action::SetStatus(_) => {}
            Action::Describe { .. } | Action::Finish(_) => unreachable!(),
        }
        Ok(())
    }
}
