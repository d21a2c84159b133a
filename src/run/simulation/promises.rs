//! The promises of `run`, held against what really happened. Nothing here looks into the machine.

use std::collections::BTreeMap;

use base::{Outcome, State, Status};

use super::history::{Behaviour, Files, History, Kind, Quorum, QuorumSource};
use crate::run::{StackReading, Summary};

/// A pause that is longer than this is a gap, and starts a window again.
const MAX_UNSEEN_PAUSE: u64 = 3000;
/// What a last check has read may be this old at the signal: the slowest answer, a write to a disk
/// that hangs, and a pause that is too short to notice.
const STALENESS: u64 = 3000 + 3000 + MAX_UNSEEN_PAUSE + 1000;
/// The manual promises a FAILURE after this many crashes.
const MAX_CRASHES: u32 = 8;
/// A hook's result or a signal. The key is the `Kind`.
pub type Effects = BTreeMap<usize, Status>;

#[derive(Clone, Copy)]
pub struct PollTaken {
    pub began: u64,
    pub ended: u64,
    pub state: State,
}

/// What the world has seen.
#[derive(Default)]
pub struct Observed {
    /// The polls of the present wait at each of its checks.
    pub polls: Vec<Vec<PollTaken>>,
    /// The files that the present wait was made from.
    pub files_in_use: Option<Files>,
    /// When the last pause that counts as a gap ended.
    pub last_gap: u64,
    /// When the last of the polls that have begun will end.
    pub last_running_poll_ends: u64,
    /// When the deadline is. A warm pool puts it off.
    pub deadline: u64,
    /// How often the agent has crashed in this boot.
    pub crashes: u32,
    /// In this boot or the last, it crashed often enough to fail.
    pub has_crashed_repeatedly: bool,
    /// A waiting `cfn-signal` has recorded a FAILURE for the stack.
    pub has_script_failed: bool,
    /// Something that may end a wait with FAILURE has been seen.
    pub has_grounds_for_failure: bool,
    pub failure_may_have_arrived: bool,
    pub effects: Effects,
    /// When quorum was last checked, and its state then.
    pub quorum_evidence: Option<(u64, Quorum)>,
    /// Whether quorum needed the member at its last answer, and since when the member has answered
    /// so.
    pub last_own_answer: Option<(bool, u64)>,
}

fn ensure(holds: bool, promise: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(promise.into()) }
}

impl Observed {
    pub fn note_pause(&mut self, began: u64, ended: u64) {
        if ended - began > MAX_UNSEEN_PAUSE {
            self.last_gap = ended;
        }
    }

    pub fn note_crash(&mut self) {
        self.crashes += 1;
        self.has_crashed_repeatedly |= self.crashes >= MAX_CRASHES;
    }

    pub fn note_stack(&mut self, reading: &StackReading, history: &History, unit_started: u64) {
        self.deadline = match (reading, history.aws.stack_timeout) {
            (StackReading::InProgress(_), Some(timeout)) => (timeout - 15_000).max(unit_started),
            (StackReading::Unreadable(_), _) => return,
            _ => unit_started + history.settings.timeout,
        };
        // What has been seen so far may be late by the new deadline.
        let is_late = |poll: &PollTaken| poll.ended >= self.deadline && poll.state != State::Ready;
        self.has_grounds_for_failure |= self.polls.iter().flatten().any(is_late)
            || self.last_running_poll_ends >= self.deadline + 10_000;
    }

    /// Judges the deadline that `run` shows while it waits. No crash or reload may move it.
    pub fn judge_deadline(&self, history: &History, shown: u64) -> Result<(), String> {
        // A reply that a pause has held up is taken for a fresh one.
        let is_exact = history.aws.in_warm_pool_until.is_none() && history.host.pauses.is_empty();
        ensure(
            !is_exact || shown == self.deadline,
            &format!(
                "the deadline is at {shown}, and should be at {}",
                self.deadline
            ),
        )
    }

    pub fn note_poll(&mut self, check: usize, poll: PollTaken, history: &History) {
        let settings = &history.settings;
        let earlier = self.polls[check].last();
        let opens_late = poll.state == State::Ready
            && settings.stable_for > 0
            && earlier.is_some_and(|last| last.state != State::Ready);
        let is_late = poll.began >= self.deadline && (poll.state != State::Ready || opens_late);
        self.has_grounds_for_failure |=
            is_late || (poll.state == State::Broken && settings.fail_after.is_some());
        self.polls[check].push(poll);
    }

    /// A poll that runs ten seconds past the deadline counts as not ready.
    pub fn note_running_poll(&mut self, ends: u64, history: &History) {
        self.last_running_poll_ends = self.last_running_poll_ends.max(ends);
        self.has_grounds_for_failure |=
            history.settings.timeout > 0 && ends >= self.deadline + 10_000;
    }

    pub fn note_quorum(&mut self, sampled: u64, quorum: Quorum) {
        self.quorum_evidence = Some((sampled, quorum));
        if quorum.quorum_source == QuorumSource::Member
            && self
                .last_own_answer
                .is_none_or(|(needed, _)| needed != quorum.needs_member)
        {
            self.last_own_answer = Some((quorum.needs_member, sampled));
        }
    }

