//! Judges each resource together with the signals that the whole template sends to it.

use std::collections::HashMap;

use aws::signal::DEADLINE_ACTIONS;
use template::document::Document;
use template::evaluate::Parameters;
use template::resources::{GROUP, Resource, Resources, WAIT_CONDITION};
use template::role::Role;
use template::text::Unknown;
use template::timeouts;

use super::findings::Findings;
use super::flow::{self, FailureHandling};
use super::rules::Rule;
use super::signal::{BootSignals, Program, SentSignal, SentStatus, SignalTarget};
use super::{counts, targets, waits};

/// An instance or a group, with what it sends.
pub struct Owner<'a> {
    pub resource: &'a Resource,
    pub signals: BootSignals,
    /// Whether a finding says that its boot may not work.
    pub is_in_doubt: bool,
    pub failures: FailureHandling,
}

pub struct Receivers<'a> {
    document: &'a Document,
    parameters: &'a Parameters,
    resources: &'a Resources,
    owners: &'a [Owner<'a>],
    /// For each resource's name, the owners that can signal SUCCESS to it.
    incoming: HashMap<&'a str, Vec<&'a Owner<'a>>>,
}

impl<'a> Receivers<'a> {
    pub fn new(
        document: &'a Document,
        parameters: &'a Parameters,
        resources: &'a Resources,
        owners: &'a [Owner<'a>],
    ) -> Self {
        let mut incoming: HashMap<_, Vec<&Owner>> = HashMap::new();
        for owner in owners {
            let targets = owner.signals.deciding().flat_map(|signal| &signal.targets);
            for receiver in
                targets.filter_map(|it| targets::receiver(it, owner.resource, resources))
            {
                let known = incoming.entry(receiver.name.as_str()).or_default();
                if !known.last().is_some_and(|last| std::ptr::eq(*last, owner)) {
                    known.push(owner);
                }
            }
        }
        Receivers {
            document,
            parameters,
            resources,
            owners,
            incoming,
        }
    }

    fn goes_to(&self, signal: &SentSignal, owner: &Owner, resource: &Resource) -> bool {
        let mut receivers = (signal.targets.iter())
            .filter_map(|it| targets::receiver(it, owner.resource, self.resources));
        receivers.any(|receiver| receiver.name == resource.name)
    }

    pub fn judge(&self, resource: &Resource, findings: &mut Findings) {
        if let Some(policy) = resource
            .body
            .get("CreationPolicy")
            .filter(|_| resource.is_launcher())
        {
            let text = format!(
                "{} has a CreationPolicy, but only an instance, a group or a wait condition can wait for a signal",
                resource.name
            );
            let finding = Rule::CREATION_POLICY
                .warning(text)
                .fix("move it to the group");
            return findings.add(policy.line, finding);
        }
        let incoming = (self.incoming.get(resource.name.as_str())).map_or(&[][..], Vec::as_slice);
        let own = (self.owners.iter()).find(|owner| std::ptr::eq(owner.resource, resource));
        let mut own_targets = own
            .iter()
            .flat_map(|own| &own.signals.all)
            .flat_map(|signal| &signal.targets);
        let completes_hook = own_targets.any(|target| matches!(target, SignalTarget::Hook(_)));
        // A signal to a resource that cannot wait is reported where it is sent.
        let is_signalled = !incoming.is_empty() && own.is_some();
        if waits::waits(resource)
            || is_signalled
            || completes_hook
            || waits::has_count_of_zero(resource)
        {
            let agents = incoming.iter().flat_map(|owner| {
                let signals = owner
                    .signals
                    .deciding()
                    .filter(|signal| self.goes_to(signal, owner, resource));
                signals.filter_map(|signal| signal.agent.as_ref())
            });
            let agent = agents.max_by_key(|agent| agent.plan.timing.timeout);
            waits::WaitCheck {
                resource,
                agent,
                may_read_stack: agent
                    .map_or(Ok(false), |_| self.may_read_stack(resource, incoming)),
                is_signalled,
                completes_hook,
                uses_cfn_ready: own.is_some_and(|own| own.signals.uses_cfn_ready),
                findings,
            }
            .judge();
            counts::judge(resource, self.count_signals(resource, incoming), findings);
            if resource.is(GROUP) {
                counts::judge_grace_period(resource, self.resources, findings);
            }
        }
        if waits::waits(resource) {
            self.judge_arrival(resource, own, incoming, findings);
        }
    }

    fn may_read_stack(&self, resource: &Resource, incoming: &[&Owner]) -> Result<bool, Unknown> {
        for owner in incoming {
            if !Role::of(self.resources, owner.resource)?.allows_on_stack(DEADLINE_ACTIONS)? {
                return Ok(false);
            }
        }
        timeouts::are_visible(self.document, self.parameters, resource).map(|()| true)
    }

    /// `usize::MAX` if a group of unknown size is among the owners.
    fn count_signals(&self, resource: &Resource, incoming: &[&Owner]) -> usize {
        let of_owner = |owner: &&Owner| {
            let on_path = |path| {
                let sent = owner
                    .signals
                    .on(path)
                    .filter(|(_, signal)| signal.status != SentStatus::Failure);
                sent.filter(|(_, signal)| self.goes_to(signal, owner, resource))
                    .count()
            };
            let capacity = owner.resource.capacity();
            let instances = capacity.map_or(1, |capacity| capacity.number().unwrap_or(usize::MAX));
            instances.saturating_mul(
                owner
                    .signals
                    .boot
                    .paths
                    .iter()
                    .map(on_path)
                    .max()
                    .unwrap_or(0),
            )
        };
        incoming.iter().map(of_owner).fold(0, usize::saturating_add)
    }

    /// Whether a resource that waits gets its signal.
    fn judge_arrival(
        &self,
        resource: &Resource,
        own: Option<&Owner>,
        incoming: &[&Owner],
        findings: &mut Findings,
    ) {
        let name = &resource.name;
        if let Some(template) = self.resources.other_launch_template(resource) {
            let text = format!(
                "some instances of {name} come from another launch template, whose user data is not read"
            );
            return findings.add(template.line, Rule::USER_DATA.not_checked(text));
        }
        let mut is_seen = false;
        for owner in incoming {
            let goes_to_it = |signal: &SentSignal| {
                signal.program != Program::Configured && self.goes_to(signal, owner, resource)
            };
            is_seen |= owner.signals.deciding().any(goes_to_it);
            if owner.signals.boot.unread.is_some() {
                continue;
            }
            let signal = flow::judge_reach(name, &owner.signals, goes_to_it, findings);
            let signal = signal.filter(|signal| !signal.is_in_doubt && !owner.is_in_doubt);
            if let (Some(signal), FailureHandling::Sound(step)) = (signal, &owner.failures) {
                let mut text = format!("{} reaches {name}", signal.program.name());
                if let Some(step) = step.as_ref().filter(|_| signal.program == Program::Script) {
                    text += &format!(
                        ", and says FAILURE if {} fails",
                        super::flow::describe(step)
                    );
                }
                findings.add(signal.line, Rule::SIGNAL_REACHED.pass(text));
            }
        }
        // Any instance may signal a wait condition.
        let candidates: Vec<_> = match own {
            _ if is_seen => return,
            Some(own) => vec![own],
            None => self.owners.iter().collect(),
        };
        self.explain_silence(resource, &candidates, findings);
    }

    /// Says why no signal to `resource` is seen, unless another finding does.
    fn explain_silence(&self, resource: &Resource, owners: &[&Owner], findings: &mut Findings) {
        let (name, is_condition) = (&resource.name, resource.is(WAIT_CONDITION));
        let all = || {
            owners
                .iter()
                .flat_map(|owner| owner.signals.all.iter().map(move |signal| (*owner, signal)))
        };
        let hidden = all().find_map(|(owner, signal)| match &signal.status {
            SentStatus::Unknown(unknown) if owner.signals.is_hidden(signal) => Some(unknown),
            _ => None,
        });
        if let Some(Unknown { line, source }) = hidden {
            let text = format!("whether {name} gets its signal depends on {source}");
            return findings.add(*line, Rule::SIGNAL_REACHED.not_checked(text));
        }
        let is_explained = |owner: &&Owner| {
            let (boot, mut targets) = (
                &owner.signals.boot,
                owner
                    .signals
                    .deciding()
                    .filter(|it| it.program != Program::Configured)
                    .flat_map(|signal| &signal.targets),
            );
            let is_wrong = |target: &SignalTarget| match target {
                SignalTarget::Unknown => true,
                SignalTarget::Hook(_) => false,
                _ => targets::receiver(target, owner.resource, self.resources)
                    .is_none_or(|it| !waits::waits(it) && it.name != owner.resource.name),
            };
            boot.unread.is_some() || !boot.problems.is_empty() || targets.any(is_wrong)
        };
        if owners.iter().any(is_explained) {
            return;
        }
        for owner in owners {
            let is_meant = |signal: &SentSignal| {
                let may_be_own = !is_condition && signal.targets.contains(&SignalTarget::Unknown);
                signal.status != SentStatus::Failure
                    && (may_be_own || self.goes_to(signal, owner, resource))
            };
            if let Some((signal, function)) = owner
                .signals
                .unreached
                .iter()
                .find(|(signal, _)| is_meant(signal))
            {
                return findings.add(
                    signal.line,
                    flow::never_reached(name, function.as_deref(), &owner.signals),
                );
            }
        }
        let written = owners
            .iter()
            .find_map(|owner| owner.signals.boot.files_with_signal.first_key_value());
        let unseen = owners
            .iter()
            .find_map(|owner| owner.signals.boot.unseen.as_ref());
        let other_user = is_condition
            .then(|| self.resources.other_user_of_handle(resource))
            .flatten();
        let rule = Rule::SIGNAL_REACHED;
        let (line, finding) = match (written, other_user, unseen) {
            (Some((path, line)), ..) => (*line, rule.not_checked(format!("{name} may get its signal from {path}, but nothing is seen to run that in this boot"))),
            (_, Some(other), _) => (other.body.line, rule.not_checked(format!("{name} may get its signal from {}, which is given its handle", other.name))),
            (.., Some((line, program))) => (*line, rule.not_checked(format!("{name} may get its signal from {program}, whose code the template does not show"))),
            _ => {
                let only_failure = all().any(|(owner, signal)| signal.status == SentStatus::Failure && self.goes_to(signal, owner, resource));
                let awaited = if only_failure { "SUCCESS" } else { "one" };
                let text = format!("{name} waits for a signal, and nothing visible sends it {awaited}; an image may");
                let fix = if owners.iter().any(|owner| owner.signals.uses_cfn_ready) {
                    "run `cfn-ready enable` in the user data"
                } else {
                    "end the user data with cfn-signal -e $?"
                };
                (resource.body.line, rule.warning(text).fix(fix))
            }
        };
        findings.add(line, finding);
    }
}
