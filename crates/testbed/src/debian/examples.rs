//! The user data of the shipped examples, ready to run on Debian.

use yaml_rust2::YamlLoader;

use super::package::Package;
use crate::{Aws, repository};

#[derive(Clone, Copy, Debug)]
pub enum Example {
    Ubuntu,
    Workers,
    InstanceRefresh,
    EtcdRolling,
    EtcdRefresh,
}

impl Example {
    pub fn path(self) -> &'static str {
        match self {
            Example::Ubuntu => "packaging/cloud-init/ubuntu.yaml",
            Example::Workers => "packaging/cloudformation/workers.yaml",
            Example::InstanceRefresh => "packaging/cloudformation/instance-refresh.yaml",
            Example::EtcdRolling => "packaging/cloudformation/etcd-rolling.yaml",
            Example::EtcdRefresh => "packaging/cloudformation/etcd-refresh.yaml",
        }
    }

    /// A mock of the stack or the launch hook that waits for this example's instance.
    pub fn aws(self) -> Aws {
        let aws = Aws::start();
        let mut state = aws.state();
        match self {
            Example::Ubuntu => {}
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
            Example::EtcdRolling | Example::EtcdRefresh => {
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
        let text = std::fs::read_to_string(repository().join(self.path())).unwrap();
        match self {
            Example::Ubuntu => {
                let url = text
                    .split_whitespace()
                    .find(|word| word.starts_with("https://example.com/"))
                    .expect("the example has no placeholder URL");
                let text = replace(&text, url, &package.url);
                replace(&text, &"0".repeat(64), &package.sha256)
            }
            Example::Workers | Example::InstanceRefresh => {
                let script = launch_script(&text, &aws.state().stack, package);
                let script = replace(&script, "rpm -U", "dpkg -i");
                replace(&script, "dnf install", "apt-get install")
            }
            Example::EtcdRolling | Example::EtcdRefresh => {
                launch_script(&text, &aws.state().stack, package)
            }
        }
    }
}

#[track_caller]
fn replace(text: &str, from: &str, to: &str) -> String {
    assert!(text.contains(from), "the example no longer has `{from}`");
    text.replace(from, to)
}

/// The launch template's user data after `!Sub`. Parameters other than the package's and the
/// store's take their defaults.
fn launch_script(template: &str, stack: &str, package: &Package) -> String {
    let template = &YamlLoader::load_from_str(template).unwrap()[0];
    let data = &template["Resources"]["Template"]["Properties"]["LaunchTemplateData"];
    let sub = &data["UserData"]["Fn::Base64"];
    let mut pieces = sub.as_str().or(sub[0].as_str()).unwrap().split("${");
    let mut script = pieces.next().unwrap().to_owned();
    for piece in pieces {
        let (name, rest) = piece.split_once('}').unwrap();
        let default = &template["Parameters"][name]["Default"];
        script += &match name {
            "PackageUrl" => package.url.clone(),
            "PackageSha256" => package.sha256.clone(),
            "StoreUrl" => format!("s3://{}/etcd", crate::s3::BUCKET),
            "AWS::StackName" => stack.into(),
            "AWS::StackId" => {
                format!("arn:aws:cloudformation:eu-west-1:123456789012:stack/{stack}/1")
            }
            _ if name.starts_with('!') => format!("${{{}}}", &name[1..]),
            _ => (default.as_str().map(String::from))
                .or(default.as_i64().map(|number| number.to_string()))
                .unwrap_or_else(|| panic!("no value for ${{{name}}}")),
        };
        script += rest;
    }
    script
}
