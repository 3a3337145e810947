//! An open segment file, which any shard may hold, and what the page cache has of it.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use futures_channel::oneshot;

use crate::blocking;
use crate::executor::current;
use crate::faults::watched;

/// The same number on every architecture but Alpha; from Linux 6.5.
const SYS_CACHESTAT: libc::c_long = 451;
/// Without `cachestat`, one byte is tried in each stretch of this size.
const PROBE_STEP_BYTES: usize = 64 << 10;
const WARM_CHUNK_BYTES: usize = 128 << 10;

#[derive(Clone, Debug)]
pub struct File(Arc<Handle>);

#[derive(Debug)]
struct Handle {
    file: Option<std::fs::File>,
    /// As it was opened. It tells whose fault an error is.
    path: Box<Path>,
    broker_cpus: Arc<[usize]>,
}

impl Drop for Handle {
    fn drop(&mut self) {
        // The last close of a removed file frees all its blocks and pages, which takes long.
        let removed = |file: &mut std::fs::File| file.metadata().is_ok_and(|meta| meta.nlink() == 0);
        if let Some(file) = self.file.take_if(removed) {
            blocking::submit(&self.broker_cpus, Box::new(move || drop(file)));
        }
    }
}

impl AsFd for File {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.std().as_fd()
    }
}

impl File {
    pub(crate) fn new(file: std::fs::File, path: &Path) -> Self {
        let broker_cpus = current().broker_cpus.clone();
        Self(Arc::new(Handle { file: Some(file), path: path.into(), broker_cpus }))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0.path
    }

    pub(crate) fn std(&self) -> &std::fs::File {
        self.0.file.as_ref().expect("taken only on drop")
    }

    /// Appends up to `len` bytes from `position` to `out`, as far as the page cache has them.
    pub(crate) fn read_cached(&self, position: u64, len: usize, out: &mut Vec<u8>) -> io::Result<usize> {
        let spare = &mut out.spare_capacity_mut()[..len];
        let target = libc::iovec { iov_base: spare.as_mut_ptr().cast(), iov_len: len };
        // SAFETY: `target` describes `len` writable bytes.
        let read =
            unsafe { libc::preadv2(self.std().as_raw_fd(), &target, 1, position as i64, libc::RWF_NOWAIT) };
        let read = usize::try_from(read).map_err(|_| io::Error::last_os_error())?;
        // SAFETY: the kernel has filled `read` bytes of the spare capacity.
        unsafe { out.set_len(out.len() + read) };
        Ok(read)
    }

    /// Whether reading this range would return without waiting for the disk.
    pub(crate) fn is_resident(&self, position: u64, len: usize) -> bool {
        let last = position + len.saturating_sub(1) as u64;
        let page_bytes = rustix::param::page_size() as u64;
        let present = match self.cached_pages(position, len) {
            Some(pages) => pages > last / page_bytes - position / page_bytes,
            None => (position..last).step_by(PROBE_STEP_BYTES).all(|at| self.has_byte(at)),
        };
        // Pages count as cached while read-ahead is still filling them, and the last is filled last.
        present && self.has_byte(last)
    }

    fn has_byte(&self, position: u64) -> bool {
        let mut byte = [0];
        let flags = rustix::io::ReadWriteFlags::NOWAIT;
        // A file system that can't tell (tmpfs, some overlays) gives another error.
        rustix::io::preadv2(self, &mut [io::IoSliceMut::new(&mut byte)], position, flags)
            != Err(rustix::io::Errno::AGAIN)
    }

    fn cached_pages(&self, position: u64, len: usize) -> Option<u64> {
        let range = [position, len as u64];
        let mut counts = [0u64; 5];
        // SAFETY: the arrays have the layouts of `struct cachestat_range` and `struct cachestat`.
        let status = unsafe {
            libc::syscall(SYS_CACHESTAT, self.std().as_raw_fd(), range.as_ptr(), counts.as_mut_ptr(), 0)
        };
        (status == 0).then_some(counts[0])
    }

    /// Brings a range into the page cache, off the shard. As much again is read while the caller sends it.
    pub(crate) async fn warm(&self, position: u64, len: usize) -> io::Result<()> {
        let (file, (reply, warmed)) = (self.clone(), oneshot::channel());
        let job = move || {
            let outcome = file.load(position, len);
            let goes_on = outcome.is_ok();
            if reply.send(outcome).is_ok() && goes_on {
                // Whoever asks for that range meets its error again.
                let _ = file.load(position + len as u64, len);
            }
        };
        blocking::submit(&self.0.broker_cpus, Box::new(job));
        watched(self.path(), warmed.await.expect("every job runs"))
    }

    /// Reads into the page cache alone, up to the file's end. Unlike `POSIX_FADV_WILLNEED`, which takes three
    /// times as long, this makes the kernel read ahead, into large folios.
    fn load(&self, mut position: u64, len: usize) -> io::Result<()> {
        let end = position + len as u64;
        while position < end {
            let left = (end - position) as usize;
            let read = match null_device() {
                Some(sink) => rustix::fs::sendfile(sink, self, Some(&mut { position }), left)?,
                None => self.std().read_at(&mut vec![0; left.min(WARM_CHUNK_BYTES)], position)?,
            };
            if read == 0 {
                break;
            }
            position += read as u64;
        }
        Ok(())
    }
}

/// It takes pages without copying them. A process that is out of descriptors does without, for now.
fn null_device() -> Option<&'static std::fs::File> {
    static DEVICE: OnceLock<std::fs::File> = OnceLock::new();
    DEVICE.get().or_else(|| {
        let device = std::fs::File::options().write(true).open("/dev/null").ok()?;
        device.metadata().ok()?.file_type().is_char_device().then(|| DEVICE.get_or_init(|| device))
    })
}
