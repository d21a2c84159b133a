//! The lock's side of etcd: looks at the members and the key, and the calls that change them.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use url::Url;

use super::protocol::{Look, Swap};
use super::spec::LockSpec;
use crate::aws::Aws;
use crate::check::etcd::{
    EtcdSpec, Level, LockReader, MemberHealth, Membership, Overseer, Overview, wall_clock,
};
use crate::etcd::lock::LockRecord;
use crate::etcd::{Connection, EtcdError, Session, Swapped};
use crate::host::state::Store;
use crate::model::{MemberAnswer, StateChange};
use crate::wait::Clock;

/// A host outside EC2 waits no longer than this for a metadata service.
const IDENTITY_LIMIT: Duration = Duration::from_secs(1);

pub struct LockClient {
    spec: LockSpec,
    overseer: Overseer,
    reader: LockReader,
    store: Store,
    /// What the state directory holds.
    stored: Option<MemberAnswer>,
    /// This host's EC2 instance, if it is one.
    pub instance: Option<String>,
    sessions: BTreeMap<Url, Rc<Session>>,
    /// By the last look: the members that serve reads, the best to write through first.
    live: Vec<MemberHealth>,
    serving: Option<Url>,
}

impl LockClient {
    /// Its looks ask whether this member may be stopped, until `ask` says otherwise.
    pub async fn open(spec: &LockSpec, aws: Rc<Aws>) -> LockClient {
        let store = Store::open(spec.state_dir.clone());
        let (memory, instance) = tokio::join!(
            store.read(Vec::new()),
            tokio::time::timeout(IDENTITY_LIMIT, aws.instance_id())
        );
        let instance = instance.ok().and_then(Result::ok);
        memory.warnings.iter().for_each(|w| tracing::warn!("{w}"));
        // A baked image holds the record of the instance that it was made from.
        let is_ours = |(heard_by, _): &(Option<String>, _)| {
            heard_by.is_none() || instance.is_none() || *heard_by == instance
        };
        let stored = memory.member.filter(is_ours).map(|(_, answer)| answer);
        let etcd = EtcdSpec {
            level: Level::MayStop,
            ..spec.etcd.clone()
        };
        LockClient {
            reader: LockReader::new(etcd.lock_key.clone(), aws),
            overseer: Overseer::new(etcd, spec.also_required, stored.clone()),
            spec: spec.clone(),
            store,
            stored,
            instance,
            sessions: BTreeMap::new(),
            live: Vec::new(),
            serving: None,
        }
    }

    /// Changes what the looks ask. A member can be healthy in a cluster that is short of voters.
    pub fn ask(&mut self, level: Level) {
        let is_gate = matches!(level, Level::MayStop | Level::MayRemove);
        let etcd = EtcdSpec {
            level,
            size: if level == Level::Member {
                None
            } else {
                self.spec.etcd.size
            },
            ..self.spec.etcd.clone()
        };
        let also = if is_gate {
            self.spec.also_required
        } else {
            None
        };
        self.overseer = Overseer::new(etcd, also, self.overseer.last.take());
    }

    /// Further hosts to ask when no known endpoint serves, on the port of the first listed one.
    pub fn consider_hosts(&mut self, hosts: &[String]) {
        let at = |host: &String| {
            let mut url = self.spec.etcd.endpoints.first()?.clone();
            url.set_host(Some(host)).ok().map(|()| url)
        };
        self.overseer.candidates = hosts.iter().filter_map(at).collect();
    }

    pub async fn look(&mut self, clock: Clock) -> Look {
        let began = clock.now();
        let Overview {
            finding,
            this,
            members,
            serving,
        } = self.overseer.look().await;
        self.remember().await;
        self.serving = serving;
        self.live = members
            .iter()
            .filter(|m| m.url.is_some())
            .cloned()
            .collect();
        // This member comes last: it cannot answer for its own removal.
        self.live
            .sort_by_key(|member| (!member.is_healthy, this == Membership::Member(member.id)));
        let alive: Vec<_> = self.live.iter().map(|member| member.id).collect();
        let lock = match self.connect(None).await {
            Ok(connection) => self.reader.read(&connection, &alive).await,
            Err(error) => Err(error),
        };
        Look {
            began,
            ended: clock.now(),
            clock: wall_clock(),
            finding,
            this,
            members,
            lock,
        }
    }

    pub async fn swap(&mut self, swap: &Swap) -> Result<Swapped, EtcdError> {
        let value = swap.record.as_ref().map(LockRecord::encode);
        let connection = self.connect(None).await?;
        let key = &self.spec.etcd.lock_key;
        connection.swap(key, swap.revision, value).await
    }

    /// A connection to a member that served reads at the last look: to this one, or to the best.
    pub async fn connect(&mut self, member: Option<u64>) -> Result<Connection, EtcdError> {
        let is_wanted = |live: &&MemberHealth| member.is_none_or(|id| id == live.id);
        let url = self
            .live
            .iter()
            .find(is_wanted)
            .and_then(|m| m.url.as_ref());
        let url = match member {
            Some(_) => url,
            None => url.or(self.serving.as_ref()),
        };
        let url = url.ok_or_else(|| EtcdError::Unreachable("no member serves reads".into()))?;
        let session = self.sessions.entry(url.clone()).or_default().clone();
        Connection::open(url, self.spec.etcd.access(), session).await
    }

    /// Stores this member's peers, through which a later process can ask when it is down.
    async fn remember(&mut self) {
        let Some(answer) = self.overseer.last.clone() else {
            return;
        };
        if self.stored.replace(answer.clone()).as_ref() != Some(&answer) {
            let instance = self.instance.clone();
            let change = StateChange::Member { instance, answer };
            for warning in self.store.apply(vec![change]).await {
                tracing::warn!("{warning}");
            }
        }
    }
}
