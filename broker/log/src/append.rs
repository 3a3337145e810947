//! The write path: queue batches, then commit all that are queued with one write.

use std::mem;

use bytes::{Bytes, BytesMut};
use futures_lite::future::zip;
use millrace_wire::ErrorCode;
use millrace_wire::batch::{self, BatchHeader, NO_TIMESTAMP};

use crate::disk::Disk;
use crate::error::{LogError, Refusal};
use crate::files;
use crate::log::{Log, SegmentRef};
use crate::segment::{Segment, Summary};

/// A queue that a burst made longer than this is freed.
const MAX_SPARE_QUEUE_LEN: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub base_offset: i64,
    /// The batch is committed once the log's end offset reaches this.
    pub next_offset: i64,
    /// -1 unless the broker set the time. As in Kafka, a duplicate gives its original's greatest timestamp.
    pub log_append_time_ms: i64,
    pub duplicate: bool,
}

pub(crate) struct Queued {
    pub bytes: Bytes,
    pub header: BatchHeader,
}

impl<D: Disk> Log<D> {
    /// Checks the producer's sequence, assigns offsets and queues a validated batch. Does no I/O.
    pub fn append(
        &self,
        mut batch: BytesMut,
        header: &BatchHeader,
        leader_epoch: i32,
        now_ms: i64,
    ) -> Result<Appended, Refusal> {
        assert!(batch.len() == header.size_bytes as usize && header.last_offset_delta >= 0);
        let state = &mut *self.state.borrow_mut();
        state.check_open().map_err(|error| Refusal { code: error.code(), message: error.to_string() })?;
        if batch.len() as u64 > state.config.max_segment_bytes() {
            let (size_bytes, limit) = (batch.len(), state.config.max_segment_bytes());
            let message = format!("a batch of {size_bytes} bytes does not fit segment.bytes={limit}");
            return Err(Refusal { code: ErrorCode::RecordListTooLarge, message });
        }
        if let Some(latest) = state.epochs.latest().filter(|&latest| latest > leader_epoch) {
            let message = format!("leader epoch {leader_epoch} has been followed by epoch {latest}");
            return Err(Refusal { code: ErrorCode::NotLeaderOrFollower, message });
        }
        if let Some(original) = state.producers.check(header, state.next_offset)? {
            return Ok(Appended {
                base_offset: original.base_offset,
                next_offset: original.base_offset + i64::from(original.last_offset_delta) + 1,
                log_append_time_ms: original.max_timestamp,
                duplicate: true,
            });
        }

        let header = BatchHeader { base_offset: state.next_offset, leader_epoch, ..*header };
        batch::assign_offset(&mut batch, header.base_offset, leader_epoch);
        state.epochs.begin(leader_epoch, header.base_offset);
        state.producers.add(&header, &batch, now_ms);
        state.next_offset = header.next_offset();
        state.queued.push(Queued { bytes: batch.freeze(), header });
        let stamped = header.has(BatchHeader::LOG_APPEND_TIME);
        Ok(Appended {
            base_offset: header.base_offset,
            next_offset: header.next_offset(),
            log_append_time_ms: if stamped { header.max_timestamp } else { NO_TIMESTAMP },
            duplicate: false,
        })
    }

    /// The offset that the next batch gets. It is past the end offset while batches are queued or being written.
    pub fn next_offset(&self) -> i64 {
        self.state.borrow().next_offset
    }

    pub fn has_pending(&self) -> bool {
        !self.state.borrow().queued.is_empty()
    }

    /// Writes all that is queued, syncs it if `flush_messages` says so, and moves the end offset.
    ///
    /// After an error, all batches past the end offset are rolled back, also those queued meanwhile.
    pub async fn commit(&self, now_ms: i64) -> Result<(), LogError> {
        let _writing = self.locks.writing.lock().await;
        self.await_journal_turn().await;
        let mut batches = {
            let state = &mut *self.state.borrow_mut();
            mem::replace(&mut state.queued, mem::take(&mut state.spare_queue))
        };
        let outcome = self.write_batches(&batches, now_ms).await.map_err(|error| self.escalate(error));

        let state = &mut *self.state.borrow_mut();
        if batches.capacity() <= MAX_SPARE_QUEUE_LEN {
            batches.clear();
            state.spare_queue = batches;
        }
        if outcome.is_err() {
            state.queued.clear();
            state.next_offset = state.end_offset();
            state.epochs.roll_back(state.next_offset);
            state.producers.roll_back();
        }
        outcome
    }

    async fn write_batches(&self, mut batches: &[Queued], now_ms: i64) -> Result<(), LogError> {
        self.check_usable()?;
        while !batches.is_empty() {
            let segment = self.active();
            let (run, rest) = batches.split_at(self.count_fitting(segment.summary(), batches, now_ms));
            if segment.summary().must_skip_to(&batches[0].header) {
                Box::pin(self.skip_to(batches[0].header.base_offset)).await?;
            } else if run.is_empty() {
                Box::pin(self.roll()).await?;
            } else {
                self.write_run(&segment, run, now_ms).await?;
            }
            batches = rest;
        }
        Ok(())
    }

