//! What a partition remembers of its producers: their sequences, epochs and transactions.
//!
//! A batch counts from the moment it is queued, so that the next one and a duplicate are judged against
//! it. Until it is committed, the state before it is kept too, for rollbacks and snapshots.

mod guards;
mod producer;
mod transactions;

use std::collections::VecDeque;

use foldhash::HashMap;
use millrace_wire::ErrorCode;
use millrace_wire::batch::{BatchHeader, Marker};

pub use self::guards::Guard;
use self::guards::Guards;
pub use self::producer::{Producer, ProducerState, SentBatch};
use self::transactions::Transactions;
pub use self::transactions::{MAX_OPEN_TRANSACTIONS, SavedTransactions};
use crate::aborted::Aborted;
use crate::error::Refusal;

/// Past this, the producers that wrote longest ago are forgotten as if they had expired. Those with an
/// open transaction don't count, and stay.
pub const MAX_PRODUCERS: usize = 10_000;

#[derive(Default)]
pub struct Producers {
    by_id: HashMap<i64, Producer>,
    /// For each queued batch, its base offset and its producer as it was before.
    undo: VecDeque<(i64, Producer)>,
    transactions: Transactions,
    guards: Guards,
}

fn refuse<T>(code: ErrorCode, message: String) -> Result<T, Refusal> {
    Err(Refusal { code, message })
}

impl Producers {
    pub fn restore(snapshot: Vec<Producer>, saved: SavedTransactions) -> Self {
        let by_id = snapshot.into_iter().map(|producer| (producer.id, producer)).collect();
        let mut producers = Self { by_id, ..Self::default() };
        producers.restore_transactions(saved);
        producers
    }

    /// The state that the committed batches alone give, by producer id.
    pub fn snapshot(&self) -> Vec<Producer> {
        let before_queued = self.undo.iter().map(|(_, before)| before);
        let mut producers: Vec<_> = before_queued.chain(self.by_id.values()).copied().collect();
        producers.sort_by_key(|producer| producer.id);
        producers.dedup_by_key(|producer| producer.id);
        producers.retain(Producer::has_written);
        producers
    }

    pub fn last_offset_of(&self, producer_id: i64) -> Option<i64> {
        self.by_id.get(&producer_id).map(Producer::last_offset)
    }

