//! `explain`'s report, as text and as JSON.

use base::explanation::{CauseSource, Conclusion, Explanation, FailedInstance, ResourceFailure};
use base::text::{count, printable_json};
use serde::Serialize;

use super::layout::{Page, Style, Tone};

/// Where the words start, after each line's label.
const INDENT: usize = 10;

/// One line. Fields are only ever added.
pub(crate) fn explanation_as_json(explanation: &Explanation) -> String {
    #[derive(Serialize)]
    struct Document<'a> {
        schema: u32,
        conclusion: Conclusion,
        #[serde(flatten)]
        explanation: &'a Explanation,
    }
    let document = Document {
        schema: 1,
        conclusion: explanation.conclusion(),
        explanation,
    };
    printable_json(serde_json::to_value(&document).unwrap_or_default()) + "\n"
}

pub(crate) fn explanation_as_text(explanation: &Explanation, style: Style) -> String {
    let mut page = Page::new(style);
    page.flow(0, Tone::Plain, &headline(explanation));
    let only_cleanup_failed =
        (explanation.operation.as_ref()).is_some_and(|it| it.only_cleanup_failed);
    for failure in &explanation.failures {
        page.end();
        write_resource(
            &mut page,
            if only_cleanup_failed {
                Role::Left
            } else {
                Role::Failed
            },
            failure,
        );
    }
    for resource in &explanation.waiting {
        page.end();
        write_resource(&mut page, Role::Waiting, resource);
    }
    if !explanation.gaps.is_empty() {
        page.end();
    }
    for gap in &explanation.gaps {
        page.put(0, Tone::Caution, "missing").flow(
            INDENT,
            Tone::Plain,
            &format!("{}: {}", gap.action, gap.reason),
        );
    }
    if explanation.conclusion() == Conclusion::Unknown {
        page.end();
        page.put(0, Tone::Caution, "could not tell the cause").end();
    }
    page.finish()
}

fn headline(explanation: &Explanation) -> String {
    let stack = match &explanation.status {
        Some(status) => format!("{} is {status}", explanation.stack),
        None => explanation.stack.clone(),
    };
    let is_running = matches!(
        explanation.status.as_deref(),
        Some("CREATE_IN_PROGRESS" | "UPDATE_IN_PROGRESS")
    );
    match &explanation.operation {
        Some(operation) => {
            let (kind, started) = (&operation.kind, &operation.started);
            let which = if operation.is_latest {
                "its"
            } else {
                "an earlier"
            };
            let outcome = if is_running && operation.is_latest {
                "still runs, and has had a failure"
            } else if operation.only_cleanup_failed {
                "succeeded, but could not delete all that it replaced"
            } else {
                "failed"
            };
            format!("{stack}: {which} {kind}, begun at {started}, {outcome}")
        }
        None if explanation.conclusion() == Conclusion::NothingFailed && is_running => {
            let has_failed_launch = explanation.waiting.iter().any(|it| {
                !it.launch_errors.is_empty()
                    || it.instances.iter().any(|it| it.launch_error.is_some())
            });
            let launches = if has_failed_launch {
                ", but a launch has failed"
            } else {
                ""
            };
            format!("{stack}: its events show no failure so far{launches}")
        }
        None if explanation.gaps.is_empty() => format!("{stack}: nothing failed"),
        None => format!("{stack}: its events could not be read in full"),
    }
}

/// Why a resource is in the report.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Failed,
    /// A clean-up could not delete it.
    Left,
    Waiting,
}

fn write_resource(page: &mut Page, role: Role, failure: &ResourceFailure) {
    let ResourceFailure {
        stack,
        resource,
        resource_type,
        time,
        ..
    } = failure;
    let when = if failure.during_rollback {
        ", during the rollback"
    } else {
        ""
    };
    let (tone, label, id) = match role {
        Role::Failed => (Tone::Bad, "failed", String::new()),
        Role::Left => (Tone::Caution, "left", format!(" {}", failure.physical_id)),
        Role::Waiting => (Tone::Caution, "waiting", String::new()),
    };
    let headline = format!("{stack}/{resource} ({resource_type}{id}) at {time}{when}");
    page.put(0, tone, label)
        .flow(INDENT, Tone::Plain, &headline);
    if !failure.reason.is_empty() {
        page.flow(INDENT, Tone::Plain, &failure.reason);
    }
    for error in &failure.launch_errors {
        page.put(0, Tone::Bad, "launch")
            .flow(INDENT, Tone::Plain, error);
    }
    for instance in &failure.instances {
        write_instance(page, tone, role, instance);
    }
    if failure.instances_omitted > 0 {
        let more = count(failure.instances_omitted, "more instance");
        page.flow(INDENT, Tone::Plain, &format!("and {more}"));
    }
}

fn write_instance(page: &mut Page, tone: Tone, role: Role, instance: &FailedInstance) {
    let sent = match instance.launch_error {
        _ if instance.sent_failure => "sent FAILURE",
        Some(_) => "failed to launch",
        None if role == Role::Waiting => "has not signalled yet",
        None => "sent nothing",
    };
    let source = match instance.cause.as_ref().map(|cause| cause.source) {
        Some(CauseSource::Console) => "cfn-ready wrote to its console:",
        Some(CauseSource::Tag) => "its failure tag says:",
        Some(CauseSource::Handle) => "its signal says:",
        Some(CauseSource::CloudInit) => "cloud-init wrote to its console:",
        Some(CauseSource::ScalingActivity) => "Auto Scaling says:",
        None if role == Role::Waiting => "no reason was found so far",
        None => "no reason was found",
    };
    page.put(0, tone, "instance").flow(
        INDENT,
        Tone::Plain,
        &format!("{} {sent}; {source}", instance.id),
    );
    if let Some(cause) = &instance.cause {
        page.flow(INDENT + 2, Tone::Plain, &cause.reason);
        for line in &cause.details {
            page.put(INDENT + 2, Tone::Quiet, &format!("| {line}"))
                .end();
        }
    }
}
