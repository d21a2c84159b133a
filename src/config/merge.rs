//! All sources, laid over each other by rank.

use super::broken_file;
use super::etcd::Etcd;
use super::file::{self, File};
use super::settings::Settings;
use super::source::{ConfigError, Source};

/// In rising rank: defaults, etcdctl's variables, the files in their order, and flags.
///
/// If there are errors, the settings hold only what `broken_file` keeps of each file that has them, and
/// are fit only for `Plan::failing`.
pub fn merge(
    variable: &dyn Fn(&str) -> Option<String>,
    files: &[File],
    flags: &Settings,
) -> (Settings, Vec<ConfigError>) {
    let variables = Settings {
        etcd: Etcd::from_variables(variable),
        ..Settings::default()
    };
    let (mut merged, mut errors) = (Settings::default(), Vec::new());
    let mut rank = 0;
    let mut add = |settings: &Settings| {
        rank += 1;
        merged.overlay(settings, rank);
    };
    add(&variables);
    for file in files {
        add(&settings_of(file, &mut errors));
    }
    add(flags);
    errors.extend(merged.fill_defaults().err());
    (merged, errors)
}

fn settings_of(file: &File, errors: &mut Vec<ConfigError>) -> Settings {
    let text = match &file.text {
        Ok(text) => text,
        Err(cause) => {
            let path = file.path.clone();
            errors.push(Source::File { path, line: None }.error(cause));
            return broken_file::of_unreadable_file();
        }
    };
    let mut parsed = file::parse(&file.path, text, 1);
    if parsed.errors.is_empty() {
        return parsed.settings;
    }
    errors.append(&mut parsed.errors);
    broken_file::of_broken_text(&file.path, text, parsed)
}
