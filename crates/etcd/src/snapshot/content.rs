//! The bytes of a snapshot, from a member or from a file.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

use bytes::Bytes;
use host::{blocking, describe};
use tokio::task::spawn_blocking;

use super::copy::DatabaseCopy;
use super::error::SnapshotError;
use crate::client::EtcdConnection;
use crate::client::snapshot::SnapshotStream;

const PIECE_BYTES: u64 = 1024 * 1024;
const READ_LIMIT: Duration = Duration::from_secs(30);

/// Where a snapshot comes from.
pub enum Content {
    Member(Box<EtcdConnection>),
    Copy(DatabaseCopy),
}

/// A snapshot that is being read.
pub enum Pieces<'a> {
    Member {
        name: &'a str,
        stream: Box<SnapshotStream>,
        first: Option<Bytes>,
    },
    Copy {
        copy: &'a DatabaseCopy,
        file: File,
        copied: u64,
    },
}

fn unreadable(copy: &DatabaseCopy, error: &std::io::Error) -> SnapshotError {
    SnapshotError::CannotCopy {
        path: copy.path.clone(),
        cause: describe(error),
    }
}

impl<'a> Pieces<'a> {
    /// `name` is the member's, for messages.
    pub async fn open(content: &'a Content, name: &'a str) -> Result<Pieces<'a>, SnapshotError> {
        match content {
            Content::Member(connection) => {
                let (stream, first) = connection.snapshot().await.map_err(|error| {
                    let member = name.into();
                    SnapshotError::Refused { member, error }
                })?;
                let (stream, first) = (stream.into(), Some(first));
                Ok(Pieces::Member {
                    name,
                    stream,
                    first,
                })
            }
            Content::Copy(copy) => {
                let file = blocking::with_path(&copy.path, |path| File::open(path)).await;
                let file = file.map_err(|error| unreadable(copy, &error))?;
                Ok(Pieces::Copy {
                    copy,
                    file,
                    copied: 0,
                })
            }
        }
    }

    /// `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Bytes>, SnapshotError> {
        match self {
            Pieces::Member {
                first: first @ Some(_),
                ..
            } => Ok(first.take()),
            Pieces::Member { name, stream, .. } => stream.next().await.map_err(|error| {
                let member = (*name).into();
                SnapshotError::Stream { member, error }
            }),
            Pieces::Copy { copy, file, copied } => {
                let file = file.try_clone();
                let read = spawn_blocking(move || {
                    let mut piece = Vec::new();
                    file?.take(PIECE_BYTES).read_to_end(&mut piece)?;
                    Ok(piece)
                });
                let piece = blocking::join_within(READ_LIMIT, read).await;
                let piece = piece.map_err(|error| unreadable(copy, &error))?;
                *copied += piece.len() as u64;
                Ok((!piece.is_empty()).then(|| piece.into()))
            }
        }
    }

    /// How many bytes have been read, and how many are known to be there.
    pub fn progress(&self) -> (u64, u64) {
        match self {
            Pieces::Member { stream, .. } => stream.progress(),
            Pieces::Copy { copied, .. } => (*copied, *copied),
        }
    }
}
