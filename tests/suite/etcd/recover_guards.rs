//! What keeps a recovery from making a second cluster, or from losing data.

use std::time::Duration;

use nix::sys::signal::Signal;
use testbed::scaling::{Phase, ScalingGroup, Tooling};
use testbed::{Agent, Scratch, tool};

use super::join::{join, planned};
use super::recover::{
    data_entries, generations, launch, save, template, value, wait_for_log, watched,
};

const ALWAYS: &str = "recover = 'always'";

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_nothing_is_restored_while_a_member_may_come_back() {
    let files = Scratch::new();
    let mut group = watched(template(Tooling::Manual, 3, &files, ALWAYS));
    let ids: Vec<_> = group.instances.iter().map(|it| it.id.clone()).collect();
    group.kill(0);
    // One is cut off, and goes on reporting. The other is frozen, and then stopped and detached.
    group.instances[1].host.execute("ip", "link set eth0 down");
    group.instances[2].signal_all(Signal::SIGSTOP);
    launch(&mut group, 1);
    let cut_off = format!("{} is running and may regain quorum", ids[1]);
    let frozen = format!("{} is running, and has not reported", ids[2]);
    group.recover_until(&cut_off).exits(1).says(&frozen);
    (
        group.instances[2].is_stopped,
        group.instances[2].is_detached,
    ) = (true, true);
    let refused = group.recover_until(&format!("{} is stopped", ids[2]));
    assert!(refused.report()["recovery"]["token"].is_null());
    group
        .recover("--confirm 0123456789ab")
        .exits(1)
        .says("nothing is ordered");
    join(&mut group, 3, "--timeout 3")
        .exits(1)
        .says(&cut_off)
        .says("cfn-ready recover --store");

    group.operator.state().denied = vec!["DescribeInstances"];
    group.recover("").exits(3).says("nothing is restored");
    group.operator.state().denied.clear();
    group.operator.state().caller_account = "999999999999";
    group
        .recover("")
        .exits(3)
        .says("these credentials are of account 999999999999");

    group.instances[1].host.execute("ip", "link set eth0 up");
    (
        group.instances[2].is_stopped,
        group.instances[2].is_detached,
    ) = (false, false);
    group.instances[2].signal_all(Signal::SIGCONT);
    group.run_until_whole();
    assert_eq!(generations(&files), 1);
    assert_eq!(value(&mut group, 3, "late"), "2");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_store_that_is_used_or_unreadable_gets_no_empty_cluster() {
    let files = Scratch::new();
    let mut group = planned(1, template(Tooling::Manual, 1, &files, ALWAYS));
    files.write("store/generations/1.json", "{");
    join(&mut group, 0, "--timeout 2")
        .exits(3)
        .says("the store cannot be read");

    let failed = r#"{"format":1,"generation":1,"cluster_id":null,"time":"2026-01-01T00:00:00Z",
        "group":null,"initial_members":["i-0123456789abcdef0"]}"#;
    files.write("store/generations/1.json", failed);
    join(&mut group, 0, "--timeout 2")
        .exits(1)
        .says("a store with a new prefix");

    std::fs::remove_file(files.path("store/generations/1.json")).unwrap();
    files.write("store/snapshots/20261231T120000.250Z-final-0123abcd.db", "");
    join(&mut group, 0, "--timeout 2")
        .exits(1)
        .says("snapshots and no record");
    assert_eq!(group.instances[0].environment(), "");
}

