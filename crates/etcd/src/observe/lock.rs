//! Reads the lock, and asks whether its holder is gone.

use std::time::Duration;

use base::Finding;

use super::ClusterClient;
use super::links::WARNINGS_INTERVAL;
use super::{AwsReader, Transport, instances};
use crate::client::lock::{HeldLock, LockRecord, StaleReason};
use crate::client::{EtcdError, READ_TIMEOUT};
use crate::rules::verdict::Assessment;
use crate::rules::{self, instance};
use crate::spec::{EtcdSpec, Level};
use crate::view::InstanceStatus;

/// How often EC2 is asked about one holder of the lock.
const EC2_INTERVAL: Duration = Duration::from_secs(5);
/// For that question. Short enough not to count as a gap between polls.
const HOLDER_TIMEOUT: Duration = Duration::from_millis(2500);

/// What EC2 last said of the instance of the lock's holder.
pub(super) struct HolderStatus {
    instance: String,
    asked: Duration,
    status: InstanceStatus,
}

impl<T: Transport> ClusterClient<T> {
    /// The finding of the etcd check. While another member holds the lock, a yes that rests on a
    /// spare voter becomes a no.
    pub async fn finding_with_lock(
        &mut self,
        assessment: &Assessment<'_>,
        aws: &impl AwsReader,
    ) -> Finding {
        let mut finding = assessment.finding();
        if let Some(cluster) = &assessment.cluster
            && assessment.spec.level != Level::Quorum
            && !assessment.spec.lock_key.is_empty()
            && let Some(address) = rules::lock::address_to_read(cluster, &finding)
        {
            let now = self.transport.now();
            let is_recent = |(read, _): &(Duration, _)| {
                assessment.spec.level == Level::Member && now < *read + WARNINGS_INTERVAL
            };
            let (read, lock) = match self.lock_for_warnings.take().filter(is_recent) {
                Some(recent) => recent,
                None => {
                    self.prefer(vec![(None, address.into())]);
                    (
                        now,
                        self.read_lock(assessment.spec, &cluster.serving_ids(), aws)
                            .await,
                    )
                }
            };
            rules::lock::apply_to_verdict(
                &mut finding,
                assessment.spec,
                cluster,
                &lock,
                self.transport.wall_clock(),
            );
            self.lock_for_warnings = Some((read, lock));
        }
        finding
    }

    /// `None` if the lock is free. EC2 is not asked about the members that are `alive`.
    pub(super) async fn read_lock(
        &mut self,
        spec: &EtcdSpec,
        alive: &[u64],
        aws: &impl AwsReader,
    ) -> Result<Option<HeldLock>, EtcdError> {
        let connection = self.connect(spec, None).await?;
        let Some(entry) = self.transport.get(&connection, &spec.lock_key).await? else {
            return Ok(None);
        };
        let mut lock = HeldLock {
            revision: entry.revision,
            record: LockRecord::decode(&entry.value),
            stale: None,
            ec2_error: None,
        };
        let Some(record) = &lock.record else {
            return Ok(Some(lock));
        };
        // An earlier list might lack a holder that has only just joined.
        let list = self.transport.members(&connection, READ_TIMEOUT).await?;
        lock.stale = rules::lock::stale_in_etcd(record, &list, alive, self.transport.wall_clock());
        if lock.stale.is_none()
            && let Some(id) = rules::lock::instance_to_check(record, alive)
        {
            let status = self.holder_status(id, record, aws).await;
            lock.stale = instance::is_gone(&status).then_some(StaleReason::InstanceGone);
            lock.ec2_error = match status {
                InstanceStatus::Unknown(cause) => Some(format!(
                    "cannot tell whether {id} is gone: ec2:DescribeInstances failed ({cause})"
                )),
                InstanceStatus::NeverSeen => Some(format!(
                    "EC2 does not list {id}, but it may be in another region or account"
                )),
                _ => None,
            };
        }
        Ok(Some(lock))
    }

    async fn holder_status(
        &mut self,
        id: &str,
        record: &LockRecord,
        aws: &impl AwsReader,
    ) -> InstanceStatus {
        if let Some(last) = &self.holder
            && last.instance == id
            && self.transport.now() < last.asked + EC2_INTERVAL
        {
            return last.status.clone();
        }
        let status = tokio::select! {
            biased;
            status = instances::of_holder(aws, id, record, self.transport.wall_clock()) => status,
            () = self.transport.sleep(HOLDER_TIMEOUT) => InstanceStatus::Unknown("no answer in time".into()),
        };
        self.holder = Some(HolderStatus {
            instance: id.into(),
            asked: self.transport.now(),
            status: status.clone(),
        });
        status
    }
}
