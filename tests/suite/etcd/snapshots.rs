//! `snapshot` against each release of etcd.

use nix::sys::signal::Signal;
use testbed::{Agent, Cluster, EtcdSetup, Pki};

use crate::store::Site;

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn etcds_own_tool_restores_the_file_with_the_last_acknowledged_write() {
    let (mut cluster, site) = (Cluster::start(1), Site::with_directory());
    cluster.ctl(0, "put password hunter2");
    let ran = site.save("--verbose").exits(0).never_says("hunter2");
    assert_eq!(
        ran.report()["snapshots"],
        site.run("--list").report()["snapshots"]
    );

    let snapshot = &site.list()[0];
    let file = snapshot["url"].as_str().unwrap();
    let sum = Agent::launched_by(["sha256sum"]).run(file).stdout;
    assert_eq!(snapshot["sha256"], sum[..64]);
    assert_eq!(snapshot["bytes"], std::fs::metadata(file).unwrap().len());
    for (field, value) in [
        ("revision", "2"),
        ("generation", "1"),
        ("member", "m0"),
        ("reason", "manual"),
    ] {
        assert_eq!(site.listed(field), [value]);
    }
    site.verify(&cluster).exits(0).says("restores it");

    cluster.restore(0, file);
    cluster.launch(0, "");
    assert_eq!(
        cluster.ctl(0, "get password --print-value-only"),
        "hunter2\n"
    );
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_cluster_is_saved_with_a_frozen_member_and_without_quorum() {
    let (mut cluster, site) = (Cluster::start(3), Site::with_directory());
    let frozen = (cluster.leader() + 1) % 3;
    cluster.signal(frozen, Signal::SIGSTOP);
    let all = cluster.urls([frozen, (frozen + 1) % 3, (frozen + 2) % 3]);
    cluster.ctl((frozen + 1) % 3, "put key value");
    site.run(&format!("--etcd {all}"))
        .exits(0)
        .never_says("no quorum");
    cluster.signal(frozen, Signal::SIGCONT);

    // What a member has without quorum is saved once, and never counts as the newest.
    let site = Site::with_directory();
    cluster.kill(1);
    cluster.kill(2);
    cluster.wait_until_leaderless(0);
    let scheduled = || site.save("--if-older-than 5m").exits(0);
    scheduled().says("m0 has no quorum");
    scheduled().says("none is due");
    site.verify(&cluster).exits(0);
    cluster.launch(1, "");
    cluster.ctl(0, "put key value");
    scheduled().says("saved");
    cluster.kill(1);
    cluster.wait_until_leaderless(0);
    site.save("").exits(0);
    assert_eq!(site.listed("linearizable"), ["false", "true", "false"]);
    site.verify(&cluster).exits(0).says(&site.listed("name")[1]);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_member_that_is_cut_off_is_passed_over_for_one_with_quorum() {
    let (cluster, site) = (Cluster::start(3), Site::with_directory());
    cluster.partition(0);
    cluster.wait_until_leaderless(0);
    cluster.ctl(1, "put key value");
    site.save("").exits(0);
    assert_ne!(site.listed("member"), ["m0"]);
    assert_eq!(site.listed("linearizable"), ["true"]);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn tls_and_discovery_work_as_for_check() {
    let setup = EtcdSetup {
        pki: Some(Pki::new()),
        ..EtcdSetup::default()
    };
    let (cluster, site) = (Cluster::start_with(1, setup), Site::with_directory());
    let pki = cluster.setup.pki.as_ref().unwrap();
    let (ca, (cert, key)) = (pki.ca(), pki.issue("root"));
    let endpoint = format!("--etcd {} --etcd-cacert {ca}", cluster.local());
    site.run(&endpoint).exits(3).says("--etcd-cert");
    let certificate = format!("--etcd-cert {cert} --etcd-key {key}");
    site.run(&format!("{endpoint} {certificate}")).exits(0);
    site.run(&format!("--discover {certificate}")).exits(0);
    assert_eq!(site.listed("member"), ["m0", "m0"]);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn with_rbac_it_takes_the_role_root() {
    let (cluster, mut site) = (Cluster::start(1), Site::with_directory());
    for line in [
        "user add root:secretPassword",
        "user add probe:secretPassword",
        "role add root",
        "user grant-role root root",
        "auth enable",
    ] {
        cluster.ctl(0, line);
    }
    site.agent = Agent::new().env("ETCDCTL_PASSWORD", "secretPassword");
    site.save("--etcd-user probe")
        .exits(3)
        .says("needs etcd's role root");
    assert_eq!(site.file_names(), [""; 0]);
    let flags = format!(
        "--etcd {} --etcd-user probe --store {}",
        cluster.local(),
        site.store
    );
    let doctor = site
        .agent
        .json(&format!("doctor --config /dev/null {flags}"));
    doctor.finds("store", "broken", "needs etcd's role root");
    site.save("--etcd-user root --verbose")
        .exits(0)
        .never_says("secretPassword");
    site.verify(&cluster).exits(0);
}
