//! The cluster as the lock needs it: a verdict, each member's health, and which member is this
//! host's. A member that does not answer is judged through the peers that it last named.

use url::Url;

use super::advice;
use super::answer::Survey;
use super::cluster::{Cluster, Standing};
use super::fault::FaultKind;
use super::judge::Judge;
use super::quorum::member_runs_here;
use super::spec::{EtcdSpec, Level};
use super::survey::{LocalEndpoints, Surveyor};
use crate::etcd::grpc::Member;
use crate::etcd::{View, address};
use crate::host::names::accepts_connections;
use crate::model::{Finality, Finding, MemberAnswer};

/// What this host is to the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Membership {
    Member(u64),
    /// It had this member, which a quorum no longer lists.
    Removed(u64),
    /// No member runs here, no peer lists one, and none is remembered.
    Absent,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberHealth {
    pub id: u64,
    pub name: String,
    pub is_learner: bool,
    pub is_healthy: bool,
    /// It has been asked and serves no read, for another reason than that we are kept out.
    pub is_down: bool,
    /// Where it serves reads, if it does.
    pub url: Option<Url>,
}

pub struct Overview {
    pub finding: Finding,
    pub this: Membership,
    pub members: Vec<MemberHealth>,
    /// A listed endpoint that serves reads, for where no member answers at a URL of its own.
    pub serving: Option<Url>,
}

pub struct Overseer {
    spec: EtcdSpec,
    /// A level that must hold too.
    also: Option<Level>,
    surveyor: Surveyor,
    /// This member's last answer, from an earlier process or an earlier look.
    pub last: Option<MemberAnswer>,
    /// Further client URLs at which members of the cluster may answer.
    pub candidates: Vec<Url>,
}

impl Overseer {
    pub fn new(spec: EtcdSpec, also: Option<Level>, last: Option<MemberAnswer>) -> Overseer {
        Overseer {
            spec,
            also,
            surveyor: Surveyor::default(),
            last,
            candidates: Vec::new(),
        }
    }

    pub async fn look(&mut self) -> Overview {
        let endpoints = LocalEndpoints::find(&self.spec.endpoints).await;
        let local = match &endpoints.here[..] {
            [only] if self.spec.member.is_none() => Some(only),
            _ => None,
        };
        let (spec, survey) = self.survey(local).await;
        let judge = Judge::new(&spec, &survey);
        let cluster = judge.cluster.as_ref();
        let members = cluster.map_or(Vec::new(), |cluster| {
            cluster.standings.iter().map(health).collect()
        });
        if let Some(answer) = judge.member_answer()
            && (self.last.is_none() || judge.own_answer().is_some_and(|(_, own)| own.read.is_ok()))
        {
            self.last = Some(answer);
        }
        if let Some(cluster) = cluster.filter(|cluster| cluster.has_quorum) {
            self.note_from_peers(cluster, local);
        }
        let mut this = self.membership(cluster, &members);
        // An open port that is no proxy's may be a member that does not let us in.
        let may_run_here = async || match local {
            Some(url) if !survey.proxied => member_runs_here() || accepts_connections(url).await,
            _ => member_runs_here(),
        };
        if this == Membership::Absent && may_run_here().await {
            this = Membership::Unknown;
        }
        let mut finding = self.judge(&spec, &survey);
        if local.is_none() && spec.member.is_none() && endpoints.unresolved.is_empty() {
            finding = Finding::unknown(
                "cannot tell which etcd member is this one: not exactly one listed endpoint is on \
                 this host; name it with --etcd-member, or list only its endpoint",
            )
            .with_finality(Finality::Misuse);
        }
        let serving = judge.listed().find(|(_, answer)| answer.read.is_ok());
        Overview {
            serving: serving.and_then(|(address, _)| address.parse().ok()),
            finding,
            this,
            members,
        }
    }

