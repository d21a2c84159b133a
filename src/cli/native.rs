//! cfn-ready's own command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use base::Format;
use clap::builder::PossibleValuesParser;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use super::help::{self, Help};
use super::template::{self, TemplateRequest};
use super::{Stop, aws_cli};
use crate::config::{FlagSet, KeyFlag, Purpose, SavedFlags, Settings};

/// A command that reads the configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Run,
    Enable,
    Check,
    Gate,
    Lock,
    Unlock,
    Leave,
    Join,
    Snapshot,
    Recover,
    Certificate,
    Doctor,
    Config,
}

impl Verb {
    pub(super) fn named(name: &str) -> Option<Verb> {
        let found = VERBS.iter().find(|(_, help)| help.name == name);
        found.map(|(verb, _)| *verb)
    }

    /// Whose flags it takes, and whose plan it works on.
    pub fn purpose(self) -> Purpose {
        match self {
            Verb::Check => Purpose::Check,
            Verb::Gate => Purpose::Gate,
            Verb::Lock => Purpose::Lock,
            Verb::Unlock => Purpose::Unlock,
            Verb::Leave => Purpose::Leave,
            Verb::Join => Purpose::Join,
            Verb::Snapshot => Purpose::Snapshot,
            Verb::Recover => Purpose::Recover,
            Verb::Certificate => Purpose::Certificate,
            Verb::Run | Verb::Enable | Verb::Doctor | Verb::Config => Purpose::Run,
        }
    }
}

/// What a native command line asks for.
#[derive(Clone)]
pub struct CommandLine {
    pub verb: Verb,
    /// The flags that stand for configuration keys.
    pub flags: Arc<Settings>,
    /// In place of the standard search, unless empty.
    pub config: Vec<PathBuf>,
    pub format: Format,
    pub output: Option<PathBuf>,
    pub verbose: bool,
    /// The words after `lock --`.
    pub command: Vec<OsString>,
    /// `doctor --template`.
    pub template: Option<TemplateRequest>,
}

impl CommandLine {
    /// The file that `enable` makes of these flags, or why it cannot.
    pub fn saved_flags(&self, is_user_data: bool) -> Result<SavedFlags, String> {
        if !self.config.is_empty() {
            return Err(
                "--config: the unit reads /etc/cfn-ready, so put the file into its config.d".into(),
            );
        }
        let saved = self
            .flags
            .as_enabled(is_user_data)
            .and_then(|flags| flags.saved());
        saved.map_err(|error| error.to_string())
    }
}

const FORMATS: [(&str, Format); 4] = [
    ("text", Format::Text),
    ("json", Format::Json),
    ("nagios", Format::Nagios),
    ("prometheus", Format::Prometheus),
];

const VERBS: [(Verb, &Help); 13] = [
    (Verb::Enable, &help::ENABLE),
    (Verb::Run, &help::RUN),
    (Verb::Check, &help::CHECK),
    (Verb::Gate, &help::GATE),
    (Verb::Lock, &help::LOCK),
    (Verb::Unlock, &help::UNLOCK),
    (Verb::Leave, &help::LEAVE),
    (Verb::Join, &help::JOIN),
    (Verb::Snapshot, &help::SNAPSHOT),
    (Verb::Recover, &help::RECOVER),
    (Verb::Certificate, &help::CERTIFICATE),
    (Verb::Doctor, &help::DOCTOR),
    (Verb::Config, &help::CONFIG),
];

fn argument(flag: &KeyFlag) -> Arg {
    let argument = Arg::new(flag.name)
        .long(flag.name)
        .help(flag.help())
        .help_heading(flag.heading());
    match flag.value_name {
        None => argument.action(ArgAction::SetTrue),
        Some(value_name) => argument
            .value_name(value_name)
            .action(ArgAction::Append)
            .allow_negative_numbers(true),
    }
}

const SCRIPT: &str = "script";

fn script_argument() -> Arg {
    Arg::new(SCRIPT)
        .value_name("COMMAND")
        .value_parser(value_parser!(OsString))
        .num_args(1..)
        .last(true)
        .help("Run this command once, and signal FAILURE if it fails or hangs")
}

/// The flags that are no keys of the configuration.
fn common_arguments(verb: Verb) -> [Arg; 4] {
    let path = |name| {
        Arg::new(name)
            .long(name)
            .value_name("FILE")
            .value_parser(value_parser!(PathBuf))
    };
    let sarif = (verb == Verb::Doctor).then_some(template::SARIF);
    let formats = PossibleValuesParser::new(FORMATS.iter().map(|(name, _)| *name).chain(sarif));
    let format = Arg::new("format")
        .long("format")
        .value_name("FORMAT")
        .value_parser(formats)
        .hide_possible_values(true);
    [
        path("config")
            .action(ArgAction::Append)
            .help("Read this file or directory in place of /etc/cfn-ready"),
        format.help(match sarif {
            Some(_) => "The report's format: text, json, nagios, prometheus or sarif [text]",
            None => "The report's format: text, json, nagios or prometheus [text]",
        }),
        path("output").help("Write the report to this file, atomically"),
        Arg::new("verbose")
            .long("verbose")
            .short('v')
            .action(ArgAction::SetTrue)
            .help("Log each change of state, and each request to AWS"),
    ]
}

const LOCKED_COMMAND: &str = "locked-command";

fn locked_command() -> Arg {
    Arg::new(LOCKED_COMMAND)
        .value_name("COMMAND")
        .value_parser(value_parser!(OsString))
        .num_args(1..)
        .last(true)
        .help("Take the lock, run this, wait until this member is healthy, and unlock")
}

/// The whole command line, from which the help, the man page and the completions are made.
pub fn command() -> Command {
    command_with_flags_of(&|_| true)
}

