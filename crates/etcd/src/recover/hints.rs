//! What `check` says of a cluster without quorum, and what `doctor` says of a restore.

use std::rc::Rc;
use std::time::Duration;

use aws::Aws;
use aws::history::Timestamp;
use aws::store::{Store, StoreUrl};
use base::text::format_bytes;
use base::{Diagnosis, Evidence, Finding, Grade};
use futures_util::future::join_all;
use tokio::time::timeout;

use super::records::RecoveryStore;
use crate::observe::{StoreReader, status_of_instance};
use crate::rules::advice::{WITHOUT_STORE, recover_command};
use crate::rules::instance::{is_gone, is_instance_id};
use crate::rules::recovery::{inability, room_to_restore};
use crate::snapshot::Catalog;
use crate::spec::JoinSpec;
use crate::view::InstanceStatus;

/// `check` waits no longer for EC2.
const EC2_TIMEOUT: Duration = Duration::from_secs(3);

/// Adds to the finding of a member without quorum what EC2 knows of the others, and the next command.
pub async fn explain_lost_quorum(finding: &mut Finding, aws: &Aws, store: Option<&StoreUrl>) {
    let Evidence::Etcd(evidence) = &finding.evidence else {
        return;
    };
    if finding.is_ready() || evidence.may_fail.is_some() || evidence.members.is_empty() {
        return;
    }
    let names = evidence.members.iter().map(|member| &member.name);
    let names: Vec<_> = names.filter(|name| is_instance_id(name)).collect();
    let clock = Timestamp::now().millis() / 1000;
    let line = async |name: &&String| {
        let status = timeout(EC2_TIMEOUT, status_of_instance(aws, name, clock)).await;
        match status.unwrap_or(InstanceStatus::Unknown("no answer".into())) {
            status if is_gone(&status) => format!("{name} is terminated"),
            InstanceStatus::Exists(_) => format!("{name} is not terminated"),
            InstanceStatus::Unknown(cause) => format!("EC2 cannot be asked about {name}: {cause}"),
            _ => format!("EC2 does not list {name}"),
        }
    };
    let lines = join_all(names.iter().map(line)).await;
    match store {
        Some(_) => finding.next.push(recover_command(store)),
        None if !lines.is_empty() => finding.details.push(WITHOUT_STORE.into()),
        None => {}
    }
    finding.details.splice(0..0, lines);
}

/// Whether this host could restore the newest snapshot. `None` without a store.
pub async fn examine_restore(spec: &JoinSpec, aws: Rc<Aws>) -> Option<Diagnosis> {
    let (tool, data_dir) = (spec.restore_tool.clone(), spec.data_dir.clone());
    let records = RecoveryStore::new(spec.store.as_ref()?, aws.clone(), tool, data_dir);
    let ability = records.ability().await;
    // The row of the store says why it cannot be read.
    let catalog = Catalog::recent(&records.store).await.unwrap_or_default();
    let bytes = catalog
        .complete()
        .find_map(|it| it.bytes)
        .unwrap_or_default();
    let diagnosis = |grade, text: String| Some(Diagnosis::new("restore", grade, text));
    if let Some(cause) = inability(&ability, bytes) {
        return diagnosis(
            Grade::Fault,
            format!("this host could not restore a snapshot: {cause}"),
        );
    }
    if let Some((directory, name)) = &spec.restore_from
        && catalog.generation.is_none()
    {
        match Store::new(directory, aws).download(name).await {
            Ok(Some(_)) => {}
            Ok(None) => {
                return diagnosis(
                    Grade::Fault,
                    format!("there is no {}", directory.join(name)),
                );
            }
            Err(error) => return diagnosis(Grade::Fault, error.to_string()),
        }
    }
    if !ability.can_raise_revision {
        let text = "the restore tool cannot raise the revision, so every restore needs a person";
        let fix =
            "install etcdutl 3.5.10 or later, or etcdctl 3.4.27 or later; or give --restore-tool";
        return diagnosis(Grade::Warning, text.into()).map(|it| it.fix(fix));
    }
    let (needed, free) = (
        format_bytes(room_to_restore(bytes)),
        format_bytes(ability.free_bytes),
    );
    diagnosis(
        Grade::Pass,
        format!("the tool can raise the revision; a restore takes {needed}, and {free} are free"),
    )
}
