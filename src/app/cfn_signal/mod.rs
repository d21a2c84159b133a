//! `cfn-signal`: one signal, with the original's output and exit codes.

mod credentials;
mod init_log;
mod waiting;

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use aws::signal::{AuthChoice, Caller, HandleSpec, StackSpec, Target, TargetSpec, one_shot};
use aws::{Aws, AwsError, AwsSettings, CredentialSource};
use base::text::{printable, truncate};
use base::{PrivateUrl, Signal, Status, retry};
use host::http::Proxies;
use host::names::host_name;
use host::variable;
use tracing::level_filters::LevelFilter;

use super::{console, log};
use crate::cli::cfn_signal::CfnSignalOptions;

pub async fn main(options: &CfnSignalOptions) -> u8 {
    let Err(lines) = signal(options).await else {
        return 0;
    };
    for line in lines {
        init_log::append("ERROR", &line);
        console::complain(&printable(&line));
    }
    1
}

fn error(cause: impl std::fmt::Display) -> Vec<String> {
    vec![format!("Error: {cause}")]
}

/// The error is the lines for stderr.
async fn signal(options: &CfnSignalOptions) -> Result<(), Vec<String>> {
    let waits = options.status() == Status::Success && waiting::is_asked_for().map_err(error)?;
    log::start(if waits {
        LevelFilter::INFO
    } else {
        LevelFilter::WARN
    });
    let budget = one_shot::budget_from_environment().map_err(error)?;
    let (spec, mut settings) = (target(options)?, settings(options)?);
    let uses_identity = matches!(
        spec,
        TargetSpec::Stack(StackSpec {
            auth: AuthChoice::Instance,
            ..
        })
    );
    let needs_metadata = uses_identity || matches!(settings.credentials, CredentialSource::Role(_));
    settings.id = options.id.clone();
    let mut aws = Aws::new(settings);
    let id = identify(&aws, needs_metadata, budget).await?;
    aws.api.settings.id = Some(id.clone());

    let status = options.status();
    let default_reason = if status == Status::Failure {
        "Configuration failed."
    } else {
        ""
    };
    let reason = options.reason.clone().unwrap_or(default_reason.into());
    let signal = Signal {
        status,
        reason,
        data: options.data.clone().unwrap_or_default(),
    };
    let settings = aws.api.settings.clone();
    let aws = Rc::new(aws);
    let target = Target::new(spec.clone(), aws.clone());
    let subject = match (&options.resource, &options.stack) {
        (Some(resource), Some(stack)) => format!("resource {resource} in stack {stack}"),
        _ => target.name(),
    };
    let log_signal = |status: Status| {
        let status = status.as_str();
        let line = format!("Signaling {subject} with unique ID {id} and status {status}");
        init_log::append("DEBUG", &line);
    };
    let is_handle = options.resource.is_none();
    let status = if waits {
        let caller = Caller {
            aws: settings,
            reason: signal.reason,
            data: signal.data,
            budget,
        };
        let sent = waiting::wait_and_signal(spec, caller).await;
        let status = sent.map_err(|causes| error(causes.join("; ")))?;
        log_signal(status);
        status
    } else {
        log_signal(status);
        // A value that is not understood must not cost a FAILURE.
        let sent = if waiting::is_asked_for().unwrap_or(true) {
            waiting::send_failure(&target, &aws, &signal, budget).await
        } else {
            one_shot::send_with_retry(&target, &signal, budget).await
        };
        if let Err(failure) = sent {
            let hint = target.hint(&failure).await;
            return Err([error_line(&failure, is_handle)]
                .into_iter()
                .chain(hint.map(|fix| format!("hint: {fix}")))
                .collect());
        }
        status
    };
    if is_handle {
        let status = status.as_str();
        console::print(&format!(
            "CloudFormation signaled successfully with status {status}\n"
        ));
    }
    Ok(())
}

