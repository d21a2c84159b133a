//! Replaces this member's data: restores a snapshot beside it, puts that in its place, or moves it aside.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, lchown};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use aws::Aws;
use aws::history::Timestamp;
use aws::store::Store;
use base::text::truncate;
use base::versioned;
use host::files::{read, write_atomically};
use host::{describe, process};
use tokio::task::spawn_blocking;

use super::change::{RestoreJob, RestoreSource};
use crate::data;
use crate::records::Generation;
use crate::snapshot::{RestoreTool, SnapshotError, download};
use crate::spec::JoinSpec;

/// Inside the data directory, which may be a file system of its own. etcd reads only `member` there.
const DIRECTORY: &str = "cfn-ready-restore";
const SNAPSHOT: &str = "snapshot.db";
const RESTORED: &str = "data/member";
/// Written last, so it shows that the restore is whole.
const RECORD: &str = "generation.json";
const MAX_RECORD_BYTES: usize = 256 * 1024;
/// In the state directory, from before etcd is stopped until it has been started again.
const STOPPED_MARK: &str = "etcd-stopped";
/// systemd kills a service after 90 seconds, unless its unit says otherwise.
const SYSTEMCTL_LIMIT: Duration = Duration::from_secs(180);

/// The generation that has been restored in this data directory, and not yet put in place.
pub fn restored_generation(data_dir: &Path) -> Option<Generation> {
    let directory = data_dir.join(DIRECTORY);
    let record = read(&directory.join(RECORD), MAX_RECORD_BYTES).ok()?;
    let generation = versioned::decode(&record).ok();
    generation.filter(|_| directory.join(RESTORED).is_dir())
}

/// Downloads the snapshot and has the tool restore it. A failure leaves nothing behind.
pub async fn restore(
    spec: &JoinSpec,
    store: &Store,
    aws: Rc<Aws>,
    job: &RestoreJob,
) -> Result<(), SnapshotError> {
    let tool = RestoreTool::find(spec.restore_tool.as_deref()).await?;
    let unusable = |error: io::Error| {
        SnapshotError::CannotRestore(format!("{}: {}", spec.data_dir.display(), describe(&error)))
    };
    let _lock = in_data_dir(spec, prepare).await.map_err(unusable)?;
    let directory = spec.data_dir.join(DIRECTORY);
    let result = async {
        let file = directory.join(SNAPSHOT);
        let bytes = match (&job.source, &spec.restore_from) {
            (RestoreSource::Stored(snapshot), _) => {
                download(
                    store,
                    &snapshot.file_key(),
                    Some(snapshot),
                    &file,
                    &mut |_, _| {},
                )
                .await?
            }
            (RestoreSource::Given, Some((url, name))) => {
                download(&Store::new(url, aws), name, None, &file, &mut |_, _| {}).await?
            }
            (RestoreSource::Given, None) => return Ok(()),
        };
        tool.restore((&file, bytes), &directory.join("data"), &arguments(job))
            .await?;
        let generation = job.generation.clone();
        in_data_dir(spec, move |data_dir| seal(data_dir, generation))
            .await
            .map_err(unusable)
    }
    .await;
    if result.is_err() {
        let _ = in_data_dir(spec, |data_dir| {
            fs::remove_dir_all(data_dir.join(DIRECTORY))
        })
        .await;
    }
    result
}

/// A new token gives the cluster a new id, so that the old members and the new refuse each other.
fn arguments(job: &RestoreJob) -> Vec<String> {
    let RestoreJob {
        generation,
        peer_url,
        bump,
        ..
    } = job;
    let name = generation
        .initial_members
        .first()
        .map_or("", String::as_str);
    let mut arguments = vec![
        format!("--name={name}"),
        format!("--initial-cluster={name}={peer_url}"),
        format!("--initial-advertise-peer-urls={peer_url}"),
        format!(
            "--initial-cluster-token=cfn-ready-{:016x}",
            fastrand::u64(..)
        ),
    ];
    if *bump > 0 {
        arguments.extend([format!("--bump-revision={bump}"), "--mark-compacted".into()]);
    }
    arguments
}

/// Gigabytes take longer than other file calls may.
async fn in_data_dir<T: Send + 'static>(
    spec: &JoinSpec,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let data_dir = spec.data_dir.clone();
    spawn_blocking(move || work(&data_dir)).await?
}

/// Makes an empty directory for the restore, and returns the lock that keeps other processes from it.
fn prepare(data_dir: &Path) -> io::Result<File> {
    create_like_parent(data_dir)?;
    remove_unless_in_use(data_dir)?;
    let directory = data_dir.join(DIRECTORY);
    DirBuilder::new().mode(0o700).create(&directory)?;
    let lock = File::open(directory)?;
    lock.try_lock()?;
    Ok(lock)
}

/// etcd runs as the user who owns its data directory, or the directory in which it would create that.
fn create_like_parent(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.exists()) else {
        return Ok(());
    };
    create_like_parent(parent)?;
    DirBuilder::new().mode(0o700).create(path)?;
    let owner = parent.metadata()?;
    give(path, &owner)
}

