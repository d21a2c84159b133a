//! Creation and update policies, and what they do to etcd.

use serde_json::json;
use testbed::departing::TERMINATE_HOOK as HOOK_OF_MOCK;
use testbed::{Aws, Image, Ran};

use super::samples::{CDK, ETCD, Findings, SIGNAL, changed, doctor_on, node, offline, on_instance};

const MEMBER: &str = "--etcd http://127.0.0.1:1 --etcd-size 3";
const BATCH: &str = "!FindInMap [Stages, !Ref Stage, Batch, DefaultValue: 1]";
const WAITS: &str = "WaitOnResourceSignals: true";
const ROLLING: &str = "AutoScalingRollingUpdate:";
const TERMINATE_HOOK: (&str, &str) = (
    "MaxSize: 3",
    "MaxSize: 3\n      LifecycleHookSpecificationList: [{LifecycleHookName: drain, LifecycleTransition: 'autoscaling:EC2_INSTANCE_TERMINATING'}]",
);
const LEAVE_TABLE: (&str, &str) = (
    "[run]",
    "[leave]\n            lifecycle-hook = 'drain'\n            [run]",
);
const LEAVE_UNIT: (&str, &str) = (
    "echo done",
    "systemctl enable --now cfn-ready-leave.service",
);

fn with_role(template: &str, actions: &str) -> String {
    let profile = (
        "LaunchTemplateData:",
        "LaunchTemplateData:\n        IamInstanceProfile: {Name: !Ref Profile}",
    );
    format!(
        "{}  Profile: {{Type: 'AWS::IAM::InstanceProfile', Properties: {{Roles: [!Ref Role]}}}}
  Role:
    Type: AWS::IAM::Role
    Properties: {{Policies: [PolicyDocument: {{Statement: {{Effect: Allow, Resource: '*', Action: [{actions}]}}}}]}}
",
        changed(template, &[profile])
    )
}

fn both_ways(template: &str, flags: &str) -> [Ran; 2] {
    [
        offline(template, flags),
        on_instance(template, &format!("{MEMBER} {flags}")),
    ]
}

#[test]
fn a_policy_that_can_cost_quorum_or_never_be_met_is_a_fault() {
    let percent = format!("{WAITS}\n        MinSuccessfulInstancesPercent: 66");
    let kept = format!("{WAITS}\n        MinInstancesInService: 3");
    let whole = format!("AutoScalingReplacingUpdate: {{WillReplace: true}}\n      {ROLLING}");
    let refresh =
        "AutoScalingInstanceRefresh: {Preferences: {MinHealthyPercentage: 50}}\n      Unused:";
    let changes = [
        (BATCH, "2", "replaces 2 members at a time"),
        (BATCH, "3", "replaces 3 members at a time"),
        (
            WAITS,
            &percent,
            "MinSuccessfulInstancesPercent of Nodes is 66",
        ),
        (
            WAITS,
            "WaitOnResourceSignals: false",
            "does not wait for a new member",
        ),
        (WAITS, &kept, "must be under its MaxSize"),
        (
            "[IsLive, 3, 0]",
            "[IsLive, 4, 0]",
            "waits for 4 signals, but its MaxSize is 3",
        ),
        (ROLLING, &whole, "takes etcd's data with it"),
        (ROLLING, refresh, "replaces 2 members at a time"),
    ];
    for (from, to, words) in changes {
        for ran in both_ways(&changed(ETCD, &[(from, to)]), "") {
            ran.exits(1).grades("fault", words);
        }
    }
}

#[test]
fn the_batch_is_held_against_the_size_and_only_for_members() {
    let in_pairs = changed(ETCD, &[(BATCH, "2")]);
    offline(
        changed(
            &in_pairs,
            &[("size = 3", "size = 5"), ("Size: 3", "Size: 5")],
        ),
        "",
    )
    .exits(0)
    .grades("ok", "can spare 2");
    let client = changed(
        &in_pairs,
        &[
            ("[run]", "[run]\n            etcd-require = 'quorum'"),
            ("size = 3", ""),
        ],
    );
    offline(client, "").exits(0).never_says("spare");
    let discovering = changed(
        &in_pairs,
        &[
            ("[etcd]", "discover = true"),
            ("endpoints =", "#"),
            ("size = 3", ""),
        ],
    );
    offline(discovering, "").exits(0).never_says("spare");
    let baked = changed(
        &in_pairs,
        &[(
            "Fn::Base64: !Sub |",
            "Fn::Base64: !If\n           - IsLive\n           - '#!/bin/true'\n           - |",
        )],
    );
    offline(&baked, "").exits(0).never_says("spare");
    offline(&baked, "--etcd-size 3")
        .exits(1)
        .grades("fault", "can spare 1");
}

