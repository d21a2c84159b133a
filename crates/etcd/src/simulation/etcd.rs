//! What etcd does in the simulated world: it starts, elects a leader, sends heartbeats and writes the
//! lock. Nothing here calls a rule or asks the observer.

use super::promises::Promise;
use super::world::{Cluster, World};
use crate::client::grpc::{KeyValue, Member};
use crate::client::lock::LockWrite;
use crate::client::{ABSENT, TxnOutcome};

impl World {
    /// Brings etcd up to date with the time and with every change.
    pub fn settle(&mut self) {
        let existing = self.existing();
        for &host in &existing {
            self.start_or_stop_etcd(host);
            if let Some((cluster, id)) = self.hosts[host].data.filter(|_| self.is_up(host)) {
                self.clusters[cluster].last_up.insert(id, self.now);
            }
        }
        for number in 0..self.hosts.len() {
            let is_up = self.is_up(number);
            let host = &mut self.hosts[number];
            host.disconnections += u64::from(std::mem::replace(&mut host.was_up, is_up) && !is_up);
        }
        self.send_heartbeats();
        self.serving = None;
        let mut leading = Vec::new();
        for index in 0..self.clusters.len() {
            let cluster = &self.clusters[index];
            let up_on = |id| {
                Some((
                    id,
                    self.host_of(index, id).filter(|host| self.is_up(*host))?,
                ))
            };
            let running: Vec<_> = cluster.voters().filter_map(up_on).collect();
            let votes = |host| {
                running
                    .iter()
                    .filter(|(_, other)| self.cut_between(host, *other).is_none())
                    .count()
            };
            let can_lead = running
                .iter()
                .filter(|(_, host)| 2 * votes(*host) > cluster.voters().count());
            let up: Vec<_> = can_lead.map(|(id, _)| *id).collect();
            if !up.is_empty() {
                self.serving = Some(index);
                leading.push(index);
                self.quorum_seen = self.now;
                let cluster = &mut self.clusters[index];
                cluster.has_taken_writes = true;
                cluster.revision += 1;
                if !up.contains(&cluster.leader) {
                    cluster.leader = up[self.rng.usize(..up.len())];
                    cluster.term += 1;
                }
            }
        }
        let writers = (0..self.clusters.len()).filter(|it| self.clusters[*it].has_taken_writes);
        let is_one = writers.filter(|it| !self.has_ended(*it)).count() <= 1;
        let is_current = leading.into_iter().all(|it| !self.has_ended(it));
        self.require(is_one && is_current, Promise::OneCluster);
        let Some(cluster) = self.serving else { return };
        let in_touch: Vec<_> = existing
            .into_iter()
            .filter(|host| self.has_quorum(*host))
            .collect();
        // A member publishes its name and its client URL, which takes a quorum.
        for &number in &in_touch {
            let host = &self.hosts[number];
            let is_own =
                |m: &&mut Member| host.data == Some((cluster, m.id)) && m.client_urls.is_empty();
            if let Some(member) = self.clusters[cluster].members.iter_mut().find(is_own) {
                member.name = host.id.clone();
                member.client_urls = vec![host.client_url.clone()];
                self.note(number, "etcd serves");
            }
        }
        for host in in_touch {
            self.hosts[host].revision = self.clusters[cluster].revision;
            self.hosts[host].has_served = true;
            if self.hosts[host].known != self.clusters[cluster].members {
                self.events += 1;
                self.hosts[host].known = self.clusters[cluster].members.clone();
            }
        }
    }

    fn start_or_stop_etcd(&mut self, number: usize) {
        let host = &self.hosts[number];
        let may_run = self.is_on(number)
            && host.may_etcd_start
            && host.down_until.max(host.unmounted_until) <= self.now;
        if may_run && host.data.is_none() {
            self.bootstrap(number);
        }
        // A member that has been removed runs on until it reaches a peer.
        let is_unaware = self.hosts[number].running_since.is_some() && !self.is_connected(number);
        let runs = may_run && (self.member_on(number).is_some() || is_unaware);
        self.hosts[number].has_served &= runs;
        let since = &mut self.hosts[number].running_since;
        self.events += u64::from(runs != since.is_some());
        *since = runs.then(|| since.unwrap_or(self.now));
    }

