//! The plan that `run` would have on an instance: the image's configuration, and over it the files
//! that the user data writes. They go through the real loader.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base::Grade;
use host::drop_ins::DIRECTORIES;
use template::boot::Files;
use template::resources::Resources;
use template::text::{Text, Unknown};

use super::findings::Findings;
use super::rules::Rule;
use crate::config::{self, ConfigError, File, Plan, Purpose, Settings, Source};

/// Takes the place of a value that is not known, so that the rest can be parsed.
pub const PLACEHOLDER: &str = "unknown-value";

/// What `doctor`'s own flags and `--config` say of the image.
#[derive(Clone, Default)]
pub(crate) struct Image {
    pub flags: Arc<Settings>,
    pub files: Vec<File>,
    /// Whether any of them is given. That means that cfn-ready is in use.
    pub is_described: bool,
}

impl Image {
    /// Why the flags and files do not load by themselves.
    pub fn errors(&self) -> Vec<ConfigError> {
        config::merge(&variable, &self.files, &self.flags).1
    }
}

/// The instance may have the password in its environment, so it is never taken for missing.
fn variable(name: &str) -> Option<String> {
    (name == "ETCDCTL_PASSWORD").then(|| PLACEHOLDER.into())
}

/// A plan, and the keys whose values in it are only placeholders or defaults.
#[derive(Clone)]
pub struct Agent {
    pub plan: Plan,
    unknown_keys: Vec<(String, Unknown)>,
}

impl Agent {
    /// The agent of an instance on which `doctor` runs.
    pub fn running(plan: &Plan) -> Agent {
        Agent {
            plan: plan.clone(),
            unknown_keys: Vec::new(),
        }
    }

    pub fn has_no_check(&self) -> bool {
        !self.plan.decides() && self.unknown(&["units"]).is_none()
    }

    /// Why the value of one of these keys is not known, if that is so.
    pub fn unknown(&self, keys: &[&str]) -> Option<&Unknown> {
        let found = self
            .unknown_keys
            .iter()
            .find(|(key, _)| key.is_empty() || keys.contains(&key.as_str()));
        found.map(|(_, unknown)| unknown)
    }
}

/// The files that the user data writes where `run` would read them, in the order of their rank.
pub fn written_files<'a>(files: &'a Files, given: &[PathBuf]) -> Vec<(&'a str, &'a Text)> {
    let is_read = |path: &Path| {
        let is_in = |directory: &Path| {
            path.parent() == Some(directory) && path.extension().is_some_and(|end| end == "toml")
        };
        if !given.is_empty() {
            return given
                .iter()
                .any(|given| given == path || is_in(given) || is_in(&given.join("config.d")));
        }
        let mut directories = DIRECTORIES.map(Path::new).into_iter();
        directories.any(|directory| {
            path == directory.join("config.toml") || is_in(&directory.join("config.d"))
        })
    };
    let mut files: Vec<_> = (files.iter().map(|(path, text)| (path.as_str(), &**text))).collect();
    files.retain(|(path, _)| is_read(Path::new(path)));
    files.sort_by_key(|(path, _)| (path.contains("/config.d/"), Path::new(*path).file_name()));
    files
}

