//! The flags with which `doctor` examines template files in place of this instance.

use std::path::PathBuf;

use base::text::nearest;
use clap::{Arg, ArgAction, ArgMatches, value_parser};

use super::Stop;
use crate::diagnose::template::Rule;

const HEADING: &str = "Checking templates (needs neither AWS nor an instance)";
pub(super) const SARIF: &str = "sarif";
/// Flags of `run` that are no settings here: they select a resource, and give pseudo parameters.
pub(super) const OWN_FLAGS: [&str; 3] = ["resource", "stack", "region"];

/// The mildest grade that gives an exit code other than 0.
#[derive(Clone, Copy)]
pub enum FailOn {
    Warning,
    NotChecked,
    Fault,
    Never,
}

#[derive(Clone)]
pub struct TemplateRequest {
    /// Files and directories. `-` is standard input.
    pub paths: Vec<PathBuf>,
    pub resource: Option<String>,
    /// With those of `--stack` and `--region`.
    pub parameters: Vec<(String, String)>,
    pub parameter_files: Vec<PathBuf>,
    /// The ids of rules.
    pub ignored: Vec<String>,
    pub fail_on: FailOn,
    pub is_quiet: bool,
    pub is_sarif: bool,
    /// Whether any other flag of `run` is given. Those describe the image.
    pub has_settings: bool,
}

pub(super) fn arguments() -> Vec<Arg> {
    let pair = |text: &str| match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => {
            Ok((key.trim().to_owned(), value.to_owned()))
        }
        _ => Err("write it as KEY=VALUE; for a file, give --parameters"),
    };
    let rule = |id: &str| match (
        Rule::with_id(id),
        nearest(id, Rule::ALL.iter().map(|it| it.id)),
    ) {
        (Some(_), _) => Ok(id.to_owned()),
        (None, Some(near)) => Err(format!("there is no such rule; did you mean {near}?")),
        (None, None) => Err("there is no such rule; a finding ends with the id of its rule".into()),
    };
    let flag = |name, help| Arg::new(name).long(name).help(help).help_heading(HEADING);
    let list = |name, shape, help| flag(name, help).value_name(shape).action(ArgAction::Append);
    let templates = list(
        "template",
        "PATH",
        "Check these templates, or those in these directories; - is standard input",
    );
    let options = [
        list(
            "parameter",
            "KEY=VALUE",
            "Use this value for a parameter; may be repeated",
        )
        .value_parser(pair),
        list(
            "parameters",
            "FILE",
            "Use the values in this parameter file of the aws CLI",
        )
        .value_parser(value_parser!(PathBuf)),
        list("ignore", "RULE", "Suppress the findings of these rules")
            .value_delimiter(',')
            .value_parser(rule),
        flag(
            "fail-on",
            "The mildest grade that fails: warning, not-checked, fault or never [not-checked]",
        )
        .value_name("GRADE")
        .value_parser(["warning", "not-checked", "fault", "never"])
        .hide_possible_values(true),
        flag("quiet", "Leave out what is ok")
            .short('q')
            .action(ArgAction::SetTrue),
    ];
    let templates = templates.value_parser(value_parser!(PathBuf)).num_args(1..);
    [templates]
        .into_iter()
        .chain(options.map(|it| it.requires("template")))
        .collect()
}

/// `None` without `--template`. `settings` names the flags of `run` that are given.
pub(super) fn request<'a>(
    matches: &ArgMatches,
    mut settings: impl Iterator<Item = &'a str>,
) -> Result<Option<TemplateRequest>, Stop> {
    fn all<T: Clone + Send + Sync + 'static>(matches: &ArgMatches, name: &str) -> Vec<T> {
        let values = matches.try_get_many(name).ok().flatten();
        values.into_iter().flatten().cloned().collect()
    }
    let last = |name| all::<String>(matches, name).pop();
    let (paths, is_sarif) = (
        all(matches, "template"),
        last("format").as_deref() == Some(SARIF),
    );
    if paths.is_empty() && is_sarif {
        return Err(Stop::usage("--format sarif needs --template"));
    } else if paths.is_empty() {
        return Ok(None);
    }
    // A stack's ARN has its name between two slashes.
    let stack = last("stack").map(|stack| stack.split('/').nth(1).unwrap_or(&stack).to_owned());
    let pseudo = [("AWS::StackName", stack), ("AWS::Region", last("region"))];
    let pseudo = pseudo
        .into_iter()
        .filter_map(|(name, value)| Some((name.to_owned(), value?)));
    Ok(Some(TemplateRequest {
        paths,
        resource: last("resource"),
        parameters: pseudo.chain(all(matches, "parameter")).collect(),
        parameter_files: all(matches, "parameters"),
        ignored: all(matches, "ignore"),
        fail_on: match last("fail-on").as_deref() {
            Some("warning") => FailOn::Warning,
            Some("fault") => FailOn::Fault,
            Some("never") => FailOn::Never,
            _ => FailOn::NotChecked,
        },
        is_quiet: matches.get_flag("quiet"),
        is_sarif,
        has_settings: settings.any(|name| !OWN_FLAGS.contains(&name)),
    }))
}
