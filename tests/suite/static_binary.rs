//! The binary that ships, in a root that holds next to nothing: it signals, and it resolves names.

use testbed::{Agent, Aws, NameServer, Ran, Reply, Scratch, Server, binary, require_isolation};

fn alone_in(root: &Scratch, agent: Agent) -> Agent {
    root.write_with_mode("cfn-ready", std::fs::read(binary()).unwrap(), 0o755);
    agent.through(["chroot", &root.path(""), "/cfn-ready"])
}

#[test]
#[ignore = "needs root and the static binary: run `make test`"]
fn it_signals_from_a_root_that_holds_nothing_but_the_binary() {
    require_isolation();
    let (aws, root) = (Aws::start(), Scratch::new());
    let agent = alone_in(&root, aws.agent());
    agent.run("run --exit-code 0").exits(0);
    agent
        .run("signal --stack prod --resource Nodes --id other -e 1")
        .exits(0);
    assert_eq!(aws.effects(), ["stack SUCCESS", "stack FAILURE"]);
}

#[test]
#[ignore = "needs root, strace and the static binary: run `make test`"]
fn it_resolves_a_name_that_appears_late_without_loading_an_nss_module() {
    require_isolation();
    let (aws, root) = (Aws::start(), Scratch::new());
    root.write(
        "etc/nsswitch.conf",
        "hosts: myhostname resolve [!UNAVAIL=return] files dns\n",
    );
    root.write("etc/hosts", "");
    let (trace, inside) = (aws.disk.path("trace"), root.path(""));
    let agent = alone_in(&root, aws.agent()).through([
        "strace",
        "-f",
        "-e",
        "trace=file",
        "-o",
        &trace,
        "chroot",
        &inside,
        "/cfn-ready",
    ]);
    let mut run = agent
        .env(
            "AWS_ENDPOINT_URL",
            aws.url().replace("127.0.0.1", "api.test"),
        )
        .spawn("run --exit-code 0");
    run.wait_for_log("trying again");
    root.write("etc/hosts", "127.0.0.1 api.test\n");
    run.wait().exits(0);
    let trace = aws.disk.read("trace");
    assert!(trace.contains("/etc/hosts"), "{trace}");
    // A binary on glibc opens both, as `chroot` has done before it.
    let trace = trace.rsplit("execve(").next().unwrap();
    assert!(
        !trace.contains("nsswitch.conf") && !trace.contains("libc.so"),
        "{trace}"
    );
}

/// Checks a URL and a port under this name, which should lead to a server on 127.0.0.1.
fn reach(name: &str, resolv_conf: &str) -> Ran {
    reach_with(name, "etc/resolv.conf", resolv_conf)
}

fn reach_with(name: &str, file: &str, text: &str) -> Ran {
    let (server, root) = (Server::start(|_| Reply::text(200, "ok")), Scratch::new());
    root.write(file, text);
    let port = server.url().rsplit(':').next().unwrap().to_owned();
    alone_in(&root, Agent::new()).run(&format!(
        "check --http http://{name}:{port}/ --tcp {name}:{port}"
    ))
}

#[test]
#[ignore = "needs root and the static binary: run `make test`"]
fn a_name_is_tried_in_each_search_domain_with_or_without_a_dot_in_it() {
    let _dns = NameServer::start("127.0.0.53", &["etcd.corp.test", "etcd.prod.corp.test"], 1);
    let settings = "nameserver 127.0.0.53\nsearch unused.test\nsearch other.test corp.test\n";
    reach("etcd", settings).exits(0);
    reach("etcd.prod", settings).exits(0);
    reach("etcd.prod", "nameserver 127.0.0.53\ndomain corp.test\n").exits(0);
    let long = "x".repeat(60);
    for search in [
        "search empty.test corp.test".to_owned(),
        "search corp.test\noptions ndots:0".to_owned(),
        format!("search corp.test {long}.a {long}.b {long}.c {long}.d {long}.e"),
    ] {
        reach("etcd", &format!("nameserver 127.0.0.53\n{search}\n")).exits(0);
    }
    // A final dot makes a name absolute.
    reach("etcd.prod.", settings).exits(1);
    reach("absent.prod", settings).exits(1);
}

#[test]
#[ignore = "needs root and the static binary: run `make test`"]
fn a_first_name_server_that_is_silent_or_closed_does_not_hide_the_next() {
    let _dns = NameServer::start("127.0.0.53", &["etcd.test"], 1);
    let _silent = std::net::UdpSocket::bind("127.0.0.51:53").unwrap();
    let settings = "nameserver 127.0.0.51\nnameserver 127.0.0.52\nnameserver 127.0.0.53\n";
    reach("etcd.test", settings).exits(0);
}

#[test]
#[ignore = "needs root and the static binary: run `make test`"]
fn a_reply_too_large_for_a_datagram_is_fetched_over_tcp() {
    // The truncated datagram holds no address at all.
    let _dns = NameServer::start("127.0.0.53", &["many.test"], 100);
    reach("many.test", "nameserver 127.0.0.53\n").exits(0);
}

#[test]
#[ignore = "needs root and the static binary: run `make test`"]
fn an_error_for_ipv6_does_not_hide_the_ipv4_address() {
    const NAMES: &[&str] = &["no-ipv6.test", "failing-ipv6.test"];
    let _dns = NameServer::start("127.0.0.53", NAMES, 1);
    for name in NAMES {
        reach(name, "nameserver 127.0.0.53\n").exits(0);
    }
}

#[test]
#[ignore = "needs root and the static binary: run `make test`"]
fn the_hosts_file_is_read_as_leniently_as_glibc_reads_it() {
    require_isolation();
    let aliases: String = (0..200).map(|number| format!(" alias-{number}")).collect();
    let hosts = format!(
        "127.0.0.1 Etcd-A # commented\r\n  127.0.0.1\tindented\n127.0.0.1{aliases}\n127.0.0.1 last"
    );
    for name in ["Etcd-A", "etcd-a", "indented", "alias-199", "last"] {
        reach_with(name, "etc/hosts", &hosts).exits(0);
    }
    reach_with("commented", "etc/hosts", &hosts).exits(1);
}
