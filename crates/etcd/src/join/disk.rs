//! What `join` uses on this host's disk: etcd's data, the environment file and its own record.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use base::versioned;
use host::blocking::with_path;
use host::describe;
use host::files::{read_text, write_atomically};

use crate::spec::JoinSpec;
use crate::view::{DiskState, JoinRecord};

const MAX_FILE_BYTES: usize = 256 * 1024;

/// Reads and writes the three files.
pub struct JoinFiles {
    member_directory: PathBuf,
    environment: PathBuf,
    record: PathBuf,
}

impl JoinFiles {
    /// Touches nothing yet.
    pub fn new(spec: &JoinSpec) -> JoinFiles {
        JoinFiles {
            member_directory: spec.data_dir.join("member"),
            environment: spec.env_file.clone(),
            record: spec.record_file(),
        }
    }

    /// A directory that cannot be read is an error, and never counts as empty.
    pub async fn read(&self) -> io::Result<DiskState> {
        let has_entries = |path: &Path| Ok(fs::read_dir(path)?.next().is_some());
        let text = |path: &Path| read_text(path, MAX_FILE_BYTES);
        let record = if_present("read", &self.record, text).await?;
        Ok(DiskState {
            has_data: if_present("read", &self.member_directory, has_entries).await? == Some(true),
            // Without its record, the environment file still tells whose the data is.
            record: record.and_then(|text| versioned::decode(text.as_bytes()).ok()),
            environment: if_present("read", &self.environment, text).await?,
        })
    }

    /// Replaces `join.json` atomically.
    pub async fn write_record(&self, record: &JoinRecord) -> io::Result<()> {
        write(&self.record, versioned::encode(record) + "\n").await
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
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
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
    match with_path(path, work).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some).map_err(|error| about(verb, path, &error)),
    }
}

fn about(verb: &str, path: &Path, error: &io::Error) -> io::Error {
    let text = format!("cannot {verb} {}: {}", path.display(), describe(error));
    io::Error::new(error.kind(), text)
}
