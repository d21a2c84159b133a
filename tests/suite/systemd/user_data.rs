//! cloud-init's files in states that a real boot passes too quickly, scheduled shutdowns, and `CFN_READY_WAIT`.

use testbed::aws::INSTANCE;
use testbed::{Aws, Boot, Image, eventually};

const CLEAN: &str = r#"{"v1": {"datasource": "DataSourceNoCloud", "errors": []}}"#;
const SIGNAL: &str = "signal --stack prod --resource Nodes --region eu-west-1";

fn write(boot: &Boot, path: &str, text: &str) {
    let text = shlex::try_quote(text).unwrap();
    boot.shell(&format!("mkdir -p $(dirname {path}); echo {text} >{path}"));
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_result_that_is_missing_half_written_or_huge_is_never_ready() {
    let image = Image::new();
    let boot = image.boot();
    let finds = |state, words| {
        let ran = boot.agent().json("check --cloud-init");
        ran.finds("cloud-init", state, words)
    };
    let result = "/run/cloud-init/result.json";
    finds("broken", "not installed").exits(1);
    boot.shell("mkdir /run/cloud-init");
    finds("broken", "cloud-final.service never started");
    for text in ["", &CLEAN[..30], "{}", r#"{"v1": {}}"#] {
        write(&boot, result, text);
        finds("unknown", "half written").exits(3);
    }
    write(&boot, result, CLEAN);
    finds("ready", "without an error").exits(0);
    boot.shell(&format!("truncate -s 1G {result}"));
    finds("unknown", "larger than the limit");

    write(&boot, result, CLEAN);
    let degraded = r#"{"v1": {"init": {"finished": 1, "recoverable_errors": {"WARNING": ["Invalid schema"]}},
        "modules-config": {"finished": 2}, "modules-final": {"finished": 3}}}"#;
    write(&boot, "/run/cloud-init/status.json", degraded);
    finds("ready", "").exits(0).says("degraded: Invalid schema");
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_remembered_failure_counts_for_its_own_instance_and_only_until_success_was_sent() {
    let (aws, image) = (Aws::start(), Image::new());
    let boot = image.boot();
    let run = |flags: &str| {
        let line = format!("run --cloud-init --state-dir /run/state {flags}");
        boot.agent().envs(aws.variables()).json(&line)
    };
    let sample = include_str!("../../cases/user-data-format-1.json");
    write(&boot, "/run/state/user-data.json", sample);
    write(&boot, "/run/cloud-init/result.json", CLEAN);
    write(&boot, "/run/cloud-init/.instance-id", INSTANCE);
    run("--dry-run").finds("cloud-init", "broken", "in an earlier boot, its stage");

    write(&boot, "/run/cloud-init/.instance-id", "i-of-a-baked-image");
    run("").signals(&["SUCCESS accepted"]);

    write(&boot, "/run/cloud-init/.instance-id", INSTANCE);
    run("").exits(1).signals(&["SUCCESS already-sent"]);
    run("").exits(0);
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_stack_that_does_not_wait_is_no_reason_to_forget_a_failure() {
    let (aws, image) = (Aws::start(), Image::new());
    aws.state().stack_status = "UPDATE_COMPLETE".into();
    let boot = image.boot();
    let sample = include_str!("../../cases/user-data-format-1.json");
    write(&boot, "/run/state/user-data.json", sample);
    write(&boot, "/run/cloud-init/result.json", CLEAN);
    write(&boot, "/run/cloud-init/.instance-id", INSTANCE);
    let agent = boot.agent().envs(aws.variables());
    let run = || agent.json("run --cloud-init --state-dir /run/state");
    run().signals(&["FAILURE not-waiting"]);
    run().finds("cloud-init", "broken", "in an earlier boot");
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_shutdown_before_the_deadline_holds_success_until_it_is_cancelled() {
    let (aws, image) = (Aws::start(), Image::new());
    let boot = image.boot();
    let agent = boot.agent().envs(aws.variables());
    let schedule = |mode: &str| {
        boot.shell(&format!(
            "mkdir -p /run/systemd/shutdown; printf 'USEC=%s000000\\nMODE={mode}\\n' \
             $(date -d '+10 minutes' +%s) >/run/systemd/shutdown/scheduled"
        ))
    };
    let line = |id: &str| format!("run --file / --stable-for 0 --state-dir /run/state --id {id}");
    schedule("dry-reboot");
    agent.run(&line("a")).exits(0).never_says("shutdown");
    schedule("reboot");
    let later = agent.run(&format!("{} --timeout 5m", line("b")));
    later.exits(0).says("a shutdown is scheduled");
    agent.run(&format!("{} --exit-code 1", line("c"))).exits(1);
    let sent = ["stack SUCCESS", "stack SUCCESS", "stack FAILURE"];

    let mut held = agent.spawn(&line("d"));
    held.wait_for_log("SUCCESS is left to the next boot");
    assert_eq!(aws.effects(), sent);
    boot.shell("rm /run/systemd/shutdown/scheduled");
    held.wait().exits(0);
    assert_eq!(aws.effects()[3..], ["stack SUCCESS"]);
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn cfn_signal_waits_only_with_the_variable_and_only_before_a_success() {
    let (aws, image) = (Aws::start(), Image::new());
    let boot = image.boot();
    let plain = boot.agent().envs(aws.variables());
    let waiting = plain.clone().env("CFN_READY_WAIT", "1");
    let configure = |text: &str| write(&boot, "/run/cfn-ready/config.toml", text);
    waiting.run(SIGNAL).exits(1).says("no check is configured");
    let mistyped = plain.clone().env("CFN_READY_WAIT", "yes please");
    mistyped.run(SIGNAL).exits(1).says("set it to 1 or 0");
    assert!(aws.effects().is_empty());

    configure("not toml");
    plain.run(&format!("{SIGNAL} -i a")).exits(0);
    waiting.run(&format!("{SIGNAL} -i b")).exits(0);
    configure(
        "[file.up]\npath = '/run/up'\n[run]\nstable-for = 0\n[signal]\nlifecycle-hook = 'launch'",
    );
    waiting.run(&format!("{SIGNAL} -i c -e 1")).exits(0);
    assert_eq!(
        aws.effects(),
        ["stack SUCCESS", "stack FAILURE", "stack FAILURE"]
    );

    let to_handle = format!("signal -i d -r done -d token '{}'", aws.handle_url());
    let mut signal = waiting.spawn(&to_handle);
    signal.wait_for_log("file:up is pending");
    assert_eq!(aws.effects().len(), 3);
    boot.shell("touch /run/up");
    let ran = signal.wait().exits(0);
    assert_eq!(
        ran.stdout,
        "CloudFormation signaled successfully with status SUCCESS\n"
    );
    let body: serde_json::Value =
        serde_json::from_str(&aws.calls("Handle")[0].request.body).unwrap();
    let fields = ["Status", "UniqueId", "Reason", "Data"].map(|key| body[key].as_str().unwrap());
    assert_eq!(fields, ["SUCCESS", "d", "done", "token"]);

    // Each call sends its signal, and the configuration's own targets get nothing.
    waiting.run(&to_handle).exits(0);
    assert_eq!(aws.calls("Handle").len(), 2);
    assert!(aws.calls("CompleteLifecycleAction").is_empty());
    waiting.run(&format!("{SIGNAL} --stack other")).exits(1);
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn the_unit_and_a_waiting_cfn_signal_share_one_memory() {
    let statuses = |aws: &Aws| -> Vec<String> {
        let calls = aws.calls("SignalResource").into_iter();
        calls
            .map(|call| call.parameters["Status"].clone())
            .collect()
    };
    let config = "[file.up]\npath = '/run/up'\n[run]\nstable-for = 0";
    let waiting = |boot: &Boot, aws: &Aws| {
        boot.agent()
            .envs(aws.variables())
            .env("CFN_READY_WAIT", "1")
    };

    // The script fails first. That is final even if its signal never arrives.
    for arrives in [true, false] {
        let (aws, image) = (Aws::start(), Image::new());
        let boot = image.with_agent(&aws, config).boot();
        let endpoint = if arrives {
            aws.url()
        } else {
            "http://127.0.0.1:1".into()
        };
        waiting(&boot, &aws)
            .envs([
                ("AWS_ENDPOINT_URL", endpoint),
                ("CFN_READY_DELIVERY_TIMEOUT", "0".into()),
            ])
            .run(&format!("{SIGNAL} -e 1"))
            .exits(i32::from(!arrives));
        boot.shell("touch /run/up");
        boot.agent_exit();
        waiting(&boot, &aws).run(SIGNAL).says("is final");
        assert_eq!(aws.effects(), ["stack FAILURE"]);
        assert_eq!(statuses(&aws), ["FAILURE", "FAILURE"]);
    }

    // The unit succeeds first.
    let (aws, image) = (Aws::start(), Image::new());
    let boot = image.with_agent(&aws, config).boot();
    boot.shell("touch /run/up");
    assert_eq!(boot.agent_exit(), 0);
    aws.state().stack_status = "CREATE_COMPLETE".into();
    waiting(&boot, &aws)
        .run(SIGNAL)
        .exits(0)
        .says("SUCCESS was already sent");
    waiting(&boot, &aws)
        .run(&format!("{SIGNAL} -e 1"))
        .says("a SUCCESS went to stack:prod/Nodes before this FAILURE");
    assert_eq!(statuses(&aws), ["SUCCESS", "SUCCESS", "FAILURE"]);
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_damaged_record_of_failed_user_data_still_counts() {
    let (aws, image) = (Aws::start(), Image::new());
    let boot = image.boot();
    finish(&boot, r#""errors": []"#);
    write(&boot, "/run/state/user-data.json", "{");
    let agent = boot.agent().envs(aws.variables());
    agent
        .run("run --cloud-init --state-dir /run/state")
        .exits(1)
        .says("/run/state/user-data.json is damaged");
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_handed_over_result_is_sent_despite_a_scheduled_reboot_or_a_missing_tmpdir() {
    let (aws, image) = (Aws::start(), Image::new());
    let boot = image.boot();
    let agent = boot.agent().envs(aws.variables());
    boot.shell(
        "mkdir -p /run/systemd/shutdown; printf 'USEC=%s000000\\nMODE=reboot\\n' \
         $(date -d '+10 minutes' +%s) >/run/systemd/shutdown/scheduled",
    );
    write(
        &boot,
        "/run/cfn-ready/config.toml",
        "[file.up]\npath = '/'\n[run]\nstable-for = 0",
    );
    let waiting = agent.env("CFN_READY_WAIT", "1").env("TMPDIR", "/no/such");
    for line in [
        "run --state-dir /run/state --id a --exit-code 0",
        "run --state-dir /run/state --id b -- true",
        SIGNAL,
    ] {
        waiting.run(line).exits(0).says("SUCCESS does not wait");
    }
    assert_eq!(aws.effects(), ["stack SUCCESS"; 3]);
}

/// Leaves the files of a cloud-init that has ended, with these fields in its stage `init`.
fn finish(boot: &Boot, fields: &str) {
    let status = format!(
        r#"{{"v1": {{"init": {{"finished": 1, {fields}}},
        "modules-config": {{"finished": 2}}, "modules-final": {{"finished": 3}}}}}}"#
    );
    write(boot, "/run/cloud-init/.instance-id", INSTANCE);
    write(boot, "/run/cloud-init/status.json", &status);
    write(boot, "/run/cloud-init/result.json", CLEAN);
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_warning_that_user_data_did_not_run_is_a_failure() {
    let image = Image::new();
    let boot = image.boot();
    let empty = "Failed at merging in cloud config part from part-001: empty cloud config";
    for (warnings, state, words) in [
        (vec!["Used fallback datasource"], "broken", "fallback"),
        (
            vec!["Failed loading yaml blob. Invalid format", empty],
            "broken",
            "Failed at merging",
        ),
        (vec![empty], "ready", "without an error"),
    ] {
        finish(
            &boot,
            &format!(r#""recoverable_errors": {{"WARNING": {warnings:?}}}"#),
        );
        boot.agent()
            .json("check --cloud-init")
            .finds("cloud-init", state, words);
    }
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn the_query_of_a_url_in_an_error_is_masked_everywhere() {
    let (aws, image) = (Aws::start(), Image::new());
    let boot = image.boot();
    finish(
        &boot,
        r#""errors": ["403 for https://b/ud?Signature=PRESIGNED with url: /ud?Signature=PRESIGNED"]"#,
    );
    let line = format!(
        "run --cloud-init --state-dir /run/state --wait-handle '{}'",
        aws.handle_url()
    );
    boot.agent()
        .envs(aws.variables())
        .run(&line)
        .exits(1)
        .never_says("PRESIGNED");
    let body = aws.calls("Handle")[0].request.body.clone();
    for text in [body, boot.shell("cat /run/state/user-data.json")] {
        assert!(
            text.contains("/ud?[redacted]") && !text.contains("PRESIGNED"),
            "{text}"
        );
    }
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_failure_is_forgotten_once_the_launch_hook_no_longer_waits() {
    let (aws, image) = (Aws::start(), Image::new());
    let boot = image.boot();
    let agent = boot.agent().envs(aws.variables());
    let line = "run --cloud-init --state-dir /run/state --lifecycle-hook launch";
    aws.state().hook_is_waiting = false;
    finish(&boot, r#""errors": ["bootcmd failed"]"#);
    agent.json(line).signals(&["FAILURE not-waiting"]);
    finish(&boot, r#""errors": []"#);
    agent
        .json(&format!("{line} --dry-run"))
        .finds("cloud-init", "ready", "");
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn user_data_with_a_half_written_status_is_awaited_and_remembered_on_the_way_into_a_pool() {
    let (aws, image) = (Aws::start(), Image::new());
    let boot = image.boot();
    let agent = boot.agent().envs(aws.variables());
    aws.state().lifecycle_state = Some("Warmed:Stopped".into());
    finish(&boot, r#""errors": []"#);
    write(&boot, "/run/cloud-init/status.json", r#"{"v1":"#);
    let mut unjudged = agent.spawn("run --file / --state-dir /run/other --lifecycle-hook launch");
    unjudged.wait_for_log("user-data is pending");

    let line = "run --cloud-init --state-dir /run/state";
    let _in_pool = agent.spawn(&format!("{line} --timeout 3"));
    eventually("the failure is written", || {
        boot.shell("ls /run/state || true")
            .contains("user-data.json")
    });
    assert!(aws.effects().is_empty());
    finish(&boot, r#""errors": []"#);
    eventually("CONTINUE", || aws.effects() == ["hook CONTINUE"]);
    drop(unjudged);

    let next_boot = Aws::start();
    let ran = boot.agent().envs(next_boot.variables()).json(line);
    ran.finds("cloud-init", "broken", "unfinished at the deadline")
        .signals(&["FAILURE accepted"]);
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_failure_just_before_a_reboot_is_remembered_although_the_configuration_is_broken() {
    let (aws, image) = (Aws::start(), Image::new());
    let boot = image.boot();
    let agent = boot.agent().envs(aws.variables());
    let line = "run --config /run/c.toml --state-dir /run/state --fail-after never";
    finish(&boot, r#""errors": []"#);
    let checks = "cloud-init = true\n[command.pid]\nrun = 'echo $PPID >/run/pid; false'";
    write(&boot, "/run/c.toml", checks);
    let mut run = agent.spawn(line);
    run.wait_for_log("exited 1");
    write(&boot, "/run/c.toml", "[file.z");
    run.wait_for_log("c.toml:1");
    finish(&boot, r#""errors": ["the script failed"]"#);
    boot.shell("kill $(cat /run/pid)");
    run.wait().exits(3);

    finish(&boot, r#""errors": []"#);
    agent.json("run --cloud-init --state-dir /run/state").finds(
        "cloud-init",
        "broken",
        "in an earlier boot",
    );
}
