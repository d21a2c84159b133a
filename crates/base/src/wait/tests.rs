//! Seeded properties of the pure decision, played out against checks whose true history is known.

use std::time::Duration;

use fastrand::Rng;

use crate::wait::{CheckInfo, Decision, Ending, NextPolls, Observation, PollResult, Step};
use crate::{Context, Finding, State, Timing, Verdict, WindowStart};

const SEEDS: u64 = 3000;
const MAX_POLL_TIME: u64 = 2000;
const POLL_INTERVAL: u64 = 1000;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A check as it really is: its state from each moment on.
struct History {
    changes: Vec<(u64, State)>,
    /// It tells since when it has been ready, as a unit does.
    has_clock: bool,
    advisory: bool,
}

impl History {
    fn random(rng: &mut Rng) -> History {
        let (mut changes, mut moment) = (Vec::<(u64, State)>::new(), 0);
        for _ in 0..rng.usize(1..8) {
            let state = if rng.bool() {
                State::Ready
            } else {
                State::ALL[rng.usize(..4)]
            };
            if changes.last().is_none_or(|(_, last)| *last != state) {
                changes.push((moment, state));
            }
            moment += rng.u64(1..15_000);
        }
        History {
            changes,
            has_clock: rng.bool(),
            advisory: rng.u8(..6) == 0,
        }
    }

    fn at(&self, moment: u64) -> (u64, State) {
        *self
            .changes
            .iter()
            .rfind(|(since, _)| *since <= moment)
            .unwrap()
    }

    fn poll(&self, began: u64) -> Finding {
        let (since, state) = self.at(began);
        let aged = WindowStart::Aged {
            age: ms(began - since),
            at_least: Duration::ZERO,
        };
        Finding::new(state, "").steady(if self.has_clock {
            aged
        } else {
            WindowStart::Observed { epoch: 0 }
        })
    }
}

struct Played {
    timing: Timing,
    histories: Vec<History>,
    /// Until when jobs are left, and from when the system is stopping.
    jobs_until: u64,
    stops_at: u64,
    /// Each check's polls: when one began, and what it saw.
    polls: Vec<Vec<(u64, State)>>,
    ending: Ending,
    ended: u64,
}

/// Drives the decision as the real driver does: polls take time, and a pause can be cut short.
fn play(seed: u64) -> Played {
    let mut rng = Rng::with_seed(seed);
    let mut maybe = |longest: u64| {
        if rng.u8(..4) == 0 {
            0
        } else {
            rng.u64(..longest)
        }
    };
    let (timeout, stable_for, fail_after, jobs_until) =
        (maybe(60_000), maybe(12_000), maybe(20_000), maybe(40_000));
    let timing = Timing {
        timeout: ms(timeout),
        stable_for: ms(stable_for),
        fail_after: rng.bool().then(|| ms(fail_after)),
    };
    let stops_at = if rng.u8(..8) == 0 {
        rng.u64(..30_000)
    } else {
        u64::MAX
    };
    let histories: Vec<_> = (0..rng.usize(1..5))
        .map(|_| History::random(&mut rng))
        .collect();
    let mut decision = Decision::new(
        timing,
        histories.iter().map(|history| CheckInfo {
            name: String::new(),
            advisory: history.advisory,
        }),
        Duration::ZERO,
        timing.timeout,
    );
    // The last probe is the context's. Each holds when its next poll begins, and how long that takes.
    let mut probes: Vec<_> = (0..=histories.len())
        .map(|_| (0, rng.u64(1..MAX_POLL_TIME)))
        .collect();
    let (mut polls, mut now) = (vec![Vec::new(); histories.len()], 0);
    for _ in 0..10_000 {
        let (checks, context, until) = match decision.step() {
            Step::Finish(ending) => {
                return Played {
                    timing,
                    histories,
                    jobs_until,
                    stops_at,
                    polls,
                    ending,
                    ended: now,
                };
            }
            Step::Wait(NextPolls {
                checks,
                context,
                until,
            }) => (checks, context, until),
        };
        for rung in checks.into_iter().chain(context.then_some(histories.len())) {
            probes[rung].0 = probes[rung].0.min(now);
        }
        let (index, (began, took)) = probes
            .iter()
            .copied()
            .enumerate()
            .min_by_key(|(_, (began, took))| began + took)
            .unwrap();
        let wake = until.as_millis() as u64;
        assert!(wake > now, "seed {seed}: it asks to be woken in the past");
        now = wake.min(began + took);
        decision.advance(ms(now));
        if now < began + took {
            continue;
        }
        probes[index] = (now + POLL_INTERVAL, rng.u64(1..MAX_POLL_TIME));
        match histories.get(index) {
            Some(history) => {
                polls[index].push((began, history.at(began).1));
                let poll = PollResult {
                    began: ms(began),
                    ended: ms(now),
                    finding: history.poll(began),
                };
                decision.observe(Observation::Check { check: index, poll });
            }
            None => {
                let finding = Context {
                    jobs_left: began < jobs_until,
                    stopping: began >= stops_at,
                };
                decision.observe(Observation::Context(PollResult {
                    began: ms(began),
                    ended: ms(now),
                    finding,
                }));
            }
        }
    }
    panic!("seed {seed}: the wait never ends");
}

