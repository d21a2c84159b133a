//! A stack target: its names, whether the resource exists, and whether its template waits for a signal.

use aws::signal::{AuthChoice, StackSpec, Target};
use aws::{Auth, AwsError, ErrorKind};
use base::{Diagnosis, Grade};
use checks::unit::Systemd;
use template::document::Document;
use template::evaluate::Parameters;

use super::context::{DoctorContext, ask, found, not_checked};
use super::template::{Instance, judge_on_instance};

const RESOURCE_ACTION: &str = "cloudformation:DescribeStackResource";
const TEMPLATE_ACTION: &str = "cloudformation:GetTemplate";

pub async fn examine(
    context: &DoctorContext<'_>,
    spec: &StackSpec,
    target: &Target,
    is_reachable: bool,
) -> Vec<Diagnosis> {
    let aws = &context.aws;
    let stack = match aws.stack(spec.stack.as_deref()).await {
        Ok(stack) => stack,
        Err(error) => return vec![found("stack", Err(&error))],
    };
    let resource = aws.resource(spec.resource.as_deref()).await;
    let mut diagnoses = vec![
        found("stack", Ok(&stack)),
        found("resource", resource.as_ref()),
    ];
    let Ok(resource) = resource else {
        return diagnoses;
    };
    if !is_reachable {
        let text = format!("{RESOURCE_ACTION} and {TEMPLATE_ACTION} need an endpoint that answers");
        diagnoses.push(Diagnosis::new("template", Grade::NotChecked, text));
        return diagnoses;
    }
    let existence = existence(context, spec, target, &stack.value, &resource.value).await;
    let is_absent = existence.grade == Grade::Fault;
    diagnoses.push(existence);
    if !is_absent {
        diagnoses.extend(template(context, &stack.value, &resource.value).await);
    }
    diagnoses
}

async fn existence(
    context: &DoctorContext<'_>,
    spec: &StackSpec,
    target: &Target,
    stack: &str,
    resource: &str,
) -> Diagnosis {
    let ask = |auth| {
        ask(async move || {
            context
                .aws
                .api
                .describe_stack_resource(stack, resource, auth)
                .await
        })
    };
    let first = ask(if spec.auth == AuthChoice::Instance {
        Auth::Instance
    } else {
        Auth::Signed
    })
    .await;
    let answer = match first {
        Err(error) if error.is_forbidden() && spec.auth == AuthChoice::Auto => {
            match ask(Auth::Instance).await {
                Err(second)
                    if !matches!(error, AwsError::NoCredentials { .. }) && second.is_denied() =>
                {
                    Err(error)
                }
                Err(second) if second.is_turned_off() => Err(error),
                second => second,
            }
        }
        first => first,
    };
    let fault = async |error: &AwsError| Diagnosis {
        fix: target.hint(error).await,
        ..Diagnosis::new("resource", Grade::Fault, error.to_string())
    };
    match &answer {
        Ok(reply) => {
            let [kind, status] = [&reply.resource_type, &reply.resource_status]
                .map(|field| field.as_deref().unwrap_or("?"));
            Diagnosis::new(
                "resource",
                Grade::Pass,
                format!("{resource} exists: {kind}, {status}"),
            )
        }
        // A signal would meet the same error.
        Err(error)
            if matches!(
                error.kind(),
                Some(
                    ErrorKind::NoSuchStack
                        | ErrorKind::NoSuchResource
                        | ErrorKind::NotOwnStack
                        | ErrorKind::NotStackMember
                        | ErrorKind::BadKeys
                        | ErrorKind::ExpiredKeys
                        | ErrorKind::ExpiredFixedKeys
                )
            ) =>
        {
            fault(error).await
        }
        Err(error @ AwsError::Foreign { .. }) => fault(error)
            .await
            .fix("something else answers in its place; check the endpoint and the proxy"),
        Err(error) => not_checked("resource", RESOURCE_ACTION, error),
    }
}

async fn template(context: &DoctorContext<'_>, stack: &str, resource: &str) -> Vec<Diagnosis> {
    let api = &context.aws.api;
    let body = match ask(async || api.get_template(stack).await).await {
        Ok(body) => body,
        Err(error) => return vec![not_checked("template", TEMPLATE_ACTION, &error)],
    };
    let document = match Document::parse(&body) {
        Ok(document) => document,
        Err(cause) => {
            let text = format!("cannot read the template: {cause}");
            return vec![Diagnosis::new("template", Grade::NotChecked, text)];
        }
    };
    let described = ask(async || api.describe_stack(stack).await).await.ok();
    let parameters =
        described.map(|stack| Parameters::of_stack(stack.parameters, api.known_region()));
    let describe = async || {
        api.describe_stack_resource(stack, resource, Auth::Signed)
            .await
    };
    let may_read_stack =
        context.plan.follows_stack() && parameters.is_some() && ask(describe).await.is_ok();
    let own_stack = context.aws.stack(None).await.ok();
    let launched_by = match own_stack {
        Some(own) if stack.split('/').any(|part| part == own.value) => {
            context.aws.resource(None).await.ok()
        }
        _ => None,
    };
    let leave = Systemd::default().unit("cfn-ready-leave.service").await;
    let instance = Instance {
        plan: context.plan,
        resource,
        launched_by: launched_by.as_ref().map(|found| found.value.as_str()),
        may_read_stack,
        is_leave_running: leave.is_ok_and(|unit| unit.is_active()),
    };
    judge_on_instance(&document, parameters, &instance)
}
