//! What a log needs from a file system.

use std::io;
use std::path::Path;

use bytes::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Open {
    /// Read and write a file that exists.
    Existing,
    /// Read and write an empty file, made now or emptied now.
    Empty,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DirEntry {
    pub name: String,
    pub is_dir: bool,
    pub size_bytes: u64,
    pub modified_ms: i64,
}

/// A file system, used from one thread. No operation blocks that thread.
///
/// Operations in flight complete in any order. Contents are durable only after `sync`, and a
/// directory entry only after `sync_dir` of its parent. Dropping a future does not stop its operation.
#[allow(async_fn_in_trait, reason = "the futures stay on their shard")]
pub trait Disk: Clone + 'static {
    /// An open file. It closes with its last clone, and stays readable after its name is removed.
    type File: Clone + 'static;
    /// A file that is open for writing whole blocks, past the page cache.
    type BlockFile: 'static;

    async fn open(&self, path: &Path, how: Open) -> io::Result<Self::File>;
    /// Returns fewer than `len` bytes only at the end of the file.
    async fn read_at(&self, file: &Self::File, position: u64, len: usize) -> io::Result<Bytes>;
    /// One vectored write. It may be short, and returns the bytes written.
    async fn write_at(&self, file: &Self::File, position: u64, parts: Vec<Bytes>) -> io::Result<usize>;
    /// `fdatasync`: covers the writes that completed before the call, through any handle of the file.
    async fn sync(&self, file: &Self::File) -> io::Result<()>;
    async fn truncate(&self, file: &Self::File, len: u64) -> io::Result<()>;

    /// Opens a file that exists.
    async fn open_blocks(&self, path: &Path) -> io::Result<Self::BlockFile>;
    /// Writes and syncs all of `parts`, which together are whole blocks. A crash may leave any of it.
    async fn write_durably(&self, file: &Self::BlockFile, position: u64, parts: &[&[u8]]) -> io::Result<()>;

    async fn list_dir(&self, path: &Path) -> io::Result<Vec<DirEntry>>;
    async fn create_dir(&self, path: &Path) -> io::Result<()>;
    async fn sync_dir(&self, path: &Path) -> io::Result<()>;
    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    async fn remove_file(&self, path: &Path) -> io::Result<()>;
    async fn remove_dir_all(&self, path: &Path) -> io::Result<()>;

    /// Lets requests run if the caller has used up its time slice. Cheap: call it often in long work.
    async fn pause(&self);
}
