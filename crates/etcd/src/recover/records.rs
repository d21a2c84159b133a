//! Reads and writes the reports, notices and orders in the store. docs/snapshots.md describes them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use aws::Aws;
use aws::history::Timestamp;
use aws::store::{Store, StoreEntry, StoreUrl};
use base::duration::format_duration;
use base::versioned;
use tokio::time::{Instant, timeout};

use crate::observe::StoreReader;
use crate::records::{Generation, InstanceReport, Order, RECOVERY, RestoreAbility, StoredSnapshot};
use crate::rules::instance::is_instance_id;
use crate::snapshot::{Catalog, RestoreTool, SnapshotError, free_bytes, latest_generation};
use crate::view::StoreContents;

/// An instance joins a cluster that has quorum whether or not the store answers.
const GENERATION_TIMEOUT: Duration = Duration::from_secs(3);
/// A listing gives times in seconds, so a report that has changed this lately is always read again.
const REPORT_SETTLES: Duration = Duration::from_secs(10);
/// For how long the restore tool is taken to stay the same.
const TOOL_LIFETIME: Duration = Duration::from_secs(10);

/// The store, and what has been read of it. S3 bills each request, and `join` polls every second.
pub struct RecoveryStore {
    pub store: Store,
    /// This host's restore tool and data directory.
    host: (Option<String>, PathBuf),
    snapshots: RefCell<Vec<StoredSnapshot>>,
    /// By key.
    reports: RefCell<BTreeMap<String, (StoreEntry, InstanceReport)>>,
    tool: RefCell<Option<(Instant, Result<bool, String>)>>,
}

fn directory(generation: u64) -> String {
    format!("{RECOVERY}/{generation}")
}

fn order_key(generation: u64, number: u64) -> String {
    format!("{}/order-{number}.json", directory(generation))
}

impl RecoveryStore {
    /// Contacts nothing yet.
    pub fn new(url: &StoreUrl, aws: Rc<Aws>, tool: Option<String>, data_dir: PathBuf) -> Self {
        RecoveryStore {
            store: Store::new(url, aws),
            host: (tool, data_dir),
            snapshots: RefCell::default(),
            reports: RefCell::default(),
            tool: RefCell::default(),
        }
    }

    /// Every record that a recovery needs.
    pub async fn read(&self) -> Result<StoreContents, SnapshotError> {
        let known = self.snapshots.borrow().clone();
        let catalog = Catalog::all_beside(&self.store, &known).await?;
        self.snapshots.replace(catalog.snapshots.clone());
        let mut contents = StoreContents {
            generation: catalog.generation,
            snapshots: catalog.snapshots,
            warnings: catalog.warnings,
            ..StoreContents::default()
        };
        let number = contents.number();
        let entries = self.store.list(&directory(number)).await?;
        let named = |extension| {
            let ids = entries
                .iter()
                .filter_map(move |it| Some((it.name.strip_suffix(extension)?, it)));
            ids.filter(|(id, _)| is_instance_id(id))
        };
        contents.noticed = named(".notice").map(|(id, _)| id.into()).collect();
        for (id, entry) in named(".json") {
            let report = self.read_report(number, entry).await?;
            let own = report.filter(|report| report.instance == id);
            contents
                .reports
                .extend(own.map(|report| (id.into(), report)));
        }
        (contents.orders, contents.order) = last_order(&self.store, number, &entries).await?;
        Ok(contents)
    }

    /// A report that cannot be decoded counts as missing, which stands in the way of the proof.
    async fn read_report(
        &self,
        generation: u64,
        entry: &StoreEntry,
    ) -> Result<Option<InstanceReport>, SnapshotError> {
        let key = format!("{}/{}", directory(generation), entry.name);
        if let Some((_, report)) = self
            .reports
            .borrow()
            .get(&key)
            .filter(|(it, _)| it == entry)
        {
            return Ok(Some(report.clone()));
        }
        let content = self.store.read(&key).await?.unwrap_or_default();
        let report: Option<InstanceReport> = versioned::decode(&content).ok();
        if Timestamp::now().since(entry.modified) > REPORT_SETTLES {
            let read = report.clone().map(|report| (key, (entry.clone(), report)));
            self.reports.borrow_mut().extend(read);
        }
        Ok(report)
    }

