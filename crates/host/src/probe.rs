//! What a kind of check offers to the wait.

use std::time::Duration;

use base::Finding;
use futures_util::future::LocalBoxFuture;

/// The usual pause between two polls.
pub const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Something that can be polled again and again: a check, or the context.
pub trait Probe<T = Finding> {
    /// Evaluates the check once. The implementation must limit its own time, and must not block the
    /// thread, which all checks share.
    fn poll(&mut self) -> LocalBoxFuture<'_, T>;

    /// Sleeps until the next poll is due. The wait cancels this if it needs a poll sooner.
    fn rest(&mut self) -> LocalBoxFuture<'_, ()> {
        Box::pin(tokio::time::sleep(POLL_INTERVAL))
    }
}
