//! For how long one resource waits for signals, which `run` needs for its deadline.

use std::time::Duration;

use base::{SignalTimeouts, duration};

use crate::document::Document;
use crate::evaluate::{Evaluator, Parameters};
use crate::item::{Item, is_on};
use crate::resources::{GROUP, Resource};
use crate::text::{Source, Unknown};

/// CloudFormation's default for a CreationPolicy, and for a rolling update that waits for signals.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

/// Evaluates only the policies of the resource `name`. The error says what cannot be read.
pub fn signal_timeouts(
    template: &str,
    parameters: &Parameters,
    name: &str,
) -> Result<SignalTimeouts, String> {
    let document =
        Document::parse(template).map_err(|cause| format!("cannot read the template: {cause}"))?;
    evaluate_policies(&document, parameters, name)
}

/// Succeeds if `run` can evaluate the resource's timeouts, although CloudFormation hides the values
/// of `NoEcho` parameters from it.
pub fn are_visible(
    document: &Document,
    parameters: &Parameters,
    resource: &Resource,
) -> Result<(), Unknown> {
    let without_secrets = Parameters {
        hides_no_echo: true,
        ..parameters.clone()
    };
    let failures = |parameters| {
        let timeouts = evaluate_policies(document, parameters, &resource.name).ok()?;
        Some([
            timeouts.creation.is_err(),
            timeouts.rolling_update.is_err(),
            timeouts.update_replaces.is_err(),
        ])
    };
    if failures(parameters) == failures(&without_secrets) {
        return Ok(());
    }
    Err(Source::other("a NoEcho parameter").at(resource.body.line))
}

fn evaluate_policies(
    document: &Document,
    parameters: &Parameters,
    name: &str,
) -> Result<SignalTimeouts, String> {
    let resource = (document.section("Resources"))
        .and_then(|resources| resources.get(name))
        .ok_or_else(|| format!("the template has no resource {name}"))?;
    let mut evaluator = Evaluator::new(document, parameters);
    let mut evaluate = |key| evaluator.item(resource.get(key)?);
    let (creation, update) = (evaluate("CreationPolicy"), evaluate("UpdatePolicy"));
    let is_group = resource.get("Type").and_then(|kind| kind.text()) == Some(GROUP);
    let describe =
        |unknown: Unknown| format!("cannot evaluate {} in a policy of {name}", unknown.source);
    let in_update = |path| update.as_ref()?.at(path);
    let will_replace = is_on(in_update("AutoScalingReplacingUpdate/WillReplace"));
    Ok(SignalTimeouts {
        creation: creation_timeout(creation.as_ref()).map_err(describe),
        rolling_update: pause_time(in_update("AutoScalingRollingUpdate")).map_err(describe),
        update_replaces: will_replace.map(|will| will || !is_group).map_err(describe),
    })
}

fn creation_timeout(policy: Option<&Item>) -> Result<Option<Duration>, Unknown> {
    let Some(signal) = policy.and_then(|policy| policy.get("ResourceSignal")) else {
        return Ok(None);
    };
    match signal.get("Count").map(Item::number).transpose()? {
        Some(0) => Ok(None),
        _ => time(signal.get("Timeout")).map(Some),
    }
}

fn pause_time(rolling: Option<&Item>) -> Result<Option<Duration>, Unknown> {
    match rolling {
        Some(rolling) if is_on(rolling.get("WaitOnResourceSignals"))? => {
            time(rolling.get("PauseTime")).map(Some)
        }
        _ => Ok(None),
    }
}

fn time(given: Option<&Item>) -> Result<Duration, Unknown> {
    let Some(given) = given else {
        return Ok(DEFAULT_TIMEOUT);
    };
    let malformed = |_| Source::other("a timeout that is not a duration").at(given.line);
    duration::parse(given.known()?).map_err(malformed)
}
