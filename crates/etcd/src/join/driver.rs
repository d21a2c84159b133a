//! Carries out the actions of `join`'s machine.

use std::rc::Rc;
use std::time::Duration;

use aws::{Aws, AwsError};
use base::wait::GRACE_PERIOD;
use base::{Finding, StateChange};
use host::names::{Location, locate};
use host::notify;
use tokio::time::{Instant, sleep, timeout};
use url::Url;

use super::change::SurvivorSave;
use super::disk::JoinFiles;
use super::machine::{Join, JoinAction, JoinError, JoinEvent};
use super::planner::JoinChange;
use super::restore;
use super::status::StatusFile;
use crate::client::TxnOutcome;
use crate::observe::{GroupProbe, Network};
use crate::recover::RecoveryStore;
use crate::snapshot::{
    OnDisk, SaveRequest, SnapshotError, SnapshotReason, create_generation, save_survivor,
};
use crate::spec::{EtcdSpec, JoinSpec};
use crate::view::{DiskState, GroupStatus};

/// For how long the metadata service is tried, before the record is trusted in its place.
const METADATA_TIMEOUT: Duration = Duration::from_secs(8);

/// For how long a member that has its data waits to hear what its peers know of it.
const OPTIONAL_POLL_TIMEOUT: Duration = Duration::from_secs(6);

/// Runs `join`.
pub struct JoinDriver {
    spec: JoinSpec,
    aws: Rc<Aws>,
    store: Option<RecoveryStore>,
    machine: Join,
    probe: GroupProbe<Network>,
    files: JoinFiles,
    /// `None` in a dry run.
    status: Option<StatusFile>,
    /// The write that saves this member's peers, as the last poll found them.
    own_answer: Option<StateChange>,
    began: Instant,
    /// The instance id from the disk, used after giving up on the metadata service.
    assumed_instance: Option<String>,
}

impl JoinDriver {
    /// `etcd` gives the credentials and the lock's key. The deadline counts from now.
    pub fn new(spec: &JoinSpec, etcd: &EtcdSpec, aws: Rc<Aws>, deadline: Duration) -> Self {
        let open = |url| {
            RecoveryStore::new(
                url,
                aws.clone(),
                spec.restore_tool.clone(),
                spec.data_dir.clone(),
            )
        };
        JoinDriver {
            spec: spec.clone(),
            store: spec.store.as_ref().map(open),
            aws,
            machine: Join::new(spec.clone(), deadline, fastrand::u32(..)),
            probe: GroupProbe::new(Network::default(), spec, etcd),
            files: JoinFiles::new(spec),
            status: (!spec.dry_run).then(|| StatusFile::new(&spec.state_dir)),
            own_answer: None,
            began: Instant::now(),
            assumed_instance: None,
        }
    }

    /// Runs the machine, and calls `show` with what `join` is waiting for. Call
    /// [`JoinDriver::finish`] afterwards, even if this future is cancelled.
    pub async fn run(&mut self, show: &mut dyn FnMut(&Finding)) {
        if !self.spec.dry_run {
            let _ = timeout(GRACE_PERIOD, restore::discard_unfinished(&self.spec)).await;
        }
        self.drive(JoinEvent::Start, show).await;
    }

    /// Frees the lock where it is still held, and returns the result. With `--watch` it also returns
    /// the driver that keeps watch over this member's data.
    pub async fn finish(mut self, is_interrupted: bool) -> (Finding, Option<JoinDriver>) {
        let limit = if is_interrupted {
            GRACE_PERIOD / 2
        } else {
            GRACE_PERIOD * 2
        };
        let _ = timeout(
            limit,
            self.drive(JoinEvent::Stop { is_interrupted }, &mut |_| {}),
        )
        .await;
        let (successor, is_data_safe) = (self.machine.successor(), self.machine.is_data_safe());
        let result = self.machine.into_result();
        if let Some(status) = &mut self.status {
            status.publish(&result, is_data_safe).await;
            let changes = self.own_answer.take().into_iter().collect();
            status.directory.apply(changes).await;
        }
        let watch = successor
            .filter(|_| !is_interrupted)
            .map(|machine| JoinDriver {
                machine,
                began: Instant::now(),
                ..self
            });
        (result, watch)
    }

    /// Whether it has only been keeping watch, so that an interruption is an ordinary stop.
    pub fn is_watching(&self) -> bool {
        self.machine.is_watching()
    }

