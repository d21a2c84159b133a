//! Whether a template's resources will hear the signals that they wait for, and whether its
//! updates spare etcd. Pure: the caller brings the text.
//!
//! `signals` finds the signals in what each instance runs at boot.
//! `targets`, `waits`, `counts` and `quorum` then judge, and `survey` and `judge` tie them together.

mod agent;
mod call;
mod counts;
mod findings;
mod judge;
mod pace;
mod placeholders;
mod quorum;
mod sender;
mod signals;
mod survey;
mod targets;
mod waits;

pub(crate) use agent::Image;
pub(crate) use judge::{Instance, judge_file, judge_on_instance};
pub(crate) use waits::hook_outlasts;
