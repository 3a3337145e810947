//! Making the log durable: flushing segments, replacing the checkpoint, closing and destroying.

use crate::checkpoint::{Checkpoint, TransactionPart};
use crate::disk::{Disk, Open};
use crate::error::LogError;
use crate::index::Mark;
use crate::log::{Log, SegmentRef, Status};
use crate::{files, names};

impl<D: Disk> Log<D> {
    /// Whether [`Log::sync`] is due: `flush_ms` has passed, or a segment or index waits to be stored.
    pub fn needs_upkeep(&self, now_ms: i64) -> bool {
        let state = self.state.borrow();
        let overdue = |since_ms| now_ms.saturating_sub(since_ms) >= state.config.flush_ms;
        matches!(state.status, Status::Open)
            && (state.progress.sync_is_due || state.progress.unflushed_since_ms.is_some_and(overdue))
    }

    /// Makes all committed batches durable, and checkpoints them. Does no I/O if nothing has changed.
    pub async fn sync(&self) -> Result<(), LogError> {
        let _checkpointing = self.locks.checkpointing.lock().await;
        self.check_usable()?;
        if self.is_checkpointed() { Ok(()) } else { self.checkpoint(|_| {}).await }
    }

    /// Whether [`Log::sync`] has nothing to do.
    pub fn is_checkpointed(&self) -> bool {
        let state = self.state.borrow();
        !state.progress.sync_is_due
            && state.progress.bytes_past_checkpoint == 0
            && state.progress.checkpointed_high_watermark == state.high_watermark
    }

    /// Comes before a second segment's file: several segments without a checkpoint tell recovery that an
    /// operator has removed it. The caller holds the writing and checkpointing locks.
    pub(crate) async fn ensure_checkpoint(&self) -> Result<(), LogError> {
        self.check_usable()?;
        if self.state.borrow().progress.checkpointed_segment.is_some() {
            return Ok(());
        }
        self.lease(&self.active()).await?;
        self.checkpoint(|_| {}).await
    }

    /// Commits what is queued and syncs, so that the next `open` has nothing to recover.
    pub async fn close(&self) -> Result<(), LogError> {
        {
            let mut state = self.state.borrow_mut();
            match state.status {
                Status::Open => state.status = Status::Closing,
                Status::Closed => return Ok(()),
                _ => {}
            }
        }
        let _compacting = self.locks.compacting.lock().await;
        let last_append_ms = self.active().summary().last_append_ms;
        self.commit(last_append_ms).await.map_err(|error| self.go_offline(error))?;
        let _writing = self.locks.writing.lock().await;
        self.leave_journal().await?;
        self.sync().await?;
        let _checkpointing = self.locks.checkpointing.lock().await;
        let active = self.active();
        self.settle_index(&active, &active.summary()).await;
        self.shut();
        Ok(())
    }

    /// Closes the log without syncing, offline or not. When this returns, nothing changes its files.
    pub async fn abandon(&self) {
        self.state.borrow_mut().status = Status::Closed;
        let _compacting = self.locks.compacting.lock().await;
        let _writing = self.locks.writing.lock().await;
        let _checkpointing = self.locks.checkpointing.lock().await;
        self.shut();
    }

    /// Removes the log's folder. The name is free, durably, before the files go.
    pub async fn destroy(&self) -> Result<(), LogError> {
        self.abandon().await;
        let name = self.dir.file_name().unwrap_or_default().to_string_lossy();
        let doomed = self.dir.with_file_name(names::deleted_folder(&name, self.topic));

        let _permit = self.store.file_permit().await;
        match files::rename(self.disk(), &self.dir, &doomed).await {
            // The longer name may need a new block of the parent. Emptying the folder makes room for that.
            Err(error) if error.is_disk_full() => {
                let segments = self.state.borrow().segments.clone();
                for segment in segments {
                    self.remove_files(segment.base_offset).await?;
                }
                files::rename(self.disk(), &self.dir, &doomed).await?;
            }
            renamed => renamed?,
        }
        files::sync_parent(self.disk(), &doomed).await?;
        self.forget_tenancy();
        self.disk().remove_dir_all(&doomed).await.map_err(|error| LogError::io("remove", &doomed, error))
    }

    fn shut(&self) {
        let mut state = self.state.borrow_mut();
        state.status = Status::Closed;
        state.segments.iter().for_each(|segment| segment.retire());
    }

    /// Makes the log durable up to `end` in `last`.
    pub(crate) async fn flush(&self, last: &SegmentRef<D>, end: Mark) -> Result<(), LogError> {
        let _syncing = self.locks.syncing.lock().await;
        self.check_usable()?;
        self.sync_files(last, end).await.map_err(|error| self.escalate(error))?;
        self.release_synced_laps();
        self.note_flushed(end);
        Ok(())
    }

