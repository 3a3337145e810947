//! Cutting off the new end of the log, or all of it.
//!
//! One checkpoint lowers the synced point and says that all past it must go. The files follow, here or
//! in recovery, and a second checkpoint lets the log grow again. So a crash leaves all or nothing.

use std::mem;

use foldhash::HashSet;
use millrace_wire::batch::BatchHeader;

use crate::checkpoint::{Checkpoint, TransactionPart};
use crate::disk::Disk;
use crate::epochs::Epochs;
use crate::error::LogError;
use crate::files;
use crate::log::{Log, SegmentRef};
use crate::names::SegmentFile;
use crate::producers::Producers;
use crate::scan::Scanner;
use crate::segment::{MAX_OFFSET, Segment, Summary};

/// The log as it will be.
struct Remainder<D: Disk> {
    segments: Vec<SegmentRef<D>>,
    start_offset: i64,
    epochs: Epochs,
    producers: Producers,
}

impl<D: Disk> Log<D> {
    /// Durably removes each batch that reaches `offset`, and returns the end offset. That is below
    /// `offset` if a batch or a gap spans it. An offset below the log's start becomes the start.
    ///
    /// Queued batches are committed first, and appends are refused meanwhile.
    pub async fn truncate_to(&self, offset: i64) -> Result<i64, LogError> {
        self.rewinding(offset, async || {
            if offset >= self.end_offset() {
                return Ok(());
            }
            let remainder = match self.remainder_below(offset).await? {
                Some(remainder) => remainder,
                None => self.empty_remainder(offset.min(self.start_offset())).await?,
            };
            self.adopt(remainder).await
        })
        .await
    }

    /// Acts on a leader's word that `leader_epoch` ends at `end_offset` in its log (KIP-279). The logs
    /// may still differ, which the next fetch, with the new [`Log::last_epoch`], will tell.
    pub async fn truncate_diverged(&self, leader_epoch: i32, end_offset: i64) -> Result<i64, LogError> {
        let own_end_offset = self.end_of_epoch(leader_epoch).map_or(i64::MAX, |(_, offset)| offset);
        self.truncate_to(end_offset.min(own_end_offset)).await
    }

    /// Durably removes all batches, producers and epochs. The log starts and ends at `offset`.
    pub async fn restart_at(&self, offset: i64) -> Result<(), LogError> {
        self.rewinding(offset, async || self.adopt(self.empty_remainder(offset).await?).await).await.map(drop)
    }

    /// Runs `work` with the log to itself but for readers, and returns the end offset.
    async fn rewinding(
        &self,
        offset: i64,
        work: impl AsyncFnOnce() -> Result<(), LogError>,
    ) -> Result<i64, LogError> {
        if !(0..=MAX_OFFSET).contains(&offset) {
            let (start_offset, end_offset) = (self.start_offset(), self.end_offset());
            return Err(LogError::OffsetOutOfRange { offset, start_offset, end_offset });
        }
        self.state.borrow_mut().truncations += 1;
        let outcome = Box::pin(async {
            let _compacting = self.locks.compacting.lock().await;
            self.commit(self.active().summary().last_append_ms).await?;
            let _writing = self.locks.writing.lock().await;
            let _checkpointing = self.locks.checkpointing.lock().await;
            self.check_usable()?;
            self.leave_journal().await?;
            work().await.map(|()| self.end_offset()).map_err(|error| self.escalate(error))
        })
        .await;
        self.state.borrow_mut().truncations -= 1;
        outcome
    }

    /// `None` if nothing from the log's start on remains.
    async fn remainder_below(&self, offset: i64) -> Result<Option<Remainder<D>>, LogError> {
        let (mut segments, start_offset) = (self.state.borrow().segments.clone(), self.start_offset());
        segments.retain(|segment| segment.base_offset <= offset);
        let Some(last) = segments.pop() else { return Ok(None) };
        let end = self.seek(&last, offset).await?;
        if end.offset < start_offset {
            return Ok(None);
        }
        let shortened = Segment::synced(Summary { end, ..last.summary() });
        shortened.index.replace(last.index.borrow().up_to(end));
        shortened.index_saved_bytes.set(0);
        shortened.aborts.replace(self.aborts_below(&last, end.offset).await?);

        let (epochs, remembered) = {
            let state = self.state.borrow();
            (Epochs::restore(state.epochs.snapshot(end.offset)), state.producers.below(end.offset))
        };
        segments.push(shortened);
        let producers = match remembered {
            Some((mut producers, unknown)) => {
                self.find_producers(&segments, unknown.into_iter().collect(), &mut producers).await?;
                producers
            }
            None => self.replay_producers(&segments).await?,
        };
        Ok(Some(Remainder { segments, start_offset, epochs, producers }))
    }

