//! Makes a snapshot of a database whose member serves no client, as after a restart without quorum.
//!
//! Such a member has applied what it knows to be committed and writes nothing more, so a copy of its
//! database holds what a snapshot would. No second etcd has to run on the data. If etcd was killed,
//! the copy may lack its last 100 ms.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use host::describe;
use ring::digest::{Context, SHA256};
use tokio::task::spawn_blocking;

use super::error::SnapshotError;
use super::files::{FILE_NAME, Scratch};
use super::tool::RestoreTool;

/// A database begins with two pages, of at most 64 KiB each, of which every commit rewrites one.
const HEAD_BYTES: u64 = 128 * 1024;
const PIECE_BYTES: usize = 1024 * 1024;
const INDEX_KEY: &[u8] = b"consistent_index";

/// A snapshot file in a temporary directory, which goes when this is dropped.
pub struct DatabaseCopy {
    pub path: PathBuf,
    pub revision: i64,
    pub index: u64,
    _scratch: Scratch,
}

/// Copies the database in this data directory, and appends the hash that makes it a snapshot.
pub async fn copy_database(
    data_dir: &Path,
    tool: Option<&str>,
) -> Result<DatabaseCopy, SnapshotError> {
    let database = data_dir.join("member/snap/db");
    let failed = |error: io::Error| SnapshotError::CannotCopy {
        path: database.clone(),
        cause: describe(&error),
    };
    let of_tool = |error| match error {
        SnapshotError::CannotRestore(cause) => failed(io::Error::other(cause)),
        error => error,
    };
    let tool = RestoreTool::find(tool).await.map_err(of_tool)?;
    let size = host::blocking::with_path(&database, |path| Ok(path.metadata()?.len()));
    let bytes = size.await.map_err(failed)?;
    let scratch = Scratch::with_room(bytes).await.map_err(of_tool)?;
    let path = scratch.path().join(FILE_NAME);

    let (from, to) = (database.clone(), path.clone());
    let copied = spawn_blocking(move || copy_unchanged(&from, &to)).await;
    copied.map_err(io::Error::other).flatten().map_err(failed)?;
    let revision = tool.revision(&path, bytes).await.map_err(of_tool)?;
    let copy = path.clone();
    let hashed = spawn_blocking(move || append_hash(&copy)).await;
    let index = hashed.map_err(io::Error::other).flatten().map_err(failed)?;
    Ok(DatabaseCopy {
        path,
        revision,
        index,
        _scratch: scratch,
    })
}

/// A transaction writes only to free pages before it commits, so the copy is whole if none has committed.
fn copy_unchanged(from: &Path, to: &Path) -> io::Result<()> {
    let mut database = File::open(from)?;
    let head = |mut file: &File| {
        let mut head = Vec::new();
        file.rewind()?;
        file.take(HEAD_BYTES).read_to_end(&mut head)?;
        file.rewind().map(|()| head)
    };
    let before = head(&database)?;
    io::copy(&mut database, &mut File::create_new(to)?)?;
    if head(&database)? != before {
        return Err(io::Error::other("etcd is writing to it"));
    }
    Ok(())
}

/// Returns the index of the last log entry that the database has applied. Free pages may hold
/// earlier values, and no entry spans two pieces, since those are whole pages.
fn append_hash(path: &Path) -> io::Result<u64> {
    let mut file = File::options().read(true).append(true).open(path)?;
    let (mut hash, mut buffer, mut index) = (Context::new(&SHA256), vec![0; PIECE_BYTES], 0);
    while let length @ 1.. = file.read(&mut buffer)? {
        let piece = buffer.get(..length).unwrap_or_default();
        hash.update(piece);
        let value = |at: usize| piece.get(at + INDEX_KEY.len()..)?.first_chunk().copied();
        let values = memchr::memmem::find_iter(piece, INDEX_KEY).filter_map(value);
        // Text that follows the same words in a user's value does not begin with a zero.
        index = (values.map(u64::from_be_bytes).filter(|it| it >> 56 == 0)).fold(index, u64::max);
    }
    file.write_all(hash.finish().as_ref()).map(|()| index)
}
