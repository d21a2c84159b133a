//! Wait-condition handles and Heat's, alone and beside other targets.

use serde_json::Value;
use testbed::aws::{HEAT_TOKEN, INSTANCE};
use testbed::{Aws, Pki, Reply};

fn body(aws: &Aws, action: &str) -> Value {
    serde_json::from_str(&aws.calls(action)[0].request.body).unwrap()
}

#[test]
fn a_handles_reason_carries_the_failing_checks() {
    let aws = Aws::start();
    let flags = format!(
        "--file / --file /nope --command 'printf \"é%.0s\" $(seq 3000); false' --timeout 0 --wait-handle '{}'",
        aws.handle_url()
    );
    aws.run(&format!(
        "{flags} --command 'seq 999; false' --command 'seq 998; false'"
    ))
    .exits(1)
    .signals(&["FAILURE accepted"]);
    let body = body(&aws, "Handle");
    let reason = body["Reason"].as_str().unwrap();
    assert!(
        reason.starts_with("file:/nope: does not exist; command:") && reason.len() <= 1024,
        "{reason}"
    );
    assert_eq!(
        (aws.effects(), &body["UniqueId"]),
        (vec!["handle FAILURE".into()], &INSTANCE.into())
    );
}

#[test]
fn an_expired_handle_is_exit_5_and_the_verdict_stays_ready() {
    let aws = Aws::start();
    aws.always(
        "Handle",
        [Reply::new(
            403,
            "application/xml",
            "<Error><Code>AccessDenied</Code><Message>Request has expired</Message></Error>",
        )],
    );
    let ran = aws
        .run(&format!("--file / --wait-handle '{}'", aws.handle_url()))
        .exits(5)
        .says("URL expires")
        .never_says("Signature=");
    assert_eq!(ran.report()["verdict"], "ready");
    assert!(aws.state().calls.len() == 1 && aws.records().is_empty());
}

#[test]
fn a_failure_reaches_heat_as_a_failure_in_each_style() {
    let (aws, pki) = (Aws::start(), Pki::new());
    let heat = Aws::start_at("127.0.0.1:0", pki.server());
    let (url, token) = (
        format!("{}/heat/signal", heat.url()),
        aws.disk.write("token", format!("{HEAT_TOKEN}\r\n")),
    );
    let styles = [
        format!(
            "--heat-url {url}/native --heat-token-file {token} --handle-cacert {}",
            pki.ca()
        ),
        format!(
            "--heat-url '{url}/cfn?Signature=abcdefgh' --handle-cacert {}",
            pki.ca()
        ),
        format!(
            "--heat-url \"curl --insecure -i -X POST -H 'X-Auth-Token: {HEAT_TOKEN}' -H 'Accept: application/json' {url}/magnum\""
        ),
    ];
    for style in &styles {
        aws.run(&format!("--exit-code 1 {style}"))
            .exits(1)
            .signals(&["FAILURE accepted"]);
    }
    assert_eq!(heat.effects(), ["heat FAILURE"; 3]);
    assert_eq!(
        heat.calls("Heat")
            .iter()
            .map(|call| call.request.method.clone())
            .collect::<Vec<_>>(),
        ["POST", "PUT", "POST"]
    );
    assert_eq!(body(&heat, "Heat")["id"], INSTANCE);
}

#[test]
fn a_token_that_heat_refuses_is_exit_5() {
    let aws = Aws::start();
    let flags = format!(
        "--file / --heat-url {}/heat/signal --heat-token-file {}",
        aws.url(),
        aws.disk.write("token", "stale")
    );
    aws.run(&flags).exits(5).says("--heat-token-file");
    aws.always("Heat", [Reply::text(401, "Authentication required")]);
    aws.run(&flags).exits(5).says("Authentication required");
}

#[test]
fn each_of_several_targets_has_its_own_outcome_and_record() {
    let aws = Aws::start();
    aws.always("Handle", [Reply::text(503, "")]);
    let flags = format!(
        "--file / --stack-from-tags --wait-handle '{}' --heat-url {}/heat/x",
        aws.handle_url(),
        aws.url()
    );
    aws.run(&format!("{flags} --delivery-timeout 1"))
        .exits(4)
        .signals(&[
            "SUCCESS accepted",
            "SUCCESS undelivered",
            "SUCCESS accepted",
        ]);
    aws.first("Handle", []);
    aws.run(&flags).exits(0).signals(&[
        "SUCCESS already-sent",
        "SUCCESS accepted",
        "SUCCESS already-sent",
    ]);
    assert_eq!(aws.effects().len(), 3);
}
