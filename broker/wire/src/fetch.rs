//! Fetch v4 to v18, for the broker and for the client. Records are never copied.

use bytes::Bytes;

use crate::fields::{Reader, Writer, topic_size_hint};
use crate::frame::{RequestHead, start_request};
use crate::{ErrorCode, TopicRef, WireError};

const FIRST_FLEXIBLE_VERSION: i16 = 12;
const REPLICA_STATE_TAG: u8 = 1;
const DIVERGING_EPOCH_TAG: u8 = 0;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// Negative for a consumer.
    pub replica_id: i32,
    /// A follower's broker epoch, or -1.
    pub replica_epoch: i64,
    /// A consumer's, or empty.
    pub rack: String,
    pub max_wait_ms: i32,
    pub min_bytes: i32,
    pub max_bytes: i32,
    pub read_committed: bool,
    pub session_id: i32,
    pub session_epoch: i32,
    pub topics: Vec<Topic>,
    /// Partitions that leave the session.
    pub forgotten: Vec<(TopicRef, Vec<i32>)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub topic: TopicRef,
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition {
    pub index: i32,
    pub current_leader_epoch: i32,
    pub fetch_offset: i64,
    pub last_fetched_epoch: i32,
    /// A follower's, or -1.
    pub log_start_offset: i64,
    pub max_bytes: i32,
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
    pub high_watermark: i64,
    pub last_stable_offset: i64,
    pub log_start_offset: i64,
    /// The producer id and first offset of each aborted transaction.
    pub aborted: Option<Vec<(i64, i64)>>,
    /// The last epoch that the fetcher's log shares with the leader's, and its end offset.
    pub diverging_epoch: Option<(i32, i64)>,
    /// The broker that the consumer should fetch from instead.
    pub preferred_replica: Option<i32>,
    pub records_bytes: u32,
}

impl PartitionResponse {
    pub fn failed(index: i32, error: ErrorCode) -> Self {
        Self {
            index,
            error: Some(error),
            high_watermark: -1,
            last_stable_offset: -1,
            log_start_offset: -1,
            aborted: None,
            diverging_epoch: None,
            preferred_replica: None,
            records_bytes: 0,
        }
    }
}

/// A response's frame without its records, which the length prefix does count.
#[derive(Clone, Debug)]
pub struct Framing {
    pub bytes: Bytes,
    /// For each partition that has records, in order: where in `bytes` they go.
    pub gaps: Vec<usize>,
}

/// A response as a client receives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Response {
    pub throttle_time_ms: i32,
    pub error: Option<ErrorCode>,
    pub session_id: i32,
    pub topics: Vec<FetchedTopic>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FetchedTopic {
    pub topic: TopicRef,
    /// Each with its records, which may end inside a batch.
    pub partitions: Vec<(PartitionResponse, Bytes)>,
}

pub fn decode_request(body: &[u8], version: i16) -> Result<Request, WireError> {
    let mut reader = Reader::request(body, version >= FIRST_FLEXIBLE_VERSION);
    let mut request = Request {
        replica_id: if version <= 14 { reader.i32()? } else { -1 },
        replica_epoch: -1,
        rack: String::new(),
        max_wait_ms: reader.i32()?,
        min_bytes: reader.i32()?,
        max_bytes: reader.i32()?,
        read_committed: match reader.i8()? {
            0 => false,
            1 => true,
            level => return Err(WireError::new(format_args!("the isolation level {level} is unknown"))),
        },
        session_id: if version >= 7 { reader.i32()? } else { 0 },
        session_epoch: if version >= 7 { reader.i32()? } else { -1 },
        topics: reader.array(|reader| {
            let topic = reader.topic(version)?;
            let partitions = reader.array(|reader| read_partition(reader, version))?;
            reader.skip_tags()?;
            Ok(Topic { topic, partitions })
        })?,
        forgotten: Vec::new(),
    };
    if version >= 7 {
        request.forgotten = reader.array(|reader| {
            let forgotten = (reader.topic(version)?, reader.array(Reader::i32)?);
            reader.skip_tags()?;
            Ok(forgotten)
        })?;
    }
    if version >= 11 {
        request.rack = String::from_utf8_lossy(reader.raw_string()?.unwrap_or_default()).into_owned();
    }
    reader.tags(|tag, mut field| {
        if tag == u32::from(REPLICA_STATE_TAG) && version >= 15 {
            (request.replica_id, request.replica_epoch) = (field.i32()?, field.i64()?);
        }
        Ok(())
    })?;
    Ok(request)
}

fn read_partition(reader: &mut Reader<'_>, version: i16) -> Result<Partition, WireError> {
    let index = reader.i32()?;
    let current_leader_epoch = if version >= 9 { reader.i32()? } else { -1 };
    let fetch_offset = reader.i64()?;
    let last_fetched_epoch = if version >= 12 { reader.i32()? } else { -1 };
    let log_start_offset = if version >= 5 { reader.i64()? } else { -1 };
    let max_bytes = reader.i32()?;
    reader.skip_tags()?;
    Ok(Partition {
        index,
        current_leader_epoch,
        fetch_offset,
        last_fetched_epoch,
        log_start_offset,
        max_bytes,
    })
}

