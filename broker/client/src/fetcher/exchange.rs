//! The fetcher's requests, and what their responses do to its partitions.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{ApiKey, FetchRequest, ListOffsetsRequest, ListOffsetsResponse};
use millrace_wire::{ErrorCode, TopicId, TopicRef, fetch, frame};

use super::chunk::Chunk;
use super::session::Session;
use super::{Fetcher, Start, State};
use crate::cluster::{LIST_OFFSETS_VERSIONS, list_offsets_request};
use crate::network::{Event, LinkId, Pending, Reply, Tag};
use crate::protocol::decode_response;
use crate::{ClientError, Topic, topic_name};

/// Version 10 is the first that may return zstd batches.
const VERSIONS_BY_NAME: RangeInclusive<i16> = 10..=12;
const VERSIONS: RangeInclusive<i16> = 10..=18;

pub enum Asked {
    Fetch,
    /// Slots, in order, with the timestamp asked for each.
    Offsets(Vec<(usize, i64)>),
}

impl Fetcher {
    /// Gives each idle broker its next request.
    pub(super) fn ask(&mut self, may_fetch: bool) -> Result<(), ClientError> {
        self.sessions.resize_with(self.network.link_count(), Session::default);
        let mut by_link = vec![(Vec::new(), Vec::new()); self.sessions.len()];
        for (index, slot) in self.slots.iter().enumerate() {
            match (slot.state, slot.leader) {
                (State::Unassigned, _) => {}
                (State::Locating(None), _) => {
                    let name = slot.name();
                    let message = format!("{name} has no committed offset, and auto.offset.reset is none");
                    return Err(ClientError::Config(message));
                }
                (_, None) => self.network.refresh_metadata(),
                (_, Some(link)) if self.network.link(link).in_flight() > 0 => {}
                (State::Locating(Some(timestamp)), Some(link)) => by_link[link].0.push((index, timestamp)),
                (State::Reading, Some(link)) if may_fetch => by_link[link].1.push(index),
                (State::Reading, Some(_)) => {}
            }
        }
        let now = Instant::now();
        for (link, (locating, mut reading)) in by_link.into_iter().enumerate() {
            if (locating.is_empty() && reading.is_empty()) || !self.network.ensure_ready(link, now)? {
                continue;
            }
            // Offsets go first, because a long poll would hold them up.
            if locating.is_empty() {
                self.ask_for_records(link, &mut reading)?;
            } else {
                self.ask_for_offsets(link, locating)?;
            }
        }
        Ok(())
    }

    fn ask_for_records(&mut self, id: LinkId, reading: &mut [usize]) -> Result<(), ClientError> {
        let has_ids = reading.iter().all(|&index| self.slots[index].topic_id != TopicId::ZERO);
        let link = self.network.link(id);
        let version = link.version_for::<FetchRequest>(if has_ids { VERSIONS } else { VERSIONS_BY_NAME })?;
        let request = self.sessions[id].request(reading, &self.slots, &self.config, version);
        let frame = fetch::encode_request(&link.next_head(ApiKey::Fetch, version), &request);
        let now = Instant::now();
        let deadline = now + self.config.network.request_timeout + self.config.max_wait;
        link.send_pieces(
            [frame],
            Pending { tag: Tag::Own(Asked::Fetch), version, deadline, expects_response: true },
            now,
        );
        Ok(())
    }

    fn ask_for_offsets(&mut self, id: LinkId, locating: Vec<(usize, i64)>) -> Result<(), ClientError> {
        let mut topics: Vec<ListOffsetsTopic> = Vec::new();
        for &(index, timestamp) in &locating {
            let slot = &self.slots[index];
            let at =
                topics.iter().position(|topic| topic.name.as_str() == &*slot.topic).unwrap_or_else(|| {
                    topics.push(ListOffsetsTopic::default().with_name(topic_name(&slot.topic)));
                    topics.len() - 1
                });
            let partition = ListOffsetsPartition::default()
                .with_partition_index(slot.partition)
                .with_current_leader_epoch(slot.leader_epoch)
                .with_timestamp(timestamp);
            topics[at].partitions.push(partition);
        }
        let link = self.network.link(id);
        let version = link.version_for::<ListOffsetsRequest>(LIST_OFFSETS_VERSIONS)?;
        let request = list_offsets_request(topics, self.config.read_committed);
        link.send(&request, version, Tag::Own(Asked::Offsets(locating)), self.config.network.request_timeout)
    }

    /// One turn of the network. All events are applied, even if one of them is an error.
    pub(super) fn receive(&mut self, until: Instant) -> Result<(), ClientError> {
        let mut events = self.network.turn(until)?;
        let mut outcome = Ok(());
        for event in events.drain(..) {
            outcome = outcome.and(match event {
                Event::Topic(name, topic) => self.on_topic(&name, topic),
                Event::Reply(link, reply) => self.on_reply(link, reply),
            });
        }
        self.network.recycle(events);
        outcome
    }

