//! The member list, and what a member's entry says.

use base::text::truncate;
use url::Url;

use super::error::EtcdError;
use super::grpc::Member;

/// Far above the largest sensible cluster.
pub(super) const MAX_MEMBERS: usize = 64;
/// Each of a member's client URLs is asked at each poll.
pub const MAX_URLS: usize = 8;

/// A URL as members are told apart by, and as reports show it.
pub fn address(url: &Url) -> String {
    url.origin().ascii_serialization()
}

/// The number of votes that a cluster of this many voters needs.
pub fn quorum(voters: usize) -> usize {
    voters / 2 + 1
}

/// The members, as one member lists them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MemberList {
    pub cluster: u64,
    /// The member that answered. A grpc-proxy gives 0.
    pub member: u64,
    /// 0 where the API does not tell.
    pub term: u64,
    pub members: Vec<Member>,
}

impl MemberList {
    /// Voters include members that were added and never started.
    pub fn voters(&self) -> Vec<u64> {
        let mut voters: Vec<_> = self
            .members
            .iter()
            .filter(|member| !member.is_learner)
            .map(|member| member.id)
            .collect();
        voters.sort_unstable();
        voters
    }

    /// Whether a member has this id.
    pub fn contains(&self, id: u64) -> bool {
        self.members.iter().any(|member| member.id == id)
    }

    /// Refuses a list that is too long to poll.
    pub(super) fn within_limits(self) -> Result<MemberList, EtcdError> {
        if self.members.len() > MAX_MEMBERS {
            Err(EtcdError::TooManyMembers)
        } else if self.members.iter().any(|m| m.client_urls.len() > MAX_URLS) {
            Err(EtcdError::TooManyUrls)
        } else {
            Ok(self)
        }
    }

    /// Whether both are of one cluster. A member that was forced into a new one keeps the id.
    pub fn is_same_cluster(&self, other: &MemberList) -> bool {
        self.cluster == other.cluster && self.voters() == other.voters()
    }
}

impl Member {
    /// Its role, as reports name it.
    pub fn role(&self) -> &'static str {
        if self.is_learner { "learner" } else { "voter" }
    }

    /// Those of these URLs that speak HTTP. etcd also listens on Unix sockets.
    pub fn urls(urls: &[String]) -> impl Iterator<Item = Url> {
        urls.iter()
            .filter_map(|url| Url::parse(url).ok())
            .filter(|url| matches!(url.scheme(), "http" | "https"))
    }

    /// The [`address`] of each of its client URLs.
    pub fn addresses(&self) -> impl Iterator<Item = String> {
        Member::urls(&self.client_urls).map(|url| address(&url))
    }

    /// Whether it has published its client URLs. Unlike its name, an initial member gets those only by running.
    pub fn has_published(&self) -> bool {
        !self.client_urls.is_empty()
    }

    /// Whether etcd counts it as started, which only means that it has a name.
    pub fn has_started(&self) -> bool {
        !self.name.is_empty()
    }

    /// Whether `wanted` is its name, or its id in hex.
    pub fn has_name_or_id(&self, wanted: &str) -> bool {
        self.name == wanted
            || (wanted.len() >= 8
                && u64::from_str_radix(wanted.trim_start_matches("0x"), 16) == Ok(self.id))
    }

    /// Its name and id, for a message.
    pub fn label(&self) -> String {
        if self.has_started() {
            format!("{} ({:x})", truncate(&self.name, 80), self.id)
        } else {
            format!("{:x}", self.id)
        }
    }
}
