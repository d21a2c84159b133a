//! The evidence on one question: does etcd's quorum need this host's member?

use serde::{Deserialize, Serialize};

/// What this member said when it answered. `run` stores it, so it holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberAnswer {
    /// The client URL at which it answered.
    pub endpoint: String,
    /// The cluster's id and the member's, in hex.
    pub cluster_id: String,
    pub member_id: String,
    /// The client URLs of the other members.
    pub peers: Vec<String>,
    /// Why quorum needs this member, if it does.
    pub needed: Option<String>,
}

/// What was learnt by asking etcd whether it can do without this member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum QuorumAnswer {
    /// Quorum could do without this member, but not also without the holder of the lock; or the data
    /// on this host may be the last copy. Holds the reason.
    MustStay(String),
    /// This member answered.
    Own(MemberAnswer),
    /// This member did not answer, or is a learner, so the answer comes from the cluster. `needed`
    /// says why quorum needs the member, if it does.
    Cluster { needed: Option<String> },
    /// A member runs on this host, and nothing shows whether quorum needs it. Holds the cause.
    CannotTell(String),
    /// No member runs on this host, and no peer knows of one.
    NoMember,
}
