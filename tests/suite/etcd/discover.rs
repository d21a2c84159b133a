//! `--discover`, and what a bare `check` shows of etcd.

use testbed::{Agent, Aws, Cluster, EtcdSetup, Pki, Ran, Running, Scratch, repository};

/// Another check, so that no bus is needed.
const DISCOVER: &str = "--config /dev/null --discover --file /";

fn discovered(agent: &Agent, flags: &str) -> Ran {
    agent.json(&format!("check {DISCOVER} {flags}"))
}

/// Waits until the member is ready. The size says that there must be one.
#[track_caller]
fn finds_lone_member(agent: &Agent, name: &str) -> Ran {
    let ran = discovered(agent, "--etcd-size 1 --timeout 40").exits(0);
    assert_eq!(ran.check("etcd")["members"][0]["name"], name, "{ran}");
    ran
}

/// The programs, on a host that has only its loopback, so that no other test's member is "here".
fn lone_host() -> Cluster {
    let cluster = Cluster::planned(1, EtcdSetup::default());
    cluster.members[0].host.execute("ip", "addr flush dev eth0");
    cluster
}

/// Runs a program with directories of the test mounted over the host's.
fn with_mounts(agent: Agent, mounts: &[(String, &str)]) -> Agent {
    let mounts = mounts
        .iter()
        .map(|(source, target)| format!("mount --bind {source} {target} && "));
    let script = format!(r#"{}exec "$@""#, mounts.collect::<String>());
    agent.behind(["unshare", "--mount", "sh", "-c", &script, "-"])
}

/// The binary, on a host whose `/etc` and `/var/lib` are these two directories of `root`.
fn agent_in(root: &Scratch, agent: Agent) -> Agent {
    let mounts = [("etc", "/etc"), ("lib", "/var/lib")].map(|(directory, target)| {
        root.write(&format!("{directory}/.keep"), "");
        (root.path(directory), target)
    });
    with_mounts(agent, &mounts)
}

/// Copies the CA to `folder/ca`, and issues a `.crt` and a `.key` there for each name.
fn lay_out(pki: &Pki, files: &Scratch, directory: &str, ca: &str, names: &[&str]) {
    let copy = |from: String, name: String| {
        files.write(&format!("{directory}/{name}"), std::fs::read(from).unwrap())
    };
    copy(pki.ca(), ca.into());
    for name in names {
        let (cert, key) = pki.issue(name);
        copy(cert, format!("{name}.crt"));
        copy(key, format!("{name}.key"));
    }
}

fn sample_file(directory: &str) -> String {
    let sample = std::fs::read_to_string(repository().join("tests/cases/etcd.conf.yml"));
    sample.unwrap().replace("{directory}", directory)
}

fn as_nobody(agent: Agent) -> Agent {
    agent.behind([
        "setpriv",
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
    ])
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_member_is_found_by_its_flags_its_environment_or_its_file() {
    let (host, files) = (lone_host(), Scratch::new());
    let (etcd, agent) = (host.program("etcd"), agent_in(&files, Agent::new()));
    discovered(&agent, "")
        .exits(0)
        .finds("etcd", "ready", "no etcd member runs on this host");
    discovered(&agent, "--etcd-size 3").exits(1);
    agent
        .run("gate --config /dev/null --discover")
        .exits(1)
        .says("no etcd member runs");

    // What it advertises is not on this host, so nothing is taken from that.
    let by_flags = etcd.spawn(&format!(
        "-name from-flags --data-dir={} --listen-client-urls http://0.0.0.0:2579 \
         --advertise-client-urls=http://10.9.0.77:2579",
        files.path("one")
    ));
    let origin = format!(
        "http://127.0.0.1:2579, from the flags of process {}",
        by_flags.id()
    );
    finds_lone_member(&agent, "from-flags").says(&origin);

    let by_variables = etcd
        .clone()
        .envs([
            ("ETCD_NAME", "from-variables"),
            ("ETCD_DATA_DIR", &files.path("two")),
            ("ETCD_LISTEN_PEER_URLS", "http://127.0.0.1:2680"),
            ("ETCD_LISTEN_CLIENT_URLS", "http://127.0.0.1:2679"),
            ("ETCD_ADVERTISE_CLIENT_URLS", "http://127.0.0.1:2679"),
        ])
        .spawn("");
    discovered(&agent, "")
        .says("not checked: several members run")
        .exits(3);
    discovered(&agent, "--etcd-member from-variables --timeout 40").exits(0);
    drop(by_flags);
    finds_lone_member(&agent, "from-variables").says("the environment of process");
    discovered(&as_nobody(Agent::new()), "")
        .exits(3)
        .finds(
            "etcd",
            "unknown",
            "not checked: cannot read the environment of etcd",
        )
        .says("run as root");
    drop(by_variables);

    lay_out(&Pki::new(), &files, "tls", "ca.crt", &["server"]);
    let text = sample_file(&files.path("tls"));
    let file = files.write("etcd.yml", &text);
    let _by_file = etcd.spawn(&format!("--name ignored --config-file {file}"));
    finds_lone_member(&agent, "from-file").says("etcd.yml, the configuration file of process");
    files.write(
        "etcd.yml",
        format!("\u{feff}{}", text.replace('\n', "\r\n")),
    );
    finds_lone_member(&agent, "from-file");
    files.write("etcd.yml", "name: a\n  b: [\n");
    discovered(&agent, "")
        .exits(3)
        .finds("etcd", "unknown", "etcd.yml: line 2");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_member_with_a_certificate_of_its_own_making_is_trusted() {
    let (host, files) = (lone_host(), Scratch::new());
    let url = "https://127.0.0.1:2379";
    let _etcd = host.program("etcd").spawn(&format!(
        "--auto-tls --name auto --data-dir {} --listen-client-urls {url} --advertise-client-urls {url}",
        files.path("data")
    ));
    finds_lone_member(&agent_in(&files, Agent::new()), "auto").says("fixtures/client/cert.pem");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_member_in_a_container_is_found_if_it_publishes_an_address_of_this_host() {
    let (cluster, files) = (Cluster::planned(1, EtcdSetup::default()), Scratch::new());
    // The switch is the host, with an address that no other test's member advertises.
    let (host, agent) = (&cluster.lan.switch, agent_in(&files, Agent::new()));
    host.execute("ip", "addr add 10.9.0.9/24 dev switch");
    lay_out(&Pki::new(), &files, "volume", "ca.crt", &["server"]);
    let start = |advertised: &str| -> Running {
        let etcd = with_mounts(cluster.program("etcd"), &[(files.path("volume"), "/mnt")]);
        let mut running = cluster.members[0].host.visit(|| {
            etcd.spawn(&format!(
                "--name contained --data-dir /mnt/data --listen-client-urls https://0.0.0.0:2479 \
             --advertise-client-urls https://{advertised}:2479 --client-cert-auth \
             --trusted-ca-file /mnt/ca.crt --cert-file /mnt/server.crt --key-file /mnt/server.key"
            ))
        });
        running.wait_for_log("ready to serve client requests");
        running
    };
    host.move_in();
    let _published_port = cluster
        .program("etcd")
        .spawn("gateway start --listen-addr 10.9.0.9:2479 --endpoints 10.9.0.1:2479");
    let private = start("127.0.0.1");
    discovered(&agent, "").exits(0).says("no etcd member runs");
    drop(private);
    let published = start("10.9.0.9");
    finds_lone_member(&agent, "contained")
        .says(&format!("CA /proc/{}/root/mnt/ca.crt", published.id()));
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn the_member_that_is_built_into_k3s_is_found_by_its_standard_paths() {
    let (host, root) = (lone_host(), Scratch::new());
    let (server, agent) = ("rancher/k3s/server", agent_in(&root, Agent::new()));
    let program = root.path("k3s-server");
    std::os::unix::fs::symlink(host.programs.join("etcd"), &program).unwrap();
    lay_out(
        &Pki::new(),
        &root,
        &format!("lib/{server}/tls/etcd"),
        "ca.crt",
        &["server", "client"],
    );
    let file = format!("{server}/db/etcd/config");
    let text = sample_file(&format!("/var/lib/{server}/tls/etcd"));
    root.write(&format!("lib/{file}"), text);
    discovered(&agent, "")
        .exits(1)
        .finds("etcd", "pending", "refused");
    let _k3s = agent_in(&root, Agent::launched_by([program]))
        .spawn(&format!("--config-file /var/lib/{file}"));
    finds_lone_member(&agent, "from-file").says(&format!(
        "client certificate /var/lib/{server}/tls/etcd/client.crt"
    ));

    // Where its files are not at those paths, only its peer port shows it.
    discovered(&agent_in(&Scratch::new(), Agent::new()), "")
        .exits(3)
        .says("not checked: etcd's peer port");
}

const KUBEADM_PKI: &str = "/etc/kubernetes/pki/etcd";

/// Three members, of which `m0` has kubeadm's files below `root`.
fn kubeadm_cluster(root: &Scratch) -> Cluster {
    let setup = EtcdSetup {
        pki: Some(Pki::new()),
        ..EtcdSetup::default()
    };
    let mut cluster = Cluster::planned(3, setup);
    let pki = cluster.setup.pki.as_ref().unwrap();
    lay_out(
        pki,
        root,
        &KUBEADM_PKI[1..],
        "ca.crt",
        &["server", "healthcheck-client"],
    );
    let flags = format!(
        "{} --data-dir=/var/lib/etcd --trusted-ca-file={KUBEADM_PKI}/ca.crt \
         --cert-file={KUBEADM_PKI}/server.crt --key-file={KUBEADM_PKI}/server.key",
        cluster.flags(0)
    );
    let command: String = flags
        .split_whitespace()
        .map(|word| format!("    - {word}\n"))
        .collect();
    root.write(
        "etc/kubernetes/manifests/etcd.yaml",
        format!(
            "kind: Pod\nspec:\n  containers:\n  - name: etcd\n    command:\n    - etcd\n{command}"
        ),
    );
    cluster.members[0].process = Some(agent_in(root, cluster.program("etcd")).spawn(&flags));
    (1..3).for_each(|member| cluster.launch(member, ""));
    cluster
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_bare_check_shows_a_kubeadm_member_in_text_alone_and_keeps_its_exit_code() {
    let root = Scratch::new();
    let mut cluster = kubeadm_cluster(&root);
    let agent = agent_in(&root, Agent::new());
    agent
        .run("gate --config /dev/null --discover --stable-for 0 --timeout 70")
        .exits(0)
        .says(&format!(
            "client certificate {KUBEADM_PKI}/healthcheck-client.crt"
        ));
    root.write("etc/cfn-ready/config.toml", "[file.root]\npath = '/'\n");
    agent
        .run("check")
        .says("3 of 3 voters healthy")
        .exits(0)
        .says("(advisory)");

    (1..3).for_each(|member| cluster.kill(member));
    cluster.wait_until_leaderless(0);
    agent
        .run("check")
        .says("this member has no leader")
        .exits(0)
        .says("is down");
    // There is no bus, so `--system` cannot tell.
    agent
        .run("check --config /dev/null")
        .exits(3)
        .says("has no leader");
    for flags in [
        "--format json",
        "--format nagios",
        "--format prometheus",
        "--file /",
    ] {
        agent
            .run(&format!("check {flags}"))
            .exits(0)
            .never_says("etcd");
    }
    discovered(&agent, "").exits(1);
    discovered(&agent, "--advisory etcd")
        .exits(0)
        .says("has no leader");

    cluster.kill(0);
    agent
        .run("check")
        .exits(0)
        .says("from /etc/kubernetes/manifests/etcd.yaml")
        .says("refused");
    root.write("etc/cfn-ready/config.d/off.toml", "discover = false\n");
    agent.run("check").exits(0).never_says("etcd");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn run_withholds_a_failure_and_waits_for_a_spare_for_the_member_that_it_has_found() {
    let root = Scratch::new();
    let mut cluster = kubeadm_cluster(&root);
    let aws = Aws::start();
    let run = |flags: &str| {
        agent_in(&root, aws.agent()).spawn(&aws.run_line(&format!("--discover --file / {flags}")))
    };
    cluster.wait_until_serving(0);
    cluster.kill(2);
    cluster.wait_until_serving(0);
    run("--exit-code 1")
        .wait()
        .exits(1)
        .signals(&["FAILURE withheld"])
        .says("needs this member for quorum");
    let mut waiting = run("");
    waiting.wait_for_log("at fault: m2");
    assert!(aws.effects().is_empty());
    cluster.launch(2, "");
    waiting.wait().exits(0).signals(&["SUCCESS accepted"]);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_wait_holds_out_for_a_member_whose_data_is_here_and_a_bare_check_is_silent_without_one() {
    let (host, root) = (lone_host(), Scratch::new());
    let agent = agent_in(&root, Agent::new());
    agent.run("check --config /dev/null").never_says("etcd");
    agent
        .json("check --config /dev/null --discover")
        .exits(3)
        .finds("system", "unknown", "");
    root.write("lib/etcd/member/.keep", "");
    let mut wait = agent.spawn(&format!("check {DISCOVER} --timeout 60"));
    wait.wait_for_log("/var/lib/etcd/member holds a member's data");
    let _etcd = host
        .program("etcd")
        .spawn(&format!("--data-dir {}", root.path("data")));
    wait.wait()
        .exits(0)
        .says("discovered at http://localhost:2379");
}

#[test]
fn the_commands_that_write_to_etcd_do_not_take_discover_for_no_etcd() {
    let config = Scratch::new();
    let file = config.write("config.toml", "discover = true\n");
    for command in ["lock", "unlock", "leave --lifecycle-hook out"] {
        Agent::new()
            .run(&format!("{command} --config {file}"))
            .exits(2)
            .says("config.toml:1: `discover` serves only");
    }
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn another_etcd_does_not_answer_for_an_installed_member_that_is_dead() {
    let (host, files) = (lone_host(), Scratch::new());
    let url = "http://127.0.0.1:2579";
    let _other = host.program("etcd").spawn(&format!(
        "--name app --data-dir {} --listen-client-urls {url} --advertise-client-urls {url}",
        files.path("data")
    ));
    finds_lone_member(&agent_in(&files, Agent::new()), "app");
    for (path, text) in [
        (
            "etc/kubernetes/manifests/etcd.yaml",
            "spec: {containers: [{name: etcd, command: [etcd, --name=cp1]}]}",
        ),
        ("lib/rancher/k3s/server/db/etcd/config", "name: cp1"),
    ] {
        let root = Scratch::new();
        let agent = agent_in(&root, Agent::new());
        root.write(path, text);
        discovered(&agent, "")
            .exits(1)
            .finds("etcd", "pending", "refused")
            .says(path);
        discovered(&agent, "--etcd-member app --timeout 40").exits(0);
        root.write(path, text.replace("cp1", "app"));
        finds_lone_member(&agent, "app").says("the flags of process");
    }
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn an_advertised_name_at_which_nothing_listens_is_passed_over() {
    let (host, root) = (lone_host(), Scratch::new());
    root.write("etc/hosts", "127.0.1.1 cp1\n");
    let _etcd = host.program("etcd").spawn(&format!(
        "--name cp1 --data-dir {} --listen-client-urls http://127.0.0.1:2379 \
         --advertise-client-urls http://cp1:2379",
        root.path("data")
    ));
    let agent = agent_in(&root, Agent::new());
    finds_lone_member(&agent, "cp1").says("discovered at http://127.0.0.1:2379");
    agent
        .json("check --config /dev/null --etcd http://127.0.0.1:2379 --timeout 40")
        .finds("etcd", "ready", "that it advertises; it is the only voter")
        .never_says("0 of 1");
    root.write("etc/hosts", "127.0.0.1 cp1\n");
    finds_lone_member(&agent, "cp1").says("discovered at http://cp1:2379");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_bare_check_gives_up_early_on_an_exec_plugin_that_hangs() {
    let (_host, root) = (lone_host(), Scratch::new());
    let exec = "exec: {apiVersion: v1, command: /bin/sleep, args: ['600']}";
    let sample = include_str!("../../cases/kubeconfig.yaml");
    root.write(
        "lib/kubelet/kubeconfig",
        sample.replace("token: s3cr3t-token", exec),
    );
    root.write("etc/cfn-ready/config.toml", "[file.root]\npath = '/'\n");
    agent_in(&root, Agent::new())
        .run("check")
        .exits(0)
        .says("did not finish within 4s");
}