    /// Asks the listed endpoints and, unless they lead to a quorum, all others that are known.
    async fn survey(&mut self, local: Option<&Url>) -> (EtcdSpec, Survey) {
        // The lower levels gather less than the gate needs: no links, and `quorum` no alarms.
        let stricter = self
            .also
            .filter(|also| matches!(also, Level::Spare | Level::All));
        let mut spec = EtcdSpec {
            level: stricter.unwrap_or(self.spec.level),
            ..self.spec.clone()
        };
        let mut survey = self.surveyor.survey(&spec, local).await;
        let remembered = self.last.iter().flat_map(|last| &last.peers);
        let requires_tls = spec.access().requires_tls;
        let others: Vec<Url> = remembered
            .filter_map(|peer| peer.parse().ok())
            .chain(self.candidates.iter().cloned())
            .filter(|url| !spec.endpoints.contains(url))
            .filter(|url| !requires_tls || url.scheme() == "https")
            .collect();
        if !others.is_empty() && survey.answers.values().all(|answer| answer.read.is_err()) {
            spec.endpoints.extend(others);
            survey = self.surveyor.survey(&spec, local).await;
            // A former peer's address may have passed to another cluster.
            if let Some(last) = &self.last {
                let is_foreign = |cluster: u64| format!("{cluster:x}") != last.cluster_id;
                let answers = &mut survey.answers;
                answers.retain(|_, answer| !answer.view.iter().any(|v| is_foreign(v.cluster)));
            }
        }
        (spec, survey)
    }

    /// Notes a member that only its peers vouch for, so that its removal can be recognised.
    fn note_from_peers(&mut self, cluster: &Cluster<'_>, local: Option<&Url>) {
        let is_news = |this: &&Member| this.has_started() && Some(this.id) != self.remembered_id();
        let Some(this) = cluster.this.filter(is_news) else {
            return;
        };
        let peers = cluster.view.members.iter().filter(|one| one.id != this.id);
        self.last = Some(MemberAnswer {
            endpoint: local
                .map(address)
                .or(this.addresses().next())
                .unwrap_or_default(),
            cluster_id: format!("{:x}", cluster.view.cluster),
            member_id: format!("{:x}", this.id),
            peers: peers.flat_map(Member::addresses).collect(),
            needed: cluster.why_needed(),
        });
    }

    fn remembered_id(&self) -> Option<u64> {
        u64::from_str_radix(&self.last.as_ref()?.member_id, 16).ok()
    }

    fn membership(&self, cluster: Option<&Cluster<'_>>, members: &[MemberHealth]) -> Membership {
        if let Some(this) = cluster.and_then(|cluster| cluster.this) {
            return Membership::Member(this.id);
        }
        let (Some(id), Some(last)) = (self.remembered_id(), &self.last) else {
            return Membership::Absent;
        };
        let is_ours =
            |cluster: &Cluster<'_>| format!("{:x}", cluster.view.cluster) == last.cluster_id;
        let has_quorum = members.iter().any(|member| member.is_healthy);
        let is_unlisted = members.iter().all(|member| member.id != id);
        match cluster.is_some_and(is_ours) && has_quorum && is_unlisted {
            true => Membership::Removed(id),
            false => Membership::Unknown,
        }
    }

    /// The finding of the first level that does not hold.
    fn judge(&self, spec: &EtcdSpec, survey: &Survey) -> Finding {
        let at = |level| {
            let spec = EtcdSpec {
                level,
                ..spec.clone()
            };
            advice::finding(&spec, survey)
        };
        let finding = at(self.spec.level);
        if !finding.is_ready() {
            return finding;
        }
        match self.also.map(at) {
            Some(second) if !second.is_ready() => second,
            _ => finding,
        }
    }
}

fn health(standing: &Standing<'_>) -> MemberHealth {
    let answer = standing.answer;
    let is_own = |view: &View| view.member == standing.member.id;
    let serving =
        answer.filter(|(_, answer)| answer.read.is_ok() && answer.view.as_ref().is_ok_and(is_own));
    MemberHealth {
        id: standing.member.id,
        name: standing.member.name.clone(),
        is_learner: standing.member.is_learner,
        is_healthy: standing.fault.is_none(),
        is_down: match answer {
            _ if standing.has(FaultKind::OutOfReach) => false,
            Some((_, answer)) => answer.read.as_ref().is_err_and(|error| !error.is_denial()),
            None => !standing.member.has_started(),
        },
        url: serving.and_then(|(address, _)| address.parse().ok()),
    }
}
