//! What a command line in user data means. The real parsers say so.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use base::Status;

use crate::cli::native::Verb;
use crate::cli::{self, Invocation, Stop, UsageError};
use crate::config::Settings;

/// A line of `cfn-signal` or of `signal-resource`.
pub struct SignalLine {
    pub stack: Option<String>,
    pub resource: Option<String>,
    pub handle: Option<String>,
    pub id: Option<String>,
    pub region: Option<String>,
    /// Whether it goes to us-east-1 unless it is given a region.
    pub needs_region: bool,
    pub is_failure: bool,
}

pub enum Meaning {
    Signal(SignalLine),
    Run {
        flags: Arc<Settings>,
        config: Vec<PathBuf>,
    },
    /// `cfn-ready enable`, with the flags that it saves.
    Enable(Arc<Settings>),
    /// A command that signals nothing.
    Other,
}

/// Parses a command line from user data, exactly as the binary would if it were run with it.
pub fn read_call(words: &[String]) -> Result<Meaning, UsageError> {
    let arguments: Vec<OsString> = words.iter().map(OsString::from).collect();
    Ok(match cli::parse(&arguments) {
        Ok(Invocation::CfnSignal(options)) => Meaning::Signal(SignalLine {
            is_failure: options.status() == Status::Failure,
            needs_region: options.resource.is_some() && options.url.is_none(),
            handle: options.handle.map(|handle| handle.expose().into()),
            stack: options.stack,
            resource: options.resource,
            id: options.id,
            region: options.region,
        }),
        Ok(Invocation::SignalResource(options)) => Meaning::Signal(SignalLine {
            is_failure: options.status == Status::Failure.as_str(),
            needs_region: false,
            handle: None,
            stack: Some(options.stack),
            resource: Some(options.resource),
            id: Some(options.id),
            region: options.region,
        }),
        Ok(Invocation::Native(request)) if request.verb == Verb::Run => Meaning::Run {
            flags: request.flags,
            config: request.config,
        },
        Ok(Invocation::Native(request)) if request.verb == Verb::Enable => {
            let usage = |cause: String| UsageError {
                message: cause.clone(),
                cause,
            };
            request.saved_flags(true).map_err(usage)?;
            let flags = request.flags.as_enabled(true);
            Meaning::Enable(flags.map_err(|error| usage(error.to_string()))?.into())
        }
        Ok(_) | Err(Stop::Info(_)) => Meaning::Other,
        Err(Stop::Usage(error)) => return Err(error),
    })
}
