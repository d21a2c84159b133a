//! `cfn-ready-unlock.service` and `cfn-ready-leave.service`.

use testbed::aws::GroupInstance;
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

#[test]
#[ignore = "needs root, systemd and etcd: run `make test`"]
fn the_lock_outlasts_a_stop_that_systemd_has_yet_to_carry_out() {
    let (group, image) = (Instances::of(Cluster::start(3)), Image::new());
    let config = "[etcd]\nendpoints = ['http://127.0.0.1:2379']\n[lock]\nstable-for = 0\ntimeout = 60\n[unlock]\nstable-for = 0";
    let slow_to_stop = "[Service]\nExecStart=/bin/sleep 1000\nExecStop=/bin/sh -c 'until [ -e /run/go ]; do sleep 0.1; done'";
    image
        .file("/etc/cfn-ready/config.toml", config)
        .enabled("etcd", slow_to_stop);
    let boot = image.boot();
    boot.wait_for("etcd", "running");
    let mut running = boot
        .agent()
        .spawn("lock -- systemctl --no-block restart etcd");
    running.wait_for_log("systemd is about to stop etcd.service");
    assert!(group.lock_value(1).contains("m0"));
    boot.shell("touch /run/go");
    running.wait().exits(0);
    assert_eq!(group.lock_value(1), "");

    // As `shutdown -r +1` does it, through logind.
    let schedule = "mkdir -p /run/systemd/shutdown; echo USEC=4000000000000000 >/run/systemd/shutdown/scheduled";
    boot.agent()
        .run(&format!("lock -- sh -c '{schedule}'"))
        .exits(0)
        .says("the lock stays held");
    boot.agent()
        .run("unlock --timeout 0")
        .exits(1)
        .says("about to shut down");
    assert!(group.lock_value(1).contains("m0"));
}

#[test]
#[ignore = "needs root, systemd and etcd: run `make test`"]
fn the_gate_reads_force_new_cluster_from_the_unit_as_it_is_now() {
    let image = Image::new();
    let unit = "[Service]\nEnvironmentFile=-/run/etcd.env\nExecStart=/opt/etcd/etcd --data-dir /run/etcd-data --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380";
    image.with_etcd().enabled("etcd", unit);
    let boot = image.boot();
    let check = || {
        boot.agent()
            .run("check --etcd http://127.0.0.1:2379 --timeout 60 --stable-for 0")
            .exits(0)
    };
    check().never_says("force-new-cluster");
    boot.shell("echo 'ETCD_FORCE_NEW_CLUSTER=\"true\"' >/run/etcd.env");
    check().says("force-new-cluster is set in its unit");
    boot.agent()
        .run("gate --etcd http://127.0.0.1:2379")
        .exits(1)
        .says("force-new-cluster");
}

#[test]
#[ignore = "needs root, systemd and etcd: run `make test`"]
fn join_waits_for_a_volume_that_is_configured_and_writes_paths_as_systemd_reads_them() {
    let (aws, image) = (Aws::start(), Image::new());
    let mut state = aws.state();
    state.group.desired_capacity = 1;
    state.group.instances = vec![GroupInstance::in_service(&state.instance, "127.0.0.1")];
    drop(state);
    let directory = "/run/volume/it's $HOME `a` \\ \"b\"";
    let config = format!(
        "[etcd]\nendpoints = ['http://127.0.0.1:1']\nsize = 1\n[join]\nenv-file = '/run/etcd.env'\nfound = true\ndata-dir = {directory:?}"
    );
    image
        .file("/etc/cfn-ready/config.toml", config)
        .file("/etc/systemd/system/run-volume.mount", "[Mount]\nWhat=tmpfs\nWhere=/run/volume\nType=tmpfs")
        .unit("reader", "[Service]\nType=oneshot\nEnvironmentFile=/run/etcd.env\nExecStart=/bin/sh -c 'printenv ETCD_DATA_DIR >/run/read'");
    let boot = image.boot();
    let agent = boot.agent().envs(aws.variables());
    agent
        .run("join --timeout 0")
        .exits(1)
        .says("waiting for /run/volume to be mounted");
    boot.shell("mkdir /run/volume && mount -t tmpfs tmpfs /run/volume");
    agent.run("join --timeout 1").says("done: let etcd start");
    assert_eq!(
        boot.shell("systemctl start reader; cat /run/read")
            .trim_end(),
        directory
    );
    agent
        .run("join --data-dir '/run/two\nlines'")
        .exits(2)
        .says("line break");
}

#[test]
#[ignore = "needs root, systemd and etcd: run `make test`"]
fn a_worker_that_powers_off_during_its_drain_sends_its_result() {
    let (aws, image) = (Aws::start(), Image::new());
    let variables: String = aws
        .variables()
        .map(|(name, value)| format!("{name}={value}\n"))
        .concat();
    let drain = "trap \"\" TERM; touch /run/draining; sleep 1000";
    let config = format!("[leave]\nlifecycle-hook = '{TERMINATE_HOOK}'\ndrain = '{drain}'");
    image
        .file("/etc/cfn-ready/environment", variables)
        .file("/etc/cfn-ready/config.toml", config)
        .enable("cfn-ready-leave");
    let boot = image.boot();
    aws.terminate();
    eventually("it drains", || {
        boot.try_shell("ls /run/draining").has("/run/draining\n")
    });
    boot.shell("systemctl start --no-block shutdown.target");
    eventually("the hook has its result", || {
        aws.effects() == ["hook CONTINUE"]
    });
}