#[test]
fn a_terminate_hook_and_leave_cover_a_batch() {
    for ran in both_ways(ETCD, "") {
        ran.grades("warning", "Nodes has no terminate hook");
    }
    let in_pairs = changed(ETCD, &[(BATCH, "2"), TERMINATE_HOOK]);
    offline(&in_pairs, "")
        .exits(1)
        .grades("warning", "no `leave` is configured");
    let configured = changed(&in_pairs, &[LEAVE_TABLE]);
    offline(&configured, "")
        .exits(1)
        .grades("fault", "Nodes has no instance profile");
    let configured = with_role(&configured, "'autoscaling:Describe*'");
    offline(&configured, "")
        .exits(1)
        .grades("fault", "the role Role does not allow");
    let configured = changed(
        &configured,
        &[(
            "'autoscaling:Describe*'",
            "'autoscaling:*', 'ec2:Describe*'",
        )],
    );
    offline(&configured, "")
        .exits(3)
        .grades("not checked", "unless the image enables");
    let covered = changed(&configured, &[LEAVE_UNIT]);
    offline(changed(&covered, &[("units", "unist")]), "")
        .exits(1)
        .says("1 fault, 0 warnings");
    offline(&covered, "").exits(0).says("0 faults, 0 warnings");
    offline(changed(&covered, &[("'drain'", "'drian'")]), "")
        .exits(1)
        .says("the hook drian, which is no terminate hook");
}

#[test]
fn no_pause_time_above_an_hour_is_advised() {
    for ran in both_ways(ETCD, "--timeout 60m") {
        let ran = ran
            .exits(1)
            .says("lower --timeout to 55m and set it to PT60M");
        assert_eq!(
            ran.stdout.matches("PT65M").count(),
            1,
            "only creation may wait that long: {ran}"
        );
    }
    offline(changed(ETCD, &[("Minutes: 20", "Minutes: 65")]), "")
        .exits(1)
        .grades("fault", "at most PT60M");
}

#[test]
fn it_says_nothing_of_a_timeout_that_does_not_apply() {
    for ran in both_ways(&changed(ETCD, &[("CreationPolicy:", "Metadata:")]), "") {
        ran.says("0 faults").never_says("CreationPolicy");
    }
    for ran in both_ways(
        &changed(
            ETCD,
            &[("[IsLive, 3, 0]", "[IsLive, 0, 1]"), ("PT20M", "PT2M")],
        ),
        "",
    ) {
        ran.says("0 faults").never_says("PT2M");
    }
    offline(changed(CDK, &[("CreationPolicy", "Metadata")]), "")
        .exits(1)
        .grades("fault", "no CreationPolicy");
}

#[test]
fn our_deadline_is_judged_only_where_cfn_ready_is_in_use() {
    offline(CDK, "").exits(0).never_says("deadline");
    let waiting = changed(CDK, &[("bash\\n", "bash\\nexport CFN_READY_WAIT=1\\n")]);
    offline(waiting, "").exits(1).grades(
        "fault",
        "PT10M, which does not outlast cfn-ready's deadline of 15m",
    );
}

