//! Reads what the deadline needs from CloudFormation.

use std::cell::RefCell;
use std::time::SystemTime;

use aws::cloudformation::Stack;
use aws::signal::{DEADLINE_ACTIONS, Target};
use aws::{Auth, Aws, AwsError};
use base::SignalTimeouts;
use template::evaluate::Parameters;
use template::timeouts::signal_timeouts;

use super::deadline::{ResourceInProgress, StackReading};

/// Caches the template's timeouts, which change only with the stack's status.
#[derive(Default)]
pub(super) struct StackReader {
    /// Keyed by the stack's name, the resource and the stack's status.
    timeouts: RefCell<Option<([String; 3], SignalTimeouts)>>,
}

impl StackReader {
    pub async fn read(&self, target: &Target) -> StackReading {
        self.try_read(target).await.unwrap_or_else(|error| {
            StackReading::Unreadable(match error {
                AwsError::NoCredentials { .. } => format!(
                    "there are no AWS credentials; to follow the stack's timeout, give the instance a role with {}",
                    DEADLINE_ACTIONS.join(", ")
                ),
                _ if error.is_denied() => format!(
                    "{error}; to follow the stack's timeout, allow {}",
                    DEADLINE_ACTIONS.join(", ")
                ),
                _ => format!("cannot read the stack's timeout: {error}"),
            })
        })
    }

    async fn try_read(&self, target: &Target) -> Result<StackReading, AwsError> {
        let not_a_stack = || AwsError::Setup(format!("{} is not a stack", target.name()));
        let (spec, aws) = target.as_stack().ok_or_else(not_a_stack)?;
        let (stack_name, name) = spec.names(aws).await?;
        let stack = aws.api.describe_stack(&stack_name).await?;
        if !stack.stack_status.ends_with("_IN_PROGRESS") {
            return Ok(StackReading::StackIdle(format!(
                "the stack is {}, so it waits for no signal",
                stack.stack_status
            )));
        }
        let resource = (aws.api)
            .describe_stack_resource(&stack_name, &name, Auth::Signed)
            .await?;
        let status = resource.resource_status.unwrap_or_default();
        if !status.ends_with("_IN_PROGRESS") || status.starts_with("DELETE") {
            return Ok(StackReading::ResourceIdle(format!(
                "{name} is {status}, so it waits for no signal"
            )));
        }
        let timeouts = self.timeouts(aws, &stack_name, &name, &stack).await?;
        let launched = aws
            .api
            .metadata
            .known_identity()
            .and_then(|identity| identity.launch_time());
        let now = aws.api.now();
        let since = |time: SystemTime| now.duration_since(time).unwrap_or_default();
        Ok(StackReading::InProgress(Box::new(ResourceInProgress {
            name,
            is_being_created: status == "CREATE_IN_PROGRESS",
            event: resource.resource_status_reason.unwrap_or_default(),
            since_event: resource.last_updated.map(since),
            since_launch: launched.map(since),
            stack_time_left: (stack.creation_deadline)
                .filter(|_| stack.stack_status == "CREATE_IN_PROGRESS")
                .and_then(|end| end.duration_since(now).ok()),
            timeouts,
        })))
    }

    async fn timeouts(
        &self,
        aws: &Aws,
        stack_name: &str,
        resource: &str,
        stack: &Stack,
    ) -> Result<SignalTimeouts, AwsError> {
        let key = [stack_name, resource, &stack.stack_status].map(String::from);
        if let Some((_, timeouts)) = self
            .timeouts
            .borrow()
            .clone()
            .filter(|(known, _)| *known == key)
        {
            return Ok(timeouts);
        }
        let template = aws.api.get_template(stack_name).await?;
        let parameters = Parameters::of_stack(stack.parameters.clone(), aws.api.known_region());
        let name = resource.to_owned();
        // On a thread, so that a large template delays no signal.
        let timeouts =
            tokio::task::spawn_blocking(move || signal_timeouts(&template, &parameters, &name))
                .await
                .map_err(|error| AwsError::Setup(error.to_string()))?
                .unwrap_or_else(|cause| SignalTimeouts {
                    creation: Err(cause.clone()),
                    rolling_update: Err(cause.clone()),
                    update_replaces: Err(cause),
                });
        self.timeouts.replace(Some((key, timeouts.clone())));
        Ok(timeouts)
    }
}
