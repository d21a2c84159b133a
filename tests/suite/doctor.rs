//! `doctor` names the cause, and changes nothing. Its findings on units are tested on real systemd.

use serde_json::{Value, json};
use testbed::aws::TARGET_GROUP;
use testbed::{Agent, Aws, Pki, Ran, Reply, Server, closed_port};

fn examine(aws: &Aws, agent: Agent, flags: &str) -> Ran {
    let ran = agent.json(&format!(
        "doctor --config /dev/null --file / --state-dir {} {flags}",
        aws.disk.path("state")
    ));
    let is_read = |action: &str| action.starts_with("Describe") || action == "GetTemplate";
    assert!(
        aws.state().calls.iter().all(|call| is_read(&call.action)),
        "doctor did more than read"
    );
    ran
}

fn doctor(aws: &Aws, flags: &str) -> Ran {
    examine(aws, aws.agent(), flags)
}

fn with_template(from: &str, to: &str) -> Aws {
    let aws = Aws::start();
    let changed = aws.state().template.replace(from, to);
    assert_ne!(changed, aws.state().template);
    aws.state().template = changed;
    aws
}

fn actions(ran: Ran) -> Vec<String> {
    let statements = ran.report()["policy"]["Statement"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    statements
        .iter()
        .flat_map(|statement| statement["Action"].as_array().unwrap())
        .map(|action| action.as_str().unwrap().into())
        .collect()
}

#[test]
fn a_sound_set_up_shows_where_each_value_came_from() {
    // There is no bus here, so the agent's unit is not checked, and that is never a pass.
    doctor(&Aws::start(), "")
        .exits(3)
        .finds(
            "instance",
            "ready",
            "i-0123456789abcdef0, from instance metadata",
        )
        .finds("region", "ready", "eu-west-1, from instance metadata")
        .finds("stack", "ready", "prod, from metadata tags")
        .finds("credentials", "ready", "the instance's role")
        .finds("clock", "ready", "within")
        .finds("resource#2", "ready", "Nodes exists")
        .finds(
            "template",
            "ready",
            "CreationPolicy Timeout of Nodes is PT20M",
        )
        .finds("template#2", "ready", "PauseTime")
        .finds("agent", "unknown", "system bus");
}

#[test]
fn it_names_a_wrong_logical_id_also_without_a_role() {
    let aws = Aws::start();
    for has_role in [true, false] {
        aws.state().has_role = has_role;
        doctor(&aws, "--stack prod --resource Node")
            .exits(1)
            .finds("resource#2", "broken", "Node does not exist")
            .says("--resource Nodes");
    }
}

#[test]
fn it_names_a_wrong_region() {
    doctor(&Aws::start(), "--region us-east-1")
        .exits(1)
        .finds("resource#2", "broken", "does not exist")
        .says("give --region eu-west-1");
}

#[test]
fn it_names_a_missing_creation_policy() {
    // Neither creation nor an update waits.
    doctor(&with_template("Policy:", "Notes:"), "")
        .exits(1)
        .finds("template", "broken", "no CreationPolicy");
}

#[test]
fn it_names_a_rolling_update_that_does_not_wait() {
    for off in ["WaitOnResourceSignals: 'false'", "MaxBatchSize: 1"] {
        doctor(&with_template("WaitOnResourceSignals: true", off), "")
            .exits(1)
            .finds("template#2", "broken", "WaitOnResourceSignals is off");
    }
}

#[test]
fn it_names_a_timeout_that_is_shorter_than_our_deadline() {
    doctor(
        &with_template("PauseTime: PT20M", "PauseTime: PT10M"),
        "--timeout 15m",
    )
    .exits(1)
    .finds("template#2", "broken", "PauseTime of Nodes is PT10M");
    doctor(
        &with_template("PauseTime: PT20M", "MaxBatchSize: 1"),
        "--timeout 15m",
    )
    .exits(1)
    .finds("template#2", "broken", "PT5M by default");
    let aws = Aws::start();
    aws.state().parameters = vec![("Minutes", "12")];
    doctor(&aws, "--timeout 15m").exits(1).finds(
        "template",
        "broken",
        "PT12M, which does not outlast cfn-ready's deadline of 15m",
    );
}

#[test]
fn it_reads_json_templates_and_leaves_what_it_cannot_compute() {
    let aws = Aws::start();
    let policy =
        json!({"ResourceSignal": {"Timeout": {"Fn::Join": ["", ["PT", {"Ref": "Minutes"}, "M"]]}}});
    let group = json!({"Type": "AWS::AutoScaling::AutoScalingGroup", "CreationPolicy": policy, "UpdatePolicy": {"Fn::If": ["Roll", {}, {}]}});
    aws.state().template = json!({"Resources": {"Nodes": group}}).to_string();
    doctor(&aws, "").finds("template", "ready", "PT20M").finds(
        "template#2",
        "unknown",
        "depends on",
    );
    aws.state().template = "[".repeat(100_000);
    doctor(&aws, "")
        .exits(3)
        .finds("template", "unknown", "cannot read the template");
}

#[test]
fn it_names_tags_that_cannot_be_read() {
    let aws = Aws::start();
    aws.state().serves_metadata_tags = false;
    aws.state().denied = vec!["DescribeTags"];
    doctor(&aws, "")
        .exits(1)
        .finds("stack", "broken", "InstanceMetadataTags")
        .says("ec2:DescribeTags");
}

#[test]
fn it_names_an_endpoint_a_proxy_or_a_certificate_that_is_in_the_way() {
    let (aws, nowhere) = (Aws::start(), format!("http://127.0.0.1:{}", closed_port()));
    examine(&aws, aws.agent().env("AWS_ENDPOINT_URL", &nowhere), "")
        .exits(1)
        .finds("endpoint", "broken", "refused")
        .says("VPC endpoint");
    examine(&aws, aws.agent().env("http_proxy", &nowhere), "")
        .exits(1)
        .finds("endpoint", "broken", "by the proxy");
    let intercepted =
        Server::start_at("127.0.0.1:0", Pki::new().server(), |_| Reply::text(200, ""));
    examine(
        &aws,
        aws.agent().env("AWS_ENDPOINT_URL", intercepted.url()),
        "",
    )
    .exits(1)
    .finds("tls", "broken", "trusted CA");
}

#[test]
fn it_names_a_skewed_clock_and_still_reads_the_stack() {
    let aws = Aws::start();
    aws.state().skew = 7200;
    doctor(&aws, "")
        .exits(1)
        .finds("clock", "broken", "behind")
        .finds("template", "ready", "PT20M");
}

#[test]
fn what_it_may_not_read_is_not_checked_and_names_the_action() {
    let aws = Aws::start();
    aws.state().denied = vec!["GetTemplate", "DescribeStackResource"];
    doctor(&aws, "--auth sigv4")
        .exits(3)
        .finds(
            "resource#2",
            "unknown",
            "cloudformation:DescribeStackResource",
        )
        .finds("template", "unknown", "cloudformation:GetTemplate");
    aws.agent()
        .run("doctor --config /dev/null --file /")
        .says("not checked  template");
}

#[test]
fn it_examines_hooks_and_handles_without_touching_them() {
    let aws = Aws::start();
    doctor(&aws, "--lifecycle-hook lunch")
        .exits(1)
        .finds("hook", "broken", "no launch hook lunch")
        .says("it has launch");
    doctor(&aws, &format!("--wait-handle '{}'", aws.handle_url())).finds(
        "handle",
        "ready",
        "its host answers",
    );
    doctor(
        &aws,
        &format!(
            "--wait-handle '{}'",
            aws.handle_url().replace("4102444800", "1")
        ),
    )
    .exits(1)
    .finds("handle", "broken", "expired");
}

#[test]
fn a_configuration_that_does_not_load_is_a_finding_and_exit_2() {
    let aws = Aws::start();
    doctor(
        &aws,
        &format!("--config {}", aws.disk.write("c.toml", "unit = 'a'")),
    )
    .exits(2)
    .finds("config", "broken", "c.toml:1");
}

#[test]
fn the_policy_holds_what_the_configuration_needs_and_no_more() {
    let aws = Aws::start();
    assert_eq!(
        doctor(&aws, "--auth instance").report()["policy"],
        Value::Null
    );
    let statement = json!({"Effect": "Allow", "Action": ["cloudformation:SignalResource"], "Resource": "arn:aws:cloudformation:eu-west-1:123456789012:stack/prod/*"});
    assert_eq!(
        doctor(&aws, "--timeout 15m").report()["policy"]["Statement"],
        json!([statement])
    );
    let to_follow_the_stack = ["DescribeStackResource", "DescribeStacks", "GetTemplate"];
    assert_eq!(
        actions(doctor(&aws, ""))[1..],
        to_follow_the_stack.map(|name| format!("cloudformation:{name}"))
    );
    assert_eq!(
        actions(doctor(
            &aws,
            &format!(
                "--auth instance --target-group {TARGET_GROUP} --failure-tag why --etcd http://127.0.0.1:1 --etcd-bootstrap"
            )
        )),
        [
            "cloudformation:DescribeStacks",
            "elasticloadbalancing:DescribeTargetHealth",
            "ec2:CreateTags"
        ]
    );
    aws.state().serves_metadata_tags = false;
    let hook = [
        "CompleteLifecycleAction",
        "RecordLifecycleActionHeartbeat",
        "DescribeAutoScalingInstances",
    ]
    .map(|name| format!("autoscaling:{name}"));
    assert_eq!(actions(doctor(&aws, "--lifecycle-hook launch")), hook);
    assert_eq!(
        actions(doctor(&aws, "--timeout 15m")),
        ["cloudformation:SignalResource", "ec2:DescribeTags"]
    );
}

#[test]
fn a_malformed_kubeconfig_is_a_fault_and_a_missing_one_is_not() {
    let aws = Aws::start();
    let path = aws.disk.write("kubelet.conf", "current-context: absent");
    doctor(&aws, &format!("--kubeconfig {path}"))
        .exits(1)
        .says("kubelet.conf:1: the context `absent` is not in `contexts`");
    doctor(&aws, "--kubeconfig /nonexistent").never_says("kubeconfig");
}
