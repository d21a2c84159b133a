//! `--unit` and `--system`: systemd's units, over D-Bus.
//!
//! `probe` reads units through `systemd` into a `snapshot`. From that alone, `judge` gives the
//! verdict on one unit, and `group`, `glob` and `system` the verdict on several.

mod advice;
mod cause;
mod context;
mod evidence;
mod facts;
mod first_poll;
mod glob;
mod group;
mod history;
mod judge;
mod name;
mod probe;
mod properties;
mod queue;
mod snapshot;
mod spec;
mod start_log;
mod system;
mod systemd;
#[cfg(test)]
mod tests;

pub use context::ContextProbe;
pub use evidence::quote_journal;
pub use facts::{Unit, Units, load_fault};
pub use name::{AGENT_UNIT, CLOUD_INIT_DAEMON, CLOUD_INIT_STAGE_UNITS, USER_DATA_UNIT};
pub use name::{Selector, SelectorSet};
pub use probe::UnitProbe;
pub use spec::{Subject, UnitSpec};
pub use systemd::ReadError;
pub use systemd::{Systemd, monotonic_now};
