//! The whole of `run` as one pure state machine, and the driver that performs its actions.
//!
//! | File | Holds |
//! |---|---|
//! | `protocol` | The events that go in, and the actions that come out. |
//! | `state` | The phases, and all that the machine knows. |
//! | `machine` | Taking in events; reloads, warm pools and verdicts. |
//! | `round` | One round of attempts, from the verdict to the replies. |
//! | `deadline`, `quorum`, `reload`, `lifecycle`, `schedule`, `upkeep` | One fact each, with its one owner. |
//! | `driver` | Performing the actions. |
//! | `revision`, `stack_reader`, `supervision` | What the driver reads from the files, the stack and a crashed process. Only these and the driver do I/O. |

mod background;
mod deadline;
mod driver;
mod ending;
mod lifecycle;
mod machine;
mod protocol;
mod question;
mod quorum;
mod reload;
mod restart;
mod revision;
mod round;
mod ruling;
mod schedule;
#[cfg(test)]
mod simulation;
mod stack_reader;
mod state;
mod supervision;
mod upkeep;

pub use deadline::{ResourceInProgress, StackDeadline, StackReading};
pub(crate) use driver::Driver;
pub use machine::Machine;
pub use protocol::{
    Action, Checkpoint, ConfigContent, End, Event, LogLevel, ReadPurpose, RunPlan, Summary,
};
pub(crate) use revision::Reloaded;
pub(crate) use supervision::{ScriptProgress, Supervision};
