//! TLS, RBAC, proxies, and ports without gRPC or without HTTP.

use testbed::{Agent, Cluster, EtcdSetup, Pki, Ran, Reply, Running, Scratch, Server};

use super::{check, gate, settles};

fn at(endpoint: &str, line: &str) -> Ran {
    Agent::new().json(&format!(
        "{line} --config /dev/null --stable-for 0 --etcd {endpoint}"
    ))
}

pub fn enable_auth(cluster: &Cluster) {
    for line in [
        "user add root:rootPassword",
        "user add probe:probePassword",
        "role add root",
        "user grant-role root root",
        "auth enable",
    ] {
        cluster.ctl(0, line);
    }
}

/// Starts a proxy on a worker, where this thread then is.
fn proxy_on_worker(cluster: &mut Cluster, line: &str) -> Running {
    let worker = cluster.add_host();
    cluster.members[worker].host.move_in();
    cluster.program("etcd").spawn(line)
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn client_certificates_come_from_flags_or_variables_and_their_absence_is_exit_3() {
    let cluster = Cluster::start_with(
        3,
        EtcdSetup {
            pki: Some(Pki::new()),
            ..EtcdSetup::default()
        },
    );
    let pki = cluster.setup.pki.as_ref().unwrap();
    let (ca, (cert, key)) = (pki.ca(), pki.issue("root"));
    check(&cluster, "").exits(3).says("--etcd-cacert");
    check(&cluster, &format!("--etcd-cacert {ca}"))
        .exits(3)
        .says("--etcd-cert and --etcd-key");
    let unknown_member = Pki::new();
    let (other_cert, other_key) = unknown_member.issue("root");
    check(
        &cluster,
        &format!("--etcd-cacert {ca} --etcd-cert {other_cert} --etcd-key {other_key}"),
    )
    .exits(3)
    .says("--etcd-cert");
    let flags =
        format!("--etcd-require spare --etcd-cacert {ca} --etcd-cert {cert} --etcd-key {key}");
    settles(&cluster, &flags);
    // Under RBAC the certificate's name is the user.
    enable_auth(&cluster);
    settles(&cluster, &flags);
    let agent = Agent::new().envs([
        ("ETCDCTL_CACERT", ca),
        ("ETCDCTL_CERT", cert),
        ("ETCDCTL_KEY", key),
    ]);
    agent
        .run("gate --config /dev/null --stable-for 0 --timeout 30 --etcd 127.0.0.1:2379")
        .exits(0);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_password_comes_from_a_variable_or_a_file_and_a_wrong_one_is_exit_3() {
    let (cluster, files) = (Cluster::start(3), Scratch::new());
    enable_auth(&cluster);
    let line = format!(
        "check -v --config /dev/null --etcd-require spare --etcd {}",
        cluster.local()
    );
    let with = |name, value: &str, flags: &str| {
        Agent::new()
            .env(name, value)
            .run(&format!("{line} {flags}"))
            .never_says("Password")
    };
    with(
        "ETCDCTL_PASSWORD",
        "probePassword",
        "--timeout 40 --etcd-user probe",
    )
    .exits(0);
    with("ETCDCTL_USER", "root:rootPassword", "--timeout 40").exits(0);
    with(
        "ETCDCTL_USER",
        "probe",
        &format!(
            "--timeout 40 --etcd-password-file {}",
            files.write("p", "probePassword\r\n")
        ),
    )
    .exits(0);
    with("ETCDCTL_USER", "probe:wrongPassword", "")
        .says("--etcd-user")
        .exits(3);
    // These releases list members and alarms for anyone, and a refused read still proves quorum.
    settles(&cluster, "--etcd-require spare");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn on_3_5_a_port_with_grpc_alone_is_enough() {
    let flags = "--listen-client-http-urls http://127.0.0.1:2382";
    let cluster = Cluster::start_with(
        3,
        EtcdSetup {
            release: Some("3.5"),
            flags,
            pki: None,
        },
    );
    settles(&cluster, "--etcd-require spare").never_says("weaker evidence");
    gate(&cluster, "--timeout 30").exits(0);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_grpc_proxy_or_a_gateway_serves_quorum_and_says_nothing_of_this_host() {
    let mut cluster = Cluster::start(3);
    for (kind, endpoints) in [
        ("grpc-proxy", cluster.urls(0..3)),
        ("gateway", cluster.urls(0..3).replace("http://", "")),
    ] {
        let _proxy = proxy_on_worker(
            &mut cluster,
            &format!("{kind} start --listen-addr 127.0.0.1:2379 --endpoints {endpoints}"),
        );
        settles(&cluster, "--etcd-require quorum");
        check(&cluster, "").exits(3).says("--etcd-require quorum");
        check(&cluster, "--etcd-require spare").exits(3);
        gate(&cluster, "").exits(3);
    }
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_metrics_port_is_weaker_evidence_and_never_a_spare() {
    let mut cluster = Cluster::start_with(
        3,
        EtcdSetup {
            flags: "--listen-metrics-urls http://127.0.0.1:2381",
            ..EtcdSetup::default()
        },
    );
    let port = "http://127.0.0.1:2381";
    at(port, "check --timeout 30")
        .exits(0)
        .says("weaker evidence");
    for line in [
        "check --etcd-require spare",
        "check --etcd-require all",
        "gate",
    ] {
        at(port, line).exits(3).says("only /health");
    }
    [1, 2].into_iter().for_each(|member| cluster.kill(member));
    at(port, "check").exits(1);
}

#[test]
#[ignore = "needs root and etcd 3.2: run `make test`"]
fn on_3_2_a_v2_proxy_is_weaker_evidence() {
    let mut cluster = Cluster::start_with(
        3,
        EtcdSetup {
            release: Some("3.2"),
            ..EtcdSetup::default()
        },
    );
    let data = cluster.data.path("proxy");
    let peers = "m0=http://10.9.0.1:2380,m1=http://10.9.0.2:2380,m2=http://10.9.0.3:2380";
    let _proxy = proxy_on_worker(
        &mut cluster,
        &format!(
            "--proxy on --data-dir {data} --listen-client-urls http://127.0.0.1:2379 --initial-cluster {peers}"
        ),
    );
    settles(&cluster, "--etcd-require quorum").says("rests on /health and the v2 members API");
    assert_ne!(check(&cluster, "--etcd-require spare").code, 0);
    assert_ne!(gate(&cluster, "").code, 0);
    (0..2).for_each(|member| cluster.kill(member));
    check(&cluster, "--etcd-require quorum").exits(1);
}

#[test]
fn a_server_that_answers_200_to_anything_is_not_etcd() {
    for body in [
        "",
        "ok",
        "<html>health true</html>",
        r#"{"health": "false"}"#,
    ] {
        let server = Server::start(move |_| Reply::text(200, body));
        at(&server.url(), "check --etcd-require quorum").exits(1);
    }
}
