//! What all calls to AWS share: the region, the credentials and the clock. It also holds a small
//! client for the Query protocol, which serves EC2, Auto Scaling, ELBv2 and `CFN_V1`.

use std::cell::{Cell, OnceCell, RefCell};
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use aws_smithy_types::DateTime;
use aws_smithy_types::date_time::Format;
use base::Secret;
use host::http::{NetError, Reply, Request};
use host::variable;
use http::Method;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::endpoint::{Service, valid_region};
use super::error::{AwsError, ErrorKind};
use super::metadata::Metadata;
use super::settings::{AwsSettings, CredentialSource, Found, Origin, REQUEST_LIMIT};
use super::{credentials, reply};

const FORM: &str = "application/x-www-form-urlencoded; charset=utf-8";
const REPLY_LIMIT: usize = 1024 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Auth {
    /// SigV4.
    Signed,
    /// `CFN_V1`: the instance's identity document, which needs no role and reaches only the
    /// instance's own stack.
    Instance,
}

/// The client for all AWS calls. It caches the region and the credentials. It never caches a
/// failure, since the network may still be coming up.
pub struct Api {
    pub settings: AwsSettings,
    pub metadata: Metadata,
    region: OnceCell<Found>,
    credentials: RefCell<Option<Credentials>>,
    /// Seconds by which AWS's clock is ahead of ours, by the last reply that had a date.
    skew: Cell<i64>,
    /// The same, by the last reply that rejected a signature. A proxy's wrong date so breaks none.
    signing_skew: Cell<i64>,
}

impl Api {
    pub fn new(settings: AwsSettings) -> Api {
        Api {
            settings,
            metadata: Metadata::from_environment(),
            region: OnceCell::new(),
            credentials: RefCell::new(None),
            skew: Cell::new(0),
            signing_skew: Cell::new(0),
        }
    }

    /// The region, from the settings, the variables, the AWS profile or the instance, in that
    /// order.
    pub async fn region(&self) -> Result<&Found, AwsError> {
        if let Some(region) = self.region.get() {
            return Ok(region);
        }
        let from_variable =
            |name| variable(name).map(|region| Found::new(&region, Origin::Variable(name)));
        let given = self
            .settings
            .region
            .as_deref()
            .map(|region| Found::new(region, Origin::Given));
        let found = match given
            .or_else(|| from_variable("AWS_REGION"))
            .or_else(|| from_variable("AWS_DEFAULT_REGION"))
        {
            Some(found) => found,
            None => self.discover_region().await?,
        };
        valid_region(&found.value)
            .map_err(|cause| AwsError::Setup(format!("{}: {cause}", found.origin)))?;
        Ok(self.region.get_or_init(|| found))
    }

    /// The region, if an earlier call learnt it.
    pub fn known_region(&self) -> Option<&str> {
        self.region.get().map(|region| region.value.as_str())
    }

    async fn discover_region(&self) -> Result<Found, AwsError> {
        if let Some(region) = credentials::profile_region(&self.settings).await {
            return Ok(Found::new(&region, Origin::Profile));
        }
        let identity = self.metadata.identity().await;
        let identity = identity.map_err(|error| error.about("the region", "give --region"))?;
        Ok(Found::new(&identity.region, Origin::Metadata))
    }

    /// The keys to sign with. They are fetched again a minute before they expire.
    pub async fn credentials(&self) -> Result<Credentials, AwsError> {
        let soon = SystemTime::now() + Duration::from_secs(60);
        let known = self.credentials.borrow().clone();
        if let Some(keys) = known.filter(|keys| keys.expiry().is_none_or(|end| end > soon)) {
            return Ok(keys);
        }
        let keys = match &self.settings.credentials {
            CredentialSource::Chain => {
                let region = &self.region().await?.value;
                credentials::from_chain(&self.settings, region, &self.metadata).await?
            }
            CredentialSource::Keys { id, secret } => {
                Credentials::new(id, secret.expose(), None, None, "given")
            }
            CredentialSource::Role(role) => {
                let missing =
                    || AwsError::Setup(format!("the instance profile has no role named {role}"));
                self.metadata
                    .role_credentials(role)
                    .await?
                    .ok_or_else(missing)?
            }
        };
        self.credentials.replace(Some(keys.clone()));
        Ok(keys)
    }

