//! The user data of the shipped examples, ready to run on Debian.

use yaml_rust2::{Yaml, YamlLoader};

use super::package::Package;
use crate::{Aws, repository};

#[derive(Clone, Copy, Debug)]
pub enum Example {
    /// The first shell block of the README.
    Readme,
    /// The manual's template with cfn-init.
    CfnInit,
    Ubuntu,
    AmazonLinux,
    Workers,
    InstanceRefresh,
    EtcdRolling,
    EtcdRefresh,
    /// As release 0.2.0 shipped it.
    EtcdRollingOf020,
}

impl Example {
    pub fn path(self) -> &'static str {
        match self {
            Example::Readme => "README.md",
            Example::CfnInit => "docs/cdk.md",
            Example::AmazonLinux => "packaging/cloud-init/amazon-linux-2023.yaml",
            Example::Ubuntu => "packaging/cloud-init/ubuntu.yaml",
            Example::Workers => "packaging/cloudformation/workers.yaml",
            Example::InstanceRefresh => "packaging/cloudformation/instance-refresh.yaml",
            Example::EtcdRolling => "packaging/cloudformation/etcd-rolling.yaml",
            Example::EtcdRefresh => "packaging/cloudformation/etcd-refresh.yaml",
            Example::EtcdRollingOf020 => "tests/cases/0.2.0/etcd-rolling.yaml",
        }
    }

    pub fn text(self) -> String {
        std::fs::read_to_string(repository().join(self.path())).unwrap()
    }

    /// The template, without the tags that name its functions.
    pub fn yaml(self) -> Yaml {
        YamlLoader::load_from_str(&self.text()).unwrap().remove(0)
    }

    /// A resource's property that is a string.
    pub fn property(self, resource: &str, name: &str) -> String {
        let template = self.yaml();
        template["Resources"][resource]["Properties"][name]
            .as_str()
            .unwrap()
            .into()
    }

    /// An etcd template's `ClientPolicy`, for a store at `etcd` in this bucket.
    pub fn client_policy(self, bucket: &str) -> serde_json::Value {
        let template = self.yaml();
        let document = &template["Resources"]["ClientPolicy"]["Properties"]["PolicyDocument"];
        let statements = document["Statement"].as_vec().unwrap().iter();
        let resource = |substitution: &Yaml| {
            (substitution[0].as_str().unwrap())
                .replace("${AWS::Partition}", "aws")
                .replace("${Path}", &format!("{bucket}/etcd"))
                .replace("${Name}", bucket)
        };
        let statements = statements.map(|statement| {
            let resources = statement["Resource"].as_vec().unwrap().iter().map(resource);
            let mut allowed = serde_json::json!({
                "Effect": "Allow",
                "Action": statement["Action"].as_str(),
                "Resource": Vec::from_iter(resources),
            });
            if let Some(prefixes) = statement["Condition"]["StringLike"]["s3:prefix"].as_vec() {
                allowed["Condition"]["StringLike"]["s3:prefix"] =
                    prefixes.iter().map(Yaml::as_str).collect();
            }
            allowed
        });
        serde_json::json!({"Version": "2012-10-17", "Statement": Vec::from_iter(statements)})
    }

    /// A mock of the stack or the launch hook that waits for this example's instance.
    pub fn aws(self) -> Aws {
        let aws = Aws::start();
        let mut state = aws.state();
        match self {
            Example::Readme | Example::Ubuntu | Example::AmazonLinux => {}
            Example::CfnInit => state.resource = "Web".into(),
            Example::Workers => {
                state.resource = "Workers".into();
                state.has_role = false;
                state.serves_metadata_tags = false;
            }
            Example::InstanceRefresh => {
                state.hook_name = "ready";
                state.lifecycle_state = Some("InService".into());
                state.serves_metadata_tags = false;
            }
            Example::EtcdRolling | Example::EtcdRefresh | Example::EtcdRollingOf020 => {
                state.resource = "Members".into();
                state.tags[1].1 = "Members".into();
                state.hook_name = "ready";
                state.lifecycle_state = Some("InService".into());
                state.serves_metadata_tags = false;
            }
        }
        drop(state);
        aws
    }

    /// The shipped text. Only the URL, the hash, CloudFormation's substitutions and the package manager differ.
    pub fn user_data(self, aws: &Aws, package: &Package) -> String {
        self.user_data_with(aws, package, &[])
    }

    /// The same with these `values` for parameters and attributes.
    pub fn user_data_with(self, aws: &Aws, package: &Package, values: &[(&str, &str)]) -> String {
        let text = self.text();
        let block = |language: &str| {
            let (_, rest) = text.split_once(&format!("```{language}\n")).unwrap();
            rest.split_once("```").unwrap().0.to_owned()
        };
        let launch_script = |template: &Yaml, data: &Yaml| {
            launch_script(template, data, &aws.state().stack, package, values)
        };
        let with_binary = |text: &str| {
            let url = text
                .split_whitespace()
                .find(|word| word.starts_with("https://example.com/"));
            replace(
                &replace(text, url.unwrap(), &package.binary_url),
                "SHA256",
                &package.binary_sha256,
            )
        };
        let script = match self {
            Example::Readme => with_binary(&block("sh")),
            Example::Ubuntu | Example::AmazonLinux => with_binary(&text),
            Example::CfnInit => launch_script(
                &Yaml::Null,
                &YamlLoader::load_from_str(&block("yaml")).unwrap()[0],
            ),
            _ => {
                let template = self.yaml();
                launch_script(
                    &template,
                    &template["Resources"]["Template"]["Properties"]["LaunchTemplateData"],
                )
            }
        };
        script.replace("dnf install", "apt-get install")
    }
}

