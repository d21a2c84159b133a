//! Polls the members and reads the lock. Every command reads the cluster through this client.
//!
//! Each member gets four calls, at its own client URL. A login, if one is needed, may take 8 s.
//!
//! 1. A linearizable read. It proves that there is quorum, and that the member has caught up.
//! 2. The member list. It must agree with the other members' on the cluster's id, the member's id, the
//!    voters and the term.
//! 3. The alarm list. This call goes through raft and the WAL, so it times a commit without writing a
//!    key.
//! 4. The member's status, for the report. It runs beside 2 and 3, and may fail.
//!
//! Members are asked side by side, so a frozen one costs only one time limit. Once the answer is yes,
//! the rest get only 250 ms more, unless they decide whether FAILURE is withheld, or the report would
//! show no quorum without them. The first poll is repeated for up to 3 s while it meets an election.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use host::describe;
use host::names::Location;
use host::state::StateDirectory;
use tokio::time::{Instant, timeout_at};
use url::Url;

use super::capacity::CapacityReads;
use super::divergence::Divergences;
use super::links::{LinkProbe, WARNINGS_INTERVAL, metrics_age};
use super::lock::HolderStatus;
use super::{Depth, Network, Transport};
use crate::client::grpc::Member;
use crate::client::lock::{HeldLock, LockRecord, LockWrite};
use crate::client::{EtcdError, MemberList, READ_TIMEOUT, TxnOutcome, address};
use crate::rules::health::reference_list;
use crate::rules::verdict::Assessment;
use crate::rules::{self};
use crate::spec::{EtcdSpec, Level};
use crate::view::{ApiKind, ClusterView, EndpointAnswer, PortState};

/// How long a yes waits for the members that it does not need, for the sake of the table.
const GRACE: Duration = Duration::from_millis(250);
/// The first poll may be the only one, so it is repeated during an election, for as long as one takes.
const ELECTION_TIME: Duration = Duration::from_secs(3);
const ELECTION_PAUSE: Duration = Duration::from_millis(500);
/// The count of heartbeats starts again whenever a member starts or stops.
const MAX_HEARTBEAT_WAITS: usize = 3;

/// The listed endpoints by where they are. Those on other hosts are left out.
pub struct LocalEndpoints {
    pub here: Vec<Url>,
    /// They have no address or no route yet, so they may turn out to be on this host.
    pub unresolved: Vec<Url>,
}

impl LocalEndpoints {
    /// Looks up each endpoint's name. No packet goes to the endpoints.
    pub async fn find(transport: &impl Transport, endpoints: &[Url]) -> LocalEndpoints {
        let locations = join_all(endpoints.iter().map(|url| transport.locate(url))).await;
        let those = |wanted: fn(Location) -> bool| {
            let located = endpoints.iter().zip(&locations);
            let matching = located.filter(|(_, location)| wanted(**location));
            matching.map(|(url, _)| url.clone()).collect()
        };
        LocalEndpoints {
            here: those(Location::is_local),
            unresolved: those(|location| location == Location::Unreachable),
        }
    }
}

/// The other members, as this member last listed them.
#[derive(Clone)]
struct FormerPeers {
    cluster: u64,
    own_id: u64,
    urls: Vec<Url>,
}

impl FormerPeers {
    fn of(list: &MemberList) -> FormerPeers {
        let others = list
            .members
            .iter()
            .filter(|member| member.id != list.member);
        FormerPeers {
            cluster: list.cluster,
            own_id: list.member,
            urls: others
                .flat_map(|member| Member::urls(&member.client_urls))
                .collect(),
        }
    }

    async fn saved_by_run(spec: &EtcdSpec) -> Option<FormerPeers> {
        let store = StateDirectory::open(spec.state_dir.clone()?);
        let (_, last) = store.read(Vec::new()).await.member?;
        Some(FormerPeers {
            cluster: u64::from_str_radix(&last.cluster_id, 16).ok()?,
            own_id: rules::membership::member_id(&last)?,
            urls: Member::urls(&last.peers).collect(),
        })
    }
}

type LockReading = Result<Option<HeldLock>, EtcdError>;

/// Reads one cluster, and remembers what later polls need.
pub struct ClusterClient<T> {
    pub(super) transport: Rc<T>,
    divergences: Divergences,
    former_peers: Option<FormerPeers>,
    /// The member that was found to be really behind the local endpoint.
    confirmed_member: Option<u64>,
    /// Once the local endpoint has answered for two members, it is a proxy for good.
    rotates: bool,
    pub(super) links: LinkProbe,
    pub(super) holder: Option<HolderStatus>,
    pub(super) capacity_reads: CapacityReads,
    /// The last reading of `force-new-cluster`, and the last of a lock that could only give a warning.
    forces_new_cluster: Option<(Duration, Option<String>)>,
    pub(super) lock_for_warnings: Option<(Duration, LockReading)>,
    has_polled: bool,
    /// The addresses that served reads at the last poll, best first, each with its member if known.
    serving: Vec<(Option<u64>, String)>,
}

