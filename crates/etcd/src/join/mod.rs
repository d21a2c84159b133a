//! `join`: makes this instance a voter of its group's etcd cluster.
//!
//! Each step is chosen from a fresh read of the disk and a fresh poll of the group and the cluster.
//! No step relies on what an earlier process did, so `join` may be killed anywhere.
//!
//! Cases that need no operator:
//!
//! | It finds | It does |
//! |---|---|
//! | A member's lock, and a dead member or too few voters | It repairs the cluster without the lock, since none of its steps makes the holder's stop less safe. |
//! | A learner that an earlier instance left at this address | It removes that member at once. |
//! | That the instance is being terminated | It exits 1. If its member may have voted and the data is missing, it first waits 60 s for the data, since the cluster may need that vote. |
//!
//! It does not hold the lock while it waits for other members. At its deadline it frees the lock, and
//! removes its own learner if that has never started and has no write-ahead log, because etcd allows
//! only one learner at a time. If the metadata service is silent for 8 s after a reboot, it warns, and
//! takes a host that has the recorded address for the recorded instance.
//!
//! All initial members work out the same member list and token. Once there is quorum, the cluster state
//! in the environment file becomes `existing`, so that a member that loses its data cannot create the
//! cluster again.

mod change;
mod disk;
mod driver;
mod environment;
mod machine;
mod member;
mod no_quorum;
mod planner;
mod preview;
mod recovery;
mod restore;
pub mod status;

pub use driver::JoinDriver;
#[cfg(test)]
pub(super) use {
    change::{JoinChange, RestoreJob, RestoreSource, SurvivorSave},
    machine::{Join, JoinAction, JoinError, JoinEvent},
};
