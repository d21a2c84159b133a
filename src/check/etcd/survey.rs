//! One look at the cluster: the listed endpoints and then every member, side by side.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, timeout_at};
use url::Url;

use super::answer::{Answer, Api, Survey};
use super::cluster::authority;
use super::endpoint::{Commits, Endpoint};
use super::judge::Judge;
use super::network::{Network, metrics_age};
use super::revisions::Divergences;
use super::spec::{EtcdSpec, Level};
use crate::etcd::grpc::Member;
use crate::etcd::{Connection, READ_LIMIT, View, address};
use crate::host::names::{Location, locate};
use crate::host::state::Store;

/// How long a yes waits for the members that it does not need, for the sake of the table.
const GRACE: Duration = Duration::from_millis(250);

/// The listed endpoints by where they are. Those on other hosts are left out.
pub struct LocalEndpoints {
    pub here: Vec<Url>,
    /// They have no address or no route yet, so they may turn out to be on this host.
    pub unresolved: Vec<Url>,
}

impl LocalEndpoints {
    pub async fn find(endpoints: &[Url]) -> LocalEndpoints {
        let locations = join_all(endpoints.iter().map(locate)).await;
        let those = |wanted: fn(Location) -> bool| {
            let located = endpoints.iter().zip(&locations);
            located
                .filter(|(_, location)| wanted(**location))
                .map(|(url, _)| url.clone())
                .collect()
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
    urls: Vec<Url>,
}

impl FormerPeers {
    fn of(view: &View) -> FormerPeers {
        let others = view
            .members
            .iter()
            .filter(|member| member.id != view.member);
        FormerPeers {
            cluster: view.cluster,
            urls: others
                .flat_map(|member| Member::urls(&member.client_urls))
                .collect(),
        }
    }

    async fn noted_by_run(spec: &EtcdSpec) -> Option<FormerPeers> {
        let store = Store::open(spec.state_dir.clone()?);
        let (_, last) = store.read(Vec::new()).await.member?;
        Some(FormerPeers {
            cluster: u64::from_str_radix(&last.cluster_id, 16).ok()?,
            urls: Member::urls(&last.peers).collect(),
        })
    }
}

#[derive(Default)]
pub struct Surveyor {
    network: Network,
    divergences: Divergences,
    former_peers: Option<FormerPeers>,
    endpoints: BTreeMap<String, Rc<Endpoint>>,
    commits: Rc<Commits>,
    /// The member that was found to be really behind the local endpoint.
    confirmed_member: Option<u64>,
    /// Once the local endpoint has answered for two members, it is a proxy for good.
    rotates: bool,
}

impl Surveyor {
    pub fn endpoint(&mut self, url: &Url) -> Rc<Endpoint> {
        self.endpoints
            .entry(address(url))
            .or_insert_with(|| Rc::new(Endpoint::new(url.clone())))
            .clone()
    }

    /// A line for each certificate that expires soon. All endpoints share the client's and the CA.
    pub fn certificate_warnings(&self) -> BTreeSet<String> {
        let endpoints = self.endpoints.values();
        endpoints
            .flat_map(|one| one.certificate_warnings())
            .collect()
    }

    pub async fn survey(&mut self, spec: &EtcdSpec, local: Option<&Url>) -> Survey {
        let began = Instant::now();
        let (mut survey, connections) = self.ask_all(spec, local).await;
        if asks_members(spec, &survey)
            && let Some(view) = authority(spec, &survey).cloned()
        {
            self.divergences
                .compare(&view, &mut survey, &connections)
                .await;
            self.divergences.mark(&mut survey);
            survey.links = self
                .network
                .examine(spec, &survey, &self.endpoints, began)
                .await;
        }
        survey
    }

    async fn ask_all(
        &mut self,
        spec: &EtcdSpec,
        local: Option<&Url>,
    ) -> (Survey, BTreeMap<String, Connection>) {
        let mut survey = Survey {
            local: local.map(address),
            is_whole: local.is_none() && spec.judges_whole(),
            ..Survey::default()
        };
        let mut connections = BTreeMap::new();
        let (mut asked, mut asking, mut deadline) =
            (BTreeSet::new(), FuturesUnordered::new(), None);
        let mut to_ask = spec.endpoints.clone();
        loop {
            for url in to_ask.drain(..).filter(|url| asked.insert(address(url))) {
                let (endpoint, commits) = (self.endpoint(&url), self.commits.clone());
                if local != Some(&url) && !is_alias_of_local(&survey, &url) {
                    prefetch_metrics(spec, endpoint.clone(), false);
                }
                asking.push(async move { (url, endpoint.ask(spec, &commits).await) });
            }
            let next = match deadline {
                Some(deadline) => timeout_at(deadline, asking.next()).await.ok().flatten(),
                None => asking.next().await,
            };
            let Some((url, (answer, connection))) = next else {
                break;
            };
            if local == Some(&url) {
                // Only now, since gathering them would have held up this member's answers, and
                // with those the questions to its peers.
                if answer.view.is_ok() {
                    prefetch_metrics(spec, self.endpoint(&url), true);
                }
                survey.proxied = self.is_proxy(spec, &url, &answer).await;
                if spec.level.is_gate() && !survey.proxied {
                    to_ask.extend(self.stand_ins(spec, &answer).await);
                }
            } else if self.is_former_peer(&url, &answer) {
                survey.former_peers.insert(address(&url));
            }
            connections.extend(connection.map(|connection| (address(&url), connection)));
            survey.answers.insert(address(&url), answer);
            survey.members_here = members_here(spec, &survey).await;

            let has_member = asks_members(spec, &survey);
            if has_member && let Some(view) = authority(spec, &survey) {
                to_ask.extend(
                    view.members
                        .iter()
                        .flat_map(|member| Member::urls(&member.client_urls)),
                );
            }
            // A peer that is merely late must not make this member look needed.
            let judge = Judge::new(spec, &survey);
            let looks_needed = || {
                judge
                    .member_answer()
                    .is_some_and(|own| own.needed.is_some())
            };
            // Nor must a yes come with a table in which there seems to be no quorum.
            let looks_short = has_member
                && judge
                    .cluster
                    .as_ref()
                    .is_some_and(|cluster| cluster.is_undercounted());
            let is_yes =
                judge.verdict().is_ready() && !looks_short && !(spec.guards && looks_needed());
            let grace = if has_member { GRACE } else { Duration::ZERO };
            deadline = is_yes.then(|| deadline.unwrap_or(Instant::now() + grace));
        }
        self.endpoints.retain(|address, _| asked.contains(address));
        (survey, connections)
    }

    /// Whom to ask in place of this member, if it does not list the members itself.
    async fn stand_ins(&mut self, spec: &EtcdSpec, own: &Answer) -> Vec<Url> {
        match &own.view {
            Ok(view) => {
                self.former_peers = Some(FormerPeers::of(view));
                return Vec::new();
            }
            Err(_) if self.former_peers.is_none() => {
                self.former_peers = FormerPeers::noted_by_run(spec).await;
            }
            Err(_) => {}
        }
        self.former_peers
            .iter()
            .flat_map(|peers| peers.urls.clone())
            .collect()
    }

    /// A former peer's address may have passed to another cluster.
    fn is_former_peer(&self, url: &Url, answer: &Answer) -> bool {
        let (Some(peers), Ok(view)) = (&self.former_peers, &answer.view) else {
            return false;
        };
        view.cluster == peers.cluster && peers.urls.contains(url)
    }

    /// Whether the local endpoint passes requests on. A gateway picks another member for each connection.
    async fn is_proxy(&mut self, spec: &EtcdSpec, url: &Url, answer: &Answer) -> bool {
        let Ok(view) = &answer.view else {
            return self.rotates;
        };
        let Some(member) = view.members.iter().find(|member| member.id == view.member) else {
            return view.member == 0;
        };
        if self.rotates || self.confirmed_member == Some(member.id) {
            return self.rotates;
        }
        if !member
            .addresses()
            .any(|advertised| advertised == address(url))
        {
            if !is_here(member).await {
                return true;
            }
            if answer.api == Api::Grpc && spec.level != Level::Quorum {
                let endpoint = self.endpoint(url);
                let again = async { endpoint.connect(spec).await?.members(READ_LIMIT / 4).await };
                self.rotates = again.await.is_ok_and(|again| again.member != member.id);
            }
        }
        self.confirmed_member = Some(member.id);
        self.rotates
    }
}

/// Starts to read an endpoint's metrics, if they are wanted. They are picked up when the answers are in.
fn prefetch_metrics(spec: &EtcdSpec, endpoint: Rc<Endpoint>, is_local: bool) {
    if let Some(max_age) = metrics_age(spec, is_local) {
        let spec = spec.clone();
        tokio::task::spawn_local(async move { endpoint.metrics(&spec, max_age).await });
    }
}

/// A worker has no member to protect, and a fleet of workers must not each question every member.
fn asks_members(spec: &EtcdSpec, survey: &Survey) -> bool {
    spec.member.is_some() || survey.is_whole || (survey.local.is_some() && !survey.proxied)
}

/// Whether the member behind the local endpoint advertises this URL.
fn is_alias_of_local(survey: &Survey, url: &Url) -> bool {
    let own = || {
        let view = survey
            .answers
            .get(survey.local.as_ref()?)?
            .view
            .as_ref()
            .ok()?;
        view.members.iter().find(|member| member.id == view.member)
    };
    own().is_some_and(|own| own.addresses().any(|advertised| advertised == address(url)))
}

/// Whether a member advertises an address of this host. A loopback client URL is a default, and proves nothing.
async fn is_here(member: &Member) -> bool {
    for url in Member::urls(&member.peer_urls) {
        if locate(&url).await.is_local() {
            return true;
        }
    }
    for url in Member::urls(&member.client_urls) {
        if locate(&url).await == Location::Here {
            return true;
        }
    }
    false
}

/// Who is behind a local endpoint that does not say so itself, as a dead member or a learner does not.
async fn members_here(spec: &EtcdSpec, survey: &Survey) -> Vec<u64> {
    let silent = survey.local.as_ref().filter(|local| {
        survey
            .answers
            .get(*local)
            .is_some_and(|own| own.view.is_err())
    });
    let (Some(local), Some(view), true) = (
        silent,
        authority(spec, survey),
        survey.members_here.is_empty(),
    ) else {
        return survey.members_here.clone();
    };
    let advertises = |member: &&Member| member.addresses().any(|advertised| advertised == *local);
    if let [only] = view.members.iter().filter(advertises).collect::<Vec<_>>()[..] {
        return vec![only.id];
    }
    let here = view
        .members
        .iter()
        .map(|member| async move { is_here(member).await.then_some(member.id) });
    join_all(here).await.into_iter().flatten().collect()
}
