//! What etcd's own files say: which member they belong to, and whether they can be read at all.
//! Every call may block.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use prost::Message;
use serde::Deserialize;

use crate::client::grpc::Member;

/// The database is searched in pieces of this size, which is a multiple of its page size.
const CHUNK_BYTES: u64 = 4 * 1024 * 1024;
/// The start of a log file holds a checksum record and then the metadata record.
const LOG_HEADER_BYTES: u64 = 256;
const METADATA_RECORD: i64 = 1;
/// In the first page of a bbolt database, after the page's header.
const DATABASE_MAGIC: [u8; 4] = 0xED0C_DAED_u32.to_le_bytes();

#[derive(Message)]
struct LogRecord {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(bytes = "vec", tag = "3")]
    data: Vec<u8>,
}

#[derive(Message)]
struct LogMetadata {
    #[prost(uint64, tag = "1")]
    member_id: u64,
}

/// A member, as the database stores it.
#[derive(Deserialize)]
struct StoredMember {
    name: String,
    #[serde(rename = "peerURLs")]
    peer_urls: Vec<String>,
    #[serde(rename = "clientURLs")]
    client_urls: Vec<String>,
    #[serde(rename = "isLearner", default)]
    is_learner: bool,
}

fn read_piece(file: &mut File, limit: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes).filter(|bytes| !bytes.is_empty())
}

fn newest_log(member_directory: &Path) -> Option<PathBuf> {
    let paths = fs::read_dir(member_directory.join("wal"))
        .ok()?
        .flatten()
        .map(|entry| entry.path());
    paths
        .filter(|path| path.extension().is_some_and(|ending| ending == "wal"))
        .max()
}

/// Each record follows eight bytes, of which seven give its length, and is padded to a multiple of eight.
fn member_id(log_header: &[u8]) -> Option<u64> {
    let mut rest = log_header;
    loop {
        let (frame, body) = rest.split_first_chunk()?;
        let length = usize::try_from(u64::from_le_bytes(*frame) & (u64::MAX >> 8)).ok()?;
        let record = LogRecord::decode(body.get(..length)?).ok()?;
        if record.kind == METADATA_RECORD {
            return Some(LogMetadata::decode(&*record.data).ok()?.member_id);
        }
        rest = body.get(length.next_multiple_of(8)..)?;
    }
}

/// The member that the data in this `member` directory belongs to. The log gives its id, and the
/// database holds each member as JSON that starts with the id.
pub fn owner(member_directory: &Path) -> Option<Member> {
    let id = member_id(&read_piece(
        &mut File::open(newest_log(member_directory)?).ok()?,
        LOG_HEADER_BYTES,
    )?)?;
    let start = format!("{{\"id\":{id},");
    let mut database = File::open(member_directory.join("snap/db")).ok()?;
    let mut found = None;
    // Free pages may hold earlier versions. A member that has been a voter stays one.
    while found
        .as_ref()
        .is_none_or(|member: &StoredMember| member.is_learner)
        && let Some(chunk) = read_piece(&mut database, CHUNK_BYTES)
    {
        let parse = |at| {
            StoredMember::deserialize(&mut serde_json::Deserializer::from_slice(chunk.get(at..)?))
                .ok()
        };
        let versions = memchr::memmem::find_iter(&chunk, &start).filter_map(parse);
        found = versions.chain(found).min_by_key(|member| member.is_learner);
    }
    found.map(
        |StoredMember {
             name,
             peer_urls,
             client_urls,
             is_learner,
         }| Member {
            id,
            name,
            peer_urls,
            client_urls,
            is_learner,
        },
    )
}

/// The log or the database, if it does not start as such a file must.
pub fn damaged_file(member_directory: &Path) -> Option<PathBuf> {
    let start = |path: &Path| read_piece(&mut File::open(path).ok()?, LOG_HEADER_BYTES);
    let log = newest_log(member_directory)
        .filter(|log| start(log).is_some_and(|header| member_id(&header).is_none()));
    let database = member_directory.join("snap/db");
    let is_damaged = start(&database).is_some_and(|page| page.get(16..20) != Some(&DATABASE_MAGIC));
    log.or(is_damaged.then_some(database))
}
