//! Whether a resource waits for signals, and whether it waits longer than cfn-ready does.

use std::time::Duration;

use aws::signal::DEADLINE_ACTIONS;
use base::duration::{format_duration, parse};
use base::{DEADLINE_MARGIN, Diagnosis, Grade, MIN_HOOK_WAIT, Timing};
use template::item::{Item, is_on};
use template::resources::{GROUP, Hook, Resource, WAIT_CONDITION};
use template::text::Unknown;

use super::agent::Agent;
use super::findings::Findings;
use super::rules::Rule;

pub const ROLLING: &str = "UpdatePolicy/AutoScalingRollingUpdate";
pub const REFRESH: &str = "UpdatePolicy/AutoScalingInstanceRefresh";
pub const WILL_REPLACE: &str = "UpdatePolicy/AutoScalingReplacingUpdate/WillReplace";
pub const RESOURCE_SIGNAL: &str = "CreationPolicy/ResourceSignal";
const DEADLINE_KEYS: [&str; 2] = ["timeout", "stable-for"];
const HOUR: Duration = Duration::from_secs(3600);
/// What a timeout should leave for the boot and the delivery, beside cfn-ready's deadline.
const ALLOWANCE: Duration = Duration::from_secs(300);
/// The least time that a boot is given before cfn-ready starts.
const BOOT: Duration = Duration::from_secs(60);

/// One of CloudFormation's timeouts.
struct Timeout {
    name: &'static str,
    key: &'static str,
    longest: Duration,
    /// Plain seconds, in place of ISO 8601.
    is_in_seconds: bool,
}

const CREATION: Timeout = Timeout {
    name: "CreationPolicy Timeout",
    key: "Timeout",
    longest: Duration::from_secs(12 * 3600),
    is_in_seconds: false,
};
const PAUSE: Timeout = Timeout {
    name: "rolling update's PauseTime",
    key: "PauseTime",
    longest: HOUR,
    is_in_seconds: false,
};
const OF_HANDLE: Timeout = Timeout {
    name: "Timeout",
    is_in_seconds: true,
    ..CREATION
};

impl Timeout {
    fn write(&self, time: Duration) -> String {
        if self.is_in_seconds {
            time.as_secs().to_string()
        } else {
            format!("PT{}M", time.as_secs().div_ceil(60))
        }
    }

    fn read(&self, text: &str) -> Option<Duration> {
        let is_well_formed = if self.is_in_seconds {
            text.parse::<u32>().is_ok()
        } else {
            text.starts_with("PT")
        };
        parse(text)
            .ok()
            .filter(|time| is_well_formed && *time <= self.longest)
    }

    /// The value to advise, which is never above what CloudFormation allows.
    fn enough(&self, timing: Option<Timing>) -> String {
        let deadline = timing.map_or(Duration::from_secs(900), |timing| timing.timeout);
        self.write((deadline + ALLOWANCE).min(self.longest))
    }
}

/// Whether a creation or an update of it waits for a signal, or may.
pub fn waits(resource: &Resource) -> bool {
    let count = resource
        .body
        .at(RESOURCE_SIGNAL)
        .map(|signal| signal.get("Count").map(Item::number));
    let rolling = resource
        .body
        .at(ROLLING)
        .and_then(|rolling| rolling.get("WaitOnResourceSignals"));
    !matches!(count, None | Some(Some(Ok(0))))
        || is_on(rolling).unwrap_or(true)
        || resource.is(WAIT_CONDITION)
}

/// The number of signals that a `CreationPolicy` names.
pub fn awaited(resource: &Resource) -> Option<&Item> {
    resource.body.at(RESOURCE_SIGNAL)?.get("Count")
}

pub fn has_count_of_zero(resource: &Resource) -> bool {
    awaited(resource).is_some_and(|count| count.number() == Ok(0))
}

