//! An Auto Scaling launch hook: heartbeats while the checks wait, then CONTINUE or ABANDON.
//!
//! Auto Scaling answers "No active Lifecycle Action" if the hook has not opened yet, if its name is
//! mistyped, and if nothing waits. The instance's state tells these apart. If it is pending and this
//! hook took CONTINUE earlier in this boot, another hook must be open. If it is in service or unknown,
//! nothing waits after 10 s.

use std::time::Duration;

use base::retry::RetryClass;
use base::{Lifecycle, Receipt, Signal, Status};

use super::address::{Address, TargetTraits};
use super::error::{Arrival, DeliveryError};
use crate::auto_scaling::LifecycleAction;
use crate::{Aws, AwsError, Permission, Scope, Service};

#[derive(Clone, Debug)]
pub struct HookSpec {
    pub hook: String,
}

fn result(signal: &Signal) -> &'static str {
    match signal.status {
        Status::Success => "CONTINUE",
        Status::Failure => "ABANDON",
    }
}

pub fn permissions() -> Vec<Permission> {
    vec![
        Permission::new(
            &[
                "autoscaling:CompleteLifecycleAction",
                "autoscaling:RecordLifecycleActionHeartbeat",
            ],
            Scope::Group,
        ),
        Permission::new(
            &["autoscaling:DescribeAutoScalingInstances"],
            Scope::Everything,
        ),
    ]
}

impl HookSpec {
    /// An instance whose hook does not continue is terminated, so it has no SUCCESS to give.
    pub fn traits(&self) -> TargetTraits {
        TargetTraits {
            name: format!("hook:{}", self.hook),
            goes_first: true,
            needs_heartbeats: true,
            may_ask_again: true,
            follows_lifecycle: true,
            guards_warm_pool: true,
            ..TargetTraits::default()
        }
    }

    pub(super) async fn address(&self, aws: &Aws) -> Result<Address, AwsError> {
        let action = self.action(aws).await?;
        aws.api.credentials().await?;
        let name = format!("hook:{}/{}", action.group, self.hook);
        Ok(Address {
            failure_terminates: true,
            ..Address::new(name.clone(), action.instance, &name)
        })
    }

    pub async fn action(&self, aws: &Aws) -> Result<LifecycleAction, AwsError> {
        let instance = aws.instance_id().await?;
        Ok(LifecycleAction {
            group: aws.group().await?.value,
            hook: self.hook.clone(),
            instance,
        })
    }

    pub(super) async fn send(&self, aws: &Aws, signal: &Signal) -> Result<(), AwsError> {
        aws.api
            .complete_lifecycle_action(&self.action(aws).await?, result(signal))
            .await
    }

    pub async fn heartbeat(&self, aws: &Aws) -> Result<(), AwsError> {
        aws.api.record_heartbeat(&self.action(aws).await?).await
    }

    pub(super) async fn describe(&self, aws: &Aws, signal: &Signal) -> Result<String, AwsError> {
        let LifecycleAction {
            group,
            hook,
            instance,
        } = self.action(aws).await?;
        Ok(format!(
            "CompleteLifecycleAction at {} with AutoScalingGroupName={group} LifecycleHookName={hook} \
             InstanceId={instance} LifecycleActionResult={}",
            aws.api
                .endpoint(Service::AUTO_SCALING)
                .await?
                .origin()
                .ascii_serialization(),
            result(signal)
        ))
    }
}

/// "No active Lifecycle Action" can mean too early, a wrong name, or done already. The instance's
/// state in its group tells these apart.
pub(super) async fn explain_no_action(
    aws: &Aws,
    address: &Address,
    signal: &Signal,
    reply: String,
) -> Result<Receipt, DeliveryError> {
    let error = |class, text| DeliveryError {
        class,
        arrival: Arrival::No,
        text,
        hint: None,
        warning: None,
    };
    let instance = match aws.api.describe_group_instance(&address.id).await {
        Ok(Some(instance)) => instance,
        Ok(None) => {
            let warning = format!(
                "cannot tell whether {} has yet to open or is misspelt: Auto Scaling does not list this instance",
                address.name
            );
            return Err(DeliveryError {
                warning: Some(warning),
                ..error(RetryClass::NothingWaits, reply)
            });
        }
        Err(cause) if cause.retry_class() == RetryClass::Transient => {
            return Err(error(
                RetryClass::Transient,
                format!("{reply}, and the instance's state is not known: {cause}"),
            ));
        }
        Err(cause) => {
            let warning = format!(
                "cannot tell whether {} has yet to open or is misspelt; allow \
                 autoscaling:DescribeAutoScalingInstances ({cause})",
                address.name
            );
            return Err(DeliveryError {
                warning: Some(warning),
                ..error(RetryClass::NothingWaits, reply)
            });
        }
    };
    let with_state = format!("{reply}, and the instance is {}", instance.lifecycle_state);
    if instance.is_terminating() {
        return match signal.status {
            Status::Success => Err(error(RetryClass::Permanent, with_state)),
            Status::Failure => Ok(Receipt::Terminating(with_state)),
        };
    }
    // On the way out of a warm pool, the metadata service is ahead of the group.
    let is_leaving_pool =
        instance.is_in_warm_pool() && aws.lifecycle().await.ok() != Some(Lifecycle::WarmPool);
    if instance.is_pending() || is_leaving_pool {
        let hint = "check the hook's name with `cfn-ready doctor`".into();
        return Err(DeliveryError {
            hint: Some(hint),
            ..error(RetryClass::TooEarly, with_state)
        });
    }
    // An instance whose ABANDON counted never gets into service.
    let arrival = if instance.lifecycle_state == "InService" {
        Arrival::NoAttemptArrived
    } else {
        Arrival::No
    };
    Err(DeliveryError {
        arrival,
        ..error(RetryClass::NothingWaits, reply)
    })
}

pub(super) fn hint(error: &AwsError) -> Option<String> {
    let hint = "the instance's role needs autoscaling:CompleteLifecycleAction and autoscaling:DescribeAutoScalingInstances";
    error.is_forbidden().then(|| hint.into())
}

/// The pause after a heartbeat, given the class of its error. Two heartbeats fit into the shortest
/// timeout that a hook can have, 30 s, and a lost one is repeated sooner. `jitter` is from 0 to 1.
pub fn heartbeat_pause(error: Option<RetryClass>, jitter: f64) -> Duration {
    Duration::from_secs_f64(match error {
        Some(RetryClass::Transient | RetryClass::Boot) => 3.0 + 2.0 * jitter,
        _ => 10.0 + 4.0 * jitter,
    })
}
