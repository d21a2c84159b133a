//! `run` against a stack: discovery, the two ways of authorising, and the delivery table.

use testbed::aws::{Fault, INSTANCE, error_json, error_xml, identity_header};
use testbed::{Agent, Aws, Reply, Server, closed_port};

const READY: &str = "--file /";
const SIGNAL: &str = "SignalResource";

fn auths(aws: &Aws) -> Vec<String> {
    aws.calls(SIGNAL)
        .iter()
        .map(|call| call.auth.split(' ').next().unwrap().into())
        .collect()
}

#[test]
fn a_ready_node_finds_its_stack_in_its_tags_and_signals_once() {
    let aws = Aws::start();
    aws.run(READY)
        .exits(0)
        .signals(&["SUCCESS accepted"])
        .says("stack:prod/Nodes");
    let [call] = &aws.state().calls[..] else {
        panic!("more than one call")
    };
    assert_eq!(
        (call.parameters["UniqueId"].as_str(), call.auth.as_str()),
        (INSTANCE, "sigv4 ASIADUMMYROLE eu-west-1")
    );
}

#[test]
fn the_deadline_sends_failure_also_for_what_could_not_be_polled() {
    for (check, code) in [("--file /nonexistent", 1), ("--unit docker", 3)] {
        let aws = Aws::start();
        aws.run(&format!("{check} --timeout 1"))
            .exits(code)
            .signals(&["FAILURE accepted"]);
        assert_eq!(aws.effects(), ["stack FAILURE"]);
    }
}

#[test]
fn the_instances_identity_serves_where_there_is_no_role_or_it_is_denied() {
    let (roleless, denied, forced) = (Aws::start(), Aws::start(), Aws::start());
    roleless.state().has_role = false;
    denied.state().denied = vec![SIGNAL];
    for (aws, flags, expected) in [
        (roleless, "", &["CFN_V1"][..]),
        (denied, "", &["sigv4", "CFN_V1"]),
        (forced, "--auth instance", &["CFN_V1"]),
    ] {
        aws.run(&format!("{READY} {flags}")).exits(0);
        assert_eq!(
            (auths(&aws), aws.effects()),
            (
                expected.iter().map(|auth| auth.to_string()).collect(),
                vec!["stack SUCCESS".into()]
            )
        );
    }
}

#[test]
fn a_denial_is_exit_5_with_the_fix() {
    let (aws, foreign) = (Aws::start(), Aws::start());
    aws.state().denied = vec![SIGNAL];
    aws.run("--file / --auth sigv4 --delivery-timeout 1")
        .exits(5)
        .says("allow cloudformation:SignalResource")
        .signals(&["SUCCESS refused"]);
    assert!(auths(&aws).iter().all(|auth| auth == "sigv4") && aws.records().is_empty());
    foreign.state().stack = "other".into();
    foreign
        .run("--file / --auth instance --stack other --resource Nodes")
        .exits(5)
        .says("reaches only its own stack");
}

#[test]
fn the_mock_refuses_what_aws_refuses() {
    let aws = Aws::start();
    let keys = [
        ("AWS_ACCESS_KEY_ID", "AKIADUMMY"),
        ("AWS_SECRET_ACCESS_KEY", "wrong"),
    ];
    aws.agent()
        .envs(keys)
        .run(&aws.run_line("--file / --auth sigv4 --delivery-timeout 0"))
        .exits(5)
        .says("SignatureDoesNotMatch");
    let get = |path: &str, flags: &str| {
        Agent::new().run(&format!(
            "check --config /dev/null --http '{}{path}' {flags}",
            aws.url()
        ))
    };
    get("/latest/dynamic/instance-identity/document", "").says("answered 401");
    let malformed = identity_header(&aws.state()).replace(':', " ");
    get(
        "/?Action=SignalResource&Version=2010-05-15",
        &format!("--http-header 'Authorization: {malformed}'"),
    )
    .says("answered 403");
    assert!(aws.effects().is_empty());
}

