//! A producer that batches, partitions and retries as Java's does, on its caller's thread.
//!
//! [`Producer::send`] writes a record straight into its batch's buffer. [`Producer::poll`] moves batches
//! over the network, and [`Producer::deliveries`] tells how they fared.

mod config;
mod dispatch;
mod pool;
mod queue;
mod replies;
mod transaction;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use foldhash::HashMap;
use millrace_wire::batch::{BatchBuilder, Compression, HEADER_BYTES, partition_for_key};
use millrace_wire::{ErrorCode, TopicId, TopicRef};

pub use self::config::ProducerConfig;
use self::dispatch::{Asked, Identity};
use self::pool::Pool;
use self::queue::{Batch, Open, Queue};
use self::transaction::Transaction;
pub use self::transaction::TransactionConfig;
use crate::ClientError;
use crate::network::{Network, deadline_after};

/// Bounds how far an open batch may outgrow the memory charged for it.
const BEST_COMPRESSION_RATIO: f64 = 1.0 / 16.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicHandle(usize);

pub struct Message<'a> {
    pub topic: TopicHandle,
    /// `None` picks by key, and without a key fills one partition's batch after another.
    pub partition: Option<i32>,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [(&'a [u8], Option<&'a [u8]>)],
}

/// The fate of one batch.
pub struct Delivery<'a, T = u64> {
    pub topic: TopicHandle,
    pub partition: i32,
    /// As given to [`Producer::send`], in order.
    pub tags: &'a [T],
    /// The first record's offset, or -1 if the broker did not say.
    pub outcome: Result<i64, &'a ClientError>,
    pub at: Instant,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ProducerMetrics {
    pub requests: u64,
    /// Batches and their bytes count each time that they are sent.
    pub batches: u64,
    pub batch_bytes: u64,
    pub retried_batches: u64,
    /// Time spent asleep, in any call.
    pub waited: Duration,
    /// The sum of the times for which brokers asked it to send nothing.
    pub throttled: Duration,
}

struct TopicState {
    name: Arc<str>,
    id: TopicId,
    /// Indexes into `Producer::queues`, by partition.
    queues: Vec<usize>,
    /// Why the topic cannot be used at all.
    refusal: Option<ClientError>,
    /// Where records without a key go, and how much went there.
    sticky_queue: usize,
    sticky_bytes: usize,
    compression_ratio: f64,
}

struct Finished<T> {
    queue: usize,
    batch: Batch<T>,
    outcome: Result<i64, Box<ClientError>>,
    at: Instant,
}

/// `T` is what the caller wants back with each record's delivery.
pub struct Producer<T = u64> {
    config: ProducerConfig,
    network: Network<Asked>,
    topics: Vec<TopicState>,
    topic_of: HashMap<TopicRef, usize>,
    queues: Vec<Queue<T>>,
    /// The queues with unsent records, so that a turn does not cost by the number of partitions.
    listed: Vec<usize>,
    /// Scratch space of `dispatch`: by link, the queues that could send.
    candidates: Vec<Vec<usize>>,
    pool: Pool<T>,
    identity: Identity,
    transaction: Option<Box<Transaction>>,
    finished: Vec<Finished<T>>,
    pending_records: usize,
    /// Set while the caller is blocked, when lingering would gain nothing.
    hurry: bool,
    /// Stays empty, to measure a record that would start a batch.
    empty_batch: BatchBuilder,
    metrics: ProducerMetrics,
}

/// The wall clock, as a record's timestamp.
pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
}

impl<T: Copy> Producer<T> {
    pub fn new(config: ProducerConfig) -> Result<Self, ClientError> {
        Ok(Self {
            network: Network::new(config.network.clone(), true, Duration::ZERO)?,
            topics: Vec::new(),
            topic_of: HashMap::default(),
            queues: Vec::new(),
            listed: Vec::new(),
            candidates: Vec::new(),
            pool: Pool::new(config.buffer_bytes),
            identity: Identity::Wanted(Instant::now()),
            transaction: None,
            finished: Vec::new(),
            pending_records: 0,
            hurry: false,
            empty_batch: BatchBuilder::new(Compression::None),
            metrics: ProducerMetrics::default(),
            config,
        })
    }

    /// Waits up to `max.block.ms` until records can be sent to the topic, which the broker may create.
    pub fn topic(&mut self, name: &str) -> Result<TopicHandle, ClientError> {
        let index = *self.topic_of.entry(TopicRef::Name(name.into())).or_insert(self.topics.len());
        if index == self.topics.len() {
            self.network.watch(name.into());
            self.topics.push(TopicState {
                name: name.into(),
                id: TopicId::ZERO,
                queues: Vec::new(),
                refusal: None,
                sticky_queue: 0,
                sticky_bytes: 0,
                compression_ratio: 1.0,
            });
        }
        let deadline = deadline_after(self.config.max_block);
        loop {
            let topic = &self.topics[index];
            let lacks_id = self.config.idempotent && !matches!(self.identity, Identity::Known { .. });
            if let Some(refusal) = &topic.refusal {
                return Err(refusal.clone());
            } else if !topic.queues.is_empty() && !lacks_id {
                return Ok(TopicHandle(index));
            } else if Instant::now() >= deadline {
                return Err(self
                    .network
                    .timed_out(format!("waiting for topic {name:?}"), self.config.max_block));
            } else if topic.queues.is_empty() {
                self.network.refresh_metadata();
            }
            self.turn(deadline)?;
        }
    }

