//! The two etcd templates, each on whole Debian hosts that run its own user data.

use std::time::{Duration, Instant};

use testbed::aws::GroupInstance;
use testbed::debian::{Debian, DebianBoot, Example, Package, Release};
use testbed::s3::{S3Server, S3Setup};
use testbed::{Aws, Cluster, EtcdSetup, Host, Lan, Scratch, pause, repository};

/// Three hosts boot and install their packages at once.
const TIMEOUT: Duration = Duration::from_secs(400);

#[test]
#[ignore = "needs root and a Debian root: run `make test`"]
fn the_rolling_template_creates_a_cluster_replaces_a_member_and_is_scaled_to_0_on_bookworm() {
    creates_replaces_and_empties(Release::Bookworm, Example::EtcdRolling);
}

#[test]
#[ignore = "needs root and a Debian root: run `make test`"]
fn the_refresh_template_creates_a_cluster_replaces_a_member_and_is_scaled_to_0_on_trixie() {
    creates_replaces_and_empties(Release::Trixie, Example::EtcdRefresh);
}

#[test]
#[ignore = "needs root and a Debian root: run `make test`"]
fn the_rolling_template_gets_its_data_back_from_one_survivor_on_trixie() {
    let (lan, s3) = network_with_s3();
    let node = |number| Node::new(&lan, &s3, number, Release::Trixie, Example::EtcdRolling);
    let mut nodes = [0, 1, 2, 3, 4].map(node);
    list(&nodes, 3, "CREATE_IN_PROGRESS");
    let mut boots: Vec<_> = nodes[..3].iter().map(Node::power_on).collect();
    nodes[..3].iter().for_each(|n| n.wait_for_effects(&READY));
    boots[2].shell("systemctl start cfn-ready-snapshot && etcdctl put greeting hello");
    boots.drain(..2).for_each(DebianBoot::cut_power);
    // After a reboot without quorum, the survivor's client port answers nothing.
    boots.remove(0).shut_down();
    drop(boots);

    for dead in &mut nodes[..2] {
        (dead.listed.lifecycle_state, dead.listed.ec2_state) = (None, "terminated");
    }
    list(&nodes, 5, "UPDATE_IN_PROGRESS");
    let boots: Vec<_> = nodes[2..].iter().map(Node::power_on).collect();
    let survivor = &boots[0];
    nodes[2].network.move_in();
    let recover = "set -a; . /etc/cfn-ready/environment; cfn-ready recover 2>&1 || true";
    let (began, mut plan) = (Instant::now(), String::new());
    while !plan.contains("--confirm") && began.elapsed() < TIMEOUT {
        pause(2.0);
        plan = survivor.shell(recover);
    }
    assert!(plan.contains("-survivor-"), "{plan}");
    let command = plan.lines().last().unwrap().trim_start_matches("next:");
    survivor.shell(&format!("set -a; . /etc/cfn-ready/environment; {command}"));

    for new in &nodes[3..] {
        new.wait_for_effects(&READY);
    }
    let voters = "etcdctl member list | cut -d, -f3,6 | sort";
    let expected: Vec<_> = nodes[2..]
        .iter()
        .map(|n| format!("{}, false", n.listed.id))
        .collect();
    assert!(survivor.shell(voters).lines().map(str::trim).eq(&expected));
    assert_eq!(
        survivor.shell("etcdctl get greeting --print-value-only"),
        "hello"
    );
    survivor.shell("test -f /var/lib/etcd/default/member.*/snap/db");

    // `--reset` stops and starts the real unit too.
    survivor.shell("set -a; . /etc/cfn-ready/environment; cfn-ready join --reset");
    assert!(survivor.shell(voters).lines().map(str::trim).eq(&expected));
    assert_eq!(
        survivor.shell("ls -d /var/lib/etcd/default/member.* | wc -l"),
        "2"
    );
    for boot in &boots {
        assert_eq!(boot.shell("systemctl --failed --no-legend"), "");
        boot.wait_for("cfn-ready-join", "running");
    }
}

const READY: [&str; 2] = ["hook CONTINUE", "stack SUCCESS"];

fn network_with_s3() -> (Lan, S3Server) {
    let lan = Lan::new();
    let s3 = lan.switch.visit(|| {
        S3Server::start_with(S3Setup {
            host: &lan.switch.address,
            ..S3Setup::default()
        })
    });
    (lan, s3)
}

/// Tells every node's AWS that so many of them have been launched.
fn list(nodes: &[Node], launched: usize, status: &str) {
    for node in nodes {
        let mut state = node.aws.state();
        state.group.instances = nodes[..launched].iter().map(|n| n.listed.clone()).collect();
        state.stack_status = status.into();
    }
}

struct Node {
    listed: GroupInstance,
    network: Host,
    aws: Aws,
    disk: Debian,
    _package: Package,
}

