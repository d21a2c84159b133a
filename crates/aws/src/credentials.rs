//! The standard credential chain, and the AWS profile.

use std::path::{Path, PathBuf};

use aws_config::Region;
use aws_config::ecs::EcsCredentialsProvider;
use aws_config::environment::EnvironmentVariableCredentialsProvider;
use aws_config::meta::region::ProvideRegion;
use aws_config::profile::{
    self, ProfileFileCredentialsProvider, ProfileFileLoadError, ProfileFileRegionProvider,
    ProfileSet,
};
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use base::text::shell_word;
use host::{blocking, variable};

use super::error::AwsError;
use super::metadata::Metadata;
use super::sdk::provider_config;
use super::settings::{AwsSettings, REQUEST_LIMIT};

/// Returns true if an AWS profile file exists and its file system answers. The SDK reads those
/// files on our only thread, so a hung mount would otherwise stop everything.
async fn has_profile_files() -> bool {
    let home = variable("HOME").map(|home| Path::new(&home).join(".aws"));
    for (name, file) in [
        ("AWS_CONFIG_FILE", "config"),
        ("AWS_SHARED_CREDENTIALS_FILE", "credentials"),
    ] {
        let path = match variable(name) {
            // The SDK expands this itself.
            Some(path) if path.starts_with('~') => return true,
            given => given
                .map(PathBuf::from)
                .or_else(|| Some(home.as_ref()?.join(file))),
        };
        let Some(path) = path else { continue };
        if blocking::with_path(&path, |path| path.metadata())
            .await
            .is_ok()
        {
            return true;
        }
    }
    false
}

pub(super) async fn profile_region(settings: &AwsSettings) -> Option<String> {
    if !has_profile_files().await {
        return None;
    }
    let mut profile =
        ProfileFileRegionProvider::builder().configure(&provider_config(&settings.route));
    if let Some(name) = &settings.profile {
        profile = profile.profile_name(name);
    }
    Some(profile.build().region().await?.to_string())
}

async fn load_profiles() -> Result<ProfileSet, ProfileFileLoadError> {
    let (files, variables, paths) = Default::default();
    profile::load(&files, &variables, &paths, None).await
}

/// The command that renews the login on which the profile in use rests, if it rests on one.
async fn login_command(settings: &AwsSettings) -> Option<String> {
    /// The SDK refuses profiles that name each other in a circle.
    const MAX_SOURCES: usize = 16;
    if !has_profile_files().await {
        return None;
    }
    let profiles = load_profiles().await.ok()?;
    let name = settings.profile.as_deref();
    let first = profiles.get_profile(name.unwrap_or(profiles.selected_profile()));
    let sources = std::iter::successors(first, |profile| {
        profiles.get_profile(profile.get("source_profile")?)
    });
    sources.take(MAX_SOURCES).find_map(|profile| {
        let login = match (profile.get("sso_account_id"), profile.get("login_session")) {
            (Some(_), _) => "aws sso login",
            (None, Some(_)) => "aws login",
            (None, None) => return None,
        };
        Some(format!("{login} --profile {}", shell_word(profile.name())))
    })
}

pub(super) async fn require_profile(settings: &AwsSettings) -> Result<(), AwsError> {
    let Some(name) = settings.profile.clone().or_else(|| variable("AWS_PROFILE")) else {
        return Ok(());
    };
    let profiles = load_profiles().await;
    match profiles.map(|profiles| profiles.get_profile(&name).is_some()) {
        Ok(true) => Ok(()),
        Ok(false) => Err(AwsError::Setup(format!(
            "The config profile ({name}) could not be found"
        ))),
        // The SDK's message is not shown, since it may quote a line that holds a key.
        Err(_) => Err(AwsError::Setup(
            "Unable to parse the AWS config or credentials file".into(),
        )),
    }
}

/// The SDK's providers in the SDK's order. Each is built only where it is configured, since
/// building them all takes a third of a signal's time.
async fn from_sdk(settings: &AwsSettings, region: &str) -> Result<Credentials, CredentialsError> {
    let config =
        || provider_config(&settings.route).with_region(Some(Region::new(region.to_owned())));
    let profile = || ProfileFileCredentialsProvider::builder().configure(&config());
    let is_absent =
        |result: &Result<_, _>| matches!(result, Err(CredentialsError::CredentialsNotLoaded(_)));
    let mut result = match &settings.profile {
        // As in the aws CLI, a profile that a flag names rules out the keys in the variables.
        Some(name) => {
            profile()
                .profile_name(name)
                .build()
                .provide_credentials()
                .await
        }
        None => {
            EnvironmentVariableCredentialsProvider::new()
                .provide_credentials()
                .await
        }
    };
    if settings.profile.is_none() {
        if is_absent(&result) && has_profile_files().await {
            result = profile().build().provide_credentials().await;
        }
        if is_absent(&result) && variable("AWS_WEB_IDENTITY_TOKEN_FILE").is_some() {
            let provider = WebIdentityTokenCredentialsProvider::builder().configure(&config());
            result = provider.build().provide_credentials().await;
        }
    }
    let container = variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")
        .or_else(|| variable("AWS_CONTAINER_CREDENTIALS_FULL_URI"));
    if is_absent(&result) && container.is_some() {
        let provider = EcsCredentialsProvider::builder().configure(&config());
        result = provider.build().provide_credentials().await;
    }
    result
}

/// The standard chain. Its last provider, the instance's role, goes through our own metadata
/// client, which has its token already.
pub(super) async fn from_chain(
    settings: &AwsSettings,
    region: &str,
    metadata: &Metadata,
) -> Result<Credentials, AwsError> {
    let mut may_pass = false;
    // Deeper causes may quote a profile's line or a helper's output, which can hold a key.
    let cause = match tokio::time::timeout(REQUEST_LIMIT, from_sdk(settings, region)).await {
        Ok(Ok(keys)) => return Ok(keys),
        Ok(Err(CredentialsError::CredentialsNotLoaded(_))) => match metadata
            .instance_credentials()
            .await
        {
            Ok(Some(keys)) => return Ok(keys),
            Ok(None) => "none in the variables or a profile, and the instance has no role".into(),
            Err(error) => {
                may_pass = metadata.known_identity().is_some();
                format!("none in the variables or a profile, and {error}")
            }
        },
        Ok(Err(error @ CredentialsError::InvalidConfiguration(_))) => {
            format!("{error}; check the AWS profile")
        }
        Ok(Err(_)) => match login_command(settings).await {
            Some(login) => {
                format!("the login has expired or cannot be used; renew it with `{login}`")
            }
            None => "the profile's source, the web identity or the container failed".into(),
        },
        Err(_) => "the credential chain did not answer in time".into(),
    };
    Err(AwsError::NoCredentials { cause, may_pass })
}
