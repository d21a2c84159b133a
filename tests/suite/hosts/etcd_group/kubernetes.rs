//! A real API server keeps serving through a year in the life of each template.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use testbed::debian::{DebianBoot, Example, Release};
use testbed::s3::BUCKET;
use testbed::{Agent, ApiServer, Cluster, EtcdSetup, LoadBalancer, Scratch, pause};

use super::nodes::{Group, LIST_VOTERS, Network, READY, final_snapshot, operate};

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const SHORT_LIFE: &str = "/etc/cfn-ready/config.d/short.toml";

#[test]
#[ignore = "needs root, a Debian root and Kubernetes: run `make test`"]
fn on_the_rolling_template_and_bookworm() {
    serves_throughout(Release::Bookworm, Example::EtcdRolling);
}

#[test]
#[ignore = "needs root, a Debian root and Kubernetes: run `make test`"]
fn on_the_refresh_template_and_trixie() {
    serves_throughout(Release::Trixie, Example::EtcdRefresh);
}

/// Ends the writer also when the test fails.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn serves_throughout(release: Release, example: Example) {
    let (network, files) = (Network::new(), Scratch::new());
    let group = Group(
        (0..8)
            .map(|_| network.node(release, example, &[]))
            .collect(),
    );
    for node in &group.0[..3] {
        node.disk.file(SHORT_LIFE, "[certificate]\ndays = 2\n");
    }
    let mut boots = group.create();
    let switch = &network.lan.switch;
    switch.move_in();
    let health = |key| example.property("TargetGroup", key);
    let balancer = LoadBalancer::start(
        2379,
        health("HealthCheckPort").parse().unwrap(),
        health("HealthCheckPath"),
    );
    let address = |number: usize| &*group.0[number].network.address;
    (0..3).for_each(|number| balancer.register(address(number)));

    let policy = example.client_policy(BUCKET);
    let client = network.s3.agent().envs(network.s3.keys_limited_to(&policy));
    let (pki, endpoint) = (
        files.path("pki"),
        format!("https://{}:2379", switch.address),
    );
    let certificate =
        format!("certificate --config /dev/null --store s3://{BUCKET}/etcd --out {pki}");
    client.run(&format!("{certificate} --days 2")).exits(0);
    refuses_other_clients(&endpoint, &files);
    let server = ApiServer::start(&format!(
        "{endpoint} --etcd-cafile {pki}/ca.crt --etcd-certfile {pki}/tls.crt --etcd-keyfile {pki}/tls.key"
    ));

    let has_ended = AtomicBool::new(false);
    let written = std::thread::scope(|scope| {
        let writer = scope.spawn(|| switch.visit(|| write_until(&server, &has_ended)));
        let stop = StopOnDrop(&has_ended);
        client.run(&certificate).exits(0).says("wrote");
        renews_without_a_restart(&boots);
        for old in 0..3 {
            let terminate = || {
                balancer.deregister(address(old));
                group.terminate(old);
            };
            // A rolling update terminates first. A refresh launches first, as a zone rebalance does.
            let launches_first = matches!(example, Example::EtcdRefresh) || old == 2;
            if !launches_first {
                terminate();
            }
            boots.extend(group.launch(old + 3..old + 4));
            group.0[old + 3].wait_for_effects(&READY);
            balancer.register(address(old + 3));
            if launches_first {
                terminate();
            }
            group.let_go(old, boots.remove(0));
        }
        group.set(5, "UPDATE_IN_PROGRESS");
        boots.extend(group.launch(6..8));
        for new in 6..8 {
            group.0[new].wait_for_effects(&READY);
            balancer.register(address(new));
        }
        drop(stop);
        writer.join().unwrap()
    });
    switch.move_in();
    let listed: Value = serde_json::from_str(&server.curl(CONFIG_MAPS, "").stdout).unwrap();
    assert_eq!(listed["items"].as_array().unwrap().len(), written);
    drop(server);
    group.assert_voters(&operate(&boots[4], LIST_VOTERS), 3..8);
    is_set_up_for_a_year(&boots[4]);

    // The environment file was in /run, and a reboot must bring it back without AWS's APIs.
    boots.remove(0).shut_down();
    let stays = &group.0[3];
    stays.aws.state().denied = vec!["DescribeAutoScalingGroups", "DescribeInstances"];
    boots.insert(0, stays.power_on());
    boots[0].wait_for("etcd", "active");
    boots[0].wait_for("cfn-ready-join", "running");
    stays.aws.state().denied.clear();

    group.scale_to_0(&[3, 4, 5, 6, 7], boots);
    switch.move_in();
    assert!(network.s3.keys().iter().any(|key| key.contains("-leave-")));
    (network.s3).download(&final_snapshot(&network.s3), &files.path("snapshot.db"));
    let keys = restore(&files.path("snapshot.db"), release)
        .ctl(0, "get --prefix /registry/configmaps/default/ --keys-only");
    assert_eq!(keys.split_whitespace().count(), written);

    let template = example.text();
    for call in group
        .0
        .iter()
        .flat_map(|node| node.aws.state().calls.clone())
    {
        let action = format!(":{}", call.action);
        assert!(template.contains(&action), "the role lacks {action}");
    }
}

