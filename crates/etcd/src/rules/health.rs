//! Which members are healthy, which one is this host's, and whether quorum needs it.

use base::MemberRow;
use base::text::count;

use crate::client::grpc::{Alarm, Member};
use crate::client::{MemberList, quorum};
use crate::view::{ClusterView, EndpointAnswer};

use super::member::member_status;
pub use super::member::{FaultKind, MemberFault, MemberStatus, fault};

/// The members and their health, by one poll.
pub struct ClusterHealth<'a> {
    /// The list that the other answers are compared with.
    pub list: &'a MemberList,
    pub statuses: Vec<MemberStatus<'a>>,
    /// This host's member, or the one that `--etcd-member` names.
    pub this: Option<&'a Member>,
    pub leader: Option<u64>,
    /// A member has served a linearizable read, which proves a quorum whoever else can be reached.
    pub has_quorum: bool,
    /// The pairs of healthy voters that cannot reach each other.
    pub broken_links: Vec<[&'a Member; 2]>,
}

impl<'a> ClusterHealth<'a> {
    /// `None` if no endpoint listed the members. `wanted` is `--etcd-member`.
    pub fn assess(wanted: Option<&str>, view: &'a ClusterView) -> Option<ClusterHealth<'a>> {
        let list = reference_list(view)?;
        let own_list = view
            .local
            .as_ref()
            .and_then(|local| view.answers.get(local)?.list.as_ref().ok());
        let is_this = |member: &&Member| match (wanted, own_list) {
            (Some(wanted), _) => member.has_name_or_id(wanted),
            _ if view.proxied => false,
            (None, Some(own)) => own.member == member.id,
            (None, None) => view.members_here.contains(&member.id),
        };
        let mut candidates = list.members.iter().filter(is_this);
        let this = match (candidates.next(), candidates.next()) {
            (Some(only), None) => Some(only),
            _ => None,
        };
        let serving = || {
            view.answers.values().filter(|answer| {
                answer.read.is_ok()
                    && answer
                        .list
                        .as_ref()
                        .is_ok_and(|other| list.is_same_cluster(other))
            })
        };
        let leader = serving()
            .filter_map(|answer| Some(answer.known_status()?.leader))
            .find(|leader| *leader != 0);
        let needed = quorum(list.voters().len());
        let explained = |member: &'a Member| {
            let mut status = member_status(member, list, view);
            if status.has(FaultKind::Silent) {
                let reach = view.links.reachability(member.id, leader, needed);
                status.fault = status
                    .fault
                    .map(|fault| fault.with_reachability(reach, member, list));
            }
            status
        };
        let mut statuses: Vec<_> = list.members.iter().map(explained).collect();
        statuses.sort_by_key(|status| {
            (
                status.member.name.is_empty(),
                &status.member.name,
                status.member.id,
            )
        });
        let mut cluster = ClusterHealth {
            list,
            statuses,
            this,
            leader,
            has_quorum: serving().next().is_some(),
            broken_links: Vec::new(),
        };
        let has_votes_to_spare = cluster.healthy() > cluster.quorum() + 1;
        cluster.broken_links = cluster.healthy_pairs();
        cluster.broken_links.retain(|[one, other]| {
            let are_followers = leader.is_none_or(|leader| ![one.id, other.id].contains(&leader));
            view.links.is_broken(one.id, other.id)
                || (are_followers
                    && view
                        .links
                        .lacks_heartbeats(one.id, other.id, has_votes_to_spare))
        });
        Some(cluster)
    }

