//! The calls to CloudFormation. The SDK makes those that are signed.

use std::time::{Duration, SystemTime};

use aws_sdk_cloudformation::config::retry::RetryConfig;
use aws_sdk_cloudformation::config::timeout::TimeoutConfig;
use aws_sdk_cloudformation::config::{
    AppName, BehaviorVersion, IdentityCache, Region, StalledStreamProtectionConfig,
};
use aws_sdk_cloudformation::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_cloudformation::types::{self, ResourceSignalStatus, TemplateStage};
use aws_sdk_cloudformation::{Client, Config};
use aws_smithy_async::time::StaticTimeSource;
use aws_smithy_types::DateTime;
use base::Status;
use serde::Deserialize;

use super::api::{Api, Auth, correcting_the_clock, secrets_of};
use super::endpoint::Service;
use super::error::{AwsError, ServiceError};
use super::history::Timestamp;
use super::reply;
use super::sdk::RecordingConnector;

pub struct Stack {
    pub stack_status: String,
    /// Each name and value, apart from those that `NoEcho` hides.
    pub parameters: Vec<(String, String)>,
    /// When the stack's own `TimeoutInMinutes` ends its creation.
    pub creation_deadline: Option<SystemTime>,
}

/// It is deserialized only from a reply to `CFN_V1`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct StackResource {
    pub resource_type: Option<String>,
    pub resource_status: Option<String>,
    pub resource_status_reason: Option<String>,
    #[serde(skip)]
    pub last_updated: Option<SystemTime>,
}

#[derive(Clone, Debug, Default)]
pub struct StackEvent {
    pub stack_id: String,
    pub stack_name: String,
    pub logical_resource_id: String,
    /// Empty until the resource exists.
    pub physical_resource_id: String,
    pub resource_type: String,
    pub timestamp: Timestamp,
    pub resource_status: String,
    pub resource_status_reason: String,
    /// Set on events that only report progress within a status.
    pub detailed_status: Option<String>,
}

/// A page of events, newest first.
pub struct EventPage {
    pub stack_events: Vec<StackEvent>,
    pub next_token: Option<String>,
}

/// The SDK gives the year 1970 for a required time that a reply lacks.
fn known_time(time: Option<DateTime>) -> Option<SystemTime> {
    time.filter(|time| time.secs() > 0)?.try_into().ok()
}

fn text(value: Option<impl AsRef<str>>) -> Option<String> {
    value.map(|value| value.as_ref().into())
}

impl From<types::Stack> for Stack {
    fn from(stack: types::Stack) -> Stack {
        let parameter = |parameter: types::Parameter| {
            let value = parameter.parameter_value.unwrap_or_default();
            let key = parameter.parameter_key.filter(|_| value != "****")?;
            Some((key, parameter.resolved_value.unwrap_or(value)))
        };
        let timeout = stack
            .timeout_in_minutes
            .and_then(|minutes| u64::try_from(minutes).ok())
            .filter(|minutes| *minutes > 0)
            .map(|minutes| Duration::from_secs(minutes * 60));
        let parameters = stack.parameters.unwrap_or_default();
        Stack {
            stack_status: text(stack.stack_status).unwrap_or_default(),
            parameters: parameters.into_iter().filter_map(parameter).collect(),
            creation_deadline: known_time(stack.creation_time)
                .zip(timeout)
                .and_then(|(created, timeout)| created.checked_add(timeout)),
        }
    }
}

impl From<types::StackResourceDetail> for StackResource {
    fn from(resource: types::StackResourceDetail) -> StackResource {
        StackResource {
            resource_type: resource.resource_type.filter(|kind| !kind.is_empty()),
            resource_status: text(resource.resource_status),
            resource_status_reason: resource.resource_status_reason,
            last_updated: known_time(resource.last_updated_timestamp),
        }
    }
}

impl From<types::StackEvent> for StackEvent {
    fn from(event: types::StackEvent) -> StackEvent {
        StackEvent {
            stack_id: event.stack_id.unwrap_or_default(),
            stack_name: event.stack_name.unwrap_or_default(),
            logical_resource_id: event.logical_resource_id.unwrap_or_default(),
            physical_resource_id: event.physical_resource_id.unwrap_or_default(),
            resource_type: event.resource_type.unwrap_or_default(),
            timestamp: event.timestamp.and_then(Timestamp::of).unwrap_or_default(),
            resource_status: text(event.resource_status).unwrap_or_default(),
            resource_status_reason: event.resource_status_reason.unwrap_or_default(),
            detailed_status: text(event.detailed_status),
        }
    }
}

impl Api {
    /// One attempt at SignalResource. Retries are the caller's, under the one policy.
    pub async fn signal_resource(
        &self,
        stack: &str,
        resource: &str,
        id: &str,
        status: Status,
        auth: Auth,
    ) -> Result<(), AwsError> {
        const ACTION: &str = "SignalResource";
        if auth == Auth::Instance {
            let parameters = [
                ("StackName", stack),
                ("LogicalResourceId", resource),
                ("UniqueId", id),
                ("Status", status.as_str()),
            ];
            return self.call_as_instance(ACTION, &parameters).await.map(drop);
        }
        let signal = |client: Client| {
            client
                .signal_resource()
                .stack_name(stack)
                .logical_resource_id(resource)
                .unique_id(id)
                .status(ResourceSignalStatus::from(status.as_str()))
                .send()
        };
        self.attempt_with_sdk(ACTION, signal).await.map(drop)
    }

