//! Sound templates, and the means to spoil them and to read the findings.

use serde_json::{Value, json};
use testbed::{Agent, Aws, Ran, Scratch};

pub const ETCD: &str = include_str!("../../cases/templates/etcd.yaml");
pub const CDK: &str = include_str!("../../cases/templates/cdk.json");

/// The template with each first text replaced by the second.
#[track_caller]
pub fn changed(template: &str, changes: &[(&str, &str)]) -> String {
    let mut template = template.to_owned();
    for (from, to) in changes {
        assert!(template.contains(from), "the template has no `{from}`");
        template = template.replace(from, to);
    }
    template
}

/// `doctor --template`, with no AWS and no bus in reach.
pub fn offline(template: impl AsRef<[u8]>, flags: &str) -> Ran {
    let files = Scratch::new();
    let path = files.write("stack", template);
    Agent::new().run(&format!("doctor --template {path} {flags}"))
}

/// `doctor` on an instance of `Nodes`, in a stack with this template.
pub fn on_instance(template: &str, flags: &str) -> Ran {
    let aws = Aws::start();
    aws.state().template = template.into();
    aws.state().parameters = vec![("Stage", "prod")];
    doctor_on(&aws, flags)
}

pub fn doctor_on(aws: &Aws, flags: &str) -> Ran {
    let state = aws.disk.path("state");
    aws.agent().run(&format!(
        "doctor --config /dev/null --file / --state-dir {state} {flags}"
    ))
}

pub trait Findings {
    /// Asserts a finding of this grade, with these words.
    fn grades(self, grade: &str, words: &str) -> Self;
}

impl Findings for Ran {
    #[track_caller]
    fn grades(self, grade: &str, words: &str) -> Ran {
        let is_it = |line: &str| line.starts_with(grade) && line.contains(words);
        assert!(
            self.stdout.lines().any(is_it),
            "no {grade} with `{words}`: {self}"
        );
        self
    }
}

pub const SIGNAL: &str = "cfn-signal --stack ${AWS::StackName} --region ${AWS::Region} --resource";

/// An instance `Node` that waits for a signal, and has this user data. A script gets its `#!`.
pub fn node(user_data: &str) -> Value {
    let is_script = !["#cloud-config", "Content-Type", "{", "${"]
        .iter()
        .any(|start| user_data.starts_with(start));
    let user_data = if is_script {
        format!("#!/bin/bash\n{user_data}")
    } else {
        user_data.into()
    };
    json!({"Resources": {"Node": {
        "Type": "AWS::EC2::Instance",
        "CreationPolicy": {"ResourceSignal": {"Timeout": "PT20M"}},
        "Properties": {"UserData": {"Fn::Base64": {"Fn::Sub": user_data}}},
    }}})
}

pub fn booting(user_data: &str) -> Ran {
    offline(node(user_data).to_string(), "")
}
