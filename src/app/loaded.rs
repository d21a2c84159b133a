//! The configuration as it is on disk at one moment.

use std::io;
use std::path::{Path, PathBuf};

use aws::{Aws, AwsSettings};
use host::drop_ins::Search;
use host::files::read_text;
use host::{blocking, describe, variable};

use super::interrupt::{INTERRUPTED, Interrupt};
use super::{console, exit};
use crate::cli::native::CommandLine;
use crate::config::{self, ConfigError, File, Plan, Settings, Source};

/// The texts of the files. Only [`Loaded::read`] touches the file system, so only it can hang.
#[derive(Clone, PartialEq, Eq)]
pub struct Loaded {
    pub files: Vec<File>,
    pub warnings: Vec<String>,
    /// The first path of `--config` that does not exist.
    missing: Option<PathBuf>,
}

impl Loaded {
    /// Reads the files. A pipe can be read only once, so its text is taken from the `earlier`
    /// reading.
    pub fn read(command_line: &CommandLine, earlier: Option<&Loaded>) -> Loaded {
        let search = if command_line.config.is_empty() {
            Search::standard()
        } else {
            Search::given(&command_line.config)
        };
        let read = |path: &Path| {
            let is_pipe = path.metadata().is_ok_and(|metadata| !metadata.is_file());
            let known = earlier
                .iter()
                .flat_map(|earlier| &earlier.files)
                .find(|file| is_pipe && *file.path == *path);
            let fresh = || {
                read_text(path, File::LIMIT)
                    .map_err(|error| format!("cannot read it: {}", describe(&error)))
            };
            File {
                path: path.into(),
                text: known.map_or_else(fresh, |file| file.text.clone()),
            }
        };
        let unlisted = search.unlisted.iter().map(|(directory, cause)| File {
            path: directory.as_path().into(),
            text: Err(format!("cannot list it: {cause}")),
        });
        let stray = |path: &PathBuf| {
            format!(
                "{} is ignored: a drop-in's name ends in .toml",
                path.display()
            )
        };
        let is_missing = |path: &&PathBuf| matches!(path.try_exists(), Ok(false));
        Loaded {
            missing: command_line.config.iter().find(is_missing).cloned(),
            files: search
                .files
                .iter()
                .map(|path| read(path))
                .chain(unlisted)
                .collect(),
            warnings: search.strays.iter().map(stray).collect(),
        }
    }

    /// Reads the files on a thread and under a time limit, since they may be on a mount that hangs.
    pub async fn read_in_time(
        command_line: &CommandLine,
        earlier: Option<Loaded>,
    ) -> io::Result<Loaded> {
        let command_line = command_line.clone();
        // The path is only a label, which keeps a second read from starting while one hangs.
        blocking::with_path(Path::new("the configuration"), move |_| {
            Ok(Loaded::read(&command_line, earlier.as_ref()))
        })
        .await
    }

    /// A command's first reading. One that times out counts as a file that does not load.
    pub async fn first(command_line: &CommandLine) -> Loaded {
        let loaded = Loaded::read_in_time(command_line, None).await;
        loaded.unwrap_or_else(|error| Loaded::unreadable(command_line, &describe(&error)))
    }

    fn unreadable(command_line: &CommandLine, cause: &str) -> Loaded {
        let path = command_line
            .config
            .first()
            .map_or(Path::new("/etc/cfn-ready"), |path| path);
        let file = File {
            path: path.into(),
            text: Err(format!("cannot read it: {cause}")),
        };
        Loaded {
            files: vec![file],
            missing: None,
            warnings: Vec::new(),
        }
    }

    /// The merged settings. With errors, they hold only what could be rescued.
    pub fn settings(&self, command_line: &CommandLine) -> (Settings, Vec<ConfigError>) {
        let (settings, errors) = config::merge(&variable, &self.files, &command_line.flags);
        let Some(missing) = &self.missing else {
            return (settings, errors);
        };
        let cause = format!("{} does not exist", missing.display());
        (settings, vec![Source::Flag("config").error(cause)])
    }

    pub fn plan(&self, command_line: &CommandLine) -> Result<Plan, Vec<ConfigError>> {
        match self.settings(command_line) {
            (settings, errors) if errors.is_empty() => {
                Plan::new(&settings, command_line.verb.purpose()).map_err(|error| vec![error])
            }
            (_, errors) => Err(errors),
        }
    }
}

/// How `lock`, `unlock`, `leave`, `join` and `snapshot` begin. Returns the plan and the warnings about the
/// files. The error is the exit code, and its cause has been printed.
pub async fn load_plan(
    command_line: &CommandLine,
    interrupt: &mut Interrupt,
) -> Result<(Plan, Vec<String>), u8> {
    let Some(loaded) = interrupt.or(Loaded::first(command_line)).await else {
        console::error(INTERRUPTED);
        return Err(exit::UNKNOWN);
    };
    match loaded.plan(command_line) {
        Ok(plan) => Ok((plan, loaded.warnings)),
        Err(errors) => Err(exit::with_errors(command_line, &errors)),
    }
}

/// What `run` can do with the configuration.
pub enum RunConfig {
    /// It loads, and a check decides.
    Usable(Plan),
    /// A file does not load. The plan has only what could be rescued, and may have no target.
    Broken { plan: Plan, errors: Vec<String> },
    /// No check decides, or the file at `--config` is missing: it may not be written yet.
    Empty(Vec<String>),
    /// The flags are wrong, or the settings contradict each other.
    Invalid(Vec<String>),
}

pub const NO_CHECKS: &str = "no check is configured that decides, so nothing is sent; give --unit, --system, --etcd or \
                             another check, or write /etc/cfn-ready/config.toml";

impl Loaded {
    pub fn run_config(&self, command_line: &CommandLine) -> RunConfig {
        let errors = match self.plan(command_line) {
            Ok(plan) if plan.decides() => return RunConfig::Usable(plan),
            Ok(_) => return RunConfig::Empty(vec![NO_CHECKS.into()]),
            Err(errors) => errors,
        };
        let messages: Vec<_> = errors.iter().map(ToString::to_string).collect();
        if self.missing.is_some() {
            return RunConfig::Empty(messages);
        }
        if errors.iter().any(|error| error.place.file().is_none()) {
            return RunConfig::Invalid(messages);
        }
        RunConfig::Broken {
            plan: Plan::failing(&self.settings(command_line).0, messages.join("; ")),
            errors: messages,
        }
    }
}

/// The AWS client for a plan's region and id.
pub fn aws_for(plan: &Plan) -> Aws {
    Aws::new(aws_settings(plan))
}

pub fn aws_settings(plan: &Plan) -> AwsSettings {
    AwsSettings {
        region: plan.region.clone(),
        id: plan.id.clone(),
        ..AwsSettings::from_environment()
    }
}