    /// etcd's first start, from the environment file.
    fn bootstrap(&mut self, number: usize) {
        let Some(text) = self.hosts[number].disk.environment.clone() else {
            return;
        };
        let list = text
            .lines()
            .find_map(|line| line.strip_prefix("ETCD_INITIAL_CLUSTER="))
            .unwrap();
        let entries: Vec<_> = list
            .split(',')
            .map(|entry| entry.split_once('=').unwrap())
            .collect();
        let cluster = if text.contains("_STATE=new") {
            let known = self.clusters.iter().position(|c| c.initial_members == list);
            known.or_else(|| {
                let members = entries
                    .iter()
                    .map(|(name, url)| self.new_member(name, url, false))
                    .collect();
                self.clusters.push(Cluster {
                    initial_members: list.into(),
                    members,
                    ..Cluster::default()
                });
                Some(self.clusters.len() - 1)
            })
        } else {
            let is_listed =
                |member: &Member| entries.iter().any(|(_, url)| member.peer_urls == [*url]);
            self.serving.filter(|cluster| {
                let members = &self.clusters[*cluster].members;
                self.is_connected(number)
                    && members.len() == entries.len()
                    && members.iter().all(is_listed)
            })
        };
        let Some(cluster) = cluster else { return };
        let members = &self.clusters[cluster].members;
        let host = &mut self.hosts[number];
        // etcd refuses to start empty as a member that has run before.
        let is_own = |m: &&Member| m.peer_urls == [&*host.peer_url] && m.client_urls.is_empty();
        if let Some(id) = members.iter().find(is_own).map(|member| member.id) {
            host.data = Some((cluster, id));
            host.known = members.clone();
            host.revision = 0;
            host.disk.has_data = true;
            self.note(number, format!("etcd starts as {id:x}"));
        }
    }

    pub fn new_member(&mut self, name: &str, peer_url: &str, is_learner: bool) -> Member {
        self.serial += 1;
        Member {
            id: self.serial,
            name: name.into(),
            peer_urls: vec![peer_url.into()],
            client_urls: Vec::new(),
            is_learner,
        }
    }

    /// Each link has two streams, and each carries a heartbeat every 5/3 s.
    fn send_heartbeats(&mut self) {
        let rounds = (self.now.as_secs_f64() * 0.6) as u64;
        let new = rounds - std::mem::replace(&mut self.heartbeat_rounds, rounds);
        let running = || (0..self.hosts.len()).filter(|host| new > 0 && self.is_up(*host));
        let arrive = |from, to| {
            self.cut_between(from, to)
                .is_none_or(|cut| cut.is_one_way && cut.hosts[1] != to)
        };
        let peers = |to| {
            running()
                .filter(|from| *from != to && arrive(*from, to))
                .count() as u64
        };
        for (host, peers) in running().map(|to| (to, peers(to))).collect::<Vec<_>>() {
            self.hosts[host].heartbeats += 2 * new * peers;
        }
    }

    /// A transaction on the lock's key.
    pub fn write_lock(&mut self, cluster: usize, write: &LockWrite) -> TxnOutcome {
        let key = &self.clusters[cluster].lock;
        if key.as_ref().map_or(ABSENT, |key| key.revision) != write.revision {
            self.count("lost race");
            return TxnOutcome::Conflict;
        }
        let before = self.clusters[cluster].lock_record();
        self.events += u64::from(write.record.is_none());
        self.clusters[cluster].revision += 1;
        let revision = self.clusters[cluster].revision;
        self.clusters[cluster].lock = write.record.as_ref().map(|record| KeyValue {
            revision,
            value: record.encode(),
        });
        self.judge_lock_write(before, write.record.as_ref());
        TxnOutcome::Done(write.record.as_ref().map_or(ABSENT, |_| revision))
    }
}
