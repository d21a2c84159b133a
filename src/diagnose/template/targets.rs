//! Where a boot's signals arrive, and whether two of them can contradict each other.

use base::text::nearest;
use base::{Diagnosis, Grade};
use template::resources::{GROUP, HANDLE_URL, Resource, Resources, WAIT_CONDITION};

use super::findings::Findings;
use super::rules::Rule;
use super::signal::{BootSignals, Program, SentSignal, SentStatus, SignalTarget};
use super::waits;
use crate::diagnose::expiry;

/// The resource of this template that a signal from an instance of `owner` reaches.
pub fn receiver<'a>(
    target: &SignalTarget,
    owner: &'a Resource,
    resources: &'a Resources,
) -> Option<&'a Resource> {
    match target {
        SignalTarget::Resource { name: None, .. } => Some(owner),
        SignalTarget::Resource {
            name: Some(name), ..
        } => resources.named(name),
        SignalTarget::Handle(url) => {
            resources.condition_with_handle(url.as_str().strip_prefix(HANDLE_URL)?)
        }
        SignalTarget::Hook(_) | SignalTarget::Unknown => None,
    }
}

/// Judges where an instance of `owner` sends its signals.
pub fn judge(
    owner: &Resource,
    signals: &BootSignals,
    resources: &Resources,
    findings: &mut Findings,
) {
    let reaches_owner = |target: &SignalTarget| {
        *target == SignalTarget::Unknown
            || receiver(target, owner, resources).is_some_and(|found| found.name == owner.name)
    };
    let is_left_waiting = waits::waits(owner)
        && !signals
            .deciding()
            .flat_map(|signal| &signal.targets)
            .any(reaches_owner);
    for signal in &signals.all {
        for target in &signal.targets {
            let diagnosis = match target {
                SignalTarget::Resource {
                    name: Some(name),
                    is_own_stack,
                } if *name != owner.name => {
                    other_resource(owner, name, *is_own_stack, is_left_waiting, resources)
                }
                SignalTarget::Handle(url) => handle(url, receiver(target, owner, resources)),
                SignalTarget::Hook(name) => {
                    hook(owner, name, signal, resources, findings);
                    None
                }
                _ => None,
            };
            if let Some(diagnosis) = diagnosis {
                findings.add(signal.line, diagnosis);
            }
        }
    }
    two_signals(owner, signals, resources, findings);
    drain_hook(owner, signals, resources, findings);
}

fn other_resource(
    owner: &Resource,
    name: &str,
    is_own_stack: bool,
    is_left_waiting: bool,
    resources: &Resources,
) -> Option<Diagnosis> {
    let owner_name = &owner.name;
    let wrong = |why: &str| {
        let waiting = resources
            .all
            .iter()
            .filter(|resource| waits::waits(resource))
            .map(|resource| resource.name.as_str());
        let meant = nearest(name, waiting)
            .filter(|near| *near != name && !is_left_waiting)
            .unwrap_or(owner_name);
        Rule::TARGET
            .fault(format!("{owner_name} signals {name}, {why}"))
            .fix(format!("name the resource {meant}"))
    };
    Some(match resources.named(name) {
        Some(condition)
            if condition.is(WAIT_CONDITION) && condition.body.get("CreationPolicy").is_none() =>
        {
            wrong("which has no CreationPolicy, and so waits for its handle")
                .fix("signal the handle's URL")
        }
        Some(condition) if condition.is(WAIT_CONDITION) => return None,
        Some(other) if !waits::waits(other) => wrong("which waits for no signal"),
        Some(other) if other.is(GROUP) => wrong("which counts only its own instances"),
        Some(_) if is_left_waiting => wrong("and never itself"),
        Some(_) => return None,
        None if resources.left_out.iter().any(|absent| absent == name) => {
            wrong("which its condition leaves out")
        }
        None if is_own_stack || is_left_waiting => wrong("which the template does not have"),
        None => Rule::TARGET.not_checked(format!(
            "{owner_name} signals {name}, which may be in another stack"
        )),
    })
}

