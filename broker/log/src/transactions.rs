//! Transactions as a log's users see them: guards, markers, and reading only what is decided.

use millrace_wire::batch::{BatchHeader, Marker};

use crate::aborted::Aborted;
use crate::append::Appended;
use crate::disk::Disk;
use crate::error::{LogError, Refusal};
use crate::log::{Log, State};
use crate::producers::{Guard, ProducerState};
use crate::read::Slice;

/// From this one, a marker carries the epoch after its transaction's (KIP-890).
const FIRST_VERSION_RAISING_EPOCHS: i8 = 2;

impl<D: Disk> State<D> {
    pub fn last_stable_offset(&self) -> i64 {
        let unstable = self.producers.first_unstable_offset();
        unstable.map_or(self.high_watermark, |offset| offset.min(self.high_watermark).max(self.start_offset))
    }
}

impl<D: Disk> Log<D> {
    /// Every transaction that has a record below this has its marker below the high watermark.
    pub fn last_stable_offset(&self) -> i64 {
        self.state.borrow().last_stable_offset()
    }

    /// Whether the producer has an open transaction here, so that its batches need no verification.
    pub fn is_in_transaction(&self, producer_id: i64, epoch: i16) -> bool {
        self.state.borrow().producers.is_in_transaction(producer_id, epoch)
    }

    /// To be taken before the coordinator is asked about a transaction. `None` if it need not be asked.
    ///
    /// If the producer is unknown here, the lowest `first_sequence` given is the one that must come first.
    pub fn guard(&self, producer_id: i64, epoch: i16, first_sequence: i32, now_ms: i64) -> Option<Guard> {
        let producers = &mut self.state.borrow_mut().producers;
        let is_needed = !producers.is_in_transaction(producer_id, epoch);
        is_needed.then(|| producers.guard(producer_id, epoch, first_sequence, now_ms))
    }

    /// Whether a transactional batch may be appended now: its transaction is open, or no marker has come
    /// since `guard` was taken.
    pub fn check_guard(&self, producer_id: i64, epoch: i16, guard: Option<Guard>) -> Result<(), Refusal> {
        self.state.borrow().producers.check_guard(producer_id, epoch, guard)
    }

    /// As [`Log::append`]. A repeated marker is appended again, and ends nothing.
    pub fn append_marker(
        &self,
        marker: Marker,
        transaction_version: i8,
        leader_epoch: i32,
        now_ms: i64,
    ) -> Result<Appended, Refusal> {
        let raises_epoch = transaction_version >= FIRST_VERSION_RAISING_EPOCHS;
        let spared = {
            let producers = &self.state.borrow().producers;
            producers.check_marker(marker, raises_epoch)?;
            producers.watch_from(marker.producer_id, marker.producer_epoch).filter(|_| raises_epoch)
        };
        let batch = marker.to_batch(now_ms);
        let header = BatchHeader::parse(&batch).expect("a marker has a header");
        let appended = self.append(batch, &header, leader_epoch, now_ms)?;
        if let Some(watch) = spared {
            self.state.borrow_mut().producers.resume_watch(marker.producer_id, watch);
        }
        Ok(appended)
    }

    /// By id, as the committed batches leave them.
    pub fn producers(&self) -> Vec<ProducerState> {
        self.state.borrow().producers.snapshot().iter().map(|producer| producer.describe()).collect()
    }

    /// Where the producer's last batch or marker begins. `None` if the partition does not know it.
    pub fn last_offset_of(&self, producer_id: i64) -> Option<i64> {
        self.state.borrow().producers.last_offset_of(producer_id)
    }

    /// As [`Log::read_on`], with the aborted transactions that reach into the range.
    pub async fn read_with_aborted(
        &self,
        offset: i64,
        until_offset: i64,
        max_bytes: u32,
        at_least_one: bool,
    ) -> Result<(Slice<D::File>, i64, Vec<Aborted>), LogError> {
        self.until_settled(async || {
            let segment = self.segment_reaching(offset);
            let (slice, next_offset) = self.read_on(offset, until_offset, max_bytes, at_least_one).await?;
            let aborted = self.aborted_between(offset, next_offset).await?;
            // Compaction may have dropped these records, and then their transaction from the index.
            if segment.is_some_and(|segment| segment.retired.get()) {
                return Err(LogError::SegmentRetired);
            }
            Ok((slice, next_offset, aborted))
        })
        .await
    }
}
