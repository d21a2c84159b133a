//! A client that writes through every member all the time, and remembers what was acknowledged and when.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::json;

use super::gateway::call;
use super::group::{MAX_INSTANCES, ScalingGroup};
use crate::pause;

const WRITE_LIMIT: Duration = Duration::from_millis(500);
/// For the last read. A member that is slow to answer has lost nothing.
const READ_LIMIT: Duration = Duration::from_secs(20);

struct Acknowledged {
    key: String,
    cluster: String,
    at: Instant,
}

/// Its writers end when it does.
pub struct Client {
    log: Arc<Mutex<Vec<Acknowledged>>>,
}

pub struct Writes {
    pub acknowledged: usize,
    /// Acknowledged, and on no member that is left.
    pub lost: usize,
    /// When the first of those was acknowledged.
    pub first_lost: Option<Instant>,
    /// How many different clusters acknowledged a write.
    pub clusters: usize,
    /// Whether one of them did so again after another had.
    pub clusters_overlap: bool,
    /// Between two acknowledged writes, or from the last one to the end.
    pub max_gap: Duration,
    pub ends_writable: bool,
}

impl Client {
    /// It also writes to the addresses of the instances that are yet to come.
    pub fn start(group: &ScalingGroup) -> Client {
        let client = Client {
            log: Arc::default(),
        };
        for host in 0..MAX_INSTANCES {
            let log = Arc::downgrade(&client.log);
            let writer = move || {
                for number in 0.. {
                    // Twelve digits are valid base64, which the JSON gateway wants.
                    let key = format!("{host:04}{number:08}");
                    let reply = call(host, "kv/put", &json!({"key": key}), WRITE_LIMIT);
                    let Some(log) = log.upgrade() else { return };
                    log.lock().unwrap().extend(reply.map(|reply| Acknowledged {
                        key,
                        cluster: reply["header"]["cluster_id"].to_string(),
                        at: Instant::now(),
                    }));
                    drop(log);
                    pause(0.1);
                }
            };
            group.lan.switch.visit(|| drop(std::thread::spawn(writer)));
        }
        client
    }

    pub fn acknowledged(&self) -> usize {
        self.log.lock().unwrap().len()
    }

    pub fn finish(self, group: &ScalingGroup) -> Writes {
        let log = std::mem::take(&mut *self.log.lock().unwrap());
        let times: Vec<_> = log.iter().map(|w| w.at).chain([Instant::now()]).collect();
        drop(self);
        let gaps: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
        // A serializable read needs no quorum.
        let all =
            json!({"key": "AA==", "range_end": "AA==", "keys_only": true, "serializable": true});
        let ask = |host| {
            group
                .lan
                .switch
                .visit(|| call(host, "kv/range", &all, READ_LIMIT))
        };
        let replies: Vec<_> = group.powered().into_iter().filter_map(ask).collect();
        let pairs = replies.iter().filter_map(|reply| reply["kvs"].as_array());
        let kept: HashSet<_> = pairs.flatten().filter_map(|p| p["key"].as_str()).collect();
        let clusters: HashSet<_> = log.iter().map(|write| &write.cluster).collect();
        let lost = || log.iter().filter(|w| !kept.contains(&*w.key));
        let turns = log
            .chunk_by(|one, next| one.cluster == next.cluster)
            .count();
        Writes {
            acknowledged: log.len(),
            lost: lost().count(),
            first_lost: lost().map(|write| write.at).next(),
            clusters_overlap: turns > clusters.len(),
            clusters: clusters.len(),
            max_gap: gaps.iter().copied().max().unwrap_or_default(),
            ends_writable: gaps.last().is_some_and(|gap| *gap <= 4 * WRITE_LIMIT),
        }
    }
}
