//! The steps of `join` that concern the store: it reports and saves what survives a loss of quorum,
//! restores a snapshot, and gives up the data of a generation that has ended.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use aws::history::Timestamp;
use base::text::truncate;
use base::{Finding, Lifecycle};

use super::change::{JoinChange, RestoreJob, RestoreSource, SurvivorSave};
use super::environment;
use super::planner::JoinStep;
use crate::records::{
    Generation, InstanceReport, Restoration, RestoreAbility, SurvivorData, SurvivorSnapshot,
};
use crate::rules::advice::recover_command;
use crate::rules::own_member::DATA_WAIT;
use crate::rules::recovery::{self as rules, NoPlan, REVISION_GAP};
use crate::rules::survivor::{self, FoundData, MAX_SAVE_TIME};
use crate::spec::JoinSpec;
use crate::view::{DiskState, GroupStatus, JoinRecord, PeerInstance, RecoveryView, StoreView};

/// An election or a restart is over sooner, and needs no snapshot.
const OUTAGE_AFTER: Duration = Duration::from_secs(8);
/// How long a survivor's own `join` is left to report, before others ask its etcd.
const OWN_REPORT_WAIT: Duration = Duration::from_secs(20);
/// How often a report is written again, and a failed snapshot or restore is tried again.
const REPEAT_AFTER: Duration = Duration::from_secs(60);
/// How long each instance leaves a restore to the one before it. Two restores at once would waste
/// time and nothing else: only one of them can write the generation's record.
const RESTORE_TURN: Duration = Duration::from_secs(120);

/// One attempt to save a survivor's data.
struct Attempt {
    /// Changes whenever the data does.
    version: Option<u64>,
    ended: Duration,
    result: SurvivorSnapshot,
}

/// What `join` remembers of one loss of quorum.
#[derive(Default)]
pub struct Outage {
    /// Which generation it is of, and since when.
    began: Option<(u64, Duration)>,
    /// The terminated instances, and since when they have been the same.
    terminated: (BTreeSet<String>, Duration),
    /// By instance.
    attempts: BTreeMap<String, Attempt>,
    may_restore_since: Option<Duration>,
    /// When the last restore failed, and why.
    restore_failure: Option<(Duration, String)>,
    damaged: BTreeSet<String>,
    /// The last report on each survivor that this process has sent, with its generation.
    sent: BTreeMap<String, (u64, InstanceReport)>,
}

/// All that one of these steps is chosen from.
#[derive(Clone, Copy)]
pub struct OutagePoll<'a> {
    pub spec: &'a JoinSpec,
    pub seen: &'a GroupStatus,
    pub store: &'a StoreView,
    pub view: &'a RecoveryView,
    pub own: &'a PeerInstance,
    pub disk: &'a DiskState,
    /// The data on the disk is not this instance's.
    pub is_foreign: bool,
    pub now: Duration,
}

impl Outage {
    /// Takes in what came of `SaveSurvivor`: the snapshot's name, or the cause of the failure.
    pub fn saved(&mut self, save: &SurvivorSave, result: Result<String, String>, now: Duration) {
        let attempt = Attempt {
            version: save.version,
            ended: now,
            result: result.map_or_else(SurvivorSnapshot::Failed, SurvivorSnapshot::Saved),
        };
        self.attempts.insert(save.instance.clone(), attempt);
    }

    /// Takes note of a report that is about to be written.
    pub fn sends(&mut self, generation: u64, report: &InstanceReport) {
        if report.data.is_some() && report.time != Timestamp::default() {
            (self.sent).insert(report.instance.clone(), (generation, report.clone()));
        }
    }

    /// Makes one of the reports on survivors lapse, since they will not be renewed. Each gets one attempt.
    pub fn withdraw(&mut self, latest: Option<&Generation>) -> Option<JoinChange> {
        (self.sent).retain(|_, (number, _)| latest.is_none_or(|it| it.generation == *number));
        let (_, (generation, mut report)) = self.sent.pop_first()?;
        report.time = Timestamp::default();
        Some(JoinChange::WriteReport(generation, report.into()))
    }

    /// Takes in a failed `Restore`.
    pub fn restore_failed(
        &mut self,
        job: &RestoreJob,
        cause: String,
        is_damaged: bool,
        now: Duration,
    ) {
        match &job.source {
            RestoreSource::Stored(snapshot) if is_damaged => {
                self.damaged.insert(snapshot.stem.clone());
            }
            _ => self.restore_failure = Some((now, cause)),
        }
    }

