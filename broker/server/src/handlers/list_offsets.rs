//! ListOffsets.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use kafka_protocol::messages::list_offsets_request::ListOffsetsTopic;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use millrace_log::Found;
use millrace_state::access::Operation;
use millrace_state::replica::Leadership;
use millrace_wire::ErrorCode;
use millrace_wire::batch::NO_TIMESTAMP;

use super::{Call, by_owner};
use crate::partition::Partition;

const READ_COMMITTED: i8 = 1;
const CONSUMER_ID: i32 = -1;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EARLIEST_PENDING_UPLOAD: i64 = -6;

pub async fn handle(call: &Call, mut request: ListOffsetsRequest) -> ListOffsetsResponse {
    let denied = match *request.replica_id {
        0.. => call.take_unless_broker(&mut request.topics),
        _ => call.take_denied(Operation::Describe, &mut request.topics, |topic| &topic.name),
    };
    let asked = || {
        request.topics.iter().flat_map(|topic| topic.partitions.iter().map(|it| (topic.name.as_str(), it)))
    };
    let mut mentions = HashMap::<_, u32>::default();
    asked().for_each(|(name, it)| *mentions.entry((name, it.partition_index)).or_default() += 1);
    let refusal = |name, partition, timestamp| match () {
        () if mentions[&(name, partition)] > 1 => Some(ErrorCode::InvalidRequest),
        () if call.version < first_version_with(timestamp) => Some(ErrorCode::UnsupportedVersion),
        () => None,
    };
    let read_committed = request.isolation_level == READ_COMMITTED && *request.replica_id == CONSUMER_ID;
    let questions =
        asked().filter(|(name, it)| refusal(name, it.partition_index, it.timestamp).is_none()).map(
            |(name, it)| (name, it.partition_index, (it.current_leader_epoch, it.timestamp, read_committed)),
        );
    let mut answers = by_owner::ask(&call.shard, questions, find).await.into_iter();

    let topics = request.topics.iter().map(|topic| {
        let mut seen = HashSet::default();
        let partitions = topic.partitions.iter().filter(|it| seen.insert(it.partition_index)).map(|it| {
            let response = ListOffsetsPartitionResponse::default().with_partition_index(it.partition_index);
            let refused = refusal(topic.name.as_str(), it.partition_index, it.timestamp);
            match refused.map_or_else(|| answers.next().expect("one answer per question"), Err) {
                Ok(Some(found)) => response
                    .with_offset(found.offset)
                    .with_timestamp(found.timestamp)
                    .with_leader_epoch(if call.version >= 4 { found.leader_epoch } else { -1 }),
                Ok(None) => response,
                Err(ErrorCode::OffsetNotAvailable) if call.version < 5 => {
                    response.with_error_code(ErrorCode::LeaderNotAvailable.code())
                }
                Err(error) => response.with_error_code(error.code()),
            }
        });
        ListOffsetsTopicResponse::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    let mut response = ListOffsetsResponse::default().with_topics(topics.collect());
    crate::metrics::lag::add_times(&call.shard, &request, &mut response).await;
    response.topics.extend(denied.into_iter().map(deny));
    response
}

fn deny(topic: ListOffsetsTopic) -> ListOffsetsTopicResponse {
    let denied =
        ListOffsetsPartitionResponse::default().with_error_code(ErrorCode::TopicAuthorizationFailed.code());
    let partitions =
        topic.partitions.iter().map(|it| denied.clone().with_partition_index(it.partition_index));
    ListOffsetsTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
}

fn first_version_with(timestamp: i64) -> i16 {
    match timestamp {
        EARLIEST.. => 0,
        MAX_TIMESTAMP => 7,
        EARLIEST_LOCAL => 8,
        LATEST_TIERED => 9,
        EARLIEST_PENDING_UPLOAD => 11,
        _ => i16::MAX,
    }
}

async fn find(
    partition: Rc<Partition>,
    (epoch, timestamp, read_committed): (i32, i64, bool),
) -> Result<Option<Found>, ErrorCode> {
    partition.replica().check_epoch(epoch)?;
    // The last leader may have shown a higher end than this one can show yet.
    let epoch_start_offset = partition.replica().as_leader(Leadership::epoch_start_offset);
    let is_behind = epoch_start_offset.is_some_and(|offset| partition.high_watermark() < offset);
    let log = partition.log();
    let end_offset = || if read_committed { log.last_stable_offset() } else { log.high_watermark() };
    let untimed = |offset, leader_epoch| Ok(Some(Found { offset, timestamp: NO_TIMESTAMP, leader_epoch }));
    let found = match timestamp {
        LATEST if is_behind => return Err(ErrorCode::OffsetNotAvailable),
        LATEST => return untimed(end_offset(), partition.leader_epoch()),
        EARLIEST | EARLIEST_LOCAL => {
            return untimed(log.start_offset(), log.epoch_at(log.start_offset()).unwrap_or(-1));
        }
        LATEST_TIERED | EARLIEST_PENDING_UPLOAD => return Ok(None),
        MAX_TIMESTAMP => log.offset_of_max_timestamp().await,
        _ => log.offset_for_time(timestamp).await,
    };
    match found.map_err(|error| error.code())?.filter(|found| found.offset < end_offset()) {
        None if is_behind => Err(ErrorCode::OffsetNotAvailable),
        found => Ok(found),
    }
}