    /// Replaces the report on one instance.
    pub async fn write_report(
        &self,
        generation: u64,
        report: &InstanceReport,
    ) -> Result<(), SnapshotError> {
        let key = format!("{}/{}.json", directory(generation), report.instance);
        self.reports.borrow_mut().remove(&key);
        Ok(self.store.write(&key, versioned::encode(report)).await?)
    }

    /// Writes the order that follows those `before` it, unless another person has been quicker.
    /// Returns whether the order that stands has the same token.
    pub async fn create_order(&self, before: u64, order: &Order) -> Result<bool, SnapshotError> {
        let key = order_key(order.terms.generation, before + 1);
        let stands = (self.store.create(&key, versioned::encode(order).into())).await?;
        Ok(versioned::decode(&stands).is_ok_and(|it: Order| it.token == order.token))
    }
}

impl StoreReader for RecoveryStore {
    async fn generation(&self) -> Result<Option<Generation>, String> {
        let read = timeout(GENERATION_TIMEOUT, latest_generation(&self.store)).await;
        let limit = format_duration(GENERATION_TIMEOUT);
        let read =
            read.map_err(|_| format!("{} gave no answer within {limit}", self.store.url()))?;
        read.map_err(|error| error.to_string())
    }

    async fn contents(&self) -> Result<StoreContents, String> {
        self.read().await.map_err(|error| error.to_string())
    }

    async fn ability(&self) -> RestoreAbility {
        let (program, data_dir) = &self.host;
        let known = self
            .tool
            .take()
            .filter(|(at, _)| at.elapsed() < TOOL_LIFETIME);
        let (examined, tool) = match known {
            Some(known) => known,
            None => {
                let tool = RestoreTool::find(program.as_deref()).await;
                let tool = tool
                    .map(|it| it.can_raise_revision)
                    .map_err(SnapshotError::cause);
                (Instant::now(), tool)
            }
        };
        self.tool.replace(Some((examined, tool.clone())));
        let room = free_bytes(data_dir).await;
        let unknown_room = |error| format!("{}: {}", data_dir.display(), host::describe(error));
        RestoreAbility {
            fault: tool.clone().err().or(room.as_ref().err().map(unknown_room)),
            can_raise_revision: tool.unwrap_or_default(),
            free_bytes: room.unwrap_or_default(),
        }
    }
}

/// How many orders there are among these entries, and the last one.
async fn last_order(
    store: &Store,
    generation: u64,
    entries: &[StoreEntry],
) -> Result<(u64, Option<Order>), SnapshotError> {
    let number = |entry: &StoreEntry| {
        let digits = entry.name.strip_prefix("order-")?.strip_suffix(".json")?;
        digits.parse::<u32>().ok().map(u64::from)
    };
    let Some(last) = entries.iter().filter_map(number).max() else {
        return Ok((0, None));
    };
    let content = store.read(&order_key(generation, last)).await?;
    Ok((last, versioned::decode(&content.unwrap_or_default()).ok()))
}

/// The snapshots that this generation was restored from, or that its last order names.
pub async fn named_snapshots(
    store: &Store,
    latest: &Generation,
) -> Result<Vec<String>, SnapshotError> {
    let entries = store.list(&directory(latest.generation)).await?;
    let (_, order) = last_order(store, latest.generation, &entries).await?;
    let source = latest.restored.iter().flat_map(|it| it.snapshot.clone());
    Ok(source.chain(order.map(|order| order.snapshot)).collect())
}

/// Records that this instance was told of the emptying of its group.
pub async fn write_notice(store: &Store, instance: &str) -> Result<(), SnapshotError> {
    let number = latest_generation(store)
        .await?
        .map_or(1, |it| it.generation);
    let key = format!("{}/{instance}.notice", directory(number));
    Ok(store.write(&key, "").await?)
}
