//! `--cloud-init`: every stage of cloud-init has finished without an error.
//!
//! `files` reads what cloud-init has written, `probe` adds what systemd says, and `judge` gives the
//! verdict. `output` finds a failed script's last lines.

mod facts;
mod files;
mod judge;
mod output;
mod probe;
mod spec;
#[cfg(test)]
mod tests;

pub use files::absence;
pub use probe::CloudInitProbe;
pub use spec::{CloudInitSpec, FailureMemory, Requirement};