fn command_with_flags_of(is_wanted: &dyn Fn(&str) -> bool) -> Command {
    let subcommand = |&(verb, help): &(Verb, &Help)| {
        let command = Command::new(help.name).about(help.summary);
        if !is_wanted(help.name) {
            return command;
        }
        let set = FlagSet::of(verb.purpose());
        let has_levels = set.flags.iter().any(|flag| flag.name == "etcd-require");
        command
            .after_help(help.after_flags(&set.defaults, has_levels))
            .args((verb == Verb::Lock).then(locked_command))
            .args(common_arguments(verb))
            .args(
                (verb == Verb::Doctor)
                    .then(template::arguments)
                    .into_iter()
                    .flatten(),
            )
            .args(set.flags.iter().map(|flag| match (verb, flag.name) {
                (Verb::Enable, "dry-run") => {
                    argument(flag).help("Show what would be done, and change nothing")
                }
                (Verb::Enable, "exit-code") => argument(flag).hide(true),
                _ => argument(flag),
            }))
            .args((verb == Verb::Run).then(script_argument))
            .args_override_self(true)
    };
    Command::new("cfn-ready")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .after_help(help::OVERVIEW)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands(VERBS.iter().map(subcommand))
        .subcommand(super::explain::command())
        .subcommand(Command::new("signal").about("Send a signal; takes the options of cfn-signal"))
        .subcommand(aws_cli::command())
}

pub(super) fn matches(arguments: &[OsString]) -> Result<ArgMatches, Stop> {
    // Building every command's flags would take a twentieth of a signal's whole time.
    let command = command_with_flags_of(&|name| arguments.iter().any(|argument| argument == name));
    let matches = command.try_get_matches_from(arguments)?;
    // `-- $UNSET` must not pass for a command that has succeeded.
    let has_no_script = matches
        .subcommand_matches("run")
        .is_some_and(|run| !run.contains_id(SCRIPT));
    if has_no_script && arguments.last().is_some_and(|word| word == "--") {
        return Err(Stop::usage("no command follows `--`"));
    }
    Ok(matches)
}

pub(super) fn request(verb: Verb, matches: &ArgMatches) -> Result<CommandLine, Stop> {
    let given = |flag: &KeyFlag| match flag.value_name {
        None if matches.get_flag(flag.name) => vec!["true".to_owned()],
        None => Vec::new(),
        Some(_) => matches
            .get_many(flag.name)
            .into_iter()
            .flatten()
            .cloned()
            .collect(),
    };
    let set = FlagSet::of(verb.purpose());
    let given_flags = set.flags.iter().filter(|flag| !given(flag).is_empty());
    let template = template::request(matches, given_flags.map(|flag| flag.name))?;
    let as_setting = |flag: &KeyFlag| match flag.name {
        name if template.is_some() && template::OWN_FLAGS.contains(&name) => Vec::new(),
        _ => given(flag),
    };
    let flags = set
        .read(&as_setting)
        .map_err(|error| Stop::usage(error.to_string()))?;
    let script = matches.try_get_many(SCRIPT).ok().flatten();
    let flags = flags.with_script(script.into_iter().flatten().cloned().collect());
    let format = matches
        .get_one::<String>("format")
        .and_then(|name| FORMATS.into_iter().find(|(known, _)| known == name));
    let command = matches.try_get_many(LOCKED_COMMAND).ok().flatten();
    Ok(CommandLine {
        command: command.into_iter().flatten().cloned().collect(),
        verb,
        flags: Arc::new(flags),
        config: matches
            .get_many("config")
            .into_iter()
            .flatten()
            .cloned()
            .collect(),
        format: format.map(|(_, format)| format).unwrap_or_default(),
        output: matches.get_one("output").cloned(),
        verbose: matches.get_flag("verbose"),
        template,
    })
}

/// What can be used of a command line of `enable` that does not parse: each flag that is good.
/// `None` for another command, and where the flag in error may name the signal's target.
pub fn rescue_enable(arguments: &[OsString]) -> Option<CommandLine> {
    let [program, verb, words @ ..] = arguments else {
        return None;
    };
    if verb != "enable" {
        return None;
    }
    let parse = |flags: &[OsString]| {
        let matches = matches(&[&[program.clone(), verb.clone()], flags].concat()).ok()?;
        request(Verb::Enable, matches.subcommand_matches("enable")?).ok()
    };
    let is_flag = |word: &OsString| word.as_encoded_bytes().starts_with(b"--");
    let words = words.split(|word| word == "--").next()?;
    let mut good = Vec::new();
    for group in words
        .chunk_by(|_, next| !is_flag(next))
        .take(MAX_RESCUED_FLAGS)
    {
        // A flag and its value, or else a switch, without any words that follow in error.
        let candidates = [2, 1].into_iter().filter_map(|length| group.get(..length));
        let mut extended = candidates.map(|flag| [&good, flag].concat());
        let name = group.first()?.to_string_lossy();
        match extended.find(|flags| parse(flags).is_some()) {
            Some(flags) => good = flags,
            None if TARGET_FLAGS.iter().any(|flag| name.starts_with(flag)) => return None,
            None => {}
        }
    }
    parse(&good)
}

const MAX_RESCUED_FLAGS: usize = 200;
const TARGET_FLAGS: [&str; 6] = [
    "--stack",
    "--resource",
    "--region",
    "--id",
    "--wait-handle",
    "--heat-url",
];

/// Whether a command line asks for the Nagios format, even if the rest of it is wrong.
pub fn asks_for_nagios(arguments: &[OsString]) -> bool {
    let spaced = arguments
        .windows(2)
        .any(|pair| matches!(pair, [flag, value] if flag == "--format" && value == "nagios"));
    spaced
        || arguments
            .iter()
            .any(|argument| argument == "--format=nagios")
}
