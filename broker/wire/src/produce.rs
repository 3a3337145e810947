//! Produce v3 to v13, for the broker and for the client. Batches are never copied.

use bytes::{Buf, Bytes, BytesMut};

use crate::fields::{Reader, Writer, topic_size_hint};
use crate::frame::{RequestHead, start_request};
use crate::{ErrorCode, TopicRef, WireError};

const FIRST_FLEXIBLE_VERSION: i16 = 9;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub transactional_id: Option<String>,
    pub acks: i16,
    pub timeout_ms: i32,
    pub topics: Vec<Topic>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub topic: TopicRef,
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub index: i32,
    /// Split from the request's frame.
    pub records: Option<BytesMut>,
}

/// A request as a client holds it: the batches are shared, so that it can send them again.
#[derive(Clone, Copy, Debug)]
pub struct Outgoing<'a> {
    pub transactional_id: Option<&'a str>,
    pub acks: i16,
    pub timeout_ms: i32,
    pub topics: &'a [OutgoingTopic],
}

#[derive(Clone, Debug)]
pub struct OutgoingTopic {
    pub topic: TopicRef,
    /// Each with its partition's index.
    pub batches: Vec<(i32, Bytes)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Response {
    pub topics: Vec<TopicResponse>,
    pub throttle_time_ms: i32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicResponse {
    pub topic: TopicRef,
    pub partitions: Vec<PartitionResponse>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionResponse {
    pub index: i32,
    pub error: Option<ErrorCode>,
    pub base_offset: i64,
    pub log_append_time_ms: i64,
    pub log_start_offset: i64,
    /// Each with the record's position in its batch.
    pub record_errors: Vec<(i32, String)>,
    pub error_message: Option<String>,
}

impl PartitionResponse {
    pub fn failed(index: i32, error: ErrorCode) -> Self {
        Self {
            index,
            error: Some(error),
            base_offset: -1,
            log_append_time_ms: -1,
            log_start_offset: -1,
            record_errors: Vec::new(),
            error_message: None,
        }
    }
}

pub fn decode_request(mut body: BytesMut, version: i16) -> Result<Request, WireError> {
    // The body can't be split while it is being read, so each batch's place is noted first, as the
    // bytes that follow it and its size. Most requests have one batch, which needs no list.
    let mut first_place = None;
    let mut later_places = Vec::new();
    let mut reader = Reader::request(&body, version >= FIRST_FLEXIBLE_VERSION);
    let transactional_id = reader.string()?.map(str::to_owned);
    let (acks, timeout_ms) = (reader.i16()?, reader.i32()?);
    let mut topics = reader.array(|reader| {
        let topic = reader.topic(version)?;
        let partitions = reader.array(|reader| {
            let index = reader.i32()?;
            let records = reader.bytes()?.map(|records| {
                let place = (reader.remaining(), records.len());
                match first_place {
                    None => first_place = Some(place),
                    Some(_) => later_places.push(place),
                }
                BytesMut::new()
            });
            reader.skip_tags()?;
            Ok(Partition { index, records })
        })?;
        reader.skip_tags()?;
        Ok(Topic { topic, partitions })
    })?;
    reader.skip_tags()?;

    let slots = topics.iter_mut().flat_map(|topic| &mut topic.partitions).filter_map(|p| p.records.as_mut());
    for (slot, (bytes_after, size)) in slots.zip(first_place.into_iter().chain(later_places)) {
        body.advance(body.len() - bytes_after - size);
        *slot = body.split_to(size);
    }
    Ok(Request { transactional_id, acks, timeout_ms, topics })
}

/// The frame in parts, for a vectored write: framing and batches in turn.
pub fn encode_request(head: &RequestHead, request: &Outgoing<'_>) -> Vec<Bytes> {
    let batches = || request.topics.iter().flat_map(|topic| &topic.batches).map(|(_, batch)| batch);
    let size_hint: usize =
        request.topics.iter().map(|t| topic_size_hint(&t.topic) + 10 * t.batches.len()).sum();
    let mut writer = start_request(head, 16 + size_hint);
    let mut gaps = Vec::with_capacity(batches().count());
    writer.string(request.transactional_id);
    writer.i16(request.acks);
    writer.i32(request.timeout_ms);
    writer.length(request.topics.len());
    for topic in request.topics {
        writer.topic(&topic.topic, head.version);
        writer.length(topic.batches.len());
        for (index, batch) in &topic.batches {
            writer.i32(*index);
            writer.length(batch.len());
            gaps.push(writer.out.len());
            writer.no_tags();
        }
        writer.no_tags();
    }
    writer.no_tags();

    let framing = writer.finish(batches().map(Bytes::len).sum());
    let mut parts = Vec::with_capacity(2 * gaps.len() + 1);
    let mut start = 0;
    for (gap, batch) in gaps.into_iter().zip(batches()) {
        parts.extend([framing.slice(start..gap), batch.clone()]);
        start = gap;
    }
    if start < framing.len() {
        parts.push(framing.slice(start..));
    }
    parts
}

pub fn encode_response(correlation_id: i32, version: i16, topics: &[TopicResponse]) -> Bytes {
    let size_hint: usize = topics.iter().map(|t| topic_size_hint(&t.topic) + 36 * t.partitions.len()).sum();
    let mut writer = Writer::response(20 + size_hint, version >= FIRST_FLEXIBLE_VERSION, correlation_id);
    writer.length(topics.len());
    for topic in topics {
        writer.topic(&topic.topic, version);
        writer.length(topic.partitions.len());
        for partition in &topic.partitions {
            write_partition_response(&mut writer, partition, version);
        }
        writer.no_tags();
    }
    writer.i32(0); // Throttle time.
    writer.no_tags();
    writer.finish(0)
}

fn write_partition_response(writer: &mut Writer, partition: &PartitionResponse, version: i16) {
    writer.i32(partition.index);
    writer.error(partition.error);
    writer.i64(partition.base_offset);
    writer.i64(partition.log_append_time_ms);
    if version >= 5 {
        writer.i64(partition.log_start_offset);
    }
    if version >= 8 {
        writer.length(partition.record_errors.len());
        for (position, message) in &partition.record_errors {
            writer.i32(*position);
            writer.string(Some(message));
            writer.no_tags();
        }
        writer.string(partition.error_message.as_deref());
    }
    writer.no_tags();
}

pub fn decode_response(body: &[u8], version: i16) -> Result<Response, WireError> {
    let mut reader = Reader::response(body, version >= FIRST_FLEXIBLE_VERSION);
    let topics = reader.array(|reader| {
        let topic = reader.topic(version)?;
        let partitions = reader.array(|reader| read_partition_response(reader, version))?;
        reader.skip_tags()?;
        Ok(TopicResponse { topic, partitions })
    })?;
    let throttle_time_ms = reader.i32()?;
    reader.skip_tags()?;
    Ok(Response { topics, throttle_time_ms })
}

fn read_partition_response(reader: &mut Reader<'_>, version: i16) -> Result<PartitionResponse, WireError> {
    let mut partition = PartitionResponse {
        index: reader.i32()?,
        error: reader.error()?,
        base_offset: reader.i64()?,
        log_append_time_ms: reader.i64()?,
        log_start_offset: if version >= 5 { reader.i64()? } else { -1 },
        record_errors: Vec::new(),
        error_message: None,
    };
    if version >= 8 {
        partition.record_errors = reader.array(|reader| {
            let error = (reader.i32()?, reader.string()?.unwrap_or_default().to_owned());
            reader.skip_tags()?;
            Ok(error)
        })?;
        partition.error_message = reader.string()?.map(str::to_owned);
    }
    reader.skip_tags()?;
    Ok(partition)
}
