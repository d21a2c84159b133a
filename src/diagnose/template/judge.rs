//! Goes through a template's resources, for a file or for the instance on which `doctor` runs.

use aws::signal::TargetSpec;
use base::text::nearest;
use base::{Diagnosis, Grade};
use host::yaml::Node;
use template::boot::Boot;
use template::document::Document;
use template::evaluate::{BUDGET, Parameters};
use template::item::Unknown;
use template::resources::{GROUP, INSTANCE, MAX_RESOURCES, Resources, WAIT_CONDITION};

use super::agent::{Agent, Image};
use super::findings::{Findings, TemplateOrigin};
use super::sender::{Kind, SignalTarget};
use super::signals::Reader;
use super::survey::Instances;
use super::{counts, waits};
use crate::config::Plan;

/// Transforms that change nothing of what is judged here, apart from functions that stay unknown.
const HARMLESS_TRANSFORMS: [&str; 3] = [
    "AWS::LanguageExtensions",
    "AWS::Serverless-",
    "AWS::SecretsManager-",
];

/// What is known on the instance on which `doctor` runs.
pub(crate) struct Instance<'a> {
    pub plan: &'a Plan,
    /// The resource that it signals.
    pub resource: &'a str,
    /// The resource that launched it, if its tags say so.
    pub launched_by: Option<&'a str>,
    pub is_leave_running: bool,
    /// Whether the calls worked that `run` needs to follow the stack's timeout.
    pub may_read_stack: bool,
}

/// Judges the template in the file `name`: one resource, or all that wait for a signal or send one.
pub(crate) fn judge_file(
    name: &str,
    document: &Document,
    parameters: &Parameters,
    only: Option<&str>,
    image: &Image,
) -> Vec<Diagnosis> {
    let mut findings = Findings::new(
        TemplateOrigin::File(name),
        document.parameter_names().collect(),
    );
    report_macros(document, &mut findings);
    let Some(resources) = evaluate(document, parameters, only, &mut findings) else {
        return findings.finish();
    };
    let (mut survey, undescribed) = (
        Instances {
            document,
            parameters,
            resources: &resources,
            owners: Vec::new(),
        },
        Image::default(),
    );
    for owner in resources
        .all
        .iter()
        .filter(|resource| resource.is(GROUP) || resource.is(INSTANCE))
    {
        // The others are read all the same, since they may signal the one that is asked about.
        let is_covered = only.is_none_or(|only| only == owner.name);
        let mut dropped = Findings::new(TemplateOrigin::File(name), Vec::new());
        let mut reader = Reader {
            resources: &resources,
            image: if only.map_or(waits::waits(owner) || owner.is(GROUP), |only| {
                only == owner.name
            }) {
                image
            } else {
                &undescribed
            },
            running: None,
            region: parameters.values.get("AWS::Region").map(String::as_str),
            findings: if is_covered {
                &mut findings
            } else {
                &mut dropped
            },
        };
        survey.owners.push((
            owner,
            reader.read(Boot::of(owner, &resources), owner.body.line),
        ));
    }
    for resource in resources
        .all
        .iter()
        .filter(|resource| only.is_none_or(|only| only == resource.name))
    {
        survey.judge(resource, &mut findings);
    }
    if findings.is_empty() {
        let (line, subject) = match only.and_then(|only| resources.named(only)) {
            Some(resource) => (
                resource.body.line,
                format!("{} neither waits for a signal nor sends one", resource.name),
            ),
            None => (1, "no resource waits for a signal or sends one".into()),
        };
        findings.add(
            line,
            Diagnosis::new(
                "template",
                if only.is_some() {
                    Grade::Warning
                } else {
                    Grade::Pass
                },
                subject,
            ),
        );
    }
    findings.finish()
}

