//! Keys to sign with.

use std::error::Error;
use std::time::{Duration, SystemTime};

use aws_config::Region;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;

use super::{Aws, AwsError, Credentials, Node, REQUEST_LIMIT};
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

    async fn chain_credentials(&self) -> Result<Credentials, AwsError> {
        let region = Region::new(self.region().await?.value.clone());
        let mut chain = DefaultCredentialsChain::builder().configure(self.provider_config()?).region(region);
        if let Some(name) = &self.settings.profile {
            chain = chain.profile_name(name);
        }
        let provide = async {
            let chain = chain.build().await;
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
                Some(_) => format!("{error}; the instance role, the container or the profile's source failed"),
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
