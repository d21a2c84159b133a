//! What the store holds beside the snapshots themselves. docs/snapshots.md describes the layout.

use std::collections::BTreeSet;

use aws::history::Timestamp;
use serde::{Deserialize, Serialize};

use super::client::grpc::Member;

/// The directory of the generations' records, `NUMBER.json`.
pub const GENERATIONS: &str = "generations";
/// The directory of the snapshots, `NAME.db`, and of their records, `NAME.json`.
pub const SNAPSHOTS: &str = "snapshots";
/// Holds a directory for each generation, with its instances' reports and notices, and its orders.
pub const RECOVERY: &str = "recovery";
/// An empty object that turns retention off. It is written when two clusters with one id have used the store.
pub const SHARED_MARK: &str = "generations/shared";

/// One life of the cluster. The record is created once, and ties the store to that cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Generation {
    pub generation: u64,
    /// In hex. `None` if the record was written before etcd started. The first snapshot then tells.
    pub cluster_id: Option<String>,
    pub time: Timestamp,
    /// `None` unless `join` or `leave` manages the host that wrote the record.
    pub group: Option<GroupLocation>,
    /// The instances that create or restore the cluster. Empty if it ran before it had a store.
    #[serde(default)]
    pub initial_members: BTreeSet<String>,
    /// The `--restore-from` with which the store's first generation began.
    #[serde(default)]
    pub began_with: Option<String>,
    #[serde(default)]
    pub restored: Option<Restoration>,
}

impl Generation {
    /// The first generation of a store.
    pub fn first(
        cluster_id: Option<String>,
        time: Timestamp,
        group: Option<GroupLocation>,
    ) -> Generation {
        Generation {
            generation: 1,
            cluster_id,
            time,
            group,
            initial_members: BTreeSet::new(),
            began_with: None,
            restored: None,
        }
    }

    /// Whether this generation has taken the place of the cluster with this id, in hex.
    pub fn has_replaced(&self, cluster_id: &str) -> bool {
        (self.restored.iter()).any(|restored| restored.ended_clusters.contains(cluster_id))
    }

    /// Whether this instance may still run a member of an earlier generation.
    pub fn has_old_instance(&self, instance: &str) -> bool {
        (self.restored.iter()).any(|restored| restored.old_instances.contains(instance))
    }
}

/// What a generation was restored from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restoration {
    /// The snapshot's name without its extension. `None` for `--restore-from`.
    pub snapshot: Option<String>,
    /// Every write of this generation has a higher revision.
    pub revision: i64,
    /// The ids, in hex, of all earlier generations.
    pub ended_clusters: BTreeSet<String>,
    /// The instances that existed when the generation before ended.
    pub old_instances: BTreeSet<String>,
}

/// An Auto Scaling group, and where to find it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GroupLocation {
    pub name: String,
    pub region: String,
    pub account: Option<String>,
}

impl GroupLocation {
    /// Whether both are known to be in one account and region.
    pub fn is_beside(&self, other: &GroupLocation) -> bool {
        self.account.is_some() && self.account == other.account && self.region == other.region
    }
}

/// Why a snapshot was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SnapshotReason {
    Scheduled,
    Manual,
    Leave,
    Final,
    Survivor,
}

impl SnapshotReason {
    /// As names and reports show it.
    pub fn as_str(self) -> &'static str {
        match self {
            SnapshotReason::Scheduled => "scheduled",
            SnapshotReason::Manual => "manual",
            SnapshotReason::Leave => "leave",
            SnapshotReason::Final => "final",
            SnapshotReason::Survivor => "survivor",
        }
    }
}

/// A member as a snapshot's record lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordedMember {
    /// In hex.
    pub id: String,
    pub name: String,
    pub peer_urls: Vec<String>,
    pub is_learner: bool,
}

impl From<&Member> for RecordedMember {
    fn from(member: &Member) -> RecordedMember {
        RecordedMember {
            id: format!("{:x}", member.id),
            name: member.name.clone(),
            peer_urls: member.peer_urls.clone(),
            is_learner: member.is_learner,
        }
    }
}

/// What the member that gives a snapshot said just before.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotOrigin {
    /// When it was asked.
    pub time: Timestamp,
    /// In hex.
    pub cluster_id: String,
    /// Its name.
    pub member: String,
    /// The snapshot has at least this revision. 0 if the member did not tell.
    pub revision: i64,
    /// The same for the index in raft's log, which changes of users and leases raise too.
    #[serde(default)]
    pub index: u64,
    /// It served a linearizable read, so the snapshot has every write acknowledged before `time`.
    pub linearizable: bool,
    pub members: Vec<RecordedMember>,
}

impl SnapshotOrigin {
    /// Orders the snapshots of one generation by how much they hold.
    pub fn history(&self) -> (i64, u64) {
        (self.revision, self.index)
    }
}

