//! What the delivery knows of a target, whatever its kind. Pure.

use base::RecordKey;

/// How a target behaves. Each kind declares its own, so that no other code needs to match on the
/// kind.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TargetTraits {
    /// The target's name until it is resolved.
    pub name: String,
    /// The target is signalled first. Other targets get no SUCCESS unless this target has accepted
    /// SUCCESS.
    pub goes_first: bool,
    /// The target times out without heartbeats.
    pub needs_heartbeats: bool,
    /// The target may wait for this instance more than once, so an earlier answer stops no new
    /// signal.
    pub may_ask_again: bool,
    /// The target gets no verdict in a warm pool, and no SUCCESS from an instance that is being
    /// terminated.
    pub follows_lifecycle: bool,
    /// The target also waits for an answer on the way into a warm pool.
    pub guards_warm_pool: bool,
    /// The target is a stack's resource, whose timeout can be read.
    pub has_timeout: bool,
    /// The target is signalled even if it was signalled before, since every call of `cfn-signal`
    /// sends.
    pub always_sends: bool,
}

/// A resolved target: its name and the id are known, from the flags, the tags or the metadata.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// For reports and the record.
    pub name: String,
    /// The id that the signal carries.
    pub id: String,
    pub key: RecordKey,
    /// A FAILURE to this target gets the instance terminated at once.
    pub failure_terminates: bool,
}

impl Address {
    /// `identity` tells this target from all others. It may be a presigned URL, so only its hash
    /// is kept. That hash names the record's file, and must never change.
    pub fn new(name: String, id: String, identity: &str) -> Address {
        let hash = ring::digest::digest(
            &ring::digest::SHA256,
            format!("{id}\n{identity}").as_bytes(),
        );
        let key = RecordKey(
            hash.as_ref()
                .iter()
                .take(16)
                .map(|byte| format!("{byte:02x}"))
                .collect(),
        );
        Address {
            name,
            id,
            key,
            failure_terminates: false,
        }
    }
}
