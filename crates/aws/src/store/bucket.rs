//! A store in S3, through object_store.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::error::Error;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use base::text::truncate;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use host::http::{Client, Protocol};
use object_store::aws::{AmazonS3, AmazonS3Builder, AwsAuthorizer, Checksum};
use object_store::client::HttpRequestBody;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{BackoffConfig, ObjectStore, ObjectStoreExt, PutMode, PutPayload, RetryConfig};
use serde::Deserialize;
use tokio::task::JoinSet;
use url::Url;

use super::connector::Connector;
use super::{Cause, MAX_ENTRIES, Pieces, StoreEntry};
use crate::endpoint::{bucket_endpoint, valid_region};
use crate::history::Timestamp;
use crate::{Aws, AwsError, ErrorKind};

/// With the part that is being gathered, these make up an upload's memory.
const PARTS_IN_FLIGHT: usize = 3;
/// For all pages of one listing.
const LIST_LIMIT: Duration = Duration::from_secs(120);
/// No upload has this id.
const NO_SUCH_UPLOAD: &str = "cfn-ready-doctor";

const RETRY: RetryConfig = RetryConfig {
    backoff: BackoffConfig {
        init_backoff: Duration::from_millis(200),
        max_backoff: Duration::from_secs(3),
        base: 2.0,
    },
    max_retries: 4,
    retry_timeout: Duration::from_secs(30),
};

/// The client for the bucket in one region.
struct Session {
    s3: AmazonS3,
    connector: Connector,
    endpoint: Url,
    region: String,
}

pub(super) struct Bucket {
    name: String,
    prefix: String,
    aws: Rc<Aws>,
    session: RefCell<Option<Rc<Session>>>,
    /// The ids of this process's unfinished uploads, by key.
    uploads: RefCell<BTreeMap<String, String>>,
}

impl Bucket {
    pub fn new(name: &str, prefix: &str, aws: Rc<Aws>) -> Bucket {
        Bucket {
            name: name.into(),
            prefix: prefix.into(),
            aws,
            session: RefCell::default(),
            uploads: RefCell::default(),
        }
    }

    pub async fn list(&self, directory: &str) -> Result<Vec<StoreEntry>, Cause> {
        let listing = self.call(directory, async |session, path| {
            let objects = session.s3.list(Some(path)).take(MAX_ENTRIES + 1);
            let objects: Vec<_> = objects.try_collect().await?;
            if objects.len() > MAX_ENTRIES {
                return Err(Cause::TooManyEntries);
            }
            let prefix = format!("{path}/");
            let entries = objects.iter().filter_map(|object| {
                let name = object.location.as_ref().strip_prefix(&prefix)?;
                (!name.contains('/')).then(|| StoreEntry {
                    name: name.into(),
                    bytes: object.size,
                    modified: Timestamp::from_secs(object.last_modified.timestamp()),
                })
            });
            Ok(entries.collect())
        });
        let endless = |_| Cause::BadReply("the listing does not end".into());
        let listing = tokio::time::timeout(LIST_LIMIT, listing).await;
        listing.map_err(endless)?
    }

    pub async fn download(&self, key: &str) -> Result<Option<Pieces>, Cause> {
        let object = self.call(key, async |session, path| Ok(session.s3.get(path).await?));
        let object = unless(ErrorKind::NoSuchKey, object.await)?;
        Ok(object.map(|object| object.into_stream().err_into().boxed_local()))
    }

    /// Returns false if the object exists.
    pub async fn create(&self, key: &str, content: Vec<u8>) -> Result<bool, Cause> {
        let put = self.put(key, content.into(), PutMode::Create).await;
        Ok(unless(ErrorKind::ObjectExists, put)?.is_some())
    }

    pub async fn delete(&self, key: &str) -> Result<(), Cause> {
        let delete = self.call(key, async |session, path| {
            Ok(session.s3.delete(path).await?)
        });
        unless(ErrorKind::NoSuchKey, delete.await).map(drop)
    }

    /// This process's own upload comes first, since that takes no right to list uploads.
    pub async fn abort_uploads(&self, key: &str) -> Result<(), Cause> {
        let own = self.uploads.borrow_mut().remove(key);
        if let Some(id) = own {
            self.abort(key, &id).await?;
        }
        self.abort_others(key, None).await
    }

    /// Adds a part to an upload that does not exist. S3 looks for the upload only if IAM allows that.
    pub async fn try_writing(&self, key: &str) -> Result<(), Cause> {
        let put = self.call(key, async |session, path| {
            let (id, part) = (NO_SUCH_UPLOAD.into(), PutPayload::from_static(b"-"));
            Ok(session.s3.put_part(path, &id, 0, part).await?)
        });
        unless(ErrorKind::NoSuchUpload, put.await).map(drop)
    }