    /// How many of `batches` belong in the segment. An empty one takes at least one, unless a gap is too wide.
    fn count_fitting(&self, mut segment: Summary, batches: &[Queued], now_ms: i64) -> usize {
        let config = &self.state.borrow().config;
        let jitter_seed = match config.segment_jitter_ms {
            0 => 0,
            _ => batch::crc32c(self.dir.as_os_str().as_encoded_bytes()).into(),
        };
        let roll_ms = config.roll_ms(jitter_seed ^ segment.base_offset as u64);
        let fits = |Queued { header, .. }: &&Queued| {
            let span_ms = match segment.first_timestamp {
                0.. => header.max_timestamp.saturating_sub(segment.first_timestamp),
                _ => now_ms.saturating_sub(segment.first_append_ms),
            };
            let fits = segment.is_empty()
                || (segment.end.position + u64::from(header.size_bytes) <= config.max_segment_bytes()
                    && segment.can_hold(header.last_offset())
                    && span_ms <= roll_ms);
            let fits = fits && !segment.must_skip_to(header);
            segment.add(header, now_ms);
            fits
        };
        batches.iter().take_while(fits).count()
    }

    async fn write_run(&self, segment: &SegmentRef<D>, run: &[Queued], now_ms: i64) -> Result<(), LogError> {
        let start = segment.end();
        let end = run.iter().fold(start, |mark, batch| mark.after(&batch.header));
        let receipt = self.journal_run(segment, run).await?;
        let write = async {
            let lease = self.lease(segment).await?;
            let parts = run.iter().map(|batch| &batch.bytes);
            let written = files::write_all(self.disk(), &lease.file, start.position, parts).await;
            Ok(written.map_err(|error| LogError::io("write", &self.path_of(segment), error)))
        };
        let mut outcome = match receipt {
            None => write.await?,
            Some(receipt) => {
                let (written, journaled) = zip(write, receipt.until_durable()).await;
                written.flatten().and(journaled).inspect(|()| self.note_flushed(end))
            }
        };

        let must_flush = {
            let state = self.state.borrow();
            (end.offset - state.progress.flushed_offset) as u64 >= state.config.flush_messages
        };
        if outcome.is_ok() && must_flush {
            outcome = Box::pin(self.flush(segment, end)).await;
        }
        match outcome {
            Ok(()) => self.publish(segment, run, now_ms),
            Err(_) => Box::pin(self.erase_uncommitted(segment)).await,
        }
        outcome
    }

    fn publish(&self, segment: &SegmentRef<D>, run: &[Queued], now_ms: i64) {
        let (start, density) = (segment.end(), self.density());
        for batch in run {
            segment.add(&batch.header, density, now_ms);
        }
        let end = segment.end();
        let len = end.position - start.position;
        if segment.tail.borrow().wants(start.position, len) {
            let mut copy = Vec::with_capacity(len as usize);
            run.iter().for_each(|batch| copy.extend_from_slice(&batch.bytes));
            self.store.cache_tail(segment, start.position, copy.into());
        }

        let state = &mut *self.state.borrow_mut();
        state.settle(segment);
        state.progress.bytes_past_checkpoint += len;
        if end.offset > state.progress.flushed_offset {
            state.progress.unflushed_since_ms.get_or_insert(now_ms);
        }
    }

    /// Durably, or batches that were rolled back could reappear behind their successors after a crash.
    async fn erase_uncommitted(&self, segment: &SegmentRef<D>) {
        let _syncing = self.locks.syncing.lock().await;
        let erase = async {
            self.cut_file(segment).await?;
            self.end_tenancy().await
        };
        if self.check_usable().is_ok()
            && let Err(error) = erase.await
        {
            self.go_offline(error);
        }
    }

    /// Durably cuts off whatever the file holds past the segment's end.
    pub(crate) async fn cut_file(&self, segment: &SegmentRef<D>) -> Result<(), LogError> {
        let (lease, path) = (self.lease(segment).await?, self.path_of(segment));
        let truncated = self.disk().truncate(&lease.file, segment.size_bytes()).await;
        truncated.map_err(|error| LogError::io("truncate", &path, error))?;
        files::sync(self.disk(), &lease.file, &path).await?;
        segment.synced_bytes.set(segment.size_bytes());
        Ok(())
    }

    /// Starts a new segment. The caller holds the writing lock, and the active segment is not empty.
    pub(crate) async fn roll(&self) -> Result<(), LogError> {
        self.leave_journal().await?;
        if self.state.borrow().progress.checkpointed_segment.is_none() {
            let _checkpointing = self.locks.checkpointing.lock().await;
            self.ensure_checkpoint().await?;
        }
        let next = Segment::empty(self.end_offset(), false);
        self.lease(&next).await?;
        let mut state = self.state.borrow_mut();
        state.segments.push(next);
        state.progress.sync_is_due = true;
        Ok(())
    }

    /// Starts a new segment after a gap. Recovery accepts that only on a checkpoint's word.
    async fn skip_to(&self, base_offset: i64) -> Result<(), LogError> {
        self.leave_journal().await?;
        let _checkpointing = self.locks.checkpointing.lock().await;
        self.ensure_checkpoint().await?;
        let next = Segment::empty(base_offset, false);
        self.lease(&next).await?;
        self.state.borrow_mut().segments.push(next);
        self.checkpoint(|_| {}).await.map_err(|error| self.go_offline(error))
    }
}
