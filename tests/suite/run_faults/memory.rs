//! What one start of `run` has sent binds the next.

use nix::sys::signal::Signal;
use testbed::aws::{Fault, USER_KEY, USER_SECRET};
use testbed::{Aws, Reply, eventually};

const SIGNAL: &str = "SignalResource";
/// The key of the mock's stack, resource and instance.
const KEY: &str = "0a28b25dfff28ba8c5f2d8dd25961b82";

#[test]
fn no_success_follows_an_abandon_although_the_agent_was_killed() {
    let aws = Aws::start();
    let flags = format!(
        "--lifecycle-hook launch --stack-from-tags --timeout 0 --file {}",
        aws.disk.path("up")
    );
    aws.always(SIGNAL, [Reply::text(503, "")]);
    let mut run = aws.spawn(&flags);
    run.wait_for_log("trying again");
    run.signal(Signal::SIGKILL);
    drop(run);
    aws.disk.write("up", "");
    aws.first(SIGNAL, []);
    aws.run(&flags).exits(1);
    assert_eq!(aws.effects(), ["hook ABANDON", "stack FAILURE"]);
}

#[test]
fn a_failure_whose_reply_was_lost_stands_although_the_check_recovers() {
    let aws = Aws::start();
    aws.first(SIGNAL, [Fault::After(Reply::Drop)]);
    let run = aws.spawn(&format!("--timeout 0 --file {}", aws.disk.path("up")));
    eventually("the FAILURE", || !aws.effects().is_empty());
    aws.disk.write("up", "");
    run.wait().exits(1).signals(&["FAILURE accepted"]);
    assert!(statuses(&aws).iter().all(|status| status == "FAILURE"));
}

#[test]
fn a_failure_that_was_under_way_at_a_crash_stands() {
    let aws = Aws::start();
    aws.first(SIGNAL, [Fault::After(Reply::Stall(String::new()))]);
    let run = aws.spawn("--exit-code 1");
    eventually("the FAILURE", || !aws.effects().is_empty());
    drop(run);
    aws.run("--file /").exits(1).signals(&["FAILURE accepted"]);
    assert_eq!(statuses(&aws), ["FAILURE"; 2]);
}

#[test]
fn an_attempt_of_format_1_is_honoured_on_its_own_instance_only() {
    for (instance, code, effect) in [
        (testbed::aws::INSTANCE, 1, "stack FAILURE"),
        ("i-0fedcba9876543210", 0, "stack SUCCESS"),
    ] {
        let aws = Aws::start();
        aws.state().instance = instance.into();
        aws.disk.write(
            &format!("state/{KEY}.attempt.json"),
            include_str!("../../cases/attempt-format-1.json"),
        );
        aws.run("--file /").exits(code);
        assert_eq!(aws.effects(), [effect]);
    }
}

#[test]
fn an_etcd_members_answer_of_format_1_withholds_on_its_own_instance_only() {
    for (instance, signal) in [
        (testbed::aws::INSTANCE, "FAILURE withheld"),
        ("i-0fedcba9876543210", "FAILURE accepted"),
    ] {
        let aws = Aws::start();
        aws.state().instance = instance.into();
        aws.disk.write(
            "state/etcd-member.json",
            include_str!("../../cases/etcd-member-format-1.json"),
        );
        aws.run("--exit-code 1").exits(1).signals(&[signal]);
    }
}

