//! Which proxy a request goes through.

use base::{PrivateUrl, Secret};
use url::Url;

use super::error::{Failure, NetError};
use crate::environment::variable;

/// Proxies by the scheme of the request. A proxy's URL may hold a password.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Proxies {
    pub http: Option<Secret>,
    pub https: Option<Secret>,
}

impl Proxies {
    pub fn from_environment() -> Self {
        let find = |names: [&str; 4]| names.into_iter().find_map(variable).map(Secret::new);
        Proxies {
            http: find(["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"]),
            https: find(["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"]),
        }
    }

    /// The proxy for requests to this URL, unless `NO_PROXY` exempts it.
    pub fn for_url(&self, url: &Url) -> Result<Option<PrivateUrl>, NetError> {
        let proxy = if url.scheme() == "https" {
            &self.https
        } else {
            &self.http
        };
        let Some(text) = proxy.as_ref().map(|proxy| proxy.expose().trim()) else {
            return Ok(None);
        };
        let whole = if text.contains("://") {
            text.to_owned()
        } else {
            format!("http://{text}")
        };
        PrivateUrl::parse(&whole).map(Some).map_err(|cause| {
            // Written as one URL, the example would have its password masked in the report.
            let text = format!("the proxy must be host:port, after an optional http:// and user:password@ ({cause})");
            NetError::new(Failure::BadSetting, text)
        })
    }
}