    /// Judges a request at the moment when it is made.
    pub fn judge_signal(
        &self,
        history: &History,
        kind: Kind,
        status: Status,
        now: u64,
    ) -> Result<(), String> {
        let long_ago = now.saturating_sub(STALENESS);
        ensure(
            history
                .host
                .shutdown_at
                .is_none_or(|began| began > long_ago),
            "a signal went while the system was stopping",
        )?;
        match status {
            Status::Failure => self.judge_failure(history, now),
            Status::Success => {
                ensure(
                    !self.failure_may_have_arrived,
                    "SUCCESS followed a FAILURE that may have arrived",
                )?;
                ensure(
                    !self.has_script_failed || kind == Kind::Handle,
                    "SUCCESS followed the FAILURE of a waiting cfn-signal",
                )?;
                ensure(self.crashes < MAX_CRASHES, "SUCCESS after repeated crashes")?;
                if self.polls.is_empty() {
                    let was_in_pool = history
                        .aws
                        .in_warm_pool_until
                        .is_some_and(|until| until > long_ago);
                    return ensure(
                        kind == Kind::Hook && was_in_pool,
                        "an unchecked SUCCESS went, but not into a warm pool",
                    );
                }
                self.judge_success(history, now)?;
                self.judge_lifecycle(history, kind, now)
            }
        }
    }

    fn judge_success(&self, history: &History, now: u64) -> Result<(), String> {
        for polls in &self.polls {
            let counts =
                |poll: &&PollTaken| poll.state == State::Ready && poll.began >= self.last_gap;
            let streak: Vec<_> = polls.iter().rev().take_while(counts).collect();
            let (Some(last), Some(first)) = (streak.first(), streak.last()) else {
                return Err("SUCCESS without a fresh poll that found the check ready".into());
            };
            ensure(
                last.began.saturating_sub(first.ended) >= history.settings.stable_for,
                "SUCCESS without a full observed window",
            )?;
        }
        let files = &history.host.files;
        let mut recent = files
            .1
            .iter()
            .map(|(since, _)| *since)
            .filter(|since| (now.saturating_sub(STALENESS)..=now).contains(since));
        let fits = |moment| {
            Some(files.at(moment)) == self.files_in_use || files.at(moment) == Files::Empty
        };
        ensure(
            self.files_in_use != Some(Files::Broken),
            "SUCCESS from a file that does not load",
        )?;
        ensure(
            fits(now.saturating_sub(STALENESS)) || recent.any(fits),
            "SUCCESS under a configuration that was out of date",
        )
    }

    fn judge_lifecycle(&self, history: &History, kind: Kind, now: u64) -> Result<(), String> {
        let aws = &history.aws;
        let hook_is_open = history.settings.targets.contains(&Kind::Hook)
            && !self.effects.contains_key(&(Kind::Hook as usize));
        ensure(
            kind == Kind::Hook || !hook_is_open,
            "SUCCESS went while the launch hook was still to be answered",
        )?;
        // After 30 s, or the budget, without the metadata service, a verdict goes with a warning.
        if now
            >= history
                .settings
                .budget
                .map_or(30_000, |budget| budget.min(30_000))
            && (aws.metadata_fails.0 || aws.metadata_fails.1.iter().any(|(_, fails)| *fails))
        {
            return Ok(());
        }
        ensure(
            aws.terminated_at
                .is_none_or(|since| since + STALENESS > now),
            "SUCCESS from an instance that is being terminated",
        )?;
        ensure(
            aws.in_warm_pool_until.is_none_or(|until| until <= now) || aws.terminated_at.is_some(),
            "SUCCESS from inside a warm pool",
        )
    }

    fn judge_failure(&self, history: &History, now: u64) -> Result<(), String> {
        let edits = &history.host.files.1;
        let has_bad_files = edits.iter().any(|(since, files)| {
            *since <= now && matches!(files, Files::Broken | Files::Churning)
        });
        let has_other_cause =
            has_bad_files || self.has_script_failed || self.has_crashed_repeatedly;
        ensure(
            self.has_grounds_for_failure || has_other_cause,
            "FAILURE without a fresh poll that found a check failing",
        )?;
        let is_always_ready = |check: &super::history::Check| {
            check.behaviour.0 == Behaviour::Ready
                && check
                    .behaviour
                    .1
                    .iter()
                    .all(|(_, behaviour)| *behaviour == Behaviour::Ready)
        };
        ensure(
            has_other_cause || !history.checks.iter().all(is_always_ready),
            "FAILURE although every check was ready throughout",
        )?;
        if history.etcd.is_none() {
            return Ok(());
        }
        let (sampled, quorum) = self
            .quorum_evidence
            .ok_or("FAILURE without asking about quorum")?;
        ensure(
            sampled >= self.last_gap && sampled + 5000 + STALENESS >= now,
            "FAILURE on old evidence about quorum",
        )?;
        let may_be_needed = match quorum.quorum_source {
            QuorumSource::Member | QuorumSource::Peers => quorum.needs_member,
            QuorumSource::RefusingMember => true,
            QuorumSource::Nobody => self.last_own_answer.is_some_and(|(needed, _)| needed),
        };
        ensure(!may_be_needed, "FAILURE while quorum may need this member")
    }

    pub fn judge_report(&self, summary: &Summary) -> Result<(), String> {
        for signal in summary
            .report
            .signals
            .iter()
            .filter(|signal| signal.status == Status::Success)
        {
            let kind = [Kind::Hook, Kind::Stack, Kind::Handle]
                .into_iter()
                .find(|kind| format!("{kind:?}") == signal.target)
                .unwrap();
            if signal.outcome == Outcome::Accepted && signal.detail != "into the warm pool" {
                let effect = self.effects.get(&(kind as usize));
                ensure(
                    effect != Some(&Status::Failure),
                    "the report claims a SUCCESS where a FAILURE counted",
                )?;
            }
        }
        Ok(())
    }
}
