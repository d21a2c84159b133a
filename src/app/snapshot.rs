//! `snapshot`.

use std::rc::Rc;
use std::time::Duration;

use aws::history::Timestamp;
use aws::store::{Store, StoreUrl};
use base::duration::format_duration;
use base::text::{count, format_bytes, truncate};
use base::{Finding, Format};
use etcd::snapshot::{
    Catalog, SaveOutcome, SaveRequest, Saver, SnapshotError, SnapshotReason, StoredSnapshot,
    verify_newest,
};
use tokio::time::Instant;
use tracing::level_filters::LevelFilter;

use super::interrupt::{INTERRUPTED, Interrupt};
use super::loaded::{aws_for, load_plan};
use super::{console, exit, log};
use crate::cli::native::CommandLine;
use crate::config::SnapshotTask;
use crate::report::{render_with, snapshots_as_json, snapshots_as_text};

/// How often a terminal is shown the progress.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// The finding, and the snapshots that it speaks of.
type Outcome = Result<(Finding, Vec<StoredSnapshot>), SnapshotError>;

pub async fn main(command_line: &CommandLine) -> u8 {
    let mut interrupt = Interrupt::listen();
    let (plan, mut warnings) = match load_plan(command_line, &mut interrupt).await {
        Ok(loaded) => loaded,
        Err(code) => return code,
    };
    let (Some(url), Some(task)) = (&plan.store, &plan.snapshot) else {
        return exit::USAGE;
    };
    log::start_at(LevelFilter::INFO, command_line.verbose);
    let began = Instant::now();
    let aws = Rc::new(aws_for(&plan));
    let outcome = match task {
        SnapshotTask::Save {
            etcd,
            if_older_than,
        } => {
            let request = SaveRequest {
                etcd: (**etcd).clone(),
                reason: if_older_than.map_or(SnapshotReason::Manual, |_| SnapshotReason::Scheduled),
                if_older_than: *if_older_than,
                other_hosts: Vec::new(),
                is_in_group: plan.join.is_some() || plan.leave.is_some(),
                state_dir: etcd.state_dir.clone().unwrap_or_default(),
            };
            let mut saver = Saver::new(url, aws);
            let outcome = (interrupt.or(saver.save(&request, &mut progress("saving")))).await;
            // A second signal skips this.
            interrupt.or(saver.clean_up()).await;
            warnings.append(&mut saver.warnings);
            outcome.map(|outcome| Ok(describe(outcome?, url)))
        }
        SnapshotTask::List | SnapshotTask::Verify { .. } => {
            let store = Store::new(url, aws);
            interrupt.or(inspect(&store, task, &mut warnings)).await
        }
    };
    let (finding, snapshots) = match outcome {
        Some(Ok((finding, snapshots))) => (finding, Some(snapshots)),
        Some(Err(error)) => (error.finding(), None),
        None => (Finding::unknown(INTERRUPTED), None),
    };
    let report = exit::report_of("snapshot", &finding, began.elapsed(), warnings);
    let text = match command_line.format {
        Format::Text => {
            let table = snapshots.filter(|_| matches!(task, SnapshotTask::List));
            snapshots_as_text(
                &report,
                &table.unwrap_or_default(),
                exit::style(command_line),
            )
        }
        Format::Json => {
            let snapshots = snapshots.map(|snapshots| snapshots_as_json(&snapshots, url));
            render_with(&report, [("snapshots", snapshots.into())])
        }
        Format::Nagios | Format::Prometheus => {
            return exit::with_report(command_line, &report, exit::code_of(&report));
        }
    };
    exit::with_text(command_line, &text, exit::code_of(&report))
}

/// `--list` and `--verify`.
async fn inspect(store: &Store, task: &SnapshotTask, warnings: &mut Vec<String>) -> Outcome {
    let catalog = Catalog::all(store).await?;
    warnings.extend(catalog.all_warnings());
    let SnapshotTask::Verify { tool } = task else {
        let snapshots: Vec<_> = catalog
            .complete()
            .filter(|it| it.is_intact())
            .cloned()
            .collect();
        let reason = format!("{} has {}", store.url(), count(snapshots.len(), "snapshot"));
        return Ok((Finding::ready(reason), snapshots));
    };
    let show = &mut progress("downloading");
    let (snapshot, tool) = verify_newest(store, &catalog, tool.as_deref(), show).await?;
    let file = store.url().join(&snapshot.file_key());
    let reason = format!("{file} matches its SHA-256, and {tool} restores it");
    Ok((Finding::ready(reason), vec![snapshot]))
}

fn describe(outcome: SaveOutcome, url: &StoreUrl) -> (Finding, Vec<StoredSnapshot>) {
    let skipped = |cause: &str| (Finding::ready(format!("none is due: {cause}")), Vec::new());
    let snapshot = match outcome {
        SaveOutcome::Saved(snapshot) => snapshot,
        SaveOutcome::HostBusy => return skipped("another is being saved on this host"),
        SaveOutcome::NotDue(other) if !other.is_complete() => {
            return skipped(&format!("{} is being saved", other.name()));
        }
        SaveOutcome::NotDue(other) => {
            let age = format_duration(Timestamp::now().since(other.record.origin.time));
            return skipped(&format!("{} is only {age} old", other.name()));
        }
    };
    let origin = &snapshot.record.origin;
    let member = truncate(&origin.member, 80);
    let finding = Finding::ready(format!(
        "saved {}: {} from {member}, at revision {} or later",
        url.join(&snapshot.file_key()),
        format_bytes(snapshot.bytes.unwrap_or_default()),
        origin.revision,
    ));
    (finding, vec![snapshot])
}

/// Shows one line on a terminal, and nothing elsewhere.
fn progress(verb: &'static str) -> impl FnMut(u64, u64) {
    let is_live = console::live_style().is_some();
    let mut due = Instant::now();
    move |copied, total| {
        if is_live && Instant::now() >= due {
            due = Instant::now() + PROGRESS_INTERVAL;
            let percent = copied.saturating_mul(100) / total.max(1);
            let (copied, total) = (format_bytes(copied), format_bytes(total));
            console::show_live(&format!("{verb} {copied} of {total} ({percent}%)\n"));
        }
    }
}