/// The record of one snapshot. It is written before the upload begins, so that an upload which never
/// ends can be found. The snapshot exists once its file does too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotRecord {
    /// 0 for data that was found on an instance and belongs to no generation of this store.
    pub generation: u64,
    pub reason: SnapshotReason,
    #[serde(flatten)]
    pub origin: SnapshotOrigin,
    /// For a final snapshot, when `leave` found the group being emptied.
    pub emptied: Option<Timestamp>,
    /// Of the whole file. It is filled in before the file becomes visible.
    pub sha256: Option<String>,
    /// The file's size, which is filled in with the hash.
    pub bytes: Option<u64>,
    /// Names the host's lock, if the writer held it.
    pub host_lock: Option<String>,
}

/// A record as it was found in the store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredSnapshot {
    /// The name that the file and the record share, without an extension.
    pub stem: String,
    pub record: SnapshotRecord,
    /// When the record was last written. A running upload writes it again and again.
    pub modified: Timestamp,
    /// The size of the file, or `None` while there is no file.
    pub bytes: Option<u64>,
}

impl StoredSnapshot {
    /// The name of the file.
    pub fn name(&self) -> String {
        format!("{}.db", self.stem)
    }

    /// The file's key in the store.
    pub fn file_key(&self) -> String {
        file_key(&self.stem)
    }

    /// Whether its upload has finished.
    pub fn is_complete(&self) -> bool {
        self.bytes.is_some()
    }

    /// Whether its file no longer has the size that was saved. A listing shows no other damage.
    pub fn has_wrong_size(&self) -> bool {
        (self.bytes.zip(self.record.bytes)).is_some_and(|(found, saved)| found != saved)
    }

    /// Whether its upload has finished, and its file still has the size that was saved.
    pub fn is_intact(&self) -> bool {
        self.is_complete() && !self.has_wrong_size()
    }
}

/// What one instance held while no cluster had quorum.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InstanceReport {
    pub instance: String,
    /// The instance that wrote the report: this one, or one that asked its etcd.
    pub author: String,
    pub time: Timestamp,
    pub group: GroupLocation,
    /// The possible voters that were known to be terminated before `data` was read.
    pub terminated: BTreeSet<String>,
    /// `None` if it held no data.
    pub data: Option<SurvivorData>,
    /// `None` unless its `join` would restore a snapshot.
    pub restorer: Option<RestoreAbility>,
    /// The snapshots that it has found to be damaged, by their names without an extension.
    pub damaged: BTreeSet<String>,
}

/// A member's data, as a report describes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SurvivorData {
    /// In hex. `None` if the data is missing or unreadable.
    pub cluster_id: Option<String>,
    /// The member's own list. Empty if it gave none.
    pub members: Vec<RecordedMember>,
    pub snapshot: SurvivorSnapshot,
}

/// Whether a survivor's data is in the store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SurvivorSnapshot {
    /// The member never had quorum as a voter, or its generation has ended.
    NotNeeded,
    Saving,
    /// Holds the snapshot's name without its extension.
    Saved(String),
    /// Holds the cause.
    Failed(String),
}

/// What an instance has for a restore.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RestoreAbility {
    /// Why it cannot restore at all, or why its last attempt failed.
    pub fault: Option<String>,
    /// Its tool has `--bump-revision`.
    pub can_raise_revision: bool,
    /// On the file system of the data directory.
    pub free_bytes: u64,
}

/// What a person agrees to by confirming a plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanTerms {
    /// The generation that ends.
    pub generation: u64,
    /// Of the chosen snapshot.
    pub cluster_id: String,
    pub revision: i64,
    /// That of the snapshot with the most history, which need not be the chosen one.
    pub highest_revision: i64,
    pub voters: BTreeSet<String>,
    /// The survivors, snapshots and records that may hold more, and cannot be used.
    pub omitted: BTreeSet<String>,
    /// The revision may stay as it is in the snapshot.
    pub keeps_revision: bool,
}

/// A confirmed plan. Of a generation's orders, the last one counts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub time: Timestamp,
    pub token: String,
    /// The snapshot's name without its extension.
    pub snapshot: String,
    pub terms: PlanTerms,
}

pub(crate) fn file_key(stem: &str) -> String {
    format!("{SNAPSHOTS}/{stem}.db")
}

pub(crate) fn record_key(stem: &str) -> String {
    format!("{SNAPSHOTS}/{stem}.json")
}

/// As in `20261231T121733.042Z-manual-1a2b3c4d`. Names sort by time.
pub(crate) fn new_stem(time: Timestamp, reason: SnapshotReason, random: u32) -> String {
    let second = time.to_string().replace(['-', ':', 'Z'], "");
    let (millis, reason) = (time.millis().rem_euclid(1000), reason.as_str());
    format!("{second}.{millis:03}Z-{reason}-{random:08x}")
}

/// Whether `new_stem` could have made this name. No other file is ever read or deleted.
pub(crate) fn is_stem(name: &str) -> bool {
    let parts: Vec<_> = name.split('-').collect();
    let [time, _reason, random] = parts[..] else {
        return false;
    };
    time.replace(|c: char| c.is_ascii_digit(), "0") == "00000000T000000.000Z"
        && random.len() == 8
        && random.chars().all(|c| c.is_ascii_hexdigit())
}