    /// Refuses a profile that is asked for and does not exist, which the SDK would pass over.
    pub async fn require_profile(&self) -> Result<(), AwsError> {
        credentials::require_profile(&self.settings).await
    }

    /// The endpoint in use, with a final `/`.
    pub async fn endpoint(&self, service: Service) -> Result<Url, AwsError> {
        let given = match &self.settings.endpoint {
            Some(url) if service == Service::CLOUDFORMATION => Some(Ok(url.clone())),
            _ => service.configured_endpoint(),
        };
        let mut url = match given {
            Some(url) => url?,
            None => {
                service
                    .default_endpoint(&self.region().await?.value)
                    .await?
            }
        };
        if !url.path().ends_with('/') {
            url.set_path(&format!("{}/", url.path()));
        }
        Ok(url)
    }

    /// The account that the credentials belong to. IAM cannot deny this call.
    pub async fn caller_account(&self) -> Result<String, AwsError> {
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Caller {
            account: String,
        }
        let caller: Caller = self.call(Service::STS, "GetCallerIdentity", &[]).await?;
        Ok(caller.account)
    }

    /// Makes one signed Query call, and deserializes its result.
    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        service: Service,
        action: &str,
        parameters: &[(&str, &str)],
    ) -> Result<T, AwsError> {
        let attempt = || async {
            let endpoint = self.endpoint(service).await?;
            let form = form(service, action, parameters);
            let (request, secrets) = self.signed_request(service, &endpoint, form).await?;
            self.query(action, &endpoint, request, &secrets).await
        };
        reply::typed(correcting_the_clock(attempt).await?, action)
    }

    /// One attempt at a call to CloudFormation with `CFN_V1`. AWS does not document that scheme, so
    /// this is a GET with the same headers as cfn-signal sends.
    pub(super) async fn call_as_instance(
        &self,
        action: &str,
        parameters: &[(&str, &str)],
    ) -> Result<Value, AwsError> {
        let endpoint = self.endpoint(Service::CLOUDFORMATION).await?;
        let [document, signature] = self.metadata.signed_identity().await?;
        let parameters = [parameters, &[("ContentType", "JSON")]].concat();
        let mut url = endpoint.clone();
        url.set_query(Some(&form(Service::CLOUDFORMATION, action, &parameters)));
        let request = Request::new(Method::GET, url, REQUEST_LIMIT)
            .header("accept", "application/json")
            .header(
                "authorization",
                &format!("CFN_V1 {}:{}", document.expose(), signature.expose()),
            );
        self.query(action, &endpoint, request, &[document, signature])
            .await
    }

    async fn query(
        &self,
        action: &str,
        endpoint: &Url,
        request: Request,
        secrets: &[Secret],
    ) -> Result<Value, AwsError> {
        let request = request.body_limit(REPLY_LIMIT);
        let reply = self.settings.route.exchange(request).await;
        self.read_reply(action, endpoint, reply, |reply, from| {
            reply::result(reply, action, from, secrets)
        })
    }

    /// Sends an unsigned GET to CloudFormation's endpoint, to test reachability and clock skew.
    /// Returns the reply's status, and the seconds by which the endpoint's clock is ahead.
    pub async fn ping(&self) -> Result<(u16, Option<i64>), AwsError> {
        let endpoint = self.endpoint(Service::CLOUDFORMATION).await?;
        let reply = self
            .settings
            .route
            .exchange(Request::new(Method::GET, endpoint.clone(), REQUEST_LIMIT))
            .await;
        let reply = reply.map_err(|error| {
            AwsError::from_exchange(&endpoint.origin().ascii_serialization(), error)
        })?;
        self.signing_skew.set(skew_of(&reply).unwrap_or_default());
        Ok((reply.status, skew_of(&reply)))
    }

    /// Has `parse` read a reply and the origin that it came from. After an error about the keys or
    /// the clock, it drops the cached keys and adopts AWS's time for the next attempt.
    pub(super) fn read_reply<T>(
        &self,
        action: &str,
        endpoint: &Url,
        reply: Result<Reply, NetError>,
        parse: impl FnOnce(&Reply, &str) -> Result<T, AwsError>,
    ) -> Result<T, AwsError> {
        let from = endpoint.origin().ascii_serialization();
        let reply = reply.map_err(|error| AwsError::from_exchange(&from, error))?;
        self.skew.set(skew_of(&reply).unwrap_or(self.skew.get()));
        let mut result = parse(&reply, &from);
        match &result {
            Ok(_) => tracing::debug!("{action} at {from}: HTTP {}", reply.status),
            Err(error) => tracing::debug!("{action} at {from}: {error}"),
        }
        if let Err(AwsError::Service(error)) = &mut result {
            if error.kind == ErrorKind::ExpiredKeys && self.has_fixed_keys() {
                error.kind = ErrorKind::ExpiredFixedKeys;
            }
            // EC2 gives the same error for a wrong clock and for expired keys, so both are renewed.
            if matches!(
                error.kind,
                ErrorKind::ClockSkew | ErrorKind::BadKeys | ErrorKind::ExpiredKeys
            ) {
                self.signing_skew.set(self.skew.get());
                self.credentials.replace(None);
            }
        }
        result
    }

    /// Whether the keys in use came from the command line or the variables, which cannot change.
    fn has_fixed_keys(&self) -> bool {
        let in_use = self
            .credentials
            .borrow()
            .as_ref()
            .map(|keys| keys.access_key_id().to_owned());
        matches!(self.settings.credentials, CredentialSource::Keys { .. })
            || (in_use.is_some() && in_use == variable("AWS_ACCESS_KEY_ID"))
    }

    /// The present time by AWS's clock.
    pub fn now(&self) -> SystemTime {
        skewed_now(self.skew.get())
    }

    pub(super) fn signing_time(&self) -> SystemTime {
        skewed_now(self.signing_skew.get())
    }

    async fn signed_request(
        &self,
        service: Service,
        endpoint: &Url,
        form: String,
    ) -> Result<(Request, Vec<Secret>), AwsError> {
        let (keys, region) = (self.credentials().await?, self.region().await?);
        let unsignable = |error: &dyn std::fmt::Display| {
            AwsError::Setup(format!("cannot sign the request: {error}"))
        };
        let identity = keys.clone().into();
        let params = SigningParams::builder()
            .identity(&identity)
            .region(&region.value)
            .name(service.name)
            .time(self.signing_time())
            .settings(SigningSettings::default())
            .build()
            .map_err(|error| unsignable(&error))?;
        let headers = [("content-type", FORM)].into_iter();
        let signable = SignableRequest::new(
            "POST",
            endpoint.as_str(),
            headers,
            SignableBody::Bytes(form.as_bytes()),
        );
        let signed = signable
            .and_then(|signable| sign(signable, &params.into()))
            .map_err(|error| unsignable(&error))?;
        let mut request = Request::new(Method::POST, endpoint.clone(), REQUEST_LIMIT)
            .header("content-type", FORM);
        for (name, value) in signed.output().headers() {
            request = request.header(name, value);
        }
        Ok((request.body(form), secrets_of(&keys)))
    }
}