    pub async fn try_aborting(&self, key: &str) -> Result<(), Cause> {
        self.call(key, list_uploads).await?;
        self.abort(key, NO_SUCH_UPLOAD).await
    }

    async fn put(&self, key: &str, payload: PutPayload, mode: PutMode) -> Result<(), Cause> {
        self.call(key, async |session, path| {
            let put = session
                .s3
                .put_opts(path, payload.clone(), mode.clone().into());
            Ok(put.await.map(drop)?)
        })
        .await
    }

    async fn abort_others(&self, key: &str, own: Option<&String>) -> Result<(), Cause> {
        let ids = self.call(key, list_uploads).await?;
        for id in ids.iter().filter(|id| Some(*id) != own) {
            self.abort(key, id).await?;
        }
        Ok(())
    }

    async fn abort(&self, key: &str, id: &str) -> Result<(), Cause> {
        let abort = self.call(key, async |session, path| {
            Ok(session.s3.abort_multipart(path, &id.into()).await?)
        });
        unless(ErrorKind::NoSuchUpload, abort.await).map(drop)
    }

    /// Makes a call. If S3 says that the bucket is in another region, makes it again there.
    async fn call<T>(
        &self,
        key: &str,
        call: impl AsyncFn(&Session, &Path) -> Result<T, Cause>,
    ) -> Result<T, Cause> {
        let (session, path) = (self.session().await?, self.path(key)?);
        let result = call(&session, &path).await;
        match session.connector.named_region() {
            Some(region)
                if result.is_err() && region != session.region && valid_region(&region).is_ok() =>
            {
                call(&*self.connect(&region).await?, &path).await
            }
            _ => result,
        }
    }

    fn path(&self, key: &str) -> Result<Path, Cause> {
        let path = Path::parse(format!("{}{key}", self.prefix));
        Ok(path.map_err(object_store::Error::from)?)
    }

    /// The client, with keys that are not about to expire.
    async fn session(&self) -> Result<Rc<Session>, Cause> {
        let known = self.session.borrow().clone();
        let Some(session) = known else {
            return self.connect(&self.aws.api.region().await?.value).await;
        };
        let keys = self.aws.api.credentials().await?;
        session.connector.use_keys(keys);
        Ok(session)
    }

    async fn connect(&self, region: &str) -> Result<Rc<Session>, Cause> {
        let api = &self.aws.api;
        let endpoint = bucket_endpoint(&self.name, region).await?;
        let client = Client::open(
            &api.settings.route,
            &endpoint,
            Protocol::Http1KeepAlive,
            &[],
        );
        let client = client
            .await
            .map_err(|error| AwsError::from_exchange(endpoint.as_str(), error))?;
        let connector = Connector::new(client, &endpoint, api.credentials().await?);
        let s3 = AmazonS3Builder::new()
            .with_bucket_name(&self.name)
            .with_region(region)
            // With this option the library takes the endpoint for the bucket's own URL.
            .with_virtual_hosted_style_request(true)
            .with_endpoint(endpoint.as_str().trim_end_matches('/'))
            .with_credentials(Arc::new(connector.clone()))
            .with_http_connector(connector.clone())
            .with_retry(RETRY)
            // The server checks each part against this signed header, which a bucket with Object
            // Lock requires. A signed payload would cost both sides a SHA-256 on top.
            .with_checksum_algorithm(Checksum::CRC64NVME)
            .with_unsigned_payload(true)
            .with_disable_bulk_delete(true)
            .build()?;
        let session = Rc::new(Session {
            s3,
            connector,
            endpoint,
            region: region.into(),
        });
        self.session.replace(Some(session.clone()));
        Ok(session)
    }
}

/// An upload whose parts are sent side by side. An object of one part is sent in one request.
pub(super) struct Multipart<'a> {
    bucket: &'a Bucket,
    key: String,
    id: Option<String>,
    sending: JoinSet<object_store::Result<(usize, PartId)>>,
    sent: BTreeMap<usize, PartId>,
}

