//! The snapshots that an instance takes before it goes.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use aws::Aws;
use aws::store::Store;
use tokio::time::sleep;

use crate::snapshot::{Catalog, SaveOutcome, SaveRequest, Saver, SnapshotError, SnapshotReason};
use crate::spec::LeaveSpec;

/// EC2 gives two minutes' notice, at best.
const SPOT_INTERVAL: Duration = Duration::from_secs(5);
const SPOT_NOTICE: Duration = Duration::from_secs(120);

/// One attempt. `other_hosts` are asked if this host's member does not serve.
pub async fn take_snapshot(
    spec: &LeaveSpec,
    aws: &Rc<Aws>,
    reason: SnapshotReason,
    limit: Duration,
    other_hosts: Vec<String>,
) -> Result<(), SnapshotError> {
    let Some((lock, url)) = spec.lock.as_ref().zip(spec.store.as_ref()) else {
        return Ok(());
    };
    let request = SaveRequest {
        etcd: lock.etcd.clone(),
        reason,
        if_older_than: None,
        other_hosts,
        is_in_group: true,
        state_dir: spec.state_dir.clone(),
    };
    let mut saver = Saver::new(url, aws.clone());
    let outcome = saver.save_within(limit, &request).await;
    saver.warnings.iter().for_each(|w| tracing::warn!("{w}"));
    if let SaveOutcome::Saved(snapshot) = outcome? {
        tracing::info!("saved {}", url.join(&snapshot.file_key()));
    }
    Ok(())
}

/// Whether another member's final snapshot makes up for this failure of our own. The others may have
/// gone, and without quorum a member refuses even a login.
pub async fn is_covered_by_final(
    spec: &LeaveSpec,
    aws: &Rc<Aws>,
    error: &SnapshotError,
    member_id: Option<u64>,
    instance: &str,
) -> bool {
    let (Some(url), SnapshotError::NoSource(_) | SnapshotError::Refused { .. }) =
        (&spec.store, error)
    else {
        return false;
    };
    let catalog = Catalog::recent(&Store::new(url, aws.clone())).await;
    let is_covered = catalog.is_ok_and(|catalog| catalog.has_final(member_id, instance));
    if is_covered {
        tracing::info!("no member gives a snapshot, but {url} has a final one");
    }
    is_covered
}

/// Runs until it is dropped, and takes one snapshot for each Spot interruption. No hook can hold
/// such an instance.
pub async fn watch_for_spot_notice(spec: &LeaveSpec, aws: &Rc<Aws>) -> Infallible {
    if spec.store.is_none() {
        return std::future::pending().await;
    }
    let mut saved_for = None;
    loop {
        let notice = aws.api.metadata.get("meta-data/spot/instance-action").await;
        if let Ok(Some(notice)) = notice
            && saved_for.as_ref() != Some(&notice)
        {
            tracing::info!("EC2 is about to interrupt this Spot instance");
            match take_snapshot(spec, aws, SnapshotReason::Leave, SPOT_NOTICE, Vec::new()).await {
                Ok(()) => saved_for = Some(notice),
                Err(cause) => tracing::warn!("no snapshot was saved: {cause}"),
            }
        }
        sleep(SPOT_INTERVAL).await;
    }
}
