//! A store in a directory, and faults of etcd's stream.

use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use testbed::{Agent, Aws, Break, Cluster, Relay, Running, Scratch, eventually};

use super::{Site, large_cluster};

const MIB: usize = 1024 * 1024;

fn relay(after_bytes: usize, how: Break) -> (Relay, String) {
    let relay = Relay::start("127.0.0.1:2379", after_bytes, how);
    let flags = format!("--etcd {}", relay.url);
    (relay, flags)
}

/// A snapshot that has written a part, and gets no further.
fn stalled(site: &Site) -> Running {
    let running = site.spawn(&relay(12 * MIB, Break::Stall).1);
    eventually("a part is written", || {
        site.file_names().iter().any(|name| {
            let file = std::fs::metadata(format!("{}/snapshots/{name}", site.store));
            name.starts_with('.') && file.is_ok_and(|file| file.len() > MIB as u64)
        })
    });
    running
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn files_are_private_and_synced_before_they_appear_and_aws_is_not_asked() {
    let (_cluster, aws) = (Cluster::start(1), Aws::start());
    let mut site = Site::with_directory();
    let trace = site.files.path("trace");
    let calls = "trace=fsync,rename,renameat,renameat2";
    site.agent = (aws.agent()).behind(["strace", "-f", "-y", "-e", calls, "-o", &trace]);
    site.save("").exits(0);
    assert_eq!(aws.server.requests().len(), 0);

    let trace = site.files.read("trace");
    let calls: Vec<_> = trace.lines().filter(|line| line.contains('(')).collect();
    let rename = calls
        .iter()
        .position(|call| call.contains(".db\""))
        .unwrap();
    let is_sync_of = |call: &str, path| call.contains("fsync") && call.contains(path);
    assert!(is_sync_of(calls[rename - 1], "/.cfn-ready-"), "{trace}");
    assert!(is_sync_of(calls[rename + 1], "/snapshots>"), "{trace}");
    assert!(
        calls.iter().any(|call| is_sync_of(call, "/store>")),
        "{trace}"
    );

    let paths = Agent::launched_by(["find"]).run(&site.store).stdout;
    for path in paths.lines() {
        let mode = std::fs::metadata(path).unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{path}");
    }
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_stream_that_is_cut_changed_or_stalled_leaves_nothing_and_removes_nothing() {
    let (_cluster, site) = (large_cluster(), Site::with_directory());
    site.save("").exits(0);
    (1..5).for_each(|weeks| drop(site.plant(&format!("{} weeks", 10 + weeks))));
    let before = site.file_names();
    for (how, words) in [
        (Break::Cut, "broke off"),
        (Break::FlipBit, "does not match its SHA-256"),
        (Break::Stall, "no progress for 30s"),
    ] {
        let ran = site.run(&relay(12 * MIB, how).1);
        ran.exits(1)
            .finds("snapshot", "broken", words)
            .never_says("xxxx");
        assert_eq!(site.file_names(), before, "{how:?}");
    }
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_slow_snapshot_outlasts_every_limit_and_none_piles_up_behind_it() {
    let (cluster, site) = (large_cluster(), Site::with_directory());
    let (relay, flags) = relay(MIB, Break::Slow(MIB / 2));
    let slow = site.spawn(&flags);
    relay.wait_until_broken();
    let scheduled = "--if-older-than 5m";
    site.save(scheduled)
        .exits(0)
        .says("another is being saved on this host");
    site.neighbour()
        .save(scheduled)
        .exits(0)
        .says(".db is being saved");
    let mut manual = site.spawn("--etcd http://127.0.0.1:2379");
    manual.wait_for_log("waiting for another snapshot");

    let ran = slow.wait_up_to(3 * testbed::TIMEOUT).exits(0);
    assert!(ran.report()["elapsed_ms"].as_u64().unwrap() > 30_000);
    manual.wait().exits(0);
    assert_eq!(site.list().len(), 2);
    site.verify(&cluster).exits(0);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn sigterm_cleans_up_at_once_and_after_sigkill_the_next_snapshot_does() {
    let (_cluster, site) = (large_cluster(), Site::with_directory());
    let running = stalled(&site);
    running.signal(Signal::SIGTERM);
    running.wait().exits(3).says("interrupted");
    assert_eq!(site.file_names(), [""; 0]);

    drop(stalled(&site));
    assert_eq!((site.file_names().len(), site.list().len()), (2, 0));
    site.save("--if-older-than 5m").exits(0).says("saved");
    assert_eq!((site.file_names().len(), site.list().len()), (2, 1));
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn the_upload_of_a_host_that_died_is_removed_by_another_after_half_an_hour() {
    let (_cluster, site) = (large_cluster(), Site::with_directory());
    drop(stalled(&site));
    let record = site.file_names().pop().unwrap();
    let neighbour = site.neighbour();
    for (age, is_left) in [("29 minutes", true), ("31 minutes", false)] {
        let line = format!("--date '{age} ago' {}/snapshots/{record}", site.store);
        Agent::launched_by(["touch"]).run(&line).exits(0);
        neighbour.save("--if-older-than 5m").exits(0);
        assert_eq!(site.file_names().contains(&record), is_left);
    }
    assert_eq!((site.file_names().len(), site.list().len()), (2, 1));
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_full_disk_is_named_and_costs_no_snapshot() {
    let (_cluster, site) = (large_cluster(), Site::with_directory());
    let snapshot = |flags| format!("{} {}", site.agent.line(), site.line(flags));
    let save = snapshot("--etcd http://127.0.0.1:2379");
    let script = format!(
        "mkdir {store}; mount -t tmpfs -o size=30m tmpfs {store}; {save} && ! {save} && \
         ls -A {store}/snapshots | wc -l && TMPDIR={store} {}",
        snapshot("--verify"),
        store = site.store,
    );
    let shell = site
        .agent
        .clone()
        .through(["unshare", "--mount", "sh", "-c", &script]);
    let ran = shell.run("").exits(3).says("no space left on device");
    ran.says("\n2\n").says("are free; set TMPDIR");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn verify_finds_a_damaged_file_and_changes_none() {
    let (cluster, site) = (Cluster::start(1), Site::with_directory());
    site.verify(&cluster).exits(1).says("holds no snapshot");
    site.save("").exits(0);
    let other = std::fs::read(&site.listed("url")[0]).unwrap();
    cluster.ctl(0, "put key value");
    site.save("").exits(0);
    let path = &site.listed("url")[0];
    let good = std::fs::read(path).unwrap();
    site.verify(&cluster).exits(0);
    assert_eq!(std::fs::read(path).unwrap(), good);
    site.run("--verify").exits(3).says("give --restore-tool");
    site.run("--verify --restore-tool true")
        .exits(3)
        .says("no command `snapshot restore`");

    let script =
        "#!/bin/sh\n[ $3 = --help ] && echo --data-dir || kill -KILL ${KILL_PARENT:+$PPID} $$";
    let programs = Scratch::new();
    let tool = programs.write_with_mode("tool", script, 0o755);
    let line = site.line(&format!("--verify --restore-tool {tool}"));
    let agent = Agent::new().env("TMPDIR", site.files.path(""));
    agent
        .run(&line)
        .exits(3)
        .says("matches its SHA-256, but")
        .says("SIGKILL");
    // The next run removes the copy that a killed one has left.
    agent.env("KILL_PARENT", "1").run(&line).exits(-1);
    assert_eq!(std::fs::read_dir(site.files.path("")).unwrap().count(), 3);

    let mut flipped = good.clone();
    flipped[good.len() / 2] ^= 1;
    for (content, words) in [
        (&flipped[..], "does not match its SHA-256"),
        (&good[..good.len() - 32], "its size has changed"),
        (&[], "its size has changed"),
        (&other, "not the file that was saved"),
    ] {
        std::fs::write(path, content).unwrap();
        site.verify(&cluster).exits(1).says(words);
    }
    let left = std::fs::read_dir(site.files.path("")).unwrap();
    assert_eq!(left.count(), 2, "only the store and the state directory");
}

#[test]
#[ignore = "needs root: run `make test`"]
fn doctor_warns_that_leave_would_save_to_the_root_disk() {
    let config = "store = '/cfn-ready-no-such-store'\n[etcd]\nendpoints = ['http://127.0.0.1:1']\n\
                  [leave]\nlifecycle-hook = 'leave'";
    let files = Scratch::new();
    let line = format!("doctor --config {}", files.write("config.toml", config));
    Agent::new()
        .run(&line)
        .says("its snapshots go with the instance");
}

#[test]
fn wrong_flags_are_refused_before_anything_is_asked() {
    for (flags, words) in [
        ("--list", "needs --store"),
        ("--store backups --list", "or an absolute path"),
        ("--store /backups", "needs --etcd"),
        ("--store /backups --list --verify", "only one of"),
        ("--store /backups --list --if-older-than 5m", "only one of"),
        ("--store /backups --if-older-than soon", "--if-older-than"),
    ] {
        let ran = Agent::new().run(&format!("snapshot --config /dev/null {flags}"));
        ran.exits(2).says(words);
    }
    let ran = Agent::new().run("check --config /dev/null --file / --store /backups");
    ran.exits(2).says("a store needs --etcd");
}

#[test]
fn a_store_behind_a_dangling_link_is_not_taken_to_be_empty() {
    let files = Scratch::new();
    std::os::unix::fs::symlink(files.path("unmounted"), files.path("volume")).unwrap();
    let (store, state) = (files.path("volume/store"), files.path("state"));
    let list = format!("snapshot --list --config /dev/null --store {store} --state-dir {state}");
    Agent::new()
        .run(&list)
        .exits(3)
        .says("is a link to nothing");
    std::fs::create_dir(files.path("unmounted")).unwrap();
    Agent::new().run(&list).exits(0);
}
