//! The stream in which a member sends its database.

use bytes::{Buf, Bytes};
use host::http::StreamedReply;
use prost::Message;

use super::error::EtcdError;

/// gRPC's usual limit. etcd sends 32 KiB at a time.
const MAX_MESSAGE_BYTES: usize = 4 * 1024 * 1024;
/// The SHA-256 that follows the database.
pub const HASH_BYTES: usize = 32;

#[derive(Message)]
#[prost(skip_debug)]
struct SnapshotResponse {
    #[prost(uint64, tag = "2")]
    remaining_bytes: u64,
    #[prost(bytes = "bytes", tag = "3")]
    blob: Bytes,
}

/// The pieces of a snapshot file: the database, and then its hash.
pub struct SnapshotStream {
    reply: StreamedReply,
    /// What has come and is not yet part of a message.
    unread: Bytes,
    received: u64,
    /// The size of the file, which the first message tells.
    total: Option<u64>,
}

impl SnapshotStream {
    pub(super) fn new(reply: StreamedReply) -> SnapshotStream {
        SnapshotStream {
            reply,
            unread: Bytes::new(),
            received: 0,
            total: None,
        }
    }

    /// How many bytes have come, and how many the file has.
    pub fn progress(&self) -> (u64, u64) {
        (self.received, self.total.unwrap_or_default())
    }

    /// The next piece. `None` only once etcd has sent all that it announced, and reported success.
    pub async fn next(&mut self) -> Result<Option<Bytes>, EtcdError> {
        let malformed = || EtcdError::Unavailable("sent a malformed gRPC reply".into());
        let Some(prefix) = self.read_exactly(5).await? else {
            return self.end().map(|()| None);
        };
        let length = match prefix[..] {
            [0, a, b, c, d] => u32::from_be_bytes([a, b, c, d]) as usize,
            _ => return Err(malformed()),
        };
        if !(1..=MAX_MESSAGE_BYTES).contains(&length) {
            return Err(malformed());
        }
        let Some(message) = self.read_exactly(length).await? else {
            return self.end().and(Err(malformed()));
        };
        let message = SnapshotResponse::decode(Bytes::from(message)).map_err(|_| malformed())?;
        self.received += message.blob.len() as u64;
        let announced = (self.received + HASH_BYTES as u64).saturating_add(message.remaining_bytes);
        if self.received > *self.total.get_or_insert(announced) {
            return Err(EtcdError::Unavailable("sent more than it announced".into()));
        }
        Ok(Some(message.blob))
    }

    /// `None` if the reply ends first.
    async fn read_exactly(&mut self, length: usize) -> Result<Option<Vec<u8>>, EtcdError> {
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            if !self.unread.has_remaining() {
                match self.reply.next().await? {
                    Some(piece) => self.unread = piece,
                    None => return Ok(None),
                }
            }
            let wanted = self.unread.len().min(length - bytes.len());
            bytes.extend_from_slice(&self.unread.split_to(wanted));
        }
        Ok(Some(bytes))
    }

    fn end(&self) -> Result<(), EtcdError> {
        let header = |name| self.reply.headers.get(name)?.to_str().ok();
        match header("grpc-status") {
            Some("0") if self.total == Some(self.received) => Ok(()),
            Some(code) if code != "0" => Err(EtcdError::from_grpc(
                code,
                header("grpc-message").unwrap_or_default(),
            )),
            _ => Err(EtcdError::Unavailable("ended the stream early".into())),
        }
    }
}
