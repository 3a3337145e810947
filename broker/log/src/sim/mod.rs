//! A disk in memory that misbehaves as real ones may. One seed replays one run.

mod disk;
mod tree;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

pub use disk::{Faults, Operation, SimDisk, SimFile};

use crate::journal::JournalLimits;

/// So small that a test goes through each file many times.
pub const JOURNAL_LIMITS: JournalLimits = JournalLimits {
    block_bytes: 128,
    file_bytes: 3072,
    max_files: 4,
    max_group_bytes: 896,
    max_entry_bytes: 700,
};

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Runs a future that waits for nothing but a [`SimDisk`] and itself. Panics if it deadlocks.
pub fn run<T>(future: impl Future<Output = T>) -> T {
    let woken = Arc::new(Woken(AtomicBool::new(false)));
    let waker = Waker::from(woken.clone());
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => assert!(woken.0.swap(false, Ordering::Relaxed), "deadlock: nothing can run"),
        }
    }
}
