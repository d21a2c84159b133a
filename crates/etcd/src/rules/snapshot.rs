//! Whose store it is, when a snapshot is due, and which snapshots are kept.
//!
//! Each list of snapshots is sorted newest first, and may hold unfinished uploads.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use aws::history::Timestamp;
use base::text::truncate;

use crate::records::{Generation, SnapshotOrigin, StoredSnapshot};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);

/// How often a running upload writes its record again.
pub const UPLOAD_HEARTBEAT: Duration = Duration::from_secs(30);
/// After this long without a heartbeat, an upload no longer keeps another from starting.
const UPLOAD_SILENT: Duration = MINUTE.saturating_mul(2);
/// After this long it is aborted. S3 refuses a host whose clock is wrong by half as much.
const UPLOAD_DEAD: Duration = MINUTE.saturating_mul(30);
/// A snapshot that is dated further ahead comes from a wrong clock, and proves nothing recent.
pub const MAX_CLOCK_LEAD: Duration = MINUTE.saturating_mul(15);
/// The etcd check warns if the newest snapshot is older.
pub const MAX_AGE: Duration = MINUTE.saturating_mul(30);
/// For how long after `leave` has found the group being emptied, later snapshots are final too.
const FINAL_LASTS: Duration = HOUR;
const ALWAYS_KEPT: usize = 3;

/// Why the store is not this cluster's.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum OtherCluster {
    #[error("it belongs to cluster {}, and this is cluster {ours}", truncate(.theirs, 16))]
    Id { theirs: String, ours: String },
    #[error(
        "it has revision {theirs} of a cluster with the same id, and this cluster is only at \
         revision {ours}, so this one is another, or was restored or created anew"
    )]
    Revision { theirs: i64, ours: i64 },
    #[error("this cluster has none of the initial members that the store's record names")]
    InitialMembers,
}

/// The id of the generation's cluster, in hex, once its record or a snapshot has it.
pub fn owner<'a>(
    generation: Option<&'a Generation>,
    snapshots: &'a [StoredSnapshot],
) -> Option<&'a String> {
    let generation = generation?;
    let mut records = snapshots.iter().map(|snapshot| &snapshot.record);
    let of_snapshot = records.find(|record| record.generation == generation.generation);
    (generation.cluster_id.as_ref()).or(of_snapshot.map(|record| &record.origin.cluster_id))
}

/// Refuses a store that holds another cluster's snapshots. `snapshots` must have been listed before
/// `origin` was asked.
///
/// etcd computes a cluster's id from its first peer URLs and its token, so two clusters can have the
/// same. But one cluster's revision never goes back.
pub fn check_owner(
    generation: Option<&Generation>,
    snapshots: &[StoredSnapshot],
    origin: &SnapshotOrigin,
) -> Result<(), OtherCluster> {
    let current = generation.map_or(1, |generation| generation.generation);
    let records = snapshots.iter().map(|snapshot| &snapshot.record);
    let origins = records
        .filter(|record| record.generation >= current)
        .map(|record| &record.origin);
    let mut ids = (generation
        .iter()
        .flat_map(|generation| &generation.cluster_id))
    .chain(origins.clone().map(|stored| &stored.cluster_id));
    if let Some(theirs) = ids.find(|id| **id != origin.cluster_id) {
        return Err(OtherCluster::Id {
            theirs: theirs.clone(),
            ours: origin.cluster_id.clone(),
        });
    }
    if let Some(created) = generation.filter(|_| owner(generation, snapshots).is_none()) {
        let names = origin.members.iter().map(|member| &member.name);
        let mut names = names.chain([&origin.member]);
        if !names.any(|name| created.initial_members.contains(name)) {
            return Err(OtherCluster::InitialMembers);
        }
    }
    match origins.map(|stored| stored.revision).max() {
        Some(theirs) if origin.linearizable && (1..theirs).contains(&origin.revision) => {
            Err(OtherCluster::Revision {
                theirs,
                ours: origin.revision,
            })
        }
        _ => Ok(()),
    }
}

/// The snapshot whose age says how much a loss of the cluster would cost. A member that is cut off
/// gives a valid but old snapshot, so only one that followed a linearizable read counts.
pub fn newest(snapshots: &[StoredSnapshot], now: Timestamp) -> Option<&StoredSnapshot> {
    with_quorum(snapshots, now).find(|snapshot| snapshot.is_intact())
}

/// The snapshots that followed a linearizable read and are not from the future, damaged or not.
pub fn with_quorum(
    snapshots: &[StoredSnapshot],
    now: Timestamp,
) -> impl Iterator<Item = &StoredSnapshot> {
    snapshots.iter().filter(move |snapshot| {
        snapshot.is_complete()
            && snapshot.record.origin.linearizable
            && age(snapshot, now).is_some()
    })
}