    /// Returns the original if the batch is a duplicate.
    pub fn check(&self, header: &BatchHeader, next_offset: i64) -> Result<Option<SentBatch>, Refusal> {
        let BatchHeader { producer_id, producer_epoch, base_sequence, last_offset_delta, .. } = *header;
        if producer_id < 0 {
            return Ok(None);
        }
        let known = self.by_id.get(&producer_id);
        known.map_or(Ok(()), |known| known.check_epoch(producer_epoch))?;
        let expected = match known {
            // Coordinators number nothing.
            _ if base_sequence < 0 => base_sequence,
            // On a new partition, a later batch may overtake one that was refused a moment before.
            None if next_offset == 0 => 0,
            // Its state may have expired, so any sequence can be the right one.
            None => self.guards.first_sequence(header).unwrap_or(base_sequence),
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
        if base_sequence != expected {
            let message = format!(
                "producer {producer_id} sent sequence {base_sequence} in epoch {producer_epoch}, \
                 but {expected} comes next"
            );
            return refuse(ErrorCode::OutOfOrderSequenceNumber, message);
        }
        self.transactions.check(header, known).map(|()| None)
    }

    /// Counts a batch that has its offsets, until `roll_back` or for good after `settle`. Only a control
    /// batch needs its bytes.
    pub fn add(&mut self, header: &BatchHeader, batch: &[u8], now_ms: i64) {
        let is_control = header.has(BatchHeader::CONTROL);
        let marker = if is_control { Marker::parse(batch) } else { None };
        if header.producer_id < 0 || (is_control && marker.is_none()) {
            return;
        }
        let producer = self.by_id.entry(header.producer_id);
        let producer = producer.or_insert_with(|| Producer::expecting(header, now_ms));
        self.undo.push_back((header.base_offset, *producer));
        if let Some(marker) = marker {
            self.transactions.end(producer, header.base_offset, marker);
            self.guards.take(producer.id);
        } else if header.has(BatchHeader::TRANSACTIONAL) && producer.open_from().is_none() {
            self.transactions.begin(producer, header.base_offset);
        }
        producer.add(header, now_ms);
        if self.by_id.len() > MAX_PRODUCERS + self.transactions.open_count() {
            self.forget_oldest();
        }
    }

    /// Commits the batches below `end_offset`, and gives the transactions that they aborted.
    pub fn settle(&mut self, end_offset: i64) -> impl Iterator<Item = Aborted> {
        while self.undo.pop_front_if(|(base_offset, _)| *base_offset < end_offset).is_some() {}
        if self.undo.is_empty() {
            self.undo.shrink_to(32);
        }
        self.transactions.settle(end_offset)
    }

    /// A new producer stays known, so that its second batch cannot take the place of the failed first.
    pub fn roll_back(&mut self) {
        let Some(&(end_offset, _)) = self.undo.front() else { return };
        while let Some((_, before)) = self.undo.pop_back() {
            self.by_id.insert(before.id, before);
        }
        self.by_id.retain(|_, producer| producer.has_written() || producer.next_sequence >= 0);
        self.transactions.cut(end_offset);
        self.transactions.recount(self.by_id.values());
    }

    /// The state after a truncation, and the producers whose earlier batches only the log can tell.
    /// `None` if the cut undoes transactions that are no longer remembered.
    ///
    /// One remaining batch is enough. A producer that has sent a batch never repeats the fifth before it.
    pub fn below(&self, end_offset: i64) -> Option<(Self, Vec<i64>)> {
        let (mut known, mut unknown) = (Self::default(), Vec::new());
        let mut by_id = self.by_id.clone();
        known.transactions = self.transactions.below(end_offset, &mut by_id)?;
        for mut producer in by_id.into_values().filter(Producer::has_written) {
            let began_past_end =
                producer.epoch == 0 && producer.batches().any(|batch| batch.base_sequence == 0);
            if !producer.cut(end_offset) && !began_past_end {
                unknown.push(producer.id);
            }
            if producer.has_written() {
                known.by_id.insert(producer.id, producer);
            }
        }
        known.transactions.recount(known.by_id.values());
        Some((known, unknown))
    }

    /// Takes the batches of a producer that `below` could not tell from `found`. False if it has none.
    pub fn adopt_batches(&mut self, producer_id: i64, found: &Self) -> bool {
        let Some(found) = found.by_id.get(&producer_id) else { return false };
        self.by_id.entry(producer_id).and_modify(|known| known.take_batches(found)).or_insert(*found);
        true
    }

    /// Whether a new replica may need this batch to learn its producer's sequence or epochs. Batches from
    /// `high_watermark` on do not count, as a truncation may yet remove them.
    pub fn may_be_last_batch(&self, header: &BatchHeader, high_watermark: i64) -> bool {
        let id = header.producer_id;
        let mut states = self.by_id.get(&id).into_iter().chain(self.transactions.earlier_states(id));
        states.any(|producer| producer.may_end_with(header, high_watermark))
    }

    pub fn expire(&mut self, now_ms: i64, expiration_ms: i64) {
        self.by_id.retain(|_, producer| {
            producer.open_from().is_some() || now_ms.saturating_sub(producer.last_append_ms) < expiration_ms
        });
        self.by_id.shrink_to_fit();
        self.guards.expire(now_ms);
    }

    /// Forgets an eighth at once, so that the search is rare.
    fn forget_oldest(&mut self) {
        let age = |producer: &Producer| match producer.open_from() {
            Some(_) => (i64::MAX, producer.id),
            None => (producer.last_offset(), producer.id),
        };
        let mut ages: Vec<_> = self.by_id.values().map(age).collect();
        let oldest_kept = *ages.select_nth_unstable(MAX_PRODUCERS / 8).1;
        self.by_id.retain(|_, producer| age(producer) >= oldest_kept);
    }
}
