use super::*;
use crate::client::lock::StaleReason;
use crate::rules::lock::*;
use crate::view::PendingStop;

fn of_join(instance: u64) -> HeldLock {
    held(instance, |record| record.holder.member = None)
}

fn unreadable() -> HeldLock {
    HeldLock {
        record: None,
        ..held(1, |_| {})
    }
}

#[test]
fn a_lock_is_stale_once_its_holder_has_left_or_has_not_confirmed_its_claim_for_a_minute() {
    let poll = Poll::of(3);
    let stale = |lock: HeldLock, clock| {
        stale_in_etcd(&lock.record.unwrap(), poll.cluster().list, &[1, 2], clock)
    };
    let claim = || held(2, |record| record.stage = LockStage::Claimed);
    assert_eq!(stale(held(2, |_| {}), 9000), None);
    assert_eq!(stale(of_join(9), 9000), None);
    let joining = |name: &str| {
        held(9, |record| {
            record.holder.member = None;
            record.holder.instance = Some(name.into());
        })
    };
    assert_eq!(stale(joining("m2"), 1000), Some(StaleReason::HasJoined));
    assert_eq!(stale(joining("m3"), 1000), None);
    assert_eq!(stale(held(9, |_| {}), 1000), Some(StaleReason::LeftCluster));
    assert_eq!(stale(claim(), 1060), None);
    assert_eq!(stale(claim(), 1061), Some(StaleReason::AbandonedClaim));
    assert_eq!(stale(claim(), 900), Some(StaleReason::AbandonedClaim));
}

#[test]
fn ec2_is_asked_about_the_instance_of_a_holder_that_does_not_answer() {
    let by_runner = held(2, |record| record.holder.name = "i-0123abcd".into());
    assert_eq!(
        instance_to_check(&by_runner.record.unwrap(), &[]),
        Some("i-0123abcd")
    );
    assert_eq!(instance_to_check(&record(2), &[1, 3]), Some("i-2"));
    assert_eq!(instance_to_check(&record(2), &[2]), None);
    assert_eq!(
        instance_to_check(&of_join(2).record.unwrap(), &[2]),
        Some("i-2")
    );
}

#[test]
fn join_holds_only_a_lock_that_names_its_instance_and_no_member() {
    assert!(is_held_by_join(&of_join(1), "i-1"));
    for lock in [of_join(2), held(1, |_| {}), unreadable()] {
        assert!(!is_held_by_join(&lock, "i-1"));
    }
}

#[test]
fn a_lock_is_orphaned_if_this_instances_member_holds_it_and_has_lost_its_data() {
    let lock = held(1, |_| {});
    assert!(is_orphaned(&lock, "m1", false, &[2]));
    assert!(!is_orphaned(&lock, "m1", true, &[2]));
    assert!(!is_orphaned(&lock, "m1", false, &[1]));
    assert!(!is_orphaned(&lock, "m2", false, &[2]));
}

#[test]
fn a_request_owns_its_members_lock_and_leave_takes_over_from_join() {
    let owns = |lock, purpose| {
        own_lock(
            &Poll::of(3).status(Membership::Member(1), Some(lock)),
            purpose,
            Some("i-1"),
        )
        .is_some()
    };
    assert!(owns(held(1, |_| {}), LockPurpose::Stop) && owns(of_join(1), LockPurpose::Leave));
    assert!(!owns(of_join(1), LockPurpose::Stop) && !owns(of_join(2), LockPurpose::Leave));
    assert!(!owns(held(2, |_| {}), LockPurpose::Leave));
}

#[test]
fn only_a_free_or_stale_lock_is_available_and_a_refusal_names_the_ways_out() {
    assert_finds(&availability(None, 0), State::Ready, "the lock is free");
    let stale = HeldLock {
        stale: Some(StaleReason::LeftCluster),
        ..held(2, |_| {})
    };
    assert_finds(
        &availability(Some(&stale), 0),
        State::Ready,
        "the lock is stale",
    );
    assert_finds(
        &availability(Some(&unreadable()), 0),
        State::Pending,
        "counts as held",
    );
    let ways_out = |lock| availability(Some(&lock), 1000).next.len();
    assert_eq!(ways_out(held(2, |_| {})), 2);
    assert_eq!(ways_out(held(2, |record| record.leaving = true)), 1);
    assert_eq!(ways_out(held(2, |record| record.stopping = false)), 1);
}

#[test]
fn a_failed_call_on_the_key_names_its_cause() {
    let finding = key_failure("read", &denied());
    assert_finds(
        &finding,
        State::Unknown,
        "cannot read the lock: etcd's user needs a role",
    );
    assert_eq!(finding.next.len(), 1);
    assert_eq!(
        key_failure("write", &EtcdError::NoLeader),
        Finding::unknown("cannot write the lock: the member has no leader")
    );
    assert_eq!(
        key_failure("write", &unreachable()),
        Finding::unknown("cannot write the lock: refused")
    );
}

