//! The transactional ids of one partition: loading them, storing them, and time.

use std::sync::Arc;

use millrace_wire::ErrorCode;

use super::completion::{Completion, Delivery};
use super::record::{self, Status, Transaction};
use super::{Hitch, Name, Producer, Time};
use crate::codec::RecordError;
use crate::group::records::EncodedRecord;
use crate::metadata::Image;
use crate::timers::Timers;

/// How long a record that no answer depends on may wait for a write to share.
const LINGER_MS: i64 = 100;
/// What an id is charged on top of its name: its struct, map entries and timer.
const ID_OVERHEAD_BYTES: usize = 512;
/// What partitions take in memory for each byte that they take in a record.
const PARTITION_GROWTH: usize = 8;

/// Iterates in an order that depends only on past calls, so that a seed replays a simulation.
type Map<V> = indexmap::IndexMap<Name, V, foldhash::fast::RandomState>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionConfig {
    pub max_timeout_ms: i32,
    pub id_expiration_ms: i64,
    /// New ids are refused at this size. Those that exist may add partitions up to twice as much.
    pub max_state_bytes: usize,
    /// For the partitions of one transaction, whose record must fit the least `segment.bytes`.
    pub max_partitions_bytes: usize,
}

impl Default for TransactionConfig {
    fn default() -> Self {
        Self {
            max_timeout_ms: 900_000,
            id_expiration_ms: 604_800_000,
            max_state_bytes: 32 << 20,
            max_partitions_bytes: 900 << 10,
        }
    }
}

#[derive(Debug, Default)]
pub struct Output {
    pub records: Vec<EncodedRecord>,
    pub deliveries: Vec<Delivery>,
}

/// Rebuilds a [`Coordinator`] from its partition's records.
#[derive(Default)]
pub struct Loader {
    transactions: Map<Transaction>,
}

impl Loader {
    pub fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), RecordError> {
        let Some(id) = record::decode_key(key)? else { return Ok(()) };
        match value {
            Some(value) => self.transactions.insert(id, Transaction::decode(value)?),
            None => self.transactions.swap_remove(&id),
        };
        Ok(())
    }

    /// Prepared transactions get their markers again. `epoch` is the partition's leader epoch.
    pub fn finish(self, config: TransactionConfig, image: Arc<Image>, now: Time, epoch: i32) -> Coordinator {
        let mut coordinator = Coordinator {
            config,
            image,
            now,
            epoch,
            transactions: Map::default(),
            completions: Map::default(),
            timers: Timers::default(),
            output: Output::default(),
            lingering: Vec::new(),
            linger_until_ms: 0,
            spare_producer_id: None,
            last_delivery: 0,
            size_bytes: 0,
        };
        for (id, transaction) in self.transactions {
            let is_prepared = transaction.status.is_prepared();
            coordinator.remember(id.clone(), transaction);
            if is_prepared {
                coordinator.start_completion(id);
            }
        }
        coordinator
    }
}

/// Requests are handled at the time of the last [`advance`](Self::advance).
pub struct Coordinator {
    pub(super) config: TransactionConfig,
    pub(super) image: Arc<Image>,
    pub(super) now: Time,
    pub(super) epoch: i32,
    pub(super) transactions: Map<Transaction>,
    /// One for each prepared transaction.
    pub(super) completions: Map<Completion>,
    /// An id waits for one thing: its timeout, the next try of its markers, or its expiry.
    pub(super) timers: Timers<Name>,
    pub(super) output: Output,
    /// They go before the next record that is stored.
    lingering: Vec<EncodedRecord>,
    linger_until_ms: i64,
    spare_producer_id: Option<i64>,
    pub(super) last_delivery: u64,
    pub(super) size_bytes: usize,
}

pub(super) fn size_bytes(id: &str, transaction: &Transaction) -> usize {
    ID_OVERHEAD_BYTES + id.len() + PARTITION_GROWTH * transaction.partitions.stored_bytes()
}

