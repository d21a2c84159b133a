//! What `run` remembers from one start to the next.

use serde::{Deserialize, Serialize};

use super::quorum::MemberAnswer;
use super::signal::Status;

/// Identifies the signals of one id to one target, and names their files. It is a hash, because an
/// id is free text and the URL of a handle is a secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordKey(pub String);

/// How far a signal got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RecordOutcome {
    /// It was sent, or was about to be, and no reply came. It may have arrived.
    Unanswered,
    Accepted,
    NotWaiting,
}

impl RecordOutcome {
    pub fn as_str(self) -> &'static str {
        match self {
            RecordOutcome::Unanswered => "unanswered",
            RecordOutcome::Accepted => "accepted",
            RecordOutcome::NotWaiting => "not-waiting",
        }
    }
}

/// One signal, or one result for a lifecycle hook.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// The id that the signal carried.
    pub id: String,
    /// The real instance id, if it was known. Another instance ignores the record, so an image that
    /// was baked with it still signals.
    pub instance: Option<String>,
    pub target: String,
    pub status: Status,
    pub outcome: RecordOutcome,
    /// A FAILURE that gets the instance terminated, and so is final for every target.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub terminates: bool,
    /// The kernel's id of the boot in which a target that may ask again took SUCCESS for service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot: Option<String>,
}

/// Each key has two places for a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RecordKind {
    /// The target has answered, and gets no second signal.
    Answer,
    /// A signal that may have arrived, or the result for a target that may ask again.
    Attempt,
}

/// One write to the state directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StateChange {
    /// Writes a record, or with `None` removes it.
    Signal {
        key: RecordKey,
        kind: RecordKind,
        record: Option<Record>,
    },
    Member {
        instance: Option<String>,
        answer: MemberAnswer,
    },
}

/// A record as the store found it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredSignal {
    pub key: RecordKey,
    pub kind: RecordKind,
    pub record: Record,
    /// When it was written, and its file, for messages.
    pub time: String,
    pub path: String,
}

/// A record that exists and cannot be read. It may be of a FAILURE.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DamagedRecord {
    pub key: RecordKey,
    pub kind: RecordKind,
    pub path: String,
}

/// What was read from the state directory. It may include records that other instances wrote.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    pub signals: Vec<StoredSignal>,
    pub damaged: Vec<DamagedRecord>,
    /// This etcd member's last answer, and the instance that heard it.
    pub member: Option<(Option<String>, MemberAnswer)>,
    /// The kernel's id of this boot.
    pub boot: Option<String>,
    /// What could not be read.
    pub warnings: Vec<String>,
}

/// A failure of user data, which cloud-init forgets at the next boot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserDataFailure {
    /// cloud-init's id for the instance. Under another id, it runs the user data again. It is
    /// `None` if the record is damaged.
    pub instance: Option<String>,
    pub reason: String,
}

/// Whether a record was written by another instance, and so came with the machine image. If either
/// instance id is unknown, the record counts as this instance's.
pub fn came_with_image(writer: Option<&str>, own: Option<&str>) -> bool {
    writer.zip(own).is_some_and(|(writer, own)| writer != own)
}
