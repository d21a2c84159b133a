use std::time::Duration;

use aws::history::Timestamp;

use crate::records::{
    RecordedMember, SnapshotOrigin, SnapshotReason, SnapshotRecord, StoredSnapshot,
};
use crate::rules::snapshot::*;

const HOUR: i64 = 60;
const DAY: i64 = 24 * HOUR;
/// Midnight.
const NOW: i64 = 20_000 * DAY;

fn at(minute: i64) -> Timestamp {
    Timestamp::from_secs(minute * 60)
}

fn member(id: &str) -> RecordedMember {
    RecordedMember {
        id: id.into(),
        name: id.into(),
        peer_urls: Vec::new(),
        is_learner: false,
    }
}

/// Later snapshots have higher revisions.
fn origin(minute: i64) -> SnapshotOrigin {
    SnapshotOrigin {
        time: at(minute),
        cluster_id: "c".into(),
        member: "a".into(),
        revision: minute,
        index: 0,
        linearizable: true,
        members: vec![member("a"), member("b")],
    }
}

fn taken(minute: i64, change: impl FnOnce(&mut StoredSnapshot)) -> StoredSnapshot {
    let mut snapshot = StoredSnapshot {
        stem: (NOW - minute).to_string(),
        record: SnapshotRecord {
            generation: 1,
            reason: SnapshotReason::Scheduled,
            origin: origin(minute),
            emptied: None,
            sha256: None,
            bytes: Some(1),
            host_lock: None,
        },
        modified: at(minute),
        bytes: Some(1),
    };
    change(&mut snapshot);
    snapshot
}

fn aged(minutes: i64) -> StoredSnapshot {
    taken(NOW - minutes, |_| {})
}

fn without_quorum(minutes: i64) -> StoredSnapshot {
    taken(NOW - minutes, |snapshot| {
        snapshot.record.origin.linearizable = false;
        snapshot.record.origin.revision = 1;
    })
}

fn uploading(minutes: i64, silent_for: i64) -> StoredSnapshot {
    taken(NOW - minutes, |snapshot| {
        snapshot.bytes = None;
        snapshot.modified = at(NOW - silent_for);
    })
}

/// By their ages in minutes.
fn expired_now(snapshots: &[StoredSnapshot]) -> Vec<i64> {
    let expired = expired(snapshots, &[], at(NOW)).into_iter();
    expired.map(|one| one.stem.parse().unwrap()).collect()
}

#[test]
fn pruning_after_each_of_forty_days_of_snapshots_leaves_the_promised_ones() {
    let mut kept = Vec::new();
    for minute in (NOW - 40 * DAY + 10..=NOW).step_by(10) {
        kept.insert(0, taken(minute, |_| {}));
        let gone: Vec<_> = expired(&kept, &[], at(minute))
            .into_iter()
            .cloned()
            .collect();
        kept.retain(|snapshot| !gone.contains(snapshot));
    }
    let ages: Vec<i64> = kept.iter().map(|one| one.stem.parse().unwrap()).collect();
    let last_hour = (0..=6).map(|step| step * 10);
    let hourly = (1..48).map(|hours| hours * HOUR + 10);
    let daily = (2..30).map(|days| days * DAY + 10);
    assert_eq!(
        ages,
        last_hour.chain(hourly).chain(daily).collect::<Vec<_>>()
    );
}

#[test]
fn the_newest_three_and_each_generations_highest_revision_never_expire() {
    let of_generation_0 = |days: i64, revision| {
        taken(NOW - days * DAY, |snapshot| {
            snapshot.record.generation = 0;
            snapshot.record.origin.revision = revision;
        })
    };
    let mut snapshots = [41, 42, 43, 44].map(|days| aged(days * DAY)).to_vec();
    snapshots.extend([
        of_generation_0(50, 7),
        of_generation_0(51, 9),
        of_generation_0(52, 9),
    ]);
    assert_eq!(expired_now(&snapshots), [44 * DAY, 50 * DAY, 52 * DAY]);
}

#[test]
fn snapshots_without_quorum_and_unfinished_uploads_displace_no_good_one() {
    let mut snapshots = vec![uploading(1, 0), uploading(2, 0), uploading(3, 0)];
    snapshots.extend([4, 5, 6, 70].map(without_quorum));
    snapshots.extend([80, 90, 100, 110, 130].map(aged));
    snapshots.extend([without_quorum(200), uploading(50 * DAY, 0)]);
    assert_eq!(expired_now(&snapshots), [70, 110]);
}

