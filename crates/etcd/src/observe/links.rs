//! Gathers the evidence on which members reach each other.
//!
//! The evidence is each member's `etcd_network_active_peers`, and on a follower's host a connection to
//! the peer port of each other follower. While all is well, both are read at most every 5 s. etcd 3.5
//! does not notice packets that vanish. So where a yes rests on a link between two other members, as on
//! the leader, the heartbeats that each member receives from its peers are counted too.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;

use super::Transport;
use crate::client::grpc::Member;
use crate::client::{EtcdError, MAX_URLS, MemberList};
use crate::rules::health::{ClusterHealth, FaultKind, MemberStatus};
use crate::rules::links::{heartbeat_window, misses_a_peer, rests_on_untested_link};
use crate::rules::verdict::Assessment;
use crate::spec::{EtcdSpec, Level};
use crate::view::{ClusterView, PeerLinks, PortState};

/// For how long a working link is not checked again.
const LINKS_INTERVAL: Duration = Duration::from_secs(5);
/// The same for this member's metrics, where only warnings come of them.
pub const WARNINGS_INTERVAL: Duration = Duration::from_secs(60);

/// The members' counts of link heartbeats at one time.
struct HeartbeatCounts {
    taken: Duration,
    /// The members that were running then.
    running: BTreeSet<u64>,
    counts: BTreeMap<u64, HeartbeatCount>,
}

struct HeartbeatCount {
    received: u64,
    /// How many members should be sending them.
    peers: u64,
    /// How often it has lost a learner. One that came and went has added to `received`.
    learners_lost: u64,
}

/// Remembers what the next poll's evidence is compared with.
#[derive(Default)]
pub struct LinkProbe {
    /// When each member's peer port last accepted a connection.
    last_open: BTreeMap<u64, Duration>,
    last_counts: Option<HeartbeatCounts>,
    /// The members that have ever given a count.
    counted: BTreeSet<u64>,
    missing_heartbeats: BTreeSet<u64>,
    has_waited: bool,
}

impl LinkProbe {
    /// Whether it has waited for heartbeats since the last call.
    pub fn take_has_waited(&mut self) -> bool {
        std::mem::take(&mut self.has_waited)
    }

    /// Gathers the members' own word on their peer connections, and tries ports from this host.
    ///
    /// Where all is well, this collects metrics that were read beside the other calls, and on a
    /// follower's host tries the other followers' peer ports.
    pub async fn read(
        &mut self,
        transport: &impl Transport,
        spec: &EtcdSpec,
        view: &ClusterView,
        began: Duration,
    ) -> PeerLinks {
        let Some(cluster) = ClusterHealth::assess(spec.member.as_deref(), view) else {
            return PeerLinks::default();
        };
        let usual_age = |is_local| metrics_age(spec, is_local);
        let mut links = PeerLinks {
            connected: Self::read_connections(transport, spec, view, cluster.list, usual_age).await,
            host: cluster
                .this
                .filter(|_| view.local.is_some())
                .map(|this| this.id),
            ..PeerLinks::default()
        };

        // With no link evidence yet, every member that does not answer is silent or never started.
        let statuses = cluster.statuses.iter();
        let silent =
            statuses.filter(|status| status.has(FaultKind::Silent) || status.has(FaultKind::Dead));
        let silent: Vec<_> = silent.map(|status| status.member).collect();
        let mut to_try = silent.clone();
        let mut is_in_doubt = !silent.is_empty();
        let now = transport.now();
        self.last_open
            .retain(|_, when| now < *when + LINKS_INTERVAL);
        for [one, other] in cluster.healthy_pairs() {
            let is_doubted = links.is_in_doubt(one.id, other.id);
            is_in_doubt |= is_doubted;
            for (own, peer) in [(one, other), (other, one)] {
                // The reads have proved the leader's links, and a member logs each bare connection
                // to a TLS port, so only those between followers are tried, and not at each poll.
                let is_unseen = spec.needs_links()
                    && !cluster
                        .leader
                        .is_some_and(|leader| [own.id, peer.id].contains(&leader))
                    && !self.last_open.contains_key(&peer.id);
                if links.host == Some(own.id) && (is_doubted || is_unseen) {
                    to_try.push(peer);
                }
            }
        }

        // The peers may be unable to connect to this member's own peer URL.
        let own = cluster
            .this
            .filter(|this| links.host.is_some() && !self.last_open.contains_key(&this.id));
        to_try.extend(own.filter(|_| matches!(spec.level, Level::Spare | Level::All)));
        let fresh = async {
            if is_in_doubt {
                let this_poll = |_| Some(transport.now().saturating_sub(began));
                links.connected =
                    Self::read_connections(transport, spec, view, cluster.list, this_poll).await;
            }
        };
        (links.peer_ports, links.client_ports, ()) = tokio::join!(
            Self::try_ports(transport, &to_try, |member| &member.peer_urls),
            Self::try_ports(transport, &silent, |member| &member.client_urls),
            fresh
        );
        let open = links
            .peer_ports
            .iter()
            .filter(|(_, port)| **port == PortState::Open);
        let now = transport.now();
        self.last_open.extend(open.map(|(id, _)| (*id, now)));
        if rests_on_untested_link(spec.level, &cluster, links.host)
            && is_yes_otherwise(spec, view, &cluster)
        {
            links.missing_heartbeats = self.count_heartbeats(transport, spec, &cluster).await;
            links.is_untested = self
                .last_counts
                .as_ref()
                .is_none_or(|last| last.counts.is_empty());
            // The reads have proved the links of the leader that matter.
            links
                .missing_heartbeats
                .retain(|id| Some(*id) != cluster.leader);
        }
        links
    }

