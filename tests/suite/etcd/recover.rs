//! A cluster that has lost quorum comes back from its store.

use std::path::Path;

use serde_json::{Value, json};
use testbed::scaling::{Ending, LaunchTemplate, ScalingGroup, Stack, StoreSetup, Tooling};
use testbed::{Scratch, tool};

use super::join::{assert_unlocked, join, planned};

pub fn template(tooling: Tooling, size: usize, files: &Scratch, settings: &str) -> LaunchTemplate {
    std::fs::create_dir_all(files.path("store")).unwrap();
    let store = StoreSetup {
        join_settings: settings.into(),
        ..StoreSetup::at(files.path("store"))
    };
    LaunchTemplate {
        store: Some(store),
        ..LaunchTemplate::new(tooling, size)
    }
}

/// A cluster whose `join`s keep watch. The key `early` is in a snapshot, and `late` is not.
pub fn watched(template: LaunchTemplate) -> ScalingGroup {
    let mut group = planned(template.size, template);
    group.instances.iter_mut().for_each(|it| it.start_join());
    wait_until_watching(&mut group);
    group.status = "CREATE_COMPLETE";
    group.ctl(0, "put early 1");
    save(&mut group, 0);
    group.ctl(0, "put late 2");
    for number in group.active() {
        assert_eq!(value(&mut group, number, "late"), "2");
        flush_database(&mut group, number);
    }
    group
}

/// A member that is killed may lose the writes of its last 100 ms, even those that it has served.
/// etcd commits them to its database before it sends a snapshot.
fn flush_database(group: &mut ScalingGroup, number: usize) {
    let files = Scratch::new();
    group.ctl(number, &format!("snapshot save {}", files.path("db")));
}

pub fn wait_until_watching(group: &mut ScalingGroup) {
    group.run_until("every join keeps watch", |group| {
        let is_watching = |number: &usize| {
            group.instances[*number]
                .join_log()
                .contains("keeping watch")
        };
        group.active().iter().all(is_watching)
    });
}

/// Returns the snapshot's name.
pub fn save(group: &mut ScalingGroup, number: usize) -> String {
    let saving = group.instances[number].spawn("snapshot --format json");
    let report = group.wait_for(saving).exits(0).report();
    report["snapshots"][0]["name"].as_str().unwrap().into()
}

pub fn launch(group: &mut ScalingGroup, how_many: usize) {
    for _ in 0..how_many {
        let number = group.launch();
        group.instances[number].start_join();
    }
}

pub fn value(group: &mut ScalingGroup, number: usize, key: &str) -> String {
    let printed = group.ctl(number, &format!("get {key} --print-value-only"));
    printed.trim().into()
}

pub fn wait_for_log(group: &mut ScalingGroup, number: usize, words: &str) {
    group.run_until(words, |group| {
        group.instances[number].join_log().contains(words)
    });
}

pub fn generations(files: &Scratch) -> usize {
    std::fs::read_dir(files.path("store/generations")).map_or(0, Iterator::count)
}

fn revision(group: &mut ScalingGroup, number: usize) -> i64 {
    let reply: Value = serde_json::from_str(&group.ctl(number, "get none -w json")).unwrap();
    reply["header"]["revision"].as_i64().unwrap()
}

