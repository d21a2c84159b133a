//! `--http`, `--tcp`, `--file`, `--command` and `--exit-code`, and the wait around them.

use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::time::Instant;

use nix::sys::signal::Signal;
use testbed::{
    Agent, Aws, Lan, Pki, Ran, Reply, Scratch, Server, closed_port, eventually, require_isolation,
};

fn check(flags: &str) -> Ran {
    Agent::new().json(&format!("check --config /dev/null {flags}"))
}

#[test]
fn only_a_2xx_is_healthy_unless_other_statuses_are_named() {
    let server = Server::start(|request| match request.path()[1..].parse().unwrap() {
        302 => Reply::text(302, "").with_header("location", "/200"),
        status => Reply::text(status, "the body"),
    });
    let url = server.url();
    check(&format!("--http {url}/200 --http {url}/204")).exits(0);
    check(&format!("--http {url}/302"))
        .exits(1)
        .says("a redirect, which is not followed");
    check(&format!("--http {url}/401"))
        .exits(1)
        .says("wants credentials");
    check(&format!("--http {url}/503")).exits(1).finds(
        &format!("http:{url}/503"),
        "pending",
        "answered 503: the body",
    );
    check(&format!("--http {url}/401 --http-status 2xx,401")).exits(0);
    check(&format!("--http {url}/200 --http-status 204"))
        .exits(1)
        .says("not among the statuses");
    check(&format!("--http {url}/200 --http-body-contains 'e bo'")).exits(0);
    check(&format!("--http {url}/200 --http-body-contains ok"))
        .exits(1)
        .says("without `ok`");
}

#[test]
fn of_a_list_of_health_checks_only_the_failed_lines_are_quoted() {
    let server = Server::start(|_| {
        let passed = "[+]poststarthook/start-something-with-a-long-name ok\n".repeat(200);
        let failed = "[-]etcd failed: reason withheld\n[+]log ok\n[-]shutdown failed: stopping\n";
        Reply::text(500, format!("{passed}{failed}readyz check failed\n"))
    });
    check(&format!("--http {}/readyz", server.url()))
        .exits(1)
        .says("answered 500: [-]etcd failed; [-]shutdown failed: stopping")
        .never_says("[+]");
}

#[test]
fn headers_are_sent_and_proxy_variables_are_ignored_unless_the_check_names_one() {
    let server = Server::start(|request| {
        Reply::text(
            if request.header("x-key") == Some("open sesame") {
                200
            } else {
                403
            },
            "",
        )
    });
    let (proxy, files) = (Server::start(|_| Reply::text(502, "")), Scratch::new());
    let config = files.write(
        "c.toml",
        format!(
            "[http.api]\nurl = '{}'\nheaders = {{ X-Key = 'open sesame' }}",
            server.url()
        ),
    );
    Agent::new()
        .env("http_proxy", proxy.url())
        .run(&format!("check --config {config}"))
        .exits(0);
    assert!(proxy.requests().is_empty());
    check(&format!(
        "--http {} --http-proxy {}",
        server.url(),
        proxy.address
    ))
    .exits(1)
    .says("answered 502");
}

#[test]
fn tls_is_verified_unless_insecure_is_explicit() {
    let pki = Pki::new();
    let server = Server::start_at("127.0.0.1:0", pki.server(), |_| Reply::text(200, ""));
    check(&format!("--http {}", server.url()))
        .exits(3)
        .says("--http-cacert");
    check(&format!(
        "--http {} --http-cacert {}",
        server.url(),
        pki.ca()
    ))
    .exits(0);
    check(&format!("--http {} --http-insecure", server.url()))
        .exits(0)
        .says("not verified");
    check(&format!(
        "--http {} --http-cacert /nonexistent",
        server.url()
    ))
    .exits(3)
    .says("cannot read /nonexistent");
}

#[test]
fn a_client_certificate_is_sent_and_its_absence_is_named() {
    let pki = Pki::new();
    let server = Server::start_at(
        "127.0.0.1:0",
        pki.server_for_clients_with_certificates(),
        |_| Reply::text(200, ""),
    );
    let (flags, (cert, key)) = (
        format!("--http {} --http-cacert {}", server.url(), pki.ca()),
        pki.issue("client"),
    );
    check(&flags).exits(3).says("--http-cert");
    check(&format!("{flags} --http-cert {cert} --http-key {key}")).exits(0);
    check(&format!(
        "{flags} --http-cert {cert} --http-key {}",
        pki.issue("other").1
    ))
    .exits(3)
    .says("is not the key of");
}

