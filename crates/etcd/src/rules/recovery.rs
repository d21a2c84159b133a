//! Which snapshot a recovery restores, on which instance, and whether it needs a person's order.

use std::collections::BTreeSet;
use std::time::Duration;

use base::duration::format_duration;
use base::text::{format_bytes, hex, truncate};
use ring::digest::{SHA256, digest};

use super::instance::is_gone;
use super::proof::{Obstacle, obstacles};
use crate::records::{
    Generation, GroupLocation, Order, PlanTerms, Restoration, RestoreAbility, SnapshotReason,
    StoredSnapshot, SurvivorSnapshot,
};
use crate::spec::RecoveryPolicy;
use crate::view::{RecoveryView, StoreContents};

/// More writes than a cluster takes between two snapshots. etcd's guide suggests the same.
pub const REVISION_GAP: i64 = 1_000_000_000;
/// What a person must know of a restore that leaves the revision as it is.
pub const RESTART_CLIENTS: &str = "the restore tool cannot raise the revision, so restart every \
    kube-apiserver, and any other client that watches etcd, once the cluster is back";
/// What a restore writes beside the database: etcd allocates each file of its log in advance.
const LOG_BYTES: u64 = 128 * 1024 * 1024;

/// A restore for which there is proof.
#[derive(Clone, Debug, PartialEq)]
pub struct RecoveryPlan {
    pub snapshot: StoredSnapshot,
    pub terms: PlanTerms,
    /// Stands for the terms, and for the orders that have been given so far.
    pub token: String,
    /// A line on each of the terms' omissions.
    pub omissions: Vec<String>,
    /// The instances that can carry it out, in the order in which they try.
    pub restorers: Vec<String>,
    /// By how much the revision is raised.
    pub bump: i64,
}

/// Why there is no plan.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoPlan {
    #[error("the store has no record of a cluster")]
    NoRecord,
    #[error(
        "the store has the record of a cluster, but no snapshot that can be used. If that cluster \
         is gone, as after a failed creation, give the group a store with a new prefix"
    )]
    NoSnapshot,
    #[error(
        "the store has snapshots of generation {0}, but its record `generations/{0}.json` is missing; put that back"
    )]
    MissingRecord(u64),
    #[error("the store has no snapshot {}", truncate(.0, 80))]
    NoSuchSnapshot(String),
    #[error("nothing is restored while the old cluster may still have quorum")]
    NoProof(Vec<Obstacle>),
    #[error("the data of {} is being saved", truncate(.0, 80))]
    Saving(String),
    /// With a line on each instance.
    #[error("no waiting instance can restore the snapshot")]
    NoRestorer(Vec<String>),
    #[error("a restore needs an order, because {0}")]
    NeedsOrder(String),
}

impl NoPlan {
    /// The lines that follow the reason in a report.
    pub fn details(&self) -> Vec<String> {
        match self {
            NoPlan::NoProof(obstacles) => (obstacles.iter())
                .map(|Obstacle { name, cause }| format!("{name} {cause}"))
                .collect(),
            NoPlan::NoRestorer(lines) => lines.clone(),
            _ => Vec::new(),
        }
    }
}

/// The room that it takes to restore a snapshot of this size: the file, the database and the log.
pub fn room_to_restore(bytes: u64) -> u64 {
    bytes.saturating_mul(2).saturating_add(LOG_BYTES)
}

/// Why a host cannot restore a snapshot of this size, if it cannot.
pub fn inability(ability: &RestoreAbility, bytes: u64) -> Option<String> {
    let needed = room_to_restore(bytes);
    ability.fault.clone().or_else(|| {
        (ability.free_bytes < needed).then(|| {
            let (needed, free) = (format_bytes(needed), format_bytes(ability.free_bytes));
            format!("a restore takes {needed} in the data directory, and {free} are free")
        })
    })
}

impl StoreContents {
    /// Whether this snapshot's size shows it to be damaged, or an instance has found it to be.
    pub fn is_damaged(&self, stem: &str) -> bool {
        (self.snapshot(stem)).is_some_and(StoredSnapshot::has_wrong_size)
            || (self.reports.values()).any(|report| report.damaged.contains(stem))
    }

    /// The snapshot of this name, with or without its extension, if its upload has finished.
    pub fn snapshot(&self, name: &str) -> Option<&StoredSnapshot> {
        let stem = name.strip_suffix(".db").unwrap_or(name);
        (self.snapshots.iter()).find(|snapshot| snapshot.is_complete() && snapshot.stem == stem)
    }

