//! A store in a directory. An object is written as a hidden draft, synced, and then renamed.
//!
//! object_store's own directory store would leave files readable by all, and hides the drafts of a
//! killed process from every listing.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use host::files::unless_absent;
use rustix::fs::{Access, access};
use tempfile::NamedTempFile;
use tokio::task::{JoinHandle, spawn_blocking};

use super::{Cause, MAX_ENTRIES, Pieces, StoreEntry};
use crate::history::Timestamp;

/// For one call to the file system, which writes one part at most.
const CALL_LIMIT: Duration = Duration::from_secs(30);
const READ_BYTES: u64 = 1024 * 1024;
const DRAFT_PREFIX: &str = ".cfn-ready-";
/// A draft is locked before its first byte is written. An empty one may be just about to be.
const EMPTY_DRAFT_GRACE: Duration = Duration::from_secs(60);

pub(super) struct Directory {
    root: PathBuf,
    /// This process's unfinished drafts, by the path that each is to get.
    drafts: RefCell<BTreeMap<PathBuf, PathBuf>>,
}

impl Directory {
    pub fn new(root: &Path) -> Directory {
        Directory {
            root: root.into(),
            drafts: RefCell::default(),
        }
    }

    pub async fn list(&self, directory: &str) -> Result<Vec<StoreEntry>, Cause> {
        let path = self.root.join(directory);
        let entries = finished(spawn_blocking(move || list_files(&path))).await?;
        if entries.len() > MAX_ENTRIES {
            return Err(Cause::TooManyEntries);
        }
        Ok(entries)
    }

    pub async fn download(&self, key: &str) -> Result<Option<Pieces>, Cause> {
        let path = self.root.join(key);
        let file = finished(spawn_blocking(move || {
            unless_missing(&path, File::open(&path))
        }))
        .await?;
        let read_piece = |file: File| {
            finished(spawn_blocking(move || {
                let mut piece = Vec::new();
                (&file).take(READ_BYTES).read_to_end(&mut piece)?;
                Ok((!piece.is_empty()).then(|| (piece.into(), file)))
            }))
        };
        Ok(file.map(|file| stream::try_unfold(file, read_piece).boxed_local()))
    }

    /// Returns false if the object exists.
    pub async fn create(&self, key: &str, content: Vec<u8>) -> Result<bool, Cause> {
        let path = self.root.join(key);
        finished(spawn_blocking(move || {
            match append(new_draft(&path)?, vec![content.into()])?.persist_noclobber(&path) {
                Err(failed) if failed.error.kind() == ErrorKind::AlreadyExists => Ok(false),
                Err(failed) => Err(failed.error),
                Ok(_) => sync_parent(&path).map(|()| true),
            }
        }))
        .await
    }

    pub fn draft(&self, key: &str) -> Draft<'_> {
        Draft {
            directory: self,
            path: self.root.join(key),
            writing: None,
        }
    }

    pub async fn remove_drafts(&self, key: &str) -> Result<(), Cause> {
        let path = self.root.join(key);
        // A thread may still be writing to our own, and so hold its lock.
        let own = self.drafts.borrow_mut().remove(&path);
        finished(spawn_blocking(move || {
            if let Some(own) = own {
                unless_absent(fs::remove_file(own))?;
            }
            remove_dead_drafts(parent(&path))
        }))
        .await
    }

    pub async fn delete(&self, key: &str) -> Result<(), Cause> {
        let path = self.root.join(key);
        let delete = move || match unless_absent(fs::remove_file(&path))? {
            Some(()) => sync_parent(&path),
            None => Ok(()),
        };
        finished(spawn_blocking(delete)).await
    }

    pub async fn try_writing(&self, key: &str) -> Result<(), Cause> {
        let path = self.root.join(key);
        let check = move || Ok(access(nearest_existing(&path), Access::WRITE_OK)?);
        finished(spawn_blocking(check)).await
    }

    pub async fn is_on_root_disk(&self) -> Result<bool, Cause> {
        let root = self.root.clone();
        let device = |path: &Path| path.metadata().map(|metadata| metadata.dev());
        let compare = move || Ok(device(nearest_existing(&root))? == device(Path::new("/"))?);
        finished(spawn_blocking(compare)).await
    }
}

/// An object that is being written.
pub(super) struct Draft<'a> {
    directory: &'a Directory,
    path: PathBuf,
    /// The last part, which is written while the next one is gathered.
    writing: Option<JoinHandle<io::Result<NamedTempFile>>>,
}

