//! The verdict on cloud-init. Pure.

use base::text::{count, excerpt};
use base::{Finding, Permanence, WindowStart, mask_url_secrets};

use super::facts::{Absence, Document, Files, Runner, Status};
use super::files::LOG;
use super::output::OUTPUT_LOG;
use crate::unit::USER_DATA_UNIT;

/// How far cloud-init has got.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    Absent(Absence),
    /// Holds what it is doing.
    Running(String),
    /// Holds a sentence that names the file and the cause.
    Unreadable(String),
    /// This stage's unit waits for the agent.
    WaitsForAgent(String),
    /// The last stage is ordered after this unit, which waits for the agent.
    BehindAgent(String),
    NeverStarted(String),
    /// It ended without a result, or without one of its stages. Holds the cause.
    CutShort(String),
    Finished,
}

pub(super) fn progress(files: &Files, runner: &Runner) -> Progress {
    let status = files.status.content();
    match (&files.result, &files.status, runner) {
        (Document::Unreadable(cause), ..) | (Document::Read(_), Document::Unreadable(cause), _) => {
            Progress::Unreadable(cause.clone())
        }
        (.., Runner::Stopping) => {
            Progress::Running("it was cut short, perhaps by a shutdown".into())
        }
        (Document::Read(_), ..) => match status.and_then(unfinished_stage) {
            Some(cause) => Progress::CutShort(cause),
            None if files.is_lingering => Progress::Running(
                "its stages have ended, but it is still running and may yet reboot the host".into(),
            ),
            None => Progress::Finished,
        },
        _ => match (files.absence, runner, &files.status) {
            (Some(absence), ..) => Progress::Absent(absence),
            (_, Runner::Ended { unit, how }, _) => {
                Progress::CutShort(format!("{unit} {how}, and cloud-init left no result"))
            }
            (_, Runner::NeverStarted(unit), _) => Progress::NeverStarted(unit.clone()),
            (.., Document::Unreadable(cause)) => Progress::Unreadable(cause.clone()),
            (_, Runner::WaitsForAgent(unit), _) => Progress::WaitsForAgent(unit.clone()),
            (_, Runner::BehindAgent(unit), _) => Progress::BehindAgent(unit.clone()),
            _ => Progress::Running(match status.map(|status| &status.stage) {
                Some(Some(stage)) => format!("its stage {} is running", excerpt(stage, 40)),
                Some(None) => "it is between two stages, and has no result yet".into(),
                None => "it has not started yet".into(),
            }),
        },
    }
}

/// A stage that was killed or masked leaves no error, and the later ones still run.
fn unfinished_stage(status: &Status) -> Option<String> {
    status.stages().find_map(|(name, stage)| match stage.start {
        _ if stage.finished.is_some() => None,
        Some(_) => Some(format!("its stage {name} began, and never finished")),
        // The local stage runs no user data, and some images leave it out.
        None if name == "init-local" => None,
        None => Some(format!("its stage {name} never ran")),
    })
}

/// The errors so far, each with its stage where that is known.
pub(super) fn errors<'a>(
    files: &'a Files,
    runner: &Runner,
) -> Vec<(Option<&'static str>, &'a str)> {
    let stages = files.status.content().into_iter().flat_map(Status::stages);
    let mut errors: Vec<_> = stages
        .flat_map(|(name, stage)| stage.errors.iter().map(move |error| (Some(name), &**error)))
        .collect();
    if let (true, Some(result)) = (errors.is_empty(), files.result.content()) {
        errors.extend(result.errors.iter().map(|error| (None, &**error)));
    }
    errors.extend(skipped_user_data(files));
    // This is how newer releases record the SIGTERM of a shutdown.
    errors.retain(|(_, error)| *runner != Runner::Stopping || !error.starts_with("sys.exit("));
    errors
}

/// All warnings, each with its stage.
fn warnings(files: &Files) -> Vec<(Option<&'static str>, &str)> {
    let stages = files.status.content().into_iter().flat_map(Status::stages);
    let listed =
        stages.flat_map(|(name, stage)| stage.warnings().map(move |text| (Some(name), text)));
    let logged = files.logged_warnings.iter();
    listed
        .chain(logged.map(|text| (Some("init"), text.as_str())))
        .collect()
}

/// What cloud-init's warning means if it is about user data that was meant for cloud-init. The
/// warning itself quotes the start of the user data, which may be a secret. A part of another type
/// is for another program, as `application/node.eks.aws` is.
fn ignored_user_data(warning: &str) -> Option<&'static str> {
    if warning.starts_with("Unhandled non-multipart (") {
        return Some(
            "cloud-init ignored the user data, which starts with neither #! nor #cloud-config; \
             check that it is encoded in base64 only once",
        );
    }
    warning
        .starts_with("Unhandled unknown content-type (text/")
        .then_some(
            "cloud-init ignored a text part of the user data; check the part's Content-Type and \
         first line, and that it is encoded in base64 only once",
        )
}