/// Returns how many objects it has created. A request may fail when its connection to etcd is cut.
fn write_until(server: &ApiServer, has_ended: &AtomicBool) -> usize {
    let (mut written, mut retries) = (0, 0);
    while !has_ended.load(Ordering::Relaxed) {
        let body = format!(
            "-d '{}'",
            json!({"metadata": {"name": format!("map-{written}")}})
        );
        let mut attempts = (0..3).map(|_| server.curl(CONFIG_MAPS, &body));
        let failures = attempts.position(|ran| ran.code == 0 || ran.has("AlreadyExists"));
        retries += failures.expect("the API server failed three times in a row");
        written += 1;
        pause(0.5);
    }
    println!("{written} writes, {retries} retries");
    written
}

fn refuses_other_clients(endpoint: &str, files: &Scratch) {
    let (pki, other) = (files.path("pki"), files.path("other"));
    let line =
        format!("certificate --config /dev/null --create-ca --store {other}/store --out {other}");
    Agent::new().run(&line).exits(0);
    for url in [endpoint, "https://10.9.0.1:2380"] {
        let ask = |identity: &str| {
            let line =
                format!("--http1.1 -sSf -m 20 --cacert {pki}/ca.crt {identity} {url}/version");
            Agent::launched_by(["curl"]).run(&line)
        };
        ask(&format!("--cert {pki}/tls.crt --key {pki}/tls.key"))
            .exits(0)
            .says("etcdserver");
        ask("").never_says("etcdserver");
        ask(&format!("--cert {other}/tls.crt --key {other}/tls.key")).never_says("etcdserver");
    }
    let at_metrics_port = |path| {
        Agent::launched_by(["curl"]).run(&format!("-sS -m 20 -d {{}} http://10.9.0.1:2381{path}"))
    };
    at_metrics_port("/v3/kv/range").says("404");
}

fn renews_without_a_restart(boots: &[DebianBoot<'_>]) {
    let expiring = || {
        operate(
            &boots[0],
            "cfn-ready check --timeout 60 --format nagios | grep -c '^warning.*expires within' || true",
        )
    };
    // The server's and the peer's of each member, and this host's on loopback and as a client.
    assert_eq!(expiring(), "8");
    for boot in boots {
        let before = boot.property("etcd", "MainPID");
        boot.shell(&format!(
            "rm {SHORT_LIFE}; systemctl start cfn-ready-certificate"
        ));
        assert_eq!(boot.property("etcd", "MainPID"), before);
    }
    assert_eq!(expiring(), "0");
}

fn is_set_up_for_a_year(boot: &DebianBoot<'_>) {
    let timers = "systemctl is-active cfn-ready-{snapshot,certificate,metrics}.timer | uniq";
    assert_eq!(boot.shell(timers), "active");
    boot.shell("apt-config dump Unattended-Upgrade::Package-Blacklist | grep '\"etcd\"'");
    boot.shell("grep -qz ETCD_AUTO_COMPACTION_RETENTION=1h /proc/$(systemctl show -P MainPID etcd)/environ");
    boot.shell("systemctl start cfn-ready-metrics prometheus-node-exporter");
    let metrics = boot.shell(
        "curl -sS --retry 10 --retry-connrefused 127.0.0.1:9100/metrics?collect%5B%5D=textfile",
    );
    assert!(
        metrics.contains("\ncfn_ready_etcd_has_quorum 1\n"),
        "{metrics}"
    );
    assert_eq!(boot.shell("systemctl --failed --no-legend"), "");
}

/// A new cluster from this file, without cfn-ready.
fn restore(snapshot: &str, release: Release) -> Cluster {
    let setup = EtcdSetup {
        release: Some(match release {
            Release::Bookworm => "3.4",
            Release::Trixie => "3.5",
        }),
        ..EtcdSetup::default()
    };
    let mut cluster = Cluster::start_with(1, setup);
    cluster.restore(0, snapshot);
    cluster.launch(0, "");
    cluster
}
