//! What the instance's target state means, given what `leave` remembers.

use base::Lifecycle;
use serde::{Deserialize, Serialize};

/// Where Auto Scaling is taking the instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Destination {
    WarmPool,
    Termination,
}

/// One way out of service, and how far it has got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Departure {
    pub destination: Destination,
    /// Seconds since 1970. The deadline counts from here.
    pub noticed: i64,
    pub drained: bool,
    /// `CONTINUE` or `ABANDON`, once the hook needs nothing more.
    pub result: Option<String>,
    /// The etcd member that leaves, once it has been seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<u64>,
}

/// The file `leave.json`. Without one, the instance has never been seen in service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaveRecord {
    /// A record that came with the image names another instance, and is ignored.
    pub instance: String,
    /// `None` while it is in service.
    pub departure: Option<Departure>,
}

/// What the target state asks of `leave`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NoticeAction {
    None,
    SaveInService,
    /// It is bound for a warm pool, and only an open terminate hook can show that it was in service.
    AskHook,
    /// Begin this departure, or go on with it.
    Depart(Departure),
    /// It is being terminated, and its hook has this result.
    Done(String),
    /// It is back from a warm pool.
    Return,
}

/// What to do about the target state that the metadata service gives. `now` is in seconds since 1970.
pub fn action_for(record: Option<&LeaveRecord>, target: Lifecycle, now: i64) -> NoticeAction {
    let last = record.and_then(|record| record.departure.as_ref());
    let destination = match (target, record, last) {
        (Lifecycle::InService, None, _) => return NoticeAction::SaveInService,
        (Lifecycle::InService, _, Some(_)) => return NoticeAction::Return,
        (Lifecycle::Terminated, ..) => Destination::Termination,
        // The first way into a warm pool passes the launch hook, and leaves nothing behind.
        (Lifecycle::WarmPool, Some(_), _) => Destination::WarmPool,
        (Lifecycle::WarmPool, None, _) => return NoticeAction::AskHook,
        _ => return NoticeAction::None,
    };
    match last.filter(|last| last.destination == destination) {
        Some(last) => match (&last.result, destination) {
            (None, _) => NoticeAction::Depart(last.clone()),
            (Some(result), Destination::Termination) => NoticeAction::Done(result.clone()),
            (Some(_), Destination::WarmPool) => NoticeAction::None,
        },
        None => NoticeAction::Depart(Departure {
            destination,
            noticed: now,
            drained: last.is_some_and(|last| last.drained),
            result: None,
            member: last.and_then(|last| last.member),
        }),
    }
}
