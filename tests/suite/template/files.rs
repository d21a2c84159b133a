//! Reading a template, and computing its functions.

use testbed::{Agent, Aws, Running, Scratch, repository, words};

use super::samples::{CDK, ETCD, Findings, changed, offline};

#[test]
fn every_example_passes() {
    let pattern = repository().join("packaging/cloudformation/*");
    let examples: Vec<_> = glob::glob(pattern.to_str().unwrap())
        .unwrap()
        .flatten()
        .collect();
    assert!(examples.len() >= 3, "{examples:?}");
    for example in examples {
        Agent::new()
            .run(&format!("doctor --template {}", example.display()))
            .exits(0)
            .grades("ok", "outlasts cfn-ready's deadline");
    }
}

#[test]
fn it_asks_nobody_and_reports_only_on_the_template() {
    let aws = Aws::start();
    let path = aws.disk.write("stack.yaml", ETCD);
    aws.agent()
        .json(&format!("doctor --template {path}"))
        .exits(0)
        .finds(
            "template",
            "ready",
            &format!("{path}:39: the CreationPolicy Timeout of Nodes is PT20M"),
        )
        .never_says("bus");
    assert!(aws.server.requests().is_empty());
}

#[test]
fn it_reads_standard_input() {
    let files = Scratch::new();
    let mut command = Agent::new().command(&words("doctor --template -"));
    command.stdin(std::fs::File::open(files.write("stack", CDK)).unwrap());
    Running::start(command)
        .wait()
        .exits(0)
        .grades("ok", "<stdin>:30: the CreationPolicy Timeout");
}

#[test]
fn a_file_as_windows_saves_it_gives_the_same_findings() {
    for (template, finding) in [(ETCD, "stack:39: "), (CDK, "stack:30: ")] {
        let text = format!("\u{feff}{}", template.replace('\n', "\r\n"));
        let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.into_bytes(), wide] {
            offline(bytes, "").exits(0).grades("ok", finding);
        }
    }
}

#[test]
fn parameters_choose_through_conditions_and_mappings() {
    offline(ETCD, "--parameter Stage=test")
        .exits(1)
        .grades(
            "fault",
            "stack:44: the rolling update's PauseTime of Nodes is PT10M",
        )
        .grades("fault", "stack:42: an update of Nodes replaces 2 members");
    offline(ETCD, "--parameter Stage=empty")
        .exits(0)
        .says("Count 0")
        .never_says("PT1M");
    offline(ETCD, "--parameter Stag=test")
        .exits(2)
        .says("did you mean Stage?");
}

#[test]
fn what_cannot_be_evaluated_is_never_a_pass() {
    let changes = [
        (", Default: prod", "", "give --parameter Stage=VALUE"),
        (
            "Type: String",
            "Type: 'AWS::SSM::Parameter::Value<String>'",
            "depends on Stage",
        ),
        (
            "Default: prod",
            "Default: '{{resolve:ssm:stage}}'",
            "a dynamic reference",
        ),
        (
            "MaxSize: 3",
            "MaxSize: !ImportValue size",
            "Fn::ImportValue",
        ),
        (
            "  Nodes:",
            "  Nodes:\n    Condition: IsLvie",
            "the condition IsLvie, which is not defined",
        ),
        (
            "$((20 - 5))",
            "$(cat /etc/minutes)",
            "cfn-ready's deadline depends on a command's output",
        ),
        ("Mappings:", "Transform: Ours\nMappings:", "the macro Ours"),
    ];
    for (from, to, words) in changes {
        offline(changed(ETCD, &[(from, to)]), "")
            .exits(3)
            .says(words);
    }
}

#[test]
fn one_resource_can_be_chosen() {
    let broken = "  Other:\n    Type: AWS::EC2::Instance\n    CreationPolicy: {ResourceSignal: {Timeout: 5}}\n";
    let template = format!("{ETCD}{broken}");
    offline(&template, "")
        .exits(1)
        .grades("fault", "Timeout of Other is 5");
    offline(&template, "--resource Nodes")
        .exits(0)
        .never_says("Other");
    offline(&template, "--resource Node")
        .exits(1)
        .says("give --resource Nodes");
    let conditional = changed(
        &template,
        &[("  Other:\n", "  Other:\n    Condition: IsEmpty\n")],
    );
    offline(conditional, "").exits(0);
}

