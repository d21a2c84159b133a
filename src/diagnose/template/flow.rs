//! The two questions about a boot's paths: is the signal sent when all goes well, and is FAILURE sent
//! when a step fails?

use base::{Diagnosis, Grade};
use template::boot::{BootPath, Failure, Step};
use template::script::{always_succeeds, is_minor};

use super::findings::Findings;
use super::rules::Rule;
use super::signal::{BootSignals, Program, SentSignal, SentStatus};

/// What the stack hears on a path after a step has failed.
enum Outcome<'a> {
    Failure,
    /// cfn-ready's checks decide, or it is not known.
    Open,
    /// This signal says SUCCESS all the same.
    SuccessAfter(&'a SentSignal),
    /// It has heard SUCCESS already.
    SuccessBefore(&'a SentSignal),
    Nothing,
}

/// The answer to the second question.
pub enum FailureHandling {
    /// A finding says what is wrong, or what is not known.
    Reported,
    /// With the last step whose failure is seen to send FAILURE.
    Sound(Option<Step>),
}

fn outcome<'a>(signals: &'a BootSignals, path: &'a BootPath) -> Outcome<'a> {
    let failed_at = path.failure.as_ref().map_or(0, |it| it.signals_before);
    let (mut heard, mut outcome) = (Vec::new(), Outcome::Nothing);
    // A resource counts only an instance's first signal.
    for (position, signal) in signals.on(path) {
        if signal.targets.iter().all(|target| heard.contains(&target)) && !signal.targets.is_empty()
        {
            continue;
        }
        heard.extend(&signal.targets);
        outcome = match signal.status {
            SentStatus::Failure => return Outcome::Failure,
            SentStatus::Checked | SentStatus::Unknown(_) => return Outcome::Open,
            SentStatus::Success if position < failed_at => Outcome::SuccessBefore(signal),
            SentStatus::Success => Outcome::SuccessAfter(signal),
        };
    }
    if path.goes_down && may_signal_after_reboot(signals) {
        return Outcome::Open;
    }
    let mut awaited = signals.deciding().flat_map(|signal| &signal.targets);
    match outcome {
        Outcome::SuccessBefore(_) if awaited.any(|target| !heard.contains(&target)) => {
            Outcome::Nothing
        }
        outcome => outcome,
    }
}

/// The next boot is not followed.
fn may_signal_after_reboot(signals: &BootSignals) -> bool {
    signals.boot.runs_in_each_boot || !signals.boot.files_with_signal.is_empty()
}

pub fn describe(step: &Step) -> String {
    format!("{} at line {}", step.program, step.line)
}

pub fn judge_failures(signals: &BootSignals, findings: &mut Findings) -> FailureHandling {
    let boot = &signals.boot;
    let unknown = signals.deciding().find_map(|signal| match &signal.status {
        SentStatus::Unknown(unknown) if !signal.is_in_doubt && !signals.is_hidden(signal) => {
            Some(unknown)
        }
        _ => None,
    });
    if let Some(unknown) = unknown {
        findings.not_checked(
            Rule::FALSE_SUCCESS,
            "whether the signal says SUCCESS or FAILURE",
            unknown,
        );
        return FailureHandling::Reported;
    }
    let mut failed: Vec<_> = (boot.paths.iter())
        .filter_map(|path| Some((path.failure.as_ref()?, path, outcome(signals, path))))
        .collect();
    // cfn-init does the set-up, so it comes first. Otherwise the last step does.
    failed.sort_by_key(|(failure, ..)| {
        std::cmp::Reverse((failure.step.is_cfn_init(), failure.order))
    });
    let is_reported = |outcome: &Outcome| matches!(outcome, Outcome::Failure | Outcome::Open);
    let can_fail = boot.waits_for_step
        || failed.iter().any(|(.., outcome)| is_reported(outcome))
        || signals
            .all
            .iter()
            .any(|signal| signal.status == SentStatus::Failure);
    let comes_first = |is_init: bool| {
        failed.iter().any(|(other, _, outcome)| {
            (!is_init || other.step.is_cfn_init()) && !matches!(outcome, Outcome::SuccessBefore(_))
        })
    };
    let problem = |(failure, path, outcome): &(&Failure, &BootPath, Outcome)| {
        let (step, is_init) = (&failure.step, failure.step.is_cfn_init());
        let mut reported = failed
            .iter()
            .filter(|(.., outcome)| is_reported(outcome))
            .map(|(other, ..)| &other.step);
        match outcome {
            // A later test decides, such as of a counter or of a file that the step leaves.
            _ if reported.clone().any(|other| other == step) && path.branch.is_some() => None,
            // The script lets this call fail, and relies on another.
            Outcome::SuccessAfter(_) if failure.is_tested && reported.any(Step::is_cfn_init) => {
                None
            }
            // Not every step must count. But cfn-init must, and so must some step.
            Outcome::SuccessAfter(signal) if is_init || (!can_fail && !failure.is_tested) => {
                Some((
                    signal.line,
                    false_success(failure, signals.call_of(signal)?.status_of.as_ref()),
                ))
            }
            Outcome::SuccessBefore(signal) if !comes_first(is_init) => {
                let text = format!("SUCCESS is sent before {} has run", describe(step));
                Some((
                    signal.line,
                    Rule::EARLY_SUCCESS
                        .warning(text)
                        .fix("move the signal to the end, with -e $?"),
                ))
            }
            // Until the program that signals is installed, there is no way to send FAILURE.
            Outcome::Nothing
                if is_init || (failure.order > boot.installed_at && !is_minor(&step.program)) =>
            {
                Some((step.line, not_sent(step, path, signals)))
            }
            _ => None,
        }
    };
    if let Some((line, finding)) = failed.iter().find_map(problem) {
        findings.add(line, finding);
        return FailureHandling::Reported;
    }
    let is_always_sent = |step: &&Step| {
        let mut own = failed.iter().filter(|(failure, ..)| failure.step == **step);
        &*step.program != "exit" && own.all(|(.., outcome)| matches!(outcome, Outcome::Failure))
    };
    let mut steps = failed.iter().map(|(failure, ..)| &failure.step);
    FailureHandling::Sound(steps.find(is_always_sent).cloned())
}

fn false_success(failure: &Failure, status_of: Option<&Step>) -> Diagnosis {
    let step = &failure.step;
    let text = format!("if {} fails, SUCCESS is sent all the same", describe(step));
    let fix = format!("save $? right after {}, and give that to -e", step.program);
    match status_of.filter(|other| *other != step) {
        Some(other) => {
            let grade = if always_succeeds(&other.program) && !failure.is_tested {
                Grade::Fault
            } else {
                Grade::Warning
            };
            let text = format!("{text}, since $? is the status of {}", describe(other));
            Rule::FALSE_SUCCESS.finding(grade, text).fix(fix)
        }
        None => Rule::FALSE_SUCCESS.warning(text).fix(fix),
    }
}

fn not_sent(step: &Step, path: &BootPath, signals: &BootSignals) -> Diagnosis {
    let (cause, is_errexit) = match &path.end {
        Some(end) if end == step && &*step.program == "exit" => {
            ("this exit ends the script".into(), false)
        }
        Some(end) if path.goes_down || path.hangs || &*end.program == "exit" => (
            format!(
                "if {} fails, {} ends the script",
                step.program,
                describe(end)
            ),
            false,
        ),
        Some(_) if step.is_cfn_init() => ("if cfn-init fails, -e ends the script".into(), true),
        Some(_) => (
            format!(
                "if a step such as this {} fails, -e ends the script",
                step.program
            ),
            true,
        ),
        None => (
            format!("if {} fails, the script skips the signal", step.program),
            false,
        ),
    };
    let text = format!("{cause}; no FAILURE is sent, so the stack waits for its timeout");
    let fix = if signals
        .deciding()
        .any(|signal| signal.program != Program::Script)
    {
        "start cfn-ready before this line, so that it watches the rest of the script"
    } else if is_errexit {
        "send the signal from a trap at the top, as in trap 'cfn-signal -e $? ...' EXIT"
    } else {
        "send FAILURE there, with cfn-signal -e 1"
    };
    Rule::FAILURE_NOT_SENT.warning(text).fix(fix)
}

/// The first question, for the resource `name` and the signals that go to it. Returns one that is sent
/// on every path on which all goes well, or else adds a finding.
pub fn judge_reach<'a>(
    name: &str,
    signals: &'a BootSignals,
    goes_to_it: impl Fn(&SentSignal) -> bool,
    findings: &mut Findings,
) -> Option<&'a SentSignal> {
    let is_wanted =
        |signal: &SentSignal| signal.status != SentStatus::Failure && goes_to_it(signal);
    let sent_on = |path| {
        signals
            .on(path)
            .map(|(_, signal)| signal)
            .find(|signal| is_wanted(signal))
    };
    let (good, bad): (Vec<_>, Vec<_>) =
        (signals.boot.paths.iter()).partition(|path| path.failure.is_none());
    let Some(signal) = good.iter().find_map(|path| sent_on(path)) else {
        let (path, signal) = bad.iter().find_map(|path| Some((path, sent_on(path)?)))?;
        let step = describe(&path.failure.as_ref()?.step);
        let text = format!("the signal to {name} is sent only if {step} fails");
        findings.add(signal.line, Rule::SIGNAL_REACHED.not_checked(text));
        return None;
    };
    let is_silent = |path: &&&'a BootPath| {
        sent_on(path).is_none() && !matches!(outcome(signals, path), Outcome::Failure)
    };
    let Some(path) = good.iter().find(is_silent) else {
        return Some(signal);
    };
    let test = path
        .branch
        .map_or("a test".into(), |line| format!("the test at line {line}"));
    let finding = match &path.end {
        Some(end) if path.goes_down && may_signal_after_reboot(signals) => after_reboot(name, end),
        Some(end) if path.goes_down => {
            let text = format!(
                "after {test}, {} can take the host down before it signals {name}",
                describe(end)
            );
            Rule::SIGNAL_REACHED.warning(text).fix(AFTER_REBOOT)
        }
        _ => Rule::SIGNAL_REACHED.not_checked(format!(
            "whether the script signals {name} depends on {test}"
        )),
    };
    findings.add(signal.line, finding);
    None
}

