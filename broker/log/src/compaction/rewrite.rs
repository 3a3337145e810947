//! Writing a group of segments anew as one, and putting that in their place.

use std::io::ErrorKind;
use std::path::PathBuf;

use bytes::{Bytes, BytesMut};
use millrace_wire::batch::BatchHeader;

use super::filter::Filter;
use super::transactions::AbortedIn;
use crate::aborted::Aborts;
use crate::disk::{Disk, Open};
use crate::error::LogError;
use crate::files;
use crate::index::Index;
use crate::log::{Log, SegmentRef};
use crate::names::SegmentFile;
use crate::scan::Scanner;
use crate::segment::{Segment, Summary};

const WRITE_BYTES: usize = 256 << 10;
/// Syncing as it goes keeps a pass from filling the page cache with writes that others then wait behind.
const SYNC_STEP_BYTES: u64 = 32 << 20;

struct Output<'a, D: Disk> {
    disk: &'a D,
    has_room: &'a dyn Fn(u64) -> bool,
    path: PathBuf,
    file: Option<D::File>,
    buffer: BytesMut,
    written_bytes: u64,
    synced_bytes: u64,
}

impl<D: Disk> Output<'_, D> {
    async fn push(&mut self, bytes: &[u8]) -> Result<(), LogError> {
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() >= WRITE_BYTES { self.write(false).await } else { Ok(()) }
    }

    async fn write(&mut self, is_last: bool) -> Result<(), LogError> {
        if !(self.has_room)(self.buffer.len() as u64) {
            return Err(LogError::io("write", &self.path, ErrorKind::StorageFull.into()));
        }
        let file = match &mut self.file {
            Some(file) => file,
            unopened => unopened.insert(files::open(self.disk, &self.path, Open::Empty).await?),
        };
        let part: Bytes = self.buffer.split().freeze();
        let parts = Some(&part).filter(|part| !part.is_empty()).into_iter();
        let written = files::write_all(self.disk, file, self.written_bytes, parts).await;
        written.map_err(|error| LogError::io("write", &self.path, error))?;
        self.written_bytes += part.len() as u64;
        if is_last || self.written_bytes >= self.synced_bytes + SYNC_STEP_BYTES {
            // The file is given up if this fails, so the log itself has lost nothing.
            self.disk.sync(file).await.map_err(|error| LogError::io("sync", &self.path, error))?;
            self.synced_bytes = self.written_bytes;
        }
        Ok(())
    }
}

impl<D: Disk> Log<D> {
    pub(super) async fn compact_group(
        &self,
        group: &[SegmentRef<D>],
        filter: &mut Filter<'_, D>,
        has_room: &dyn Fn(u64) -> bool,
    ) -> Result<(), LogError> {
        let first = group[0].summary();
        let generation = first.generation.wrapping_add(1);
        let mut output = Output {
            disk: self.disk(),
            has_room,
            path: self.path(first.base_offset, SegmentFile::Compacted { generation }),
            file: None,
            buffer: BytesMut::new(),
            written_bytes: 0,
            synced_bytes: 0,
        };
        let summary = Summary { generation, ..Summary::empty(first.base_offset) };
        let mut outcome = self.rewrite(group, filter, summary, &mut output).await;
        let has_file = output.file.take().is_some();
        if let Ok(Some(replacement)) = &outcome {
            let compacted_offset = filter.mapped_offset.min(group[group.len() - 1].end().offset);
            outcome = self.replace(group, replacement, compacted_offset).await.map(|()| None);
        }
        // An offline log's checkpoint may or may not list the file. Recovery will know.
        if outcome.is_err() && has_file && !self.is_offline() {
            files::remove(self.disk(), &output.path).await?;
        }
        outcome.map(drop)
    }