    pub fn partition_count(&self, topic: TopicHandle) -> i32 {
        self.topics[topic.0].queues.len() as i32
    }

    /// Queues a record and returns its partition. It does I/O only while `buffer.memory` is full, for up to
    /// `max.block.ms`. After an error, this record gets no delivery.
    #[inline]
    pub fn send(&mut self, message: &Message, tag: T) -> Result<i32, ClientError> {
        let topic = &self.topics[message.topic.0];
        let partition = match (message.partition, message.key) {
            (None, Some(key)) if !self.config.ignore_keys => {
                partition_for_key(key, topic.queues.len() as i32)
            }
            (None, _) => return self.send_sticky(message, tag),
            (Some(partition), _) => partition,
        };
        let queue = *topic.queues.get(partition as usize).ok_or_else(|| {
            let (name, count) = (&topic.name, topic.queues.len());
            ClientError::Config(format!(
                "topic {name:?} has no partition {partition}: it has {count}, from 0"
            ))
        })?;
        if self.append(queue, message, tag).is_none() {
            self.start_batch(queue, message, tag)?;
        }
        Ok(partition)
    }

    /// One round of I/O. Returns at the first event, or after `timeout`.
    pub fn poll(&mut self, timeout: Duration) -> Result<(), ClientError> {
        self.turn(deadline_after(timeout))
    }

    /// Returns when every record has its delivery, which `delivery.timeout.ms` bounds.
    pub fn flush(&mut self) -> Result<(), ClientError> {
        while self.pending_records > 0 {
            self.poll_without_linger(self.config.delivery_timeout)?;
        }
        Ok(())
    }

    /// One step of [`Self::flush`], for a caller that has other things to do meanwhile.
    pub fn poll_without_linger(&mut self, timeout: Duration) -> Result<(), ClientError> {
        self.hurry = true;
        let outcome = self.poll(timeout);
        self.hurry = false;
        outcome
    }

    /// Reports the batches that finished since the last call. They hold their memory until then.
    pub fn deliveries(&mut self, mut on_delivery: impl FnMut(Delivery<T>)) {
        for Finished { queue, batch, outcome, at } in self.finished.drain(..) {
            let Queue { topic, partition, .. } = self.queues[queue];
            let outcome = outcome.as_ref().copied().map_err(|error| &**error);
            on_delivery(Delivery { topic: TopicHandle(topic), partition, tags: &batch.tags, outcome, at });
            self.pool.keep(batch);
        }
    }

    /// Records that were sent and have neither succeeded nor failed yet.
    pub fn pending_records(&self) -> usize {
        self.pending_records
    }

    /// Lets another thread end a [`Self::poll`].
    pub fn waker(&mut self) -> Result<Arc<mio::Waker>, ClientError> {
        self.network.waker()
    }

    pub fn metrics(&self) -> ProducerMetrics {
        let for_coordinator = self.transaction.as_ref().map_or(Duration::ZERO, |it| it.waited);
        ProducerMetrics {
            waited: self.network.waited + for_coordinator,
            throttled: self.network.throttled,
            ..self.metrics
        }
    }

    #[inline]
    fn send_sticky(&mut self, message: &Message, tag: T) -> Result<i32, ClientError> {
        let topic = message.topic.0;
        let mut queue = self.topics[topic].sticky_queue;
        let added_bytes = match self.append(queue, message, tag) {
            Some(added_bytes) => added_bytes,
            None => {
                let was_full = self.close_batch(queue);
                let state = &self.topics[topic];
                let had_its_share = state.sticky_bytes + self.size_alone(message) > self.config.batch_bytes;
                if was_full || had_its_share || self.queues[queue].leader.is_none() {
                    queue = self.move_sticky(topic);
                }
                self.append(queue, message, tag).map_or_else(|| self.start_batch(queue, message, tag), Ok)?
            }
        };
        self.topics[topic].sticky_bytes += added_bytes;
        Ok(self.queues[queue].partition)
    }

    /// Picks at random among partitions with a leader. Of two picks, the shorter backlog wins.
    fn move_sticky(&mut self, topic: usize) -> usize {
        let state = &mut self.topics[topic];
        let pick = || {
            let start = fastrand::usize(..state.queues.len());
            let mut in_turn = state.queues[start..].iter().chain(&state.queues[..start]).copied();
            in_turn.find(|&queue| self.queues[queue].leader.is_some()).unwrap_or(state.queues[start])
        };
        let mut queue = pick();
        if self.config.adaptive_partitioning && self.queues[queue].backlog() > 0 {
            queue = std::cmp::min_by_key(queue, pick(), |&queue| self.queues[queue].backlog());
        }
        (state.sticky_queue, state.sticky_bytes) = (queue, 0);
        queue
    }

