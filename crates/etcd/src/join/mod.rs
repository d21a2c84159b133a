//! `join`: makes this instance a voter of its group's etcd cluster.
//!
//! Each step is chosen from a fresh read of the disk and a fresh poll of the group and the cluster.
//! No step relies on what an earlier process did, so `join` may be killed anywhere.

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
