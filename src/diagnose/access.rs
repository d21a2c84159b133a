//! Who and where this instance is, which credentials it has, and whether CloudFormation can be reached.

use std::time::Duration;

use aws::signal::{AuthChoice, TargetSpec};
use aws::{AwsError, Credentials, Permission, Scope, Service};
use base::duration::format_duration;
use base::{Diagnosis, Grade};
use host::http::Failure;

use super::context::{DoctorContext, found};

/// AWS refuses a signature that is older than 5 to 15 minutes, by service.
const REFUSED_SKEW: Duration = Duration::from_secs(300);
const NOTABLE_SKEW: Duration = Duration::from_secs(30);

/// Also returns whether CloudFormation's endpoint answers.
pub async fn examine(context: &DoctorContext<'_>) -> (Vec<Diagnosis>, bool) {
    let (aws, plan) = (&context.aws, context.plan);
    let id = aws.id().await;
    let mut diagnoses = vec![found("instance", id.as_ref())];
    if let (Err(AwsError::MetadataDown { .. }), Some(diagnosis)) = (&id, diagnoses.first_mut()) {
        diagnosis.fix = Some(
            "off EC2, give --id and --region; in a container, raise HttpPutResponseHopLimit to 2"
                .into(),
        );
    }
    let auth = plan
        .delivery
        .targets
        .iter()
        .find_map(|target| match target {
            TargetSpec::Stack(stack) => Some(stack.auth),
            _ => None,
        });
    // A stack can be signalled with the instance's identity, and tags may be in the metadata.
    let is_beyond_signal = |permission: &Permission| {
        permission.actions != ["cloudformation:SignalResource"]
            && !matches!(permission.scope, Scope::UnlessInMetadata(_))
    };
    let needs_role =
        auth == Some(AuthChoice::Sigv4) || context.plan.permissions().iter().any(is_beyond_signal);
    if auth.is_none() && !needs_role {
        return (diagnoses, false);
    }
    let region = aws.api.region().await;
    diagnoses.push(match (&region, aws.api.metadata.identity().await) {
        (Ok(region), Ok(identity)) if region.value != identity.region => {
            let text = format!(
                "{}, from {}, but this instance is in {}",
                region.value, region.origin, identity.region
            );
            Diagnosis::new("region", Grade::Warning, text).fix(format!(
                "give --region {}, unless the stack is elsewhere",
                identity.region
            ))
        }
        _ => found("region", region.as_ref().copied()),
    });
    if region.is_err() {
        return (diagnoses, false);
    }
    diagnoses.push(credentials(context, auth, needs_role).await);
    let ping = aws.api.ping().await;
    if auth.is_some() {
        diagnoses.extend(route(context, &ping).await);
    }
    if let Ok((_, skew)) = &ping {
        diagnoses.push(clock(*skew));
    }
    (diagnoses, ping.is_ok())
}

/// The SDK tells which provider served only in its `Debug` output.
fn origin(keys: &Credentials) -> &'static str {
    let described = format!("{keys:?}");
    let origins = [
        ("\"Environment", "the AWS_* variables"),
        ("\"Profile", "the AWS profile"),
        ("\"IMDS", "the instance's role"),
        ("\"Ecs", "the container's role"),
        ("\"WebIdentity", "a web identity"),
    ];
    origins
        .into_iter()
        .find(|(mark, _)| described.contains(mark))
        .map_or("the credential chain", |(_, origin)| origin)
}

async fn credentials(
    context: &DoctorContext<'_>,
    auth: Option<AuthChoice>,
    needs_role: bool,
) -> Diagnosis {
    const IDENTITY: &str =
        "the instance's identity (CFN_V1), which needs no role and reaches only its own stack";
    let diagnosis = |grade, text: String| Diagnosis::new("credentials", grade, text);
    let aws = &context.aws;
    let by_identity =
        async |no_keys: Option<AwsError>| match (aws.api.metadata.signed_identity().await, no_keys)
        {
            (Ok(_), None) => diagnosis(Grade::Pass, IDENTITY.into()),
            (Ok(_), Some(no_keys)) => diagnosis(
                Grade::Pass,
                format!("{IDENTITY}, since there are {no_keys}"),
            ),
            (Err(error), no_keys) => {
                let lead = no_keys
                    .map(|no_keys| format!("{no_keys}; and "))
                    .unwrap_or_default();
                diagnosis(Grade::Fault, format!("{lead}no instance identity: {error}"))
                    .fix("give the host AWS credentials")
            }
        };
    match (aws.api.credentials().await, auth) {
        (Err(error), _) if needs_role => diagnosis(Grade::Fault, error.to_string())
            .fix("give the instance a role with the policy below"),
        (_, Some(AuthChoice::Instance)) => by_identity(None).await,
        (Err(error), _) => by_identity(Some(error)).await,
        (Ok(keys), Some(AuthChoice::Auto)) => diagnosis(
            Grade::Pass,
            format!(
                "SigV4 with {}; if that is denied, {IDENTITY}",
                origin(&keys)
            ),
        ),
        (Ok(keys), _) => diagnosis(Grade::Pass, format!("SigV4 with {}", origin(&keys))),
    }
}

