//! Why a call to AWS failed. This is the only place that interprets a service's error text.

use base::retry::RetryClass;
use base::text::truncate;
use base::{Secret, scrub};
use host::http::{Failure, NetError};

#[derive(Clone, Debug, thiserror::Error)]
pub enum AwsError {
    /// No whole reply came from `from`.
    #[error("cannot reach {from}: {error}")]
    Network { from: String, error: NetError },
    /// A reply that is not the service's own, such as a proxy's page or a redirect.
    #[error("the reply from {from} is not the service's own: HTTP {status} with {what}")]
    Foreign {
        from: String,
        status: u16,
        what: String,
    },
    /// The service itself answered with an error.
    #[error("{}: {}", .0.code, .0.message)]
    Service(ServiceError),
    /// `may_pass` is true if the error is probably temporary: the metadata service has answered
    /// before, and did not this time.
    #[error("no AWS credentials: {cause}")]
    NoCredentials { cause: String, may_pass: bool },
    /// Something that may appear later in the boot, such as a tag.
    #[error("{0}")]
    NotYet(String),
    /// The metadata service gives no usable answer. Unlike `Network`, this is never about the request that
    /// carries a signal.
    #[error("{cause}")]
    MetadataDown { cause: String, was_reached: bool },
    /// The metadata service answers 403. It is turned off, or the error is temporary.
    #[error("{0}")]
    MetadataRefused(String),
    /// A certificate or a token on this host that cannot be used. User data may yet write it.
    #[error("{0}")]
    LocalFile(String),
    /// A fault in the flags or the variables, which no retry will repair.
    #[error("{0}")]
    Setup(String),
}

impl AwsError {
    pub fn from_exchange(from: &str, error: NetError) -> AwsError {
        match error.failure {
            Failure::LocalFile => AwsError::LocalFile(error.text),
            Failure::BadSetting => AwsError::Setup(error.text),
            _ => AwsError::Network {
                from: from.into(),
                error,
            },
        }
    }

    /// Rewrites the message as "cannot tell SUBJECT: CAUSE; REMEDY", for the errors that the user
    /// may have to fix.
    pub(super) fn about(mut self, subject: &str, remedy: &str) -> AwsError {
        if let AwsError::Setup(cause) | AwsError::NotYet(cause) | AwsError::MetadataRefused(cause) =
            &mut self
        {
            *cause = format!("cannot tell {subject}: {cause}; {remedy}");
        }
        self
    }

    /// The kind of error, if the service itself answered.
    pub fn kind(&self) -> Option<ErrorKind> {
        match self {
            AwsError::Service(error) => Some(error.kind),
            _ => None,
        }
    }

    pub fn is_denied(&self) -> bool {
        matches!(
            self.kind(),
            Some(ErrorKind::Denied | ErrorKind::RoleLacksAction | ErrorKind::NotOwnStack)
        )
    }

    /// Returns true if access was denied, or there are no credentials and none are expected.
    pub fn is_forbidden(&self) -> bool {
        self.is_denied()
            || matches!(
                self,
                AwsError::NoCredentials {
                    may_pass: false,
                    ..
                }
            )
    }

    /// Whether the metadata service is turned off, by a variable or for the instance.
    pub fn is_turned_off(&self) -> bool {
        matches!(self, AwsError::Setup(_) | AwsError::MetadataRefused(_))
    }
}

#[derive(Clone, Debug)]
pub struct ServiceError {
    pub kind: ErrorKind,
    pub status: u16,
    pub code: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Throttling, or trouble on the service's side.
    Busy,
    ClockSkew,
    /// The keys are unknown, or the signature is wrong.
    BadKeys,
    ExpiredKeys,
    /// The same, for keys that this process cannot fetch again.
    ExpiredFixedKeys,
    /// IAM has not granted the action, or has not caught up yet.
    RoleLacksAction,
    /// The instance's identity was used for a stack that the instance is not in.
    NotOwnStack,
    /// The stack does not know the instance, or does not yet.
    NotStackMember,
    /// Any other refusal of access.
    Denied,
    /// A presigned URL is too old.
    UrlExpired,
    /// The stack has no operation that waits for signals.
    StackNotWaiting,
    /// The resource has not begun to wait.
    ResourceNotWaitingYet,
    /// Resources of this type take no signal.
    ResourceTakesNoSignal,
    DuplicateSignal,
    NoSuchStack,
    NoSuchResource,
    /// There is no such hook, it has not opened yet, or it is done: Auto Scaling does not say which.
    NoActiveLifecycleAction,
    NoSuchTargetGroup,
    /// EC2 does not know the instance: not yet, or no longer.
    NoSuchInstance,
    NoSuchKey,
    NoSuchUpload,
    /// An object that was to be created only if absent.
    ObjectExists,
    /// The instance's type does not offer what was asked.
    Unsupported,
    InvalidTarget,
    Other,
}

