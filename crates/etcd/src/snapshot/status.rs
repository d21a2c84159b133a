//! What `check` and `doctor` say of the store. Neither changes anything in it.

use std::time::Duration;

use aws::history::Timestamp;
use aws::store::Store;
use base::duration::format_duration;
use base::text::truncate;
use base::{Diagnosis, Finding, Grade, SnapshotAge};

use super::catalog::Catalog;
use super::error::SnapshotError;
use crate::observe::find_source;
use crate::records::file_key;
use crate::rules::snapshot::{MAX_AGE, check_owner, newest, owner};
use crate::spec::EtcdSpec;

/// `check` waits no longer for the store.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// How many of the store's warnings `check` shows. `snapshot --list` shows all.
const MAX_WARNINGS: usize = 3;

/// The store's newest records, or why they cannot be read.
pub struct StoreStatus {
    url: String,
    catalog: Result<Catalog, String>,
}

impl StoreStatus {
    /// Reads the store, within a few seconds.
    pub async fn read(store: &Store) -> StoreStatus {
        let url = store.url().to_string();
        let catalog = match tokio::time::timeout(READ_TIMEOUT, Catalog::recent(store)).await {
            Ok(catalog) => catalog.map_err(|error| error.to_string()),
            Err(_) => Err(format!(
                "{url} gave no answer within {}",
                format_duration(READ_TIMEOUT)
            )),
        };
        StoreStatus { url, catalog }
    }

    /// Adds the newest snapshot's age to the etcd check's finding, and leaves its state as it is.
    pub fn annotate(&self, finding: &mut Finding) {
        let Some(evidence) = finding.evidence.etcd_mut() else {
            return;
        };
        let cluster = evidence.own_answer.as_ref().map(|own| &own.cluster_id);
        let (age, warning) = self.age(cluster);
        if let SnapshotAge::Known { age, .. } = &age {
            finding.reason += &format!("; the newest snapshot is {} old", format_duration(*age));
        }
        evidence.snapshot = Some(age);
        finding.warnings.extend(warning);
        if let Ok(catalog) = &self.catalog {
            (finding.warnings).extend(catalog.all_warnings().take(MAX_WARNINGS));
        }
    }

    fn age(&self, cluster: Option<&String>) -> (SnapshotAge, Option<String>) {
        let url = &self.url;
        let catalog = match &self.catalog {
            Ok(catalog) => catalog,
            Err(cause) => {
                let warning = format!("the age of the newest snapshot is unknown: {cause}");
                return (SnapshotAge::Unknown, Some(warning));
            }
        };
        let owner = owner(catalog.generation.as_ref(), &catalog.snapshots);
        if let Some((owner, _)) = owner.zip(cluster).filter(|(owner, ours)| owner != ours) {
            let owner = truncate(owner, 16);
            let warning = format!("no snapshot is saved, because {url} belongs to cluster {owner}");
            return (SnapshotAge::NoSnapshot, Some(warning));
        }
        let see = "see `journalctl -u cfn-ready-snapshot`";
        let now = Timestamp::now();
        let Some(snapshot) = newest(&catalog.snapshots, now) else {
            let warning = format!("{url} has no snapshot that was taken with quorum; {see}");
            return (SnapshotAge::NoSnapshot, Some(warning));
        };
        let time = snapshot.record.origin.time;
        let age = Duration::from_secs(now.since(time).as_secs());
        let limit = format_duration(MAX_AGE);
        let warning = format!("the newest snapshot in {url} is over {limit} old; {see}");
        let known = SnapshotAge::Known {
            name: snapshot.name(),
            time: time.to_string(),
            age,
        };
        (known, (age > MAX_AGE).then_some(warning))
    }
}

/// Whether a snapshot could be saved in the store. `is_for_leave` if it must outlast this instance.
pub async fn examine_store(
    store: &Store,
    etcd: Option<&EtcdSpec>,
    is_for_leave: bool,
) -> Diagnosis {
    let examine = async {
        let catalog = Catalog::recent(store).await?;
        store.try_writing(&file_key("doctor")).await?;
        // `doctor` is also run before etcd has started.
        if let Some(etcd) = etcd
            && let Ok(source) = find_source(etcd, &[]).await
        {
            let generation = catalog.generation.as_ref();
            check_owner(generation, &catalog.snapshots, &source.origin).map_err(|cause| {
                let store = store.url().to_string();
                SnapshotError::OtherCluster { store, cause }
            })?;
            // etcd stops sending when the stream is dropped.
            if let Err(error) = source.connection.snapshot().await {
                let member = source.origin.member;
                return Err(SnapshotError::Refused { member, error });
            }
        }
        Ok(catalog)
    };
    let catalog = match examine.await {
        Ok(catalog) => catalog,
        Err(error) => {
            let fault = Diagnosis::new("store", Grade::Fault, format!("{error}"));
            return match error {
                SnapshotError::Store(error) if error.is_denied() => {
                    fault.fix("allow the policy below")
                }
                _ => fault,
            };
        }
    };
    if is_for_leave && store.is_on_root_disk().await {
        let text = format!(
            "{} is on the root disk, so its snapshots go with the instance",
            store.url()
        );
        return Diagnosis::new("store", Grade::Warning, text)
            .fix("use S3, or a network file system");
    }
    if let Some(warning) = catalog.all_warnings().next() {
        return Diagnosis::new("store", Grade::Warning, warning);
    }
    let now = Timestamp::now();
    let holds = match newest(&catalog.snapshots, now) {
        Some(snapshot) => format!(
            "its newest snapshot is {} old",
            format_duration(now.since(snapshot.record.origin.time))
        ),
        None => "it has no snapshot yet".into(),
    };
    let text = format!("{} can be read and written, and {holds}", store.url());
    Diagnosis::new("store", Grade::Pass, text)
}
