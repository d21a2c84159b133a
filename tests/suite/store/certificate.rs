//! `certificate`, with OpenSSL as the judge of what it writes.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};

use serde_json::json;
use testbed::s3::{BUCKET, S3Server};
use testbed::{Agent, Lan, Ran, Running, repository};

use super::Site;

const FILES: [&str; 3] = ["ca.crt", "tls.crt", "tls.key"];

fn spawn(site: &Site, flags: &str) -> Running {
    let (store, out) = (&site.store, site.files.path("pki"));
    (site.agent).spawn(&format!(
        "certificate -v --config /dev/null --store {store} --out {out} {flags}"
    ))
}

fn certificate(site: &Site, flags: &str) -> Ran {
    spawn(site, flags)
        .wait()
        .never_says("PRIVATE KEY")
        .never_says("MIG")
}

fn files(site: &Site) -> [String; 3] {
    FILES.map(|name| site.files.read(&format!("pki/{name}")))
}

/// OpenSSL accepts it for a server and for a client, and the key is its own.
#[track_caller]
fn assert_usable(site: &Site) {
    let script = "for purpose in sslserver sslclient; do \
        openssl verify -x509_strict -purpose $purpose -CAfile ca.crt tls.crt || exit; done; \
        test \"$(openssl x509 -in tls.crt -noout -pubkey)\" = \"$(openssl pkey -in tls.key -pubout)\"";
    let script = format!("cd {}; {script}", site.files.path("pki"));
    Agent::launched_by(["sh", "-c", &script]).run("").exits(0);
}

#[test]
#[ignore = "needs root and OpenSSL: run `make test`"]
fn it_holds_the_names_and_addresses_and_belongs_to_the_owner_of_the_directory() {
    let (lan, site) = (Lan::new(), Site::with_directory());
    let host = lan.add_host(6);
    host.move_in();
    fs::create_dir(site.files.path("pki")).unwrap();
    chown(site.files.path("pki"), Some(1234), Some(4321)).unwrap();
    certificate(
        &site,
        "--create-ca --name root --name Etcd.example.com --name fd00::1",
    )
    .exits(0);
    assert_usable(&site);
    let shown = format!(
        "x509 -noout -subject -ext subjectAltName -in {}",
        site.files.path("pki/tls.crt")
    );
    Agent::launched_by(["openssl"])
        .run(&shown)
        .says("root\n")
        .says(
            "DNS:root, DNS:Etcd.example.com, IP Address:FD00:0:0:0:0:0:0:1, IP Address:10.9.0.7, \
         IP Address:127.0.0.1, IP Address:0:0:0:0:0:0:0:1, DNS:localhost",
        );
    let stat = |name| fs::metadata(site.files.path(name)).unwrap();
    let key = stat("pki/tls.key");
    assert_eq!(
        (key.uid(), key.gid(), key.mode() & 0o777),
        (1234, 4321, 0o600)
    );
    assert_eq!(stat("store/ca/ca.json").mode() & 0o077, 0);
    assert_eq!(fs::read_dir(site.files.path("pki")).unwrap().count(), 3);
    let stored: serde_json::Value =
        serde_json::from_str(&site.files.read("store/ca/ca.json")).unwrap();
    assert!(
        !files(&site)
            .concat()
            .contains(stored["key"].as_str().unwrap().lines().nth(2).unwrap())
    );

    // Another common name, owner or address is a reason to renew.
    certificate(&site, "").exits(0).says("wrote");
    chown(site.files.path("pki"), Some(99), None).unwrap();
    certificate(&site, "").exits(0).says("wrote");
    assert_eq!(stat("pki/tls.key").uid(), 99);
    certificate(&site, "").exits(0).says("kept");
    host.execute("ip", "addr add fd00::7/64 dev eth0 nodad");
    certificate(&site, "")
        .exits(0)
        .says("wrote")
        .says("fd00::7");
}

#[test]
#[ignore = "needs OpenSSL: run `make test`"]
fn it_is_renewed_at_half_of_its_life_or_when_it_is_damaged_and_keeps_its_key() {
    let site = Site::with_directory();
    certificate(&site, "--create-ca --days 10").exits(0);
    let first = files(&site);
    certificate(&site, "--days 10").exits(0).says("kept");
    certificate(&site, "--days 19").exits(0).says("kept");
    assert_eq!(files(&site), first);
    for flags in [
        "--days 21",
        "--days 21 --name other",
        "--days 20 --name other",
        "--days 20 --name other --name gone.example",
        "--days 20 --name other",
    ] {
        let before = files(&site);
        certificate(&site, flags).exits(0).says("wrote");
        let [ca, renewed, key] = files(&site);
        assert!(ca == first[0] && renewed != before[1] && key == first[2]);
    }
    let other = site.neighbour();
    certificate(&other, "").exits(0);
    for (name, content) in [
        ("tls.crt", ""),
        ("tls.key", "junk"),
        ("tls.key", &*files(&other)[2]),
    ] {
        site.files.write(&format!("pki/{name}"), content);
        certificate(&site, "").exits(0).says("wrote");
        assert_usable(&site);
    }
}

