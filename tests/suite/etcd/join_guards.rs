//! `join` when disks are late, its own files are damaged, AWS tells little, or the member cannot work.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant, SystemTime};

use testbed::aws::GroupInstance;
use testbed::scaling::{LaunchTemplate, ScalingGroup, Tooling};
use testbed::{Ran, repository};

use super::join::{assert_unlocked, created, join, planned, spawn};

fn path(group: &ScalingGroup, number: usize, name: &str) -> String {
    group.instances[number].aws.disk.path(name)
}

/// etcd stops, and the environment file is lost, as in a reboot.
fn reboot(group: &mut ScalingGroup, number: usize) {
    group.instances[number].stop_etcd();
    let _ = fs::remove_file(path(group, number, "etcd.env"));
    group.instances[number].starts_etcd = true;
}

fn command(group: &mut ScalingGroup, number: usize, line: &str) -> Ran {
    let running = group.instances[number].spawn(line);
    group.wait_for(running)
}

fn member_id(group: &mut ScalingGroup, asked: usize, number: usize) -> String {
    let members = group.ctl(asked, "member list");
    let line = members
        .lines()
        .find(|line| line.contains(&group.instances[number].id));
    line.unwrap().split(',').next().unwrap().into()
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_voter_starts_on_its_data_whatever_has_become_of_the_state_files() {
    let mut group = created(3);
    let (id, record) = (
        member_id(&mut group, 1, 0),
        path(&group, 0, "state/join.json"),
    );
    let whole = fs::read_to_string(&record).unwrap();
    let later = whole.replace("\"format\":1", "\"format\":2");
    for content in [Some(""), Some(&whole[..40]), Some(&later), None] {
        reboot(&mut group, 0);
        if let Some(content) = content {
            fs::write(&record, content).unwrap();
        } else {
            // Nothing can be written below a file.
            fs::remove_dir_all(path(&group, 0, "state")).unwrap();
            fs::write(path(&group, 0, "state"), "").unwrap();
        }
        join(&mut group, 0, "").exits(0);
        group.run_until("it votes again", |group| group.voters_seen_by(0).is_some());
        assert_eq!(member_id(&mut group, 0, 0), id);
    }

    // A peer's volume is not this instance's, though its data lists this instance too.
    reboot(&mut group, 1);
    reboot(&mut group, 2);
    fs::remove_dir_all(path(&group, 1, "state")).unwrap();
    let flags = format!("--data-dir {}", path(&group, 2, "data"));
    let owner = format!("the data of instance {}", group.instances[2].id);
    join(&mut group, 1, &flags)
        .exits(1)
        .says(&owner)
        .never_says("empty");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_member_is_not_replaced_while_its_volume_may_still_be_mounted() {
    let mut group = created(3);
    let id = member_id(&mut group, 1, 0);
    let (data, away) = (path(&group, 0, "data"), path(&group, 0, "away"));
    reboot(&mut group, 0);
    fs::rename(&data, &away).unwrap();
    let mut running = spawn(&group, 0, "");
    group.wait_for_log(&mut running, "Waiting 1m for a volume");
    fs::rename(&away, &data).unwrap();
    group.wait_for(running).exits(0);
    assert_eq!(member_id(&mut group, 1, 0), id);

    reboot(&mut group, 0);
    fs::rename(&data, &away).unwrap();
    let began = Instant::now();
    join(&mut group, 0, "--timeout 150")
        .exits(0)
        .says("whose data is lost");
    assert!(began.elapsed() >= Duration::from_secs(60));
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn found_counts_only_in_a_new_group_and_a_warm_pool_is_no_loss() {
    let mut group = planned(1, LaunchTemplate::new(Tooling::Manual, 1));
    let change = |group: &ScalingGroup, age| {
        let mut state = group.instances[0].aws.state();
        state.group.created = SystemTime::now() - Duration::from_secs(age);
    };
    change(&group, 2 * 86_400);
    join(&mut group, 0, "--found --timeout 0")
        .exits(1)
        .says("--found counts only");
    assert_eq!(group.instances[0].environment(), "");

    change(&group, 60);
    let mut state = group.instances[0].aws.state();
    let pooled = GroupInstance::in_service("i-0000aaaa", "10.9.0.99");
    state.group.instances.push(GroupInstance {
        lifecycle_state: None,
        ec2_state: "stopped",
        ..pooled
    });
    state.history.activity(
        "prod-nodes",
        "Launching a new EC2 instance into warm pool: i-0000aaaa",
        "",
    );
    drop(state);
    group.instances[0]
        .spawn("join --found --dry-run")
        .wait()
        .exits(0)
        .says("_STATE=new");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_an_instance_that_ec2_does_not_list_is_gone_only_if_it_was_here() {
    let mut group = created(3);
    let gone = group.instances[0].id.clone();
    group.kill(0);
    let new = group.launch();
    group.instances[new]
        .aws
        .state()
        .group
        .hidden_from_ec2
        .push(gone.clone());
    join(&mut group, new, "--timeout 20")
        .exits(1)
        .says("another region or account");
    assert_eq!(group.voters_seen_by(1), Some(vec![0, 1, 2]));

    let launch = format!("Launching a new EC2 instance: {gone}");
    group.instances[new]
        .aws
        .state()
        .history
        .activity("prod-nodes", &launch, "");
    join(&mut group, new, "")
        .exits(0)
        .says("whose instance is gone");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_it_joins_while_a_zone_is_out() {
    let mut group = created(3);
    let gone = group.instances[0].id.clone();
    group.kill(0);
    let new = group.launch();
    let mut state = group.instances[new].aws.state();
    state.history.activity(
        "prod-nodes",
        &format!("Terminating EC2 instance: {gone}"),
        "",
    );
    state.group.in_failed_zone.push(gone);
    drop(state);
    join(&mut group, new, "").exits(0);
    assert_eq!(group.voters_seen_by(new), Some(vec![1, 2, 3]));
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_dead_member_is_replaced_under_a_forgotten_lock() {
    let mut group = created(3);
    command(&mut group, 1, "lock --stable-for 0 --timeout 60").exits(0);
    let lock = group.ctl(1, "get /cfn-ready/lock");
    group.kill(0);
    let new = group.launch();
    join(&mut group, new, "").exits(0);
    assert_eq!(group.voters_seen_by(new), Some(vec![1, 2, 3]));
    assert_eq!(group.ctl(1, "get /cfn-ready/lock"), lock);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_learner_that_its_peers_cannot_reach_is_not_promoted() {
    let mut group = created(3);
    let new = group.launch();
    let host = &group.instances[new].host;
    let url = format!("http://{}:2380", host.address);
    let rule = "add rule ip cut in iif != lo tcp dport 2380 drop";
    host.execute("nft", &format!("'add table ip cut; add chain ip cut in {{ type filter hook input priority 0; }}; {rule}'"));
    let mut running = spawn(&group, new, "");
    group.wait_for_log(
        &mut running,
        &format!("not every voter can connect to its peer URL {url}"),
    );
    assert_eq!(group.voters_seen_by(0), Some(vec![0, 1, 2]));
    command(&mut group, new, "check").exits(1).says(&url);

    group.instances[new]
        .host
        .execute("nft", "delete table ip cut");
    group.wait_for(running).exits(0);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_member_that_cannot_start_is_not_added_and_run_says_why() {
    let mut group = created(3);
    let new = group.launch();
    let instance = &group.instances[new];
    let old = instance
        .aws
        .disk
        .write("bin/etcd", "#!/bin/sh\necho 'etcd Version: 3.3.27'\n");
    fs::set_permissions(old, fs::Permissions::from_mode(0o755)).unwrap();
    let line = format!(
        "join --timeout 0 --config {}",
        path(&group, new, "config.toml")
    );
    let agent = instance.aws.agent().env("PATH", path(&group, new, "bin"));
    let cause = "this host has etcd 3.3.27";
    instance
        .host
        .visit(|| agent.run(&line))
        .exits(1)
        .says(cause);
    let ran = command(&mut group, new, "run --timeout 2 --dry-run --format json");
    ran.finds("etcd", "pending", cause);

    join(
        &mut group,
        new,
        "--timeout 0 --peer-url http://nowhere.invalid:2380",
    )
    .exits(1)
    .says("does not resolve");
    assert_eq!(group.ctl(0, "member list").lines().count(), 3);
    assert_unlocked(&mut group, 0);

    let sample = fs::read_to_string(repository().join("tests/cases/join-status-1.json")).unwrap();
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let status = path(&group, new, "state/join-status.json");
    fs::write(&status, &sample).unwrap();
    command(&mut group, new, "check")
        .exits(1)
        .never_says("waiting for /srv");
    fs::write(&status, sample.replace("an-earlier-boot", boot.trim())).unwrap();
    command(&mut group, new, "check")
        .exits(1)
        .says("waiting for /srv");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_the_alarm_of_a_dead_member_is_named_with_its_cure() {
    let mut group = created(3);
    let id = member_id(&mut group, 1, 0);
    let member = u64::from_str_radix(&id, 16).unwrap().to_string();
    let alarm = serde_json::json!({ "action": "ACTIVATE", "memberID": member, "alarm": "NOSPACE" });
    group.call(0, "maintenance/alarm", &alarm).unwrap();
    group.kill(0);
    let new = group.launch();
    let mut running = spawn(&group, new, "");
    group.wait_for_log(&mut running, "that member is gone");
    join(&mut group, new, "--dry-run")
        .says("NOSPACE")
        .says(&id)
        .says("alarm disarm");
    group.ctl(1, "alarm disarm");
    group.wait_for(running).exits(0);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_member_that_was_removed_or_is_damaged_hears_how_to_start_over() {
    let mut group = created(3);
    reboot(&mut group, 1);
    // That may have been the leader, and nobody is told to start over while there is no quorum.
    group.ctl(0, "put elected yes");
    let (database, saved) = (
        path(&group, 1, "data/member/snap/db"),
        path(&group, 1, "db"),
    );
    fs::rename(&database, &saved).unwrap();
    fs::write(&database, [7; 32_768]).unwrap();
    join(&mut group, 1, "")
        .exits(1)
        .says("db is damaged")
        .says("To start over");
    command(&mut group, 1, "check")
        .exits(1)
        .says("db is damaged");
    reboot(&mut group, 1);
    fs::rename(&saved, &database).unwrap();
    join(&mut group, 1, "").exits(0);
    command(&mut group, 1, "check --timeout 60 --stable-for 6").exits(0);

    let id = member_id(&mut group, 1, 0);
    group.instances[0].starts_etcd = false;
    group.instances[0].stop_etcd();
    group.ctl(1, &format!("member remove {id}"));
    command(&mut group, 0, "check --timeout 5")
        .exits(1)
        .says("has been removed")
        .says("To start over");
    join(&mut group, 0, "")
        .exits(1)
        .says("has been removed")
        .says("To start over");
}
