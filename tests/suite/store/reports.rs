//! What `check`, a terminal and the shipped units show of snapshots.

use testbed::{Agent, Cluster, Image, Reply, Running, Server, eventually, tool};

use super::{Site, large_cluster};

fn check(site: &Site, format: &str) -> testbed::Ran {
    site.agent.run(&format!(
        "check --config /dev/null --etcd http://127.0.0.1:2379 --timeout 40 --store {} --format {format}",
        site.store
    ))
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn check_gives_the_age_in_each_format_and_only_warns() {
    let (_cluster, site) = (Cluster::start(1), Site::with_directory());
    check(&site, "text").exits(0).says("has no snapshot");
    let metrics = check(&site, "prometheus").says("\ncfn_ready_etcd_snapshot_age_seconds +Inf\n");
    let file = site.files.write("metrics", &metrics.stdout);
    let promtool = format!(
        "{} check metrics <{file}",
        tool("promtool/usr/bin/promtool").display()
    );
    Agent::launched_by(["sh", "-c", &promtool]).run("").exits(0);

    site.save("").exits(0);
    check(&site, "text")
        .exits(0)
        .says("the newest snapshot is")
        .never_says("is over");
    let (fresh, old) = (site.listed("url").remove(0), site.plant("2 hours"));
    std::fs::remove_file(fresh).unwrap();
    check(&site, "text")
        .exits(0)
        .says("is 2h")
        .says("is over 30m old");
    check(&site, "nagios").exits(1).says(" snapshot_age=72");
    check(&site, "prometheus").says("\ncfn_ready_etcd_snapshot_age_seconds 72");
    let snapshot = &check(&site, "json").exits(0).check("etcd")["snapshot"];
    assert_eq!(snapshot["name"], old);
    assert!((7200..7300).contains(&snapshot["age_seconds"].as_u64().unwrap()));

    let silent = Server::start(|_| Reply::Stall(String::new()));
    let site = Site::with_bucket(Agent::new().envs([
        ("AWS_ENDPOINT_URL", silent.url().as_str()),
        ("AWS_REGION", "eu-west-1"),
        ("AWS_ACCESS_KEY_ID", "key"),
        ("AWS_SECRET_ACCESS_KEY", "secret"),
    ]));
    let metrics = check(&site, "prometheus").exits(0);
    metrics
        .says("\ncfn_ready_etcd_store_readable 0\n")
        .never_says("snapshot_age");
    check(&site, "text")
        .exits(0)
        .says("gave no answer within 5s");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn only_a_terminal_is_shown_the_progress() {
    let (_cluster, site) = (large_cluster(), Site::with_directory());
    let line = site.line("--etcd http://127.0.0.1:2379");
    let arguments = [format!("{} {line}", site.agent.line()), "/dev/null".into()];
    let terminal = site.agent.clone().through(["script", "-qc"]);
    Running::start(terminal.command(&arguments))
        .wait()
        .says("saving 32 KiB of ");
    assert_eq!(site.agent.run(&line).exits(0).stderr, "");
}

#[test]
#[ignore = "needs root, systemd and etcd: run `make test`"]
fn the_timer_saves_when_one_is_due_and_a_failure_fails_no_unit() {
    let (mut cluster, image) = (Cluster::start(1), Image::new());
    let config = "store = '/share/store'\n[etcd]\nendpoints = ['http://127.0.0.1:2379']";
    let soon = "[Timer]\nOnActiveSec=1\nOnUnitInactiveSec=1\nRandomizedDelaySec=0";
    image
        .file("/etc/cfn-ready/config.toml", config)
        .file(
            "/etc/systemd/system/cfn-ready-snapshot.timer.d/soon.conf",
            soon,
        )
        .enable("cfn-ready-snapshot.timer");
    let boot = image.boot();
    let logs = |words| eventually(words, || boot.journal("cfn-ready-snapshot").contains(words));
    logs("none is due");
    assert_eq!(
        boot.shell("ls /share/store/snapshots/*-scheduled-*.db | wc -l"),
        "1"
    );
    cluster.kill(0);
    logs("no etcd member answers");
    boot.shell("systemctl stop cfn-ready-snapshot.timer; systemctl start cfn-ready-snapshot");
    assert_eq!(boot.shell("systemctl --failed --no-legend"), "");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_truncated_file_does_not_count_as_a_recent_snapshot() {
    let (_cluster, site) = (Cluster::start(1), Site::with_directory());
    site.save("").exits(0);
    let (fresh, old) = (site.listed("url").remove(0), site.plant("2 hours"));
    std::fs::write(&fresh, "").unwrap();

    let damage = "is damaged and does not count: it has 0 bytes";
    check(&site, "text")
        .exits(0)
        .says(damage)
        .says("is over 30m old");
    site.run("--list").exits(0).says(damage);
    assert_eq!(site.listed("name"), [old]);
    site.run("--verify").exits(1).says("its size has changed");
    site.save("--if-older-than 3h")
        .exits(0)
        .says(damage)
        .says("none is due");
    site.save("--if-older-than 5m")
        .exits(0)
        .says(damage)
        .never_says("none is due");
    check(&site, "text").exits(0).never_says("is over");
    assert!(std::fs::exists(fresh).unwrap());
}
