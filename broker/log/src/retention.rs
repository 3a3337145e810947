//! Deleting from the old end of the log.

use crate::disk::Disk;
use crate::error::LogError;
use crate::files;
use crate::log::{Log, SegmentRef};
use crate::names::SegmentFile;

impl<D: Disk> Log<D> {
    /// Deletes the segments that are past `retention_ms` or `retention_bytes`, and forgets idle producers.
    /// Nothing from the high watermark on is deleted.
    pub async fn retain(&self, now_ms: i64) -> Result<(), LogError> {
        {
            let state = &mut *self.state.borrow_mut();
            state.check_usable()?;
            state.producers.expire(now_ms, state.config.producer_expiration_ms);
        }
        let all_expired = || self.count_expired(now_ms) == self.state.borrow().segments.len();
        let mut rolled = Ok(());
        if all_expired() {
            let _writing = self.locks.writing.lock().await;
            self.check_usable()?;
            if all_expired() {
                // On a full disk this may fail, and deleting the other segments is the cure.
                rolled = self.roll().await;
            }
        }

        let _checkpointing = self.locks.checkpointing.lock().await;
        self.check_usable()?;
        let expired = self.count_expired(now_ms);
        let first_kept = {
            let segments = &self.state.borrow().segments;
            segments[expired.min(segments.len() - 1)].base_offset
        };
        self.advance_start(first_kept).await.and(rolled)
    }

    /// Durably moves the log's start up to `offset`, at most the high watermark, and returns the start.
    pub async fn delete_before(&self, offset: i64) -> Result<i64, LogError> {
        let _checkpointing = self.locks.checkpointing.lock().await;
        self.check_usable()?;
        let (start_offset, end_offset) = (self.start_offset(), self.high_watermark());
        if !(0..=end_offset).contains(&offset) {
            return Err(LogError::OffsetOutOfRange { offset, start_offset, end_offset });
        }
        self.advance_start(offset).await?;
        Ok(self.start_offset())
    }

    /// How many of the oldest segments may go. An empty active segment never does.
    fn count_expired(&self, now_ms: i64) -> usize {
        let mut left_bytes = self.size_bytes();
        let state = self.state.borrow();
        let config = &state.config;
        let candidates = state.segments.len() - usize::from(state.active().size_bytes() == 0);
        let expired = |&at: &usize| {
            let summary = state.segments[at].summary();
            left_bytes -= summary.end.position;
            let age_ms = now_ms.saturating_sub(summary.newest_ms());
            let too_old = config.retention_ms >= 0 && age_ms > config.retention_ms;
            let too_much = u64::try_from(config.retention_bytes).is_ok_and(|limit| left_bytes >= limit);
            // A consumer may stand in the gap that compaction left before the next segment.
            let reach = state.segments.get(at + 1).map_or(summary.end.offset, |next| next.base_offset);
            reach <= state.start_offset
                || (config.delete && (too_old || too_much) && reach <= state.high_watermark)
        };
        (0..candidates).take_while(expired).count()
    }

    /// The caller holds the checkpointing lock.
    pub(crate) async fn advance_start(&self, offset: i64) -> Result<(), LogError> {
        match self.checkpoint_start(offset).await {
            Err(full) if full.is_disk_full() => self.free_space(offset, full).await?,
            outcome => return outcome,
        }
        if offset > self.start_offset() {
            return self.checkpoint_start(offset).await;
        }
        // Until a checkpoint follows, recovery takes the missing segments for a loss.
        self.checkpoint(|_| {}).await.or_else(|error| if error.is_disk_full() { Ok(()) } else { Err(error) })
    }

    async fn checkpoint_start(&self, offset: i64) -> Result<(), LogError> {
        let start_offset = offset.max(self.start_offset());
        let passed =
            self.state.borrow().segments[1..].partition_point(|next| next.base_offset <= start_offset);
        if passed == 0 && start_offset == self.start_offset() {
            return Ok(());
        }
        self.checkpoint(|checkpoint| {
            checkpoint.start_offset = start_offset;
            checkpoint.segments.drain(..passed);
        })
        .await?;
        for segment in self.drop_oldest(passed, start_offset) {
            self.remove_files(segment.base_offset).await?;
        }
        Ok(())
    }

    /// A full disk has no room for the checkpoint that normally comes first. Recovery accepts that the
    /// oldest listed segments are missing, so they can go one by one without it.
    async fn free_space(&self, offset: i64, full: LogError) -> Result<(), LogError> {
        let until = offset.min(self.state.borrow().progress.checkpointed_segment.unwrap_or(0));
        let mut outcome = Err(full);
        while self.state.borrow().segments.get(1).is_some_and(|next| next.base_offset <= until) {
            let next_base_offset = self.state.borrow().segments[1].base_offset;
            let oldest = self.drop_oldest(1, next_base_offset.max(self.start_offset())).remove(0);
            self.state.borrow_mut().progress.sync_is_due = true;
            // If this one stayed and the next went, the log would have a hole.
            self.remove_files(oldest.base_offset).await.map_err(|error| self.go_offline(error))?;
            let _permit = self.store.file_permit().await;
            files::sync_dir(self.disk(), &self.dir).await.map_err(|error| self.go_offline(error))?;
            outcome = Ok(());
        }
        outcome
    }

    fn drop_oldest(&self, count: usize, start_offset: i64) -> Vec<SegmentRef<D>> {
        let mut state = self.state.borrow_mut();
        state.start_offset = start_offset;
        state.epochs.forget_before(start_offset);
        state.segments.drain(..count).inspect(|segment| segment.retire()).collect()
    }

    pub(crate) async fn remove_files(&self, base_offset: i64) -> Result<(), LogError> {
        files::remove(self.disk(), &self.path(base_offset, SegmentFile::Batches)).await?;
        files::remove(self.disk(), &self.path(base_offset, SegmentFile::Aborted)).await?;
        files::remove(self.disk(), &self.path(base_offset, SegmentFile::Index)).await
    }
}
