//! What the producer makes of metadata and of the brokers' answers.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, InitProducerIdRequest};
use millrace_wire::produce::{self, PartitionResponse};
use millrace_wire::{ErrorCode, TopicRef, frame};

use super::Producer;
use super::dispatch::{Asked, Identity};
use super::queue::{Batch, Queue};
use crate::network::{Event, LinkId, Reply};
use crate::protocol::decode_response;
use crate::{ClientError, Topic};

impl<T: Copy> Producer<T> {
    pub(super) fn on_event(&mut self, event: Event<Asked>, now: Instant) -> Result<(), ClientError> {
        match event {
            Event::Topic(name, topic) => self.on_topic(name, topic, now),
            Event::Reply(link, Reply { tag: Asked::Identity, version, frame }) => {
                return self.on_identity(link, version, frame, now);
            }
            Event::Reply(link, Reply { tag: Asked::Produce { request, queues }, version, frame }) => {
                let rest = match frame {
                    Ok(_) if self.config.acks == 0 => Ok(-1),
                    Ok(frame) => Err(self.on_response(link, request, version, frame, now).err()),
                    Err(error) => Err(Some(error)),
                };
                for queue in queues {
                    if let Some(batch) = self.queues[queue].land(request) {
                        let left_out =
                            || ClientError::broker(ErrorCode::NetworkException, self.describe(queue));
                        let outcome = rest.clone().map_err(|error| error.unwrap_or_else(left_out));
                        self.on_outcome(queue, batch, outcome, now);
                    }
                }
            }
        }
        Ok(())
    }

    fn on_topic(&mut self, name: Arc<str>, topic: Result<Topic, ClientError>, now: Instant) {
        let index = self.topic_of[&TopicRef::Name(name)];
        let state = &mut self.topics[index];
        let topic = match topic {
            Ok(topic) => topic,
            Err(error) if error.code().is_some_and(|code| code.is_retriable()) => {
                state.queues.iter().for_each(|&queue| self.queues[queue].leader = None);
                self.network.trouble = Some(error);
                return;
            }
            Err(error) => {
                state.refusal = Some(error.clone());
                for queue in state.queues.clone() {
                    while let Some(batch) = self.queues[queue].give_up() {
                        self.finish(queue, batch, Err(error.clone()), now);
                    }
                }
                return;
            }
        };
        (state.id, state.refusal) = (topic.id, None);
        self.topic_of.insert(TopicRef::Id(topic.id), index);
        for partition in state.queues.len()..topic.partitions.len() {
            state.queues.push(self.queues.len());
            self.queues.push(Queue::new(index, partition as i32));
        }
        for &queue in &state.queues {
            let queue = &mut self.queues[queue];
            let leader = self.network.link_of(topic.partition(queue.partition).and_then(|it| it.leader));
            // A new leader need not wait out the backoff that the old one caused.
            if std::mem::replace(&mut queue.leader, leader) != leader {
                queue.retry_at = None;
            }
            if leader.is_none() {
                let context = format!("partition {} of {:?}", queue.partition, topic.name);
                self.network.trouble = Some(ClientError::broker(ErrorCode::LeaderNotAvailable, context));
            }
        }
        if state.sticky_bytes == 0 && !state.queues.is_empty() {
            self.move_sticky(index);
        }
    }

