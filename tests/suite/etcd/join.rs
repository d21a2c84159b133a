//! `join` brings an instance into its group's cluster.

use std::sync::Arc;

use nix::sys::signal::Signal;
use testbed::scaling::{LaunchTemplate, ScalingGroup, Tooling};
use testbed::{Pki, Ran, Reply, Running};

pub fn planned(size: usize, template: LaunchTemplate) -> ScalingGroup {
    let mut group = ScalingGroup::new(template);
    (0..size).for_each(|_| _ = group.launch());
    group
}

pub fn created_with(template: LaunchTemplate) -> ScalingGroup {
    let mut group = planned(template.size, template);
    let joins: Vec<_> = (0..group.template.size)
        .map(|n| spawn(&group, n, ""))
        .collect();
    for join in joins {
        group.wait_for(join).exits(0);
    }
    group.status = "UPDATE_IN_PROGRESS";
    group.publish();
    group
}

/// A cluster that its instances have created, in a stack that is now being updated.
pub fn created(size: usize) -> ScalingGroup {
    created_with(LaunchTemplate::new(Tooling::Manual, size))
}

pub fn spawn(group: &ScalingGroup, number: usize, flags: &str) -> Running {
    group.instances[number].spawn(&format!("join --format json {flags}"))
}

pub fn join(group: &mut ScalingGroup, number: usize, flags: &str) -> Ran {
    let running = spawn(group, number, flags);
    group.wait_for(running)
}

