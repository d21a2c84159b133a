//! Goes through a template's resources, for a file or for the instance on which `doctor` runs.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use aws::signal::TargetSpec;
use base::text::nearest;
use base::{Diagnosis, Grade};
use host::yaml::Node;
use template::boot::Boot;
use template::document::Document;
use template::evaluate::{BUDGET, Parameters};
use template::resources::{GROUP, INSTANCE, MAX_RESOURCES, Resource, Resources, WAIT_CONDITION};
use template::script::Budget;
use template::text::{Source, Text, Unknown};

use super::agent::{Agent, Image};
use super::findings::{Findings, TemplateOrigin, flag_for};
use super::flow::{self, FailureHandling};
use super::quorum::QuorumCheck;
use super::reader::Reader;
use super::receivers::{Owner, Receivers};
use super::rules::Rule;
use super::signal::{BootSignals, Program, SignalTarget};
use super::{cfn_init, counts, role, setup, targets, waits};
use crate::config::Plan;

/// Each condition in user data that the parameters do not settle doubles the work.
const MAX_ASSUMED: usize = 4;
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

pub(crate) struct TemplateFile<'a> {
    pub name: &'a str,
    pub document: &'a Document,
    pub parameters: &'a Parameters,
    /// The one resource to judge, in place of all that wait for a signal or send one.
    pub only: Option<&'a str>,
    pub image: &'a Image,
}

pub(crate) fn judge_file(file: &TemplateFile) -> Vec<Diagnosis> {
    let mut budget = Budget::FULL;
    let diagnoses = judge_assuming(file, file.parameters, &mut budget);
    if !budget.is_used_up() {
        return diagnoses;
    }
    let mut findings = Findings::new(TemplateOrigin::File(file.name), file.document);
    findings.add(1, Rule::TEMPLATE.not_checked(TOO_MUCH_WORK));
    findings.finish([])
}

const TOO_MUCH_WORK: &str = "its scripts are past the limit on the work of following them";

/// User data that depends on a condition with no known value is judged once for each value.
fn judge_assuming(
    file: &TemplateFile,
    parameters: &Parameters,
    budget: &mut Budget,
) -> Vec<Diagnosis> {
    let mut findings = Findings::new(TemplateOrigin::File(file.name), file.document);
    report_macros(file.document, &mut findings);
    let Some(resources) = evaluate(file.document, parameters, file.only, &mut findings) else {
        return findings.finish([]);
    };
    budget.spend(resources.size / 256);
    let user_data = resources
        .all
        .iter()
        .filter_map(|it| resources.user_data_of(it));
    let open = user_data
        .flat_map(Text::unknowns)
        .find_map(|source| match source {
            Source::Condition(name, cause) => Some((name.to_string(), cause.clone())),
            _ => None,
        });
    let Some((name, cause)) =
        open.filter(|_| parameters.assumed.len() < MAX_ASSUMED && !budget.is_used_up())
    else {
        judge_resources(file, parameters, &resources, budget, &mut findings);
        return findings.finish(resources.missing_parameters);
    };
    drop(resources);
    let cases = [true, false].map(|value| {
        let mut parameters = parameters.clone();
        parameters.assumed.insert(name.clone(), value);
        judge_assuming(file, &parameters, budget)
    });
    combine(cases, &name, &cause)
}

/// A problem that only one value of the condition has is not certain, and its rule does not pass.
fn combine(
    [if_true, if_false]: [Vec<Diagnosis>; 2],
    condition: &str,
    cause: &Source,
) -> Vec<Diagnosis> {
    let kinds =
        |all: &[Diagnosis]| -> HashSet<_> { all.iter().map(|it| (it.rule, it.grade)).collect() };
    let texts =
        |all: &[Diagnosis]| -> HashSet<_> { all.iter().map(Diagnosis::text_with_place).collect() };
    let common_kinds = &kinds(&if_true) & &kinds(&if_false);
    let common_texts = &texts(&if_true) & &texts(&if_false);
    let mut combined = Vec::new();
    for (value, diagnoses) in [(true, if_true), (false, if_false)] {
        for mut diagnosis in diagnoses {
            let is_common = common_texts.contains(&diagnosis.text_with_place());
            let is_in_both = common_kinds.contains(&(diagnosis.rule, diagnosis.grade));
            let is_pass = diagnosis.grade == Grade::Pass;
            if (is_common && !value) || (is_pass && !is_in_both) {
                continue;
            }
            if !is_common {
                diagnosis.text = format!("where {condition} is {value}, {}", diagnosis.text);
            }
            if !is_in_both && diagnosis.grade == Grade::Fault {
                diagnosis.grade = Grade::NotChecked;
                diagnosis.fix = cause
                    .name()
                    .map(|name| format!("give {}", flag_for(name)))
                    .or(diagnosis.fix);
            }
            combined.push(diagnosis);
        }
    }
    combined
}

