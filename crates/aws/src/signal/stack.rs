//! A stack's resource, signalled with SignalResource.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use base::Signal;

use super::address::{Address, TargetTraits};
use crate::{Auth, Aws, AwsError, ErrorKind, Permission, Scope, Service, ServiceError, StackTags};

/// How long to spend on reading a tag that only improves an error message.
const HINT_LIMIT: Duration = Duration::from_secs(3);

/// What `run` needs to take its deadline from the stack.
pub const DEADLINE_ACTIONS: &[&str] = &[
    "cloudformation:DescribeStackResource",
    "cloudformation:DescribeStacks",
    "cloudformation:GetTemplate",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AuthChoice {
    /// SigV4, and the instance's identity where there are no credentials or they are denied.
    Auto,
    Sigv4,
    Instance,
}

/// The stack and resource to signal. Missing names come from the instance's tags.
#[derive(Clone, Debug)]
pub struct StackSpec {
    pub stack: Option<String>,
    pub resource: Option<String>,
    pub auth: AuthChoice,
}

/// What earlier steps learnt of the credentials.
#[derive(Default)]
pub(super) struct AuthState {
    /// The error from `address`, if it found no credentials. `send` reuses it, so that a slow
    /// credential chain does not run again between the last poll of the checks and the signal.
    no_credentials: RefCell<Option<AwsError>>,
    were_keys_rejected: Cell<bool>,
}

pub fn region_of_arn(arn: &str) -> Option<&str> {
    arn.strip_prefix("arn:")?
        .split(':')
        .nth(2)
        .filter(|region| !region.is_empty())
}

/// The name in `arn:...:stack/NAME/ID`, or the name itself.
fn stack_name(stack: &str) -> &str {
    match stack.strip_prefix("arn:") {
        Some(arn) => arn.split('/').nth(1).unwrap_or(stack),
        None => stack,
    }
}

/// The error to report when both SigV4 and the instance's identity have failed.
fn combine_errors(with_keys: AwsError, with_identity: AwsError) -> AwsError {
    if !with_identity.is_denied() && !with_identity.is_turned_off() {
        return with_identity;
    }
    let also = format!("and the instance's identity did not serve either: {with_identity}");
    match (with_keys, with_identity) {
        (AwsError::Service(error), _) => AwsError::Service(ServiceError {
            message: format!("{} ({also})", error.message),
            ..error
        }),
        (_, denied @ AwsError::Service(_)) => denied,
        (no_keys, AwsError::MetadataRefused(_)) => {
            AwsError::MetadataRefused(format!("{no_keys}; {also}"))
        }
        (no_keys, _) => AwsError::Setup(format!("{no_keys}; {also}")),
    }
}

impl StackSpec {
    pub(super) fn traits(&self) -> TargetTraits {
        let stack = self.stack.as_deref().map_or("(from tags)", stack_name);
        let name = format!(
            "stack:{stack}/{}",
            self.resource.as_deref().unwrap_or("(from tags)")
        );
        TargetTraits {
            name,
            follows_lifecycle: true,
            has_timeout: true,
            ..TargetTraits::default()
        }
    }

    pub(super) fn permissions(&self) -> Vec<Permission> {
        let signal = Permission::new(
            &["cloudformation:SignalResource"],
            Scope::Stack(self.stack.clone()),
        );
        let mut needed = Vec::new();
        if self.auth != AuthChoice::Instance {
            needed.push(signal);
        }
        if self.stack.is_none() {
            needed.push(Permission::read_tag(StackTags::STACK));
        }
        if self.resource.is_none() {
            needed.push(Permission::read_tag(StackTags::RESOURCE));
        }
        needed
    }

    /// The stack and the resource.
    pub async fn names(&self, aws: &Aws) -> Result<(String, String), AwsError> {
        Ok((
            aws.stack(self.stack.as_deref()).await?.value,
            aws.resource(self.resource.as_deref()).await?.value,
        ))
    }

    pub(super) async fn address(&self, aws: &Aws, state: &AuthState) -> Result<Address, AwsError> {
        // The id comes first, since its document also has the region, which the credentials need.
        let id = match aws.id().await {
            Ok(id) => id.value,
            // Without a metadata service, the names are the first thing to give.
            Err(error) if error.is_turned_off() => return self.names(aws).await.and(Err(error)),
            Err(error) => return Err(error),
        };
        let prepare = async {
            aws.api.endpoint(Service::CLOUDFORMATION).await?;
            if self.auth != AuthChoice::Instance {
                aws.api.region().await?;
                (state.no_credentials).replace(aws.api.credentials().await.err());
            }
            Ok(())
        };
        let (names, prepared): (_, Result<_, AwsError>) = tokio::join!(self.names(aws), prepare);
        let ((stack, resource), ()) = (names?, prepared?);
        let name = format!("stack:{}/{resource}", stack_name(&stack));
        Ok(Address::new(name.clone(), id, &name))
    }

    pub(super) async fn send(
        &self,
        aws: &Aws,
        state: &AuthState,
        address: &Address,
        signal: &Signal,
    ) -> Result<(), AwsError> {
        let (stack, resource) = self.names(aws).await?;
        let send = |auth| {
            aws.api
                .signal_resource(&stack, &resource, &address.id, signal.status, auth)
        };

        if self.auth == AuthChoice::Instance {
            return send(Auth::Instance).await;
        }
        let result = match state.no_credentials.take() {
            Some(error) => Err(error),
            None => send(Auth::Signed).await,
        };
        // Keys that AWS rejects are fetched afresh once before they count as denied.
        let kind = result.as_ref().err().and_then(AwsError::kind);
        let is_rejected = matches!(kind, Some(ErrorKind::BadKeys | ErrorKind::ExpiredKeys));
        let is_rejected_again = state.were_keys_rejected.replace(is_rejected) && is_rejected;
        let are_keys_useless = is_rejected_again || kind == Some(ErrorKind::ExpiredFixedKeys);
        match result {
            Err(error)
                if self.auth == AuthChoice::Auto && (error.is_forbidden() || are_keys_useless) =>
            {
                tracing::debug!("{error}; using the instance's identity");
                send(Auth::Instance)
                    .await
                    .map_err(|second| combine_errors(error, second))
            }
            other => other,
        }
    }

    pub(super) async fn describe(
        &self,
        aws: &Aws,
        state: &AuthState,
        address: &Address,
        signal: &Signal,
    ) -> Result<String, AwsError> {
        let (stack, resource) = self.names(aws).await?;
        let endpoint = aws.api.endpoint(Service::CLOUDFORMATION).await?;
        let auth = match (self.auth, state.no_credentials.take()) {
            (AuthChoice::Instance, _) | (AuthChoice::Auto, Some(_)) => {
                "the instance's identity (CFN_V1)".into()
            }
            (_, None) => "SigV4".into(),
            (_, Some(error)) => format!("SigV4, which would fail: {error}"),
        };
        Ok(format!(
            "SignalResource at {}{} with StackName={stack} LogicalResourceId={resource} UniqueId={} \
             Status={}, by {auth}",
            endpoint.origin().ascii_serialization(),
            endpoint.path(),
            address.id,
            signal.status.as_str()
        ))
    }

    /// Advice on how to fix an error from CloudFormation.
    pub(super) async fn hint(&self, aws: &Aws, error: &AwsError) -> Option<String> {
        let hint = match error.kind()? {
            ErrorKind::NotOwnStack => {
                "the instance's identity reaches only its own stack; for another, give the instance \
                 a role with cloudformation:SignalResource"
            }
            ErrorKind::NotStackMember => {
                "this instance was not launched by that stack; check --stack, or give the instance \
                 a role with cloudformation:SignalResource and use --auth sigv4"
            }
            ErrorKind::Denied | ErrorKind::RoleLacksAction => {
                "allow cloudformation:SignalResource on the stack's ARN"
            }
            ErrorKind::ResourceTakesNoSignal => {
                "give the logical id of the instance, Auto Scaling group or wait condition that waits"
            }
            ErrorKind::NoSuchResource => return Some(self.resource_hint(aws).await),
            ErrorKind::NoSuchStack => return self.stack_hint(aws).await,
            _ => return None,
        };
        Some(hint.into())
    }

    async fn resource_hint(&self, aws: &Aws) -> String {
        match (own_tag(aws, StackTags::RESOURCE).await, &self.resource) {
            (Some(own), Some(given)) if own != *given => format!("this instance's tags say --resource {own}"),
            _ => "give the logical id from the template; a nested stack's resource is on the child stack".into(),
        }
    }

    async fn stack_hint(&self, aws: &Aws) -> Option<String> {
        let region = &aws.api.region().await.ok()?.value;
        if let Ok(identity) = aws.api.metadata.identity().await
            && identity.region != *region
        {
            let home = &identity.region;
            return Some(format!(
                "the request went to {region}, but this instance is in {home}: give --region {home}"
            ));
        }
        Some(match (own_tag(aws, StackTags::STACK).await, &self.stack) {
            (Some(own), Some(given)) if own != stack_name(given) => {
                format!("this instance's tags say --stack {own}")
            }
            _ => format!("check the stack's name, and that it is in {region}"),
        })
    }
}

async fn own_tag(aws: &Aws, key: &str) -> Option<String> {
    Some(
        tokio::time::timeout(HINT_LIMIT, aws.tag(key))
            .await
            .ok()?
            .ok()?
            .value,
    )
}
