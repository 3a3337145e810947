//! What a partition remembers of its idempotent producers.
//!
//! A batch counts from the moment it is queued, so that the next one and a duplicate are judged against
//! it. Until it is committed, the state before it is kept too, for rollbacks and snapshots.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use millrace_wire::ErrorCode;
use millrace_wire::batch::BatchHeader;

use crate::error::Refusal;

/// A producer has at most this many requests in flight.
const REMEMBERED_BATCHES: usize = 5;
/// Past this, the producers that wrote longest ago are forgotten as if they had expired.
pub const MAX_PRODUCERS: usize = 10_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct SentBatch {
    pub base_offset: i64,
    pub max_timestamp: i64,
    pub base_sequence: i32,
    pub last_offset_delta: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Producer {
    id: i64,
    epoch: i16,
    next_sequence: i32,
    /// By the broker's clock: records may carry any time.
    last_append_ms: i64,
    /// -1 if no transaction is open.
    transaction_first_offset: i64,
    /// -1 until a transaction coordinator has written a marker.
    coordinator_epoch: i32,
    batch_count: u8,
    /// Newest first.
    batches: [SentBatch; REMEMBERED_BATCHES],
}

impl Producer {
    /// The state in which `header` is the batch that comes next.
    fn expecting(header: &BatchHeader, now_ms: i64) -> Self {
        Self {
            id: header.producer_id,
            epoch: header.producer_epoch,
            next_sequence: header.base_sequence,
            last_append_ms: now_ms,
            transaction_first_offset: -1,
            coordinator_epoch: -1,
            batch_count: 0,
            batches: Default::default(),
        }
    }

    fn batches(&self) -> impl Iterator<Item = &SentBatch> {
        self.batches.iter().take(self.batch_count.into())
    }

    fn add(&mut self, header: &BatchHeader, now_ms: i64) {
        if self.epoch != header.producer_epoch {
            self.epoch = header.producer_epoch;
            self.batch_count = 0;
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
        self.last_append_ms = now_ms;
    }
}

#[derive(Default)]
pub struct Producers {
    by_id: HashMap<i64, Producer>,
    /// For each queued batch, its base offset and its producer as it was before.
    undo: VecDeque<(i64, Producer)>,
}

impl Producers {
    pub fn restore(snapshot: Vec<Producer>) -> Self {
        let by_id = snapshot.into_iter().map(|producer| (producer.id, producer)).collect();
        Self { by_id, undo: VecDeque::new() }
    }

    /// The state that the committed batches alone give, by producer id.
    pub fn snapshot(&self) -> Vec<Producer> {
        let before_queued = self.undo.iter().map(|(_, before)| before);
        let mut producers: Vec<_> = before_queued.chain(self.by_id.values()).copied().collect();
        producers.sort_by_key(|producer| producer.id);
        producers.dedup_by_key(|producer| producer.id);
        producers.retain(|producer| producer.batch_count > 0);
        producers
    }

    /// Returns the original if the batch is a duplicate.
    pub fn check(&self, header: &BatchHeader, next_offset: i64) -> Result<Option<SentBatch>, Refusal> {
        let BatchHeader { producer_id, producer_epoch, base_sequence, last_offset_delta, .. } = *header;
        if producer_id < 0 {
            return Ok(None);
        }
        let expected = match self.by_id.get(&producer_id) {
            // On a new partition, a later batch may overtake one that was refused a moment before.
            None if next_offset == 0 => 0,
            // Its state may have expired, so any sequence can be the right one.
            None => base_sequence,
            Some(known) if producer_epoch < known.epoch => {
                return Err(Refusal {
                    code: ErrorCode::InvalidProducerEpoch,
                    message: format!(
                        "producer {producer_id} sent epoch {producer_epoch}, but has written with epoch {}",
                        known.epoch
                    ),
                });
            }
            Some(known) if producer_epoch > known.epoch => 0,
            Some(known) => {
                let same = |sent: &&SentBatch| {
                    sent.base_sequence == base_sequence && sent.last_offset_delta == last_offset_delta
                };
                if let Some(original) = known.batches().find(same) {
                    return Ok(Some(*original));
                }
                known.next_sequence
            }
        };
        if base_sequence == expected {
            return Ok(None);
        }
        Err(Refusal {
            code: ErrorCode::OutOfOrderSequenceNumber,
            message: format!(
                "producer {producer_id} sent sequence {base_sequence} in epoch {producer_epoch}, \
                 but {expected} comes next"
            ),
        })
    }

    /// Counts a batch that has its offsets, until `roll_back` or for good after `settle`.
    pub fn add(&mut self, header: &BatchHeader, now_ms: i64) {
        if header.producer_id < 0 {
            return;
        }
        let producer = self.by_id.entry(header.producer_id);
        let producer = producer.or_insert_with(|| Producer::expecting(header, now_ms));
        self.undo.push_back((header.base_offset, *producer));
        producer.add(header, now_ms);
        if self.by_id.len() > MAX_PRODUCERS {
            self.forget_oldest();
        }
    }

    pub fn settle(&mut self, end_offset: i64) {
        while self.undo.pop_front_if(|(base_offset, _)| *base_offset < end_offset).is_some() {}
        if self.undo.is_empty() {
            self.undo.shrink_to(32);
        }
    }

    /// A new producer stays known, so that its second batch cannot take the place of the failed first.
    pub fn roll_back(&mut self) {
        while let Some((_, before)) = self.undo.pop_back() {
            self.by_id.insert(before.id, before);
        }
    }

    /// The state after a truncation, and the producers whose earlier batches only the log can tell.
    ///
    /// One remaining batch is enough. A producer that has sent a batch never repeats the fifth before it.
    pub fn below(&self, end_offset: i64) -> (Self, HashSet<i64>) {
        let (mut known, mut unknown) = (Self::default(), HashSet::default());
        for mut producer in self.by_id.values().copied() {
            let cut = producer.batches().take_while(|batch| batch.base_offset >= end_offset).count();
            let began_past_end =
                producer.epoch == 0 && producer.batches().any(|batch| batch.base_sequence == 0);
            if cut < producer.batches().count() {
                producer.batches.copy_within(cut.., 0);
                producer.batch_count -= cut as u8;
                let SentBatch { base_sequence, last_offset_delta, .. } = producer.batches[0];
                producer.next_sequence =
                    base_sequence.wrapping_add(last_offset_delta).wrapping_add(1) & i32::MAX;
                known.by_id.insert(producer.id, producer);
            } else if !began_past_end {
                unknown.insert(producer.id);
            }
        }
        (known, unknown)
    }

    pub fn knows(&self, producer_id: i64) -> bool {
        self.by_id.contains_key(&producer_id)
    }

    /// Batches from `high_watermark` on do not count, as a truncation may yet remove them.
    pub fn may_be_last_batch(&self, header: &BatchHeader, high_watermark: i64) -> bool {
        self.by_id.get(&header.producer_id).is_some_and(|producer| {
            let last = producer.batches().find(|batch| batch.base_offset < high_watermark);
            last.is_none_or(|last| last.base_offset == header.base_offset)
        })
    }

    pub fn expire(&mut self, now_ms: i64, expiration_ms: i64) {
        self.by_id.retain(|_, producer| now_ms.saturating_sub(producer.last_append_ms) < expiration_ms);
        self.by_id.shrink_to_fit();
    }

    /// Forgets an eighth at once, so that the search is rare.
    fn forget_oldest(&mut self) {
        let age = |producer: &Producer| (producer.batches[0].base_offset, producer.id);
        let mut ages: Vec<_> = self.by_id.values().map(age).collect();
        let oldest_kept = *ages.select_nth_unstable(MAX_PRODUCERS / 8).1;
        self.by_id.retain(|_, producer| age(producer) >= oldest_kept);
    }
}
