use std::collections::BTreeSet;
use std::time::Duration;

use aws::history::Timestamp;

use crate::records::*;
use crate::rules::proof::obstacles;
use crate::rules::recovery::*;
use crate::spec::RecoveryPolicy::{self, Always, Never, Planned};
use crate::view::{InstanceStatus, PossibleVoter, RecoveryView, StoreContents};

const NOW: i64 = 10_000;

fn id(number: u8) -> String {
    format!("i-{number:08x}")
}

fn ids(numbers: &[u8]) -> BTreeSet<String> {
    numbers.iter().copied().map(id).collect()
}

fn voters(numbers: &[u8]) -> Vec<RecordedMember> {
    let voter = |number: &u8| RecordedMember {
        id: number.to_string(),
        name: id(*number),
        peer_urls: Vec::new(),
        is_learner: false,
    };
    numbers.iter().map(voter).collect()
}

/// The instances 1 to 3 were the cluster `c`, and are terminated. 9 waits, and holds no data.
fn lost() -> RecoveryView {
    let store = StoreContents {
        generation: Some(Generation::first(
            Some("c".into()),
            Timestamp::default(),
            None,
        )),
        ..StoreContents::default()
    };
    let view = RecoveryView {
        store,
        instances: Ok(Default::default()),
        now: Timestamp::from_secs(NOW),
    };
    let view = view.saved("old", 100, SnapshotReason::Scheduled, &[1, 2, 3]);
    view.dead(&[1, 2, 3]).reports(9, None)
}

impl RecoveryView {
    /// Later snapshots have higher revisions.
    fn saved(mut self, stem: &str, revision: i64, reason: SnapshotReason, list: &[u8]) -> Self {
        let origin = SnapshotOrigin {
            time: Timestamp::from_secs(revision),
            cluster_id: "c".into(),
            member: id(list[0]),
            revision,
            index: 0,
            linearizable: reason != SnapshotReason::Survivor,
            members: voters(list),
        };
        let snapshot = StoredSnapshot {
            stem: stem.into(),
            modified: origin.time,
            bytes: Some(1000),
            record: SnapshotRecord {
                generation: 1,
                reason,
                origin,
                emptied: None,
                sha256: None,
                bytes: Some(1000),
                host_lock: None,
            },
        };
        self.store.snapshots.insert(0, snapshot);
        self
    }

    fn with(mut self, number: u8, status: InstanceStatus) -> Self {
        let instance = PossibleVoter {
            status,
            state: Some("running".into()),
            address: None,
            launched: Some(Timestamp::from_secs(i64::from(number) * 50)),
            is_active: true,
        };
        self.instances
            .as_mut()
            .unwrap()
            .insert(id(number), instance);
        self
    }

    fn dead(self, numbers: &[u8]) -> Self {
        (numbers.iter()).fold(self, |view, it| view.with(*it, InstanceStatus::Terminated))
    }

    /// The instance runs, and reports now that it has this list, or no data.
    fn reports(self, number: u8, list: Option<&[u8]>) -> Self {
        let mut view = self.with(number, InstanceStatus::Exists(id(number)));
        let report = InstanceReport {
            instance: id(number),
            author: id(number),
            time: view.now,
            group: GroupLocation {
                name: "etcd".into(),
                region: "r".into(),
                account: None,
            },
            terminated: view.terminated(),
            data: list.map(|list| SurvivorData {
                cluster_id: Some("c".into()),
                members: voters(list),
                snapshot: SurvivorSnapshot::NotNeeded,
            }),
            restorer: Some(RestoreAbility {
                fault: None,
                can_raise_revision: true,
                free_bytes: u64::MAX,
            }),
            damaged: BTreeSet::new(),
        };
        view.store.reports.insert(id(number), report);
        view
    }

    fn report(mut self, number: u8, change: impl FnOnce(&mut InstanceReport)) -> Self {
        change(self.store.reports.get_mut(&id(number)).unwrap());
        self
    }

    fn blocked_by(&self) -> BTreeSet<String> {
        obstacles(self).into_iter().map(|it| it.name).collect()
    }

