//! What `join` may do: use the data on the disk, create a cluster, remove a member, or add a learner.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use base::duration::format_duration;
use base::text::truncate;
use base::{Finding, State};

use super::advice::{START_OVER, etcdctl};
use super::gate::{Refusal, check_alarms};
use super::health::{ClusterHealth, MemberStatus};
use super::instance::{self, MAX_EC2_LAG};
use crate::client::grpc::{Alarm, Member};
use crate::client::{EtcdError, MemberList};
use crate::spec::{EtcdSpec, JoinSpec, member_url};
use crate::view::{
    ClusterView, DiskState, EndpointAnswer, GroupStatus, InstanceStatus, JoinRecord, PeerInstance,
    PortState,
};

/// For how long `join` waits for a member's data to appear, as on a volume that is attached late.
pub const DATA_WAIT: Duration = Duration::from_secs(60);

/// What an answer shows to be running at a client URL.
#[derive(Debug, PartialEq)]
pub(super) enum Listener<'a> {
    /// A member served a linearizable read, and then listed the members.
    Serving(&'a MemberList),
    /// A member lists the members that it last knew.
    NoQuorum(&'a MemberList),
    Learner,
    /// It accepts connections and answers no read, as etcd does until it first has quorum.
    Starting,
    /// Something is there, and refuses our calls.
    Refusing(&'a EtcdError),
    /// The host is up, and nothing listens on the port.
    Closed,
    Silent(&'a EtcdError),
}

impl<'a> Listener<'a> {
    pub(super) fn of(answer: &'a EndpointAnswer) -> Listener<'a> {
        let error = match (&answer.read, &answer.list) {
            (Ok(_), Ok(list)) => return Listener::Serving(list),
            (Err(EtcdError::Lagging), _) => return Listener::Starting,
            (Err(error), _) if !error.is_unavailable() => error,
            (Err(_), Ok(list)) => return Listener::NoQuorum(list),
            (_, Err(error)) => error,
        };
        match (answer.closed_port, error) {
            (Some(PortState::Refused), _) => Listener::Closed,
            (Some(_), _) => Listener::Silent(error),
            (None, EtcdError::Learner) => Listener::Learner,
            (None, EtcdError::Unreachable(_)) => Listener::Starting,
            (None, _) => Listener::Refusing(error),
        }
    }

    /// Completes "the member ...".
    fn describe(&self) -> String {
        match self {
            Listener::Serving(list) => format!("answers as member {:x}", list.member),
            Listener::NoQuorum(_) => "has no quorum".into(),
            Listener::Learner => "is a learner".into(),
            Listener::Starting => "accepts connections, but does not serve".into(),
            Listener::Refusing(error) => {
                format!("cannot be asked ({})", truncate(&error.to_string(), 300))
            }
            Listener::Closed => "refuses connections".into(),
            Listener::Silent(error) => {
                format!("does not answer ({})", truncate(&error.to_string(), 200))
            }
        }
    }
}

/// Whether something accepts connections and answers no read. Its peer port may say more.
pub fn is_starting(answer: &EndpointAnswer) -> bool {
    Listener::of(answer) == Listener::Starting
}

/// Each address at which a member serves, with its answer and its list.
pub fn serving(
    view: &ClusterView,
) -> impl Iterator<Item = (&String, &EndpointAnswer, &MemberList)> {
    view.answers
        .iter()
        .filter_map(|(address, answer)| match Listener::of(answer) {
            Listener::Serving(list) => Some((address, answer, list)),
            _ => None,
        })
}

/// Whether any member serves.
pub fn has_quorum(view: &ClusterView) -> bool {
    serving(view).next().is_some()
}

/// The cluster, if it has quorum.
pub fn running_cluster(view: &ClusterView) -> Option<ClusterHealth<'_>> {
    ClusterHealth::assess(None, view).filter(|cluster| cluster.has_quorum)
}

/// Refuses a group in which several clusters answer. A cluster without quorum counts, since it may
/// be the one that holds the data.
pub fn check_one_cluster(view: &ClusterView) -> Result<(), Refusal> {
    let clusters = view
        .answers
        .iter()
        .filter_map(|(url, answer)| match Listener::of(answer) {
            Listener::Serving(list) | Listener::NoQuorum(list) => Some((list.cluster, url)),
            _ => None,
        });
    let clusters: BTreeMap<_, _> = clusters.collect();
    if clusters.len() <= 1 {
        return Ok(());
    }
    let each: Vec<_> = clusters
        .iter()
        .map(|(id, url)| format!("{id:x} at {url}"))
        .collect();
    let each = each.join(", ");
    Err(Finding::broken(format!(
        "the group's instances belong to different clusters: {each}"
    ))
    .into())
}

/// Whether all serving members list the same members in the same roles. Two that were asked a
/// moment apart may differ, while the membership changes.
pub fn is_settled(view: &ClusterView) -> bool {
    let roles = |list: &MemberList| -> BTreeSet<_> {
        list.members.iter().map(|m| (m.id, m.is_learner)).collect()
    };
    let versions: BTreeSet<_> = serving(view).map(|(_, _, list)| roles(list)).collect();
    versions.len() <= 1
}

/// Whether nothing answers that could be this member. Another member may have its address by now.
pub fn is_silent(view: &ClusterView, member: &Member) -> bool {
    let mut answers = member
        .addresses()
        .filter_map(|address| view.answers.get(&address));
    answers.all(|answer| match Listener::of(answer) {
        Listener::Serving(list) | Listener::NoQuorum(list) => list.member != member.id,
        Listener::Closed | Listener::Silent(_) => true,
        Listener::Learner | Listener::Starting | Listener::Refusing(_) => false,
    })
}

/// Completes "the member ...", for a member that is not healthy.
pub fn trouble(status: &MemberStatus<'_>) -> String {
    match (status.answer, &status.fault) {
        (Some(_), Some(fault)) if status.serving_address().is_some() => fault.text.clone(),
        (Some((_, answer)), _) => Listener::of(answer).describe(),
        (None, _) => "has never started".into(),
    }
}

/// Refuses data that is not this instance's. Its record, the environment file if that `is_named`
/// for this instance, or the data itself can show that it is. Returns the record if that is of use.
pub fn check_data_owner<'a>(
    spec: &JoinSpec,
    instance: &str,
    disk: &'a DiskState,
    is_named: bool,
) -> Result<Option<&'a JoinRecord>, Refusal> {
    let record = disk.record.as_ref().filter(|record| {
        !base::came_with_image(Some(&record.instance), Some(instance))
            && !record.environment.is_empty()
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
             the image, build the image without it",
            if instance::is_instance_id(owner) {
                "instance"
            } else {
                "member"
            },
            truncate(owner, 64)
        )),
        None => Finding::broken(format!(
            "cannot tell whose data is in {directory}: {} is missing or cannot be used, and the data names no member. \
             `join` never deletes data. If it is this instance's, write ETCD_NAME={instance} into {}",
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
        .find(|status| status.member.name == *instance);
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

/// Refuses a cluster with an alarm, under which no lock can be taken.
pub fn alarm_finding(
    etcd: &EtcdSpec,
    seen: &GroupStatus,
    cluster: &ClusterHealth<'_>,
    alarms: &[Alarm],
) -> Option<Finding> {
    let mut finding = *check_alarms(etcd, cluster, alarms.iter().collect()).err()?;
    let is_gone = |id: u64| {
        (id != 0 && !cluster.list.contains(id))
            || seen.instances.get(&id).is_some_and(instance::is_gone)
    };
    if alarms.iter().all(|alarm| is_gone(alarm.member_id)) {
        finding
            .reason
            .push_str("; that member is gone, but etcd keeps its alarm until it is disarmed");
        finding.details.clear();
        finding.next = cluster
            .live_address()
            .map(|live| etcdctl(etcd, live, "alarm disarm"))
            .into_iter()
            .collect();
    }
    Some(finding)
}

/// Whether a member is this instance's. One with its address and another name is an earlier instance's.
pub fn is_own_member(spec: &JoinSpec, own: &PeerInstance, member: &Member) -> bool {
    member.name == own.id || (!member.has_started() && has_own_peer_url(spec, own, member))
}

fn has_own_peer_url(spec: &JoinSpec, own: &PeerInstance, member: &Member) -> bool {
    let wanted = spec.own_peer_url(own);
    Member::urls(&member.peer_urls)
        .any(|url| member_url(&url, url.host_str().unwrap_or_default()) == wanted)
}

/// Whether etcd may start as this instance's member, which needs its data or a member that has never run.
///
/// An earlier instance at this address may have left a learner, which the leader believes to have
/// data. So a learner is ours only with a record, which `join` stores before it adds one.
pub fn may_start_as(
    spec: &JoinSpec,
    own: &PeerInstance,
    disk: &DiskState,
    member: &Member,
) -> bool {
    let is_new = !member.has_published() && has_own_peer_url(spec, own, member);
    disk.has_data || (is_new && (has_record(own, disk) || !member.is_learner))
}

/// Whether the record on the disk is this instance's.
pub fn has_record(own: &PeerInstance, disk: &DiskState) -> bool {
    disk.record
        .as_ref()
        .is_some_and(|record| !base::came_with_image(Some(&record.instance), Some(&own.id)))
}

/// Whether this instance's etcd answers as a learner.
pub fn runs_as_learner(spec: &JoinSpec, own: &PeerInstance, view: &ClusterView) -> bool {
    listener_on(spec, own, view) == Some(Listener::Learner)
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

/// The first two numbers of a release.
pub fn minor_release(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split('.').map(|part| part.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

fn listener_on<'a>(
    spec: &JoinSpec,
    peer: &PeerInstance,
    view: &'a ClusterView,
) -> Option<Listener<'a>> {
    view.answers
        .get(&spec.client_address(peer))
        .map(Listener::of)
}

/// The first voter that runs a release without learners, with that release. etcd 3.3 and older
/// ignore the request for a learner and add a voter, so a voter that does not tell is an error.
pub fn release_without_learners(view: &ClusterView) -> Result<Option<(&str, &str)>, &EtcdError> {
    for (address, answer, _) in serving(view) {
        let status = answer.status.as_ref().map(Result::as_ref).transpose()?;
        let release = status.map_or("", |status| &status.version);
        if minor_release(release) < Some((3, 4)) {
            return Ok(Some((address, release)));
        }
    }
    Ok(None)
}

/// Whether another instance's member may be removed: it does not answer, and its instance is gone.
pub fn may_remove(seen: &GroupStatus, member: &Member) -> bool {
    seen.instances
        .get(&member.id)
        .is_some_and(instance::is_gone)
        && is_silent(&seen.view, member)
}

/// Refuses a learner while any member is not a healthy voter, or the group may have a second cluster.
pub fn check_may_add_learner(
    spec: &JoinSpec,
    seen: &GroupStatus,
    cluster: &ClusterHealth<'_>,
) -> Result<(), Refusal> {
    let line = |status: &MemberStatus<'_>| {
        let member = status.member;
        let instance = match seen.instances.get(&member.id) {
            None => String::new(),
            Some(InstanceStatus::Exists(id)) => format!(", but its instance {id} exists"),
            Some(InstanceStatus::Terminated) => ", and its instance is gone".into(),
            Some(InstanceStatus::NeverSeen) => ", and EC2 does not list its instance, which may be in another region or account; if it is gone, remove the member by hand".into(),
Some(InstanceStatus::Unlisted { .. }) => format!(
                ", and is removed once EC2 has not listed its instance for {}",
                format_duration(MAX_EC2_LAG)
            ),
            Some(InstanceStatus::Unmatched) => {
                ", and matches no instance, so `join` never removes it".into()
            }
            Some(InstanceStatus::Unknown(cause)) => {
                format!(", and EC2 cannot be asked about its instance: {cause}")
            }
        };
        let trouble = if member.is_learner && !is_silent(&seen.view, member) {
            "has not been promoted".into()
        } else {
            trouble(status)
        };
        format!("{} {} {trouble}{instance}", member.role(), member.label())
    };
    let blocking = cluster
        .statuses
        .iter()
        .filter(|status| status.member.is_learner || !status.is_healthy());
    let lines: Vec<_> = blocking.map(line).collect();
    if !lines.is_empty() {
        let rule = "a learner is added only while every member is a healthy voter";
        return Err(Finding::pending(format!("{rule}: {}", lines.join("; "))).into());
    }
    // Every member is healthy, so an etcd that does not serve is not a member. It may belong to the
    // cluster that holds the data, and have just lost its quorum.
    let runs_unknown_member = |peer: &&PeerInstance| {
        peer.is_active
            && peer.id != seen.instance
            && listener_on(spec, peer, &seen.view) == Some(Listener::Starting)
    };
    match seen.group.iter().find(runs_unknown_member) {
        Some(PeerInstance { id, .. }) => Err(Finding::pending(format!(
            "{id} runs an etcd that does not serve and is not a member, so the group may have a second cluster"
        ))
        .into()),
        None => Ok(()),
    }
}

/// A line on what each instance of the group answered.
pub fn describe_group(spec: &JoinSpec, seen: &GroupStatus) -> Vec<String> {
    let line = |peer: &PeerInstance| {
        let answer = listener_on(spec, peer, &seen.view)?.describe();
        Some(format!("{} at {} {answer}", peer.id, spec.client_url(peer)))
    };
    seen.group.iter().filter_map(line).collect()
}
