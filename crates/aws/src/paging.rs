//! Reading a list that AWS returns in pages.

use serde::de::DeserializeOwned;

use super::api::Api;
use super::endpoint::Service;
use super::error::AwsError;

/// EC2 may send a page for each instance, and empty ones between them.
const MAX_PAGES: usize = 200;

/// Calls `read` with the token of each page, until it returns no token for a next page. It is an
/// error if that takes more than `max_pages` of `action`.
pub async fn for_each_page(
    action: &str,
    max_pages: usize,
    mut read: impl AsyncFnMut(Option<&str>) -> Result<Option<String>, AwsError>,
) -> Result<(), AwsError> {
    let mut token = None;
    for _ in 0..max_pages {
        token = read(token.as_deref()).await?;
        if token.is_none() {
            return Ok(());
        }
    }
    Err(AwsError::NotYet(format!(
        "{action} did not end within {max_pages} pages"
    )))
}

impl Api {
    /// Makes a call for each page. `take` gets the page, and returns the token of the next one.
    pub(crate) async fn call_paged<P: DeserializeOwned>(
        &self,
        service: Service,
        action: &str,
        parameters: &[(&str, &str)],
        mut take: impl FnMut(P) -> Option<String>,
    ) -> Result<(), AwsError> {
        for_each_page(action, MAX_PAGES, async |token| {
            let mut parameters = parameters.to_vec();
            parameters.extend(token.map(|token| ("NextToken", token)));
            Ok(take(self.call(service, action, &parameters).await?))
        })
        .await
    }
}
