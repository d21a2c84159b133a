//! The gate and the lock when links, rights, commands or settings are not what they seem.

use serde_json::{Value, json};
use testbed::departing::{Instances, instance_id};
use testbed::{Cluster, Ran};

use super::deployments::enable_auth;

const PATIENT: &str = "--timeout 60";

fn run(group: &Instances, member: usize, verb: &str, flags: &str) -> Ran {
    group.spawn(member, verb, flags).wait()
}

/// Changes the lock's value, as if another process or an earlier time had written it.
fn edit_lock(group: &Instances, change: impl FnOnce(&mut Value)) {
    let mut value = serde_json::from_str(&group.lock_value(2)).unwrap();
    change(&mut value);
    group
        .cluster
        .ctl(2, &format!("put /cfn-ready/lock '{value}'"));
}

fn make_old(value: &mut Value) {
    value["since"] = json!(value["since"].as_i64().unwrap() - 7200);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_the_leader_may_not_stop_while_packets_between_its_followers_vanish() {
    let group = Instances::of(Cluster::start(3));
    let leader = group.cluster.leader();
    let (one, other) = ((leader + 1) % 3, (leader + 2) % 3);
    run(&group, leader, "gate", PATIENT).exits(0);
    let address = |member: usize| group.cluster.members[member].host.address.clone();
    group
        .cluster
        .block(one, &[&format!("ip saddr {}", address(other))]);
    for _both_ways in [false, true] {
        for (verb, flags) in [
            ("gate", ""),
            ("lock", "--timeout 0"),
            ("check", "--etcd-require spare"),
        ] {
            run(&group, leader, verb, flags)
                .exits(1)
                .says("cannot reach each other");
        }
        group
            .cluster
            .block(other, &[&format!("ip saddr {}", address(one))]);
    }
    group.cluster.heal(one);
    group.cluster.heal(other);
    run(&group, leader, "gate", "--timeout 80").exits(0);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_lock_that_rbac_hides_is_no_yes() {
    let group = Instances::of(Cluster::start(3));
    run(&group, 0, "lock", PATIENT).exits(0);
    enable_auth(&group.cluster);
    let login = format!(
        "--etcd-user probe --etcd-password-file {}",
        group.aws[1].disk.write("password", "probePassword")
    );
    run(&group, 1, "gate", &login)
        .exits(3)
        .says("grant-permission ROLE read /cfn-ready/lock");
    run(
        &group,
        1,
        "gate",
        &format!("{login} {PATIENT} --lock-key ''"),
    )
    .exits(0);
    run(&group, 1, "check", &format!("{login} {PATIENT}"))
        .exits(0)
        .says("may not read its key");
    run(&group, 1, "lock", &format!("{login} --lock-key ''"))
        .exits(2)
        .says("must not be empty");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_lock_is_taken_over_only_if_its_members_instance_is_known_to_be_gone() {
    let mut group = Instances::of(Cluster::start(3));
    // The host of m1 stands for a CI runner.
    run(&group, 1, "lock", &format!("{PATIENT} --etcd-member m0")).exits(0);
    assert!(!group.lock_value(2).contains(&instance_id(1)));
    run(&group, 2, "unlock", "--force").exits(0);

    run(&group, 0, "lock", PATIENT).exits(0);
    group.cluster.kill(0);
    group.change(|state| state.group.hidden_from_ec2.push(instance_id(0)));
    run(&group, 1, "check", PATIENT).exits(0);
    let here = serde_json::from_str::<Value>(&group.lock_value(2)).unwrap()["location"].clone();
    edit_lock(&group, |value| {
        make_old(value);
        value["location"] = json!("123456789012/elsewhere-1");
    });
    run(&group, 1, "lock", "--timeout 0")
        .exits(1)
        .says("another region or account");
    run(&group, 1, "check", PATIENT)
        .exits(0)
        .says("may have been forgotten");
    edit_lock(&group, |value| value["location"] = here);
    run(&group, 1, "lock", "--timeout 0").says("the lock is stale");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_lock_alone_causes_no_failure() {
    let group = Instances::of(Cluster::start(3));
    let signal = |flags: &str| {
        let state = group.aws[1].disk.path(&flags.replace([' ', '/'], ""));
        run(
            &group,
            1,
            "run",
            &format!("--stack prod --resource Nodes --state-dir {state} {flags}"),
        )
    };
    run(&group, 0, "lock", PATIENT).exits(0);
    signal("--timeout 8").says("withheld");
    // Nor is a FAILURE for another cause sent, while the holder may stop.
    signal("--timeout 1 --file /nonexistent")
        .says("withheld")
        .says("holds the lock and may stop");
    assert_eq!(group.aws[1].effects(), Vec::<String>::new());

    // `join` was killed with the lock.
    edit_lock(&group, |value| value["member"] = Value::Null);
    signal(PATIENT).exits(0);
    assert_eq!(group.aws[1].effects(), ["stack SUCCESS"]);
    run(&group, 1, "gate", "")
        .exits(1)
        .says("has held the lock");
    edit_lock(&group, |value| value["instance"] = json!("m0"));
    run(&group, 1, "gate", PATIENT).exits(0);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_the_lock_is_neither_freed_too_soon_nor_left_held_in_silence() {
    let group = Instances::of(Cluster::start(3));
    let disk = &group.aws[0].disk;
    run(
        &group,
        0,
        "lock",
        &format!("{PATIENT} --output /nonexistent/report"),
    )
    .exits(2)
    .says("cannot write");
    assert_eq!(group.lock_value(1), "");

    // The terminal goes away at the command's first step.
    let flags = format!("{PATIENT} -- sh -c 'kill -HUP $PPID'");
    run(&group, 0, "lock", &flags).exits(0).says("freed");

    std::os::unix::fs::symlink("/bin/true", disk.path("reboot")).unwrap();
    run(
        &group,
        0,
        "lock",
        &format!("{PATIENT} -- {}", disk.path("reboot")),
    )
    .exits(0)
    .says("the lock stays held");
    assert!(group.lock_value(1).contains("m0"));
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_member_that_would_force_a_new_cluster_may_not_be_restarted() {
    let mut cluster = Cluster::start(1);
    cluster.kill(0);
    cluster.launch(0, "--force-new-cluster");
    cluster.wait_until_serving(0);
    let group = Instances::of(cluster);
    for (verb, flags, code) in [
        ("gate", "", 1),
        ("gate", "--etcd-member m0", 1),
        ("lock", "--timeout 0", 1),
        ("check", PATIENT, 0),
    ] {
        run(&group, 0, verb, flags)
            .exits(code)
            .says("force-new-cluster is set in the flags of process");
    }
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_one_check_just_after_the_leader_has_died_asks_again() {
    let mut group = Instances::of(Cluster::start(3));
    let leader = group.cluster.leader();
    group.cluster.kill(leader);
    run(&group, (leader + 1) % 3, "check", "").exits(0);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn the_leader_of_five_may_stop_though_a_follower_has_vanished() {
    let group = Instances::of(Cluster::start(5));
    let leader = group.cluster.leader();
    group.cluster.block((leader + 1) % 5, &["meta l4proto tcp"]);
    run(&group, leader, "gate", PATIENT).exits(0);
}
