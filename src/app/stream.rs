//! An output stream behind a thread of its own, so that a full pipe never holds up a verdict.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::{Condvar, Mutex, Once};
use std::time::Duration;

/// While this much is waiting to be written, more is dropped.
const MAX_QUEUED_BYTES: usize = 1024 * 1024;

pub struct Stream {
    open: fn() -> Box<dyn Write>,
    writer: Once,
    queue: Mutex<Queue>,
    changed: Condvar,
}

struct Queue {
    texts: VecDeque<String>,
    /// This includes the text that is being written.
    bytes: usize,
}

impl Stream {
    pub const fn new(open: fn() -> Box<dyn Write>) -> Stream {
        Stream {
            open,
            writer: Once::new(),
            queue: Mutex::new(Queue {
                texts: VecDeque::new(),
                bytes: 0,
            }),
            changed: Condvar::new(),
        }
    }

    pub fn write(&'static self, text: String) {
        let Ok(mut queue) = self.queue.lock() else {
            return;
        };
        if text.is_empty() || queue.bytes > MAX_QUEUED_BYTES {
            return;
        }
        queue.bytes += text.len();
        queue.texts.push_back(text);
        self.changed.notify_all();
        self.writer
            .call_once(|| drop(std::thread::Builder::new().spawn(|| self.write_for_ever())));
    }

    /// Waits until all is written, and returns false if that takes longer than `limit`.
    pub fn drain(&self, limit: Duration) -> bool {
        let Ok(queue) = self.queue.lock() else {
            return true;
        };
        let waited = self
            .changed
            .wait_timeout_while(queue, limit, |queue| queue.bytes > 0);
        waited.map_or(true, |(queue, _)| queue.bytes == 0)
    }

    /// The writer thread. It ignores write errors, since a closed pipe or a full disk must not
    /// change a verdict. It returns only if the lock is poisoned.
    fn write_for_ever(&self) -> Option<()> {
        let mut stream = (self.open)();
        loop {
            let text = self
                .changed
                .wait_while(self.queue.lock().ok()?, |queue| queue.texts.is_empty())
                .ok()?
                .texts
                .pop_front()?;
            let _ = stream
                .write_all(text.as_bytes())
                .and_then(|()| stream.flush());
            self.queue.lock().ok()?.bytes -= text.len();
            self.changed.notify_all();
        }
    }
}