    fn size_alone(&self, message: &Message) -> usize {
        self.empty_batch.size_with(message.timestamp, message.key, message.value, message.headers)
    }

    /// Adds to the open batch if there is one with room, and returns by how much it grew.
    #[inline]
    fn append(&mut self, queue: usize, message: &Message, tag: T) -> Option<usize> {
        let Message { timestamp, key, value, headers, .. } = *message;
        let open = self.queues[queue].open.as_mut()?;
        let (before, after) =
            (open.builder.size_bytes(), open.builder.size_with(timestamp, key, value, headers));
        if after > open.limit_bytes {
            return None;
        }
        open.builder.push(timestamp, key, value, headers);
        open.tags.push(tag);
        self.pending_records += 1;
        Some(after - before)
    }

    /// Starts a batch with this record, and returns the record's size.
    fn start_batch(&mut self, queue: usize, message: &Message, tag: T) -> Result<usize, ClientError> {
        self.close_batch(queue);
        let size_bytes = self.size_alone(message);
        let limits = [
            ("max.request.size", self.config.max_request_bytes),
            ("buffer.memory", self.config.buffer_bytes),
        ];
        if let Some((key, limit)) = limits.into_iter().find(|(_, limit)| size_bytes > *limit) {
            let context = format!("a record of {size_bytes} bytes with its framing is over {key}={limit}");
            return Err(ClientError::broker(ErrorCode::MessageTooLarge, context));
        }
        let charged_bytes = size_bytes.max(self.config.batch_bytes);
        if !self.pool.has_room(charged_bytes) {
            self.wait_for_memory(charged_bytes)?;
        }
        let (buffer, mut tags) = self.pool.take(charged_bytes);
        let mut builder = BatchBuilder::in_buffer(self.config.compression, buffer)
            .with_levels(self.config.compression_levels);
        if self.transaction.is_some() {
            builder = builder.transactional();
        }
        builder.push(message.timestamp, message.key, message.value, message.headers);
        tags.push(tag);
        self.pending_records += 1;
        // `batch.size` counts compressed bytes.
        let limit_bytes =
            (self.config.batch_bytes as f64 / self.topics[message.topic.0].compression_ratio) as usize;
        let limit_bytes = limit_bytes.min(self.config.max_request_bytes);
        self.queues[queue].open =
            Some(Open { builder, limit_bytes, tags, created_at: Instant::now(), charged_bytes });
        self.list(queue);
        if size_bytes >= limit_bytes {
            self.close_batch(queue);
        }
        Ok(size_bytes - HEADER_BYTES)
    }

    /// Returns whether there was an open batch.
    fn close_batch(&mut self, queue: usize) -> bool {
        let queue = &mut self.queues[queue];
        let Some((raw_bytes, size_bytes)) = queue.close_open() else { return false };
        if self.config.compression != Compression::None {
            // The estimate worsens at once and improves slowly, so that few batches come out too large.
            let ratio = &mut self.topics[queue.topic].compression_ratio;
            let seen = (1.05 * size_bytes as f64 / raw_bytes as f64).clamp(BEST_COMPRESSION_RATIO, 1.0);
            *ratio = seen.max(0.9 * *ratio);
        }
        true
    }

    #[cold]
    fn wait_for_memory(&mut self, size_bytes: usize) -> Result<(), ClientError> {
        let deadline = deadline_after(self.config.max_block);
        loop {
            self.poll_without_linger(deadline - Instant::now())?;
            if self.pool.has_room(size_bytes) {
                return Ok(());
            } else if Instant::now() >= deadline {
                return Err(self
                    .network
                    .timed_out("waiting for room in buffer.memory".into(), self.config.max_block));
            }
        }
    }

    fn list(&mut self, queue: usize) {
        if !std::mem::replace(&mut self.queues[queue].is_listed, true) {
            self.listed.push(queue);
        }
    }

    fn finish(&mut self, queue: usize, batch: Batch<T>, outcome: Result<i64, ClientError>, at: Instant) {
        self.pending_records -= batch.tags.len();
        self.pool.release(batch.charged_bytes);
        if let (Err(error), Some(transaction)) = (&outcome, &mut self.transaction) {
            transaction.failure.get_or_insert_with(|| error.clone());
        }
        self.finished.push(Finished { queue, batch, outcome: outcome.map_err(Box::new), at });
    }

    fn describe(&self, queue: usize) -> String {
        let Queue { topic, partition, .. } = self.queues[queue];
        format!("producing to partition {partition} of {:?}", self.topics[topic].name)
    }
}