impl Draft<'_> {
    pub async fn append(&mut self, part: Vec<Bytes>) -> Result<(), Cause> {
        let file = self.file().await?;
        self.writing = Some(spawn_blocking(move || append(file, part)));
        Ok(())
    }

    pub async fn finish(mut self, last_part: Vec<Bytes>) -> Result<(), Cause> {
        let file = self.file().await?;
        let file = finished(spawn_blocking(move || append(file, last_part))).await?;
        let path = self.path.clone();
        finished(spawn_blocking(move || {
            file.persist(&path)?;
            sync_parent(&path)
        }))
        .await?;
        self.directory.drafts.borrow_mut().remove(&self.path);
        Ok(())
    }

    async fn file(&mut self) -> Result<NamedTempFile, Cause> {
        if let Some(writing) = self.writing.take() {
            return finished(writing).await;
        }
        let path = self.path.clone();
        let file = finished(spawn_blocking(move || new_draft(&path))).await?;
        let mut drafts = self.directory.drafts.borrow_mut();
        drafts.insert(self.path.clone(), file.path().into());
        Ok(file)
    }
}

async fn finished<T>(call: JoinHandle<io::Result<T>>) -> Result<T, Cause> {
    Ok(host::blocking::join_within(CALL_LIMIT, call).await?)
}

/// Behind a dangling link, as to a volume that is not mounted, there is no telling what exists.
fn unless_missing<T>(path: &Path, result: io::Result<T>) -> io::Result<Option<T>> {
    let found = unless_absent(result)?;
    let is_dangling = |it: &&Path| found.is_none() && it.is_symlink() && !it.exists();
    match path.ancestors().find(is_dangling) {
        Some(link) => Err(io::Error::other(format!(
            "{} is a link to nothing",
            link.display()
        ))),
        None => Ok(found),
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn nearest_existing(path: &Path) -> &Path {
    let existing = path.ancestors().find(|ancestor| ancestor.exists());
    existing.unwrap_or(path)
}

fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(parent(path))?.sync_all()
}

/// Returns up to one entry more than the limit.
fn list_files(directory: &Path) -> io::Result<Vec<StoreEntry>> {
    let mut files = Vec::new();
    let entries = unless_missing(directory, fs::read_dir(directory))?
        .into_iter()
        .flatten();
    for entry in entries.take(MAX_ENTRIES + 1) {
        let entry = entry?;
        // Another process may have renamed or deleted it since.
        let metadata = unless_absent(fs::metadata(entry.path()))?.filter(|found| found.is_file());
        files.extend(metadata.map(|metadata| StoreEntry {
            name: entry.file_name().to_string_lossy().into_owned(),
            bytes: metadata.len(),
            modified: Timestamp::from_secs(metadata.mtime()),
        }));
    }
    Ok(files)
}

/// Each new directory is synced into its parent, or a power cut could take it with all that it holds.
fn create_directories(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    create_directories(parent(path))?;
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    sync_parent(path)
}

/// A file that only its owner can read. It stays locked for as long as this process has it open.
fn new_draft(path: &Path) -> io::Result<NamedTempFile> {
    create_directories(parent(path))?;
    remove_dead_drafts(parent(path))?;
    let draft = NamedTempFile::with_prefix_in(DRAFT_PREFIX, parent(path))?;
    draft.as_file().lock()?;
    Ok(draft)
}

/// Each part is synced, so that gigabytes of dirty pages never stall etcd's own writes.
fn append(draft: NamedTempFile, part: Vec<Bytes>) -> io::Result<NamedTempFile> {
    for piece in part {
        draft.as_file().write_all(&piece)?;
    }
    draft.as_file().sync_all()?;
    Ok(draft)
}

fn remove_dead_drafts(directory: &Path) -> io::Result<()> {
    let now = Timestamp::now();
    for entry in list_files(directory)? {
        let path = directory.join(&entry.name);
        if entry.name.starts_with(DRAFT_PREFIX)
            && (entry.bytes > 0 || now.since(entry.modified) > EMPTY_DRAFT_GRACE)
            // On NFS, only a file that is open for writing can be locked.
            && let Ok(draft) = File::options().write(true).open(&path)
            && draft.try_lock().is_ok()
        {
            unless_absent(fs::remove_file(path))?;
        }
    }
    Ok(())
}
