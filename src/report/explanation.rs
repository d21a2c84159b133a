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
    for failure in &explanation.failures {
        page.end();
        write_failure(&mut page, failure);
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
            } else {
                "failed"
            };
            format!("{stack}: {which} {kind}, begun at {started}, {outcome}")
        }
        None if explanation.gaps.is_empty() && is_running => {
            format!("{stack}: its events show no failure so far")
        }
        None if explanation.gaps.is_empty() => format!("{stack}: nothing failed"),
        None => format!("{stack}: its events could not be read in full"),
    }
}

fn write_failure(page: &mut Page, failure: &ResourceFailure) {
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
    page.put(0, Tone::Bad, "failed").flow(
        INDENT,
        Tone::Plain,
        &format!("{stack}/{resource} ({resource_type}) at {time}{when}"),
    );
    page.flow(INDENT, Tone::Plain, &failure.reason);
    for error in &failure.launch_errors {
        page.put(0, Tone::Bad, "launch")
            .flow(INDENT, Tone::Plain, error);
    }
    for instance in &failure.instances {
        write_instance(page, instance);
    }
    if failure.instances_omitted > 0 {
        let more = count(failure.instances_omitted, "more instance");
        page.flow(INDENT, Tone::Plain, &format!("and {more}"));
    }
}

fn write_instance(page: &mut Page, instance: &FailedInstance) {
    let sent = if instance.sent_failure {
        "FAILURE"
    } else {
        "nothing"
    };
    let source = match instance.cause.as_ref().map(|cause| cause.source) {
        Some(CauseSource::Console) => "cfn-ready wrote to its console:",
        Some(CauseSource::Tag) => "its failure tag says:",
        Some(CauseSource::Handle) => "its signal says:",
        Some(CauseSource::CloudInit) => "cloud-init wrote to its console:",
        Some(CauseSource::ScalingActivity) => "Auto Scaling says:",
        None => "no reason was found",
    };
    page.put(0, Tone::Bad, "instance").flow(
        INDENT,
        Tone::Plain,
        &format!("{} sent {sent}; {source}", instance.id),
    );
    if let Some(cause) = &instance.cause {
        page.flow(INDENT + 2, Tone::Plain, &cause.reason);
        for line in &cause.details {
            page.put(INDENT + 2, Tone::Quiet, &format!("| {line}"))
                .end();
        }
    }
}
