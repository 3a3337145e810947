//! Compaction: keeping only the latest record for each key.
//!
//! A pass maps the keys of the dirty records to their latest offsets until the map is full. It then
//! rewrites the segments up to there, oldest first, so a tombstone never goes before the values it hides.

mod filter;
mod key_map;
mod plan;
mod rewrite;
mod transactions;

use millrace_wire::batch::{BatchHeader, Records};

use self::filter::Filter;
use self::key_map::KeyMap;
use self::transactions::AbortedIn;
use crate::disk::Disk;
use crate::error::LogError;
use crate::log::{Log, SegmentRef};
use crate::scan::Scanner;

impl<D: Disk> Log<D> {
    /// Runs one pass with a key map of at most `map_bytes`, at 27 bytes a key. A pass always makes
    /// progress. It ends early, without an error, if retention, truncation or `close` overtakes it.
    pub async fn compact(&self, map_bytes: usize, now_ms: i64) -> Result<(), LogError> {
        self.compact_within(map_bytes, &|_| true, now_ms).await
    }

    /// As [`Log::compact`], but asks `has_room` before it writes so many bytes, and gives up if refused.
    pub async fn compact_within(
        &self,
        map_bytes: usize,
        has_room: &dyn Fn(u64) -> bool,
        now_ms: i64,
    ) -> Result<(), LogError> {
        let _compacting = self.locks.compacting.lock().await;
        match Box::pin(self.run_pass(map_bytes, has_room, now_ms)).await {
            Ok(()) | Err(LogError::SegmentRetired | LogError::Closed | LogError::Truncating) => Ok(()),
            Err(error) => Err(self.escalate(error)),
        }
    }

    async fn run_pass(
        &self,
        map_bytes: usize,
        has_room: &dyn Fn(u64) -> bool,
        now_ms: i64,
    ) -> Result<(), LogError> {
        self.check_compactable()?;
        if self.state.borrow().active_is_overdue(now_ms) {
            let _writing = self.locks.writing.lock().await;
            self.check_compactable()?;
            if self.state.borrow().active_is_overdue(now_ms) {
                self.roll().await?;
            }
        }
        let (mut segments, dirty_offset) = {
            let state = self.state.borrow();
            (state.compactable(now_ms).to_vec(), state.dirty_offset())
        };
        let Some(end_offset) = segments.last().map(|last| last.end().offset) else { return Ok(()) };

        let mut keys = KeyMap::new(map_bytes, (end_offset - dirty_offset).max(0) as u64);
        let full_at = self.map_keys(&segments, dirty_offset, &mut keys).await?;
        let mapped_offset = full_at.unwrap_or(end_offset.max(dirty_offset));
        segments.retain(|segment| segment.base_offset < mapped_offset);
        let with_records = Default::default();
        let mut filter = Filter { log: self, keys, mapped_offset, end_offset, now_ms, with_records };

        let max_bytes = self.state.borrow().config.max_segment_bytes();
        for group in plan::groups(&segments, max_bytes) {
            self.compact_group(group, &mut filter, has_room).await?;
        }

        let _checkpointing = self.locks.checkpointing.lock().await;
        self.check_compactable()?;
        if self.state.borrow().compacted_offset < mapped_offset {
            self.checkpoint(|checkpoint| checkpoint.compacted_offset = mapped_offset).await?;
            self.state.borrow_mut().compacted_offset = mapped_offset;
        }
        Ok(())
    }

    /// Returns the offset of the first record that did not fit, if there is one.
    async fn map_keys(
        &self,
        segments: &[SegmentRef<D>],
        dirty_offset: i64,
        keys: &mut KeyMap,
    ) -> Result<Option<i64>, LogError> {
        for segment in segments.iter().filter(|segment| segment.end().offset > dirty_offset) {
            let aborted = AbortedIn::segment(self, segment).await?;
            let from = self.seek(segment, dirty_offset).await?;
            let mut scanner = Scanner::new(self, segment, from, segment.size_bytes());
            while let Some(header) = scanner.peek().await? {
                self.check_compactable()?;
                if header.has(BatchHeader::CONTROL) || aborted.of(&header).is_some() {
                    scanner.skip(&header);
                    continue;
                }
                let batch = scanner.batch(&header).await?;
                let mut records = Records::new(&batch).map_err(|error| scanner.unreadable(error))?;
                while let Some(record) = records.next_record().map_err(|error| scanner.unreadable(error))? {
                    if record.offset >= dirty_offset
                        && record.key.is_some_and(|key| !keys.insert(key, record.offset))
                    {
                        return Ok(Some(record.offset));
                    }
                    self.disk().pause().await;
                }
                scanner.skip(&header);
            }
        }
        Ok(None)
    }

    /// A pass stops when the log closes or is truncated, or its policy changes.
    fn check_compactable(&self) -> Result<(), LogError> {
        let state = self.state.borrow();
        state.check_open()?;
        if state.config.compact { Ok(()) } else { Err(LogError::Closed) }
    }
}
