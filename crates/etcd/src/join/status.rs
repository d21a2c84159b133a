//! `join-status.json`: why `join` has not finished, for the etcd check on the same host.

use std::path::Path;

use base::text::truncate;
use base::{Finding, MemberAnswer, QuorumAnswer};
use host::state::StateDirectory;
use serde::{Deserialize, Serialize};

use crate::data::may_hold_writes;
use crate::spec::JoinSpec;

const FILE: &str = "join-status.json";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct JoinStatus {
    /// The status counts only in this boot.
    boot: Option<String>,
    reason: String,
    details: Vec<String>,
    next: Vec<String>,
    /// A cluster has quorum, or this host's data is in the store.
    #[serde(default)]
    is_data_safe: bool,
}

/// Keeps the file in step with what `join` waits for.
pub(super) struct StatusFile {
    pub directory: StateDirectory,
    /// The reason that was last written, and whether the data was safe.
    written: Option<(String, bool)>,
}

impl StatusFile {
    pub fn new(state_dir: &Path) -> StatusFile {
        StatusFile {
            directory: StateDirectory::open(state_dir.into()),
            written: None,
        }
    }

    /// Writes the file, or removes it once the finding is ready. A failure costs only the explanation.
    pub async fn publish(&mut self, finding: &Finding, is_data_safe: bool) {
        let current = (finding.reason.clone(), is_data_safe);
        if self.written.replace(current.clone()) == Some(current) {
            return;
        }
        let status = JoinStatus {
            boot: self.directory.read(Vec::new()).await.boot,
            reason: finding.reason.clone(),
            details: finding.details.clone(),
            next: finding.next.clone(),
            is_data_safe,
        };
        self.directory
            .put(FILE, (!finding.is_ready()).then_some(status))
            .await;
    }
}

async fn of_this_boot(directory: &StateDirectory) -> Option<JoinStatus> {
    let status = directory.load::<JoinStatus>(FILE).await.0?;
    (status.boot == directory.read(Vec::new()).await.boot).then_some(status)
}

/// Puts `join`'s reason first, in a finding about a member that does not serve.
pub(crate) async fn explain(directory: &StateDirectory, finding: &mut Finding) {
    if let Some(status) = of_this_boot(directory).await {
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

/// Makes the answer one that withholds a FAILURE, if this host's data may be the last copy: `join`
/// has a store, and has neither found a cluster with quorum nor saved the data there.
pub async fn keep_unsaved_data(answer: QuorumAnswer, spec: Option<&JoinSpec>) -> QuorumAnswer {
    let Some((spec, store)) = spec.and_then(|spec| Some((spec, spec.store.as_ref()?))) else {
        return answer;
    };
    let status = of_this_boot(&StateDirectory::open(spec.state_dir.clone())).await;
    let is_at_risk = match (&answer, status) {
        (QuorumAnswer::NoMember, None) => true,
        (
            QuorumAnswer::NoMember | QuorumAnswer::Own(MemberAnswer { needed: None, .. }),
            Some(status),
        ) => !status.is_data_safe,
        _ => false,
    };
    if !is_at_risk || !may_hold_writes(&spec.data_dir, &spec.state_dir).await {
        return answer;
    }
    QuorumAnswer::MustStay(format!(
        "the etcd data in {} may be the last copy, and is not in {store} yet; `cfn-ready join` saves it \
         for `cfn-ready recover`",
        spec.data_dir.display()
    ))
}