async fn route(
    context: &DoctorContext<'_>,
    ping: &Result<(u16, Option<i64>), AwsError>,
) -> Vec<Diagnosis> {
    let endpoint = match context.aws.api.endpoint(Service::CLOUDFORMATION).await {
        Ok(endpoint) => endpoint,
        Err(error) => return vec![Diagnosis::new("endpoint", Grade::Fault, error.to_string())],
    };
    let (settings, address, is_secure) = (
        &context.aws.api.settings,
        endpoint.origin().ascii_serialization(),
        endpoint.scheme() == "https",
    );
    let proxy = settings.route.proxies.for_url(&endpoint).ok().flatten();
    let proxy = proxy.map(|url| url.expose().origin().ascii_serialization());
    let by = proxy.as_ref().map_or("with no proxy".into(), |proxy| {
        format!("by the proxy {proxy}, unless NO_PROXY exempts it")
    });
    let roots = settings
        .route
        .tls
        .cacert
        .as_ref()
        .map_or("the host's roots".into(), |path| path.display().to_string());
    let fault = |subject, text: String, fix: &str| {
        vec![Diagnosis::new(subject, Grade::Fault, text).fix(fix)]
    };
    match ping {
        Ok((status, _)) if proxy.is_some() && matches!(status, 407 | 502..=504) => fault(
            "proxy",
            format!("{address}, {by}, answers HTTP {}", status),
            "check the proxy's rules and password",
        ),
        Ok(_) => {
            let tls = if is_secure {
                format!("its certificate passes against {roots}")
            } else {
                "it has no TLS".into()
            };
            vec![Diagnosis::new(
                "endpoint",
                Grade::Pass,
                format!("{address} answers, {by}; {tls}"),
            )]
        }
        Err(AwsError::Network { error, .. }) if matches!(error.failure, Failure::Untrusted(_)) => {
            fault(
                "tls",
                format!("{address}, {by}: {} (checked against {roots})", error.text),
                "set AWS_CA_BUNDLE to the CA of whatever ends TLS on the way, and check the host's clock",
            )
        }
        Err(error @ AwsError::Network { .. }) if proxy.is_some() => fault(
            "endpoint",
            format!("{error}, {by}"),
            "check the proxy, or exempt the endpoint in NO_PROXY",
        ),
        Err(error @ AwsError::Network { .. }) => fault(
            "endpoint",
            error.to_string(),
            "give the subnet a route to it: a NAT gateway, a VPC endpoint for CloudFormation, or https_proxy",
        ),
        Err(error) => fault(
            "endpoint",
            error.to_string(),
            "check AWS_CA_BUNDLE and the proxy variables",
        ),
    }
}

fn clock(skew: Option<i64>) -> Diagnosis {
    let Some(skew) = skew else {
        return Diagnosis::new(
            "clock",
            Grade::NotChecked,
            "the endpoint's reply has no Date",
        );
    };
    let off = Duration::from_secs(skew.unsigned_abs());
    if off < NOTABLE_SKEW {
        return Diagnosis::new(
            "clock",
            Grade::Pass,
            format!("within {} of the endpoint's", format_duration(NOTABLE_SKEW)),
        );
    }
    let text = format!(
        "skewed: {} {} the endpoint's; run corrects its own signatures, but certificates and other tools go by the host's time",
        format_duration(off),
        if skew > 0 { "behind" } else { "ahead of" }
    );
    let grade = if off >= REFUSED_SKEW {
        Grade::Fault
    } else {
        Grade::Warning
    };
    Diagnosis::new("clock", grade, text)
        .fix("turn on time synchronisation: timedatectl set-ntp true")
}
