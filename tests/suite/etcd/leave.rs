//! `leave` on the instances of an etcd cluster.

use testbed::aws::INSTANCE;
use testbed::departing::{Instances, TERMINATE_HOOK, instance_id};
use testbed::{Aws, Cluster, Running, Scratch, TIMEOUT, eventually};

const REMOVE: &str = "--remove-member --etcd-size 3";

fn members(group: &Instances, asked: usize) -> usize {
    group.cluster.ctl(asked, "member list").lines().count()
}

fn terminate(group: &Instances, member: usize, flags: &str) -> Running {
    group.aws[member].terminate();
    group.leave(member, flags)
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn of_three_that_are_terminated_at_once_one_goes_and_the_next_after_its_replacement() {
    let mut group = Instances::of(Cluster::start(3));
    let mut leavers: Vec<_> = (0..3).map(|n| Some(terminate(&group, n, REMOVE))).collect();
    eventually("one goes", || !group.gone().is_empty());
    let first = group.gone()[0];
    let ran = leavers[first].take().unwrap().wait();
    ran.exits(0).signals(&["SUCCESS accepted"]);
    for leaver in leavers.iter_mut().flatten() {
        leaver.wait_for_log("waiting for a replacement to join");
    }
    let survivor = (first + 1) % 3;
    assert_eq!((group.gone(), members(&group, survivor)), (vec![first], 2));
    assert_eq!(group.lock_value(survivor), "");
    for aws in &group.aws {
        assert!(!aws.calls("RecordLifecycleActionHeartbeat").is_empty());
    }

    let new = group.cluster.add_host();
    eventually("member add", || {
        group.cluster.try_register(survivor, new, "")
    });
    group.cluster.launch(new, "");
    eventually("a second goes", || group.gone().len() > 1);
    assert_eq!((group.gone().len(), members(&group, new)), (2, 2));
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn five_scale_in_to_three_and_a_leader_hands_over_first_since_3_4() {
    let group = Instances::of(Cluster::start(5));
    group.change(|aws| aws.group.desired_capacity = 3);
    let leader = group.cluster.leader();
    let (other, staying) = ((leader + 1) % 5, (leader + 2) % 5);
    let files = Scratch::new();
    let drain = format!("--drain 'echo drained >> {}'", files.path("log"));
    let flags = format!("--remove-member --etcd-size 5 {drain}");
    let [first, second] = [leader, other].map(|member| terminate(&group, member, &flags));
    // Five members on a busy machine are often slow enough for the gate to say no.
    let [first, second] = [first, second].map(|leaver| leaver.wait_up_to(4 * TIMEOUT));
    first.exits(0).says("agreed to move the leadership");
    second.exits(0);
    assert_eq!(members(&group, staying), 3);
    assert_eq!(files.read("log"), "drained\ndrained\n");

    // Without the right to read the group, the size rule stands alone, until the deadline.
    group.change(|aws| aws.denied = vec!["DescribeAutoScalingGroups"]);
    terminate(&group, staying, &format!("{flags} --timeout 2"))
        .wait()
        .exits(1)
        .says("autoscaling:DescribeAutoScalingGroups")
        .signals(&["FAILURE accepted"]);
    assert_eq!(group.aws[staying].effects(), ["hook ABANDON"]);
    assert_eq!(members(&group, staying), 3);
    assert_eq!(files.read("log").lines().count(), 2);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_deleted_group_is_not_held_up_even_without_quorum() {
    let mut group = Instances::of(Cluster::start(3));
    group.cluster.kill(2);
    group.aws[0].state().group.is_being_deleted = true;
    group.aws[1].state().group.desired_capacity = 0;
    for member in [0, 1] {
        terminate(&group, member, &format!("{REMOVE} --stable-for 10m"))
            .wait()
            .exits(0)
            .finds("etcd", "ready", "desired capacity is 0");
        group.cluster.kill(member);
    }
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_dead_member_is_judged_through_the_group_and_a_host_without_one_goes_at_once() {
    let mut group = Instances::of(Cluster::start(3));
    let unknown_member = group.cluster.add_host();
    let aws = group.cluster.members[unknown_member].host.visit(Aws::start);
    aws.state().group = group.aws[0].state().group.clone();
    group.aws.push(aws);
    terminate(&group, unknown_member, REMOVE)
        .wait()
        .exits(0)
        .finds("etcd", "ready", "no etcd member");

    group.cluster.kill(2);
    let mut healthy = terminate(&group, 0, "--remove-member --etcd-size 5");
    healthy.wait_for_log("may not be removed");
    // It remembers no peer, and the cluster is below its size.
    terminate(&group, 2, "--remove-member --etcd-size 5")
        .wait()
        .exits(0)
        .says("has been removed");
    assert_eq!(
        (group.gone(), members(&group, 0)),
        (vec![2, unknown_member], 2)
    );
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_record_that_was_copied_from_another_host_gets_no_member_removed() {
    let mut group = Instances::of(Cluster::start(3));
    group.spawn(1, "unlock", "--timeout 60").wait().exits(0);
    let record = group.aws[1].disk.read("state/etcd-member.json");
    let record = record.replace(&format!("\"{}\"", instance_id(1)), "null");
    assert!(record.contains("\"instance\":null"), "{record}");
    let copy = group.cluster.add_host();
    group
        .aws
        .push(group.cluster.members[copy].host.visit(Aws::start));
    group.aws[copy].disk.write("state/etcd-member.json", record);
    terminate(&group, copy, &format!("{REMOVE} --timeout 0"))
        .wait()
        .exits(1);
    assert_eq!(members(&group, 0), 3);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn it_goes_on_after_being_killed_in_the_drain_and_after_the_removal() {
    let (group, files) = (Instances::of(Cluster::start(3)), Scratch::new());
    let (log, gate) = (files.path("log"), files.path("go"));
    let flags =
        format!("{REMOVE} --drain 'echo began >> {log}; until [ -e {gate} ]; do sleep 0.1; done'");
    group.aws[0].terminate();
    group.aws[0].state().hook_is_waiting = false;
    let leaver = group.leave(0, &flags);
    eventually("the drain", || files.read("log") == "began\n");
    drop(leaver);
    assert!(group.lock_value(1).contains("draining"));
    let unlock = group.spawn(0, "unlock", "--timeout 60");
    unlock.wait().exits(0).says("this instance is leaving");

    files.write("go", "");
    let mut leaver = group.leave(0, &flags);
    leaver.wait_for_log("is not open");
    drop(leaver);
    assert_eq!(members(&group, 1), 2);

    group.aws[0].state().hook_is_waiting = true;
    let again = || group.leave(0, &flags).wait().exits(0);
    again().signals(&["SUCCESS accepted"]);
    again().signals(&["SUCCESS already-sent"]);
    assert_eq!(group.aws[0].effects(), ["hook CONTINUE"]);
    assert_eq!(files.read("log"), "began\nbegan\n");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn without_a_removal_the_lock_outlasts_the_hook_and_a_late_hook_needs_a_new_yes() {
    let mut group = Instances::of(Cluster::start(3));
    group.aws[0].terminate();
    group.aws[0].state().hook_is_waiting = false;
    let mut leaver = group.leave(0, "");
    leaver.wait_for_log("is not open");
    group.cluster.kill(2);
    leaver.wait_for_log("may not be stopped");
    group.aws[0].state().hook_is_waiting = true;
    let other = || group.spawn(1, "lock", "--timeout 0").wait();
    other().says("its instance is being terminated").exits(1);
    assert!(group.gone().is_empty());
    group.cluster.launch(2, "");
    leaver.wait().exits(0);
    assert_eq!(members(&group, 1), 3);
    assert!(group.lock_value(1).contains("granted"));
}

/// A drain that writes `log`, and ends once `go` exists.
fn held_drain(files: &Scratch) -> String {
    let (log, go) = (files.path("log"), files.path("go"));
    format!("--drain 'echo began >> {log}; until [ -e {go} ]; do sleep 0.1; done'")
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_member_that_starts_during_the_drain_is_not_overlooked() {
    let (mut group, files) = (Instances::of(Cluster::start(3)), Scratch::new());
    let new = group.cluster.add_host();
    let aws = group.cluster.members[new].host.visit(Aws::start);
    aws.state().group = group.aws[0].state().group.clone();
    group.aws.push(aws);
    let leaver = terminate(&group, new, &format!("{REMOVE} {}", held_drain(&files)));
    eventually("the drain", || files.read("log") == "began\n");
    eventually("member add", || group.cluster.try_register(0, new, ""));
    group.cluster.launch(new, "");
    group.spawn(new, "unlock", "--timeout 60").wait().exits(0);
    files.write("go", "");
    leaver.wait().exits(0).says("has been removed");
    assert_eq!(
        (members(&group, 0), files.read("log")),
        (3, "began\n".into())
    );
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_retained_instance_keeps_its_member_and_gives_the_lock_back() {
    let (group, files) = (Instances::of(Cluster::start(3)), Scratch::new());
    let flags = format!("{REMOVE} {}", held_drain(&files));
    let retain = |member: usize| {
        let mut state = group.aws[member].state();
        (state.hook_is_waiting, state.group_state) = (false, Some("Terminating:Retained"));
    };
    group.aws[0].terminate();
    retain(0);
    group.leave(0, &flags).wait().exits(1).says("has retained");
    assert_eq!(files.read("log") + &group.lock_value(2), "");

    let leaver = terminate(&group, 1, &flags);
    eventually("the drain", || files.read("log") == "began\n");
    retain(1);
    files.write("go", "");
    leaver.wait().exits(1).says("freed");
    assert_eq!(
        (members(&group, 2), group.lock_value(2)),
        (3, String::new())
    );
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn an_abandoned_instance_that_is_retained_frees_its_grant_and_answers_the_next_hook() {
    let mut group = Instances::of(Cluster::start(3));
    group.aws[0].state().group.retains_abandoned = true;
    group.aws[0].terminate();
    group.aws[0].state().hook_is_waiting = false;
    let mut leaver = group.leave(0, "");
    leaver.wait_for_log("is not open");
    drop(leaver);
    assert!(group.lock_value(1).contains("granted"));

    // With a peer down the gate says no, so the deadline passes.
    group.cluster.kill(2);
    terminate(&group, 0, "--timeout 1")
        .wait()
        .exits(1)
        .says("has retained");
    assert_eq!(group.lock_value(1), "");

    group.cluster.launch(2, "");
    terminate(&group, 0, "")
        .wait()
        .exits(0)
        .signals(&["SUCCESS accepted"]);
    assert_eq!(group.aws[0].effects(), ["hook ABANDON", "hook CONTINUE"]);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_learner_that_is_promoted_after_its_notice_leaves_as_a_voter() {
    let mut cluster = Cluster::start(3);
    let learner = cluster.add_learner();
    let group = Instances::of(cluster);
    let mut leaver = terminate(&group, learner, REMOVE);
    leaver.wait_for_log("a promotion may still be under way");
    assert_eq!((group.gone(), group.lock_value(0)), (vec![], String::new()));

    let promote = format!("member promote {}", group.cluster.id(0, learner));
    group.cluster.ctl(0, &promote);
    leaver.wait().exits(0).says("has been removed");
    assert_eq!(members(&group, 0), 3);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn another_member_on_the_same_host_is_not_taken_for_the_removed_one_since_3_4() {
    let group = Instances::of(Cluster::start(3));
    let (etcdctl, address) = (
        group.cluster.program("etcdctl"),
        &group.cluster.members[0].host.address,
    );
    let add = format!(
        "--endpoints {} member add neighbour --learner --peer-urls http://{address}:12380",
        group.cluster.url(1)
    );
    eventually("member add", || etcdctl.run(&add).code == 0);
    group.aws[0].terminate();
    group.aws[0].state().hook_is_waiting = false;
    let mut leaver = group.leave(0, REMOVE);
    leaver.wait_for_log("is not open");
    drop(leaver);
    terminate(&group, 0, REMOVE)
        .wait()
        .exits(0)
        .says("has been removed");
    assert!(group.cluster.ctl(1, "member list").contains(":12380"));
    assert_eq!(members(&group, 1), 3);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn the_member_in_a_record_of_format_1_is_the_only_one_that_may_be_removed() {
    let group = Instances::of(Cluster::start(3));
    let sample = include_str!("../../cases/leave-format-1.json").replace(INSTANCE, &instance_id(0));
    let now = etcd::client::lock::wall_clock().to_string();
    group.aws[0]
        .disk
        .write("state/leave.json", sample.replace("1790000000", &now));
    terminate(&group, 0, REMOVE).wait().exits(0).finds(
        "etcd",
        "ready",
        "(8e9e05c52164694d) has been removed",
    );
    assert_eq!(members(&group, 1), 3);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn back_from_a_warm_pool_it_frees_its_lock_once_the_member_is_healthy() {
    let (mut group, files) = (Instances::of(Cluster::start(3)), Scratch::new());
    let flags = format!("--on-return 'echo back >> {}'", files.path("log"));
    let mut leaver = group.leave(0, &flags);
    eventually("it has seen the instance in service", || {
        !group.aws[0].disk.read("state/leave.json").is_empty()
    });
    let mut state = group.aws[0].state();
    (state.hook_name, state.hook_is_waiting) = (TERMINATE_HOOK, true);
    state.lifecycle_state = Some("Warmed:Stopped".into());
    drop(state);
    leaver.wait_for_log("is done: CONTINUE");

    // The instance is stopped in the pool. When it starts again, `leave` is up before etcd.
    drop(leaver);
    group.cluster.kill(0);
    group.aws[0].state().lifecycle_state = Some("InService".into());
    let mut leaver = group.leave(0, &flags);
    leaver.wait_for_log("stays held until this member is healthy");
    assert!(group.lock_value(1).contains("returning to the warm pool"));
    group.cluster.launch(0, "");
    eventually("the lock is free", || group.lock_value(1).is_empty());
    group.spawn(1, "lock", "--timeout 60").wait().exits(0);
    assert!(!leaver.has_ended());
    assert_eq!(files.read("log"), "back\n");
    assert_eq!(group.aws[0].effects(), ["hook CONTINUE"]);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_dead_voter_counts_as_missing_until_it_is_replaced_and_is_not_held_itself() {
    let mut group = Instances::of(Cluster::start(5));
    let flags = "--remove-member --etcd-size 5";
    group.cluster.kill(4);
    // The gate alone says yes: three of the remaining four voters are a quorum.
    let mut healthy = terminate(&group, 0, flags);
    healthy.wait_for_log("has 4 voters up and 1 down");
    terminate(&group, 4, flags).wait_up_to(4 * TIMEOUT).exits(0);
    assert_eq!((group.gone(), members(&group, 1)), (vec![4], 4));

    let new = group.cluster.add_host();
    eventually("member add", || group.cluster.try_register(1, new, ""));
    group.cluster.launch(new, "");
    healthy.wait_up_to(4 * TIMEOUT).exits(0);
    assert_eq!((group.gone(), members(&group, 1)), (vec![0, 4], 4));
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn while_it_waits_for_the_next_hook_it_frees_the_lock_of_an_instance_that_was_retained() {
    let group = Instances::of(Cluster::start(3));
    let (aws, flag) = (&group.aws[0], "--wait-for-next-hook");
    terminate(&group, 0, flag).wait().exits(0);
    let mut leaver = group.leave(0, flag);
    leaver.wait_for_log("waiting in case it opens again");
    assert!(group.lock_value(1).contains("granted"));

    // Another terminate hook of the group is abandoned.
    aws.state().group_state = Some("Terminating:Retained");
    leaver.wait_for_log("has retained");
    assert_eq!(group.lock_value(1), "");
    assert_eq!(aws.calls("CompleteLifecycleAction").len(), 1);

    aws.terminate();
    leaver.wait().exits(0).signals(&["SUCCESS accepted"]);
    assert!(group.lock_value(1).contains("granted"));
}
