//! `--verify`: downloads a snapshot, checks it, and has etcd's own tool restore it.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use aws::history::Timestamp;
use aws::store::Store;
use base::duration::format_duration;
use base::text::{format_bytes, truncate};
use futures_util::TryStreamExt;
use host::{blocking, describe, process, variable};
use tempfile::TempDir;
use tokio::process::Command;
use tokio::task::spawn_blocking;

use super::ShowProgress;
use super::catalog::Catalog;
use super::error::SnapshotError;
use super::hash::HashCheck;
use crate::records::StoredSnapshot;
use crate::rules::snapshot::newest;

/// From 3.6 on only the first restores, and before 3.5 only the second exists.
const TOOLS: [&str; 2] = ["etcdutl", "etcdctl"];
/// /tmp is often in memory.
const DEFAULT_TEMPORARY_DIRECTORY: &str = "/var/tmp";
const DIRECTORY_PREFIX: &str = "cfn-ready-verify-";
const FILE_NAME: &str = "snapshot.db";
/// What a restore writes beside the database: etcd allocates each file of its log in advance.
const LOG_BYTES: u64 = 128 * 1024 * 1024;
const WRITE_BYTES: usize = 1024 * 1024;
/// For one write, or for the tool to print its help.
const CALL_LIMIT: Duration = Duration::from_secs(30);
/// The tool shows no progress, so it gets this long, and a second for each MiB.
const RESTORE_LIMIT: Duration = Duration::from_secs(120);

/// Returns the snapshot that has passed, and the tool that has restored it.
pub async fn verify_newest(
    store: &Store,
    catalog: &Catalog,
    tool: Option<&str>,
    show: ShowProgress<'_>,
) -> Result<(StoredSnapshot, String), SnapshotError> {
    let snapshot = newest(&catalog.snapshots, Timestamp::now()).or(catalog.complete().next());
    let snapshot = snapshot.ok_or_else(|| SnapshotError::Empty(store.url().to_string()))?;
    let bytes = snapshot.bytes.unwrap_or_default();
    let (directory, _lock) = temporary_directory(bytes.saturating_mul(2) + LOG_BYTES).await?;
    let file = directory.path().join(FILE_NAME);
    download(store, snapshot, &file, show).await?;

    let tool = find_tool(tool).await?;
    let mut restore = restore_command(&tool);
    (restore.arg(&file).arg("--data-dir")).arg(directory.path().join("data"));
    let limit = RESTORE_LIMIT + Duration::from_secs(bytes >> 20);
    let finished = process::run_command(restore, limit).await;
    let finished = finished.map_err(|error| cannot_run(&tool, &error))?;
    let last_line = truncate(finished.tail.trim().lines().last().unwrap_or_default(), 300);
    let cause = match finished.status {
        Some(status) if !status.success() => format!("has failed ({status}): {last_line}"),
        Some(_) if directory.path().join("data/member/snap/db").is_file() => {
            return Ok((snapshot.clone(), tool));
        }
        Some(_) => "has written no database".into(),
        None => format!("has not ended within {}", format_duration(limit)),
    };
    // The fault may as well be this host's.
    Err(SnapshotError::CannotRestore(format!(
        "{} matches its SHA-256, but {tool} {cause}",
        snapshot.name()
    )))
}

/// A private directory with this much room, which is removed when it is dropped, and the lock
/// that shows it to be in use.
async fn temporary_directory(needed: u64) -> Result<(TempDir, File), SnapshotError> {
    let parent = PathBuf::from(variable("TMPDIR").unwrap_or(DEFAULT_TEMPORARY_DIRECTORY.into()));
    let create = blocking::with_path(&parent, move |parent| {
        remove_abandoned(parent)?;
        let disk = rustix::fs::statvfs(parent)?;
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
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

/// Writes the snapshot to a new file, and checks it against its own hash and its record's.
async fn download(
    store: &Store,
    snapshot: &StoredSnapshot,
    path: &Path,
    show: ShowProgress<'_>,
) -> Result<(), SnapshotError> {
    let unwritable = |error: io::Error| {
        SnapshotError::CannotRestore(format!("{}: {}", path.display(), describe(&error)))
    };
    let pieces = store.download(&snapshot.file_key()).await?;
    let mut pieces = pieces.ok_or_else(|| damaged(store, snapshot, "it has been deleted"))?;
    let create =
        |path: &Path| (File::options().write(true).create_new(true).mode(0o600)).open(path);
    let mut file = (blocking::with_path(path, create).await).map_err(unwritable)?;
    let (mut copied, total) = (0, snapshot.bytes.unwrap_or_default());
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
    match (hash.finish(), &snapshot.record.sha256) {
        (None, _) => Err(damaged(store, snapshot, "it does not match its SHA-256")),
        (Some(found), Some(recorded)) if found != *recorded => Err(damaged(
            store,
            snapshot,
            "it is not the file that was saved",
        )),
        _ => Ok(()),
    }
}

/// The tool that is named, or else the first of etcd's on the PATH.
async fn find_tool(named: Option<&str>) -> Result<String, SnapshotError> {
    for tool in named.map_or(TOOLS.to_vec(), |named| vec![named]) {
        let mut help = restore_command(tool);
        help.arg("--help");
        match process::run_command(help, CALL_LIMIT).await {
            Ok(finished) if finished.tail.contains("--data-dir") => return Ok(tool.into()),
            Err(error) if named.is_some() || error.kind() != ErrorKind::NotFound => {
                return Err(cannot_run(tool, &error));
            }
            _ => {}
        }
    }
    Err(SnapshotError::CannotRestore(match named {
        Some(tool) => format!("{tool} has no command `snapshot restore`"),
        None => "the file matches its SHA-256, but the PATH has no etcdutl, and no etcdctl that \
                 restores; install one, or give --restore-tool"
            .into(),
    }))
}

fn restore_command(tool: &str) -> Command {
    let mut command = Command::new(tool);
    command
        .args(["snapshot", "restore"])
        .env("ETCDCTL_API", "3");
    command
}

fn cannot_run(tool: &str, error: &io::Error) -> SnapshotError {
    SnapshotError::CannotRestore(format!("cannot run {tool}: {}", describe(error)))
}

fn damaged(store: &Store, snapshot: &StoredSnapshot, cause: &str) -> SnapshotError {
    SnapshotError::Damaged {
        object: store.url().join(&snapshot.file_key()),
        cause: cause.into(),
    }
}