    /// The snapshots of the last generation that has any, by how much history they hold. A restored
    /// generation that has none yet is known to hold only what it was restored from.
    fn by_history(&self) -> Vec<&StoredSnapshot> {
        let complete = || self.snapshots.iter().filter(|it| it.is_complete());
        let of = |number| complete().filter(move |it| it.record.generation == number);
        let restored = self.generation.iter().flat_map(|it| &it.restored);
        let source = restored.filter_map(|it| self.snapshot(it.snapshot.as_ref()?));
        let mut snapshots: Vec<_> = of(self.number()).collect();
        snapshots.sort_by_key(|StoredSnapshot { record, .. }| {
            let is_final = record.reason == SnapshotReason::Final;
            std::cmp::Reverse((record.origin.history(), is_final, record.origin.time))
        });
        snapshots.extend(source);
        snapshots
    }

    /// The snapshot that a recovery uses unless it is told otherwise.
    pub fn best_snapshot(&self) -> Option<&StoredSnapshot> {
        (self.by_history().into_iter()).find(|snapshot| !self.is_damaged(&snapshot.stem))
    }
}

/// The plan for the snapshot that is `wanted`, or else for the one with the most history.
pub fn plan(view: &RecoveryView, wanted: Option<&str>) -> Result<RecoveryPlan, NoPlan> {
    let store = &view.store;
    let latest = store.generation.as_ref().ok_or(NoPlan::NoRecord)?;
    let newest = store.snapshots.iter().map(|it| it.record.generation).max();
    if let Some(number) = newest.filter(|number| *number > latest.generation) {
        return Err(NoPlan::MissingRecord(number));
    }
    let named = |name: &str| {
        store
            .snapshot(name)
            .ok_or(NoPlan::NoSuchSnapshot(name.into()))
    };
    let wanted = wanted.map(named).transpose()?;
    let obstacles = obstacles(view);
    if !obstacles.is_empty() {
        return Err(NoPlan::NoProof(obstacles));
    }
    let best = store.best_snapshot();
    let mut omissions = omissions(view, best)?;
    let snapshot = wanted.or(best).ok_or(NoPlan::NoSnapshot)?;
    omissions.retain(|(name, _)| *name != snapshot.name());
    let (omitted, omissions) = omissions.into_iter().unzip();
    let (restorers, keeps_revision) = restorers(view, snapshot)?;

    let origin = &snapshot.record.origin;
    let lists = store.survivors().flat_map(|(_, data)| &data.members);
    let voters = lists.chain(&origin.members).filter(|it| !it.is_learner);
    let terms = PlanTerms {
        generation: latest.generation,
        cluster_id: origin.cluster_id.clone(),
        revision: origin.revision,
        highest_revision: best.map_or(0, |best| best.record.origin.revision),
        voters: voters.map(|voter| voter.name.clone()).collect(),
        omitted,
        keeps_revision,
    };
    let revisions = store.snapshots.iter().map(|it| it.record.origin.revision);
    let began_at = latest.restored.iter().map(|restored| restored.revision);
    let highest = revisions.chain(began_at).max().unwrap_or_default();
    let text = serde_json::to_vec(&(&terms, store.orders)).unwrap_or_default();
    let hash = digest(&SHA256, &text);
    Ok(RecoveryPlan {
        snapshot: snapshot.clone(),
        token: hex(hash.as_ref().iter().take(6)),
        terms,
        omissions,
        restorers,
        bump: if keeps_revision {
            0
        } else {
            (highest.saturating_sub(origin.revision)).saturating_add(REVISION_GAP)
        },
    })
}