/// The entries of an instance's data directory.
pub fn data_entries(group: &ScalingGroup, number: usize) -> Vec<String> {
    let entries = std::fs::read_dir(group.instances[number].aws.disk.path("data"));
    let names = entries
        .into_iter()
        .flatten()
        .map(|it| it.unwrap().file_name());
    let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_one_confirmation_restores_a_survivor_that_was_restarted() {
    let files = Scratch::new();
    let mut group = watched(template(Tooling::Manual, 3, &files, ""));
    group.recover("").exits(0).says("has quorum");
    group.ctl(2, "lease grant 600");
    // The restore brings this lock back, with the other keys.
    let locking = group.instances[2].spawn("lock --stable-for 0 --timeout 30");
    group.wait_for(locking).exits(0);
    group.kill(0);
    group.kill(1);
    let checking = group.instances[2].spawn("check --format json");
    let next = format!("cfn-ready recover --store {}", files.path("store"));
    let checked = group.wait_for(checking).exits(1).says(&next);
    checked.says(&format!("{} is terminated", group.instances[0].id));

    group.instances[2].restart_etcd();
    group.instances[2].start_join();
    launch(&mut group, 2);
    wait_for_log(&mut group, 3, "a restore needs an order");
    let plan = group
        .order_recovery()
        .says("only writes that had not reached")
        .says("and the last 100 ms of writes if its etcd was killed");
    let recovery = &plan.report()["recovery"];
    assert_eq!(recovery["snapshot"]["reason"], "survivor");
    let states = recovery["instances"].as_array().unwrap().iter();
    let states: Vec<_> = states.map(|it| json!([it["state"], it["data"]])).collect();
    let (dead, empty) = (
        json!(["terminated", "member"]),
        json!(["running", "no data"]),
    );
    let survivor = json!(["running", "survivor, data saved"]);
    assert_eq!(states, [dead.clone(), dead, survivor, empty.clone(), empty]);

    group.run_until_whole();
    assert_eq!(value(&mut group, 2, "late"), "2");
    assert!(revision(&mut group, 2) > 1_000_000_000);
    let entries = data_entries(&group, 2);
    assert!(
        entries.len() == 2 && entries[1].starts_with("member.2"),
        "{entries:?}"
    );
    assert_eq!(data_entries(&group, 3), ["member"]);
    group.run_until("the lock is free", |group| {
        let reply = group.call(3, "kv/range", &json!({"key": "L2Nmbi1yZWFkeS9sb2Nr"}));
        reply.is_some_and(|reply| reply["kvs"].is_null())
    });
    assert!(group.ctl(3, "lease list").contains("found 1 leases"));
    (2..5).for_each(|number| group.instances[number].restart_etcd());
    group.run_until_whole();
    save(&mut group, 3);
    group.recover("").exits(0);
    group.confirm(&plan).exits(1).says("nothing is ordered");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_waiting_join_saves_a_survivor_of_a_cluster_that_had_no_store() {
    let files = Scratch::new();
    let mut group = super::join::created(3);
    group.ctl(2, "put late 2");
    group.kill(0);
    group.kill(1);
    let checking = group.instances[2].spawn("check --format json");
    group
        .wait_for(checking)
        .exits(1)
        .says("give this group's `join --watch` a store");

    let new = group.launch();
    let waited = join(&mut group, new, "--timeout 3")
        .exits(1)
        .says("`cfn-ready recover`");
    waited.says(&format!("{} is terminated", group.instances[1].id));
    group.kill(new);

    group.template = template(Tooling::Manual, 3, &files, "recover = 'always'");
    launch(&mut group, 2);
    group.run_until("two voters", |group| {
        group.voters_seen_by(4) == Some(vec![4, 5])
    });
    assert_eq!(value(&mut group, 4, "late"), "2");

    // Without `--watch` it keeps its data, and holds nobody up.
    group.instances[2].template = group.template.clone();
    group.instances[2].configure();
    join(&mut group, 2, "")
        .exits(1)
        .says("cfn-ready join --reset");
    join(&mut group, 2, "--reset").exits(0);
    group.run_until_whole();
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_the_last_of_two_voters_restores_its_own_data() {
    let files = Scratch::new();
    let mut group = watched(template(Tooling::Manual, 1, &files, ""));
    launch(&mut group, 1);
    group.run_until_whole();
    group.ctl(1, "put later 3");
    group.kill(0);
    group.order_recovery();
    group.run_until_whole();
    assert_eq!(value(&mut group, 1, "later"), "3");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_group_that_is_scaled_to_0_and_back_or_created_again_needs_no_person() {
    let files = Scratch::new();
    let mut stack = Stack::new(template(Tooling::CfnReady, 3, &files, ""));
    assert_eq!(stack.create(), Ending::Complete);
    for (round, status) in ["UPDATE_COMPLETE", "CREATE_IN_PROGRESS"]
        .into_iter()
        .enumerate()
    {
        stack
            .group
            .ctl(3 * round, &format!("put round{round} kept"));
        stack.scale_in(0);
        assert!(stack.settle(testbed::TIMEOUT));
        (stack.group.desired, stack.group.status) = (3, status);
        stack.group.run_until_whole();
        assert!(stack.settle(testbed::TIMEOUT));
    }
    assert_eq!(stack.group.active(), [6, 7, 8]);
    assert_eq!(value(&mut stack.group, 8, "round0"), "kept");
    assert_eq!(value(&mut stack.group, 8, "round1"), "kept");
    assert!(revision(&mut stack.group, 8) > 2_000_000_000);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_after_the_loss_of_all_a_damaged_snapshot_needs_a_second_confirmation() {
    let files = Scratch::new();
    let mut group = watched(template(Tooling::Manual, 3, &files, ""));
    let newest = files.path(&format!("store/snapshots/{}", save(&mut group, 0)));
    let mut content = std::fs::read(&newest).unwrap();
    content[5000] ^= 1;
    std::fs::write(&newest, content).unwrap();
    (0..3).for_each(|number| group.kill(number));
    launch(&mut group, 3);
    let first = group.order_recovery().says("would lose every write since");

    let second = group
        .recover_until("is stale")
        .says("at revision 3, is damaged");
    assert!(data_entries(&group, 3).is_empty() && generations(&files) == 1);
    group
        .confirm(&first)
        .exits(1)
        .says("the token is not that of the present plan");
    // Two people confirm at once.
    let token = second.report()["recovery"]["token"].clone();
    let flags = format!("--confirm {}", token.as_str().unwrap());
    for confirming in [group.spawn_recover(&flags), group.spawn_recover(&flags)] {
        group
            .wait_for(confirming)
            .exits(0)
            .says("the restore is ordered");
    }
    group.run_until_whole();
    assert_eq!(generations(&files), 2);
    assert_eq!(value(&mut group, 5, "early"), "1");
    assert_eq!(value(&mut group, 5, "late"), "");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_new_stack_begins_with_the_snapshot_that_it_is_given() {
    let (old_files, files) = (Scratch::new(), Scratch::new());
    let mut old = watched(template(Tooling::Manual, 1, &old_files, ""));
    let snapshot = old_files.path(&format!("store/snapshots/{}", save(&mut old, 0)));
    let setting = format!("restore-from = '{snapshot}'");

    old.template = template(Tooling::Manual, 1, &old_files, &setting);
    let refused = old.launch();
    join(&mut old, refused, "")
        .exits(1)
        .says("did not begin with");
    drop(old);

    let mut group = planned(3, template(Tooling::Manual, 3, &files, &setting));
    let missing = format!("--restore-from {} --timeout 3", files.path("none.db"));
    join(&mut group, 0, &missing).exits(1).says("there is no");
    assert_eq!(generations(&files), 0);
    group.instances.iter_mut().for_each(|it| it.start_join());
    group.run_until_whole();
    assert_eq!(value(&mut group, 2, "late"), "2");

    // The setting stays in the user data of every later instance.
    group.status = "UPDATE_IN_PROGRESS";
    group.kill(0);
    let replacement = group.launch();
    join(&mut group, replacement, "").exits(0);
    assert_unlocked(&mut group, replacement);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn on_3_4_a_tool_that_cannot_raise_the_revision_needs_a_person() {
    let files = Scratch::new();
    let mut template = template(Tooling::Manual, 1, &files, "recover = 'always'");
    template.release = Some("3.4");
    let store = template.store.as_mut().unwrap();
    store.restore_tool = tool("etcd-3.4/usr/bin/etcdctl");
    let mut group = watched(template);
    let doctor = group.instances[0].spawn("doctor");
    group.wait_for(doctor).says("cannot raise the revision");
    group.kill(0);

    let store = group.template.store.as_mut().unwrap();
    let tool = std::mem::replace(&mut store.restore_tool, Path::new("/no/etcdutl").into());
    launch(&mut group, 1);
    let doctor = group.instances[1].spawn("doctor");
    group
        .wait_for(doctor)
        .exits(1)
        .says("cannot run /no/etcdutl");
    let refused = group.recover_until("no waiting instance can restore");
    refused
        .says("cannot run /no/etcdutl")
        .never_says("--confirm");

    group.instances[1]
        .template
        .store
        .as_mut()
        .unwrap()
        .restore_tool = tool;
    group.instances[1].configure();
    group.instances[1].start_join();
    wait_for_log(&mut group, 1, "too old to raise the revision");
    group.order_recovery().says("restart every kube-apiserver");
    group.run_until_whole();
    assert_eq!(value(&mut group, 1, "early"), "1");
    assert!(revision(&mut group, 1) < 100);
}

/// Without quorum etcd accepts no password, so the survivor's data comes from its disk.
#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_cluster_with_tls_and_passwords_is_recovered_on_a_disk_that_has_room() {
    let files = Scratch::new();
    let mut template = template(Tooling::Manual, 3, &files, "recover = 'always'");
    template.pki = Some(testbed::Pki::new().into());
    let mut group = watched(template);
    for line in [
        "user add root:secret",
        "user grant-role root root",
        "auth enable",
    ] {
        group.ctl(0, line);
    }
    let password = files.write("password", "secret");
    let login = format!("join --etcd-user root --etcd-password-file {password}");
    let start = |group: &mut ScalingGroup, number: usize, flags: &str| {
        let instance = &mut group.instances[number];
        instance.processes = vec![("join", instance.spawn(&format!("{login} {flags}")))];
    };
    assert_eq!(value(&mut group, 2, "late"), "2");
    group.kill(0);
    group.kill(1);
    start(&mut group, 2, "--watch --recover never");

    let new = group.launch();
    let data = group.instances[new].aws.disk.path("data");
    let shell = |line: String| {
        testbed::Agent::launched_by(["sh", "-c", &line])
            .run("")
            .exits(0)
    };
    shell(format!(
        "mkdir {data} && mount -t tmpfs -o size=50m none {data}"
    ));
    let doctor = group.instances[new].spawn("doctor");
    group
        .wait_for(doctor)
        .exits(1)
        .says("a restore takes 128 MiB");
    start(&mut group, new, "--watch");
    let waiting = format!("waiting for {} to restore", group.instances[2].id);
    wait_for_log(&mut group, new, &waiting);
    assert_eq!(generations(&files), 1);

    shell(format!("umount {data}"));
    start(&mut group, new, "--watch");
    wait_for_log(&mut group, 2, "done: record that this member is a voter");
    assert_eq!(value(&mut group, 2, "late"), "2");
    assert!(group.ctl(new, "user list").contains("root"));
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_learner_that_starts_only_after_the_loss_holds_nothing_up() {
    let files = Scratch::new();
    let mut group = watched(template(Tooling::Manual, 3, &files, ""));
    group.kill(0);
    launch(&mut group, 1);
    group.instances[3].starts_etcd = false;
    wait_for_log(&mut group, 3, "done: let etcd start");
    group.kill(1);
    group.instances[3].starts_etcd = true;
    group.order_recovery().says("learner, data");
    group.run_until_whole();
    assert_eq!(value(&mut group, 3, "late"), "2");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_running_cluster_gets_its_record_when_it_is_given_a_store() {
    let (files, mut group) = (Scratch::new(), super::join::created(1));
    group.instances[0].template = template(Tooling::Manual, 1, &files, "");
    group.instances[0].configure();
    let mut watching = group.instances[0].spawn("join --watch");
    group.wait_for_log(&mut watching, "keeping watch");
    let record = files.read("store/generations/1.json");
    assert!(
        record.contains(r#""name":"prod-nodes","region":"eu-west-1""#),
        "{record}"
    );
    watching.signal(nix::sys::signal::Signal::SIGTERM);
    group.wait_for(watching).exits(0);
    save(&mut group, 0);
}
