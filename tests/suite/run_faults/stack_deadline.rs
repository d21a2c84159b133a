//! Without a timeout of its own, `run` takes its deadline from the stack.

use std::time::{Duration, SystemTime};

use testbed::aws::Fault;
use testbed::{Aws, Reply, eventually};

const NEVER_READY: &str = "--file /no/such/file";
const READS: [&str; 3] = ["DescribeStacks", "DescribeStackResource", "GetTemplate"];

/// The log's first line about the deadline.
fn deadline_of(aws: &Aws) -> String {
    let mut run = aws.spawn(NEVER_READY);
    run.wait_for_log("the deadline is");
    let log = run.log();
    let line = log.lines().find(|line| line.contains("the deadline is"));
    line.unwrap().into()
}

fn set_event(aws: &Aws, reason: &'static str, seconds_ago: u64) {
    aws.state().resource_event = (reason, SystemTime::now() - Duration::from_secs(seconds_ago));
}

#[test]
fn a_short_timeout_brings_the_failure_forward() {
    let aws = Aws::start();
    aws.wait_for_signal(19);
    aws.run(NEVER_READY)
        .exits(1)
        .signals(&["FAILURE accepted"])
        .says("15s before the CreationPolicy Timeout of Nodes, 19s, ends");
    for action in READS {
        assert!(aws.calls(action)[0].auth.starts_with("sigv4"), "{action}");
    }
    assert_eq!(aws.calls("GetTemplate").len(), 1);
}

#[test]
fn a_long_timeout_counts_from_the_resources_event_by_the_clock_of_aws() {
    for skew in [0, 240, -240] {
        let aws = Aws::start();
        aws.wait_for_signal(3600);
        aws.state().skew = skew;
        set_event(&aws, "Resource creation Initiated", 615);
        let line = deadline_of(&aws);
        assert!(line.contains("the deadline is 49m"), "{line}");
    }
}

#[test]
fn a_rolling_update_is_under_its_pause_time_however_long_it_has_run() {
    let aws = Aws::start();
    aws.wait_for_signal(3600);
    aws.state().stack_status = "UPDATE_IN_PROGRESS".into();
    set_event(&aws, "Rolling update initiated", 1100);
    let line = deadline_of(&aws);
    assert!(
        line.contains("the deadline is 19m") && line.contains("PauseTime of Nodes, 20m"),
        "{line}"
    );
}

#[test]
fn a_batch_that_begins_after_run_does_is_followed_from_then_on() {
    let aws = Aws::start();
    let template = aws
        .state()
        .template
        .replace("PauseTime: PT20M", "PauseTime: PT18S");
    aws.state().template = template;
    aws.state().stack_status = "UPDATE_IN_PROGRESS".into();
    set_event(
        &aws,
        "Terminating instance(s) [i-0]; replacing with 1 new instance(s).",
        60,
    );
    let mut run = aws.spawn(NEVER_READY);
    run.wait_for_log("the PauseTime of Nodes has yet to begin");
    set_event(
        &aws,
        "New instance(s) added to autoscaling group - Waiting on 1 resource signal(s)",
        0,
    );
    run.wait()
        .exits(1)
        .says("before the PauseTime of Nodes, 18s, ends");
}

#[test]
fn the_default_holds_where_the_stack_sets_none_and_the_log_says_why() {
    let default_because = |why: &str, prepare: &dyn Fn(&Aws)| {
        let aws = Aws::start();
        prepare(&aws);
        let line = deadline_of(&aws);
        assert!(
            line.contains("the default of 15m") && line.contains(why),
            "{line}"
        );
    };
    let with_template = |from: &'static str, to: &'static str| {
        move |aws: &Aws| {
            let mut state = aws.state();
            state.template = state.template.replace(from, to);
        }
    };
    for action in READS {
        default_because(&format!("perform: cloudformation:{action};"), &|aws| {
            aws.state().denied = vec![action]
        });
    }
    default_because("no AWS credentials", &|aws| aws.state().has_role = false);
    default_because("the stack is CREATE_COMPLETE", &|aws| {
        aws.state().stack_status = "CREATE_COMPLETE".into()
    });
    default_because("Nodes is CREATE_COMPLETE", &|aws| {
        aws.state().resource_status = Some("CREATE_COMPLETE")
    });
    default_because("cannot evaluate Minutes", &|aws| {
        aws.state().parameters = vec![("Minutes", "****")]
    });
    default_because(
        "waits for no signal",
        &with_template("Count: 3", "Count: 0"),
    );
    default_because(
        "cannot read the template",
        &with_template("Resources:", "{["),
    );
    default_because("a web page", &|aws| {
        aws.always(
            "GetTemplate",
            [Reply::new(200, "text/html", "<html>Sign in</html>")],
        )
    });
}

#[test]
fn a_timeout_of_its_own_is_kept_and_the_stack_is_not_read() {
    let aws = Aws::start();
    aws.run(&format!("{NEVER_READY} --timeout 2")).exits(1);
    assert!(READS.iter().all(|action| aws.calls(action).is_empty()));
}

#[test]
fn a_template_that_never_comes_does_not_delay_success() {
    let aws = Aws::start();
    aws.first("GetTemplate", [Fault::Instead(Reply::Stall(String::new()))]);
    let run = aws.spawn(&format!("--file {}", aws.disk.path("ready")));
    eventually("the request", || !aws.calls("GetTemplate").is_empty());
    aws.disk.write("ready", "");
    // The read would have ended with a line about the deadline.
    run.wait().exits(0).never_says("the deadline");
}

#[test]
fn a_stack_that_stops_waiting_takes_its_deadline_with_it() {
    let aws = Aws::start();
    aws.wait_for_signal(35);
    let mut run = aws.spawn(NEVER_READY);
    run.wait_for_log("before the CreationPolicy");
    aws.state().stack_status = "CREATE_COMPLETE".into();
    run.wait_for_log("the default of 15m");
}

#[test]
fn doctor_passes_a_short_timeout_only_if_run_can_follow_it() {
    let aws = Aws::start();
    aws.wait_for_signal(300);
    let doctor = || aws.agent().json("doctor --config /dev/null --file /");
    doctor().says("PT300S, and cfn-ready's deadline is 15s before it ends");
    aws.state().denied = vec!["DescribeStackResource"];
    doctor().exits(1).says("let the instance's role follow it");
}