impl<T: Transport> ClusterClient<T> {
    /// Nothing is asked before the first poll.
    pub fn new(transport: T) -> Self {
        ClusterClient {
            transport: Rc::new(transport),
            divergences: Divergences::default(),
            former_peers: None,
            confirmed_member: None,
            rotates: false,
            links: LinkProbe::default(),
            forces_new_cluster: None,
            lock_for_warnings: None,
            has_polled: false,
            holder: None,
            capacity_reads: CapacityReads::default(),
            serving: Vec::new(),
        }
    }

    /// The way to etcd.
    pub fn transport(&self) -> &T {
        &self.transport
    }

    /// Asks the listed endpoints and then every member, side by side. `local` is the only listed
    /// endpoint on this host.
    pub async fn poll(&mut self, spec: &EtcdSpec, local: Option<&Url>) -> ClusterView {
        let mut waits = 0;
        loop {
            let mut view = self.poll_once(spec, local).await;
            // If it has waited for heartbeats, the answers have grown old meanwhile.
            if !self.links.take_has_waited() {
                return view;
            }
            waits += 1;
            if waits == MAX_HEARTBEAT_WAITS {
                view.answers.values_mut().for_each(|answer| {
                    answer.read = Err(EtcdError::Unavailable(
                        "keeps gaining or losing peers".into(),
                    ))
                });
                return view;
            }
        }
    }

    async fn poll_once(&mut self, spec: &EtcdSpec, local: Option<&Url>) -> ClusterView {
        let began = self.transport.now();
        let transport = self.transport.clone();
        let max_age = if spec.level.is_gate() {
            Duration::from_secs(2)
        } else {
            WARNINGS_INTERVAL
        };
        let known = self
            .forces_new_cluster
            .take()
            .filter(|(read, _)| began < *read + max_age);
        let setting = async {
            if known.is_some() || spec.level == Level::Quorum || spec.is_leaving {
                return known;
            }
            Some((
                began,
                transport
                    .forces_new_cluster(local, spec.member.as_deref())
                    .await,
            ))
        };
        let ((mut view, connections), setting) =
            tokio::join!(self.ask_through_election(spec, local), setting);
        view.forces_new_cluster = setting.clone().and_then(|(_, setting)| setting);
        self.forces_new_cluster = setting;
        if asks_members(spec, &view)
            && let Some(list) = reference_list(&view).cloned()
        {
            let transport = &*self.transport;
            self.divergences
                .compare(transport, &list, &mut view, &connections)
                .await;
            self.divergences.apply(&mut view);
            view.links = self.links.read(transport, spec, &view, began).await;
        }
        view
    }

    /// Asks hosts that may not run etcd at all, each given by its client URL and perhaps its peer
    /// URL, and then every member that they list. It waits for every answer, and commits nothing.
    pub async fn poll_hosts(
        &self,
        spec: &EtcdSpec,
        hosts: &[(Url, Option<String>)],
    ) -> ClusterView {
        let asking = hosts
            .iter()
            .map(|(url, peer_url)| self.ask_host(spec, url, peer_url.as_deref()));
        let mut view = ClusterView::default();
        view.answers.extend(join_all(asking).await);
        view.listed = view.answers.keys().cloned().collect();
        // A member may advertise a name, or be outside the group.
        let members = reference_list(&view).filter(|_| rules::join::has_quorum(&view));
        let advertised = members
            .iter()
            .flat_map(|list| &list.members)
            .flat_map(|m| Member::urls(&m.client_urls));
        let others: BTreeSet<_> = advertised
            .filter(|url| !view.answers.contains_key(&address(url)))
            .collect();
        let asking = others.iter().map(|url| self.ask_host(spec, url, None));
        view.answers.extend(join_all(asking).await);
        self.transport
            .retain(&view.answers.keys().cloned().collect());
        view
    }

    /// Sets the addresses through which the lock is read and changes are made, best first.
    pub(super) fn prefer(&mut self, serving: Vec<(Option<u64>, String)>) {
        self.serving = serving;
    }

    /// A connection to a member that served reads at the last poll: to this one, or to the best.
    pub async fn connect(
        &self,
        spec: &EtcdSpec,
        member: Option<u64>,
    ) -> Result<T::Connection, EtcdError> {
        let mut serving = self.serving.iter();
        let url = serving.find(|(id, _)| member.is_none() || *id == member);
        let url = url.and_then(|(_, address)| address.parse().ok());
        let url = url.ok_or_else(|| EtcdError::Unreachable("no member serves reads".into()))?;
        self.transport.connect(spec, &url).await
    }

