//! Where `join` waits or refuses, and writes nothing.

use testbed::aws::{GroupInstance, INSTANCE};
use testbed::scaling::{LaunchTemplate, ScalingGroup, Tooling};
use testbed::{Agent, Aws, Scratch};

use super::join::{assert_unlocked, created, created_with, join, planned, spawn};

fn unfounded(size: usize) -> ScalingGroup {
    planned(size, LaunchTemplate::new(Tooling::Manual, 3))
}

#[track_caller]
fn waits(group: &mut ScalingGroup, number: usize, flags: &str, words: &str) {
    let mut running = spawn(group, number, flags);
    group.wait_for_log(&mut running, words);
    assert!(!running.has_ended(), "{}", running.wait());
    assert_eq!(group.instances[number].environment(), "");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn two_new_instances_beside_one_survivor_never_found_a_cluster() {
    let mut group = created(3);
    (0..2).for_each(|old| group.kill(old));
    let new_instances = [group.launch(), group.launch()];
    for new in new_instances {
        waits(&mut group, new, "", "resource is UPDATE_IN_PROGRESS");
    }

    // The same while the stack is still being created, and with the survivor's etcd down.
    group.status = "CREATE_IN_PROGRESS";
    group.publish();
    group.instances[2].stop_etcd();
    for flags in ["", "--found"] {
        waits(&mut group, 3, flags, "which may have created a cluster");
    }
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_lost_instance_that_ec2_has_forgotten_still_prevents_a_creating() {
    let mut group = unfounded(3);
    let launches = ["i-0dead"]
        .into_iter()
        .map(String::from)
        .chain(group.instances.iter().map(|i| i.id.clone()));
    let launches: Vec<_> = launches.collect();
    let tell = |group: &ScalingGroup, number: usize, ids: &[String]| {
        let mut state = group.instances[number].aws.state();
        for id in ids {
            state.history.activity(
                "prod-nodes",
                &format!("Launching a new EC2 instance: {id}"),
                "",
            );
        }
        // These push the launches onto a second page.
        for _ in 0..4 {
            state.history.activity(
                "prod-nodes",
                "Launching a new EC2 instance.  Status Reason: no capacity",
                "no capacity",
            );
        }
    };
    tell(&group, 0, &launches);
    waits(&mut group, 0, "", "has lost i-0dead");
    tell(&group, 1, &launches[1..]);
    join(&mut group, 1, "--dry-run").exits(0).says("_STATE=new");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_group_that_is_to_have_more_instances_than_the_size_founds_nothing() {
    let mut group = unfounded(3);
    group.desired = 5;
    group.publish();
    waits(&mut group, 0, "", "desired capacity is 5");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_stray_cluster_is_not_joined_while_the_real_one_has_no_quorum() {
    let mut group = created(3);
    (0..2).for_each(|old| group.kill(old));
    let (stray, new) = (group.launch(), group.launch());
    let address = &group.instances[stray].host.address;
    let variables = format!(
        "ETCD_NAME=stray\nETCD_DATA_DIR={}\nETCD_ADVERTISE_CLIENT_URLS=http://{address}:2379\n\
         ETCD_INITIAL_ADVERTISE_PEER_URLS=http://{address}:2380\n\
         ETCD_INITIAL_CLUSTER=stray=http://{address}:2380\n",
        group.instances[stray].aws.disk.path("data")
    );
    group.instances[stray].aws.disk.write("etcd.env", variables);
    waits(&mut group, new, "", "belong to different clusters");
    // A member that has only just lost its quorum answers nothing, as a frozen one does.
    let survivor = group.instances[2].etcd.as_ref().unwrap();
    survivor.signal(nix::sys::signal::Signal::SIGSTOP);
    waits(&mut group, new, "", "may have a second cluster");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_an_instance_that_only_auto_scaling_lists_is_not_gone() {
    let mut group = created(3);
    group.instances[0].stop_etcd();
    let (hidden, new) = (group.instances[0].id.clone(), group.launch());
    group.instances[new].aws.state().group.hidden_from_ec2 = vec![hidden.clone()];
    waits(
        &mut group,
        new,
        "",
        &format!("its instance {hidden} exists"),
    );
}

#[test]
fn an_instance_id_that_would_add_a_member_is_refused() {
    let aws = Aws::start();
    let ids = [INSTANCE, "i-1=http://a:1,i-2"];
    aws.state().group.instances = ids
        .map(|id| GroupInstance::in_service(id, "127.0.0.1"))
        .into();
    let flags = format!(
        "--etcd http://127.0.0.1:1 --etcd-size 2 --env-file f --data-dir d --state-dir {}",
        aws.disk.path("state")
    );
    aws.agent()
        .run(&format!("join --config /dev/null --timeout 0 {flags}"))
        .exits(3)
        .says("malformed instance id");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn creating_needs_exactly_n_instances_that_all_answer_and_a_stack_that_says_so() {
    let mut group = unfounded(2);
    waits(&mut group, 0, "", "2 instances, but --etcd-size is 3");
    let silent = group.launch();
    group.instances[silent]
        .host
        .execute("ip", "link set eth0 down");
    waits(&mut group, 0, "", "may belong to an existing cluster");
    group.instances[silent]
        .host
        .execute("ip", "link set eth0 up");

    group.instances[0].aws.state().denied = vec!["DescribeStackResource"];
    waits(&mut group, 0, "", "cloudformation:DescribeStackResource");
    join(&mut group, 0, "--timeout 0").exits(3);
    waits(
        &mut group,
        0,
        "--found --peer-url http://elsewhere.test:2380",
        "--peer-url",
    );
    join(
        &mut group,
        0,
        "--found --dry-run --peer-url http://10.9.0.1:80",
    )
    .exits(0)
    .says("=http://10.9.0.3:80")
    .says("ETCD_INITIAL_CLUSTER_STATE=new");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn data_from_a_baked_image_is_refused_and_kept() {
    let mut group = unfounded(3);
    group.instances[0].starts_etcd = false;
    let disk = &group.instances[0].aws.disk;
    disk.write("data/member/wal/0.wal", "precious");
    join(&mut group, 0, "")
        .exits(1)
        .says("state/join.json is missing or cannot be used");

    let disk = &group.instances[0].aws.disk;
    disk.write(
        "state/join.json",
        include_str!("../../cases/join-format-1.json"),
    );
    join(&mut group, 0, "").exits(1).finds(
        "join",
        "broken",
        "the data of instance i-0123456789abcdef0",
    );
    let disk = &group.instances[0].aws.disk;
    assert_eq!(disk.read("data/member/wal/0.wal"), "precious");
    assert_eq!(disk.read("etcd.env"), "");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_member_that_matches_no_instance_is_reported_and_stays() {
    let mut group = created(3);
    group.ctl(0, "member add stray --peer-urls http://10.9.0.99:2380");
    let new = group.launch();
    waits(&mut group, new, "", "matches no instance");
    assert_eq!(group.ctl(0, "member list").lines().count(), 4);
    assert_unlocked(&mut group, 0);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_it_waits_for_the_lock_and_stays_out_while_it_is_being_terminated() {
    let mut group = created(1);
    let new = group.launch();
    group.ctl(0, "put /cfn-ready/lock unreadable");
    waits(&mut group, new, "", "counts as held");
    group.ctl(0, "del /cfn-ready/lock");

    group.instances[new].aws.state().lifecycle_state = Some("Terminated".into());
    spawn(&group, new, "")
        .wait()
        .exits(1)
        .says("being terminated");
    assert_eq!(group.ctl(0, "member list").lines().count(), 1);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn on_3_2_it_refuses_since_there_are_no_learners() {
    let mut template = LaunchTemplate::new(Tooling::Manual, 1);
    template.release = Some("3.2");
    let mut group = created_with(template);
    let new = group.launch();
    join(&mut group, new, "")
        .exits(1)
        .says("runs etcd 3.2.21, which has no learners");
    assert_eq!(group.ctl(0, "member list").lines().count(), 1);
}

#[test]
fn missing_and_wrong_flags_are_named() {
    const WHOLE: &str = "--etcd http://127.0.0.1:1 --etcd-size 3 --env-file f --data-dir d";
    let join = |flags: &str| Agent::new().run(&format!("join --config /dev/null {flags}"));
    for flag in ["--etcd-size 3", "--env-file f", "--data-dir d"] {
        let name = flag.split(' ').next().unwrap();
        join(&WHOLE.replace(flag, "")).exits(2).says(name);
    }
    join("--env-file f --data-dir d").exits(2).says("--etcd");
    join(&format!(
        "{} --state-dir s",
        WHOLE.replace("file f", "file s/join.json")
    ))
    .exits(2)
    .says("its own record");
    for url in [
        "10.0.0.1:2380",
        "http://10.0.0.1",
        "http://a:2380/path",
        "http://a:1,http://b:1",
    ] {
        join(&format!("{WHOLE} --peer-url {url}"))
            .exits(2)
            .says("--peer-url");
    }
}

#[test]
fn a_data_directory_that_cannot_be_read_does_not_count_as_empty() {
    let (aws, disk) = (Aws::start(), Scratch::new());
    let (file, state) = (disk.write("data", ""), disk.path("state"));
    let flags = format!("--env-file {state}/env --data-dir {file} --state-dir {state}");
    aws.agent()
        .run(&format!(
            "join --config /dev/null --etcd http://127.0.0.1:1 --etcd-size 1 {flags}"
        ))
        .exits(3)
        .says("cannot read");
    assert!(!std::fs::exists(format!("{state}/env")).unwrap());
}

#[test]
fn doctor_names_each_action_that_join_lacks() {
    let aws = Aws::start();
    aws.state().group.instances = vec![GroupInstance::in_service(INSTANCE, "127.0.0.1")];
    let config = "[etcd]\nendpoints = ['http://127.0.0.1:1']\nsize = 1\n[join]\nenv-file = 'f'\ndata-dir = 'd'";
    let (config, state) = (
        aws.disk.write("config.toml", config),
        aws.disk.path("state"),
    );
    let doctor = || {
        aws.agent()
            .json(&format!("doctor --config {config} --state-dir {state}"))
    };
    let policy = doctor()
        .finds("join", "ready", "CREATE_IN_PROGRESS")
        .report()["policy"]
        .to_string();
    for action in [
        "DescribeAutoScalingGroups",
        "DescribeInstances",
        "DescribeScalingActivities",
        "DescribeStackResource",
    ] {
        assert!(policy.contains(&format!(":{action}\"")), "{policy}");
        aws.state().denied = vec![action];
        doctor().finds("join", "broken", action);
    }
}
