//! Clocks for measuring the broker itself.

use std::time::{Duration, Instant};

use crate::executor::current;

/// When the running task's turn began. It costs no reading of the clock.
#[inline]
pub fn polled_at() -> Instant {
    current().polled_at.get()
}

/// Of the calling thread, which need not be a shard's.
pub fn thread_cpu_time() -> Duration {
    cpu_time(libc::CLOCK_THREAD_CPUTIME_ID)
}

pub fn process_cpu_time() -> Duration {
    cpu_time(libc::CLOCK_PROCESS_CPUTIME_ID)
}

fn cpu_time(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec::default();
    // SAFETY: it writes only to `time`. Linux always has these two clocks.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
