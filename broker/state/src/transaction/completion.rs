//! From a decision to the last of its markers.

use std::sync::Arc;

use millrace_wire::ErrorCode;
use millrace_wire::batch::Marker;

use super::coordinator::size_bytes;
use super::record::{Status, Transaction};
use super::{Coordinator, Hitch, Name, NamedPartition};
use crate::metadata::Image;

const FIRST_RETRY_MS: i64 = 10;
const LAST_RETRY_MS: i64 = 1000;

/// One try at having a marker written by the leaders of some partitions.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub marker: Marker,
    pub transaction_version: i8,
    pub partitions: Vec<NamedPartition>,
    pub transactional_id: Name,
    serial: u64,
}

pub(super) struct Completion {
    since_ms: i64,
    retry_ms: i64,
    /// The serial of the delivery that is under way.
    awaited: Option<u64>,
}

impl Coordinator {
    pub fn is_completing(&self, id: &str) -> bool {
        self.completions.contains_key(id)
    }

    pub(super) fn check_not_completing(&self, id: &str) -> Result<(), Hitch> {
        let for_ms = self.completions.get(id).map(|completion| self.now.steady_ms - completion.since_ms);
        for_ms.map_or(Ok(()), |for_ms| Err(Hitch::Completing { for_ms }))
    }

    /// Markers that wait for another try get it now, as their partitions may have new leaders or be gone.
    pub fn apply_image(&mut self, image: Arc<Image>) {
        self.image = image;
        let waiting = self.completions.iter().filter(|(_, completion)| completion.awaited.is_none());
        for id in waiting.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.send_markers(id);
        }
    }

    /// Takes a result for each of the delivery's partitions, in their order.
    pub fn delivered(&mut self, delivery: &Delivery, results: &[Result<(), ErrorCode>]) {
        let id = &delivery.transactional_id;
        let completion = self.completions.get_mut(id).filter(|it| it.awaited == Some(delivery.serial));
        let Some(completion) = completion else { return };
        completion.awaited = None;
        let retry_ms = completion.retry_ms;
        completion.retry_ms = (retry_ms * 2).min(LAST_RETRY_MS);
        // A partition that knows a later epoch of the producer has seen this transaction end.
        let is_settled =
            |result: &Result<_, _>| matches!(result, Ok(()) | Err(ErrorCode::InvalidProducerEpoch));
        let settled = delivery.partitions.iter().zip(results).filter(|(_, result)| is_settled(result));
        if !self.strike(id, settled.map(|(partition, _)| partition)) {
            self.timers.set(id.clone(), self.now.steady_ms + retry_ms);
        }
    }

    pub(super) fn start_completion(&mut self, id: Name) {
        let completion = Completion { since_ms: self.now.steady_ms, retry_ms: FIRST_RETRY_MS, awaited: None };
        self.completions.insert(id.clone(), completion);
        self.send_markers(id);
    }

    pub(super) fn send_markers(&mut self, id: Name) {
        self.timers.cancel(&id);
        // The image that made this broker the coordinator has every topic that an earlier one has accepted.
        let (partitions, deleted): (Vec<_>, Vec<_>) = self.transactions[&id]
            .partitions
            .iter()
            .partition(|(topic, index)| self.image.has_partition(topic, *index));
        if self.strike(&id, deleted.iter()) {
            return;
        }
        self.last_delivery += 1;
        self.completions[&id].awaited = Some(self.last_delivery);
        let Transaction { producer, status, flow, .. } = self.transactions[&id];
        self.output.deliveries.push(Delivery {
            marker: Marker {
                producer_id: producer.id,
                producer_epoch: producer.epoch,
                coordinator_epoch: self.epoch,
                commits: status == Status::PrepareCommit,
            },
            transaction_version: flow.version(),
            partitions,
            transactional_id: id,
            serial: self.last_delivery,
        });
    }

    /// Takes partitions off a prepared transaction, and says whether that has completed it.
    fn strike<'a>(&mut self, id: &Name, partitions: impl Iterator<Item = &'a NamedPartition>) -> bool {
        let known = &mut self.transactions[id];
        self.size_bytes -= size_bytes(id, known);
        partitions.for_each(|partition| known.partitions.remove(partition));
        self.size_bytes += size_bytes(id, known);
        if !known.partitions.is_empty() {
            return false;
        }
        let commits = known.status == Status::PrepareCommit;
        let status = if commits { Status::CompleteCommit } else { Status::CompleteAbort };
        let complete = Transaction { status, producer: known.successor(), next_id: None, ..known.clone() };
        self.completions.swap_remove(id);
        // Without this record the markers are only written again. That is harmless until the next transaction
        // opens, whose record follows this one.
        self.store_soon(id.clone(), complete);
        true
    }
}
