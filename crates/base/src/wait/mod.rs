//! Waiting for checks: the pure decision that turns polls into a verdict.
//!
//! These terms are used throughout the workspace:
//!
//! - A *poll* is one evaluation of one check. A *probe* makes polls, and each yields a `Finding`.
//! - The *window* is the time for which a check must stay ready before it counts: `--stable-for`.
//! - The *context* is what systemd is doing apart from the checks: starting units, or stopping.
//! - A *gap* is a time in which this process did not run, as when the host was suspended.
//! - A *deciding* check is one that is not advisory.

mod decision;
mod history;
#[cfg(test)]
mod tests;

pub use decision::{
    CheckInfo, Decision, Ending, GRACE_PERIOD, MAX_GAP, NextPolls, Observation, Step,
};
pub use history::{Change, CheckHistory, PollResult};
