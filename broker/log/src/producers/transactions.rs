//! A partition's unstable transactions: those that are open, or whose marker is not below the high watermark.

use std::collections::{BTreeSet, VecDeque};
use std::iter;

use foldhash::HashMap;
use millrace_wire::ErrorCode;
use millrace_wire::batch::{BatchHeader, Marker};

use super::{Producer, Producers, refuse};
use crate::aborted::Aborted;
use crate::error::Refusal;

pub const MAX_OPEN_TRANSACTIONS: usize = 10_000;
/// Reached only far ahead of the high watermark, as in recovery.
const MAX_TURNS: usize = 4096;

/// A transaction's first batch or a marker, with what a truncation needs to undo it.
#[derive(Clone, Copy, Debug, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
struct Turn {
    offset: i64,
    before: Producer,
    /// The field of `before` that its layout lacks.
    marker_offset: Option<i64>,
}

#[derive(Clone, Debug, Default, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
struct History {
    /// All from `complete_from` on, oldest first. They go once the high watermark has passed them.
    turns: VecDeque<Turn>,
    complete_from: i64,
    /// The least first offset of the transactions whose markers went early, for lack of room. It is
    /// unstable until the high watermark reaches `complete_from`.
    held_offset: Option<i64>,
}

/// What a checkpoint stores beside its producers.
#[derive(Debug, Default, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct SavedTransactions {
    /// A producer's id, and the offset of its last marker.
    markers: Vec<[i64; 2]>,
    history: History,
}

impl SavedTransactions {
    /// Whether the log has never held a transaction.
    pub fn is_empty(&self) -> bool {
        self.history.turns.is_empty() && self.history.complete_from == 0
    }
}

#[derive(Default)]
pub struct Transactions {
    /// First offsets.
    open: BTreeSet<i64>,
    /// The first offsets of those whose markers are in the history.
    ending: BTreeSet<i64>,
    history: History,
    /// By queued markers.
    aborted: VecDeque<Aborted>,
}

impl Transactions {
    pub fn open_count(&self) -> usize {
        self.open.len()
    }

    pub fn check(&self, header: &BatchHeader, known: Option<&Producer>) -> Result<(), Refusal> {
        let (id, is_open) = (header.producer_id, known.is_some_and(|it| it.open_from().is_some()));
        match header.has(BatchHeader::TRANSACTIONAL) {
            false if is_open => refuse(
                ErrorCode::InvalidTxnState,
                format!("producer {id} has an open transaction, and sent a batch outside it"),
            ),
            true if !is_open
                && !header.has(BatchHeader::CONTROL)
                && self.open.len() >= MAX_OPEN_TRANSACTIONS =>
            {
                let message = format!("the partition already has {MAX_OPEN_TRANSACTIONS} open transactions");
                refuse(ErrorCode::NotEnoughReplicas, message)
            }
            _ => Ok(()),
        }
    }

    pub fn begin(&mut self, producer: &mut Producer, offset: i64) {
        self.note_turn(producer, offset);
        self.open.insert(offset);
        producer.transaction_first_offset = offset;
    }

    pub fn end(&mut self, producer: &mut Producer, offset: i64, marker: Marker) {
        self.note_turn(producer, offset);
        if let Some(first_offset) = producer.open_from() {
            self.open.remove(&first_offset);
            self.ending.insert(first_offset);
            if !marker.commits {
                let stable_offset = self.open.first().copied().unwrap_or(offset + 1);
                let producer_id = producer.id;
                self.aborted.push_back(Aborted {
                    producer_id,
                    first_offset,
                    last_offset: offset,
                    stable_offset,
                });
            }
        }
        producer.transaction_first_offset = -1;
        (producer.marker_offset, producer.coordinator_epoch) = (Some(offset), marker.coordinator_epoch);
    }

    fn note_turn(&mut self, before: &Producer, offset: i64) {
        self.history.turns.push_back(Turn { offset, before: *before, marker_offset: before.marker_offset });
    }

    pub fn settle(&mut self, end_offset: i64) -> impl Iterator<Item = Aborted> {
        while self.history.turns.len() > MAX_TURNS
            && let Some(ended) = self.forget_turn_below(end_offset)
        {
            self.history.held_offset = self.history.held_offset.into_iter().chain(ended).min();
        }
        iter::from_fn(move || self.aborted.pop_front_if(|aborted| aborted.last_offset < end_offset))
    }

