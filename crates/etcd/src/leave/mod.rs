//! `leave`: holds an instance's terminate hook until its etcd member may go, and makes the most
//! of a Spot notice, which no hook can hold.
//!
//! Cases that need no operator:
//!
//! | Case | What `leave` does |
//! |---|---|
//! | The member that it first saw is no longer in the cluster. | It counts that member as removed, and does not touch any other member on this host. |
//! | This member is down, or is a learner. | It asks the members that it remembers, and the group's other instances. A learner first waits 30 s, since its promotion may be under way. |
//! | This member is still a learner 30 s after the notice of its termination, and another holds the lock. | It drains and sends CONTINUE, since the holder may be waiting for a replacement that the learner keeps out. The next `join` removes the learner. |
//! | Auto Scaling waits, but at a hook with another name. | It logs a warning, and goes on. |
//! | The host shuts down during the drain. | Without etcd, it sends CONTINUE. |
//! | The member's cluster has been restored without it. | It drains and sends CONTINUE. |

mod drain;
mod driver;
mod hook;
mod machine;
mod notice;
mod snapshots;
mod spot;

pub use driver::{answer_at_shutdown, watch};
#[cfg(test)]
pub(super) use {
    hook::HookReply,
    machine::{Leave, LeaveAction, LeaveEvent, LeavePoll},
    notice::{Departure, Destination},
};
