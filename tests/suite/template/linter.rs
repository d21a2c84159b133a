//! What makes the check fit for CI: directories, rule ids, suppression, formats and parameter files.

use serde_json::{Value, json};
use testbed::{Agent, Ran, Scratch, repository};

use super::samples::{CDK, ETCD, Findings, changed, offline};

const WARNING: &str = include_str!("../../cases/templates/graded/errexit-skips-failure.yaml");
const FAULT: &str = include_str!("../../cases/templates/graded/status-of-echo.yaml");
const SOUND: &str = include_str!("../../cases/templates/graded/sound.yaml");

fn doctor(flags: &str) -> Ran {
    Agent::new().run(&format!("doctor {flags}"))
}

fn json_of(ran: &Ran) -> Value {
    serde_json::from_str(&ran.stdout).unwrap()
}

/// The paths of the test's own files have the program's name in them too.
fn mentions_us(ran: &Ran) -> bool {
    ran.stdout.replace("/cfn-ready-", "").contains("cfn-ready") || ran.stdout.contains("etcd")
}

/// The first line of each gives its grade, and a fault will do for a warning.
#[test]
fn each_graded_template_gets_its_grade() {
    let files = std::fs::read_dir(repository().join("tests/cases/templates/graded")).unwrap();
    let templates: Vec<_> = files
        .map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap())
        .collect();
    assert_eq!(templates.len(), 27);
    for template in templates {
        let ran = offline(&template, "");
        let ran = match template.split(':').next().unwrap() {
            "# fault" => ran.exits(1),
            "# warning" => ran.grades("warning", ""),
            "# no fault" => ran.exits(0),
            "# clean" => ran.exits(0).says("0 warnings"),
            other => panic!("{other} is no grade"),
        };
        if !template.contains("cfn-ready") {
            assert!(!mentions_us(&ran), "{ran}");
        }
    }
}

#[test]
fn region_and_stack_set_the_pseudo_parameters_and_nothing_else() {
    let flags = "--region eu-west-1 --stack prod";
    assert!(!mentions_us(
        &offline(SOUND, flags).exits(0).says("0 warnings")
    ));
    let literal = changed(
        SOUND,
        &[
            ("${AWS::StackName}", "prod"),
            ("${AWS::Region}", "eu-west-1"),
        ],
    );
    offline(&literal, flags).exits(0).says("0 warnings");
    offline(&literal, "--region us-west-2")
        .exits(1)
        .says("the stack is in us-west-2");
    offline(&literal, "--stack test").grades("warning", "but this stack is test");
}

#[test]
fn a_directory_is_searched_for_templates_and_a_broken_one_is_not_skipped() {
    let files = Scratch::new();
    let with_path = changed(
        CDK,
        &[
            ("--resource WebASG4F3C2D10", "--resource Typo"),
            (
                "\"CreationPolicy\"",
                "\"Metadata\": {\"aws:cdk:path\": \"Web/Fleet/ASG\"}, \"CreationPolicy\"",
            ),
        ],
    );
    files.write("out/assembly-Prod/Web.template.json", with_path);
    files.write("out/sound.yml", SOUND);
    files.write(
        "out/manifest.json",
        r#"{"version": "41.0.0", "artifacts": {"AWS::": {"Resources": 1}}}"#,
    );
    files.write(
        "out/appspec.yaml",
        "Resources:\n  - Service: {Type: 'AWS::ECS::Service'}\n",
    );
    files.write("out/chart.yaml", "{{ if .Values.a }}\na: b\n");
    files.write("out/empty.json", "");
    files.write("out/asset.0123/stack.yaml", FAULT);
    let all = format!("--template {}", files.path("out"));
    doctor(&all)
        .exits(1)
        .grades(
            "fault",
            "signals Typo, which the template does not have (in Web/Fleet/ASG)",
        )
        .grades("ok", "sound.yml")
        .says("1 fault, 0 warnings");
    doctor(&format!("{all} {}", files.path("out/assembly-Prod"))).says("1 fault");
    doctor(&format!("{all} --resource Web")).exits(0);
    doctor(&format!("{all} --resource Absent")).exits(1);
    files.write("out/broken.yaml", changed(SOUND, &[("  Web:", "  Web: [")]));
    doctor(&all).grades("fault", "broken.yaml");
    files.write("none/a.json", "{}");
    doctor(&format!("--template {}", files.path("none")))
        .exits(2)
        .says("holds no template");
}

#[test]
fn a_rule_is_suppressed_by_flag_or_in_metadata() {
    offline(FAULT, "").exits(1).says("[false-success]");
    offline(FAULT, "--ignore count,false-success")
        .exits(0)
        .says("0 warnings, 1 ignored");
    offline(FAULT, "--ignore false-sucess")
        .exits(2)
        .says("did you mean false-success");
    let in_resource = |id| {
        changed(
            FAULT,
            &[(
                "    Metadata:",
                &format!("    Metadata:\n      cfn-ready: {{ignore: [{id}]}}"),
            )],
        )
    };
    offline(in_resource("false-success"), "")
        .exits(0)
        .says("1 ignored");
    offline(in_resource("false-sucess"), "")
        .exits(1)
        .grades("warning", "no rule false-sucess");
    offline(
        format!("{FAULT}Metadata: {{cfn-ready: {{ignore: false-success}}}}"),
        "",
    )
    .exits(0);
    offline(in_resource("a").replace("{ignore:", "{ignored:"), "")
        .grades("warning", "no key `ignore`");
    let (_, other) = FAULT.split_once("Resources:\n").unwrap();
    let both = in_resource("false-success") + &other.replace("Web", "Other");
    offline(both, "")
        .exits(1)
        .says("1 fault, 0 warnings, 1 ignored");
    let in_launch_template = changed(
        ETCD,
        &[(
            "  Launch:\n",
            "  Launch:\n    Metadata: {cfn-ready: {ignore: [etcd-leave]}}\n",
        )],
    );
    offline(in_launch_template, "").says("0 warnings, 1 ignored");
}

