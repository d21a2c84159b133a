//! How everyone takes the lock: claim the key, poll again, and confirm the claim.
//!
//! Each write is conditional on the key's revision. So a confirmation proves that nobody else has
//! held the lock since the claim, and it makes every deletion fail that is still on its way.

use crate::client::lock::{HeldLock, LockHolder, LockRecord, LockStage, LockWrite};
use crate::client::{ABSENT, TxnOutcome};
use crate::rules::lock::LockPurpose;

/// Who asks for the lock, and why.
#[derive(Clone, Debug)]
pub struct LockRequest {
    pub purpose: LockPurpose,
    pub reason: String,
    /// The instance that the member runs on, if that is known.
    pub instance: Option<String>,
    /// See [`LockHolder`].
    pub location: Option<String>,
    pub peer_url: Option<String>,
    /// A random number for this process.
    pub writer: u32,
}

impl LockRequest {
    /// The first write, which replaces a lock that is free or stale. `member` is this host's
    /// member's id and name, unless it is still joining.
    pub(crate) fn claim(
        &self,
        member: Option<(u64, &str)>,
        stale: Option<&HeldLock>,
        clock: i64,
    ) -> LockWrite {
        let instance = self.instance.as_deref().unwrap_or_default();
        let record = LockRecord {
            holder: LockHolder {
                member: member.map(|(id, _)| format!("{id:x}")),
                name: member.map_or(instance, |(_, name)| name).into(),
                instance: self.instance.clone(),
                location: self.location.clone(),
                peer_url: self.peer_url.clone(),
            },
            reason: self.reason.clone(),
            since: clock,
            stage: LockStage::Claimed,
            leaving: matches!(self.purpose, LockPurpose::Leave | LockPurpose::Remove),
            stopping: self.purpose == LockPurpose::Stop,
            writer: self.writer,
        };
        LockWrite {
            revision: stale.map_or(ABSENT, |lock| lock.revision),
            record: Some(record),
        }
    }

    /// The second write, which takes this host's `own` lock to the `goal`. What an earlier process
    /// on this host was granted stays in the record.
    pub(crate) fn confirm(
        &self,
        member: Option<(u64, &str)>,
        own: &HeldLock,
        goal: LockStage,
        clock: i64,
    ) -> LockWrite {
        let mut write = self.claim(member, Some(own), clock);
        if let (Some(record), Some(earlier)) = (&mut write.record, &own.record) {
            record.stage = earlier.stage.max(goal);
            if earlier.stage > LockStage::Claimed {
                record.leaving |= earlier.leaving;
                record.stopping |= earlier.stopping;
            }
        }
        write
    }
}

/// What one process knows of its own hold on the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// The key is not ours, or the last write got no reply.
    NotHeld,
    Writing(LockStage),
    Deleting,
    /// The key was ours at this revision before the current poll began.
    Held {
        revision: i64,
    },
}

impl Claim {
    /// The state while this write is under way.
    pub fn during(write: &LockWrite) -> Claim {
        write
            .record
            .as_ref()
            .map_or(Claim::Deleting, |record| Claim::Writing(record.stage))
    }

    /// The state after the reply to the write that is under way, if one came.
    pub fn after(self, reply: Option<TxnOutcome>) -> Claim {
        match (self, reply) {
            (Claim::Writing(_), Some(TxnOutcome::Done(revision))) => Claim::Held { revision },
            _ => Claim::NotHeld,
        }
    }

    /// Whether the key has been ours, unchanged, for all of the poll that found this `own` lock.
    pub fn covers(self, own: &HeldLock) -> bool {
        self == Claim::Held {
            revision: own.revision,
        }
    }
}