/// What may hold more than the `best` snapshot and cannot be used: its name, and a line on it.
fn omissions(
    view: &RecoveryView,
    best: Option<&StoredSnapshot>,
) -> Result<Vec<(String, String)>, NoPlan> {
    let store = &view.store;
    let terminated = view.terminated();
    let mut found = Vec::new();
    for (id, data) in store
        .survivors()
        .filter(|(id, _)| !terminated.contains(*id))
    {
        let cause = match &data.snapshot {
            SurvivorSnapshot::Saving => return Err(NoPlan::Saving(id.clone())),
            SurvivorSnapshot::Failed(cause) => truncate(cause, 400),
            SurvivorSnapshot::Saved(stem) if store.snapshot(stem).is_none() => {
                "its snapshot has been deleted".into()
            }
            SurvivorSnapshot::Saved(_) | SurvivorSnapshot::NotNeeded => continue,
        };
        found.push((
            id.clone(),
            format!("the data of {id} is not saved: {cause}"),
        ));
    }
    let revision = |snapshot: &StoredSnapshot| snapshot.record.origin.revision;
    let history = |it: &StoredSnapshot| (it.record.generation, it.record.origin.history());
    let holds_more = |snapshot| Some(history(snapshot)) > best.map(history);
    for snapshot in store.by_history() {
        if store.is_damaged(&snapshot.stem) && holds_more(snapshot) {
            let (name, revision) = (snapshot.name(), revision(snapshot));
            found.push((
                name.clone(),
                format!("{name}, at revision {revision}, is damaged"),
            ));
        }
    }
    // The hash is recorded once the whole file has been sent.
    for snapshot in store.snapshots.iter().filter(|it| !it.is_complete()) {
        let (name, record) = (snapshot.name(), &snapshot.record);
        if record.sha256.is_some() && record.generation == store.number() && holds_more(snapshot) {
            found.push((
                name.clone(),
                format!("{name}, at revision {}, is missing", revision(snapshot)),
            ));
        }
    }
    let began = store.generation.as_ref().map(|latest| latest.time);
    for snapshot in store.snapshots.iter().filter(|it| it.is_complete()) {
        let (name, record) = (snapshot.name(), &snapshot.record);
        if record.generation == 0 && Some(record.origin.time) > began {
            let member = truncate(&record.origin.member, 80);
            found.push((
                name.clone(),
                format!("{name} holds other data, which was found on {member}"),
            ));
        }
    }
    found.extend(store.warnings.iter().map(|it| (it.clone(), it.clone())));
    Ok(found)
}

/// The instances that can restore this snapshot, and whether they would leave its revision as it is.
/// A survivor comes last, since it must first move its data aside.
fn restorers(
    view: &RecoveryView,
    snapshot: &StoredSnapshot,
) -> Result<(Vec<String>, bool), NoPlan> {
    let (mut able, mut unable) = (Vec::new(), Vec::new());
    for (id, instance) in view.instances.iter().flatten() {
        let is_in_service = instance.is_active && !is_gone(&instance.status);
        let report = view.store.reports.get(id).filter(|_| is_in_service);
        let Some((report, ability)) = report.and_then(|it| Some((it, it.restorer.as_ref()?)))
        else {
            continue;
        };
        match inability(ability, snapshot.bytes.unwrap_or_default()) {
            Some(cause) => unable.push(format!("{id}: {}", truncate(&cause, 400))),
            None => able.push((!ability.can_raise_revision, report.data.is_some(), id)),
        }
    }
    if able.is_empty() && !unable.is_empty() {
        return Err(NoPlan::NoRestorer(unable));
    }
    able.sort();
    let keeps_revision = able.first().is_some_and(|(keeps, ..)| *keeps);
    able.retain(|(keeps, ..)| *keeps == keeps_revision);
    let ids = able.into_iter().map(|(.., id)| id.clone()).collect();
    Ok((ids, keeps_revision))
}

/// The plan that an order stands for, unless something has changed that its author has not agreed to.
pub fn ordered_plan(view: &RecoveryView, order: &Order) -> Result<RecoveryPlan, NoPlan> {
    let plan = plan(view, Some(&order.snapshot));
    let stale = || NoPlan::NeedsOrder("the plan has changed since the last order".into());
    let plan = match plan {
        Err(NoPlan::NoSuchSnapshot(_)) => return Err(stale()),
        plan => plan?,
    };
    let (now, agreed) = (&plan.terms, &order.terms);
    let holds = now.generation == agreed.generation
        && now.highest_revision == agreed.highest_revision
        && now.voters == agreed.voters
        && now.omitted.is_subset(&agreed.omitted)
        && (agreed.keeps_revision || !now.keeps_revision)
        && !view.store.is_damaged(&order.snapshot);
    holds.then_some(plan).ok_or_else(stale)
}

/// The plan that `join` may carry out. Once a person has given an order, only an order counts.
pub fn authorized_plan(
    view: &RecoveryView,
    policy: RecoveryPolicy,
) -> Result<RecoveryPlan, NoPlan> {
    if let Some(order) = &view.store.order {
        return ordered_plan(view, order);
    }
    let plan = plan(view, None)?;
    let cause = match (policy, plan.omissions.first()) {
        _ if view.store.orders > 0 => Some("the last order cannot be read".into()),
        (RecoveryPolicy::Never, _) => Some("--recover is `never`".into()),
        (_, Some(omission)) => Some(omission.clone()),
        _ if plan.terms.keeps_revision => {
            Some("the restore tool is too old to raise the revision".into())
        }
        (RecoveryPolicy::Always, _) => None,
        (RecoveryPolicy::Planned, _) => why_unplanned(view, &plan.snapshot),
    };
    cause.map_or(Ok(plan), |cause| Err(NoPlan::NeedsOrder(cause)))
}