    pub async fn describe_stack(&self, stack: &str) -> Result<Stack, AwsError> {
        let describe = |client: Client| client.describe_stacks().stack_name(stack).send();
        let output = self.call_with_sdk("DescribeStacks", describe).await?;
        let absent = || AwsError::NotYet(format!("DescribeStacks does not list {stack}"));
        let listed = output.stacks.unwrap_or_default().into_iter().next();
        listed.map(Stack::from).ok_or_else(absent)
    }

    pub async fn describe_stack_resource(
        &self,
        stack: &str,
        resource: &str,
        auth: Auth,
    ) -> Result<StackResource, AwsError> {
        const ACTION: &str = "DescribeStackResource";
        if auth == Auth::Instance {
            let parameters = [("StackName", stack), ("LogicalResourceId", resource)];
            let result = self.call_as_instance(ACTION, &parameters).await?;
            let detail = result.get("StackResourceDetail").cloned();
            let detail = detail.map(|detail| reply::typed(detail, ACTION));
            return detail.unwrap_or_else(|| Ok(StackResource::default()));
        }
        let describe = |client: Client| {
            client
                .describe_stack_resource()
                .stack_name(stack)
                .logical_resource_id(resource)
                .send()
        };
        let output = self.call_with_sdk(ACTION, describe).await?;
        let detail = output.stack_resource_detail;
        Ok(detail.map(StackResource::from).unwrap_or_default())
    }

    /// The template as it is after all transforms.
    pub async fn get_template(&self, stack: &str) -> Result<String, AwsError> {
        let get = |client: Client| {
            client
                .get_template()
                .stack_name(stack)
                .template_stage(TemplateStage::Processed)
                .send()
        };
        let output = self.call_with_sdk("GetTemplate", get).await?;
        Ok(output.template_body.unwrap_or_default())
    }

    /// A deleted stack is found only by its ARN.
    pub async fn describe_stack_events(
        &self,
        stack: &str,
        page: Option<&str>,
    ) -> Result<EventPage, AwsError> {
        let describe = |client: Client| {
            client
                .describe_stack_events()
                .stack_name(stack)
                .set_next_token(page.map(String::from))
                .send()
        };
        let output = self.call_with_sdk("DescribeStackEvents", describe).await?;
        let events = output.stack_events.unwrap_or_default();
        Ok(EventPage {
            stack_events: events.into_iter().map(StackEvent::from).collect(),
            next_token: output.next_token.filter(|token| !token.is_empty()),
        })
    }

    async fn call_with_sdk<T, E: ProvideErrorMetadata, F>(
        &self,
        action: &str,
        send: impl Fn(Client) -> F,
    ) -> Result<T, AwsError>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        correcting_the_clock(|| self.attempt_with_sdk(action, &send)).await
    }

    /// One attempt. The SDK's own retries, time limits and cache of credentials are off.
    async fn attempt_with_sdk<T, E: ProvideErrorMetadata, F>(
        &self,
        action: &str,
        send: impl FnOnce(Client) -> F,
    ) -> Result<T, AwsError>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        let endpoint = self.endpoint(Service::CLOUDFORMATION).await?;
        let keys = self.credentials().await?;
        let secrets = secrets_of(&keys);
        let connector = RecordingConnector::new(&self.settings.route);
        let mut config = Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .http_client(connector.http_client())
            .endpoint_url(endpoint.as_str())
            .region(Region::new(self.region().await?.value.clone()))
            .credentials_provider(keys)
            .identity_cache(IdentityCache::no_cache())
            .time_source(StaticTimeSource::new(self.signing_time()))
            .disable_clock_skew_correction(true)
            .retry_config(RetryConfig::disabled())
            .timeout_config(TimeoutConfig::disabled())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
        config.set_app_name(AppName::new("cfn-ready").ok());
        let output = send(Client::from_conf(config.build())).await;

        let reply = connector.take_reply().ok_or_else(|| {
            AwsError::Setup(format!("the SDK cannot build a request for {action}"))
        })?;
        self.read_reply(action, &endpoint, reply, |reply, from| {
            let error = output.as_ref().err().and_then(SdkError::as_service_error);
            if let Some(error) = error
                && let Some(code) = error.code()
            {
                let message = error.message().unwrap_or_default();
                let error = ServiceError::new(reply.status, code, message, &secrets);
                return Err(AwsError::Service(error));
            }
            // The SDK would take any 200 for an accepted signal, and half of a reply for a whole one.
            reply::result(reply, action, from, &secrets)?;
            output.map_err(|_| reply::unexpected_fields(action))
        })
    }
}
