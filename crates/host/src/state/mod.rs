//! The state directory: what `run` remembers in `--state-dir`. It holds no secret.

mod directory;
mod worker;

pub use directory::RUN_DIRECTORY;
pub use worker::StateDirectory;