/// The error in the words of the original cfn-signal, since scripts search for them.
fn error_line(failure: &AwsError, is_handle: bool) -> String {
    match failure {
        AwsError::Service(error) if is_handle => {
            let (status, code) = (error.status, &error.code);
            let message = if error.message.is_empty() {
                String::new()
            } else {
                format!("<Message>{}</Message>", error.message)
            };
            let body = format!("<Error><Code>{code}</Code>{message}</Error>");
            format!("Error signaling CloudFormation: [Errno {status}] HTTP Error {status} : {body}")
        }
        AwsError::Service(_) => failure.to_string(),
        _ => format!("Error signaling CloudFormation: {failure}"),
    }
}

fn target(options: &CfnSignalOptions) -> Result<TargetSpec, Vec<String>> {
    match (&options.handle, &options.resource) {
        (Some(_), Some(_)) => Err(error(
            "Cannot specify both a WaitConditionHandle URL and a logical resource id",
        )),
        (None, None) => Err(error(
            "No WaitConditionHandle URL or logical resource id specified",
        )),
        (Some(handle), None) => HandleSpec::parse(handle.expose())
            .map(TargetSpec::Handle)
            .map_err(|_| {
                // A mangled URL still holds its signature, and so does a long run of base64.
                let shown = truncate(handle.expose().split('?').next().unwrap_or_default(), 60);
                error(format!(
                    "Invalid WaitConditionHandle URL specified: {shown}"
                ))
            }),
        (None, Some(_)) if options.stack.is_none() => Err(error(
            "You must specify a stack name when signaling a resource",
        )),
        (None, Some(_)) => {
            let has_keys = options.credential_file.is_some()
                || options.role.is_some()
                || options.access_key.is_some();
            let auth = if has_keys {
                AuthChoice::Sigv4
            } else {
                AuthChoice::Instance
            };
            Ok(TargetSpec::Stack(StackSpec {
                stack: options.stack.clone(),
                resource: options.resource.clone(),
                auth,
            }))
        }
    }
}

/// The original never detects the region, and ignores `AWS_REGION`.
fn settings(options: &CfnSignalOptions) -> Result<AwsSettings, Vec<String>> {
    let mut settings = AwsSettings::from_environment();
    settings.region = Some(options.region.clone().unwrap_or("us-east-1".into()));
    settings.route.proxies = Proxies {
        http: options.http_proxy.clone().or(settings.route.proxies.http),
        https: options.https_proxy.clone().or(settings.route.proxies.https),
    };
    let bundle = variable("REQUESTS_CA_BUNDLE")
        .or_else(|| variable("CURL_CA_BUNDLE"))
        .map(PathBuf::from);
    let fallback =
        PathBuf::from(variable("CA_OVERRIDE").unwrap_or("/etc/cfn/ca-override.pem".into()));
    settings.route.tls.cacert = bundle
        .or_else(|| fallback.is_file().then_some(fallback))
        .or(settings.route.tls.cacert);
    if options.resource.is_some() {
        let url = options
            .url
            .as_deref()
            .map(PrivateUrl::parse)
            .transpose()
            .map_err(|cause| error(format!("--url: {cause}")))?;
        settings.endpoint = url.map(|url| url.expose().clone());
        settings.credentials = credentials::choose(options).map_err(|line| vec![line])?;
    }
    Ok(settings)
}

/// The signal's id. Off EC2 that is the host's name, unless the signal cannot go without the metadata service.
async fn identify(
    aws: &Aws,
    needs_metadata: bool,
    budget: Duration,
) -> Result<String, Vec<String>> {
    if needs_metadata {
        let identity = one_shot::with_retry(budget.min(retry::SHORT_BUDGET), async || {
            aws.api.metadata.identity().await
        })
        .await;
        identity.map_err(|cause| {
            error(format!(
                "{cause}; off EC2, give --credential-file, or --access-key and --secret-key"
            ))
        })?;
    }
    let id =
        one_shot::with_retry(budget.min(Duration::from_secs(1)), async || aws.id().await).await;
    Ok(id.map_or_else(|_| host_name(), |id| id.value))
}