#[test]
fn a_record_of_a_later_format_is_named_and_stops_a_second_signal() {
    let aws = Aws::start();
    aws.disk
        .write(&format!("state/{KEY}.json"), r#"{"format": 2, "sent": []}"#);
    aws.run("--file /").says("it has format 2");
    assert!(aws.calls(SIGNAL).is_empty());
}

#[test]
fn a_hook_that_opens_late_is_completed_before_the_stack_hears_success() {
    let aws = Aws::start();
    aws.state().hook_is_waiting = false;
    aws.state().group_state = Some("Pending");
    let mut run = aws.spawn("--lifecycle-hook launch --stack-from-tags --file /");
    run.wait_for_log("trying again");
    // Longer than the wait that an instance in service gets.
    testbed::pause(12.0);
    assert!(aws.effects().is_empty());
    aws.state().hook_is_waiting = true;
    run.wait().exits(0);
    assert_eq!(aws.effects(), ["hook CONTINUE", "stack SUCCESS"]);
}

#[test]
fn a_mistyped_hook_holds_back_the_stacks_success() {
    let aws = Aws::start();
    let ran = aws.run("--lifecycle-hook lunch --stack-from-tags --file / --delivery-timeout 3");
    assert!(ran.code != 0 && aws.effects().is_empty(), "{ran}");
    ran.says("Pending:Wait");
}

#[test]
fn without_the_right_to_read_its_state_an_idle_hook_is_a_warning() {
    let aws = Aws::start();
    aws.state().hook_is_waiting = false;
    aws.state().denied = vec!["DescribeAutoScalingInstances"];
    aws.run("--lifecycle-hook launch --stack-from-tags --file /")
        .exits(0)
        .signals(&["SUCCESS not-waiting", "SUCCESS accepted"])
        .says("autoscaling:DescribeAutoScalingInstances");
}

fn statuses(aws: &Aws) -> Vec<String> {
    let calls = aws.calls(SIGNAL).into_iter();
    calls
        .map(|call| call.parameters["Status"].clone())
        .collect()
}

const HOOK: &str = "--lifecycle-hook launch";
const COMPLETE: &str = "CompleteLifecycleAction";

/// Where the result for the mock's hook and instance is kept.
const HOOK_ATTEMPT: &str = "state/6536e2b16b2f196a17f4a2cac095250d.attempt.json";
const ABANDONED: &str = include_str!("../../cases/attempt-abandon-format-1.json");
const CONTINUED: &str = include_str!("../../cases/attempt-continue-format-1.json");

/// The sample of a CONTINUE, as if it had been sent in this boot.
fn continued_in_this_boot() -> String {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    CONTINUED.replace("5b1f0c1e-7a54-4c0b-9d3e-2f6a8c41e907", boot.trim())
}

#[test]
fn the_samples_of_a_hooks_results_hold_every_field_that_run_writes() {
    let timeless = |text: &str| {
        let mut record: serde_json::Value = serde_json::from_str(text).unwrap();
        record["time"].take();
        record
    };
    for (flags, sample) in [
        ("--exit-code 1", ABANDONED),
        ("--file /", &continued_in_this_boot()),
    ] {
        let aws = Aws::start();
        aws.run(&format!("{HOOK} {flags}"));
        assert_eq!(timeless(&aws.disk.read(HOOK_ATTEMPT)), timeless(sample));
    }
}

#[test]
fn an_abandon_of_format_1_is_final_for_a_target_that_it_does_not_name() {
    let aws = Aws::start();
    aws.disk.write(HOOK_ATTEMPT, ABANDONED);
    aws.run("--file /").exits(1);
    assert_eq!(aws.effects(), ["stack FAILURE"]);
}

#[test]
fn a_continue_of_format_1_counts_in_its_own_boot_only() {
    for (record, signal) in [
        (&*continued_in_this_boot(), "SUCCESS not-waiting"),
        (CONTINUED, "SUCCESS undelivered"),
    ] {
        let aws = Aws::start();
        aws.state().hook_is_waiting = false;
        aws.state().group_state = Some("Pending:Wait");
        aws.disk.write(HOOK_ATTEMPT, record);
        aws.run(&format!("{HOOK} --file / --delivery-timeout 1"))
            .signals(&[signal]);
    }
}

#[test]
fn a_hook_and_a_stack_share_a_failure_although_separate_runs_name_them() {
    let (hook_first, stack_first) = (Aws::start(), Aws::start());
    hook_first.run(&format!("{HOOK} --exit-code 1")).exits(1);
    hook_first.run("--file /").exits(1);
    assert_eq!(hook_first.effects(), ["hook ABANDON", "stack FAILURE"]);
    stack_first.run("--exit-code 1").exits(1);
    stack_first.run(&format!("{HOOK} --file /")).exits(1);
    assert_eq!(stack_first.effects(), ["stack FAILURE", "hook ABANDON"]);
}

#[test]
fn a_failure_to_one_resource_leaves_a_later_update_free() {
    let aws = Aws::start();
    aws.run("--exit-code 1").exits(1);
    aws.run(&format!("--wait-handle '{}' --file /", aws.handle_url()))
        .exits(0);
    assert_eq!(aws.effects(), ["stack FAILURE", "handle SUCCESS"]);
}

#[test]
fn a_failure_from_an_agent_that_did_not_get_the_lock_is_seen_before_success_goes() {
    let aws = Aws::start();
    let [slow, polling, go] = ["slow", "looking", "go"].map(|name| aws.disk.path(name));
    let poll =
        format!("test -e {slow} || exit 0; touch {polling}; until test -e {go}; do sleep .1; done");
    aws.always(SIGNAL, [Reply::text(429, "")]);
    let mut run = aws.spawn(&format!("--command '{poll}' --command-timeout 80"));
    run.wait_for_log("trying again");
    aws.disk.write("slow", "");
    eventually("a slow look, and a round that waits for it", || {
        let directory = std::fs::File::open(aws.disk.path("state")).unwrap();
        let is_held = || directory.try_lock().map(|()| directory.unlock()).is_err();
        std::fs::exists(&polling).unwrap() && is_held() && {
            testbed::pause(2.0);
            is_held()
        }
    });
    aws.disk.write(
        &format!("state/{KEY}.json"),
        include_str!("../../cases/record-format-1.json"),
    );
    aws.first(SIGNAL, []);
    aws.disk.write("go", "");
    run.wait().signals(&["FAILURE already-sent"]);
    assert!(aws.effects().is_empty());
}

#[test]
fn no_success_follows_once_the_group_has_said_that_the_instance_is_terminating() {
    let aws = Aws::start();
    aws.state().hook_is_waiting = false;
    aws.state().group_state = Some("Terminating:Wait");
    aws.run(&format!("{HOOK} --exit-code 1"))
        .signals(&["FAILURE not-waiting"]);
    aws.run("--file /").exits(1);
    assert_eq!(aws.effects(), ["stack FAILURE"]);
}

#[test]
fn a_hook_that_was_completed_in_this_boot_holds_nothing_back_while_another_is_open() {
    let aws = Aws::start();
    aws.run(&format!("{HOOK} --file /")).exits(0);
    aws.state().group_state = Some("Pending:Wait");
    aws.run(&format!("{HOOK} --stack-from-tags --file /"))
        .exits(0)
        .signals(&["SUCCESS not-waiting", "SUCCESS accepted"]);
}

#[test]
fn an_abandon_that_cannot_have_counted_is_forgotten() {
    let aws = Aws::start();
    aws.state().hook_is_waiting = false;
    aws.first(COMPLETE, [Fault::Instead(Reply::text(500, ""))]);
    aws.run(&format!("{HOOK} --exit-code 1 --delivery-timeout 5"))
        .exits(1);
    aws.run(&format!("{HOOK} --file / --delivery-timeout 1"))
        .exits(0);
}

#[test]
fn a_baked_record_with_a_fixed_id_waits_for_the_real_id() {
    let aws = Aws::start();
    let flags = "--file / --id node --region eu-west-1 --stack prod --resource Nodes";
    let keys = |agent: testbed::Agent| {
        agent
            .env("AWS_ACCESS_KEY_ID", USER_KEY)
            .env("AWS_SECRET_ACCESS_KEY", USER_SECRET)
    };
    keys(aws.agent()).run(&aws.run_line(flags)).exits(0);
    aws.state().instance = "i-0fedcba9876543210".into();
    let refusals = (0..4).map(|_| Fault::Instead(Reply::text(403, "")));
    aws.first("dynamic/instance-identity/document", refusals);
    keys(aws.agent())
        .run(&aws.run_line(flags))
        .signals(&["SUCCESS accepted"]);
}