#[test]
fn the_check_reads_the_lock_only_for_a_yes() {
    let address =
        |poll: Poll, finding| address_to_read(&poll.cluster(), &finding).map(String::from);
    let yes = || Finding::ready("");
    assert_eq!(address(Poll::of(3), yes()), Some(url(1)));
    assert_eq!(
        address(Poll::of(3).leaderless(1).silent(3), yes()),
        Some(url(2))
    );
    assert_eq!(address(Poll::of(3), Finding::pending("")), None);
    assert_eq!(
        address(Poll::of(3).answer(1, |a| a.api = ApiKind::V2), yes()),
        None
    );
}

fn yes_with_lock(level: Level, lock: Result<Option<HeldLock>, EtcdError>, clock: i64) -> Finding {
    let mut finding = Finding::ready("yes");
    let spec = EtcdSpec {
        level,
        ..EtcdSpec::default()
    };
    apply_to_verdict(&mut finding, &spec, &Poll::of(3).cluster(), &lock, clock);
    finding
}

#[test]
fn a_hidden_lock_is_unknown_to_the_gate_and_a_warning_elsewhere() {
    assert_finds(
        &yes_with_lock(Level::MayStop, Err(denied()), 0),
        State::Unknown,
        "may not read",
    );
    let finding = yes_with_lock(Level::Spare, Err(denied()), 0);
    assert!(finding.is_ready() && finding.warnings.len() == 1);
}

#[test]
fn an_old_lock_is_a_warning_at_every_level() {
    let warnings = |stale, clock| {
        let finding = yes_with_lock(
            Level::Member,
            Ok(Some(HeldLock {
                stale,
                ..held(2, |_| {})
            })),
            clock,
        );
        assert!(finding.is_ready());
        finding.warnings.len()
    };
    assert_eq!(
        [
            warnings(None, 4600),
            warnings(None, 4601),
            warnings(Some(StaleReason::LeftCluster), 4601)
        ],
        [0, 1, 0]
    );
}

#[test]
fn a_joining_instances_lock_closes_only_the_gate() {
    let is_ready = |level| yes_with_lock(level, Ok(Some(of_join(9))), 1000).is_ready();
    assert!(is_ready(Level::Spare) && !is_ready(Level::MayStop));
}

#[test]
fn a_dead_member_is_replaced_only_under_a_lock_that_a_member_holds() {
    assert!(allows_repair(&held(2, |_| {})));
    let stale = HeldLock {
        stale: Some(StaleReason::LeftCluster),
        ..held(2, |_| {})
    };
    for lock in [
        of_join(9),
        unreadable(),
        stale,
        held(2, |record| record.stage = LockStage::Claimed),
    ] {
        assert!(!allows_repair(&lock), "{lock:?}");
    }
}

#[test]
fn the_lock_outlasts_a_stop_that_is_still_to_come() {
    let stops = |line: &str| is_shutdown_command(&line.split_whitespace().collect::<Vec<_>>());
    assert!(
        [
            "reboot",
            "/sbin/shutdown -r +1",
            "sudo systemctl poweroff",
            "ssh a halt"
        ]
        .into_iter()
        .all(stops)
    );
    assert!(
        !["", "echo reboot", "systemctl restart etcd"]
            .into_iter()
            .any(stops)
    );
    assert!(is_shutdown_command(&["ssh", "a", "sudo reboot"]) && stops("timeout 5 reboot"));
    let is_back = |pending: Option<PendingStop>| {
        health_before_unlock(Finding::ready(""), pending.as_ref()).is_ready()
    };
    assert!(
        is_back(None)
            && !is_back(Some(PendingStop::Shutdown))
            && !is_back(Some(PendingStop::Job("etcd".into())))
    );
    let mut status = Poll::of(3).status(Membership::Member(1), Some(held(1, |_| {})));
    assert_eq!(
        reason_to_keep(UnlockReason::AfterCommand(1), &status, &held(1, |_| {})),
        None
    );
    status.pending_stop = Some(PendingStop::Shutdown);
    assert_eq!(
        reason_to_keep(UnlockReason::AfterCommand(1), &status, &held(1, |_| {})),
        Some(SHUTTING_DOWN)
    );
}

#[test]
fn a_lock_of_0_2_0_is_read_and_its_fields_are_all_still_written() {
    let old = r#"{"format":1,"member":"2","name":"m2","instance":"i-2","reason":"r","since":1,"stage":"granted","leaving":false,"stopping":true,"writer":7}"#;
    assert_eq!(
        LockRecord::decode(old.as_bytes()).unwrap().encode(),
        old.as_bytes()
    );
}

