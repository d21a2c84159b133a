//! Where a value comes from, and errors that name that place.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// A default value. For an error: no single place is at fault.
    Default,
    Variable(&'static str),
    File {
        path: Arc<Path>,
        line: Option<usize>,
    },
    /// The flag's name, without its dashes.
    Flag(&'static str),
}

impl Source {
    pub fn file(&self) -> Option<&Path> {
        match self {
            Source::File { path, .. } => Some(path),
            _ => None,
        }
    }

    pub(super) fn line(&self) -> Option<usize> {
        match self {
            Source::File { line, .. } => *line,
            _ => None,
        }
    }

    pub(super) fn is_flag(&self) -> bool {
        matches!(self, Source::Flag(_))
    }

    /// An error in what this source gave.
    pub fn error(&self, text: impl Into<String>) -> ConfigError {
        ConfigError {
            place: self.clone(),
            text: text.into(),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Source::Default => f.write_str("default"),
            Source::Variable(name) => write!(f, "${name}"),
            Source::File {
                path,
                line: Some(line),
            } => write!(f, "{}:{line}", path.display()),
            Source::File { path, line: None } => write!(f, "{}", path.display()),
            Source::Flag(name) => write!(f, "--{name}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{text}", .place.prefix())]
pub struct ConfigError {
    pub place: Source,
    pub text: String,
}

impl Source {
    /// What an error about a value from here starts with.
    fn prefix(&self) -> String {
        match self {
            Source::Default => String::new(),
            _ => format!("{self}: "),
        }
    }
}
