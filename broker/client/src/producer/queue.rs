//! One partition's batches, from the first record to the broker's answer.
//!
//! Order is kept by four rules. Batches in flight all use one link. After a failure nothing is sent until
//! all of them are back, and then the failed ones go first. A retry travels alone, because a broker knows a
//! duplicate only among the last five batches. And a new sequence starts with a single batch, because a
//! broker that does not know the producer would accept the second ahead of the first.

use std::collections::VecDeque;
use std::mem;
use std::time::Instant;

use bytes::{Bytes, BytesMut};
use millrace_wire::batch::{self, BatchBuilder, BatchHeader, ProducerStamp, Records};

use super::ProducerConfig;
use crate::ClientError;
use crate::network::LinkId;

/// The batch that is being filled.
pub struct Open<T> {
    pub builder: BatchBuilder,
    /// Before compression.
    pub limit_bytes: usize,
    pub tags: Vec<T>,
    pub created_at: Instant,
    pub charged_bytes: usize,
}

pub struct Batch<T> {
    pub bytes: Bytes,
    /// One for each record.
    pub tags: Vec<T>,
    pub created_at: Instant,
    pub charged_bytes: usize,
    pub retries: usize,
    /// The number of the request that last carried it.
    pub request: u64,
}

pub struct Queue<T> {
    pub topic: usize,
    pub partition: i32,
    pub leader: Option<LinkId>,
    pub open: Option<Open<T>>,
    waiting: VecDeque<Batch<T>>,
    in_flight: VecDeque<Batch<T>>,
    in_flight_link: LinkId,
    /// Empty whenever `in_flight` is.
    failed: Vec<Batch<T>>,
    pub retry_at: Option<Instant>,
    /// For the next batch. While it is set, every closed batch carries a stamp of the same epoch.
    next_stamp: Option<ProducerStamp>,
    is_known_to_broker: bool,
    /// Whether the producer's list of queues with unsent records has it.
    pub is_listed: bool,
    pub is_in_transaction: bool,
}

impl<T> Queue<T> {
    pub fn new(topic: usize, partition: i32) -> Self {
        Self {
            topic,
            partition,
            leader: None,
            open: None,
            waiting: VecDeque::new(),
            in_flight: VecDeque::new(),
            in_flight_link: 0,
            failed: Vec::new(),
            retry_at: None,
            next_stamp: None,
            is_known_to_broker: false,
            is_listed: false,
            is_in_transaction: false,
        }
    }

    /// Closed batches that wait to be sent.
    pub fn backlog(&self) -> usize {
        self.waiting.len()
    }

    pub fn oldest_unsent(&self) -> Option<Instant> {
        self.waiting.front().map(|batch| batch.created_at).or(self.open.as_ref().map(|open| open.created_at))
    }

    /// Closes the open batch, and returns its size before and after compression.
    pub fn close_open(&mut self) -> Option<(usize, usize)> {
        let Open { builder, tags, created_at, charged_bytes, .. } = self.open.take()?;
        let raw_bytes = builder.size_bytes();
        let bytes = builder.finish(self.take_stamp(tags.len())).freeze();
        let sizes = (raw_bytes, bytes.len());
        self.waiting.push_back(Batch { bytes, tags, created_at, charged_bytes, retries: 0, request: 0 });
        Some(sizes)
    }

    fn take_stamp(&mut self, records: usize) -> Option<ProducerStamp> {
        let next = self.next_stamp.as_mut()?;
        let stamp = *next;
        next.base_sequence = next.base_sequence.wrapping_add(records as i32) & i32::MAX;
        Some(stamp)
    }

    /// Numbers all waiting batches from zero, unless they are numbered or some are still in flight.
    pub fn start_sequence(&mut self, id: i64, epoch: i16) {
        if self.next_stamp.is_some() || !self.in_flight.is_empty() {
            return;
        }
        self.next_stamp = Some(ProducerStamp { id, epoch, base_sequence: 0 });
        for at in 0..self.waiting.len() {
            let stamp = self.take_stamp(self.waiting[at].tags.len()).expect("it was just set");
            let mut bytes = BytesMut::from(mem::take(&mut self.waiting[at].bytes));
            batch::restamp(&mut bytes, stamp);
            self.waiting[at].bytes = bytes.freeze();
        }
    }