/// Judges the resource that this instance signals, and the user data that it has booted from.
pub(crate) fn judge_on_instance(
    document: &Document,
    parameters: Option<Parameters>,
    instance: &Instance,
) -> Vec<Diagnosis> {
    let origin = TemplateOrigin::Stack {
        has_parameters: parameters.is_some(),
    };
    let (mut findings, parameters) = (
        Findings::new(origin, document.parameter_names().collect()),
        parameters.unwrap_or_default(),
    );
    let Some(resources) = evaluate(
        document,
        &parameters,
        Some(instance.resource),
        &mut findings,
    ) else {
        return findings.finish();
    };
    let Some(resource) = resources.named(instance.resource) else {
        return findings.finish();
    };
    let owner = instance
        .launched_by
        .and_then(|name| resources.named(name))
        .unwrap_or(resource);
    let agent = Agent::running(instance.plan);
    if resource.is(WAIT_CONDITION) && resource.body.get("CreationPolicy").is_none() {
        let text = format!(
            "{} has no CreationPolicy, so it waits for its handle",
            resource.name
        );
        findings.add(
            resource.body.line,
            Diagnosis::new("template", Grade::Fault, text)
                .fix("give --wait-handle with the handle's URL"),
        );
    } else {
        let completes_hook = instance
            .plan
            .delivery
            .targets
            .iter()
            .any(|target| matches!(target, TargetSpec::Hook(_)));
        waits::WaitCheck {
            resource,
            agent: Some(&agent),
            may_read_stack: Ok(instance.may_read_stack),
            is_signalled: true,
            completes_hook,
            findings: &mut findings,
        }
        .judge();
        // Only this instance's signal is seen here, and a wait condition may get others.
        counts::judge(resource, usize::from(resource.is(INSTANCE)), &mut findings);
    }
    let region = parameters.values.get("AWS::Region").map(String::as_str);
    let mut reader = Reader {
        resources: &resources,
        image: &Image::default(),
        running: Some(&agent),
        region,
        findings: &mut findings,
    };
    let mut senders = reader.read(Boot::of(owner, &resources), owner.body.line);
    // `doctor` has asked AWS about the agent's own targets, which tells more than the template.
    for sender in senders
        .all
        .iter_mut()
        .filter(|sender| sender.kind != Kind::Script)
    {
        sender.targets = vec![SignalTarget::Resource {
            name: Some(resource.name.clone()),
            is_own_stack: true,
        }];
    }
    let survey = Instances {
        document,
        parameters: &parameters,
        resources: &resources,
        owners: vec![(owner, senders)],
    };
    survey.judge_senders(owner, instance.is_leave_running, &mut findings);
    findings.finish()
}

/// `None` if there is nothing to judge, which a finding then says.
fn evaluate(
    document: &Document,
    parameters: &Parameters,
    only: Option<&str>,
    findings: &mut Findings,
) -> Option<Resources> {
    let line = document
        .entries("Resources")
        .first()
        .map_or(1, |first| first.line);
    let Some(resources) = Resources::of(document, parameters) else {
        let text = format!(
            "it has more than {MAX_RESOURCES} resources, or its functions make more than {} MiB of text",
            BUDGET >> 20
        );
        findings.add(line, Diagnosis::new("template", Grade::NotChecked, text));
        return None;
    };
    report_conditions(document, &resources, findings);
    let Some(name) = only.filter(|name| resources.named(name).is_none()) else {
        return Some(resources);
    };
    let diagnosis = if resources.left_out.iter().any(|absent| absent == name) {
        Diagnosis::new(
            "template",
            Grade::NotChecked,
            format!("with these parameters, the condition of {name} leaves it out"),
        )
    } else {
        let near = nearest(
            name,
            resources.all.iter().map(|resource| resource.name.as_str()),
        );
        Diagnosis {
            fix: near.map(|near| format!("give --resource {near}")),
            ..Diagnosis::new(
                "template",
                Grade::Fault,
                format!("the template has no resource {name}"),
            )
        }
    };
    findings.add(line, diagnosis);
    None
}

/// A condition that depends on itself, or that a resource has and the template does not define.
fn report_conditions(document: &Document, resources: &Resources, findings: &mut Findings) {
    let defined = |name: &str| document.section("Conditions")?.entry(name);
    if let Some(circular) = resources.circular_condition.as_deref().and_then(defined) {
        let text = format!("the condition {} depends on itself", circular.key);
        findings.add(
            circular.line,
            Diagnosis::new("template", Grade::Fault, text),
        );
    }
    for resource in &resources.all {
        if let Some(condition) = resource.body.get("Condition")
            && let Ok(name) = condition.known()
            && defined(name).is_none()
        {
            let text = format!(
                "{} has the condition {name}, which is not defined here",
                resource.name
            );
            findings.add(
                condition.line,
                Diagnosis::new("template", Grade::NotChecked, text),
            );
        }
    }
}

/// Macros and loops make resources that cannot be seen here.
fn report_macros(document: &Document, findings: &mut Findings) {
    let transforms = document
        .section("Transform")
        .into_iter()
        .flat_map(|one| one.items().iter().chain([one]));
    let is_harmless = |name: &str| {
        HARMLESS_TRANSFORMS
            .iter()
            .any(|known| name.starts_with(known))
    };
    let named = transforms.filter_map(|node: &Node| {
        Some((node.line, node.text().or_else(|| node.get("Name")?.text())?))
    });
    let loops = document
        .entries("Resources")
        .iter()
        .filter(|entry| entry.key.starts_with("Fn::"));
    for (line, name) in named
        .filter(|(_, name)| !is_harmless(name))
        .chain(loops.map(|entry| (entry.line, entry.key.as_str())))
    {
        findings.not_checked(
            "template",
            "a part of the template",
            &Unknown {
                line,
                name: format!("the macro {name}"),
            },
        );
    }
}
