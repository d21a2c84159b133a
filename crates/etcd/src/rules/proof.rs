//! The proof that a generation can never have quorum again, without which nothing is restored.
//!
//! A member leads only with the votes of a majority of its own list, and its list changes only while
//! some member leads. So the proof is that every instance which may be a voter is terminated, or has
//! reported that it holds no data, or has reported a list of which half the voters are terminated.
//!
//! A report counts only if it was made after all of those terminations. An earlier one may be from
//! an outage that the cluster has got over, with other members.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use aws::history::Timestamp;
use base::duration::format_duration;
use base::text::{count, truncate};

use super::instance::{MAX_EC2_LAG, is_gone, is_instance_id};
use super::snapshot::MAX_CLOCK_LEAD;
use crate::records::{
    InstanceReport, RecordedMember, SnapshotRecord, SurvivorData, SurvivorSnapshot,
};
use crate::view::{InstanceStatus, PossibleVoter, RecoveryView, StoreContents};

/// A survivor's report lapses after this long, since a person may have forced its member to go on alone.
pub const SURVIVOR_REPORT_LASTS: Duration = Duration::from_secs(5 * 60);

/// Something that stands in the way of the proof.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Obstacle {
    /// An instance's id, or a member's name.
    pub name: String,
    /// Completes a sentence that begins with the name.
    pub cause: String,
}

impl StoreContents {
    /// The number of the latest generation, or 0.
    pub fn number(&self) -> u64 {
        self.generation.as_ref().map_or(0, |it| it.generation)
    }

    /// The id of the latest generation's cluster, in hex.
    pub fn cluster_id(&self) -> Option<&String> {
        super::snapshot::owner(self.generation.as_ref(), &self.snapshots)
    }

    /// Whether data with this cluster id belongs to a generation before the latest.
    pub fn has_ended(&self, cluster_id: Option<&String>) -> bool {
        (self.generation.as_ref().zip(cluster_id)).is_some_and(|(it, id)| it.has_replaced(id))
    }

    /// The data of the latest generation that instances have reported, whatever has become of them.
    pub fn survivors(&self) -> impl Iterator<Item = (&String, &SurvivorData)> {
        let reported = self.reports.iter();
        let data = reported.filter_map(|(id, report)| Some((id, report.data.as_ref()?)));
        data.filter(|(_, data)| {
            let ids = data.cluster_id.as_ref().zip(self.cluster_id());
            ids.is_none_or(|(its, ours)| its == ours)
        })
    }

    /// The member lists of the latest generation's snapshots, newest first, each with whether it
    /// was current when it was read.
    fn snapshot_lists(&self) -> impl Iterator<Item = (&[RecordedMember], bool)> {
        let records = self.snapshots.iter().map(|snapshot| &snapshot.record);
        records
            .filter(|record| record.generation == self.number() && self.generation.is_some())
            .map(|record| (&*record.origin.members, record.origin.linearizable))
    }

    fn listed_members(&self) -> impl Iterator<Item = &RecordedMember> {
        let of_survivors = self.survivors().flat_map(|(_, data)| &data.members);
        (self.snapshot_lists().flat_map(|(list, _)| list)).chain(of_survivors)
    }

    /// The instances that the latest generation is known to have had as members.
    pub fn listed_instances(&self) -> BTreeSet<&String> {
        let initial = self.generation.iter().flat_map(|it| &it.initial_members);
        let names = self.listed_members().map(|member| &member.name);
        (initial.chain(names).filter(|name| is_instance_id(name))).collect()
    }

    /// When the members were last known for certain.
    pub fn members_known_at(&self) -> Option<Timestamp> {
        let latest = self.generation.as_ref()?;
        let records = self.snapshots.iter().map(|snapshot| &snapshot.record);
        let current =
            records.filter(|it| it.generation == latest.generation && it.origin.linearizable);
        let began = (!latest.initial_members.is_empty()).then_some(latest.time);
        current.map(|record| record.origin.time).max().or(began)
    }

    /// A time by which this instance had run in the account and region of the generation's group.
    pub fn known_in_group_since(&self, id: &str) -> Option<Timestamp> {
        let latest = self.generation.as_ref().filter(|it| it.group.is_some())?;
        let last = self.snapshots.first().map(|it| it.record.origin.time);
        let reported = self.reports.get(id).map(|report| report.time);
        let began = latest.initial_members.contains(id).then_some(latest.time);
        began
            .or(reported)
            .or(last.filter(|_| self.noticed.contains(id)))
    }

    /// Whether there is anything to recover, or may soon be.
    pub fn has_data(&self) -> bool {
        !self.snapshots.is_empty() || self.survivors().next().is_some()
    }

    /// The members that an earlier list has, and the last current list does not.
    fn removed_members(&self) -> impl Iterator<Item = &RecordedMember> {
        let mut since_current = self
            .snapshot_lists()
            .skip_while(|(_, is_current)| !is_current);
        let current = since_current.next().map_or(&[][..], |(list, _)| list);
        let earlier = since_current.flat_map(|(list, _)| list);
        earlier.filter(move |old| current.iter().all(|member| member.id != old.id))
    }

    /// Whether every member that this instance has had was seen to be removed.
    pub fn was_removed(&self, instance: &str) -> bool {
        let removed: BTreeSet<_> = self.removed_members().map(|member| &member.id).collect();
        let mut own = self
            .listed_members()
            .filter(|it| it.name == instance)
            .peekable();
        own.peek().is_some() && own.all(|member| removed.contains(&member.id))
    }

