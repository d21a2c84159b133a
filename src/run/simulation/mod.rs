//! `run`'s machine on a virtual clock, against seeded histories of faults.
//!
//! `history` says what can happen, `world` plays it out against the models in `aws` and `store`,
//! and `promises` judges each signal by what was really so. A failing history is shrunk before it
//! is shown. `CFN_READY_HISTORIES` sets how many are played.

mod actions;
mod aws;
mod history;
mod plan;
mod promises;
mod regressions;
mod store;
mod world;

use std::cell::RefCell;
use std::collections::BTreeMap;

use proptest::test_runner::{Config, RngAlgorithm, TestCaseError, TestRng, TestRunner};

/// Each seed is a test of its own, so that they share the cores.
const SEEDS: u32 = 2;

fn play_histories(seed: u8) {
    let histories: u32 =
        std::env::var("CFN_READY_HISTORIES").map_or(10_000, |count| count.parse().unwrap());
    let config = Config {
        cases: histories / SEEDS,
        failure_persistence: None,
        max_shrink_iters: 2000,
        ..Config::default()
    };
    let mut runner = TestRunner::new_with_rng(
        config,
        TestRng::from_seed(RngAlgorithm::XorShift, &[seed; 16]),
    );
    let outcomes = RefCell::new(BTreeMap::<String, u32>::new());
    let result = runner.run(&history::history(), |history| {
        let summary = world::play(&history).map_err(TestCaseError::fail)?;
        for signal in &summary.report.signals {
            *outcomes
                .borrow_mut()
                .entry(format!(
                    "{} {}",
                    signal.status.as_str(),
                    signal.outcome.as_str()
                ))
                .or_default() += 1;
        }
        Ok(())
    });
    if let Err(failure) = result {
        panic!("{failure}");
    }
    let outcomes = outcomes.into_inner();
    let ends = [
        "accepted",
        "already-sent",
        "not-waiting",
        "refused",
        "undelivered",
    ];
    let expected = ["SUCCESS", "FAILURE"]
        .iter()
        .flat_map(|status| ends.map(|end| format!("{status} {end}")));
    for outcome in expected.chain(["FAILURE withheld".into(), "SUCCESS withheld".into()]) {
        assert!(
            outcomes.get(&outcome) >= Some(&5),
            "the histories rarely end in {outcome}: {outcomes:?}"
        );
    }
}

#[test]
fn run_keeps_its_promises_in_the_histories_of_one_seed() {
    play_histories(1);
}

#[test]
fn run_keeps_its_promises_in_the_histories_of_another_seed() {
    play_histories(2);
}
