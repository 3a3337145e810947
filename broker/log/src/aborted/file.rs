//! Reading, saving and rebuilding `.txnindex` files, under the lock for loading them.

use bytes::Bytes;
use millrace_wire::batch::BatchHeader;

use super::{Aborted, Aborts, BLOCK_ENTRIES, Digest, gather};
use crate::disk::{Disk, Open};
use crate::error::LogError;
use crate::files;
use crate::log::{Log, SegmentRef};
use crate::names::SegmentFile;
use crate::producers::Producers;
use crate::scan::Scanner;

impl<D: Disk> Log<D> {
    /// False if the file is missing or not what was saved.
    pub(super) async fn gather_saved(
        &self,
        segment: &SegmentRef<D>,
        from_offset: i64,
        to_offset: i64,
        found: &mut Vec<Aborted>,
    ) -> Result<bool, LogError> {
        let _permit = self.store.file_permit().await;
        let path = self.path(segment.base_offset, SegmentFile::Aborted);
        let file = match files::open(self.disk(), &path, Open::Existing).await {
            Err(error) if error.is_missing_file() => return Ok(false),
            opened => opened?,
        };
        // An unchecked file is read whole, as only its last checksum is known.
        let (saved, is_checked, mut at, mut digest) = {
            let aborts = &mut *segment.aborts.borrow_mut();
            if !aborts.is_checked {
                aborts.blocks.clear();
            }
            let at = aborts.blocks.partition_point(|block| block.last_offset < from_offset);
            (aborts.saved, aborts.is_checked, at, aborts.blocks[..at].last().copied().unwrap_or_default())
        };
        let mut wants_more = true;
        while digest.count < saved.count && (wants_more || !is_checked) {
            let count = BLOCK_ENTRIES.min((saved.count - digest.count) as usize);
            let bytes = self.disk().read_at(&file, digest.file_bytes(), count * Aborted::BYTES).await;
            let bytes = bytes.map_err(|error| LogError::io("read", &path, error))?;
            let entries: Vec<_> = bytes.chunks(Aborted::BYTES).map_while(Aborted::decode).collect();
            digest = entries.iter().fold(digest, Digest::with);
            {
                let blocks = &mut segment.aborts.borrow_mut().blocks;
                let expected = if digest.count == saved.count { Some(&saved) } else { blocks.get(at) };
                if entries.len() < count || expected.is_some_and(|expected| *expected != digest) {
                    return Ok(false);
                }
                if !is_checked && count == BLOCK_ENTRIES {
                    blocks.push(digest);
                }
            }
            wants_more = wants_more && gather(&entries, from_offset, to_offset, found);
            at += 1;
            self.disk().pause().await;
        }
        segment.aborts.borrow_mut().is_checked = true;
        Ok(true)
    }

    /// Finds the saved entries in the batches again. They count as unsaved afterwards.
    pub(super) async fn rebuild_aborted(&self, segment: &SegmentRef<D>) -> Result<(), LogError> {
        if segment.retired.get() {
            return Err(LogError::SegmentRetired);
        }
        let path = self.path(segment.base_offset, SegmentFile::Aborted);
        tracing::warn!("{path:?} is missing or not whole, and is rebuilt");
        let Digest { from_offset, last_offset, .. } = segment.aborts.borrow().saved;
        let mut segments = self.state.borrow().segments.clone();
        segments.retain(|it| it.end().offset > from_offset && it.base_offset <= last_offset);
        let (mut producers, mut rebuilt) = (Producers::default(), Aborts::default());
        for scanned in &segments {
            let from = self.seek(scanned, from_offset).await?;
            let mut scanner = Scanner::new(self, scanned, from, scanned.size_bytes());
            while let Some(header) = scanner.peek().await?.filter(|it| it.base_offset <= last_offset) {
                if header.has(BatchHeader::TRANSACTIONAL) {
                    producers.add(&header, &scanner.control_batch(&header).await?, 0);
                    let aborted = producers.settle(header.next_offset());
                    rebuilt.extend(aborted.filter(|entry| entry.last_offset >= segment.base_offset));
                }
                scanner.skip(&header);
            }
        }
        let aborts = &mut *segment.aborts.borrow_mut();
        rebuilt.extend(aborts.unsaved.drain(..));
        *aborts = rebuilt;
        self.state.borrow_mut().progress.sync_is_due = true;
        Ok(())
    }

    /// The caller holds the checkpointing lock. What can't be saved stays in memory.
    pub(crate) async fn save_aborted(&self) {
        let has_unsaved = |segment: &&SegmentRef<D>| !segment.aborts.borrow().unsaved.is_empty();
        let segments: Vec<_> = self.state.borrow().segments.iter().filter(has_unsaved).cloned().collect();
        for segment in &segments {
            let _loading = self.locks.loading_aborted.lock().await;
            if let Err(error) = Box::pin(self.append_to_file(segment)).await {
                tracing::warn!("{error}; the index will be rebuilt if it is needed after a restart");
            }
        }
    }

    async fn append_to_file(&self, segment: &SegmentRef<D>) -> Result<(), LogError> {
        let (saved, bytes): (_, Bytes) = {
            let aborts = segment.aborts.borrow();
            (aborts.saved, aborts.unsaved.iter().flat_map(Aborted::encode).collect())
        };
        let (disk, path) = (self.disk(), self.path(segment.base_offset, SegmentFile::Aborted));
        let _permit = self.store.file_permit().await;
        let file = match files::open(disk, &path, Open::Existing).await {
            // If entries went with it, the next read finds the hole.
            Err(error) if error.is_missing_file() => files::open(disk, &path, Open::Empty).await?,
            opened => opened?,
        };
        let written = async {
            files::write_all(
                disk,
                &file,
                saved.file_bytes(),
                [&bytes].into_iter().filter(|it| !it.is_empty()),
            )
            .await?;
            disk.truncate(&file, saved.file_bytes() + bytes.len() as u64).await
        };
        written.await.map_err(|error| LogError::io("write", &path, error))?;

        let aborts = &mut *segment.aborts.borrow_mut();
        aborts.is_checked |= saved.count == 0;
        for entry in aborts.unsaved.drain(..bytes.len() / Aborted::BYTES) {
            aborts.saved = aborts.saved.with(&entry);
            if aborts.is_checked && (aborts.saved.count as usize).is_multiple_of(BLOCK_ENTRIES) {
                aborts.blocks.push(aborts.saved);
            }
        }
        aborts.unsaved.shrink_to_fit();
        Ok(())
    }

    /// Leaves in the file of a segment that was cut or compacted only what is still its own.
    pub(crate) async fn remove_stale_aborted(&self, segment: &SegmentRef<D>) -> Result<(), LogError> {
        let _loading = self.locks.loading_aborted.lock().await;
        if segment.aborts.borrow().saved.count > 0 {
            return self.append_to_file(segment).await;
        }
        files::remove(self.disk(), &self.path(segment.base_offset, SegmentFile::Aborted)).await
    }
}