impl Node {
    fn new(lan: &Lan, s3: &S3Server, number: usize, release: Release, example: Example) -> Node {
        let network = lan.add_host(number);
        network.move_in();
        let (id, aws, package) = (format!("i-{number:017x}"), example.aws(), Package::serve());
        aws.state().instance = id.clone();
        let disk = Debian::new(release, &aws);
        disk.instance(&id).with_etcd_source(release);
        let variables = s3
            .variables()
            .map(|(name, value)| format!("{name}={value}\n"));
        disk.file("/etc/cfn-ready/environment", variables.concat());
        disk.user_data(&example.user_data(&aws, &package));
        Node {
            listed: GroupInstance::in_service(&id, &network.address),
            network,
            aws,
            disk,
            _package: package,
        }
    }

    fn power_on(&self) -> DebianBoot<'_> {
        self.network.move_in();
        self.disk.power_on()
    }

    fn terminate(&self) {
        let mut state = self.aws.state();
        state.effects.clear();
        (state.hook_name, state.hook_is_waiting) = ("leave", true);
        state.group_state = Some("Terminating:Wait");
        state.lifecycle_state = Some("Terminated".into());
    }

    #[track_caller]
    fn wait_for_effects(&self, expected: &[&str]) {
        let began = Instant::now();
        while self.aws.effects().len() < expected.len() && began.elapsed() < TIMEOUT {
            pause(0.2);
        }
        assert_eq!(self.aws.effects(), expected);
    }
}

fn creates_replaces_and_empties(release: Release, example: Example) {
    let (lan, s3) = network_with_s3();
    let nodes = [0, 1, 2, 3].map(|number| Node::new(&lan, &s3, number, release, example));
    let [old, stays, _, new] = &nodes;

    list(&nodes, 3, "CREATE_IN_PROGRESS");
    let mut boots: Vec<_> = nodes[..3].iter().map(Node::power_on).collect();
    nodes[..3].iter().for_each(|n| n.wait_for_effects(&READY));
    boots[2].shell("etcdctl put greeting hello");

    list(&nodes, 4, "UPDATE_IN_PROGRESS");
    boots.push(new.power_on());
    if matches!(example, Example::EtcdRefresh) {
        new.wait_for_effects(&READY);
    }
    old.terminate();
    old.wait_for_effects(&["hook CONTINUE"]);
    boots.remove(0).cut_power();
    new.wait_for_effects(&READY);

    // The environment file was in /run, and a reboot must bring it back without AWS's APIs.
    boots.remove(0).shut_down();
    stays.aws.state().denied = vec!["DescribeAutoScalingGroups", "DescribeInstances"];
    let rebooted = stays.power_on();
    rebooted.wait_for("etcd", "active");
    rebooted.wait_for("cfn-ready-join", "running");

    let members = rebooted.shell("etcdctl member list | cut -d, -f3,6 | sort");
    let expected = nodes[1..].iter().map(|n| format!("{}, false", n.listed.id));
    assert!(members.lines().map(str::trim).eq(expected), "{members}");
    new.network.move_in();
    let read = "etcdctl get greeting --print-value-only --consistency s";
    assert_eq!(boots[1].shell(read), "hello");
    assert_eq!(boots[1].shell("systemctl --failed --no-legend"), "");
    assert_eq!(
        rebooted.shell("systemctl is-active cfn-ready-snapshot.timer"),
        "active"
    );

    // Each host loses its power as soon as its hook lets it go.
    stays.aws.state().denied.clear();
    let writes = "for n in $(seq 50); do until etcdctl put write/$n $n; do sleep 1; done; done";
    boots[1].shell(writes);
    boots.insert(0, rebooted);
    (nodes.iter()).for_each(|node| node.aws.state().group.desired_capacity = 0);
    nodes[1..].iter().for_each(Node::terminate);
    for (node, boot) in nodes[1..].iter().zip(boots) {
        node.wait_for_effects(&["hook CONTINUE"]);
        boot.cut_power();
    }
    let restored = restore_newest(&s3, release);
    let keys = restored.ctl(0, "get --prefix write/ --keys-only");
    assert_eq!(keys.split_whitespace().count(), 50);
    assert_eq!(
        restored.ctl(0, "get greeting --print-value-only"),
        "hello\n"
    );

    let template = std::fs::read_to_string(repository().join(example.path())).unwrap();
    for call in nodes.iter().flat_map(|node| node.aws.state().calls.clone()) {
        let action = format!(":{}", call.action);
        assert!(template.contains(&action), "the role lacks {action}");
    }
}

/// A new cluster from the last file in the bucket, without cfn-ready.
fn restore_newest(s3: &S3Server, release: Release) -> Cluster {
    let mut keys = s3.keys();
    keys.retain(|key| key.ends_with(".db"));
    assert!(keys.iter().any(|key| key.contains("-leave-")), "{keys:?}");
    let (newest, files) = (keys.pop().unwrap(), Scratch::new());
    assert!(newest.contains("-final-"), "{newest}");
    s3.download(&newest, &files.path("snapshot.db"));

    let setup = EtcdSetup {
        release: Some(match release {
            Release::Bookworm => "3.4",
            Release::Trixie => "3.5",
        }),
        ..EtcdSetup::default()
    };
    let mut cluster = Cluster::start_with(1, setup);
    cluster.restore(0, &files.path("snapshot.db"));
    cluster.launch(0, "");
    cluster
}