    /// Gives the first offset of the transaction that the turn ended, if it ended one.
    fn forget_turn_below(&mut self, offset: i64) -> Option<Option<i64>> {
        let turn = self.history.turns.pop_front_if(|turn| turn.offset < offset)?;
        self.history.complete_from = turn.offset + 1;
        Some(turn.before.open_from().inspect(|first_offset| _ = self.ending.remove(first_offset)))
    }

    /// Forgets all from `end_offset` on. `recount` must follow.
    pub fn cut(&mut self, end_offset: i64) {
        self.history.turns.retain(|turn| turn.offset < end_offset);
        self.aborted.retain(|aborted| aborted.last_offset < end_offset);
    }

    pub fn recount<'a>(&mut self, producers: impl Iterator<Item = &'a Producer>) {
        self.open = producers.filter_map(Producer::open_from).collect();
        self.ending = self.history.turns.iter().filter_map(|turn| turn.before.open_from()).collect();
    }

    /// Takes `producers` back to before their turns from `end_offset` on. `recount` must follow.
    pub fn below(&self, end_offset: i64, producers: &mut HashMap<i64, Producer>) -> Option<Self> {
        if end_offset < self.history.complete_from {
            return None;
        }
        let undone = self.history.turns.iter().rev().take_while(|turn| turn.offset >= end_offset);
        producers.extend(undone.map(|turn| (turn.before.id, turn.before)));
        let mut remainder = Self { history: self.history.clone(), ..Self::default() };
        remainder.cut(end_offset);
        Some(remainder)
    }

    /// Those that a truncation could bring back.
    pub fn earlier_states(&self, producer_id: i64) -> impl Iterator<Item = &Producer> {
        let states = self.history.turns.iter().map(|turn| &turn.before);
        states.filter(move |before| before.id == producer_id && before.has_written())
    }
}

impl Producers {
    pub fn first_unstable_offset(&self) -> Option<i64> {
        let Transactions { open, ending, history, .. } = &self.transactions;
        open.first().into_iter().chain(ending.first()).copied().chain(history.held_offset).min()
    }

    /// Transactions whose markers lie below `high_watermark` become stable.
    pub fn stabilize(&mut self, high_watermark: i64) {
        let transactions = &mut self.transactions;
        while transactions.forget_turn_below(high_watermark).is_some() {}
        let history = &mut transactions.history;
        history.held_offset.take_if(|_| high_watermark >= history.complete_from);
    }

    /// `producers` is the snapshot, and `end_offset` the end of the committed batches.
    pub fn save_transactions(&self, producers: &[Producer], end_offset: i64) -> SavedTransactions {
        let mut history = self.transactions.history.clone();
        history.turns.retain(|turn| turn.offset < end_offset);
        let markers = producers.iter().filter_map(|it| Some([it.id, it.marker_offset?])).collect();
        SavedTransactions { markers, history }
    }

    pub(super) fn restore_transactions(
        &mut self,
        SavedTransactions { markers, mut history }: SavedTransactions,
    ) {
        for [id, offset] in markers {
            self.by_id.entry(id).and_modify(|producer| producer.marker_offset = Some(offset));
        }
        history.turns.iter_mut().for_each(|turn| turn.before.marker_offset = turn.marker_offset);
        self.transactions.history = history;
        self.transactions.recount(self.by_id.values());
    }

    /// The checks of a marker beyond those of any batch.
    pub fn check_marker(&self, marker: Marker, raises_epoch: bool) -> Result<(), Refusal> {
        let Marker { producer_id, producer_epoch, coordinator_epoch, .. } = marker;
        let Some(known) = self.by_id.get(&producer_id) else { return Ok(()) };
        known.check_epoch(producer_epoch)?;
        if raises_epoch
            && producer_epoch == known.epoch
            && known.open_from().is_some()
            && known.epoch < i16::MAX
        {
            let message = format!(
                "the marker of producer {producer_id} is late: the transaction of epoch {producer_epoch} has begun"
            );
            return refuse(ErrorCode::InvalidProducerEpoch, message);
        }
        if coordinator_epoch < known.coordinator_epoch {
            let message = format!(
                "the marker of producer {producer_id} is from coordinator epoch {coordinator_epoch}, \
                 which epoch {} has followed",
                known.coordinator_epoch
            );
            return refuse(ErrorCode::TransactionCoordinatorFenced, message);
        }
        Ok(())
    }
}