    fn on_identity(
        &mut self,
        link: LinkId,
        version: i16,
        frame: Result<Bytes, ClientError>,
        now: Instant,
    ) -> Result<(), ClientError> {
        self.identity = Identity::Wanted(now + self.config.network.retry_backoff);
        let answer = frame.and_then(|frame| {
            let address = &self.network.link(link).address;
            let response = decode_response::<InitProducerIdRequest>(frame, version, address)?;
            self.network.throttle(link, response.throttle_time_ms);
            ClientError::check(response.error_code, || "asking for a producer id".to_owned())?;
            Ok(Identity::Known { id: response.producer_id.0, epoch: response.producer_epoch })
        });
        match answer {
            Ok(identity) => self.identity = identity,
            Err(error) if error.is_retriable() => self.network.trouble = Some(error),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn on_response(
        &mut self,
        link: LinkId,
        request: u64,
        version: i16,
        mut body: Bytes,
        now: Instant,
    ) -> Result<(), ClientError> {
        let response = frame::split_response_head(&mut body, ApiKey::Produce, version)
            .and_then(|_| produce::decode_response(&body, version))
            .map_err(|cause| ClientError::protocol(&self.network.link(link).address, cause))?;
        self.network.throttle(link, response.throttle_time_ms);
        for topic in response.topics {
            let Some(&index) = self.topic_of.get(&topic.topic) else { continue };
            for answer in topic.partitions {
                if let Some(&queue) = self.topics[index].queues.get(answer.index as usize)
                    && let Some(batch) = self.queues[queue].land(request)
                {
                    self.on_outcome(queue, batch, self.outcome_of(queue, answer), now);
                }
            }
        }
        Ok(())
    }

    fn outcome_of(&self, queue: usize, answer: PartitionResponse) -> Result<i64, ClientError> {
        match answer.error {
            None => Ok(answer.base_offset),
            // The batch is in the log, but the broker has forgotten where.
            Some(ErrorCode::DuplicateSequenceNumber) => Ok(-1),
            Some(code) => {
                let reason = answer
                    .record_errors
                    .into_iter()
                    .map(|(_, reason)| reason)
                    .chain(answer.error_message)
                    .next();
                let reason = reason.map_or(String::new(), |reason| format!(" (the broker says {reason:?})"));
                Err(ClientError::broker(code, self.describe(queue) + &reason))
            }
        }
    }

    #[inline]
    fn on_outcome(&mut self, queue: usize, batch: Batch<T>, outcome: Result<i64, ClientError>, now: Instant) {
        match outcome {
            Ok(offset) => {
                self.queues[queue].confirm_sequence();
                self.finish(queue, batch, Ok(offset), now);
            }
            Err(error) => self.on_failure(queue, batch, error, now),
        }
        self.queues[queue].settle();
        if self.queues[queue].backlog() > 0 {
            self.list(queue);
        }
    }

    #[cold]
    fn on_failure(&mut self, index: usize, mut batch: Batch<T>, error: ClientError, now: Instant) {
        let queue = &mut self.queues[index];
        match error.code() {
            Some(ErrorCode::OutOfOrderSequenceNumber | ErrorCode::UnknownProducerId)
                // Only its coordinator can give a transactional producer a new epoch.
                if self.config.idempotent && (self.transaction.is_none() || queue.has_earlier_failure()) =>
            {
                // With nothing earlier left to send, the gap is for good. The batch is not in the log, as it
                // was no duplicate, so it is safe to number it and all later ones afresh.
                if !queue.has_earlier_failure() {
                    queue.abandon_sequence();
                    queue.retry_at = Some(now + self.config.network.retry_backoff);
                    self.identity = match self.identity {
                        Identity::Known { id, epoch } if epoch < i16::MAX => {
                            Identity::Known { id, epoch: epoch + 1 }
                        }
                        Identity::Known { .. } => Identity::Wanted(now),
                        unknown => unknown,
                    };
                    self.network.trouble = Some(error);
                }
                queue.resend(batch);
            }
            Some(ErrorCode::MessageTooLarge) if batch.tags.len() > 1 => match batch.halve(&self.config) {
                Ok(halves) => halves.into_iter().for_each(|half| queue.resend(half)),
                Err(error) => return self.finish(index, batch, Err(error), now),
            },
            code if (error.is_retriable() || code == Some(ErrorCode::ConcurrentTransactions)) && batch.retries < self.config.retries => {
                batch.retries += 1;
                queue.resend(batch);
                queue.retry_at = Some(now + self.config.network.retry_backoff);
                self.network.refresh_metadata();
                self.network.trouble = Some(error);
            }
            _ => {
                if error.is_retriable() {
                    self.network.refresh_metadata();
                }
                return self.finish(index, batch, Err(error), now);
            }
        }
        self.metrics.retried_batches += 1;
    }
}
