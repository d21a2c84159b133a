//! Commands, flags, configuration keys and the names of units and `make` targets.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::Value;
use testbed::aws::{HEAT_TOKEN, TARGET_GROUP, USER_KEY, USER_SECRET};
use testbed::{Aws, Pki, output, repository};

/// Each flag of 0.1.0 for a command.
fn flags_of(command: &str) -> Vec<String> {
    let text = include_str!("../../cases/0.1.0/flags.json");
    let mut all: BTreeMap<String, Vec<String>> = serde_json::from_str(text).unwrap();
    all.remove(command).unwrap()
}

/// The flag with a valid value, and with the flags that it cannot do without.
fn in_use(flag: &str, aws: &Aws, pki: &Pki) -> String {
    let (ca, (cert, key), url) = (pki.ca(), pki.issue("client"), aws.url());
    let token = aws.disk.write("token", HEAT_TOKEN);
    let value = match flag {
        "--config" => "/dev/null".into(),
        "--format" => "json".into(),
        "--output" | "--state-dir" => aws.disk.path(&flag[2..]),
        "--unit" | "--ignore-unit" => "app".into(),
        "--http" | "--http-proxy" => url.clone(),
        "--tcp" => aws.server.address.to_string(),
        "--file" => "/".into(),
        "--command" => "true".into(),
        "--target-group" => TARGET_GROUP.into(),
        "--exit-code" | "--timeout" | "--stable-for" => "0".into(),
        "--command-timeout" | "--http-timeout" | "--fail-after" | "--delivery-timeout" => {
            "PT1M".into()
        }
        "--advisory" => "'tcp:*' --tcp 127.0.0.1:1".into(),
        "--http-status" => "200-399,401".into(),
        "--http-body-contains" | "--failure-tag" | "--etcd-member" | "--id" => "word".into(),
        "--http-header" => "'X-Probe: yes'".into(),
        "--http-cacert" | "--etcd-cacert" => ca,
        "--http-cert" | "--etcd-cert" => format!("{cert} {}-key {key}", &flag[..6]),
        "--http-key" | "--etcd-key" => format!("{key} {}-cert {cert}", &flag[..6]),
        "--etcd" => "http://127.0.0.1:1".into(),
        "--etcd-require" => "all".into(),
        "--etcd-size" => "3".into(),
        "--etcd-bootstrap" => "--etcd-size 3".into(),
        "--etcd-user" => format!("probe --etcd-password-file {token}"),
        "--etcd-password-file" => format!("{token} --etcd-user probe"),
        "--action" => "remove".into(),
        "--stack" => "prod".into(),
        "--resource" => "Nodes".into(),
        "--region" => "eu-west-1".into(),
        "--auth" => "instance".into(),
        "--wait-handle" => format!("'{}'", aws.handle_url()),
        "--handle-cacert" => format!("{ca} --wait-handle '{}'", aws.handle_url()),
        "--heat-url" => format!("{url}/heat/1"),
        "--heat-token-file" => format!("{token} --heat-url {url}/heat/1"),
        "--lifecycle-hook" => "launch".into(),
        "--etcd-server-name"
        | "--http-server-name"
        | "--kube-node-name"
        | "--kube-startup-taints"
        | "--reason"
        | "--drain"
        | "--on-return"
        | "--profile" => "word".into(),
        "--kubeconfig" | "--lock-key" | "--data-dir" | "--env-file" => "/nonexistent".into(),
        "--kube-timeout" | "--drain-timeout" => "PT1M".into(),
        "--heat-style" => format!("native --heat-url {url}/heat/1"),
        "--on-timeout" => "continue".into(),
        "--peer-url" => "http://127.0.0.1:2380".into(),
        _ => String::new(),
    };
    let check = match flag {
        _ if flag.starts_with("--http-") => format!("--http {url}"),
        _ if flag.starts_with("--etcd-") => "--etcd http://127.0.0.1:1".into(),
        "--command-timeout" => "--command true".into(),
        _ => String::new(),
    };
    format!("{flag} {value} {check}")
}

#[test]
fn each_flag_of_the_checking_commands_is_accepted() {
    let pki = Pki::new();
    for command in ["run", "check", "gate", "doctor", "config"] {
        for flag in flags_of(command) {
            let aws = Aws::start();
            let mut line = format!("{command} --config /dev/null --timeout 0 --stable-for 0");
            line += match command {
                "gate" => " --etcd http://127.0.0.1:1",
                _ => " --file /",
            };
            if command == "run" {
                line += &format!(" --state-dir {}", aws.disk.path("state"));
            }
            let ran = aws
                .agent()
                .run(&format!("{line} {}", in_use(&flag, &aws, &pki)));
            // There is no bus and no etcd, so any verdict will do. 2 is a refusal of the flags.
            assert!(matches!(ran.code, 0 | 1 | 3), "{ran}");
        }
    }
}

