//! This member's own trouble.

use nix::sys::signal::Signal;
use testbed::{Agent, Cluster, EtcdSetup};

use super::{check, gate, settles};

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_frozen_or_dead_member_is_not_ready_and_may_be_stopped() {
    let mut cluster = Cluster::start(3);
    let all = cluster.urls(0..3);
    let ask = |line: &str| {
        Agent::new().json(&format!(
            "{line} --config /dev/null --stable-for 0 --etcd {all}"
        ))
    };
    cluster.signal(0, Signal::SIGSTOP);
    ask("check")
        .exits(1)
        .finds("etcd", "pending", "no answer within");
    cluster.kill(0);
    ask("check").exits(1).finds("etcd", "pending", "refused");
    ask("check --etcd-require quorum --timeout 30").exits(0);
    ask("gate --timeout 30")
        .exits(0)
        .finds("etcd", "ready", "m0");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_member_that_has_lost_quorum_is_not_ready_at_any_level() {
    let mut cluster = Cluster::start(3);
    [1, 2].into_iter().for_each(|member| cluster.kill(member));
    for level in ["quorum", "member", "spare"] {
        check(&cluster, &format!("--etcd-require {level}")).exits(1);
    }
    check(&cluster, "").says("has no leader").exits(1);
    gate(&cluster, "").exits(1);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_database_near_its_quota_is_a_warning() {
    let cluster = Cluster::start_with(
        1,
        EtcdSetup {
            flags: "--quota-backend-bytes 3000000",
            ..EtcdSetup::default()
        },
    );
    testbed::eventually("the database is at 80% of its quota", || {
        cluster.ctl(0, &format!("put big {}", "x".repeat(100_000)));
        let status: serde_json::Value =
            serde_json::from_str(&cluster.ctl(0, "endpoint status -w json")).unwrap();
        status[0]["Status"]["dbSize"].as_u64() > Some(2_400_000)
    });
    check(&cluster, "").says("% of its quota").exits(0);
}

#[test]
#[ignore = "needs root, etcd and strace: run `make test`"]
fn a_steadily_slow_disk_is_named_with_its_time_and_stays_a_warning() {
    let cluster = Cluster::start(3);
    let slow = (cluster.leader() + 1) % 3;
    cluster.members[slow].host.move_in();
    // Behind a write of etcd's own, the read would time out before any commit is tried.
    cluster.wait_until_idle(slow);
    // 3.2 answers before its fsync if the others have committed the entry by the time it arrives.
    let other_follower = cluster.slow_disk((slow + 1) % 3, 100_000, "1+");
    let tracer = cluster.slow_disk(slow, 2_000_000, "1+");
    check(&cluster, "").says("slow commit: it took 2").exits(1);
    drop(other_follower);
    check(&cluster, "--stable-for 3 --timeout 6").exits(1);
    cluster.members[(slow + 1) % 3]
        .host
        .visit(|| check(&cluster, "--etcd-require spare"))
        .exits(1);
    drop(tracer);
    settles(&cluster, "").says("slow disk");
}

#[test]
#[ignore = "needs root, etcd and strace: run `make test`"]
fn a_disk_that_stalls_now_and_then_passes_no_window() {
    // Not a lone member, which in 3.2 answers before its fsync.
    let cluster = Cluster::start(3);
    let slow = (cluster.leader() + 1) % 3;
    cluster.members[slow].host.move_in();
    let _tracer = cluster.slow_disk(slow, 1_700_000, "1+2");
    check(&cluster, "--stable-for 10 --timeout 12")
        .exits(1)
        .says("slow commit");
}

#[test]
#[ignore = "needs root, etcd and strace: run `make test`"]
fn a_member_with_two_addresses_has_its_commit_measured_once() {
    let cluster = Cluster::start(1);
    let raft_index = || {
        let status: serde_json::Value =
            serde_json::from_str(&cluster.ctl(0, "endpoint status -w json")).unwrap();
        status[0]["Status"]["raftIndex"].as_u64().unwrap()
    };
    cluster.wait_until_idle(0);
    let before = raft_index();
    let _tracer = cluster.slow_disk(0, 200_000, "1+");
    check(&cluster, "").exits(0);
    assert_eq!(raft_index() - before, 1);
}
