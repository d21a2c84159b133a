//! `explain` follows a stack's events down to each instance's reason, and only reads.

mod console;
mod events;
pub mod histories;
mod logins;
mod sources;
