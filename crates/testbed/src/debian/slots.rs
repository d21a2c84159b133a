//! Limits how many Debian hosts run at once. Unlike most tests, a boot keeps a core busy.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::{Condvar, Mutex};

static TAKEN: Mutex<usize> = Mutex::new(0);
static FREED: Condvar = Condvar::new();
thread_local!(static HELD: Cell<usize> = const { Cell::new(0) });

/// The right to run hosts. A test's hosts share one slot, so that a test with several cannot wait for itself.
pub struct Slot(PhantomData<*const ()>);

impl Slot {
    pub fn take() -> Slot {
        if HELD.replace(HELD.get() + 1) == 0 {
            let limit = std::thread::available_parallelism().unwrap().get() + 1;
            *FREED
                .wait_while(TAKEN.lock().unwrap(), |taken| *taken >= limit)
                .unwrap() += 1;
        }
        Slot(PhantomData)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if HELD.replace(HELD.get() - 1) == 1 {
            *TAKEN.lock().unwrap() -= 1;
            FREED.notify_one();
        }
    }
}