#[test]
fn a_short_timeout_passes_if_the_role_lets_run_follow_it() {
    let judge = |profile: serde_json::Value, role: serde_json::Value, flags: &str| {
        let mut template = node(&format!(
            "cfn-ready run --file / --stack ${{AWS::StackName}} --resource Node {flags}"
        ));
        let resources = &mut template["Resources"];
        resources["Node"]["CreationPolicy"]["ResourceSignal"]["Timeout"] = "PT5M".into();
        resources["Node"]["Properties"]["IamInstanceProfile"] = profile;
        resources["Profile"] = json!({"Type": "AWS::IAM::InstanceProfile", "Properties": {"Roles": [{"Ref": "Role"}]}});
        resources["Role"] = json!({"Type": "AWS::IAM::Role", "Properties": role});
        offline(template.to_string(), "")
    };
    let own = || json!({"Ref": "Profile"});
    let allowing = |action: serde_json::Value, resource: serde_json::Value| {
        let statement = json!({"Effect": "Allow", "Action": action, "Resource": resource});
        json!({"Policies": [{"PolicyDocument": {"Statement": [statement]}}]})
    };
    let reads = || json!(["cloudformation:Describe*", "cloudformation:gettemplate"]);
    let this_stack = || json!({"Ref": "AWS::StackId"});
    judge(own(), allowing(reads(), this_stack()), "")
        .exits(0)
        .says("PT5M, and cfn-ready's deadline is 15s before it ends");

    let ssm =
        json!({"ManagedPolicyArns": ["arn:aws:iam::aws:policy/AmazonSSMManagedInstanceCore"]});
    for role in [allowing("cloudformation:Describe*".into(), "*".into()), ssm] {
        judge(own(), role, "")
            .exits(1)
            .says("cloudformation:GetTemplate");
    }
    judge(own(), allowing(reads(), this_stack()), "--timeout 10m")
        .grades("fault", "does not outlast cfn-ready's deadline of 10m");

    let other_policy = json!({"ManagedPolicyArns": ["arn:aws:iam::123456789012:policy/ours"]});
    let mut bounded = allowing(reads(), this_stack());
    bounded["PermissionsBoundary"] = "arn:aws:iam::123456789012:policy/boundary".into();
    let sibling = json!({"Fn::Sub": "arn:aws:cloudformation:*:*:stack/${AWS::StackName}-db/*"});
    for (profile, role) in [
        (own(), bounded),
        (own(), allowing(reads(), sibling)),
        ("made-elsewhere".into(), json!({})),
        (own(), other_policy),
        (
            own(),
            allowing(reads(), "arn:aws:cloudformation:*:*:stack/other/*".into()),
        ),
    ] {
        judge(profile, role, "").grades("not checked", "may read and follow it");
    }
}

#[test]
fn a_grant_that_comes_too_late_or_a_hidden_timeout_is_no_pass() {
    let template = "
Parameters:
  Wait: {Type: String, Default: PT5M, NoEcho: false}
Resources:
  Role: {Type: 'AWS::IAM::Role'}
  Profile: {Type: 'AWS::IAM::InstanceProfile', Properties: {Roles: [!Ref Role]}}
  Policy:
    Type: AWS::IAM::Policy
    Properties:
      PolicyName: reads
      Roles: [!Ref Role]
      PolicyDocument: {Statement: {Effect: Allow, Action: 'cloudformation:*', Resource: '*'}}
  Node:
    Type: AWS::EC2::Instance
    CreationPolicy: {ResourceSignal: {Timeout: !Ref Wait}}
    Properties:
      IamInstanceProfile: !Ref Profile
      UserData:
        Fn::Base64: |
          #!/bin/sh
          cfn-ready run --file /
";
    let with = |from, to| offline(changed(template, &[(from, to)]), "");
    offline(template, "").exits(0).says("15s before it ends");
    with("PolicyName: reads", "PolicyName: !Sub reads-${Node}").grades("fault", "does not outlast");
    with("  Policy:", "  Policy:\n    DependsOn: Node").grades("fault", "does not outlast");
    with("NoEcho: false", "NoEcho: true").grades("not checked", "NoEcho");
}

#[test]
fn a_launch_hook_must_exist_and_outlast_our_deadline() {
    let example = include_str!("../../../packaging/cloudformation/instance-refresh.yaml");
    let brief = changed(
        example,
        &[("HeartbeatTimeout: 300", "HeartbeatTimeout: 30")],
    );
    offline(&brief, "--timeout 55m")
        .exits(1)
        .grades("fault", "GlobalTimeout of the hook ready is 50m");
    offline(
        changed(
            example,
            &[("LifecycleHookName: ready", "LifecycleHookName: up")],
        ),
        "",
    )
    .exits(1)
    .says("no launch hook ready");
    let aws = Aws::start();
    aws.state().hook_global_timeout = 3000;
    doctor_on(&aws, "--lifecycle-hook launch").grades("ok", "is 50m, which outlasts");
    doctor_on(&aws, "--lifecycle-hook launch --timeout 55m")
        .exits(1)
        .grades("fault", "GlobalTimeout");
}

#[test]
fn a_handle_expires_by_its_date_and_lifetime() {
    let aws = Aws::start();
    let signed_in = |year| {
        format!(
            "{}/handle?X-Amz-Date={year}0101T000000Z&X-Amz-Expires=86400",
            aws.url()
        )
    };
    doctor_on(&aws, &format!("--wait-handle '{}'", signed_in(2020)))
        .exits(1)
        .grades("fault", "expired");
    doctor_on(&aws, &format!("--wait-handle '{}'", signed_in(2100)))
        .grades("ok", "its host answers");
    let line = format!("cfn-signal '{}'", signed_in(2020));
    offline(changed(ETCD, &[("echo done", &line)]), "")
        .exits(1)
        .grades("fault", "expired")
        .never_says("X-Amz");
}