    /// Reads every header. Only a cut of transactions below the high watermark, or far above it, needs this.
    async fn replay_producers(&self, segments: &[SegmentRef<D>]) -> Result<Producers, LogError> {
        let mut producers = Producers::default();
        for segment in segments {
            let mut scanner = Scanner::new(self, segment, segment.start(), segment.size_bytes());
            while let Some(header) = scanner.peek().await? {
                producers.add(
                    &header,
                    &scanner.control_batch(&header).await?,
                    segment.summary().last_append_ms,
                );
                producers.settle(header.next_offset()).for_each(drop);
                producers.stabilize(self.high_watermark());
                scanner.skip(&header);
            }
        }
        Ok(producers)
    }

    /// Searches from the newest segment back, as far as a producer could still be remembered.
    async fn find_producers(
        &self,
        segments: &[SegmentRef<D>],
        mut unknown: HashSet<i64>,
        producers: &mut Producers,
    ) -> Result<(), LogError> {
        let latest_ms = self.active().summary().last_append_ms;
        let expired_ms = latest_ms.saturating_sub(self.state.borrow().config.producer_expiration_ms);
        for segment in segments.iter().rev().filter(|segment| segment.size_bytes() > 0) {
            let appended_ms = segment.summary().last_append_ms;
            if unknown.is_empty() || appended_ms <= expired_ms {
                break;
            }
            let mut found = Producers::default();
            let mut scanner = Scanner::new(self, segment, segment.start(), segment.size_bytes());
            while let Some(header) = scanner.peek().await? {
                if unknown.contains(&header.producer_id) && header.base_sequence >= 0 {
                    // Their transactions are known, and only their sequences are sought.
                    let attributes = header.attributes & !BatchHeader::TRANSACTIONAL;
                    found.add(&BatchHeader { attributes, ..header }, &[], appended_ms);
                    found.settle(header.next_offset()).for_each(drop);
                }
                scanner.skip(&header);
            }
            unknown.retain(|&id| !producers.adopt_batches(id, &found));
        }
        Ok(())
    }

    async fn empty_remainder(&self, offset: i64) -> Result<Remainder<D>, LogError> {
        self.ensure_checkpoint().await?;
        if !self.state.borrow().segments.iter().any(|segment| segment.base_offset == offset) {
            self.lease(&Segment::empty(offset, false)).await?;
            self.sync_folder().await?;
        }
        let segments = vec![Segment::synced(Summary::empty(offset))];
        Ok(Remainder {
            segments,
            start_offset: offset,
            epochs: Epochs::default(),
            producers: Producers::default(),
        })
    }

    async fn adopt(&self, remainder: Remainder<D>) -> Result<(), LogError> {
        let Remainder { segments, start_offset, epochs, producers } = remainder;
        let last = segments.last().expect("a log has a segment").clone();
        let end_offset = last.end().offset;
        let compacted_offset = match start_offset < end_offset {
            true => self.state.borrow().compacted_offset.min(end_offset),
            false => start_offset,
        };
        self.checkpoint(|checkpoint| {
            let snapshot = producers.snapshot();
            *checkpoint = Checkpoint {
                start_offset,
                high_watermark: checkpoint.high_watermark.clamp(start_offset, end_offset),
                compacted_offset,
                is_truncating: true,
                segments: segments.iter().map(|segment| segment.summary()).collect(),
                epochs: epochs.snapshot(end_offset),
                transactions: TransactionPart::of(&segments, &producers, &snapshot),
                producers: snapshot,
                ..*checkpoint
            }
        })
        .await?;

        let removed = {
            let state = &mut *self.state.borrow_mut();
            let unchanged = segments.len() - 1;
            let removed = mem::replace(&mut state.segments, segments).split_off(unchanged);
            removed.iter().for_each(|segment| segment.retire());
            (state.start_offset, state.next_offset) = (start_offset, end_offset);
            (state.epochs, state.producers) = (epochs, producers);
            state.high_watermark = state.high_watermark.clamp(start_offset, end_offset);
            state.compacted_offset = compacted_offset;
            state.progress.flushed_offset = end_offset;
            removed
        };
        let finished = async {
            for segment in removed.iter().filter(|segment| segment.base_offset != last.base_offset) {
                self.remove_files(segment.base_offset).await?;
            }
            self.finish_truncation().await
        };
        finished.await.map_err(|error| self.go_offline(error))
    }

    /// The segments that go have been removed, though not durably.
    pub(crate) async fn finish_truncation(&self) -> Result<(), LogError> {
        let last = self.active();
        files::remove(self.disk(), &self.path(last.base_offset, SegmentFile::Index)).await?;
        self.remove_stale_aborted(&last).await?;
        last.index_saved_bytes.set(0);
        self.cut_file(&last).await?;
        self.sync_folder().await?;
        self.checkpoint(|_| {}).await
    }
}
