//! Snapshot files on this host: the room for them, and the download.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use aws::store::Store;
use base::text::format_bytes;
use futures_util::TryStreamExt;
use host::{blocking, describe, variable};
use tempfile::TempDir;
use tokio::task::spawn_blocking;

use super::ShowProgress;
use super::error::SnapshotError;
use super::hash::HashCheck;
use crate::records::StoredSnapshot;

/// /tmp is often in memory.
const DEFAULT_TEMPORARY_DIRECTORY: &str = "/var/tmp";
const DIRECTORY_PREFIX: &str = "cfn-ready-verify-";
/// The one file that each temporary directory gets first.
pub const FILE_NAME: &str = "snapshot.db";
const WRITE_BYTES: usize = 1024 * 1024;
/// For one write.
const CALL_LIMIT: Duration = Duration::from_secs(30);
/// For a file whose size no record gives. It is well above the largest database that etcd can hold.
const MAX_FILE_BYTES: u64 = 128 << 30;

/// A private directory that is removed when this is dropped.
pub struct Scratch {
    directory: TempDir,
    /// Shows that it is in use.
    _lock: File,
}

impl Scratch {
    /// Fails unless there is this much room.
    pub async fn with_room(needed: u64) -> Result<Scratch, SnapshotError> {
        let (directory, _lock) = temporary_directory(needed).await?;
        Ok(Scratch { directory, _lock })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        self.directory.path()
    }
}

/// The free room on the file system that has this path, or would have it.
pub async fn free_bytes(path: &Path) -> io::Result<u64> {
    blocking::with_path(path, room_at).await
}

fn room_at(path: &Path) -> io::Result<u64> {
    let existing = path.ancestors().find(|path| path.exists());
    let disk = rustix::fs::statvfs(existing.unwrap_or(path))?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

async fn temporary_directory(needed: u64) -> Result<(TempDir, File), SnapshotError> {
    let parent = PathBuf::from(variable("TMPDIR").unwrap_or(DEFAULT_TEMPORARY_DIRECTORY.into()));
    let create = blocking::with_path(&parent, move |parent| {
        remove_abandoned(parent)?;
        let free = room_at(parent)?;
        if free < needed {
            let (needed, free) = (format_bytes(needed), format_bytes(free));
            return Err(io::Error::other(format!(
                "it takes {needed}, and {free} are free"
            )));
        }
        let directory = tempfile::Builder::new()
            .prefix(DIRECTORY_PREFIX)
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir_in(parent)?;
        let lock = File::open(&directory)?;
        lock.lock()?;
        Ok((directory, lock))
    });
    create.await.map_err(|error| {
        let (parent, cause) = (parent.display(), describe(&error));
        SnapshotError::CannotRestore(format!(
            "{parent}: {cause}; set TMPDIR to another directory"
        ))
    })
}

/// Removes the copies that this user's killed runs have left. A directory is locked before it gets one.
fn remove_abandoned(parent: &Path) -> io::Result<()> {
    let user = rustix::process::geteuid().as_raw();
    for entry in std::fs::read_dir(parent)?.flatten() {
        if entry
            .file_name()
            .to_string_lossy()
            .starts_with(DIRECTORY_PREFIX)
            && entry
                .metadata()
                .is_ok_and(|found| found.is_dir() && found.uid() == user)
            && entry.path().join(FILE_NAME).exists()
            && let Ok(directory) = File::open(entry.path())
            && directory.try_lock().is_ok()
        {
            std::fs::remove_dir_all(entry.path())?;
        }
    }
    Ok(())
}

/// Writes an object to a new file, and checks it against its own hash, and its record's if it is
/// a `snapshot` of this store. Returns its size.
pub async fn download(
    store: &Store,
    key: &str,
    snapshot: Option<&StoredSnapshot>,
    path: &Path,
    show: ShowProgress<'_>,
) -> Result<u64, SnapshotError> {
    let damaged = |cause: &str| SnapshotError::Damaged {
        object: store.url().join(key),
        cause: cause.into(),
    };
    let unwritable = |error: io::Error| {
        SnapshotError::CannotRestore(format!("{}: {}", path.display(), describe(&error)))
    };
    let pieces = store.download(key).await?;
    let mut pieces = pieces.ok_or_else(|| match snapshot {
        Some(_) => damaged("it has been deleted"),
        None => SnapshotError::NoSuchFile(store.url().join(key)),
    })?;
    let create =
        |path: &Path| (File::options().write(true).create_new(true).mode(0o600)).open(path);
    let mut file = (blocking::with_path(path, create).await).map_err(unwritable)?;
    let (mut copied, total) = (
        0,
        snapshot.and_then(|it| it.bytes).unwrap_or(MAX_FILE_BYTES),
    );
    let mut hash = HashCheck::new();
    while copied <= total {
        let mut batch = Vec::new();
        while batch.len() < WRITE_BYTES
            && let Some(piece) = pieces.try_next().await?
        {
            batch.extend_from_slice(&piece);
        }
        hash.update(&batch);
        copied += batch.len() as u64;
        show(copied, total);
        let is_last = batch.len() < WRITE_BYTES;
        let write = spawn_blocking(move || file.write_all(&batch).map(|()| file));
        file = (blocking::join_within(CALL_LIMIT, write).await).map_err(unwritable)?;
        if is_last {
            break;
        }
    }
    match (
        hash.finish(),
        snapshot.and_then(|it| it.record.sha256.as_ref()),
    ) {
        (None, _) => Err(damaged("it does not match its SHA-256")),
        (Some(found), Some(recorded)) if found != *recorded => {
            Err(damaged("it is not the file that was saved"))
        }
        _ => Ok(copied),
    }
}
