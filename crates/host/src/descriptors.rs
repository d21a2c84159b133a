//! Keeps thousands of checks within the process's limit of open files.

use std::sync::LazyLock;

use rustix::process::{Resource, getrlimit};
use tokio::sync::{Semaphore, SemaphorePermit};

/// Left for the bus, etcd, AWS and the state store.
const RESERVED: u64 = 128;
/// A command holds a pipe and a handle on its process, and a lookup may try several addresses.
const PER_LOOK: u64 = 4;
const MOST_LOOKS: u64 = 512;

static LOOKS: LazyLock<Semaphore> = LazyLock::new(|| {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    Semaphore::new((limit.saturating_sub(RESERVED) / PER_LOOK).clamp(4, MOST_LOOKS) as usize)
});

/// Waits until one more look may open files and sockets. Hold the result for the whole look.
pub async fn reserve() -> Option<SemaphorePermit<'static>> {
    LOOKS.acquire().await.ok()
}