fn handle(url: &url::Url, condition: Option<&Resource>) -> Option<Diagnosis> {
    match (url.as_str().strip_prefix(HANDLE_URL), condition) {
        (Some(name), None) => Some(
            Rule::TARGET
                .fault(format!("no wait condition has the handle {name}"))
                .fix("add one, or signal the resource"),
        ),
        (Some(_), Some(_)) => None,
        (None, _) if expiry::has_passed(url) => Some(
            Rule::TARGET
                .fault("the handle's URL has expired")
                .fix(expiry::FIX),
        ),
        (None, _) => Some(Rule::TARGET.not_checked("the handle is not one of this template")),
    }
}

fn hook(
    owner: &Resource,
    name: &str,
    signal: &SentSignal,
    resources: &Resources,
    findings: &mut Findings,
) {
    let hooks = resources.hooks_of(owner, "LAUNCHING");
    let Some(hook) = hooks.iter().find(|hook| hook.name == Some(name)) else {
        let mut names = hooks
            .iter()
            .filter_map(|hook| hook.properties.get("LifecycleHookName"));
        if let Some(unknown) = names.find_map(|name| name.known().err()) {
            let what = format!("a launch hook's name in {}", owner.name);
            return findings.not_checked(Rule::HOOK, &what, &unknown);
        }
        let names: Vec<_> = hooks.iter().filter_map(|hook| hook.name).collect();
        let fix = if names.is_empty() {
            "add it to LifecycleHookSpecificationList".into()
        } else {
            format!("it has {}", names.join(", "))
        };
        let text = format!("{} has no launch hook {name}", owner.name);
        return findings.add(signal.line, Rule::HOOK.fault(text).fix(fix));
    };
    if let Some(agent) = &signal.agent {
        waits::judge_launch_hook(hook, name, agent, findings);
    }
}

/// The terminate hook that `leave` holds while it drains.
fn drain_hook(
    owner: &Resource,
    signals: &BootSignals,
    resources: &Resources,
    findings: &mut Findings,
) {
    let mut agents = signals
        .agents()
        .filter(|agent| agent.unknown(&["drain-timeout"]).is_none());
    let leave = agents.find_map(|agent| agent.plan.leave.as_ref().filter(|it| it.drain.is_some()));
    let Some((name, drain)) =
        leave.and_then(|leave| Some((leave.hook.as_deref()?, leave.drain_limit)))
    else {
        return;
    };
    if let Some(hook) = resources
        .hooks_of(owner, "TERMINATING")
        .iter()
        .find(|hook| hook.name == Some(name))
    {
        waits::judge_terminate_hook(hook, name, drain, findings);
    }
}

/// The stack takes the first signal of an instance, so the second verdict is lost.
fn two_signals(
    owner: &Resource,
    signals: &BootSignals,
    resources: &Resources,
    findings: &mut Findings,
) {
    let receivers = |signal: &SentSignal| -> Vec<&str> {
        let found = signal
            .targets
            .iter()
            .filter_map(|target| receiver(target, owner, resources));
        found.map(|resource| resource.name.as_str()).collect()
    };
    let on_path = |path| {
        let deciding = || {
            signals
                .on(path)
                .map(|(_, signal)| signal)
                .filter(|it| it.status != SentStatus::Failure)
        };
        let first = deciding().find(|signal| signal.program != Program::Script)?;
        let own = receivers(first);
        let shares =
            |other: &SentSignal| receivers(other).into_iter().find(|name| own.contains(name));
        let mut others = deciding().filter(|other| other.program != first.program);
        others.find_map(|other| Some((first, other, shares(other)?)))
    };
    let mut good = signals
        .boot
        .paths
        .iter()
        .filter(|path| path.failure.is_none());
    let Some((first, second, shared)) = good.find_map(on_path) else {
        return;
    };
    let (grade, condition) = match first.program {
        Program::Configured => (Grade::Warning, " if the image enables it"),
        _ => (Grade::Fault, ""),
    };
    let name = first.program.name();
    let text = format!(
        "{shared} has a second signaller: this line signals it, and so does {name}{condition}; the two can contradict each other"
    );
    let fix = match second.program {
        Program::Script => format!(
            "remove the line, which the CDK writes for addSignalOnExitCommand; or export CFN_READY_WAIT=1 before it, in place of {name}"
        ),
        _ => "keep one of the two".into(),
    };
    findings.add(second.line, Rule::TWO_SIGNALS.finding(grade, text).fix(fix));
}
