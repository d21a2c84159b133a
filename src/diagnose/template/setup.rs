//! Whether a boot that sets cfn-ready up does so in a way that works.

use base::Diagnosis;
use template::boot::{Boot, Call, CallKind};
use template::script::program_name;

use super::agent::{Agent, Image, written_files};
use super::findings::Findings;
use super::rules::Rule;
use super::signal::{BootSignals, Program, SentSignal};
use crate::check::CheckKind;

/// False if it does not, or may not.
pub fn judge(signals: &BootSignals, image: &Image, findings: &mut Findings) -> bool {
    let mut is_sound = true;
    for signal in signals.deciding() {
        let Some(call) = signals.call_of(signal) else {
            continue;
        };
        let finding = if signal.program == Program::Script {
            link(signal, call, &signals.boot, image)
        } else {
            start(call, &signals.boot, image)
        };
        let waits_for_itself =
            || later_unit(signal.agent.as_ref()?, call, signal.program, &signals.boot);
        if let Some(finding) = finding.or_else(waits_for_itself) {
            findings.add(call.line, finding);
            is_sound = false;
        }
    }
    is_sound
}

/// cfn-ready must be installed and configured before it starts, and it must start.
fn start(call: &Call, boot: &Boot, image: &Image) -> Option<Diagnosis> {
    let rule = Rule::SETUP_ORDER;
    if let Some((_, line)) = boot
        .installs_cfn_ready
        .filter(|(order, _)| *order > call.order)
    {
        let text = format!("this line needs cfn-ready, which is not installed until line {line}");
        return Some(rule.fault(text).fix("move it below that line"));
    }
    let is_started = boot
        .units
        .get("cfn-ready")
        .is_some_and(|unit| unit.started.is_some());
    let written_later = written_files(&boot.files, &[])
        .first()
        .map(|(_, text)| text.line(0));
    match (call.kind, written_later) {
        (CallKind::EnableUnit, _) if !is_started && !boot.reboots => {
            let text =
                "cfn-ready.service is enabled but not started, so it does not run in this boot";
            Some(rule.fault(text).fix("add --now --no-block"))
        }
        (CallKind::StartUnit, Some(line))
            if written_files(&call.config, &[]).is_empty() && !image.is_described =>
        {
            let text = format!(
                "cfn-ready.service starts before its configuration is written at line {line}, and ends at once without a check"
            );
            Some(rule.fault(text).fix("start it after that"))
        }
        _ => None,
    }
}

/// A script that waits for cfn-ready cannot go on to do what cfn-ready waits for.
fn later_unit(agent: &Agent, call: &Call, program: Program, boot: &Boot) -> Option<Diagnosis> {
    if call.is_in_background || call.kind == CallKind::EnableUnit || program == Program::Enable {
        return None;
    }
    let is_unit = call.kind == CallKind::StartUnit;
    let awaited = agent
        .plan
        .checks
        .iter()
        .filter(|check| !check.advisory)
        .find_map(|check| match &check.spec {
            CheckKind::CloudInit(_) if is_unit => Some("the end of the user data".to_owned()),
            CheckKind::Unit(spec) => {
                let mut later = boot
                    .units
                    .iter()
                    .filter(|(_, unit)| unit.started > Some(call.order));
                let (name, unit) = later.find(|(name, _)| {
                    spec.covers(name) || spec.covers(&format!("{name}.service"))
                })?;
                check
                    .name
                    .contains(name.as_str())
                    .then(|| format!("{name}, which is not started until line {}", unit.line))
            }
            _ => None,
        })?;
    let text = format!("the script waits here for cfn-ready, and cfn-ready waits for {awaited}");
    let fix = if is_unit {
        "add --no-block"
    } else {
        "move this line to the end"
    };
    Some(Rule::SETUP_ORDER.fault(text).fix(fix))
}

/// Only cfn-ready's own `cfn-signal` knows `CFN_READY_WAIT`, and Python cannot run it.
fn link(signal: &SentSignal, call: &Call, boot: &Boot, image: &Image) -> Option<Diagnosis> {
    let path = call.words.first()?.as_str();
    let program = program_name(path);
    if program.starts_with("python") && (call.is_linked || call.waits_for_checks) {
        let text =
            format!("{program} cannot run cfn-ready's cfn-signal, which is no Python script");
        return Some(
            Rule::LINK
                .fault(text)
                .fix(format!("drop `{program}` from the line")),
        );
    }
    if call.has_unexported_wait {
        let text = "CFN_READY_WAIT is not exported, so this signal does not wait for the checks";
        return Some(Rule::LINK.fault(text).fix("write `export` before it"));
    }
    if !call.waits_for_checks || image.is_described {
        return None;
    }
    let is_ours = call.is_linked || program == "cfn-ready";
    let has_no_check = signal.agent.as_ref().is_some_and(Agent::has_no_check);
    // What the boot does not install is in the image, perhaps with its link and its configuration.
    if boot.installs_cfn_ready.is_none() || boot.runs_unseen_code {
        let text = "CFN_READY_WAIT=1 needs cfn-ready's link and a check, and the template does not show both";
        let fix = "if the image has them, give its files with --config";
        return (!is_ours || has_no_check).then(|| Rule::LINK.not_checked(text).fix(fix));
    }
    if !is_ours {
        let text = format!(
            "nothing makes {path} a link to cfn-ready, and the original ignores CFN_READY_WAIT=1 and the checks"
        );
        return Some(
            Rule::LINK
                .fault(text)
                .fix("call `cfn-ready signal` in its place"),
        );
    }
    let text = "CFN_READY_WAIT=1 is set and no check is configured, so nothing is sent";
    has_no_check.then(|| {
        Rule::CONFIG
            .fault(text)
            .fix("write a check to /etc/cfn-ready/config.toml before this line")
    })
}
