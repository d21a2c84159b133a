//! The value of the cluster-wide lock, as it is stored in etcd.

use std::time::{Duration, SystemTime};

use aws_smithy_types::DateTime;
use aws_smithy_types::date_time::Format;
use base::duration::format_duration;
use base::text::truncate;
use base::versioned;
use serde::{Deserialize, Serialize};

/// The key, unless `lock-key` names another.
pub const DEFAULT_KEY: &str = "/cfn-ready/lock";

/// How far the holder has got. Each step is a conditional write, so it fails if the key was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LockStage {
    /// The holder is checking the gate again, and has been told nothing yet.
    Claimed,
    /// `leave` runs its drain command, and will check the gate once more.
    Draining,
    /// The holder may stop at any moment.
    Granted,
}

/// Who holds the lock.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LockHolder {
    /// The member's id in hex. An instance that is joining has none.
    pub member: Option<String>,
    pub name: String,
    /// The EC2 instance, where it is known.
    pub instance: Option<String>,
    /// The instance's account and region, as `ACCOUNT/REGION`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    /// The peer URL at which a joining instance adds its learner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer_url: Option<String>,
}

impl LockHolder {
    /// The holder's member id, unless it is still joining.
    pub fn member_id(&self) -> Option<u64> {
        u64::from_str_radix(self.member.as_ref()?, 16).ok()
    }

    /// Its name and ids, for a message.
    pub fn label(&self) -> String {
        let ids = self.member.iter().chain(&self.instance);
        let ids: Vec<_> = ids.filter(|id| **id != self.name).cloned().collect();
        let name = truncate(&self.name, 80);
        if ids.is_empty() {
            return name;
        }
        format!("{name} ({})", truncate(&ids.join(", "), 80))
    }
}

/// What the key holds, as one line of JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LockRecord {
    #[serde(flatten)]
    pub holder: LockHolder,
    pub reason: String,
    /// Seconds since 1970, by the holder's clock.
    pub since: i64,
    pub stage: LockStage,
    /// `leave` took it, so being healthy is no reason to free it.
    pub leaving: bool,
    /// `lock` took it. Both may have.
    pub stopping: bool,
    /// A random number by which a process knows its own write after a lost reply.
    pub writer: u32,
}

impl LockRecord {
    /// The value to store in the key.
    pub fn encode(&self) -> Vec<u8> {
        versioned::encode(self).into_bytes()
    }

    /// `None` for anything but this release's format.
    pub fn decode(value: &[u8]) -> Option<LockRecord> {
        let record: LockRecord = versioned::decode(value).ok()?;
        let has_holder = match record.holder.member {
            Some(_) => record.holder.member_id().is_some(),
            None => record.holder.instance.is_some(),
        };
        has_holder.then_some(record)
    }

    /// `now` is in seconds since 1970.
    pub fn age(&self, now: i64) -> Duration {
        Duration::from_secs(now.saturating_sub(self.since).try_into().unwrap_or(0))
    }
}

/// Why a lock no longer counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StaleReason {
    LeftCluster,
    InstanceGone,
    AbandonedClaim,
    HasJoined,
}

impl StaleReason {
    /// Completes "the lock is stale: ...".
    pub fn as_str(self) -> &'static str {
        match self {
            StaleReason::LeftCluster => "its holder has left the cluster",
            StaleReason::InstanceGone => "its holder's instance is gone",
            StaleReason::AbandonedClaim => "its holder never confirmed it",
            StaleReason::HasJoined => "its holder has finished joining",
        }
    }
}

/// The key, as one read found it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeldLock {
    pub revision: i64,
    /// `None` if the value cannot be parsed. Such a lock is held, and never stale.
    pub record: Option<LockRecord>,
    pub stale: Option<StaleReason>,
    /// Why EC2 could not say whether the holder's instance is gone.
    pub ec2_error: Option<String>,
}

impl HeldLock {
    /// Whether the member with this id is the holder.
    pub fn is_held_by(&self, member: u64) -> bool {
        let holder = self.record.as_ref().map(|record| &record.holder);
        holder.and_then(LockHolder::member_id) == Some(member)
    }

    /// Names the holder, its reason, and since when. `now` is in seconds since 1970.
    pub fn describe(&self, now: i64) -> String {
        let Some(record) = &self.record else {
            return "the lock holds a value that this release cannot read, so it counts as held"
                .into();
        };
        let since = DateTime::from_secs(record.since).fmt(Format::DateTime);
        format!(
            "{} has held the lock since {} ({} ago): {}",
            record.holder.label(),
            since.unwrap_or("an unknown time".into()),
            format_duration(record.age(now)),
            truncate(&record.reason, 200)
        )
    }
}

/// A write that takes effect only if the key is still at `revision`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockWrite {
    pub revision: i64,
    /// `None` deletes the key.
    pub record: Option<LockRecord>,
}

impl LockWrite {
    /// Frees this lock, unless it has been written again.
    pub fn delete(lock: &HeldLock) -> LockWrite {
        LockWrite {
            revision: lock.revision,
            record: None,
        }
    }
}

/// Seconds since 1970.
pub fn wall_clock() -> i64 {
    DateTime::from(SystemTime::now()).secs()
}
