//! `doctor --template`: finds and reads the files.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use base::text::nearest;
use base::{Diagnosis, Grade, Place};
use host::yaml::{MAX_BYTES, YamlError};
use host::{blocking, describe, files};
use template::document::Document;
use template::evaluate::Parameters;
use template::parameter_file;
use walkdir::{DirEntry, WalkDir};

use super::loaded::Loaded;
use crate::cli::native::CommandLine;
use crate::cli::template::TemplateRequest;
use crate::diagnose::template::{Image, Rule, TemplateFile, judge_file};

/// The template may come through a pipe from a program that takes its time, such as `cdk synth`.
const READ_LIMIT: Duration = Duration::from_secs(600);
/// Of a directory and all that is below it.
const MAX_ENTRIES: usize = 200_000;
const EXTENSIONS: [&str; 6] = ["json", "yaml", "yml", "template", "cfn", "cform"];

/// The findings about all the templates. An error lists what is wrong with the command line.
pub fn examine(
    command_line: &CommandLine,
    request: &TemplateRequest,
) -> Result<Vec<Diagnosis>, Vec<String>> {
    let image = image(command_line, request)?;
    judge_all(request, &image).map_err(|error| vec![error])
}

fn judge_all(request: &TemplateRequest, image: &Image) -> Result<Vec<Diagnosis>, String> {
    let (parameters, from_files) = parameters(request)?;
    let (mut diagnoses, mut declared, mut are_all_read) = (Vec::new(), BTreeSet::new(), true);
    // With `--resource`, the findings that a template lacks it. They count only if all do.
    let (mut lacking, only) = (Vec::new(), request.resource.as_deref());
    let mut seen = BTreeSet::new();
    for given in &request.paths {
        let (is_directory, known) = (given.is_dir(), diagnoses.len() + lacking.len());
        let paths = if is_directory {
            candidates(given)?
        } else {
            vec![given.clone()]
        };
        let mut is_repeat = false;
        for path in paths {
            if !seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
                is_repeat = true;
                continue;
            }
            let name = name_of(&path);
            let bytes = load(&path)?;
            let document = match parse(&bytes) {
                Ok(document) if !is_directory || document.has_aws_resource() => document,
                Err(error)
                    if !is_directory
                        || (!matches!(error, YamlError::Empty) && looks_like_template(&bytes)) =>
                {
                    diagnoses.push(unreadable(&name, &error));
                    are_all_read = false;
                    continue;
                }
                _ => continue,
            };
            declared.extend(document.parameter_names().map(String::from));
            let has = |name| {
                document
                    .section("Resources")
                    .is_some_and(|it| it.get(name).is_some())
            };
            let findings = if only.is_none_or(has) {
                &mut diagnoses
            } else {
                &mut lacking
            };
            findings.extend(judge_file(&TemplateFile {
                name: &name,
                document: &document,
                parameters: &parameters,
                only,
                image,
            }));
        }
        if is_directory && !is_repeat && diagnoses.len() + lacking.len() == known {
            return Err(format!("{} holds no template", given.display()));
        }
    }
    if diagnoses.is_empty() {
        diagnoses = lacking;
    }
    if are_all_read {
        let keys = request.parameters.iter().map(|(key, _)| key);
        undeclared(keys, &declared).map_or(Ok(()), |text| Err(format!("--parameter: {text}")))?;
        // One file often serves several templates, and `aws cloudformation deploy` allows that.
        for (file, keys) in from_files {
            let warning =
                undeclared(keys.iter(), &declared).map(|text| Rule::PARAMETER.warning(text));
            diagnoses.extend(warning.map(|warning| at(&file, 1, warning)));
        }
    }
    Ok(diagnoses)
}

/// The files in and below a directory that may be templates, in the order of their names.
fn candidates(directory: &Path) -> Result<Vec<PathBuf>, String> {
    // The CDK keeps whole programs in `asset.HASH`.
    let is_skipped = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_foreign =
            name.starts_with('.') || name.starts_with("asset.") || name == "node_modules";
        entry.depth() > 0 && (is_foreign || name == "tree.json")
    };
    let walk = WalkDir::new(directory).sort_by_file_name().into_iter();
    let mut paths = Vec::new();
    for (index, entry) in walk.filter_entry(|entry| !is_skipped(entry)).enumerate() {
        let path = entry
            .map_err(|error| format!("cannot search {}: {error}", directory.display()))?
            .into_path();
        if index >= MAX_ENTRIES {
            return Err(format!(
                "{} holds more than {MAX_ENTRIES} files",
                directory.display()
            ));
        }
        let extension = path.extension().unwrap_or_default();
        if EXTENSIONS
            .iter()
            .any(|it| extension.eq_ignore_ascii_case(it))
            && path.is_file()
        {
            paths.push(path);
        }
    }
    Ok(paths)
}