    async fn ask_host(
        &self,
        spec: &EtcdSpec,
        url: &Url,
        peer_url: Option<&str>,
    ) -> (String, EndpointAnswer) {
        let mut answer;
        if let Err(error) = self.transport.try_connect(url).await {
            answer = EndpointAnswer::failed(EtcdError::Unreachable(describe(&error)));
            answer.closed_port = Some(match error.kind() {
                ErrorKind::ConnectionRefused => PortState::Refused,
                _ => PortState::Silent,
            });
        } else {
            answer = self.transport.ask(spec, url, Depth::Status).await.0;
        }
        if rules::join::lists_only_at_peer_port(&answer)
            && let Some(url) = peer_url.and_then(|url| url.parse().ok())
        {
            answer.peer_port_members = self.transport.members_at_peer_port(spec, &url).await;
        }
        (address(url), answer)
    }

    async fn ask_through_election(
        &mut self,
        spec: &EtcdSpec,
        local: Option<&Url>,
    ) -> (ClusterView, BTreeMap<String, T::Connection>) {
        let mut until = self.transport.now();
        if !std::mem::replace(&mut self.has_polled, true) {
            until += ELECTION_TIME;
        }
        loop {
            let answers = self.ask_all(spec, local).await;
            if self.transport.now() >= until || !Assessment::new(spec, &answers.0).met_election() {
                return answers;
            }
            self.transport.sleep(ELECTION_PAUSE).await;
        }
    }

    async fn ask_all(
        &mut self,
        spec: &EtcdSpec,
        local: Option<&Url>,
    ) -> (ClusterView, BTreeMap<String, T::Connection>) {
        let mut view = ClusterView {
            listed: spec.endpoints.iter().map(address).collect(),
            local: local.map(address),
            is_whole_cluster: local.is_none() && spec.checks_whole_cluster(),
            ..ClusterView::default()
        };
        let depth = match spec.level {
            Level::Quorum => Depth::Read,
            _ => Depth::Commit,
        };
        let transport = &*self.transport.clone();
        let mut connections = BTreeMap::new();
        let mut asked = BTreeSet::new();
        let mut asking = FuturesUnordered::new();
        let mut deadline = None;
        let mut to_ask = spec.endpoints.clone();
        loop {
            for url in to_ask.drain(..).filter(|url| asked.insert(address(url))) {
                if local != Some(&url) && !is_alias_of_local(&view, &url) {
                    self.prefetch_metrics(spec, &url, false);
                }
                asking.push(async move {
                    let answer = transport.ask(spec, &url, depth).await;
                    (url, answer)
                });
            }
            let next = match asking.next().now_or_never() {
                Some(next) => next,
                None => {
                    let has_member = asks_members(spec, &view);
                    let grace = if has_member { GRACE } else { Duration::ZERO };
                    let is_yes = Assessment::new(spec, &view).is_conclusive(has_member);
                    deadline = is_yes.then(|| deadline.unwrap_or(Instant::now() + grace));
                    match deadline {
                        Some(deadline) => timeout_at(deadline, asking.next()).await.ok().flatten(),
                        None => asking.next().await,
                    }
                }
            };
            let Some((url, (answer, connection))) = next else {
                break;
            };
            if local == Some(&url) {
                // Only now, since gathering them would have held up this member's answers, and
                // with those the questions to its peers.
                if answer.list.is_ok() {
                    self.prefetch_metrics(spec, &url, true);
                }
                view.proxied = self.is_proxy(spec, &url, &answer).await;
                if spec.level != Level::Quorum && !view.proxied {
                    to_ask.extend(self.fallback_peers(spec, &answer).await);
                    view.former_id = self.former_peers.as_ref().map(|peers| peers.own_id);
                }
            } else if self.is_former_peer(&url, &answer) {
                view.former_peers.insert(address(&url));
            }
            connections.extend(connection.map(|connection| (address(&url), connection)));
            view.answers.insert(address(&url), answer);
            if view.members_here.is_empty() {
                view.members_here = self.members_here(&view).await;
            }
            if asks_members(spec, &view)
                && let Some(list) = reference_list(&view)
            {
                let is_new =
                    |member: &&Member| !member.client_urls.iter().all(|url| asked.contains(url));
                let members = list.members.iter().filter(is_new);
                to_ask.extend(members.flat_map(|member| Member::urls(&member.client_urls)));
            }
        }
        transport.retain(&asked);
        (view, connections)
    }

