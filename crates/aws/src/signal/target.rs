//! A target of any kind: what it declares of itself, and one attempt to reach it.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use base::retry::RetryClass;
use base::{Receipt, Signal, Status};

use super::address::{Address, TargetTraits};
use super::error::DeliveryError;
use super::handle::{self, HandleSpec};
use super::heat::{self, HeatSpec};
use super::hook::{self, HookSpec};
use super::stack::{AuthChoice, AuthState, DEADLINE_ACTIONS, StackSpec};
use crate::{Aws, AwsError, AwsSettings, ErrorKind, Permission, Scope};

#[derive(Clone, Debug)]
pub enum TargetSpec {
    Stack(StackSpec),
    Handle(HandleSpec),
    Heat(HeatSpec),
    Hook(HookSpec),
}

impl TargetSpec {
    pub fn traits(&self) -> TargetTraits {
        match self {
            TargetSpec::Stack(stack) => stack.traits(),
            TargetSpec::Handle(handle) => TargetTraits {
                name: handle.name(),
                ..TargetTraits::default()
            },
            TargetSpec::Heat(heat) => TargetTraits {
                name: heat.name(),
                ..TargetTraits::default()
            },
            TargetSpec::Hook(hook) => hook.traits(),
        }
    }

    pub fn permissions(&self) -> Vec<Permission> {
        match self {
            TargetSpec::Stack(stack) => stack.permissions(),
            TargetSpec::Handle(_) | TargetSpec::Heat(_) => Vec::new(),
            TargetSpec::Hook(_) => hook::permissions(),
        }
    }

    /// The permission needed to read the target's timeout. `None` for an instance that is meant to
    /// have no role.
    pub fn deadline_permission(&self) -> Option<Permission> {
        match self {
            TargetSpec::Stack(stack) if stack.auth != AuthChoice::Instance => Some(
                Permission::new(DEADLINE_ACTIONS, Scope::Stack(stack.stack.clone())),
            ),
            _ => None,
        }
    }
}

/// Where the verdict goes, and how.
#[derive(Clone, Debug, Default)]
pub struct DeliverySpec {
    pub targets: Vec<TargetSpec>,
    pub dry_run: bool,
    pub state_dir: PathBuf,
    /// `--delivery-timeout`, where it is given.
    pub budget: Option<Duration>,
    /// The key of the instance tag that takes a failure's reason.
    pub failure_tag: Option<String>,
    pub caller: Option<Caller>,
}

/// What a `cfn-signal` line that waits for the checks says of its signal.
#[derive(Clone, Debug)]
pub struct Caller {
    pub aws: AwsSettings,
    /// The reason that goes with a SUCCESS.
    pub reason: String,
    pub data: String,
    pub budget: Duration,
}

impl DeliverySpec {
    pub fn traits(&self) -> Vec<TargetTraits> {
        let traits = self.targets.iter().map(TargetSpec::traits);
        // `cfn-signal` knows nothing of warm pools, and its script has to go on.
        let adapt = |traits: TargetTraits| TargetTraits {
            follows_lifecycle: traits.follows_lifecycle && self.caller.is_none(),
            always_sends: self.caller.is_some(),
            ..traits
        };
        traits.map(adapt).collect()
    }

    /// Builds a target, reached through `aws` unless the caller has its own settings.
    pub fn target(&self, spec: &TargetSpec, aws: &Rc<Aws>) -> Target {
        let own = |caller: &Caller| Rc::new(Aws::new(caller.aws.clone()));
        Target::new(spec.clone(), self.caller.as_ref().map_or(aws.clone(), own))
    }

    /// The signal with what the caller adds to it.
    pub fn complete(&self, mut signal: Signal) -> Signal {
        if let Some(caller) = &self.caller {
            signal.data = caller.data.clone();
            if signal.status == Status::Success {
                signal.reason = caller.reason.clone();
            }
        }
        signal
    }
}

pub struct Target {
    spec: TargetSpec,
    aws: Rc<Aws>,
    auth: AuthState,
}

impl Target {
    pub fn new(spec: TargetSpec, aws: Rc<Aws>) -> Self {
        Target {
            spec,
            aws,
            auth: AuthState::default(),
        }
    }

    pub fn name(&self) -> String {
        self.spec.traits().name
    }

