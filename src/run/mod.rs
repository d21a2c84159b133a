//! The whole of `run` as one pure state machine, and the driver that performs its actions.
//!
//! | File | Holds |
//! |---|---|
//! | `protocol` | The events that go in, and the actions that come out. |
//! | `state` | The phases, and all that the machine knows. |
//! | `machine` | Taking in events, and starting the periodic work. |
//! | `verdict` | Reaching a verdict, and ending the run. |
//! | `attempt` | One attempt to deliver the verdict. |
//! | `restart` | Starting the wait again, after a reload or in a warm pool. |
//! | `deadline`, `quorum`, `reload`, `lifecycle`, `shutdown`, `target_watch` | One watched fact each. |
//! | `driver` | Performing the actions. |
//! | `revision`, `stack_reader`, `supervision` | What the driver reads from the files, the stack and a crashed process. Only these and the driver do I/O. |

mod attempt;
mod deadline;
mod driver;
mod lifecycle;
mod machine;
mod protocol;
mod quorum;
mod reload;
mod request;
mod restart;
mod revision;
mod shutdown;
#[cfg(test)]
mod simulation;
mod stack_reader;
mod state;
mod supervision;
mod target_watch;
mod verdict;

pub use deadline::{ResourceInProgress, StackDeadline, StackReading};
pub(crate) use driver::Driver;
pub use protocol::{
    Action, Checkpoint, ConfigContent, End, Event, LogLevel, ReadPurpose, RunPlan, Summary,
};
pub(crate) use revision::Reloaded;
pub use state::Machine;
pub(crate) use supervision::{ScriptProgress, Supervision};
