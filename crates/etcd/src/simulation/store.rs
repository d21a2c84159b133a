//! The store in the simulated world, and what is saved in it and restored from it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use aws::history::Timestamp;

use super::promises::Promise;
use super::replies::Replies;
use super::world::{Cluster, World};
use crate::client::grpc::KeyValue;
use crate::join::{RestoreJob, RestoreSource};
use crate::observe::StoreReader;
use crate::records::{
    Generation, InstanceReport, Order, RecordedMember, RestoreAbility, SnapshotOrigin,
    SnapshotReason, SnapshotRecord, StoredSnapshot,
};
use crate::rules::snapshot::{check_owner, emptied};
use crate::spec::RecoveryPolicy;
use crate::view::StoreContents;

/// What a snapshot's file truly holds.
#[derive(Clone)]
pub struct SnapshotFile {
    pub revision: i64,
    pub lock: Option<KeyValue>,
    pub is_damaged: bool,
}

#[derive(Default)]
pub struct Store {
    pub generations: Vec<Generation>,
    /// Newest first.
    pub snapshots: Vec<StoredSnapshot>,
    pub files: BTreeMap<String, SnapshotFile>,
    /// These three are by generation.
    pub reports: BTreeMap<u64, BTreeMap<String, InstanceReport>>,
    pub noticed: BTreeMap<u64, BTreeSet<String>>,
    pub orders: BTreeMap<u64, Vec<Order>>,
    /// It cannot be reached until then.
    pub down_until: Duration,
}

/// As etcd would report it.
pub fn cluster_id(cluster: usize) -> String {
    format!("{:x}", cluster + 1)
}

impl Store {
    pub fn number(&self) -> u64 {
        self.generations.len() as u64
    }

    pub fn contents(&self) -> StoreContents {
        let number = self.number();
        let orders = self.orders.get(&number).map_or(&[][..], Vec::as_slice);
        StoreContents {
            generation: self.generations.last().cloned(),
            snapshots: self.snapshots.clone(),
            warnings: Vec::new(),
            reports: self.reports.get(&number).cloned().unwrap_or_default(),
            noticed: self.noticed.get(&number).cloned().unwrap_or_default(),
            order: orders.last().cloned(),
            orders: orders.len() as u64,
        }
    }

    /// Whether the latest generation has a good snapshot, or was restored from one.
    pub fn can_restore(&self) -> bool {
        let restored = self.generations.last().and_then(|it| it.restored.as_ref());
        self.snapshots.iter().any(|snapshot| {
            let is_source = restored.is_some_and(|it| it.snapshot.as_ref() == Some(&snapshot.stem));
            (is_source || snapshot.record.generation == self.number())
                && !self.files[&snapshot.stem].is_damaged
        })
    }
}

impl Replies {
    /// The way to the store, and back.
    pub async fn reach_store(&self) -> Result<(), String> {
        self.delay(200).await;
        let mut world = self.world();
        if world.now < world.store.down_until || world.is_unlucky(40) {
            return Err("the store does not answer".into());
        }
        Ok(())
    }
}

impl StoreReader for Replies {
    async fn generation(&self) -> Result<Option<Generation>, String> {
        self.reach_store().await?;
        Ok(self.world().store.generations.last().cloned())
    }

    async fn contents(&self) -> Result<StoreContents, String> {
        self.reach_store().await?;
        Ok(self.world().store.contents())
    }

    async fn ability(&self) -> RestoreAbility {
        RestoreAbility {
            fault: None,
            can_raise_revision: self.world().setup.can_raise_revision,
            free_bytes: u64::MAX,
        }
    }
}

impl World {
    pub fn clock(&self) -> Timestamp {
        Timestamp::from_secs(self.now.as_secs() as i64)
    }