/// Judges one resource that waits for signals or is sent some.
pub struct WaitCheck<'a, 'f> {
    pub resource: &'a Resource,
    /// The agent that signals it, where cfn-ready is in use.
    pub agent: Option<&'a Agent>,
    /// Whether its agent may read the stack's timeout.
    pub may_read_stack: Result<bool, Unknown>,
    /// Whether anything is seen to signal it.
    pub is_signalled: bool,
    /// Whether its instances complete a launch hook.
    pub completes_hook: bool,
    pub uses_cfn_ready: bool,
    pub findings: &'a mut Findings<'f>,
}

impl WaitCheck<'_, '_> {
    pub fn judge(&mut self) {
        let name = &self.resource.name;
        if let Err(unknown) = self.creation() {
            self.findings.not_checked(
                Rule::CREATION_POLICY,
                &format!("the CreationPolicy of {name}"),
                &unknown,
            );
        }
        if !self.resource.is(GROUP) {
            return;
        }
        if let Err(unknown) = self.update() {
            self.findings.not_checked(
                Rule::UPDATE_POLICY,
                &format!("the UpdatePolicy of {name}"),
                &unknown,
            );
        }
    }

    fn add(&mut self, item: &Item, finding: Diagnosis) {
        self.findings.add(item.line, finding);
    }

    fn timing(&self) -> Option<Timing> {
        self.agent.map(|agent| agent.plan.timing)
    }

    fn creation(&mut self) -> Result<(), Unknown> {
        let Resource { name, body } = self.resource;
        match (body.at(RESOURCE_SIGNAL), body.get("Properties")) {
            (Some(signal), _) => match signal.get("Count") {
                Some(count) if count.number()? == 0 => {
                    let grade = if waits(self.resource) || !self.is_signalled {
                        Grade::Pass
                    } else {
                        Grade::Warning
                    };
                    let text = format!(
                        "the CreationPolicy of {name} has Count 0, so creation waits for no signal"
                    );
                    self.add(count, Rule::CREATION_POLICY.finding(grade, text));
                }
                _ => self.timeout(signal, &CREATION)?,
            },
            (None, Some(properties)) if self.resource.is(WAIT_CONDITION) => {
                self.timeout(properties, &OF_HANDLE)?
            }
            // A group may wait only in its updates.
            (None, _) if waits(self.resource) || !self.is_signalled => {}
            (None, _) => {
                let text = format!(
                    "{name} has no CreationPolicy with a ResourceSignal, so creation waits for no signal"
                );
                let count = match self.resource.capacity() {
                    Some(capacity) => capacity.number().map_or("Count: CAPACITY, ".into(), |it| {
                        format!("Count: {}, ", it.max(1))
                    }),
                    None => String::new(),
                };
                let timeout = CREATION.enough(self.timing());
                let fix = format!(
                    "add CreationPolicy: {{ResourceSignal: {{{count}Timeout: {timeout}}}}}"
                );
                self.add(body, Rule::CREATION_POLICY.fault(text).fix(fix));
            }
        }
        Ok(())
    }

    fn update(&mut self) -> Result<(), Unknown> {
        let Resource { name, body } = self.resource;
        let policy = body.get("UpdatePolicy").unwrap_or(body);
        if is_on(body.at(WILL_REPLACE))? {
            if body.at(RESOURCE_SIGNAL).is_some() {
                let text = format!("an update replaces {name} whole, under its CreationPolicy");
                self.add(policy, Rule::UPDATE_POLICY.pass(text));
            }
            return Ok(());
        }
        match (body.at(ROLLING), body.at(REFRESH)) {
            (Some(rolling), _) if is_on(rolling.get("WaitOnResourceSignals"))? => {
                self.timeout(rolling, &PAUSE)?
            }
            (Some(rolling), _) => {
                let grade = if self.is_signalled {
                    Grade::Fault
                } else {
                    Grade::Warning
                };
                let text = format!(
                    "WaitOnResourceSignals is off for {name}, so a rolling update waits for no signal"
                );
                let fix = format!(
                    "set WaitOnResourceSignals: true and PauseTime: {}",
                    PAUSE.enough(self.timing())
                );
                let place = rolling.get("WaitOnResourceSignals").unwrap_or(rolling);
                self.add(place, Rule::UPDATE_POLICY.finding(grade, text).fix(fix));
            }
            (None, Some(refresh)) if self.completes_hook => {
                let text = format!("an instance refresh of {name} waits for its launch hook");
                self.add(refresh, Rule::UPDATE_POLICY.pass(text));
            }
            (None, Some(refresh)) => {
                let text = format!("an instance refresh of {name} waits for no stack signal");
                let how = if self.uses_cfn_ready {
                    "and --lifecycle-hook"
                } else {
                    "that the instance completes"
                };
                let fix = format!("gate it with a launch hook {how}");
                self.add(refresh, Rule::UPDATE_POLICY.warning(text).fix(fix));
            }
            (None, None) => {
                let text =
                    format!("{name} has no rolling update, so an update replaces no instance");
                self.add(policy, Rule::UPDATE_POLICY.pass(text));
            }
        }
        Ok(())
    }

