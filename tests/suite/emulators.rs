//! Against stand-ins that others wrote, so that the mock and the binary cannot share a mistake.

use aws::Service;
use futures_util::FutureExt;
use serde_json::{Value, json};
use testbed::aws::{GroupInstance, INSTANCE, TARGET_GROUP};
use testbed::{Agent, Aws, Emulator, Scratch, eventually, repository, tool};

fn run(emulator: &Emulator, flags: &str) -> testbed::Ran {
    let files = Scratch::new();
    let line = format!(
        "run --config /dev/null --stable-for 0 --timeout 0 --state-dir {} {flags}",
        files.path("")
    );
    Agent::new().envs(emulator.variables()).json(&line)
}

/// Enough for `doctor` to make the calls of `join`.
const JOIN: &str = "[etcd]\nendpoints = ['http://127.0.0.1:1']\nsize = 1\n\
                    [join]\nenv-file = 'f'\ndata-dir = 'd'\nfound = true";

pub fn hold_against_botocore(recorded: Value) {
    let (files, script) = (
        Scratch::new(),
        repository().join("scripts/world/check_models.py"),
    );
    Agent::launched_by([tool("moto/bin/python"), script])
        .run(&files.write("recorded.json", recorded.to_string()))
        .exits(0);
}

#[test]
#[ignore = "needs root and ministack: run `make test`"]
fn ministack_completes_or_rolls_back_on_signals_and_handles() {
    let ministack = Emulator::ministack();
    for (stack, check, code, end) in [
        ("good", "--file /", 0, "CREATE_COMPLETE"),
        ("bad", "--file /nope", 1, "ROLLBACK_COMPLETE"),
    ] {
        ministack.create_waiting_stack(stack);
        run(
            &ministack,
            &format!("{check} --stack {stack} --resource Node --id i-1"),
        )
        .exits(code)
        .says("accepted");
        assert_eq!(ministack.final_status(stack), end);

        let stack = format!("{stack}-handle");
        let wait = json!({"Type": "AWS::CloudFormation::WaitCondition", "Properties": {"Handle": {"Ref": "Handle"}, "Timeout": "600"}});
        ministack.create_stack(
            &stack,
            json!({"Handle": {"Type": "AWS::CloudFormation::WaitConditionHandle"}, "Wait": wait}),
        );
        let events = || {
            ministack.call(
                "cloudformation",
                "describe_stack_events",
                json!({"StackName": stack}),
            )["StackEvents"]
                .clone()
        };
        let mut url = None;
        eventually("the handle's URL", || {
            url = events()
                .as_array()
                .unwrap()
                .iter()
                .filter_map(|event| event["PhysicalResourceId"].as_str())
                .find(|id| id.starts_with("http"))
                .map(String::from);
            url.is_some()
        });
        run(
            &ministack,
            &format!("{check} --wait-handle '{}' --id i-1", url.unwrap()),
        )
        .exits(code)
        .says("accepted");
        assert_eq!(ministack.final_status(&stack), end);
        assert_eq!(
            events().to_string().contains("file:/nope: does not exist"),
            code == 1
        );
    }
    explain_reads_the_events_of(&ministack);
}

/// The stacks of the test above, and an update that fails in a stack that was good.
fn explain_reads_the_events_of(ministack: &Emulator) {
    let agent = Agent::new().envs(ministack.variables());
    let explain = |stack: &str| agent.run(&format!("explain --stack {stack}"));
    explain("good")
        .exits(0)
        .says("good is CREATE_COMPLETE: nothing failed");
    // ministack has no such instance, and so no console.
    explain("bad")
        .exits(3)
        .says("bad/Node")
        .says("i-1 sent FAILURE")
        .says("ec2:GetConsoleOutput");
    explain("bad-handle")
        .exits(0)
        .says("its signal says")
        .says("file:/nope: does not exist");
    let handle = json!({"Type": "AWS::CloudFormation::WaitConditionHandle"});
    let wait = json!({"Type": "AWS::CloudFormation::WaitCondition", "Properties": {"Handle": {"Ref": "Handle"}, "Timeout": "1"}});
    let template = json!({"Resources": {"Handle": handle, "Late": wait}}).to_string();
    ministack.call(
        "cloudformation",
        "update_stack",
        json!({"StackName": "good", "TemplateBody": template}),
    );
    assert_eq!(ministack.final_status("good"), "UPDATE_ROLLBACK_COMPLETE");
    explain("good")
        .exits(3)
        .says("its update")
        .says("good/Late")
        .says("timed out");
}

