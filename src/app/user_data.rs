//! What `run` does about user data once its wait is over.

use std::time::Duration;

use base::{Lifecycle, Outcome, Report, SignalReport, Status};
use checks::unit::USER_DATA_UNIT;
use host::probe::Probe;
use tokio::time::timeout;

use crate::check::CheckKind;
use crate::run::Driver;

/// Whoever has sent SIGTERM is waiting.
const LAST_POLL_LIMIT: Duration = Duration::from_secs(3);

/// Notes a failure that came just before a reboot, after which cloud-init's result is clean again.
pub(super) async fn poll_once_more(driver: &Driver) {
    if let Some(mut probe) = driver.cloud_init_probe() {
        let _ = timeout(LAST_POLL_LIMIT, probe.poll()).await;
    }
}

/// A failure in a boot after the SUCCESS bears on no signal, and must not fail every later boot.
/// A target that may ask again has no lasting record, and shows such a boot by no longer waiting.
pub(super) async fn forget_late_failure(driver: &Driver, report: &Report) {
    let Some(probe) = driver.cloud_init_probe() else {
        return;
    };
    let is_idle =
        |signal: &SignalReport| signal.may_ask_again && signal.outcome == Outcome::NotWaiting;
    // In a warm pool, such a target will ask again on the way out.
    let is_launched = report.signals.iter().any(is_idle)
        && driver.context().aws.lifecycle().await.ok() != Some(Lifecycle::WarmPool);
    let is_done = |signal: &SignalReport| match signal.outcome {
        Outcome::AlreadySent => signal.status == Status::Success,
        Outcome::NotWaiting => is_launched,
        _ => false,
    };
    if !report.signals.is_empty() && report.signals.iter().all(is_done) {
        probe.forget_failure().await;
    }
}

/// A warning if user data is running or has failed, and no check covers it.
pub(super) async fn unchecked_trouble(driver: &Driver) -> Option<String> {
    let covers_user_data = |spec: &CheckKind| match spec {
        CheckKind::Unit(unit) => unit.covers(USER_DATA_UNIT),
        CheckKind::CloudInit(spec) => spec.memory.is_some(),
        _ => false,
    };
    let mut checks = driver.plan().checks.iter();
    if checks.any(|check| covers_user_data(&check.spec)) {
        return None;
    }
    // Best effort: a host without unit checks need have no bus.
    let trouble = driver.context().systemd.user_data_trouble();
    let trouble = timeout(Duration::from_secs(1), trouble).await.ok()??;
    Some(format!(
        "cloud-init's user data {trouble} and is not among the checks; add --cloud-init"
    ))
}
