//! The store: a prefix in an S3 bucket, or a directory. It knows nothing of what it holds.
//!
//! An object appears whole or not at all. A key is a relative path, such as `snapshots/NAME`.

mod bucket;
mod connector;
mod directory;
mod upload;
mod url;

use std::io;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::stream::LocalBoxStream;
use futures_util::{StreamExt, TryStreamExt};

use self::bucket::Bucket;
use self::directory::Directory;
pub use self::upload::Upload;
pub use self::url::StoreUrl;
use crate::history::Timestamp;
use crate::{Aws, AwsError};

/// For an object that is read into memory.
const MAX_READ_BYTES: usize = 1024 * 1024;
/// For one listing. Retention leaves a few hundred.
const MAX_ENTRIES: usize = 50_000;

/// One object of a listing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoreEntry {
    /// The last part of its key.
    pub name: String,
    pub bytes: u64,
    pub modified: Timestamp,
}

/// What was asked of the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreAction {
    List,
    Read,
    Write,
    Delete,
    AbortUploads,
}

impl StoreAction {
    fn verb(self) -> &'static str {
        match self {
            StoreAction::List => "list",
            StoreAction::Read => "read",
            StoreAction::Write => "write",
            StoreAction::Delete => "delete",
            StoreAction::AbortUploads => "abort the unfinished uploads of",
        }
    }

    fn iam_actions(self) -> &'static str {
        match self {
            StoreAction::List => "s3:ListBucket",
            StoreAction::Read => "s3:GetObject, and under SSE-KMS kms:Decrypt",
            StoreAction::Write => {
                "s3:PutObject, and under SSE-KMS kms:GenerateDataKey and kms:Decrypt"
            }
            StoreAction::Delete => "s3:DeleteObject",
            StoreAction::AbortUploads => {
                "s3:ListBucketMultipartUploads and s3:AbortMultipartUpload"
            }
        }
    }
}

/// A call to the store has failed. That never means that an object is absent.
#[derive(Debug, thiserror::Error)]
#[error("cannot {} {object}: {cause}{}", .action.verb(), self.hint())]
pub struct StoreError {
    pub action: StoreAction,
    object: String,
    cause: Cause,
}

impl StoreError {
    /// Whether IAM, or a bucket's policy, refused the call.
    pub fn is_denied(&self) -> bool {
        matches!(&self.cause, Cause::Aws(error) if error.is_denied())
    }

    /// Whether this one object is closed to us, by IAM or by a file's permissions.
    pub fn is_forbidden(&self) -> bool {
        self.is_denied()
            || matches!(&self.cause, Cause::Io(error) if error.kind() == io::ErrorKind::PermissionDenied)
    }

    /// Whether the call got no answer, so that it may yet take effect.
    pub fn is_unanswered(&self) -> bool {
        match &self.cause {
            Cause::Aws(error) => matches!(error, AwsError::Network { .. }),
            Cause::Io(error) => error.kind() == io::ErrorKind::TimedOut,
            _ => false,
        }
    }