fn judge_resources(
    file: &TemplateFile,
    parameters: &Parameters,
    resources: &Resources,
    budget: &mut Budget,
    findings: &mut Findings,
) {
    let is_wanted = |resource: &Resource| file.only.is_none_or(|only| only == resource.name);
    let has_condition = resources.all.iter().any(|other| other.is(WAIT_CONDITION));
    let (mut boots, mut owners, undescribed) = (HashMap::new(), Vec::new(), Image::default());
    for resource in resources.all.iter().filter(|it| it.runs_instances()) {
        if budget.is_used_up() {
            return;
        }
        // Groups that share a launch template share its boot.
        let source = resources
            .launcher_of(resource)
            .filter(|_| resource.property("UserData").is_none());
        let boot = (boots.entry(&source.unwrap_or(resource).name))
            .or_insert_with(|| Rc::new(Boot::of(resource, resources, budget)));
        let is_described = file
            .only
            .map_or(waits::waits(resource) || resource.is(GROUP), |_| {
                is_wanted(resource)
            });
        let image = if is_described {
            file.image
        } else {
            &undescribed
        };
        // The others are read all the same, since they may signal the one that is asked about.
        findings.is_muted = !is_wanted(resource);
        findings.enter(resource, resources);
        let signals = Reader {
            owner: resource,
            resources,
            boot,
            image,
            running: None,
            budget,
            findings,
        }
        .read();
        budget.spend(signals.all.len() * (boot.paths.len() + resources.all.len()) / 4);
        let mut owner = Owner {
            resource,
            signals,
            is_in_doubt: true,
            failures: FailureHandling::Reported,
        };
        // Any instance may signal a wait condition.
        if waits::waits(resource) || has_condition || !owner.signals.all.is_empty() {
            judge_boot(&mut owner, file.document, image, resources, findings);
        }
        owners.push(owner);
    }
    findings.is_muted = false;
    let receivers = Receivers::new(file.document, parameters, resources, &owners);
    for resource in resources.all.iter().filter(|it| is_wanted(it)) {
        findings.enter(resource, resources);
        receivers.judge(resource, findings);
        if let Some(owner) = owners
            .iter()
            .find(|owner| std::ptr::eq(owner.resource, resource))
        {
            judge_targets(resource, &owner.signals, resources, false, findings);
        }
    }
    if findings.is_empty() {
        match file.only.and_then(|only| resources.named(only)) {
            Some(Resource { name, body }) => {
                let text = format!("{name} neither waits for a signal nor sends one");
                findings.add(body.line, Rule::TEMPLATE.warning(text));
            }
            None => findings.add(
                1,
                Rule::TEMPLATE.pass("no resource waits for a signal or sends one"),
            ),
        }
    }
}

/// The rules about one boot by itself.
fn judge_boot(
    owner: &mut Owner,
    document: &Document,
    image: &Image,
    resources: &Resources,
    findings: &mut Findings,
) {
    let (resource, signals) = (owner.resource, &owner.signals);
    let boot = &signals.boot;
    let results = [
        boot.problems.is_empty(),
        cfn_init::judge(boot, resources, findings),
        cfn_init::has_helper_scripts(resource, boot, document, resources, findings),
        setup::judge(signals, image, findings),
        role::judge(resource, signals, resources, findings),
    ];
    owner.is_in_doubt = results.contains(&false);
    let is_awaited = |target: &SignalTarget| {
        matches!(target, SignalTarget::Hook(_))
            || targets::receiver(target, resource, resources).is_some_and(waits::waits)
    };
    if let Some(Unknown { line, source }) = &boot.unread {
        let link = if source.name().is_some() {
            "it depends on"
        } else {
            "of"
        };
        let text = format!(
            "the user data of {} cannot be followed, because {link} {source}",
            resource.name
        );
        findings.add_with_cause(*line, Rule::USER_DATA.not_checked(text), source);
    } else if signals
        .deciding()
        .flat_map(|signal| &signal.targets)
        .any(is_awaited)
    {
        owner.failures = flow::judge_failures(signals, findings);
    }
}

