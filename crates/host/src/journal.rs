//! This boot's journal, read through `journalctl`, which may be missing or closed to this user.

use std::time::Duration;

use serde::Deserialize;

use super::process;

/// How many entries one query about starts returns at most.
const MAX_STARTS: usize = 4000;

/// One line of `journalctl --output=json`.
#[derive(Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
struct Entry {
    message: Option<Text>,
    unit: Option<String>,
    job_result: Option<String>,
    #[serde(rename = "_PID")]
    pid: Option<String>,
    #[serde(rename = "__MONOTONIC_TIMESTAMP")]
    micros: Option<String>,
}

/// The journal writes text that has control characters as an array of bytes.
#[derive(Deserialize)]
#[serde(untagged)]
enum Text {
    Plain(String),
    Bytes(Vec<u8>),
}

impl From<Text> for String {
    fn from(text: Text) -> String {
        match text {
            Text::Plain(text) => text,
            Text::Bytes(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        }
    }
}

/// The newest entries that match a query, oldest first.
pub struct JournalPage<T> {
    pub entries: Vec<T>,
    /// False if older entries may match too.
    pub is_complete: bool,
}

async fn query(most: usize, filters: &[String], limit: Duration) -> Option<JournalPage<Entry>> {
    let lines = format!("--lines={most}");
    let mut arguments = vec!["--quiet", "--boot", "--no-pager", "--output=json", &lines];
    arguments.extend(filters.iter().map(String::as_str));
    let finished = process::run("journalctl", &arguments, limit, most * 2048)
        .await
        .ok()?;
    if !finished.status?.success() {
        return None;
    }
    let lines = finished.tail.lines();
    Some(JournalPage {
        is_complete: !finished.cut && lines.clone().count() < most,
        entries: lines
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect(),
    })
}

/// The last lines that the unit wrote or, if it wrote none, that systemd wrote about it.
pub async fn last_lines(unit: &str) -> Vec<String> {
    const LINES: usize = 3;
    let page = query(30, &[format!("--unit={unit}")], Duration::from_secs(2)).await;
    let (from_systemd, from_unit): (Vec<_>, Vec<_>) = page
        .into_iter()
        .flat_map(|page| page.entries)
        .partition(|entry| entry.pid.as_deref() == Some("1"));
    let entries = if from_unit.is_empty() {
        from_systemd
    } else {
        from_unit
    };
    let mut lines: Vec<String> = entries
        .into_iter()
        .filter_map(|entry| entry.message.map(String::from))
        .collect();
    lines.dedup();
    lines.split_off(lines.len().saturating_sub(LINES))
}

/// What systemd logged when a start job began or ended.
#[derive(Clone, Debug)]
pub struct StartEntry {
    pub unit: String,
    /// When it was logged, on the monotonic clock.
    pub time: Duration,
    /// How the job ended, such as `done`. The entry for the beginning of a job has none.
    pub result: Option<String>,
    pub message: String,
}

/// The latest starts of these units, or of all units if none is given. `None` if `journalctl` fails.
pub async fn starts(units: &[String]) -> Option<JournalPage<StartEntry>> {
    // A journalctl that is too old for `--output-fields` belongs to a systemd that logs no `JOB_TYPE`.
    let common = [
        "--output-fields=UNIT,JOB_RESULT,MESSAGE",
        "_PID=1",
        "JOB_TYPE=start",
    ];
    let mut filters = Vec::from(common.map(String::from));
    filters.extend(units.iter().map(|unit| format!("UNIT={unit}")));
    let page = query(MAX_STARTS, &filters, Duration::from_secs(4)).await?;
    let start = |entry: Entry| {
        Some(StartEntry {
            unit: entry.unit?,
            time: Duration::from_micros(entry.micros?.parse().ok()?),
            result: entry.job_result,
            message: entry.message?.into(),
        })
    };
    Some(JournalPage {
        entries: page.entries.into_iter().filter_map(start).collect(),
        is_complete: page.is_complete,
    })
}
