//! The calls to Auto Scaling.

use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer};

use super::api::Api;
use super::endpoint::Service;
use super::error::AwsError;

/// An instance as its group sees it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct GroupInstance {
    pub instance_id: String,
    /// Empty in a group's own list.
    pub auto_scaling_group_name: String,
    /// Such as `Pending:Wait`, `InService` or `Warmed:Terminating`.
    pub lifecycle_state: String,
}

impl GroupInstance {
    /// Whether it is being launched, into service or into a warm pool.
    pub fn is_pending(&self) -> bool {
        self.lifecycle_state.contains("Pending")
    }

    pub fn is_terminating(&self) -> bool {
        self.lifecycle_state.contains("Terminat")
    }

    /// Whether it is past the hooks of its termination.
    pub fn has_passed_termination(&self) -> bool {
        self.is_terminating() && self.ends_with_any(&[":Proceed", ":Retained", "Terminated"])
    }

    /// Whether it is past the hooks on its way into a warm pool.
    pub fn has_reached_warm_pool(&self) -> bool {
        self.is_in_warm_pool()
            && self.ends_with_any(&[":Proceed", ":Stopped", ":Running", ":Hibernated"])
    }

    /// Whether it keeps running because its terminate hook was abandoned.
    pub fn is_retained(&self) -> bool {
        self.ends_with_any(&[":Retained"])
    }

    /// Whether some hook holds it.
    pub fn is_held_by_hook(&self) -> bool {
        self.ends_with_any(&[":Wait"])
    }

    fn ends_with_any(&self, ends: &[&str]) -> bool {
        ends.iter().any(|end| self.lifecycle_state.ends_with(end))
    }

    pub fn is_in_warm_pool(&self) -> bool {
        self.lifecycle_state.starts_with("Warmed:")
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Group {
    #[serde(deserialize_with = "number")]
    pub desired_capacity: usize,
    /// Set only while the group is being deleted.
    pub status: Option<String>,
    /// Those that wait in a hook too, but not those of a warm pool.
    #[serde(default)]
    pub instances: Vec<GroupInstance>,
    pub created_time: Option<crate::history::Timestamp>,
    #[serde(default)]
    instance_lifecycle_policy: serde_json::Value,
}

impl Group {
    /// How many instances it is to keep, which is none once it is being deleted.
    pub fn capacity(&self) -> usize {
        if self.is_being_deleted() {
            0
        } else {
            self.desired_capacity
        }
    }

    /// Whether Auto Scaling has been told to delete it.
    pub fn is_being_deleted(&self) -> bool {
        (self.status.as_ref()).is_some_and(|status| status.starts_with("Delete"))
    }

    /// Whether an instance keeps running when its terminate hook is abandoned.
    pub fn retains_abandoned(&self) -> bool {
        self.instance_lifecycle_policy
            .pointer("/RetentionTriggers/TerminateHookAbandon")
            .is_some_and(|action| action == "retain")
    }
}

/// In XML a number is text.
fn number<'de, D: Deserializer<'de>>(text: D) -> Result<usize, D::Error> {
    String::deserialize(text)?.parse().map_err(D::Error::custom)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct LifecycleHook {
    pub lifecycle_hook_name: String,
    pub lifecycle_transition: String,
    /// `CONTINUE` or `ABANDON`.
    pub default_result: String,
    /// In seconds: the longest wait between two heartbeats, and in all. 0 if the reply has none.
    #[serde(deserialize_with = "number")]
    pub heartbeat_timeout: usize,
    #[serde(deserialize_with = "number")]
    pub global_timeout: usize,
}

impl LifecycleHook {
    pub fn is_for_launch(&self) -> bool {
        self.lifecycle_transition.ends_with("LAUNCHING")
    }
}

/// One hook's wait for one instance.
pub struct LifecycleAction {
    pub group: String,
    pub hook: String,
    pub instance: String,
}

impl LifecycleAction {
    fn parameters(&self) -> Vec<(&str, &str)> {
        vec![
            ("AutoScalingGroupName", &self.group),
            ("LifecycleHookName", &self.hook),
            ("InstanceId", &self.instance),
        ]
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Instances {
    auto_scaling_instances: Vec<GroupInstance>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Hooks {
    lifecycle_hooks: Vec<LifecycleHook>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct GroupPage {
    auto_scaling_groups: Vec<Group>,
    next_token: Option<String>,
}

impl Api {
    /// `None` if there is no such group.
    pub async fn describe_group(&self, name: &str) -> Result<Option<Group>, AwsError> {
        let parameters = [("AutoScalingGroupNames.member.1", name)];
        let mut group = None;
        self.call_paged(
            Service::AUTO_SCALING,
            "DescribeAutoScalingGroups",
            &parameters,
            |page: GroupPage| {
                group = page.auto_scaling_groups.into_iter().next();
                page.next_token.filter(|_| group.is_none())
            },
        )
        .await?;
        Ok(group)
    }

    /// `None` if the instance is in no group.
    pub async fn describe_group_instance(
        &self,
        instance: &str,
    ) -> Result<Option<GroupInstance>, AwsError> {
        let parameters = [("InstanceIds.member.1", instance)];
        let reply: Instances = self
            .call(
                Service::AUTO_SCALING,
                "DescribeAutoScalingInstances",
                &parameters,
            )
            .await?;
        Ok(reply.auto_scaling_instances.into_iter().next())
    }

    pub async fn describe_lifecycle_hooks(
        &self,
        group: &str,
    ) -> Result<Vec<LifecycleHook>, AwsError> {
        let parameters = [("AutoScalingGroupName", group)];
        let reply: Hooks = self
            .call(Service::AUTO_SCALING, "DescribeLifecycleHooks", &parameters)
            .await?;
        Ok(reply.lifecycle_hooks)
    }

    /// `result` is `CONTINUE` or `ABANDON`.
    pub async fn complete_lifecycle_action(
        &self,
        action: &LifecycleAction,
        result: &str,
    ) -> Result<(), AwsError> {
        let mut parameters = action.parameters();
        parameters.push(("LifecycleActionResult", result));
        self.call::<IgnoredAny>(
            Service::AUTO_SCALING,
            "CompleteLifecycleAction",
            &parameters,
        )
        .await
        .map(drop)
    }

    pub async fn record_heartbeat(&self, action: &LifecycleAction) -> Result<(), AwsError> {
        self.call::<IgnoredAny>(
            Service::AUTO_SCALING,
            "RecordLifecycleActionHeartbeat",
            &action.parameters(),
        )
        .await
        .map(drop)
    }
}
