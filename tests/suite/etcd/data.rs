//! Members whose data has diverged, is corrupt, or has outgrown its quota.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use testbed::{Agent, Cluster, EtcdSetup, eventually};

use super::deployments::enable_auth;
use super::{check, gate, next_commands, paste, settles};

/// Three members that were restored together: these from an old snapshot, the rest from a new one.
fn restored_with_old_data_on(stale: &[usize]) -> Cluster {
    let mut cluster = Cluster::start(3);
    let [old, new] = ["old", "new"].map(|name| {
        let snapshot = cluster.data.path(name);
        cluster.ctl(0, &format!("put {name} data"));
        cluster.ctl(0, &format!("snapshot save {snapshot}"));
        snapshot
    });
    for member in 0..3 {
        cluster.restore(member, if stale.contains(&member) { &old } else { &new });
    }
    (0..3).for_each(|member| cluster.launch(member, ""));
    (0..3).for_each(|member| cluster.wait_until_serving(member));
    cluster
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_member_that_was_restored_from_an_older_snapshot_has_diverged() {
    let cluster = restored_with_old_data_on(&[2]);
    let spare = check(&cluster, "--etcd-require spare")
        .says("2 of 3 voters healthy")
        .exits(1)
        .finds("etcd", "pending", "at fault: m2")
        .says("has diverged")
        .never_says("member remove");
    check(&cluster, "--etcd-require all").exits(1);
    gate(&cluster, "").exits(1);
    cluster.members[2].host.move_in();
    check(&cluster, "").says("\"broken\"").exits(1).finds(
        "etcd",
        "broken",
        "this member has diverged",
    );
    gate(&cluster, "--timeout 30").exits(0);
    // The releases before it have no `--cluster`, and hide the revision under RBAC.
    if spare.check("etcd")["members"][0]["version"].as_str() >= Some("3.4") {
        paste(&cluster, &next_commands(&spare));
        enable_auth(&cluster);
        check(&cluster, "")
            .says("this member has diverged")
            .exits(1);
    }
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_the_only_member_with_the_newest_data_may_not_go() {
    let cluster = restored_with_old_data_on(&[1, 2]);
    gate(&cluster, "")
        .says("take a snapshot of every member")
        .exits(1)
        .says("at fault: m1")
        .never_says("member remove");
    cluster.members[1].host.move_in();
    check(&cluster, "")
        .says("this member has diverged")
        .finds("etcd", "pending", "revision");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_busy_cluster_has_not_diverged() {
    let cluster = Cluster::start(3);
    let (is_done, writes) = (AtomicBool::new(false), AtomicUsize::new(0));
    let write = |member| {
        while !is_done.load(Ordering::Relaxed) {
            let is_written = cluster.post(member, "kv/put", r#"{"key": "YQ==", "value": "Yg=="}"#);
            writes.fetch_add(is_written.into(), Ordering::Relaxed);
        }
    };
    let polls = std::thread::scope(|scope| {
        for member in 0..3 {
            scope.spawn(move || write(member));
        }
        let polls: Vec<_> = (0..20)
            .map(|_| check(&cluster, "--etcd-require all"))
            .collect();
        is_done.store(true, Ordering::Relaxed);
        polls
    });
    assert!(writes.into_inner() > polls.len());
    assert!(polls.iter().any(|poll| poll.code == 0), "{}", polls[0]);
    polls
        .into_iter()
        .for_each(|poll| _ = poll.never_says("diverged"));
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_corrupt_member_is_broken_and_no_one_is_told_to_disarm() {
    let cluster = Cluster::start(3);
    let id = u64::from_str_radix(&cluster.id(0, 0), 16).unwrap();
    for alarm in ["CORRUPT", "NOSPACE"] {
        let request =
            format!(r#"{{"action": "ACTIVATE", "memberID": "{id}", "alarm": "{alarm}"}}"#);
        eventually("the alarm", || {
            cluster.post(1, "maintenance/alarm", &request)
        });
    }
    let own = check(&cluster, "")
        .says("replace it")
        .exits(1)
        .finds("etcd", "broken", "this member has raised the CORRUPT alarm")
        .never_says("disarm");
    assert!(own.has("endpoint hashkv"), "{own}");
    paste(&cluster, &next_commands(&own));
    cluster.members[1].host.move_in();
    check(&cluster, "")
        .says("CORRUPT alarm is raised on m0")
        .exits(1)
        .finds("etcd", "pending", "takes no writes")
        .never_says("disarm");
    gate(&cluster, "").exits(1);
    // A lower level beside the gate's question does not make the lock overlook an alarm.
    cluster.members[0].host.move_in();
    let lock = format!(
        "lock --config /dev/null --timeout 0 --stable-for 0 --etcd-require quorum --state-dir {} --etcd {}",
        cluster.data.path("state"),
        cluster.local()
    );
    Agent::new()
        .run(&lock)
        .says("CORRUPT alarm is raised on m0")
        .exits(1);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn the_commands_for_a_space_alarm_make_the_cluster_take_writes_again() {
    let setup = EtcdSetup {
        flags: "--quota-backend-bytes 600000",
        ..EtcdSetup::default()
    };
    let cluster = Cluster::start_with(3, setup);
    let put = format!("put big {}", "x".repeat(50_000));
    eventually("the alarm", || {
        cluster.ctl_at(&cluster.url(0), &put).has("space exceeded")
            && cluster.ctl(0, "alarm list").contains("NOSPACE")
    });
    check(&cluster, "--etcd-require quorum --timeout 30").exits(0);
    // Any member may be the first to run out of space.
    let full = check(&cluster, "").says("NOSPACE alarm is raised on m");
    let is_own = full.has("raised on m0");
    let full = full.exits(1).finds(
        "etcd",
        if is_own { "broken" } else { "pending" },
        "takes no writes",
    );
    let commands = next_commands(&full);
    let steps: Vec<_> = commands
        .iter()
        .filter_map(|command| {
            ["compact", "defrag", "alarm disarm"]
                .into_iter()
                .find(|step| command.contains(step))
        })
        .collect();
    assert_eq!(
        steps,
        ["compact", "defrag", "defrag", "defrag", "alarm disarm"],
        "{full}"
    );
    paste(&cluster, &commands);
    cluster.ctl(0, &put);
    settles(&cluster, "--etcd-require all");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_writes_do_not_make_the_gate_forget_a_divergence_but_a_repair_does() {
    let mut cluster = restored_with_old_data_on(&[2]);
    gate(&cluster, "").says("has diverged");
    let mut waiting = Agent::new().spawn(&format!(
        "gate -v --config /dev/null --stable-for 0 --timeout 150 --etcd {}",
        cluster.local()
    ));
    waiting.wait_for_log("at fault: m2");
    // The gap is one revision, so these writes hide it from most polls.
    let began = Instant::now();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                while began.elapsed() < Duration::from_secs(8) {
                    cluster.post(1, "kv/put", r#"{"key": "YQ==", "value": "Yg=="}"#);
                }
            });
        }
    });
    assert!(!waiting.has_ended(), "{}", waiting.wait());
    let snapshot = cluster.data.path("new");
    (0..3).for_each(|member| cluster.restore(member, &snapshot));
    (0..3).for_each(|member| cluster.launch(member, ""));
    waiting.wait().exits(0);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_dead_member_may_be_removed_despite_its_own_alarm_alone() {
    let mut cluster = Cluster::start(3);
    let ids = [1, 2].map(|member| u64::from_str_radix(&cluster.id(0, member), 16).unwrap());
    cluster.kill(2);
    let raise = |id: u64| {
        let request =
            format!(r#"{{"action": "ACTIVATE", "memberID": "{id}", "alarm": "NOSPACE"}}"#);
        eventually("the alarm", || {
            cluster.post(0, "maintenance/alarm", &request)
        });
    };
    let remove = || gate(&cluster, "--action remove --etcd-member m2");
    raise(ids[1]);
    remove().says("may be removed").exits(0);
    raise(ids[0]);
    remove().says("NOSPACE alarm is raised on m1").exits(1);
}
