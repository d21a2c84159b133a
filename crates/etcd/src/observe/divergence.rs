//! Finds members whose data has diverged, without hashing any store.
//!
//! A linearizable read sees every write that an earlier read has seen, on whichever member. So a
//! read that begins after another has ended and shows a lower revision proves that the two members
//! hold different data. Writes in between only raise the later revision, and raise no false alarm.
//! They can hide a gap, though, so a proof is kept until the two members are proved to agree.

use std::collections::BTreeMap;

use futures_util::future::join_all;

use super::Transport;
use crate::client::{EtcdError, MemberList};
use crate::view::{ClusterView, EndpointAnswer};

/// The first answers may be seconds apart. The second round holds each member against a revision
/// that is only one round trip old, so that few writes can hide a gap.
const ROUNDS: usize = 2;

/// A member served `revision` after the member `ahead` had served `behind`.
struct Proof {
    revision: i64,
    behind: i64,
    ahead: u64,
}

/// The members that are proved to have diverged, by cluster id and member id.
#[derive(Default)]
pub struct Divergences(BTreeMap<(u64, u64), Proof>);

/// An address at which a member of the cluster has served a read.
struct Reader<'a, T: Transport> {
    member: u64,
    connection: &'a T::Connection,
    answer: &'a mut EndpointAnswer,
}

impl Divergences {
    /// Searches for proofs and drops those that no longer hold. It asks nothing while all agree.
    pub async fn compare<T: Transport>(
        &mut self,
        transport: &T,
        list: &MemberList,
        view: &mut ClusterView,
        connections: &BTreeMap<String, T::Connection>,
    ) {
        let answers = view.answers.iter_mut();
        let mut readers: Vec<_> = answers
            .filter_map(|(address, answer)| {
                let own = answer.list.as_ref().ok()?;
                let (member, connection) = (own.member, connections.get(address)?);
                (answer.read.is_ok() && member != 0 && own.is_same_cluster(list)).then_some(
                    Reader::<T> {
                        member,
                        connection,
                        answer,
                    },
                )
            })
            .collect();
        self.forget_those_that_agree(transport, list, &readers)
            .await;
        for _ in 0..ROUNDS {
            readers.retain(|reader| {
                reader.answer.revision.is_some() && reader.answer.behind.is_none()
            });
            let revisions = || {
                let readers = readers.iter();
                readers.filter_map(|reader| Some((reader.answer.revision?, reader.member)))
            };
            let Some((highest, ahead)) = revisions()
                .max()
                .filter(|(highest, _)| revisions().any(|(other, _)| other < *highest))
            else {
                break;
            };
            join_all(
                readers
                    .iter_mut()
                    .map(|reader| read_again(transport, reader)),
            )
            .await;
            for reader in &mut readers {
                if let Some(revision) = reader.answer.revision.filter(|own| *own < highest) {
                    reader.answer.behind = Some(highest);
                    let proof = Proof {
                        revision,
                        behind: highest,
                        ahead,
                    };
                    self.0.insert((list.cluster, reader.member), proof);
                }
            }
        }
    }

    /// A member agrees again if the member that was ahead, read after it, no longer is. No write
    /// can fake that. If that member has left the cluster, any member that has not diverged takes its place.
    async fn forget_those_that_agree<T: Transport>(
        &mut self,
        transport: &T,
        list: &MemberList,
        readers: &[Reader<'_, T>],
    ) {
        let proof = |reader: &Reader<'_, T>| self.0.get(&(list.cluster, reader.member));
        let agreements = readers.iter().map(|reader| async move {
            let ahead = proof(reader)?.ahead;
            let has_left = !list.contains(ahead);
            let ahead = readers
                .iter()
                .find(|other| other.member == ahead || (has_left && proof(other).is_none()))?;
            let own = transport.revision(reader.connection).await.ok()??;
            let theirs = transport.revision(ahead.connection).await.ok()??;
            (theirs <= own).then_some(reader.member)
        });
        let agreeing = join_all(agreements).await;
        for member in agreeing.into_iter().flatten() {
            self.0.remove(&(list.cluster, member));
        }
    }

    /// Sets `behind` in every answer of a diverged member, since a member counts by its best one.
    pub fn apply(&self, view: &mut ClusterView) {
        for answer in view.answers.values_mut() {
            if let Ok(list) = &answer.list
                && let Some(proof) = self.0.get(&(list.cluster, list.member))
            {
                (answer.revision, answer.behind) = (Some(proof.revision), Some(proof.behind));
            }
        }
    }
}

async fn read_again<T: Transport>(transport: &T, reader: &mut Reader<'_, T>) {
    reader.answer.revision = match transport.revision(reader.connection).await {
        Ok(revision) => revision,
        Err(error) => {
            reader.answer.read = Err(match error {
                EtcdError::Unreachable(_) => EtcdError::Lagging,
                other => other,
            });
            None
        }
    };
}
