//! `recover`: says whether and how a cluster that has lost quorum comes back, and orders that.
//! The waiting `join`s carry the order out.
//!
//! 1. Reports. While no cluster has quorum, each instance's `join` writes to the store what data it
//!    holds, and its member's own list of voters. A waiting `join` does so for a survivor that does
//!    not.
//! 2. Survivors are saved, as snapshots with the reason `survivor`. Without quorum no member accepts a
//!    password, so such a member's own `join` copies its database.
//! 3. Proof. The possible voters are the members in any snapshot's or survivor's list, and every
//!    instance that the group has had since the last snapshot with quorum. A survivor's report counts
//!    for five minutes, and until a snapshot or its own `join` shows quorum again. An instance that EC2
//!    no longer lists counts as terminated if it is known to have been in that group.
//! 4. The order. Its token stands for the generation, the chosen revision, the old voters, the warnings
//!    and the orders so far. The chosen snapshot is the latest generation's with the highest revision,
//!    and then the longest log.
//! 5. The restore runs in `cfn-ready-restore` in the data directory, where etcd does not look. Empty
//!    instances go first, by their ids, two minutes apart, and then survivors. Only a finished restore
//!    writes the next generation's record, which is created only if it is absent, so one instance wins.
//!    If that instance is then lost, there is a new plan.
//! 6. Joining. The new cluster has a new id, so it and the old members refuse each other. A survivor
//!    stops etcd's unit, moves its data aside and joins as a learner. One that is being terminated is
//!    let go.

mod command;
mod hints;
mod records;

pub use command::{InstanceRow, RecoverRequest, Recovery, recover};
pub use hints::{examine_restore, explain_lost_quorum};
pub(crate) use records::{RecoveryStore, named_snapshots, write_notice};
