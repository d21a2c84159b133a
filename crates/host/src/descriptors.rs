//! Keeps thousands of checks within the process's limit of open files.

use std::sync::LazyLock;

use rustix::process::{Resource, getrlimit};
use tokio::sync::{Semaphore, SemaphorePermit};

/// Left for the bus, etcd, AWS and the state directory.
const RESERVED: u64 = 128;
/// A command holds a pipe and a handle on its process, and a lookup may try several addresses.
const PER_POLL: u64 = 4;
const MAX_POLLS: u64 = 512;

static POLLS: LazyLock<Semaphore> = LazyLock::new(|| {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    Semaphore::new((limit.saturating_sub(RESERVED) / PER_POLL).clamp(4, MAX_POLLS) as usize)
});

/// Waits until one more poll may open files and sockets. Hold the result for the whole poll.
pub async fn reserve() -> Option<SemaphorePermit<'static>> {
    POLLS.acquire().await.ok()
}
