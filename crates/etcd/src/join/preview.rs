//! `join --dry-run`.

use std::time::Duration;

use base::Finding;

use super::planner::{JoinChange, JoinStep, Planner};
use crate::client::TxnOutcome;
use crate::client::grpc::Member;
use crate::client::lock::HeldLock;
use crate::lock::Claim;
use crate::view::{DiskState, GroupStatus};

/// More than it takes to remove every member of the largest cluster.
const MAX_PREVIEW_STEPS: usize = 100;

impl Planner {
    /// `--dry-run`: the steps that would follow from one poll, if each of them succeeded. The
    /// finding is ready if etcd would be allowed to start.
    pub fn preview(&mut self, mut seen: GroupStatus, mut disk: DiskState) -> Finding {
        let mut lines = Vec::new();
        let mut finding = Finding::unknown("the steps do not end");
        for _ in 0..MAX_PREVIEW_STEPS {
            match self.step(&seen, &disk, Duration::MAX) {
                JoinStep::Apply(change) => {
                    lines.push(format!("would {change}"));
                    if let JoinChange::WriteEnvironment(record) = &change {
                        let variables = record.environment.lines().filter(|l| !l.starts_with('#'));
                        lines.extend(variables.map(str::to_owned));
                    }
                    if !self.assume_applied(change, &mut seen, &mut disk) {
                        finding =
                            Finding::pending("`join` would go on by what the store then holds");
                        break;
                    }
                }
                JoinStep::Wait(_) if self.may_etcd_start => {
                    finding = Finding::ready(
                        "`join` would take these steps, and go on until this member is a voter",
                    );
                    break;
                }
                JoinStep::Wait(found) | JoinStep::Finish(found) => {
                    finding = found;
                    break;
                }
            }
        }
        finding.details.extend(lines);
        finding.warn("this is a dry run, so nothing was changed")
    }

    /// Returns false if one poll cannot show what would follow.
    fn assume_applied(
        &mut self,
        change: JoinChange,
        seen: &mut GroupStatus,
        disk: &mut DiskState,
    ) -> bool {
        self.applied(&change);
        let lists = seen
            .view
            .answers
            .values_mut()
            .flat_map(|answer| &mut answer.list);
        match change {
            JoinChange::WriteEnvironment(record) => {
                disk.environment = Some(record.environment.clone());
                disk.record = Some(record);
            }
            JoinChange::SaveRecord(record) => disk.record = Some(record),
            JoinChange::WriteLock(write) => {
                let revision = write.revision + 1;
                self.claim = Claim::during(&write).after(Some(TxnOutcome::Done(revision)));
                seen.lock = Ok(write.record.map(|record| HeldLock {
                    revision,
                    record: Some(record),
                    stale: None,
                    ec2_error: None,
                }));
            }
            JoinChange::Remove(gone, _) => {
                lists.for_each(|list| list.members.retain(|m| m.id != gone.id))
            }
            JoinChange::AddLearner(url) => lists.for_each(|list| {
                list.members.push(Member {
                    peer_urls: vec![url.clone()],
                    is_learner: true,
                    ..Member::default()
                })
            }),
            // What follows a promotion depends on how the member then answers.
            JoinChange::Promote(_) => {
                seen.view.answers.clear();
            }
            JoinChange::LetEtcdStart | JoinChange::DeleteEnvironment => {}
            JoinChange::MoveDataAside(record) => {
                *disk = DiskState {
                    record: Some(record),
                    ..DiskState::default()
                }
            }
            JoinChange::CreateGeneration(first) if first.restored.is_none() => {
                let stores = seen.store.iter_mut().flatten();
                for view in stores.flat_map(|store| &mut store.recovery) {
                    view.store.generation = Some((*first).clone());
                }
            }
            _ => return false,
        }
        true
    }
}
