//! Seeded properties of the parsers that we wrote: whatever comes in, they neither panic nor hang.

use std::cell::Cell;
use std::path::Path;
use std::time::Duration;

use base::{Status, duration};
use cfn_ready::cli::cfn_signal;
use cfn_ready::config::{File, Plan, Purpose, Settings, merge};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

const CASES: u32 = 4000;

/// Runs the property on the same inputs each time. Returns how often it returned true.
fn for_all<S: Strategy>(inputs: S, property: impl Fn(S::Value) -> bool) -> u32 {
    let config = Config {
        cases: CASES,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let accepted = Cell::new(0);
    let result = TestRunner::new(config).run(&inputs, |input| {
        accepted.set(accepted.get() + u32::from(property(input)));
        Ok(())
    });
    result.unwrap_or_else(|error| panic!("{error}"));
    accepted.get()
}

/// Also asserts that the inputs reach both outcomes.
fn accepts_some<S: Strategy>(inputs: S, accepts: impl Fn(S::Value) -> bool) {
    let accepted = for_all(inputs, accepts);
    assert!(
        (CASES / 200..CASES - CASES / 200).contains(&accepted),
        "{accepted} of {CASES} were accepted"
    );
}

/// Up to `most` of these pieces joined together, with a stray character now and then.
fn joined(pieces: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    let piece = prop_oneof![
        11 => select(pieces).prop_map(String::from),
        1 => any::<char>().prop_map(String::from),
    ];
    vec(piece, 0..=most).prop_map(|pieces| pieces.concat())
}

/// The sample with up to three bytes changed or added, or with its end cut off or repeated.
fn damaged(sample: &'static [u8]) -> impl Strategy<Value = Vec<u8>> {
    let edit = (
        0..4,
        any::<Index>(),
        any::<u8>(),
        select(&b"\"'{}[]#=.\n"[..]),
    );
    vec(edit, 0..4).prop_map(move |edits| {
        let mut bytes = sample.to_vec();
        for (kind, place, byte, punctuation) in edits {
            let at = place.index(bytes.len());
            match kind {
                0 => bytes[at] = byte,
                1 => bytes.truncate(at + 1),
                2 => bytes.extend(&sample[place.index(sample.len())..]),
                _ => bytes.insert(at, punctuation),
            }
        }
        bytes
    })
}

#[test]
fn no_cfn_signal_command_line_panics_and_a_last_bad_exit_code_is_never_success() {
    const PIECES: &[&str] = &[
        "-",
        "--",
        "-e",
        "-s",
        "-i",
        "--re",
        "--res",
        "--exit-code",
        "=",
        "0",
        "0x",
        "0b",
        "_",
        "1",
        "true",
        "é",
        " ",
        "",
    ];
    accepts_some(vec(joined(PIECES, 2), 0..5), |mut words| {
        let is_whole = cfn_signal::parse(&words).is_ok();
        if is_whole && !words.contains(&"--".into()) {
            words.push("-e7".into());
            assert_eq!(cfn_signal::parse(&words).unwrap().status(), Status::Failure);
        }
        is_whole
    });
}

#[test]
fn no_duration_panics_or_passes_a_week() {
    const PIECES: &[&str] = &[
        "PT",
        "1",
        "90",
        "99999999999999999999",
        ".",
        "s",
        "m",
        "h",
        "d",
        "ms",
        "M",
        " ",
        "-",
        "e9",
    ];
    accepts_some(joined(PIECES, 5), |text| {
        duration::parse(&text)
            .inspect(|time| assert!(time.as_secs() <= 604_800))
            .is_ok()
    });
}

#[test]
fn a_duration_reads_the_same_in_every_spelling() {
    for_all((0..48u64, 0..60u64, 0..60u64), |(h, m, s)| {
        let seconds = h * 3600 + m * 60 + s;
        for text in [
            format!("{h}h{m}m{s}s"),
            format!("{}d{}h{m}m{s}s", h / 24, h % 24),
            format!("PT{h}H{m}M{s}S"),
            seconds.to_string(),
        ] {
            assert_eq!(duration::parse(&text), Ok(Duration::from_secs(seconds)));
        }
        true
    });
}

#[test]
fn no_configuration_file_panics() {
    accepts_some(damaged(include_bytes!("../cases/config.toml")), |bytes| {
        let file = File {
            path: Path::new("c.toml").into(),
            text: Ok(String::from_utf8_lossy(&bytes).into_owned()),
        };
        let (settings, errors) = merge(&|_| None, &[file], &Settings::default());
        assert!(Plan::failing(&settings, "broken".into()).decides());
        Plan::new(&settings, Purpose::Run).is_ok() && errors.is_empty()
    });
}