    fn prefetch_metrics(&self, spec: &EtcdSpec, url: &Url, is_local: bool) {
        if let Some(max_age) = metrics_age(spec, is_local) {
            self.transport.prefetch_metrics(spec, url, max_age);
        }
    }

    /// Whom to ask in place of this member, if it does not list the members itself.
    async fn fallback_peers(&mut self, spec: &EtcdSpec, own: &EndpointAnswer) -> Vec<Url> {
        match &own.list {
            Ok(list) => {
                self.former_peers = Some(FormerPeers::of(list));
                return Vec::new();
            }
            Err(_) if self.former_peers.is_none() => {
                self.former_peers = FormerPeers::saved_by_run(spec).await;
            }
            Err(_) => {}
        }
        self.former_peers
            .iter()
            .flat_map(|peers| peers.urls.clone())
            .collect()
    }

    /// A former peer's address may have passed to another cluster.
    fn is_former_peer(&self, url: &Url, answer: &EndpointAnswer) -> bool {
        let (Some(peers), Ok(list)) = (&self.former_peers, &answer.list) else {
            return false;
        };
        list.cluster == peers.cluster && peers.urls.contains(url)
    }

    /// Whether the local endpoint passes requests on. A gateway picks another member for each connection.
    async fn is_proxy(&mut self, spec: &EtcdSpec, url: &Url, answer: &EndpointAnswer) -> bool {
        let Ok(list) = &answer.list else {
            return self.rotates;
        };
        let Some(member) = list.members.iter().find(|member| member.id == list.member) else {
            return list.member == 0;
        };
        if self.rotates || self.confirmed_member == Some(member.id) {
            return self.rotates;
        }
        if !member
            .addresses()
            .any(|advertised| advertised == address(url))
        {
            if !self.is_here(member).await {
                return true;
            }
            if answer.api == ApiKind::Grpc && spec.level != Level::Quorum {
                let transport = &self.transport;
                let again = async {
                    let connection = transport.connect(spec, url).await?;
                    transport.members(&connection, READ_TIMEOUT / 4).await
                };
                self.rotates = again.await.is_ok_and(|again| again.member != member.id);
            }
        }
        self.confirmed_member = Some(member.id);
        self.rotates
    }

    /// Whether a member advertises an address of this host. A loopback client URL is a default, and proves nothing.
    async fn is_here(&self, member: &Member) -> bool {
        for url in Member::urls(&member.peer_urls) {
            if self.transport.locate(&url).await.is_local() {
                return true;
            }
        }
        for url in Member::urls(&member.client_urls) {
            if self.transport.locate(&url).await == Location::Here {
                return true;
            }
        }
        false
    }

    /// Who is behind a local endpoint that does not say so itself, as a dead member or a learner does not.
    async fn members_here(&self, view: &ClusterView) -> Vec<u64> {
        let is_silent = |local: &&String| {
            view.answers
                .get(*local)
                .is_some_and(|own| own.list.is_err())
        };
        let Some(local) = view.local.as_ref().filter(is_silent) else {
            return Vec::new();
        };
        let members = reference_list(view).map_or(&[][..], |list| &list.members);
        let advertises =
            |member: &&Member| member.addresses().any(|advertised| advertised == *local);
        if let [only] = members.iter().filter(advertises).collect::<Vec<_>>()[..] {
            return vec![only.id];
        }
        let here = members
            .iter()
            .map(async |member| self.is_here(member).await.then_some(member.id));
        join_all(here).await.into_iter().flatten().collect()
    }
}

impl ClusterClient<Network> {
    /// Makes a conditional write of the lock, through the best member of the last poll.
    pub async fn write_lock(
        &self,
        spec: &EtcdSpec,
        write: &LockWrite,
    ) -> Result<TxnOutcome, EtcdError> {
        let value = write.record.as_ref().map(LockRecord::encode);
        let connection = self.connect(spec, None).await?;
        connection.swap(&spec.lock_key, write.revision, value).await
    }
}

/// A worker has no member to protect, and a fleet of workers must not each question every member.
fn asks_members(spec: &EtcdSpec, view: &ClusterView) -> bool {
    spec.member.is_some() || view.is_whole_cluster || (view.local.is_some() && !view.proxied)
}

/// Whether the member behind the local endpoint advertises this URL.
fn is_alias_of_local(view: &ClusterView, url: &Url) -> bool {
    let own = || {
        let list = view.answers.get(view.local.as_ref()?)?.list.as_ref().ok()?;
        list.members.iter().find(|member| member.id == list.member)
    };
    own().is_some_and(|own| own.addresses().any(|advertised| advertised == address(url)))
}
