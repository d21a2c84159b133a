//! CloudFormation, EC2, Auto Scaling and ELBv2, for the calls that the binary makes.

use std::time::{Duration, Instant};

use aws_smithy_types::DateTime;
use aws_smithy_types::date_time::Format;
use serde_json::json;

use super::auth::{Refusal, identity_header, scope, verify_signature};
use super::{Call, State, TARGET_GROUP};
use crate::Reply;

pub(super) fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

pub fn error_json(status: u16, code: &str, message: &str) -> Reply {
    Reply::new(
        status,
        "application/json",
        json!({"Error": {"Code": code, "Message": message, "Type": "Sender"}}).to_string(),
    )
}

pub fn error_xml(status: u16, code: &str, message: &str) -> Reply {
    let error = format!(
        "<Error><Type>Sender</Type><Code>{code}</Code><Message>{}</Message></Error>",
        escape(message)
    );
    Reply::new(
        status,
        "text/xml",
        format!("<ErrorResponse>{error}<RequestId>r</RequestId></ErrorResponse>"),
    )
}

fn service(action: &str) -> (&'static str, &'static str) {
    match action {
        "DescribeTags" | "CreateTags" | "GetConsoleOutput" | "DescribeInstances" => {
            ("ec2", "2016-11-15")
        }
        "GetCallerIdentity" => ("sts", "2011-06-15"),
        "DescribeTargetHealth" => ("elasticloadbalancing", "2015-12-01"),
        _ if action.contains("Lifecycle") || action.contains("Scaling") => {
            ("autoscaling", "2011-01-01")
        }
        _ => ("cloudformation", "2010-05-15"),
    }
}

fn invalid(message: String) -> Refusal {
    (400, "ValidationError", message)
}

pub fn answer(state: &mut State, call: &Call) -> Reply {
    let reply = reply(state, call);
    if let Reply::Whole { body, .. } = &reply {
        let parts = [service(&call.action).0, &call.action, body];
        state.history.replies.push(parts.map(String::from));
    }
    reply
}

fn reply(state: &mut State, call: &Call) -> Reply {
    let (action, is_json) = (
        &call.action,
        call.parameters
            .get("ContentType")
            .is_some_and(|kind| kind == "JSON"),
    );
    match authorise(state, call).and_then(|()| perform(state, call)) {
        Ok(_) if is_json => {
            let detail = json!({"StackResourceDetail": {"ResourceStatus": state.stack_status}});
            let result = json!({format!("{action}Result"): (action == "DescribeStackResource").then_some(detail)});
            Reply::new(
                200,
                "application/json",
                json!({format!("{action}Response"): result}).to_string(),
            )
        }
        // EC2 has no element for the result.
        Ok(result) if service(action).0 == "ec2" => Reply::new(
            200,
            "text/xml",
            format!("<{action}Response>{result}</{action}Response>"),
        ),
        Ok(result) => Reply::new(
            200,
            "text/xml",
            format!(
                "<{action}Response><{action}Result>{result}</{action}Result></{action}Response>"
            ),
        ),
        Err((status, code, message)) if is_json => error_json(status, code, &message),
        Err((status, code, message)) if service(action).0 == "ec2" => {
            let error = format!(
                "<Error><Code>{code}</Code><Message>{}</Message></Error>",
                escape(&message)
            );
            Reply::new(
                status,
                "text/xml",
                format!("<Response><Errors>{error}</Errors></Response>"),
            )
        }
        Err((status, code, message)) => error_xml(status, code, &message),
    }
}

fn authorise(state: &State, call: &Call) -> Result<(), Refusal> {
    let (action, (service, version)) = (call.action.as_str(), service(&call.action));
    if call
        .parameters
        .get("Version")
        .is_none_or(|given| given != version)
    {
        return Err((
            400,
            "InvalidAction",
            format!("Could not find operation {action} for this version"),
        ));
    }
    if call.auth.starts_with("CFN_V1") {
        if call.auth != identity_header(state) || call.request.method != "GET" {
            return Err((
                403,
                "AccessDenied",
                format!("Invalid instance identity: {}", call.auth),
            ));
        }
        let own = state
            .tags
            .iter()
            .find(|(key, _)| key.ends_with("stack-name"))
            .map(|(_, stack)| stack);
        let is_own = own.is_none_or(|own| *own == state.stack)
            && matches!(action, "SignalResource" | "DescribeStackResource");
        let message = format!(
            "Instance {} is not allowed to call {action} for {}",
            state.instance, state.stack
        );
        return if is_own {
            Ok(())
        } else {
            Err((403, "AccessDenied", message))
        };
    }
    verify_signature(state, &call.request, service)?;
    let code = if service == "ec2" {
        "UnauthorizedOperation"
    } else {
        "AccessDenied"
    };
    let message = format!(
        "User: arn:aws:sts::123456789012:assumed-role/r is not authorized to perform: {service}:{action}"
    );
    if state.denied.contains(&action) {
        Err((403, code, message))
    } else {
        Ok(())
    }
}

