//! The machine's phases, and all that it knows. Pure.

use std::rc::Rc;
use std::time::Duration;

use aws::signal::{Delivery, Ledger, Round};
use base::wait::Decision;
use base::{CheckReport, Finding, Outcome, SignalReport, StateChange, Status, Verdict};

use super::deadline::DeadlineWatch;
use super::lifecycle::LifecycleWatch;
use super::protocol::{Action, Checkpoint, End, LogLevel, ReadPurpose, RunPlan};
use super::question::Question;
use super::quorum::QuorumGuard;
use super::reload::ConfigWatch;
use super::upkeep::Upkeep;

/// How often the log says what is awaited, since the stack's own timeout may come before ours.
pub(super) const PROGRESS_INTERVAL: Duration = Duration::from_secs(60);

/// After the deadline, the verdict and the configuration may each change this often. Without a
/// limit, a check that flaps or a file that keeps changing would put off the signal for ever.
pub(super) const MOST_LATE_CHANGES: u32 = 3;
/// After this many crashes, `run` leaves the checks out, since they may be the cause, and fails.
pub(super) const MAX_CRASHES: u32 = 8;
const LONGEST_OUTAGE: Duration = Duration::from_secs(30);

/// The phases from `Resolving` to `Sending` are one round of attempts. What is slow comes first, and
/// what goes stale soonest comes last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// There is no verdict yet.
    Waiting,
    /// There is a verdict. The next round of attempts begins no sooner than `until`.
    BackingOff {
        until: Duration,
    },
    /// Learning the targets' addresses and credentials.
    Resolving,
    /// Taking the lock, and reading what has been sent before.
    ReadingState,
    /// Waiting for fresh looks to confirm the verdict.
    Confirming,
    /// Before a FAILURE: can etcd do without this member?
    AskingQuorum,
    /// Have the files changed, is the system stopping, where is the instance going?
    LastCheck,
    /// Writing a FAILURE's reason to the instance's tag.
    Tagging,
    /// Noting the attempts in the state store, before they are made.
    Recording(Round),
    /// Waiting for the targets' replies.
    Sending {
        replies_due: usize,
    },
    /// The instance waits in a warm pool. The checks begin when it is bound for service.
    InWarmPool,
    /// Waiting for the last writes to the state store.
    Finishing(End),
    Done,
}

/// What the present wait is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Service,
    EnteringWarmPool,
}

/// A verdict, with the findings that last confirmed it.
#[derive(Clone, Debug)]
pub(super) struct Ruling {
    pub verdict: Verdict,
    pub checks: Vec<CheckReport>,
}

impl Ruling {
    pub fn status(&self) -> Status {
        status_of(self.verdict)
    }
}

pub(super) fn status_of(verdict: Verdict) -> Status {
    if verdict == Verdict::Ready {
        Status::Success
    } else {
        Status::Failure
    }
}

/// One wait under one plan. A reload or a warm pool replaces it.
pub(super) struct Wait {
    pub stage: Stage,
    pub decision: Decision,
    pub delivery: Delivery,
    /// One for each target.
    pub upkeep: Vec<Upkeep>,
    /// The targets that were due when the present round began.
    pub prepared: Vec<usize>,
    /// When looks last confirmed the verdict. Each attempt to send resets it to `None`.
    pub confirmed_at: Option<Duration>,
}

/// All that the machine knows. Its methods are in this file, `machine.rs` and `round.rs`.
pub(super) struct State {
    pub now: Duration,
    pub phase: Phase,
    /// When the phase began.
    pub phase_began: Duration,
    pub plan: Rc<RunPlan>,
    /// Whether the plan came from a reload.
    pub is_reloaded: bool,
    /// The deadline counts from here: the start, or the way out of a warm pool.
    pub began: Duration,
    pub stack: DeadlineWatch,
    /// As it was last saved.
    pub checkpoint: Checkpoint,
    pub wait: Wait,
    pub ruling: Option<Ruling>,
    /// The ruling is a FAILURE that no recovery can undo.
    pub is_final: bool,
    /// How often the verdict, and the configuration, have changed after the deadline.
    pub late_verdicts: u32,
    pub late_reloads: u32,
    pub ledger: Ledger,
    pub quorum: QuorumGuard,
    pub config: ConfigWatch,
    pub lifecycle: LifecycleWatch,
    pub shutdown: Question,
    pub last_reading: Question,
    /// Since when a verdict has waited to learn whose the records are.
    pub doubts_records_since: Option<Duration>,
    /// When a target that a broken file has cut out of the plan needs its next heartbeat.
    pub heartbeat_repeat_due: Option<Duration>,
    pub is_stopping: bool,
    /// When a scheduled shutdown is due.
    pub shutdown_at: Option<Duration>,
    /// The process was stopped for a while in this round, so what the round has learnt is stale.
    pub was_paused: bool,
    pub holds_lock: bool,
    /// How many `WriteState` actions have not been answered yet.
    pub writes_due: usize,
    pub is_tagged: bool,
    pub next_progress_log: Duration,
    /// The outcomes of earlier waits.
    pub earlier_signals: Vec<SignalReport>,
    pub warnings: Vec<String>,
    pub rng: fastrand::Rng,
    /// The actions that the current call to `Machine::next` will return.
    pub actions: Vec<Action>,
}

