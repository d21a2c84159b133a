//! The shared types, the stability window and the retry policy. No I/O.

// A panic leaves a stack waiting for its whole timeout, and `println!` panics on a closed pipe.
#![cfg_attr(
    not(test),
    deny(
        clippy::unwrap_used,
        clippy::expect_used,
        clippy::panic,
        clippy::string_slice,
        clippy::indexing_slicing,
        clippy::print_stdout,
        clippy::print_stderr
    )
)]

mod deadline;
pub mod duration;
mod evidence;
pub mod explanation;
mod finding;
mod memory;
mod private_url;
mod quorum;
mod report;
pub mod retry;
mod secret;
mod signal;
mod state;
pub mod text;
pub mod versioned;
pub mod wait;

pub use deadline::{DEADLINE_MARGIN, MIN_HOOK_WAIT, SignalTimeouts};
pub use evidence::{
    EtcdEvidence, EtcdGauges, Evidence, MemberRow, SnapshotAge, UnitGroup, UnitRow,
};
pub use finding::{Context, Finding, Permanence, Timing, Verdict, WindowStart};
pub use report::{CheckReport, Diagnosis, Format, Grade, Place, Report, SignalReport};

pub use memory::{
    DamagedRecord, Memory, Record, RecordKey, RecordKind, RecordOutcome, StateChange, StoredSignal,
    UserDataFailure, came_with_image,
};
pub use private_url::PrivateUrl;
pub use quorum::{MemberAnswer, QuorumAnswer};
pub use secret::{Secret, mask_secrets, mask_url_secrets, scrub, url_passwords};
pub use signal::{Lifecycle, Outcome, Receipt, Signal, Status};
pub use state::State;