    /// What this host's member would give as a snapshot now.
    pub fn read_data(&self, number: usize) -> Option<(SnapshotOrigin, SnapshotFile)> {
        let host = &self.hosts[number];
        let (cluster, _) = host.data?;
        let origin = SnapshotOrigin {
            time: self.clock(),
            cluster_id: cluster_id(cluster),
            member: host.id.clone(),
            revision: host.revision,
            index: host.revision as u64,
            linearizable: self.has_quorum(number),
            members: host.known.iter().map(RecordedMember::from).collect(),
        };
        let file = SnapshotFile {
            revision: host.revision,
            lock: self.clusters[cluster].lock.clone(),
            is_damaged: false,
        };
        Some((origin, file))
    }

    /// Ends an upload. Returns the snapshot's name.
    pub fn save(
        &mut self,
        (origin, file): (SnapshotOrigin, SnapshotFile),
        reason: SnapshotReason,
    ) -> Result<String, String> {
        let Store {
            generations,
            snapshots,
            ..
        } = &self.store;
        // The real upload is checked against what the store held before it began.
        let earlier = snapshots.iter().filter(|it| it.modified < origin.time);
        let owner = check_owner(
            generations.last(),
            &Vec::from_iter(earlier.cloned()),
            &origin,
        );
        let generation = match owner {
            Ok(()) if !generations.is_empty() => self.store.number(),
            _ if reason == SnapshotReason::Survivor => 0,
            _ => return Err("the store is another cluster's".into()),
        };
        let emptied = match reason {
            SnapshotReason::Final => Some(origin.time),
            _ => emptied(snapshots, &origin),
        };
        self.serial += 1;
        let stem = format!("{:08}-{}", self.serial, reason.as_str());
        let is_damaged = self.is_unlucky(15);
        self.log.push(format!(
            "{:8.2} saved {stem} of {} at {}; damaged: {is_damaged}",
            self.now.as_secs_f64(),
            origin.member,
            origin.revision
        ));
        self.store
            .files
            .insert(stem.clone(), SnapshotFile { is_damaged, ..file });
        let snapshot = StoredSnapshot {
            stem: stem.clone(),
            record: SnapshotRecord {
                generation,
                reason: emptied.map_or(reason, |_| SnapshotReason::Final),
                origin,
                emptied,
                sha256: None,
                bytes: Some(1),
                host_lock: None,
            },
            modified: self.clock(),
            bytes: Some(1),
        };
        self.store.snapshots.insert(0, snapshot);
        Ok(stem)
    }

    /// Restores a snapshot beside a host's data. Returns false if the file is damaged.
    pub fn restore(&mut self, host: usize, job: &RestoreJob) -> bool {
        let RestoreSource::Stored(snapshot) = &job.source else {
            panic!("no history gives --restore-from");
        };
        let file = self.store.files[&snapshot.stem].clone();
        if file.is_damaged {
            self.count("damaged snapshot");
            return false;
        }
        let member = self.new_member(&self.hosts[host].id.clone(), &job.peer_url, false);
        self.clusters.push(Cluster {
            members: vec![member],
            lock: file.lock,
            revision: file.revision + job.bump,
            ..Cluster::default()
        });
        self.hosts[host].disk.restored = Some(Generation {
            cluster_id: Some(cluster_id(self.clusters.len() - 1)),
            ..job.generation.clone()
        });
        true
    }

    /// Makes what was restored this host's data.
    pub fn install(&mut self, number: usize) {
        let restored = self.hosts[number].disk.restored.take().unwrap();
        let cluster = self.cluster_of(&restored).unwrap();
        let host = &mut self.hosts[number];
        assert!(host.data.is_none(), "a restore would replace data");
        let Cluster {
            members, revision, ..
        } = &self.clusters[cluster];
        host.data = Some((cluster, members[0].id));
        host.known = members.clone();
        host.revision = *revision;
        host.disk.has_data = true;
    }

    /// The cluster that is this generation, once it exists.
    fn cluster_of(&self, generation: &Generation) -> Option<usize> {
        (0..self.clusters.len()).find(|cluster| match &generation.cluster_id {
            Some(id) => *id == cluster_id(*cluster),
            None => !self.clusters[*cluster].initial_members.is_empty(),
        })
    }