pub fn encode_request(head: &RequestHead, request: &Request) -> Bytes {
    let version = head.version;
    let size_hint: usize =
        request.topics.iter().map(|t| topic_size_hint(&t.topic) + 33 * t.partitions.len()).sum();
    let mut writer = start_request(head, 56 + size_hint);
    if version <= 14 {
        writer.i32(request.replica_id);
    }
    writer.i32(request.max_wait_ms);
    writer.i32(request.min_bytes);
    writer.i32(request.max_bytes);
    writer.out.push(request.read_committed.into());
    if version >= 7 {
        writer.i32(request.session_id);
        writer.i32(request.session_epoch);
    }
    writer.length(request.topics.len());
    for topic in &request.topics {
        writer.topic(&topic.topic, version);
        writer.length(topic.partitions.len());
        for partition in &topic.partitions {
            write_partition(&mut writer, partition, version);
        }
        writer.no_tags();
    }
    if version >= 7 {
        writer.length(request.forgotten.len());
        for (topic, indexes) in &request.forgotten {
            writer.topic(topic, version);
            writer.length(indexes.len());
            indexes.iter().for_each(|&index| writer.i32(index));
            writer.no_tags();
        }
    }
    if version >= 11 {
        writer.string(Some(&request.rack));
    }
    if version >= 15 && request.replica_id != -1 {
        writer.tagged_pair(REPLICA_STATE_TAG, (request.replica_id, request.replica_epoch));
    } else {
        writer.no_tags();
    }
    writer.finish(0)
}

fn write_partition(writer: &mut Writer, partition: &Partition, version: i16) {
    writer.i32(partition.index);
    if version >= 9 {
        writer.i32(partition.current_leader_epoch);
    }
    writer.i64(partition.fetch_offset);
    if version >= 12 {
        writer.i32(partition.last_fetched_epoch);
    }
    if version >= 5 {
        writer.i64(partition.log_start_offset);
    }
    writer.i32(partition.max_bytes);
    writer.no_tags();
}

pub fn encode_response(
    correlation_id: i32,
    version: i16,
    error: Option<ErrorCode>,
    session_id: i32,
    topics: &[TopicResponse],
) -> Framing {
    let size_hint: usize = topics.iter().map(|t| topic_size_hint(&t.topic) + 42 * t.partitions.len()).sum();
    let mut writer = Writer::response(24 + size_hint, version >= FIRST_FLEXIBLE_VERSION, correlation_id);
    let mut gaps = Vec::new();
    let mut records_bytes = 0;
    writer.i32(0); // Throttle time.
    if version >= 7 {
        writer.error(error);
        writer.i32(session_id);
    }
    writer.length(topics.len());
    for topic in topics {
        writer.topic(&topic.topic, version);
        writer.length(topic.partitions.len());
        for partition in &topic.partitions {
            write_up_to_records(&mut writer, partition, version);
            if partition.records_bytes > 0 {
                gaps.push(writer.out.len());
                records_bytes += partition.records_bytes as usize;
            }
            match partition.diverging_epoch {
                Some(diverging) if writer.flexible => writer.tagged_pair(DIVERGING_EPOCH_TAG, diverging),
                _ => writer.no_tags(),
            }
        }
        writer.no_tags();
    }
    writer.no_tags();
    Framing { bytes: writer.finish(records_bytes), gaps }
}

fn write_up_to_records(writer: &mut Writer, partition: &PartitionResponse, version: i16) {
    writer.i32(partition.index);
    writer.error(partition.error);
    writer.i64(partition.high_watermark);
    writer.i64(partition.last_stable_offset);
    if version >= 5 {
        writer.i64(partition.log_start_offset);
    }
    match &partition.aborted {
        None => writer.null_array(),
        Some(aborted) => {
            writer.length(aborted.len());
            for &(producer_id, first_offset) in aborted {
                writer.i64(producer_id);
                writer.i64(first_offset);
                writer.no_tags();
            }
        }
    }
    if version >= 11 {
        writer.i32(partition.preferred_replica.unwrap_or(-1));
    }
    // Never null, which some clients can't read.
    writer.length(partition.records_bytes as usize);
}

pub fn decode_response(body: Bytes, version: i16) -> Result<Response, WireError> {
    let mut reader = Reader::response(&body, version >= FIRST_FLEXIBLE_VERSION);
    let response = Response {
        throttle_time_ms: reader.i32()?,
        error: if version >= 7 { reader.error()? } else { None },
        session_id: if version >= 7 { reader.i32()? } else { 0 },
        topics: reader.array(|reader| {
            let topic = reader.topic(version)?;
            let partitions = reader.array(|reader| {
                let (partition, records) = read_partition_response(reader, version)?;
                Ok((partition, body.slice_ref(records)))
            })?;
            reader.skip_tags()?;
            Ok(FetchedTopic { topic, partitions })
        })?,
    };
    reader.skip_tags()?;
    Ok(response)
}

fn read_partition_response<'a>(
    reader: &mut Reader<'a>,
    version: i16,
) -> Result<(PartitionResponse, &'a [u8]), WireError> {
    let mut partition = PartitionResponse {
        index: reader.i32()?,
        error: reader.error()?,
        high_watermark: reader.i64()?,
        last_stable_offset: reader.i64()?,
        log_start_offset: if version >= 5 { reader.i64()? } else { -1 },
        aborted: reader.nullable_array(|reader| {
            let aborted = (reader.i64()?, reader.i64()?);
            reader.skip_tags()?;
            Ok(aborted)
        })?,
        diverging_epoch: None,
        preferred_replica: None,
        records_bytes: 0,
    };
    if version >= 11 {
        partition.preferred_replica = Some(reader.i32()?).filter(|&broker| broker >= 0);
    }
    let records = reader.bytes()?.unwrap_or_default();
    partition.records_bytes = records.len() as u32;
    reader.tags(|tag, mut field| {
        if tag == u32::from(DIVERGING_EPOCH_TAG) {
            partition.diverging_epoch = Some((field.i32()?, field.i64()?));
        }
        Ok(())
    })?;
    Ok((partition, records))
}
