//! Takes the machine's steps, until this member is a voter or the time is up.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::answers::Endpoints;
use super::cluster::Cluster;
use super::machine::Machine;
use super::observation::{LockState, Observation};
use super::observer::{Observer, Setback};
use super::preview::preview;
use super::spec::JoinSpec;
use super::step::{Action, NEEDS_ROOT, Step, lock_record};
use crate::aws::Aws;
use crate::check::etcd::wall_clock;
use crate::etcd::{ABSENT, Access, AuthError, Connection, EtcdError, Swapped};
use crate::host::notify;
use crate::model::Finding;
use crate::wait::OVERTIME;

/// The pause after a round that changed nothing.
const PAUSE: Duration = Duration::from_secs(1);

enum Failure {
    Disk(io::Error),
    Etcd(EtcdError),
    /// Someone else wrote the lock's key first.
    Conflict,
}

pub struct Driver<'a> {
    spec: &'a JoinSpec,
    machine: Machine,
    observer: Observer<'a>,
    seen: Option<Observation>,
    began: Instant,
    /// What it waits for, or its result.
    finding: Finding,
    changes: Vec<String>,
    /// From the attempt to take the lock, whose reply may be lost, until it is known not to be ours.
    may_hold_lock: bool,
}

impl<'a> Driver<'a> {
    pub fn new(spec: &'a JoinSpec, access: Access<'a>, aws: &'a Rc<Aws>) -> Self {
        Driver {
            spec,
            machine: Machine::new(spec.clone()),
            observer: Observer::new(spec, aws, Endpoints::new(access)),
            seen: None,
            began: Instant::now(),
            finding: Finding::unknown("no answer yet"),
            changes: Vec::new(),
            may_hold_lock: false,
        }
    }

    /// `show` is told what it waits for. Whether it returns or is cancelled, [`Driver::finish`] follows.
    pub async fn run(&mut self, limit: Duration, show: &mut dyn FnMut(&Finding)) {
        let _ = timeout(limit + OVERTIME, self.take_steps(limit, show)).await;
    }

    /// Frees the lock where it is still held, and returns the result.
    pub async fn finish(mut self, is_interrupted: bool) -> Finding {
        if self.may_hold_lock && !self.finding.is_ready() {
            let limit = if is_interrupted {
                OVERTIME / 2
            } else {
                OVERTIME * 2
            };
            let _ = timeout(limit, self.wind_up(is_interrupted)).await;
            if self.may_hold_lock {
                let warning = "this instance may still hold the lock; run `cfn-ready join` again, or `cfn-ready unlock --force`";
                self.finding.warnings.push(warning.into());
            }
        }
        self.finding.details.extend(self.changes);
        self.finding
    }

    async fn take_steps(&mut self, limit: Duration, show: &mut dyn FnMut(&Finding)) {
        loop {
            let outcome = match self.next_step().await {
                Ok(Step::Act(action)) => match self.perform(&action).await {
                    Ok(()) => continue,
                    Err(failure) => explain(&action, failure),
                },
                Ok(Step::Wait(finding)) | Err(Setback::ForNow(finding)) => Setback::ForNow(finding),
                Ok(Step::Finish(finding)) | Err(Setback::ForGood(finding)) => {
                    Setback::ForGood(finding)
                }
            };
            match outcome {
                Setback::ForNow(finding) => self.finding = finding,
                Setback::ForGood(finding) => return self.finding = finding,
            }
            if self.began.elapsed() >= limit || self.spec.dry_run {
                return;
            }
            show(&self.finding);
            sleep(PAUSE).await;
        }
    }

    async fn next_step(&mut self) -> Result<Step, Setback> {
        let disk = self.observer.disk().await?;
        let instance = self.observer.instance(&disk).await?;
        let local_step = self.machine.local_step(&instance, &disk);
        let seen = match local_step {
            Some(step) if !self.spec.dry_run => return Ok(step),
            Some(_) => Observation::of_disk(instance, disk),
            None => self.observer.observe(instance, disk).await?,
        };
        if self.spec.dry_run {
            return Ok(Step::Finish(preview(Machine::new(self.spec.clone()), seen)));
        }
        self.note_lock(&seen);
        Ok(self
            .machine
            .step(self.seen.insert(seen), self.began.elapsed()))
    }

