//! A peer's trouble: this member stays healthy, and there is no spare.

use nix::sys::signal::Signal;
use testbed::{Agent, Cluster};

use super::{check, gate, settles};

/// `m2` of three is out, and the report says why.
fn has_no_spare(cluster: &Cluster, words: &str) {
    // A yes waits only briefly for a peer that it does not need, so on a busy machine only the level
    // that needs every peer is sure to hear why one is out.
    settles(cluster, "").says("would lose quorum");
    check(cluster, "--etcd-require spare").says(words).exits(1);
    check(cluster, "--etcd-require spare")
        .says("at fault: m2")
        .exits(1)
        .finds("etcd", "pending", "would lose quorum");
    check(cluster, "--etcd-require all").exits(1);
    gate(cluster, "").exits(1);
    gate(cluster, "--action remove").exits(1);
    gate(cluster, "--etcd-member m2 --timeout 30").exits(0);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_healthy_cluster_passes_every_level_and_is_never_written_to() {
    let cluster = Cluster::start(3);
    let revision = || {
        cluster
            .ctl(0, "get ready -w fields")
            .lines()
            .find(|line| line.contains("Revision"))
            .map(String::from)
    };
    let before = revision();
    for level in ["quorum", "member", "spare", "all"] {
        settles(&cluster, &format!("--etcd-require {level} --etcd-size 3"));
    }
    gate(&cluster, "--stable-for 2 --timeout 30")
        .exits(0)
        .finds("etcd", "ready", "may be stopped");
    let etcd = settles(&cluster, "--etcd-require all").check("etcd");
    let this = &etcd["members"][0];
    assert_eq!(
        (
            etcd["may_fail"].as_u64(),
            this["id"].as_str().unwrap(),
            this["this_member"].as_bool()
        ),
        (Some(1), cluster.id(0, 0).as_str(), Some(true))
    );
    assert!(this["commit_ms"].is_u64() && this["read_ms"].is_u64());
    let status: serde_json::Value =
        serde_json::from_str(&cluster.ctl(0, "endpoint status -w json")).unwrap();
    assert_eq!(this["version"], status[0]["Status"]["version"]);
    assert!(this["db_bytes"].as_u64() > Some(4096));
    let leads = |member: usize| etcd["members"][member]["leader"] == true;
    assert_eq!(
        [0, 1, 2].map(leads).iter().filter(|leads| **leads).count(),
        1
    );
    assert!(before.is_some() && revision() == before);
    let text = Agent::new().run(&format!(
        "check --config /dev/null --etcd-require all --timeout 30 --etcd {}",
        cluster.urls(0..3)
    ));
    text.exits(0)
        .says("MEMBER")
        .says("m0 (this)")
        .says("  leader  ")
        .says(this["version"].as_str().unwrap())
        .says(" KiB  ")
        .says("1 more voter may fail");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_dead_peer_leaves_no_spare_and_gets_its_remove_command() {
    let mut cluster = Cluster::start(3);
    let id = cluster.id(0, 2);
    cluster.kill(2);
    has_no_spare(&cluster, "is down: it does not answer");
    settles(&cluster, "").says(&format!(
        "etcdctl --endpoints {} member remove {id}",
        cluster.url(1)
    ));
    cluster.launch(2, "");
    settles(&cluster, "--etcd-require spare");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_frozen_peer_leaves_no_spare_and_the_local_verdict_does_not_wait_for_it() {
    let cluster = Cluster::start(3);
    cluster.signal(2, Signal::SIGSTOP);
    has_no_spare(&cluster, "no answer within");
    settles(&cluster, "").says("has not answered yet");
    check(&cluster, "--etcd-require spare").never_says("member remove");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_partitioned_peer_leaves_no_spare() {
    let cluster = Cluster::start(3);
    cluster.partition(2);
    cluster.wait_until_leaderless(2);
    cluster.wait_until_serving(0);
    has_no_spare(&cluster, "has no leader");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_lagging_member_is_not_healthy_to_itself_or_its_peers() {
    let cluster = Cluster::start(3);
    let lagging = if cluster.leader() == 2 { 1 } else { 2 };
    // Heartbeats are small and get through; entries are large and do not.
    cluster.block(lagging, &["meta length > 1000"]);
    cluster.ctl(0, &format!("put big {}", "x".repeat(100_000)));
    check(&cluster, "--etcd-require spare").exits(1);
    gate(&cluster, "").exits(1);
    let own = cluster.members[lagging]
        .host
        .visit(|| check(&cluster, ""))
        .exits(1);
    assert!(own.has("it lags") || own.has("no leader"), "{own}");
    cluster.heal(lagging);
    settles(&cluster, "--etcd-require all");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn four_of_five_may_lose_one_more_and_three_may_not() {
    let mut cluster = Cluster::start(5);
    cluster.kill(4);
    gate(&cluster, "--timeout 30").exits(0);
    settles(&cluster, "--etcd-require spare --etcd-size 5");
    check(&cluster, "--etcd-require all").exits(1);
    gate(&cluster, "--etcd-require all")
        .exits(1)
        .finds("etcd:level", "pending", "not every voter");
    cluster.kill(3);
    cluster.wait_out_election();
    gate(&cluster, "").says("3 of 5 voters healthy").exits(1);
    check(&cluster, "--etcd-require spare").exits(1);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn an_election_within_the_window_starts_it_again() {
    let cluster = Cluster::start(5);
    let leader = cluster.leader();
    cluster.members[(leader + 1) % 5].host.move_in();
    let mut wait = Agent::new().spawn(&format!(
        "check --config /dev/null --format json --etcd {} --stable-for 8 --timeout 60",
        cluster.local()
    ));
    wait.wait_for_log("it must stay so for");
    testbed::pause(3.0);
    cluster.signal(leader, Signal::SIGTERM);
    let ran = wait.wait().exits(0);
    assert!(ran.report()["elapsed_ms"].as_u64() >= Some(11_000), "{ran}");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_dead_first_endpoint_does_not_matter_and_the_last_member_may_not_go() {
    let mut cluster = Cluster::start(3);
    let (ids, all) = (
        [1, 2].map(|member| cluster.id(0, member)),
        cluster.urls([2, 1, 0]),
    );
    cluster.kill(2);
    cluster.lan.switch.move_in();
    let ask = |line: &str| {
        Agent::new().json(&format!(
            "{line} --config /dev/null --stable-for 0 --etcd {all}"
        ))
    };
    ask("check --etcd-require quorum --timeout 30").exits(0);
    ask(&format!(
        "gate --action remove --etcd-member {} --timeout 30",
        ids[1]
    ))
    .exits(0);
    ask("check").exits(2).says("--etcd-member");
    ids.iter()
        .rev()
        .for_each(|id| _ = cluster.ctl(0, &format!("member remove {id}")));
    // That may have removed the leader.
    cluster.wait_until_serving(0);
    ask("gate --action remove --etcd-member m0")
        .says("1 of 1 voter")
        .exits(1)
        .finds("etcd", "pending", "may not be removed");
}
