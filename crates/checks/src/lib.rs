//! The kinds of check, other than etcd. Each is split into what observes (I/O) and what judges (pure).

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

pub mod cloud_init;
pub mod command;
pub mod file;
pub mod http;
pub mod kube_node;
pub mod script;
pub mod target_group;
pub mod tcp;
pub mod unit;