#[test]
fn no_ca_is_made_unasked_or_for_a_cluster_that_exists() {
    let site = Site::with_directory();
    certificate(&site, "").exits(1).says("has no CA");
    let record = fs::read(repository().join("tests/cases/generation-format-1.json")).unwrap();
    site.files.write("store/generations/1.json", record);
    certificate(&site, "--create-ca")
        .exits(1)
        .says("would not trust a new CA");
    assert!(!fs::exists(site.files.path("store/ca")).unwrap());
    assert_eq!(files(&site).concat(), "");
    for flags in [
        "--days 0",
        "--days 1y",
        "--name https://etcd:2379",
        "--name 'a b'",
    ] {
        certificate(&site, flags).exits(2);
    }
}

#[test]
fn files_from_another_ca_are_never_replaced_and_neither_are_good_ones_by_a_damaged_ca() {
    let (site, other) = (Site::with_directory(), Site::with_directory());
    certificate(&site, "--create-ca --days 1").exits(0);
    let (before, stored) = (files(&site), site.files.read("store/ca/ca.json"));
    let moved = Site {
        store: other.store.clone(),
        ..site
    };
    certificate(&moved, "--create-ca")
        .exits(1)
        .says("not from the CA");
    certificate(&other, "--create-ca").exits(0);
    certificate(&moved, "").exits(1).says("not from the CA");

    let site = Site {
        store: moved.files.path("store"),
        ..moved
    };
    let mut mixed: serde_json::Value = serde_json::from_str(&stored).unwrap();
    mixed["key"] = files(&other)[2].clone().into();
    for (content, cause) in [
        (mixed.to_string(), "does not verify"),
        (
            stored.replace(
                "END CERTIFICATE-----",
                "END CERTIFICATE-----\\n-----BEGIN PRIVATE KEY-----",
            ),
            "is corrupt",
        ),
        (stored[..stored.len() - 9].into(), "it is corrupt"),
        (
            stored.replace("\"format\":1", "\"format\":2"),
            "has format 2",
        ),
    ] {
        site.files.write("store/ca/ca.json", content);
        certificate(&site, "--create-ca").exits(1).says(cause);
    }
    assert_eq!(files(&site), before);
}

#[test]
#[ignore = "needs OpenSSL: run `make test`"]
fn the_stored_format_1_still_issues_certificates() {
    let site = Site::with_directory();
    let sample = fs::read(repository().join("tests/cases/ca-format-1.json")).unwrap();
    site.files.write("store/ca/ca.json", sample);
    certificate(&site, "").exits(0);
    assert_usable(&site);
}

#[test]
#[ignore = "needs root, MinIO and OpenSSL: run `make test`"]
fn in_s3_racing_members_share_one_ca_and_a_denied_read_is_no_missing_ca() {
    let s3 = S3Server::start();
    let first = Site::with_bucket(s3.agent());
    let sites = [(); 5].map(|()| first.neighbour());
    // Two runs race for each directory too.
    let racing: Vec<_> = sites
        .iter()
        .chain(&sites)
        .map(|site| spawn(site, "--create-ca"))
        .collect();
    racing
        .into_iter()
        .for_each(|running| drop(running.wait().exits(0)));
    for site in &sites {
        assert_usable(site);
        assert_eq!(files(site)[0], files(&sites[0])[0]);
    }
    assert_eq!(s3.keys(), ["etcd/prod/ca/ca.json"]);

    let policy = json!({"Version": "2012-10-17", "Statement": [
        {"Effect": "Allow", "Action": "s3:PutObject", "Resource": format!("arn:aws:s3:::{BUCKET}/*")}
    ]});
    let [site, ..] = sites;
    let denied = Site {
        agent: s3.agent().envs(s3.keys_limited_to(&policy)),
        ..site
    };
    certificate(&denied, "")
        .exits(0)
        .says("a renewal would fail");
    certificate(&denied, "--days 365")
        .exits(3)
        .says("s3:GetObject");
    certificate(&denied.neighbour(), "--create-ca").exits(3);
}

#[test]
fn under_no_umask_may_others_write_to_a_directory_that_it_creates() {
    let mut site = Site::with_directory();
    site.agent = site
        .agent
        .behind(["sh", "-c", "umask 000; exec \"$0\" \"$@\""]);
    certificate(&site, "--create-ca").exits(0);
    assert_eq!(
        fs::metadata(site.files.path("pki")).unwrap().mode() & 0o777,
        0o755
    );
}
