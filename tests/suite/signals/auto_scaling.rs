//! Launch hooks, warm pools, target groups and the failure tag.

use nix::sys::signal::Signal;
use testbed::aws::{Fault, TARGET_GROUP, error_xml};
use testbed::{Aws, Reply, eventually, pause};

const HOOK: &str = "--lifecycle-hook launch";
const COMPLETE: &str = "CompleteLifecycleAction";

#[test]
fn heartbeats_go_out_during_the_wait_and_the_hook_is_completed_before_the_stack() {
    let aws = Aws::start();
    let run = aws.spawn(&format!(
        "{HOOK} --stack-from-tags --file {}",
        aws.disk.path("up")
    ));
    eventually("two heartbeats", || {
        aws.calls("RecordLifecycleActionHeartbeat").len() >= 2
    });
    aws.first(
        COMPLETE,
        [Fault::Instead(error_xml(500, "ResourceContention", "busy"))],
    );
    aws.disk.write("up", "");
    run.wait()
        .exits(0)
        .signals(&["SUCCESS accepted", "SUCCESS accepted"]);
    assert_eq!(
        (aws.effects(), aws.records().len()),
        (vec!["hook CONTINUE".into(), "stack SUCCESS".into()], 1)
    );
}

#[test]
fn a_failure_abandons_and_the_group_comes_from_the_api_without_tags() {
    let aws = Aws::start();
    aws.state().serves_metadata_tags = false;
    aws.run(&format!("{HOOK} --exit-code 1"))
        .exits(1)
        .says("hook:prod-nodes/launch");
    assert_eq!(aws.effects(), ["hook ABANDON"]);
    assert!(!aws.calls("DescribeAutoScalingInstances").is_empty());
}

#[test]
fn no_active_action_is_retried_briefly_and_then_is_nothing_waiting() {
    let (idle, early) = (Aws::start(), Aws::start());
    idle.state().hook_is_waiting = false;
    idle.run(&format!("{HOOK} --file /"))
        .exits(0)
        .signals(&["SUCCESS not-waiting"]);
    assert!((2..60).contains(&idle.calls(COMPLETE).len()));
    early.first(
        COMPLETE,
        [Fault::Instead(error_xml(
            400,
            "ValidationError",
            "No active Lifecycle Action found with instance ID i-1",
        ))],
    );
    early
        .run(&format!("{HOOK} --file /"))
        .exits(0)
        .signals(&["SUCCESS accepted"]);
}

#[test]
fn a_hook_that_stays_open_holds_back_the_stacks_success_but_not_its_failure() {
    let aws = Aws::start();
    aws.state().denied = vec![COMPLETE];
    let flags = format!("{HOOK} --stack-from-tags --delivery-timeout 1");
    aws.run(&format!("{flags} --file /"))
        .exits(5)
        .signals(&["SUCCESS refused"; 2])
        .says("autoscaling:CompleteLifecycleAction");
    aws.run(&format!("{flags} --exit-code 1"))
        .exits(5)
        .signals(&["FAILURE refused", "FAILURE accepted"]);
    assert_eq!(aws.effects(), ["stack FAILURE"]);
}

/// Its ABANDON has taken effect and its FAILURE has not, when the check turns ready.
fn recover_after_abandon(aws: &Aws) -> testbed::Running {
    aws.always("SignalResource", [Reply::text(503, "")]);
    let mut run = aws.spawn(&format!(
        "{HOOK} --stack-from-tags --timeout 0 --file {}",
        aws.disk.path("up")
    ));
    run.wait_for_log("trying again");
    aws.disk.write("up", "");
    run
}

#[test]
fn after_an_abandon_the_stack_gets_failure_even_if_the_node_recovers() {
    let aws = Aws::start();
    let run = recover_after_abandon(&aws);
    let tried = aws.calls("SignalResource").len();
    eventually("two retries", || {
        aws.calls("SignalResource").len() > tried + 1
    });
    aws.first("SignalResource", []);
    run.wait().exits(1);
    assert_eq!(aws.effects(), ["hook ABANDON", "stack FAILURE"]);
}

#[test]
fn after_an_abandon_whose_reply_was_lost_the_stack_gets_no_success() {
    let aws = Aws::start();
    aws.first(COMPLETE, [Fault::After(Reply::Drop)]);
    let run = recover_after_abandon(&aws);
    let tried = aws.calls("SignalResource").len();
    eventually("two retries", || {
        aws.calls("SignalResource").len() > tried + 1
    });
    aws.first("SignalResource", []);
    run.wait()
        .exits(1)
        .signals(&["FAILURE not-waiting", "FAILURE accepted"]);
    assert_eq!(aws.effects(), ["hook ABANDON", "stack FAILURE"]);
}

/// The checks fail in the pool, where they must not count, and the deadline is shorter than the stay.
fn enter_pool(state: &str) -> (Aws, String, testbed::Running) {
    let aws = Aws::start();
    aws.state().lifecycle_state = Some(state.into());
    let flags = format!(
        "{HOOK} --stack-from-tags --timeout 4 --file {}",
        aws.disk.path("up")
    );
    let run = aws.spawn(&flags);
    eventually("CONTINUE", || aws.effects() == ["hook CONTINUE"]);
    (aws, flags, run)
}