    /// Why this host cannot restore now: its tool or its disk, or a restore that has just failed.
    fn restore_fault(&self, ability: &RestoreAbility, now: Duration) -> Option<String> {
        let failure = (self.restore_failure.clone()).filter(|(at, _)| now < *at + REPEAT_AFTER);
        ability.fault.clone().or(failure.map(|(_, cause)| cause))
    }

    /// The next report or snapshot that is due from this instance, if any.
    pub fn report(&mut self, poll: OutagePoll<'_>) -> Option<JoinChange> {
        let OutagePoll {
            spec,
            seen,
            view,
            own,
            disk,
            now,
            ..
        } = poll;
        let number = view.store.number();
        if self
            .began
            .is_some_and(|(generation, _)| generation != number)
        {
            *self = Outage::default();
        }
        let lasted = now - self.began.get_or_insert((number, now)).1;
        let terminated = view.terminated();
        // What this poll found may be from before a termination that it has only now learnt of.
        let is_current = poll.store.terminated_before.is_superset(&terminated);
        if self.terminated.0 != terminated {
            self.terminated = (terminated, now);
        }
        if !is_current {
            return None;
        }
        let own_data = survivor::own_data(spec, seen, own, disk);
        let may_get_data = disk
            .record
            .as_ref()
            .is_some_and(JoinRecord::has_environment);
        let is_too_early = match &own_data {
            Some(_) => lasted < OUTAGE_AFTER,
            None => may_get_data && now < DATA_WAIT,
        };
        if let Some(change) = (!is_too_early)
            .then(|| self.about(poll, own, own_data))
            .flatten()
        {
            return Some(change);
        }
        let has_waited = lasted.min(now - self.terminated.1) >= OWN_REPORT_WAIT;
        let mut peers = seen.group.iter().filter(|peer| peer.id != own.id);
        peers.find_map(|peer| {
            let report = view.store.reports.get(&peer.id);
            let is_ours = report.is_some_and(|report| report.author == own.id);
            let is_missing = report.is_none_or(|report| !view.is_current(report));
            let data = survivor::data_of_peer(spec, seen, peer)?;
            (is_ours || (is_missing && has_waited)).then(|| self.about(poll, peer, Some(data)))?
        })
    }

    /// The report on one instance, or the snapshot of its data, if either is due.
    fn about(
        &self,
        poll: OutagePoll<'_>,
        instance: &PeerInstance,
        data: Option<FoundData>,
    ) -> Option<JoinChange> {
        let OutagePoll {
            spec,
            view,
            own,
            now,
            ..
        } = poll;
        let (is_own, group) = (instance.id == own.id, poll.store.own_group.clone()?);
        // Only a member that serves has certainly had quorum. Others may be creating the cluster.
        let is_known = |data: &&FoundData| data.is_worth_saving && (is_own || data.index.is_some());
        let known = data.as_ref().filter(is_known);
        if known.is_none() && !view.store.has_data() {
            return None;
        }
        let is_ours = !(is_own && poll.is_foreign);
        if let Some(id) = known
            .filter(|_| is_ours)
            .and_then(|it| it.cluster_id.clone())
            && view.store.generation.is_none()
        {
            let first = Generation::first(Some(id), view.now, Some(group));
            return Some(JoinChange::CreateGeneration(first.into()));
        }
        let stored = view.store.reports.get(&instance.id);
        if stored.is_some_and(|report| is_saved_by_another(view, report, &own.id)) {
            return None;
        }
        let saving = data
            .as_ref()
            .map(|data| self.snapshot(poll, instance, data));
        let (snapshot, save) = saving.unzip();
        let may_restore = is_own && is_ours && stays(poll.seen) && (data.is_none() || spec.watch);
        let ability = &poll.store.ability;
        let earlier = stored.iter().flat_map(|report| &report.damaged);
        let report = InstanceReport {
            instance: instance.id.clone(),
            author: own.id.clone(),
            time: view.now,
            group,
            terminated: poll.store.terminated_before.clone(),
            data: data.zip(snapshot).map(|(data, snapshot)| SurvivorData {
                cluster_id: data.cluster_id,
                members: data.members,
                snapshot,
            }),
            restorer: may_restore.then(|| RestoreAbility {
                fault: self.restore_fault(ability, now),
                ..ability.clone()
            }),
            damaged: earlier.chain(&self.damaged).cloned().collect(),
        };
        if stored.is_none_or(|stored| is_outdated(stored, &report)) {
            return Some(JoinChange::WriteReport(view.store.number(), report.into()));
        }
        save.flatten()
            .map(|save| JoinChange::SaveSurvivor(save.into()))
    }

