//! What a kind of check offers to the wait.

use std::time::Duration;

use base::Finding;
use futures_util::future::LocalBoxFuture;

/// The usual pause between two looks.
pub const USUAL_REST: Duration = Duration::from_secs(1);

/// Something that can be looked at again and again: a check, or the context.
pub trait Probe<T = Finding> {
    /// Evaluates the check once. The implementation must limit its own time, and must not block the
    /// thread, which all checks share.
    fn look(&mut self) -> LocalBoxFuture<'_, T>;

    /// Sleeps until the next look is due. The wait cancels this if it needs a look sooner.
    fn rest(&mut self) -> LocalBoxFuture<'_, ()> {
        Box::pin(tokio::time::sleep(USUAL_REST))
    }
}
