//! Which members reach each other, and why a member does not answer.
//!
//! A member that a peer is connected to only "cannot be reached from here", unless the leader says
//! otherwise. Two ports that refuse mean "down" only if this host runs a member, or the cluster has
//! lost that member too.

use std::time::Duration;

use super::health::ClusterHealth;
use crate::spec::Level;
use crate::view::{PeerLinks, PortState};

/// What the evidence says of a member that does not answer at its client URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reachability {
    /// Its client port accepts connections, as that of a frozen member does.
    Hung,
    /// It runs, by its peer port or by the word of this other member.
    Running {
        reporter: Option<u64>,
        /// Nothing suggests that it has lost its peers.
        is_connected: bool,
    },
    /// Its host says that nothing listens.
    Down,
    /// The cluster has lost it, and so have we.
    DownOrCutOff,
    Unclear,
}

impl PeerLinks {
    /// Whether two members are connected, by each source that can tell.
    fn opinions(&self, one: u64, other: u64) -> impl Iterator<Item = bool> {
        let by_metrics = |from, to| Some(self.connected.get(&from)?.contains(&to));
        let by_this_host = |from, to| match self.peer_ports.get(&to) {
            Some(port) if self.host == Some(from) => Some(*port == PortState::Open),
            _ => None,
        };
        [(one, other), (other, one)]
            .map(|(from, to)| [by_metrics(from, to), by_this_host(from, to)])
            .into_iter()
            .flatten()
            .flatten()
    }

    /// Whether any source says that two members are not connected.
    pub fn is_in_doubt(&self, one: u64, other: u64) -> bool {
        self.opinions(one, other).any(|is_up| !is_up)
    }

    /// Whether two members cannot reach each other.
    ///
    /// This goes by the majority of the sources, since etcd's gauge can stay wrong in either direction. But
    /// where packets are dropped, etcd 3.5 notices nothing for minutes, so this host's word is final.
    pub fn is_broken(&self, one: u64, other: u64) -> bool {
        let is_dropped = |from, to| {
            self.host == Some(from) && self.peer_ports.get(&to) == Some(&PortState::Silent)
        };
        let is_own_port_closed =
            |id| self.host == Some(id) && self.peer_ports.get(&id) == Some(&PortState::Refused);
        if is_dropped(one, other)
            || is_dropped(other, one)
            || is_own_port_closed(one)
            || is_own_port_closed(other)
        {
            return true;
        }
        let votes = self.opinions(one, other);
        votes.map(|is_up| if is_up { 1 } else { -1 }).sum::<i32>() < 0
    }

    /// Whether the counts of heartbeats point to the link between these two followers.
    ///
    /// A cut in one direction shows at one end only, and then any of that member's links may be the one.
    /// Two members that miss a peer most likely miss each other. That is assumed only if the cluster
    /// `has_votes_to_spare`, so that it would also elect a leader if each had lost another link.
    pub fn lacks_heartbeats(&self, one: u64, other: u64, has_votes_to_spare: bool) -> bool {
        let misses = |id| self.missing_heartbeats.contains(&id);
        if has_votes_to_spare && self.missing_heartbeats.len() > 1 {
            misses(one) && misses(other)
        } else {
            misses(one) || misses(other)
        }
    }

    /// Explains a member that does not answer at its client URL.
    pub fn reachability(&self, member: u64, leader: Option<u64>, quorum: usize) -> Reachability {
        let (client, peer) = (self.client_ports.get(&member), self.peer_ports.get(&member));
        let others = self.connected.iter().filter(|(id, _)| **id != member);
        let (have_it, lost_it): (Vec<_>, Vec<_>) =
            others.partition(|(_, peers)| peers.contains(&member));
        let reporter = have_it.first().map(|(id, _)| **id);
        // The leader's word outweighs a follower's: a member that joined late goes on counting a
        // connection to the leader of that time.
        let leader_lost_it = lost_it.iter().any(|(id, _)| Some(**id) == leader);
        let cluster_lost_it = leader_lost_it || lost_it.len() >= quorum;
        let is_peer_open = peer == Some(&PortState::Open);
        let is_refused = [client, peer] == [Some(&PortState::Refused); 2];
        if client == Some(&PortState::Open) {
            Reachability::Hung
        } else if is_peer_open || (reporter.is_some() && !leader_lost_it) {
            Reachability::Running {
                reporter: if is_peer_open { None } else { reporter },
                // A member's host reaches the peer port of each live member, whatever a gauge says.
                is_connected: lost_it.is_empty() && (is_peer_open || self.host.is_none()),
            }
        } else if is_refused && (cluster_lost_it || self.host.is_some()) {
            Reachability::Down
        } else if cluster_lost_it {
            Reachability::DownOrCutOff
        } else {
            Reachability::Unclear
        }
    }
}

/// etcd sends a heartbeat on each of a link's two streams this often, whatever its settings are.
const HEARTBEAT_PERIOD: Duration = Duration::from_nanos(5_000_000_000 / 3);
/// The shortest time over which a count of heartbeats tells that one of so many `peers` is missing,
/// even if each of the others has fitted in one heartbeat more. It ends well within a poll's time limit.
pub fn heartbeat_window(peers: usize) -> Duration {
    HEARTBEAT_PERIOD.mul_f64(peers.clamp(2, 4) as f64 + 0.1)
}

/// Whether a member that has `received` so many heartbeats `over` this time has missed one of its
/// `peers`. etcd 3.5 counts a connection as active for minutes after its packets have begun to vanish.
pub fn misses_a_peer(received: u64, peers: u64, over: Duration) -> bool {
    // Each stream sends this many, or one more.
    let each = (over.div_duration_f64(HEARTBEAT_PERIOD) + 0.1) as u64;
    received + 1 < 2 * peers * each && received <= 2 * peers.saturating_sub(1) * (each + 1)
}

/// Whether a yes rests on a link between two followers, neither of which is on this host. The reads
/// prove only the leader's links, and this host can try only its own.
pub fn rests_on_untested_link(
    level: Level,
    cluster: &ClusterHealth<'_>,
    host: Option<u64>,
) -> bool {
    let is_leader = |id| cluster.leader.is_none_or(|leader| leader == id);
    cluster.healthy() >= 3
        && match level {
            Level::Quorum | Level::Member => false,
            Level::Spare | Level::All => host.is_none_or(is_leader),
            Level::MayStop | Level::MayRemove => {
                cluster.this.is_some_and(|this| is_leader(this.id))
            }
        }
}
