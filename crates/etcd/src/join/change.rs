//! The changes that `join` makes.

use std::fmt;

use crate::client::grpc::Member;
use crate::client::lock::{LockStage, LockWrite};
use crate::lock::Claim;
use crate::view::JoinRecord;

/// A change to this host or to the cluster.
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
        }
    }
}
