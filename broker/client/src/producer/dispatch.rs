//! Decides which batches leave now, and packs them into requests.

use std::mem;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use kafka_protocol::messages::{ApiKey, InitProducerIdRequest, ProduceRequest};
use millrace_wire::produce::{self, Outgoing, OutgoingTopic};
use millrace_wire::{TopicId, TopicRef};

use super::Producer;
use crate::ClientError;
use crate::network::{ANY_BROKER, LinkId, Pending, Tag};

const VERSIONS_BY_NAME: RangeInclusive<i16> = 3..=12;
const VERSIONS: RangeInclusive<i16> = 3..=13;
/// A request gets this long even if a batch in it is about to expire, or overload would cut every connection.
const SHORTEST_REQUEST_TIMEOUT: Duration = Duration::from_secs(1);

pub enum Asked {
    Identity,
    Produce { request: u64, queues: Vec<usize> },
}

/// The producer id, and the epoch with which the next sequence starts.
#[derive(Clone, Copy)]
pub enum Identity {
    Wanted(Instant),
    Asked,
    Known { id: i64, epoch: i16 },
}

impl<T: Copy> Producer<T> {
    pub(super) fn turn(&mut self, until: Instant) -> Result<(), ClientError> {
        let finished_before = self.finished.len();
        let now = Instant::now();
        let until = self.dispatch(now, until)?;
        let mut events =
            self.network.turn(if self.finished.len() > finished_before { now } else { until })?;
        if events.is_empty() {
            self.network.recycle(events);
            return Ok(());
        }
        let now = Instant::now();
        let mut outcome = Ok(());
        for event in events.drain(..) {
            outcome = outcome.and(self.on_event(event, now));
        }
        self.network.recycle(events);
        // Answers have made room, which should not stay empty while the caller works.
        self.dispatch(now, now)?;
        self.network.flush().and(outcome)
    }

    /// Queues every request that may go now. Returns `until`, or an earlier time at which more will be due.
    fn dispatch(&mut self, now: Instant, mut until: Instant) -> Result<Instant, ClientError> {
        if let (true, Identity::Wanted(at)) = (self.config.idempotent, self.identity) {
            if now < at {
                until = until.min(at);
            } else {
                self.ask_for_identity(now)?;
            }
        }
        self.enlist_partitions()?;
        self.candidates.resize_with(self.network.link_count(), Vec::new);
        let mut listed = mem::take(&mut self.listed);
        listed.retain(|&queue| {
            let next_look = self.review(queue, now);
            until = next_look.map_or(until, |at| at.min(until));
            self.queues[queue].is_listed = next_look.is_some();
            next_look.is_some()
        });
        self.listed = listed;
        let mut outcome = Ok(until);
        for link in 0..self.candidates.len() {
            let mut candidates = mem::take(&mut self.candidates[link]);
            outcome = self.fill_link(link, &mut candidates, now).and(outcome);
            candidates.clear();
            self.candidates[link] = candidates;
        }
        outcome
    }

    fn ask_for_identity(&mut self, now: Instant) -> Result<(), ClientError> {
        if self.network.ensure_ready(ANY_BROKER, now)? {
            let request = InitProducerIdRequest::default()
                .with_transactional_id(None)
                .with_transaction_timeout_ms(i32::MAX);
            let link = self.network.link(ANY_BROKER);
            let version = link.version_for::<InitProducerIdRequest>(0..=4)?;
            link.send(&request, version, Tag::Own(Asked::Identity), self.config.network.request_timeout)?;
            self.identity = Identity::Asked;
        }
        Ok(())
    }

    /// Expires old batches, and makes the queue a candidate if it could send. Returns when to look at it
    /// again, or `None` if it has nothing unsent.
    fn review(&mut self, index: usize, now: Instant) -> Option<Instant> {
        let mut oldest = self.queues[index].oldest_unsent()?;
        while now >= oldest + self.config.delivery_timeout {
            let batch = self.queues[index].give_up()?;
            let error = self.network.timed_out(self.describe(index), self.config.delivery_timeout);
            self.finish(index, batch, Err(error), now);
            oldest = self.queues[index].oldest_unsent()?;
        }
        let queue = &mut self.queues[index];
        queue.retry_at.take_if(|at| *at <= now);
        if let Identity::Known { id, epoch } = self.identity {
            queue.start_sequence(id, epoch);
        }
        match queue.leader {
            Some(link) if queue.may_send(link, self.config.idempotent) => self.candidates[link].push(index),
            Some(_) => {}
            None => self.network.refresh_metadata(),
        }
        let linger_ends =
            queue.open.as_ref().map(|open| open.created_at + self.config.linger).filter(|at| *at > now);
        Some(
            queue
                .retry_at
                .into_iter()
                .chain(linger_ends)
                .fold(oldest + self.config.delivery_timeout, Instant::min),
        )
    }

