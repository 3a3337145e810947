//! The watch for a marker while a coordinator is asked whether a transaction may begin here (KIP-890).
//!
//! A batch that followed its own transaction's marker would open one that nobody ends.

use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use millrace_wire::ErrorCode;
use millrace_wire::batch::BatchHeader;

use super::{MAX_PRODUCERS, Producers, refuse};
use crate::error::Refusal;

/// Far longer than a verification takes. Losing a guard only means verifying again.
const GUARD_LIFE_MS: i64 = 600_000;

/// Holds until the producer's next marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard(u64);

#[derive(Clone, Copy)]
pub struct Watch {
    guard: Guard,
    epoch: i16,
    /// The lowest that has asked, so that no batch overtakes one whose verification failed.
    first_sequence: i32,
    asked_ms: i64,
}

#[derive(Default)]
pub struct Guards(HashMap<i64, Watch>);

impl Guards {
    pub fn first_sequence(&self, header: &BatchHeader) -> Option<i32> {
        let watch = self.0.get(&header.producer_id).filter(|watch| watch.epoch == header.producer_epoch);
        watch.map(|watch| watch.first_sequence)
    }

    pub fn take(&mut self, producer_id: i64) -> Option<Watch> {
        self.0.remove(&producer_id)
    }

    pub fn expire(&mut self, now_ms: i64) {
        self.0.retain(|_, watch| now_ms.saturating_sub(watch.asked_ms) < GUARD_LIFE_MS);
        self.0.shrink_to_fit();
    }

    fn forget_older_half(&mut self) {
        let mut serials: Vec<_> = self.0.values().map(|watch| watch.guard.0).collect();
        let oldest_kept = *serials.select_nth_unstable(self.0.len() / 2).1;
        self.0.retain(|_, watch| watch.guard.0 >= oldest_kept);
    }
}

impl Producers {
    pub fn is_in_transaction(&self, producer_id: i64, epoch: i16) -> bool {
        self.by_id.get(&producer_id).is_some_and(|it| it.epoch == epoch && it.open_from().is_some())
    }

    pub fn guard(&mut self, producer_id: i64, epoch: i16, first_sequence: i32, now_ms: i64) -> Guard {
        // Shared by all logs, so that no guard outlives a truncation or a reopening and matches again.
        static NEXT_SERIAL: AtomicU64 = AtomicU64::new(0);
        if self.guards.0.len() >= MAX_PRODUCERS {
            self.guards.forget_older_half();
        }
        let new = || {
            let guard = Guard(NEXT_SERIAL.fetch_add(1, Ordering::Relaxed));
            Watch { guard, epoch, first_sequence, asked_ms: now_ms }
        };
        let watch = self.guards.0.entry(producer_id).or_insert_with(new);
        if epoch > watch.epoch {
            *watch = new();
        } else if epoch == watch.epoch {
            (watch.first_sequence, watch.asked_ms) = (watch.first_sequence.min(first_sequence), now_ms);
        }
        watch.guard
    }

    pub fn check_guard(&self, producer_id: i64, epoch: i16, guard: Option<Guard>) -> Result<(), Refusal> {
        self.by_id.get(&producer_id).map_or(Ok(()), |known| known.check_epoch(epoch))?;
        let holds = |watch: &Watch| Some(watch.guard) == guard && epoch <= watch.epoch;
        if self.is_in_transaction(producer_id, epoch) || self.guards.0.get(&producer_id).is_some_and(holds) {
            return Ok(());
        }
        refuse(
            ErrorCode::InvalidTxnState,
            format!("producer {producer_id} has no transaction in this partition"),
        )
    }

    /// The watch that a marker which raises the epoch to `epoch` need not end, being for a later transaction.
    pub fn watch_from(&self, producer_id: i64, epoch: i16) -> Option<Watch> {
        self.guards.0.get(&producer_id).filter(|watch| watch.epoch >= epoch).copied()
    }

    pub fn resume_watch(&mut self, producer_id: i64, watch: Watch) {
        self.guards.0.insert(producer_id, watch);
    }
}
