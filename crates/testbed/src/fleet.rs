//! A fleet that finishes at one instant, against an API that throttles.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use base::retry::{Retry, RetryClass, default_budget};

use super::Aws;

/// Requests admitted a second. AWS publishes no figure for SignalResource.
pub const RATE: f64 = 10.0;
/// `run`'s default deadline of 15 minutes, less its default window.
const UNTIL_DEADLINE: Duration = Duration::from_secs(890);
const BURST: f64 = 10.0;
const ROUND_TRIP: Duration = Duration::from_millis(30);

pub struct Fleet {
    pub delivered: usize,
    pub requests: usize,
    /// When the last signal was admitted.
    pub last: Duration,
}

/// Real processes against the mock, each of which must deliver.
pub fn launch(agents: usize) -> Fleet {
    let (aws, began) = (Aws::start(), Instant::now());
    aws.state().rate = Some((RATE, began));
    let start = |id: usize| {
        aws.spawn(&format!(
            "--exit-code 0 --id i-{id} --state-dir {}",
            aws.disk.path(&id.to_string())
        ))
    };
    let runs: Vec<_> = (0..agents).map(start).collect();
    runs.into_iter().for_each(|run| drop(run.wait().exits(0)));
    Fleet {
        delivered: aws.effects().len(),
        requests: aws.calls("SignalResource").len(),
        last: began.elapsed(),
    }
}

/// The real retry policy and the default budget, in simulated time. Every agent is ready one window
/// after its start.
pub fn simulate(agents: usize, seed: u64) -> Fleet {
    let (mut rng, mut retries) = (
        fastrand::Rng::with_seed(seed),
        vec![Retry::default(); agents],
    );
    let mut attempts: BinaryHeap<_> = (0..agents)
        .map(|agent| Reverse((Duration::ZERO, agent)))
        .collect();
    let (mut fleet, mut tokens, mut filled) = (
        Fleet {
            delivered: 0,
            requests: 0,
            last: Duration::ZERO,
        },
        BURST,
        Duration::ZERO,
    );
    while let Some(Reverse((now, agent))) = attempts.pop() {
        (tokens, filled) = (BURST.min(tokens + (now - filled).as_secs_f64() * RATE), now);
        fleet.requests += 1;
        if tokens >= 1.0 {
            (tokens, fleet.delivered, fleet.last) = (tokens - 1.0, fleet.delivered + 1, now);
            continue;
        }
        let spent = now + ROUND_TRIP;
        let budget = default_budget(spent, UNTIL_DEADLINE.saturating_sub(spent));
        if let Some(pause) =
            retries[agent].pause_after(RetryClass::Transient, spent, budget, rng.f64())
        {
            attempts.push(Reverse((spent + pause, agent)));
        }
    }
    fleet
}
