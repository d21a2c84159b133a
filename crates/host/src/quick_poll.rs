//! Notices a file or a local port soon after it appears, at almost no cost.
//!
//! An attempt is a few system calls on a thread that does nothing else, so the runtime sleeps on,
//! and a file system that hangs holds up nothing. Unlike inotify, this sees through links, mounts
//! and directories that do not exist yet, and uses up none of the instances that a user may have.

use std::time::Duration;

use tokio::sync::{Semaphore, oneshot};
use tokio::time::{sleep, timeout};

/// On average, a change is noticed after half of this.
const INTERVAL: Duration = Duration::from_millis(125);
/// A whole poll follows each poll, and so reads names and reasons afresh every 5 s.
const ATTEMPTS: u32 = 40;
/// Bounds the cost of a thousand checks, and the threads that a hung mount can keep.
static THREADS: Semaphore = Semaphore::const_new(8);

/// Repeats `attempt` until it gives a value, for a few seconds at most. If too many polls are under
/// way, it only sleeps for `pause`. Dropping the future ends the attempts.
pub async fn until<T: Send + 'static>(
    pause: Duration,
    attempt: impl Fn() -> Option<T> + Send + 'static,
) -> Option<T> {
    let Ok(permit) = THREADS.try_acquire() else {
        sleep(pause).await;
        return None;
    };
    let (sender, receiver) = oneshot::channel();
    tokio::task::spawn_blocking(move || {
        let found = (0..ATTEMPTS)
            .map(|_| std::thread::sleep(INTERVAL))
            .take_while(|()| !sender.is_closed())
            .find_map(|()| attempt());
        drop(permit);
        let _ = sender.send(found);
    });
    // Only an attempt that hangs meets this limit.
    timeout(INTERVAL * ATTEMPTS + pause, receiver)
        .await
        .ok()?
        .ok()?
}