/// The warnings which mean that user data did not run, each with its stage.
fn skipped_user_data(files: &Files) -> Vec<(Option<&'static str>, &str)> {
    let mut warnings = warnings(files);
    // cloud-init calls a part empty both if it is not YAML and if it holds only comments.
    let has_bad_yaml = warnings
        .iter()
        .any(|(_, text)| text.starts_with("Failed loading yaml blob"));
    warnings.retain_mut(|(_, text)| {
        if let Some(meaning) = ignored_user_data(text) {
            *text = meaning;
            return true;
        }
        let is_unmerged = text.starts_with("Failed at merging in cloud config part")
            && (has_bad_yaml || !text.ends_with("empty cloud config"));
        is_unmerged || text.starts_with("Used fallback datasource")
    });
    warnings
}

/// Why user data has failed for good, if it has. It holds none of a script's output.
pub(super) fn failure(files: &Files, runner: &Runner) -> Option<String> {
    match (errors(files, runner).split_first(), progress(files, runner)) {
        (Some(((stage, error), others)), _) => {
            let stage = stage.map_or("a stage".into(), |name| format!("its stage {name}"));
            let error = quoted(error);
            Some(match others.len() {
                0 => format!("{stage} failed: {error}"),
                more => format!("{stage} failed: {error}; and {}", count(more, "more error")),
            })
        }
        (None, Progress::CutShort(cause)) => Some(cause),
        (None, _) => None,
    }
}

/// One of cloud-init's messages, on one line.
pub(super) fn quoted(message: &str) -> String {
    excerpt(&mask_url_secrets(message), 400)
}

pub(super) fn failed(reason: String) -> Finding {
    Finding::broken(reason)
        .with_permanence(Permanence::Permanent)
        .then_run("cloud-init status --long")
        .then_run(format!("tail -n 50 {OUTPUT_LOG}"))
}

fn settled(reason: impl Into<String>) -> Finding {
    Finding::ready(reason).steady(WindowStart::Settled)
}

/// The verdict where no error is known.
pub(super) fn judge(files: &Files, progress: Progress, has_script_result: bool) -> Finding {
    let finding = match progress {
        Progress::Absent(absence) => Finding::broken(format!(
            "{absence}, so no user data runs; leave this check out, or enable cloud-init"
        ))
        .with_permanence(Permanence::Permanent),
        Progress::Running(activity) => Finding::pending(activity),
        Progress::Unreadable(cause) => Finding::unknown(cause),
        Progress::WaitsForAgent(unit) if unit == USER_DATA_UNIT && has_script_result => settled(
            "its earlier stages ended well, and the script's own result stands for the last",
        ),
        Progress::WaitsForAgent(unit) => {
            let or_hand_over = if unit == USER_DATA_UNIT {
                ", or hand over the script's result with `--exit-code $?`"
            } else {
                ""
            };
            Finding::broken(format!(
                "{unit} waits for cfn-ready, so cloud-init cannot finish before cfn-ready ends; run \
                 cfn-ready as its own unit, with `systemctl start --no-block cfn-ready.service`{or_hand_over}"
            ))
            .with_permanence(Permanence::Permanent)
        }
        Progress::BehindAgent(unit) => Finding::broken(format!(
            "{USER_DATA_UNIT} is ordered after {unit}, which waits for cfn-ready, so it cannot start before \
             cfn-ready ends; use the shipped cfn-ready.service, or give that unit DefaultDependencies=no"
        ))
        .with_permanence(Permanence::Permanent),
        Progress::NeverStarted(unit) => Finding::broken(format!(
            "{unit} never started, and nothing pulls it in, so no user data runs"
        ))
        .then_run(format!("systemctl status {unit}")),
        Progress::CutShort(cause) => failed(cause),
        Progress::Finished => settled("every stage has finished without an error"),
    };
    match degradation(files) {
        Some(warning) if finding.is_ready() => finding.warn(warning),
        _ => finding,
    }
}

/// The verdict where only the end of user data is awaited.
pub(super) fn judge_end(progress: Progress, runner: &Runner, is_time_up: bool) -> Finding {
    match progress {
        Progress::Running(activity) | Progress::Unreadable(activity)
            if *runner != Runner::Unknown && !is_time_up =>
        {
            Finding::pending(activity)
        }
        Progress::Running(activity) | Progress::Unreadable(activity) => {
            settled(format!("{activity}; it is not awaited any longer"))
        }
        _ => settled("there is no user data to wait for"),
    }
}

fn degradation(files: &Files) -> Option<String> {
    let (_, first) = *warnings(files).first()?;
    let source = if files.logged_warnings.is_empty() {
        "`cloud-init status --long`"
    } else {
        LOG
    };
    Some(format!(
        "cloud-init is degraded: {}; {source} lists all warnings",
        quoted(first)
    ))
}
