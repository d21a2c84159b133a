//! `explain`: from a stack's events to the reason that each instance gave. It only reads.

mod console;
mod events;
mod investigation;
mod sources;

pub(crate) use investigation::explain;
