//! The record: once a signal is in it no other follows, and nothing is in it without a reply.

use std::process::Command;
use std::time::Instant;

use nix::sys::signal::Signal;
use testbed::aws::Fault;
use testbed::{Aws, Reply, binary, eventually, output, require_isolation};

const SIGNAL: &str = "SignalResource";

#[test]
fn with_a_record_the_verdict_is_still_reported_and_nothing_is_sent() {
    let aws = Aws::start();
    aws.run("--file /").exits(0);
    aws.run("--exit-code 1")
        .exits(1)
        .signals(&["SUCCESS already-sent"]);
    assert_eq!(aws.calls(SIGNAL).len(), 1);
}

#[test]
fn an_image_that_was_baked_with_a_record_still_signals() {
    for flags in [
        "--file /",
        "--file / --id fixed",
        "--file / --id fixed --region eu-west-1",
    ] {
        let aws = Aws::start();
        aws.run(flags).exits(0);
        aws.state().instance = "i-0fedcba9876543210".into();
        aws.run(flags).exits(0).signals(&["SUCCESS accepted"]);
        assert_eq!(aws.calls(SIGNAL).len(), 2);
    }
}

#[test]
fn a_record_of_format_1_is_honoured() {
    let aws = Aws::start();
    aws.disk.write(
        "state/0a28b25dfff28ba8c5f2d8dd25961b82.json",
        include_str!("../../cases/record-format-1.json"),
    );
    aws.run("--file /")
        .exits(0)
        .signals(&["FAILURE already-sent"]);
    assert!(aws.state().calls.is_empty());
}

#[test]
fn a_damaged_record_withholds_success_until_it_is_removed() {
    for name in ["json", "attempt.json"] {
        let aws = Aws::start();
        let name = format!("state/0a28b25dfff28ba8c5f2d8dd25961b82.{name}");
        for content in [
            vec![],
            b"{\"status\": \"FAIL".to_vec(),
            b"{\"format\": 2}".to_vec(),
            vec![0; 4096],
            vec![b'['; 1 << 20],
        ] {
            let record = aws.disk.write(&name, content);
            aws.run("--file /")
                .exits(1)
                .signals(&["SUCCESS withheld"])
                .says(&format!("{record} is damaged"));
        }
        assert!(aws.calls(SIGNAL).is_empty());
        aws.run("--file / --lifecycle-hook launch")
            .signals(&["SUCCESS withheld"]);
        aws.run("--file / --id other").exits(0);
        std::fs::remove_file(aws.disk.path(&name)).unwrap();
        aws.run("--file /").exits(0).signals(&["SUCCESS accepted"]);
    }
}

#[test]
fn a_damaged_record_does_not_hold_back_a_failure() {
    let aws = Aws::start();
    aws.disk
        .write("state/0a28b25dfff28ba8c5f2d8dd25961b82.json", "");
    aws.run("--exit-code 1").signals(&["FAILURE accepted"]);
    aws.run("--file /").signals(&["FAILURE already-sent"]);
}

#[test]
#[ignore = "needs root: run `make test`"]
fn a_state_dir_that_cannot_exist_never_blocks_the_signal() {
    require_isolation();
    let aws = Aws::start();
    let flags = format!("--file / --state-dir {}/state", aws.disk.write("file", ""));
    aws.run(&flags)
        .exits(0)
        .signals(&["SUCCESS accepted"])
        .says("it is kept in /run/cfn-ready/");
    aws.run(&flags).signals(&["SUCCESS already-sent"]);
}

#[test]
#[ignore = "needs root: run `make test`"]
fn a_failure_on_a_full_disk_is_remembered_in_this_boot_and_the_next() {
    require_isolation();
    let aws = Aws::start();
    aws.first(SIGNAL, [Fault::After(Reply::text(500, ""))]);
    let state = aws.disk.path("state");
    let run = format!(
        "{} {}",
        binary().display(),
        aws.run_line("--delivery-timeout 0")
    );
    let script = format!(
        "mkdir {state}; mount -t tmpfs -o size=4k none {state}; head -c 9999 /dev/zero >{state}/x
         {run} --exit-code 1; {run} --file /; mount -t tmpfs none /run; {run} --file /"
    );
    let shell = aws
        .agent()
        .through(["unshare", "--mount", "sh", "-c", &script]);
    shell.run("").exits(1).says("is final").says("is damaged");
    let statuses: Vec<_> = (aws.calls(SIGNAL).iter())
        .map(|call| call.parameters["Status"].clone())
        .collect();
    assert_eq!(statuses, ["FAILURE", "FAILURE"]);
}

#[test]
#[ignore = "needs root: run `make test`"]
fn a_full_or_read_only_disk_never_blocks_the_signal() {
    require_isolation();
    for (options, cause) in [("size=4k", "no space left"), ("ro", "read-only")] {
        let aws = Aws::start();
        let state = aws.disk.path("state");
        output(Command::new("mkdir").arg(&state));
        let script = format!(
            "mount -t tmpfs -o {options} none {state}; head -c 9999 /dev/zero >{state}/x; \"$0\" \"$@\""
        );
        let agent = aws.agent().through([
            "unshare",
            "--mount",
            "sh",
            "-c",
            &script,
            binary().to_str().unwrap(),
        ]);
        let ran = agent
            .run(&aws.run_line("--file /"))
            .exits(0)
            .signals(&["SUCCESS accepted"]);
        assert!(
            ran.report()["warnings"][0]
                .as_str()
                .unwrap()
                .contains(cause),
            "{ran}"
        );
    }
}

#[test]
fn agents_that_start_together_send_one_signal() {
    let aws = Aws::start();
    let runs: Vec<_> = (0..8).map(|_| aws.spawn("--file /")).collect();
    let accepted = runs
        .into_iter()
        .map(|run| run.wait().exits(0))
        .filter(|ran| ran.report()["signals"][0]["outcome"] == "accepted");
    assert_eq!((accepted.count(), aws.calls(SIGNAL).len()), (1, 1));
}

#[test]
fn there_is_no_record_while_the_reply_is_out() {
    let aws = Aws::start();
    aws.first(SIGNAL, [Fault::After(Reply::Stall(String::new()))]);
    let run = aws.spawn("--file /");
    eventually("the request", || !aws.effects().is_empty());
    run.signal(Signal::SIGKILL);
    run.wait();
    assert!(aws.records().is_empty());
    aws.run("--file /").exits(0).says("already exists");
}

#[test]
fn a_kill_at_any_point_and_a_restart_leave_exactly_one_signal() {
    let began = Instant::now();
    Aws::start().run("--file /").exits(0);
    let whole = began.elapsed();
    for step in 0..40 {
        let aws = Aws::start();
        let run = aws.spawn("--file /");
        std::thread::sleep(whole * step / 32);
        drop(run);
        let is_recorded = aws.run("--file / --dry-run").exits(0).has("already-sent");
        assert!(
            !is_recorded || aws.effects().len() == 1,
            "a record without a signal"
        );
        let sent = aws.calls(SIGNAL).len();
        aws.run("--file /")
            .exits(0)
            .never_says("cannot read the record");
        assert_eq!(aws.effects(), ["stack SUCCESS"]);
        assert!(
            !is_recorded || aws.calls(SIGNAL).len() == sent,
            "a signal after the record"
        );
    }
}
