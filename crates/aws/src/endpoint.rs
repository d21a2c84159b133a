//! Where each service is, in every partition.

use aws_sdk_cloudformation::config::endpoint::{DefaultResolver, Params, ResolveEndpoint};
use base::PrivateUrl;
use host::{switch, variable};
use url::Url;

use super::error::AwsError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Service {
    /// In host names, signatures and IAM actions.
    pub name: &'static str,
    pub version: &'static str,
    variable: &'static str,
}

impl Service {
    pub const CLOUDFORMATION: Service = Service::new(
        "cloudformation",
        "2010-05-15",
        "AWS_ENDPOINT_URL_CLOUDFORMATION",
    );
    pub const EC2: Service = Service::new("ec2", "2016-11-15", "AWS_ENDPOINT_URL_EC2");
    pub const AUTO_SCALING: Service =
        Service::new("autoscaling", "2011-01-01", "AWS_ENDPOINT_URL_AUTO_SCALING");
    pub const LOAD_BALANCING: Service = Service::new(
        "elasticloadbalancing",
        "2015-12-01",
        "AWS_ENDPOINT_URL_ELASTIC_LOAD_BALANCING_V2",
    );
    pub const STS: Service = Service::new("sts", "2011-06-15", "AWS_ENDPOINT_URL_STS");
    const S3: Service = Service::new("s3", "2006-03-01", "AWS_ENDPOINT_URL_S3");

    const fn new(name: &'static str, version: &'static str, variable: &'static str) -> Self {
        Service {
            name,
            version,
            variable,
        }
    }

    /// The endpoint that the standard variables name, if they do.
    pub(super) fn configured_endpoint(self) -> Option<Result<Url, AwsError>> {
        if switch("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS") {
            return None;
        }
        [self.variable, "AWS_ENDPOINT_URL"]
            .into_iter()
            .find_map(|name| Some(parse_endpoint(name, &variable(name)?)))
    }

    pub(super) async fn default_endpoint(self, region: &str) -> Result<Url, AwsError> {
        let (fips, dual_stack) = (
            switch("AWS_USE_FIPS_ENDPOINT"),
            switch("AWS_USE_DUALSTACK_ENDPOINT"),
        );
        let standard = self.standard_endpoint(region, fips, dual_stack).await;
        parse_endpoint("the region's endpoint", &standard.map_err(AwsError::Setup)?)
    }

    /// The public endpoint. Our services follow the pattern of CloudFormation in every
    /// partition, so its resolver serves them all.
    pub async fn standard_endpoint(
        self,
        region: &str,
        fips: bool,
        dual_stack: bool,
    ) -> Result<String, String> {
        let params = Params::builder()
            .region(region)
            .use_fips(fips)
            .use_dual_stack(dual_stack)
            .build();
        let (params, resolver) = (
            params.map_err(|error| error.to_string())?,
            DefaultResolver::new(),
        );
        let endpoint = resolver
            .resolve_endpoint(&params)
            .await
            .map_err(|error| error.to_string())?;
        Ok(endpoint.url().replacen("cloudformation", self.name, 1))
    }
}

/// The URL under which a bucket's objects are.
pub(super) async fn bucket_endpoint(bucket: &str, region: &str) -> Result<Url, AwsError> {
    if let Some(endpoint) = Service::S3.configured_endpoint() {
        let mut url = endpoint?;
        url.set_path(&format!("{}/{bucket}", url.path().trim_end_matches('/')));
        return Ok(url);
    }
    let (fips, dual_stack) = (
        switch("AWS_USE_FIPS_ENDPOINT"),
        switch("AWS_USE_DUALSTACK_ENDPOINT"),
    );
    let standard = standard_bucket_endpoint(bucket, region, fips, dual_stack).await;
    parse_endpoint("the bucket's endpoint", &standard.map_err(AwsError::Setup)?)
}

/// S3 shares each partition's domain with the other services, but names its variants differently.
async fn standard_bucket_endpoint(
    bucket: &str,
    region: &str,
    fips: bool,
    dual_stack: bool,
) -> Result<String, String> {
    let plain = Service::S3.standard_endpoint(region, false, false).await?;
    let domain = plain.trim_start_matches("https://s3.");
    let fips = if fips { "-fips" } else { "" };
    let dual_stack = if dual_stack { ".dualstack" } else { "" };
    // S3's certificate covers no host name with further dots.
    Ok(if bucket.contains('.') {
        format!("https://s3{fips}{dual_stack}.{domain}/{bucket}")
    } else {
        format!("https://{bucket}.s3{fips}{dual_stack}.{domain}")
    })
}

/// A region becomes part of a host name, so nothing else may pass for one.
pub fn valid_region(text: &str) -> Result<(), String> {
    let plain = text
        .chars()
        .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    let zone = text
        .strip_suffix(|c: char| c.is_ascii_lowercase())
        .filter(|rest| rest.ends_with(|c: char| c.is_ascii_digit()));
    match zone {
        Some(region) if plain => Err(format!(
            "`{text}` is an availability zone; its region is {region}"
        )),
        _ if plain
            && (1..64).contains(&text.len())
            && !text.starts_with('-')
            && !text.ends_with('-') =>
        {
            Ok(())
        }
        _ => Err(format!(
            "`{}` is not a region, such as eu-west-1",
            base::text::truncate(text, 64)
        )),
    }
}

/// The second field of an ARN in this region.
pub fn partition(region: &str) -> &'static str {
    let prefixes = [
        ("cn-", "aws-cn"),
        ("us-gov-", "aws-us-gov"),
        ("us-iso-", "aws-iso"),
        ("us-isob-", "aws-iso-b"),
        ("eu-isoe-", "aws-iso-e"),
        ("us-isof-", "aws-iso-f"),
        ("eusc-", "aws-eusc"),
    ];
    prefixes
        .into_iter()
        .find(|(prefix, _)| region.starts_with(prefix))
        .map_or("aws", |(_, partition)| partition)
}

fn parse_endpoint(origin: &str, text: &str) -> Result<Url, AwsError> {
    match PrivateUrl::parse(text) {
        Ok(url) => Ok(url.expose().clone()),
        Err(cause) => Err(AwsError::Setup(format!("{origin}: {cause}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_bucket_is_addressed_in_its_partition() {
        let plain = |bucket, region| standard_bucket_endpoint(bucket, region, false, false);
        for (url, expected) in [
            (plain("b", "eu-west-1"), "b.s3.eu-west-1.amazonaws.com"),
            (plain("a.b", "eu-west-1"), "s3.eu-west-1.amazonaws.com/a.b"),
            (plain("b", "cn-north-1"), "b.s3.cn-north-1.amazonaws.com.cn"),
            (plain("b", "us-iso-east-1"), "b.s3.us-iso-east-1.c2s.ic.gov"),
            (
                standard_bucket_endpoint("b", "us-gov-west-1", true, true),
                "b.s3-fips.dualstack.us-gov-west-1.amazonaws.com",
            ),
        ] {
            assert_eq!(url.await, Ok(format!("https://{expected}")));
        }
    }
}