#[test]
fn a_snapshot_is_due_unless_a_good_one_is_recent_or_under_way() {
    let is_due = |stored, linearizable, member: &str| {
        let origin = SnapshotOrigin {
            linearizable,
            member: member.into(),
            ..origin(NOW)
        };
        recent_enough(&[stored], &origin, Duration::from_secs(300), at(NOW)).is_none()
    };
    assert!(!is_due(aged(4), true, "b"));
    assert!(is_due(aged(5), true, "b"));
    assert!(!is_due(aged(-1), true, "b"));
    assert!(is_due(aged(-DAY), true, "b"));
    assert!(!is_due(uploading(20, 1), true, "b"));
    assert!(is_due(uploading(3, 2), true, "b"));
    assert!(is_due(without_quorum(1), true, "a"));
    assert!(is_due(without_quorum(1), false, "b"));
    assert!(!is_due(without_quorum(1), false, "a"));
}

#[test]
fn an_upload_is_dead_once_it_is_long_silent_or_its_lock_has_passed_to_us() {
    let is_dead = |mut stored: StoredSnapshot, theirs: Option<&str>, ours| {
        stored.record.host_lock = theirs.map(String::from);
        is_dead_upload(&stored, ours, at(NOW))
    };
    assert!(!is_dead(uploading(DAY, 30), None, None));
    assert!(is_dead(uploading(DAY, 31), None, None));
    assert!(!is_dead(uploading(0, 0), Some("x"), Some("y")));
    assert!(is_dead(uploading(0, 0), Some("x"), Some("x")));
    assert!(!is_dead(aged(DAY), Some("x"), Some("x")));
}

#[test]
fn a_lower_revision_shows_another_cluster_only_after_a_linearizable_read() {
    let is_refused = |revision, linearizable| {
        let origin = SnapshotOrigin {
            revision,
            linearizable,
            ..origin(NOW)
        };
        check_owner(None, &[aged(0)], &origin).is_err()
    };
    assert!(is_refused(NOW - 1, true));
    assert!(!is_refused(NOW, true));
    assert!(!is_refused(NOW - 1, false));
    assert!(!is_refused(0, true));
}

#[test]
fn snapshots_stay_final_for_an_hour_unless_a_member_joins() {
    let last = [taken(NOW, |snapshot| {
        snapshot.record.emptied = Some(at(NOW))
    })];
    assert_eq!(emptied(&last, &origin(NOW + 59)), Some(at(NOW)));
    assert_eq!(emptied(&last, &origin(NOW + 60)), None);
    let mut joined = origin(NOW + 1);
    joined.members.push(member("c"));
    assert_eq!(emptied(&last, &joined), None);

    assert!(has_final(&last, None, "a", at(NOW + 59)));
    assert!(has_final(&last, Some(0xb), "i-1", at(NOW)));
    assert!(!has_final(&last, Some(0xc), "i-1", at(NOW)));
    assert!(!has_final(&last, None, "a", at(NOW + 60)));
    assert!(!has_final(
        &[aged(-1), last[0].clone()],
        None,
        "a",
        at(NOW + 2)
    ));
}

#[test]
fn the_newest_snapshot_is_complete_had_quorum_and_is_not_from_the_future() {
    let snapshots = [aged(-16), uploading(1, 0), without_quorum(2), aged(3)];
    let found = newest(&snapshots, at(NOW)).map(|snapshot| &snapshot.stem);
    assert_eq!(found, Some(&aged(3).stem));
}

#[test]
fn a_file_of_the_wrong_size_is_not_recent_takes_no_place_and_is_not_deleted() {
    let truncated = |minutes| taken(NOW - minutes, |snapshot| snapshot.bytes = Some(0));
    let snapshots = [truncated(1), aged(20)];
    assert_eq!(newest(&snapshots, at(NOW)), Some(&aged(20)));
    let max_age = Duration::from_secs(600);
    assert_eq!(
        recent_enough(&snapshots, &origin(NOW), max_age, at(NOW)),
        None
    );

    let mut snapshots = [40, 41, 42, 43].map(|days| truncated(days * DAY)).to_vec();
    snapshots.extend([50, 51, 52, 53].map(|days| aged(days * DAY)));
    assert_eq!(expired_now(&snapshots), [53 * DAY]);
}
