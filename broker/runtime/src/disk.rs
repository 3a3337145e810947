//! The real file system, for the log: writes go through the shard's ring.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Once;

use bytes::Bytes;
use io_uring::{opcode, types::Fd};
use millrace_log::disk::{DirEntry, Disk, Open};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};

use crate::blocking::off_shard;
use crate::direct::DirectFile;
use crate::executor::{current, pause};
use crate::faults::{watched, watched_sync, with_descriptor};
use crate::file::File;
use crate::in_place::write_parts;

const MAX_PARTS_PER_WRITE: usize = libc::UIO_MAXIOV as usize;

#[derive(Clone, Copy, Debug, Default)]
pub struct RingDisk;

/// All that a write in flight points to.
struct Write {
    file: File,
    parts: Vec<Bytes>,
    vectors: Vec<libc::iovec>,
}

impl Write {
    /// The kernel cancels a write for which it cannot start a worker.
    async fn without_worker(self, position: u64) -> io::Result<usize> {
        static WARNED: Once = Once::new();
        WARNED.call_once(|| {
            tracing::warn!(
                "the kernel cannot start a thread for io_uring, so writes are slower. Raise `ulimit -u`, \
                 systemd's TasksMax or the container's limit on processes"
            );
        });
        let Self { file, parts, .. } = self;
        off_shard(move || write_parts(&file, position, &parts)).await
    }
}

async fn with_path<T: Send + 'static>(
    path: &Path,
    work: impl Fn(&Path) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let owned = path.to_owned();
    watched(path, off_shard(move || with_descriptor(|| work(&owned))).await)
}

fn list(path: &Path) -> io::Result<Vec<DirEntry>> {
    let mut entries = Vec::new();
    for entry in std::fs::read_dir(path)? {
        let entry = entry?;
        let meta = match std::fs::metadata(entry.path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            other => other?,
        };
        entries.push(DirEntry {
            name: entry.file_name().to_string_lossy().into_owned(),
            is_dir: meta.is_dir(),
            size_bytes: meta.len(),
            modified_ms: meta.mtime().saturating_mul(1000).saturating_add(meta.mtime_nsec() / 1_000_000),
        });
    }
    Ok(entries)
}

impl Disk for RingDisk {
    type File = File;
    type BlockFile = DirectFile;

    async fn open(&self, path: &Path, how: Open) -> io::Result<File> {
        // A file that was open lately is found without the disk, and so without leaving the shard.
        let flags = OFlags::RDWR | OFlags::CLOEXEC;
        if how == Open::Existing
            && let Ok(fd) = rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::CACHED)
        {
            return Ok(File::new(fd.into(), path));
        }
        let empty = how == Open::Empty;
        let open = move |path: &Path| {
            std::fs::File::options().read(true).write(true).create(empty).truncate(empty).open(path)
        };
        with_path(path, open).await.map(|file| File::new(file, path))
    }

    async fn read_at(&self, file: &File, position: u64, len: usize) -> io::Result<Bytes> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len).map_err(|_| io::ErrorKind::OutOfMemory)?;
        while bytes.len() < len {
            match file.read_cached(position + bytes.len() as u64, len - bytes.len(), &mut bytes) {
                Ok(0) => break,
                Ok(_) => {}
                Err(_) => {
                    let held = file.clone();
                    return watched(
                        file.path(),
                        off_shard(move || read_rest(&held, position, len, bytes)).await,
                    );
                }
            }
        }
        Ok(bytes.into())
    }

    async fn write_at(&self, file: &File, position: u64, parts: Vec<Bytes>) -> io::Result<usize> {
        if let Some(written) = current().in_place.write(file, position, &parts) {
            return watched(file.path(), written);
        }
        let vector =
            |part: &Bytes| libc::iovec { iov_base: part.as_ptr().cast_mut().cast(), iov_len: part.len() };
        let vectors = parts.iter().take(MAX_PARTS_PER_WRITE).map(vector).collect();
        let write = Box::new(Write { file: file.clone(), parts, vectors });
        let fd = Fd(file.as_fd().as_raw_fd());
        let entry =
            opcode::Writev::new(fd, write.vectors.as_ptr(), write.vectors.len() as u32).offset(position);
        // SAFETY: `write` owns the descriptor, the vectors and the bytes that they point to.
        let (written, write) = unsafe { current().ring.run(entry.build(), write) }.await;
        let written = match written {
            Err(error) if error.raw_os_error() == Some(libc::ECANCELED) => {
                write.without_worker(position).await
            }
            written => written.map(|count| count as usize),
        };
        watched(file.path(), written)
    }

    async fn sync(&self, file: &File) -> io::Result<()> {
        let held = file.clone();
        watched_sync(file.path(), off_shard(move || held.std().sync_data()).await)
    }

    async fn truncate(&self, file: &File, len: u64) -> io::Result<()> {
        let held = file.clone();
        watched(file.path(), off_shard(move || held.std().set_len(len)).await)
    }

    async fn open_blocks(&self, path: &Path) -> io::Result<DirectFile> {
        DirectFile::open(path).await
    }

    async fn write_durably(&self, file: &DirectFile, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        file.write_durably(position, parts).await
    }

    async fn list_dir(&self, path: &Path) -> io::Result<Vec<DirEntry>> {
        with_path(path, list).await
    }

    async fn create_dir(&self, path: &Path) -> io::Result<()> {
        with_path(path, |path| std::fs::create_dir(path)).await
    }

    async fn sync_dir(&self, path: &Path) -> io::Result<()> {
        watched_sync(path, with_path(path, |path| Ok(std::fs::File::open(path)?.sync_all())).await?)
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let to = to.to_owned();
        with_path(from, move |from| std::fs::rename(from, &to)).await
    }

    async fn remove_file(&self, path: &Path) -> io::Result<()> {
        with_path(path, |path| std::fs::remove_file(path)).await
    }

    async fn remove_dir_all(&self, path: &Path) -> io::Result<()> {
        with_path(path, |path| std::fs::remove_dir_all(path)).await
    }

    async fn pause(&self) {
        pause().await;
    }
}

fn read_rest(file: &File, position: u64, len: usize, mut bytes: Vec<u8>) -> io::Result<Bytes> {
    let mut filled = bytes.len();
    bytes.resize(len, 0);
    while filled < len {
        match file.std().read_at(&mut bytes[filled..], position + filled as u64) {
            Ok(0) => break,
            Ok(read) => filled += read,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    bytes.truncate(filled);
    Ok(bytes.into())
}
