//! Replies that are easy to misread.

use testbed::Aws;
use testbed::aws::{HEAT_TOKEN, USER_KEY, USER_SECRET, error_xml};

const SIGNAL: &str = "SignalResource";

#[test]
fn a_failure_reaches_heats_lower_case_handles_as_a_failure() {
    let aws = Aws::start();
    let url = format!("{}/heat/lower-case", aws.url());
    for flags in [
        format!("--heat-url \"curl -i -X PUT '{url}/1?temp_url_sig=abc&temp_url_expires=1'\""),
        format!("--heat-url '{url}/2?Signature=abcdefgh' --heat-style native"),
    ] {
        aws.run(&format!("{flags} --exit-code 1")).exits(1);
    }
    assert_eq!(aws.effects(), ["heat FAILURE"; 2]);
}

#[test]
fn a_reason_that_heat_echoes_is_not_taken_for_a_web_page() {
    let aws = Aws::start();
    let token = aws.disk.write("token", HEAT_TOKEN);
    aws.run(&format!(
        "--heat-url {}/heat/native --heat-token-file {token} --timeout 0 --file '/<html>'",
        aws.url()
    ))
    .signals(&["FAILURE accepted"]);
    assert!(aws.calls("Heat")[0].request.body.contains("<html>"));
    assert_eq!(aws.calls("Heat").len(), 1);
}

#[test]
fn a_resource_that_takes_no_signal_is_refused_at_once() {
    let aws = Aws::start();
    let message = "Resource Nodes is of type AWS::S3::Bucket and cannot be signaled";
    aws.always(SIGNAL, [error_xml(400, "ValidationError", message)]);
    aws.run("--file /").exits(5).says(message);
    assert_eq!(aws.calls(SIGNAL).len(), 1);
}

#[test]
fn an_instance_that_the_stack_does_not_know_is_retried_briefly_and_gets_a_hint() {
    let aws = Aws::start();
    let message = "Instance i-0123456789abcdef0 is not a member of stack prod";
    aws.always(SIGNAL, [error_xml(400, "ValidationError", message)]);
    aws.run("--file /")
        .exits(5)
        .says("cloudformation:SignalResource");
    assert!(aws.calls(SIGNAL).len() > 1);
}

#[test]
fn keys_from_the_command_line_that_have_expired_are_tried_once() {
    let aws = Aws::start();
    aws.always(
        SIGNAL,
        [error_xml(400, "ExpiredToken", "The token has expired")],
    );
    let keys = format!("--access-key {USER_KEY} --secret-key {USER_SECRET}");
    let ran = aws
        .agent()
        .run(&format!("signal --stack prod --resource Nodes {keys}"));
    assert!(ran.code != 0 && aws.calls(SIGNAL).len() == 1, "{ran}");
}
