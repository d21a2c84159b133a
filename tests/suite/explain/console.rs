//! The reasons in an instance's console log and tags.

use serde_json::json;
use testbed::{Aws, Image, eventually};

use super::histories::{
    CONSOLE, REASON, cause_of_silence, explain, on_console, rejected_with, report,
};

#[test]
fn it_prints_the_reason_that_the_released_version_wrote_to_the_console() {
    let aws = rejected_with(CONSOLE);
    explain(&aws, "")
        .exits(0)
        .says("prod is UPDATE_ROLLBACK_COMPLETE: its update, begun at 2026-01-01T00:00:01Z, failed")
        .says("i-bad sent FAILURE")
        .says(REASON)
        .says("| signal   FAILURE accepted")
        .never_says("Alarm")
        .never_says("i-rollback");
    assert!(
        aws.calls("DescribeStackEvents").len() > 1,
        "the events fit one page"
    );
    let report = report(&aws, 0);
    assert_eq!(
        (&report["conclusion"], &report["gaps"]),
        (&json!("explained"), &json!([]))
    );
    assert_eq!(
        report["failures"][0]["instances"][0]["cause"]["source"],
        "console"
    );
}

#[test]
fn it_reads_what_run_writes_today_to_the_console_and_to_the_tag() {
    let (node, reason) = (Aws::start(), "file:/srv/ready: does not exist");
    let ran = node
        .run("--file /srv/ready --timeout 0 --failure-tag why --format text")
        .exits(1);
    let aws = rejected_with(on_console("cloud-init", &(ran.stderr + &ran.stdout)));
    explain(&aws, "")
        .exits(0)
        .says(reason)
        .says("| signal   FAILURE accepted");

    let value = node.calls("CreateTags")[0].parameters["Tag.1.Value"].clone();
    aws.state().history.consoles.clear();
    aws.state()
        .history
        .tags
        .insert("i-bad".into(), ("why".into(), value));
    explain(&aws, "")
        .exits(0)
        .says("its failure tag says")
        .says(reason)
        .says("ec2:GetConsoleOutput: i-bad has expired");
    explain(&aws, "--failure-tag why").exits(0).says(reason);
    explain(&aws, "--failure-tag other")
        .exits(3)
        .never_says(reason);
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn it_reads_the_console_of_a_real_boot() {
    let (node, image) = (Aws::start(), Image::new());
    image.with_agent(
        &node,
        "[file.ready]\npath = '/srv/ready'\n[run]\ntimeout = 1\nstable-for = 0",
    );
    let boot = image.boot();
    assert_eq!(boot.agent_exit(), 1, "{}", boot.console());
    eventually("the report is on the console", || {
        boot.console().contains("FAILURE accepted")
    });
    explain(&rejected_with(boot.console()), "")
        .exits(0)
        .says("does not exist")
        .says("| signal   FAILURE accepted");
}

#[test]
fn it_says_what_a_silent_agent_was_doing() {
    let cases = [
        (
            "etcd is pending: no leader\nunit:a.service is pending: activating\nunit:a.service is ready: active",
            "no verdict yet: etcd is pending: no leader",
        ),
        (
            "etcd is pending: refused\n4m of 15m: still waiting for etcd: no leader",
            "no verdict yet: 4m of 15m: still waiting for etcd: no leader",
        ),
        (
            "not ready after 2m: etcd: slow\nready after 3m\nready after 3m: 1 check\nsignal   SUCCESS refused for stack:prod/Node",
            "ready after 3m, but the stack did not count it: SUCCESS refused for stack:prod/Node",
        ),
        ("error: no check is configured", "no check is configured"),
    ];
    for (log, reason) in cases {
        assert_eq!(
            cause_of_silence(&on_console("cfn-ready", log))["reason"],
            reason
        );
    }
    let withheld = CONSOLE.replace("FAILURE accepted by", "FAILURE withheld from");
    assert!(
        cause_of_silence(&withheld)["details"]
            .to_string()
            .contains("FAILURE withheld")
    );
}

#[test]
fn console_text_stays_text() {
    let mut console = b"\xff\xfe\0\n".to_vec();
    console.extend(
        on_console(
            "cfn-ready",
            "not ready after 2m: unit:a: \u{1b}[2J\u{9b}1m\u{202e}red",
        )
        .bytes(),
    );
    let aws = rejected_with(console);
    for format in ["text", "json"] {
        let ran = explain(&aws, &format!("--format {format}"))
            .exits(0)
            .says("red");
        assert!(
            !ran.stdout.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\0']),
            "{ran}"
        );
    }
}

#[test]
fn a_retried_request_is_no_cause_and_ignored_user_data_is_one() {
    let retry = "url_helper.py[WARNING]: Calling 'http://127.0.0.1/token' failed [0/120s]";
    explain(&rejected_with(on_console("cloud-init", retry)), "")
        .exits(3)
        .never_says("Calling");
    let ignored = "Unhandled non-multipart (text/x-not-multipart) userdata: 'b'yum update'...'";
    let console = on_console("cloud-init", &format!("__init__.py[WARNING]: {ignored}"));
    assert_eq!(cause_of_silence(&console)["reason"], ignored);
}

/// A warning as cloud-init logs it to the console.
fn warning(file: &str, message: &str) -> String {
    on_console(
        "cloud-init",
        &format!("2026-01-01 00:00:09,120 - {file}[WARNING]: {message}"),
    )
}

#[test]
fn a_wait_without_a_verdict_comes_with_the_error_of_cloud_init() {
    let console = on_console("cloud-init", "E: Unable to locate package ngnix")
        + &warning("cc_scripts_user.py", "Failed to run module scripts_user")
        + &on_console("cfn-ready", "unit:a.service is pending: inactive");
    let cause = cause_of_silence(&console);
    assert_eq!(
        cause["reason"],
        "no verdict yet: unit:a.service is pending: inactive"
    );
    assert_eq!(
        cause["details"],
        json!([
            "cloud-init: E: Unable to locate package ngnix",
            "cloud-init: Failed to run module scripts_user"
        ])
    );
}

#[test]
fn it_knows_the_warnings_of_cloud_init_and_prefers_them_to_their_summaries() {
    let summary = "Running module write_files (<module 'cloudinit.config.cc_write_files'>) failed";
    let cases: [&[&str]; 6] = [
        &[summary],
        &[
            "Failed to install packages: ['ngnix']",
            "1 failed with exceptions, re-raising the last one",
            summary,
        ],
        &["Ignoring jinja template for part-001: 'ds' is undefined"],
        &["Boothooks script /var/lib/cloud/instance/boothooks/part-001 execution error"],
        &["Unhandled unknown content-type (text/shell) userdata: 'b'#!/bin/sh'...'"],
        &["No instance datasource found! Likely bad things to come!"],
    ];
    for messages in cases {
        let console: String = messages
            .iter()
            .map(|message| warning("util.py", message))
            .collect();
        assert_eq!(cause_of_silence(&console)["reason"], messages[0]);
    }
}

#[test]
fn a_failure_of_cfn_init_is_found_although_the_script_ends_well() {
    let output = "Error occurred during build: Command 000 failed
2026-01-01 00:00:09,100 [ERROR] Command 000 (./setup.sh) failed
2026-01-01 00:00:09,101 [DEBUG] Command 000 output: no space left
2026-01-01 00:00:09,102 [ERROR] Error encountered during build of config: Command 000 failed
Traceback (most recent call last):
Cloud-init v. 22.2.2 finished";
    explain(&rejected_with(on_console("cloud-init", output)), "")
        .exits(0)
        .says("cfn-init: Error encountered during build of config: Command 000 failed")
        .says("no space left");
}

#[test]
fn the_real_message_for_a_missing_check_is_found_in_the_journal_and_in_a_scripts_output() {
    let files = testbed::Scratch::new();
    let line = format!(
        "run --config /dev/null --stack a --resource b --state-dir {}",
        files.path("state")
    );
    let message = testbed::Agent::new().run(&line).exits(2).stderr;
    for (program, text) in [
        ("cfn-ready", message.replace("error: ", "")),
        ("cloud-init", message),
    ] {
        let cause = cause_of_silence(&on_console(program, &text));
        assert!(
            cause["reason"]
                .as_str()
                .unwrap()
                .starts_with("no check is configured"),
            "{cause}"
        );
    }
}

#[test]
fn a_secret_in_a_url_on_the_console_is_masked_even_where_the_line_is_cut() {
    let password = format!("https://app:{}@db/", "hunter2".repeat(400));
    let output = format!(
        "+ curl 'https://s3.example/a?X-Amz-Signature=hunter2'\n+ curl {password}\n+ curl 'https://a.example/?k=hunter2'\nutil.py[WARNING]: Failed running part-001"
    );
    let aws = rejected_with(on_console("cloud-init", &output));
    for format in ["text", "json"] {
        explain(&aws, &format!("--format {format}"))
            .exits(0)
            .says("s3.example")
            .never_says("hunter2");
    }
}

#[test]
fn the_posted_output_is_read_where_the_latest_is_empty() {
    let aws = rejected_with(CONSOLE);
    aws.state().history.has_no_latest_output = true;
    explain(&aws, "").exits(0).says(REASON);
}

#[test]
fn an_error_that_cfn_init_or_the_script_has_overcome_does_not_hide_the_last_one() {
    const END: &str = "nginx: bad config\nutil.py[WARNING]: Failed running part-001";
    let ignored =
        "[ERROR] Command a failed\n".to_owned() + &"[INFO] Command b succeeded\n".repeat(25);
    for output in [
        format!("Error occurred during build: no package\n{END}"),
        format!(
            "[ERROR] Error encountered during build of a: b\n[INFO] ---Build complete---\n{END}"
        ),
        format!(
            "{ignored}[ERROR] Command c failed\nnginx: bad config\n[ERROR] Error encountered during build of a: c"
        ),
    ] {
        explain(&rejected_with(on_console("cloud-init", &output)), "")
            .exits(0)
            .says("nginx: bad config");
    }
}
