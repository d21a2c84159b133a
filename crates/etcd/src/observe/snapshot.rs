//! Chooses the member that gives a snapshot.

use std::collections::BTreeSet;
use std::time::Duration;

use aws::history::Timestamp;
use futures_util::future::join_all;
use url::Url;

use super::{Depth, Discovery, LocalEndpoints, Network, Transport, discover};
use crate::client::grpc::Member;
use crate::client::{EtcdConnection, EtcdError, MemberList, address};
use crate::records::{RecordedMember, SnapshotOrigin};
use crate::spec::EtcdSpec;
use crate::view::{ApiKind, EndpointAnswer};

/// Members without a leader are asked this often, a second apart, in case an election is under way.
const ATTEMPTS: usize = 3;

/// A member that answers, and the connection over which it did.
pub struct SnapshotSource {
    pub origin: SnapshotOrigin,
    pub connection: EtcdConnection,
}

/// Why no member can give a snapshot.
#[derive(Debug, thiserror::Error)]
pub enum NoSource {
    #[error("{0}")]
    NotDiscovered(String),
    #[error("no etcd member runs on this host")]
    NoMember,
    #[error("no etcd member answers: {address}: {error}")]
    NoAnswer { address: String, error: EtcdError },
}

struct Asked {
    url: Url,
    time: Timestamp,
    answer: EndpointAnswer,
    connection: Option<EtcdConnection>,
}

impl Asked {
    fn list(&self) -> Option<&MemberList> {
        let list = self.answer.list.as_ref().ok();
        list.filter(|_| self.answer.api == ApiKind::Grpc)
    }

    fn is_linearizable(&self) -> bool {
        self.list().is_some() && self.answer.read.is_ok()
    }

    /// A proxy may pass the read to one member, and the request for a snapshot to another.
    fn is_direct(&self) -> bool {
        self.list().is_some_and(|list| list.member != 0)
    }

    fn own_member(&self) -> Option<&Member> {
        let list = self.list()?;
        list.members.iter().find(|member| member.id == list.member)
    }

    fn failure(&self) -> NoSource {
        let error = self.answer.list.as_ref().err().cloned();
        NoSource::NoAnswer {
            address: address(&self.url),
            error: error.unwrap_or(EtcdError::NoGrpc("does not speak gRPC".into())),
        }
    }

    fn into_source(self) -> Option<SnapshotSource> {
        let list = self.list()?;
        let from_status = || self.answer.known_status()?.revision();
        let origin = SnapshotOrigin {
            time: self.time,
            cluster_id: format!("{:x}", list.cluster),
            member: (self.own_member()).map_or(address(&self.url), |member| member.name.clone()),
            revision: (self.answer.revision.or_else(from_status)).unwrap_or_default(),
            index: self.answer.known_status().map_or(0, |it| it.raft_index),
            linearizable: self.is_linearizable(),
            members: list.members.iter().map(RecordedMember::from).collect(),
        };
        let connection = self.connection?;
        Some(SnapshotSource { origin, connection })
    }
}

/// Prefers a member that serves a linearizable read, and among those this host's. Where no listed
/// endpoint serves one, it also asks the members that they list, and `other_hosts`.
pub async fn find_source(
    spec: &EtcdSpec,
    other_hosts: &[String],
) -> Result<SnapshotSource, NoSource> {
    let spec = &with_endpoints(spec).await?;
    let network = Network::default();
    let local = LocalEndpoints::find(&network, &spec.endpoints).await.here;
    let mut asked = ask_cluster(&network, spec, other_hosts).await;
    for _ in 1..ATTEMPTS {
        let is_leaderless = |one: &Asked| matches!(&one.answer.read, Err(e) if e.is_unavailable());
        if asked.iter().any(Asked::is_linearizable) || !asked.iter().any(is_leaderless) {
            break;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        asked = ask_cluster(&network, spec, other_hosts).await;
    }
    let failure = asked.first().map_or(NoSource::NoMember, Asked::failure);
    let is_wanted = |one: &Asked| match &spec.member {
        Some(wanted) => one.own_member().is_some_and(|m| m.has_name_or_id(wanted)),
        None => local.contains(&one.url),
    };
    // Of equals, the last counts, so the order is reversed.
    let answering = asked.into_iter().rev().filter(|one| one.list().is_some());
    let best = answering.max_by_key(|one| (one.is_linearizable(), one.is_direct(), is_wanted(one)));
    best.and_then(Asked::into_source).ok_or(failure)
}

async fn with_endpoints(spec: &EtcdSpec) -> Result<EtcdSpec, NoSource> {
    if !spec.discovers {
        return Ok(spec.clone());
    }
    match discover(spec).await {
        Discovery::Found(spec, _) => Ok(*spec),
        Discovery::NotChecked(cause) => Err(NoSource::NotDiscovered(cause.to_string())),
        Discovery::Stopped(_) | Discovery::Nothing => Err(NoSource::NoMember),
    }
}

async fn ask_cluster(network: &Network, spec: &EtcdSpec, other_hosts: &[String]) -> Vec<Asked> {
    let ask = |url| ask(network, spec, url);
    let mut asked = join_all(spec.endpoints.iter().cloned().map(ask)).await;
    if (asked.iter()).any(|one| one.is_linearizable() && one.is_direct()) {
        return asked;
    }
    let list = asked.iter().find_map(Asked::list).cloned();
    let members = list.iter().flat_map(|list| &list.members);
    let others: BTreeSet<_> = members
        .flat_map(|member| Member::urls(&member.client_urls))
        .chain(spec.at_hosts(other_hosts))
        .filter(|url| !spec.endpoints.contains(url))
        .collect();
    // A member's address may have passed to another cluster.
    let is_same_cluster = |one: &Asked| {
        let clusters = list.as_ref().zip(one.list());
        clusters.is_none_or(|(ours, theirs)| ours.cluster == theirs.cluster)
    };
    let answers = join_all(others.into_iter().map(ask)).await;
    asked.extend(answers.into_iter().filter(is_same_cluster));
    asked
}

/// The member at this URL, whether or not it has quorum.
pub async fn source_at(spec: &EtcdSpec, url: Url) -> Result<SnapshotSource, NoSource> {
    let asked = ask(&Network::default(), spec, url).await;
    let failure = asked.failure();
    asked.into_source().ok_or(failure)
}

async fn ask(network: &Network, spec: &EtcdSpec, url: Url) -> Asked {
    let time = Timestamp::now();
    let (answer, connection) = network.ask(spec, &url, Depth::Status).await;
    Asked {
        url,
        time,
        answer,
        connection,
    }
}