    /// Returns `None`, having written nothing, for a lone segment that loses nothing.
    async fn rewrite(
        &self,
        group: &[SegmentRef<D>],
        filter: &mut Filter<'_, D>,
        mut summary: Summary,
        output: &mut Output<'_, D>,
    ) -> Result<Option<SegmentRef<D>>, LogError> {
        let (mut index, density) = (Index::new(summary.end), self.density());
        let mut differs = group.len() > 1;
        let mut aborts = Aborts::default();
        for segment in group {
            let aborted = AbortedIn::segment(self, segment).await?;
            let mut scanner = Scanner::new(self, segment, segment.start(), segment.size_bytes());
            while let Some(header) = scanner.peek().await? {
                self.check_compactable()?;
                let batch = scanner.batch(&header).await?;
                let transaction = aborted.of(&header);
                let kept = filter.apply(&header, batch, transaction.is_some()).await;
                let kept = kept.map_err(|error| scanner.unreadable(error))?;
                if !differs && kept.as_ref().is_none_or(|kept| kept.changed) {
                    differs = true;
                    self.copy_start(segment, scanner.mark().position, output).await?;
                }
                if let Some(kept) = kept {
                    summary.add(&BatchHeader::parse(&kept.batch).map_err(|error| scanner.damage(error))?, 0);
                    summary.delete_horizon_ms =
                        summary.delete_horizon_ms.min(kept.delete_horizon_ms.unwrap_or(i64::MAX));
                    index.add(summary.end, density);
                    // An entry lasts as long as its marker, at which consumers stop skipping.
                    aborts.extend(transaction.filter(|entry| entry.last_offset == header.base_offset));
                    if differs {
                        output.push(&kept.batch).await?;
                    }
                }
                scanner.skip(&header);
                self.disk().pause().await;
            }
        }
        if !differs {
            group[0].set_delete_horizon(summary.delete_horizon_ms);
            return Ok(None);
        }
        output.write(true).await?;

        summary.first_append_ms = group[0].summary().first_append_ms;
        summary.last_append_ms = group[group.len() - 1].summary().last_append_ms;
        let replacement = Segment::synced(summary);
        replacement.index.replace(index);
        replacement.aborts.replace(aborts);
        replacement.index_saved_bytes.set(0);
        Ok(Some(replacement))
    }

    async fn copy_start(
        &self,
        segment: &SegmentRef<D>,
        len: u64,
        output: &mut Output<'_, D>,
    ) -> Result<(), LogError> {
        for position in (0..len).step_by(WRITE_BYTES) {
            self.check_compactable()?;
            output
                .push(&self.read_exact(segment, position, WRITE_BYTES.min((len - position) as usize)).await?)
                .await?;
            self.disk().pause().await;
        }
        Ok(())
    }

    /// The new checkpoint decides: before it recovery drops the compacted file, after it the old ones.
    async fn replace(
        &self,
        group: &[SegmentRef<D>],
        replacement: &SegmentRef<D>,
        compacted_offset: i64,
    ) -> Result<(), LogError> {
        let _checkpointing = self.locks.checkpointing.lock().await;
        self.check_compactable()?;
        if group.iter().any(|segment| segment.retired.get()) {
            return Err(LogError::SegmentRetired);
        }
        let summary = replacement.summary();
        let (at, compacted_offset) = {
            let state = self.state.borrow();
            let at = state.segments.partition_point(|segment| segment.base_offset < summary.base_offset);
            (at, compacted_offset.max(state.compacted_offset))
        };
        self.sync_folder().await?;
        self.checkpoint(|checkpoint| {
            checkpoint.segments.splice(at..at + group.len(), [summary]);
            checkpoint.transactions.aborts.extend(replacement.listed_aborts());
            checkpoint.compacted_offset = compacted_offset;
        })
        .await?;

        let naming = self.locks.naming.lock().await;
        {
            let mut state = self.state.borrow_mut();
            state.segments.splice(at..at + group.len(), [replacement.clone()]);
            state.compacted_offset = compacted_offset;
        }
        group.iter().for_each(|segment| segment.retire());
        let compacted =
            self.path(summary.base_offset, SegmentFile::Compacted { generation: summary.generation });
        let renamed = files::rename(self.disk(), &compacted, &self.path_of(replacement)).await;
        renamed.map_err(|error| self.go_offline(error))?;
        drop(naming);

        self.settle_index(replacement, &summary).await;
        self.remove_stale_aborted(replacement).await?;
        self.save_aborted().await;
        for segment in &group[1..] {
            self.remove_files(segment.base_offset).await?;
        }
        Ok(())
    }
}
