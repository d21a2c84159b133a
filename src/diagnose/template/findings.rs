//! The findings about one template, each with its line.

use base::{Diagnosis, Grade};
use template::item::Unknown;
use template::text::readable;

/// Where the template comes from, which decides how a missing value can be supplied.
#[derive(Clone, Copy)]
pub enum TemplateOrigin<'a> {
    File(&'a str),
    /// A deployed stack, and whether its parameters could be read.
    Stack {
        has_parameters: bool,
    },
}

pub struct Findings<'a> {
    origin: TemplateOrigin<'a>,
    /// The names of the template's parameters.
    parameters: Vec<&'a str>,
    diagnoses: Vec<Diagnosis>,
}

impl<'a> Findings<'a> {
    pub fn new(origin: TemplateOrigin<'a>, parameters: Vec<&'a str>) -> Self {
        Findings {
            origin,
            parameters,
            diagnoses: Vec::new(),
        }
    }

    /// Groups that share user data would repeat what is found in it, so a repeat is dropped.
    pub fn add(&mut self, line: usize, mut diagnosis: Diagnosis) {
        let text = readable(&diagnosis.text);
        diagnosis.text = match self.origin {
            TemplateOrigin::File(name) => format!("{name}:{line}: {text}"),
            TemplateOrigin::Stack { .. } => format!("line {line}: {text}"),
        };
        if !self
            .diagnoses
            .iter()
            .any(|known| known.text == diagnosis.text)
        {
            self.diagnoses.push(diagnosis);
        }
    }

    /// Says that `what` cannot be judged, and how to supply the value that is missing.
    pub fn not_checked(&mut self, subject: &str, what: &str, unknown: &Unknown) {
        let name = unknown.name.as_str();
        let source = match name.strip_prefix("shell:") {
            Some("") => "a command's output".into(),
            Some(variable) => format!("the shell variable {variable}"),
            None if name.starts_with("a-") || name.ends_with("-data") => name.replace('-', " "),
            None => name.to_owned(),
        };
        let is_parameter = self.is_parameter(name);
        let fix = match self.origin {
            TemplateOrigin::File(_) if is_parameter => {
                Some(format!("give --parameter {name}=VALUE"))
            }
            TemplateOrigin::Stack {
                has_parameters: false,
            } if is_parameter => {
                Some("allow cloudformation:DescribeStacks, for the parameters' values".into())
            }
            _ => None,
        };
        let text = format!("{what} is computed from {source}, which cannot be evaluated here");
        self.add(
            unknown.line,
            Diagnosis {
                fix,
                ..Diagnosis::new(subject, Grade::NotChecked, text)
            },
        );
    }

    pub fn is_parameter(&self, name: &str) -> bool {
        self.parameters.contains(&name) || name.starts_with("AWS::")
    }

    pub fn is_empty(&self) -> bool {
        self.diagnoses.is_empty()
    }

    pub fn finish(self) -> Vec<Diagnosis> {
        self.diagnoses
    }
}
