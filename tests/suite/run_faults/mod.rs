//! `run` keeps its promises while the things around it fail.
//!
//! The faults that need etcd or systemd are in `etcd::withholding` and `systemd::shutdown`.

mod deadline;
mod host;
mod memory;
mod metadata;
mod reloads;
mod replies;
mod secrets;
mod stack_deadline;
mod window;