    async fn drive(&mut self, first: JoinEvent, show: &mut dyn FnMut(&Finding)) {
        // The caller limits the clean-up.
        let has_deadline = matches!(first, JoinEvent::Start);
        let mut actions = self.machine.next(first, self.began.elapsed());
        loop {
            for action in std::mem::take(&mut actions) {
                if action == JoinAction::Finish {
                    return;
                }
                let deadline = self.machine.deadline().filter(|_| has_deadline);
                let left = deadline.map_or(Duration::MAX, |deadline| {
                    (deadline + GRACE_PERIOD).saturating_sub(self.began.elapsed())
                });
                match timeout(left, self.perform(action, show)).await {
                    Ok(Some(result)) => {
                        let event = result.unwrap_or_else(JoinEvent::Failed);
                        actions = self.machine.next(event, self.began.elapsed());
                    }
                    Ok(None) => {}
                    Err(_) => return,
                }
            }
        }
    }

    /// `None` for an action that has no result.
    async fn perform(
        &mut self,
        action: JoinAction,
        show: &mut dyn FnMut(&Finding),
    ) -> Option<Result<JoinEvent, JoinError>> {
        if matches!(
            action,
            JoinAction::Sleep(_) | JoinAction::WaitForFailure { .. }
        ) {
            let finding = self.machine.finding();
            show(finding);
            if let Some(status) = &mut self.status {
                status.publish(finding, self.machine.is_data_safe()).await;
            }
        }
        match action {
            JoinAction::Finish => {}
            JoinAction::Sleep(pause) => sleep(pause).await,
            JoinAction::WaitForFailure { instance } => {
                self.probe.until_member_fails(&instance).await
            }
            JoinAction::ReadDisk => return Some(self.read_disk().await),
            JoinAction::Poll {
                instance,
                has_data,
                is_optional,
            } => return Some(self.poll(&instance, has_data, is_optional).await),
            JoinAction::PollEtcd { instance } => {
                let seen = self.probe.poll_etcd(&*self.aws, &instance).await;
                return Some(Ok(JoinEvent::EtcdPolled(seen.into())));
            }
            JoinAction::Apply(change) => return Some(self.apply(&change).await),
        }
        None
    }

    async fn read_disk(&mut self) -> Result<JoinEvent, JoinError> {
        let disk = self.files.read().await?;
        let instance = self.instance(&disk).await.map_err(JoinError::Aws)?;
        Ok(JoinEvent::DiskRead { instance, disk })
    }

    async fn poll(
        &mut self,
        instance: &str,
        has_data: bool,
        is_optional: bool,
    ) -> Result<JoinEvent, JoinError> {
        let polling = self
            .probe
            .poll(&*self.aws, self.store.as_ref(), instance, has_data);
        let seen = if is_optional {
            let seen = timeout(OPTIONAL_POLL_TIMEOUT, polling)
                .await
                .ok()
                .and_then(Result::ok);
            seen.unwrap_or_else(|| GroupStatus::empty(instance.into()))
        } else {
            polling.await.map_err(JoinError::Aws)?
        };
        self.own_answer = self
            .probe
            .own_answer(&seen)
            .map(|answer| StateChange::Member {
                instance: Some(instance.into()),
                answer,
            });
        Ok(JoinEvent::Polled(seen.into(), self.files.read().await?))
    }

