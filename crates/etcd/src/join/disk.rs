//! What `join` uses on this host's disk: etcd's data, the environment file and its own record.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use base::versioned;
use host::blocking::with_path;
use host::describe;
use host::files::{read_text, write_atomically};

use host::mounts::pending_mount;

use super::restore::restored_generation;
use crate::client::grpc::Member;
use crate::data;
use crate::spec::JoinSpec;
use crate::view::{DiskState, JoinRecord};

const MAX_FILE_BYTES: usize = 256 * 1024;

/// Reads and writes the three files.
pub struct JoinFiles {
    member_directory: PathBuf,
    environment: PathBuf,
    record: PathBuf,
    has_data: bool,
    /// A record that could not be written. It stands in for the file until this process ends.
    unsaved: Option<JoinRecord>,
    /// The data's owner, once it has been found.
    owner: Option<Member>,
}

impl JoinFiles {
    /// Does no I/O.
    pub fn new(spec: &JoinSpec) -> JoinFiles {
        JoinFiles {
            member_directory: spec.data_dir.join("member"),
            environment: spec.env_file.clone(),
            record: spec.record_file(),
            has_data: false,
            unsaved: None,
            owner: None,
        }
    }

    /// A directory that cannot be read is an error, and never counts as empty.
    pub async fn read(&mut self) -> io::Result<DiskState> {
        let has_entries = |path: &Path| Ok(fs::read_dir(path)?.next().is_some());
        let text = |path: &Path| read_text(path, MAX_FILE_BYTES);
        let directory = &self.member_directory;
        // A volume that is mounted between these two reads must not make the data directory seem
        // empty.
        let pending_mount = with_path(directory, |path| Ok(pending_mount(path))).await?;
        self.has_data = if_present("read", directory, has_entries).await? == Some(true);
        // If etcd has data, an unreadable file of `join` must not keep etcd from starting.
        let read = async |path| match if_present("read", path, text).await {
            Err(_) if self.has_data => Ok(None),
            result => result,
        };
        let saved = read(&self.record)
            .await?
            .and_then(|text| versioned::decode(text.as_bytes()).ok());
        let environment = read(&self.environment).await?;
        let record: Option<JoinRecord> = self.unsaved.clone().or(saved);
        self.owner = self.owner.take().filter(|_| self.has_data);
        if self.has_data
            && self.owner.is_none()
            && record
                .as_ref()
                .is_none_or(|record| !record.has_environment())
        {
            // A large database takes longer than other reads may. `join`'s deadline limits it.
            let directory = directory.clone();
            self.owner = tokio::task::spawn_blocking(move || data::owner(&directory)).await?;
        }
        Ok(DiskState {
            has_data: self.has_data,
            record,
            environment,
            owner: self.owner.clone(),
            member_id: with_path(directory, |path| Ok(data::member_id(path))).await?,
            cluster_id: with_path(directory, |path| Ok(data::cluster_id(path))).await?,
            database_version: with_path(directory, |path| Ok(data::database_version(path))).await?,
            restored: with_path(directory, |path| {
                Ok(path.parent().and_then(restored_generation))
            })
            .await?,
            damaged_file: with_path(directory, |path| Ok(data::damaged_file(path))).await?,
            pending_mount,
        })
    }

    /// Replaces `join.json` atomically. Once etcd has data, a failure is only a warning, because
    /// the data names its owner.
    pub async fn write_record(&mut self, record: &JoinRecord) -> io::Result<()> {
        self.unsaved = None;
        match write(&self.record, versioned::encode(record) + "\n").await {
            Err(error) if self.has_data => {
                tracing::warn!("{error}; going on without that record");
                self.unsaved = Some(record.clone());
                Ok(())
            }
            result => result,
        }
    }

    /// Replaces the environment file atomically.
    pub async fn write_environment(&self, text: &str) -> io::Result<()> {
        write(&self.environment, text.into()).await
    }

    /// Succeeds also if there is no such file.
    pub async fn delete_environment(&self) -> io::Result<()> {
        let delete = |path: &Path| fs::remove_file(path);
        if_present("delete", &self.environment, delete)
            .await
            .map(drop)
    }
}

async fn write(path: &Path, text: String) -> io::Result<()> {
    let write = move |path: &Path| {
        path.parent()
            .map_or(Ok(()), host::files::create_directories)?;
        write_atomically(path, text.as_bytes())
    };
    let result = with_path(path, write).await;
    result.map_err(|error| about("write", path, &error))
}

async fn if_present<T: Send + 'static>(
    verb: &str,
    path: &Path,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> io::Result<Option<T>> {
    host::files::unless_absent(with_path(path, work).await)
        .map_err(|error| about(verb, path, &error))
}

fn about(verb: &str, path: &Path, error: &io::Error) -> io::Error {
    let text = format!("cannot {verb} {}: {}", path.display(), describe(error));
    io::Error::new(error.kind(), text)
}
