//! `make demo`: two boots of real systemd with the shipped unit. One completes its stack, and one rolls it back.
//! `explain` then finds the reason. At the end, all members of an etcd group are replaced at once, and its data survives.
//! Two of the new members then die, and `recover` brings the cluster back.

use std::time::Duration;

use testbed::aws::{INSTANCE, USER_KEY, USER_SECRET};
use testbed::scaling::{
    Client, Ending, Instance, LaunchTemplate, ScalingGroup, Stack, StoreSetup, Tooling,
};
use testbed::{Agent, Aws, Cluster, Emulator, EtcdSetup, Image, Scratch, eventually};

const MEMBER: &str = r#"units = ["etcd"]

[etcd]
endpoints = ["http://127.0.0.1:2379"]
size = 3
"#;

const WORKER: &str = r#"units = ["app"]

[etcd]
endpoints = ["http://10.9.0.2:2379", "http://10.9.0.3:2379"]

[run]
etcd-require = "quorum"
timeout = "15s"
"#;

fn main() {
    two_boots();
    replace_a_whole_group();
}

fn two_boots() {
    step("Starting ministack in place of AWS, and two etcd members of three, in a private network");
    let mut cluster = Cluster::planned(3, EtcdSetup::default());
    let aws = Emulator::ministack();
    (1..3).for_each(|peer| cluster.launch(peer, ""));

    let member = Image::new();
    let etcd = format!(
        "/opt/etcd/etcd {} --data-dir /var/lib/etcd",
        cluster.flags(0)
    );
    member.with_etcd().enabled(
        "etcd",
        &format!("[Service] | Type=notify | ExecStart={etcd}"),
    );
    step("Booting the third member");
    let (status, _) = deploy(&aws, "control-plane", &member, MEMBER);
    assert_eq!(status, "CREATE_COMPLETE");

    let worker = Image::new();
    let crash = "sh -c 'sleep 2; echo cannot open /etc/app/app.conf; exit 78'";
    worker.enabled(
        "app",
        &format!("[Service] | Restart=always | RestartSec=1 | ExecStart={crash}"),
    );
    step(
        "Booting a worker whose service crashes every two seconds, and so is `active` most of the time",
    );
    let (status, console) = deploy(&aws, "workers", &worker, WORKER);
    assert_eq!(status, "ROLLBACK_COMPLETE");

    step("The worker is gone. From another machine: cfn-ready explain --stack workers");
    explain(&aws, "workers", console);
}

/// The events are ministack's. It has no such instance, so the mock of EC2 serves the boot's console.
fn explain(aws: &Emulator, stack: &str, console: String) {
    let ec2 = Aws::start();
    ec2.state()
        .history
        .consoles
        .insert(INSTANCE.into(), console.into());
    let operator = Agent::new()
        .envs(aws.variables())
        .envs([
            ("AWS_ACCESS_KEY_ID", USER_KEY),
            ("AWS_SECRET_ACCESS_KEY", USER_SECRET),
        ])
        .env("AWS_ENDPOINT_URL_EC2", ec2.url());
    let ran = operator.run(&format!("explain --stack {stack}"));
    ran.exits(0)
        .says("unit:app.service")
        .stdout
        .lines()
        .for_each(indent);
}

/// Creates a stack that waits for one node, boots the node, and returns the status in which the stack ends,
/// and the node's console.
fn deploy(aws: &Emulator, stack: &str, node: &Image, checks: &str) -> (String, String) {
    let config = format!(
        "{checks}\n[signal]\nstack = \"{stack}\"\nresource = \"Node\"\nid = \"{INSTANCE}\"\n"
    );
    let variables = aws
        .variables()
        .map(|(name, value)| format!("{name}={value}\n"))
        .concat();
    node.file("/etc/cfn-ready/config.toml", &config)
        .file("/etc/cfn-ready/environment", variables)
        .enable("cfn-ready");
    println!("Its /etc/cfn-ready/config.toml:\n");
    config.lines().for_each(indent);
    aws.create_waiting_stack(stack);
    println!(
        "\nStack {stack} is {}. The node's console:\n",
        aws.stack_status(stack)
    );

    let (boot, mut shown) = (node.power_on(), 0);
    let mut follow = || {
        let console = boot.console();
        let whole_lines = console.rfind('\n').map_or(0, |end| end + 1);
        let said = console[shown..whole_lines]
            .lines()
            .filter_map(|line| line.split_once("cfn-ready[")?.1.split_once("]: "));
        said.for_each(|(_, words)| indent(words));
        shown = whole_lines;
    };
    eventually("the agent ends", || {
        follow();
        boot.agent_has_ended()
    });
    boot.shell("journalctl --sync");
    let status = aws.final_status(stack);
    follow();
    println!(
        "\ncfn-ready exited {}. Stack {stack} is {status}.",
        boot.agent_exit()
    );
    (status, boot.console())
}