    fn restores(&self, policy: RecoveryPolicy) -> Option<String> {
        Some(authorized_plan(self, policy).ok()?.snapshot.stem)
    }

    fn ordered(mut self) -> Self {
        let plan = plan(&self, None).unwrap();
        self.store.orders += 1;
        self.store.order = Some(Order {
            time: self.now,
            token: plan.token,
            snapshot: plan.snapshot.stem,
            terms: plan.terms,
        });
        self
    }
}

#[test]
fn only_a_terminated_instance_needs_no_report() {
    assert!(lost().blocked_by().is_empty());
    let young = InstanceStatus::Unlisted {
        known_for: Duration::from_secs(60),
    };
    let unknown = InstanceStatus::Unknown("throttled".into());
    for status in [
        InstanceStatus::Exists(id(3)),
        InstanceStatus::NeverSeen,
        young,
        unknown,
    ] {
        assert_eq!(lost().with(3, status.clone()).blocked_by(), ids(&[3]));
        // It was launched after the snapshot, and may have joined.
        assert_eq!(lost().with(4, status).blocked_by(), ids(&[4]));
    }
    let unreadable = RecoveryView {
        instances: Err("denied".into()),
        ..lost()
    };
    assert_eq!(unreadable.restores(Always), None);
}

#[test]
fn a_survivor_needs_half_of_its_own_voters_terminated() {
    let blocks = |list: &[u8]| lost().reports(3, Some(list)).blocked_by().contains(&id(3));
    assert!(!blocks(&[1, 2, 3]) && !blocks(&[2, 3]) && !blocks(&[1, 2, 3, 4]));
    assert!(blocks(&[3]) && blocks(&[2, 3, 4]) && blocks(&[]));
    let learners = lost().reports(3, Some(&[1, 2, 3])).report(3, |report| {
        let members = &mut report.data.as_mut().unwrap().members;
        members[..2].iter_mut().for_each(|it| it.is_learner = true);
    });
    assert_eq!(learners.blocked_by(), ids(&[3]));
    // Its list names an instance that nothing else does.
    assert_eq!(
        lost().reports(3, Some(&[1, 2, 3, 4])).blocked_by(),
        ids(&[4])
    );
}

#[test]
fn a_report_counts_only_if_it_follows_every_termination() {
    // 3 was cut off, caught up again, and was left alone once 4 and 5 had come and gone.
    let view = lost().reports(3, Some(&[1, 2, 3])).dead(&[4, 5]);
    assert_eq!(view.blocked_by(), ids(&[3, 9]));
    let mut view = view.reports(3, Some(&[1, 2, 3])).reports(9, None);
    assert!(view.blocked_by().is_empty());
    view.now = Timestamp::from_secs(NOW + 300);
    assert_eq!(view.blocked_by(), ids(&[3]));
}

#[test]
fn a_member_without_data_or_with_another_clusters_stands_in_the_way() {
    assert_eq!(lost().reports(3, None).blocked_by(), ids(&[3]));
    let other =
        |report: &mut InstanceReport| report.data.as_mut().unwrap().cluster_id = Some("d".into());
    let mut view = lost().reports(9, Some(&[1, 2, 9])).report(9, other);
    assert_eq!(view.blocked_by(), ids(&[9]));
    view.store.generation.as_mut().unwrap().restored = Some(Restoration {
        ended_clusters: ["d".into()].into(),
        ..Restoration::default()
    });
    assert!(view.blocked_by().is_empty());
}

#[test]
fn a_member_that_cannot_be_looked_up_is_passed_over_only_once_it_was_removed() {
    let mut view = lost().with(2, InstanceStatus::NeverSeen);
    view.store.snapshots[0].record.origin.members[0].name = "infra0".into();
    assert_eq!(view.blocked_by(), [id(2), "infra0".into()].into());
    let stale = view
        .clone()
        .saved("cut off", 200, SnapshotReason::Survivor, &[3]);
    assert_eq!(stale.blocked_by().len(), 2);
    assert!(
        view.saved("new", 200, SnapshotReason::Leave, &[3])
            .blocked_by()
            .is_empty()
    );
}

