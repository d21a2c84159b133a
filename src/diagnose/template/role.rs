//! Whether the instances' role has the IAM actions that their signals and checks need.

use aws::Scope;
use aws::signal::{AuthChoice, DEADLINE_ACTIONS, TargetSpec};
use base::Grade;
use template::resources::{Resource, Resources};
use template::role::Role;
use template::script::program_name;

use super::agent::Agent;
use super::findings::Findings;
use super::rules::Rule;
use super::signal::{BootSignals, Program};

const SIGNAL: &str = "cloudformation:SignalResource";
/// Nothing works without these. The other actions have a fallback, or a bucket's policy can grant them.
const ESSENTIAL: [&str; 5] = [
    SIGNAL,
    "autoscaling:CompleteLifecycleAction",
    "autoscaling:DescribeAutoScalingGroups",
    "autoscaling:DescribeScalingActivities",
    "elasticloadbalancing:DescribeTargetHealth",
];

/// False if a signal may fail for want of a permission.
pub fn judge(
    owner: &Resource,
    signals: &BootSignals,
    resources: &Resources,
    findings: &mut Findings,
) -> bool {
    let mut is_sound = true;
    for signal in signals.deciding() {
        let program = signals.call_of(signal).and_then(|call| call.words.first());
        if program.is_some_and(|program| program_name(program.as_str()) == "aws") {
            // Its keys may come from elsewhere.
            if Role::of(resources, owner).is_ok_and(|role| role.names(SIGNAL) == Ok(false)) {
                let text = format!(
                    "the aws CLI needs {SIGNAL}, which no role of {} allows",
                    owner.name
                );
                let fix = "allow it on the stack, or use cfn-signal, which needs no role";
                findings.add(signal.line, Rule::PERMISSIONS.warning(text).fix(fix));
                is_sound = false;
            }
        } else if let Some(agent) = &signal.agent {
            let is_script = signal.program == Program::Script;
            is_sound &= has_actions(
                owner,
                &needed_actions(agent, signals, is_script),
                signal.line,
                resources,
                findings,
            );
            is_sound &= is_script || can_find_stack(owner, agent, signal.line, resources, findings);
        }
    }
    is_sound
}

/// A `cfn-signal` line that waits for the checks has its own target and credentials.
fn needed_actions(agent: &Agent, signals: &BootSignals, is_script: bool) -> Vec<&'static str> {
    let (mut plan, boot) = (agent.plan.clone(), &signals.boot);
    plan.delivery.targets.retain(|_| !is_script);
    plan.join
        .take_if(|_| boot.call_of("join").is_none() && !boot.units.contains_key("cfn-ready-join"));
    let must_sign = |target: &TargetSpec| matches!(target, TargetSpec::Stack(it) if it.auth == AuthChoice::Sigv4);
    let is_needed =
        |action: &&str| *action != SIGNAL || plan.delivery.targets.iter().any(must_sign);
    let permissions = plan.permissions().into_iter().filter(|permission| {
        !matches!(permission.scope, Scope::UnlessInMetadata(_))
            && permission.actions != DEADLINE_ACTIONS
    });
    let mut actions: Vec<_> = permissions
        .flat_map(|it| it.actions)
        .copied()
        .filter(is_needed)
        .collect();
    actions.sort_unstable();
    actions.dedup();
    actions
}

fn has_actions(
    owner: &Resource,
    actions: &[&str],
    line: usize,
    resources: &Resources,
    findings: &mut Findings,
) -> bool {
    if actions.is_empty() {
        return true;
    }
    let lacking = Role::of(resources, owner).and_then(|role| {
        let results = actions
            .iter()
            .map(|action| Ok((*action, role.names(action)?)));
        let results = results.collect::<Result<Vec<_>, _>>()?.into_iter();
        Ok((
            role.resource,
            results
                .filter(|(_, is_named)| !is_named)
                .map(|(action, _)| action)
                .collect::<Vec<_>>(),
        ))
    });
    let (role, lacking) = match lacking {
        Ok((_, lacking)) if lacking.is_empty() => return true,
        Ok(found) => found,
        Err(unknown) => {
            let what = format!("whether {} may call {}", owner.name, actions.join(", "));
            findings.not_checked(Rule::PERMISSIONS, &what, &unknown);
            return true;
        }
    };
    let is_fatal = role.is_none() || lacking.iter().any(|action| ESSENTIAL.contains(action));
    let cause = role.map_or(format!("{} has no instance profile", owner.name), |role| {
        format!("the role {} does not allow that", role.name)
    });
    let text = format!("cfn-ready needs {}, but {cause}", lacking.join(", "));
    let finding = Rule::PERMISSIONS.finding(
        if is_fatal {
            Grade::Fault
        } else {
            Grade::Warning
        },
        text,
    );
    findings.add(
        line,
        finding.fix("allow these actions in the role of the instance profile"),
    );
    !is_fatal
}

/// What the configuration does not name comes from the instance's tags.
fn can_find_stack(
    owner: &Resource,
    agent: &Agent,
    line: usize,
    resources: &Resources,
    findings: &mut Findings,
) -> bool {
    let needs_tags = |target: &TargetSpec| matches!(target, TargetSpec::Stack(it) if it.stack.is_none() || it.resource.is_none());
    let in_metadata = resources.launch_setting(owner, "MetadataOptions/InstanceMetadataTags");
    if !agent.plan.delivery.targets.iter().any(needs_tags)
        || agent.unknown(&["stack", "resource"]).is_some()
        || in_metadata.is_some_and(|setting| setting.known().map_or(true, |it| it == "enabled"))
    {
        return true;
    }
    match Role::of(resources, owner).and_then(|role| role.names("ec2:DescribeTags")) {
        Ok(true) => return true,
        Ok(false) => {
            let text = format!(
                "cfn-ready is not told its stack and resource, and {} can read its tags neither from the metadata service nor with ec2:DescribeTags",
                owner.name
            );
            let fix = format!(
                "give it --stack ${{AWS::StackName}} and --resource {}, or those keys in [signal]",
                owner.name
            );
            findings.add(line, Rule::FIND_STACK.warning(text).fix(fix));
        }
        Err(unknown) => findings.not_checked(
            Rule::FIND_STACK,
            "whether cfn-ready may read its stack from the instance's tags",
            &unknown,
        ),
    }
    false
}