    /// The voters that have no fault.
    pub fn healthy_voters(&self) -> impl Iterator<Item = &'a Member> {
        self.voters()
            .filter(|status| status.is_healthy())
            .map(|status| status.member)
    }

    /// Each pair of healthy voters, once.
    pub fn healthy_pairs(&self) -> Vec<[&'a Member; 2]> {
        let with_later = |(position, one)| {
            let later = self.healthy_voters().skip(position + 1);
            later.map(move |other| [one, other])
        };
        self.healthy_voters()
            .enumerate()
            .flat_map(with_later)
            .collect()
    }

    /// The most votes that a healthy voter could gather if this member were gone. A leader has to
    /// reach its followers, but they need not reach each other.
    pub fn votes_without(&self, gone: &Member) -> usize {
        let rest = || self.healthy_voters().filter(|member| member.id != gone.id);
        let votes = |candidate: &Member| {
            let links = self
                .broken_links
                .iter()
                .map(|pair| pair.map(|member| member.id));
            let lost =
                links.filter(|pair| pair.contains(&candidate.id) && !pair.contains(&gone.id));
            rest().count() - lost.count()
        };
        rest().map(votes).max().unwrap_or_default()
    }

    /// A voter whose loss would leave enough healthy ones for quorum, but not connected to each other.
    pub fn single_point_of_failure(&self) -> Option<&'a Member> {
        if self.broken_links.is_empty() || self.healthy() <= self.quorum() {
            return None;
        }
        self.healthy_voters()
            .find(|voter| self.votes_without(voter) < self.quorum())
    }

    /// The broken links, in words.
    pub fn describe_broken_links(&self) -> impl Iterator<Item = String> {
        self.broken_links.iter().map(|[one, other]| {
            format!(
                "{} and {} cannot reach each other",
                one.label(),
                other.label()
            )
        })
    }

    /// How many more voters are sure to be dispensable. `None` without quorum.
    pub fn may_fail(&self) -> Option<usize> {
        match self.healthy().checked_sub(self.quorum()) {
            None => self.has_quorum.then_some(0),
            Some(spare) if self.broken_links.is_empty() => Some(spare),
            Some(spare) => Some(spare.min(usize::from(self.single_point_of_failure().is_none()))),
        }
    }

    /// Whether some voters that we could not confirm must be voting, since the cluster serves.
    pub fn is_undercounted(&self) -> bool {
        self.has_quorum && self.healthy() < self.quorum()
    }

    /// Every voter, including those that never started.
    pub fn voters(&self) -> impl Iterator<Item = &MemberStatus<'a>> {
        self.statuses
            .iter()
            .filter(|status| !status.member.is_learner)
    }

    /// Whether it is this host's member.
    pub fn is_this(&self, status: &MemberStatus<'_>) -> bool {
        self.this.is_some_and(|this| this.id == status.member.id)
    }

    /// Every voter but this member.
    pub fn other_voters(&self) -> impl Iterator<Item = &MemberStatus<'a>> {
        self.voters().filter(|status| !self.is_this(status))
    }

    /// The number of voters.
    pub fn size(&self) -> usize {
        self.voters().count()
    }

    /// The number of votes that the cluster needs.
    pub fn quorum(&self) -> usize {
        quorum(self.size())
    }

    /// The number of healthy voters.
    pub fn healthy(&self) -> usize {
        self.healthy_voters().count()
    }

    /// The number of healthy voters other than this member.
    pub fn healthy_others(&self) -> usize {
        self.other_voters()
            .filter(|status| status.is_healthy())
            .count()
    }

    /// The count of healthy voters, in words.
    pub fn summary(&self) -> String {
        let share = format!("{} of {}", self.healthy(), count(self.size(), "voter"));
        if self.is_undercounted() {
            format!("the cluster has quorum, with {share} confirmed healthy")
        } else {
            format!("{share} healthy, quorum {}", self.quorum())
        }
    }

    /// Why quorum needs this member, if it does. A lone member holds up no other's quorum, and may
    /// have created its cluster by mistake.
    pub fn why_needed(&self) -> Option<String> {
        let this = self.this.filter(|this| !this.is_learner)?;
        if self.size() < 2 || self.votes_without(this) >= self.quorum() {
            return None;
        }
        let fault = |peer: &MemberStatus<'_>| {
            Some(format!(
                "{} {}",
                peer.member.label(),
                peer.fault.as_ref()?.text
            ))
        };
        let mut parts = vec![format!(
            "etcd needs this member for quorum ({})",
            self.summary()
        )];
        parts.extend(self.other_voters().filter_map(fault));
        parts.extend(self.describe_broken_links());
        Some(parts.join("; "))
    }

    /// The ids of the members that serve reads.
    pub fn serving_ids(&self) -> Vec<u64> {
        let serving = self
            .statuses
            .iter()
            .filter(|s| s.serving_address().is_some());
        serving.map(|status| status.member.id).collect()
    }

    /// An address at which commands will work.
    pub fn live_address(&self) -> Option<&'a str> {
        let live = self.voters().filter(|status| status.is_healthy());
        live.min_by_key(|status| self.is_this(status))
            .and_then(|status| Some(status.answer?.0))
    }

    /// The alarms that the healthy voters list.
    pub fn alarms(&self) -> Vec<&'a Alarm> {
        let commits = self
            .voters()
            .filter(|status| status.is_healthy())
            .filter_map(|status| status.answer?.1.commit.as_ref());
        commits
            .flatten()
            .flat_map(|commit| &commit.alarms)
            .collect()
    }

    /// The table of members, for a report.
    pub fn rows(&self) -> Vec<MemberRow> {
        // At a URL that several advertise, another member may have answered.
        let reported = |status: &MemberStatus<'a>| {
            let reply = status.answer?.1.known_status()?;
            (reply.header.as_ref()?.member_id == status.member.id).then_some(reply)
        };
        let row = |status: &MemberStatus<'a>| MemberRow {
            name: status.member.name.clone(),
            id: format!("{:x}", status.member.id),
            role: status.member.role(),
            this_member: self.is_this(status),
            is_leader: self.leader.map(|leader| leader == status.member.id),
            version: reported(status).map(|reply| reply.version.clone()),
            db_bytes: reported(status).and_then(|reply| reply.db_size.try_into().ok()),
            healthy: status.is_healthy(),
            state: status
                .fault
                .as_ref()
                .map_or("healthy".into(), |fault| fault.text.clone()),
            read: status
                .answer
                .and_then(|(_, answer)| answer.read.as_ref().ok().copied()),
            commit: status.answer.and_then(|(_, answer)| answer.commit_time()),
        };
        self.statuses.iter().map(row).collect()
    }
}

/// The member list that the other answers are compared with.
///
/// Of the listed endpoints, one with quorum is preferred, and then the one with the most voters,
/// since a member that created a cluster of its own has quorum too. If none has quorum, a peer in
/// the same cluster that has it gives the list.
pub fn reference_list<'a>(view: &'a ClusterView) -> Option<&'a MemberList> {
    let rank = |(address, answer): (&String, &'a EndpointAnswer)| {
        let list = answer.list.as_ref().ok().filter(|list| list.member != 0)?;
        Some((
            (
                answer.read.is_ok(),
                list.voters().len(),
                view.local.as_ref() == Some(address),
                list.term,
            ),
            list,
        ))
    };
    let listed = view
        .answers
        .iter()
        .filter(|(asked, _)| view.former_peers.contains(*asked) || view.listed.contains(*asked));
    let ((has_quorum, ..), best) = listed.filter_map(rank).max_by_key(|(rank, _)| *rank)?;
    if has_quorum {
        return Some(best);
    }
    let peers = view
        .answers
        .iter()
        .filter_map(rank)
        .filter(|((has_quorum, ..), list)| *has_quorum && list.cluster == best.cluster);
    Some(
        peers
            .max_by_key(|(rank, _)| *rank)
            .map_or(best, |(_, list)| list),
    )
}
