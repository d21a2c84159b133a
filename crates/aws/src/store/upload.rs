//! Writes one object in parts, with a fixed amount of memory.

use bytes::Bytes;

use super::bucket::Multipart;
use super::directory::Draft;
use super::{Backend, Cause, Store, StoreAction, StoreError};

/// The least that S3 takes. With its limit of 10,000 parts, an object can have 48 GiB.
const PART_BYTES: usize = 5 * 1024 * 1024;

enum Target<'a> {
    Multipart(Multipart<'a>),
    Draft(Draft<'a>),
}

/// An object that is being written. It becomes visible only at `finish`.
pub struct Upload<'a> {
    store: &'a Store,
    key: String,
    target: Target<'a>,
    part: Vec<Bytes>,
    part_bytes: usize,
}

impl<'a> Upload<'a> {
    pub(super) fn new(store: &'a Store, key: &str) -> Upload<'a> {
        Upload {
            store,
            key: key.into(),
            target: match &store.backend {
                Backend::Bucket(bucket) => Target::Multipart(Multipart::new(bucket, key)),
                Backend::Directory(root) => Target::Draft(root.draft(key)),
            },
            part: Vec::new(),
            part_bytes: 0,
        }
    }

    /// Appends to the object. Waits while the store is behind.
    pub async fn write(&mut self, piece: Bytes) -> Result<(), StoreError> {
        if self.part_bytes >= PART_BYTES {
            self.send_part()
                .await
                .map_err(self.store.failed(StoreAction::Write, &self.key))?;
        }
        self.part_bytes += piece.len();
        self.part.push(piece);
        Ok(())
    }

    /// Sends all that can be sent without making the object visible. Nothing may be written afterwards.
    pub async fn flush(&mut self) -> Result<(), StoreError> {
        let Target::Multipart(upload) = &mut self.target else {
            return Ok(());
        };
        let flushed = upload.flush(&mut self.part).await;
        flushed.map_err(self.store.failed(StoreAction::Write, &self.key))
    }

    /// Makes the object visible and durable. After an error it may be visible all the same.
    pub async fn finish(self) -> Result<(), StoreError> {
        let finished = match self.target {
            Target::Multipart(upload) => upload.finish(self.part).await,
            Target::Draft(draft) => draft.finish(self.part).await,
        };
        finished.map_err(self.store.failed(StoreAction::Write, &self.key))
    }

    async fn send_part(&mut self) -> Result<(), Cause> {
        let part = std::mem::take(&mut self.part);
        self.part_bytes = 0;
        match &mut self.target {
            Target::Multipart(upload) => upload.send_part(part).await,
            Target::Draft(draft) => draft.append(part).await,
        }
    }
}
