//! The findings about one template, each with its place.

use std::collections::{BTreeSet, HashSet};

use base::text::{nearest, truncate};
use base::{Diagnosis, Place};
use host::yaml::Node;
use template::document::Document;
use template::item::Item;
use template::resources::{Resource, Resources};
use template::text::{Source, Unknown};

use super::rules::Rule;

/// Values from the template can make a message of any length.
const MAX_TEXT: usize = 1000;
/// In the `Metadata` of a resource or of the template, its key `ignore` lists the rules to suppress.
const METADATA_KEY: &str = "cfn-ready";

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
    /// While it is set, nothing is added.
    pub is_muted: bool,
    origin: TemplateOrigin<'a>,
    parameters: HashSet<&'a str>,
    /// The rules that the template's own `Metadata` suppresses.
    ignored: Vec<Rule>,
    /// Those that the resource which is being judged suppresses, or its launch template.
    ignored_here: Vec<Rule>,
    /// The path of that resource's construct, in a template from the CDK.
    construct: Option<String>,
    /// The parameters whose values would settle what is not checked.
    missing: BTreeSet<String>,
    /// The findings that ask for those, as indices of `diagnoses`.
    asking: Vec<usize>,
    seen: HashSet<(usize, bool, String)>,
    diagnoses: Vec<Diagnosis>,
}

impl<'a> Findings<'a> {
    pub fn new(origin: TemplateOrigin<'a>, document: &'a Document) -> Self {
        let mut findings = Findings {
            is_muted: false,
            origin,
            parameters: document.parameter_names().collect(),
            ignored: Vec::new(),
            ignored_here: Vec::new(),
            construct: None,
            missing: BTreeSet::new(),
            asking: Vec::new(),
            seen: HashSet::new(),
            diagnoses: Vec::new(),
        };
        let list = (document.section("Metadata")).and_then(|it| it.get(METADATA_KEY));
        if let Some(settings) = list.filter(|it| it.get("ignore").is_none()) {
            findings.report_no_ignore(settings.line);
        }
        let list = list.and_then(|it| it.get("ignore"));
        let ids = list
            .into_iter()
            .flat_map(|list| list.items().iter().chain([list]));
        findings.ignored = findings.rules(ids.filter_map(|id: &Node| Some((id.line, id.text()?))));
        findings
    }

