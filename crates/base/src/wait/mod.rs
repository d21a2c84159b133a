//! Waiting for checks: the pure decision, and the probes that feed it looks.
//!
//! These terms are used throughout the crate:
//!
//! - A *look* is one evaluation of one check. A *probe* takes looks, and each yields a `Finding`.
//! - The *window* is the time for which a check must stay ready before it counts: `--stable-for`.
//! - The *context* is what systemd is doing apart from the checks: starting units, or stopping.
//! - A *gap* is a time in which this process did not run, as when the host was suspended.
//! - A *deciding* check is one that is not advisory.

mod decision;
#[cfg(test)]
mod tests;
mod track;

pub use decision::{Agenda, CheckInfo, Decision, Ending, LONGEST_GAP, OVERTIME, Observation, Step};
pub use track::{Change, Look, Track};
