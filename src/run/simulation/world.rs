//! Plays a history on the host: performs the machine's actions as the driver does, on a virtual clock.

use std::collections::BTreeMap;
use std::time::Duration;

use aws::signal::{Address, Ledger};
use base::wait::{Observation, PollResult};
use base::{
    Context, EtcdEvidence, Evidence, Finding, MemberAnswer, QuorumAnswer, State, StateChange,
    Status,
};

use super::aws::AwsModel;
use super::history::{Behaviour, Crash, Files, HORIZON, History, Kind, Quorum, QuorumSource};
use super::plan::plan;
use super::promises::{Observed, PollTaken};
use super::store::Store;
use crate::run::{Action, Checkpoint, Event, Machine, RunPlan, Summary};

pub(super) const POLL_INTERVAL: u64 = 1000;
/// The unit's `RestartSec=`.
pub(super) const RESTART_DELAY: u64 = 1000;
pub(super) const HANG: u64 = 600_000;

pub(super) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(super) enum Due {
    Event(Event),
    /// An event that `StartWait` cancels.
    WaitEvent(Event),
    PollBegins(usize),
    PollEnds {
        check: usize,
        began: u64,
        state: State,
    },
    Quorum {
        sampled: u64,
    },
    Write(Vec<StateChange>),
}

pub(super) struct World<'a> {
    pub history: &'a History,
    pub now: u64,
    pub rng: fastrand::Rng,
    pub observed: Observed,
    pub aws: AwsModel<'a>,
    pub store: Store,
    pub pauses: Vec<(u64, u64)>,
    /// When the unit was started in this boot, and what it keeps for the process after a crash.
    pub unit_started: u64,
    pub checkpoint: Checkpoint,
    pub script_fails_at: Option<u64>,
    /// The rest belongs to the present process.
    pub queue: BTreeMap<(u64, u64), Due>,
    pub queued: u64,
    pub is_state_locked: bool,
    pub wake_at: u64,
    /// The files at each reading that differed from the one before.
    pub revisions: Vec<Files>,
    /// Of the present wait: its checks' places in the history, and its targets.
    pub checks: Vec<usize>,
    pub targets: Vec<Kind>,
}

/// Returns the last process's summary, or the promise that was broken.
pub fn play(history: &History) -> Result<Summary, String> {
    let mut world = World {
        history,
        now: 0,
        rng: fastrand::Rng::with_seed(history.seed),
        observed: Observed::default(),
        aws: AwsModel::new(&history.aws),
        store: Store::new(history.host.disk),
        pauses: history.host.pauses.clone(),
        unit_started: 0,
        checkpoint: Checkpoint::default(),
        script_fails_at: history.host.script_fails_at,
        queue: BTreeMap::new(),
        queued: 0,
        is_state_locked: false,
        wake_at: 0,
        revisions: Vec::new(),
        checks: Vec::new(),
        targets: Vec::new(),
    };
    let summary = world.run_unit(&history.host.crashes)?;
    if !history.host.reboots {
        return Ok(summary);
    }
    world.pass_time_between_processes();
    world.run_unit(&[])
}

