//! Whether an update of a group of etcd members can cost the cluster its quorum.

use aws::signal::TargetSpec;
use etcd::{ClusterSize, EtcdSpec, Level};
use template::resources::{Resource, Resources};
use template::text::{Text, Unknown};

use super::agent::{Agent, PLACEHOLDER};
use super::findings::Findings;
use super::placeholders::flag_value;
use super::rules::Rule;
use super::signal::{BootSignals, Program};
use super::update_policy::{self, Risk};
use super::waits::{REFRESH, ROLLING, WILL_REPLACE};
use crate::check::CheckKind;

const LEAVE_UNIT: &str = "cfn-ready-leave";
const ADD_LEAVE: &str =
    "add a terminate hook to LifecycleHookSpecificationList, and enable cfn-ready-leave.service";

/// Whether terminations wait until they are safe.
enum TerminationGuard {
    Held,
    /// There is a hook, and `leave` is configured, but only the image can start it.
    UpToImage,
    /// Says what is missing.
    Missing(String),
}

pub struct QuorumCheck<'a, 'f> {
    pub group: &'a Resource,
    pub resources: &'a Resources,
    pub signals: &'a BootSignals,
    /// Whether `leave`'s unit runs on the instance on which `doctor` does.
    pub is_leave_running: bool,
    pub findings: &'a mut Findings<'f>,
}

fn etcd_of(agent: &Agent) -> Option<&EtcdSpec> {
    agent
        .plan
        .checks
        .iter()
        .find_map(|check| match &check.spec {
            // `discover` alone says nothing: it is also on where there is no member to find.
            CheckKind::Etcd(spec) if !spec.endpoints.is_empty() || spec.size.is_some() => {
                Some(spec)
            }
            _ => None,
        })
}