    /// Whether this data is in the store, and the attempt to make if it is not.
    fn snapshot(
        &self,
        poll: OutagePoll<'_>,
        instance: &PeerInstance,
        data: &FoundData,
    ) -> (SurvivorSnapshot, Option<SurvivorSave>) {
        let (store, is_own) = (&poll.view.store, instance.id == poll.own.id);
        if !data.is_worth_saving || store.has_ended(data.cluster_id.as_ref()) {
            return (SurvivorSnapshot::NotNeeded, None);
        }
        if let Some(saved) = survivor::saved_as(store, &instance.id, data) {
            return (saved, None);
        }
        if !is_own && data.index.is_none() {
            let cause = "its client port does not serve; run `cfn-ready join --watch` on it";
            return (SurvivorSnapshot::Failed(cause.into()), None);
        }
        let save = SurvivorSave {
            instance: instance.id.clone(),
            client_url: data.index.map(|_| poll.spec.client_url(instance)),
            on_disk: is_own.then(|| data.members.clone()),
            version: data.index.or(poll.disk.database_version),
        };
        let attempt = self.attempts.get(&instance.id);
        match attempt.filter(|attempt| attempt.version == save.version) {
            Some(Attempt {
                result: SurvivorSnapshot::Saved(stem),
                ..
            }) if store.snapshot(stem).is_some() && !store.is_damaged(stem) => {
                (SurvivorSnapshot::Saved(stem.clone()), None)
            }
            Some(Attempt {
                result: SurvivorSnapshot::Saved(_),
                ended,
                ..
            }) => {
                let lost = SurvivorSnapshot::Failed("its snapshot is damaged or gone".into());
                (lost, (poll.now >= *ended + REPEAT_AFTER).then_some(save))
            }
            Some(Attempt { result, ended, .. }) => (
                result.clone(),
                (poll.now >= *ended + REPEAT_AFTER).then_some(save),
            ),
            None => (SurvivorSnapshot::Saving, Some(save)),
        }
    }

    /// Restores the snapshot of a plan that may be carried out, or says what that waits for.
    pub fn recover(&mut self, poll: OutagePoll<'_>) -> JoinStep {
        let OutagePoll {
            spec, view, own, ..
        } = poll;
        let plan = match rules::authorized_plan(view, spec.recover) {
            Ok(plan) => plan,
            Err(cause) => {
                self.may_restore_since = None;
                return JoinStep::Wait(waiting(poll, cause));
            }
        };
        let Some(group) = &poll.store.own_group else {
            return JoinStep::Wait(Finding::unknown("this instance's account is unknown"));
        };
        let job = RestoreJob {
            generation: rules::next_generation(view, &plan, &own.id, group),
            source: RestoreSource::Stored(plan.snapshot.into()),
            peer_url: spec.own_peer_url(own),
            bump: plan.bump,
        };
        self.restore(poll, &plan.restorers, job)
    }

    /// `--restore-from`, where these instances would have created an empty cluster.
    pub fn begin_with_snapshot(&mut self, poll: OutagePoll<'_>, instances: &[String]) -> JoinStep {
        let OutagePoll {
            spec,
            store,
            own,
            now,
            ..
        } = poll;
        if let Some(cause) = self.restore_fault(&store.ability, now) {
            return JoinStep::Wait(Finding::broken(format!("--restore-from: {cause}")));
        }
        let bump = REVISION_GAP * i64::from(store.ability.can_raise_revision);
        let generation = Generation {
            initial_members: [own.id.clone()].into(),
            began_with: spec.restore_source(),
            restored: Some(Restoration {
                revision: bump,
                ..Restoration::default()
            }),
            ..Generation::first(None, poll.view.now, store.own_group.clone())
        };
        let job = RestoreJob {
            source: RestoreSource::Given,
            generation,
            peer_url: spec.own_peer_url(own),
            bump,
        };
        self.restore(poll, instances, job)
    }

