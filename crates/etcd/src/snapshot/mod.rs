//! `snapshot`: saves etcd's database in the store, and lists and verifies what is there.

mod catalog;
mod content;
mod copy;
mod error;
mod files;
mod hash;
mod host_lock;
mod save;
mod status;
mod survivor;
mod tool;
mod verify;

pub use catalog::Catalog;
pub(crate) use catalog::{create_generation, latest_generation};
pub use error::SnapshotError;
pub(crate) use files::{download, free_bytes};
pub use save::{SaveOutcome, SaveRequest, Saver};
pub use status::{StoreStatus, examine_store};
pub(crate) use survivor::{OnDisk, save_survivor};
pub(crate) use tool::RestoreTool;
pub use verify::verify_newest;

pub use crate::records::{SnapshotReason, StoredSnapshot};

/// Is given how many bytes have been copied, and how many there are.
pub type ShowProgress<'a> = &'a mut dyn FnMut(u64, u64);
