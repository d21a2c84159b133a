//! `lock` and `unlock`, and what the lock does to `gate`, `spare` and `all`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use nix::sys::signal::Signal;
use testbed::departing::{Instances, instance_id};
use testbed::{Agent, Cluster, EtcdSetup, Pki, Ran, Running, Scratch, TIMEOUT, eventually, pause};

use super::deployments::enable_auth;
use super::wait_for_exit;

const PATIENT: &str = "--timeout 60";

fn run(group: &Instances, member: usize, verb: &str, flags: &str) -> Ran {
    group.spawn(member, verb, flags).wait()
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_refusal_names_the_holder_and_only_the_holder_or_force_frees_the_lock() {
    let group = Instances::of(Cluster::start(3));
    run(&group, 0, "lock", "--timeout 60 --reason 'kernel update'").exits(0);
    for (verb, flags) in [
        ("lock", "--timeout 0"),
        ("gate", ""),
        ("check", "--etcd-require spare"),
        ("check", "--etcd-require all"),
    ] {
        run(&group, 1, verb, flags)
            .says("has held the lock since 20")
            .exits(1)
            .says("m0 (")
            .says(&instance_id(0))
            .says("kernel update")
            .says("cfn-ready unlock --force");
    }
    run(&group, 1, "check", PATIENT).exits(0);
    run(&group, 1, "gate", "--timeout 60 --lock-key /other").exits(0);
    run(&group, 0, "gate", PATIENT).exits(0);
    run(&group, 0, "lock", PATIENT).exits(0);
    run(&group, 1, "unlock", PATIENT)
        .exits(0)
        .says("nothing was changed");
    assert!(group.lock_value(2).contains(r#""name":"m0""#));

    let mut waiter = group.spawn(1, "lock", PATIENT);
    waiter.wait_for_log("has held the lock");
    run(&group, 0, "unlock", PATIENT).exits(0).says("freed");
    waiter.wait().exits(0);
    run(&group, 2, "unlock", "--force").exits(0).says("m1 (");
    assert_eq!(group.lock_value(2), "");

    for value in ["garbage", r#"'{"format":2}'"#] {
        group
            .cluster
            .ctl(0, &format!("put /cfn-ready/lock {value}"));
        run(&group, 0, "lock", "--timeout 0")
            .says("counts as held")
            .exits(1);
        run(&group, 0, "unlock", PATIENT).exits(0);
        assert_ne!(group.lock_value(2), "");
    }
    // From a host that has no member.
    let line = format!(
        "unlock --force --config /dev/null --etcd {} --state-dir {}",
        group.cluster.url(0),
        group.aws[0].disk.path("elsewhere")
    );
    let outside = &group.cluster.lan.switch;
    outside.visit(|| Agent::new().run(&line)).exits(0);
    assert_eq!(group.lock_value(2), "");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn each_of_100_races_has_one_winner_since_3_4() {
    let group = Instances::of(Cluster::start(4));
    // The leader would first count heartbeats, and so lose every race.
    let followers = [1, 2, 3].map(|step| (group.cluster.leader() + step) % 4);
    let mut races = 0;
    // On a loaded machine a slow commit can make the gate refuse all three, which is no race.
    for _ in 0..150 {
        let racers = followers.map(|member| group.spawn(member, "lock", "--timeout 0"));
        let ends = racers.map(Running::wait);
        let winners: Vec<_> = (0..3)
            .filter(|member| ends[*member].code == 0)
            .map(|racer| followers[racer])
            .collect();
        assert!(winners.len() <= 1, "{winners:?} all won");
        let deleted = group.cluster.ctl(0, "del /cfn-ready/lock --prev-kv");
        if let [winner] = winners[..] {
            assert!(deleted.contains(&format!(r#""name":"m{winner}""#)));
            races += 1;
        }
        if races == 100 {
            return;
        }
    }
    panic!("only {races} races had a winner");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn three_restarts_at_once_take_turns_and_lose_no_write() {
    let (mut group, files) = (Instances::of(Cluster::start(3)), Scratch::new());
    let (is_over, urls) = (AtomicBool::new(false), group.cluster.urls(0..3));
    let etcdctl = group.cluster.program("etcdctl");
    let write = || {
        // It also ends where the test has failed.
        let end = Instant::now() + 2 * TIMEOUT;
        let numbers =
            (0..).take_while(|_| !is_over.load(Ordering::Relaxed) && Instant::now() < end);
        let put = |n: &usize| {
            pause(0.3);
            etcdctl.run(&format!("--endpoints {urls} put w/{n} v")).code == 0
        };
        numbers.filter(put).collect::<Vec<_>>()
    };
    let written = std::thread::scope(|scope| {
        let writer = scope.spawn(write);
        // The command stops its member, and the test starts it again, as a service manager would.
        let lockers = [0, 1, 2].map(|member| {
            let pid = group.cluster.members[member].process.as_ref().unwrap().id();
            let stopped = files.path(&format!("stopped-{member}"));
            let script = format!("kill {pid}; until [ -e {stopped} ]; do sleep 0.05; done");
            group.spawn(member, "lock", &format!("--timeout 5m -- sh -c '{script}'"))
        });
        for _ in 0..3 {
            let mut down = Vec::new();
            eventually("a member stops", || {
                let members = group.cluster.members.iter_mut().enumerate();
                down = members
                    .filter_map(|(n, m)| m.process.as_mut().unwrap().has_ended().then_some(n))
                    .collect();
                !down.is_empty()
            });
            assert_eq!(down.len(), 1, "{down:?} are down together");
            files.write(&format!("stopped-{}", down[0]), "");
            // The other two still take writes.
            group.cluster.ctl((down[0] + 1) % 3, "put meanwhile v");
            group.cluster.launch(down[0], "");
        }
        for locker in lockers {
            locker.wait().exits(0).says("freed");
        }
        is_over.store(true, Ordering::Relaxed);
        writer.join().unwrap()
    });
    let kept = group.cluster.ctl(0, "get w/ --prefix --keys-only");
    assert!(!written.is_empty());
    for number in written {
        assert!(kept.lines().any(|key| key == format!("w/{number}")));
    }
    assert_eq!(files.contents("").len(), 3);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_command_that_fails_or_leaves_its_member_down_keeps_the_lock() {
    let mut group = Instances::of(Cluster::start(3));
    for (command, words) in [
        ("-- sh -c 'echo output; exit 7'", "exit status: 7"),
        ("--command-timeout 1 -- sleep 60", "within 1s"),
    ] {
        run(&group, 0, "lock", &format!("{PATIENT} {command}"))
            .exits(1)
            .finds("command", "broken", words);
        assert!(group.lock_value(1).contains("granted"));
        run(&group, 0, "unlock", PATIENT).exits(0);
    }
    let pid = group.cluster.members[0].process.as_ref().unwrap().id();
    run(&group, 0, "lock", &format!("--timeout 3 -- kill -9 {pid}"))
        .exits(1)
        .finds("lock", "pending", "stays held");
    wait_for_exit(&mut group.cluster, 0);

    // Only the local endpoint is listed, so these go through the peers that were remembered.
    run(&group, 0, "lock", PATIENT).exits(0);
    let mut unlock = group.spawn(0, "unlock", PATIENT);
    unlock.wait_for_log("stays held");
    // A yes that is given meanwhile is not that `unlock`'s to free.
    run(&group, 0, "lock", PATIENT).exits(0);
    unlock.wait().exits(0).says("taken again");
    run(&group, 1, "unlock", "--force --timeout 60").exits(0);

    // The healthy ones may not stop now, and leave the key to the sick one.
    run(&group, 1, "lock", "--timeout 0")
        .says("may not be stopped")
        .exits(1);
    assert_eq!(group.lock_value(1), "");
    run(&group, 0, "lock", PATIENT).exits(0);
    group.cluster.launch(0, "");
    run(&group, 0, "unlock", PATIENT).exits(0).says("freed");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_lock_is_stale_once_its_instance_or_its_member_is_gone() {
    let mut group = Instances::of(Cluster::start(5));
    let try_lock = |group: &Instances| run(group, 0, "lock", "--timeout 0");
    run(&group, 4, "lock", PATIENT).exits(0);
    group.cluster.kill(4);
    group.change(|aws| aws.group.instances[4].ec2_state = "shutting-down");
    try_lock(&group).says("m4 (").exits(1);
    group.change(|aws| aws.group.instances[4].ec2_state = "terminated");
    group.change(|aws| aws.denied = vec!["DescribeInstances"]);
    try_lock(&group).says("ec2:DescribeInstances").exits(1);
    group.change(|aws| aws.denied.clear());
    run(&group, 0, "gate", PATIENT).exits(0);
    run(&group, 3, "lock", PATIENT).exits(0);

    for gone in [4, 3] {
        let id = group.cluster.id(0, gone);
        group.cluster.ctl(0, &format!("member remove {id}"));
    }
    run(&group, 0, "lock", PATIENT).exits(0);

    // The sample's holder is an instance that EC2 has long forgotten.
    let sample = include_str!("../../cases/lock-format-1.json").trim();
    let put = |value: &str| {
        group
            .cluster
            .ctl(0, &format!("put /cfn-ready/lock '{value}'"))
    };
    put(&sample.replace("1790000000", "4000000000"));
    try_lock(&group).says("it is joining").exits(1);
    put(&sample.replace("1790000000", "1000000000"));
    try_lock(&group).says("another region or account").exits(1);
    let launch = "Launching a new EC2 instance: i-0fedcba9876543210";
    group.change(|state| _ = state.history.activity("prod-nodes", launch, ""));
    run(&group, 0, "lock", PATIENT).exits(0);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_claim_that_was_left_behind_is_confirmed_or_given_back_since_3_4() {
    let group = Instances::of(Cluster::start(3));
    run(&group, 0, "lock", PATIENT).exits(0);
    let granted = group.lock_value(0);
    // What a process leaves behind whose claim was committed, and whose reply was lost.
    let claim = granted.replace("granted", "claimed");
    let put = |value: &str| {
        group
            .cluster
            .ctl(0, &format!("put /cfn-ready/lock '{value}'"))
    };
    put(&claim);
    run(&group, 1, "lock", "--timeout 0").says("m0 (").exits(1);
    run(&group, 0, "lock", PATIENT).exits(0);

    // It is given back on a no, which a grant is not.
    group.cluster.signal(2, Signal::SIGKILL);
    let refused = || run(&group, 0, "lock", "--timeout 0");
    refused().says("may not be stopped").exits(1);
    assert!(group.lock_value(0).contains("granted"));
    put(&claim);
    eventually("the claim is given back", || {
        refused().exits(1);
        group.lock_value(0).is_empty()
    });
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn under_tls_and_rbac_rights_on_the_one_key_are_enough_since_3_4() {
    let setup = EtcdSetup {
        pki: Some(Pki::new()),
        // Every poll logs in, and three members that hash at full cost starve a busy machine.
        flags: "--bcrypt-cost 4",
        ..EtcdSetup::default()
    };
    let group = Instances::of(Cluster::start_with(3, setup));
    let pki = group.cluster.setup.pki.as_ref().unwrap();
    let (ca, (cert, key)) = (pki.ca(), pki.issue("probe"));
    let flags = format!("{PATIENT} --etcd-cacert {ca} --etcd-cert {cert} --etcd-key {key}");
    enable_auth(&group.cluster);
    run(&group, 0, "lock", &flags)
        .exits(3)
        .finds("lock", "unknown", "readwrite permission");

    // The role is made with the very commands that `doctor` prints.
    let files = Scratch::new();
    let config = "[lock]\ntimeout = 60\n[etcd]\nendpoints = ['https://127.0.0.1:2379']";
    let config = files.write("config.toml", config);
    let doctor = group.aws[0]
        .agent()
        .json(&format!("doctor --config {config}"));
    let commands = doctor.report()["etcd_role"].clone();
    for command in commands.as_array().unwrap() {
        let line = command.as_str().unwrap().replace("USER", "probe");
        group.cluster.ctl(0, line.trim_start_matches("etcdctl "));
    }
    run(&group, 0, "lock", &flags).exits(0);
    let password = files.write("password", "probePassword");
    let login = format!("{flags} --etcd-user probe --etcd-password-file {password}");
    run(&group, 0, "unlock", &login).exits(0).says("freed");
    run(&group, 1, "lock", &login).exits(0);

    group.cluster.ctl(0, "user revoke-role probe cfn-ready");
    run(&group, 0, "gate", &flags).exits(3);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_command_frees_only_a_lock_that_it_took_itself() {
    let group = Instances::of(Cluster::start(3));
    let lock = |command: &str| run(&group, 0, "lock", &format!("{PATIENT} {command}"));
    lock("-- /nonexistent")
        .exits(1)
        .finds("command", "broken", "cannot be run")
        .says("freed");
    assert_eq!(group.lock_value(1), "");

    lock("").exits(0);
    lock("-- true").exits(0).says("an earlier call");
    lock("-- /nonexistent").exits(1).says("stays held");
    assert!(group.lock_value(1).contains("granted"));
    run(&group, 0, "unlock", PATIENT).exits(0).says("freed");
}
