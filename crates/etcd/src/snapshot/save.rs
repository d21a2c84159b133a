//! Takes one snapshot: streams it from a member into the store, and then applies retention.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use aws::Aws;
use aws::history::Timestamp;
use aws::store::{Store, StoreError, StoreUrl};
use base::text::truncate;
use base::versioned;
use tokio::time::{Instant, sleep, timeout};

use super::ShowProgress;
use super::catalog::{Catalog, create_generation};
use super::content::{Content, Pieces};
use super::error::SnapshotError;
use super::hash::HashCheck;
use super::host_lock::HostLock;
use crate::observe::{SnapshotSource, find_source};
use crate::records::{
    self, Generation, GroupLocation, SHARED_MARK, SNAPSHOTS, SnapshotOrigin, SnapshotReason,
    SnapshotRecord, StoredSnapshot,
};
use crate::recover::named_snapshots;
use crate::rules::snapshot::{self as rules, OtherCluster, UPLOAD_HEARTBEAT};
use crate::spec::EtcdSpec;

/// How long a manual snapshot waits for another on this host.
const HOST_LOCK_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// For removing a failed upload. What is left then is removed by a later snapshot.
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(15);
/// For finding the group, which is not worth losing a snapshot for.
const GROUP_TIMEOUT: Duration = Duration::from_secs(10);

/// What to save, and why.
#[derive(Clone, Debug)]
pub struct SaveRequest {
    pub etcd: EtcdSpec,
    pub reason: SnapshotReason,
    /// Save nothing if the newest snapshot is younger.
    pub if_older_than: Option<Duration>,
    /// Where else a member may run.
    pub other_hosts: Vec<String>,
    /// This host is an instance of the cluster's Auto Scaling group.
    pub is_in_group: bool,
    pub state_dir: PathBuf,
}

/// What came of a request that did not fail.
#[derive(Debug)]
pub enum SaveOutcome {
    Saved(StoredSnapshot),
    /// This snapshot, or this running upload, is recent enough.
    NotDue(StoredSnapshot),
    /// A scheduled snapshot has found another running on this host.
    HostBusy,
}

/// Saves one snapshot. If `save` is cancelled, call `clean_up`.
pub struct Saver {
    store: Store,
    aws: Rc<Aws>,
    host_lock: HostLock,
    /// The upload that has begun, and is not known to have finished.
    unfinished: Option<String>,
    /// The request that makes its file visible has been sent, and has had no answer.
    may_still_arrive: bool,
    /// What went wrong without costing the snapshot.
    pub warnings: Vec<String>,
}

impl Saver {
    /// Contacts nothing yet.
    pub fn new(url: &StoreUrl, aws: Rc<Aws>) -> Saver {
        Saver {
            store: Store::new(url, aws.clone()),
            aws,
            host_lock: HostLock::Unusable,
            unfinished: None,
            may_still_arrive: false,
            warnings: Vec::new(),
        }
    }

    /// Runs for as long as the snapshot makes progress.
    pub async fn save(
        &mut self,
        request: &SaveRequest,
        show: ShowProgress<'_>,
    ) -> Result<SaveOutcome, SnapshotError> {
        if !self.take_turn(request).await? {
            return Ok(SaveOutcome::HostBusy);
        }
        let catalog = Catalog::recent(&self.store).await?;
        let SnapshotSource { origin, connection } =
            find_source(&request.etcd, &request.other_hosts).await?;
        let source = (origin, Content::Member(connection.into()));
        self.save_from(request, catalog, source, show).await
    }

    /// Saves what a survivor holds, without waiting for another snapshot on this host.
    pub(super) async fn save_content(
        &mut self,
        request: &SaveRequest,
        source: (SnapshotOrigin, Content),
    ) -> Result<SaveOutcome, SnapshotError> {
        let catalog = Catalog::recent(&self.store).await?;
        (self.save_from(request, catalog, source, &mut |_, _| {})).await
    }

    async fn save_from(
        &mut self,
        request: &SaveRequest,
        mut catalog: Catalog,
        (origin, content): (SnapshotOrigin, Content),
        show: ShowProgress<'_>,
    ) -> Result<SaveOutcome, SnapshotError> {
        let owner = self.check_owner(catalog.generation.as_ref(), &catalog.snapshots, &origin);
        // Data that is about to be lost is saved whoever it belongs to, but claims no store.
        if request.reason == SnapshotReason::Survivor
            && (owner.is_err() || catalog.generation.is_none())
        {
            return self
                .save_as(request, None, (origin, content), None, show)
                .await;
        }
        // Once its revision has caught up, nothing would tell this cluster from the other.
        if let Err(SnapshotError::OtherCluster {
            cause: OtherCluster::Revision { .. },
            ..
        }) = &owner
            && !catalog.is_shared
            && let Err(error) = self.store.write(SHARED_MARK, "").await
        {
            self.warnings.push(error.to_string());
        }
        owner?;
        self.remove_dead_uploads(&mut catalog).await;
        if let Some(recent) = not_due(request, &catalog.snapshots, &origin) {
            self.warnings.extend(catalog.all_warnings());
            return Ok(recent);
        }

        let generation = match catalog.generation {
            Some(generation) => generation,
            None => self.claim_store(request, &origin).await?,
        };
        let emptied = match request.reason {
            SnapshotReason::Final => Some(origin.time),
            _ => rules::emptied(&catalog.snapshots, &origin),
        };
        (self.save_as(request, Some(&generation), (origin, content), emptied, show)).await
    }

