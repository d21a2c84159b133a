//! Every safety rule, once, as a pure function of the settings and of what a poll found.
//!
//! | Module | Decides |
//! |---|---|
//! | [`health`], [`links`] | Which members are healthy, and which reach each other. |
//! | [`gate`], [`verdict`] | Whether a level holds, and whether a member may be stopped or removed. |
//! | [`lock`] | Whose the lock is, when it is stale, and when it may be freed. |
//! | [`instance`] | Whether an instance is gone, or retained. |
//! | [`membership`] | Which member is this host's, and whether it must wait for a replacement. |
//! | [`join`] | Whether a cluster may be created, a member removed or a learner added. |
//! | [`quorum`] | Whether a FAILURE could cost quorum. |
//! | [`snapshot`] | Whose store it is, when a snapshot is due, and which are kept. |
//! | [`survivor`], [`proof`], [`recovery`] | What survives, whether quorum is lost for good, and what is restored. |

pub mod advice;
pub mod creation;
pub mod gate;
pub mod health;
pub mod instance;
pub mod join;
pub mod links;
pub mod lock;
mod member;
pub mod membership;
pub mod own_member;
pub mod proof;
pub mod quorum;
pub mod recovery;
pub mod snapshot;
pub mod survivor;
#[cfg(test)]
mod tests;
pub mod verdict;
