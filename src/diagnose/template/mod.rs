//! Whether a template's resources will hear the signals that they wait for, and whether its
//! updates spare etcd. Pure: the caller brings the text.
//!
//! `document` reads the text and `evaluate` computes its functions. For each instance and group,
//! `user_data` collects what the boot runs and writes, and `signals` finds the signals in that.
//! `targets`, `waits`, `counts` and `quorum` then judge, and `survey` and `judge` tie them together.

mod agent;
mod boot;
mod call;
mod counts;
mod document;
mod edits;
mod evaluate;
mod findings;
mod item;
mod json;
mod judge;
mod pace;
mod placeholders;
mod quorum;
mod resources;
mod role;
mod sender;
mod shell;
mod signals;
mod survey;
mod targets;
mod text;
mod timeouts;
mod user_data;
mod waits;
mod words;

pub(crate) use agent::Image;
pub(crate) use call::{Call, ReadCall};
pub(crate) use document::Document;
pub(crate) use evaluate::Parameters;
pub(crate) use judge::{Instance, judge_file, judge_on_instance};
pub(crate) use timeouts::signal_timeouts;
pub(crate) use waits::hook_outlasts;
