//! What an instance's data is to the store while no cluster has quorum, and when it may be moved aside.

use std::time::Duration;

use super::join::has_record;
use crate::client::grpc::Member;
use crate::records::{RecordedMember, SurvivorSnapshot};
use crate::spec::JoinSpec;
use crate::view::{DiskState, GroupStatus, PeerInstance, StoreContents};

/// How long an instance is left to save a survivor's data, before another tries.
pub const MAX_SAVE_TIME: Duration = Duration::from_secs(15 * 60);

/// A member's data, by one poll.
#[derive(Clone, Debug, PartialEq)]
pub struct FoundData {
    /// In hex.
    pub cluster_id: Option<String>,
    pub members: Vec<RecordedMember>,
    /// How far its log is committed, if its client port serves.
    pub index: Option<u64>,
    /// It may hold acknowledged writes.
    pub is_worth_saving: bool,
}

/// An instance's data, if its etcd answers at either port.
pub fn data_of_peer(spec: &JoinSpec, seen: &GroupStatus, peer: &PeerInstance) -> Option<FoundData> {
    let answer = seen.view.answers.get(&spec.client_address(peer))?;
    let served = answer.list.as_ref().ok();
    let list = served.or(answer.peer_port_members.as_ref())?;
    // Until a new learner has heard from a leader, it lists itself as a voter. It has no log, so it
    // cannot stand for election.
    let is_initial = (seen.generation()).is_none_or(|it| it.initial_members.contains(&peer.id));
    let recorded = |member: &Member| RecordedMember {
        is_learner: member.is_learner
            || (member.name == peer.id && !member.has_published() && !is_initial),
        ..member.into()
    };
    let members: Vec<_> = list.members.iter().map(recorded).collect();
    let is_voter = members
        .iter()
        .any(|it| it.name == peer.id && !it.is_learner);
    Some(FoundData {
        cluster_id: Some(format!("{:x}", list.cluster)),
        members,
        index: served
            .and(answer.known_status())
            .map(|status| status.raft_index),
        is_worth_saving: served.is_some() || is_voter,
    })
}

/// This instance's data. `None` only if it has none, and has never been seen to vote.
pub fn own_data(
    spec: &JoinSpec,
    seen: &GroupStatus,
    own: &PeerInstance,
    disk: &DiskState,
) -> Option<FoundData> {
    let record = disk.record.as_ref().filter(|_| has_record(own, disk));
    let has_voted = record.is_some_and(|record| record.is_voter);
    let answered = data_of_peer(spec, seen, own)
        .filter(|found| disk.cluster_id.is_none() || found.cluster_id == disk.cluster_id);
    // An etcd that cannot reach its peers at its first start leaves an empty database, and no log.
    let has_log = disk.cluster_id.is_some() || disk.damaged_file.is_some();
    if answered.is_none() && !has_voted && !has_log && (record.is_some() || !disk.has_data) {
        return None;
    }
    let found = answered.unwrap_or(FoundData {
        cluster_id: disk.cluster_id.clone(),
        members: Vec::new(),
        index: None,
        is_worth_saving: false,
    });
    let awaits_first_quorum = record.is_some_and(|it| it.is_creating()) && found.index.is_none();
    Some(FoundData {
        is_worth_saving: has_voted || !awaits_first_quorum,
        ..found
    })
}

/// The snapshot that already holds what a survivor serves.
pub fn saved_as(
    store: &StoreContents,
    instance: &str,
    data: &FoundData,
) -> Option<SurvivorSnapshot> {
    let same = store.snapshots.iter().find(|snapshot| {
        let origin = &snapshot.record.origin;
        snapshot.is_complete()
            && !store.is_damaged(&snapshot.stem)
            && !origin.linearizable
            && origin.member == instance
            && Some(&origin.cluster_id) == data.cluster_id.as_ref()
            && Some(origin.index) == data.index
    });
    same.map(|snapshot| SurvivorSnapshot::Saved(snapshot.stem.clone()))
}

/// Whether the data on this disk belongs to a generation that has ended. A member that has quorum
/// all the same was forced to by a person, and is left alone.
pub fn has_ended(seen: &GroupStatus, disk: &DiskState) -> bool {
    let is_serving = |id: &String| {
        super::join::serving(&seen.view).any(|(_, _, list)| format!("{:x}", list.cluster) == *id)
    };
    let ids = seen.generation().zip(disk.cluster_id.as_ref());
    ids.is_some_and(|(latest, id)| latest.has_replaced(id) && !is_serving(id))
}
