//! The idempotent batches that were last turned away for a passing reason, such as a missing leader.
//!
//! The batches that a producer sent behind one may arrive once that reason has passed. If the partition does
//! not know the producer, they would be stored, and librdkafka would count the refused one as delivered. If
//! it does, they would get a gap's error, on which librdkafka sends again what other partitions have stored.
//! So they get the refused batch's error, and are retried behind it. A new leader can't know what the former
//! one refused, and assumes the worst once.

use std::hash::BuildHasher;
use std::sync::{Mutex, MutexGuard};

use foldhash::HashMap;
use foldhash::fast::RandomState;
use millrace_wire::batch::BatchHeader;
use millrace_wire::{ErrorCode, TopicRef};

/// At least this many of the latest are remembered, and at most twice as many.
const GENERATION: usize = 10_000;

/// A batch's place in the sequence of one producer's epoch in one partition.
#[derive(Clone, Copy)]
pub struct Turn {
    /// A hash, as a client can make up long names.
    line: u64,
    sequence: i32,
}

#[derive(Clone, Copy)]
struct Setback {
    sequence: i32,
    error: ErrorCode,
    last_held: Option<i32>,
}

/// The newer one first.
#[derive(Default)]
struct Generations([HashMap<u64, Setback>; 2]);

impl Generations {
    fn insert(&mut self, line: u64, sequence: i32, error: ErrorCode) {
        let [newer, older] = &mut self.0;
        if newer.len() >= GENERATION {
            *older = std::mem::take(newer);
        }
        newer.insert(line, Setback { sequence, error, last_held: None });
    }

    fn find(&mut self, line: u64) -> Option<&mut Setback> {
        self.0.iter_mut().find_map(|generation| generation.get_mut(&line))
    }
}

/// One for all shards, since a partition that is unknown has no owner. A known producer's next batch never locks it.
#[derive(Default)]
pub struct Setbacks {
    hasher: RandomState,
    by_line: Mutex<Generations>,
}

impl Setbacks {
    pub fn turn_of(&self, topic: &TopicRef, partition: i32, header: &BatchHeader) -> Option<Turn> {
        (header.producer_id >= 0 && header.base_sequence >= 0).then(|| Turn {
            line: self.hasher.hash_one((topic, partition, header.producer_id, header.producer_epoch)),
            sequence: header.base_sequence,
        })
    }

    pub fn note(&self, turn: Option<Turn>, error: ErrorCode) {
        if let Some(Turn { line, sequence }) = turn.filter(|_| is_passing(error)) {
            self.lock().insert(line, sequence, error);
        }
    }

    /// Takes the batch before this one as refused, unless a setback already stands in its way.
    pub fn suspect_former_leader(&self, Turn { line, sequence }: Turn) {
        let mut generations = self.lock();
        if generations.find(line).is_none_or(|setback| !is_after(sequence, setback.sequence)) {
            generations.insert(line, sequence - 1, ErrorCode::NotLeaderOrFollower);
        }
    }

    /// The error for a batch that would overtake a refused one.
    pub fn hold_back(&self, Turn { line, sequence }: Turn) -> Option<ErrorCode> {
        let mut generations = self.lock();
        let setback = generations.find(line)?;
        if !is_after(sequence, setback.sequence) {
            return None;
        }
        // Retries come in order. If this one leads them, the refused batch is no longer on its way.
        if setback.last_held.is_some_and(|last| !is_after(sequence, last)) {
            generations.0.iter_mut().for_each(|generation| _ = generation.remove(&line));
            return None;
        }
        setback.last_held = Some(sequence);
        Some(setback.error)
    }

    fn lock(&self) -> MutexGuard<'_, Generations> {
        self.by_line.lock().expect("no holder panics")
    }
}

/// Sequences wrap at 2^31.
fn is_after(sequence: i32, other: i32) -> bool {
    (1..1 << 30).contains(&(sequence.wrapping_sub(other) & i32::MAX))
}

fn is_passing(error: ErrorCode) -> bool {
    use ErrorCode::*;
    matches!(
        error,
        NotLeaderOrFollower
            | NotEnoughReplicas
            | KafkaStorageError
            | UnknownTopicOrPartition
            | UnknownTopicId
            | ConcurrentTransactions
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const ERROR: ErrorCode = ErrorCode::NotEnoughReplicas;

    #[test]
    fn later_batches_are_held_until_one_comes_again() {
        for refused in [8, i32::MAX] {
            let setbacks = Setbacks::default();
            let turn = |step| Turn { line: 1, sequence: refused.wrapping_add(step) & i32::MAX };
            setbacks.note(Some(turn(0)), ERROR);
            let held = [1, 2, 0, -1, 8, 9, 8, 9].map(|step| setbacks.hold_back(turn(step)).is_some());
            assert_eq!(held, [true, true, false, false, true, true, false, false]);
        }
    }

    #[test]
    fn only_the_oldest_and_lasting_refusals_are_not_remembered() {
        let (setbacks, count) = (Setbacks::default(), 2 * GENERATION as u64 + 1);
        (0..count).for_each(|line| setbacks.note(Some(Turn { line, sequence: 0 }), ERROR));
        setbacks.note(Some(Turn { line: count, sequence: 0 }), ErrorCode::MessageTooLarge);
        let held = [0, GENERATION as u64, count - 1, count]
            .map(|line| setbacks.hold_back(Turn { line, sequence: 1 }));
        assert_eq!(held, [None, Some(ERROR), Some(ERROR), None]);
    }
}
