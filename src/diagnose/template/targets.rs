//! Where each sender's signals arrive, and whether two senders can contradict each other.

use base::text::nearest;
use base::{Diagnosis, Grade};
use template::resources::{GROUP, HANDLE_URL, Resource, Resources, WAIT_CONDITION};
use template::text::reference;

use super::findings::Findings;
use super::sender::{Kind, Sender, SignalTarget};
use super::signals::SUBJECT;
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
            let handle = url.as_str().strip_prefix(HANDLE_URL)?;
            let waits_for_it = |resource: &&Resource| {
                resource
                    .property("Handle")
                    .is_some_and(|own| reference(own.as_str()) == Some(handle))
            };
            resources.all.iter().find(waits_for_it)
        }
        SignalTarget::Hook(_) | SignalTarget::Unknown => None,
    }
}

/// Judges where the `senders` on an instance of `owner` send their signals.
pub fn judge(owner: &Resource, senders: &[Sender], resources: &Resources, findings: &mut Findings) {
    let reaches_owner = |target: &SignalTarget| {
        *target == SignalTarget::Unknown
            || receiver(target, owner, resources).is_some_and(|found| found.name == owner.name)
    };
    let is_left_waiting = waits::waits(owner)
        && !senders
            .iter()
            .flat_map(|sender| &sender.targets)
            .any(reaches_owner);
    for sender in senders {
        for target in &sender.targets {
            let diagnosis = match target {
                SignalTarget::Resource {
                    name: Some(name),
                    is_own_stack,
                } if *name != owner.name => {
                    other_resource(owner, name, *is_own_stack, is_left_waiting, resources)
                }
                SignalTarget::Handle(url) => handle(url, receiver(target, owner, resources)),
                SignalTarget::Hook(name) => {
                    hook(owner, name, sender, resources, findings);
                    None
                }
                _ => None,
            };
            if let Some(diagnosis) = diagnosis {
                findings.add(sender.line, diagnosis);
            }
        }
    }
    two_signallers(owner, senders, resources, findings);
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
        Diagnosis::new(
            SUBJECT,
            Grade::Fault,
            format!("{owner_name} signals {name}, {why}"),
        )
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
        None => Diagnosis::new(
            SUBJECT,
            Grade::NotChecked,
            format!("{owner_name} signals {name}, which may be in another stack"),
        ),
    })
}

fn handle(url: &url::Url, condition: Option<&Resource>) -> Option<Diagnosis> {
    let fault = |text: String| Diagnosis::new(SUBJECT, Grade::Fault, text);
    match (url.as_str().strip_prefix(HANDLE_URL), condition) {
        (Some(name), None) => Some(
            fault(format!("no wait condition has the handle {name}"))
                .fix("add one, or signal the resource"),
        ),
        (Some(_), Some(_)) => None,
        (None, _) if expiry::has_passed(url) => {
            Some(fault("the handle's URL has expired".into()).fix(expiry::FIX))
        }
        (None, _) => Some(Diagnosis::new(
            SUBJECT,
            Grade::NotChecked,
            "the handle is not one of this template",
        )),
    }
}

fn hook(
    owner: &Resource,
    name: &str,
    sender: &Sender,
    resources: &Resources,
    findings: &mut Findings,
) {
    let hooks = resources.hooks_of(owner, "LAUNCHING");
    let Some(hook) = hooks.iter().find(|hook| hook.name == name) else {
        if let Some(unknown) = hooks
            .iter()
            .find_map(|hook| hook.properties.get("LifecycleHookName")?.known().err())
        {
            return findings.not_checked(
                "hook",
                &format!("a launch hook's name in {}", owner.name),
                &unknown,
            );
        }
        let names: Vec<_> = hooks.iter().map(|hook| hook.name.as_str()).collect();
        let fix = if names.is_empty() {
            "add it to LifecycleHookSpecificationList".into()
        } else {
            format!("it has {}", names.join(", "))
        };
        let text = format!("{} has no launch hook {name}", owner.name);
        return findings.add(
            sender.line,
            Diagnosis::new("hook", Grade::Fault, text).fix(fix),
        );
    };
    if let Some(agent) = &sender.agent {
        waits::judge_hook(hook, agent, findings);
    }
}

/// The stack takes the first signal of an instance, so the second sender's verdict is lost.
fn two_signallers(
    owner: &Resource,
    senders: &[Sender],
    resources: &Resources,
    findings: &mut Findings,
) {
    let receivers = |sender: &Sender| -> Vec<&str> {
        let found = sender
            .targets
            .iter()
            .filter_map(|target| receiver(target, owner, resources));
        found.map(|resource| resource.name.as_str()).collect()
    };
    let deciding = senders.iter().filter(|sender| !sender.is_fallback);
    let Some(first) = deciding.clone().find(|sender| sender.kind != Kind::Script) else {
        return;
    };
    let (own, name) = (receivers(first), first.kind.name());
    let shares = |other: &Sender| receivers(other).into_iter().find(|name| own.contains(name));
    let Some((second, shared)) = deciding
        .filter(|other| other.kind != first.kind)
        .find_map(|other| Some((other, shares(other)?)))
    else {
        return;
    };
    let (grade, condition) = match first.kind {
        Kind::Configured => (Grade::Warning, " if the image enables it"),
        _ => (Grade::Fault, ""),
    };
    let text = format!(
        "{shared} has a second signaller: this line signals it, and so does {name}{condition}; the two can contradict each other"
    );
    let fix = match second.kind {
        Kind::Script => format!(
            "remove the line, which the CDK writes for addSignalOnExitCommand; or export CFN_READY_WAIT=1 before it, in place of {name}"
        ),
        _ => "keep one of the two".into(),
    };
    findings.add(second.line, Diagnosis::new(SUBJECT, grade, text).fix(fix));
}