impl Wait {
    /// Also returns the action that starts it.
    pub fn new(
        plan: &RunPlan,
        stage: Stage,
        crashes: u32,
        deadline: Duration,
        now: Duration,
    ) -> (Wait, Action) {
        let is_for_service = stage == Stage::Service;
        let checks = plan.checks.iter().cloned().enumerate();
        let checks = checks.filter(|_| crashes < MAX_CRASHES);
        let (checks, infos): (_, Vec<_>) = checks
            .filter(|(check, _)| match stage {
                Stage::Service => plan.warm_pool_only != Some(*check),
                Stage::EnteringWarmPool => plan.warm_pool_checks.contains(check),
            })
            .unzip();
        let targets = plan.targets.iter().cloned().enumerate();
        let (targets, traits): (_, Vec<_>) = targets
            .filter(|(_, traits)| is_for_service || traits.guards_warm_pool)
            .unzip();
        let wait = Wait {
            stage,
            decision: Decision::new(plan.timing, infos, now, deadline),
            upkeep: traits
                .iter()
                .map(|traits| Upkeep::new(traits.needs_heartbeats && !plan.dry_run, now))
                .collect(),
            delivery: Delivery::new(traits, plan.budget, deadline),
            prepared: Vec::new(),
            confirmed_at: None,
        };
        (
            wait,
            Action::StartWait {
                revision: plan.revision,
                checks,
                targets,
            },
        )
    }
}

impl State {
    pub fn deadline(&self) -> Duration {
        match &self.stack.known {
            Some(stack) if !self.plan.has_own_timeout => stack.at,
            _ => self.began + self.plan.timing.timeout,
        }
    }

    /// The time from the start of the wait to its deadline.
    pub fn timeout(&self) -> Duration {
        self.deadline().saturating_sub(self.began)
    }

    /// The target whose timeout the deadline follows.
    pub fn followed_target(&self) -> Option<usize> {
        let mut targets = self.wait.delivery.open();
        let (target, _) = targets.find(|(_, traits)| traits.has_timeout)?;
        (!self.plan.has_own_timeout).then_some(target)
    }

    pub fn elapsed(&self) -> Duration {
        self.now.saturating_sub(self.began)
    }

    /// Returns true if a target depends on the instance's Auto Scaling state. A dry run ignores
    /// that state, so that it never sits waiting in a warm pool.
    pub fn follows_lifecycle(&self) -> bool {
        !self.plan.dry_run
            && self
                .plan
                .targets
                .iter()
                .any(|target| target.follows_lifecycle)
    }

    /// Moves to a phase. If that ends a round, it releases the lock on the state directory.
    pub fn enter(&mut self, phase: Phase) {
        let ends_round = matches!(
            phase,
            Phase::Waiting | Phase::BackingOff { .. } | Phase::InWarmPool | Phase::Finishing(_)
        );
        if ends_round && std::mem::take(&mut self.holds_lock) {
            self.actions.push(Action::UnlockState);
        }
        (self.phase, self.phase_began) = (phase, self.now);
    }

    pub fn log(&mut self, level: LogLevel, line: impl Into<String>) {
        self.actions.push(Action::Log(level, line.into()));
    }

    /// Adds warnings to the report, each once.
    pub fn warn(&mut self, warnings: impl IntoIterator<Item = String>) {
        for warning in warnings {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
    }

    pub fn write_state(&mut self, changes: Vec<StateChange>) {
        if !changes.is_empty() && !self.plan.dry_run {
            self.writes_due += 1;
            self.actions.push(Action::WriteState(changes));
        }
    }

    pub fn read_state(&mut self, purpose: ReadPurpose) {
        let delivery = &self.wait.delivery;
        self.actions.push(Action::ReadState {
            keys: delivery.keys().cloned().collect(),

            purpose,
        });
    }

    /// Makes FAILURE the verdict for good. `name` and `reason` become a line of the report, unless
    /// the checks themselves have failed.
    pub fn fail_for_good(&mut self, name: &str, reason: String) {
        let was_final = self.is_final;
        self.is_final = true;
        let has_failed = self
            .ruling
            .as_ref()
            .is_some_and(|ruling| ruling.status() == Status::Failure);
        if was_final || has_failed {
            return;
        }
        self.log(LogLevel::Error, format!("not ready: {reason}"));
        let cause = CheckReport {
            name: name.into(),
            advisory: false,
            finding: Finding::broken(reason),
            lasted: Duration::ZERO,
        };
        self.ruling = Some(Ruling {
            verdict: Verdict::NotReady,
            checks: vec![cause],
        });
    }

    /// If an earlier FAILURE may have arrived, the remaining targets get FAILURE too. If no target
    /// remains, the checks run as usual, so that the report shows their current state.
    pub fn follow_earlier_failure(&mut self) {
        let (delivery, ledger) = (&self.wait.delivery, &self.ledger);
        if self.is_final || !delivery.has_unsent_target(ledger) {
            return;
        }
        let mut keys: Vec<_> = delivery.keys().collect();
        // A FAILURE to one resource leaves another free, as in an update of a running instance. But
        // an instance that has failed anywhere is not let through a hook.
        if self.plan.targets.iter().any(|target| target.goes_first) {
            keys.extend(ledger.keys_with_instance_id());
        }
        if let Some(reason) = ledger.final_failure(keys.into_iter()) {
            self.fail_for_good("record", reason);
        }
    }

    /// For how long a verdict waits for a metadata service that fails.
    pub fn longest_outage(&self) -> Duration {
        self.plan
            .budget
            .map_or(LONGEST_OUTAGE, |budget| budget.min(LONGEST_OUTAGE))
    }

    /// The outcomes of all waits. A target that an earlier wait signalled is listed once.
    pub fn signals(&self) -> Vec<SignalReport> {
        let is_repeat = |report: &&SignalReport| {
            report.outcome == Outcome::AlreadySent
                && self
                    .earlier_signals
                    .iter()
                    .any(|earlier| earlier.target == report.target)
        };
        let present = self
            .wait
            .delivery
            .reports()
            .filter(|report| !is_repeat(report));
        self.earlier_signals
            .iter()
            .chain(present)
            .cloned()
            .collect()
    }
}