#[test]
fn a_silent_or_endless_server_meets_a_limit() {
    let (silent, endless) = (
        Server::start(|_| Reply::Stall(String::new())),
        Server::start(|_| Reply::Endless),
    );
    check(&format!("--http {} --http-timeout 1", silent.url()))
        .exits(1)
        .says("no answer within 1s");
    check(&format!(
        "--http {} --http-body-contains ok --http-timeout 60",
        endless.url()
    ))
    .exits(1)
    .says("in the first 1 MiB");
}

#[test]
fn a_port_is_ready_when_it_accepts() {
    let (server, closed) = (Server::start(|_| Reply::Drop), closed_port());
    check(&format!(
        "--tcp {} --tcp localhost:{}",
        server.address,
        server.address.port()
    ))
    .exits(0);
    check(&format!("--tcp 127.0.0.1:{closed}")).exits(1).finds(
        &format!("tcp:127.0.0.1:{closed}"),
        "pending",
        "refused",
    );
}

#[test]
fn a_file_is_awaited() {
    let files = Scratch::new();
    let mut check = Agent::new().spawn(&format!(
        "check --config /dev/null --timeout 60 --file {}",
        files.path("done")
    ));
    check.wait_for_log("does not exist");
    files.write("done", "");
    check.wait().exits(0);
}

#[test]
fn files_are_awaited_through_links_and_renamed_directories_however_many_they_are() {
    let files = Scratch::new();
    symlink(files.path("out/0"), files.path("link")).unwrap();
    let flags: String = (0..20)
        .map(|number| {
            files.write(&format!("staged/{number}"), "");
            format!(" --file {}", files.path(&format!("out/{number}")))
        })
        .collect();
    let mut check = Agent::new().spawn(&format!(
        "check --config /dev/null --timeout 60 --file {} {flags}",
        files.path("link")
    ));
    check.wait_for_log("is a link to nothing");
    check.wait_for_log("out/19 is pending");
    std::fs::rename(files.path("staged"), files.path("out")).unwrap();
    check.wait().exits(0);
}

#[test]
#[ignore = "needs root: run `make test`"]
fn a_port_that_opens_during_the_wait_is_connected_to_once() {
    require_isolation();
    // A machine that stalls for a second makes the poll connect again, so one round in three will do.
    let connections = |port: u16| {
        let mut check = Agent::new().spawn(&format!(
            "check --config /dev/null --timeout 60 --tcp localhost:{port}"
        ));
        check.wait_for_log("is pending");
        let server = TcpListener::bind(("127.0.0.1", port)).unwrap();
        check.wait().exits(0);
        server.set_nonblocking(true).unwrap();
        server.incoming().take_while(Result::is_ok).count()
    };
    assert!((8080..8083).any(|port| connections(port) == 1));
}

#[test]
#[ignore = "needs root: run `make test`"]
fn a_closed_port_that_the_kernel_connects_to_itself_is_not_ready_and_stays_free() {
    require_isolation();
    // With one source port to choose from, each connection to that port meets itself.
    std::fs::write("/proc/sys/net/ipv4/ip_local_port_range", "40000 40000").unwrap();
    check("--tcp 127.0.0.1:40000")
        .exits(1)
        .finds("tcp:127.0.0.1:40000", "pending", "refused");
    drop(TcpListener::bind("127.0.0.1:40000").unwrap());
    check("--tcp 127.0.0.1:40000 --timeout 1").exits(1);
}

#[test]
#[ignore = "needs root: run `make test`"]
fn a_closed_port_of_another_host_is_tried_at_most_once_a_second() {
    let lan = Lan::new();
    let (here, there) = (lan.add_host(0), lan.add_host(1));
    here.move_in();
    let began = Instant::now();
    check(&format!("--tcp {}:8080 --timeout 2", there.address))
        .exits(1)
        .says("refused");
    // Of the TCP counters, the sixth word is the number of connections begun.
    let counters = std::fs::read_to_string("/proc/thread-self/net/snmp").unwrap();
    let tcp = counters
        .lines()
        .rfind(|line| line.starts_with("Tcp:"))
        .unwrap();
    let attempts: u64 = tcp.split(' ').nth(5).unwrap().parse().unwrap();
    // The first poll and the one for the verdict come on top.
    assert!(
        (1..=began.elapsed().as_secs() + 3).contains(&attempts),
        "{attempts}"
    );
}

