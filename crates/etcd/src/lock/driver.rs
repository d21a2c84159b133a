//! Carries out the actions of the lock's machines.

use std::rc::Rc;
use std::time::Duration;

use aws::Aws;
use base::{CheckReport, Finding, MemberAnswer, Permanence, StateChange, Verdict};
use host::state::StateDirectory;
use host::watchers::Clock;

use super::{LockAction, LockEvent, LockMachine, LockPurpose, LockRequest};
use crate::client::lock::{LockWrite, wall_clock};
use crate::client::{EtcdConnection, EtcdError, TxnOutcome};
use crate::observe::{MembershipProbe, Network, own_location};
use crate::spec::{Level, LockSpec};
use crate::view::MembershipStatus;

/// A host outside EC2 waits no longer than this for a metadata service.
const IDENTITY_TIMEOUT: Duration = Duration::from_secs(1);

/// Is given the checks after each step.
pub type ShowChecks<'a> = &'a mut dyn FnMut(&[CheckReport]);

/// The flags cannot tell which member is this host's.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct LockUsageError(String);

/// Polls and writes for the lock's machines and for `leave`.
pub struct LockDriver {
    spec: LockSpec,
    aws: Rc<Aws>,
    pub(crate) probe: MembershipProbe<Network>,
    store: StateDirectory,
    /// This member's last answer, as the state directory holds it.
    stored: Option<MemberAnswer>,
    /// This host's EC2 instance, if it is one.
    instance: Option<String>,
}

impl LockDriver {
    /// Loads what is remembered of this member. The polls ask whether `level` holds.
    pub async fn open(spec: &LockSpec, aws: Rc<Aws>, level: Level) -> LockDriver {
        let store = StateDirectory::open(spec.state_dir.clone());
        let (memory, instance) = tokio::join!(
            store.read(Vec::new()),
            tokio::time::timeout(IDENTITY_TIMEOUT, aws.instance_id())
        );
        let instance = instance.ok().and_then(Result::ok);
        memory.warnings.iter().for_each(|w| tracing::warn!("{w}"));
        let stored = memory
            .member
            .filter(|(writer, _)| !base::came_with_image(writer.as_deref(), instance.as_deref()))
            .map(|(_, answer)| answer);
        LockDriver {
            probe: MembershipProbe::new(Network::default(), spec, level, stored.clone()),
            spec: spec.clone(),
            aws,
            store,
            stored,
            instance,
        }
    }

    /// A request for the lock, on behalf of the member. With `--etcd-member`, that may run on
    /// another instance than this one.
    pub fn request_to_stop(&self, reason: String) -> LockRequest {
        let instance = self
            .instance
            .clone()
            .filter(|_| self.spec.etcd.member.is_none());
        LockRequest {
            purpose: LockPurpose::Stop,
            reason,
            location: instance.as_ref().and_then(|_| own_location(&self.aws)),
            instance,
            peer_url: None,
            writer: fastrand::u32(..),
        }
    }

    /// Changes what the polls ask, and forgets earlier measurements.
    pub fn set_level(&mut self, level: Level) {
        let last = self.probe.last.take();
        self.probe = MembershipProbe::new(Network::default(), &self.spec, level, last);
    }

    /// Runs a machine to its verdict. With `needs_member`, the flags must tell which member is this host's.
    pub async fn run(
        &mut self,
        machine: &mut dyn LockMachine,
        needs_member: bool,
        show: ShowChecks<'_>,
    ) -> Result<Verdict, LockUsageError> {
        let clock = Clock::start();
        let mut actions = machine.next(LockEvent::Start, clock.now());
        loop {
            for action in std::mem::take(&mut actions) {
                let event = match action {
                    LockAction::Finish(verdict) => return Ok(verdict),
                    LockAction::Sleep(pause) => {
                        tokio::time::sleep(pause).await;
                        continue;
                    }
                    LockAction::Write(write) => LockEvent::Written(self.write(&write).await),
                    LockAction::Poll => {
                        let status = self.poll(clock).await;
                        if needs_member && status.finding.permanence == Permanence::UsageError {
                            return Err(LockUsageError(status.finding.reason));
                        }
                        LockEvent::Polled(Box::new(status))
                    }
                };
                actions = machine.next(event, clock.now());
                show(&reports(machine.findings()));
            }
        }
    }

    /// Polls, and stores this member's peers, through which a later process can ask when it is down.
    pub(crate) async fn poll(&mut self, clock: Clock) -> MembershipStatus {
        let mut status = self.probe.poll(&*self.aws, || clock.now()).await;
        if let Some(answer) = self.probe.last.clone()
            && self.stored.replace(answer.clone()).as_ref() != Some(&answer)
        {
            let instance = self.instance.clone();
            let change = StateChange::Member { instance, answer };
            for warning in self.store.apply(vec![change]).await {
                tracing::warn!("{warning}");
            }
            // A slow disk is part of the poll, and no gap between two.
            status.ended = clock.now();
            status.clock = wall_clock();
        }
        status
    }

    pub(crate) async fn write(&self, write: &LockWrite) -> Result<TxnOutcome, EtcdError> {
        self.probe.client.write_lock(&self.probe.spec, write).await
    }

    /// A connection to a member that served reads at the last poll: to this one, or to the best.
    pub(crate) async fn connect(&self, member: Option<u64>) -> Result<EtcdConnection, EtcdError> {
        self.probe.client.connect(&self.probe.spec, member).await
    }
}

/// A report's checks, from their names and findings.
pub fn reports<'a>(findings: impl IntoIterator<Item = (&'a str, &'a Finding)>) -> Vec<CheckReport> {
    let report = |(name, finding): (&str, &Finding)| CheckReport {
        name: name.into(),
        advisory: false,
        finding: finding.clone(),
        lasted: Duration::ZERO,
    };
    findings.into_iter().map(report).collect()
}
