//! This host's bus, HTTP and TLS, files, processes and the state directory. No policy.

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

pub mod blocking;
pub mod bus;
pub mod descriptors;
pub mod drop_ins;
mod environment;
pub mod files;
pub mod http;
pub mod journal;
mod messages;
pub mod mounts;
pub mod names;
pub mod notify;
pub mod oom;
pub mod probe;
pub mod process;
pub mod procfs;
pub mod quick_poll;
mod resolver;
pub mod script;
pub mod secret_file;
pub mod shutdown;
pub mod state;
pub mod systemd_api;
pub mod tls;
pub mod watchers;
pub mod yaml;

pub use environment::{switch, variable};
pub use messages::describe;
