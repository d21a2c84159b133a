//! Sending without checks, for `cfn-signal` and `signal-resource`.

use std::time::Duration;

use base::retry::{DEFAULT_BUDGET, Retry, RetryClass};
use base::{Signal, duration};
use host::variable;
use tokio::time::{Instant, sleep};

use super::error::Arrival;
use super::target::Target;
use crate::{AwsError, ErrorKind};

/// How long to retry. A variable sets it, because these commands keep other tools' flags.
pub fn budget_from_environment() -> Result<Duration, AwsError> {
    const NAME: &str = "CFN_READY_DELIVERY_TIMEOUT";
    match variable(NAME) {
        Some(text) => {
            duration::parse(&text).map_err(|cause| AwsError::Setup(format!("{NAME}: {cause}")))
        }
        None => Ok(DEFAULT_BUDGET),
    }
}

/// Repeats an attempt under the retry policy.
pub async fn with_retry<T>(
    budget: Duration,
    mut attempt: impl AsyncFnMut() -> Result<T, AwsError>,
) -> Result<T, AwsError> {
    let (mut retry, began) = (Retry::default(), Instant::now());
    loop {
        let error = match attempt().await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        let class = match error.retry_class() {
            // The script that calls us has written its files by now.
            RetryClass::LocalFile => RetryClass::Permanent,
            class => class,
        };
        let pause = retry
            .pause_after(class, began.elapsed(), budget, fastrand::f64())
            .ok_or_else(|| error.clone())?;
        tracing::info!(
            "{error}; trying again in {}",
            duration::format_duration(pause)
        );
        sleep(pause).await;
    }
}

/// Sends one signal. As in cfn-signal and the aws CLI, a stack that is not waiting is an error. So
/// is a duplicate, unless one of our own earlier attempts may have arrived.
pub async fn send_with_retry(
    target: &Target,
    signal: &Signal,
    budget: Duration,
) -> Result<(), AwsError> {
    let mut may_have_arrived = false;
    let attempt = async || match target.request(&target.address().await?, signal).await {
        Err(error) if may_have_arrived && error.kind() == Some(ErrorKind::DuplicateSignal) => {
            Ok(())
        }
        Err(error) => {
            may_have_arrived |= Arrival::after(&error) != Arrival::No;
            Err(error)
        }
        Ok(()) => Ok(()),
    };
    with_retry(budget, attempt).await
}
