//! Delivery through a network that misbehaves.

use testbed::aws::{Fault, error_xml};
use testbed::{Aws, Pki, Reply, Server};

const SIGNAL: &str = "SignalResource";
const HEAD: &str = "HTTP/1.1 200 OK\r\ncontent-length: 100\r\n";

/// The first attempt meets the fault, and the second delivers. With no budget, the fault is no delivery.
fn survives(fault: Reply) {
    let cases = [
        ("sigv4", "3m", 0, "accepted"),
        ("instance", "3m", 0, "accepted"),
        ("sigv4", "0", 4, "undelivered"),
    ];
    let runs = cases.map(|(auth, budget, code, outcome)| {
        let aws = Aws::start();
        aws.first(SIGNAL, [Fault::Instead(fault.clone())]);
        (
            aws.spawn(&format!(
                "--file / --auth {auth} --delivery-timeout {budget}"
            )),
            aws,
            code,
            outcome,
        )
    });
    for (run, aws, code, outcome) in runs {
        run.wait()
            .exits(code)
            .signals(&[&format!("SUCCESS {outcome}")]);
        let delivered = usize::from(code == 0);
        assert_eq!(
            (
                aws.effects().len(),
                aws.records().len(),
                aws.calls(SIGNAL).len()
            ),
            (delivered, delivered, delivered + 1)
        );
    }
}

#[test]
fn a_reset_at_each_stage_is_retried() {
    survives(Reply::Drop);
    [
        String::new(),
        "HTTP/1.1 2".into(),
        HEAD.into(),
        format!("{HEAD}\r\n<Signal"),
    ]
    .map(Reply::Reset)
    .into_iter()
    .for_each(survives);
}

#[test]
fn a_stall_before_the_reply_is_retried() {
    survives(Reply::Stall(String::new()));
}

#[test]
fn a_stall_in_the_headers_is_retried() {
    survives(Reply::Stall(HEAD.into()));
}

#[test]
fn a_stall_in_the_body_is_retried() {
    survives(Reply::Stall(format!("{HEAD}\r\n<Signal")));
}

#[test]
fn a_stall_in_the_handshake_meets_the_limit() {
    let aws = Aws::start();
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let agent = aws.agent().env(
        "AWS_ENDPOINT_URL",
        format!("https://{}", mute.local_addr().unwrap()),
    );
    agent
        .run(&aws.run_line("--file / --delivery-timeout 0"))
        .exits(4)
        .says("no answer within 10s");
}

#[test]
fn a_truncated_or_endless_body_is_no_delivery() {
    survives(Reply::new(
        200,
        "text/xml",
        "<SignalResourceResponse><Respo",
    ));
    survives(Reply::Endless);
}

#[test]
fn a_200_that_is_not_the_services_own_is_no_delivery() {
    survives(Reply::new(
        200,
        "text/html",
        "<html>Sign in to the guest network</html>",
    ));
    survives(Reply::text(200, "<!DOCTYPE html><title>Blocked</title>"));
    survives(Reply::new(
        200,
        "application/json",
        r#"{"message": "welcome"}"#,
    ));
}

#[test]
fn a_lost_reply_ends_as_a_duplicate_and_nothing_follows() {
    let aws = Aws::start();
    aws.first(SIGNAL, [Fault::After(Reply::Drop)]);
    aws.run("--file /")
        .exits(0)
        .signals(&["SUCCESS accepted"])
        .says("already exists");
    aws.run("--file /")
        .exits(0)
        .signals(&["SUCCESS already-sent"]);
    assert_eq!((aws.effects().len(), aws.calls(SIGNAL).len()), (1, 2));
}

