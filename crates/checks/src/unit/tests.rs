//! Managers that the test world cannot boot: systemd 219, and releases yet to come.

use std::collections::HashMap;
use std::time::Duration;

use base::{Finding, State, WindowStart};
use zbus::Variant;

use super::facts::{Unit, Units};
use super::history::RestartHistory;
use super::properties::Properties;
use super::queue::Queue;
use super::snapshot::UnitSnapshot;

/// A service as systemd 219 shows it: no `NRestarts`, no `InvocationID`. Times are in seconds.
fn old_service(active: &'static str, sub: &'static str, times: &[(&'static str, u64)]) -> Unit {
    let texts = [
        ("Id", "a.service"),
        ("LoadState", "loaded"),
        ("ActiveState", active),
        ("SubState", sub),
        ("Restart", "always"),
    ];
    let mut properties: HashMap<_, _> = texts
        .into_iter()
        .map(|(name, text)| (name, Variant::from(text)))
        .collect();
    properties.extend(
        times
            .iter()
            .map(|(name, seconds)| (*name, Variant::U64(seconds * 1_000_000))),
    );
    Properties(properties).into()
}

fn judge(history: &mut RestartHistory, unit: &Unit, now: u64, stable_for: u64) -> Finding {
    history.update([unit].into_iter());
    let (now, stable_for) = (Duration::from_secs(now), Duration::from_secs(stable_for));
    UnitSnapshot {
        now,
        stable_for,
        units: &Units::new(),
        queue: &Queue::default(),
        history,
        last_start: None,
        nearest: None,
    }
    .judge(unit)
}

fn running_since(start: u64, last_end: u64) -> Unit {
    let started = [
        ("InactiveExitTimestampMonotonic", start),
        ("ActiveEnterTimestampMonotonic", start),
    ];
    let ended = [
        ("ActiveExitTimestampMonotonic", last_end),
        ("InactiveEnterTimestampMonotonic", last_end),
    ];
    old_service("active", "running", &[started, ended].concat())
}

#[test]
fn without_nrestarts_the_timestamps_count_restarts_and_double_the_window() {
    let mut history = RestartHistory::default();
    judge(&mut history, &running_since(100, 0), 101, 1);
    let finding = judge(&mut history, &running_since(105, 104), 106, 1);
    assert!(
        finding.reason.contains("after 1 restart"),
        "{}",
        finding.reason
    );
    assert_eq!(
        finding.window_start,
        WindowStart::Aged {
            age: Duration::from_secs(1),
            at_least: Duration::from_secs(8)
        }
    );
}

#[test]
fn without_nrestarts_one_poll_still_distrusts_a_fresh_restart() {
    assert_eq!(
        judge(
            &mut RestartHistory::default(),
            &running_since(105, 104),
            106,
            0
        )
        .state,
        State::Pending
    );
    assert_eq!(
        judge(
            &mut RestartHistory::default(),
            &running_since(105, 104),
            116,
            0
        )
        .state,
        State::Ready
    );
    assert_eq!(
        judge(
            &mut RestartHistory::default(),
            &running_since(105, 0),
            106,
            0
        )
        .state,
        State::Ready
    );
}

#[test]
fn one_restart_after_a_long_life_asks_for_a_bounded_window() {
    let mut history = RestartHistory::default();
    judge(&mut history, &running_since(1, 0), 900_000, 10);
    let finding = judge(&mut history, &running_since(900_002, 900_001), 900_002, 10);
    assert_eq!(
        finding.window_start,
        WindowStart::Aged {
            age: Duration::ZERO,
            at_least: Duration::from_secs(120)
        }
    );
}

#[test]
fn a_state_that_is_unknown_or_passing_is_pending() {
    let passing = [
        ("failed", "failed-before-auto-restart"),
        ("inactive", "dead-before-auto-restart"),
    ];
    for (active, sub) in
        passing
            .into_iter()
            .chain([("refreshing", "x"), ("maintenance", "cleaning"), ("", "")])
    {
        assert_eq!(
            judge(
                &mut RestartHistory::default(),
                &old_service(active, sub, &[]),
                1,
                0
            )
            .state,
            State::Pending,
            "{active}"
        );
    }
}
