//! `recover`: says whether and how a cluster that has lost quorum comes back, and orders that.
//! The waiting `join`s carry the order out.

mod command;
mod hints;
mod records;

pub use command::{InstanceRow, RecoverRequest, Recovery, recover};
pub use hints::{examine_restore, explain_lost_quorum};
pub(crate) use records::{RecoveryStore, named_snapshots, write_notice};
