//! The terminate hook: its heartbeats and its result.
//!
//! Auto Scaling accepts a heartbeat only while the hook is open. So with `--wait-for-next-hook`, an
//! accepted one means a new termination, which gets a new timeout.

use std::cell::Cell;
use std::convert::Infallible;
use std::time::Duration;

use aws::auto_scaling::{GroupInstance, LifecycleAction};
use aws::signal::{HookSpec, heartbeat_pause};
use aws::{Aws, AwsError, ErrorKind};
use base::retry::RetryClass;

use super::notice::Destination;
use crate::rules::instance::{is_retained, may_become_retained};
use crate::spec::HookResult;

/// A departure goes on without the instance's state if it takes longer than this to read.
const STATE_TIMEOUT: Duration = Duration::from_secs(5);
/// How often, a second apart, the state is read for what has come of an ABANDON.
const POLLS_AFTER_ABANDON: usize = 60;

/// The result of one attempt to complete the hook.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HookReply {
    Accepted,
    /// The instance is past the hook. Holds its state.
    Over(String),
    /// With a random number, for the pause before the next attempt.
    Failed {
        class: RetryClass,
        cause: String,
        jitter: u8,
    },
}

/// The hook that holds this instance on its way out.
pub struct TerminateHook<'a> {
    pub aws: &'a Aws,
    pub spec: HookSpec,
    pub destination: Destination,
    /// A refused heartbeat has found the instance retained.
    pub seems_retained: Cell<bool>,
}

impl TerminateHook<'_> {
    async fn instance(&self) -> Option<GroupInstance> {
        let read = async {
            let id = self.aws.instance_id().await.ok()?;
            self.aws.api.describe_group_instance(&id).await.ok()?
        };
        tokio::time::timeout(STATE_TIMEOUT, read).await.ok()?
    }

    /// Whether Auto Scaling has retained the instance. With `wait`, it first waits for Auto Scaling
    /// to act on an ABANDON.
    pub async fn is_retained(&self, wait: bool) -> bool {
        let mut state = self.instance().await;
        for _ in 1..POLLS_AFTER_ABANDON {
            if !wait || !may_become_retained(state.as_ref()) {
                break;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
            state = self.instance().await;
        }
        is_retained(state.as_ref())
    }

    /// Whether the instance is past every hook on its way into a warm pool.
    pub async fn has_reached_warm_pool(&self) -> bool {
        self.instance()
            .await
            .is_some_and(|instance| instance.has_reached_warm_pool())
    }

    /// The instance's state cannot tell this hook from another, but a heartbeat can.
    pub async fn is_open(&self) -> bool {
        self.spec.heartbeat(self.aws).await.is_ok()
    }

    /// Runs until it is dropped. A hook that has yet to open refuses them, which is no fault.
    pub async fn send_heartbeats(&self) -> Infallible {
        let mut was_failing = false;
        let mut has_doubted_name = false;
        loop {
            let began = tokio::time::Instant::now();
            let error = self.spec.heartbeat(self.aws).await.err();
            if error.as_ref().is_some_and(is_closed)
                && let Some(instance) = self.instance().await
            {
                self.seems_retained.set(instance.is_retained());
                if instance.is_held_by_hook() && !std::mem::replace(&mut has_doubted_name, true) {
                    tracing::warn!(
                        "the instance is {}, but no hook named {} waits for it; \
                         `cfn-ready doctor` checks the name",
                        instance.lifecycle_state,
                        self.spec.hook
                    );
                }
            }
            let error = error.filter(|error| !is_closed(error));
            if let Some(error) = &error
                && !was_failing
            {
                tracing::warn!("autoscaling:RecordLifecycleActionHeartbeat failed: {error}");
            }
            was_failing = error.is_some();
            let pause = heartbeat_pause(error.as_ref().map(AwsError::retry_class), fastrand::f64());
            tokio::time::sleep_until(began + pause).await;
        }
    }

    /// One attempt. A second one after a lost reply finds the hook closed, and changes nothing.
    pub async fn complete(&self, result: HookResult) -> HookReply {
        let action = match self.spec.action(self.aws).await {
            Ok(action) => action,
            Err(error) => return failed(error.retry_class(), error.to_string()),
        };
        let api = &self.aws.api;
        match api
            .complete_lifecycle_action(&action, result.as_str())
            .await
        {
            Ok(()) => HookReply::Accepted,
            Err(error) if is_closed(&error) => self.explain_closed(&action).await,
            Err(error) => failed(
                error.retry_class(),
                format!("autoscaling:CompleteLifecycleAction failed: {error}"),
            ),
        }
    }

    /// The notice comes before the hook opens, so only the instance's state shows that it is over.
    async fn explain_closed(&self, action: &LifecycleAction) -> HookReply {
        let cause = match self.aws.api.describe_group_instance(&action.instance).await {
            Ok(None) => return HookReply::Over("the instance has left its group".into()),
            Ok(Some(instance)) => {
                let state = format!("the instance is {}", instance.lifecycle_state);
                let is_over = match self.destination {
                    Destination::Termination => instance.has_passed_termination(),
                    Destination::WarmPool => instance.has_reached_warm_pool(),
                };
                if is_over {
                    return HookReply::Over(state);
                }
                state
            }
            Err(error) => format!("autoscaling:DescribeAutoScalingInstances failed: {error}"),
        };
        failed(
            RetryClass::TooEarly,
            format!("the hook {} is not open, and {cause}", action.hook),
        )
    }
}

fn is_closed(error: &AwsError) -> bool {
    error.kind() == Some(ErrorKind::NoActiveLifecycleAction)
}

fn failed(class: RetryClass, cause: String) -> HookReply {
    HookReply::Failed {
        class,
        cause,
        jitter: fastrand::u8(..),
    }
}