    /// For a queue with no batches. A broker that knows the id takes a new epoch only from sequence zero.
    pub fn restart_sequence(&mut self, id: i64, epoch: i16) {
        self.is_known_to_broker &= self.next_stamp.is_some_and(|stamp| stamp.id == id);
        self.next_stamp = Some(ProducerStamp { id, epoch, base_sequence: 0 });
    }

    pub fn abandon_sequence(&mut self) {
        self.next_stamp = None;
        self.is_known_to_broker = false;
    }

    pub fn confirm_sequence(&mut self) {
        self.is_known_to_broker = self.next_stamp.is_some();
    }

    pub fn may_send(&self, link: LinkId, idempotent: bool) -> bool {
        let may_start = self.retry_at.is_none() && (!idempotent || self.next_stamp.is_some());
        let may_overlap =
            self.in_flight_link == link && self.failed.is_empty() && (!idempotent || self.is_known_to_broker);
        may_start && self.in_flight.back().is_none_or(|last| may_overlap && last.retries == 0)
    }

    /// Moves the first waiting batch into flight.
    pub fn launch(&mut self, link: LinkId, request: u64) -> Option<&Batch<T>> {
        let batch = self.waiting.pop_front()?;
        self.in_flight_link = link;
        self.in_flight.push_back(Batch { request, ..batch });
        self.in_flight.back()
    }

    pub fn next_size_bytes(&self) -> Option<usize> {
        self.waiting.front().map(|batch| batch.bytes.len())
    }

    /// The batch that this request carried, unless it was taken before. Follow with [`Self::settle`].
    pub fn land(&mut self, request: u64) -> Option<Batch<T>> {
        self.in_flight.pop_front_if(|batch| batch.request == request)
    }

    pub fn has_earlier_failure(&self) -> bool {
        !self.failed.is_empty()
    }

    pub fn resend(&mut self, batch: Batch<T>) {
        self.failed.push(batch);
    }

    /// Once nothing is in flight, puts failed batches back in front.
    pub fn settle(&mut self) {
        while self.in_flight.is_empty()
            && let Some(batch) = self.failed.pop()
        {
            self.waiting.push_front(batch);
        }
    }

    /// Takes the oldest unsent batch.
    pub fn give_up(&mut self) -> Option<Batch<T>> {
        if self.waiting.is_empty() {
            self.close_open();
        }
        self.waiting.pop_front()
    }
}

impl<T: Copy> Batch<T> {
    /// Two batches with the same records and sequence numbers.
    pub fn halve(&self, config: &ProducerConfig) -> Result<[Self; 2], ClientError> {
        let unreadable =
            |cause: batch::BatchError| ClientError::Corrupt(format!("cannot split a batch: {cause}"));
        let mut records = Records::new(&self.bytes).map_err(unreadable)?;
        let BatchHeader { producer_id, producer_epoch, base_sequence, .. } = *records.header();
        let is_transactional = records.header().has(BatchHeader::TRANSACTIONAL);
        let mut half = |tags: &[T], skipped: usize, charged_bytes| {
            let mut builder = BatchBuilder::new(config.compression).with_levels(config.compression_levels);
            if is_transactional {
                builder = builder.transactional();
            }
            for _ in tags {
                if let Some(record) = records.next_record().map_err(unreadable)? {
                    builder.push(
                        record.timestamp,
                        record.key,
                        record.value,
                        &record.headers.collect::<Vec<_>>(),
                    );
                }
            }
            let base_sequence = base_sequence.wrapping_add(skipped as i32) & i32::MAX;
            let stamp = ProducerStamp { id: producer_id, epoch: producer_epoch, base_sequence };
            let bytes = builder.finish(config.idempotent.then_some(stamp)).freeze();
            Ok::<_, ClientError>(Self { bytes, tags: tags.to_vec(), charged_bytes, ..*self })
        };
        let (first, second) = self.tags.split_at(self.tags.len() / 2);
        Ok([half(first, 0, 0)?, half(second, first.len(), self.charged_bytes)?])
    }
}
