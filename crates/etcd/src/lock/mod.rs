//! The cluster-wide lock. [`Acquire`] and [`Release`] decide, and [`LockDriver`] carries their
//! actions out. `leave` and `join` take the lock by the same two writes, which `claim` makes.
//!
//! 1. `lock` waits until the gate has said yes for `--stable-for`.
//! 2. It writes the key, as a claim that permits nothing yet.
//! 3. It checks the gate again. On a no it deletes the claim and goes on waiting, so that a sick member
//!    can still take the lock and be restarted.
//! 4. It marks the claim as granted.
//!
//! Each write is a transaction that succeeds only if the key has not changed since it was read. If the
//! reply to a write is lost, the key is read to learn what happened.

mod acquire;
mod claim;
mod driver;
mod release;
mod window;

use std::time::Duration;

pub use self::acquire::Acquire;
pub(super) use self::claim::Claim;
pub use self::claim::LockRequest;
pub use self::driver::{LockDriver, LockUsageError, ShowChecks, reports};
pub use self::release::Release;
pub(super) use self::window::StabilityWindow;
use super::client::lock::LockWrite;
use super::client::{EtcdError, TxnOutcome};

pub use super::rules::lock::{LockPurpose, SHUTTING_DOWN, UnlockReason, is_shutdown_command};
use base::{Finding, Verdict};

use super::view::MembershipStatus;

/// The pause between two polls. It bounds how long a freed lock stays unused.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How many writes may fail after the deadline before a machine gives up.
const MAX_LATE_WRITES: usize = 3;

/// What a machine of the lock asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LockAction {
    Sleep(Duration),
    Poll,
    Write(LockWrite),
    Finish(Verdict),
}

/// The result of the last action.
#[derive(Clone, Debug)]
pub enum LockEvent {
    Start,
    Polled(Box<MembershipStatus>),
    /// After an error the write may have taken effect, which the next poll shows.
    Written(Result<TxnOutcome, EtcdError>),
}

/// [`Acquire`] or [`Release`].
pub trait LockMachine {
    /// `now` counts from the start.
    fn next(&mut self, event: LockEvent, now: Duration) -> Vec<LockAction>;

    /// The checks `etcd` and `lock` of a report.
    fn findings(&self) -> [(&'static str, &Finding); 2];
}

fn poll_later() -> Vec<LockAction> {
    vec![LockAction::Sleep(POLL_INTERVAL), LockAction::Poll]
}
