//! An OpenStack Heat handle: a POST where there is a token, and else a PUT to a presigned URL.

use std::path::PathBuf;

use base::{Secret, Signal};
use host::http::Request;
use host::secret_file::read_secret;

use super::address::Address;
use super::handle::{HandleSpec, HeatStyle};
use crate::{Aws, AwsError, REQUEST_LIMIT};

#[derive(Clone, Debug)]
pub struct HeatSpec {
    pub handle: HandleSpec,
    pub token_file: Option<PathBuf>,
    /// `--heat-style`, where it is given.
    pub style: Option<HeatStyle>,
    /// The token of a `curl` line. It is ignored if there is a `token_file`.
    token: Option<Secret>,
}

impl HeatSpec {
    /// Reads a URL, or the `curl ...` line that is a native handle's `curl_cli` attribute.
    pub fn parse(text: &str) -> Result<HeatSpec, String> {
        let Some(arguments) = text.trim().strip_prefix("curl ") else {
            return Ok(HeatSpec {
                handle: HandleSpec::parse(text)?,
                token_file: None,
                style: None,
                token: None,
            });
        };
        let words: Vec<_> = arguments
            .split_whitespace()
            .map(|word| word.trim_matches(['\'', '"']))
            .collect();
        let url = words
            .iter()
            .find(|word| word.contains("://"))
            .ok_or("the curl line holds no URL")?;
        let token = words
            .iter()
            .skip_while(|word| !word.eq_ignore_ascii_case("x-auth-token:"))
            .nth(1);
        Ok(HeatSpec {
            handle: HandleSpec {
                insecure: words.contains(&"--insecure"),
                ..HandleSpec::parse(url)?
            },
            token_file: None,
            style: None,
            token: token.map(|token| Secret::new(*token)),
        })
    }

    pub(super) fn name(&self) -> String {
        format!("heat:{}", self.handle.url)
    }

    async fn token(&self) -> Result<Option<Secret>, AwsError> {
        let Some(path) = &self.token_file else {
            return Ok(self.token.clone());
        };
        let token = read_secret(path)
            .await
            .map_err(|error| AwsError::LocalFile(error.to_string()))?;
        Ok(Some(Secret::new(token.expose().trim())))
    }

    pub(super) async fn address(&self, aws: &Aws) -> Result<Address, AwsError> {
        self.token().await?;
        self.handle.address(self.name(), aws).await
    }

    pub(super) async fn send(
        &self,
        aws: &Aws,
        address: &Address,
        signal: &Signal,
    ) -> Result<(), AwsError> {
        let Some(token) = self.token().await? else {
            return self.handle.send(aws, address, signal, self.style).await;
        };
        let request = Request::new(
            http::Method::POST,
            self.handle.url.expose().clone(),
            REQUEST_LIMIT,
        )
        .header("x-auth-token", token.expose())
        .header("content-type", "application/json")
        .header("accept", "application/json")
        .body(HeatStyle::Native.body(address, signal));
        self.handle.exchange(aws, request, Some(token)).await
    }

    pub(super) fn describe(&self, address: &Address, signal: &Signal) -> String {
        if self.token_file.is_none() && self.token.is_none() {
            return self.handle.describe(address, signal, self.style);
        }
        format!(
            "POST {} with {}",
            self.handle.url,
            HeatStyle::Native.body(address, signal)
        )
    }
}

pub(super) fn hint(error: &AwsError) -> Option<String> {
    matches!(error, AwsError::Service(error) if error.status == 401)
        .then(|| "a native handle needs a token that is still valid; see --heat-token-file".into())
}
