//! A store in a real S3 server.

use testbed::aws::Fault;
use testbed::debian::Example;
use testbed::s3::{BUCKET, S3Server, S3Setup, s3_error};
use testbed::{Cluster, Pki, Reply, Scratch, Server};

use super::{Site, large_cluster};

#[test]
#[ignore = "needs root, etcd and MinIO: run `make test`"]
fn a_bucket_under_sse_kms_in_another_region_is_reached_over_tls_through_a_proxy() {
    let (cluster, pki) = (large_cluster(), Pki::new());
    let s3 = S3Server::start_with(S3Setup {
        region: "ap-south-1",
        pki: Some(&pki),
        is_hardened: true,
        ..S3Setup::default()
    });
    let proxy = Server::start(|request| Reply::Tunnel(request.target.clone()));
    let mut site = Site::with_bucket(s3.agent().env("https_proxy", proxy.url()));
    site.save("").exits(3).says("certificate");

    site.agent = site.agent.env("AWS_CA_BUNDLE", pki.ca());
    site.store += " 1+é";
    site.save("").exits(0);
    site.verify(&cluster).exits(0);
    let key = format!(
        "etcd/prod%201%2B%C3%A9/snapshots/{}",
        site.listed("name")[0]
    );
    let headers = s3.download(&key, &site.files.path("copy.db"));
    assert!(headers.contains("aws:kms"), "{headers}");
    assert!(
        proxy
            .requests()
            .iter()
            .any(|seen| seen.target == s3.address)
    );
}

#[test]
#[ignore = "needs root, etcd and MinIO: run `make test`"]
fn the_policy_that_doctor_prints_is_enough_and_doctor_finds_what_is_missing() {
    let (cluster, s3) = (large_cluster(), S3Server::start());
    let mut site = Site::with_bucket(s3.agent());
    let line = format!(
        "doctor --config /dev/null --etcd {} --store {}",
        cluster.local(),
        site.store
    );
    let doctor = site
        .agent
        .json(&line)
        .finds("store", "ready", "no snapshot yet");
    assert_eq!((s3.keys().len(), s3.unfinished_uploads()), (0, 0));

    let mut policy = doctor.report()["policy"].clone();
    let statements = policy["Statement"].as_array_mut().unwrap();
    statements.retain(|statement| statement["Resource"].to_string().contains(":s3:::"));
    for template in ["rolling", "refresh"] {
        let path = format!("packaging/cloudformation/etcd-{template}.yaml");
        let text = std::fs::read_to_string(testbed::repository().join(path)).unwrap();
        for statement in &*statements {
            let actions = statement["Action"]
                .to_string()
                .replace('"', "")
                .replace(',', ", ");
            assert!(text.contains(&actions), "{actions}");
        }
    }
    for action in [
        "s3:ListBucket",
        "s3:PutObject",
        "s3:ListBucketMultipartUploads",
    ] {
        let lacking = policy
            .to_string()
            .replace(&format!("{action}\""), "s3:GetObject\"");
        let agent = s3
            .agent()
            .envs(s3.keys_limited_to(&lacking.parse().unwrap()));
        agent.json(&line).finds("store", "broken", action);
    }

    let keys = s3.keys_limited_to(&policy);
    site.agent = s3.agent().envs(keys.clone());
    site.save("--verbose")
        .exits(0)
        .never_says(&keys[1].1)
        .never_says(&keys[2].1);
    site.verify(&cluster).exits(0);
    site.agent
        .json(&line)
        .finds("store", "ready", "its newest snapshot is");
}

#[test]
#[ignore = "needs root, etcd and MinIO: run `make test`"]
fn of_hosts_whose_timers_fire_together_one_saves() {
    let (_cluster, s3) = (Cluster::start(1), S3Server::start());
    // Every host has found no snapshot, and written its record, before any goes on.
    let all_have_begun = std::sync::Barrier::new(3);
    let records = std::sync::Mutex::new(Vec::new());
    let address = s3.address.clone();
    let mock = Server::start(move |request| {
        let mut records = records.lock().unwrap();
        let is_record = request.method == "PUT" && request.path().contains("Z-scheduled-");
        let is_new = is_record && records.len() < 3 && !records.contains(&request.target);
        records.extend(is_new.then(|| request.target.clone()));
        drop(records);
        is_new.then(|| all_have_begun.wait());
        let reply = testbed::s3::forward(request, &address);
        is_new.then(|| all_have_begun.wait());
        reply
    });
    let site = Site::with_bucket(s3.agent().env("AWS_ENDPOINT_URL_S3", mock.url()));
    let hosts = [(); 3].map(|()| site.neighbour());
    let flags = "--etcd http://127.0.0.1:2379 --if-older-than 5m";
    for running in hosts.each_ref().map(|host| host.spawn(flags)) {
        running.wait().exits(0);
    }
    assert_eq!((site.list().len(), s3.keys().len()), (1, 3));
}

#[test]
#[ignore = "needs root and MinIO: run `make test`"]
fn no_error_is_taken_for_an_empty_store() {
    let s3 = S3Server::start();
    let mut site = Site::with_bucket(s3.agent());
    assert_eq!(site.list().len(), 0);
    site.agent = s3.agent().env("AWS_SECRET_ACCESS_KEY", "wrong");
    site.run("--list").exits(3).says("SignatureDoesNotMatch");
    for (reply, words) in [
        (s3_error(403, "AccessDenied"), "this needs s3:ListBucket"),
        (s3_error(404, "NoSuchBucket"), "NoSuchBucket"),
        (s3_error(200, "InternalError"), "InternalError"),
        (Reply::text(404, ""), "not the service's own"),
        (Reply::text(200, ""), "not the service's own"),
        (Reply::text(200, "<Welcome/>"), "not the service's own"),
        (
            Reply::text(200, "<ListBucketResult><Name>"),
            "not the service's own",
        ),
        (
            Reply::new(200, "text/html", "<html>Log in</html>"),
            "a web page",
        ),
        (Reply::Endless, "does not end"),
    ] {
        let mock = s3.behind_mock(move |_| Some(Fault::Instead(reply.clone())));
        site.agent = s3.agent().env("AWS_ENDPOINT_URL_S3", mock.url());
        let ran = site.run("--list").exits(3).says(words);
        assert!(ran.report()["snapshots"].is_null());
    }
}

#[test]
#[ignore = "needs root, etcd and MinIO: run `make test`"]
fn under_the_templates_client_policy_check_reads_the_age_and_no_snapshot() {
    let (cluster, s3) = (Cluster::start(1), S3Server::start());
    let flags = format!("--config /dev/null --store s3://{BUCKET}/etcd");
    let etcd = format!("--etcd {}", cluster.local());
    let files = Scratch::new();
    let state = format!("--state-dir {}", files.path("state"));
    s3.agent()
        .run(&format!("snapshot {flags} {etcd} {state}"))
        .exits(0);
    for example in [Example::EtcdRolling, Example::EtcdRefresh] {
        let client = s3
            .agent()
            .envs(s3.keys_limited_to(&example.client_policy(BUCKET)));
        client
            .run(&format!("check {flags} {etcd} --format prometheus"))
            .says("\ncfn_ready_etcd_store_readable 1\n")
            .never_says("age_seconds +Inf");
        client
            .run(&format!("snapshot {flags} --verify"))
            .exits(3)
            .says("s3:GetObject");
        let neighbour = format!("certificate {flags}/other --out {}", files.path("pki"));
        s3.agent().run(&format!("{neighbour} --create-ca")).exits(0);
        client.run(&format!("{neighbour}-2")).says("s3:GetObject");
    }
}
