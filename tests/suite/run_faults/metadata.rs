//! The metadata service fails, or says that the instance is leaving.

use std::time::{Duration, Instant};

use testbed::aws::Fault;
use testbed::{Aws, Reply, eventually};

const PATHS: [&str; 4] = [
    "api/token",
    "dynamic/instance-identity/document",
    "meta-data/tags/instance/aws:cloudformation:stack-name",
    "meta-data/autoscaling/target-lifecycle-state",
];

/// An instance for each path and each passing error, which that path answers once.
fn instances_with_one_error() -> impl Iterator<Item = Aws> {
    PATHS.into_iter().flat_map(|path| {
        [Reply::text(403, ""), Reply::text(500, ""), Reply::Drop].map(|error| {
            let aws = Aws::start();
            aws.first(path, [Fault::Instead(error)]);
            aws
        })
    })
}

#[test]
fn a_passing_error_shortens_no_window() {
    let began = Instant::now();
    let start = |aws: Aws| (aws.spawn("--file / --stable-for 3"), aws);
    let runs: Vec<_> = instances_with_one_error().map(start).collect();
    for (run, aws) in runs {
        run.wait().exits(0).signals(&["SUCCESS accepted"]);
        let arrived = aws.calls("SignalResource")[0].request.arrived;
        assert!(arrived - began >= Duration::from_secs(3));
    }
}

#[test]
fn a_passing_error_ends_no_wait() {
    let start = |aws: Aws| (aws.spawn(&format!("--file {}", aws.disk.path("up"))), aws);
    let mut runs: Vec<_> = instances_with_one_error().map(start).collect();
    for (run, _) in &mut runs {
        run.wait_for_log("does not exist");
    }
    testbed::pause(2.0);
    for (run, aws) in runs {
        aws.disk.write("up", "");
        run.wait().exits(0);
        assert_eq!(aws.effects(), ["stack SUCCESS"]);
    }
}

#[test]
fn version_1_is_used_where_the_token_is_refused() {
    let aws = Aws::start();
    aws.state().allows_imdsv1 = true;
    aws.always("api/token", [Reply::text(403, "")]);
    aws.run("--file /").exits(0);
    assert_eq!(aws.effects(), ["stack SUCCESS"]);
}

#[test]
fn an_instance_that_is_being_terminated_sends_no_success() {
    let aws = Aws::start();
    aws.state().lifecycle_state = Some("InService".into());
    let mut run = aws.spawn(&format!("--file {}", aws.disk.path("up")));
    run.wait_for_log("does not exist");
    eventually("the first reading of the state", || {
        let requests = aws.server.requests();
        requests.iter().any(|seen| seen.path().ends_with(PATHS[3]))
    });
    aws.state().lifecycle_state = Some("Terminated".into());
    aws.disk.write("up", "");
    run.wait()
        .signals(&["SUCCESS refused"])
        .says("terminating this instance");
    assert!(aws.effects().is_empty());
}

#[test]
fn an_instance_that_is_being_terminated_sends_no_success_to_a_handle() {
    let aws = Aws::start();
    aws.state().lifecycle_state = Some("Terminated".into());
    aws.run(&format!("--wait-handle '{}' --file /", aws.handle_url()))
        .signals(&["SUCCESS refused"]);
    assert!(aws.effects().is_empty());
}

#[test]
fn a_state_that_cannot_be_read_holds_a_signal_no_longer_than_the_budget() {
    let aws = Aws::start();
    aws.always(PATHS[3], [Reply::text(403, "")]);
    aws.run("--file / --delivery-timeout 1")
        .exits(0)
        .says("cannot tell whether the instance");
    let requests = aws.server.requests();
    assert!(
        requests
            .iter()
            .filter(|seen| seen.path().ends_with(PATHS[3]))
            .count()
            < 12
    );
}

#[test]
fn requests_that_run_side_by_side_share_one_token() {
    let aws = Aws::start();
    aws.run("--exit-code 0 --id i-1").exits(0);
    let requests = aws.server.requests();
    let for_token = requests
        .iter()
        .filter(|it| it.target.ends_with("api/token"));
    assert_eq!(for_token.count(), 1);
}

#[test]
fn a_service_that_is_always_slow_is_given_more_time() {
    let aws = Aws::start();
    aws.state().metadata_delay = 1.2;
    aws.run("--exit-code 0").exits(0);
    assert_eq!(aws.effects(), ["stack SUCCESS"]);
}

#[test]
fn a_token_that_stays_out_is_awaited_like_any_outage() {
    let aws = Aws::start();
    aws.always("api/token", [Reply::Stall(String::new())]);
    (aws.run("--exit-code 0 --delivery-timeout 5s").exits(4)).says("HttpPutResponseHopLimit");
}