#[track_caller]
fn replace(text: &str, from: &str, to: &str) -> String {
    assert!(text.contains(from), "the example no longer has `{from}`");
    text.replace(from, to)
}

/// The user data in `data`, after `!Sub`. A parameter without a value takes its default.
fn launch_script(
    template: &Yaml,
    data: &Yaml,
    stack: &str,
    package: &Package,
    values: &[(&str, &str)],
) -> String {
    let stack_id = format!("arn:aws:cloudformation:eu-west-1:123456789012:stack/{stack}/1");
    let usual = [
        ("PackageUrl", &*package.url),
        ("PackageSha256", &package.sha256),
        ("BinaryUrl", &package.binary_url),
        ("BinarySha256", &package.binary_sha256),
        ("AWS::Region", "eu-west-1"),
        ("Bucket", crate::s3::BUCKET),
        ("AWS::StackName", stack),
        ("AWS::StackId", &stack_id),
    ];
    let sub = &data["UserData"]["Fn::Base64"];
    let scope = Scope {
        template,
        variables: &sub[1],
        values: &[values, &usual].concat(),
    };
    scope.substitute(sub.as_str().or(sub[0].as_str()).unwrap())
}

/// Evaluates the few functions that the examples use. Their tags are lost, so it goes by their shapes.
struct Scope<'a> {
    template: &'a Yaml,
    /// Those of the `!Sub`, each an `!If`.
    variables: &'a Yaml,
    values: &'a [(&'a str, &'a str)],
}

impl Scope<'_> {
    fn substitute(&self, text: &str) -> String {
        let mut pieces = text.split("${");
        let mut result = pieces.next().unwrap().to_owned();
        for piece in pieces {
            let (name, rest) = piece.split_once('}').unwrap();
            result += &match name.strip_prefix('!') {
                Some(literal) => format!("${{{literal}}}"),
                None => (self.value(name)).unwrap_or_else(|| panic!("no value for ${{{name}}}")),
            };
            result += rest;
        }
        result
    }

    fn value(&self, name: &str) -> Option<String> {
        if let Some([condition, if_true, if_false]) =
            self.variables[name].as_vec().map(Vec::as_slice)
        {
            let holds = self.holds(&self.template["Conditions"][condition.as_str()?]);
            let text = if holds { if_true } else { if_false }.as_str()?;
            return self.value(text).or_else(|| Some(self.substitute(text)));
        }
        let default = &self.template["Parameters"][name]["Default"];
        let given = self.values.iter().find(|(known, _)| *known == name);
        (given
            .map(|(_, value)| *value)
            .or(default.as_str())
            .map(String::from))
        .or(default.as_i64().map(|number| number.to_string()))
    }

    /// `!Not [CONDITION]`, or `!Equals [!Ref NAME, TEXT]`.
    fn holds(&self, condition: &Yaml) -> bool {
        match &condition.as_vec().unwrap()[..] {
            [negated] => !self.holds(negated),
            [name, text] => self.value(name.as_str().unwrap()).as_deref() == text.as_str(),
            _ => panic!("an unknown kind of condition"),
        }
    }
}