    /// The members that no instance can be found for, and that were not seen to be removed.
    fn unmatched_members(&self) -> BTreeMap<&String, &RecordedMember> {
        let removed = self.removed_members();
        let named = self.listed_members().filter(|it| is_instance_id(&it.name));
        let settled: BTreeSet<_> = removed.chain(named).map(|member| &member.id).collect();
        // A learner has no name until it starts. `join` adds one only on an instance of the group.
        let is_new_learner = |member: &RecordedMember| member.is_learner && member.name.is_empty();
        self.listed_members()
            .filter(|member| !settled.contains(&member.id) && !is_new_learner(member))
            .map(|member| (&member.id, member))
            .collect()
    }
}

impl RecoveryView {
    /// The possible voters that are terminated.
    pub fn terminated(&self) -> BTreeSet<String> {
        let instances = self.instances.iter().flatten();
        let gone = instances.filter(|(_, instance)| is_gone(&instance.status));
        gone.map(|(id, _)| id.clone()).collect()
    }

    /// Whether a report can be part of the proof.
    pub fn is_current(&self, report: &InstanceReport) -> bool {
        let shows_quorum_since = |record: &SnapshotRecord| {
            let time = record.origin.time;
            record.generation == self.store.number()
                && record.origin.linearizable
                && time > report.time
                && time.since(self.now) <= MAX_CLOCK_LEAD
        };
        let has_lapsed = self.now.since(report.time) >= SURVIVOR_REPORT_LASTS
            || (self.store.snapshots.iter()).any(|it| shows_quorum_since(&it.record));
        report.terminated.is_superset(&self.terminated()) && (report.data.is_none() || !has_lapsed)
    }
}

/// What stands in the way of the proof. The proof holds if that is nothing.
pub fn obstacles(view: &RecoveryView) -> Vec<Obstacle> {
    let obstacle = |name: &str, cause: String| Obstacle {
        name: truncate(name, 80),
        cause,
    };
    let instances = match &view.instances {
        Ok(instances) => instances,
        Err(cause) => return vec![obstacle("the instances", format!("are unknown: {cause}"))],
    };
    let listed = view.store.listed_instances();
    let ids: BTreeSet<_> = listed.iter().copied().chain(instances.keys()).collect();
    let of_instances = ids.into_iter().filter_map(|id| {
        let cause = match instances.get(id) {
            Some(instance) => may_vote(view, id, instance, listed.contains(id))?,
            None => "has not been looked up".into(),
        };
        Some(obstacle(id, cause))
    });
    let unmatched = view.store.unmatched_members().into_values();
    let of_members = unmatched.map(|member| {
        let name = Some(&member.name).filter(|name| !name.is_empty());
        let cause = "is a member that is not named after an instance, so nothing can show that it \
                     is gone; start a new stack with `join --restore-from`";
        obstacle(name.unwrap_or(&member.id), cause.into())
    });
    of_instances.chain(of_members).collect()
}

/// Why this instance may yet help the generation to a quorum, if it may.
fn may_vote(
    view: &RecoveryView,
    id: &str,
    instance: &PossibleVoter,
    is_listed: bool,
) -> Option<String> {
    let state = truncate(instance.state.as_deref().unwrap_or("in its group"), 40);
    match &instance.status {
        status if is_gone(status) => return None,
        InstanceStatus::Exists(_) => {}
        InstanceStatus::Unlisted { .. } => {
            let lag = format_duration(MAX_EC2_LAG);
            return Some(format!(
                "is not listed by EC2, which may take {lag} to list a new one"
            ));
        }
        InstanceStatus::Unknown(cause) => return Some(format!("cannot be looked up: {cause}")),
        // EC2 forgets an instance after an hour, and Auto Scaling after six weeks.
        _ if view.store.was_removed(id) => return None,
        _ => {
            let cause = "is not listed by EC2, and may be in another region or account. If it \
                         is gone, start a new stack with `join --restore-from`";
            return Some(cause.into());
        }
    }
    let report = view.store.reports.get(id);
    let Some(report) = report.filter(|report| view.is_current(report)) else {
        let again = report.map_or("", |_| " lately");
        return Some(format!(
            "is {state}, and has not reported{again} what data it holds"
        ));
    };
    let data = report.data.as_ref();
    let Some(data) = data.filter(|data| !view.store.has_ended(data.cluster_id.as_ref())) else {
        // Its volume may only be late, or its restore may be about to start.
        return is_listed.then(|| format!("is {state} and a member, but has reported no data"));
    };
    if view.store.survivors().all(|(survivor, _)| survivor != id) {
        let saved = match &data.snapshot {
            SurvivorSnapshot::Saved(stem) => format!(", saved as {}.db", truncate(stem, 80)),
            _ => String::new(),
        };
        return Some(format!(
            "is {state}, and holds data of another cluster{saved}"
        ));
    }
    let voters: Vec<_> = data.members.iter().filter(|it| !it.is_learner).collect();
    let terminated = view.terminated();
    let is_dead = |voter: &&&RecordedMember| terminated.contains(&voter.name);
    let dead = voters.iter().filter(is_dead).count();
    match voters.len() {
        0 if view.store.was_removed(id) => Some(format!(
            "is {state} and holds the data of a member that was removed; terminate it"
        )),
        0 => Some(format!("is {state}, and its etcd lists no members")),
        all if 2 * dead < all => Some(format!(
            "is {state} and may regain quorum: it lists {}, with {dead} terminated",
            count(all, "voter")
        )),
        _ => None,
    }
}
