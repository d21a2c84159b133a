//! Saves the data of one member that has no quorum.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use aws::Aws;
use aws::history::Timestamp;
use aws::store::StoreUrl;
use host::blocking::with_path;
use tokio::time::timeout;
use url::Url;

use super::content::Content;
use super::copy::copy_database;
use super::error::SnapshotError;
use super::save::{SaveOutcome, SaveRequest, Saver};
use crate::data;
use crate::observe::{NoSource, SnapshotSource, source_at};
use crate::records::{RecordedMember, SnapshotOrigin};

/// A member's data on this host.
pub struct OnDisk<'a> {
    pub data_dir: &'a Path,
    /// `--restore-tool`.
    pub tool: Option<&'a str>,
    pub instance: &'a str,
    /// The member's own list, if that is known.
    pub members: Vec<RecordedMember>,
}

/// Takes the snapshot over the member's client port, or else from its database. Returns the
/// snapshot's name without its extension.
pub async fn save_survivor(
    (store, aws): (&StoreUrl, &Rc<Aws>),
    request: &SaveRequest,
    client_url: Option<Url>,
    on_disk: Option<OnDisk<'_>>,
    limit: Duration,
) -> Result<String, SnapshotError> {
    let mut saver = Saver::new(store, aws.clone());
    let save = async {
        let from_member = async {
            let url = client_url.ok_or(NoSource::NoMember)?;
            let SnapshotSource { origin, connection } = source_at(&request.etcd, url).await?;
            let source = (origin, Content::Member(connection.into()));
            saver.save_content(request, source).await
        };
        match (from_member.await, on_disk) {
            (Err(SnapshotError::NoSource(_) | SnapshotError::Refused { .. }), Some(on_disk)) => {
                saver.save_content(request, from_disk(on_disk).await?).await
            }
            (outcome, _) => outcome,
        }
    };
    let outcome = timeout(limit, save).await;
    saver.clean_up().await;
    saver.warnings.iter().for_each(|it| tracing::warn!("{it}"));
    match outcome.map_err(|_| SnapshotError::OutOfTime(limit))?? {
        SaveOutcome::Saved(snapshot) | SaveOutcome::NotDue(snapshot) => {
            tracing::info!("saved {}", store.join(&snapshot.file_key()));
            Ok(snapshot.stem)
        }
        SaveOutcome::HostBusy => Err(SnapshotError::HostBusy(limit)),
    }
}

async fn from_disk(on_disk: OnDisk<'_>) -> Result<(SnapshotOrigin, Content), SnapshotError> {
    let time = Timestamp::now();
    let member_directory = on_disk.data_dir.join("member");
    let cluster_id = with_path(&member_directory, |path| Ok(data::cluster_id(path))).await;
    let copy = copy_database(on_disk.data_dir, on_disk.tool).await?;
    let origin = SnapshotOrigin {
        time,
        cluster_id: cluster_id.ok().flatten().unwrap_or_default(),
        member: on_disk.instance.into(),
        revision: copy.revision,
        index: copy.index,
        linearizable: false,
        members: on_disk.members,
    };
    Ok((origin, Content::Copy(copy)))
}
