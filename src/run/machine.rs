//! The machine takes an event and the time, and returns actions. Pure.
//!
//! An event only changes what is known. Then `progress` moves from phase to phase for as long as
//! it can, so no rule depends on the order in which events arrive.

use std::rc::Rc;
use std::time::Duration;

use aws::signal::{Address, DeliveryError};
use base::duration::show;
use base::wait::Observation;
use base::{CheckReport, Finality, QuorumAnswer};

use super::deadline::{DeadlineWatch, OwnWait, StackReading};
use super::lifecycle::LifecycleWatch;
use super::protocol::{Action, Checkpoint, End, Event, LogLevel, ReadPurpose, RunPlan};
use super::question::Question;
use super::reload::ConfigWatch;
use super::state::{MAX_CRASHES, PROGRESS_INTERVAL, Phase, Stage, State, Wait};

pub struct Machine(State);

impl Machine {
    /// Returns the first actions too. `seed` is for the jitter of pauses.
    pub fn start(
        plan: RunPlan,
        checkpoint: Checkpoint,
        seed: u64,
        now: Duration,
    ) -> (Machine, Vec<Action>) {
        let (began, crashes) = (checkpoint.began.unwrap_or(now), checkpoint.crashes);
        let (wait, start) = Wait::new(
            &plan,
            Stage::Service,
            crashes,
            began + plan.timing.timeout,
            now,
        );
        let mut machine = Machine(State {
            now,
            phase: Phase::Waiting,
            phase_began: now,
            config: ConfigWatch::new(plan.revision, now),
            plan: Rc::new(plan),
            is_reloaded: false,
            began,
            stack: DeadlineWatch::new(checkpoint.stack_deadline.clone(), now),
            checkpoint,
            wait,
            ruling: None,
            is_final: false,
            late_verdicts: 0,
            late_reloads: 0,
            ledger: Default::default(),
            quorum: Default::default(),
            lifecycle: LifecycleWatch::default(),
            shutdown: Question::default(),
            last_reading: Question::default(),
            doubts_records_since: None,
            heartbeat_repeat_due: None,
            is_stopping: false,
            shutdown_at: None,
            was_paused: false,
            holds_lock: false,
            writes_due: 0,
            is_tagged: false,
            next_progress_log: now + PROGRESS_INTERVAL,
            earlier_signals: Vec::new(),
            warnings: Vec::new(),
            rng: fastrand::Rng::with_seed(seed),
            actions: vec![start],
        });
        machine.0.lifecycle.question = Question::due_at(now);
        machine.0.apply_deadline();
        machine.0.report_crashes();
        let actions = machine.next(Event::Tick, now);
        (machine, actions)
    }

    /// Handles one event, and returns the actions that follow. `now` counts from the start of
    /// `run`.
    pub fn next(&mut self, event: Event, now: Duration) -> Vec<Action> {
        let state = &mut self.0;
        state.now = now;
        state.was_paused |= state.wait.decision.advance(now);
        state.apply_event(event);
        while state.progress() {}
        if state.phase != Phase::Done {
            state.save_checkpoint();
            state.schedule_background_work();
        }
        std::mem::take(&mut state.actions)
    }

    /// While there is no verdict: the checks as they stand, the time that has passed, and the timeout.
    pub fn waiting_for(&self) -> Option<(Vec<CheckReport>, Duration, Duration)> {
        let state = &self.0;
        (state.phase == Phase::Waiting).then(|| {
            (
                state.wait.decision.standings(),
                state.elapsed(),
                state.timeout(),
            )
        })
    }
}

impl State {
    /// Stores what the event says. Most changes of phase are left to `progress`.
    fn apply_event(&mut self, event: Event) {
        match event {
            Event::Tick => {}
            Event::Interrupted => self.stop_early(End::Interrupted),
            Event::Looks(observations) => observations
                .into_iter()
                .for_each(|observation| self.observe(observation)),
            Event::ConfigRead { revision, content } => {
                self.config.observe(revision, content, self.now)
            }
            Event::LifecycleRead(result) => {
                // An instance with a launch hook is in a group, so its state is yet to appear.
                let is_expected = self
                    .plan
                    .targets
                    .iter()
                    .any(|target| target.guards_warm_pool);
                self.lifecycle.observe(result, is_expected, self.now);
            }
            Event::StackRead(reading) => self.observe_stack(reading),
            Event::ShutdownRead {
                is_stopping,
                scheduled_in,
            } => {
                self.observe_schedule(scheduled_in);
                self.shutdown.answer(None);
                self.is_stopping |= is_stopping;
            }
            Event::Resolved {
                target,
                instance,
                result,
            } => self.take_address(target, instance, result),
            Event::StateRead {
                purpose: ReadPurpose::Waiting,
                ..
            } if self.phase != Phase::Waiting => {}
            Event::StateRead { memory, purpose } => {
                self.ledger.load(&memory);
                self.quorum.load(&memory);
                self.warn(memory.warnings);
                if purpose == ReadPurpose::LastCheck {
                    self.last_reading.answer(None);
                } else if self.phase == Phase::ReadingState {
                    self.finish_reading_state();
                }
            }

            Event::StateWritten { warnings } => {
                self.writes_due = self.writes_due.saturating_sub(1);
                self.warn(warnings);
            }
            Event::QuorumAnswered(answer) => {
                self.quorum.question.answer(None);
                self.quorum.observe(answer);
            }
            Event::TagWritten { warning } => {
                self.warn(warning);
                if self.phase == Phase::Tagging {
                    self.confirm();
                }
            }
            Event::Replied { target, result } => self.take_reply(target, result),
            Event::Described { target, result } => self.take_description(target, result),
            Event::HeartbeatSent { target, result } => {
                let (now, jitter) = (self.now, self.rng.f64());
                let upkeep = self.wait.upkeep.get_mut(target);
                if let Some(cause) = upkeep
                    .and_then(|upkeep| upkeep.heartbeat_sent(result.err().as_ref(), now, jitter))
                {
                    self.log(
                        LogLevel::Warning,
                        format!(
                            "no heartbeat for {}: {cause}",
                            self.wait.delivery.name(target)
                        ),
                    );
                }
            }
        }
        let member = self.quorum.take_change(&self.ledger);
        self.write_state(member.into_iter().collect());
    }

