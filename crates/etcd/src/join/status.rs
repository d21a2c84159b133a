//! `join-status.json`: why `join` has not finished, for the etcd check on the same host.

use std::path::Path;

use base::Finding;
use base::text::truncate;
use host::state::StateDirectory;
use serde::{Deserialize, Serialize};

const FILE: &str = "join-status.json";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct JoinStatus {
    /// The status counts only in this boot.
    boot: Option<String>,
    reason: String,
    details: Vec<String>,
    next: Vec<String>,
}

/// Keeps the file in step with what `join` waits for.
pub(super) struct StatusFile {
    pub directory: StateDirectory,
    /// The reason that was last written.
    written: Option<String>,
}

impl StatusFile {
    pub fn new(state_dir: &Path) -> StatusFile {
        StatusFile {
            directory: StateDirectory::open(state_dir.into()),
            written: None,
        }
    }

    /// Writes the file, or removes it once the finding is ready. A failure costs only the explanation.
    pub async fn publish(&mut self, finding: &Finding) {
        if self.written.replace(finding.reason.clone()).as_ref() == Some(&finding.reason) {
            return;
        }
        let status = JoinStatus {
            boot: self.directory.read(Vec::new()).await.boot,
            reason: finding.reason.clone(),
            details: finding.details.clone(),
            next: finding.next.clone(),
        };
        self.directory
            .put(FILE, (!finding.is_ready()).then_some(status))
            .await;
    }
}

/// Puts `join`'s reason first, in a finding about a member that does not serve.
pub(crate) async fn explain(directory: &StateDirectory, finding: &mut Finding) {
    let Some(status) = directory.load::<JoinStatus>(FILE).await.0 else {
        return;
    };
    if status.boot == directory.read(Vec::new()).await.boot {
        let reason = format!(
            "`cfn-ready join` has not finished: {}",
            truncate(&status.reason, 1000)
        );
        finding.details = [std::mem::replace(&mut finding.reason, reason)]
            .into_iter()
            .chain(status.details)
            .collect();
        finding.next = status.next;
    }
}
