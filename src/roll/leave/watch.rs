//! Waiting for Auto Scaling's notice. Until it comes, only the metadata service is asked.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::sleep;

use super::departure::{Instance, RECORD_FILE};
use super::hook::{HEARTBEAT_INTERVAL, TerminateHook};
use super::notice::{Departure, Destination, Duty, LeaveRecord, duty};
use super::protocol::HookResult;
use super::spec::LeaveSpec;
use crate::aws::{Aws, AwsError};
use crate::check::etcd::{Level, wall_clock};
use crate::host::notify;
use crate::host::state::Store;
use crate::model::{Lifecycle, Outcome, Report, Status, Verdict};
use crate::roll::lock::{LockClient, Observer, Occasion, Release, decide};
use crate::wait::Clock;

/// A sixth of the shortest heartbeat timeout that a hook can have.
const INTERVAL: Duration = Duration::from_secs(5);
const WAITING: &str = "waiting for Auto Scaling to terminate this instance";
const ANSWERED: &str = "the hook has its result; waiting in case it opens again";

/// Returns when the instance's termination has been dealt with. Fails only where the settings
/// keep it from ever hearing of one.
pub async fn watch(
    spec: &LeaveSpec,
    aws: Rc<Aws>,
    observer: Observer<'_>,
) -> Result<Report, AwsError> {
    let id = until_answered(async || Ok(aws.api.metadata.identity().await?.instance_id.clone()));
    let (id, store) = (id.await?, Store::open(spec.state_dir.clone()));
    let (record, warnings) = store.load::<LeaveRecord>(RECORD_FILE).await;
    warnings.iter().for_each(|w| tracing::warn!("{w}"));
    let mut instance = Instance {
        spec,
        aws: aws.clone(),
        record: record.filter(|record| record.instance == id),
        id,
        store,
    };
    tracing::info!("{WAITING}");
    notify::status(WAITING);
    loop {
        let target = until_answered(async || aws.lifecycle().await).await?;
        match duty(instance.record.as_ref(), target, wall_clock()) {
            Duty::None => sleep(INTERVAL).await,
            Duty::NoteInService => instance.remember(None).await,
            Duty::Done(result) => {
                let hook = instance.hook(&aws, Destination::Termination);
                if spec.waits_for_next_hook {
                    tracing::info!("{ANSWERED}");
                    notify::status(ANSWERED);
                    tokio::select! {
                        () = until_open(&hook) => {}
                        never = give_back_once_retained(&instance, &hook) => match never {},
                        () = until_target_leaves(&aws, target) => continue,
                    }
                } else if !hook.is_open().await {
                    let mut report = already_done(&instance, &result);
                    if hook.is_retained().await {
                        report.verdict = Verdict::NotReady;
                        report.warnings.push(instance.give_back().await.0);
                    }
                    return Ok(report);
                }
                tracing::info!("the hook {} waits again", spec.hook);
                // An instance that was abandoned has gone on working, so it starts afresh.
                let last = match &instance.record {
                    Some(record) if result == HookResult::Continue.as_str() => {
                        record.departure.as_ref()
                    }
                    _ => None,
                };
                let again = Departure {
                    destination: Destination::Termination,
                    noticed: wall_clock(),
                    drained: last.is_some_and(|last| last.drained),
                    result: None,
                    member: last.and_then(|last| last.member),
                };
                instance.remember(Some(again)).await;
            }
            Duty::Return => {
                tracing::info!("the instance is back in service");
                instance.run("--on-return", &spec.on_return).await;
                tokio::select! {
                    () = free_lock(&instance, observer) => {}
                    () = until_target_leaves(&aws, target) => {}
                }
                instance.remember(None).await;
                notify::status(WAITING);
            }
            Duty::Depart(departure) => {
                let is_last = departure.destination == Destination::Termination;
                match is_last {
                    true => tracing::info!("Auto Scaling is terminating this instance"),
                    false => tracing::info!("Auto Scaling is returning it to the warm pool"),
                }
                tokio::select! {
                    report = instance.depart(departure, observer) => match is_last {
                        true => return Ok(report),
                        false => sleep(INTERVAL).await,
                    },
                    () = until_target_leaves(&aws, target), if !is_last => {}
                }
            }
        }
    }
}

/// Asks the metadata service until it answers, and logs the first failure.
async fn until_answered<T>(ask: impl AsyncFn() -> Result<T, AwsError>) -> Result<T, AwsError> {
    let mut has_failed = false;
    loop {
        match ask().await {
            Err(error) if !matches!(error, AwsError::Setup(_)) => {
                if !std::mem::replace(&mut has_failed, true) {
                    tracing::warn!("a termination would go unnoticed: {error}");
                }
                sleep(INTERVAL).await;
            }
            answer => return answer,
        }
    }
}

async fn until_target_leaves(aws: &Aws, target: Lifecycle) {
    loop {
        sleep(INTERVAL).await;
        let now = aws.lifecycle().await;
        if now.is_ok_and(|now| now != target && now != Lifecycle::Unset) {
            return;
        }
    }
}

async fn until_open(hook: &TerminateHook<'_>) {
    while !hook.is_open().await {
        sleep(HEARTBEAT_INTERVAL).await;
    }
}

/// Runs until it is dropped. Another hook's ABANDON may retain the instance long after our
/// CONTINUE, and etcd may have had no quorum at the first try.
async fn give_back_once_retained(instance: &Instance<'_>, hook: &TerminateHook<'_>) -> Infallible {
    let mut is_done = instance.spec.lock.is_none();
    let mut last = String::new();
    while !is_done {
        if hook.is_retained().await {
            let words;
            (words, is_done) = instance.give_back().await;
            if words != last {
                tracing::warn!("{words}");
            }
            last = words;
        }
        sleep(HEARTBEAT_INTERVAL).await;
    }
    std::future::pending().await
}

/// Frees the lock of a member that has stayed one while its instance was in the warm pool.
async fn free_lock(instance: &Instance<'_>, observer: Observer<'_>) {
    let spec = instance.spec;
    let Some(lock) = spec.lock.as_ref() else {
        return;
    };
    let mut client = LockClient::open(lock, instance.aws.clone()).await;
    client.ask(Level::Member);
    let (window, deadline) = (spec.timing.stable_for, lock.unlock_timeout);
    let mut release = Release::new(Occasion::AfterReturn, window, deadline);
    decide(&mut release, &mut client, true, Clock::start(), observer).await;
}

fn already_done(instance: &Instance<'_>, result: &str) -> Report {
    let signal = instance.signal_report(result, Outcome::AlreadySent, String::new());
    Report {
        verdict: match signal.status {
            Status::Success => Verdict::Ready,
            Status::Failure => Verdict::NotReady,
        },
        elapsed: Duration::ZERO,
        checks: Vec::new(),
        signals: vec![signal],
        warnings: Vec::new(),
    }
}
