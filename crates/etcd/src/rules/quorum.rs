//! Whether a FAILURE, which gets this instance terminated, could cost etcd its quorum.

use base::{MemberAnswer, QuorumAnswer};

use super::health::ClusterHealth;
use super::membership::{is_from_cluster, member_id};
use super::verdict::Assessment;
use crate::client::EtcdError;
use crate::client::lock::LockRecord;
use crate::spec::EtcdSpec;
use crate::view::{ClusterView, EndpointAnswer};

/// The etcd settings that guard a FAILURE after a reload.
///
/// A reload that drops the etcd check leaves the member running, so the previous settings stay.
/// They also outrank whatever could be read from a configuration that `is_broken`.
pub fn settings_after_reload(
    previous: Option<EtcdSpec>,
    reloaded: Option<EtcdSpec>,
    is_broken: bool,
) -> Option<EtcdSpec> {
    if is_broken {
        previous.or(reloaded)
    } else {
        reloaded.or(previous)
    }
}

/// Whether quorum needs this member, by one poll. `last` is the member's last answer.
///
/// `CannotTell` says only that the poll gave no answer. Whether a member runs here is still open.
pub fn answer(spec: &EtcdSpec, mut view: ClusterView, last: Option<&MemberAnswer>) -> QuorumAnswer {
    if view.proxied {
        return QuorumAnswer::CannotTell("its endpoint is a proxy".into());
    }
    if view.members_here.is_empty() {
        view.members_here.extend(last.and_then(member_id));
    }
    let assessment = Assessment::new(spec, &view);
    if let Some(answer) = assessment.member_answer() {
        return QuorumAnswer::Own(answer);
    }
    let own = assessment.own_answer().map(|(_, own)| own);
    // A learner that has lost its leader may have been promoted without hearing of it.
    let has_leader =
        |own: &EndpointAnswer| own.known_status().is_none_or(|status| status.leader != 0);
    if own.is_some_and(|own| own.read == Err(EtcdError::Learner) && has_leader(own)) {
        return QuorumAnswer::Cluster { needed: None };
    }
    if let Some(cluster) = &assessment.cluster {
        let has_quorum = cluster.healthy_others() >= cluster.quorum();
        // A former peer's address may have passed to another cluster.
        let is_ours = last.is_some_and(|last| is_from_cluster(last, cluster.list.cluster));
        match cluster.this {
            Some(this) if this.has_started() || has_quorum => {
                let needed = cluster.why_needed();
                return QuorumAnswer::Cluster { needed };
            }
            None if is_ours && has_quorum => return QuorumAnswer::Cluster { needed: None },
            _ => {}
        }
    }
    QuorumAnswer::CannotTell(match own.map(|own| &own.list) {
        Some(Err(EtcdError::Unreachable(cause))) => {
            format!(
                "the member does not answer ({cause}), which also happens when it has no quorum"
            )
        }
        Some(Err(error)) if error.is_access_error() => error.to_string(),
        Some(Err(error)) => format!("the member {error}"),
        _ => "no endpoint says which member it is".into(),
    })
}

/// Why quorum needs this healthy member, if the healthy member that holds the lock should stop. A
/// lock that RBAC hides cannot keep every FAILURE back, and the check has warned of it.
pub fn needed_beside_holder(
    cluster: &ClusterHealth<'_>,
    lock: &Result<Option<LockRecord>, EtcdError>,
) -> Option<String> {
    let is_healthy = cluster.healthy() > cluster.healthy_others();
    if !is_healthy || cluster.size() < 3 || cluster.healthy_others() > cluster.quorum() {
        return None;
    }
    match lock {
        Ok(lock) => {
            let id = lock.as_ref()?.holder.member_id()?;
            let holder = cluster
                .other_voters()
                .find(|status| status.is_healthy() && status.member.id == id)?;
            Some(format!(
                "etcd needs this member for quorum, because {} holds the lock and may stop",
                holder.member.label()
            ))
        }
        Err(error) if error.is_forbidden() => None,
        Err(error) => Some(format!(
            "another member may be about to stop, since the lock cannot be read: {error}"
        )),
    }
}
