//! Whether this instance's own member may start on the data, be replaced, be added, or be promoted.

use std::time::Duration;

use base::duration::format_duration;
use base::text::truncate;
use base::{Finding, State};

use super::advice::START_OVER;
use super::gate::{Refusal, gate};
use super::health::{ClusterHealth, MemberStatus};
use super::instance::{self};
use super::join::{
    check_one_cluster, minor_release, running_cluster, runs_as_learner, serving, trouble,
};
use crate::client::grpc::Member;
use crate::spec::{EtcdSpec, JoinSpec, Level};
use crate::view::{DiskState, GroupStatus, JoinRecord, PeerInstance, PortState};

/// For how long `join` waits for a member's data to appear, as on a volume that is attached late.
pub const DATA_WAIT: Duration = Duration::from_secs(60);

/// Refuses data that is not this instance's. Its record, the environment file if that `is_named`
/// for this instance, or the data itself can show that it is. Returns the record if that is of use.
pub fn check_data_owner<'a>(
    spec: &JoinSpec,
    instance: &str,
    disk: &'a DiskState,
    is_named: bool,
) -> Result<Option<&'a JoinRecord>, Refusal> {
    let record = disk.record.as_ref().filter(|record| {
        !base::came_with_image(Some(&record.instance), Some(instance)) && record.has_environment()
    });
    let by_data = disk.owner.as_ref().map(|owner| &owner.name);
    if record.is_some() || is_named || by_data.is_some_and(|name| name == instance) {
        return Ok(record);
    }
    let directory = spec.data_dir.display();
    let by_record = disk
        .record
        .as_ref()
        .map(|record| &record.instance)
        .filter(|owner| *owner != instance);
    Err(Box::new(match by_record.or(by_data) {
        Some(owner) => Finding::broken(format!(
            "{directory} holds the data of {} {}, and this is {instance}. `join` never deletes data. If the data came with \
             the image, build the image without it. If it was restored by hand, let `join` restore instead: with \
             `cfn-ready recover` in this stack, or with --restore-from in a new one",
            if instance::is_instance_id(owner) {
                "instance"
            } else {
                "member"
            },
            truncate(owner, 64)
        )),
        None => Finding::broken(format!(
            "cannot tell whose data is in {directory}: {} is missing or cannot be used, and the data names no member. \
             `join` never deletes data. If it is this instance's, write ETCD_NAME={instance} into {}. If it was restored by \
             hand, let `join` restore instead: with `cfn-ready recover` in this stack, or with --restore-from in a new one",
            spec.record_file().display(),
            spec.env_file.display()
        )),
    }))
}

/// Refuses to replace this instance's former member until its data has had time to appear.
pub fn check_data_is_lost(
    spec: &JoinSpec,
    former: &Member,
    waited: Duration,
) -> Result<(), Refusal> {
    if !former.has_published() || waited >= DATA_WAIT {
        return Ok(());
    }
    Err(Box::new(Finding::pending(format!(
        "this instance is the member {}, but {} holds no data. Waiting {} for a volume to be mounted there, \
         before the member is replaced",
        former.label(),
        spec.data_dir.display(),
        format_duration(DATA_WAIT)
    ))))
}

/// Refuses `--reset` unless the gate lets this member be removed.
pub fn check_may_reset(seen: &GroupStatus, this: &Member) -> Result<(), Refusal> {
    let spec = EtcdSpec {
        level: Level::MayRemove,
        ..EtcdSpec::default()
    };
    let cluster = ClusterHealth::assess(Some(&format!("{:x}", this.id)), &seen.view);
    let cluster = cluster.ok_or_else(|| Finding::unknown("no member lists the others"))?;
    gate(&spec, &cluster, this)?;
    if seen.local.is_stale || !seen.view.links.missing_heartbeats.is_empty() {
        let reason = "waiting to see that the other members reach each other";
        return Err(Finding::pending(reason).into());
    }
    Ok(())
}

/// Whether an earlier `join` may have sent the removal of its learner, before which it deletes the
/// environment file. Starting as that learner could leave data that belongs to no member.
pub fn may_be_under_removal(disk: &DiskState) -> bool {
    let had_file = disk
        .record
        .as_ref()
        .is_some_and(JoinRecord::has_environment);
    had_file && !disk.has_data && disk.environment.is_none()
}

