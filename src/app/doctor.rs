//! `doctor`: would `run` work here? It takes `run`'s flags, asks only what changes nothing, and sends no signal.

use base::duration::format_duration;
use base::text::count;
use base::{Diagnosis, Format, Grade};
use tokio::time::Instant;
use tracing::level_filters::LevelFilter;

use super::interrupt::{INTERRUPTED, Interrupt};
use super::loaded::{Loaded, NO_CHECKS, aws_for};
use super::{console, exit, log, template};
use crate::cli::native::CommandLine;
use crate::cli::template::FailOn;
use crate::config::Plan;
use crate::diagnose;
use crate::report::{diagnoses_as_report, diagnoses_as_sarif, diagnoses_as_text, render_diagnoses};

pub async fn main(command_line: &CommandLine) -> u8 {
    let began = Instant::now();
    log::start_at(LevelFilter::ERROR, command_line.verbose);
    if let Some(file) = &command_line.template {
        return match template::examine(command_line, file) {
            Ok(diagnoses) => finish(command_line, diagnoses, Needs::default(), began, true),
            Err(errors) => exit::with_errors(command_line, &errors),
        };
    }
    // Until the signal handlers are in place, SIGTERM ends a read that hangs.
    let loaded = Loaded::first(command_line).await;
    let mut interrupt = Interrupt::listen();
    let plan = loaded.plan(command_line);
    let mut diagnoses = configuration(&loaded, &plan);
    let mut policy = None;
    if let Ok(plan) = &plan {
        let Some((found, needed)) = interrupt.or(diagnose::examine(plan, aws_for(plan))).await
        else {
            console::error(INTERRUPTED);
            return exit::UNKNOWN;
        };
        diagnoses.extend(found);
        policy = Some(needed.and_then(|policy| serde_json::to_value(policy).ok()));
    }
    let role = plan.as_ref().map(diagnose::etcd_role).unwrap_or_default();
    finish(
        command_line,
        diagnoses,
        Needs { policy, role },
        began,
        plan.is_ok(),
    )
}

/// The rights that the configuration needs.
#[derive(Default)]
struct Needs {
    /// `None` where the IAM policy is not known, and `Some(None)` where none is needed.
    policy: Option<Option<serde_json::Value>>,
    /// The commands that create the role in etcd.
    role: Vec<String>,
}

fn finish(
    command_line: &CommandLine,
    mut diagnoses: Vec<Diagnosis>,
    Needs { policy, role }: Needs,
    began: Instant,
    is_configured: bool,
) -> u8 {
    let request = command_line.template.as_ref();
    let is_suppressed = |diagnosis: &mut Diagnosis| {
        let mut by_flag = request.iter().flat_map(|request| &request.ignored);
        diagnosis.grade != Grade::Pass
            && (diagnosis.is_ignored || by_flag.any(|id| Some(id.as_str()) == diagnosis.rule))
    };
    let ignored = diagnoses.extract_if(.., is_suppressed).count();
    let is_quiet = request.is_some_and(|request| request.is_quiet);
    diagnoses.retain(|diagnosis| !is_quiet || diagnosis.grade != Grade::Pass);
    let diagnoses = &diagnoses;
    let report = diagnoses_as_report(diagnoses, began.elapsed());
    let has = |grade| diagnoses.iter().any(|diagnosis| diagnosis.grade == grade);
    let code = match request.map(|request| request.fail_on) {
        _ if !is_configured => exit::USAGE,
        Some(FailOn::Never) => exit::YES,
        Some(FailOn::Fault) if !has(Grade::Fault) => exit::YES,
        Some(FailOn::Warning) if has(Grade::Warning) => exit::NO,
        _ => exit::code_of(&report),
    };
    if request.is_some_and(|request| request.is_sarif) {
        return exit::with_text(command_line, &diagnoses_as_sarif(diagnoses), code);
    }
    match command_line.format {
        Format::Text if is_quiet && diagnoses.is_empty() => exit::with_text(command_line, "", code),
        Format::Text => {
            let policy = policy.map(|policy| policy.map(|policy| format!("{policy:#}")));
            exit::with_text(
                command_line,
                &diagnoses_as_text(diagnoses, policy, &role, ignored, exit::style(command_line)),
                code,
            )
        }
        Format::Json => exit::with_text(
            command_line,
            &render_diagnoses(
                &report,
                diagnoses,
                [
                    ("policy", policy.flatten().into()),
                    ("etcd_role", role.into()),
                ],
            ),
            code,
        ),
        Format::Nagios | Format::Prometheus => exit::with_report(command_line, &report, code),
    }
}

fn configuration(
    loaded: &Loaded,
    plan: &Result<Plan, Vec<crate::config::ConfigError>>,
) -> Vec<Diagnosis> {
    let diagnosis = |grade, text: String| Diagnosis::new("config", grade, text);
    let mut diagnoses: Vec<_> = loaded
        .warnings
        .iter()
        .map(|warning| diagnosis(Grade::Warning, warning.clone()))
        .collect();
    match plan {
        Err(errors) => diagnoses.extend(
            errors
                .iter()
                .map(|error| diagnosis(Grade::Fault, error.to_string())),
        ),
        Ok(plan) if !plan.decides() => diagnoses.push(diagnosis(Grade::Fault, NO_CHECKS.into())),
        Ok(plan) => {
            let files: Vec<_> = loaded
                .files
                .iter()
                .map(|file| file.path.display().to_string())
                .collect();
            let origin = if files.is_empty() {
                "flags alone".into()
            } else {
                files.join(", ")
            };
            let (checks, targets) = (
                count(plan.checks.len(), "check"),
                count(plan.delivery.targets.len(), "target"),
            );
            let mut timeout = format_duration(plan.timing.timeout);
            if plan.follows_stack() {
                timeout += " unless the stack sets another";
            }
            diagnoses.push(diagnosis(
                Grade::Pass,
                format!("{checks}, {targets}, a deadline of {timeout}; from {origin}"),
            ));
            if plan.delivery.dry_run {
                diagnoses.push(diagnosis(
                    Grade::Warning,
                    "dry-run is on, so `run` sends nothing".into(),
                ));
            }
        }
    }
    diagnoses
}