    /// The restore is finished before the generation's record is written, so one that fails changes nothing.
    fn restore(&mut self, poll: OutagePoll<'_>, restorers: &[String], job: RestoreJob) -> JoinStep {
        let waited = poll.now - *self.may_restore_since.get_or_insert(poll.now);
        let identity = |it: &Generation| {
            let source = it.restored.clone().map(|it| (it.snapshot, it.revision));
            (
                it.generation,
                it.initial_members.clone(),
                it.began_with.clone(),
                source,
            )
        };
        let is_the_same = |done: &&Generation| identity(done) == identity(&job.generation);
        if let Some(done) =
            (poll.disk.restored.as_ref().filter(is_the_same)).filter(|_| stays(poll.seen))
        {
            let cluster_id = done.cluster_id.clone();
            let generation = Generation {
                cluster_id,
                ..job.generation
            };
            return JoinStep::Apply(JoinChange::CreateGeneration(generation.into()));
        }
        let turn = restorers.iter().position(|id| *id == poll.own.id);
        if turn.is_some_and(|turn| waited >= RESTORE_TURN * turn as u32) {
            return JoinStep::Apply(JoinChange::Restore(job.into()));
        }
        let first = restorers
            .first()
            .map_or("an empty instance", String::as_str);
        let reason = format!("no cluster has quorum; waiting for {first} to restore a snapshot");
        JoinStep::Wait(Finding::pending(reason))
    }
}

/// An instance that has had its notice begins no generation, since `leave` may have let it go already.
fn stays(seen: &GroupStatus) -> bool {
    !matches!(seen.lifecycle, Lifecycle::Terminated | Lifecycle::WarmPool)
}

fn is_saved_by_another(view: &RecoveryView, report: &InstanceReport, own: &str) -> bool {
    let is_saving = |data: &SurvivorData| data.snapshot == SurvivorSnapshot::Saving;
    report.data.as_ref().is_some_and(is_saving)
        && report.author != own
        && !view.terminated().contains(&report.author)
        && view.now.since(report.time) < MAX_SAVE_TIME
}

/// The free room changes all the time, and so is renewed only with the rest.
fn is_outdated(stored: &InstanceReport, current: &InstanceReport) -> bool {
    let comparable = |report: &InstanceReport| InstanceReport {
        time: Timestamp::default(),
        restorer: (report.restorer.clone()).map(|it| RestoreAbility {
            free_bytes: 0,
            ..it
        }),
        ..report.clone()
    };
    comparable(stored) != comparable(current) || current.time.since(stored.time) >= REPEAT_AFTER
}

fn waiting(poll: OutagePoll<'_>, cause: NoPlan) -> Finding {
    let (store, terminated) = (&poll.view.store, poll.view.terminated());
    let is_unsaved = |it: &&Generation| {
        it.restored.is_some()
            && store
                .snapshots
                .iter()
                .all(|s| s.record.generation != it.generation)
    };
    let restorers = store.generation.iter().filter(is_unsaved);
    let restorer =
        (restorers.flat_map(|it| &it.initial_members)).find(|id| !terminated.contains(*id));
    let cause = if store.has_data() {
        cause
    } else {
        NoPlan::NoSnapshot
    };
    let mut finding = Finding::pending(match restorer {
        Some(id) => format!(
            "{} has restored the cluster, and does not serve yet",
            truncate(id, 80)
        ),
        None => format!("no cluster has quorum, and {cause}"),
    });
    let listed = store.listed_instances();
    let gone = terminated
        .iter()
        .filter(|id| listed.contains(id) && !store.was_removed(id));
    finding.details = gone.map(|id| format!("{id} is terminated")).collect();
    finding.details.extend(cause.details());
    finding.then_run(recover_command(poll.spec.store.as_ref()))
}

/// The step that the store's latest generation asks of this disk, if any. With `may_stop_etcd`, the
/// data of a generation that has ended is moved aside.
pub fn follow_generation(
    spec: &JoinSpec,
    seen: &GroupStatus,
    disk: &DiskState,
    may_stop_etcd: bool,
    has_let_etcd_start: bool,
) -> Option<JoinChange> {
    let (latest, own) = seen.generation().zip(seen.own())?;
    let record = |environment| JoinRecord {
        instance: own.id.clone(),
        peer_url: spec.own_peer_url(own),
        environment,
        is_voter: false,
    };
    let move_aside = || JoinChange::MoveDataAside(record(String::new()));
    if may_stop_etcd && survivor::has_ended(seen, disk) {
        return Some(move_aside());
    }
    let restored = (disk.restored.as_ref()).filter(|it| it.generation <= latest.generation)?;
    if restored.cluster_id != latest.cluster_id || !latest.initial_members.contains(&own.id) {
        return Some(JoinChange::DiscardRestored);
    }
    match (disk.has_data, &disk.cluster_id) {
        _ if !stays(seen) => None,
        (true, Some(_)) => None,
        // An etcd that is trying to start as a learner of the old cluster must stop first.
        (true, None) => Some(move_aside()),
        (false, _) if has_let_etcd_start => Some(move_aside()),
        (false, _) => {
            let environment = environment::for_restored_member(spec, own);
            Some(JoinChange::InstallRestored(record(environment)))
        }
    }
}
