//! etcd's gRPC messages and their framing. A unary call is one HTTP/2 POST, so no gRPC stack is needed.

use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub struct ResponseHeader {
    #[prost(uint64, tag = "1")]
    pub cluster_id: u64,
    #[prost(uint64, tag = "2")]
    pub member_id: u64,
    #[prost(int64, tag = "3")]
    pub revision: i64,
    #[prost(uint64, tag = "4")]
    pub raft_term: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct RangeRequest {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(bool, tag = "9")]
    pub count_only: bool,
}

/// Any reply, where only its header matters.
#[derive(Clone, PartialEq, Message)]
pub struct HeaderOnly {
    #[prost(message, optional, tag = "1")]
    pub header: Option<ResponseHeader>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Member {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    /// Empty, as the client URLs are, until the member has started once.
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, repeated, tag = "3")]
    pub peer_urls: Vec<String>,
    #[prost(string, repeated, tag = "4")]
    pub client_urls: Vec<String>,
    #[prost(bool, tag = "5")]
    pub is_learner: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct MemberListResponse {
    #[prost(message, optional, tag = "1")]
    pub header: Option<ResponseHeader>,
    #[prost(message, repeated, tag = "2")]
    pub members: Vec<Member>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Alarm {
    #[prost(uint64, tag = "1")]
    pub member_id: u64,
    #[prost(int32, tag = "2")]
    pub kind: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Alarms {
    #[prost(message, repeated, tag = "2")]
    pub alarms: Vec<Alarm>,
}

#[derive(Clone, PartialEq, Message)]
pub struct StatusResponse {
    #[prost(message, optional, tag = "1")]
    pub header: Option<ResponseHeader>,
    #[prost(string, tag = "2")]
    pub version: String,
    #[prost(int64, tag = "3")]
    pub db_size: i64,
    /// 0 while the member knows of none.
    #[prost(uint64, tag = "4")]
    pub leader: u64,
    /// Of the last entry that the member knows to be committed.
    #[prost(uint64, tag = "5")]
    pub raft_index: u64,
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct AuthenticateRequest {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub password: String,
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Authenticated {
    #[prost(string, tag = "2")]
    pub token: String,
}

/// The `target` of a comparison that looks at the revision of the key's last change.
pub(super) const MOD_REVISION: i32 = 2;

#[derive(Clone, PartialEq, Message)]
pub struct KeyValue {
    /// The revision of its last change.
    #[prost(int64, tag = "3")]
    pub revision: i64,
    #[prost(bytes = "vec", tag = "5")]
    pub value: Vec<u8>,
}

/// A request to read or to delete one key.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Key {
    #[prost(string, tag = "1")]
    pub key: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Entries {
    #[prost(message, repeated, tag = "2")]
    pub entries: Vec<KeyValue>,
}

/// Holds if the target is equal, which is the default of the `result` field.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Compare {
    #[prost(int32, tag = "2")]
    pub target: i32,
    #[prost(string, tag = "3")]
    pub key: String,
    #[prost(int64, optional, tag = "6")]
    pub mod_revision: Option<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Put {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(bytes = "vec", tag = "2")]
    pub value: Vec<u8>,
}

/// Exactly one of the two is set.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Operation {
    #[prost(message, optional, tag = "2")]
    pub put: Option<Put>,
    #[prost(message, optional, tag = "3")]
    pub delete: Option<Key>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Transaction {
    #[prost(message, repeated, tag = "1")]
    pub compare: Vec<Compare>,
    #[prost(message, repeated, tag = "2")]
    pub success: Vec<Operation>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct TransactionReply {
    #[prost(message, optional, tag = "1")]
    pub header: Option<ResponseHeader>,
    #[prost(bool, tag = "2")]
    pub succeeded: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct NewMember {
    #[prost(string, repeated, tag = "1")]
    pub peer_urls: Vec<String>,
    #[prost(bool, tag = "2")]
    pub is_learner: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct MemberId {
    #[prost(uint64, tag = "1")]
    pub id: u64,
}

impl ResponseHeader {
    /// The store's revision, unless the API leaves it out.
    pub fn known_revision(&self) -> Option<i64> {
        (self.revision > 0).then_some(self.revision)
    }
}

impl StatusResponse {
    /// The store's revision, unless the API leaves it out.
    pub fn revision(&self) -> Option<i64> {
        self.header.as_ref()?.known_revision()
    }
}

impl Alarm {
    pub const NOSPACE: i32 = 1;
    pub const CORRUPT: i32 = 2;

    /// The name that etcd gives this kind of alarm.
    pub fn name(&self) -> &'static str {
        match self.kind {
            Alarm::NOSPACE => "NOSPACE",
            Alarm::CORRUPT => "CORRUPT",
            _ => "unknown",
        }
    }
}

/// A flag byte, the length, the message.
pub fn frame(message: &impl Message) -> Vec<u8> {
    let payload = message.encode_to_vec();
    [&[0][..], &(payload.len() as u32).to_be_bytes(), &payload].concat()
}

/// The one uncompressed message of a unary reply.
pub fn unframe<M: Message + Default>(body: &[u8]) -> Option<M> {
    let ([0, length @ ..], payload) = body.split_first_chunk::<5>()? else {
        return None;
    };
    (u32::from_be_bytes(*length) as usize == payload.len()).then(|| M::decode(payload).ok())?
}
