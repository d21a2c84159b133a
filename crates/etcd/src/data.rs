//! What etcd's own files say: which member they belong to, and whether they can be read at all.
//! Every call may block.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use host::blocking::with_path;
use prost::Message;
use serde::Deserialize;

use crate::client::grpc::Member;
use crate::spec::JOIN_RECORD;
use crate::view::JoinRecord;

/// The database is searched in pieces of this size, which is a multiple of its page size.
const CHUNK_BYTES: u64 = 4 * 1024 * 1024;
/// The start of a log file holds a checksum record and then the metadata record.
const LOG_HEADER_BYTES: u64 = 256;
const MAX_OBJECT_BYTES: usize = 4096;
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
    #[prost(uint64, tag = "2")]
    cluster_id: u64,
}

/// A member, as etcd stores it. Before 3.6, its name and client URLs may be stored apart from the rest.
#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredMember {
    name: String,
    #[serde(rename = "peerURLs")]
    peer_urls: Vec<String>,
    #[serde(rename = "clientURLs")]
    client_urls: Vec<String>,
    #[serde(rename = "isLearner")]
    is_learner: bool,
}

fn read_piece(file: &mut File, limit: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes).filter(|bytes| !bytes.is_empty())
}

/// The files in a directory that have this ending, newest first.
fn files(directory: &Path, ending: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let mut paths: Vec<_> = paths
        .filter(|path| path.extension().is_some_and(|own| own == ending))
        .collect();
    paths.sort_by(|one, other| other.cmp(one));
    paths
}

fn start_of(path: &Path) -> Option<Vec<u8>> {
    read_piece(&mut File::open(path).ok()?, LOG_HEADER_BYTES)
}

/// The first JSON object that begins at or soon after each place where the file has this `marker`.
fn objects_at(path: &Path, marker: String) -> impl Iterator<Item = StoredMember> + use<> {
    let mut file = File::open(path).ok();
    std::iter::from_fn(move || read_piece(file.as_mut()?, CHUNK_BYTES)).flat_map(move |chunk| {
        let parse = |at| {
            let text = chunk
                .iter()
                .skip(at)
                .take(MAX_OBJECT_BYTES)
                .skip_while(|byte| **byte != b'{');
            // In a snapshot file the object is itself a JSON string.
            let text: Vec<_> = text.copied().filter(|byte| *byte != b'\\').collect();
            StoredMember::deserialize(&mut serde_json::Deserializer::from_slice(&text)).ok()
        };
        memchr::memmem::find_iter(&chunk, &marker)
            .filter_map(parse)
            .collect::<Vec<_>>()
    })
}

/// Each record follows eight bytes, of which seven give its length, and is padded to a multiple of eight.
fn metadata_in_log(log_header: &[u8]) -> Option<LogMetadata> {
    let mut rest = log_header;
    loop {
        let (frame, body) = rest.split_first_chunk()?;
        let length = usize::try_from(u64::from_le_bytes(*frame) & (u64::MAX >> 8)).ok()?;
        let record = LogRecord::decode(body.get(..length)?).ok()?;
        if record.kind == METADATA_RECORD {
            return LogMetadata::decode(&*record.data).ok();
        }
        rest = body.get(length.next_multiple_of(8)..)?;
    }
}

fn metadata(member_directory: &Path) -> Option<LogMetadata> {
    metadata_in_log(&start_of(
        files(&member_directory.join("wal"), "wal").first()?,
    )?)
}

/// The id of the cluster that the data in this `member` directory belongs to, in hex.
pub fn cluster_id(member_directory: &Path) -> Option<String> {
    Some(format!("{:x}", metadata(member_directory)?.cluster_id))
}

/// A number that changes whenever the database is written.
pub fn database_version(member_directory: &Path) -> Option<u64> {
    let written = member_directory
        .join("snap/db")
        .metadata()
        .ok()?
        .modified()
        .ok()?;
    written
        .duration_since(UNIX_EPOCH)
        .ok()?
        .as_nanos()
        .try_into()
        .ok()
}

/// Whether the data may hold acknowledged writes: it is a voter's that has had quorum, or was put
/// here by someone other than `join`, whose record would be in `state_dir`. Data that cannot be
/// read may. Unlike the other calls here, this one does not block.
pub async fn may_hold_writes(data_dir: &Path, state_dir: &Path) -> bool {
    let state_dir = state_dir.to_owned();
    let read = move |member: &Path| Ok(holds_writes(member, &state_dir));
    with_path(&data_dir.join("member"), read)
        .await
        .unwrap_or(true)
}

fn holds_writes(member_directory: &Path, state_dir: &Path) -> bool {
    let record = fs::read(state_dir.join(JOIN_RECORD)).unwrap_or_default();
    let record = base::versioned::decode::<JoinRecord>(&record).ok();
    member_directory.join("snap/db").is_file()
        && record.is_none_or(|record| {
            record.is_voter
                || !record.has_environment()
                || owner(member_directory).is_some_and(|member| !member.is_learner)
        })
}

/// The id of the member that the data belongs to.
pub fn member_id(member_directory: &Path) -> Option<u64> {
    Some(metadata(member_directory)?.member_id)
}

/// That member. The database holds its peer URLs. Its name and client URLs are there too, or else in
/// the log entry that published them, or in a snapshot of the log.
pub fn owner(member_directory: &Path) -> Option<Member> {
    let id = member_id(member_directory)?;
    let snapshots = member_directory.join("snap");
    // Free pages may hold earlier versions. A member that has been a voter stays one.
    let versions = objects_at(&snapshots.join("db"), format!("{{\"id\":{id},"));
    let stored =
        versions.min_by_key(|member| (member.is_learner, member.client_urls.is_empty()))?;
    let paths = files(&snapshots, "snap")
        .into_iter()
        .chain(files(&member_directory.join("wal"), "wal"));
    let attributes =
        paths.flat_map(|path| objects_at(&path, format!("/0/members/{id:x}/attributes")));
    let (peer_urls, is_learner) = (stored.peer_urls.clone(), stored.is_learner);
    let StoredMember {
        name, client_urls, ..
    } = [stored]
        .into_iter()
        .chain(attributes)
        .find(|member| !member.client_urls.is_empty())?;
    Some(Member {
        id,
        name,
        peer_urls,
        client_urls,
        is_learner,
    })
}

/// The newest log or the database, if it does not start as such a file must.
pub fn damaged_file(member_directory: &Path) -> Option<PathBuf> {
    let log = files(&member_directory.join("wal"), "wal")
        .into_iter()
        .next();
    let log = log.filter(|log| File::open(log).is_ok() && member_id(member_directory).is_none());
    let database = member_directory.join("snap/db");
    let is_damaged =
        start_of(&database).is_some_and(|page| page.get(16..20) != Some(&DATABASE_MAGIC));
    log.or(is_damaged.then_some(database))
}
