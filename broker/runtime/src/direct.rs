//! Files that are written in whole blocks, past the page cache.

use std::cell::RefCell;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use io_uring::{opcode, types::Fd};

use crate::aligned::{AlignedBuffer, Pages};
use crate::blocking::off_shard;
use crate::executor::current;
use crate::faults::{watched, with_descriptor};
use crate::file::File;

const REGISTERED_BUFFER_BYTES: usize = 256 << 10;
const LARGE_BUFFER_BYTES: usize = 1 << 20;
const MAX_SPARE_BUFFERS: usize = 4;

thread_local! {
    // Like the ring that they are registered with, they outlast their thread.
    static SPARE_BUFFERS: RefCell<ManuallyDrop<Vec<AlignedBuffer>>> =
        const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

/// Positions and lengths are multiples of 4096.
pub struct DirectFile {
    pub(crate) file: File,
    /// False on a file system that refuses `O_DIRECT`.
    pub(crate) is_direct: bool,
}

impl DirectFile {
    /// Opens a file that exists.
    pub async fn open(path: &Path) -> io::Result<Self> {
        let owned = path.to_owned();
        let open = move |flags| {
            with_descriptor(|| std::fs::File::options().write(true).custom_flags(flags).open(&owned))
        };
        let (file, is_direct) = off_shard(move || match open(libc::O_DIRECT) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => (open(0), false),
            opened => (opened, true),
        })
        .await;
        Ok(Self { file: File::new(watched(path, file)?, path), is_direct })
    }

    /// Writes all of the buffer's first `len` bytes, and gives it back. With `syncs`, the same operation
    /// makes them durable.
    pub async fn write(
        &self,
        position: u64,
        mut buffer: AlignedBuffer,
        len: usize,
        syncs: bool,
    ) -> (io::Result<()>, AlignedBuffer) {
        if self.is_direct {
            let (fd, start) = (Fd(self.file.as_fd().as_raw_fd()), buffer.bytes()[..len].as_ptr());
            let (count, flags) = (len as u32, if syncs { libc::RWF_DSYNC } else { 0 });
            let entry = match buffer.slot() {
                Some(slot) => {
                    opcode::WriteFixed::new(fd, start, count, slot).offset(position).rw_flags(flags).build()
                }
                None => opcode::Write::new(fd, start, count).offset(position).rw_flags(flags).build(),
            };
            let held = Box::new((self.file.clone(), buffer));
            // SAFETY: `held` owns the descriptor, and the pages with their slot.
            let (written, held) = unsafe { current().ring.run(entry, held) }.await;
            buffer = held.1;
            match written {
                // The kernel could not start a worker, and has written nothing.
                Err(error) if error.raw_os_error() == Some(libc::ECANCELED) => {}
                Ok(written) if written < count => {
                    return (Err(io::Error::other("a write was cut short")), buffer);
                }
                written => return (written.map(drop), buffer),
            }
        }
        (self.write_off_shard(position, &buffer.bytes()[..len], syncs).await, buffer)
    }

    async fn write_off_shard(&self, position: u64, bytes: &[u8], syncs: bool) -> io::Result<()> {
        let (file, mut copy) = (self.file.clone(), Pages::new(bytes.len())?);
        copy.bytes().copy_from_slice(bytes);
        off_shard(move || {
            file.std().write_all_at(copy.bytes(), position)?;
            if syncs { file.std().sync_data() } else { Ok(()) }
        })
        .await
    }

    /// Gathers `parts` in one of the shard's buffers, and writes and syncs them.
    pub(crate) async fn write_durably(&self, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        let len = parts.iter().map(|part| part.len()).sum();
        let mut buffer = take_buffer(len)?;
        let mut filled = 0;
        for part in parts {
            buffer.bytes()[filled..][..part.len()].copy_from_slice(part);
            filled += part.len();
        }
        let (written, buffer) = self.write(position, buffer, len, true).await;
        SPARE_BUFFERS.with_borrow_mut(|spare| {
            if spare.len() < MAX_SPARE_BUFFERS {
                spare.push(buffer);
            }
        });
        watched(self.file.path(), written)
    }
}

fn take_buffer(len: usize) -> io::Result<AlignedBuffer> {
    let is_small = len <= REGISTERED_BUFFER_BYTES;
    let capacity = if is_small { REGISTERED_BUFFER_BYTES } else { len.max(LARGE_BUFFER_BYTES) };
    let spare = SPARE_BUFFERS.with_borrow_mut(|spare| {
        spare.iter().position(|buffer| buffer.capacity() == capacity).map(|at| spare.swap_remove(at))
    });
    match spare {
        Some(buffer) => Ok(buffer),
        None if is_small => AlignedBuffer::registered(capacity),
        None => AlignedBuffer::unregistered(capacity),
    }
}