/// Kills `join` each time that it logs a step, until the cluster is whole.
fn kill_after_each_step(group: &mut ScalingGroup, number: usize) -> usize {
    for kills in 0.. {
        group.instances[number].start_join();
        let has_acted = |group: &ScalingGroup| {
            let log = group.instances[number].join_log();
            log.contains("done: ") || log.contains("keeping watch")
        };
        group.run_until("a step", has_acted);
        if group.voters_seen_by(number).is_some() {
            return kills;
        }
    }
    unreachable!()
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_restore_that_fails_or_dies_leaves_one_cluster_or_a_new_plan() {
    let files = Scratch::new();
    let mut group = watched(template(Tooling::Manual, 1, &files, ALWAYS));
    group.kill(0);
    let real = tool("etcd-3.5/usr/bin/etcdutl");
    // It restores, and then does as the file `after` says.
    let script = format!(
        "#!/bin/sh\n{} \"$@\" || exit\ncase \"$*\" in *--data-dir*) . {};; esac\n",
        real.display(),
        files.write("after", "echo the disk is full; exit 1")
    );
    group.template.store.as_mut().unwrap().restore_tool =
        files.write_with_mode("tool", script, 0o755).into();
    launch(&mut group, 1);
    group.recover_until("the disk is full");
    assert!(data_entries(&group, 1).is_empty() && generations(&files) == 1);

    files.write(
        "after",
        format!("touch {}; sleep 60", files.path("restored")),
    );
    group.instances[1].start_join();
    group.run_until("the tool has run", |_| {
        std::fs::exists(files.path("restored")).unwrap()
    });
    assert_eq!(data_entries(&group, 1), ["cfn-ready-restore"]);

    // This one dies between its claim and etcd's start.
    files.write("after", "");
    group.instances[1].starts_etcd = false;
    group.instances[1].start_join();
    wait_for_log(&mut group, 1, "done: let etcd start");
    launch(&mut group, 1);
    wait_for_log(
        &mut group,
        2,
        "has restored the cluster, and does not serve yet",
    );
    assert_eq!(generations(&files), 2);
    group.instances[2].processes.clear();
    group.kill(1);

    assert!(kill_after_each_step(&mut group, 2) > 0);
    assert_eq!(generations(&files), 3);
    assert_eq!(value(&mut group, 2, "early"), "1");
    assert_eq!(data_entries(&group, 2), ["member"]);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_data_that_was_restored_by_hand_is_kept_until_it_is_saved() {
    let files = Scratch::new();
    let mut group = watched(template(Tooling::Manual, 1, &files, ""));
    let snapshot = files.path(&format!("store/snapshots/{}", save(&mut group, 0)));
    group.kill(0);
    group.launch();
    let data = group.instances[1].aws.disk.path("data");
    let etcdutl = Agent::launched_by([tool("etcd-3.5/usr/bin/etcdutl")]);
    etcdutl
        .run(&format!("snapshot restore {snapshot} --data-dir {data}"))
        .exits(0);

    let run = |group: &mut ScalingGroup| {
        let running = group.instances[1].spawn("run --timeout 2");
        group.wait_for(running)
    };
    run(&mut group).says("may be the last copy");
    assert!(group.instances[1].aws.effects().is_empty());
    group.instances[1].aws.state().lifecycle_state = Some("Terminated".into());
    let mut leaving = group.instances[1].spawn("leave");
    leaving.wait_for_log("holds etcd data");
    drop(leaving);
    group.publish();
    let refused = join(&mut group, 1, "")
        .exits(1)
        .says("If it was restored by hand");
    refused.says("the data is now in the store");
    group.recover_until("holds data of another cluster, saved as");
    run(&mut group);
    assert_eq!(group.instances[1].aws.effects(), ["hook ABANDON"]);

    group.kill(1);
    launch(&mut group, 1);
    let plan = group.recover_until("holds other data");
    let warning = plan.check("recover")["warnings"][0].to_string();
    let name = warning
        .split(' ')
        .find(|word| word.ends_with(".db"))
        .unwrap();
    let chosen = group.recover(&format!("--snapshot {name}")).exits(1);
    let token = chosen.report()["recovery"]["token"].clone();
    group
        .recover(&format!(
            "--snapshot {name} --confirm {}",
            token.as_str().unwrap()
        ))
        .exits(0);
    group.run_until_whole();
    assert_eq!(value(&mut group, 2, "late"), "2");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_leave_holds_the_last_copy_until_it_is_saved_and_lets_go_of_an_ended_generation() {
    let files = Scratch::new();
    let mut group = watched(template(Tooling::Manual, 3, &files, ALWAYS));
    group.kill(0);
    group.instances[1].processes.clear();
    group.instances[1].stop_etcd();
    group.instances[2].processes.clear();
    group.instances[2].stop_etcd();
    let leave = |group: &mut ScalingGroup, number: usize, flags: &str| {
        let instance = &mut group.instances[number];
        instance.phase = Phase::Leaving;
        instance.aws.state().hook_name = "leave";
        group.publish();
        group.instances[number].spawn(&format!("leave {flags}"))
    };

    let (store, away) = (files.path("store"), files.path("away"));
    std::fs::rename(&store, &away).unwrap();
    files.write("store", "");
    let mut leaving = leave(&mut group, 1, "--timeout 1");
    group.wait_for_log(&mut leaving, "this instance's data is not saved");
    group.run_for(Duration::from_secs(1), |_| false);
    assert!(group.instances[1].aws.effects().is_empty());
    std::fs::remove_file(&store).unwrap();
    std::fs::rename(&away, &store).unwrap();
    group.wait_for(leaving).says("-survivor-");
    assert_eq!(group.instances[1].aws.effects(), ["hook ABANDON"]);
    group.run_until("it is terminated", |group| {
        group.instances[1].phase == Phase::Terminated
    });

    group.instances[2].starts_etcd = true;
    group.instances[2].start_join();
    let leaving = leave(&mut group, 2, "");
    launch(&mut group, 1);
    group.wait_for(leaving).exits(0);
    assert_eq!(group.instances[2].aws.effects(), ["hook CONTINUE"]);
    assert_eq!(value(&mut group, 3, "late"), "2");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_survivor_that_is_forced_to_go_on_alone_withdraws_its_report() {
    let files = Scratch::new();
    let mut group = watched(template(Tooling::Manual, 3, &files, ""));
    group.kill(0);
    group.kill(1);
    let plan = group.recover_until("--confirm");
    let forced = group.instances[2].environment() + "ETCD_FORCE_NEW_CLUSTER=true\n";
    group.instances[2].aws.disk.write("etcd.env", forced);
    group.instances[2].restart_etcd();
    group.ctl(2, "put forced 1");
    let report = format!("store/recovery/1/{}.json", group.instances[2].id);
    group.run_until("the report lapses", |_| {
        files.read(&report).contains("1970-01-01")
    });

    // The person's host does not reach the member.
    let token = plan.report()["recovery"]["token"].clone();
    let flags = format!(
        "--etcd http://127.0.0.1:1 --confirm {}",
        token.as_str().unwrap()
    );
    group.recover(&flags).exits(3).says("nothing is ordered");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_an_initial_member_that_has_lost_its_disk_creates_no_empty_cluster() {
    let files = Scratch::new();
    let mut group = watched(template(Tooling::Manual, 1, &files, ""));
    group.status = "CREATE_IN_PROGRESS";
    group.instances[0].processes.clear();
    group.instances[0].stop_etcd();
    let disk = &group.instances[0].aws.disk;
    std::fs::remove_file(disk.path("etcd.env")).unwrap();
    for directory in ["data", "state"] {
        std::fs::remove_dir_all(disk.path(directory)).unwrap();
    }
    group.publish();
    join(&mut group, 0, "--timeout 5")
        .exits(1)
        .says("has reported no data");
    assert_eq!(group.instances[0].environment(), "");
}

/// A change of users raises no revision.
#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_stale_survivor_does_not_undo_a_change_of_users() {
    let files = Scratch::new();
    let mut group = watched(template(Tooling::Manual, 3, &files, ALWAYS));
    group.instances[2].host.execute("ip", "link set eth0 down");
    group.ctl(0, "get early");
    group.ctl(0, "user add alice:secret");
    save(&mut group, 0);
    group.kill(0);
    group.kill(1);
    group.instances[2].host.execute("ip", "link set eth0 up");
    group.instances[2].restart_etcd();
    group.run_until_whole();
    assert_eq!(group.ctl(2, "user list"), "alice\n");
    // A copy of a database has its index too.
    let records = files.contents("store/snapshots");
    let copies = records
        .iter()
        .filter(|it| it.contains(r#""reason":"survivor""#));
    assert!(copies.clone().count() > 0 && copies.clone().all(|it| !it.contains(r#""index":0"#)));
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_nothing_is_restored_while_aws_cannot_be_read() {
    let files = Scratch::new();
    let mut group = watched(template(Tooling::Manual, 1, &files, ALWAYS));
    group.kill(0);
    group.launch();
    for action in ["DescribeScalingActivities", "DescribeInstances"] {
        group.instances[1].aws.state().denied = vec![action];
        join(&mut group, 1, "--timeout 4").says(action);
        assert_eq!(generations(&files), 1);
    }
    group.instances[1].aws.state().denied.clear();
    join(&mut group, 1, "").exits(0).says("done: restore");
}
