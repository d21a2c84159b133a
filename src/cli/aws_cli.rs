//! The command line of `aws cloudformation signal-resource`.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command};

use super::Stop;

const AFTER_FLAGS: &str = "\
It sends the signal at once. It makes no check, and reads no configuration.

Exit codes are those of version 1 of the aws CLI: 0 sent, 2 bad options, 255 not sent.

Examples:
  # Signal SUCCESS for one instance of the group Web.
  cfn-ready signal-resource --stack-name prod --logical-resource-id Web \\
    --unique-id i-0123456789abcdef0 --status SUCCESS";

pub struct SignalResourceOptions {
    pub stack: String,
    pub resource: String,
    pub id: String,
    pub status: String,
    pub region: Option<String>,
    pub endpoint: Option<String>,
    pub profile: Option<String>,
    pub ca_bundle: Option<PathBuf>,
    pub insecure: bool,
    pub debug: bool,
}

pub(super) fn command() -> Command {
    let value = |name, shape, help| Arg::new(name).long(name).value_name(shape).help(help);
    let switch = |name, help| {
        Arg::new(name)
            .long(name)
            .action(ArgAction::SetTrue)
            .help(help)
    };
    // Scripts pass these to every call. The call prints nothing, and has time limits of its own.
    let unused_values = [
        "output",
        "query",
        "color",
        "cli-read-timeout",
        "cli-connect-timeout",
        "cli-binary-format",
    ];
    let unused_switches = ["no-cli-pager", "no-paginate", "no-cli-auto-prompt"];
    Command::new("signal-resource")
        .about("Send a signal; takes the options of `aws cloudformation signal-resource`")
        .after_help(AFTER_FLAGS)
        .infer_long_args(true)
        .args_override_self(true)
        .args([
            value("stack-name", "NAME|ARN", "The stack").required(true),
            value(
                "logical-resource-id",
                "ID",
                "The resource's logical id in the template",
            )
            .required(true),
            value(
                "unique-id",
                "ID",
                "The signal's id; for an Auto Scaling group, the instance id",
            )
            .required(true),
            value("status", "SUCCESS|FAILURE", "What to signal").required(true),
            value(
                "region",
                "REGION",
                "The AWS region [from $AWS_REGION, the profile or the instance]",
            ),
            value("endpoint-url", "URL", "CloudFormation's endpoint"),
            value("profile", "NAME", "The AWS profile"),
            value("ca-bundle", "FILE", "The CAs to trust [$AWS_CA_BUNDLE]"),
            switch("no-verify-ssl", "Do not verify the endpoint's certificate"),
            switch("debug", "Log each request"),
        ])
        .args(unused_values.map(|name| value(name, "VALUE", "").hide(true)))
        .args(unused_switches.map(|name| switch(name, "").hide(true)))
}

pub(super) fn options(matches: &ArgMatches) -> Result<SignalResourceOptions, Stop> {
    let given = |name| matches.get_one::<String>(name).cloned();
    let required = |name| given(name).ok_or_else(|| Stop::usage(format!("--{name} is required")));
    let optional = |name| given(name).filter(|value| !value.is_empty());
    Ok(SignalResourceOptions {
        stack: required("stack-name")?,
        resource: required("logical-resource-id")?,
        id: required("unique-id")?,
        status: required("status")?,
        region: optional("region"),
        endpoint: optional("endpoint-url"),
        profile: optional("profile"),
        ca_bundle: optional("ca-bundle").map(PathBuf::from),
        insecure: matches.get_flag("no-verify-ssl"),
        debug: matches.get_flag("debug"),
    })
}
