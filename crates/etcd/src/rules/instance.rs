//! Whether an instance is gone, or retained.

use std::time::Duration;

use aws::auto_scaling::GroupInstance;
use aws::{AwsError, Ec2Instance};
use url::Host;

use crate::client::grpc::Member;
use crate::view::InstanceStatus;

/// For how long EC2 must not list the instance of a silent member before that counts as gone.
pub const MEMBER_UNLISTED_FOR: Duration = Duration::from_secs(15);
/// How old a lock must be before a holder that EC2 does not list counts as gone.
pub const HOLDER_UNLISTED_FOR: Duration = Duration::from_secs(300);

/// Whether an instance is gone. EC2 is slow to list a new instance, so one that it does not list is
/// gone only once `unlisted_for` exceeds `max_lag`.
pub fn is_gone(status: &InstanceStatus, unlisted_for: Duration, max_lag: Duration) -> bool {
    match status {
        InstanceStatus::Terminated => true,
        InstanceStatus::Unlisted => unlisted_for > max_lag,
        InstanceStatus::Exists(_) | InstanceStatus::Unmatched | InstanceStatus::Unknown(_) => false,
    }
}

/// The status of the instance that holds the lock, from EC2's reply on whether it is terminated.
pub fn of_holder(id: &str, reply: Result<Option<bool>, AwsError>) -> InstanceStatus {
    match reply {
        Ok(Some(true)) => InstanceStatus::Terminated,
        Ok(Some(false)) => InstanceStatus::Exists(id.into()),
        Ok(None) => InstanceStatus::Unlisted,
        Err(error) => InstanceStatus::Unknown(error.to_string()),
    }
}

/// The EC2 filter and its value that find a member's instance, if any do.
///
/// A member is matched by its name, which is an instance id. A learner that never started has no
/// name, and is matched by its address. No voter is removed on such evidence.
pub fn ec2_filter(member: &Member) -> Option<(&'static str, String)> {
    let is_id = |id: &str| id.len() >= 8 && id.chars().all(|c| c.is_ascii_hexdigit());
    if member.name.strip_prefix("i-").is_some_and(is_id) {
        return Some(("instance-id", member.name.clone()));
    }
    if member.has_started() || !member.is_learner {
        return None;
    }
    match Member::urls(&member.peer_urls).next()?.host()? {
        Host::Ipv4(address) => Some((
            "network-interface.addresses.private-ip-address",
            address.to_string(),
        )),
        Host::Ipv6(address) => Some((
            "network-interface.ipv6-addresses.ipv6-address",
            address.to_string(),
        )),
        Host::Domain(name) => (name.ends_with(".compute.internal")
            || name.ends_with(".ec2.internal"))
        .then(|| ("private-dns-name", name.into())),
    }
}

/// The status of a member's instance, from EC2's reply to its [`ec2_filter`]. `in_group` holds the
/// ids that Auto Scaling lists.
pub fn of_member(
    member: &Member,
    reply: Result<Vec<Ec2Instance>, AwsError>,
    in_group: &[String],
) -> InstanceStatus {
    let found = match reply {
        Ok(found) => found,
        Err(error) => return InstanceStatus::Unknown(error.to_string()),
    };
    match found.iter().find(|instance| !instance.is_terminated()) {
        Some(instance) => InstanceStatus::Exists(instance.instance_id.clone()),
        None if found.is_empty() && in_group.contains(&member.name) => {
            InstanceStatus::Exists(member.name.clone())
        }
        // The address of a terminated instance may have gone to an instance that is not listed yet.
        None if found.is_empty() || !member.has_started() => InstanceStatus::Unlisted,
        None => InstanceStatus::Terminated,
    }
}

/// Whether Auto Scaling keeps this instance after an abandoned hook. A state that could not be read
/// counts as no.
pub fn is_retained(state: Option<&GroupInstance>) -> bool {
    state.is_some_and(GroupInstance::is_retained)
}

/// Whether Auto Scaling has yet to act on an ABANDON, so that the instance may still be retained.
pub fn may_become_retained(state: Option<&GroupInstance>) -> bool {
    state.is_some_and(|it| {
        !it.is_retained() && !it.has_passed_termination() && !it.has_reached_warm_pool()
    })
}