    fn timeout(&mut self, policy: &Item, timeout: &Timeout) -> Result<(), Unknown> {
        let given = policy.get(timeout.key);
        let (text, by_default) = match given {
            Some(given) => (given.known()?, ""),
            None if timeout.is_in_seconds => return Ok(()),
            None => ("PT5M", " by default"),
        };
        let stated = format!(
            "the {} of {} is {text}{by_default}",
            timeout.name, self.resource.name
        );
        let place = given.unwrap_or(policy);
        let Some(theirs) = timeout.read(text) else {
            let text = format!(
                "{stated}, but it must be a time of at most {}",
                timeout.write(timeout.longest)
            );
            self.add(place, Rule::TIMEOUT.fault(text));
            return Ok(());
        };
        match self
            .agent
            .map(|agent| (agent.plan.timing, agent.unknown(&DEADLINE_KEYS)))
        {
            None if theirs < BOOT => {
                let text = format!("{stated}, and hardly any instance boots in under a minute");
                let fix = format!("raise it, as to {}", timeout.enough(None));
                self.add(place, Rule::TIMEOUT.warning(text).fix(fix));
            }
            None => self.add(place, Rule::TIMEOUT.pass(stated)),
            Some((_, Some(unknown))) => {
                self.findings
                    .not_checked(Rule::DEADLINE, "cfn-ready's deadline", unknown)
            }
            Some((timing, None)) => {
                let follows_stack = !timeout.is_in_seconds
                    && self.agent.is_some_and(|agent| agent.plan.follows_stack());
                let is_too_short = theirs < timing.timeout + timing.stable_for + BOOT;
                match &self.may_read_stack {
                    Ok(true) if follows_stack => {
                        self.findings.add(
                            place.line,
                            followed(&stated, theirs, timing, self.completes_hook),
                        );
                        return Ok(());
                    }
                    Err(unknown) if follows_stack && is_too_short => {
                        let what = format!("{stated}; whether cfn-ready may read and follow it");
                        self.findings.not_checked(Rule::DEADLINE, &what, unknown);
                        return Ok(());
                    }
                    _ => {}
                }
                let can_be_raised = timing.timeout + ALLOWANCE <= timeout.longest;
                let fix = if can_be_raised {
                    format!(
                        "raise it to {}, or lower --timeout",
                        timeout.enough(Some(timing))
                    )
                } else {
                    let (longest, deadline) = (
                        timeout.write(timeout.longest),
                        format_duration(timeout.longest - ALLOWANCE),
                    );
                    format!(
                        "lower --timeout to {deadline} and set it to {longest}, the most that CloudFormation allows"
                    )
                };
                let fix = if follows_stack {
                    let actions = DEADLINE_ACTIONS.join(", ");
                    format!("{fix}; or let the instance's role follow it, with {actions}")
                } else {
                    fix
                };
                self.findings.add(
                    place.line,
                    outlasts(Rule::DEADLINE, &stated, theirs, timing, fix),
                );
            }
        }
        Ok(())
    }
}