    fn on_topic(&mut self, name: &Arc<str>, topic: Result<Topic, ClientError>) -> Result<(), ClientError> {
        for (&partition, &index) in &self.slot_of[name] {
            let slot = &mut self.slots[index];
            let known = topic.as_ref().ok().and_then(|topic| Some((topic.id, topic.partition(partition)?)));
            slot.leader = known.and_then(|(_, partition)| self.network.link_of(partition.leader));
            if let Some((id, partition)) = known {
                slot.leader_epoch = partition.leader_epoch;
                let old_id = std::mem::replace(&mut slot.topic_id, id);
                if old_id != id && old_id != TopicId::ZERO {
                    self.topic_names.remove(&old_id);
                    self.sessions.iter_mut().for_each(Session::restart);
                }
            }
            if slot.leader.is_none() && slot.state != State::Unassigned {
                let code = if known.is_some() {
                    ErrorCode::LeaderNotAvailable
                } else {
                    ErrorCode::UnknownTopicOrPartition
                };
                self.network.trouble = Some(ClientError::broker(code, slot.name()));
            }
        }
        match topic {
            Ok(topic) => drop(self.topic_names.insert(topic.id, name.clone())),
            Err(error) if error.code().is_some_and(|code| code.is_retriable()) => {
                self.network.trouble = Some(error)
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn on_reply(&mut self, link: LinkId, reply: Reply<Asked>) -> Result<(), ClientError> {
        let address = &self.network.link(link).address;
        match (reply.tag, reply.frame) {
            (Asked::Fetch, Ok(mut body)) => {
                let response = frame::split_response_head(&mut body, ApiKey::Fetch, reply.version)
                    .and_then(|_| fetch::decode_response(body, reply.version))
                    .map_err(|cause| ClientError::protocol(address, cause))?;
                self.network.throttle(link, response.throttle_time_ms);
                self.on_records(link, response)
            }
            (Asked::Offsets(asked), Ok(frame)) => {
                let response = decode_response::<ListOffsetsRequest>(frame, reply.version, address)?;
                self.network.throttle(link, response.throttle_time_ms);
                self.on_offsets(&asked, &response)
            }
            (_, Err(_)) => {
                self.sessions[link].restart();
                Ok(())
            }
        }
    }

    fn on_offsets(
        &mut self,
        asked: &[(usize, i64)],
        response: &ListOffsetsResponse,
    ) -> Result<(), ClientError> {
        for topic in &response.topics {
            for answer in &topic.partitions {
                let Some(index) = self.assigned(&topic.name, answer.partition_index) else { continue };
                let Ok(at) = asked.binary_search_by_key(&index, |(slot, _)| *slot) else { continue };
                if self.slots[index].state != State::Locating(Some(asked[at].1)) {
                    continue;
                }
                match ErrorCode::try_from_code(answer.error_code) {
                    None => self.start_at(index, Start::Offset(answer.offset)),
                    Some(code) => self.on_partition_error(index, code)?,
                }
            }
        }
        Ok(())
    }

    fn on_records(&mut self, link: LinkId, response: fetch::Response) -> Result<(), ClientError> {
        if let Some(code) = response.error {
            self.sessions[link].restart();
            self.network.refresh_metadata();
            return if code.is_retriable() { Ok(()) } else { Err(ClientError::broker(code, "fetching")) };
        }
        self.sessions[link].answered(response.session_id);
        if self.slots.iter().all(|slot| slot.leader.is_some() || slot.state == State::Unassigned) {
            self.network.trouble = None;
        }
        let mut outcome = Ok(());
        for topic in response.topics {
            let name = match topic.topic {
                TopicRef::Id(id) => self.topic_names.get(&id).cloned(),
                TopicRef::Name(name) => Some(name),
            };
            let Some(name) = name else { continue };
            for (answer, records) in topic.partitions {
                // The caller may have moved or dropped the partition since it was asked for.
                if let Some(index) = self.assigned(&name, answer.index)
                    && self.slots[index].state == State::Reading
                    && self.sessions[link].asked_offset(index) == Some(self.slots[index].fetch_offset)
                {
                    outcome = outcome.and(self.on_partition(index, answer, records));
                }
            }
        }
        outcome
    }

    fn on_partition(
        &mut self,
        index: usize,
        answer: fetch::PartitionResponse,
        records: Bytes,
    ) -> Result<(), ClientError> {
        if let Some(code) = answer.error {
            return self.on_partition_error(index, code);
        }
        let slot = &mut self.slots[index];
        slot.high_watermark = Some(answer.high_watermark);
        let aborted = answer.aborted.filter(|_| self.config.read_committed).unwrap_or_default();
        let chunk = Chunk::new(index, records, &aborted);
        if let Some(chunk) = chunk.map_err(|cause| slot.corrupt(cause))? {
            slot.fetch_offset = slot.fetch_offset.max(chunk.next_offset);
            self.buffered.push_back(chunk);
        }
        Ok(())
    }

    fn on_partition_error(&mut self, index: usize, code: ErrorCode) -> Result<(), ClientError> {
        let slot = &mut self.slots[index];
        let error =
            ClientError::broker(code, format!("reading {} at offset {}", slot.name(), slot.fetch_offset));
        match code {
            ErrorCode::OffsetOutOfRange if self.config.auto_offset_reset.is_some() => {
                self.start_at(index, Start::Reset);
            }
            // Metadata names the leader again, after its backoff.
            _ if code.is_retriable() && code != ErrorCode::CorruptMessage => {
                slot.leader = None;
                self.network.trouble = Some(error);
            }
            _ => return Err(error),
        }
        Ok(())
    }
}