    /// The lock is read only where a cluster has quorum.
    fn note_lock(&mut self, seen: &Observation) {
        if Cluster::find(&seen.answers).is_some() && !matches!(seen.lock, LockState::Unknown(_)) {
            self.may_hold_lock = seen.lock == LockState::Ours;
        }
    }

    /// It looks once more, since a write whose reply was lost may have taken the lock. It asks only
    /// etcd, because a failure of AWS may be why `join` ends.
    async fn wind_up(&mut self, is_interrupted: bool) {
        let Some(mut seen) = self.seen.take() else {
            return;
        };
        self.observer.observe_etcd_again(&mut seen).await;
        self.note_lock(&seen);
        for action in self.machine.wind_up(self.seen.insert(seen), is_interrupted) {
            if let Err(failure) = self.perform(&action).await {
                let (Setback::ForNow(why) | Setback::ForGood(why)) = explain(&action, failure);
                self.finding.warnings.push(why.reason);
            }
        }
    }

    async fn perform(&mut self, action: &Action) -> Result<(), Failure> {
        let files = &self.observer.files;
        match action {
            Action::Write(record) => {
                files.write_record(record).await?;
                files.write_environment(&record.environment).await?;
            }
            Action::Remember(record) => files.write_record(record).await?,
            Action::DeleteEnvironment => files.delete_environment().await?,
            Action::LetEtcdStart => notify::ready(),
            Action::TakeLock | Action::FreeLock => {
                self.may_hold_lock = true;
                let value = match (action, &self.seen) {
                    (Action::TakeLock, Some(seen)) => {
                        Some(lock_record(&seen.instance, wall_clock()).encode())
                    }
                    _ => None,
                };
                let revision = self.seen.as_ref().map_or(ABSENT, |seen| seen.lock_revision);
                let key = &self.spec.lock_key;
                if self.leader().await?.swap(key, revision, value).await? == Swapped::Conflict {
                    return Err(Failure::Conflict);
                }
                self.may_hold_lock = *action == Action::TakeLock;
            }
            Action::Remove(member, _) => self.leader().await?.remove_member(member.id).await?,
            Action::AddLearner(url) => self.leader().await?.add_learner(url).await?,
            Action::Promote(id) => self.leader().await?.promote(*id).await?,
        }
        self.machine.did(action);
        tracing::info!("done: {action}");
        if matches!(
            action,
            Action::Remove(..) | Action::AddLearner(_) | Action::Promote(_)
        ) {
            self.changes.push(format!("done: {action}"));
        }
        Ok(())
    }

    /// The leader by the last look, or else any voter that served.
    async fn leader(&self) -> Result<Connection, EtcdError> {
        let cluster = self
            .seen
            .as_ref()
            .and_then(|seen| Cluster::find(&seen.answers));
        let url = cluster.and_then(|cluster| cluster.serving_urls().into_iter().next());
        self.observer
            .endpoints
            .connect(&url.ok_or(EtcdError::NoLeader)?)
            .await
    }
}

fn explain(action: &Action, failure: Failure) -> Setback {
    let cannot = |cause: &dyn std::fmt::Display| format!("cannot {action}: {cause}");
    match failure {
        Failure::Disk(error) => Setback::ForGood(Finding::unknown(error.to_string())),
        Failure::Conflict => Setback::ForNow(Finding::pending(cannot(&"someone else was quicker"))),
        Failure::Etcd(EtcdError::Auth(
            AuthError::PermissionDenied | AuthError::LoginRequired,
            _,
        )) => Setback::ForGood(Finding::unknown(cannot(&NEEDS_ROOT))),
        Failure::Etcd(error) if error.is_unable() => {
            Setback::ForNow(Finding::pending(cannot(&format!("the leader {error}"))))
        }
        Failure::Etcd(error) => Setback::ForNow(Finding::unknown(cannot(&error))),
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        Failure::Disk(error)
    }
}

impl From<EtcdError> for Failure {
    fn from(error: EtcdError) -> Failure {
        Failure::Etcd(error)
    }
}