/// Why the cluster may have taken writes after this snapshot that nobody meant to give up.
fn why_unplanned(view: &RecoveryView, snapshot: &StoredSnapshot) -> Option<String> {
    let (store, record) = (&view.store, &snapshot.record);
    if record.reason != SnapshotReason::Final || record.generation != store.number() {
        return Some("the cluster did not end with a final snapshot".into());
    }
    // A member that was cut off may have an old list, and a copy of a database has none.
    let records = store.snapshots.iter().map(|it| &it.record);
    let current = records.filter(|it| it.generation == record.generation && it.origin.linearizable);
    let last = current
        .clone()
        .find(|it| it.origin.time <= record.origin.time);
    let members = [record]
        .into_iter()
        .chain(last)
        .flat_map(|it| &it.origin.members);
    let voters: BTreeSet<_> = members
        .filter(|it| !it.is_learner)
        .map(|it| it.name.clone())
        .collect();
    if voters.is_empty() {
        return Some("the final snapshot lists no voters".into());
    }
    if let Some(voter) = voters.difference(&store.noticed).next() {
        return Some(format!("{} ended without notice", truncate(voter, 80)));
    }
    let later = current.filter(|it| it.origin.time > record.origin.time);
    let listed = later.flat_map(|it| &it.origin.members).map(|it| &it.name);
    let reported = store
        .reports
        .values()
        .filter(|it| it.time > record.origin.time);
    let survivors = reported
        .filter(|it| it.data.is_some())
        .map(|it| &it.instance);
    // An instance that held no data once those voters were gone had no cluster to join.
    let found_no_cluster = |id: &String| {
        let report = store.reports.get(id);
        report.is_some_and(|it| it.data.is_none() && it.terminated.is_superset(&voters))
    };
    let launched = view.instances.iter().flatten().filter(|(id, instance)| {
        is_gone(&instance.status)
            && instance.launched > Some(record.origin.time)
            && !found_no_cluster(id)
    });
    let mut since = listed.chain(survivors).chain(launched.map(|(id, _)| id));
    let is_new = |id: &&String| !store.noticed.contains(*id) && !id.is_empty();
    let joined = truncate(since.find(is_new)?, 80);
    Some(format!("{joined} may have joined after the final snapshot"))
}

/// What the plan gives up, as a line for the person who confirms it.
pub fn loss(view: &RecoveryView, plan: &RecoveryPlan) -> String {
    let (record, terms) = (&plan.snapshot.record, &plan.terms);
    let age = Duration::from_secs(view.now.since(record.origin.time).as_secs());
    let since = format!("{}, {} ago", record.origin.time, format_duration(age));
    if record.generation != terms.generation || terms.revision < terms.highest_revision {
        return format!(
            "would lose all that the cluster has held since {since}, whether or not another snapshot has it"
        );
    }
    match record.reason {
        SnapshotReason::Final => {
            "would lose only what was written after the group's last notice".into()
        }
        _ if !record.origin.linearizable => format!(
            "would lose only writes that had not reached {} when it lost quorum, and the last \
             100 ms of writes if its etcd was killed",
            truncate(&record.origin.member, 80)
        ),
        _ => format!("would lose every write since {since}"),
    }
}

/// The record of the generation that `instance` would begin by this plan. It lacks the cluster's id.
pub fn next_generation(
    view: &RecoveryView,
    plan: &RecoveryPlan,
    instance: &str,
    group: &GroupLocation,
) -> Generation {
    let store = &view.store;
    let terminated = view.terminated();
    let existing = (store.reports.iter()).filter(|(id, _)| !terminated.contains(*id));
    // An instance may remember any earlier cluster, even after it has moved its data aside.
    let earlier = store.generation.iter().flat_map(|it| &it.restored);
    let clusters = earlier.flat_map(|restored| &restored.ended_clusters);
    Generation {
        generation: store.number() + 1,
        cluster_id: None,
        time: view.now,
        group: Some(group.clone()),
        initial_members: [instance.into()].into(),
        began_with: (store.generation.as_ref()).and_then(|it| it.began_with.clone()),
        restored: Some(Restoration {
            snapshot: Some(plan.snapshot.stem.clone()),
            revision: plan.terms.revision.saturating_add(plan.bump),
            ended_clusters: clusters.chain(store.cluster_id()).cloned().collect(),
            old_instances: existing.map(|(id, _)| id.clone()).collect(),
        }),
    }
}
