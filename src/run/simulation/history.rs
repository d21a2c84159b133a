//! Everything that happens to one instance. Times are in milliseconds. Each list of faults shrinks
//! towards being empty, and each choice towards the harmless one.

use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;

/// What is so from each moment on. The first entry holds from the start.
#[derive(Clone, Debug)]
pub struct Timeline<T>(pub T, pub Vec<(u64, T)>);

impl<T: Copy> Timeline<T> {
    pub fn at(&self, moment: u64) -> T {
        let past = self.1.iter().filter(|(since, _)| *since <= moment);
        past.max_by_key(|(since, _)| *since)
            .map_or(self.0, |(_, value)| *value)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Behaviour {
    Ready,
    Pending,
    Broken,
    /// Ready at every other poll.
    Flaps,
    /// A poll does not end for ten minutes.
    Hangs,
}

#[derive(Clone, Debug)]
pub struct Check {
    pub behaviour: Timeline<Behaviour>,
    pub poll_takes: u64,
}

/// Who can say whether quorum needs this member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuorumSource {
    Member,
    Peers,
    /// The member runs, and refuses us.
    RefusingMember,
    /// The member is dead, and no peer answers.
    Nobody,
}

#[derive(Clone, Copy, Debug)]
pub struct Quorum {
    pub needs_member: bool,
    pub quorum_source: QuorumSource,
}

/// What becomes of one request that carries a signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestResult {
    Served,
    ReplyLost,
    RequestLost,
    Unreachable,
    Throttled,
    Unavailable,
    Denied,
    WrongName,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Files {
    Original,
    WithAnotherCheck,
    Broken,
    Empty,
    /// Different at each reading.
    Churning,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Hook,
    Stack,
    Handle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disk {
    Works,
    /// It is full or read-only, so `/run` serves.
    ReadOnly,
    Hangs,
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// Without `has_own_timeout`, this stands for the default.
    pub timeout: u64,
    pub has_own_timeout: bool,
    pub stable_for: u64,
    pub fail_after: Option<u64>,
    pub budget: Option<u64>,
    pub targets: Vec<Kind>,
    pub has_failure_tag: bool,
}

#[derive(Clone, Debug)]
pub struct Aws {
    /// The results of the first requests. Later ones are served, or meet `lasting_result`.
    pub request_results: Vec<RequestResult>,
    pub lasting_result: Option<RequestResult>,
    /// Whether the metadata service fails, for targets and for the lifecycle state alike.
    pub metadata_fails: Timeline<bool>,
    pub metadata_takes: u64,
    pub hook_opens_after: u64,
    pub stack_waits: bool,
    /// When the stack gives up, if the role may read that.
    pub stack_timeout: Option<u64>,
    pub in_warm_pool_until: Option<u64>,
    pub terminated_at: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub enum Crash {
    /// Just before one more than this many actions that have an effect.
    BeforeEffect(usize),
    /// This long after the process has started.
    After(u64),
}

#[derive(Clone, Debug)]
pub struct Host {
    pub files: Timeline<Files>,
    /// When the process is stopped, and for how long.
    pub pauses: Vec<(u64, u64)>,
    /// Each process but the last is killed, and the unit starts the next.
    pub crashes: Vec<Crash>,
    /// Whether the host boots once more after `run` has ended.
    pub reboots: bool,
    /// Whether the records are cut short between two processes.
    pub damages_records: bool,
    /// When a waiting `cfn-signal` records its script's FAILURE.
    pub script_fails_at: Option<u64>,
    pub disk: Disk,
    pub shutdown_at: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct History {
    pub settings: Settings,
    /// The last check is the one that an edit adds. With etcd, the first one is etcd's.
    pub checks: Vec<Check>,
    pub etcd: Option<Timeline<Quorum>>,
    pub aws: Aws,
    pub host: Host,
    /// For the time that each answer takes.
    pub seed: u64,
}

/// The faults fall into this time.
pub const HORIZON: u64 = 24_000;

fn timeline<T: Clone + std::fmt::Debug>(
    first: impl Strategy<Value = T>,
    later: impl Strategy<Value = T>,
    max_changes: usize,
) -> impl Strategy<Value = Timeline<T>> {
    (first, vec((0..HORIZON, later), 0..=max_changes))
        .prop_map(|(first, changes)| Timeline(first, changes))
}

fn check() -> impl Strategy<Value = Check> {
    use Behaviour::*;
    let behaviour = || {
        select(
            &[
                Ready, Ready, Ready, Ready, Ready, Pending, Pending, Broken, Flaps, Hangs,
            ][..],
        )
    };
    (
        timeline(behaviour(), behaviour(), 3),
        select(&[5, 5, 300, 1500, 5000][..]),
    )
        .prop_map(|(behaviour, poll_takes)| Check {
            behaviour,
            poll_takes,
        })
}

fn quorum() -> impl Strategy<Value = Quorum> {
    use QuorumSource::*;
    (
        any::<bool>(),
        select(&[Member, Member, Peers, RefusingMember, Nobody, Nobody][..]),
    )
        .prop_map(|(needs_member, quorum_source)| Quorum {
            needs_member,
            quorum_source,
        })
}

fn settings() -> impl Strategy<Value = Settings> {
    use Kind::*;
    let targets = select(vec![
        vec![Stack],
        vec![Hook, Stack],
        vec![Hook],
        vec![Stack, Handle],
        vec![Hook, Stack, Handle],
    ]);
    (
        select(&[8000, 0, 2000, 15_000][..]),
        select(&[0, 2000, 6000][..]),
        weighted(0.5, 0..6000u64),
        weighted(0.9, 0..15_000u64),
        targets,
        any::<(bool, bool)>(),
    )
        .prop_map(
            |(
                timeout,
                stable_for,
                fail_after,
                budget,
                targets,
                (has_failure_tag, follows_stack),
            )| Settings {
                timeout,
                has_own_timeout: timeout == 0 || !follows_stack,
                stable_for,
                fail_after,
                budget,
                targets,
                has_failure_tag,
            },
        )
}

fn aws() -> impl Strategy<Value = Aws> {
    use RequestResult::*;
    let request_result = || {
        select(
            &[
                Served,
                ReplyLost,
                ReplyLost,
                RequestLost,
                Unreachable,
                Throttled,
                Unavailable,
                Denied,
                WrongName,
            ][..],
        )
    };
    let moment = |odds| weighted(odds, 0..HORIZON);
    let metadata = (
        timeline(prop::bool::weighted(0.1), prop::bool::weighted(0.3), 2),
        select(&[1, 1, 1, 900, 2500][..]),
    );
    (
        vec(request_result(), 0..5),
        weighted(0.05, request_result()),
        metadata,
        moment(0.3),
        (prop::bool::weighted(0.1), weighted(0.8, 16_000..45_000u64)),
        moment(0.15),
        moment(0.05),
    )
        .prop_map(
            |(
                request_results,
                lasting_result,
                (metadata_fails, metadata_takes),
                late_hook,
                (is_scale_out, stack_timeout),
                in_warm_pool_until,
                terminated_at,
            )| Aws {
                request_results,
                lasting_result,
                metadata_fails,
                metadata_takes,
                hook_opens_after: late_hook.unwrap_or(0),
                stack_waits: !is_scale_out,
                stack_timeout,
                in_warm_pool_until,
                terminated_at,
            },
        )
}

fn host() -> impl Strategy<Value = Host> {
    use Files::*;
    let edit = select(
        &[
            Original,
            WithAnotherCheck,
            WithAnotherCheck,
            Broken,
            Empty,
            Churning,
        ][..],
    );
    let edits = weighted(0.4, vec((0..HORIZON, edit), 1..3));
    let disk =
        prop_oneof![8 => Just(Disk::Works), 1 => Just(Disk::ReadOnly), 1 => Just(Disk::Hangs)];
    (
        edits,
        vec((0..HORIZON, 100..20_000u64), 0..2),
        prop_oneof![12 => vec(crash(), 0..3), 1 => vec((0..3000u64).prop_map(Crash::After), 7..10)],
        (prop::bool::weighted(0.2), prop::bool::weighted(0.15)),
        disk,
        (weighted(0.05, 0..HORIZON), weighted(0.08, 0..HORIZON)),
    )
        .prop_map(
            |(
                edits,
                pauses,
                crashes,
                (reboots, damages_records),
                disk,
                (shutdown_at, script_fails_at),
            )| Host {
                files: Timeline(Original, edits.unwrap_or_default()),
                pauses,
                // A disk that hangs remembers nothing, and `/run` nothing across a reboot.
                crashes: if disk == Disk::Hangs {
                    Vec::new()
                } else {
                    crashes
                },
                reboots: reboots && disk == Disk::Works,
                damages_records,
                script_fails_at: script_fails_at.filter(|_| disk != Disk::Hangs),
                disk,
                shutdown_at,
            },
        )
}

fn crash() -> impl Strategy<Value = Crash> {
    prop_oneof![
        (0..8usize).prop_map(Crash::BeforeEffect),
        (0..HORIZON).prop_map(Crash::After)
    ]
}

pub fn history() -> impl Strategy<Value = History> {
    (
        settings(),
        vec(check(), 2..4),
        weighted(0.4, timeline(quorum(), quorum(), 2)),
        aws(),
        host(),
        any::<u64>(),
    )
        .prop_map(|(settings, checks, etcd, aws, host, seed)| History {
            settings,
            checks,
            etcd,
            aws,
            host,
            seed,
        })
}