    fn is_due(&self, queue: usize, now: Instant) -> bool {
        let queue = &self.queues[queue];
        let has_lingered = |created_at| self.hurry || now >= created_at + self.config.linger;
        queue.backlog() > 0 || queue.open.as_ref().is_some_and(|open| has_lingered(open.created_at))
    }

    /// As in Java, one due batch takes a batch of every other partition on that broker along.
    fn fill_link(
        &mut self,
        link: LinkId,
        candidates: &mut Vec<usize>,
        now: Instant,
    ) -> Result<(), ClientError> {
        if candidates.is_empty() || !self.network.ensure_ready(link, now)? {
            return Ok(());
        }
        while self.network.link(link).in_flight() < self.config.max_in_flight
            && candidates.iter().any(|&queue| self.is_due(queue, now))
        {
            // `max.request.size` may leave some out, so it must not always be the same ones.
            let first = fastrand::usize(..candidates.len());
            candidates.rotate_left(first);
            self.send_request(link, candidates, now)?;
            candidates.retain(|&queue| {
                let queue = &self.queues[queue];
                queue.oldest_unsent().is_some() && queue.may_send(link, self.config.idempotent)
            });
        }
        Ok(())
    }

    fn send_request(&mut self, link: LinkId, candidates: &[usize], now: Instant) -> Result<(), ClientError> {
        let has_ids =
            candidates.iter().all(|&queue| self.topics[self.queues[queue].topic].id != TopicId::ZERO);
        let versions = if has_ids { VERSIONS } else { VERSIONS_BY_NAME };
        let highest = self.transaction.as_ref().map_or(i16::MAX, |it| it.max_produce_version());
        let versions = *versions.start()..=highest.min(*versions.end());
        let version = self.network.link(link).version_for::<ProduceRequest>(versions)?;
        let request = self.metrics.requests;
        let mut queues = Vec::with_capacity(candidates.len());
        let mut topics: Vec<(usize, Vec<_>)> = Vec::new();
        let (mut size_bytes, mut oldest) = (0, now);
        for &index in candidates {
            if self.queues[index].backlog() == 0 {
                self.close_batch(index);
            }
            let queue = &mut self.queues[index];
            if size_bytes > 0
                && size_bytes + queue.next_size_bytes().unwrap_or(0) > self.config.max_request_bytes
            {
                break;
            }
            let (topic, partition) = (queue.topic, queue.partition);
            let Some(batch) = queue.launch(link, request) else { continue };
            size_bytes += batch.bytes.len();
            oldest = oldest.min(batch.created_at);
            let at = topics.iter().position(|(known, _)| *known == topic).unwrap_or_else(|| {
                topics.push((topic, Vec::with_capacity(candidates.len())));
                topics.len() - 1
            });
            topics[at].1.push((partition, batch.bytes.clone()));
            queues.push(index);
        }
        self.metrics.requests += 1;
        self.metrics.batches += queues.len() as u64;
        self.metrics.batch_bytes += size_bytes as u64;

        let outgoing = |(topic, batches): (usize, _)| {
            let state = &self.topics[topic];
            let by_name = VERSIONS_BY_NAME.contains(&version);
            let topic = if by_name { TopicRef::Name(state.name.clone()) } else { TopicRef::Id(state.id) };
            OutgoingTopic { topic, batches }
        };
        let topics: Vec<_> = topics.into_iter().map(outgoing).collect();
        let (acks, timeout) = (self.config.acks, self.config.network.request_timeout);
        let body = Outgoing {
            transactional_id: self.transaction.as_ref().map(|transaction| transaction.id()),
            acks,
            timeout_ms: timeout.as_millis() as i32,
            topics: &topics,
        };
        let expires_at = (oldest + self.config.delivery_timeout).max(now + SHORTEST_REQUEST_TIMEOUT);
        let pending = Pending {
            tag: Tag::Own(Asked::Produce { request, queues }),
            version,
            deadline: expires_at.min(now + timeout),
            expects_response: acks != 0,
        };
        let link = self.network.link(link);
        link.send_pieces(
            produce::encode_request(&link.next_head(ApiKey::Produce, version), &body),
            pending,
            now,
        );
        Ok(())
    }
}
