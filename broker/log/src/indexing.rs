//! Loading, rebuilding and saving indexes. An index file is only a cache, so it is never synced.

use crate::checkpoint::{Checkpoint, MAX_FILE_BYTES, SavedIndex};
use crate::disk::Disk;
use crate::error::LogError;
use crate::files;
use crate::index::{Index, Mark};
use crate::log::{Log, SegmentRef};
use crate::names::SegmentFile;
use crate::scan::Scanner;
use crate::segment::Summary;

/// Less than this is scanned as quickly as a file is opened.
const MIN_SAVED_BYTES: u64 = 256 << 10;
/// A growing segment's index is saved at these steps, which bounds the scan after a crash.
const ACTIVE_SAVE_STEP_BYTES: u64 = 64 << 20;

impl<D: Disk> Log<D> {
    /// The last indexed mark that `reached` accepts. It must accept `known` and all marks before it.
    pub(crate) async fn find_mark(
        &self,
        segment: &SegmentRef<D>,
        known: Mark,
        reached: impl Fn(&Mark) -> bool,
    ) -> Result<Mark, LogError> {
        segment.index_used_lately.set(true);
        let loaded_from = segment.index.borrow().loaded_from();
        if loaded_from.position > known.position && !reached(&loaded_from) {
            Box::pin(self.load_index(segment)).await?;
        }
        Ok(segment.index.borrow().last_where(known, reached))
    }

    async fn load_index(&self, segment: &SegmentRef<D>) -> Result<(), LogError> {
        let _loading = self.locks.loading_index.lock().await;
        let until = segment.index.borrow().loaded_from();
        if until.position == 0 {
            return Ok(());
        }
        let mut marks = Vec::new();
        if until.position >= MIN_SAVED_BYTES {
            let _permit = self.store.file_permit().await;
            let path = self.path(segment.base_offset, SegmentFile::Index);
            let contents = files::read(self.disk(), &path, MAX_FILE_BYTES).await.ok().flatten();
            let saved = contents.and_then(|contents| SavedIndex::decode(&contents, &segment.summary()));
            marks = saved.map_or(marks, |saved| saved.marks);
        }

        let saved_end = marks.last().copied().unwrap_or(segment.start());
        let (mut scanned, density) = (Index::new(saved_end), self.density());
        let mut scanner = Scanner::new(self, segment, saved_end, until.position);
        while let Some(header) = scanner.peek().await? {
            scanned.add(scanner.skip(&header), density);
        }
        marks.extend_from_slice(scanned.marks());
        segment.index.borrow_mut().load(segment.start(), marks, density);
        segment.index_saved_bytes.set(saved_end.position);

        let mut state = self.state.borrow_mut();
        if segment.base_offset != state.active().base_offset {
            state.progress.sync_is_due |= until.position >= saved_end.position + MIN_SAVED_BYTES;
            self.store.make_index_evictable(segment);
        }
        Ok(())
    }

    /// Saves no more than a durable checkpoint covers, since recovery may cut off the rest.
    pub(crate) async fn save_indexes(&self, checkpoint: &Checkpoint) {
        let mut listed = checkpoint.segments.iter().peekable();
        while let Some(summary) = listed.next() {
            let segment = {
                let segments = &self.state.borrow().segments;
                let at = segments.binary_search_by_key(&summary.base_offset, |segment| segment.base_offset);
                at.ok().map(|at| segments[at].clone())
            };
            let Some(segment) = segment.filter(|found| found.summary().generation == summary.generation)
            else {
                continue;
            };
            if listed.peek().is_some() {
                self.settle_index(&segment, summary).await;
            } else {
                self.save_index_past(ACTIVE_SAVE_STEP_BYTES, &segment, summary).await;
            }
        }
    }

    /// Saves the index of a checkpointed segment that has stopped growing, and lets it be evicted.
    pub(crate) async fn settle_index(&self, segment: &SegmentRef<D>, summary: &Summary) {
        self.save_index_past(MIN_SAVED_BYTES, segment, summary).await;
        self.store.make_index_evictable(segment);
    }

    async fn save_index_past(&self, step_bytes: u64, segment: &SegmentRef<D>, summary: &Summary) {
        if summary.end.position >= segment.index_saved_bytes.get() + step_bytes
            && let Err(error) = self.save_index(segment, summary).await
        {
            tracing::warn!("{error}; the index will be rebuilt when it is needed");
        }
    }

    async fn save_index(&self, segment: &SegmentRef<D>, summary: &Summary) -> Result<(), LogError> {
        self.load_index(segment).await?;
        let mut marks = segment.index.borrow().marks().to_vec();
        marks.retain(|mark| mark.position < summary.end.position);
        marks.push(summary.end);
        let saved = SavedIndex { base_offset: summary.base_offset, generation: summary.generation, marks };
        let _permit = self.store.file_permit().await;
        files::write(self.disk(), &self.path(summary.base_offset, SegmentFile::Index), saved.encode())
            .await?;
        segment.index_saved_bytes.set(summary.end.position);
        Ok(())
    }
}