fn perform(state: &mut State, call: &Call) -> Result<String, Refusal> {
    if let Some(answer) = state.history.answer(call, &state.instance) {
        return answer;
    }
    let get = |name: &str| {
        call.parameters
            .get(name)
            .map(String::as_str)
            .ok_or_else(|| invalid(format!("{name} is required")))
    };
    let expect = |name: &str, value: &str| match get(name)? {
        given if given == value => Ok(()),
        given => Err(invalid(format!("{name} {given} is not known"))),
    };
    match call.action.as_str() {
        "GetCallerIdentity" => Ok(format!("<Account>{}</Account>", state.caller_account)),
        "DescribeTags" => {
            expect("Filter.1.Name", "resource-id").and(expect("Filter.1.Value.1", &state.instance))?;
            // One tag a page.
            let page: usize = get("NextToken").map_or(0, |token| token.trim_start_matches("page+=").parse().unwrap());
            let item = state.tags.get(page).map(|(key, value)| format!("<item><key>{key}</key><value>{}</value></item>", escape(value)));
            let next = (page + 1 < state.tags.len()).then(|| format!("<nextToken>page+={}</nextToken>", page + 1));
            Ok(format!("<tagSet>{}</tagSet>{}", item.unwrap_or_default(), next.unwrap_or_default()))
        }
        "CreateTags" => {
            expect("ResourceId.1", &state.instance)?;
            if get("Tag.1.Value")?.chars().count() > 256 {
                return Err((400, "InvalidParameterValue", "Tag value exceeds the maximum length of 256 characters".into()));
            }
            state.effects.push(format!("tag {}", get("Tag.1.Key")?));
            Ok("<return>true</return>".into())
        }
        "DescribeAutoScalingInstances" => expect("InstanceIds.member.1", &state.instance).map(|()| {
            let is_abandoned = state.effects.iter().any(|effect| effect == "hook ABANDON");
            let lifecycle = state.group_state.unwrap_or(match (state.hook_is_waiting, is_abandoned) {
                (true, _) => "Pending:Wait",
                (false, true) => "Terminating",
                (false, false) => "InService",
            });
            let fields = format!("<AutoScalingGroupName>prod-nodes</AutoScalingGroupName><LifecycleState>{lifecycle}</LifecycleState>");
            format!("<AutoScalingInstances><member>{fields}</member></AutoScalingInstances>")
        }),
        "DescribeAutoScalingGroups" => Ok(super::group::describe_groups(state, call)),
        "DescribeInstances" => super::group::describe_instances(state, call),
        "DescribeLifecycleHooks" => expect("AutoScalingGroupName", "prod-nodes").map(|()| {
            let transition = "<LifecycleTransition>autoscaling:EC2_INSTANCE_LAUNCHING</LifecycleTransition>";
            format!("<LifecycleHooks><member><LifecycleHookName>{}</LifecycleHookName>{transition}<GlobalTimeout>{}</GlobalTimeout></member>{}</LifecycleHooks>", state.hook_name, state.hook_global_timeout, super::group::terminate_hook(state))
        }),
        "CompleteLifecycleAction" | "RecordLifecycleActionHeartbeat" => {
            expect("AutoScalingGroupName", "prod-nodes").and(expect("InstanceId", &state.instance))?;
            if !state.hook_is_waiting || get("LifecycleHookName")? != state.hook_name {
                return Err(invalid(format!("No active Lifecycle Action found with instance ID {}", state.instance)));
            }
            if call.action == "CompleteLifecycleAction" {
                state.effects.push(format!("hook {}", get("LifecycleActionResult")?));
                state.hook_is_waiting = false;
                if state.group_state == Some("Terminating:Wait") {
                    let retains = state.group.retains_abandoned && get("LifecycleActionResult")? == "ABANDON";
                    state.group_state = Some(if retains { "Terminating:Retained" } else { "Terminating:Proceed" });
                }
            }
            Ok(String::new())
        }
        "DescribeTargetHealth" => {
            expect("TargetGroupArn", TARGET_GROUP).map_err(|_| (400, "TargetGroupNotFound", "One or more target groups not found".into()))?;
            expect("Targets.member.1.Id", &state.instance)?;
            let why = "<Reason>Target.ResponseCodeMismatch</Reason><Description>Health checks failed with these codes: [502]</Description>";
            let health = format!("<State>{}</State>{}", state.target_health, if state.target_health == "healthy" { "" } else { why });
            let other_state = "<AdministrativeOverride><State>no_override</State></AdministrativeOverride>";
            Ok(format!("<TargetHealthDescriptions><member>{other_state}<TargetHealth>{health}</TargetHealth></member></TargetHealthDescriptions>"))
        }
        _ => on_stack(state, call, get),
    }
}

