//! Why a snapshot was not saved, or did not pass.

use std::path::PathBuf;
use std::time::Duration;

use aws::store::{StoreAction, StoreError};
use base::duration::format_duration;
use base::text::truncate;
use base::versioned::DecodeError;
use base::{Finding, State};

use crate::client::EtcdError;
use crate::observe::NoSource;
use crate::rules::snapshot::OtherCluster;

/// No text of these holds anything of a snapshot's content.
#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot use {object}: {cause}")]
    BadRecord { object: String, cause: DecodeError },
    #[error("{store} is not this cluster's store: {cause}. Give each cluster a store of its own")]
    OtherCluster { store: String, cause: OtherCluster },
    #[error(transparent)]
    NoSource(#[from] NoSource),
    #[error("the snapshot from {} broke off: {error}", truncate(.member, 80))]
    Stream { member: String, error: EtcdError },
    #[error("{} gives no snapshot: {error}{}", truncate(.member, 80), root_hint(.error))]
    Refused { member: String, error: EtcdError },
    #[error("the snapshot from {} does not match its SHA-256", truncate(.0, 80))]
    WrongHash(String),
    #[error("another snapshot has been running on this host for over {}", format_duration(*.0))]
    HostBusy(Duration),
    #[error("the upload took longer than the {} that were left for it", format_duration(*.0))]
    OutOfTime(Duration),
    #[error("{0} holds no snapshot")]
    Empty(String),
    #[error("{object} is damaged: {cause}")]
    Damaged { object: String, cause: String },
    /// This host lacks the tool or the room for a restore, or the tool has failed.
    #[error("cannot restore here: {0}")]
    CannotRestore(String),
    #[error("there is no {0}")]
    NoSuchFile(String),
    #[error("cannot copy {}: {cause}", .path.display())]
    CannotCopy { path: PathBuf, cause: String },
}

impl SnapshotError {
    /// The text, for a sentence that has already said that a restore cannot be made.
    pub(crate) fn cause(self) -> String {
        match self {
            SnapshotError::CannotRestore(cause) => cause,
            error => error.to_string(),
        }
    }

    /// A "no" where the snapshot was not saved or is bad, and "could not tell" where we were kept
    /// from finding out.
    pub fn finding(&self) -> Finding {
        let is_unknown = match self {
            SnapshotError::Store(error) => {
                matches!(error.action, StoreAction::List | StoreAction::Read)
            }
            SnapshotError::NoSource(NoSource::NoAnswer { error, .. })
            | SnapshotError::Refused { error, .. } => error.is_access_error(),
            SnapshotError::NoSource(NoSource::NotDiscovered(_))
            | SnapshotError::BadRecord { .. }
            | SnapshotError::CannotRestore(_) => true,
            _ => false,
        };
        let state = if is_unknown {
            State::Unknown
        } else {
            State::Broken
        };
        Finding::new(state, self.to_string())
    }
}

fn root_hint(error: &EtcdError) -> &'static str {
    if error.is_forbidden() {
        "; a snapshot needs etcd's role root"
    } else {
        ""
    }
}
