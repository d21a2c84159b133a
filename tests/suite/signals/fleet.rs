//! Many agents that finish together.

use testbed::fleet::{launch, simulate};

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
fn ten_thousand_use_all_that_the_api_admits_until_the_deadline() {
    assert!((8500..=8920).contains(&simulate(10_000, 0).delivered));
}

#[test]
fn a_hundred_real_processes_all_deliver_through_throttling() {
    let fleet = launch(100);
    assert_eq!(fleet.delivered, 100);
    assert!(fleet.requests > 100, "nothing was throttled");
}
