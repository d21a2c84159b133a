//! A wait-condition handle: a presigned URL that takes a PUT. Heat's handles without a token are
//! the same, but for the keys of the body.

use std::path::PathBuf;

use base::{PrivateUrl, Secret, Signal, Status};
use host::http::{Request, Route};
use host::tls::Tls;
use serde::Serialize;

use super::address::Address;
use crate::{Aws, AwsError, ErrorKind, REQUEST_LIMIT, ServiceError, is_web_page, rejection};

/// Which keys a handle reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeatStyle {
    /// `Status`, `Reason`, `Data` and `UniqueId`: `AWS::CloudFormation::WaitConditionHandle`.
    Cfn,
    /// `status`, `reason`, `data` and `id`: the `OS::Heat::*` handles.
    Native,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct CfnBody<'a> {
    status: Status,
    reason: &'a str,
    data: &'a str,
    unique_id: &'a str,
}

/// Heat counts a body without `status` as SUCCESS, and one without `id` anew at each retry.
#[derive(Serialize)]
struct NativeBody<'a> {
    status: Status,
    reason: &'a str,
    data: &'a str,
    id: &'a str,
}

impl HeatStyle {
    pub(super) fn body(self, address: &Address, signal: &Signal) -> String {
        let (
            Signal {
                status,
                reason,
                data,
            },
            id,
        ) = (signal, &address.id);
        let body = match self {
            HeatStyle::Cfn => serde_json::to_string(&CfnBody {
                status: *status,
                reason,
                data,
                unique_id: id,
            }),
            HeatStyle::Native => serde_json::to_string(&NativeBody {
                status: *status,
                reason,
                data,
                id,
            }),
        };
        body.unwrap_or_default()
    }
}

#[derive(Clone, Debug)]
pub struct HandleSpec {
    pub url: PrivateUrl,
    /// A private CA, in place of what AWS's endpoints are checked against.
    pub cacert: Option<PathBuf>,
    pub insecure: bool,
}

impl HandleSpec {
    /// Reads the URL as it is or in base64, which templates use to get it past the shell.
    pub fn parse(text: &str) -> Result<HandleSpec, String> {
        let packed: String = text.split_whitespace().collect();
        let decoded = aws_smithy_types::base64::decode(packed)
            .ok()
            .and_then(|bytes| String::from_utf8(bytes).ok());
        let url = PrivateUrl::parse(decoded.as_deref().unwrap_or(text))?;
        Ok(HandleSpec {
            url,
            cacert: None,
            insecure: false,
        })
    }

    pub(super) fn name(&self) -> String {
        format!("handle:{}", self.url)
    }

    pub(super) async fn address(&self, name: String, aws: &Aws) -> Result<Address, AwsError> {
        let loaded = self.route(aws).tls.load(false).await;
        loaded.map_err(|error| AwsError::LocalFile(error.to_string()))?;
        Ok(Address::new(
            name,
            aws.id().await?.value,
            self.url.expose().as_str(),
        ))
    }

    pub fn route(&self, aws: &Aws) -> Route {
        let mut route = aws.api.settings.route.clone();
        if self.cacert.is_some() || self.insecure {
            route.tls = Tls {
                cacert: self.cacert.clone(),
                insecure: self.insecure,
                ..Tls::default()
            };
        }
        route
    }

    /// The JSON body. Without a `style`, a Swift temporary URL gets the native keys, because only
    /// the `OS::Heat::*` handles use such URLs.
    fn body(&self, address: &Address, signal: &Signal, style: Option<HeatStyle>) -> String {
        let is_swift = self
            .url
            .expose()
            .query_pairs()
            .any(|(name, _)| name == "temp_url_sig");
        style
            .unwrap_or(if is_swift {
                HeatStyle::Native
            } else {
                HeatStyle::Cfn
            })
            .body(address, signal)
    }

    /// No `Content-Type`: the URL is signed for an empty one.
    pub(super) async fn send(
        &self,
        aws: &Aws,
        address: &Address,
        signal: &Signal,
        style: Option<HeatStyle>,
    ) -> Result<(), AwsError> {
        let request = Request::new(http::Method::PUT, self.url.expose().clone(), REQUEST_LIMIT);
        self.exchange(aws, request.body(self.body(address, signal, style)), None)
            .await
    }

    pub(super) fn describe(
        &self,
        address: &Address,
        signal: &Signal,
        style: Option<HeatStyle>,
    ) -> String {
        format!(
            "PUT {} with {}",
            self.url,
            self.body(address, signal, style)
        )
    }

    pub(super) async fn exchange(
        &self,
        aws: &Aws,
        request: Request,
        token: Option<Secret>,
    ) -> Result<(), AwsError> {
        let from = self.url.expose().origin().ascii_serialization();
        let reply = self.route(aws).exchange(request).await;
        let reply = reply.map_err(|error| AwsError::from_exchange(&from, error))?;
        let secrets: Vec<_> = self.url.secrets().into_iter().chain(token).collect();
        match rejection(&reply, &from, &secrets) {
            None => Ok(()),
            // Heat and Keystone may refuse in plain text, which is still their own answer.
            Some(AwsError::Foreign {
                status: status @ (400 | 401 | 403 | 404 | 410),
                what,
                ..
            }) if !is_web_page(&reply) => Err(AwsError::Service(ServiceError::new(
                status,
                &format!("HTTP {status}"),
                &what,
                &[],
            ))),
            Some(error) => Err(error),
        }
    }
}

pub(super) fn hint(error: &AwsError) -> Option<String> {
    let hint = match error.kind()? {
        ErrorKind::UrlExpired => {
            "a handle's URL expires, so later instances cannot use it; signal the group's resource"
        }
        ErrorKind::BadKeys => "the URL was changed on its way here; quote it, or use base64",
        _ => return None,
    };
    Some(hint.into())
}
