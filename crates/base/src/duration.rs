//! Durations as people write and read them.

use std::time::Duration;

/// The longest duration accepted. CloudFormation waits at most 12 hours and Auto Scaling 48, and
/// sums of such durations cannot overflow.
const MAX_DURATION: Duration = Duration::from_secs(7 * 86_400);

/// Reads `90`, `90s`, `12m`, `1h30m`, `1.5h`, `250ms`, `7d` and CloudFormation's `PT15M`.
pub fn parse(text: &str) -> Result<Duration, String> {
    let refusal = || {
        format!(
            "`{}` is not a duration; write it as 90, 90s, 12m, 1h30m or PT15M",
            super::text::truncate(text, 40)
        )
    };
    let lower = text.trim().to_ascii_lowercase();
    let iso = lower.strip_prefix("pt");
    let mut rest = iso.unwrap_or(&lower);
    let mut seconds = 0.0;
    let mut last_unit = f64::INFINITY;
    loop {
        let (number, after) = split_while(rest, |c| c.is_ascii_digit() || c == '.');
        let (unit, after) = split_while(after.trim_start(), |c| c.is_ascii_alphabetic());
        let unit = match unit {
            "" if last_unit.is_infinite() && iso.is_none() && after.is_empty() => 1.0,
            "ms" if iso.is_none() => 0.001,
            "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
            "h" | "hr" | "hour" | "hours" => 3600.0,
            "d" | "day" | "days" if iso.is_none() => 86_400.0,
            _ => return Err(refusal()),
        };
        // Units must go from large to small, each at most once.
        if unit >= last_unit {
            return Err(refusal());
        }
        seconds += number.parse::<f64>().map_err(|_| refusal())? * unit;
        last_unit = unit;
        rest = after.trim_start();
        if rest.is_empty() {
            break;
        }
    }
    if seconds > MAX_DURATION.as_secs_f64() {
        return Err(format!(
            "`{}` is longer than the limit of {}",
            super::text::truncate(text, 40),
            format_duration(MAX_DURATION)
        ));
    }
    Ok(Duration::from_millis((seconds * 1000.0).round() as u64))
}

fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()))
}

/// Formats a duration in its two largest units: `3ms`, `2.5s`, `9m41s`, `3d4h`.
pub fn format_duration(duration: Duration) -> String {
    let (seconds, millis) = (duration.as_secs(), duration.subsec_millis());
    let pair = |large: u64, large_unit: &str, small: u64, small_unit: &str| match small {
        0 => format!("{large}{large_unit}"),
        _ => format!("{large}{large_unit}{small}{small_unit}"),
    };
    match seconds {
        0 if duration.is_zero() => "0s".into(),
        0 => format!("{}ms", millis.max(1)),
        1..10 if millis >= 100 => format!("{seconds}.{}s", millis / 100),
        1..60 => format!("{seconds}s"),
        60..3600 => pair(seconds / 60, "m", seconds % 60, "s"),
        3600..86_400 => pair(seconds / 3600, "h", seconds / 60 % 60, "m"),
        _ => pair(seconds / 86_400, "d", seconds / 3600 % 24, "h"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_documented_spelling_parses() {
        let cases = [
            ("90", 90),
            ("90s", 90),
            ("12m", 720),
            ("1h30m", 5400),
            ("PT15M", 900),
            ("pt1h30s", 3630),
        ];
        for (text, seconds) in cases.into_iter().chain([
            (" 5 min ", 300),
            ("1.5h", 5400),
            ("7d", 604_800),
            ("1d12h", 129_600),
            ("0", 0),
        ]) {
            assert_eq!(parse(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
    }

    #[test]
    fn what_could_mean_two_things_is_refused() {
        for text in [
            "", "PT", "PT15", "P15M", "1h30", "30m1h", "1m1m", "-5", "1,5h", "5 5", "m", "1e3",
            "9999999h", "7d1s", "PT1D",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_duration_is_shown_in_its_two_largest_units() {
        for (millis, text) in [
            (3, "3ms"),
            (2050, "2s"),
            (2500, "2.5s"),
            (581_000, "9m41s"),
            (7_200_000, "2h"),
        ] {
            assert_eq!(format_duration(Duration::from_millis(millis)), text);
        }
    }
}
