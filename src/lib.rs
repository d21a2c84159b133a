//! The inside of the `cfn-ready` binary.
//!
//! **This library is internal.** It exists for the binary and its tests, and any release may change it.
//! The stable interface is the command line, the configuration, the exit codes and the JSON report.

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

pub mod app;
pub mod check;
pub mod cli;
pub mod config;
pub(crate) mod diagnose;
pub(crate) mod enable;
mod report;
pub mod run;

pub use diagnose::template::judge_text;