impl<'a> QuorumCheck<'a, '_> {
    /// Says nothing of a group that runs no member, or that does not use cfn-ready.
    pub fn judge(&mut self) {
        if !self.signals.uses_cfn_ready {
            return;
        }
        if !self.runs_members() {
            return self.report_if_hidden();
        }
        // Only the configuration says whether `leave` holds the hook. A finding says why it is not known.
        let has_hook = !self
            .resources
            .hooks_of(self.group, "TERMINATING")
            .is_empty();
        let mut agents = self
            .signals
            .all
            .iter()
            .filter(|signal| signal.program != Program::Script);
        if has_hook && agents.any(|signal| signal.agent.is_none()) {
            return;
        }
        self.report_deadlock();
        let name = &self.group.name;
        let risks = update_policy::risks(self.group, self.configured_size(), self.findings);
        let (line, termination_guard) = (self.group.body.line, self.termination_guard());
        for Risk { line, text, fix } in risks {
            let diagnosis = match termination_guard {
                TerminationGuard::Held => Rule::ETCD_UPDATE.pass(format!(
                    "`leave` lets members go one by one. Without it, {text}"
                )),
                TerminationGuard::UpToImage => Rule::ETCD_UPDATE.not_checked(format!(
                    "{text}, unless the image enables {LEAVE_UNIT}.service"
                )),
                TerminationGuard::Missing(_) => Rule::ETCD_UPDATE
                    .fault(text)
                    .fix(format!("{fix}; or {ADD_LEAVE}")),
            };
            self.findings.add(line, diagnosis);
        }
        let exposed =
            format!("a rollback or a scale-in of {name} can terminate a member that quorum needs");
        let diagnosis = match termination_guard {
            TerminationGuard::Held => Rule::ETCD_LEAVE.pass(format!(
                "a terminate hook and `leave` hold each member of {name} until it can be spared"
            )),
            TerminationGuard::UpToImage => Rule::ETCD_LEAVE.warning(format!(
                "nothing here starts {LEAVE_UNIT}.service; without it, {exposed}"
            )),
            TerminationGuard::Missing(what) => Rule::ETCD_LEAVE
                .warning(format!("{what}, so {exposed}"))
                .fix(ADD_LEAVE),
        };
        self.findings.add(line, diagnosis);
    }

    fn agents(&self) -> impl Iterator<Item = &'a Agent> + use<'a> {
        self.signals.agents()
    }

    fn call(&self, verb: &str) -> Option<&'a [Text]> {
        self.signals.boot.call_of(verb)
    }

    /// The level `spare` refuses a voter beyond the cluster's size, and the hook holds the update until it passes.
    fn report_deadlock(&mut self) {
        let is_stuck = |agent: &Agent| {
            let has_hook =
                (agent.plan.delivery.targets.iter()).any(|it| matches!(it, TargetSpec::Hook(_)));
            let is_spare =
                etcd_of(agent).is_some_and(|it| it.level == Level::Spare && it.size.is_some());
            has_hook && is_spare && agent.unknown(&["etcd-require"]).is_none()
        };
        let mut agents = self
            .signals
            .deciding()
            .filter_map(|signal| signal.agent.as_ref());
        if let Some(setting) =
            update_policy::launches_first(self.group).filter(|_| agents.any(is_stuck))
        {
            let text = format!(
                "an update of {} removes the old member only after the new one has passed its launch hook, and the level `spare` passes only after the old one has gone",
                self.group.name
            );
            let fix = "set etcd-require = \"all\" in [run]";
            self.findings
                .add(setting.line, Rule::ETCD_UPDATE.fault(text).fix(fix));
        }
    }

    /// A node that asks only for quorum is a client of the cluster.
    fn runs_members(&self) -> bool {
        let mut units = self.signals.boot.units.keys();
        self.agents()
            .filter_map(etcd_of)
            .any(|etcd| etcd.level != Level::Quorum)
            || self.call("join").is_some()
            || units.any(|unit| {
                ["etcd", "etcd2", "etcd-member", "cfn-ready-join"].contains(&unit.as_str())
            })
    }

    /// The cluster's voters as configured, if that says so.
    fn configured_size(&self) -> Option<Result<usize, Unknown>> {
        if let Some(unknown) = self.agents().find_map(|agent| agent.unknown(&["size"])) {
            return Some(Err(unknown.clone()));
        }
        let of_join = || {
            flag_value(self.call("join")?, "--etcd-size")?
                .as_str()
                .parse()
                .ok()
        };
        self.agents()
            .find_map(|agent| match etcd_of(agent)?.size? {
                ClusterSize::Fixed(voters) => Some(voters),
                ClusterSize::Group => None,
            })
            .or_else(of_join)
            .map(Ok)
    }

    /// Says so if the group replaces instances, and what they run cannot be seen.
    fn report_if_hidden(&mut self) {
        let Resource { name, body } = self.group;
        let is_hidden = (self.signals.boot.unread.is_some() && self.signals.configured.is_none())
            || self.agents().any(|agent| agent.unknown(&[]).is_some());
        let policy = [ROLLING, REFRESH, WILL_REPLACE]
            .iter()
            .find_map(|path| body.at(path));
        if let (Some(policy), true) = (policy, is_hidden) {
            let text = format!(
                "the template does not show whether {name} runs etcd, so its updates are not held against quorum"
            );
            self.findings.add(
                policy.line,
                Rule::ETCD_UPDATE
                    .not_checked(text)
                    .fix("if it does, give --etcd-size"),
            );
        }
    }

    fn termination_guard(&mut self) -> TerminationGuard {
        let (name, call) = (&self.group.name, self.call("leave"));
        let hooks = self.resources.hooks_of(self.group, "TERMINATING");
        if hooks.is_empty() {
            return TerminationGuard::Missing(format!("{name} has no terminate hook"));
        }
        let of_call = call
            .and_then(|words| flag_value(words, "--lifecycle-hook"))
            .map(|name| name.fill(|it| self.resources.stand_in(it).unwrap_or(PLACEHOLDER.into())));
        let wanted = of_call.or_else(|| {
            self.agents()
                .find_map(|agent| agent.plan.leave.as_ref()?.hook.clone())
        });
        let is_started = call.is_some()
            || self.call("enable").is_some()
            || self.is_leave_running
            || self.signals.boot.units.contains_key(LEAVE_UNIT);
        let Some(wanted) = wanted else {
            // The running unit may have the hook's name in a drop-in of the image.
            return if self.is_leave_running {
                TerminationGuard::Held
            } else {
                TerminationGuard::Missing(format!(
                    "no `leave` is configured for the terminate hook of {name}"
                ))
            };
        };
        let Some(hook) = hooks.iter().find(|hook| hook.name == Some(&wanted)) else {
            let is_unknown =
                wanted.contains(PLACEHOLDER) || hooks.iter().any(|hook| hook.name.is_none());
            return if is_unknown {
                TerminationGuard::UpToImage
            } else {
                TerminationGuard::Missing(format!(
                    "`leave` holds the hook {wanted}, which is no terminate hook of {name}"
                ))
            };
        };
        let knows_etcd = self.agents().any(|agent| etcd_of(agent).is_some())
            || call
                .is_some_and(|words| words.iter().any(|word| word.as_str().starts_with("--etcd")));
        if !knows_etcd {
            return TerminationGuard::Missing(
                "`leave` has no etcd settings and only drains".into(),
            );
        }
        if hook.is_separate {
            let text = format!(
                "the hook {wanted} is a resource of its own, which a rollback can delete before the instances"
            );
            self.findings.add(
                hook.properties.line,
                Rule::ETCD_LEAVE
                    .warning(text)
                    .fix("move it into the group's LifecycleHookSpecificationList"),
            );
        }
        if is_started {
            TerminationGuard::Held
        } else {
            TerminationGuard::UpToImage
        }
    }
}
