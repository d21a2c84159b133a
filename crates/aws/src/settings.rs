//! What the command line and the standard variables say about AWS.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use base::Secret;
use host::http::{Proxies, Route};
use host::tls::Tls;
use host::variable;

/// For one request to AWS or to a handle.
pub const REQUEST_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub enum CredentialSource {
    /// The SDK's chain: variables, profile, web identity, container, instance role.
    #[default]
    Chain,
    Keys {
        id: String,
        secret: Secret,
    },
    /// The instance profile's role of this name.
    Role(String),
}

/// The settings that flags and files give. What is `None` comes from the standard variables or the
/// instance.
#[derive(Clone, Debug, Default)]
pub struct AwsSettings {
    pub region: Option<String>,
    /// Stands in for the instance id.
    pub id: Option<String>,
    /// CloudFormation's endpoint.
    pub endpoint: Option<url::Url>,
    pub credentials: CredentialSource,
    pub profile: Option<String>,
    /// How AWS and other signal targets are reached.
    pub route: Route,
}

impl AwsSettings {
    pub fn from_environment() -> Self {
        let tls = Tls {
            cacert: variable("AWS_CA_BUNDLE").map(PathBuf::from),
            ..Tls::default()
        };
        AwsSettings {
            route: Route {
                tls,
                proxies: Proxies::from_environment(),
            },
            ..AwsSettings::default()
        }
    }
}

/// Where a value was learnt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Given,
    Variable(&'static str),
    Profile,
    Metadata,
    MetadataTags,
    /// The IAM action of the call.
    Call(&'static str),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Origin::Given => "flags or configuration",
            Origin::Variable(name) | Origin::Call(name) => name,
            Origin::Profile => "the AWS profile",
            Origin::Metadata => "instance metadata",
            Origin::MetadataTags => "metadata tags",
        })
    }
}

/// A name or an id, with its origin for `doctor` to show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found {
    pub value: String,
    pub origin: Origin,
}

impl Found {
    pub fn new(value: &str, origin: Origin) -> Found {
        Found {
            value: value.trim().into(),
            origin,
        }
    }
}
