//! The changes that `join` makes.

use std::fmt;

use crate::client::grpc::Member;
use crate::client::lock::{LockStage, LockWrite};
use crate::lock::Claim;
use crate::records::{Generation, InstanceReport, RecordedMember, StoredSnapshot};
use crate::view::JoinRecord;

/// A change to this host, to the cluster or to the store.
#[derive(Clone, Debug, PartialEq)]
pub enum JoinChange {
    /// Stores the record, and then writes its environment file.
    WriteEnvironment(JoinRecord),
    /// Stores the record alone.
    SaveRecord(JoinRecord),
    /// Tells systemd that the environment file is this instance's.
    LetEtcdStart,
    DeleteEnvironment,
    WriteLock(LockWrite),
    /// Removes the member. Holds the reason too.
    Remove(Member, &'static str),
    /// Adds this instance as a learner. Holds its peer URL.
    AddLearner(String),
    Promote(u64),
    /// Writes the record unless its generation has one. The next poll shows whose record stands.
    CreateGeneration(Box<Generation>),
    /// With the number of the generation that it is about.
    WriteReport(u64, Box<InstanceReport>),
    SaveSurvivor(Box<SurvivorSave>),
    /// Restores a snapshot beside the data, where etcd does not look.
    Restore(Box<RestoreJob>),
    /// Stores the record, and then makes what was restored this member's data.
    InstallRestored(JoinRecord),
    DiscardRestored,
    /// Stores the record, deletes the environment file, stops etcd and renames its data.
    MoveDataAside(JoinRecord),
}

/// Where a survivor's data can be had.
#[derive(Clone, Debug, PartialEq)]
pub struct SurvivorSave {
    pub instance: String,
    /// If its client port serves.
    pub client_url: Option<String>,
    /// Its member list, if the data is on this host's disk.
    pub on_disk: Option<Vec<RecordedMember>>,
    /// Changes whenever the data does.
    pub version: Option<u64>,
}

/// One restore.
#[derive(Clone, Debug, PartialEq)]
pub struct RestoreJob {
    pub source: RestoreSource,
    /// The generation that it would begin, without the cluster's id.
    pub generation: Generation,
    pub peer_url: String,
    /// By how much the revision is raised.
    pub bump: i64,
}

/// The snapshot to restore.
#[derive(Clone, Debug, PartialEq)]
pub enum RestoreSource {
    Stored(Box<StoredSnapshot>),
    /// `--restore-from`.
    Given,
}

impl fmt::Display for JoinChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WriteEnvironment(_) => f.write_str("write the environment file"),
            Self::SaveRecord(record) if record.is_voter => {
                f.write_str("record that this member is a voter")
            }
            Self::SaveRecord(_) => f.write_str("record that this instance is joining"),
            Self::LetEtcdStart => f.write_str("let etcd start"),
            Self::DeleteEnvironment => f.write_str("delete the environment file"),
            Self::WriteLock(write) => f.write_str(match Claim::during(write) {
                Claim::Writing(LockStage::Claimed) => "claim the lock",
                Claim::Writing(_) => "take the lock",
                _ => "free the lock",
            }),
            Self::Remove(member, why) => write!(f, "remove member {}, {why}", member.label()),
            Self::AddLearner(url) => write!(f, "add this instance as a learner at {url}"),
            Self::Promote(id) => write!(f, "promote learner {id:x} to a voter"),
            Self::CreateGeneration(it) => {
                write!(f, "record generation {} in the store", it.generation)
            }
            Self::WriteReport(_, it) => write!(f, "report what data {} holds", it.instance),
            Self::SaveSurvivor(it) => write!(f, "save the data of {}", it.instance),
            Self::Restore(job) => match &job.source {
                RestoreSource::Stored(snapshot) => write!(f, "restore {}", snapshot.name()),
                RestoreSource::Given => f.write_str("restore the snapshot of --restore-from"),
            },
            Self::InstallRestored(_) => f.write_str("make the restored data this member's"),
            Self::DiscardRestored => f.write_str("discard a restore that was not needed"),
            Self::MoveDataAside(_) => f.write_str("stop etcd and move its data aside"),
        }
    }
}