impl World<'_> {
    /// As the shipped unit does, it starts `run` again after a crash and only then.
    pub(super) fn run_unit(&mut self, crashes: &[Crash]) -> Result<Summary, String> {
        self.unit_started = self.now;
        self.checkpoint = Checkpoint {
            began: Some(ms(self.now)),
            ..Checkpoint::default()
        };
        self.observed.deadline = self.now + self.history.settings.timeout;
        self.observed.crashes = 0;
        for crash in crashes.iter().map(Some).chain([None]) {
            if let Some(summary) = self.run_process(crash.copied())? {
                return Ok(summary);
            }
            self.checkpoint = self.checkpoint.clone().after_crash();
            self.observed.note_crash();
            self.pass_time_between_processes();
        }
        unreachable!("only a crash ends a process without a summary")
    }

    pub(super) fn pass_time_between_processes(&mut self) {
        // An answer that came just before the end may not have reached the disk.
        self.observed
            .last_own_answer
            .take_if(|(_, since)| *since + 30_000 > self.now && !self.queue.is_empty());
        if self.history.host.damages_records {
            self.store.damage();
        }
        self.now += RESTART_DELAY;
    }

    /// Does what a waiting `cfn-signal -e 1` does first. Like that, it waits for the agent's lock.
    pub(super) fn record_script_failure(&mut self) {
        let is_due = |moment: &mut u64| *moment <= self.now && !self.is_state_locked;
        if !self.history.settings.targets.contains(&Kind::Stack)
            || self.script_fails_at.take_if(is_due).is_none()
        {
            return;
        }
        let writes: Vec<_> = self.queued_writes().cloned().collect();
        if !writes.is_empty() {
            self.script_fails_at = Some(self.now);
            return;
        }
        let mut ledger = Ledger::default();
        ledger.set_instance("i-1".into());
        ledger.load(&self.store.read(writes.iter()));
        let address = Address::new("Stack".into(), "i-1".into(), "Stack");
        self.store
            .write(ledger.begin_attempt(&address, Status::Failure));
        self.observed.has_script_failed = true;
    }

    pub(super) fn queued_writes(&self) -> impl Iterator<Item = &StateChange> {
        self.queue.values().flat_map(|due| match due {
            Due::Write(changes) => &changes[..],
            _ => &[],
        })
    }

    /// Runs until the end, or until the crash.
    pub(super) fn run_process(&mut self, crash: Option<Crash>) -> Result<Option<Summary>, String> {
        let (mut life, killed_at) = match crash {
            Some(Crash::BeforeEffect(count)) => (count, u64::MAX),
            Some(Crash::After(time)) => (usize::MAX, self.now + time),
            None => (usize::MAX, u64::MAX),
        };
        self.is_state_locked = false;
        let (settings, started) = (&self.history.settings, self.now);
        self.queue.clear();
        self.pauses.retain(|(at, _)| *at >= started);
        self.revisions = vec![
            Some(self.history.host.files.at(started))
                .filter(|files| *files != Files::Empty)
                .unwrap_or(Files::Original),
        ];
        self.observed.quorum_evidence = None;
        // The faults, the deadline, a reload or two, and then the budgets of a hook and of the rest.
        let whole_poll = if settings.timeout == 0 { 4 * HANG } else { 0 };
        let limit = started
            + 2 * HORIZON
            + settings.timeout.max(30_000)
            + whole_poll
            + 150_000
            + 2 * settings.budget.unwrap_or(180_000);
        let (mut machine, mut actions) = Machine::start(
            self.plan(0),
            self.checkpoint.clone(),
            self.history.seed,
            ms(started),
        );
        for _ in 0..50_000 {
            for action in actions {
                if matches!(
                    action,
                    Action::WriteState(_)
                        | Action::Send { .. }
                        | Action::WriteTag { .. }
                        | Action::AskQuorum { .. }
                ) {
                    let Some(left) = life.checked_sub(1) else {
                        return Ok(None);
                    };
                    life = left;
                }
                if let Action::Finish(summary) = action {
                    self.observed.judge_report(&summary)?;
                    self.queue.clear();
                    return Ok(Some(*summary));
                }
                self.perform(action)?;
            }
            if let Some((_, _, timeout)) = machine.waiting_for() {
                let timeout = timeout.as_millis() as u64;
                self.observed
                    .judge_deadline(self.history, self.unit_started + timeout)?;
            }
            let event = self.next_event();
            if self.now >= killed_at {
                // The process has not heard this answer, so it counts as still on its way.
                if matches!(event, Event::QuorumAnswered(_)) {
                    self.schedule(0, Due::Event(event));
                }
                return Ok(None);
            }
            self.record_script_failure();
            if let Event::StackRead(reading) = &event {
                self.observed
                    .note_stack(reading, self.history, self.unit_started);
            }
            if self.now > limit && !self.is_stuck_in_pool() {
                return Err(format!("no end after {} s", (self.now - started) / 1000));
            } else if self.now > limit {
                actions = machine.next(Event::Interrupted, ms(self.now));
            } else {
                actions = machine.next(event, ms(self.now));
            }
        }
        Err("the machine spins".into())
    }

    /// The wait in a warm pool has no limit, and only the metadata service can end it.
    pub(super) fn is_stuck_in_pool(&self) -> bool {
        self.history.aws.in_warm_pool_until.is_some()
            && self.history.aws.metadata_fails.at(self.now)
    }

    pub(super) fn plan(&self, revision: usize) -> RunPlan {
        plan(self.history, revision, self.revisions[revision])
    }

    pub(super) fn schedule(&mut self, delay: u64, due: Due) {
        self.queued += 1;
        self.queue.insert((self.now + delay, self.queued), due);
    }

    /// Answers within `longest`, and mostly at once.
    pub(super) fn answer(&mut self, longest: u64, event: Event) {
        let delay = if self.rng.u8(..4) == 0 {
            self.rng.u64(1..=longest)
        } else {
            1
        };
        self.schedule(delay, Due::Event(event));
    }

    pub(super) fn next_event(&mut self) -> Event {
        loop {
            let next = self.queue.keys().next().map_or(u64::MAX, |(at, _)| *at);
            let moment = next.min(self.wake_at).max(self.now);
            if let Some((began, length)) = self.pauses.pop_if(|(at, _)| *at <= moment) {
                self.now = began.max(self.now) + length;
                self.observed.note_pause(self.now - length, self.now);
                continue;
            }
            self.now = moment;
            if next > moment {
                return Event::Tick;
            }
            match self.queue.pop_first().unwrap().1 {
                Due::Event(event) | Due::WaitEvent(event) => return event,
                Due::PollBegins(check) => {
                    self.begin_poll(check);
                    return Event::Polls(vec![Observation::PollBegan {
                        check,
                        at: ms(self.now),
                    }]);
                }
                Due::PollEnds {
                    check,
                    began,
                    state,
                } => return self.end_poll(check, began, state),
                Due::Quorum { sampled } => return Event::QuorumAnswered(self.hear_quorum(sampled)),
                Due::Write(changes) => {
                    return Event::StateWritten {
                        warnings: self.store.write(changes),
                    };
                }
            }
        }
    }

    pub(super) fn begin_poll(&mut self, check: usize) {
        let spec = &self.history.checks[self.checks[check]];
        let (state, takes) = match spec.behaviour.at(self.now) {
            _ if self.observed.files_in_use == Some(Files::Broken) => (State::Broken, 1),
            Behaviour::Ready => (State::Ready, spec.poll_takes),
            Behaviour::Flaps if self.observed.polls[check].len().is_multiple_of(2) => {
                (State::Ready, spec.poll_takes)
            }
            Behaviour::Pending | Behaviour::Flaps => (State::Pending, spec.poll_takes),
            Behaviour::Broken => (State::Broken, spec.poll_takes),
            // With a timeout of 0 only a poll's own limit ends it.
            Behaviour::Hangs => (
                State::Pending,
                if self.history.settings.timeout == 0 {
                    30_000
                } else {
                    HANG
                },
            ),
        };
        self.observed
            .note_running_poll(self.now + takes, self.history);
        self.schedule(
            takes,
            Due::PollEnds {
                check,
                began: self.now,
                state,
            },
        );
    }

    pub(super) fn end_poll(&mut self, check: usize, began: u64, state: State) -> Event {
        self.observed.note_poll(
            check,
            PollTaken {
                began,
                ended: self.now,
                state,
            },
            self.history,
        );
        let mut finding = Finding::new(state, "");
        let member_answers = self
            .history
            .etcd
            .as_ref()
            .is_some_and(|etcd| etcd.at(self.now).quorum_source == QuorumSource::Member);
        if check == 0
            && member_answers
            && let QuorumAnswer::Own(own) = self.hear_quorum(self.now)
        {
            finding.evidence = Evidence::Etcd(Box::new(EtcdEvidence {
                own_answer: Some(own),
                ..EtcdEvidence::default()
            }));
        }
        self.schedule(POLL_INTERVAL, Due::PollBegins(check));
        Event::Polls(vec![Observation::Check {
            check,
            poll: PollResult {
                began: ms(began),
                ended: ms(self.now),
                finding,
            },
        }])
    }

    pub(super) fn hear_quorum(&mut self, sampled: u64) -> QuorumAnswer {
        let Some(etcd) = &self.history.etcd else {
            return QuorumAnswer::NoMember;
        };
        let quorum @ Quorum {
            needs_member,
            quorum_source,
        } = etcd.at(sampled);
        self.observed.note_quorum(sampled, quorum);
        let needed = needs_member.then(String::new);
        let unnamed = String::new;
        match quorum_source {
            QuorumSource::Member => QuorumAnswer::Own(MemberAnswer {
                endpoint: unnamed(),
                cluster_id: unnamed(),
                member_id: unnamed(),
                peers: Vec::new(),
                needed,
            }),
            QuorumSource::Peers => QuorumAnswer::Cluster { needed },
            QuorumSource::RefusingMember => QuorumAnswer::CannotTell(unnamed()),
            QuorumSource::Nobody => QuorumAnswer::NoMember,
        }
    }

    pub(super) fn poll_context(&mut self) {
        let poll = PollResult {
            began: ms(self.now),
            ended: ms(self.now),
            finding: Context::default(),
        };
        self.schedule(
            0,
            Due::WaitEvent(Event::Polls(vec![Observation::Context(poll)])),
        );
    }
}
