//! The state store: what `run` remembers in `--state-dir`. It holds no secret.

mod folder;
mod worker;

pub use folder::RUN_DIRECTORY;
pub use worker::Store;
