//! What has happened: stack events, scaling activities, and the consoles and tags of past instances.

use std::collections::BTreeMap;

use aws_smithy_types::date_time::Format;
use aws_smithy_types::{DateTime, base64};

use super::Call;
use super::auth::Refusal;
use super::query::escape;

pub const STACK_TYPE: &str = "AWS::CloudFormation::Stack";

/// A test tells its story in order. Each event and activity comes a second after the one before.
#[derive(Default)]
pub struct History {
    seconds: i64,
    /// By the stack's name, oldest first, as XML.
    events: BTreeMap<String, Vec<String>>,
    /// By the group's name, likewise.
    activities: BTreeMap<String, Vec<String>>,
    /// By instance. EC2 has forgotten an instance that has none.
    pub consoles: BTreeMap<String, Vec<u8>>,
    /// By instance: one tag, beside the stack's.
    pub tags: BTreeMap<String, (String, String)>,
    /// Xen instances refuse to serve their latest output.
    pub is_xen: bool,
    /// Whether only the posted output has anything in it, and not the latest.
    pub has_no_latest_output: bool,
    /// Each service, action and reply, to be held against AWS's models.
    pub replies: Vec<[String; 3]>,
}

pub fn stack_arn(stack: &str) -> String {
    format!("arn:aws:cloudformation:eu-west-1:123456789012:stack/{stack}/1")
}

fn member(fields: &[(&str, &str)]) -> String {
    let given = fields.iter().filter(|(_, value)| !value.is_empty());
    let elements = given.map(|(name, value)| format!("<{name}>{}</{name}>", escape(value)));
    format!("<member>{}</member>", elements.collect::<String>())
}

/// Five entries a page, newest first.
fn page(list: &str, entries: &[String], call: &Call) -> String {
    let token = call.parameters.get("NextToken");
    let start: usize = token.map_or(0, |token| {
        token.trim_start_matches("from+=").parse().unwrap()
    });
    let members: String = entries.iter().rev().skip(start).take(5).cloned().collect();
    let next =
        (start + 5 < entries.len()).then(|| format!("<NextToken>from+={}</NextToken>", start + 5));
    format!("<{list}>{members}</{list}>{}", next.unwrap_or_default())
}

impl History {
    fn next_time(&mut self) -> String {
        self.seconds += 1;
        DateTime::from_millis((1_767_225_600 + self.seconds) * 1000 + 250)
            .fmt(Format::DateTime)
            .unwrap()
    }

    /// An event of a resource, which is given as its logical id, type and physical id.
    pub fn event(
        &mut self,
        stack: &str,
        resource: [&str; 3],
        status: &str,
        reason: &str,
    ) -> &mut History {
        let ([name, kind, id], time) = (resource, self.next_time());
        let event = member(&[
            ("StackId", &stack_arn(stack)),
            ("EventId", &format!("{name}-{status}-{time}")),
            ("StackName", stack),
            ("LogicalResourceId", name),
            ("PhysicalResourceId", id),
            ("ResourceType", kind),
            ("Timestamp", &time),
            ("ResourceStatus", status),
            ("ResourceStatusReason", reason),
        ]);
        self.events.entry(stack.into()).or_default().push(event);
        self
    }

    /// An event of the stack itself.
    pub fn stack(&mut self, stack: &str, status: &str, reason: &str) -> &mut History {
        self.event(
            stack,
            [stack, STACK_TYPE, &stack_arn(stack)],
            status,
            reason,
        )
    }

    /// A scaling activity, which has failed if it has an `error`.
    pub fn activity(&mut self, group: &str, description: &str, error: &str) -> &mut History {
        let time = self.next_time();
        let activity = member(&[
            ("ActivityId", &time),
            ("AutoScalingGroupName", group),
            ("Description", description),
            ("Cause", "A difference between desired and actual capacity."),
            ("StartTime", &time),
            (
                "StatusCode",
                if error.is_empty() {
                    "Successful"
                } else {
                    "Failed"
                },
            ),
            ("StatusMessage", error),
        ]);
        self.activities
            .entry(group.into())
            .or_default()
            .push(activity);
        self
    }

    /// `None` for a call that is not about the past.
    pub(super) fn answer(
        &self,
        call: &Call,
        live_instance: &str,
    ) -> Option<Result<String, Refusal>> {
        let get = |name: &str| call.parameters.get(name).map_or("", String::as_str);
        Some(match call.action.as_str() {
            "DescribeStackEvents" => {
                let wanted = get("StackName");
                let mut stacks = self.events.iter();
                match stacks.find(|(name, _)| *name == wanted || stack_arn(name) == wanted) {
                    Some((_, events)) => Ok(page("StackEvents", events, call)),
                    None => Err((
                        400,
                        "ValidationError",
                        format!("Stack [{wanted}] does not exist"),
                    )),
                }
            }
            "DescribeScalingActivities" => {
                let activities = self.activities.get(get("AutoScalingGroupName"));
                Ok(page(
                    "Activities",
                    activities.map_or(&[], Vec::as_slice),
                    call,
                ))
            }
            "GetConsoleOutput" => match (get("InstanceId"), self.consoles.get(get("InstanceId"))) {
                (id, None) => Err((
                    400,
                    "InvalidInstanceID.NotFound",
                    format!("The instance ID '{id}' does not exist"),
                )),
                _ if self.is_xen && get("Latest") == "true" => Err((
                    400,
                    "UnsupportedOperation",
                    "This instance type does not support the latest console output".into(),
                )),
                (id, _) if self.has_no_latest_output && get("Latest") == "true" => {
                    Ok(format!("<instanceId>{id}</instanceId>"))
                }
                (id, Some(log)) => Ok(format!(
                    "<instanceId>{id}</instanceId><output>{}</output>",
                    base64::encode(log)
                )),
            },
            "DescribeTags" if get("Filter.1.Value.1") != live_instance => {
                let item = self.tags.get(get("Filter.1.Value.1")).map(|(key, value)| {
                    let of_stack =
                        "<item><key>aws:cloudformation:stack-name</key><value>prod</value></item>";
                    format!(
                        "{of_stack}<item><key>{key}</key><value>{}</value></item>",
                        escape(value)
                    )
                });
                Ok(format!("<tagSet>{}</tagSet>", item.unwrap_or_default()))
            }
            _ => return None,
        })
    }
}