#[test]
fn every_reply_is_classified_in_json_and_in_xml() {
    let stack = "Stack arn:aws:cloudformation:eu-west-1:1:stack/prod/1";
    // A reply, and what `run` makes of it if the next request would be accepted.
    let replies = [
        (
            400,
            "ValidationError",
            format!("{stack} is in CREATE_COMPLETE state and cannot be signaled"),
            0,
            "not-waiting",
            1,
        ),
        (
            400,
            "ValidationError",
            format!("{stack} is in UPDATE_ROLLBACK_COMPLETE state and can not be signaled"),
            0,
            "not-waiting",
            1,
        ),
        (
            400,
            "ValidationError",
            "Signal with ID i-1 for resource Nodes already exists.".into(),
            0,
            "accepted",
            1,
        ),
        (
            400,
            "ValidationError",
            "Resource Nodes is in CREATE_COMPLETE state and can not be signaled.".into(),
            0,
            "accepted",
            2,
        ),
        (
            400,
            "ValidationError",
            "Resource Nodes is in CREATE_COMPLETE state and cannot be signaled.".into(),
            0,
            "accepted",
            2,
        ),
        (
            400,
            "ValidationError",
            "Resource Nodes does not exist for stack prod".into(),
            5,
            "refused",
            1,
        ),
        (
            400,
            "ValidationError",
            "Stack with id prod does not exist".into(),
            5,
            "refused",
            1,
        ),
        (
            403,
            "AccessDenied",
            "Instance i-1 is not allowed to call SignalResource for prod".into(),
            5,
            "refused",
            1,
        ),
        (
            403,
            "AccessDenied",
            "User: u is not authorized to perform: cloudformation:SignalResource".into(),
            0,
            "accepted",
            2,
        ),
        (
            403,
            "SignatureDoesNotMatch",
            "Signature expired: 20200101T000000Z is now earlier".into(),
            0,
            "accepted",
            2,
        ),
        (400, "Throttling", "Rate exceeded".into(), 0, "accepted", 2),
        (500, "InternalFailure", String::new(), 0, "accepted", 2),
        (503, "ServiceUnavailable", String::new(), 0, "accepted", 2),
    ];
    for (status, code, message, exit, outcome, requests) in replies {
        for (auth, reply) in [
            ("instance", error_json(status, code, &message)),
            ("sigv4", error_xml(status, code, &message)),
        ] {
            let aws = Aws::start();
            aws.first(SIGNAL, [Fault::Instead(reply)]);
            aws.run(&format!("{READY} --auth {auth}"))
                .exits(exit)
                .signals(&[&format!("SUCCESS {outcome}")]);
            assert_eq!(
                (aws.calls(SIGNAL).len(), aws.records().len()),
                (requests, usize::from(exit == 0)),
                "{message}"
            );
        }
    }
}

#[test]
fn a_replacement_outside_an_update_costs_one_request_and_one_line() {
    let aws = Aws::start();
    aws.state().stack_status = "CREATE_COMPLETE".into();
    let ran = aws.run("--file / --format text").exits(0);
    assert_eq!(
        format!("{}{}", ran.stdout, ran.stderr)
            .matches("cannot be signaled")
            .count(),
        1,
        "{ran}"
    );
    aws.run(READY).exits(0).signals(&["SUCCESS already-sent"]);
    assert_eq!(aws.calls(SIGNAL).len(), 1);
}

#[test]
fn a_wrong_name_or_region_is_exit_5_with_the_right_one() {
    let aws = Aws::start();
    aws.run("--file / --stack prod --resource Node")
        .exits(5)
        .says("Resource Node does not exist")
        .says("--resource Nodes");
    aws.run("--file / --stack prd --resource Nodes")
        .exits(5)
        .says("--stack prod");
    aws.run("--file / --region us-east-2")
        .exits(5)
        .says("--region eu-west-1");
    assert_eq!(aws.calls(SIGNAL).len(), 3);
}

#[test]
fn a_stacks_arn_gives_the_region_and_is_the_same_target_as_its_name() {
    let aws = Aws::start();
    let line = aws.run_line("--file / --stack arn:aws:cloudformation:eu-west-1:123456789012:stack/prod/1 --resource Nodes --stack-from-tags");
    aws.agent()
        .env("AWS_REGION", "us-east-1")
        .run(&line)
        .exits(0)
        .signals(&["SUCCESS accepted", "SUCCESS already-sent"]);
    assert_eq!(aws.calls(SIGNAL).len(), 1);
}

#[test]
fn describe_tags_is_paged_through_where_metadata_tags_are_off() {
    let aws = Aws::start();
    aws.state().serves_metadata_tags = false;
    aws.state().tags.insert(
        0,
        (
            "kubernetes.io/cluster/prod".into(),
            "owned & <shared>".into(),
        ),
    );
    aws.run(READY).exits(0).signals(&["SUCCESS accepted"]);
    assert!(aws.calls("DescribeTags").iter().any(|call| {
        call.parameters
            .get("NextToken")
            .is_some_and(|token| token == "page+=3")
    }));
}

