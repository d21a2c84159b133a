//! Many agents that finish together.

use std::time::Instant;

use crate::world::Aws;
use crate::world::fleet::{RATE, simulate};

#[test]
fn a_thousand_simulated_agents_all_deliver_within_the_budget() {
    for seed in 0..20 {
        let fleet = simulate(1000, seed);
        assert!(
            fleet.delivered == 1000 && fleet.requests < 15_000,
            "seed {seed}: {} by {} requests",
            fleet.delivered,
            fleet.requests
        );
    }
}

#[test]
fn ten_thousand_use_all_that_the_api_admits_and_the_rest_give_up() {
    assert!((1750..=1820).contains(&simulate(10_000, 0).delivered));
}

#[test]
fn a_hundred_real_processes_all_deliver_through_throttling() {
    let aws = Aws::start();
    aws.state().rate = Some((RATE, Instant::now()));
    let runs: Vec<_> = (0..100)
        .map(|id| aws.spawn(&format!("--exit-code 0 --id i-{id} --state-dir {}", aws.disk.path(&id.to_string()))))
        .collect();
    runs.into_iter().for_each(|run| drop(run.wait().exits(0)));
    assert_eq!(aws.effects().len(), 100);
    assert!(aws.calls("SignalResource").len() > 100, "nothing was throttled");
}
