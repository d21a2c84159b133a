//! What the store holds beside the snapshots themselves. docs/snapshots.md describes the layout.

use aws::history::Timestamp;
use serde::{Deserialize, Serialize};

use super::client::grpc::Member;

/// The directory of the generations' records, `NUMBER.json`.
pub const GENERATIONS: &str = "generations";
/// The directory of the snapshots, `NAME.db`, and of their records, `NAME.json`.
pub const SNAPSHOTS: &str = "snapshots";
/// An empty object that turns retention off. It is written when two clusters with one id have used the store.
pub const SHARED_MARK: &str = "generations/shared";

/// One life of the cluster. The record is created once, and ties the store to that cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Generation {
    pub generation: u64,
    /// In hex.
    pub cluster_id: String,
    pub time: Timestamp,
    /// `None` unless `join` or `leave` manages the host that wrote the record.
    pub group: Option<GroupLocation>,
}

/// An Auto Scaling group, and where to find it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupLocation {
    pub name: String,
    pub region: String,
    pub account: Option<String>,
}

/// Why a snapshot was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SnapshotReason {
    Scheduled,
    Manual,
    Leave,
    Final,
}

impl SnapshotReason {
    /// As names and reports show it.
    pub fn as_str(self) -> &'static str {
        match self {
            SnapshotReason::Scheduled => "scheduled",
            SnapshotReason::Manual => "manual",
            SnapshotReason::Leave => "leave",
            SnapshotReason::Final => "final",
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
    /// It served a linearizable read, so the snapshot has every write acknowledged before `time`.
    pub linearizable: bool,
    pub members: Vec<RecordedMember>,
}

/// The record of one snapshot. It is written before the upload begins, so that an upload which never
/// ends can be found. The snapshot exists once its file does too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotRecord {
    pub generation: u64,
    pub reason: SnapshotReason,
    #[serde(flatten)]
    pub origin: SnapshotOrigin,
    /// For a final snapshot, when `leave` found the group being emptied.
    pub emptied: Option<Timestamp>,
    /// Of the whole file. It is filled in before the file becomes visible.
    pub sha256: Option<String>,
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
