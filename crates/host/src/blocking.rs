//! File system calls that may never return, as on a dead network mount. Each runs on a thread,
//! under a time limit.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::time::Duration;

/// For one read or write of a small file.
pub const FILE_LIMIT: Duration = Duration::from_secs(5);

/// The paths of calls that outlasted their limit. An entry lives as long as its call does.
static STUCK: Mutex<Vec<Weak<PathBuf>>> = Mutex::new(Vec::new());

fn no_answer() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "its file system does not answer")
}

fn is_stuck(path: &Path) -> bool {
    let Ok(mut stuck) = STUCK.lock() else {
        return false;
    };
    stuck.retain(|entry| entry.strong_count() > 0);
    stuck
        .iter()
        .filter_map(Weak::upgrade)
        .any(|entry| *entry == path)
}

/// Runs `work` on `path`. While an earlier call on that path still hangs, this fails at once, so
/// that repeated polls do not pile up threads.
pub async fn with_path<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    if is_stuck(path) {
        return Err(no_answer());
    }
    let path = Arc::new(path.to_owned());
    let entry = Arc::downgrade(&path);
    let call = tokio::task::spawn_blocking(move || work(&path));
    match tokio::time::timeout(FILE_LIMIT, call).await {
        Ok(result) => result.map_err(io::Error::other)?,
        Err(_) => {
            if let Ok(mut stuck) = STUCK.lock() {
                stuck.push(entry);
            }
            Err(no_answer())
        }
    }
}

/// Runs `work` on a thread, for callers that are not async. It blocks for at most `limit`.
pub fn within<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().spawn(move || sender.send(work()))?;
    receiver.recv_timeout(limit).map_err(|_| no_answer())?
}

/// Waits for work that `spawn_blocking` has started, for at most `limit`.
pub async fn join_within<T>(
    limit: Duration,
    call: tokio::task::JoinHandle<io::Result<T>>,
) -> io::Result<T> {
    let joined = tokio::time::timeout(limit, call).await;
    joined.map_err(|_| no_answer())?.map_err(io::Error::other)?
}
