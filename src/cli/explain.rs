//! The command line of `explain`. It runs anywhere, so it reads no configuration.

use clap::builder::NonEmptyStringValueParser;
use clap::{Arg, ArgAction, ArgMatches, Command};

pub(super) const NAME: &str = "explain";

const AFTER_FLAGS: &str = "\
It finds the last failure in the stack's events, and prints the reason that each
instance gave. For a running deploy, it says what each instance waits for. It
only reads. It needs cloudformation:DescribeStackEvents, and names any other
permission that would tell it more.

Exit codes:
  0  it found a cause, or nothing failed
  2  bad flags
  3  could not tell, or interrupted

Examples:
  # Find out why the stack rolled back.
  cfn-ready explain prod --region eu-west-1";

pub struct ExplainOptions {
    pub stack: String,
    pub region: Option<String>,
    pub profile: Option<String>,
    pub failure_tag: Option<String>,
    pub is_json: bool,
    pub verbose: bool,
}

pub(super) fn command() -> Command {
    let value = |name: &'static str, shape: &'static str| {
        Arg::new(name)
            .long(name)
            .value_name(shape)
            .value_parser(NonEmptyStringValueParser::new())
    };
    Command::new(NAME)
        .about("Say why a stack's deploy failed; runs on any machine")
        .after_help(AFTER_FLAGS)
        .args_override_self(true)
        .args([
            Arg::new("name")
                .value_name("STACK")
                .value_parser(NonEmptyStringValueParser::new())
                .required_unless_present("stack")
                .conflicts_with("stack")
                .help("The stack's name, or its ARN if it has been deleted"),
            value("stack", "NAME|ARN").help("The same as STACK"),
            value("region", "REGION")
                .help("The AWS region [from the ARN, $AWS_REGION or the profile]"),
            value("profile", "NAME").help("The AWS profile [$AWS_PROFILE]"),
            value("failure-tag", "KEY")
                .help("The tag that `run --failure-tag` wrote [any with a reason]"),
            value("format", "FORMAT")
                .value_parser(["text", "json"])
                .hide_possible_values(true)
                .help("The report's format: text or json [text]"),
            Arg::new("verbose")
                .long("verbose")
                .short('v')
                .action(ArgAction::SetTrue)
                .help("Log each request to AWS"),
        ])
}

pub(super) fn options(matches: &ArgMatches) -> ExplainOptions {
    let given = |name| {
        matches
            .get_one::<String>(name)
            .map(|value| value.trim().to_owned())
    };
    ExplainOptions {
        stack: given("name").or(given("stack")).unwrap_or_default(),
        region: given("region"),
        profile: given("profile"),
        failure_tag: given("failure-tag"),
        is_json: given("format").as_deref() == Some("json"),
        verbose: matches.get_flag("verbose"),
    }
}