fn after_reboot(name: &str, reboot: &Step) -> Diagnosis {
    let text = format!(
        "after {}, whether {name} is signalled depends on the next boot",
        describe(reboot)
    );
    Rule::SIGNAL_REACHED.not_checked(text)
}

const AFTER_REBOOT: &str =
    "signal before the reboot, or from a unit in the next boot: user data runs only once";

/// For a signal that no path gets to. `function` is the one whose body holds it.
pub fn never_reached(name: &str, function: Option<&str>, signals: &BootSignals) -> Diagnosis {
    let mut paths: Vec<_> = signals.boot.paths.iter().collect();
    paths.sort_by_key(|path| {
        (
            path.failure.is_some(),
            std::cmp::Reverse(path.failure.as_ref().map(|it| it.order)),
        )
    });
    let stated = format!("the signal to {name} is never sent");
    let rule = Rule::SIGNAL_REACHED;
    let path = paths.first();
    match (path.and_then(|path| Some((path.end.as_ref()?, *path))), function) {
        (Some((end, path)), _) if path.goes_down && may_signal_after_reboot(signals) => after_reboot(name, end),
        (Some((end, path)), _) if path.goes_down => rule.fault(format!("{stated}: {} takes the host down first", describe(end))).fix(AFTER_REBOOT),
        (Some((end, path)), _) if path.hangs => rule.fault(format!("{stated}: {} never ends in user data", describe(end))).fix("remove it, or move it into a unit"),
        (_, Some(function)) => rule.fault(format!("{stated}: the script does not get to it in the function {function}")).fix(format!("call {function}, or set it as a trap for EXIT")),
        (Some((end, _)), None) => rule.fault(format!("{stated}: {} ends the script first", describe(end))).fix("move the signal above that line"),
        (None, None) => rule.fault(format!("{stated}: with these parameters it is in a branch that is not taken, or in a trap that is replaced")),
    }
}
