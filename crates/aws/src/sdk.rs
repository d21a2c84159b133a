//! The AWS SDK on our HTTP stack.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use aws_config::BehaviorVersion;
use aws_config::provider_config::ProviderConfig;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use host::http::{Failure, NetError, Reply, Request, Route};
use host::switch;

use super::settings::REQUEST_LIMIT;

/// The largest template, and the largest page of events, is 1 MB before it is escaped.
const CLOUDFORMATION_REPLY_LIMIT: usize = 4 * 1024 * 1024;

fn to_request(request: &HttpRequest, limit: Duration) -> Result<Request, NetError> {
    let (Ok(method), Ok(url)) = (request.method().parse(), request.uri().parse()) else {
        return Err(NetError::new(
            Failure::BadSetting,
            "the SDK built a malformed request",
        ));
    };
    let mut ours =
        Request::new(method, url, limit).body(request.body().bytes().unwrap_or_default());
    for (name, value) in request.headers() {
        ours = ours.header(name, value);
    }
    Ok(ours)
}

fn to_response(reply: &Result<Reply, NetError>) -> Result<HttpResponse, ConnectorError> {
    let reply = reply
        .as_ref()
        .map_err(|error| ConnectorError::io(error.text.clone().into()))?;
    let mut response = http::Response::new(SdkBody::from(reply.body.as_slice()));
    *response.status_mut() = reply
        .status
        .try_into()
        .unwrap_or(http::StatusCode::BAD_GATEWAY);
    *response.headers_mut() = reply.headers.clone();
    HttpResponse::try_from(response).map_err(|error| ConnectorError::other(error.into(), None))
}

/// Carries one call to CloudFormation, and keeps the reply as it came. The SDK cannot tell the
/// service's reply from a captive portal's, or whether a failed request may have arrived.
#[derive(Clone, Debug)]
pub(super) struct RecordingConnector {
    route: Route,
    reply: Arc<Mutex<Option<Result<Reply, NetError>>>>,
}

impl RecordingConnector {
    pub fn new(route: &Route) -> RecordingConnector {
        RecordingConnector {
            route: route.clone(),
            reply: Arc::default(),
        }
    }

    pub fn http_client(&self) -> SharedHttpClient {
        let connector = SharedHttpConnector::new(self.clone());
        http_client_fn(move |_, _| connector.clone())
    }

    /// `None` if the SDK sent nothing.
    pub fn take_reply(&self) -> Option<Result<Reply, NetError>> {
        self.reply.lock().ok()?.take()
    }
}

impl HttpConnector for RecordingConnector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let RecordingConnector { route, reply: kept } = self.clone();
        HttpConnectorFuture::new(async move {
            let exchange = async {
                let request = to_request(&request, REQUEST_LIMIT)?;
                route
                    .exchange(request.body_limit(CLOUDFORMATION_REPLY_LIMIT))
                    .await
            };
            let reply = exchange.await;
            let response = to_response(&reply);
            if let Ok(mut kept) = kept.lock() {
                *kept = Some(reply);
            }
            response
        })
    }
}

/// Carries the credential chain's requests.
#[derive(Clone, Debug)]
struct ChainConnector {
    route: Route,
    limit: Duration,
}

impl HttpConnector for ChainConnector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        // These go to the container's or the instance's own agent, which no proxy can reach.
        let is_local = request.method() != "POST" && request.uri().starts_with("http://");
        let route = if is_local {
            Route::default()
        } else {
            self.route.clone()
        };
        let limit = self.limit;
        HttpConnectorFuture::new(async move {
            let exchange = async { route.exchange(to_request(&request, limit)?).await };
            to_response(&exchange.await)
        })
    }
}

pub(super) fn provider_config(route: &Route) -> ProviderConfig {
    let route = route.clone();
    let connectors = http_client_fn(move |settings, _| {
        let limit = settings.read_timeout().unwrap_or(REQUEST_LIMIT);
        SharedHttpConnector::new(ChainConnector {
            route: route.clone(),
            limit,
        })
    });
    ProviderConfig::without_region()
        .with_http_client(connectors)
        .with_behavior_version(Some(BehaviorVersion::latest()))
        .with_use_fips(Some(switch("AWS_USE_FIPS_ENDPOINT")))
        .with_use_dual_stack(switch("AWS_USE_DUALSTACK_ENDPOINT").then_some(true))
}
