//! Reads the records in the store.

use std::collections::BTreeMap;

use aws::history::Timestamp;
use aws::store::{Store, StoreEntry};
use base::text::count;
use base::versioned::{self, DecodeError};
use futures_util::future::join_all;

use super::error::SnapshotError;
use crate::records::{self, GENERATIONS, Generation, SHARED_MARK, SNAPSHOTS, StoredSnapshot};
use crate::rules;

/// How many records are read side by side, when all are wanted.
const BATCH: usize = 16;

/// What the store held at one moment.
#[derive(Debug, Default)]
pub struct Catalog {
    /// The latest. `None` if no cluster has used the store.
    pub(crate) generation: Option<Generation>,
    /// Newest first, with the uploads that have not finished.
    pub(crate) snapshots: Vec<StoredSnapshot>,
    /// Two clusters with one id have used the store.
    pub(super) is_shared: bool,
    /// What retention leaves alone, and why.
    pub(crate) warnings: Vec<String>,
}

impl Catalog {
    /// Reads every record.
    pub async fn all(store: &Store) -> Result<Catalog, SnapshotError> {
        Catalog::all_beside(store, &[]).await
    }

    /// The same, but does not read again the record of a `known` snapshot whose upload had finished.
    pub(crate) async fn all_beside(
        store: &Store,
        known: &[StoredSnapshot],
    ) -> Result<Catalog, SnapshotError> {
        let mut catalog = Catalog::read(store, BATCH, known, |_| false).await?;
        catalog
            .snapshots
            .sort_by(|one, other| other.stem.cmp(&one.stem));
        Ok(catalog)
    }

    /// Reads the records back to the snapshot that counts as the newest, and those of all unfinished
    /// uploads. Every member does this every minute, and S3 bills each request.
    pub async fn recent(store: &Store) -> Result<Catalog, SnapshotError> {
        let now = Timestamp::now();
        let has_newest = |read: &[_]| rules::snapshot::newest(read, now).is_some();
        Catalog::read(store, 2, &[], has_newest).await
    }

    /// The snapshots whose upload has finished, newest first.
    pub fn complete(&self) -> impl Iterator<Item = &StoredSnapshot> {
        self.snapshots.iter().filter(|found| found.is_complete())
    }

    /// The `warnings`, and one for each file that no longer has the size that was saved.
    pub fn all_warnings(&self) -> impl Iterator<Item = String> {
        let damaged = self.snapshots.iter().filter(|it| it.has_wrong_size());
        let damage = damaged.map(|snapshot| {
            format!(
                "{} is damaged and does not count: it has {} bytes, and {} were saved",
                snapshot.name(),
                snapshot.bytes.unwrap_or_default(),
                snapshot.record.bytes.unwrap_or_default(),
            )
        });
        self.warnings.iter().cloned().chain(damage)
    }

    /// Whether it has a final snapshot of this member's cluster, from this emptying of the group.
    pub(crate) fn has_final(&self, member_id: Option<u64>, instance: &str) -> bool {
        rules::snapshot::has_final(&self.snapshots, member_id, instance, Timestamp::now())
    }

    async fn read(
        store: &Store,
        batch: usize,
        known: &[StoredSnapshot],
        has_enough: impl Fn(&[StoredSnapshot]) -> bool,
    ) -> Result<Catalog, SnapshotError> {
        let generations = store.list(GENERATIONS).await?;
        let is_mark = |entry: &StoreEntry| format!("{GENERATIONS}/{}", entry.name) == SHARED_MARK;
        let mut catalog = Catalog {
            generation: latest_among(store, &generations).await?,
            is_shared: generations.iter().any(is_mark),
            ..Catalog::default()
        };
        if catalog.is_shared {
            catalog.warnings.push(format!(
                "two clusters with one id have used this store, so no old snapshot is deleted; \
                 give each a store of its own, and then delete {}",
                store.url().join(SHARED_MARK)
            ));
        }
        let entries = store.list(SNAPSHOTS).await?;
        let with_extension = |extension| -> BTreeMap<&str, &StoreEntry> {
            let stems = entries
                .iter()
                .filter_map(|entry| Some((entry.name.strip_suffix(extension)?, entry)));
            stems.filter(|(stem, _)| records::is_stem(stem)).collect()
        };
        let (files, mut unread) = (with_extension(".db"), with_extension(".json"));
        let unrecorded = files.keys().filter(|stem| !unread.contains_key(*stem));
        if let Some(stem) = unrecorded.clone().next_back() {
            catalog.warnings.push(format!(
                "left out for want of a record: {}, such as {stem}.db",
                count(unrecorded.count(), "snapshot file")
            ));
        }
        for snapshot in known.iter().filter(|it| it.is_complete()) {
            let size = files.get(&*snapshot.stem).map(|file| file.bytes);
            if size == snapshot.bytes && unread.remove(&*snapshot.stem).is_some() {
                catalog.snapshots.push(snapshot.clone());
            }
        }
        while !unread.is_empty() {
            let next = std::iter::from_fn(|| unread.pop_last()).take(batch);
            let reading = next.map(async |(stem, entry)| {
                let content = store.read(&records::record_key(stem)).await;
                (stem, entry.modified, content)
            });
            for (stem, modified, content) in join_all(reading).await {
                let content = match content {
                    // One that another user wrote, or under a lost key, must not stop all snapshots.
                    Err(error) if error.is_forbidden() => {
                        catalog.warnings.push(error.to_string());
                        continue;
                    }
                    content => content?,
                };
                // Another member may have deleted it since the listing.
                match content.map(|content| versioned::decode(&content)) {
                    Some(Ok(record)) => catalog.snapshots.push(StoredSnapshot {
                        stem: stem.into(),
                        record,
                        modified,
                        bytes: files.get(stem).map(|file| file.bytes),
                    }),
                    Some(Err(cause)) => {
                        let error = bad_record(store, &records::record_key(stem), cause);
                        catalog.warnings.push(error.to_string());
                    }
                    None => {}
                }
            }
            if has_enough(&catalog.snapshots) {
                unread.retain(|stem, _| !files.contains_key(stem));
            }
        }
        Ok(catalog)
    }
}

/// Writes a generation's record, unless another process has been quicker. Returns the one that stands.
pub async fn create_generation(
    store: &Store,
    wanted: &Generation,
) -> Result<Generation, SnapshotError> {
    let key = generation_key(wanted.generation);
    let content = store.create(&key, versioned::encode(wanted).into()).await?;
    versioned::decode(&content).map_err(|cause| bad_record(store, &key, cause))
}

/// The record of the latest generation.
pub async fn latest_generation(store: &Store) -> Result<Option<Generation>, SnapshotError> {
    latest_among(store, &store.list(GENERATIONS).await?).await
}

async fn latest_among(
    store: &Store,
    entries: &[StoreEntry],
) -> Result<Option<Generation>, SnapshotError> {
    let number = |entry: &StoreEntry| entry.name.strip_suffix(".json")?.parse().ok();
    let Some(key) = entries.iter().filter_map(number).max().map(generation_key) else {
        return Ok(None);
    };
    let content = store.read(&key).await?.unwrap_or_default();
    let generation = versioned::decode(&content).map_err(|cause| bad_record(store, &key, cause));
    generation.map(Some)
}

fn generation_key(number: u64) -> String {
    format!("{GENERATIONS}/{number}.json")
}

fn bad_record(store: &Store, key: &str, cause: DecodeError) -> SnapshotError {
    SnapshotError::BadRecord {
        object: store.url().join(key),
        cause,
    }
}
