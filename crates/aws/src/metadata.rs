//! The instance metadata service. It is never reached through a proxy.

use std::cell::{Cell, OnceCell, RefCell};
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_smithy_types::DateTime;
use aws_smithy_types::date_time::Format;
use base::{PrivateUrl, Secret};
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, WeakShared};
use host::http::{Failure, NetError, Reply, Request, Route};
use host::{switch, variable};
use http::Method;
use serde::Deserialize;
use url::Url;

use super::error::AwsError;
use super::reply::is_web_page;

const ROLES: &str = "meta-data/iam/security-credentials/";
const LIMIT: Duration = Duration::from_secs(1);
/// Once the service has been too slow for `LIMIT`.
const LONGER_LIMIT: Duration = Duration::from_secs(3);
const FROM: &str = "the instance metadata service";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub instance_id: String,
    pub region: String,
    pub account_id: Option<String>,
    pending_time: Option<String>,
}

impl Identity {
    /// When the instance was launched, or last started.
    pub fn launch_time(&self) -> Option<SystemTime> {
        parse_time(self.pending_time.as_ref()?)
    }
}

fn parse_time(text: &str) -> Option<SystemTime> {
    let time = DateTime::from_str(text, Format::DateTime).ok()?;
    time.try_into().ok()
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RoleKeys {
    access_key_id: String,
    secret_access_key: String,
    token: Option<String>,
    expiration: Option<String>,
}

type TokenRequest = LocalBoxFuture<'static, Result<Option<Secret>, AwsError>>;

pub struct Metadata {
    /// The service's address, or why it is not to be used.
    base: Result<Url, String>,
    limit: Cell<Duration>,
    token: RefCell<Option<Secret>>,
    token_request: Cell<Option<WeakShared<TokenRequest>>>,
    /// The parsed identity document, and its exact text, which the signature covers.
    identity: OnceCell<(Identity, Secret)>,
}

/// The service's address, by the standard variables.
fn address(endpoint: Option<String>, mode: Option<String>) -> Result<Url, String> {
    let text = match (
        endpoint,
        mode.map(|mode| mode.to_ascii_lowercase()).as_deref(),
    ) {
        (Some(endpoint), _) => endpoint,
        (None, None | Some("ipv4")) => "http://169.254.169.254".into(),
        (None, Some("ipv6")) => "http://[fd00:ec2::254]".into(),
        (None, Some(_)) => {
            return Err("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE must be IPv4 or IPv6".into());
        }
    };
    let url = PrivateUrl::parse(&text)
        .map_err(|cause| format!("AWS_EC2_METADATA_SERVICE_ENDPOINT: {cause}"))?;
    Ok(url.expose().clone())
}

impl Metadata {
    pub fn from_environment() -> Self {
        let base = if switch("AWS_EC2_METADATA_DISABLED") {
            Err(format!("AWS_EC2_METADATA_DISABLED turns {FROM} off"))
        } else {
            address(
                variable("AWS_EC2_METADATA_SERVICE_ENDPOINT"),
                variable("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE"),
            )
        };
        Metadata {
            base,
            limit: Cell::new(LIMIT),
            token: RefCell::new(None),
            token_request: Cell::new(None),
            identity: OnceCell::new(),
        }
    }

    /// The identity, if an earlier call learnt it.
    pub fn known_identity(&self) -> Option<&Identity> {
        self.identity.get().map(|(identity, _)| identity)
    }

    pub async fn identity(&self) -> Result<&Identity, AwsError> {
        Ok(&self.identity_document().await?.0)
    }

    async fn identity_document(&self) -> Result<&(Identity, Secret), AwsError> {
        if let Some(known) = self.identity.get() {
            return Ok(known);
        }
        let text = self.require("dynamic/instance-identity/document").await?;
        let identity = serde_json::from_str::<Identity>(&text)
            .ok()
            .filter(|identity| !identity.instance_id.is_empty());
        let unreadable = || foreign_reply("no identity document");
        let identity = identity.ok_or_else(unreadable)?;
        Ok(self
            .identity
            .get_or_init(|| (identity, Secret::new(text.trim_end()))))
    }

    /// The two halves of the `CFN_V1` header: the document and its signature. They never expire.
    pub async fn signed_identity(&self) -> Result<[Secret; 2], AwsError> {
        let document = aws_smithy_types::base64::encode(self.identity_document().await?.1.expose());
        let signature = self.require("dynamic/instance-identity/signature").await?;
        Ok([
            Secret::new(document),
            Secret::new(signature.split_whitespace().collect::<String>()),
        ])
    }

    /// The keys of the instance's role, if it has one.
    pub(super) async fn instance_credentials(&self) -> Result<Option<Credentials>, AwsError> {
        match self
            .get(ROLES)
            .await?
            .as_deref()
            .and_then(|names| names.split_whitespace().next())
        {
            Some(role) => self.role_credentials(role).await,
            None => Ok(None),
        }
    }

    pub(super) async fn role_credentials(
        &self,
        role: &str,
    ) -> Result<Option<Credentials>, AwsError> {
        let text = self
            .get(&format!("{ROLES}{role}"))
            .await?
            .unwrap_or_default();
        let Ok(keys) = serde_json::from_str::<RoleKeys>(&text) else {
            return Ok(None);
        };
        let expiry = keys.expiration.and_then(|time| parse_time(&time));
        Ok(Some(Credentials::new(
            keys.access_key_id,
            keys.secret_access_key,
            keys.token,
            expiry,
            "IMDS",
        )))
    }

    async fn require(&self, path: &str) -> Result<String, AwsError> {
        self.get(path)
            .await?
            .ok_or_else(|| AwsError::NotYet(format!("{FROM} has no {path}")))
    }

    /// The value at a path below `/latest`, or `None` if there is none.
    pub async fn get(&self, path: &str) -> Result<Option<String>, AwsError> {
        let mut reply = self.get_with_token(path).await?;
        if reply.status == 401 {
            self.token.replace(None);
            reply = self.get_with_token(path).await?;
        }
        match reply.status {
            200 if !reply.cut && !is_web_page(&reply) => Ok(Some(reply.text().into_owned())),
            404 => Ok(None),
            _ => Err(unexpected(&reply)),
        }
    }

    async fn get_with_token(&self, path: &str) -> Result<Reply, AwsError> {
        let token = self.token().await?;
        let header = token.map(|token| ("x-aws-ec2-metadata-token", token));
        let has_token = header.is_some();
        let reply = send(Method::GET, self.url(path)?, header, self.limit.get()).await;
        let is_slow = match &reply {
            Ok(reply) => reply.status == 401 && !has_token,
            Err(error) => error.failure == Failure::Timeout && error.was_connected,
        };
        if is_slow {
            self.limit.set(LONGER_LIMIT);
        }
        reply.map_err(unreachable)
    }

    /// The IMDSv2 token, or `None` to fall back to IMDSv1. Calls that run side by side share one request for it.
    async fn token(&self) -> Result<Option<Secret>, AwsError> {
        if let Some(token) = self.token.borrow().clone() {
            return Ok(Some(token));
        }
        let open = self
            .token_request
            .take()
            .and_then(|request| request.upgrade());
        let request = match open.filter(|request| request.peek().is_none()) {
            Some(request) => request,
            None => request_token(self.url("api/token")?, self.limit.get())
                .boxed_local()
                .shared(),
        };
        self.token_request.set(request.downgrade());
        let token = request.await?;
        self.token.replace(token.clone());
        Ok(token)
    }

    fn url(&self, path: &str) -> Result<Url, AwsError> {
        let mut url = self.base.clone().map_err(AwsError::Setup)?;
        url.set_path(&format!(
            "{}/latest/{path}",
            url.path().trim_end_matches('/')
        ));
        Ok(url)
    }
}

/// A timeout falls back to IMDSv1 too, because in a container a hop limit of 1 drops the reply that
/// carries the token.
async fn request_token(url: Url, limit: Duration) -> Result<Option<Secret>, AwsError> {
    let may_fall_back = !switch("AWS_EC2_METADATA_V1_DISABLED");
    let lifetime = ("x-aws-ec2-metadata-token-ttl-seconds", Secret::new("21600"));
    match send(Method::PUT, url, Some(lifetime), limit).await {
        Ok(reply) if reply.status == 200 && is_token(&reply.text()) => {
            Ok(Some(Secret::new(reply.text().trim())))
        }
        Ok(reply) if may_fall_back && matches!(reply.status, 403..=405) => Ok(None),
        Ok(reply) => Err(unexpected(&reply)),
        Err(error) if may_fall_back && error.failure == Failure::Timeout => Ok(None),
        Err(error) => Err(unreachable(error)),
    }
}

async fn send(
    method: Method,
    url: Url,
    header: Option<(&str, Secret)>,
    limit: Duration,
) -> Result<Reply, NetError> {
    let mut request = Request::new(method.clone(), url, limit);
    if method == Method::PUT {
        request = request.header("content-length", "0");
    }
    if let Some((name, value)) = header {
        request = request.header(name, value.expose());
    }
    Route::default().exchange(request).await
}

/// The error for a reply that came from something else, such as a proxy.
fn foreign_reply(what: &str) -> AwsError {
    AwsError::MetadataDown {
        cause: format!("the reply from {FROM} is not the service's own: {what}"),
        was_reached: true,
    }
}

fn unreachable(error: NetError) -> AwsError {
    AwsError::MetadataDown {
        cause: format!("cannot reach {FROM}: {error}"),
        was_reached: error.was_connected,
    }
}

fn is_token(text: &str) -> bool {
    let text = text.trim();
    !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic() && c != '<')
}

fn unexpected(reply: &Reply) -> AwsError {
    match reply.status {
        403 => AwsError::MetadataRefused(format!(
            "{FROM} answers 403; it may be turned off for this instance"
        )),
        401 => AwsError::MetadataDown {
            cause: format!(
                "{FROM} needs a token and none came; in a container, raise HttpPutResponseHopLimit to 2"
            ),
            was_reached: true,
        },
        status => foreign_reply(&format!("HTTP {status} with no metadata")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_address_follows_the_endpoint_mode() {
        let address = |mode: Option<&str>| address(None, mode.map(str::to_owned)).map(String::from);
        assert_eq!(address(None).unwrap(), "http://169.254.169.254/");
        assert_eq!(address(Some("IPv6")).unwrap(), "http://[fd00:ec2::254]/");
        assert!(address(Some("6")).unwrap_err().contains("IPv4 or IPv6"));
    }
}