#[test]
fn quorum_is_judged_on_the_smaller_of_the_size_and_the_group() {
    let in_pairs = changed(ETCD, &[(BATCH, "2")]);
    let larger = changed(&in_pairs, &[("size = 3", "size = 5")]);
    for ran in [
        offline(&larger, ""),
        on_instance(&larger, &MEMBER.replace("size 3", "size 5")),
    ] {
        ran.exits(1)
            .grades("fault", "3 voters can spare 1")
            .grades("warning", "size is 5, but Nodes has 3 instances");
    }
    offline(changed(&in_pairs, &[("Size: 3", "Size: 5")]), "")
        .exits(1)
        .grades("fault", "3 voters can spare 1")
        .grades("warning", "size is 3, but Nodes has 5 instances");
    // Each zone may have a group of one.
    offline(
        changed(ETCD, &[("Size: 3", "Size: 1"), ("IsLive, 3", "IsLive, 1")]),
        "",
    )
    .exits(3)
    .grades(
        "not checked",
        "the other members may be replaced at the same time",
    )
    .never_says("can spare");
}

#[test]
fn a_value_that_is_unknown_hides_no_fault_in_another() {
    let percent = format!("{WAITS}\n        MinSuccessfulInstancesPercent: !ImportValue a");
    let whole =
        format!("AutoScalingReplacingUpdate: {{WillReplace: !ImportValue a}}\n      {ROLLING}");
    for change in [
        (WAITS, percent.as_str()),
        (WAITS, "WaitOnResourceSignals: !ImportValue a"),
        (ROLLING, &whole),
        ("MinSize: 3", "MinSize: !ImportValue a"),
        ("size = 3", "size = $(cat /a)"),
    ] {
        offline(changed(ETCD, &[(BATCH, "2"), change]), "")
            .exits(1)
            .grades("fault", "replaces 2 members");
        offline(changed(ETCD, &[change]), "").exits(3);
    }
    let lenient = percent.replace("!ImportValue a", "50");
    offline(
        changed(ETCD, &[(BATCH, "!ImportValue a"), (WAITS, &lenient)]),
        "",
    )
    .exits(1)
    .grades("fault", "Percent of Nodes is 50");
}

#[test]
fn a_group_whose_launch_template_is_elsewhere_is_not_checked() {
    for id in [
        "!ImportValue launch",
        "!Ref Stage",
        "!GetAtt Nested.Outputs.Id",
    ] {
        let template = changed(
            ETCD,
            &[
                (BATCH, "2"),
                ("!Ref Launch", id),
                (
                    "!GetAtt Launch.LatestVersionNumber",
                    "1\n  Nested: {Type: 'AWS::CloudFormation::Stack'}",
                ),
            ],
        );
        offline(&template, "")
            .exits(3)
            .grades("not checked", "outside this template")
            .never_says("etcd");

        offline(&template, "--etcd-size 3")
            .exits(1)
            .grades("fault", "replaces 2 members");
    }
}