#[test]
fn a_failing_command_gives_the_tail_of_its_output() {
    let ran = check("--command 'seq 100000; echo it broke >&2; exit 7'")
        .exits(1)
        .says("exited 7: [cut]")
        .says("100000 | it broke");
    assert!(ran.stdout.len() < 2000);
    check("--command yes --command-timeout 1")
        .exits(1)
        .says("did not finish within 1s");
}

#[test]
fn a_commands_whole_process_group_ends_with_it() {
    let files = Scratch::new();
    let line = |end: &str| {
        format!(
            "check --config /dev/null --command 'sleep 600 & echo $! >{}; {end}'",
            files.path("pid")
        )
    };
    let is_gone = || {
        std::fs::read_to_string(format!("/proc/{}/stat", files.read("pid").trim()))
            .map_or(true, |stat| stat.contains(") Z"))
    };
    for (flags, code) in [
        (line("true"), 0),
        (line("wait") + " --command-timeout 1", 1),
    ] {
        Agent::new().run(&flags).exits(code);
        eventually("the child ends", is_gone);
    }
    files.write("pid", "");
    let interrupted = Agent::new().spawn(&line("wait"));
    eventually("the child starts", || !files.read("pid").is_empty());
    interrupted.signal(Signal::SIGTERM);
    interrupted.wait().exits(3);
    eventually("the child ends", is_gone);
}

#[test]
fn checks_run_side_by_side() {
    let files = Scratch::new();
    let meet = |own: &str, other: &str| {
        format!(
            "--command 'touch {}; until test -e {}; do sleep .1; done'",
            files.path(own),
            files.path(other)
        )
    };
    check(&format!("{} {}", meet("a", "b"), meet("b", "a"))).exits(0);
}

#[test]
fn a_bad_exit_code_fails_at_once_and_a_good_one_needs_no_window() {
    check("--exit-code 0 --stable-for 1h").exits(0);
    check("--exit-code 3 --file /nonexistent --timeout 1h")
        .exits(1)
        .finds("exit-code", "broken", "exited 3");
    check("--exit-code -1 --exit-code 0").exits(1);
}

#[test]
fn an_advisory_check_warns_and_does_not_decide() {
    let ran = check("--file / --file /nonexistent --advisory file:/nonexistent")
        .exits(0)
        .finds("file:/nonexistent", "pending", "not exist");
    assert_eq!(ran.check("file:/nonexistent")["advisory"], true);
    Agent::new()
        .run("check --config /dev/null --file / --command false --advisory 'command:*' --format nagios")
        .exits(1)
        .says("WARNING");
}

#[test]
fn a_check_that_flaps_never_passes_its_window() {
    let files = Scratch::new();
    let flap = format!(
        "if rm {0}; then false; else touch {0}; fi",
        files.path("flip")
    );
    check(&format!("--command '{flap}' --stable-for 3 --timeout 5")).exits(1);
}

#[test]
fn one_no_outweighs_a_check_that_could_not_tell() {
    check("--unit docker")
        .exits(3)
        .finds("unit:docker.service", "unknown", "system bus");
    check("--unit docker --file /nonexistent").exits(1);
    check("").exits(3).finds("system", "unknown", "system bus");
}

#[test]
fn a_wait_logs_each_change_once() {
    let ran = Aws::start().run("--file /nonexistent --timeout 4").exits(1);
    assert_eq!(ran.stderr.matches("is pending").count(), 1, "{ran}");
}

#[test]
fn a_signal_during_the_wait_sends_and_records_nothing() {
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        let aws = Aws::start();
        let mut run = aws.spawn("--file /nonexistent");
        run.wait_for_log("is pending");
        run.signal(signal);
        run.wait().exits(3).signals(&[]).says("interrupted");
        assert!(aws.state().calls.is_empty() && aws.records().is_empty());
    }
}

#[test]
fn https_on_a_plain_port_suggests_http() {
    testbed::isolate();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let server = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        std::io::Write::write_all(&mut stream, b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
        stream
    });
    check(&format!("--http https://{address}/"))
        .exits(1)
        .says("is it http://?");
    server.join().unwrap();
}
