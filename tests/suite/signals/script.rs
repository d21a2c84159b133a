//! `run -- COMMAND`.

use std::path::Path;

use nix::sys::signal::Signal;
use testbed::{Aws, eventually};

#[test]
fn the_output_passes_through_and_its_end_stays_on_the_host() {
    let aws = Aws::start();
    let script = "seq 100000; echo no such package; echo https://b/k?Signature=PRESIGNED; exit 3";
    let handle = aws.handle_url();
    let ran = aws.run(&format!(
        "--format text --wait-handle '{handle}' -- sh -c '{script}' --password=hunter22"
    ));
    let ran = ran
        .exits(1)
        .says("no such package | https://b/k?[redacted]");
    assert!(ran.stdout.starts_with("1\n2\n3\n"));
    let body: serde_json::Value =
        serde_json::from_str(&aws.calls("Handle")[0].request.body).unwrap();
    let reason = body["Reason"].as_str().unwrap();
    assert!(reason.ends_with("script:sh: exited 3"), "{reason}");
}

#[test]
fn a_missing_command_is_usage_error_and_no_pattern_makes_a_result_advisory() {
    let aws = Aws::start();
    aws.run("--file / --").exits(2).says("no command follows");
    assert!(aws.effects().is_empty());
    for result in ["--exit-code 1", "-- false"] {
        let ran = Aws::start().run(&format!("--file / --file /tmp --advisory '*t*' {result}"));
        ran.exits(1).signals(&["FAILURE accepted"]);
    }
}

#[test]
fn a_command_that_is_missing_or_killed_is_a_failure() {
    for (command, name, words) in [
        ("/no/such/setup", "script:setup", "cannot be run"),
        ("sh -c 'echo noise; kill -9 $$'", "script:sh", "signal 9"),
    ] {
        let ran = Aws::start().run(&format!("-- {command}"));
        ran.finds(name, "broken", words)
            .signals(&["FAILURE accepted"]);
    }
    let at_once = Aws::start().run("--timeout 0 -- true");
    at_once.exits(2).says("needs a --timeout");
}

#[test]
fn it_runs_once_and_the_checks_that_it_writes_count() {
    let aws = Aws::start();
    let (directory, up) = (aws.disk.path("config"), aws.disk.path("up"));
    aws.disk.write("config/empty.toml", "");
    let script = format!(
        "echo ran >>{directory}/runs; printf '[file.up]\\npath = \"{up}\"\\n' >{directory}/new.toml"
    );
    let script = aws.disk.write("setup", script);
    let mut run = aws.spawn(&format!("--config {directory} -- sh {script}"));
    run.wait_for_log("file:up is pending");
    assert!(aws.effects().is_empty());
    aws.disk.write("up", "");
    run.wait().exits(0).signals(&["SUCCESS accepted"]);
    assert_eq!(aws.disk.read("config/runs"), "ran\n");
}

#[test]
fn the_deadline_and_sigterm_end_the_command() {
    for is_interrupted in [false, true] {
        let aws = Aws::start();
        let pid = aws.disk.path("pid");
        let timeout = if is_interrupted { "5m" } else { "3s" };
        let run = aws.spawn(&format!(
            "--timeout {timeout} -- sh -c 'echo $$ >{pid}; echo stuck here; exec sleep 999'"
        ));
        eventually("the command runs", || run.log().contains("stuck here"));
        if is_interrupted {
            run.signal(Signal::SIGTERM);
            run.wait().exits(3).signals(&[]);
        } else {
            let ran = run.wait().says("output: stuck here");
            ran.signals(&["FAILURE accepted"]);
        }
        assert!(
            !Path::new("/proc")
                .join(aws.disk.read("pid").trim())
                .exists()
        );
    }
}

#[test]
fn an_early_verdict_lets_the_command_finish() {
    let aws = Aws::start();
    let go = aws.disk.path("go");
    let run = aws.spawn(&format!(
        "--exit-code 1 -- sh -c 'until [ -e {go} ]; do sleep 0.1; done; echo fini$0' shed"
    ));
    eventually("FAILURE is sent", || !aws.records().is_empty());
    aws.disk.write("go", "");
    run.wait().exits(1).says("finished");
}

#[test]
fn a_daemon_that_it_starts_outlives_the_agent_and_can_still_write() {
    let aws = Aws::start();
    let (go, done) = (aws.disk.path("go"), aws.disk.path("done"));
    let daemon = format!("until [ -e {go} ]; do sleep 0.1; done; echo late && echo yes >{done}");
    aws.run(&format!("-- sh -c '({daemon}) &'"))
        .exits(0)
        .signals(&["SUCCESS accepted"]);
    aws.disk.write("go", "");
    eventually("the daemon writes", || aws.disk.read("done") == "yes\n");
}

#[test]
fn the_command_reads_the_agents_input() {
    let aws = Aws::start();
    let agent = aws.agent();
    let piped = agent.behind(["sh", "-c", "echo exit 7 | \"$@\"", "sh"]);
    piped
        .run(&aws.run_line("-- sh"))
        .finds("script:sh", "broken", "exited 7");
}

#[test]
fn no_check_fails_early_while_the_command_may_repair_it() {
    let aws = Aws::start();
    let missing = testbed::aws::TARGET_GROUP.replace("/web/", "/gone/");
    let go = aws.disk.path("go");
    let mut run = aws.spawn(&format!(
        "--fail-after 0 --target-group {missing} -- sh -c 'until [ -e {go} ]; do sleep 0.1; done'"
    ));
    run.wait_for_log("is broken");
    eventually("another look", || {
        aws.calls("DescribeTargetHealth").len() > 1
    });
    assert!(aws.effects().is_empty());
    aws.disk.write("go", "");
    run.wait().signals(&["FAILURE accepted"]);
}