fn replace_a_whole_group() {
    step(
        "Creating a group of three etcd members, each with `join`, `run` and `leave`, on a model of Auto Scaling",
    );
    let store = Scratch::new();
    let template = LaunchTemplate {
        store: Some(StoreSetup::at(store.path(""))),
        ..LaunchTemplate::new(Tooling::CfnReady, 3)
    };
    let mut stack = Stack::new(template.clone());
    let mut told = Vec::new();
    stack.group.on_tick = Box::new(move |instances| {
        for line in instances.iter().flat_map(events) {
            if !told.contains(&line) {
                indent(&line);
                told.push(line);
            }
        }
    });
    assert_eq!(stack.create(), Ending::Complete);
    stack.group.ctl(0, "put greeting 'written before the roll'");
    let client = Client::start(&stack.group);

    step("Terminating all three at once, while a client writes");
    assert_eq!(stack.roll(template, 3, |_| {}), Ending::Complete);
    assert!(stack.settle(Duration::from_secs(60)));
    let writes = client.finish(&stack.group);
    let greeting = stack.group.ctl(5, "get greeting --print-value-only");
    println!(
        "\nNo old instance is left. The key `greeting` still reads \"{}\", and {} of {} writes were lost.",
        greeting.trim(),
        writes.lost,
        writes.acknowledged
    );
    assert_eq!(greeting.trim(), "written before the roll");
    assert_eq!(stack.group.voters_seen_by(5), Some(vec![3, 4, 5]));
    assert!(writes.lost == 0 && writes.acknowledged > 0 && writes.clusters == 1);
    recover(&mut stack.group);
}

fn recover(group: &mut ScalingGroup) {
    step("Two of the three instances die, which costs the cluster its quorum");
    group.ctl(5, "put farewell 'written just before the loss'");
    group.kill(3);
    group.kill(4);
    let plan = group.recover_until("--confirm");
    let token = &plan.report()["recovery"]["token"];
    for flags in [
        String::new(),
        format!("--confirm {}", token.as_str().unwrap()),
    ] {
        step(format!("cfn-ready recover {flags}").trim());
        let running = group.spawn_recover(&flags);
        let printed = group.wait_for(running).stdout;
        let shown = if flags.is_empty() { usize::MAX } else { 1 };
        printed.lines().take(shown).for_each(indent);
    }
    group.run_until_whole();
    let farewell = group.ctl(7, "get farewell --print-value-only");
    println!(
        "\nThe cluster has three voters again. The key `farewell` reads \"{}\".",
        farewell.trim()
    );
    assert_eq!(farewell.trim(), "written just before the loss");
}

/// The instance's state, and the changes of membership that its `join` has logged.
fn events(instance: &Instance) -> Vec<String> {
    let log = instance.join_log();
    let steps = log.lines().filter_map(|line| line.split_once("done: "));
    let changes = steps.map(|(_, step)| step).filter(|step| {
        ["learner", "restore", "data"]
            .iter()
            .any(|word| step.contains(word))
    });
    let events = [instance.phase.describe()].into_iter().chain(changes);
    events
        .map(|event| format!("{}  {event}", instance.id))
        .collect()
}

fn step(words: &str) {
    println!("\n== {words}\n");
}

fn indent(line: &str) {
    println!("{}", format!("    {line}").trim_end());
}
