//! `CFN_READY_WAIT=1`: `cfn-signal` waits for the configured checks, and sends their verdict.

use std::sync::Arc;
use std::time::SystemTime;

use crate::app::console;
use crate::app::interrupt::INTERRUPTED;
use crate::app::run::{self, Stop};
use crate::cli::{self, Invocation};
use crate::config::Settings;
use crate::host::variable;
use crate::model::text::cut;
use crate::model::{Format, Outcome, Status};
use crate::report::{self, Question, Style};
use crate::signal::{Caller, TargetSpec};

const VARIABLE: &str = "CFN_READY_WAIT";

/// A value that is not understood is an error, since to ignore it would send an unchecked SUCCESS.
pub(super) fn is_asked_for() -> Result<bool, String> {
    match variable(VARIABLE).as_deref() {
        None | Some("0" | "false") => Ok(false),
        Some("1" | "true") => Ok(true),
        Some(other) => Err(format!(
            "{VARIABLE} is `{}`; set it to 1 or 0",
            cut(other, 40)
        )),
    }
}

/// Does what `run` does, for cfn-signal's target alone. Returns the status that was delivered, or
/// else the causes. The report goes to stderr.
pub(super) async fn wait_and_signal(
    target: TargetSpec,
    caller: Caller,
) -> Result<Status, Vec<String>> {
    let Ok(Invocation::Native(mut request)) = cli::parse(&["cfn-ready".into(), "run".into()])
    else {
        return Err(vec!["cannot make the request of `run`".into()]);
    };
    request.flags = Arc::new(Settings::for_caller(target, caller));
    let (report, _) = match run::wait_and_signal(&request).await {
        Ok(ended) => ended,
        Err(Stop::Misuse(errors)) => return Err(errors),
        Err(Stop::Interrupted) => return Err(vec![INTERRUPTED.into()]),
    };
    let (style, now) = (Style::default(), SystemTime::now());
    let text = report::render(&report, Format::Text, Question::IsReady, style, now);
    console::complain(text.trim_end());
    match report.signals.into_iter().next() {
        Some(signal) if signal.outcome == Outcome::Accepted => Ok(signal.status),
        Some(signal) => Err(vec![format!(
            "{} {}: {}",
            signal.status.as_str(),
            signal.outcome.as_str(),
            signal.detail
        )]),
        None => Err(vec!["nothing was sent".into()]),
    }
}
