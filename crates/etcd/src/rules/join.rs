//! What `join` may do: use the data on the disk, create a cluster, remove a member, or add a learner.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use base::Finding;
use base::duration::format_duration;
use base::text::{count, truncate};

use super::gate::Refusal;
use super::health::{ClusterHealth, MemberStatus};
use super::instance::{self, MEMBER_UNLISTED_FOR};
use crate::client::grpc::Member;
use crate::client::{EtcdError, MemberList};
use crate::spec::{JoinSpec, member_url};
use crate::view::{
    ClusterView, DiskState, EndpointAnswer, GroupStatus, InstanceStatus, JoinRecord, PeerInstance,
    PortState,
};

/// What an answer shows to be running at a client URL.
#[derive(Debug, PartialEq)]
enum Listener<'a> {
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
    fn of(answer: &'a EndpointAnswer) -> Listener<'a> {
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

/// This instance's record, if the data on the disk is this instance's. Otherwise a refusal.
/// `is_named` says whether the environment file names this instance, which is enough without a record.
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
    if record.is_some() || is_named {
        return Ok(record);
    }
    let owner = match &disk.record {
        Some(record) => format!("instance {}", truncate(&record.instance, 64)),
        None => "a member that `join` did not set up".into(),
    };
    Err(Finding::broken(format!(
        "{} holds the data of {owner}, and this is {instance}. `join` never deletes data: build \
         the image without that data, or give an empty --data-dir",
        spec.data_dir.display()
    ))
    .into())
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

/// Whether this instance's learner may be promoted. etcd judges whether it has caught up, but would
/// also promote a learner that has died since.
pub fn may_promote(spec: &JoinSpec, own: &PeerInstance, view: &ClusterView) -> bool {
    listener_on(spec, own, view) == Some(Listener::Learner)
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
        let mut numbers = release.split('.').map(|part| part.parse::<u32>().ok());
        match (numbers.next().flatten(), numbers.next().flatten()) {
            (Some(major), Some(minor)) if (major, minor) >= (3, 4) => {}
            _ => return Ok(Some((address, release))),
        }
    }
    Ok(None)
}

/// Since when EC2 has not listed the instance of each silent member.
#[derive(Default)]
pub struct UnlistedSince(BTreeMap<u64, Duration>);

impl UnlistedSince {
    /// Takes in a poll. Any other answer of EC2 starts a member's time again.
    pub fn update(&mut self, seen: &GroupStatus, now: Duration) {
        let unlisted = seen
            .instances
            .iter()
            .filter(|(_, status)| **status == InstanceStatus::Unlisted);
        self.0 = unlisted
            .map(|(id, _)| (*id, self.0.get(id).copied().unwrap_or(now)))
            .collect();
    }

    /// Whether another instance's member may be removed: it does not answer, and its instance is gone.
    pub fn may_remove(&self, seen: &GroupStatus, member: &Member, now: Duration) -> bool {
        let unlisted_for = self
            .0
            .get(&member.id)
            .map_or(Duration::ZERO, |since| now.saturating_sub(*since));
        let is_gone = |status| instance::is_gone(status, unlisted_for, MEMBER_UNLISTED_FOR);
        seen.instances.get(&member.id).is_some_and(is_gone) && is_silent(&seen.view, member)
    }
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
            Some(InstanceStatus::Unlisted) => format!(
                ", and is removed once EC2 has not listed its instance for {}",
                format_duration(MEMBER_UNLISTED_FOR)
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

/// The id and the peer URL of each initial member, if a new cluster may be created.
///
/// A second cluster seems healthy and has no data, so silence is never enough. Two clusters need
/// two different lists of initial members, and a group that has only ever had its present instances
/// has one list.
pub fn initial_members(
    spec: &JoinSpec,
    seen: &GroupStatus,
    own: &PeerInstance,
    disk: &DiskState,
) -> Result<Vec<(String, String)>, Refusal> {
    let reason = |cause: &dyn std::fmt::Display| {
        format!("no running cluster was found. Not creating one, because {cause}")
    };
    let wait = |cause: &str| Box::new(Finding::pending(reason(&cause)));
    let unknown = |error| Box::new(Finding::unknown(reason(error)));

    if has_record(own, disk) && disk.record.as_ref().is_some_and(|record| record.is_voter) {
        return Err(wait("this instance has been a voter of a cluster before"));
    }
    let history = seen
        .history
        .as_ref()
        .ok_or_else(|| wait("the group's history has not been read"))?;
    let history = history.as_ref().map_err(|error| unknown(error))?;
    if !spec.found {
        let status = history
            .resource_status
            .as_ref()
            .ok_or_else(|| wait("the group's stack has not been read"))?;
        let status = status.as_ref().map_err(|error| unknown(error))?;
        if status != "CREATE_IN_PROGRESS" {
            return Err(wait(&format!(
                "the group's resource is {}, so the group may already have a cluster with data",
                truncate(status, 60)
            )));
        }
    }

    // In a larger group, two sets of instances might each see only themselves.
    let size = spec.size;
    if history.capacity != size {
        return Err(wait(&format!(
            "the group's desired capacity is {}, but --etcd-size is {size}",
            history.capacity
        )));
    }
    let active: Vec<_> = seen.group.iter().filter(|peer| peer.is_active).collect();
    if active.len() != size || !own.is_active {
        return Err(wait(&format!(
            "the group has {}, but --etcd-size is {size}",
            count(active.len(), "instance")
        )));
    }
    let is_lost = |id: &&String| active.iter().all(|peer| peer.id != **id);
    if let Some(lost) = history.launched.iter().find(is_lost) {
        return Err(wait(&format!(
            "the group has lost {lost}, which may have created a cluster; a new cluster needs a new group"
        )));
    }
    let with_url = |peer: &&PeerInstance| Some((peer.id.clone(), spec.peer_url_of(peer, own)?));
    let Some(members) = active.iter().map(with_url).collect::<Option<Vec<_>>>() else {
        return Err(wait(
            "the other members' peer URLs cannot be derived from --peer-url; its host must be this \
             instance's private DNS name or its private address (IPv4, if it has one)",
        ));
    };

    let lists_the_same = |mut urls: Vec<&String>| {
        let mut expected: Vec<_> = members.iter().map(|(_, url)| url).collect();
        urls.sort();
        expected.sort();
        urls == expected
    };
    let has_no_other_cluster =
        |answer: &EndpointAnswer| match (Listener::of(answer), &answer.peer_port_members) {
            // The group has lost no instance, so it has only ever had these initial members.
            (Listener::Closed, _) | (Listener::Starting, None) => true,
            (Listener::Starting, Some(urls)) => lists_the_same(urls.iter().collect()),
            (Listener::NoQuorum(list), _) => {
                lists_the_same(list.members.iter().flat_map(|m| &m.peer_urls).collect())
            }
            _ => false,
        };
    for peer in &seen.group {
        if !seen
            .view
            .answers
            .get(&spec.client_address(peer))
            .is_some_and(has_no_other_cluster)
        {
            return Err(wait(&format!(
                "{} may belong to an existing cluster",
                peer.id
            )));
        }
    }
    Ok(members)
}

/// A line on what each instance of the group answered.
pub fn describe_group(spec: &JoinSpec, seen: &GroupStatus) -> Vec<String> {
    let line = |peer: &PeerInstance| {
        let answer = listener_on(spec, peer, &seen.view)?.describe();
        Some(format!("{} at {} {answer}", peer.id, spec.client_url(peer)))
    };
    seen.group.iter().filter_map(line).collect()
}