#[test]
fn one_instance_cannot_meet_a_count_of_two() {
    let twice = json!({"ResourceSignal": {"Count": 2, "Timeout": "PT20M"}});
    let waiting = |script: &str| {
        let mut template = node(script);
        template["Resources"]["Node"]["CreationPolicy"] = twice.clone();
        offline(template.to_string(), "")
    };
    waiting(&format!("{SIGNAL} Node"))
        .exits(1)
        .grades("fault", "waits for 2 signals, but an instance sends one");
    waiting(&format!("{SIGNAL} Node -i i-a\n{SIGNAL} Node -i i-b"))
        .exits(3)
        .grades("not checked", "different ids");
    let mut template = node(&format!("{SIGNAL} Wait"));
    template["Resources"]["Node"]["CreationPolicy"].take();
    template["Resources"]["Wait"] =
        json!({"Type": "AWS::CloudFormation::WaitCondition", "CreationPolicy": twice});
    offline(template.to_string(), "")
        .exits(0)
        .grades("warning", "but the template sends 1 signal");
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn on_an_instance_a_batch_is_covered_while_the_unit_of_leave_runs() {
    let (aws, image) = (Aws::start(), Image::new());
    aws.state().lifecycle_state = Some("InService".into());
    let hook = TERMINATE_HOOK.1.replace("drain", HOOK_OF_MOCK);
    aws.state().template = changed(ETCD, &[(BATCH, "2"), (TERMINATE_HOOK.0, &hook)]);
    aws.state().parameters = vec![("Stage", "prod")];
    let config = format!(
        "[etcd]\nendpoints = ['http://127.0.0.1:1']\nsize = 3\n[leave]\nlifecycle-hook = '{HOOK_OF_MOCK}'"
    );
    image.with_agent(&aws, &config).enable("cfn-ready-leave");
    let boot = image.power_on();
    let doctor = || boot.agent().envs(aws.variables()).run("doctor");
    boot.wait_for("cfn-ready-leave", "running");
    doctor().grades(
        "ok",
        "`leave` lets members go one by one. Without it, an update",
    );
    boot.shell("systemctl stop cfn-ready-leave");
    doctor().grades(
        "not checked",
        "unless the image enables cfn-ready-leave.service",
    );
}

#[test]
fn an_override_with_another_launch_template_is_not_vouched_for() {
    let example = include_str!("../../../packaging/cloudformation/workers.yaml");
    let (start, _) = example.split_once("      LaunchTemplate:\n").unwrap();
    let with_override = |name: &str| {
        let choice = |name| {
            format!("LaunchTemplateSpecification: {{LaunchTemplateId: !Ref {name}, Version: '1'}}")
        };
        let (own, other) = (choice("Template"), choice(name));
        offline(
            format!(
                "{start}      MixedInstancesPolicy: {{LaunchTemplate: {{{own}, Overrides: [{{{other}}}]}}}}"
            ),
            "",
        )
    };
    with_override("Template").exits(0).says("reaches Workers");
    with_override("Other")
        .exits(3)
        .says("another launch template")
        .never_says("reaches Workers");
}

#[test]
fn leave_does_not_cover_the_replacement_of_root_volumes() {
    let covered = |strategy: &str| {
        let refresh = format!(
            "AutoScalingInstanceRefresh: {{Strategy: {strategy}, Preferences: {{MinHealthyPercentage: 0}}}}\n      Unused:"
        );
        let template = changed(
            ETCD,
            &[(ROLLING, &refresh), TERMINATE_HOOK, LEAVE_TABLE, LEAVE_UNIT],
        );
        offline(with_role(&template, "'*'"), "")
    };
    covered("Rolling").exits(0).says("one by one");
    covered("ReplaceRootVolume")
        .exits(1)
        .grades("fault", "does not cover")
        .never_says("one by one");
}

#[test]
fn the_level_spare_behind_a_launch_hook_cannot_pass_in_an_update_that_launches_first() {
    let spare = |example| changed(example, &[("etcd-require = \"all\"", "")]);
    let terminates_first = spare(include_str!(
        "../../../packaging/cloudformation/etcd-rolling.yaml"
    ));
    offline(&terminates_first, "").exits(0);
    for template in [
        changed(
            &terminates_first,
            &[("MinInstancesInService: 2", "MinInstancesInService: 3")],
        ),
        spare(include_str!(
            "../../../packaging/cloudformation/etcd-refresh.yaml"
        )),
    ] {
        offline(template, "").exits(1).grades(
            "fault",
            "the level `spare` passes only after the old one has gone",
        );
    }
}

#[test]
fn a_count_of_zero_is_stated_and_the_advised_policy_passes() {
    let idle = "Parameters: {Count: {Type: Number, Default: 0}}
Resources:
  Node: {Type: 'AWS::EC2::Instance', CreationPolicy: {ResourceSignal: {Count: !Ref Count}}}";
    offline(idle, "")
        .exits(0)
        .says("has Count 0")
        .never_says("no resource waits");
    let (before, rest) = ETCD.split_once("    CreationPolicy:").unwrap();
    let (_, after) = rest.split_once("    UpdatePolicy:").unwrap();
    let with = |policy: &str| format!("{before}    {policy}\n    UpdatePolicy:{after}");
    let ran = offline(changed(&with(""), &[(WAITS, "")]), "");
    let advised = ran
        .stdout
        .lines()
        .find_map(|line| line.trim().strip_prefix("fix: add Creation"));
    offline(with(&format!("Creation{}", advised.unwrap())), "")
        .exits(0)
        .never_says("[count]");
}

#[test]
fn a_creation_policy_on_a_launch_template_is_misplaced() {
    let misplaced = changed(
        ETCD,
        &[(
            "  Launch:\n",
            "  Launch:\n    CreationPolicy: {ResourceSignal: {}}\n",
        )],
    );
    offline(misplaced, "")
        .exits(0)
        .grades("warning", "Launch has a CreationPolicy");
}