    async fn save_as(
        &mut self,
        request: &SaveRequest,
        generation: Option<&Generation>,
        (origin, content): (SnapshotOrigin, Content),
        emptied: Option<Timestamp>,
        show: ShowProgress<'_>,
    ) -> Result<SaveOutcome, SnapshotError> {
        let record = SnapshotRecord {
            generation: generation.map_or(0, |it| it.generation),
            reason: emptied.map_or(request.reason, |_| SnapshotReason::Final),
            origin,
            emptied,
            sha256: None,
            bytes: None,
            host_lock: self.host_lock.name().map(String::from),
        };
        let stem = records::new_stem(Timestamp::now(), record.reason, fastrand::u32(..));
        self.unfinished = Some(stem.clone());
        let outcome = self.upload(request, &content, stem, record, show).await;
        if let Ok(SaveOutcome::Saved(StoredSnapshot { record, .. })) = &outcome {
            self.unfinished = None;
            if !record.origin.linearizable {
                self.warnings.push(format!(
                    "{} has no quorum, so the snapshot may lack acknowledged writes",
                    truncate(&record.origin.member, 80)
                ));
            }
            if let Some(generation) = generation
                && let Err(error) = self.prune(generation, &record.origin.cluster_id).await
            {
                (self.warnings).push(format!("old snapshots are not removed: {error}"));
            }
        }
        self.clean_up().await;
        outcome
    }

    /// `save`, with a limit on the whole.
    pub async fn save_within(
        &mut self,
        limit: Duration,
        request: &SaveRequest,
    ) -> Result<SaveOutcome, SnapshotError> {
        let outcome = timeout(limit, self.save(request, &mut |_, _| {})).await;
        self.clean_up().await;
        outcome.unwrap_or(Err(SnapshotError::OutOfTime(limit)))
    }

    /// Removes what an upload that has not finished has written.
    pub async fn clean_up(&mut self) {
        let Some(stem) = self.unfinished.take() else {
            return;
        };
        let cause = match timeout(CLEAN_UP_TIMEOUT, self.discard(&stem)).await {
            Ok(Ok(())) => return,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the store does not answer".into(),
        };
        self.warnings.push(format!(
            "a later snapshot will remove what this upload has left: {cause}"
        ));
    }

    /// Takes the host's lock. Returns false if a scheduled snapshot should give way.
    async fn take_turn(&mut self, request: &SaveRequest) -> Result<bool, SnapshotError> {
        let began = Instant::now();
        let mut has_waited = false;
        loop {
            self.host_lock = HostLock::try_take(&request.state_dir).await;
            match (&self.host_lock, request.reason) {
                (HostLock::Busy, SnapshotReason::Scheduled) => return Ok(false),
                (HostLock::Busy, SnapshotReason::Manual) => {}
                // An instance that is leaving may have no time to wait.
                _ => return Ok(true),
            }
            if began.elapsed() > HOST_LOCK_TIMEOUT {
                return Err(SnapshotError::HostBusy(HOST_LOCK_TIMEOUT));
            }
            if !std::mem::replace(&mut has_waited, true) {
                tracing::info!("waiting for another snapshot on this host to end");
            }
            sleep(Duration::from_millis(200)).await;
        }
    }

    fn check_owner(
        &self,
        generation: Option<&Generation>,
        snapshots: &[StoredSnapshot],
        origin: &SnapshotOrigin,
    ) -> Result<(), SnapshotError> {
        rules::check_owner(generation, snapshots, origin).map_err(|cause| {
            SnapshotError::OtherCluster {
                store: self.store.url().to_string(),
                cause,
            }
        })
    }

    /// Of two clusters that begin to use a store at once, only one creates its record.
    async fn claim_store(
        &mut self,
        request: &SaveRequest,
        origin: &SnapshotOrigin,
    ) -> Result<Generation, SnapshotError> {
        let mut wanted = Generation::first(Some(origin.cluster_id.clone()), origin.time, None);
        if request.is_in_group {
            let group = timeout(GROUP_TIMEOUT, group_location(&self.aws)).await;
            wanted.group = group.ok().flatten();
        }
        let generation = create_generation(&self.store, &wanted).await?;
        self.check_owner(Some(&generation), &[], origin)?;
        Ok(generation)
    }