    fn hint(&self) -> String {
        if self.is_denied() {
            format!("; this needs {}", self.action.iam_actions())
        } else {
            String::new()
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Aws(#[from] AwsError),
    #[error("{}", host::describe(.0))]
    Io(#[from] io::Error),
    #[error("S3's reply cannot be used: {0}")]
    BadReply(String),
    #[error("it holds more than the limit of {MAX_ENTRIES} objects")]
    TooManyEntries,
    #[error("it is larger than the limit of {MAX_READ_BYTES} bytes")]
    TooLarge,
    #[error("another request is changing it at the same time")]
    Conflict,
}

type Pieces = LocalBoxStream<'static, Result<Bytes, Cause>>;

enum Backend {
    Bucket(Box<Bucket>),
    Directory(Directory),
}

/// A client of one store.
pub struct Store {
    url: StoreUrl,
    backend: Backend,
}

impl Store {
    /// Contacts nothing yet. A directory never uses `aws`.
    pub fn new(url: &StoreUrl, aws: Rc<Aws>) -> Store {
        let backend = match url {
            StoreUrl::S3 { bucket, prefix } => {
                Backend::Bucket(Box::new(Bucket::new(bucket, prefix, aws)))
            }
            StoreUrl::Directory(path) => Backend::Directory(Directory::new(path)),
        };
        Store {
            url: url.clone(),
            backend,
        }
    }

    /// Where it is.
    pub fn url(&self) -> &StoreUrl {
        &self.url
    }

    /// The objects directly under `directory`, in no order.
    pub async fn list(&self, directory: &str) -> Result<Vec<StoreEntry>, StoreError> {
        let entries = match &self.backend {
            Backend::Bucket(bucket) => bucket.list(directory).await,
            Backend::Directory(root) => root.list(directory).await,
        };
        entries.map_err(self.failed(StoreAction::List, directory))
    }

    /// An object piece by piece, or `None` if the store says that there is no such object.
    pub async fn download(
        &self,
        key: &str,
    ) -> Result<Option<LocalBoxStream<'static, Result<Bytes, StoreError>>>, StoreError> {
        let pieces = match &self.backend {
            Backend::Bucket(bucket) => bucket.download(key).await,
            Backend::Directory(root) => root.download(key).await,
        };
        let failed = self.failed(StoreAction::Read, key);
        let pieces = pieces.map_err(&failed)?;
        Ok(pieces.map(|pieces| pieces.map_err(failed).boxed_local()))
    }

    /// A small object, or `None` if the store says that there is no such object.
    pub async fn read(&self, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        let Some(mut pieces) = self.download(key).await? else {
            return Ok(None);
        };
        let mut content = Vec::new();
        while let Some(piece) = pieces.try_next().await? {
            content.extend_from_slice(&piece);
            if content.len() > MAX_READ_BYTES {
                return Err(self.failed(StoreAction::Read, key)(Cause::TooLarge));
            }
        }
        Ok(Some(content))
    }

    /// Writes a small object, in place of any that is there.
    pub async fn write(&self, key: &str, content: impl Into<Bytes>) -> Result<(), StoreError> {
        let mut upload = self.upload(key);
        upload.write(content.into()).await?;
        upload.finish().await
    }

    /// Writes a small object only if it is absent. Returns what the object holds afterwards, which
    /// is the only way to tell who won: a retry may meet the result of its own first attempt.
    pub async fn create(&self, key: &str, content: Vec<u8>) -> Result<Vec<u8>, StoreError> {
        let was_absent = match &self.backend {
            Backend::Bucket(bucket) => bucket.create(key, content.clone()).await,
            Backend::Directory(root) => root.create(key, content.clone()).await,
        };
        let failed = self.failed(StoreAction::Write, key);
        if was_absent.map_err(&failed)? {
            return Ok(content);
        }
        self.read(key).await?.ok_or_else(|| failed(Cause::Conflict))
    }

    /// Begins to write an object of any size. If that does not finish, call `abort_uploads`.
    pub fn upload(&self, key: &str) -> Upload<'_> {
        Upload::new(self, key)
    }

    /// Removes what unfinished uploads of this key have left, whichever process began them.
    pub async fn abort_uploads(&self, key: &str) -> Result<(), StoreError> {
        let aborted = match &self.backend {
            Backend::Bucket(bucket) => bucket.abort_uploads(key).await,
            Backend::Directory(root) => root.remove_drafts(key).await,
        };
        aborted.map_err(self.failed(StoreAction::AbortUploads, key))
    }

    /// Succeeds too if there is no such object.
    pub async fn delete(&self, key: &str) -> Result<(), StoreError> {
        let deleted = match &self.backend {
            Backend::Bucket(bucket) => bucket.delete(key).await,
            Backend::Directory(root) => root.delete(key).await,
        };
        deleted.map_err(self.failed(StoreAction::Delete, key))
    }

    /// Asks whether this key could be uploaded, and changes nothing.
    pub async fn try_writing(&self, key: &str) -> Result<(), StoreError> {
        let failed = |action| self.failed(action, key);
        match &self.backend {
            Backend::Bucket(bucket) => {
                let (writing, aborting) = (bucket.try_writing(key), bucket.try_aborting(key));
                writing.await.map_err(failed(StoreAction::Write))?;
                aborting.await.map_err(failed(StoreAction::AbortUploads))
            }
            Backend::Directory(root) => root
                .try_writing(key)
                .await
                .map_err(failed(StoreAction::Write)),
        }
    }

    /// Whether it is a directory on the same file system as `/`, which is lost with its instance.
    pub async fn is_on_root_disk(&self) -> bool {
        match &self.backend {
            Backend::Bucket(_) => false,
            Backend::Directory(root) => root.is_on_root_disk().await.unwrap_or(false),
        }
    }

    fn failed(&self, action: StoreAction, key: &str) -> impl Fn(Cause) -> StoreError + use<> {
        let object = self.url.join(key);
        move |cause| StoreError {
            action,
            object: object.clone(),
            cause,
        }
    }
}
