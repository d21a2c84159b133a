//! A FAILURE is withheld while quorum may need this member, whatever else has gone wrong.

use nix::sys::signal::Signal;
use testbed::{Aws, Cluster, EtcdSetup};

use super::deployments::enable_auth;
use super::settles;

const TARGETS: &str = "--stack-from-tags --lifecycle-hook launch";
const ETCD: &str = "[etcd]\nendpoints = ['http://127.0.0.1:2379']\nrequire = 'all'\n";

/// Two of three voters run, and this host's is one of them.
fn without_a_spare(setup: EtcdSetup) -> Cluster {
    let mut cluster = Cluster::start_with(3, setup);
    cluster.kill(2);
    settles(&cluster, "");
    cluster
}

fn broken_files() -> [String; 3] {
    [
        ETCD.replace("endpoints", "endpoint"),
        ETCD.replace("']", "'"),
        ETCD.replace("[etcd]", "[etcd"),
    ]
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn whatever_is_wrong_with_the_file_at_the_start_or_during_the_wait() {
    let _cluster = without_a_spare(EtcdSetup::default());
    let start = |content: &str| {
        let aws = Aws::start();
        let config = aws.disk.write("c.toml", content);
        let run = aws.spawn(&format!("{TARGETS} --fail-after 0 --config {config}"));
        (run, aws)
    };
    let mut runs = Vec::new();
    for broken in broken_files() {
        let (mut run, aws) = start(ETCD);
        run.wait_for_log("m2");
        aws.disk.write("c.toml", &broken);
        runs.extend([(run, aws), start(&broken)]);
    }
    for (run, aws) in runs {
        run.wait().exits(2).signals(&["FAILURE withheld"; 2]);
        assert!(aws.effects().is_empty());
    }
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn this_member_is_frozen_and_the_agent_has_restarted() {
    let cluster = without_a_spare(EtcdSetup::default());
    let (remembers, forgot) = (Aws::start(), Aws::start());
    let flags = format!("{TARGETS} --etcd {} --etcd-require all", cluster.local());
    remembers.spawn(&flags).wait_for_log("m2");
    cluster.signal(0, Signal::SIGSTOP);
    let runs = [&remembers, &forgot].map(|aws| aws.spawn(&format!("{flags} --timeout 0")));
    for run in runs {
        run.wait().signals(&["FAILURE withheld"; 2]);
    }
    assert!(remembers.effects().is_empty() && forgot.effects().is_empty());
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_dead_member_is_let_go_once_its_remembered_peers_have_a_quorum_without_it() {
    let mut cluster = without_a_spare(EtcdSetup::default());
    let aws = Aws::start();
    let flags = format!("--etcd {} --exit-code 1", cluster.local());
    aws.run(&flags).signals(&["FAILURE withheld"]);
    cluster.kill(0);
    aws.run(&flags).signals(&["FAILURE withheld"]);
    cluster.launch(2, "");
    cluster.ctl(2, "put a b");
    cluster.wait_until_serving(1);
    aws.run(&flags).says("accepted");
    assert_eq!(aws.effects(), ["stack FAILURE"]);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn the_member_list_needs_a_login_that_we_lack_on_3_5_30() {
    let cluster = without_a_spare(EtcdSetup {
        release: Some("sid"),
        ..EtcdSetup::default()
    });
    enable_auth(&cluster);
    let aws = Aws::start();
    aws.run(&format!("{TARGETS} --etcd {} --timeout 0", cluster.local()))
        .signals(&["FAILURE withheld"; 2])
        .says("--etcd-user");
    assert!(aws.effects().is_empty());
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn no_check_names_the_member_that_runs_on_this_host() {
    let mut cluster = without_a_spare(EtcdSetup::default());
    let run = || Aws::start().run(&format!("{TARGETS} --exit-code 1"));
    run().signals(&["FAILURE withheld"; 2]);
    cluster.launch(2, "");
    settles(&cluster, "--etcd-require all");
    run().says("accepted").signals(&["FAILURE accepted"; 2]);
}
