//! Whole-file and directory operations, with errors that name the file.

use std::io;
use std::path::Path;

use bytes::{Buf, Bytes};

use crate::disk::{Disk, Open};
use crate::error::{LogError, is_out_of_descriptors};

/// Linux's `IOV_MAX`.
const MAX_WRITE_PARTS: usize = 1024;
const FIRST_READ_BYTES: usize = 4096;

pub async fn open<D: Disk>(disk: &D, path: &Path, how: Open) -> Result<D::File, LogError> {
    disk.open(path, how).await.map_err(|error| LogError::io("open", path, error))
}

/// Writes `parts` back to back, in one write unless that is short or has too many parts.
pub async fn write_all<'a, D: Disk>(
    disk: &D,
    file: &D::File,
    mut position: u64,
    mut parts: impl Iterator<Item = &'a Bytes> + Clone,
) -> io::Result<()> {
    let mut written_of_first = 0;
    loop {
        let mut attempt: Vec<Bytes> = parts.clone().take(MAX_WRITE_PARTS).cloned().collect();
        let Some(first) = attempt.first_mut() else { return Ok(()) };
        first.advance(written_of_first);
        let written = disk.write_at(file, position, attempt).await?;
        if written == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        position += written as u64;
        written_of_first += written;
        while let Some(part) = parts.clone().next().filter(|part| part.len() <= written_of_first) {
            written_of_first -= part.len();
            parts.next();
        }
    }
}

/// Makes or overwrites a file. Nothing is synced.
pub async fn write<D: Disk>(disk: &D, path: &Path, contents: Bytes) -> Result<D::File, LogError> {
    let file = open(disk, path, Open::Empty).await?;
    let written = write_all(disk, &file, 0, [&contents].into_iter()).await;
    written.map_err(|error| LogError::io("write", path, error))?;
    Ok(file)
}

/// The first `max_bytes` or so of a file, or `None` if there is no such file.
pub async fn read<D: Disk>(disk: &D, path: &Path, max_bytes: usize) -> Result<Option<Vec<u8>>, LogError> {
    let file = match open(disk, path, Open::Existing).await {
        Err(error) if error.is_missing_file() => return Ok(None),
        opened => opened?,
    };
    let mut contents = Vec::new();
    loop {
        let wanted = (contents.len() * 3).max(FIRST_READ_BYTES);
        let part = disk.read_at(&file, contents.len() as u64, wanted).await;
        let part = part.map_err(|error| LogError::io("read", path, error))?;
        contents.extend_from_slice(&part);
        if part.len() < wanted || contents.len() >= max_bytes {
            return Ok(Some(contents));
        }
    }
}

pub async fn sync<D: Disk>(disk: &D, file: &D::File, path: &Path) -> Result<(), LogError> {
    disk.sync(file).await.map_err(|error| LogError::sync_failed(path, error))
}

pub async fn sync_dir<D: Disk>(disk: &D, dir: &Path) -> Result<(), LogError> {
    disk.sync_dir(dir).await.map_err(|error| match is_out_of_descriptors(&error) {
        // No sync was tried, so nothing can have been lost.
        true => LogError::io("open", dir, error),
        false => LogError::sync_failed(dir, error),
    })
}

/// Makes the entry of `dir` in its parent durable.
pub async fn sync_parent<D: Disk>(disk: &D, dir: &Path) -> Result<(), LogError> {
    let parent = dir.parent().filter(|parent| !parent.as_os_str().is_empty());
    sync_dir(disk, parent.unwrap_or(Path::new("."))).await
}

pub async fn rename<D: Disk>(disk: &D, from: &Path, to: &Path) -> Result<(), LogError> {
    disk.rename(from, to).await.map_err(|error| LogError::io("rename", from, error))
}

/// Succeeds also if there is no such file.
pub async fn remove<D: Disk>(disk: &D, path: &Path) -> Result<(), LogError> {
    match disk.remove_file(path).await {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(LogError::io("remove", path, error)),
        _ => Ok(()),
    }
}
