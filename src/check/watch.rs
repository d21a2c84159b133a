//! From the checks of a plan to the probes of a wait.

use std::time::Duration;

use super::{CheckSpec, ProbeContext, context_probe};
use crate::wait::{CheckInfo, Clock, Watchers};

pub fn info(check: &CheckSpec) -> CheckInfo {
    CheckInfo {
        name: check.name.clone(),
        advisory: check.advisory,
    }
}

/// Starts looking. The first looks count as begun at `start`.
pub fn start(
    checks: &[CheckSpec],
    context: &ProbeContext,
    clock: Clock,
    start: Duration,
) -> Watchers {
    let probes = checks
        .iter()
        .map(|check| check.spec.probe(context))
        .collect();
    Watchers::start(probes, context_probe(checks, context), clock, start)
}