    async fn apply(&mut self, change: &JoinChange) -> Result<JoinEvent, JoinError> {
        let GroupProbe { client, etcd, .. } = &self.probe;
        let leader = client.connect(etcd, None);
        let mut event = JoinEvent::Applied;
        match change {
            JoinChange::WriteEnvironment(record) => {
                self.files.write_record(record).await?;
                self.files.write_environment(&record.environment).await?;
            }
            JoinChange::SaveRecord(record) => self.files.write_record(record).await?,
            JoinChange::DeleteEnvironment => self.files.delete_environment().await?,
            JoinChange::LetEtcdStart => {
                notify::ready();
                restore::start_etcd_again(&self.spec).await;
            }
            JoinChange::WriteLock(write) => {
                event = JoinEvent::LockWritten(client.write_lock(etcd, write).await?)
            }
            JoinChange::Remove(member, _) => leader.await?.remove_member(member.id).await?,
            JoinChange::AddLearner(url) => leader.await?.add_learner(url).await?,
            JoinChange::Promote(id) => leader.await?.promote(*id).await?,
            JoinChange::CreateGeneration(generation) => {
                let store = &self.store()?.store;
                let stands = create_generation(store, generation).await.map_err(failed)?;
                if stands != **generation {
                    return Ok(event);
                }
            }
            JoinChange::WriteReport(generation, report) => {
                let written = self.store()?.write_report(*generation, report).await;
                return written.map(|()| event).map_err(failed);
            }
            JoinChange::SaveSurvivor(save) => return Ok(self.save(save).await),
            JoinChange::Restore(job) => {
                let store = &self.store()?.store;
                (restore::restore(&self.spec, store, self.aws.clone(), job).await)
                    .map_err(failed)?
            }
            JoinChange::InstallRestored(record) => {
                self.files.write_record(record).await?;
                restore::install(&self.spec).await.map_err(retryable)?;
            }
            JoinChange::DiscardRestored => restore::discard(&self.spec).await.map_err(retryable)?,
            JoinChange::MoveDataAside(record) => {
                self.files.write_record(record).await?;
                self.files.delete_environment().await?;
                if let Some(place) = restore::move_aside(&self.spec).await.map_err(retryable)? {
                    tracing::info!("the old data is now in {}", place.display());
                }
                self.own_answer = None;
                if let Some(status) = &self.status {
                    status.directory.forget_member().await;
                }
            }
        }
        if !matches!(event, JoinEvent::LockWritten(TxnOutcome::Conflict)) {
            tracing::info!("done: {change}");
        }
        Ok(event)
    }

    fn store(&self) -> Result<&RecoveryStore, JoinError> {
        let missing = || retryable(std::io::Error::other("there is no store"));
        self.store.as_ref().ok_or_else(missing)
    }

    async fn save(&self, save: &SurvivorSave) -> JoinEvent {
        let request = SaveRequest {
            etcd: self.probe.etcd.clone(),
            reason: SnapshotReason::Survivor,
            if_older_than: None,
            other_hosts: Vec::new(),
            is_in_group: true,
            state_dir: self.spec.state_dir.clone(),
        };
        let on_disk = save.on_disk.clone().map(|members| OnDisk {
            data_dir: &self.spec.data_dir,
            tool: self.spec.restore_tool.as_deref(),
            instance: &save.instance,
            members,
        });
        let saved = async {
            let store = (self.store().map_err(|error| error.to_string())?)
                .store
                .url();
            let client_url = save.client_url.as_ref().and_then(|url| url.parse().ok());
            let saving = save_survivor(
                (store, &self.aws),
                &request,
                client_url,
                on_disk,
                Duration::MAX,
            );
            saving.await.map_err(|error| error.to_string())
        };
        let saved = saved.await;
        if let Err(cause) = &saved {
            tracing::warn!("the data of {} is not saved: {cause}", save.instance);
        }
        JoinEvent::SurvivorSaved(saved)
    }

    /// Without the metadata service, a host that has the recorded address is the recorded instance.
    async fn instance(&mut self, disk: &DiskState) -> Result<String, AwsError> {
        if let Some(instance) = &self.assumed_instance {
            return Ok(instance.clone());
        }
        let began = Instant::now();
        loop {
            let error = match self.aws.instance_id().await {
                Ok(id) => return Ok(id),
                Err(error) => error,
            };
            let Some(instance) = recorded_instance(disk).await else {
                return Err(error);
            };
            if matches!(error, AwsError::Setup(_)) || began.elapsed() > METADATA_TIMEOUT {
                tracing::warn!(
                    "{error}. Assuming that this host is {instance}, because it has that instance's address"
                );
                return Ok(self.assumed_instance.insert(instance).clone());
            }
            sleep(Duration::from_secs(1)).await;
        }
    }
}

fn failed(error: SnapshotError) -> JoinError {
    JoinError::Recovery {
        is_damaged: matches!(error, SnapshotError::Damaged { .. }),
        cause: error.cause(),
    }
}

fn retryable(error: std::io::Error) -> JoinError {
    JoinError::Recovery {
        is_damaged: false,
        cause: host::describe(&error),
    }
}

/// The instance whose data is on this disk, if this host has that instance's address.
async fn recorded_instance(disk: &DiskState) -> Option<String> {
    let by_record = disk
        .record
        .as_ref()
        .map(|record| (&record.instance, &record.peer_url));
    let by_data = || {
        disk.owner
            .as_ref()
            .and_then(|owner| Some((&owner.name, owner.peer_urls.first()?)))
    };
    let (instance, url) = by_record.or_else(by_data)?;
    (disk.has_data && locate(&Url::parse(url).ok()?).await == Location::Here)
        .then(|| instance.clone())
}