/// Auto Scaling holds an instance for at most 100 heartbeat timeouts, or 48 hours. Returns that time,
/// and its line.
fn global_timeout(hook: &Hook, name: &str, findings: &mut Findings) -> Option<(Duration, usize)> {
    let heartbeat = hook.properties.get("HeartbeatTimeout");
    let seconds = heartbeat
        .map_or(Ok(3600), Item::number)
        .inspect_err(|unknown| {
            findings.not_checked(
                Rule::HOOK,
                &format!("the HeartbeatTimeout of {name}"),
                unknown,
            );
        });
    let longest = Duration::from_secs(seconds.ok()?.saturating_mul(100) as u64).min(48 * HOUR);
    Some((longest, heartbeat.unwrap_or(hook.properties).line))
}

pub fn judge_launch_hook(hook: &Hook, name: &str, agent: &Agent, findings: &mut Findings) {
    if hook.is_separate {
        let text = format!(
            "the hook {name} is a resource of its own, so the group's first instances start before it exists"
        );
        let fix = "move it into the group's LifecycleHookSpecificationList";
        findings.add(hook.properties.line, Rule::HOOK.warning(text).fix(fix));
    }
    match (
        global_timeout(hook, name, findings),
        agent.unknown(&DEADLINE_KEYS),
    ) {
        (None, _) => {}
        (_, Some(unknown)) => findings.not_checked(Rule::HOOK, "cfn-ready's deadline", unknown),
        (Some((longest, line)), None) => {
            findings.add(line, hook_outlasts(name, longest, agent.plan.timing))
        }
    }
}

pub fn judge_terminate_hook(hook: &Hook, name: &str, drain: Duration, findings: &mut Findings) {
    if let Some((longest, line)) =
        global_timeout(hook, name, findings).filter(|(longest, _)| *longest < drain)
    {
        let [longest, drain] = [longest, drain].map(format_duration);
        let text = format!(
            "the hook {name} holds an instance for at most {longest}, and the drain may take {drain}"
        );
        let fix = "raise its HeartbeatTimeout, of which that is 100 times, or lower drain-timeout";
        findings.add(line, Rule::HOOK.warning(text).fix(fix));
    }
}

/// Whether a launch hook, which heartbeats can extend to `longest`, outlasts cfn-ready's deadline.
pub(crate) fn hook_outlasts(name: &str, longest: Duration, timing: Timing) -> Diagnosis {
    let stated = format!(
        "the GlobalTimeout of the hook {name} is {}",
        format_duration(longest)
    );
    let fix = "raise its HeartbeatTimeout, of which it is 100 times, or lower --timeout".into();
    outlasts(Rule::HOOK, &stated, longest, timing, fix)
}

/// For a timeout from which `run` takes its deadline.
fn followed(stated: &str, theirs: Duration, timing: Timing, has_hook: bool) -> Diagnosis {
    if has_hook && theirs > MIN_HOOK_WAIT {
        let most = format_duration(MIN_HOOK_WAIT);
        let text =
            format!("{stated}, and cfn-ready waits for up to {most}, which any launch hook allows");
        return Rule::DEADLINE.pass(text);
    }
    if theirs < DEADLINE_MARGIN + timing.stable_for + BOOT {
        let text = format!("{stated}, which leaves under a minute for the boot");
        return Rule::DEADLINE.warning(text).fix("raise it");
    }
    let margin = format_duration(DEADLINE_MARGIN);
    let text = format!("{stated}, and cfn-ready's deadline is {margin} before it ends");
    Rule::DEADLINE.pass(text)
}

/// Their clock starts at the launch, and ours only when the agent does.
fn outlasts(rule: Rule, stated: &str, theirs: Duration, timing: Timing, fix: String) -> Diagnosis {
    let (ours, deadline) = (
        timing.timeout + timing.stable_for,
        format_duration(timing.timeout),
    );
    if theirs <= ours {
        let text = format!(
            "{stated}, which does not outlast cfn-ready's deadline of {deadline}: it would time out before it hears a reason"
        );
        rule.fault(text).fix(fix)
    } else if theirs < ours + BOOT {
        let text = format!(
            "{stated}, which leaves under a minute for the boot beside cfn-ready's deadline of {deadline}"
        );
        rule.warning(text).fix(fix)
    } else {
        rule.pass(format!(
            "{stated}, which outlasts cfn-ready's deadline of {deadline}"
        ))
    }
}
