//! Small writes that the shard makes itself.
//!
//! The ring hands a buffered write to a kernel worker, which costs more than copying a few pages. But
//! `pwrite` may wait for the disk, so after one that did, all writes take the ring for a while.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::file::File;

pub(crate) const MAX_BYTES: usize = 8 << 10;
const STALL: Duration = Duration::from_millis(1);
/// So waiting for the disk takes at most this fraction of a shard's time.
const REST_PER_STALL: u32 = 1000;
const LONGEST_REST: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct InPlace {
    rests_until: Cell<Option<Instant>>,
    /// How often the thread had slept before the first write of this time slice.
    sleeps: Cell<Option<libc::c_long>>,
}

impl InPlace {
    /// `None` if the write is one for the ring.
    pub(crate) fn write(&self, file: &File, position: u64, parts: &[Bytes]) -> Option<io::Result<usize>> {
        if parts.iter().map(Bytes::len).sum::<usize>() > MAX_BYTES {
            return None;
        }
        self.unless_resting(|| match parts {
            [only] => Ok(rustix::io::pwrite(file, only, position)?),
            _ => write_parts(file, position, parts),
        })
    }

    pub(crate) fn unless_resting<T>(&self, call: impl FnOnce() -> T) -> Option<T> {
        let began = Instant::now();
        if self.rests_until.get().is_some_and(|until| began < until) {
            return None;
        }
        let sleeps_before = self.sleeps.get().unwrap_or_else(count_sleeps);
        self.sleeps.set(Some(sleeps_before));
        let outcome = call();
        let taken = began.elapsed();
        // A call that was slow and never slept has only lost its core to another thread.
        if taken >= STALL && count_sleeps() != sleeps_before {
            self.rests_until.set(Some(began + taken + (taken * REST_PER_STALL).min(LONGEST_REST)));
        }
        Some(outcome)
    }

    pub(crate) fn end_slice(&self) {
        self.sleeps.set(None);
    }
}

/// Blocks its thread, and may be short.
pub(crate) fn write_parts(file: &File, position: u64, parts: &[Bytes]) -> io::Result<usize> {
    let slices: Vec<_> =
        parts.iter().take(libc::UIO_MAXIOV as usize).map(|part| IoSlice::new(part)).collect();
    Ok(rustix::io::pwritev(file, &slices, position)?)
}

/// This thread's voluntary context switches.
fn count_sleeps() -> libc::c_long {
    // SAFETY: `rusage` holds only numbers, for which zero is valid.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: `usage` is writable. The call fails only on a wrong argument.
    unsafe { libc::getrusage(libc::RUSAGE_THREAD, &mut usage) };
    usage.ru_nvcsw
}