#[test]
fn what_is_no_template_is_named_with_its_line() {
    offline(changed(ETCD, &[("  Nodes:", "  Nodes: [")]), "")
        .exits(1)
        .says("cannot read the template");
    offline(changed(CDK, &[("\"4\"", "\"4\",")]), "")
        .exits(1)
        .grades("fault", "stack:28: cannot read");
    offline(
        changed(ETCD, &[("Type: AWS::EC2::L", "Type:\u{a0}AWS::EC2::L")]),
        "",
    )
    .exits(1)
    .grades("fault", "stack:14: ")
    .says("no-break space");
    offline(format!("// Made by the CDK\n{CDK}"), "")
        .exits(1)
        .says("// comment");
    offline(format!("```yaml\n{ETCD}```\n"), "")
        .exits(1)
        .says("a Markdown fence");
    offline("resources: {}", "").exits(1).says("no Resources");
    offline("", "").exits(1).says("it is empty");
    Agent::new()
        .run("doctor --template /nonexistent")
        .exits(2)
        .says("cannot read /nonexistent");
}

#[test]
fn a_template_past_a_limit_is_refused() {
    Agent::new()
        .run("doctor --template /dev/zero")
        .exits(3)
        .says("limit of 1024 KiB");
    for opening in ["{\"a\":", "[", "- "] {
        offline(opening.repeat(100_000), "")
            .exits(3)
            .says("deeper than 64 levels");
    }
    let mut growing = "x".repeat(100);
    for _ in 0..12 {
        growing = format!("!Sub ['{}', {{a: {growing}}}]", "${a}".repeat(10));
    }
    offline(format!("Resources:\n  A: {{Type: {growing}}}"), "")
        .exits(3)
        .says("64 MiB");
}

#[test]
fn a_second_document_is_a_fault_unless_it_is_empty() {
    offline(format!("{ETCD}---\n{ETCD}"), "").exits(1).grades(
        "fault",
        "stack:54: cannot read the template: a second YAML document",
    );
    offline(format!("{CDK}{CDK}"), "")
        .exits(1)
        .says("cannot read the template");
    offline(format!("---\n{ETCD}---\n# The end.\n...\n"), "").exits(0);
}

#[test]
fn a_cycle_of_conditions_is_a_fault() {
    for change in [
        ("!Equals [!Ref Stage, empty]", "!Condition IsLive"),
        (
            "Conditions:",
            "Conditions:\n  Unused: !Or [!Condition IsLive, !Condition Unused]",
        ),
    ] {
        offline(changed(ETCD, &[change]), "")
            .exits(1)
            .grades("fault", "depends on itself");
    }
}

#[test]
fn a_chain_of_conditions_that_is_too_deep_is_not_checked() {
    let chain: String = (0..1000)
        .map(|number| format!("  C{number}: !Not [!Condition C{}]\n", number + 1))
        .collect();
    let template = format!(
        "Conditions:\n{chain}  C1000: !Equals [a, a]\nResources:\n  Node:\n    Type: AWS::EC2::Instance\n    \
         CreationPolicy: {{ResourceSignal: {{Timeout: !If [C0, PT20M, PT30M]}}}}\n"
    );
    offline(template, "").exits(3).says("circular or too deep");
}

#[test]
fn every_template_that_is_named_is_checked() {
    let files = testbed::Scratch::new();
    let bad = files.write(
        "bad.json",
        super::samples::node("cfn-ready enable --resource Typo").to_string(),
    );
    let good = testbed::repository().join("packaging/cloudformation/workers.yaml");
    let good = good.display();
    for paths in [format!("{bad} --template {good}"), format!("{good} {bad}")] {
        let ran = testbed::Agent::new().run(&format!(
            "doctor --template {paths} --parameter TimeoutMinutes=30"
        ));
        ran.exits(1).says("Typo").says("PT30M");
    }
}