/// A flag and its value are read before the configuration, so the error tells which was refused.
#[test]
fn each_flag_that_0_2_0_added_is_accepted() {
    let text = include_str!("../../cases/0.2.0/flags.json");
    let (aws, pki) = (Aws::start(), Pki::new());
    let template = repository().join("packaging/cloudformation/workers.yaml");
    for (command, flags) in serde_json::from_str::<BTreeMap<String, Vec<String>>>(text).unwrap() {
        for flag in flags {
            let words = match (command.as_str(), flag.as_str()) {
                (_, "--template" | "--parameter") => format!(
                    "--template '{}' --parameter TimeoutMinutes=30",
                    template.display()
                ),
                ("lock", "--command-timeout") => format!("{flag} 1m"),
                _ => in_use(&flag, &aws, &pki),
            };
            let (last, error) = match command.as_str() {
                "explain" => ("--stack prod --profile absent", "absent"),
                _ => ("--config /absent.toml", "/absent.toml"),
            };
            aws.agent()
                .run(&format!("{command} {words} {last}"))
                .exits(2)
                .says(error)
                .never_says("unexpected argument");
        }
    }
}

#[test]
fn each_flag_of_signal_and_signal_resource_still_sends() {
    let pki = Pki::new();
    let resource = "--stack-name prod --logical-resource-id Nodes --unique-id i-1 --status SUCCESS";
    for command in ["signal", "signal-resource"] {
        for flag in flags_of(command) {
            let aws = Aws::start();
            let keys = format!("AWSAccessKeyId={USER_KEY}\nAWSSecretKey={USER_SECRET}\n");
            let profile =
                format!("[p]\naws_access_key_id={USER_KEY}\naws_secret_access_key={USER_SECRET}\n");
            aws.disk.write(".aws/credentials", profile);
            let value = match flag.as_str() {
                "-s" | "--success" => "true".into(),
                "-e" | "--exit-code" => "0".into(),
                "-i" | "--id" | "--unique-id" | "-r" | "--reason" | "-d" | "--data" => {
                    "word".into()
                }
                "--stack" | "--stack-name" => "prod".into(),
                "--resource" | "--logical-resource-id" => "Nodes".into(),
                "--status" => "SUCCESS".into(),
                "--region" => "eu-west-1".into(),
                "--url" | "--endpoint-url" | "--http-proxy" | "--https-proxy" => aws.url(),
                "-f" | "--credential-file" => aws.disk.write_with_mode("keys", keys, 0o600),
                "--role" => "r".into(),
                "--access-key" => format!("{USER_KEY} --secret-key {USER_SECRET}"),
                "--secret-key" => format!("{USER_SECRET} --access-key {USER_KEY}"),
                "--profile" => "p".into(),
                "--ca-bundle" => pki.ca(),
                _ => String::new(),
            };
            let (target, effects) = match flag.as_str() {
                "-h" | "--help" | "--version" => (String::new(), vec![]),
                "-r" | "--reason" | "-d" | "--data" => {
                    (format!("'{}'", aws.handle_url()), vec!["handle SUCCESS"])
                }
                _ if command == "signal" => (
                    "--stack prod --resource Nodes --region eu-west-1".into(),
                    vec!["stack SUCCESS"],
                ),
                _ => (resource.into(), vec!["stack SUCCESS"]),
            };
            let agent = aws.agent().env("HOME", aws.disk.path(""));
            let ran = agent
                .run(&format!("{command} {target} {flag} {value}"))
                .exits(0);
            assert_eq!(aws.effects(), effects, "{ran}");
        }
    }
}

/// Each line of a listing, without its source, and with the table that it is in.
fn settings(listing: &str) -> Vec<(&str, &str)> {
    let mut table = "";
    let lines = listing.lines().map(|line| {
        if line.starts_with('[') {
            table = line;
        }
        (table, line.split(" # ").next().unwrap().trim())
    });
    lines.collect()
}

#[test]
fn each_configuration_key_is_read_as_it_was() {
    for release in ["0.1.0", "0.2.0"] {
        let cases = repository().join("tests/cases").join(release);
        let line = format!(
            "config --config '{}'",
            cases.join("every-key.toml").display()
        );
        let ran = Aws::start().agent().run(&line).exits(0);
        let listing = std::fs::read_to_string(cases.join("every-key.listing")).unwrap();
        let (then, now) = (settings(&listing), settings(&ran.stdout));
        assert!(then.len() > 60);
        for setting in then {
            assert!(
                setting.1.is_empty() || now.contains(&setting),
                "{setting:?} is missing: {ran}"
            );
        }
    }
}

#[test]
fn the_units_and_the_make_targets_keep_their_names() {
    let names: Value = serde_json::from_str(include_str!("../../cases/0.1.0/names.json")).unwrap();
    let list = |kind: &str| serde_json::from_value::<Vec<String>>(names[kind].clone()).unwrap();
    let added: Value = serde_json::from_str(include_str!("../../cases/0.2.0/names.json")).unwrap();
    let added: Vec<String> = serde_json::from_value(added["units"].clone()).unwrap();
    for unit in list("units").into_iter().chain(added) {
        assert!(repository().join("units").join(&unit).is_file(), "{unit}");
    }
    for target in list("make") {
        // Even a dry run calls a recursive make, but that is a dry run too.
        let mut make = Command::new("make");
        let plan = output(
            make.args(["--dry-run", "--always-make", &target])
                .current_dir(repository()),
        );
        assert!(
            plan.contains("scripts/"),
            "make {target} does nothing: {plan}"
        );
    }
}
