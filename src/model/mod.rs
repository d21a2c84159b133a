//! The vocabulary that the other modules share. No I/O.

pub mod duration;
mod finding;
mod report;
mod secret;
mod signal;
pub mod text;

pub use finding::{Context, Finality, Finding, MemberRow, State, Steadiness, Timing, Verdict};
pub use report::{CheckReport, Diagnosis, Format, Grade, Report, SignalReport};
pub use secret::{PrivateUrl, Secret, scrub};
pub use signal::{Outcome, Receipt, Signal, Status};