#[test]
#[ignore = "needs root and moto: run `make test`"]
fn moto_understands_our_calls_and_we_its_replies() {
    let moto = Emulator::moto();
    let launch = json!({"Type": "AWS::AutoScaling::LaunchConfiguration", "Properties": {"ImageId": "ami-12c6146b", "InstanceType": "t3.micro"}});
    let properties = json!({"AvailabilityZones": ["us-east-1a"], "LaunchConfigurationName": {"Ref": "Launch"}, "MinSize": "1", "MaxSize": "1", "DesiredCapacity": "1"});
    moto.create_stack(
        "prod",
        json!({"Launch": launch, "Nodes": {"Type": "AWS::AutoScaling::AutoScalingGroup", "Properties": properties}}),
    );
    let instance =
        moto.call("autoscaling", "describe_auto_scaling_instances", json!({}))["AutoScalingInstances"][0].clone();
    let (id, group) = (
        instance["InstanceId"].as_str().unwrap(),
        instance["AutoScalingGroupName"].as_str().unwrap(),
    );
    let tags = json!([{"Key": "aws:cloudformation:stack-name", "Value": "prod"}, {"Key": "aws:cloudformation:logical-id", "Value": "Nodes"}]);
    moto.call(
        "ec2",
        "create_tags",
        json!({"Resources": [id], "Tags": tags}),
    );
    let hook = json!({"AutoScalingGroupName": group, "LifecycleHookName": "launch", "LifecycleTransition": "autoscaling:EC2_INSTANCE_LAUNCHING"});
    moto.call("autoscaling", "put_lifecycle_hook", hook);

    let doctor = Agent::new().envs(moto.variables()).json(&format!(
        "doctor --config /dev/null --file / --id {id} --stack-from-tags --lifecycle-hook launch"
    ));
    doctor
        .finds("stack", "ready", "prod, from ec2:DescribeTags")
        .finds("group", "ready", group)
        .finds("hook", "ready", "launch")
        .finds("template", "broken", "no CreationPolicy");

    let files = Scratch::new();
    let config = files.write("config.toml", JOIN);
    Agent::new()
        .envs(moto.variables())
        .json(&format!("doctor --config {config} --id {id}"))
        .finds("join", "ready", "the group's 1 instance");

    let vpc = moto.call("ec2", "describe_vpcs", json!({}))["Vpcs"][0]["VpcId"].clone();
    let created = moto.call(
        "elbv2",
        "create_target_group",
        json!({"Name": "web", "Protocol": "HTTP", "Port": 80, "VpcId": vpc}),
    );
    let arn = created["TargetGroups"][0]["TargetGroupArn"]
        .as_str()
        .unwrap();
    let aws = Aws::start();
    let flags = format!(
        "--id {id} --target-group {arn} --wait-handle '{}' --failure-tag why",
        aws.handle_url()
    );
    run(&moto, &flags)
        .exits(1)
        .finds("target-group:web", "pending", "Target.NotRegistered");
    let tagged = moto.call(
        "ec2",
        "describe_tags",
        json!({"Filters": [{"Name": "key", "Values": ["why"]}]}),
    );
    assert!(
        tagged["Tags"][0]["Value"]
            .as_str()
            .unwrap()
            .starts_with("target-group:web"),
        "{tagged}"
    );
    moto.call(
        "elbv2",
        "register_targets",
        json!({"TargetGroupArn": arn, "Targets": [{"Id": id}]}),
    );
    run(&moto, &flags)
        .exits(0)
        .finds("target-group:web", "ready", "healthy");
}

#[test]
#[ignore = "needs botocore: run `make test`"]
fn every_call_is_what_botocore_would_send() {
    let aws = Aws::start();
    aws.state().serves_metadata_tags = false;
    let config = aws.disk.write(
        "c.toml",
        format!("[target-group.web]\narn = '{TARGET_GROUP}'\nport = 8080\nadvisory = true"),
    );
    let flags = format!(
        "--config {config} --stack-from-tags --lifecycle-hook launch --failure-tag why --file /nope --timeout 2"
    );
    aws.agent().run(&format!("doctor {flags}"));
    aws.run(&flags).exits(1);
    let own = GroupInstance::in_service(INSTANCE, "127.0.0.1");
    aws.state().group.instances = vec![own];
    let config = aws.disk.write("join.toml", JOIN);
    aws.agent()
        .run(&format!("join --dry-run --config {config}"));
    let calls = aws.state().calls.clone();
    assert_eq!(
        calls
            .iter()
            .map(|call| &call.action)
            .collect::<std::collections::BTreeSet<_>>()
            .len(),
        14
    );
    let service = |call: &testbed::aws::Call| {
        call.request
            .header("authorization")
            .unwrap()
            .split('/')
            .nth(3)
            .unwrap()
            .replace("elasticloadbalancing", "elbv2")
    };
    hold_against_botocore(
        json!({"calls": calls.iter().map(|call| json!([service(call), call.parameters])).collect::<Value>()}),
    );
}

#[test]
#[ignore = "needs botocore: run `make test`"]
fn every_services_endpoint_is_botocores_in_every_partition() {
    let services = [
        (Service::CLOUDFORMATION, "cloudformation"),
        (Service::EC2, "ec2"),
        (Service::AUTO_SCALING, "autoscaling"),
        (Service::LOAD_BALANCING, "elbv2"),
    ];
    let regions = [
        "eu-west-1",
        "cn-north-1",
        "us-gov-west-1",
        "us-iso-east-1",
        "us-isob-east-1",
        "eu-isoe-west-1",
        "us-isof-south-1",
        "eusc-de-east-1",
    ];
    let mut endpoints = Vec::new();
    for ((service, name), region) in services
        .into_iter()
        .flat_map(|service| regions.map(|region| (service, region)))
    {
        for fips in [false, true] {
            endpoints.push(json!([
                name,
                region,
                fips,
                service
                    .standard_endpoint(region, fips, false)
                    .now_or_never()
                    .unwrap()
                    .unwrap()
            ]));
        }
    }
    hold_against_botocore(json!({"endpoints": endpoints}));
}