/// The result for a member that has voted before, and that starts on its own data. It is pending
/// only if the caller `may_wait`, since etcd may be unable to start until `join` has ended.
pub fn after_restart(
    spec: &JoinSpec,
    seen: &GroupStatus,
    disk: &DiskState,
    may_wait: bool,
) -> Finding {
    let GroupStatus { instance, .. } = seen;
    let directory = spec.data_dir.display();
    let cluster = running_cluster(&seen.view).filter(|_| check_one_cluster(&seen.view).is_ok());
    let this = cluster
        .iter()
        .flat_map(|cluster| &cluster.statuses)
        .find(|status| {
            status.member.name == *instance
                && disk.member_id.is_none_or(|id| id == status.member.id)
        });
    let mut finding = match (&cluster, this, &disk.damaged_file) {
        (_, Some(this), _) if this.is_healthy() => {
            return Finding::ready(format!(
                "{instance} has joined as a voter, and its data is in {directory}"
            ));
        }
        (_, _, Some(file)) => Finding::broken(format!(
            "etcd cannot start, because {} is damaged",
            file.display()
        )),
        (None, ..) => {
            return Finding::ready(format!(
                "etcd may start on this instance's data in {directory}; no quorum of its peers has answered"
            ));
        }
        (Some(cluster), None, _) => Finding::broken(format!(
            "this instance's data is in {directory}, but its member has been removed from cluster {:x}",
            cluster.list.cluster
        )),
        (_, Some(this), _) if may_wait => Finding::pending(format!(
            "its peers list this member as a voter, but it {}",
            trouble(this)
        ))
        .then_run("journalctl -b -u etcd"),
        (_, Some(_), _) => {
            return Finding::ready(format!(
                "etcd may start on this instance's data in {directory}; its peers list it as a voter that does not serve yet"
            ));
        }
    };
    finding.details.extend(journal_lines(seen));
    if cluster.is_some() {
        let condition = if finding.state == State::Pending {
            "if etcd's log shows that its data is damaged: "
        } else {
            ""
        };
        finding.details.push(format!("{condition}{START_OVER}"));
    }
    finding
}

fn journal_lines(seen: &GroupStatus) -> impl Iterator<Item = String> {
    seen.local
        .journal
        .iter()
        .map(|line| format!("journal: {}", truncate(line, 300)))
}

/// Refuses to promote this instance's learner until it runs and its peers can connect to it. etcd
/// judges only whether it has caught up, which it does over connections of its own.
pub fn check_may_promote(
    spec: &JoinSpec,
    own: &PeerInstance,
    seen: &GroupStatus,
    learner: &MemberStatus<'_>,
) -> Result<(), Refusal> {
    let url = spec.own_peer_url(own);
    let cause = if !runs_as_learner(spec, own, &seen.view) || !learner.member.has_published() {
        let logged = seen
            .local
            .journal
            .last()
            .map(|line| format!("; etcd's last message: {}", truncate(line, 300)));
        format!(
            "{}, with the peer URL {url}{}",
            trouble(learner),
            logged.unwrap_or_default()
        )
    } else if seen.local.peer_port != Some(PortState::Open) {
        format!(
            "nothing accepts connections at its peer URL {url}; check --peer-url and ETCD_LISTEN_PEER_URLS"
        )
    } else if !seen.view.links.missing_heartbeats.is_empty() {
        format!(
            "not every voter can connect to its peer URL {url}; check the security groups, the firewall and the peer certificate"
        )
    } else if seen.local.is_stale {
        "its peers can connect to it".into()
    } else {
        return Ok(());
    };
    let mut finding = Finding::pending(format!("this member is a learner, and {cause}"));
    finding.details.extend(journal_lines(seen));
    Err(finding.then_run("journalctl -b -u etcd").into())
}

/// Refuses to add a member that could not start: its release is older than the cluster's, which is
/// that of its oldest voter, or its peer URL leads nowhere.
pub fn check_can_start(
    spec: &JoinSpec,
    own: &PeerInstance,
    seen: &GroupStatus,
) -> Result<(), Refusal> {
    let voters = serving(&seen.view)
        .filter_map(|(_, answer, _)| minor_release(&answer.known_status()?.version));
    if let Some((installed, (major, minor))) = seen.local.release.as_ref().zip(voters.min())
        && minor_release(installed).is_some_and(|installed| installed < (major, minor))
    {
        let installed = truncate(installed, 40);
        return Err(Box::new(Finding::pending(format!(
            "this host has etcd {installed}, which a cluster of release {major}.{minor} refuses; install {major}.{minor}"
        ))));
    }
    if seen.local.peer_port.is_none() {
        let url = spec.own_peer_url(own);
        return Err(Finding::pending(format!(
            "the host of the peer URL {url} does not resolve; check --peer-url"
        ))
        .into());
    }
    Ok(())
}