/// Loads what `run` would, with these `flags`. `line` is where it is started.
pub fn load(
    written: &[(&str, &Text)],
    image: &Image,
    flags: &Settings,
    resources: &Resources,
    line: usize,
    findings: &mut Findings,
) -> Option<Agent> {
    let mut unknown_keys = Vec::new();
    let mut files = image.files.clone();
    for (path, text) in written {
        for text in text.lines() {
            let content = text.as_str();
            let source = text.unknowns().find(|it| resources.stand_in(it).is_none());
            let Some(source) = source.filter(|_| !content.trim_start().starts_with('#')) else {
                continue;
            };
            let unknown = source.clone().at(text.line(0));
            // A line that is unknown as a whole may set any key.
            let key = content.split_once('=').map_or("", |(key, _)| key.trim());
            // The store is often a bucket of the same stack, and a certificate's name that of its
            // load balancer. No signal depends on either.
            if ["store", "names"].contains(&key) {
                continue;
            }
            findings.not_checked(Rule::CONFIG, &format!("a value in {path}"), &unknown);
            let is_item = content.contains(['"', '\'']) && key.is_empty();
            unknown_keys.extend(
                (!is_item).then(|| (key.rsplit('.').next().unwrap_or(key).to_owned(), unknown)),
            );
        }
        files.push(loadable(path, text, resources));
    }
    let errors = match plan(&files, flags) {
        Ok(plan) => return Some(Agent { plan, unknown_keys }),
        Err(errors) => errors,
    };
    for error in errors {
        let (place, is_written) = match &error.place {
            Source::File { path, line: index } => {
                let text = written
                    .iter()
                    .find(|(known, _)| Path::new(known) == &**path);
                (
                    text.map(|(_, text)| text.line(index.unwrap_or(1).saturating_sub(1))),
                    text.is_some(),
                )
            }
            _ => (None, false),
        };
        // Settings that contradict each other may do so only for want of a value that is unknown.
        let is_certain = unknown_keys.is_empty()
            || (is_written && !config::merge(&variable, &files, flags).1.is_empty());
        let grade = if is_certain {
            Grade::Fault
        } else {
            Grade::NotChecked
        };
        findings.add(
            place.unwrap_or(line),
            Rule::CONFIG.finding(grade, format!("the configuration does not load: {error}")),
        );
    }
    None
}

/// A written file with placeholders for its unknown values, and without the lines on which a
/// placeholder will not do.
fn loadable(path: &str, text: &Text, resources: &Resources) -> File {
    let filled = |line: Text| {
        let filled = line.fill(|it| resources.stand_in(it).unwrap_or(PLACEHOLDER.into()));
        let is_unknown = line.unknowns().any(|it| resources.stand_in(it).is_none());
        (filled.trim_end_matches('\n').to_owned(), is_unknown)
    };
    let mut lines: Vec<_> = text.lines().map(filled).collect();
    // Each round gets past at least one line, and a syntax error hides those after it.
    for _ in 0..20 {
        let file = as_file(path, &lines);
        let (_, errors) =
            config::merge(&variable, std::slice::from_ref(&file), &Settings::default());
        let mut is_changed = false;
        for error in errors {
            if let Source::File {
                line: Some(number), ..
            } = error.place
                && let Some(line) = lines
                    .get_mut(number.saturating_sub(1))
                    .filter(|(_, is_unknown)| *is_unknown)
            {
                (*line, is_changed) = ((String::new(), false), true);
            }
        }
        if !is_changed {
            return file;
        }
    }
    lines.retain(|(_, is_unknown)| !is_unknown);
    as_file(path, &lines)
}

fn as_file(path: &str, lines: &[(String, bool)]) -> File {
    let text = lines.iter().flat_map(|(line, _)| [line, "\n"]).collect();
    File {
        path: Path::new(path).into(),
        text: Ok(text),
    }
}

fn plan(files: &[File], flags: &Settings) -> Result<Plan, Vec<ConfigError>> {
    let build = |files: &[File]| match config::merge(&variable, files, flags) {
        (settings, errors) if errors.is_empty() => {
            Plan::new(&settings, Purpose::Run).map_err(|error| vec![error])
        }
        (_, errors) => Err(errors),
    };
    build(files).or_else(|errors| {
        // `--etcd-size` alone says that the image runs a member. Its address does not matter here.
        if !errors
            .iter()
            .any(|error| error.place == Source::Flag("etcd-size"))
        {
            return Err(errors);
        }
        let member = File {
            path: Path::new("--etcd-size").into(),
            text: Ok("[etcd]\nendpoints = 'http://127.0.0.1:2379'".into()),
        };
        build(&[&[member], files].concat())
    })
}
