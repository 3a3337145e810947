//! InitProducerId, and the requests that add partitions to a transaction or ask about them.

use millrace_wire::ErrorCode;

use super::record::{Partitions, Status, Transaction};
use super::{Coordinator, Flow, Hitch, Name, NamedPartition, Producer};
use crate::codec::MAX_STRING_BYTES;

/// The last that a producer gets. The one above it is kept for fencing that producer.
pub(super) const LAST_EPOCH: i16 = i16::MAX - 1;

impl Coordinator {
    /// Gives the id's producer a new epoch, after aborting its open transaction. A producer that wants to go on
    /// after an error says who it `was`, and a new instance does not.
    pub fn init(&mut self, id: &str, timeout_ms: i32, was: Option<Producer>) -> Result<Producer, Hitch> {
        self.config.check_init(id, timeout_ms)?;
        let Some((id, known)) = self.transactions.get_key_value(id) else {
            if self.size_bytes >= self.config.max_state_bytes {
                return Err(ErrorCode::PolicyViolation.into());
            }
            let producer = self.fresh_producer()?;
            return Ok(self.restart(id.into(), producer, None, timeout_ms));
        };
        self.check_not_completing(id)?;
        let (id, current, is_open) = (id.clone(), known.producer, known.status == Status::Ongoing);
        // Whoever has opened a transaction in the new epoch has had the answer, and retries no more.
        let is_retry = was.is_some() && was == known.last && !is_open;
        if was.is_some_and(|was| was != current) && !is_retry {
            return Err(ErrorCode::ProducerFenced.into());
        }
        if is_open {
            self.abort_and_fence(id.clone());
            return self.init(&id, timeout_ms, was);
        }
        let producer = match current.epoch {
            ..=LAST_EPOCH if is_retry => current,
            ..LAST_EPOCH => Producer { epoch: current.epoch + 1, ..current },
            _ => self.fresh_producer()?,
        };
        Ok(self.restart(id, producer, was, timeout_ms))
    }

    fn restart(&mut self, id: Name, producer: Producer, last: Option<Producer>, timeout_ms: i32) -> Producer {
        let transaction = Transaction {
            producer,
            last,
            next_id: None,
            flow: Flow::SameEpoch,
            status: Status::Empty,
            partitions: Partitions::default(),
            timeout_ms,
            started_at_ms: -1,
            updated_at_ms: -1,
        };
        self.store(id, transaction);
        producer
    }

    /// Opens a transaction unless one is open. The caller has checked that the partitions exist.
    pub fn add_partitions(
        &mut self,
        id: &str,
        producer: Producer,
        partitions: &[NamedPartition],
        flow: Flow,
    ) -> Result<(), Hitch> {
        let (id, known) = self.find(id)?;
        check_producer(known.successor(), producer)?;
        self.check_not_completing(id)?;
        let is_open = known.status == Status::Ongoing;
        if is_open && partitions.iter().all(|partition| known.partitions.contains(partition)) {
            return Ok(());
        }
        let started_at_ms = if is_open { known.started_at_ms } else { self.now.unix_ms };
        let mut grown = Transaction { status: Status::Ongoing, flow, started_at_ms, ..known.clone() };
        partitions.iter().for_each(|partition| grown.partitions.insert(partition));
        if grown.partitions.stored_bytes() > self.config.max_partitions_bytes
            || self.size_bytes >= 2 * self.config.max_state_bytes
        {
            return Err(ErrorCode::PolicyViolation.into());
        }
        self.store(id.clone(), grown);
        Ok(())
    }

    /// Whether each partition belongs to the producer's open transaction.
    pub fn verify_partitions(
        &self,
        id: &str,
        producer: Producer,
        partitions: &[NamedPartition],
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        let (_, known) = self.find(id)?;
        check_producer(known.successor(), producer)?;
        if known.status.is_prepared() {
            return Err(ErrorCode::ConcurrentTransactions);
        }
        let verify = |it| known.partitions.contains(it).then_some(()).ok_or(ErrorCode::TransactionAbortable);
        Ok(partitions.iter().map(verify).collect())
    }
}

impl super::TransactionConfig {
    /// What InitProducerId is refused for on any broker, coordinator or not.
    pub fn check_init(&self, id: &str, timeout_ms: i32) -> Result<(), ErrorCode> {
        if id.is_empty() || id.len() > MAX_STRING_BYTES {
            return Err(ErrorCode::InvalidRequest);
        }
        let is_allowed = (1..=self.max_timeout_ms).contains(&timeout_ms);
        is_allowed.then_some(()).ok_or(ErrorCode::InvalidTransactionTimeout)
    }
}

pub(super) fn check_producer(current: Producer, asker: Producer) -> Result<(), ErrorCode> {
    if asker.id != current.id {
        Err(ErrorCode::InvalidProducerIdMapping)
    } else if asker.epoch != current.epoch || asker.epoch > LAST_EPOCH {
        Err(ErrorCode::ProducerFenced)
    } else {
        Ok(())
    }
}
