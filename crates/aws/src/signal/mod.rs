//! Signals: one module for each kind of target, and the pure account of
//! what each target has been sent.

mod address;
mod delivery;
mod error;
pub mod failure_tag;
mod handle;
mod heat;
mod hook;
mod ledger;
pub mod one_shot;
mod stack;
mod target;

pub use address::{Address, TargetTraits};
pub use delivery::{Delivery, Recipients};
pub use error::{Arrival, DeliveryError};
pub use failure_tag::valid_tag_key;
pub use handle::{HandleSpec, HeatStyle};
pub use heat::HeatSpec;
pub use hook::{HookSpec, heartbeat_pause, permissions as hook_permissions};
pub use ledger::Ledger;
pub use stack::{AuthChoice, DEADLINE_ACTIONS, StackSpec, region_of_arn};
pub use target::{Caller, DeliverySpec, Target, TargetSpec};