#[test]
fn unreadable_tags_are_exit_5_with_both_ways_out() {
    let aws = Aws::start();
    aws.state().serves_metadata_tags = false;
    aws.state().denied = vec!["DescribeTags"];
    aws.run("--file / --delivery-timeout 1")
        .exits(5)
        .says("InstanceMetadataTags")
        .says("ec2:DescribeTags")
        .says("--stack");
}

#[test]
fn a_metadata_service_and_tags_that_come_late_are_waited_for() {
    let (files, address) = (
        testbed::Scratch::new(),
        format!("127.0.0.1:{}", closed_port()),
    );
    let url = format!("http://{address}");
    let agent = Agent::new().without("AWS_EC2_METADATA_DISABLED").envs([
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", &url),
        ("AWS_ENDPOINT_URL", &url),
    ]);
    let mut run = agent.spawn(&format!(
        "run --config /dev/null --file / --stable-for 0 --state-dir {}",
        files.path("")
    ));
    run.wait_for_log("cannot reach the instance metadata service");
    let aws = Aws::start_at(&address, None);
    let tags = std::mem::take(&mut aws.state().tags);
    run.wait_for_log("has no tag");
    aws.state().tags = tags;
    run.wait().exits(0);
    assert_eq!(aws.effects(), ["stack SUCCESS"]);
}

#[test]
fn an_instance_id_is_never_made_up() {
    let aws = Aws::start();
    let line = aws.run_line("--file /nonexistent --stack prod --resource Nodes --region eu-west-1");
    aws.agent()
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .run(&line)
        .exits(5)
        .says("give --id");
    assert!(aws.state().calls.is_empty());
}

#[test]
fn metadata_may_be_on_ipv6() {
    let aws = Aws::start_at("[::1]:0", None);
    aws.run(READY).exits(0).signals(&["SUCCESS accepted"]);
}

#[test]
fn a_dry_run_shows_the_endpoint_of_any_partition_and_sends_nothing() {
    let cases = [
        (
            "cn-north-1",
            "false",
            "https://cloudformation.cn-north-1.amazonaws.com.cn/",
        ),
        (
            "us-gov-west-1",
            "false",
            "https://cloudformation.us-gov-west-1.amazonaws.com/",
        ),
        (
            "us-iso-east-1",
            "false",
            "https://cloudformation.us-iso-east-1.c2s.ic.gov/",
        ),
        (
            "eusc-de-east-1",
            "false",
            "https://cloudformation.eusc-de-east-1.amazonaws.eu/",
        ),
        (
            "us-east-1",
            "true",
            "https://cloudformation-fips.us-east-1.amazonaws.com/",
        ),
    ];
    let aws = Aws::start();
    for (region, fips, endpoint) in cases {
        // Were anything sent, the proxy would keep it on this host.
        let agent = aws.agent().without("AWS_ENDPOINT_URL").envs([
            ("https_proxy", aws.url().as_str()),
            ("AWS_USE_FIPS_ENDPOINT", fips),
        ]);
        let ran = agent.run(&aws.run_line(&format!("--file / --dry-run --region {region}")));
        ran.exits(0)
            .signals(&["SUCCESS dry-run"])
            .says(endpoint)
            .says(&format!("UniqueId={INSTANCE} Status=SUCCESS"));
    }
    assert!(
        aws.server
            .requests()
            .iter()
            .all(|request| request.path().starts_with("/latest/"))
    );
    assert!(!std::path::Path::new(&aws.disk.path("state")).exists());
}

#[test]
fn a_success_is_not_sent_once_a_check_has_turned_bad_between_retries() {
    let aws = Aws::start();
    let marker = aws.disk.write("up", "");
    let first = Server::start({
        let marker = marker.clone();
        move |_| {
            let _ = std::fs::remove_file(&marker);
            Reply::text(503, "")
        }
    });
    let mut run = aws
        .agent()
        .env("AWS_ENDPOINT_URL", first.url())
        .spawn(&aws.run_line(&format!("--file {marker} --timeout 15m")));
    run.wait_for_log("waiting again");
    testbed::pause(2.0);
    assert_eq!(first.requests().len(), 1);
    aws.disk.write("up", "");
    testbed::eventually("a second attempt", || first.requests().len() == 2);
}

#[test]
fn a_failure_is_not_sent_once_the_node_has_recovered_between_retries() {
    let aws = Aws::start();
    aws.always(SIGNAL, [Reply::text(503, "")]);
    let mut run = aws.spawn(&format!("--file {} --timeout 0", aws.disk.path("up")));
    run.wait_for_log("trying again");
    aws.disk.write("up", "");
    run.wait_for_log("no longer stands");
    aws.first(SIGNAL, []);
    run.wait().exits(0);
    assert_eq!(aws.effects(), ["stack SUCCESS"]);
}
