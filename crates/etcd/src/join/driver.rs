//! Carries out the actions of `join`'s machine.

use std::time::Duration;

use aws::{Aws, AwsError};
use base::wait::GRACE_PERIOD;
use base::{Finding, StateChange};
use host::names::{Location, locate};
use host::notify;
use tokio::time::{Instant, sleep, timeout};
use url::Url;

use super::disk::JoinFiles;
use super::machine::{Join, JoinAction, JoinError, JoinEvent};
use super::planner::JoinChange;
use super::status::StatusFile;
use crate::client::TxnOutcome;
use crate::observe::{GroupProbe, Network};
use crate::spec::{EtcdSpec, JoinSpec};
use crate::view::{DiskState, GroupStatus};

/// For how long the metadata service is tried, before the record is trusted in its place.
const METADATA_TIMEOUT: Duration = Duration::from_secs(8);

/// For how long a member that has its data waits to hear what its peers know of it.
const OPTIONAL_POLL_TIMEOUT: Duration = Duration::from_secs(6);

/// Runs `join`.
pub struct JoinDriver<'a> {
    aws: &'a Aws,
    machine: Join,
    probe: GroupProbe<Network>,
    files: JoinFiles,
    /// `None` in a dry run.
    status: Option<StatusFile>,
    /// The write that saves this member's peers, as the last poll found them.
    own_answer: Option<StateChange>,
    began: Instant,
    deadline: Duration,
    /// The instance id from the disk, used after giving up on the metadata service.
    assumed_instance: Option<String>,
}

impl<'a> JoinDriver<'a> {
    /// `etcd` gives the credentials and the lock's key. The deadline counts from now.
    pub fn new(spec: &JoinSpec, etcd: &EtcdSpec, aws: &'a Aws, deadline: Duration) -> Self {
        JoinDriver {
            aws,
            machine: Join::new(spec.clone(), deadline, fastrand::u32(..)),
            probe: GroupProbe::new(Network::default(), spec, etcd),
            files: JoinFiles::new(spec),
            status: (!spec.dry_run).then(|| StatusFile::new(&spec.state_dir)),
            own_answer: None,
            began: Instant::now(),
            deadline,
            assumed_instance: None,
        }
    }

    /// Runs the machine, and calls `show` with what `join` is waiting for. Call
    /// [`JoinDriver::finish`] afterwards, even if this future is cancelled.
    pub async fn run(&mut self, show: &mut dyn FnMut(&Finding)) {
        let _ = timeout(
            self.deadline + GRACE_PERIOD,
            self.drive(JoinEvent::Start, show),
        )
        .await;
    }

    /// Frees the lock where it is still held, and returns the result.
    pub async fn finish(mut self, is_interrupted: bool) -> Finding {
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
        let result = self.machine.into_result();
        if let Some(status) = &mut self.status {
            status.publish(&result).await;
            status
                .directory
                .apply(self.own_answer.into_iter().collect())
                .await;
        }
        result
    }

    async fn drive(&mut self, first: JoinEvent, show: &mut dyn FnMut(&Finding)) {
        let mut actions = self.machine.next(first, self.began.elapsed());
        loop {
            for action in std::mem::take(&mut actions) {
                let result = match action {
                    JoinAction::Finish => return,
                    JoinAction::Sleep(pause) => {
                        show(self.machine.finding());
                        if let Some(status) = &mut self.status {
                            status.publish(self.machine.finding()).await;
                        }
                        sleep(pause).await;
                        continue;
                    }
                    JoinAction::ReadDisk => self.read_disk().await,
                    JoinAction::Poll {
                        instance,
                        has_data,
                        is_optional,
                    } => self.poll(&instance, has_data, is_optional).await,
                    JoinAction::PollEtcd { instance } => Ok(JoinEvent::EtcdPolled(
                        self.probe.poll_etcd(self.aws, &instance).await.into(),
                    )),
                    JoinAction::Apply(change) => self.apply(&change).await,
                };
                let event = result.unwrap_or_else(JoinEvent::Failed);
                actions = self.machine.next(event, self.began.elapsed());
            }
        }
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
        let polling = self.probe.poll(self.aws, instance, has_data);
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
            JoinChange::LetEtcdStart => notify::ready(),
            JoinChange::WriteLock(write) => {
                event = JoinEvent::LockWritten(client.write_lock(etcd, write).await?)
            }
            JoinChange::Remove(member, _) => leader.await?.remove_member(member.id).await?,
            JoinChange::AddLearner(url) => leader.await?.add_learner(url).await?,
            JoinChange::Promote(id) => leader.await?.promote(*id).await?,
        }
        if !matches!(event, JoinEvent::LockWritten(TxnOutcome::Conflict)) {
            tracing::info!("done: {change}");
        }
        Ok(event)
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
