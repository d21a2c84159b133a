//! Reads a CloudFormation template. Pure: the caller brings the text.
//!
//! [`document`] parses the text, and [`evaluate`] computes its functions. For each instance and group,
//! `user_data` finds the scripts, and [`script`] follows them to a [`boot::Boot`].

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

pub mod boot;
pub mod cfn_init;
pub mod document;
pub mod evaluate;
pub mod item;
mod json;
pub mod parameter_file;
mod placeholders;
pub mod resources;
pub mod role;
pub mod script;
pub mod text;
pub mod timeouts;
mod user_data;
