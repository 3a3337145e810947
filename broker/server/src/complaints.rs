//! Warnings that clients can cause, limited so that a client can't flood the log.

use std::cell::Cell;
use std::fmt::Arguments;
use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(10);
const LINES_PER_WINDOW: u64 = 50;

#[derive(Default)]
pub struct Complaints {
    window_began: Cell<Option<Instant>>,
    count: Cell<u64>,
}

impl Complaints {
    pub fn warn(&self, message: Arguments<'_>) {
        if self.window_began.get().is_none_or(|began| began.elapsed() >= WINDOW) {
            self.window_began.set(Some(Instant::now()));
            let left_out = self.count.take().saturating_sub(LINES_PER_WINDOW);
            if left_out > 0 {
                tracing::warn!("{left_out} earlier warnings were left out");
            }
        }
        if self.count.replace(self.count.get() + 1) < LINES_PER_WINDOW {
            tracing::warn!("{message}");
        }
    }
}
