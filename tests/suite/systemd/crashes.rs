//! The shipped unit starts the agent again after a crash, and never after a verdict.

use testbed::{Aws, Image, eventually};

const WAITS: &str = "[file.ready]\npath = '/run/ready'\n[run]\nstable-for = 0\n";

fn checkpoint(text: &str) -> serde_json::Value {
    serde_json::from_str(text).unwrap()
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn any_kill_is_survived_and_the_deadline_stays() {
    let (aws, image) = (Aws::start(), Image::new());
    let boot = image.with_agent(&aws, WAITS).boot();
    eventually("the deadline", || {
        boot.console().contains("the deadline is")
    });
    let read = || checkpoint(&boot.shell("cat /run/cfn-ready/run.json"));
    let first = read();
    // A later process could not work the deadline out again.
    aws.state().denied = vec!["GetTemplate"];
    for (count, signal) in (1..).zip(["KILL", "ABRT", "TERM", "HUP"]) {
        boot.kill_agent(signal);
        eventually("the warning", || {
            boot.console().matches("going on at").count() == count
        });
    }
    let last = read();
    assert_eq!(last["crashes"], 4);
    for field in ["started", "began", "stack_deadline"] {
        assert!(
            !first[field].is_null() && first[field] == last[field],
            "{first} {last}"
        );
    }
    boot.shell("touch /run/ready");
    assert_eq!(boot.agent_exit(), 0);
    assert_eq!(aws.effects(), ["stack SUCCESS"]);
    boot.shell("systemctl is-active cfn-ready && test ! -e /run/cfn-ready/run.json");
    boot.agent()
        .run("check --config /dev/null --unit cfn-ready --system")
        .exits(0);
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_checkpoint_of_format_1_is_honoured() {
    let (aws, image) = (Aws::start(), Image::new());
    let boot = image.with_agent(&aws, WAITS).boot();
    aws.state().denied = vec!["DescribeStacks"];
    image.files.write(
        "share/run.json",
        include_str!("../../cases/run-format-1.json"),
    );
    eventually("the deadline", || {
        boot.console().contains("the deadline is")
    });
    boot.shell("systemctl kill -s STOP cfn-ready; cp /share/run.json /run/cfn-ready");
    boot.kill_agent("KILL");
    assert_eq!(boot.agent_exit(), 1);
    assert_eq!(aws.effects(), ["stack FAILURE"]);
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_check_that_always_kills_the_agent_ends_in_failure() {
    let (aws, image) = (Aws::start(), Image::new());
    image.with_agent(&aws, "[command.kills]\nrun = 'kill -s KILL $PPID'");
    let boot = image.power_on();
    assert_eq!(boot.agent_exit(), 1);
    assert_eq!(aws.effects(), ["stack FAILURE"]);
    assert!(
        boot.journal("cfn-ready")
            .contains("crashed or was killed 8 times")
    );
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn systemctl_start_waits_for_the_verdict_and_a_failure_is_no_loop() {
    let (aws, image) = (Aws::start(), Image::new());
    let boot = image
        .with_agent(&aws, &format!("{WAITS}timeout = 2"))
        .boot();
    boot.try_shell("systemctl start cfn-ready").exits(1);
    // A unit that is to be started again would be `activating`.
    assert_eq!(boot.property("cfn-ready", "ActiveState"), "failed");
    assert_eq!(boot.property("cfn-ready", "NRestarts"), "0");
    assert_eq!(aws.effects(), ["stack FAILURE"]);
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_restart_by_hand_is_no_crash_and_a_stop_is_final() {
    let (aws, image) = (Aws::start(), Image::new());
    let boot = image.with_agent(&aws, WAITS).boot();
    let waits = |count| {
        eventually("the wait", || {
            boot.console().matches("the deadline is").count() == count
        })
    };
    waits(1);
    boot.shell("systemctl --no-block restart cfn-ready");
    waits(2);
    assert!(!boot.console().contains("crashed"));
    boot.shell("systemctl stop cfn-ready; test ! -e /run/cfn-ready/run.json");
    assert_eq!(boot.agent_exit(), 3);
    assert!(aws.effects().is_empty());
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_start_by_hand_after_a_crash_has_a_deadline_of_its_own() {
    let (aws, image) = (Aws::start(), Image::new());
    image.file(
        "/etc/systemd/system/cfn-ready.service.d/slow.conf",
        "[Service]\nRestartSec=1h",
    );
    let boot = image.with_agent(&aws, WAITS).boot();
    let waits = |count| {
        eventually("the wait", || {
            boot.console().matches("the deadline is").count() == count
        })
    };
    waits(1);
    boot.shell("systemctl kill -s KILL cfn-ready");
    boot.wait_for("cfn-ready", "auto-restart");
    boot.shell("systemctl stop cfn-ready; systemctl --no-block start cfn-ready");
    waits(2);
    assert!(!boot.console().contains("going on at"));
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_crash_never_runs_the_command_twice() {
    for (rest, logged, effect) in [
        ("sleep 1000", "is still running", "stack FAILURE"),
        ("true", "exited 0", "stack SUCCESS"),
    ] {
        let (aws, image) = (Aws::start(), Image::new());
        image.with_agent(&aws, WAITS).file(
            "/etc/systemd/system/cfn-ready.service.d/command.conf",
            format!("[Service]\nExecStart=\nExecStart=/usr/bin/cfn-ready run -- sh -c 'echo ran >>/share/runs; {rest}'"),
        );
        let boot = image.boot();
        eventually("the command", || {
            let console = boot.console();
            console.contains(logged) && console.contains("the deadline is")
        });
        boot.kill_agent("KILL");
        boot.shell("touch /run/ready");
        boot.agent_exit();
        assert_eq!(aws.effects(), [effect]);
        assert_eq!(image.files.read("share/runs"), "ran\n");
    }
}
