//! `--verify`: downloads a snapshot, checks it, and has etcd's own tool restore it.

use aws::history::Timestamp;
use aws::store::Store;

use super::ShowProgress;
use super::catalog::Catalog;
use super::error::SnapshotError;
use super::files::{FILE_NAME, Scratch, download};
use super::tool::RestoreTool;
use crate::records::StoredSnapshot;
use crate::rules::recovery::room_to_restore;
use crate::rules::snapshot::with_quorum;

/// Returns the snapshot that has passed, and the tool that has restored it.
pub async fn verify_newest(
    store: &Store,
    catalog: &Catalog,
    tool: Option<&str>,
    show: ShowProgress<'_>,
) -> Result<(StoredSnapshot, String), SnapshotError> {
    let newest = with_quorum(&catalog.snapshots, Timestamp::now()).next();
    let snapshot = newest.or(catalog.complete().next());
    let snapshot = snapshot.ok_or_else(|| SnapshotError::Empty(store.url().to_string()))?;
    if snapshot.has_wrong_size() {
        return Err(SnapshotError::Damaged {
            object: store.url().join(&snapshot.file_key()),
            cause: "its size has changed since it was saved".into(),
        });
    }
    let scratch = Scratch::with_room(room_to_restore(snapshot.bytes.unwrap_or_default())).await?;
    let file = scratch.path().join(FILE_NAME);
    let bytes = download(store, &snapshot.file_key(), Some(snapshot), &file, show).await?;

    let restore = async {
        let tool = RestoreTool::find(tool).await?;
        (tool.restore((&file, bytes), &scratch.path().join("data"), &[])).await?;
        Ok((snapshot.clone(), tool.program))
    };
    // The fault may as well be this host's.
    restore.await.map_err(|error: SnapshotError| {
        let (name, cause) = (snapshot.name(), error.cause());
        SnapshotError::CannotRestore(format!("{name} matches its SHA-256, but {cause}"))
    })
}