fn judge_targets(
    group: &Resource,
    signals: &BootSignals,
    resources: &Resources,
    is_leave_running: bool,
    findings: &mut Findings,
) {
    targets::judge(group, signals, resources, findings);
    if group.is(GROUP) {
        QuorumCheck {
            group,
            resources,
            signals,
            is_leave_running,
            findings,
        }
        .judge();
    }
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
        Findings::new(origin, document),
        parameters.unwrap_or_default(),
    );
    let Some(resources) = evaluate(
        document,
        &parameters,
        Some(instance.resource),
        &mut findings,
    ) else {
        return findings.finish([]);
    };
    let Some(resource) = resources.named(instance.resource) else {
        return findings.finish([]);
    };
    let owner = instance
        .launched_by
        .and_then(|name| resources.named(name))
        .unwrap_or(resource);
    findings.enter(resource, &resources);
    let agent = Agent::running(instance.plan);
    if resource.is(WAIT_CONDITION) && resource.body.get("CreationPolicy").is_none() {
        let text = format!(
            "{} has no CreationPolicy, so it waits for its handle",
            resource.name
        );
        findings.add(
            resource.body.line,
            Rule::TARGET
                .fault(text)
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
            uses_cfn_ready: true,
            findings: &mut findings,
        }
        .judge();
        // Only this instance's signal is seen here, and a wait condition may get others.
        counts::judge(resource, usize::from(resource.is(INSTANCE)), &mut findings);
    }
    let mut budget = Budget::FULL;
    let mut signals = Reader {
        owner,
        resources: &resources,
        boot: &Rc::new(Boot::of(owner, &resources, &mut budget)),
        image: &Image::default(),
        running: Some(&agent),
        budget: &mut budget,
        findings: &mut findings,
    }
    .read();
    if budget.is_used_up() {
        findings.add(owner.body.line, Rule::TEMPLATE.not_checked(TOO_MUCH_WORK));
    }
    // `doctor` has asked AWS about the agent's own targets, which tells more than the template.
    for signal in signals
        .all
        .iter_mut()
        .filter(|it| it.program != Program::Script)
    {
        signal.targets = vec![SignalTarget::Resource {
            name: Some(resource.name.clone()),
            is_own_stack: true,
        }];
    }
    judge_targets(
        owner,
        &signals,
        &resources,
        instance.is_leave_running,
        &mut findings,
    );
    findings.finish([])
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
            "it has more than {MAX_RESOURCES} resources, or its functions make more than {} MiB of values",
            BUDGET >> 20
        );
        findings.add(line, Rule::TEMPLATE.not_checked(text));
        return None;
    };
    report_conditions(document, &resources, findings);
    let Some(name) = only.filter(|name| resources.named(name).is_none()) else {
        return Some(resources);
    };
    let diagnosis = if resources.left_out.iter().any(|absent| absent == name) {
        Rule::TEMPLATE.not_checked(format!(
            "with these parameters, the condition of {name} leaves it out"
        ))
    } else {
        let near = nearest(
            name,
            resources.all.iter().map(|resource| resource.name.as_str()),
        );
        Diagnosis {
            fix: near.map(|near| format!("give --resource {near}")),
            ..Rule::TEMPLATE.fault(format!("the template has no resource {name}"))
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
        findings.add(circular.line, Rule::TEMPLATE.fault(text));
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
            findings.add(condition.line, Rule::TEMPLATE.not_checked(text));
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
        let unknown = Source::other(&format!("the macro {name}")).at(line);
        findings.not_checked(Rule::MACRO, "a part of the template", &unknown);
    }
}