fn leave_pool(aws: &Aws) {
    assert_eq!(aws.effects(), ["hook CONTINUE"]);
    let mut state = aws.state();
    (state.lifecycle_state, state.hook_is_waiting) = (Some("InService".into()), true);
}

#[test]
fn an_instance_that_runs_or_hibernates_in_a_warm_pool_starts_its_deadline_on_the_way_out() {
    for (state, sleep, wake) in [
        ("Warmed:Running", Signal::SIGCONT, Signal::SIGCONT),
        ("Warmed:Hibernated", Signal::SIGSTOP, Signal::SIGCONT),
    ] {
        let (aws, _, run) = enter_pool(state);
        run.signal(sleep);
        pause(5.0);
        leave_pool(&aws);
        let polled = run.log().matches("is pending").count();
        run.signal(wake);
        eventually("a look after the pool", || {
            run.log().matches("is pending").count() > polled
        });
        aws.disk.write("up", "");
        run.wait().exits(0);
        assert_eq!(
            aws.effects(),
            ["hook CONTINUE", "hook CONTINUE", "stack SUCCESS"]
        );
    }
}

#[test]
fn an_instance_that_is_stopped_in_a_warm_pool_is_checked_at_its_next_boot() {
    let (aws, flags, run) = enter_pool("Warmed:Stopped");
    run.signal(Signal::SIGTERM);
    run.wait().exits(3);
    leave_pool(&aws);
    aws.run(&flags).exits(1);
    assert_eq!(
        aws.effects(),
        ["hook CONTINUE", "hook ABANDON", "stack FAILURE"]
    );
}

#[test]
fn a_retry_for_the_warm_pool_never_completes_the_second_hook_unchecked() {
    let aws = Aws::start();
    aws.state().lifecycle_state = Some("Warmed:Running".into());
    aws.always(COMPLETE, [Reply::text(503, "")]);
    let mut run = aws.spawn(&format!("{HOOK} --file /nonexistent --timeout 2s"));
    run.wait_for_log("trying again");
    aws.state().lifecycle_state = Some("InService".into());
    pause(0.5);
    aws.first(COMPLETE, []);
    run.wait().exits(1);
    assert_eq!(aws.effects(), ["hook ABANDON"]);
}

#[test]
fn a_target_group_is_polled_gently_until_the_balancer_calls_the_instance_healthy() {
    let aws = Aws::start();
    aws.state().target_health = "unhealthy";
    let mut run = aws.spawn(&format!("--target-group {TARGET_GROUP}"));
    run.wait_for_log("calls it unhealthy: Target.ResponseCodeMismatch, Health checks failed with these codes: [502]");
    aws.state().target_health = "healthy";
    run.wait()
        .exits(0)
        .finds("target-group:web", "ready", "healthy");
    let polls = aws.calls("DescribeTargetHealth");
    assert!(
        polls.len() <= 3 && (polls[1].request.arrived - polls[0].request.arrived).as_secs() >= 5
    );
}

#[test]
fn a_target_group_that_cannot_be_asked_says_why() {
    let aws = Aws::start();
    let check = |arn: &str| {
        aws.agent()
            .run(&format!("check --config /dev/null --target-group {arn}"))
    };
    check(&TARGET_GROUP.replace("web", "gone"))
        .exits(1)
        .says("no such target group");
    aws.state().denied = vec!["DescribeTargetHealth"];
    check(TARGET_GROUP)
        .exits(3)
        .says("allow elasticloadbalancing:DescribeTargetHealth");
}

#[test]
fn a_target_group_beside_a_launch_hook_is_refused_with_the_reason() {
    let aws = Aws::start();
    aws.run(&format!("{HOOK} --target-group {TARGET_GROUP}"))
        .exits(2)
        .says("only after the launch hook");
    assert!(aws.state().calls.is_empty());
}

#[test]
fn the_failure_tag_is_written_first_and_cut_to_its_limit() {
    let aws = Aws::start();
    let path = "/é\x1b".repeat(300);
    aws.run(&format!("--failure-tag why --timeout 0 --file '{path}'"))
        .exits(1);
    assert_eq!(aws.effects(), ["tag why", "stack FAILURE"]);
    let value = aws.calls("CreateTags")[0].parameters["Tag.1.Value"].clone();
    assert!(
        value.starts_with("file:/é") && value.ends_with("...") && !value.contains('\x1b'),
        "{value}"
    );
}

#[test]
fn the_signal_goes_whatever_becomes_of_the_tag_and_a_success_writes_none() {
    for reply in [
        error_xml(403, "UnauthorizedOperation", "no"),
        Reply::Stall(String::new()),
    ] {
        let aws = Aws::start();
        aws.always("CreateTags", [reply]);
        aws.run("--failure-tag why --exit-code 1")
            .exits(1)
            .signals(&["FAILURE accepted"])
            .says("ec2:CreateTags failed");
    }
    let aws = Aws::start();
    aws.run("--failure-tag why --file /").exits(0);
    assert_eq!(aws.effects(), ["stack SUCCESS"]);
}