    pub(crate) fn note_flushed(&self, end: Mark) {
        let state = &mut *self.state.borrow_mut();
        state.progress.flushed_offset = state.progress.flushed_offset.max(end.offset);
        if state.progress.flushed_offset >= state.end_offset() {
            state.progress.unflushed_since_ms = None;
        }
    }

    async fn sync_files(&self, last: &SegmentRef<D>, end: Mark) -> Result<(), LogError> {
        let unsynced: Vec<_> = {
            let segments = &self.state.borrow().segments;
            let earlier = &segments[..segments.partition_point(|other| other.base_offset < last.base_offset)];
            let is_durable = |segment: &SegmentRef<D>| {
                segment.name_is_durable.get() && segment.synced_bytes.get() >= segment.size_bytes()
            };
            // Segments become durable in order, so the search is short however long the log is.
            let durable = earlier.iter().rposition(is_durable).map_or(0, |at| at + 1);
            earlier[durable..].iter().map(|segment| (segment.clone(), segment.size_bytes())).collect()
        };
        let unsynced = unsynced.iter().map(|(segment, size_bytes)| (segment, *size_bytes));
        let unsynced = unsynced.chain([(last, end.position)]);

        for (segment, size_bytes) in unsynced.clone() {
            if segment.synced_bytes.get() < size_bytes {
                let lease = self.lease(segment).await?;
                let synced = self.disk().sync(&lease.file).await;
                synced.map_err(|error| LogError::sync_failed(&self.path_of(segment), error))?;
                segment.synced_bytes.set(size_bytes);
            }
        }
        let new_names: Vec<_> = unsynced
            .filter(|(segment, _)| segment.has_file.get() && !segment.name_is_durable.get())
            .collect();
        let folder_is_durable = self.state.borrow().progress.folder_is_durable;
        if folder_is_durable && new_names.is_empty() {
            return Ok(());
        }

        let _permit = self.store.file_permit().await;
        if !folder_is_durable {
            let path = self.dir.join(names::TOPIC_ID);
            files::sync(self.disk(), &files::open(self.disk(), &path, Open::Existing).await?, &path).await?;
            files::sync_parent(self.disk(), &self.dir).await?;
        }
        files::sync_dir(self.disk(), &self.dir).await?;
        new_names.iter().for_each(|(segment, _)| segment.name_is_durable.set(true));
        self.state.borrow_mut().progress.folder_is_durable = true;
        Ok(())
    }

    /// Flushes, then durably stores the log's state as changed by `edit`. The caller holds the
    /// checkpointing lock, and makes the same change in memory afterwards. A failure either changed
    /// nothing or took the log offline.
    pub(crate) async fn checkpoint(&self, edit: impl FnOnce(&mut Checkpoint)) -> Result<(), LogError> {
        let mut checkpoint = self.snapshot();
        edit(&mut checkpoint);
        let (last, covered_bytes) = (self.active(), self.unsynced_bytes());
        let end = last.end();
        self.flush(&last, end).await?;
        self.save_aborted().await;
        self.replace_checkpoint(&checkpoint).await.map_err(|error| self.escalate(error))?;
        {
            let state = &mut *self.state.borrow_mut();
            state.progress.checkpointed_segment = Some(last.base_offset);
            state.progress.checkpointed_high_watermark = checkpoint.high_watermark;
            state.progress.bytes_past_checkpoint -= covered_bytes;
        }
        self.save_indexes(&checkpoint).await;
        let state = &mut *self.state.borrow_mut();
        state.progress.sync_is_due = state.active().base_offset != last.base_offset;
        Ok(())
    }

    fn snapshot(&self) -> Checkpoint {
        let state = self.state.borrow();
        let producers = state.producers.snapshot();
        Checkpoint {
            topic_id: self.topic.0.0,
            start_offset: state.start_offset,
            high_watermark: state.high_watermark,
            compacted_offset: state.compacted_offset,
            written_at_close: matches!(state.status, Status::Closing),
            is_truncating: false,
            segments: state.segments.iter().map(|segment| segment.summary()).collect(),
            epochs: state.epochs.snapshot(state.end_offset()),
            transactions: TransactionPart::of(&state.segments, &state.producers, &producers),
            producers,
        }
    }

    async fn replace_checkpoint(&self, checkpoint: &Checkpoint) -> Result<(), LogError> {
        let _permit = self.store.file_permit().await;
        let next = self.dir.join(names::NEXT_CHECKPOINT);
        let file = files::write(self.disk(), &next, checkpoint.encode()).await?;
        files::sync(self.disk(), &file, &next).await?;
        drop(file);
        files::rename(self.disk(), &next, &self.dir.join(names::CHECKPOINT)).await?;
        // From here on nobody can tell which checkpoint a crash would leave.
        files::sync_dir(self.disk(), &self.dir).await.map_err(|error| self.go_offline(error))
    }
}
