//! The Auto Scaling group as a whole, and what EC2 says of its instances.

use super::auth::Refusal;
use super::{Call, State};

#[derive(Clone, Debug)]
pub struct GroupInstance {
    pub id: String,
    /// Such as `InService`. With `None`, the group no longer lists it.
    pub lifecycle_state: Option<&'static str>,
    /// Such as `running` or `terminated`.
    pub ec2_state: &'static str,
    pub address: String,
}

impl GroupInstance {
    pub fn in_service(id: &str, address: &str) -> GroupInstance {
        GroupInstance {
            id: id.into(),
            lifecycle_state: Some("InService"),
            ec2_state: "running",
            address: address.into(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Group {
    pub desired_capacity: usize,
    pub is_being_deleted: bool,
    pub retains_abandoned: bool,
    /// Its name, its default result, and its heartbeat timeout in seconds.
    pub terminate_hook: Option<(&'static str, &'static str, usize)>,
    pub instances: Vec<GroupInstance>,
    /// The ids that EC2 leaves out of its replies.
    pub hidden_from_ec2: Vec<String>,
    /// When the group was created and its instances were launched.
    pub created: std::time::SystemTime,
    /// The instances in a zone that is out. EC2 then answers only for the others, and only by id.
    pub in_failed_zone: Vec<String>,
}

impl Default for Group {
    fn default() -> Group {
        Group {
            desired_capacity: 3,
            is_being_deleted: false,
            retains_abandoned: false,
            terminate_hook: None,
            instances: Vec::new(),
            hidden_from_ec2: Vec::new(),
            created: std::time::SystemTime::now(),
            in_failed_zone: Vec::new(),
        }
    }
}

/// Its entry in the reply to DescribeLifecycleHooks, if the group has one.
pub fn terminate_hook(state: &State) -> String {
    let entry = |(name, default, heartbeat): (&str, &str, usize)| {
        format!(
            "<member><LifecycleHookName>{name}</LifecycleHookName><DefaultResult>{default}</DefaultResult>\
             <LifecycleTransition>autoscaling:EC2_INSTANCE_TERMINATING</LifecycleTransition>\
             <HeartbeatTimeout>{heartbeat}</HeartbeatTimeout><GlobalTimeout>{}</GlobalTimeout></member>",
            (100 * heartbeat).min(48 * 3600)
        )
    };
    state.group.terminate_hook.map(entry).unwrap_or_default()
}

/// The first page is empty, as AWS's may be.
pub fn describe_groups(state: &State, call: &Call) -> String {
    let get = |name: &str| call.parameters.get(name).map(String::as_str);
    if get("NextToken").is_none() {
        return "<AutoScalingGroups/><NextToken>page+=1</NextToken>".into();
    }
    if get("AutoScalingGroupNames.member.1") != Some("prod-nodes") {
        return "<AutoScalingGroups/>".into();
    }
    let group = &state.group;
    let entry = |instance: &GroupInstance| {
        Some(format!(
            "<member><InstanceId>{}</InstanceId><LifecycleState>{}</LifecycleState></member>",
            instance.id, instance.lifecycle_state?
        ))
    };
    let instances: String = group.instances.iter().filter_map(entry).collect();
    let retention = format!(
        "<InstanceLifecyclePolicy><RetentionTriggers><TerminateHookAbandon>{}\
         </TerminateHookAbandon></RetentionTriggers></InstanceLifecyclePolicy>",
        if group.retains_abandoned {
            "retain"
        } else {
            "terminate"
        }
    );
    let status = match group.is_being_deleted {
        true => "<Status>Delete in progress</Status>",
        false => "",
    };
    format!(
        "<AutoScalingGroups><member><AutoScalingGroupName>prod-nodes</AutoScalingGroupName>\
         <DesiredCapacity>{}</DesiredCapacity><CreatedTime>{}</CreatedTime>{status}{retention}<Instances>{instances}</Instances>\
         </member></AutoScalingGroups>",
        group.desired_capacity,
        timestamp(group.created)
    )
}

/// One instance a page. Every instance has the tags of this one, and a terminated one has no address.
pub fn describe_instances(state: &State, call: &Call) -> Result<String, Refusal> {
    let get = |name: &str| call.parameters.get(name).map(String::as_str);
    let address = |instance: &GroupInstance| match instance.ec2_state {
        "terminated" => String::new(),
        _ => instance.address.clone(),
    };
    let by_id = get("InstanceId.1");
    let failed = &state.group.in_failed_zone;
    if !failed.is_empty() && by_id.is_none_or(|id| failed.iter().any(|failed| failed == id)) {
        return Err((
            503,
            "Unavailable",
            "The server is overloaded and can't handle the request.".into(),
        ));
    }
    let filter = get("Filter.1.Name").unwrap_or("instance-id");
    let mut wanted = Vec::new();
    let is_shown = |instance: &&GroupInstance| !state.group.hidden_from_ec2.contains(&instance.id);
    for instance in state.group.instances.iter().filter(is_shown) {
        let tag = state
            .tags
            .iter()
            .find(|(key, _)| filter.strip_prefix("tag:") == Some(key));
        let value = match filter {
            "instance-id" => instance.id.clone(),
            "network-interface.addresses.private-ip-address" => address(instance),
            _ if filter.starts_with("tag:") => tag.map(|tag| tag.1.clone()).unwrap_or_default(),
            _ => {
                return Err((
                    400,
                    "InvalidParameterValue",
                    format!("The filter '{filter}' is invalid"),
                ));
            }
        };
        let mut parameters = call.parameters.iter();
        if parameters.any(|(name, given)| {
            (name.starts_with("Filter.1.Value.") || name == "InstanceId.1") && *given == value
        }) {
            wanted.push(instance);
        }
    }
    if by_id.is_some() && wanted.is_empty() {
        return Err((
            400,
            "InvalidInstanceID.NotFound",
            "The instance ID does not exist".into(),
        ));
    }
    let tag = |(key, value): &(String, String)| {
        format!("<item><key>{key}</key><value>{value}</value></item>")
    };
    let tags: String = state.tags.iter().map(tag).collect();
    let entry = |instance: &&GroupInstance| {
        format!(
            "<item><instancesSet><item><instanceId>{}</instanceId><instanceState><name>{}</name>\
             </instanceState><privateIpAddress>{}</privateIpAddress><launchTime>{}</launchTime><tagSet>{tags}</tagSet>\
             </item></instancesSet></item>",
            instance.id,
            instance.ec2_state,
            address(instance),
            timestamp(state.group.created)
        )
    };
    let page: usize = get("NextToken").map_or(0, |token| token["page+=".len()..].parse().unwrap());
    let next =
        (page + 1 < wanted.len()).then(|| format!("<nextToken>page+={}</nextToken>", page + 1));
    Ok(format!(
        "<reservationSet>{}</reservationSet>{}",
        wanted.get(page).map(entry).unwrap_or_default(),
        next.unwrap_or_default()
    ))
}

fn timestamp(time: std::time::SystemTime) -> String {
    let format = aws_smithy_types::date_time::Format::DateTime;
    aws_smithy_types::DateTime::from(time).fmt(format).unwrap()
}
