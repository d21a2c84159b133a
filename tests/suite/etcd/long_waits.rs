//! What a long `run` sees of etcd is what a fresh `check` would see.

use testbed::{Aws, Cluster, EtcdSetup, Pki, eventually};

use super::settles;

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_member_that_takes_no_new_connection_is_not_ready() {
    let cluster = Cluster::start(1);
    let aws = Aws::start();
    let flags = format!(
        "--etcd {} --etcd-size 1 --file {}",
        cluster.local(),
        aws.disk.path("up")
    );
    let mut run = aws.spawn(&flags);
    eventually("an answer", || !aws.disk.contents("state").is_empty());
    let refuse_new = "'add table ip cut; add chain ip cut in { type filter hook input priority 0; }; \
                      add rule ip cut in tcp dport 2379 tcp flags syn reject with tcp reset'";
    let host = &cluster.members[0].host;
    host.execute("nft", refuse_new);
    run.wait_for_log("refused");
    cluster.heal(0);
    aws.disk.write("up", "");
    run.wait().exits(0);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_client_certificate_that_is_written_late_and_then_rotated_is_used() {
    let setup = EtcdSetup {
        pki: Some(Pki::new()),
        ..EtcdSetup::default()
    };
    let (cluster, aws) = (Cluster::start_with(1, setup), Aws::start());
    let pki = cluster.setup.pki.as_ref().unwrap();
    let (cert, key) = (aws.disk.path("cert"), aws.disk.path("key"));
    let install = |(new_cert, new_key): (String, String)| {
        std::fs::copy(new_key, &key).unwrap();
        std::fs::copy(new_cert, &cert).unwrap();
    };
    let tls = format!(
        "--etcd-cacert {} --etcd-cert {cert} --etcd-key {key}",
        pki.ca()
    );
    let mut run = aws.spawn(&format!("--etcd {} {tls} --etcd-size 1", cluster.local()));
    run.wait_for_log(&cert);
    let unknown_member = Pki::new();
    install(unknown_member.issue("root"));
    run.wait_for_log("--etcd-cert");
    install(pki.issue("root"));
    run.wait().exits(0);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn the_reason_for_a_window_that_never_passes_names_the_elections_since_3_4() {
    let (cluster, aws) = (Cluster::start(3), Aws::start());
    settles(&cluster, "--etcd-require all");
    let mut run = aws.spawn(&format!(
        "--etcd {} --stable-for 6 --timeout 8",
        cluster.local()
    ));
    eventually("the verdict", || {
        let leader = cluster.leader();
        let next = cluster.id(leader, (leader + 1) % 3);
        cluster.ctl_at(&cluster.url(leader), &format!("move-leader {next}"));
        testbed::pause(1.0);
        run.has_ended()
    });
    let ran = run.wait().exits(1);
    assert!(
        ran.check("etcd")["reason"].to_string().contains("election"),
        "{ran}"
    );
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_member_with_too_many_client_urls_is_refused_with_the_limit() {
    let mut cluster = Cluster::planned(1, EtcdSetup::default());
    let urls: Vec<_> = (0..9)
        .map(|n| format!("http://127.0.0.{}:2379", n + 1))
        .collect();
    cluster.launch(0, &format!("--advertise-client-urls {}", urls.join(",")));
    cluster.wait_until_serving(0);
    super::check(&cluster, "")
        .says("limit of 8 client URLs")
        .exits(1);
}