#[test]
fn fail_on_chooses_the_mildest_grade_that_fails() {
    let not_checked = changed(SOUND, &[("PT15M", "!ImportValue a")]);
    for (grade, codes) in [
        ("warning", [0, 1, 3, 1]),
        ("not-checked", [0, 0, 3, 1]),
        ("fault", [0, 0, 0, 1]),
        ("never", [0; 4]),
    ] {
        for (template, code) in [SOUND, WARNING, &not_checked, FAULT].into_iter().zip(codes) {
            offline(template, &format!("--fail-on {grade}")).exits(code);
        }
    }
    doctor("--fail-on warning").exits(2);
    doctor("--format sarif").exits(2).says("needs --template");
}

#[test]
fn quiet_leaves_out_what_is_ok() {
    assert_eq!(offline(SOUND, "--quiet").exits(0).stdout, "");
    let ran = offline(WARNING, "-q").grades("warning", "no FAILURE");
    assert!(
        !ran.stdout.lines().any(|line| line.starts_with("ok")),
        "{ran}"
    );
}

#[test]
fn json_and_sarif_give_the_rule_the_grade_the_file_and_the_line() {
    let files = Scratch::new();
    let flags = format!(
        "--quiet --template '{}'",
        files.write("my stack.yaml", FAULT)
    );
    let check = json_of(&doctor(&format!("{flags} --format json")).exits(1))["checks"][0].take();
    let fields = ["rule", "grade", "file", "line"].map(|name| check[name].clone());
    assert_eq!(
        fields,
        [
            json!("false-success"),
            json!("fault"),
            json!(files.path("my stack.yaml")),
            json!(17)
        ]
    );

    let run = json_of(&doctor(&format!("{flags} --format sarif")).exits(1))["runs"][0].take();
    let result = &run["results"][0];
    assert_eq!(
        [&result["ruleId"], &result["level"]],
        ["false-success", "error"]
    );
    let place = &result["locations"][0]["physicalLocation"];
    assert!(
        place["artifactLocation"]["uri"]
            .as_str()
            .unwrap()
            .ends_with("/my%20stack.yaml")
    );
    assert_eq!(place["region"]["startLine"], 17);
}

#[test]
fn the_manual_explains_each_rule_and_no_other() {
    let log = json_of(&offline(SOUND, "--format sarif").exits(0));
    let rules = log["runs"][0]["tool"]["driver"]["rules"]
        .as_array()
        .unwrap();
    let ids: Vec<_> = rules
        .iter()
        .map(|rule| rule["id"].as_str().unwrap())
        .collect();
    let rows = include_str!("../../../docs/template-rules.md").lines();
    let explained: Vec<_> = rows
        .filter_map(|row| row.strip_prefix("| `")?.split('`').next())
        .collect();
    assert_eq!(ids, explained);
}

#[test]
fn parameter_files_are_read_as_the_aws_cli_takes_them() {
    let files = Scratch::new();
    let with = |content: &str, flags: &str| {
        offline(
            ETCD,
            &format!(
                "--parameters file://{} {flags}",
                files.write("p.json", content)
            ),
        )
    };
    for content in [
        r#"[{"ParameterKey": "Stage", "ParameterValue": "test"}]"#,
        "\u{feff}[\"Stage=test\"]\r\n",
        r#"{"Parameters": {"Stage": "test"}, "Tags": {}}"#,
        r#"{"StackName": "a", "Parameters": [{"ParameterKey": "Stage", "ParameterValue": "test"}]}"#,
    ] {
        with(content, "").exits(1).says("PT10M");
        with(content, "--parameter Stage=prod").exits(0);
    }
    with(
        r#"[{"ParameterKey": "Stage", "UsePreviousValue": true}]"#,
        "",
    )
    .exits(3);
    with(r#"["Stag=test"]"#, "")
        .exits(0)
        .grades("warning", "did you mean Stage?");
    for content in [
        "",
        "Stage: hunter2",
        r#"{"Stage": "hunter2"}"#,
        r#"[{"ParameterKey": "Stage"}]"#,
    ] {
        with(content, "")
            .exits(2)
            .says("p.json")
            .never_says("hunter2");
    }
}

#[test]
fn all_missing_parameters_are_named_at_once() {
    let template = changed(
        ETCD,
        &[
            (
                ", Default: prod}",
                "}\n  Most: {Type: Number}\n  Wait: {Type: String}",
            ),
            ("MaxSize: 3", "MaxSize: !Ref Most"),
            ("PT20M", "!Ref Wait"),
        ],
    );
    let fix = "give --parameter Most=VALUE --parameter Stage=VALUE --parameter Wait=VALUE\n";
    offline(&template, "").exits(3).says(fix);
    offline(
        &template,
        "--parameter Most=3 --parameter Stage=prod --parameter Wait=PT20M",
    )
    .exits(0);
}
