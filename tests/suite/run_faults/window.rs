//! A window counts only the time that was observed.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use testbed::{Aws, Reply, Server, eventually, pause};

#[test]
fn a_pause_of_the_process_starts_the_window_again() {
    let (aws, server) = (Aws::start(), Server::start(|_| Reply::text(200, "")));
    let run = aws.spawn(&format!("--http {} --stable-for 4", server.url()));
    eventually("two looks", || server.requests().len() >= 2);
    run.signal(Signal::SIGSTOP);
    pause(5.0);
    let continued = Instant::now();
    run.signal(Signal::SIGCONT);
    run.wait().exits(0);
    let arrived = aws.calls("SignalResource")[0].request.arrived;
    assert!(arrived - continued >= Duration::from_secs(4));
}

#[test]
fn the_log_does_not_say_ready_before_the_window_has_passed() {
    let aws = Aws::start();
    let path = aws.disk.path("up");
    let mut run = aws.spawn(&format!("--file {path} --stable-for 10m --timeout 20m"));
    run.wait_for_log("does not exist");
    let lines = run.log().lines().count();
    aws.disk.write("up", "");
    eventually("a word on the change", || run.log().lines().count() > lines);
    assert!(!run.log().contains("is ready"), "{}", run.log());
}

#[test]
fn a_poll_whose_time_limit_ran_out_during_a_pause_counts_for_nothing() {
    let aws = Aws::start();
    let poll = format!("echo >>{}; sleep 2", aws.disk.path("looks"));
    aws.disk.write("looks", "");
    let run = aws.spawn(&format!(
        "--timeout 5 --stable-for 4 --command '{poll}' --command-timeout 5"
    ));
    eventually("the second look", || aws.disk.read("looks").len() >= 2);
    run.signal(Signal::SIGSTOP);
    pause(6.0);
    run.signal(Signal::SIGCONT);
    run.wait().exits(0);
}
