//! A signal, and what became of it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Status {
    Success,
    Failure,
}

impl Status {
    pub fn as_str(self) -> &'static str {
        match self {
            Status::Success => "SUCCESS",
            Status::Failure => "FAILURE",
        }
    }

    pub fn parse(text: &str) -> Option<Status> {
        [Status::Success, Status::Failure]
            .into_iter()
            .find(|status| status.as_str() == text)
    }
}

#[derive(Clone, Debug)]
pub struct Signal {
    pub status: Status,
    /// Only handles carry the reason and the data.
    pub reason: String,
    pub data: String,
}

/// A reply that ends the delivery to one target, so that no retry is needed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Receipt {
    Accepted,
    /// The target already has a signal with this id. Holds the target's message.
    Duplicate(String),
    /// Nothing waits for a signal, as on a scale-out. Holds the target's message.
    NotWaiting(String),
    /// Nothing waits, since the instance is being terminated. No SUCCESS may follow.
    Terminating(String),
}

/// What became of the signal for one target, as the report shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Accepted,
    /// Nothing was waiting for a signal. This is not an error.
    NotWaiting,
    /// The target had its signal before, so no second one was sent.
    AlreadySent,
    /// A FAILURE was not sent, because etcd's quorum may need this instance. Or a SUCCESS was not,
    /// because a damaged record may be of a FAILURE.
    Withheld,
    /// The time for retries ran out. Running again may help.
    Undelivered,
    /// The error is permanent. Running again will not help.
    Refused,
    DryRun,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Outcome::Accepted => "accepted",
            Outcome::NotWaiting => "not-waiting",
            Outcome::AlreadySent => "already-sent",
            Outcome::Withheld => "withheld",
            Outcome::Undelivered => "undelivered",
            Outcome::Refused => "refused",
            Outcome::DryRun => "dry-run",
        }
    }
}

/// The state that Auto Scaling is moving this instance to, as the metadata service reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifecycle {
    /// It is in no group, or its state has yet to appear.
    Unset,
    /// Into service, or from there to standby or out of the group.
    InService,
    WarmPool,
    Terminated,
}