    fn report_crashes(&mut self) {
        let crashes = self.checkpoint.crashes;
        if crashes >= MAX_CRASHES {
            let reason = format!(
                "cfn-ready crashed or was killed {crashes} times during this wait; see `journalctl -b -u cfn-ready`"
            );
            self.fail_for_good("cfn-ready", reason);
        } else if crashes > 0 {
            let line = format!(
                "the last process crashed or was killed; going on at {} of {}",
                show(self.elapsed()),
                show(self.timeout())
            );
            self.log(LogLevel::Warning, line);
        }
    }

    fn save_checkpoint(&mut self) {
        let checkpoint = Checkpoint {
            crashes: self.checkpoint.crashes,
            began: (self.wait.stage == Stage::Service).then_some(self.began),
            stack_deadline: self.stack.known.clone(),
        };
        if checkpoint != self.checkpoint {
            self.checkpoint = checkpoint.clone();
            self.actions.push(Action::SaveCheckpoint(checkpoint));
        }
    }

    fn observe_stack(&mut self, reading: StackReading) {
        let own = OwnWait {
            now: self.now,
            began: self.began,
            default_deadline: self.began + self.plan.timing.timeout,
            has_launch_hook: self.plan.targets.iter().any(|target| target.goes_first),
        };
        if let Some(line) = self.stack.observe(reading, own) {
            self.log(LogLevel::Info, line);
        }
        self.apply_deadline();
    }

    fn apply_deadline(&mut self) {
        let deadline = self.deadline();
        self.wait.decision.set_deadline(deadline);
        self.wait.delivery.set_deadline(deadline);
    }

    fn observe(&mut self, mut observation: Observation) {
        if let Observation::Check { look, .. } = &mut observation {
            if let Some(own) = look
                .saw
                .evidence
                .etcd()
                .and_then(|etcd| etcd.own_answer.clone())
            {
                self.quorum.observe(QuorumAnswer::Own(own));
            }
            // Whoever edited the files may be about to correct them, so an error that a reload
            // brings does not end the wait at once.
            if self.is_reloaded && (self.plan.is_broken || look.saw.finality == Finality::Misuse) {
                look.saw.finality = Finality::Open;
            }
        }
        if let Some(change) = self.wait.decision.observe(observation) {
            self.log(
                if change.is_trouble() {
                    LogLevel::Warning
                } else {
                    LogLevel::Info
                },
                change.line,
            );
        }
    }

    fn take_address(
        &mut self,
        target: usize,
        instance: Option<String>,
        result: Result<Address, DeliveryError>,
    ) {
        if let Some(instance) = instance {
            self.ledger.set_instance(instance);
        }
        let (now, jitter, is_resolved) = (self.now, self.rng.f64(), result.is_ok());
        let new_error = self
            .wait
            .upkeep
            .get_mut(target)
            .and_then(|upkeep| upkeep.resolved(result.as_ref().err(), now, jitter));
        self.wait.delivery.set_resolved(target, result);
        if self.phase != Phase::Waiting {
            return;
        }
        if let Some(cause) = new_error {
            self.log(
                LogLevel::Warning,
                format!(
                    "{} is not resolved: {cause}",
                    self.wait.delivery.name(target)
                ),
            );
        }
        if is_resolved {
            self.read_state(ReadPurpose::Waiting);
        }
    }

    /// Takes one step, and returns whether there was one to take.
    fn progress(&mut self) -> bool {
        match self.phase {
            Phase::Resolving => self.finish_resolving(),
            Phase::Sending { replies_due: 0 } => self.finish_sending(),
            Phase::Finishing(end) if self.writes_due == 0 => self.finish(end),
            Phase::InWarmPool => self.follow_lifecycle(),
            // These end only with their answer, which has a time limit.
            Phase::ReadingState
            | Phase::Tagging
            | Phase::Sending { .. }
            | Phase::Finishing(_)
            | Phase::Done => false,
            _ if self.is_stopping => {
                self.stop_early(End::Stopping);
                true
            }
            _ => self.follow_lifecycle() || self.follow_config() || self.follow_checks(),
        }
    }
}