    /// For a stack's resource: its settings, and the client that reaches it.
    pub fn as_stack(&self) -> Option<(&StackSpec, &Aws)> {
        match &self.spec {
            TargetSpec::Stack(stack) => Some((stack, &self.aws)),
            _ => None,
        }
    }

    /// Looks up everything that a signal needs, so that sending it is one request. `Aws` caches the
    /// answers.
    pub async fn address(&self) -> Result<Address, AwsError> {
        match &self.spec {
            TargetSpec::Stack(stack) => stack.address(&self.aws, &self.auth).await,
            TargetSpec::Handle(handle) => handle.address(handle.name(), &self.aws).await,
            TargetSpec::Heat(heat) => heat.address(&self.aws).await,
            TargetSpec::Hook(hook) => hook.address(&self.aws).await,
        }
    }

    /// Makes one attempt. Any reply other than an acceptance is an error, even "already signalled".
    pub async fn request(&self, address: &Address, signal: &Signal) -> Result<(), AwsError> {
        match &self.spec {
            TargetSpec::Stack(stack) => stack.send(&self.aws, &self.auth, address, signal).await,
            TargetSpec::Handle(handle) => handle.send(&self.aws, address, signal, None).await,
            TargetSpec::Heat(heat) => heat.send(&self.aws, address, signal).await,
            TargetSpec::Hook(hook) => hook.send(&self.aws, signal).await,
        }
    }

    /// `address`, with its error classified.
    pub async fn resolve(&self) -> Result<Address, DeliveryError> {
        match self.address().await {
            Ok(address) => Ok(address),
            Err(error) => Err(self
                .with_hint(DeliveryError::preparing(&error), &error)
                .await),
        }
    }

    /// `request`, with its reply classified.
    pub async fn send(&self, address: &Address, signal: &Signal) -> Result<Receipt, DeliveryError> {
        let Err(error) = self.request(address, signal).await else {
            return Ok(Receipt::Accepted);
        };
        match (error.kind(), error) {
            (Some(ErrorKind::DuplicateSignal), AwsError::Service(reply)) => {
                Ok(Receipt::Duplicate(reply.message))
            }
            (Some(ErrorKind::StackNotWaiting), AwsError::Service(reply)) => {
                Ok(Receipt::NotWaiting(reply.message))
            }
            (Some(ErrorKind::NoActiveLifecycleAction), AwsError::Service(reply)) => {
                hook::explain_no_action(&self.aws, address, signal, reply.message).await
            }
            (_, error) => Err(self.with_hint(DeliveryError::sending(&error), &error).await),
        }
    }

    /// The endpoint and the request that `send` would use.
    pub async fn describe(
        &self,
        address: &Address,
        signal: &Signal,
    ) -> Result<String, DeliveryError> {
        let described = match &self.spec {
            TargetSpec::Stack(stack) => {
                stack.describe(&self.aws, &self.auth, address, signal).await
            }
            TargetSpec::Handle(handle) => Ok(handle.describe(address, signal, None)),
            TargetSpec::Heat(heat) => Ok(heat.describe(address, signal)),
            TargetSpec::Hook(hook) => hook.describe(&self.aws, signal).await,
        };
        described.map_err(|error| DeliveryError::preparing(&error))
    }

    /// Keeps a target that needs heartbeats from timing out.
    pub async fn heartbeat(&self) -> Result<(), DeliveryError> {
        let TargetSpec::Hook(hook) = &self.spec else {
            return Ok(());
        };
        hook.heartbeat(&self.aws)
            .await
            .map_err(|error| DeliveryError::preparing(&error))
    }

    /// Advice on how to fix an error, if there is any.
    pub async fn hint(&self, error: &AwsError) -> Option<String> {
        match &self.spec {
            TargetSpec::Stack(stack) => stack.hint(&self.aws, error).await,
            TargetSpec::Handle(_) => handle::hint(error),
            TargetSpec::Heat(_) => heat::hint(error),
            TargetSpec::Hook(_) => hook::hint(error),
        }
    }

    async fn with_hint(&self, classified: DeliveryError, error: &AwsError) -> DeliveryError {
        if classified.class == RetryClass::Transient {
            return classified;
        }
        DeliveryError {
            hint: self.hint(error).await,
            ..classified
        }
    }
}