#[track_caller]
pub fn assert_unlocked(group: &mut ScalingGroup, asked: usize) {
    assert_eq!(group.ctl(asked, "get /cfn-ready/lock"), "");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn initial_members_agree_on_one_cluster_and_a_late_one_still_gets_in() {
    let mut group = planned(3, LaunchTemplate::new(Tooling::Manual, 3));
    group
        .instances
        .iter_mut()
        .for_each(|i| i.starts_etcd = false);
    let mut first = spawn(&group, 0, "");
    group.wait_for_log(&mut first, "done: let etcd start");
    let creating = group.instances[0].environment();
    assert!(creating.contains("_STATE=new\n"), "{creating}");
    // The second initial member finds one that accepts connections and answers nothing.
    group.instances[0].starts_etcd = true;
    group.run_until("etcd writes its log", |group| {
        std::fs::exists(group.instances[0].aws.disk.path("data/member/wal")).unwrap()
    });
    let mut second = spawn(&group, 1, "");
    group.wait_for_log(&mut second, "done: let etcd start");
    let shared = |text: &str| text[text.find("ETCD_INITIAL_CLUSTER=").unwrap()..].to_owned();
    assert_eq!(shared(&creating), shared(&group.instances[1].environment()));

    group
        .instances
        .iter_mut()
        .for_each(|i| i.starts_etcd = true);
    group.wait_for(first).exits(0);
    group.wait_for(second).exits(0);
    group.status = "CREATE_COMPLETE";
    group.publish();
    join(&mut group, 2, "").exits(0);
    let members = group.ctl(2, "member list");
    assert_eq!(members.matches("started, i-").count(), 3, "{members}");
    for instance in &group.instances {
        assert!(instance.environment().contains("_STATE=existing\n"));
    }
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_dead_member_is_removed_only_once_its_instance_is_gone() {
    let mut group = created(3);
    group.ctl(0, "put greeting hello");
    group.instances[0].stop_etcd();
    let new = group.launch();
    let mut running = spawn(&group, new, "");
    let exists = format!("its instance {} exists", group.instances[0].id);
    group.wait_for_log(&mut running, &exists);
    assert_eq!(group.instances[new].environment(), "");
    assert_unlocked(&mut group, 1);

    group.kill(0);
    let ran = group.wait_for(running).exits(0);
    ran.says("whose instance is gone").says("promote learner");
    assert_eq!(group.voters_seen_by(new), Some(vec![1, 2, 3]));
    assert_eq!(group.ctl(new, "get greeting --print-value-only"), "hello\n");
    assert_unlocked(&mut group, new);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_it_is_killed_after_every_step_and_still_gets_there() {
    let mut group = created(3);
    group.kill(0);
    let (new, mut steps) = (group.launch(), Vec::<String>::new());
    loop {
        let mut running = spawn(&group, new, "");
        let new_step = |running: &Running| {
            let log = running.log();
            let mut done = log.lines().filter_map(|line| line.split_once("done: "));
            done.find_map(|(_, step)| (!steps.iter().any(|s| s == step)).then(|| step.to_owned()))
        };
        // It takes its steps in quick succession, so it is let run only in short bursts.
        group.run_until("a new step", |_| {
            let is_over = running.has_ended() || new_step(&running).is_some();
            if !is_over {
                running.signal(Signal::SIGCONT);
                testbed::pause(0.03);
                running.signal(Signal::SIGSTOP);
            }
            is_over
        });
        match new_step(&running) {
            Some(step) => steps.push(step),
            None => {
                running.wait().exits(0);
                break;
            }
        }
    }
    assert!(steps.len() >= 4, "{steps:#?}");
    assert_eq!(group.voters_seen_by(new), Some(vec![1, 2, 3]));
    assert_unlocked(&mut group, new);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_the_learner_and_the_lock_of_a_dead_joiner_are_cleared_away() {
    let mut group = created(1);
    let dead = group.launch();
    group.instances[dead].starts_etcd = false;
    let mut first = spawn(&group, dead, "");
    group.wait_for_log(&mut first, "done: let etcd start");
    drop(first);

    let new = group.launch();
    let mut second = spawn(&group, new, "");
    let exists = format!("its instance {} exists", group.instances[dead].id);
    group.wait_for_log(&mut second, &exists);
    group.kill(dead);
    group
        .wait_for(second)
        .exits(0)
        .says("whose instance is gone");
    assert_eq!(group.ctl(new, "member list").lines().count(), 2);
    assert_unlocked(&mut group, new);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_learner_that_never_starts_is_withdrawn_at_the_deadline() {
    let mut group = created(1);
    let new = group.launch();
    group.instances[new].starts_etcd = false;
    let mut running = spawn(&group, new, "--timeout 12");
    group.wait_for_log(&mut running, "is a learner, and has never started");
    // An etcd that cannot reach its peers leaves this file. And AWS is not needed to clean up.
    let aws = &group.instances[new].aws;
    aws.disk.write("data/member/snap/db", "");
    let state = "meta-data/autoscaling/target-lifecycle-state";
    aws.always(state, [Reply::text(503, "")]);
    group
        .wait_for(running)
        .exits(3)
        .says("this instance's learner, which never started");
    assert_eq!(group.ctl(0, "member list").lines().count(), 1);
    assert_eq!(group.instances[new].environment(), "");
    assert_unlocked(&mut group, 0);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_learner_that_an_earlier_instance_left_at_this_address_is_not_taken_over() {
    let mut group = created(1);
    let new = group.launch();
    group.ctl(
        0,
        "member add earlier --learner --peer-urls http://10.9.0.2:2380",
    );
    join(&mut group, new, "")
        .exits(0)
        .says("whose data is lost");
    assert_eq!(group.voters_seen_by(new), Some(vec![0, 1]));
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_member_that_lost_its_disk_joins_anew() {
    let mut group = created(3);
    let before = group.ctl(0, "member list");
    // Nothing else would ever free the lock that the lost member holds.
    let lock = group.instances[2].spawn("lock --stable-for 0");
    group.wait_for(lock).exits(0);
    let instance = &mut group.instances[2];
    instance.stop_etcd();
    std::fs::remove_dir_all(instance.aws.disk.path("data")).unwrap();
    std::fs::remove_file(instance.aws.disk.path("etcd.env")).unwrap();
    instance.starts_etcd = true;
    join(&mut group, 2, "").exits(0).says("whose data is lost");
    assert_eq!(group.voters_seen_by(2), Some(vec![0, 1, 2]));
    assert_ne!(group.ctl(0, "member list"), before);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_it_works_under_tls_and_rbac_with_the_role_root() {
    joins_only_as_root(None);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn on_3_5_28_and_later_where_even_the_status_needs_root_it_works_too() {
    joins_only_as_root(Some("sid"));
}

fn joins_only_as_root(release: Option<&'static str>) {
    let mut template = LaunchTemplate::new(Tooling::Manual, 3);
    template.release = release;
    template.pki = Some(Arc::new(Pki::new()));
    let mut group = created_with(template);
    let new = group.launch();
    // A certificate's name is its user.
    let id = group.instances[new].id.clone();
    for line in [
        "user add root:secret",
        "user grant-role root root",
        "role add lock",
        "role grant-permission lock readwrite /cfn-ready/lock",
        &format!("user add {id}:unused"),
        &format!("user grant-role {id} lock"),
        "auth enable",
    ] {
        group.ctl(0, line);
    }
    join(&mut group, new, "").exits(3).says("the role root");
    assert_unlocked(&mut group, 0);

    let password = group.instances[new].aws.disk.write("password", "secret");
    let login = format!("--etcd-user root --etcd-password-file {password}");
    join(&mut group, new, &login).exits(0).never_says("secret");
    assert!(
        group.instances[new]
            .environment()
            .contains("=https://10.9.0.4:2380")
    );
    let members = group.ctl(new, "member list");
    assert_eq!(members.matches(", false").count(), 4, "{members}");
    assert_unlocked(&mut group, 0);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn with_its_own_data_it_needs_neither_quorum_nor_aws() {
    let mut group = created(1);
    let instance = &mut group.instances[0];
    instance.stop_etcd();
    let before = instance.environment();
    instance
        .aws
        .always("DescribeAutoScalingGroups", [Reply::text(503, "")]);
    std::fs::remove_file(instance.aws.disk.path("etcd.env")).unwrap();
    join(&mut group, 0, "").exits(0);
    let instance = &group.instances[0];
    assert_eq!(instance.environment(), before);

    let line = format!("join --config {}", instance.aws.disk.path("config.toml"));
    let without_metadata = || testbed::Agent::new().run(&line);
    instance
        .host
        .visit(without_metadata)
        .exits(0)
        .says("Assuming that this host is");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_the_file_follows_data_that_has_been_moved() {
    let mut group = created(1);
    group.instances[0].stop_etcd();
    let disk = &group.instances[0].aws.disk;
    let moved = disk.path("moved");
    std::fs::rename(disk.path("data"), &moved).unwrap();
    join(&mut group, 0, &format!("--data-dir {moved}")).exits(0);
    assert!(
        group.instances[0]
            .environment()
            .contains(&format!("ETCD_DATA_DIR={moved}\n"))
    );
    group.instances[0].starts_etcd = true;
    group.run_until("the member serves", |group| {
        group.voters_seen_by(0).is_some()
    });
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_dry_run_lists_the_steps_and_takes_none() {
    let mut group = created(3);
    group.kill(0);
    let new = group.launch();
    group.ctl(1, "put after election");
    let before = group.ctl(1, "member list");
    join(&mut group, new, "--dry-run")
        .exits(0)
        .says("would take the lock")
        .says(&format!("would remove member {}", group.instances[0].id))
        .says("would add this instance as a learner at http://10.9.0.4:2380")
        .says("ETCD_INITIAL_CLUSTER_STATE=existing");
    assert_eq!(group.ctl(1, "member list"), before);
    assert_unlocked(&mut group, 1);
    let disk = &group.instances[new].aws.disk;
    assert!(disk.read("etcd.env").is_empty() && disk.contents("state").is_empty());
}