impl Coordinator {
    /// Moves the clock, and acts on the deadlines that have passed.
    pub fn advance(&mut self, now: Time) {
        self.now = now;
        while let Some(id) = self.timers.pop_due(now.steady_ms) {
            match self.transactions[&id].status {
                Status::Ongoing => self.abort_and_fence(id),
                Status::PrepareCommit | Status::PrepareAbort => self.send_markers(id),
                Status::Empty | Status::CompleteCommit | Status::CompleteAbort => self.expire(&id),
            }
        }
        if now.steady_ms >= self.linger_until_ms {
            self.output.records.append(&mut self.lingering);
        }
    }

    /// The steady time at which [`advance`](Self::advance) should next be called.
    pub fn next_deadline_ms(&self) -> Option<i64> {
        let linger_ms = (!self.lingering.is_empty()).then_some(self.linger_until_ms);
        self.timers.next_check_ms().into_iter().chain(linger_ms).min()
    }

    pub fn has_output(&self) -> bool {
        !self.output.records.is_empty() || !self.output.deliveries.is_empty()
    }

    pub fn take_output(&mut self) -> Output {
        std::mem::take(&mut self.output)
    }

    pub fn id_count(&self) -> usize {
        self.transactions.len()
    }

    /// Gives it an id that no producer has had, for the next request that needs one.
    pub fn supply_producer_id(&mut self, id: i64) {
        self.spare_producer_id = Some(id);
    }

    pub(super) fn fresh_producer(&mut self) -> Result<Producer, Hitch> {
        Ok(Producer { id: self.spare_producer_id.take().ok_or(Hitch::NeedsProducerId)?, epoch: 0 })
    }

    pub(super) fn find(&self, id: &str) -> Result<(&Name, &Transaction), ErrorCode> {
        if id.is_empty() {
            return Err(ErrorCode::InvalidRequest);
        }
        self.transactions.get_key_value(id).ok_or(ErrorCode::InvalidProducerIdMapping)
    }

    pub(super) fn store(&mut self, id: Name, transaction: Transaction) {
        self.store_soon(id, transaction);
        self.output.records.append(&mut self.lingering);
    }

    /// For a change that the next coordinator would make too. Its record costs no write of its own if another
    /// follows soon.
    pub(super) fn store_soon(&mut self, id: Name, mut transaction: Transaction) {
        transaction.updated_at_ms = self.now.unix_ms;
        if self.lingering.is_empty() {
            self.linger_until_ms = self.now.steady_ms + LINGER_MS;
        }
        self.lingering.push(record::encode(&id, Some(&transaction)));
        self.remember(id, transaction);
    }

    fn remember(&mut self, id: Name, transaction: Transaction) {
        let before = self.transactions.get(&id);
        let status = transaction.status;
        self.size_bytes -= before.map_or(0, |before| size_bytes(&id, before));
        self.size_bytes += size_bytes(&id, &transaction);
        // A timeout that has begun runs on the steady clock.
        if status != Status::Ongoing || before.is_none_or(|before| before.status != status) {
            let (since_ms, span_ms) = match status {
                Status::Ongoing => (transaction.started_at_ms, transaction.timeout_ms.into()),
                _ => (transaction.updated_at_ms, self.config.id_expiration_ms),
            };
            let passed_ms = self.now.unix_ms.saturating_sub(since_ms).max(0);
            self.timers.set(id.clone(), self.now.steady_ms + span_ms.saturating_sub(passed_ms).max(0));
        }
        self.transactions.insert(id, transaction);
    }

    fn expire(&mut self, id: &Name) {
        if let Some(transaction) = self.transactions.swap_remove(id) {
            self.size_bytes -= size_bytes(id, &transaction);
            self.output.records.append(&mut self.lingering);
            self.output.records.push(record::encode(id, None));
        }
    }
}
