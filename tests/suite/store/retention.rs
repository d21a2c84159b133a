//! Which snapshots are taken and kept, and whose store it is.

use testbed::{Agent, Cluster, Scratch, repository};

use super::Site;

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn old_snapshots_go_after_an_upload_and_other_files_stay() {
    let (_cluster, site) = (Cluster::start(1), Site::with_directory());
    site.save("").exits(0);
    let kept = ["10 minutes", "20 minutes", "30 hours", "20 days"].map(|ago| site.plant(ago));
    let expired = ["40 days", "50 days"].map(|ago| site.plant(ago));
    let (damaged, later) = (site.plant("60 days"), site.plant("70 days"));
    let write = |name: &str, text| site.files.write(&format!("store/snapshots/{name}"), text);
    write(&damaged.replace(".db", ".json"), "{");
    write(&later.replace(".db", ".json"), r#"{"format":2}"#);
    let foreign = [
        "mine.db",
        "mine.json",
        "20200101T000000.000Z-manual-0123abcd.db",
    ];
    foreign.iter().for_each(|name| drop(write(name, "mine")));

    let before = site.file_names();
    site.save("--if-older-than 5m").exits(0).says("none is due");
    assert_eq!(site.file_names(), before);

    site.save("")
        .exits(0)
        .says("want of a record: 1 snapshot file")
        .says("it is corrupt")
        .says("it has format 2");
    assert_eq!(site.listed("name")[2..], kept);
    let mut gone = before;
    gone.retain(|name| !site.file_names().contains(name));
    let gone: Vec<_> = gone
        .iter()
        .map(|name| name.replace(".json", ".db"))
        .collect();
    assert_eq!(
        gone,
        [&expired[1], &expired[1], &expired[0], &expired[0]].map(String::clone)
    );
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_second_cluster_is_refused_even_with_the_same_id() {
    let (mut cluster, site) = (Cluster::start(1), Site::with_directory());
    cluster.ctl(0, "put key value");
    site.save("").exits(0);
    (1..5).for_each(|weeks| drop(site.plant(&format!("{} weeks", 10 + weeks))));
    let before = site.file_names();
    for (flags, words) in [
        ("", "this cluster is only at revision 1"),
        ("--initial-cluster-token other", "it belongs to cluster"),
    ] {
        cluster.wipe(0);
        cluster.launch(0, flags);
        cluster.wait_until_serving(0);
        for flags in ["", "--if-older-than 5m"] {
            site.save(flags)
                .exits(1)
                .says(words)
                .says("a store of its own");
        }
    }
    let flags = format!(
        "--config /dev/null --etcd {} --store {}",
        cluster.local(),
        site.store
    );
    let check = site
        .agent
        .json(&format!("check {flags} --timeout 40"))
        .exits(0);
    assert!(check.says("belongs to cluster").check("etcd")["snapshot"]["name"].is_null());
    let doctor = site.agent.json(&format!("doctor {flags}"));
    doctor.finds("store", "broken", "belongs to cluster");

    std::fs::remove_dir_all(site.files.path("store/generations")).unwrap();
    site.save("").exits(1).says("it belongs to cluster");
    assert_eq!(site.file_names(), before);
}

#[test]
fn a_store_of_format_1_is_listed() {
    let site = Site::with_directory();
    let stem = "20261231T120000.250Z-final-0123abcd";
    let sample = |name| std::fs::read(repository().join("tests/cases").join(name)).unwrap();
    let put = |name: &str, content: Vec<u8>| Scratch::write(&site.files, name, content);
    put(
        "store/generations/1.json",
        sample("generation-format-1.json"),
    );
    put(
        &format!("store/snapshots/{stem}.json"),
        sample("snapshot-format-1.json"),
    );
    put(&format!("store/snapshots/{stem}.db"), "test".into());
    let expected = serde_json::json!({
        "name": format!("{stem}.db"), "time": "2026-12-31T12:00:00Z", "bytes": 4,
        "sha256": "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
        "revision": 41, "generation": 1, "member": "i-0123456789abcdef0", "reason": "final",
        "linearizable": true, "url": format!("{}/snapshots/{stem}.db", site.store),
    });
    assert_eq!(site.list(), [expected]);
    let text = site.agent.run(&site.line("--list")).exits(0);
    text.says(&format!(
        "2026-12-31T12:00:00Z  41        0 KiB  final   i-0123456789abcdef0  {stem}.db"
    ));

    put("store/generations/2.json", r#"{"format":2}"#.into());
    let ran = site.run("--list").exits(3).says("it has format 2");
    assert!(ran.report()["snapshots"].is_null());
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_cluster_with_the_same_id_deletes_nothing_once_its_revision_has_caught_up() {
    let (mut cluster, site) = (Cluster::start(1), Site::with_directory());
    cluster.ctl(0, "put key value");
    site.save("").exits(0);
    (1..5).for_each(|weeks| drop(site.plant(&format!("{} weeks", 10 + weeks))));
    cluster.wipe(0);
    cluster.launch(0, "");
    cluster.wait_until_serving(0);
    site.save("").exits(1);
    (0..2).for_each(|_| drop(cluster.ctl(0, "put key value")));
    site.save("").exits(0).says("so no old snapshot is deleted");
    assert_eq!(site.list().len(), 6);

    std::fs::remove_file(site.files.path("store/generations/shared")).unwrap();
    site.save("").exits(0);
    assert_eq!(site.list().len(), 3);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_record_that_another_user_wrote_stops_no_snapshot() {
    let (_cluster, root) = (Cluster::start(1), Site::with_directory());
    let mut user = root.neighbour();
    let binary = std::fs::read(testbed::binary()).unwrap();
    let binary = root.files.write_with_mode("cfn-ready", binary, 0o755);
    Agent::launched_by(["chmod", "777", &root.files.path("")])
        .run("")
        .exits(0);
    user.agent = Agent::launched_by(["setpriv", "--reuid=65534", &binary]);
    user.save("").exits(0);
    root.save("").exits(0);
    user.save("").exits(0).says("permission denied");
    assert_eq!(root.list().len(), 3);
}