impl<'a> Multipart<'a> {
    pub fn new(bucket: &'a Bucket, key: &str) -> Multipart<'a> {
        Multipart {
            bucket,
            key: key.into(),
            id: None,
            sending: JoinSet::new(),
            sent: BTreeMap::new(),
        }
    }

    pub async fn send_part(&mut self, part: Vec<Bytes>) -> Result<(), Cause> {
        let id = self.id().await?;
        self.wait_until_at_most(PARTS_IN_FLIGHT - 1).await?;
        let s3 = self.bucket.session().await?.s3.clone();
        let path = self.bucket.path(&self.key)?;
        let index = self.sent.len() + self.sending.len();
        self.sending.spawn(async move {
            let part = s3.put_part(&path, &id, index, part.into_iter().collect());
            Ok((index, part.await?))
        });
        Ok(())
    }

    /// Takes the last part, unless it is the only one.
    pub async fn flush(&mut self, last_part: &mut Vec<Bytes>) -> Result<(), Cause> {
        if self.id.is_some() && !last_part.is_empty() {
            self.send_part(std::mem::take(last_part)).await?;
        }
        self.wait_until_at_most(0).await
    }

    pub async fn finish(mut self, mut last_part: Vec<Bytes>) -> Result<(), Cause> {
        self.flush(&mut last_part).await?;
        let Some(id) = self.id.clone() else {
            let content = last_part.into_iter().collect();
            return self
                .bucket
                .put(&self.key, content, PutMode::Overwrite)
                .await;
        };
        let complete = self.bucket.call(&self.key, async |session, path| {
            let parts = self.sent.values().cloned().collect();
            Ok(session.s3.complete_multipart(path, &id, parts).await?)
        });
        complete.await?;
        self.bucket.uploads.borrow_mut().remove(&self.key);
        Ok(())
    }

    async fn id(&mut self) -> Result<String, Cause> {
        if let Some(id) = &self.id {
            return Ok(id.clone());
        }
        let create = self.bucket.call(&self.key, async |session, path| {
            Ok(session.s3.create_multipart(path).await?)
        });
        let id = create.await?;
        (self.bucket.uploads.borrow_mut()).insert(self.key.clone(), id.clone());
        // An attempt whose reply was lost has begun an upload too. It is empty, so it is not worth
        // failing for.
        if let Err(cause) = self.bucket.abort_others(&self.key, Some(&id)).await {
            tracing::debug!("cannot look for other uploads of {}: {cause}", self.key);
        }
        Ok(self.id.insert(id).clone())
    }

    async fn wait_until_at_most(&mut self, in_flight: usize) -> Result<(), Cause> {
        while self.sending.len() > in_flight
            && let Some(sent) = self.sending.join_next().await
        {
            let (index, part) = sent.map_err(std::io::Error::other)??;
            self.sent.insert(index, part);
        }
        Ok(())
    }
}

/// The ids of one key's unfinished uploads. The library lacks this call, but can sign it.
async fn list_uploads(session: &Session, path: &Path) -> Result<Vec<String>, Cause> {
    #[derive(Deserialize)]
    struct Listing {
        #[serde(default, rename = "Upload")]
        uploads: Vec<Unfinished>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Unfinished {
        key: String,
        upload_id: String,
    }
    let bad = |error: &dyn Error| Cause::BadReply(truncate(&error.to_string(), 200));

    let mut url = session.endpoint.clone();
    url.query_pairs_mut()
        .append_pair("prefix", path.as_ref())
        .append_pair("uploads", "");
    let request = http::Request::get(url.as_str()).body(HttpRequestBody::empty());
    let mut request = request.map_err(|error| bad(&error))?;
    AwsAuthorizer::new(&session.connector.credential(), "s3", &session.region)
        .try_authorize(&mut request, None)?;
    let reply = session.connector.exchange(request).await?.into_body();
    let reply = reply.bytes().await.map_err(|error| bad(&error))?;
    let listing: Listing = quick_xml::de::from_reader(&*reply).map_err(|error| bad(&error))?;
    let uploads = listing.uploads.into_iter();
    let of_key = uploads.filter(|upload| upload.key == path.as_ref());
    Ok(of_key.map(|upload| upload.upload_id).collect())
}

/// `None` in place of one kind of error.
fn unless<T>(kind: ErrorKind, result: Result<T, Cause>) -> Result<Option<T>, Cause> {
    match result {
        Err(Cause::Aws(error)) if error.kind() == Some(kind) => Ok(None),
        result => result.map(Some),
    }
}

impl From<object_store::Error> for Cause {
    /// Finds the connector's error inside the library's.
    fn from(error: object_store::Error) -> Cause {
        let first: &(dyn Error + 'static) = &error;
        let mut chain = std::iter::successors(Some(first), |&error| error.source());
        match chain.find_map(|error| error.downcast_ref::<AwsError>()) {
            Some(ours) => Cause::Aws(ours.clone()),
            None => Cause::BadReply(truncate(&error.to_string(), 200)),
        }
    }
}
