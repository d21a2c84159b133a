//! `signal-resource`: one signal, with the aws CLI's credential chain, errors and exit codes.

use std::rc::Rc;

use aws::signal::{AuthChoice, StackSpec, Target, TargetSpec, one_shot};
use aws::{Aws, AwsError, AwsSettings};
use base::text::printable;
use base::{PrivateUrl, Signal, Status};
use host::http::Route;
use host::tls::Tls;
use tracing::level_filters::LevelFilter;

use super::{console, log};
use crate::cli::aws_cli::SignalResourceOptions;

pub async fn main(options: &SignalResourceOptions) -> u8 {
    log::start_at(LevelFilter::WARN, options.debug);
    let message = match signal(options).await {
        Ok(()) => return 0,
        Err(AwsError::Service(error)) => {
            format!(
                "An error occurred ({}) when calling the SignalResource operation: {}",
                error.code, error.message
            )
        }
        Err(AwsError::NoCredentials { cause, .. }) => {
            format!("Unable to locate credentials: {cause}")
        }
        Err(error) => error.to_string(),
    };
    console::complain(&printable(&message));
    255
}

async fn signal(options: &SignalResourceOptions) -> Result<(), AwsError> {
    let invalid = |cause: String| AwsError::Setup(format!("Parameter validation failed: {cause}"));
    let budget = one_shot::budget_from_environment()?;
    let status = Status::parse(&options.status)
        .ok_or_else(|| invalid("--status is SUCCESS or FAILURE".into()))?;
    if options.stack.is_empty() || !(1..=64).contains(&options.id.chars().count()) {
        return Err(invalid(
            "--stack-name must not be empty, and --unique-id has 1 to 64 characters".into(),
        ));
    }
    let endpoint = options
        .endpoint
        .as_deref()
        .map(PrivateUrl::parse)
        .transpose();
    let standard = AwsSettings::from_environment();
    let aws = Aws::new(AwsSettings {
        region: options.region.clone(),
        id: Some(options.id.clone()),
        endpoint: endpoint
            .map_err(|cause| invalid(format!("--endpoint-url: {cause}")))?
            .map(|url| url.expose().clone()),
        profile: options.profile.clone(),
        route: Route {
            tls: Tls {
                cacert: options.ca_bundle.clone().or(standard.route.tls.cacert),
                insecure: options.insecure,
                ..Tls::default()
            },
            proxies: standard.route.proxies,
        },
        ..standard
    });
    // As with the aws CLI, a missing profile, region or credentials are reported at once.
    aws.api.require_profile().await?;
    aws.api
        .region()
        .await
        .map_err(|cause| AwsError::Setup(format!("You must specify a region: {cause}")))?;
    aws.api.credentials().await?;
    let stack = StackSpec {
        stack: Some(options.stack.clone()),
        resource: Some(options.resource.clone()),
        auth: AuthChoice::Sigv4,
    };
    let signal = Signal {
        status,
        reason: String::new(),
        data: String::new(),
    };
    let target = Target::new(TargetSpec::Stack(stack), Rc::new(aws));
    one_shot::send_with_retry(&target, &signal, budget).await
}
