//! The vocabulary that the other modules share. No I/O.

mod deadline;
pub mod duration;
mod evidence;
pub(crate) mod explanation;
mod finding;
mod memory;
mod quorum;
mod report;
mod secret;
mod signal;
mod state;
pub(crate) mod text;

pub use deadline::{DEADLINE_MARGIN, SHORTEST_HOOK_WAIT, SignalTimeouts};
pub use evidence::{EtcdEvidence, Evidence, MemberRow, UnitGroup, UnitRow};
pub use finding::{Context, Finality, Finding, Steadiness, Timing, Verdict};
pub use report::{CheckReport, Diagnosis, Format, Grade, Report, SignalReport};

pub use memory::{
    DamagedRecord, Memory, Progress, Record, RecordKey, Slot, StateChange, StoredSignal,
    UserDataFailure,
};
pub use quorum::{MemberAnswer, QuorumAnswer};
pub use secret::{PrivateUrl, Secret, mask_secrets, mask_url_secrets, scrub, url_passwords};
pub use signal::{Lifecycle, Outcome, Receipt, Signal, Status};
pub use state::State;