    /// The peers that each member with quorum is connected to, by its metrics.
    async fn read_connections(
        transport: &impl Transport,
        spec: &EtcdSpec,
        view: &ClusterView,
        reference: &MemberList,
        max_age: impl Fn(bool) -> Option<Duration>,
    ) -> BTreeMap<u64, BTreeSet<u64>> {
        let mut addresses = BTreeMap::new();
        for (address, answer) in &view.answers {
            if let (Ok(_), Ok(list)) = (&answer.read, &answer.list)
                && list.is_same_cluster(reference)
                && (view.local.as_ref() == Some(address) || !addresses.contains_key(&list.member))
            {
                addresses.insert(list.member, address);
            }
        }
        let read = async |(id, address): (u64, &String)| {
            let max_age = max_age(view.local.as_ref() == Some(address))?;
            let metrics = transport.metrics(spec, address, max_age).await?;
            metrics.links.clone().filter(|(own, _)| *own == id)
        };
        let reads = addresses.into_iter().map(read);
        join_all(reads).await.into_iter().flatten().collect()
    }

    /// The best state of each member's ports.
    async fn try_ports(
        transport: &impl Transport,
        members: &[&Member],
        urls: fn(&Member) -> &Vec<String>,
    ) -> BTreeMap<u64, PortState> {
        let try_member = async |member: &&Member| {
            let urls: Vec<_> = Member::urls(urls(member)).take(MAX_URLS).collect();
            let states = join_all(urls.iter().map(|url| transport.port_state(url))).await;
            Some((member.id, states.into_iter().flatten().min()?))
        };
        let tries = members.iter().map(try_member);
        join_all(tries).await.into_iter().flatten().collect()
    }

    /// The voters that do not hear from all members that run. The first call takes a [`heartbeat_window`],
    /// and later ones compare with the counts of an earlier call.
    pub async fn count_heartbeats(
        &mut self,
        transport: &impl Transport,
        spec: &EtcdSpec,
        cluster: &ClusterHealth<'_>,
    ) -> BTreeSet<u64> {
        let runs = |status: &&MemberStatus<'_>| {
            status.serving_address().is_some()
                || status.member.is_learner
                    && status
                        .answer
                        .is_some_and(|(_, answer)| answer.read == Err(EtcdError::Learner))
        };
        let running: BTreeSet<_> = cluster
            .statuses
            .iter()
            .filter(runs)
            .map(|status| status.member.id)
            .collect();
        let window = heartbeat_window(cluster.list.members.len().saturating_sub(1));
        let sample = async || {
            let count = async |status: &MemberStatus<'_>| {
                let metrics = transport
                    .metrics(spec, status.serving_address()?, Duration::ZERO)
                    .await?;
                // A voter that only the followers reach is a vote all the same, but a learner is none.
                let is_learner = |id: &&u64| {
                    cluster
                        .list
                        .members
                        .iter()
                        .any(|member| member.id == **id && member.is_learner)
                };
                let connected = metrics
                    .links
                    .iter()
                    .flat_map(|(_, peers)| peers)
                    .filter(is_learner);
                let peers: BTreeSet<_> = connected
                    .chain(&running)
                    .filter(|id| **id != status.member.id)
                    .collect();
                let lost = metrics
                    .disconnections
                    .iter()
                    .filter(|(id, _)| is_learner(id));
                let count = HeartbeatCount {
                    received: metrics.heartbeats?,
                    peers: peers.len() as u64,
                    learners_lost: lost.map(|(_, times)| times).sum(),
                };
                Some((status.member.id, count))
            };
            let counts = join_all(cluster.voters().map(count))
                .await
                .into_iter()
                .flatten()
                .collect();
            HeartbeatCounts {
                taken: transport.now(),
                running: running.clone(),
                counts,
            }
        };
        let is_usable = |last: &HeartbeatCounts| {
            last.running == running && transport.now() < last.taken + window + LINKS_INTERVAL
        };
        let before = match self.last_counts.take().filter(is_usable) {
            Some(last) if transport.now() < last.taken + window => {
                self.last_counts = Some(last);
                return self.missing_heartbeats.clone();
            }
            Some(last) => last,
            None => {
                let first = sample().await;
                if !first.counts.is_empty() {
                    transport.sleep(window).await;
                    self.has_waited = true;
                }
                first
            }
        };
        let after = sample().await;
        self.counted
            .extend(before.counts.keys().chain(after.counts.keys()));
        let misses = |id: &u64| match after.counts.get(id).zip(before.counts.get(id)) {
            Some((now, then)) => {
                let received = now.received.saturating_sub(then.received);
                now.learners_lost > then.learners_lost
                    || misses_a_peer(received, now.peers, after.taken - before.taken)
            }
            // It serves metrics, so a read has failed, and its links are not proved.
            None => self.counted.contains(id),
        };
        self.missing_heartbeats = running.iter().copied().filter(misses).collect();
        self.last_counts = Some(after);
        self.missing_heartbeats.clone()
    }
}

/// How old an endpoint's metrics may be while nothing is wrong. `None` if they are not wanted.
pub(super) fn metrics_age(spec: &EtcdSpec, is_local: bool) -> Option<Duration> {
    if spec.needs_links() {
        Some(LINKS_INTERVAL)
    } else {
        (is_local && spec.level != Level::Quorum).then_some(WARNINGS_INTERVAL)
    }
}

/// Whether only a broken link could still make the answer a no. Before a FAILURE, `run` asks at the
/// level `all`, and wants to know just whether quorum needs this member.
fn is_yes_otherwise(spec: &EtcdSpec, view: &ClusterView, cluster: &ClusterHealth<'_>) -> bool {
    let may_send_failure =
        spec.guards && spec.level == Level::All && cluster.why_needed().is_none();
    may_send_failure || Assessment::new(spec, view).verdict().is_ready()
}
