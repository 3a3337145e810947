//! One producer's state in one partition.

use millrace_wire::ErrorCode;
use millrace_wire::batch::BatchHeader;

use super::refuse;
use crate::error::Refusal;

/// A producer has at most this many requests in flight.
const REMEMBERED_BATCHES: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct SentBatch {
    pub base_offset: i64,
    pub max_timestamp: i64,
    pub base_sequence: i32,
    pub last_offset_delta: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Producer {
    pub(super) id: i64,
    pub(super) epoch: i16,
    pub(super) next_sequence: i32,
    /// By the broker's clock: records may carry any time.
    pub(super) last_append_ms: i64,
    /// -1 if no transaction is open.
    pub(super) transaction_first_offset: i64,
    /// -1 until a transaction coordinator has written a marker.
    pub(super) coordinator_epoch: i32,
    batch_count: u8,
    /// Newest first.
    batches: [SentBatch; REMEMBERED_BATCHES],
    /// Of its last marker. It is stored apart, as this layout is older.
    #[rkyv(with = rkyv::with::Skip)]
    pub(super) marker_offset: Option<i64>,
}

/// A producer as DescribeProducers shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerState {
    pub id: i64,
    pub epoch: i16,
    /// -1 if the epoch has no numbered batch.
    pub last_sequence: i32,
    pub last_timestamp: i64,
    pub coordinator_epoch: i32,
    pub transaction_first_offset: Option<i64>,
}

impl Producer {
    /// The state in which `header` is the batch that comes next.
    pub(super) fn expecting(header: &BatchHeader, now_ms: i64) -> Self {
        Self {
            id: header.producer_id,
            epoch: header.producer_epoch,
            next_sequence: header.base_sequence,
            last_append_ms: now_ms,
            transaction_first_offset: -1,
            coordinator_epoch: -1,
            batch_count: 0,
            batches: Default::default(),
            marker_offset: None,
        }
    }

    pub(super) fn batches(&self) -> impl Iterator<Item = &SentBatch> {
        self.batches.iter().take(self.batch_count.into())
    }

    /// The first offset of its open transaction.
    pub(super) fn open_from(&self) -> Option<i64> {
        (self.transaction_first_offset >= 0).then_some(self.transaction_first_offset)
    }

    pub(super) fn has_written(&self) -> bool {
        self.batch_count > 0 || self.marker_offset.is_some() || self.open_from().is_some()
    }

    pub(super) fn last_offset(&self) -> i64 {
        self.batches[0].base_offset.max(self.marker_offset.unwrap_or(-1))
    }

    pub(super) fn check_epoch(&self, epoch: i16) -> Result<(), Refusal> {
        if epoch >= self.epoch {
            return Ok(());
        }
        let message =
            format!("producer {} sent epoch {epoch}, but has written with epoch {}", self.id, self.epoch);
        refuse(ErrorCode::InvalidProducerEpoch, message)
    }

    pub(super) fn add(&mut self, header: &BatchHeader, now_ms: i64) {
        if self.epoch != header.producer_epoch || self.next_sequence < 0 {
            (self.epoch, self.next_sequence, self.batch_count) = (header.producer_epoch, 0, 0);
        }
        self.last_append_ms = now_ms;
        if header.base_sequence < 0 {
            return;
        }
        self.batches.copy_within(..REMEMBERED_BATCHES - 1, 1);
        self.batches[0] = SentBatch {
            base_offset: header.base_offset,
            max_timestamp: header.max_timestamp,
            base_sequence: header.base_sequence,
            last_offset_delta: header.last_offset_delta,
        };
        self.batch_count = self.batch_count.saturating_add(1).min(REMEMBERED_BATCHES as u8);
        self.next_sequence = header.last_sequence().wrapping_add(1) & i32::MAX;
    }

    /// Forgets the batches from `end_offset` on. False if that was all that it remembered.
    pub(super) fn cut(&mut self, end_offset: i64) -> bool {
        let cut = self.batches().take_while(|batch| batch.base_offset >= end_offset).count();
        if cut == 0 {
            return true;
        }
        self.next_sequence = self.batches[cut - 1].base_sequence;
        self.batches.copy_within(cut.., 0);
        self.batch_count -= cut as u8;
        self.batch_count > 0
    }

    pub(super) fn take_batches(&mut self, found: &Self) {
        if self.marker_offset < Some(found.last_offset()) || self.epoch == found.epoch {
            (self.epoch, self.next_sequence) = (found.epoch, found.next_sequence);
            (self.batch_count, self.batches) = (found.batch_count, found.batches);
        }
    }

    pub(super) fn may_end_with(&self, header: &BatchHeader, high_watermark: i64) -> bool {
        if header.has(BatchHeader::CONTROL) {
            return self.marker_offset == Some(header.base_offset);
        }
        let is_superseded = header.has(BatchHeader::TRANSACTIONAL)
            && (header.base_sequence < 0 || header.producer_epoch != self.epoch);
        let last = self.batches().find(|batch| batch.base_offset < high_watermark);
        !is_superseded && last.is_none_or(|last| last.base_offset == header.base_offset)
    }

    pub fn describe(&self) -> ProducerState {
        let last = self.batches().next();
        let ends_with_data = |last: &&SentBatch| Some(last.base_offset) > self.marker_offset;
        ProducerState {
            id: self.id,
            epoch: self.epoch,
            last_sequence: last.map_or(-1, |_| self.next_sequence.wrapping_sub(1) & i32::MAX),
            last_timestamp: last
                .filter(ends_with_data)
                .map_or(self.last_append_ms, |last| last.max_timestamp),
            coordinator_epoch: self.coordinator_epoch,
            transaction_first_offset: self.open_from(),
        }
    }
}