#[test]
fn the_most_history_is_restored_above_every_earlier_revision() {
    let view = lost().saved("best", 300, SnapshotReason::Leave, &[1, 2, 3]);
    let mut view = view.saved("stale", 200, SnapshotReason::Survivor, &[1, 2, 3]);
    assert_eq!(view.restores(Always).unwrap(), "best");
    assert_eq!((view.restores(Planned), view.restores(Never)), (None, None));
    let chosen = plan(&view, Some("old.db")).unwrap();
    assert_eq!(100 + chosen.bump, 300 + REVISION_GAP);

    // That generation is lost before its first snapshot.
    let group = view.store.reports[&id(9)].group.clone();
    view.store.generation = Some(next_generation(&view, &chosen, &id(9), &group));
    view.store.reports.clear();
    assert_eq!(view.blocked_by(), ids(&[9]));
    let again = plan(&view.dead(&[9]), None).unwrap();
    assert_eq!(
        (&*again.snapshot.stem, 100 + again.bump),
        ("old", 300 + 2 * REVISION_GAP)
    );
}

#[test]
fn a_planned_end_has_a_final_snapshot_a_notice_to_each_voter_and_no_newcomer() {
    let mut planned = lost().saved("final", 200, SnapshotReason::Final, &[1, 2, 3]);
    planned.store.noticed = ids(&[1, 2]);
    assert_eq!(planned.restores(Planned), None);
    planned.store.noticed = ids(&[1, 2, 3]);
    assert_eq!(planned.restores(Planned).unwrap(), "final");
    assert_eq!(planned.restores(Never), None);

    let newcomer_died = planned.clone().dead(&[8]).reports(9, None);
    assert_eq!(newcomer_died.restores(Planned), None);
    let never_joined = planned.clone().reports(8, None).dead(&[8]).reports(9, None);
    assert_eq!(never_joined.restores(Planned).unwrap(), "final");
    let went_on = planned.saved("later", 300, SnapshotReason::Scheduled, &[1, 2, 3]);
    assert_eq!(went_on.restores(Planned), None);
}

#[test]
fn what_would_be_left_out_needs_a_person_who_has_seen_it() {
    let survivor = |snapshot| {
        let view = lost().reports(3, Some(&[1, 2, 3]));
        view.report(3, |report| {
            report.data.as_mut().unwrap().snapshot = snapshot
        })
    };
    assert_eq!(
        plan(&survivor(SurvivorSnapshot::Saving), None),
        Err(NoPlan::Saving(id(3)))
    );
    let newer = || lost().saved("new", 200, SnapshotReason::Leave, &[1, 2, 3]);
    let damage = |report: &mut InstanceReport| report.damaged = ["new".into()].into();
    let old_tool =
        |report: &mut InstanceReport| report.restorer.as_mut().unwrap().can_raise_revision = false;
    for view in [
        survivor(SurvivorSnapshot::Failed("no login".into())),
        survivor(SurvivorSnapshot::Saved("deleted".into())),
        newer().report(9, damage),
        lost().report(9, old_tool),
    ] {
        assert_eq!(view.restores(Always), None);
        assert_eq!(view.ordered().restores(Never).unwrap(), "old");
    }
    let stale = [
        newer().ordered().report(9, damage),
        lost().ordered().report(9, old_tool),
        lost()
            .ordered()
            .saved("new", 200, SnapshotReason::Survivor, &[1, 2, 3]),
    ];
    assert!(stale.iter().all(|view| view.restores(Always).is_none()));
}

#[test]
fn the_token_changes_with_the_plan_and_with_each_order_but_not_with_the_waiting_instances() {
    let token = |view: RecoveryView| plan(&view, None).unwrap().token;
    let first = token(lost());
    assert_eq!(token(lost().dead(&[9]).reports(8, None)), first);
    assert_ne!(
        token(lost().saved("new", 200, SnapshotReason::Leave, &[1, 2, 3])),
        first
    );
    assert_ne!(
        token(lost().saved("same", 100, SnapshotReason::Final, &[1, 2])),
        first
    );
    assert_ne!(token(lost().ordered()), first);
}