    async fn upload(
        &mut self,
        request: &SaveRequest,
        content: &Content,
        stem: String,
        mut record: SnapshotRecord,
        show: ShowProgress<'_>,
    ) -> Result<SaveOutcome, SnapshotError> {
        self.write_record(&stem, &record).await?;
        // Of members whose timers fire together, the one that began first goes on.
        if request.if_older_than.is_some() {
            let mut others = Catalog::recent(&self.store).await?.snapshots;
            others.retain(|other| other.stem < stem || other.is_complete());
            if let Some(recent) = not_due(request, &others, &record.origin) {
                return Ok(recent);
            }
        }

        let member = record.origin.member.clone();
        let mut stream = Pieces::open(content, &member).await?;
        let mut upload = self.store.upload(&records::file_key(&stem));
        let mut hash = HashCheck::new();
        let mut heartbeat = Instant::now();
        while let Some(piece) = stream.next().await? {
            hash.update(&piece);
            upload.write(piece).await?;
            let (copied, total) = stream.progress();
            show(copied, total);
            if heartbeat.elapsed() > UPLOAD_HEARTBEAT {
                self.write_record(&stem, &record).await?;
                heartbeat = Instant::now();
            }
        }
        record.sha256 = Some(
            hash.finish()
                .ok_or(SnapshotError::WrongHash(member.clone()))?,
        );
        let bytes = Some(stream.progress().0);
        record.bytes = bytes;
        self.write_record(&stem, &record).await?;

        upload.flush().await?;
        self.may_still_arrive = true;
        let finished = upload.finish().await;
        self.may_still_arrive = finished.as_ref().is_err_and(StoreError::is_unanswered);
        // Only the reply may have been lost.
        if let Err(error) = finished
            && self.file_size(&stem).await.ok().flatten() != bytes
        {
            return Err(error.into());
        }
        Ok(SaveOutcome::Saved(StoredSnapshot {
            stem,
            record,
            modified: Timestamp::now(),
            bytes,
        }))
    }

    async fn write_record(&self, stem: &str, record: &SnapshotRecord) -> Result<(), SnapshotError> {
        let key = records::record_key(stem);
        Ok(self.store.write(&key, versioned::encode(record)).await?)
    }

    async fn file_size(&self, stem: &str) -> Result<Option<u64>, SnapshotError> {
        let entries = self.store.list(SNAPSHOTS).await?;
        let is_file = |name: &str| name.strip_suffix(".db") == Some(stem);
        let file = entries.iter().find(|entry| is_file(&entry.name));
        Ok(file.map(|file| file.bytes))
    }

    /// The record goes last, since only it leads to the upload, and stays if the file has
    /// arrived or still may.
    async fn discard(&self, stem: &str) -> Result<(), SnapshotError> {
        self.store.abort_uploads(&records::file_key(stem)).await?;
        if !self.may_still_arrive && self.file_size(stem).await?.is_none() {
            self.store.delete(&records::record_key(stem)).await?;
        }
        Ok(())
    }

    async fn remove_dead_uploads(&mut self, catalog: &mut Catalog) {
        let (now, host_lock) = (Timestamp::now(), self.host_lock.name());
        let is_dead = |found: &mut StoredSnapshot| rules::is_dead_upload(found, host_lock, now);
        let dead: Vec<_> = catalog.snapshots.extract_if(.., is_dead).collect();
        for upload in dead {
            if let Err(error) = self.discard(&upload.stem).await {
                return (self.warnings).push(format!("an unfinished upload is left: {error}"));
            }
        }
    }

    /// The file goes first. A record that a kill leaves behind is then taken for a dead upload's.
    async fn prune(
        &mut self,
        generation: &Generation,
        cluster_id: &str,
    ) -> Result<(), SnapshotError> {
        let mut catalog = Catalog::all(&self.store).await?;
        self.warnings.extend(catalog.all_warnings());
        if catalog.is_shared {
            return Ok(());
        }
        catalog.snapshots.retain(|StoredSnapshot { record, .. }| {
            record.generation < generation.generation || record.origin.cluster_id == cluster_id
        });
        let named = named_snapshots(&self.store, generation).await?;
        let named: Vec<_> = named.iter().map(String::as_str).collect();
        for snapshot in rules::expired(&catalog.snapshots, &named, Timestamp::now()) {
            tracing::debug!("deleting {}", snapshot.name());
            self.store.delete(&snapshot.file_key()).await?;
            (self.store.delete(&records::record_key(&snapshot.stem))).await?;
        }
        Ok(())
    }
}

fn not_due(
    request: &SaveRequest,
    snapshots: &[StoredSnapshot],
    origin: &SnapshotOrigin,
) -> Option<SaveOutcome> {
    let recent = rules::recent_enough(snapshots, origin, request.if_older_than?, Timestamp::now());
    recent.cloned().map(SaveOutcome::NotDue)
}

async fn group_location(aws: &Aws) -> Option<GroupLocation> {
    let identity = aws.api.metadata.identity().await.ok()?;
    Some(GroupLocation {
        name: aws.group().await.ok()?.value,
        region: identity.region.clone(),
        account: identity.account_id.clone(),
    })
}
