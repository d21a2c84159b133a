//! There is a verdict by the deadline, and it rests on a fresh poll.

use std::sync::atomic::{AtomicUsize, Ordering};

use nix::sys::signal::Signal;
use testbed::{Aws, Reply, Server};

#[test]
fn a_poll_that_began_before_the_check_recovered_decides_nothing() {
    let aws = Aws::start();
    // The first poll fails, and ends after the deadline. Every later one passes.
    let mark = aws.disk.path("looked");
    aws.run(&format!(
        "--timeout 2 --command 'test -e {mark} || {{ touch {mark}; sleep 3; false; }}'"
    ))
    .exits(0);
    assert_eq!(aws.effects(), ["stack SUCCESS"]);
}

#[test]
fn a_poll_that_never_ends_is_not_ready_and_an_advisory_one_holds_nothing_up() {
    let (deciding, advisory) = (Aws::start(), Aws::start());
    let hangs = "--timeout 2 --command 'sleep 999' --command-timeout 10m";
    let (failing, passing) = (
        deciding.spawn(hangs),
        advisory.spawn(&format!("{hangs} --file / --advisory 'command:*'")),
    );
    failing.wait().exits(1).signals(&["FAILURE accepted"]);
    passing.wait().exits(0).signals(&["SUCCESS accepted"]);
}

#[test]
fn a_check_that_flaps_at_every_poll_still_gets_a_verdict() {
    let (aws, polls) = (Aws::start(), AtomicUsize::new(0));
    let server = Server::start(move |_| {
        Reply::text([200, 503][polls.fetch_add(1, Ordering::Relaxed) % 2], "")
    });
    // Slow metadata makes every poll stale before its signal can go.
    aws.state().metadata_delay = 0.7;
    aws.run(&format!("--timeout 2 --http {}", server.url()));
    assert_eq!(aws.effects().len(), 1);
}

#[test]
fn an_endpoint_whose_name_does_not_resolve_is_a_failure_with_that_reason() {
    let aws = Aws::start();
    // No name server is asked about a name with an overlong label.
    let name = format!("{}.invalid", "x".repeat(64));
    aws.run(&format!("--timeout 0 --etcd http://{name}:2379"))
        .signals(&["FAILURE accepted"])
        .says("resolve");
}

#[test]
fn the_log_says_what_is_awaited_when_the_agent_is_stopped() {
    let aws = Aws::start();
    let mut run = aws.spawn("--file /no/such/file");
    run.wait_for_log("does not exist");
    run.signal(Signal::SIGTERM);
    let ran = run.wait().exits(3);
    let last_words = ran.stderr.lines().find(|line| line.contains("waiting"));
    assert!(
        last_words.is_some_and(|line| line.contains("/no/such/file")),
        "{ran}"
    );
}