#[test]
fn throttling_that_outlasts_the_budget_is_exit_4() {
    let aws = Aws::start();
    aws.always(SIGNAL, [error_xml(400, "Throttling", "Rate exceeded")]);
    aws.run("--file / --delivery-timeout 3")
        .exits(4)
        .signals(&["SUCCESS undelivered"])
        .says("gave up after")
        .says("Throttling: Rate exceeded");
    // How many attempts fit into the budget depends on the machine, but each pause has a floor.
    assert!((1..20).contains(&aws.calls(SIGNAL).len()) && aws.records().is_empty());
}

#[test]
fn expired_credentials_are_fetched_afresh() {
    let aws = Aws::start();
    aws.first(
        SIGNAL,
        [Fault::Instead(error_xml(
            403,
            "ExpiredToken",
            "The security token included in the request is expired",
        ))],
    );
    aws.run("--file /").exits(0).signals(&["SUCCESS accepted"]);
    let requests = aws.server.requests();
    let mut since_refusal = requests
        .iter()
        .skip_while(|request| request.method != "POST");
    assert!(since_refusal.any(|request| request.path().ends_with("security-credentials/r")));
    assert!(aws.calls(SIGNAL)[1].auth.starts_with("sigv4"));
}

#[test]
fn a_skewed_clock_is_corrected_in_either_direction() {
    for skew in [3600, -86_400] {
        let aws = Aws::start();
        aws.state().skew = skew;
        aws.run("--file / --auth sigv4")
            .exits(0)
            .signals(&["SUCCESS accepted"]);
        assert_eq!(aws.calls(SIGNAL).len(), 2);
    }
}

#[test]
fn a_redirect_is_never_followed() {
    let elsewhere = Server::start(|_| Reply::text(200, ""));
    [301, 307].into_iter().for_each(|status| {
        survives(Reply::text(status, "").with_header("location", elsewhere.url()))
    });
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn only_the_signal_passes_the_proxy() {
    let (aws, pki) = (Aws::start(), Pki::new());
    let secure = Aws::start_at("127.0.0.1:0", pki.server());
    let proxy = Server::start(|request| {
        if request.method == "CONNECT" {
            Reply::Tunnel(request.target.clone())
        } else {
            Reply::text(502, "")
        }
    });
    let with_password = format!("http://user:pass@{}", proxy.address);
    let agent = aws.agent().envs(
        ["http_proxy", "HTTP_PROXY", "https_proxy", "ALL_PROXY"].map(|name| (name, &with_password)),
    );
    let agent = agent.envs([
        ("AWS_ENDPOINT_URL", secure.url()),
        ("AWS_CA_BUNDLE", pki.ca()),
    ]);
    agent.run(&aws.run_line("--file /")).exits(0);
    let [connect] = &proxy.requests()[..] else {
        panic!("{:?}", proxy.requests())
    };
    assert_eq!(
        (
            connect.target.clone(),
            connect.header("proxy-authorization")
        ),
        (
            secure.server.address.to_string(),
            Some("Basic dXNlcjpwYXNz")
        )
    );
    agent
        .env("NO_PROXY", "127.0.0.1")
        .run(&aws.run_line("--file / --id other"))
        .exits(0);
    assert_eq!((proxy.requests().len(), secure.effects().len()), (1, 2));
}

#[test]
fn only_a_good_certificate_gets_the_signal() {
    let pki = Pki::new();
    let servers = [
        (pki.server(), 0, "accepted"),
        (Pki::new().server(), 4, "not signed by a trusted CA"),
        (pki.server_of_another_name(), 4, "not valid for name"),
        (pki.expired_server(), 4, "expired"),
    ];
    for (tls, code, words) in servers {
        let (aws, secure) = (Aws::start(), Aws::start_at("127.0.0.1:0", tls));
        let agent = aws.agent().envs([
            ("AWS_ENDPOINT_URL", secure.url()),
            ("AWS_CA_BUNDLE", pki.ca()),
        ]);
        agent
            .run(&aws.run_line("--file / --delivery-timeout 0"))
            .exits(code)
            .says(words);
        assert_eq!(secure.server.requests().len(), usize::from(code == 0));
    }
}