    /// Whether a later generation has taken the place of this cluster.
    pub fn has_ended(&self, cluster: usize) -> bool {
        let mut earlier = self.store.generations.iter().rev().skip(1);
        earlier.any(|generation| self.cluster_of(generation) == Some(cluster))
    }

    /// Writes a generation's record if there is none.
    pub fn create_generation(&mut self, generation: Generation) {
        if generation.generation != self.store.number() + 1 {
            return self.count("lost the race to restore");
        }
        if generation.restored.is_some() {
            self.judge_restore(&generation);
            self.hosts
                .iter_mut()
                .for_each(|host| host.may_stop_until = None);
        }
        self.events += 1;
        self.store.generations.push(generation);
    }

    fn judge_restore(&mut self, next: &Generation) {
        let (number, latest) = (self.store.number(), self.store.generations.last().unwrap());
        let old = self.cluster_of(latest).unwrap();
        let stem = next.restored.as_ref().unwrap().snapshot.clone().unwrap();
        let file = self.store.files[&stem].clone();
        let may_vote = |id: &u64| {
            let member = self.clusters[old]
                .members
                .iter()
                .find(|it| it.id == *id)
                .unwrap();
            self.existing().into_iter().any(|host| {
                let host = &self.hosts[host];
                host.data == Some((old, *id)) || (!member.has_published() && member.name == host.id)
            })
        };
        let voters = || self.clusters[old].voters();
        let is_lost = 2 * voters().filter(may_vote).count() <= voters().count();

        let orders = self.store.orders.get(&number).into_iter().flatten();
        let is_ordered = orders.into_iter().any(|order| order.snapshot == stem);
        let of_old = self
            .store
            .snapshots
            .iter()
            .filter(|it| it.record.generation == number);
        let finals = of_old.filter(|it| it.record.reason == SnapshotReason::Final);
        let finals: Vec<_> = finals
            .map(|it| (&it.stem, &self.store.files[&it.stem]))
            .collect();
        let was_told = |id: u64| {
            let member = self.clusters[old]
                .members
                .iter()
                .find(|it| it.id == id)
                .unwrap();
            (self.hosts.iter()).any(|host| host.id == member.name && host.noticed.is_some())
        };
        let is_allowed = is_ordered
            || match self.setup.recovery.unwrap() {
                RecoveryPolicy::Never => false,
                _ if !self.setup.can_raise_revision => false,
                RecoveryPolicy::Always => true,
                RecoveryPolicy::Planned => {
                    finals.iter().any(|(name, _)| **name == stem) && voters().all(was_told)
                }
            };
        let keeps_finals = finals
            .iter()
            .all(|(_, it)| it.revision <= file.revision || (it.is_damaged && is_ordered));
        let keeps_survivors = is_ordered
            || voters().filter_map(|id| self.host_of(old, id)).all(|host| {
                self.hosts[host].terminated.is_some() || self.hosts[host].revision <= file.revision
            });
        let new = self.cluster_of(next).unwrap();
        let is_raised = !self.setup.can_raise_revision
            || self
                .clusters
                .iter()
                .all(|it| !it.has_taken_writes || it.revision < self.clusters[new].revision);

        self.require(is_lost, Promise::RestoreNeedsProof);
        self.require(is_allowed, Promise::RestoreFollowsPolicy);
        self.require(keeps_finals && keeps_survivors, Promise::RestoreKeepsData);
        self.require(is_raised, Promise::RevisionGoesUp);
        self.count(match (is_ordered, stem.ends_with("survivor")) {
            (true, true) => "survivor restored by order",
            (true, false) => "restored by order",
            (false, _) if self.setup.recovery == Some(RecoveryPolicy::Planned) => {
                "restored as planned"
            }
            (false, _) => "restored without an order",
        });
    }
}