    /// Later findings are about this resource.
    pub fn enter(&mut self, resource: &Resource, resources: &Resources) {
        let metadata = |resource: &'_ Resource| {
            resource
                .body
                .get("Metadata")
                .is_some_and(|it| it.known().is_ok())
        };
        let owners = [Some(resource), resources.launcher_of(resource)]
            .into_iter()
            .flatten();
        let settings = (owners.filter(|owner| metadata(owner)))
            .filter_map(|owner| owner.body.get("Metadata")?.get(METADATA_KEY));
        let without_list = settings.clone().find(|it| it.get("ignore").is_none());
        let lists = settings.filter_map(|it| it.get("ignore"));
        let ids = lists.flat_map(|list| list.items().iter().chain([list]));
        self.construct = resource
            .construct_path()
            .map(|path| truncate(path, MAX_TEXT));
        self.ignored_here.clear();
        if let Some(settings) = without_list {
            self.report_no_ignore(settings.line);
        }
        self.ignored_here =
            self.rules(ids.filter_map(|id: &Item| Some((id.line, id.text()?.as_str()))));
    }

    fn report_no_ignore(&mut self, line: usize) {
        let text = "this Metadata has no key `ignore`, so it suppresses nothing";
        self.add(
            line,
            Rule::TEMPLATE.warning(text).fix("write ignore: [RULE]"),
        );
    }

    fn rules<'t>(&mut self, ids: impl Iterator<Item = (usize, &'t str)>) -> Vec<Rule> {
        let mut rules = Vec::new();
        for (line, id) in ids.take(2 * Rule::ALL.len()) {
            match Rule::with_id(id) {
                Some(rule) => rules.push(rule),
                None => {
                    let near = nearest(id, Rule::ALL.iter().map(|rule| rule.id));
                    let mut warning =
                        Rule::TEMPLATE.warning(format!("there is no rule {id} to ignore"));
                    warning.fix = near.map(|near| format!("write {near}"));
                    self.add(line, warning);
                }
            }
        }
        rules
    }

    /// Groups that share user data would repeat what is found in it, so a repeat is dropped.
    pub fn add(&mut self, line: usize, mut diagnosis: Diagnosis) {
        if self.is_muted {
            return;
        }
        let mut ignored = self.ignored.iter().chain(&self.ignored_here);
        diagnosis.is_ignored = ignored.any(|rule| Some(rule.id) == diagnosis.rule);
        diagnosis.text = truncate(&diagnosis.text, MAX_TEXT);
        diagnosis.fix = diagnosis.fix.map(|fix| truncate(&fix, MAX_TEXT));
        diagnosis.place = Some(Place {
            file: match self.origin {
                TemplateOrigin::File(name) => Some(name.into()),
                TemplateOrigin::Stack { .. } => None,
            },
            line,
            construct: self.construct.clone(),
        });
        // What one group suppresses still counts for another. One command line may be read with several values.
        let is_of_line = diagnosis.rule == Some(Rule::COMMAND_LINE.id);
        let text = if is_of_line {
            truncate(&diagnosis.text, 60)
        } else {
            diagnosis.text.clone()
        };
        if self.seen.insert((line, diagnosis.is_ignored, text)) {
            self.diagnoses.push(diagnosis);
        }
    }

    /// Says that `what` cannot be judged, and how to supply the value that is missing.
    pub fn not_checked(&mut self, rule: Rule, what: &str, unknown: &Unknown) {
        let source = &unknown.source;
        let text = format!("{what} depends on {source}, which cannot be evaluated here");
        self.add_with_cause(unknown.line, rule.not_checked(text), source);
    }

    /// Adds a finding that a value for `cause` would settle.
    pub fn add_with_cause(&mut self, line: usize, diagnosis: Diagnosis, cause: &Source) {
        let index = self.diagnoses.len();
        self.add(line, diagnosis);
        if let Some(name) = cause
            .name()
            .filter(|name| self.is_parameter(name) && !self.is_muted)
        {
            self.missing.insert(name.into());
            self.asking
                .extend((self.diagnoses.len() > index).then_some(index));
        }
    }

    pub fn is_parameter(&self, name: &str) -> bool {
        self.parameters.contains(name) || name.starts_with("AWS::")
    }

    pub fn is_empty(&self) -> bool {
        self.diagnoses.is_empty()
    }

    /// One value that is missing can hide the need for others, so each fix also names `more`.
    pub fn finish(mut self, more: impl IntoIterator<Item = String>) -> Vec<Diagnosis> {
        self.missing.extend(more);
        let flags = self.missing.iter().map(|name| flag_for(name));
        let fix = match self.origin {
            TemplateOrigin::File(_) => {
                Some(format!("give {}", flags.collect::<Vec<_>>().join(" ")))
            }
            TemplateOrigin::Stack { has_parameters } => (!has_parameters)
                .then(|| "allow cloudformation:DescribeStacks, for the parameters' values".into()),
        };
        let fix = fix.map(|fix| truncate(&fix, 4 * MAX_TEXT));
        for index in self.asking {
            if let Some(diagnosis) = self.diagnoses.get_mut(index) {
                diagnosis.fix.clone_from(&fix);
            }
        }
        self.diagnoses
    }
}

/// The flag that gives a parameter its value.
pub fn flag_for(parameter: &str) -> String {
    match parameter {
        "AWS::Region" => "--region REGION".into(),
        "AWS::StackName" => "--stack NAME".into(),
        name => format!("--parameter {name}=VALUE"),
    }
}
