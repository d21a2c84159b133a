//! `snapshot`: saves etcd's database in the store, and lists and verifies what is there.

mod catalog;
mod error;
mod hash;
mod host_lock;
mod save;
mod status;
mod verify;

pub use catalog::Catalog;
pub use error::SnapshotError;
pub use save::{SaveOutcome, SaveRequest, Saver};
pub use status::{StoreStatus, examine_store};
pub use verify::verify_newest;

pub use crate::records::{SnapshotReason, StoredSnapshot};

/// Is given how many bytes have been copied, and how many there are.
pub type ShowProgress<'a> = &'a mut dyn FnMut(u64, u64);
