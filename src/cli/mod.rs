//! Syntax only: the native command line, cfn-signal's, and the aws CLI's.

pub(crate) mod aws_cli;
pub mod cfn_signal;
pub(crate) mod explain;
mod help;
pub mod native;
pub(crate) mod template;

use std::ffi::OsString;
use std::path::Path;

use base::text::printable;
use clap::error::ContextKind;

pub const VERSION: &str = concat!("cfn-ready ", env!("CARGO_PKG_VERSION"));

/// A command line that is answered without doing anything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    /// Help or the version.
    Info(String),
    Usage(UsageError),
}

/// What is wrong with a command line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct UsageError {
    /// The cause alone, on one line.
    pub cause: String,
    /// The cause with the usage and the hints that go with it.
    pub message: String,
}

impl Stop {
    fn usage(cause: impl Into<String>) -> Stop {
        let cause = cause.into();
        Stop::Usage(UsageError {
            message: format!("error: {cause}"),
            cause,
        })
    }
}

impl From<clap::Error> for Stop {
    fn from(error: clap::Error) -> Stop {
        if !error.use_stderr() {
            return Stop::Info(error.to_string());
        }
        let kind = error.kind().as_str().unwrap_or("no command was given");
        let offenders = [
            ContextKind::InvalidSubcommand,
            ContextKind::InvalidArg,
            ContextKind::InvalidValue,
        ];
        let offenders = offenders.into_iter().filter_map(|kind| error.get(kind));
        let mut parts = vec![kind.to_owned()];
        parts.extend(
            offenders
                .map(ToString::to_string)
                .filter(|word| !word.is_empty()),
        );
        Stop::Usage(UsageError {
            cause: parts.join(": "),
            message: error.to_string(),
        })
    }
}

pub enum Invocation {
    Native(native::CommandLine),
    Explain(explain::ExplainOptions),
    CfnSignal(cfn_signal::CfnSignalOptions),
    SignalResource(aws_cli::SignalResourceOptions),
}

/// Reads a command line, in the syntax that the program's name or its first word selects.
pub fn parse(arguments: &[OsString]) -> Result<Invocation, Stop> {
    let words: Vec<String> = arguments
        .iter()
        .map(|argument| argument.to_string_lossy().into_owned())
        .collect();
    let (program, rest) = words
        .split_first()
        .map_or(("", &[][..]), |(program, rest)| (program.as_str(), rest));
    let parsed = match rest.split_first() {
        _ if Path::new(program)
            .file_name()
            .is_some_and(|name| name == "cfn-signal") =>
        {
            cfn_signal::parse(rest).map(Invocation::CfnSignal)
        }
        Some((command, rest)) if command == "signal" => {
            cfn_signal::parse(rest).map(Invocation::CfnSignal)
        }
        Some((help, [command])) if help == "help" && command == "signal" => {
            Err(Stop::Info(cfn_signal::HELP.into()))
        }
        _ => parse_with_clap(arguments),
    };
    parsed.map_err(|stop| match stop {
        Stop::Usage(error) => Stop::Usage(UsageError {
            cause: without_secrets(error.cause, rest),
            message: without_secrets(error.message, rest),
        }),
        info => info,
    })
}

fn parse_with_clap(arguments: &[OsString]) -> Result<Invocation, Stop> {
    let matches = native::matches(arguments)?;
    let (name, matches) = matches
        .subcommand()
        .ok_or_else(|| Stop::usage("no command"))?;
    match native::Verb::named(name) {
        Some(verb) => native::request(verb, matches).map(Invocation::Native),
        None if name == explain::NAME => Ok(Invocation::Explain(explain::options(matches))),
        None => aws_cli::options(matches).map(Invocation::SignalResource),
    }
}

/// A parser's message quotes the word that it stumbled on, which may be a presigned URL or hold a line break.
fn without_secrets(mut message: String, words: &[String]) -> String {
    for word in words {
        let value = match word.split_once('=') {
            Some((_, value)) if word.starts_with("--") => value,
            _ => word.as_str(),
        };
        let is_packed_url = value.starts_with("aHR0c") && value.len() > 16;
        let secret = if is_packed_url {
            Some(value)
        } else {
            value.split_once('?').map(|(_, query)| query)
        };
        if let Some(secret) = secret.filter(|secret| secret.len() > 3) {
            message = message.replace(secret, "[redacted]");
        }
        if value.len() > 1 && printable(value) != value {
            message = message.replace(value, &printable(value));
        }
    }
    message
        .trim_end()
        .lines()
        .map(printable)
        .collect::<Vec<_>>()
        .join("\n")
}