fn give(path: &Path, owner: &fs::Metadata) -> io::Result<()> {
    let found = path.symlink_metadata()?;
    if found.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| give(&entry?.path(), owner))?;
    }
    // Only root can give files away. Anyone else runs etcd as themselves.
    if found.uid() == 0 && owner.uid() != 0 {
        lchown(path, Some(owner.uid()), Some(owner.gid()))?;
    }
    Ok(())
}

fn seal(data_dir: &Path, generation: Generation) -> io::Result<()> {
    let directory = data_dir.join(DIRECTORY);
    fs::remove_file(directory.join(SNAPSHOT))?;
    let member = directory.join(RESTORED);
    let cluster_id = data::cluster_id(&member);
    let cluster_id = Some(cluster_id.ok_or(io::Error::other("the tool has written no log"))?);
    give(&member, &data_dir.metadata()?)?;
    rustix::fs::syncfs(File::open(&directory)?)?;
    let record = versioned::encode(&Generation {
        cluster_id,
        ..generation
    });
    write_atomically(&directory.join(RECORD), record.as_bytes())
}

fn remove_unless_in_use(data_dir: &Path) -> io::Result<()> {
    let directory = data_dir.join(DIRECTORY);
    let lock = match File::open(&directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        lock => lock?,
    };
    let in_use = |_| io::Error::other("another process is restoring a snapshot here");
    lock.try_lock().map_err(in_use)?;
    fs::remove_dir_all(directory)
}

/// Removes a restore that is whole and was not needed.
pub async fn discard(spec: &JoinSpec) -> io::Result<()> {
    in_data_dir(spec, remove_unless_in_use).await
}

/// Removes what a restore that was killed has left.
pub async fn discard_unfinished(spec: &JoinSpec) {
    let discard = |data_dir: &Path| match restored_generation(data_dir) {
        Some(_) => Ok(()),
        None => remove_unless_in_use(data_dir),
    };
    let _ = in_data_dir(spec, discard).await;
}

/// Makes what was restored this member's data, in one step.
pub async fn install(spec: &JoinSpec) -> io::Result<()> {
    in_data_dir(spec, |data_dir| {
        fs::rename(
            data_dir.join(DIRECTORY).join(RESTORED),
            data_dir.join("member"),
        )?;
        File::open(data_dir)?.sync_all()?;
        remove_unless_in_use(data_dir)
    })
    .await
}

/// Stops etcd, and renames its data. Returns the new place, if there was any data.
pub async fn move_aside(spec: &JoinSpec) -> io::Result<Option<PathBuf>> {
    let mark = spec.state_dir.join(STOPPED_MARK);
    in_data_dir(spec, move |_| write_atomically(&mark, b"")).await?;
    let stopped = systemctl(&["stop", "--", &spec.etcd_unit]).await;
    let time = Timestamp::now().to_string().replace(['-', ':'], "");
    let moved = in_data_dir(spec, move |data_dir| {
        let (member, aside) = (
            data_dir.join("member"),
            data_dir.join(format!("member.{time}")),
        );
        // etcd holds this lock for as long as it runs, whatever has started it.
        let database = File::open(member.join("snap/db")).ok();
        if database.as_ref().is_some_and(|it| it.try_lock().is_err()) {
            return Err(ErrorKind::ResourceBusy.into());
        }
        match fs::rename(member, &aside) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            renamed => renamed
                .and(File::open(data_dir)?.sync_all())
                .map(|()| Some(aside)),
        }
    });
    moved.await.map_err(|error| match error.kind() {
        ErrorKind::ResourceBusy => io::Error::other(format!(
            "etcd still runs{}; stop it, or name its unit with --etcd-unit",
            stopped
                .err()
                .map(|cause| format!(" ({cause})"))
                .unwrap_or_default()
        )),
        _ => error,
    })
}

/// Starts etcd if `move_aside` has stopped it, in this process or an earlier one.
pub async fn start_etcd_again(spec: &JoinSpec) {
    let mark = spec.state_dir.join(STOPPED_MARK);
    let is_marked = host::blocking::with_path(&mark, |mark| Ok(mark.exists())).await;
    if !is_marked.unwrap_or_default() {
        return;
    }
    if let Err(cause) = systemctl(&["start", "--no-block", "--", &spec.etcd_unit]).await {
        tracing::warn!("etcd may start now, but must be started by hand: {cause}");
    }
    let _ = host::blocking::with_path(&mark, |mark| fs::remove_file(mark)).await;
}

async fn systemctl(arguments: &[&str]) -> Result<(), String> {
    let finished = process::run("systemctl", arguments, SYSTEMCTL_LIMIT, 4096).await;
    let finished =
        finished.map_err(|error| format!("cannot run systemctl: {}", describe(&error)))?;
    match finished.status {
        Some(status) if status.success() => Ok(()),
        _ => Err(format!(
            "systemctl: {}",
            truncate(finished.tail.trim(), 200)
        )),
    }
}