#[test]
fn the_lock_of_another_member_turns_a_yes_into_a_no() {
    let after = |lock| yes_with_lock(Level::Spare, lock, 1000);
    for lock in [Ok(None), Ok(Some(held(1, |_| {})))] {
        assert_eq!(after(lock), Finding::ready("yes"));
    }
    let lock = HeldLock {
        ec2_error: Some("throttled".into()),
        ..held(2, |_| {})
    };
    let finding = after(Ok(Some(lock)));
    assert_finds(&finding, State::Pending, "m2 (2, i-2) has held the lock");
    assert!(finding.details == ["throttled"] && !finding.next.is_empty());
    assert_finds(
        &after(Err(unreachable())),
        State::Pending,
        "cannot read the lock",
    );
}

#[test]
fn a_lock_is_given_back_unless_this_member_may_be_about_to_stop() {
    use LockPurpose::*;
    let at = |stage| LockRecord { stage, ..record(1) };
    let leaving = |leaving, stopping| LockRecord {
        leaving,
        stopping,
        ..record(1)
    };
    let long = CHANGE_SETTLES;
    assert!(may_give_back(
        &at(LockStage::Claimed),
        Stop,
        true,
        Duration::ZERO
    ));
    assert!(may_give_back(
        &at(LockStage::Draining),
        Leave,
        true,
        Duration::ZERO
    ));
    assert!(!may_give_back(&at(LockStage::Draining), Stop, false, long));
    assert!(may_give_back(&record(1), Stop, false, Duration::ZERO));
    assert!(!may_give_back(&record(1), Stop, true, long));
    assert!(may_give_back(&leaving(true, false), Remove, true, long));
    assert!(!may_give_back(
        &leaving(true, false),
        Remove,
        true,
        long - seconds(1)
    ));
    assert!(!may_give_back(&leaving(true, false), Leave, true, long));
    assert!(!may_give_back(&leaving(true, true), Remove, true, long));
    assert!(!may_give_back(&leaving(false, false), Remove, true, long));
}

#[test]
fn an_unlock_keeps_a_lock_that_someone_may_still_rely_on() {
    use UnlockReason::*;
    // The unlock began at the time 990.
    let keeps = |reason, lock: HeldLock| {
        let mut status = Poll::of(3).status(Membership::Member(1), Some(lock.clone()));
        status.ended = seconds(10);
        reason_to_keep(reason, &status, &lock)
    };
    let since = |since| held(1, |record| record.since = since);
    let of_leave = || {
        held(1, |record| {
            *record = LockRecord {
                leaving: true,
                stopping: false,
                ..record.clone()
            }
        })
    };
    assert_eq!(keeps(Forced, held(2, |_| {})), None);
    assert_eq!(
        keeps(Requested, held(2, |_| {})),
        Some("this member does not hold the lock")
    );
    assert_eq!(
        keeps(Requested, of_leave()),
        Some("this instance is leaving")
    );
    assert_eq!(
        keeps(NothingRan(5), of_leave()),
        Some("this instance is leaving")
    );
    assert_eq!(keeps(AfterReturn, of_leave()), None);
    assert_eq!(keeps(Retained, of_leave()), None);
    assert!(keeps(Retained, since(0)).is_some() && keeps(AfterSharedCommand, since(0)).is_some());
    assert_eq!(keeps(AfterCommand(5), since(1000)), None);
    for (since_when, is_kept) in [
        (900, false),
        (991, false),
        (992, true),
        (1000, true),
        (1001, false),
    ] {
        assert_eq!(
            keeps(Requested, since(since_when)),
            is_kept.then_some(TAKEN_AGAIN),
            "{since_when}"
        );
    }
    assert!(
        Requested.needs_health() && AfterCommand(5).needs_health() && AfterReturn.needs_health()
    );
    assert!(!Forced.needs_health() && !NothingRan(5).needs_health() && !Retained.needs_health());
}

#[test]
fn quorum_needs_this_member_while_its_only_spare_voter_may_hold_the_lock() {
    let is_needed = |poll: Poll, lock| {
        crate::rules::quorum::needed_beside_holder(&poll.cluster(), &lock).is_some()
    };
    let of = |id| Ok(Some(record(id)));
    assert!(
        is_needed(Poll::of(3), of(2))
            && is_needed(Poll::of(5).dead(3), of(2))
            && is_needed(Poll::of(3), Err(unreachable()))
    );
    for lock in [Ok(None), of(1), Err(denied())] {
        assert!(!is_needed(Poll::of(3), lock));
    }
    for poll in [
        Poll::of(1),
        Poll::of(5),
        Poll::of(5).dead(2),
        Poll::of(3).leaderless(1),
    ] {
        assert!(!is_needed(poll, of(2)));
    }
    assert!(!is_needed(Poll::of(1), Err(unreachable())));
}
