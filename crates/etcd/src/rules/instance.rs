//! Whether an instance is gone, or retained.

use std::time::Duration;

use aws::auto_scaling::GroupInstance;
use aws::history::Activity;
use aws::{AwsError, Ec2Instance};
use url::Host;

use crate::client::grpc::Member;
use crate::client::lock::{HeldLock, StaleReason};
use crate::view::InstanceStatus;

/// For how long EC2 may fail to list a new instance.
pub const MAX_EC2_LAG: Duration = Duration::from_secs(300);

/// Whether an instance is gone.
pub fn is_gone(status: &InstanceStatus) -> bool {
    match status {
        InstanceStatus::Terminated => true,
        InstanceStatus::Unlisted { known_for } => *known_for > MAX_EC2_LAG,
        _ => false,
    }
}

/// Whether a member's name has the form of an instance id.
pub fn is_instance_id(name: &str) -> bool {
    let is_hex = |id: &str| id.len() >= 8 && id.chars().all(|c| c.is_ascii_hexdigit());
    name.strip_prefix("i-").is_some_and(is_hex)
}

/// An instance's status, by the instances that EC2 lists for its id or its address.
pub fn by_ec2(reply: Result<Vec<Ec2Instance>, AwsError>) -> InstanceStatus {
    match reply {
        Err(error) => InstanceStatus::Unknown(error.to_string()),
        Ok(found) => match found.iter().find(|instance| !instance.is_terminated()) {
            Some(instance) => InstanceStatus::Exists(instance.instance_id.clone()),
            None if found.is_empty() => InstanceStatus::NeverSeen,
            None => InstanceStatus::Terminated,
        },
    }
}

/// Adds what our group's scaling `activities` show of an instance that EC2 does not list, or cannot
/// be asked about. `clock` is in seconds since 1970.
pub fn with_activities(
    status: InstanceStatus,
    id: &str,
    activities: &[Activity],
    clock: i64,
) -> InstanceStatus {
    let own = || {
        activities
            .iter()
            .filter(|activity| activity.instance() == Some(id))
    };
    match (
        status,
        own().map(|activity| activity.start_time.age(clock)).max(),
    ) {
        (InstanceStatus::NeverSeen | InstanceStatus::Unknown(_), _)
            if own().any(Activity::is_finished_termination) =>
        {
            InstanceStatus::Terminated
        }
        (InstanceStatus::NeverSeen, Some(known_for)) => InstanceStatus::Unlisted { known_for },
        (status, _) => status,
    }
}

/// The EC2 filter and its value that find a member's instance, if any do.
///
/// A member is matched by its name, which is an instance id. A learner that never started has no
/// name, and is matched by its address. No voter is removed on such evidence.
pub fn ec2_filter(member: &Member) -> Option<(&'static str, String)> {
    if is_instance_id(&member.name) {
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

/// Whether this learner, which has never started, was added by the holder of a lock whose instance
/// is gone. A later instance at that address would have taken the lock before it added its own.
pub fn was_added_by_gone_holder(member: &Member, lock: &HeldLock) -> bool {
    let url = lock
        .record
        .as_ref()
        .and_then(|record| record.holder.peer_url.as_ref());
    lock.stale == Some(StaleReason::InstanceGone)
        && member.is_learner
        && !member.has_started()
        && url.is_some_and(|url| member.peer_urls.contains(url))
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