fn on_stack<'a>(
    state: &mut State,
    call: &Call,
    get: impl Fn(&str) -> Result<&'a str, Refusal>,
) -> Result<String, Refusal> {
    let (stack, status) = (get("StackName")?, state.stack_status.clone());
    let arn = format!(
        "arn:aws:cloudformation:{}:123456789012:stack/{}/1",
        state.region, state.stack
    );
    if (stack != state.stack && stack != arn)
        || scope(&call.request).is_some_and(|[_, _, region, ..]| region != state.region)
    {
        return Err(invalid(format!("Stack with id {stack} does not exist")));
    }
    if let Some(resource) = get("LogicalResourceId")
        .ok()
        .filter(|resource| *resource != state.resource)
    {
        return Err(invalid(format!(
            "Resource {resource} does not exist for stack {stack}"
        )));
    }
    match call.action.as_str() {
        "GetTemplate" => Ok(format!(
            "<TemplateBody>{}</TemplateBody>",
            escape(&state.template)
        )),
        "DescribeStackResource" => {
            let (reason, time) = state.resource_event;
            let time = DateTime::from_secs(DateTime::from(time).secs() + state.skew);
            Ok(format!(
                "<StackResourceDetail><ResourceStatus>{}</ResourceStatus><ResourceStatusReason>{reason}</ResourceStatusReason>\
                 <LastUpdatedTimestamp>{}</LastUpdatedTimestamp></StackResourceDetail>",
                state.resource_status.unwrap_or(&status),
                time.fmt(Format::DateTime).unwrap()
            ))
        }
        "DescribeStacks" => {
            let entry = |(key, value): &(&str, &str)| {
                format!(
                    "<member><ParameterKey>{key}</ParameterKey><ParameterValue>{value}</ParameterValue></member>"
                )
            };
            let parameters: String = state.parameters.iter().map(entry).collect();
            Ok(format!(
                "<Stacks><member><StackStatus>{status}</StackStatus><Parameters>{parameters}</Parameters></member></Stacks>"
            ))
        }
        "SignalResource" => {
            let (id, resource, signal) =
                (get("UniqueId")?, get("LogicalResourceId")?, get("Status")?);
            if let Some((rate, next)) = &mut state.rate {
                if call.request.arrived < *next {
                    return Err((400, "Throttling", "Rate exceeded".into()));
                }
                *next = (*next).max(Instant::now() - Duration::from_secs(1))
                    + Duration::from_secs_f64(1.0 / *rate);
            }
            if !status.ends_with("IN_PROGRESS") {
                return Err(invalid(format!(
                    "Stack {arn} is in {status} state and cannot be signaled"
                )));
            }
            if state.signal_ids.iter().any(|known| known == id) {
                return Err(invalid(format!(
                    "Signal with ID {id} for resource {resource} already exists."
                )));
            }
            state.signal_ids.push(id.into());
            state.effects.push(format!("stack {signal}"));
            Ok(String::new())
        }
        other => Err((400, "InvalidAction", format!("{other} is not mocked"))),
    }
}
