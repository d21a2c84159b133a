//! SIGTERM and SIGINT.

use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use tokio::signal::unix::{Signal, SignalKind, signal};

pub const INTERRUPTED: &str = "interrupted before the end";

static WAS_INTERRUPTED: AtomicBool = AtomicBool::new(false);
static WAS_TERMINATED: AtomicBool = AtomicBool::new(false);

/// Returns true if SIGTERM has been received.
pub fn was_terminated() -> bool {
    WAS_TERMINATED.load(Ordering::Relaxed)
}

/// Returns true if SIGTERM or SIGINT has been received.
pub fn was_interrupted() -> bool {
    WAS_INTERRUPTED.load(Ordering::Relaxed)
}

/// Catches SIGTERM and SIGINT. Once one exists, neither signal ends the process by itself.
pub struct Interrupt([Option<Signal>; 2]);

impl Interrupt {
    pub fn listen() -> Self {
        Interrupt([SignalKind::terminate(), SignalKind::interrupt()].map(|kind| signal(kind).ok()))
    }

    /// Returns when a signal comes.
    pub async fn wait(&mut self) {
        std::future::poll_fn(|context| {
            let [terminate, interrupt] = self.0.each_mut().map(|signal| {
                (signal.as_mut()).is_some_and(|signal| signal.poll_recv(context).is_ready())
            });
            WAS_TERMINATED.fetch_or(terminate, Ordering::Relaxed);
            if terminate || interrupt {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
        WAS_INTERRUPTED.store(true, Ordering::Relaxed);
    }

    /// The work's result, or `None` if a signal came first.
    pub async fn or<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.wait() => None,
            result = work => Some(result),
        }
    }
}
