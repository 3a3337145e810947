//! Memory for `O_DIRECT` writes, registered with the shard's ring if locked memory allows.

use std::cell::RefCell;
use std::io;
use std::marker::PhantomData;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::process::{Resource, getrlimit};

use crate::executor::current;

const SLOTS_PER_RING: u16 = 64;
/// `ulimit -l` is shared by all of a user's processes, whose rings could not start without some of it.
const LOCKED_SHARE_DIVISOR: u64 = 4;
const NO_BUFFER: libc::iovec = libc::iovec { iov_base: null_mut(), iov_len: 0 };

static REGISTERED_BYTES: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// `None` until the ring has a table of buffers.
    static FREE_SLOTS: RefCell<Option<Vec<u16>>> = const { RefCell::new(None) };
}

/// Zeroed pages of their own, which take memory only once they are touched.
pub(crate) struct Pages {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: the mapping has one owner, and belongs to no thread.
unsafe impl Send for Pages {}

impl Pages {
    pub(crate) fn new(len: usize) -> io::Result<Self> {
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping overlaps nothing.
        let start = unsafe { libc::mmap(null_mut(), len, access, kind, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: advice changes no contents. All of a huge page would count as locked.
        unsafe { libc::madvise(start, len, libc::MADV_NOHUGEPAGE) };
        Ok(Self { start: NonNull::new(start.cast()).expect("nothing is mapped at 0"), len })
    }

    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is `len` initialised bytes, and borrowed with `self`.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: `new` mapped this range, and no borrow of it is left.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.len) };
    }
}

/// A page-aligned buffer that stays on its shard.
pub struct AlignedBuffer {
    pages: Pages,
    slot: Option<u16>,
    _on_shard: PhantomData<*const ()>,
}

impl AlignedBuffer {
    pub fn unregistered(len: usize) -> io::Result<Self> {
        Ok(Self { pages: Pages::new(len)?, slot: None, _on_shard: PhantomData })
    }

    /// Registering spares each write the pinning of its pages. If it is refused, the buffer still works.
    pub fn registered(len: usize) -> io::Result<Self> {
        let mut buffer = Self::unregistered(len)?;
        let limit = getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX) / LOCKED_SHARE_DIVISOR;
        if REGISTERED_BYTES.fetch_add(len as u64, Ordering::Relaxed) + len as u64 <= limit {
            buffer.slot =
                register(libc::iovec { iov_base: buffer.pages.start.as_ptr().cast(), iov_len: len });
        }
        if buffer.slot.is_none() {
            REGISTERED_BYTES.fetch_sub(len as u64, Ordering::Relaxed);
        }
        Ok(buffer)
    }

    pub fn capacity(&self) -> usize {
        self.pages.len
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        self.pages.bytes()
    }

    /// Its index among the ring's buffers.
    pub(crate) fn slot(&self) -> Option<u16> {
        self.slot
    }
}

impl Drop for AlignedBuffer {
    fn drop(&mut self) {
        if let Some(slot) = self.slot.filter(|&slot| set_slot(slot, NO_BUFFER)) {
            REGISTERED_BYTES.fetch_sub(self.pages.len as u64, Ordering::Relaxed);
            FREE_SLOTS.with_borrow_mut(|free| free.get_or_insert_default().push(slot));
        }
    }
}

fn register(buffer: libc::iovec) -> Option<u16> {
    FREE_SLOTS.with_borrow_mut(|free| {
        let free = free.get_or_insert_with(|| {
            let table = [NO_BUFFER; SLOTS_PER_RING as usize];
            // SAFETY: empty slots point to nothing.
            let made = current().ring.register(|ring| unsafe { ring.register_buffers(&table) });
            made.map_or(Vec::new(), |()| (0..SLOTS_PER_RING).collect())
        });
        free.pop_if(|slot| set_slot(*slot, buffer))
    })
}

fn set_slot(slot: u16, buffer: libc::iovec) -> bool {
    // SAFETY: the kernel pins the pages, and only writes that own the buffer name its slot.
    current()
        .ring
        .register(|ring| unsafe { ring.register_buffers_update(slot.into(), &[buffer], None) })
        .is_ok()
}
