//! object_store on our HTTP stack and with the SDK's credentials. Every reply that is no success
//! becomes an [`AwsError`] here, so that the library neither interprets nor quotes it.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use aws_credential_types::Credentials;
use base::Secret;
use bytes::Bytes;
use futures_util::stream;
use host::http::{Client, Failure, NetError, Reply, Request, StreamedReply};
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, Method, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use object_store::aws::AwsCredential;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService,
};
use object_store::{ClientOptions, CredentialProvider};
use url::Url;

use crate::api::secrets_of;
use crate::error::{AwsError, ErrorKind};
use crate::{document, reply};

/// For how long a request may make no progress.
const PAUSE_LIMIT: Duration = Duration::from_secs(20);
/// A page of a listing has 1,000 keys of up to 1 KiB.
const MAX_REPLY_BYTES: usize = 4 * 1024 * 1024;

/// The way to one endpoint of S3.
#[derive(Clone)]
pub(super) struct Connector(Arc<Shared>);

struct Shared {
    client: Client,
    /// The endpoint, for messages.
    origin: String,
    keys: Mutex<Credentials>,
    /// The bucket's region, by the last error that named one.
    named_region: Mutex<Option<String>>,
}

impl Connector {
    pub fn new(client: Client, endpoint: &Url, keys: Credentials) -> Connector {
        Connector(Arc::new(Shared {
            client,
            origin: endpoint.origin().ascii_serialization(),
            keys: Mutex::new(keys),
            named_region: Mutex::default(),
        }))
    }

    /// Signs with these keys from now on.
    pub fn use_keys(&self, keys: Credentials) {
        *locked(&self.0.keys) = keys;
    }

    pub fn credential(&self) -> AwsCredential {
        let keys = locked(&self.0.keys);
        AwsCredential {
            key_id: keys.access_key_id().into(),
            secret_key: keys.secret_access_key().into(),
            token: keys.session_token().map(String::from),
        }
    }

    pub fn named_region(&self) -> Option<String> {
        locked(&self.0.named_region).clone()
    }

    /// One attempt at a signed request.
    pub async fn exchange(&self, request: HttpRequest) -> Result<HttpResponse, AwsError> {
        let (method, path) = (request.method().clone(), request.uri().path().to_owned());
        let has_query = request.uri().query().is_some();
        let reply = self.send(request).await.map_err(|e| self.unreachable(e))?;
        tracing::debug!("{method} {}{path}: HTTP {}", self.0.origin, reply.status);
        // Only an object's content has an ETag. A proxy's or a portal's page has none.
        let is_object = method == Method::GET && !has_query && reply.headers.contains_key("etag");
        if is_object && matches!(reply.status, 200 | 206) {
            return Ok(self.streamed(reply));
        }
        let reply = reply.into_reply(MAX_REPLY_BYTES).await;
        let reply = reply.map_err(|error| self.unreachable(error))?;
        let secrets = secrets_of(&locked(&self.0.keys));
        if let Some(error) = reply::rejection(&reply, &self.0.origin, &secrets) {
            *locked(&self.0.named_region) = reply.header("x-amz-bucket-region").map(String::from);
            return Err(error);
        }
        if method == Method::GET {
            self.require_listing(&reply, &secrets)?;
        }
        Ok(response(reply.status, reply.headers, reply.body.into()))
    }

    async fn send(&self, request: HttpRequest) -> Result<StreamedReply, NetError> {
        let (mut head, mut frames) = request.into_parts();
        let url = head.uri.to_string().parse();
        let url = url.map_err(|_| NetError::new(Failure::BadSetting, "the URL is malformed"))?;
        let mut body = Vec::new();
        while let Some(Ok(frame)) = frames.frame().await {
            body.extend(frame.into_data());
        }
        if !body.is_empty() {
            let length: usize = body.iter().map(Bytes::len).sum();
            head.headers.insert(CONTENT_LENGTH, length.into());
        }
        let mut request = Request::new(head.method, url, PAUSE_LIMIT);
        for (name, value) in &head.headers {
            request = request.header(name.as_str(), value.to_str().unwrap_or_default());
        }
        self.0.client.stream(request, body).await
    }

    /// The library would take any other XML for an empty listing.
    fn require_listing(&self, reply: &Reply, secrets: &[Secret]) -> Result<(), AwsError> {
        let document = document::parse(&reply.text()).unwrap_or_default();
        let roots = ["ListBucketResult", "ListMultipartUploadsResult"];
        if roots.iter().any(|root| document.get(root).is_some()) {
            return Ok(());
        }
        Err(reply::foreign(reply, &self.0.origin, secrets))
    }

    fn streamed(&self, reply: StreamedReply) -> HttpResponse {
        let (status, headers) = (reply.status, reply.headers.clone());
        let frames = stream::try_unfold((reply, self.clone()), async |(mut reply, this)| {
            let piece = reply.next().await;
            let piece = piece.map_err(|error| for_library(this.unreachable(error)))?;
            Ok(piece.map(|piece| (Frame::data(piece), (reply, this))))
        });
        response(
            status,
            headers,
            HttpResponseBody::new(StreamBody::new(frames)),
        )
    }

    fn unreachable(&self, error: NetError) -> AwsError {
        AwsError::from_exchange(&self.0.origin, error)
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn response(status: u16, headers: HeaderMap, body: HttpResponseBody) -> HttpResponse {
    let mut response = HttpResponse::new(body);
    *response.status_mut() = status.try_into().unwrap_or(StatusCode::OK);
    *response.headers_mut() = headers;
    response
}

/// The library retries an error of the kind `Request`, and none of the kind `Unknown`. Each call
/// that the store makes may be repeated.
fn for_library(error: AwsError) -> HttpError {
    let may_pass = match &error {
        AwsError::Network { error, .. } => !matches!(error.failure, Failure::Untrusted(_)),
        AwsError::Foreign { status, .. } => *status >= 500,
        // A redirect names the bucket's region, and a 409 is a race with another request.
        AwsError::Service(error) => {
            error.status == 409
                || (error.kind == ErrorKind::Busy && !(300..400).contains(&error.status))
        }
        _ => false,
    };
    let kind = if may_pass {
        HttpErrorKind::Request
    } else {
        HttpErrorKind::Unknown
    };
    HttpError::new(kind, error)
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.origin)
    }
}

#[async_trait::async_trait]
impl HttpService for Connector {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        self.exchange(request).await.map_err(for_library)
    }
}

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait::async_trait]
impl CredentialProvider for Connector {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        Ok(Arc::new(self.credential()))
    }
}