impl Played {
    fn deciding(&self) -> impl Iterator<Item = (&History, &Vec<(u64, State)>)> {
        self.histories
            .iter()
            .zip(&self.polls)
            .filter(|(history, _)| !history.advisory)
    }
}

fn endings(wanted: fn(Ending) -> bool) -> Vec<(u64, Played)> {
    let played: Vec<_> = (0..SEEDS)
        .map(|seed| (seed, play(seed)))
        .filter(|(_, played)| wanted(played.ending))
        .collect();
    assert!(
        played.len() > SEEDS as usize / 10,
        "the seeds rarely end this way"
    );
    played
}

#[test]
fn success_comes_only_when_every_check_has_held_for_its_window() {
    for (seed, played) in endings(|ending| ending == Ending::Verdict(Verdict::Ready)) {
        for (history, polls) in played.deciding() {
            let (last, state) = *polls.last().unwrap();
            let first_of_streak = polls
                .iter()
                .rev()
                .take_while(|(_, state)| *state == State::Ready)
                .last()
                .map(|(began, _)| *began);
            let since = if history.has_clock {
                Some(history.at(last).0)
            } else {
                first_of_streak
            };
            assert!(
                state == State::Ready && ms(last - since.unwrap()) >= played.timing.stable_for,
                "seed {seed}"
            );
            assert!(
                played.ended - last <= 2 * MAX_POLL_TIME + POLL_INTERVAL,
                "seed {seed}: the last poll is stale"
            );
        }
        assert!(
            played.ended
                < played
                    .stops_at
                    .saturating_add(2 * MAX_POLL_TIME + POLL_INTERVAL),
            "seed {seed}: the system was stopping"
        );
    }
}

#[test]
fn every_wait_ends_within_a_window_and_a_few_polls_of_its_deadline() {
    for (seed, played) in endings(|_| true) {
        assert!(
            ms(played.ended)
                <= played.timing.timeout + played.timing.stable_for + ms(6 * MAX_POLL_TIME),
            "seed {seed}"
        );
    }
}

#[test]
fn failure_before_the_deadline_needs_a_lasting_break_and_no_job_left() {
    let failures = endings(|ending| {
        matches!(
            ending,
            Ending::Verdict(Verdict::NotReady | Verdict::Unknown)
        )
    });
    let early: Vec<_> = failures
        .iter()
        .filter(|(_, played)| ms(played.ended) < played.timing.timeout)
        .collect();
    assert!(early.len() > 20);
    for (seed, played) in early {
        let lasts = |polls: &Vec<(u64, State)>| {
            let streak: Vec<_> = polls
                .iter()
                .rev()
                .take_while(|(_, state)| *state == State::Broken)
                .collect();
            !streak.is_empty()
                && Some(ms(streak[0].0 - streak.last().unwrap().0)) >= played.timing.fail_after
        };
        assert!(
            played.timing.fail_after.is_some() && played.deciding().any(|(_, polls)| lasts(polls)),
            "seed {seed}"
        );
        assert!(played.ended >= played.jobs_until, "seed {seed}");
    }
}

#[test]
fn checks_that_are_ready_throughout_never_fail() {
    for (seed, played) in endings(|ending| {
        matches!(
            ending,
            Ending::Verdict(Verdict::NotReady | Verdict::Unknown)
        )
    }) {
        assert!(
            played
                .deciding()
                .any(|(history, _)| history.changes != [(0, State::Ready)]),
            "seed {seed}"
        );
    }
}
