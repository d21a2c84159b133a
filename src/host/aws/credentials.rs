//! Keys to sign with.

use std::error::Error;
use std::time::{Duration, SystemTime};

use aws_config::Region;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::ecs::EcsCredentialsProvider;
use aws_config::imds::credentials::ImdsCredentialsProvider;
use aws_config::meta::credentials::CredentialsProviderChain;
use aws_config::profile::{self, ProfileFileCredentialsProvider};
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;

use super::{Aws, AwsError, Credentials, Node, REQUEST_LIMIT};
use crate::host::variable;
use crate::model::Secret;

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

impl Aws {
    pub async fn credentials(&self) -> Result<Credentials, AwsError> {
        let lasts =
            |keys: &Credentials| keys.expiry().is_none_or(|end| end > SystemTime::now() + Duration::from_secs(60));
        if let Some(keys) = self.credentials.borrow().clone().filter(lasts) {
            return Ok(keys);
        }
        let keys = match &self.settings.credentials {
            CredentialSource::Chain => self.chain_credentials().await?,
            CredentialSource::Keys { id, secret } => Credentials::new(id, secret.expose(), None, None, "given"),
            CredentialSource::Role(role) => self.role_credentials(role).await?,
        };
        self.credentials.replace(Some(keys.clone()));
        Ok(keys)
    }

    /// Refuses a profile that is asked for and does not exist, which the SDK would pass over.
    pub async fn require_profile(&self) -> Result<(), AwsError> {
        let Some(name) = self.settings.profile.clone().or_else(|| variable("AWS_PROFILE")) else { return Ok(()) };
        let profiles = profile::load(&Default::default(), &Default::default(), &Default::default(), None).await;
        match profiles.map(|profiles| profiles.get_profile(&name).is_some()) {
            Ok(true) => Ok(()),
            Ok(false) => Err(AwsError::Setup(format!("The config profile ({name}) could not be found"))),
            // The SDK's words may quote a line that holds a key.
            Err(_) => Err(AwsError::Setup("Unable to parse the AWS config or credentials file".into())),
        }
    }

    async fn chain_credentials(&self) -> Result<Credentials, AwsError> {
        let region = Region::new(self.region().await?.value.clone());
        let config = self.provider_config()?.with_region(Some(region.clone()));
        let provide = async {
            let Some(name) = &self.settings.profile else {
                let chain = DefaultCredentialsChain::builder().configure(config).region(region).build().await;
                return chain.provide_credentials().await;
            };
            // As in the aws CLI, a profile that a flag names rules out the keys in the variables.
            let profile = ProfileFileCredentialsProvider::builder().configure(&config).profile_name(name).build();
            let chain = CredentialsProviderChain::first_try("Profile", profile)
                .or_else("EcsContainer", EcsCredentialsProvider::builder().configure(&config).build())
                .or_else("Ec2InstanceMetadata", ImdsCredentialsProvider::builder().configure(&config).build());
            chain.provide_credentials().await
        };
        let none = |cause: &str| AwsError::NoCredentials(cause.into());
        match tokio::time::timeout(REQUEST_LIMIT, Box::pin(provide)).await {
            Ok(Ok(keys)) => Ok(keys),
            Ok(Err(CredentialsError::CredentialsNotLoaded(_))) => {
                Err(none("none in the variables, the profile, a container or an instance role"))
            }
            // Deeper causes may quote a profile's line or a helper's output, which can hold a key.
            Ok(Err(error @ CredentialsError::InvalidConfiguration(_))) => {
                Err(none(&format!("{error}; check the AWS profile")))
            }
            Ok(Err(error)) => Err(none(&match error.source() {
                Some(_) => "the instance has no role, or the source of its credentials failed".into(),
                None => error.to_string(),
            })),
            Err(_) => Err(none("the credential chain did not answer in time")),
        }
    }

    async fn role_credentials(&self, role: &str) -> Result<Credentials, AwsError> {
        let text = self.metadata.get(&format!("meta-data/iam/security-credentials/{role}")).await?;
        let read = |reply: Node| {
            let token = reply.text_of("Token").map(str::to_owned);
            Some(Credentials::new(
                reply.text_of("AccessKeyId")?,
                reply.text_of("SecretAccessKey")?,
                token,
                None,
                "role",
            ))
        };
        let missing = || AwsError::Setup(format!("the instance profile has no role named {role}"));
        text.as_deref().and_then(Node::parse).and_then(read).ok_or_else(missing)
    }
}

pub(super) fn secrets_of(keys: &Credentials) -> Vec<Secret> {
    [Some(keys.secret_access_key()), keys.session_token()].into_iter().flatten().map(Secret::new).collect()
}
