//! `cfn-ready-unlock.service` and `cfn-ready-leave.service`.

use testbed::departing::{Instances, TERMINATE_HOOK};
use testbed::{Aws, Cluster, Image, Reply, Server, eventually};

#[test]
#[ignore = "needs root, systemd and etcd: run `make test`"]
fn the_next_boot_frees_the_lock_once_the_member_is_healthy() {
    let (mut group, image) = (Instances::of(Cluster::start(3)), Image::new());
    let config = "[etcd]\nendpoints = ['http://127.0.0.1:2379']\n\
                  [lock]\nstable-for = 0\n[unlock]\nstable-for = 0";
    image
        .file("/etc/cfn-ready/config.toml", config)
        .enable("cfn-ready-unlock");
    let boot = image.boot();
    boot.wait_for("cfn-ready-unlock", "exited");
    boot.agent().run("lock").exits(0);
    // Starting the unit again, as a target does, frees nothing before the reboot.
    boot.shell("systemctl start cfn-ready-unlock");
    drop(boot);
    group.cluster.kill(0);

    let boot = image.boot();
    eventually("it waits", || {
        boot.journal("cfn-ready-unlock").contains("stays held")
    });
    assert!(group.lock_value(1).contains("m0"));
    group.cluster.launch(0, "");
    boot.wait_for("cfn-ready-unlock", "exited");
    assert_eq!(group.lock_value(1), "");
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_return_to_the_warm_pool_drains_and_the_way_back_answers_the_launch_hook() {
    let (aws, image) = (Aws::start(), Image::new());
    aws.state().lifecycle_state = Some("InService".into());
    let config = format!(
        "[file.root]\npath = '/'\n[run]\nstable-for = 0\n[signal]\nlifecycle-hook = 'launch'\n\
         [leave]\nlifecycle-hook = '{TERMINATE_HOOK}'\ndrain = 'echo drained >> /share/log'"
    );
    image.with_agent(&aws, &config).enable("cfn-ready-leave");
    let boot = image.boot();
    assert_eq!(boot.agent_exit(), 0);
    eventually("it has seen the instance in service", || {
        !image.files.read("var/lib/cfn-ready/leave.json").is_empty()
    });
    let next_hook = |name, target: &str, answers| {
        let mut state = aws.state();
        (state.hook_name, state.hook_is_waiting) = (name, true);
        state.lifecycle_state = Some(target.into());
        drop(state);
        eventually(target, || aws.effects() == vec!["hook CONTINUE"; answers]);
    };
    // The unit comes back by itself, and remembers.
    boot.shell("systemctl kill -s KILL cfn-ready-leave");
    next_hook(TERMINATE_HOOK, "Warmed:Running", 2);
    assert_eq!(image.files.read("share/log"), "drained\n");
    next_hook("launch", "InService", 3);
    next_hook(TERMINATE_HOOK, "Terminated", 4);
    assert_eq!(image.files.read("share/log"), "drained\ndrained\n");
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn the_unit_outlasts_a_bad_configuration_and_an_abandon_and_answers_each_hook_once() {
    // Something listens at the member's port and gives no answer, so the deadline passes.
    let (aws, etcd, image) = (Aws::start(), Server::start(|_| Reply::Drop), Image::new());
    aws.terminate();
    image.with_agent(&aws, "").enable("cfn-ready-leave");
    let boot = image.boot();
    let logs = |words: &str| eventually(words, || boot.journal("cfn-ready-leave").contains(words));
    logs("needs --lifecycle-hook");
    assert_eq!(boot.agent_exit(), 2);
    let config = format!(
        "[etcd]\nendpoints = [\"{}\"]\n[leave]\nlifecycle-hook = \"{TERMINATE_HOOK}\"\ntimeout = 1",
        etcd.url()
    );
    boot.shell(&format!(
        "cd /etc/cfn-ready; echo '{config}' > new; mv new config.toml"
    ));
    eventually("ABANDON", || !aws.effects().is_empty());
    logs("waiting in case it opens again");
    let process = boot.property("cfn-ready-leave", "MainPID");

    aws.state().group.desired_capacity = 0;
    aws.terminate();
    logs("is done: CONTINUE");
    let answered = boot.shell(&format!("journalctl -q -o cat _PID={process}"));
    assert!(answered.contains("is done: CONTINUE"), "{answered}");
    assert_eq!(aws.effects(), ["hook ABANDON", "hook CONTINUE"]);
    assert_eq!(aws.calls("CompleteLifecycleAction").len(), 2);
}