impl ServiceError {
    /// AWS quotes the request when it rejects a signature, so `secrets` are masked.
    pub fn new(status: u16, code: &str, message: &str, secrets: &[Secret]) -> ServiceError {
        let clean = |text: &str, limit| truncate(&scrub(text.trim(), secrets), limit);
        let (code, message) = (clean(code, 100), clean(message, 1000));
        ServiceError {
            kind: classify(status, &code, &message),
            status,
            code,
            message,
        }
    }
}

/// Throttling comes as a 400, so the code decides before the status does.
fn classify(status: u16, code: &str, message: &str) -> ErrorKind {
    const BUSY: [&str; 7] = [
        "RequestLimitExceeded",
        "TooManyRequestsException",
        "SlowDown",
        "ResourceContention",
        "InternalFailure",
        "InternalError",
        "ServiceUnavailable",
    ];
    let says = |words| message.contains(words);
    let is_denial = code.starts_with("AccessDenied") || code == "UnauthorizedOperation";
    match code {
        _ if code.contains("Throttl")
            || code.starts_with("RequestTimeout")
            || BUSY.contains(&code) =>
        {
            ErrorKind::Busy
        }
        _ if matches!(status, 300..=399 | 408 | 429 | 500..) => ErrorKind::Busy,
        "RequestExpired" | "RequestTimeTooSkewed" | "RequestInTheFuture" => ErrorKind::ClockSkew,
        _ if says("Signature expired") || says("Signature not yet current") => ErrorKind::ClockSkew,
        "InvalidClientTokenId"
        | "AuthFailure"
        | "UnrecognizedClientException"
        | "SignatureDoesNotMatch" => ErrorKind::BadKeys,
        "ExpiredToken" | "ExpiredTokenException" => ErrorKind::ExpiredKeys,
        "TargetGroupNotFound" => ErrorKind::NoSuchTargetGroup,
        "InvalidInstanceID.NotFound" => ErrorKind::NoSuchInstance,
        "NoSuchKey" => ErrorKind::NoSuchKey,
        "NoSuchUpload" => ErrorKind::NoSuchUpload,
        "PreconditionFailed" => ErrorKind::ObjectExists,
        "UnsupportedOperation" => ErrorKind::Unsupported,
        "InvalidTarget" => ErrorKind::InvalidTarget,
        _ if says("Request has expired") => ErrorKind::UrlExpired,
        _ if says("is not authorized to perform") => ErrorKind::RoleLacksAction,
        _ if is_denial && message.starts_with("Instance ") => ErrorKind::NotOwnStack,
        _ if is_denial => ErrorKind::Denied,
        "ValidationError" => classify_validation_error(message),
        _ => ErrorKind::Other,
    }
}

fn classify_validation_error(message: &str) -> ErrorKind {
    let says = |words| message.contains(words);
    let cannot_be_signalled = says("cannot be signal") || says("can not be signal");
    match message.split(' ').next().unwrap_or_default() {
        "Stack" if cannot_be_signalled => ErrorKind::StackNotWaiting,
        _ if cannot_be_signalled && says(" is of type ") => ErrorKind::ResourceTakesNoSignal,
        _ if cannot_be_signalled => ErrorKind::ResourceNotWaitingYet,
        "Signal" if says("already exists") => ErrorKind::DuplicateSignal,
        "Resource" if says("does not exist") => ErrorKind::NoSuchResource,
        _ if says("does not exist") => ErrorKind::NoSuchStack,
        _ if says("not a member of stack") => ErrorKind::NotStackMember,
        _ if says("No active Lifecycle Action") => ErrorKind::NoActiveLifecycleAction,
        _ => ErrorKind::Other,
    }
}

impl AwsError {
    /// How long the error is worth retrying.
    pub fn retry_class(&self) -> RetryClass {
        match self {
            AwsError::Network { .. } | AwsError::Foreign { .. } => RetryClass::Transient,
            AwsError::MetadataDown { .. } | AwsError::NoCredentials { may_pass: true, .. } => {
                RetryClass::Transient
            }
            AwsError::NoCredentials { .. } => RetryClass::Brief,
            AwsError::NotYet(_) | AwsError::MetadataRefused(_) => RetryClass::Boot,
            AwsError::LocalFile(_) => RetryClass::LocalFile,
            AwsError::Setup(_) => RetryClass::Permanent,
            AwsError::Service(error) => match error.kind {
                ErrorKind::Busy | ErrorKind::ClockSkew | ErrorKind::ResourceNotWaitingYet => {
                    RetryClass::Transient
                }
                ErrorKind::BadKeys
                | ErrorKind::ExpiredKeys
                | ErrorKind::RoleLacksAction
                | ErrorKind::NotStackMember => RetryClass::Brief,
                ErrorKind::NoActiveLifecycleAction => RetryClass::NothingWaits,
                _ => RetryClass::Permanent,
            },
        }
    }
}