/// For a file in a directory that does not parse as a template: it is broken, or it is something else.
fn looks_like_template(bytes: &[u8]) -> bool {
    let text = files::decode(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into_owned());
    let is_section = |line: &str| {
        line.starts_with("Resources:")
            || line.contains("\"Resources\":")
            || line.contains("\"Resources\" :")
    };
    let is_other_kind = host::yaml::parse(&text).is_ok_and(|root| {
        let is_foreign = root
            .get("Resources")
            .is_none_or(|it| !it.items().is_empty());
        is_foreign && root.get("AWSTemplateFormatVersion").is_none()
    });
    !is_other_kind
        && (text.contains("AWSTemplateFormatVersion")
            || (text.contains("AWS::") && text.lines().any(is_section)))
}

fn name_of(path: &Path) -> String {
    if path == Path::new("-") {
        "<stdin>".into()
    } else {
        path.display().to_string()
    }
}

fn load(path: &Path) -> Result<Vec<u8>, String> {
    let own = path.to_owned();
    let bytes = blocking::within(READ_LIMIT, move || {
        if own == Path::new("-") {
            read(io::stdin())
        } else {
            read(File::open(own)?)
        }
    });
    bytes.map_err(|error| format!("cannot read {}: {}", name_of(path), describe(&error)))
}

fn unreadable(name: &str, error: &YamlError) -> Diagnosis {
    let is_malformed = matches!(error, YamlError::Syntax { .. } | YamlError::Empty);
    let grade = if is_malformed {
        Grade::Fault
    } else {
        Grade::NotChecked
    };
    let text = format!("cannot read the template: {}", error.cause());
    at(
        name,
        error.line().unwrap_or(1),
        Rule::TEMPLATE.finding(grade, text),
    )
}

fn at(file: &str, line: usize, diagnosis: Diagnosis) -> Diagnosis {
    let place = Some(Place {
        file: Some(file.into()),
        line,
        construct: None,
    });
    Diagnosis { place, ..diagnosis }
}

/// A parameter file's name, and its keys.
type FileKeys = (String, Vec<String>);

/// A later file wins over an earlier one, and a flag over all files.
fn parameters(request: &TemplateRequest) -> Result<(Parameters, Vec<FileKeys>), String> {
    let mut parameters = Parameters {
        use_defaults: true,
        ..Parameters::default()
    };
    let mut from_files = Vec::new();
    for given in &request.parameter_files {
        let url = given.to_str().and_then(|it| it.strip_prefix("file://"));
        let path = url.map_or(given.as_path(), Path::new);
        let values = (text_of(&load(path)?).map_err(|error| error.cause()))
            .and_then(|text| parameter_file::parse(&text))
            .map_err(|cause| format!("--parameters {}: {cause}", name_of(path)))?;
        from_files.push((
            name_of(path),
            values.iter().map(|(key, _)| key.clone()).collect(),
        ));
        for (key, value) in values {
            if let Some(value) = value {
                parameters.values.insert(key, value);
            } else {
                parameters.values.remove(&key);
                parameters.kept.insert(key);
            }
        }
    }
    parameters.values.extend(request.parameters.iter().cloned());
    Ok((parameters, from_files))
}

/// Stops one byte past the limit.
fn read(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn text_of(bytes: &[u8]) -> Result<String, YamlError> {
    if bytes.len() > MAX_BYTES {
        return Err(YamlError::TooLarge);
    }
    files::decode(bytes).map_err(|error| YamlError::Syntax {
        line: 1,
        cause: error.to_string(),
    })
}

fn parse(bytes: &[u8]) -> Result<Document, YamlError> {
    Document::parse(&text_of(bytes)?)
}

/// This host's own configuration has nothing to do with the template, so only `--config` is read.
fn image(command_line: &CommandLine, template: &TemplateRequest) -> Result<Image, Vec<String>> {
    let has_files = !command_line.config.is_empty();
    let image = Image {
        flags: command_line.flags.clone(),
        files: if has_files {
            Loaded::read(command_line, None).files
        } else {
            Vec::new()
        },
        is_described: has_files || template.has_settings,
    };
    match image.errors() {
        errors if errors.is_empty() => Ok(image),
        errors => Err(errors.iter().map(ToString::to_string).collect()),
    }
}

/// Says which of the keys no template has `declared`, if there are any.
fn undeclared<'a>(
    keys: impl Iterator<Item = &'a String>,
    declared: &BTreeSet<String>,
) -> Option<String> {
    const MAX_NAMED: usize = 20;
    let keys = keys.filter(|key| !key.starts_with("AWS::") && !declared.contains(*key));
    let keys: Vec<_> = keys.map(String::as_str).take(MAX_NAMED).collect();
    let near = nearest(keys.first()?, declared.iter().map(String::as_str));
    let hint = near
        .map(|near| format!("; did you mean {near}?"))
        .unwrap_or_default();
    Some(format!(
        "no template has the parameter {}{hint}",
        keys.join(", ")
    ))
}