#[test]
fn an_empty_instance_with_room_restores_before_a_survivor() {
    let view = lost().reports(3, Some(&[1, 2, 3])).reports(8, None);
    assert_eq!(plan(&view, None).unwrap().restorers, [8, 9, 3].map(id));
    let full = |report: &mut InstanceReport| {
        report.restorer.as_mut().unwrap().free_bytes = room_to_restore(1000) - 1
    };
    assert_eq!(
        plan(&view.report(8, full), None).unwrap().restorers,
        [9, 3].map(id)
    );
    let refusal = plan(&lost().report(9, full), None).unwrap_err();
    assert!(
        refusal.details()[0].contains("a restore takes 128 MiB"),
        "{refusal:?}"
    );
}

#[test]
fn a_later_snapshot_with_quorum_voids_a_survivors_report() {
    let reported = |time| {
        let view = lost().reports(3, Some(&[1, 2, 3]));
        let view = view.report(3, |report| report.time = Timestamp::from_secs(time));
        view.saved("forced", NOW - 10, SnapshotReason::Scheduled, &[3])
    };
    assert_eq!(reported(NOW - 20).blocked_by(), ids(&[3]));
    assert!(reported(NOW).blocked_by().is_empty());
}

#[test]
fn of_two_snapshots_with_one_revision_the_longer_log_is_restored() {
    let mut view = lost().saved("stale", 100, SnapshotReason::Survivor, &[1, 2, 3]);
    view.store.snapshots[0].record.origin.time = view.now;
    view.store.snapshots[1].record.origin.index = 1;
    assert_eq!(view.restores(Always).unwrap(), "old");
}

#[test]
fn nothing_is_restored_without_a_person_where_a_record_or_a_file_is_missing() {
    let newer = || lost().saved("new", 200, SnapshotReason::Leave, &[1, 2, 3]);
    let mut without_generation = newer().ordered();
    without_generation.store.snapshots[0].record.generation = 2;
    assert_eq!(
        authorized_plan(&without_generation, Always),
        Err(NoPlan::MissingRecord(2))
    );

    let mut without_order = lost().ordered();
    without_order.store.order = None;
    assert_eq!(without_order.restores(Always), None);
    assert!(without_order.ordered().restores(Never).is_some());

    let mut without_file = newer();
    without_file.store.snapshots[0].bytes = None;
    assert_eq!(without_file.restores(Always).unwrap(), "old");
    without_file.store.snapshots[0].record.sha256 = Some("sent".into());
    assert_eq!(without_file.restores(Always), None);

    let mut truncated = newer();
    truncated.store.snapshots[0].bytes = Some(0);
    assert_eq!(truncated.restores(Always), None);
    assert_eq!(plan(&truncated, None).unwrap().snapshot.stem, "old");
}

#[test]
fn a_generation_has_replaced_every_earlier_one() {
    let mut view = lost();
    let (first, group) = (
        plan(&view, None).unwrap(),
        view.store.reports[&id(9)].group.clone(),
    );
    view.store.generation = Some(Generation {
        cluster_id: Some("d".into()),
        ..next_generation(&view, &first, &id(9), &group)
    });
    let third = next_generation(&view, &first, &id(8), &group);
    assert!(third.has_replaced("c") && third.has_replaced("d"));
}

#[test]
fn a_lost_snapshot_that_is_ahead_only_in_its_index_needs_a_person() {
    for bytes in [Some(0), None] {
        let mut view = lost();
        let mut ahead = view.store.snapshots[0].clone();
        (ahead.stem, ahead.bytes) = ("ahead".into(), bytes);
        ahead.record.sha256 = Some("sent".into());
        view.store.snapshots.insert(0, ahead);
        assert_eq!(view.restores(Always).unwrap(), "old");
        view.store.snapshots[0].record.origin.index += 1;
        assert_eq!(view.restores(Always), None);
    }
}
