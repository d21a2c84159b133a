//! The machine takes an event and the time, and returns actions. Pure.
//!
//! An event only changes what is known. Then `progress` moves from phase to phase for as long as
//! it can, so no rule depends on the order in which events arrive.

use std::rc::Rc;
use std::time::Duration;

use aws::signal::{Address, DeliveryError};
use base::duration::format_duration;
use base::wait::Observation;
use base::{CheckReport, Permanence, QuorumAnswer};

use super::deadline::{DeadlineWatch, OwnWait, StackReading};
use super::lifecycle;
use super::protocol::{Action, Checkpoint, End, Event, LogLevel, ReadPurpose, RunPlan};
use super::reload::ConfigWatch;
use super::request::RepeatedRequest;
use super::state::{AttemptStep, MAX_CRASHES, Machine, PROGRESS_INTERVAL, Phase, Stage, Wait};

/// How often a hook that is named in a file that no longer loads gets a heartbeat.
const HEARTBEAT_REPEAT: Duration = Duration::from_secs(10);

impl Machine {
    /// Returns the machine and its first actions. `seed` is for the jitter of pauses.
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
        let mut machine = Machine {
            now,
            phase: Phase::Waiting,
            config: ConfigWatch::new(plan.revision, now),
            plan: Rc::new(plan),
            began,
            stack: DeadlineWatch::new(checkpoint.stack_deadline.clone(), now),
            checkpoint,
            wait,
            current_verdict: None,
            late: Default::default(),
            records: Default::default(),
            quorum: Default::default(),
            lifecycle: Default::default(),
            shutdown: Default::default(),
            heartbeat_repeat_due: None,
            is_tagged: false,
            next_progress_log: now + PROGRESS_INTERVAL,
            rng: fastrand::Rng::with_seed(seed),
            actions: vec![start],
            earlier_signals: Vec::new(),
            warnings: Vec::new(),
        };
        machine.lifecycle.request = RepeatedRequest::due_at(now);
        machine.apply_deadline();
        machine.report_crashes();
        let actions = machine.next(Event::Tick, now);
        (machine, actions)
    }

    /// Handles one event, and returns the actions that follow. `now` counts from the start of
    /// `run`.
    pub fn next(&mut self, event: Event, now: Duration) -> Vec<Action> {
        self.now = now;
        let was_suspended = self.wait.decision.advance(now);
        if was_suspended {
            self.await_fresh_polls();
        }
        self.apply_event(event);
        while self.progress() {}
        if self.phase != Phase::Done {
            self.save_checkpoint();
            self.schedule_background_work();
        }
        std::mem::take(&mut self.actions)
    }

    /// While there is no verdict: the checks' results, the time that has passed, and the timeout.
    pub fn waiting_for(&self) -> Option<(Vec<CheckReport>, Duration, Duration)> {
        (self.phase == Phase::Waiting)
            .then(|| (self.wait.decision.results(), self.elapsed(), self.timeout()))
    }

    /// Stores what the event says. Most changes of phase are left to `progress`.
    fn apply_event(&mut self, event: Event) {
        match event {
            Event::Tick => {}
            Event::Interrupted => self.stop_early(End::Interrupted),
            Event::Polls(observations) => observations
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
                self.observe_shutdown(is_stopping, scheduled_in);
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
                self.records.ledger.load(&memory);
                self.quorum.load(&memory);
                self.warn(memory.warnings);
                if purpose == ReadPurpose::LastCheck {
                    self.records.last_read.answer(None);
                } else if self.step() == Some(&AttemptStep::ReadingState) {
                    self.finish_reading_state();
                }
            }

            Event::StateWritten { warnings } => {
                self.records.writes_due = self.records.writes_due.saturating_sub(1);
                self.warn(warnings);
            }
            Event::QuorumAnswered(answer) => self.quorum.take_answer(answer),
            Event::TagWritten { warning } => {
                self.warn(warning);
                if self.step() == Some(&AttemptStep::Tagging) {
                    self.confirm();
                }
            }
            Event::Replied { target, result } => self.take_reply(target, result),
            Event::Described { target, result } => self.take_description(target, result),
            Event::HeartbeatSent { target, result } => {
                let (now, jitter) = (self.now, self.rng.f64());
                let watch = self.wait.watches.get_mut(target);
                if let Some(cause) =
                    watch.and_then(|watch| watch.heartbeat_sent(result.err().as_ref(), now, jitter))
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
        let member = self.quorum.take_change(&self.records.ledger);
        self.write_state(member.into_iter().collect());
    }

    fn report_crashes(&mut self) {
        let crashes = self.checkpoint.crashes;
        if crashes >= MAX_CRASHES {
            let reason = format!(
                "cfn-ready crashed or was killed {crashes} times during this wait; see `journalctl -b -u cfn-ready`"
            );
            self.set_final_failure("cfn-ready", reason);
        } else if crashes > 0 {
            let line = format!(
                "the last process crashed or was killed; going on at {} of {}",
                format_duration(self.elapsed()),
                format_duration(self.timeout())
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
        if let Observation::Check { poll, .. } = &mut observation {
            if let Some(own) = poll
                .finding
                .evidence
                .etcd()
                .and_then(|etcd| etcd.own_answer.clone())
            {
                self.quorum.observe(QuorumAnswer::Own(own));
            }
            // Whoever edited the files may be about to correct them, so an error that a reload
            // brings does not end the wait at once.
            if self.config.has_reloaded
                && (self.plan.is_broken || poll.finding.permanence == Permanence::UsageError)
            {
                poll.finding.permanence = Permanence::Temporary;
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
            self.records.ledger.set_instance(instance);
        }
        let (now, jitter, is_resolved) = (self.now, self.rng.f64(), result.is_ok());
        let new_error = self
            .wait
            .watches
            .get_mut(target)
            .and_then(|watch| watch.resolved(result.as_ref().err(), now, jitter));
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

    /// Takes one step. Returns false if no step is possible until the next event.
    fn progress(&mut self) -> bool {
        match self.step() {
            Some(AttemptStep::Resolving) => return self.finish_resolving(),
            Some(AttemptStep::Sending { replies_due: 0 }) => return self.finish_sending(),
            // These steps end only when their event arrives, which has a time limit.
            Some(
                AttemptStep::ReadingState | AttemptStep::Tagging | AttemptStep::Sending { .. },
            ) => {
                return false;
            }
            _ => {}
        }
        match self.phase {
            Phase::Finishing(end) if self.records.writes_due == 0 => self.finish(end),
            Phase::InWarmPool => self.follow_lifecycle(),
            Phase::Finishing(_) | Phase::Done => false,
            _ if self.shutdown.is_stopping => {
                self.stop_early(End::Stopping);
                true
            }
            _ => self.follow_lifecycle() || self.follow_config() || self.follow_checks(),
        }
    }

    /// Starts the periodic work that is due, such as reloads and heartbeats, and asks for the next
    /// `Tick`.
    fn schedule_background_work(&mut self) {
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
        let mut requests = vec![
            (
                follows_lifecycle || is_in_pool,
                &mut self.lifecycle.request,
                Action::ReadLifecycle,
            ),
            (is_active, &mut self.config.request, Action::ReadConfig),
        ];
        if let Some(target) = followed {
            requests.push((true, &mut self.stack.request, Action::ReadStack { target }));
        }
        for (target, watch) in self.wait.watches.iter_mut().enumerate() {
            requests.push((is_waiting, &mut watch.resolve, Action::Resolve { target }));
            requests.push((
                is_active && open.contains(&target),
                &mut watch.heartbeat,
                Action::Heartbeat { target },
            ));
        }
        for (_, request, action) in requests.into_iter().filter(|(applies, ..)| *applies) {
            if request.ask_if_due(now) {
                self.actions.push(action);
            }
            wake = wake.min(request.due().unwrap_or(wake));
        }
        if let (Phase::BackingOff { until }, Some(current)) = (&self.phase, &self.current_verdict) {
            let due = self
                .wait
                .delivery
                .next_due(current.status(), &self.records.ledger)
                .map(|due| due.max(*until));
            wake = wake.min(due.filter(|due| *due > now).unwrap_or(wake));
        }
        for action in &self.actions {
            if let Action::Poll(next_polls) = action {
                wake = wake.min(next_polls.until);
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
                        format_duration(self.elapsed()),
                        format_duration(self.timeout()),
                        self.activity()
                    ),
                );
            }
        }
        self.actions.push(Action::WakeAt(wake));
    }
}
