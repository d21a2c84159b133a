//! Reading the cluster-wide lock, and finding out whether it is stale.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use aws_smithy_types::DateTime;
use tokio::time::{Instant, timeout};

use super::answer::Api;
use super::judge::Judge;
use super::spec::{EtcdSpec, Level};
use super::survey::Surveyor;
use crate::aws::Aws;
use crate::etcd::lock::{HeldLock, LockRecord, Staleness};
use crate::etcd::{AuthError, Connection, EtcdError, READ_LIMIT};
use crate::model::Finding;

/// How often EC2 is asked about one holder.
const EC2_INTERVAL: Duration = Duration::from_secs(5);
/// Short enough not to count as a gap between looks.
const EC2_LIMIT: Duration = Duration::from_millis(2500);
/// EC2 may not list an instance in its first moments, so only after this is an unknown one gone.
const EC2_LAG: Duration = Duration::from_secs(300);

/// Seconds since 1970.
pub fn wall_clock() -> i64 {
    DateTime::from(SystemTime::now()).secs()
}

/// What EC2 last said of an instance: that it is gone or not, or why it would not say.
struct Ec2Answer {
    instance: String,
    asked: Instant,
    is_gone: Result<bool, String>,
}

pub struct LockReader {
    key: String,
    aws: Rc<Aws>,
    last: RefCell<Option<Ec2Answer>>,
}

impl LockReader {
    pub fn new(key: String, aws: Rc<Aws>) -> LockReader {
        LockReader {
            key,
            aws,
            last: RefCell::default(),
        }
    }

    /// `None` if the lock is free. EC2 is not asked about the members that are `alive`.
    pub async fn read(
        &self,
        connection: &Connection,
        alive: &[u64],
    ) -> Result<Option<HeldLock>, EtcdError> {
        let Some(entry) = connection.get(&self.key).await? else {
            return Ok(None);
        };
        let mut lock = HeldLock {
            revision: entry.revision,
            record: LockRecord::decode(&entry.value),
            stale: None,
            doubt: None,
        };
        let Some(record) = &lock.record else {
            return Ok(Some(lock));
        };
        let member = record.holder.member_id();
        // An earlier list might lack a holder that has only just joined.
        let view = connection.members(READ_LIMIT).await?;
        if member.is_some_and(|id| view.members.iter().all(|member| member.id != id)) {
            lock.stale = Some(Staleness::LeftCluster);
        } else if record.is_abandoned_claim(wall_clock()) {
            lock.stale = Some(Staleness::AbandonedClaim);
        } else if !member.is_some_and(|id| alive.contains(&id)) {
            match self.is_instance_gone(record).await {
                Ok(is_gone) => lock.stale = is_gone.then_some(Staleness::InstanceGone),
                Err(cause) => lock.doubt = Some(cause),
            }
        }
        Ok(Some(lock))
    }

    async fn is_instance_gone(&self, record: &LockRecord) -> Result<bool, String> {
        let Some(instance) = &record.holder.instance else {
            return Ok(false);
        };
        if let Some(last) = self.last.borrow().as_ref()
            && last.instance == *instance
            && last.asked.elapsed() < EC2_INTERVAL
        {
            return last.is_gone.clone();
        }
        let asking = self.aws.api.is_instance_terminated(instance);
        let is_gone = match timeout(EC2_LIMIT, asking).await {
            Ok(Ok(answer)) => Ok(answer.unwrap_or(record.age(wall_clock()) > EC2_LAG)),
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err("no answer in time".into()),
        };
        let is_gone = is_gone.map_err(|cause| {
            format!(
                "cannot tell whether {instance} is gone: ec2:DescribeInstances failed ({cause})"
            )
        });
        self.last.replace(Some(Ec2Answer {
            instance: instance.clone(),
            asked: Instant::now(),
            is_gone: is_gone.clone(),
        }));
        is_gone
    }
}

/// The no for a lock that another holds, with the way out. `now` is in seconds since 1970.
pub fn refusal(lock: &HeldLock, now: i64) -> Finding {
    let mut finding = Finding::pending(lock.describe(now));
    finding.details.extend(lock.doubt.clone());
    if lock
        .record
        .as_ref()
        .is_some_and(|record| record.stopping && !record.leaving)
    {
        finding = finding.then_run("cfn-ready unlock  # on the holder, once its work is done");
    }
    finding.then_run("cfn-ready unlock --force  # only if the holder is not about to stop")
}

impl LockReader {
    /// Turns the yes of `gate`, `spare` or `all` into a no while another member holds the lock.
    pub(super) async fn veto(
        &self,
        spec: &EtcdSpec,
        judge: &Judge<'_>,
        surveyor: &mut Surveyor,
        finding: &mut Finding,
    ) {
        if !finding.is_ready() || matches!(spec.level, Level::Quorum | Level::Member) {
            return;
        }
        let Some(cluster) = &judge.cluster else {
            return;
        };
        let healthy = || cluster.standings.iter().filter(|one| one.fault.is_none());
        let nearest = healthy().max_by_key(|standing| cluster.is_this(standing));
        let answer = nearest.and_then(|standing| standing.answer);
        let over_grpc = answer.filter(|(_, answer)| answer.api == Api::Grpc);
        let Some(url) = over_grpc.and_then(|(address, _)| address.parse().ok()) else {
            return;
        };
        let alive: Vec<_> = healthy().map(|standing| standing.member.id).collect();
        let endpoint = surveyor.endpoint(&url);
        let reading = async { self.read(&endpoint.connect(spec).await?, &alive).await };
        let is_own = |lock: &HeldLock| cluster.this.is_some_and(|this| lock.is_held_by(this.id));
        let no = match reading.await {
            Ok(Some(lock)) if lock.stale.is_none() && !is_own(&lock) => {
                refusal(&lock, wall_clock())
            }
            // Where RBAC hides the key, the answer is the one without a lock.
            Ok(_)
            | Err(EtcdError::Auth(AuthError::PermissionDenied | AuthError::LoginRequired, _)) => {
                return;
            }
            Err(error) => Finding::pending(format!("cannot read the lock at {url}: {error}")),
        };
        (finding.state, finding.reason) = (no.state, no.reason);
        finding.details.extend(no.details);
        finding.next = no.next;
    }
}
