//! What `run` sends, and withholds, for a member.

use testbed::{Aws, Cluster, EtcdSetup, eventually, pause};

use super::{check, settles};

const LOCAL: &str = "--etcd http://127.0.0.1:2379 --etcd-size 3";

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn there_is_no_success_until_a_blocked_member_has_caught_up() {
    let cluster = Cluster::start(3);
    let aws = Aws::start();
    cluster.partition(0);
    cluster.ctl(1, "put a b");
    let mut run = aws.spawn(LOCAL);
    run.wait_for_log("has no leader");
    pause(1.0);
    assert!(aws.effects().is_empty());
    cluster.heal(0);
    run.wait().exits(0).signals(&["SUCCESS accepted"]);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_failure_is_withheld_from_every_target_whatever_its_cause_while_quorum_needs_this_member() {
    let mut cluster = Cluster::start(3);
    let aws = Aws::start();
    cluster.kill(2);
    settles(&cluster, "");
    let targets = format!("{LOCAL} --stack-from-tags --lifecycle-hook launch --failure-tag why");
    for cause in [
        "--timeout 1",
        "--exit-code 1",
        "--exit-code 1 --etcd-require quorum",
        "--exit-code 1 --advisory etcd",
    ] {
        aws.run(&format!("{targets} {cause}"))
            .exits(1)
            .signals(&["FAILURE withheld"; 2])
            .says("needs this member for quorum")
            .says("m2 (");
    }
    for broken in [
        "?",
        "[etcd]\nuser = 'without a password'",
        "[etcd]\nkey = 'without a certificate'",
    ] {
        let config = aws.disk.write("c.toml", broken);
        aws.run(&format!("{targets} --config {config}"))
            .exits(2)
            .signals(&["FAILURE withheld"; 2]);
    }
    assert!(aws.effects().is_empty() && aws.records().is_empty());

    cluster.launch(2, "");
    settles(&cluster, "--etcd-require all");
    aws.run(&format!("{targets} --exit-code 1"))
        .says("accepted")
        .exits(1);
    // An attempt that was withheld at the last moment, for a slow commit, has written the tag too.
    let mut effects = aws.effects();
    effects.dedup();
    assert_eq!(effects, ["tag why", "hook ABANDON", "stack FAILURE"]);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn the_members_last_answer_decides_whether_a_failure_is_withheld() {
    let mut cluster = Cluster::start(3);
    let aws = Aws::start();
    cluster.kill(2);
    settles(&cluster, "");
    let mut run = aws.spawn(&format!("{LOCAL} --timeout 8"));
    let mut restarted = aws.spawn(&format!(
        "{LOCAL} --timeout 8 --config {}",
        aws.disk.write("c.toml", "")
    ));
    run.wait_for_log("at fault: m2");
    restarted.wait_for_log("at fault: m2");
    cluster.kill(0);
    aws.disk.write("c.toml", "[file.root]\npath = '/'");
    run.wait().exits(1).signals(&["FAILURE withheld"]);
    restarted
        .wait()
        .exits(1)
        .says("starting over")
        .signals(&["FAILURE withheld"]);
    // A member that never answered holds up no quorum.
    Aws::start()
        .run(&format!("{LOCAL} --timeout 0"))
        .exits(1)
        .signals(&["FAILURE accepted"]);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_first_member_without_quorum_succeeds_only_with_bootstrap_while_the_stack_is_created() {
    let mut cluster = Cluster::planned(3, EtcdSetup::default());
    let aws = Aws::start();
    let run = |flags: &str| aws.run(&format!("{LOCAL} --timeout 0 --dry-run {flags}"));
    run("--etcd-bootstrap").exits(1);
    cluster.launch(0, "");
    eventually("the port", || {
        std::net::TcpStream::connect("127.0.0.1:2379").is_ok()
    });
    check(&cluster, "").says("no answer within").exits(1);
    run("").exits(1);
    run("--etcd-bootstrap")
        .exits(0)
        .finds("etcd", "ready", "while the stack is being created");
    let (peer, flags) = (
        &cluster.members[1].host,
        "--etcd-member m1 --etcd-bootstrap --timeout 0 --dry-run",
    );
    peer.visit(|| Aws::start().run(&format!("--etcd {} {flags}", cluster.url(0))))
        .exits(1)
        .says("on this host");
    aws.state().stack_status = "UPDATE_IN_PROGRESS".into();
    run("--etcd-bootstrap")
        .exits(1)
        .finds("etcd", "pending", "the stack is UPDATE_IN_PROGRESS");
    aws.state().stack_status = "CREATE_IN_PROGRESS".into();
    aws.state().denied = vec!["DescribeStacks"];
    run("--etcd-bootstrap")
        .exits(1)
        .finds("etcd", "pending", "cloudformation:DescribeStacks");
}

#[test]
#[ignore = "needs root, etcd and strace: run `make test`"]
fn a_peer_that_is_late_but_healthy_is_no_reason_to_withhold_a_failure() {
    let cluster = Cluster::start(3);
    let leader = cluster.leader();
    cluster.members[leader].host.move_in();
    let _tracer = cluster.slow_disk((leader + 1) % 3, 350_000, "1+");
    let run = || Aws::start().run(&format!("{LOCAL} --etcd-require member --exit-code 1"));
    // On a busy machine the peer may be too slow now and then, and not merely late.
    run()
        .says("accepted")
        .exits(1)
        .signals(&["FAILURE accepted"]);
}