/// Makes an attempt. If AWS says that our clock is wrong, it makes one more with AWS's time.
pub(super) async fn correcting_the_clock<T, F: Future<Output = Result<T, AwsError>>>(
    attempt: impl Fn() -> F,
) -> Result<T, AwsError> {
    match attempt().await {
        Err(error) if error.kind() == Some(ErrorKind::ClockSkew) => {}
        result => return result,
    }
    attempt().await
}

fn form(service: Service, action: &str, parameters: &[(&str, &str)]) -> String {
    url::form_urlencoded::Serializer::new(String::new())
        .append_pair("Action", action)
        .extend_pairs(parameters)
        .append_pair("Version", service.version)
        .finish()
}

fn skewed_now(seconds: i64) -> SystemTime {
    let (now, skew) = (
        SystemTime::now(),
        Duration::from_secs(seconds.unsigned_abs()),
    );
    let skewed = if seconds < 0 {
        now.checked_sub(skew)
    } else {
        now.checked_add(skew)
    };
    skewed.unwrap_or(now)
}

pub(super) fn secrets_of(keys: &Credentials) -> Vec<Secret> {
    [Some(keys.secret_access_key()), keys.session_token()]
        .into_iter()
        .flatten()
        .map(Secret::new)
        .collect()
}

/// Seconds by which the server's clock is ahead.
fn skew_of(reply: &Reply) -> Option<i64> {
    let theirs = DateTime::from_str(reply.header("date")?, Format::HttpDate).ok()?;
    Some(theirs.secs() - DateTime::from(SystemTime::now()).secs())
}