/// The snapshot or the running upload that makes another one needless, for `--if-older-than`.
pub fn recent_enough<'a>(
    snapshots: &'a [StoredSnapshot],
    origin: &SnapshotOrigin,
    max_age: Duration,
    now: Timestamp,
) -> Option<&'a StoredSnapshot> {
    snapshots.iter().find(|snapshot| {
        let stored = &snapshot.record.origin;
        // Without quorum, each member saves what it has, but no more often than a cluster does.
        let is_as_good =
            stored.linearizable || (!origin.linearizable && stored.member == origin.member);
        let is_recent = |age| {
            if snapshot.is_complete() {
                age < max_age && snapshot.is_intact()
            } else {
                !max_age.is_zero() && now.since(snapshot.modified) < UPLOAD_SILENT
            }
        };
        stored.cluster_id == origin.cluster_id
            && is_as_good
            && age(snapshot, now).is_some_and(is_recent)
    })
}

/// Whether an upload will never finish. `host_lock` names the lock that the caller holds.
pub fn is_dead_upload(snapshot: &StoredSnapshot, host_lock: Option<&str>, now: Timestamp) -> bool {
    let held_our_lock = host_lock.is_some() && snapshot.record.host_lock.as_deref() == host_lock;
    !snapshot.is_complete() && (held_our_lock || now.since(snapshot.modified) > UPLOAD_DEAD)
}

/// When the group was emptied, if that makes the next snapshot final too. A member that has joined
/// since shows that the cluster lives on.
pub fn emptied(snapshots: &[StoredSnapshot], origin: &SnapshotOrigin) -> Option<Timestamp> {
    snapshots.iter().find_map(|snapshot| {
        let known = &snapshot.record.origin.members;
        let mut members = origin.members.iter();
        let has_none_joined = members.all(|member| known.iter().any(|old| old.id == member.id));
        let emptied = snapshot.record.emptied?;
        (has_none_joined && origin.time.since(emptied) < FINAL_LASTS).then_some(emptied)
    })
}

/// Whether a member that can reach no etcd may go from an emptied group: the last snapshot that had
/// quorum behind it is a final one of this same occasion, and of a cluster that this member was in.
/// `join` names a member after its instance.
pub fn has_final(
    snapshots: &[StoredSnapshot],
    member_id: Option<u64>,
    instance: &str,
    now: Timestamp,
) -> bool {
    let Some(StoredSnapshot { record, .. }) = newest(snapshots, now) else {
        return false;
    };
    let id = member_id.map(|id| format!("{id:x}"));
    let mut members = record.origin.members.iter();
    members.any(|member| Some(&member.id) == id.as_ref() || member.name == instance)
        && (record.emptied).is_some_and(|emptied| now.since(emptied) < FINAL_LASTS)
}

/// The snapshots that retention does not keep. It keeps those that an order or a generation has `named`.
/// A file of the wrong size takes no good one's place, and is left for a person to look at.
pub fn expired<'a>(
    snapshots: &'a [StoredSnapshot],
    named: &[&str],
    now: Timestamp,
) -> Vec<&'a StoredSnapshot> {
    let intact = || snapshots.iter().filter(|snapshot| snapshot.is_intact());
    let linearizable = || intact().filter(|snapshot| snapshot.record.origin.linearizable);
    let mut kept: BTreeSet<&str> = named.iter().copied().collect();

    let latest = intact().take(ALWAYS_KEPT);
    let latest = latest.chain(linearizable().take(ALWAYS_KEPT));
    kept.extend(latest.map(|snapshot| snapshot.stem.as_str()));

    let mut highest = BTreeMap::new();
    for snapshot in intact().rev() {
        let revision = |snapshot: &StoredSnapshot| snapshot.record.origin.revision;
        let best = highest
            .entry(snapshot.record.generation)
            .or_insert(snapshot);
        if revision(snapshot) >= revision(best) {
            *best = snapshot;
        }
    }
    kept.extend(highest.values().map(|snapshot| snapshot.stem.as_str()));

    // Each hour and each day keeps its last snapshot, and prefers one that had quorum behind it.
    for (period, kept_for) in [(HOUR, DAY * 2), (DAY, DAY * 30)] {
        let mut periods = BTreeSet::new();
        for snapshot in linearizable().chain(intact()) {
            let time = snapshot.record.origin.time;
            let number = time.millis().div_euclid(period.as_millis() as i64);
            if periods.insert(number) && now.since(time) <= kept_for {
                kept.insert(&snapshot.stem);
            }
        }
    }
    let is_old = |snapshot: &&StoredSnapshot| now.since(snapshot.record.origin.time) > HOUR;
    intact()
        .filter(|snapshot| is_old(snapshot) && !kept.contains(snapshot.stem.as_str()))
        .collect()
}

/// `None` for a snapshot from the future.
fn age(snapshot: &StoredSnapshot, now: Timestamp) -> Option<Duration> {
    let time = snapshot.record.origin.time;
    (time.since(now) <= MAX_CLOCK_LEAD).then(|| now.since(time))
}
