//! DeleteRecords.

use std::iter::repeat;
use std::rc::Rc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use millrace_state::access::Operation;
use millrace_state::metadata::is_internal_topic;
use millrace_state::replica::Leadership;
use millrace_wire::ErrorCode;

use super::{Call, by_owner};
use crate::partition::Partition;

const HIGH_WATERMARK: i64 = -1;
const POLL_PAUSE: Duration = Duration::from_millis(10);

pub async fn handle(call: &Call, mut request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let denied = call.take_denied(Operation::Delete, &mut request.topics, |topic| &topic.name);
    let questions = request.topics.iter().flat_map(|topic| {
        let (name, internal) = (topic.name.as_str(), is_internal_topic(&topic.name));
        topic.partitions.iter().map(move |it| (name, it.partition_index, (it.offset, internal)))
    });
    let deadline = Instant::now() + Duration::from_millis(request.timeout_ms.max(0) as u64);
    let mut answers = by_owner::ask(&call.shard, questions.clone(), delete).await;
    let deleted = questions
        .zip(&answers)
        .filter_map(|((name, index, _), answer)| Some((name, index, (answer.ok()?, deadline))));
    let awaited = by_owner::ask(&call.shard, deleted, await_followers).await;
    answers.iter_mut().filter(|answer| answer.is_ok()).zip(awaited).for_each(|(answer, last)| *answer = last);
    let mut answers = answers.into_iter().chain(repeat(Err(ErrorCode::TopicAuthorizationFailed)));
    let topics = request.topics.iter().chain(&denied).map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut answers).map(|(asked, answer)| {
            DeleteRecordsPartitionResult::default()
                .with_partition_index(asked.partition_index)
                .with_low_watermark(answer.unwrap_or(-1))
                .with_error_code(answer.err().map_or(0, |error| error.code()))
        });
        DeleteRecordsTopicResult::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}

async fn delete(partition: Rc<Partition>, (offset, internal): (i64, bool)) -> Result<i64, ErrorCode> {
    if internal {
        return Err(ErrorCode::InvalidTopicException);
    }
    if !partition.settings().log.delete && partition.settings().log.compact {
        return Err(ErrorCode::PolicyViolation);
    }
    let offset = if offset == HIGH_WATERMARK { partition.high_watermark() } else { offset };
    if !(0..=partition.high_watermark()).contains(&offset) {
        return Err(ErrorCode::OffsetOutOfRange);
    }
    let start_offset = partition.log().delete_before(offset).await.map_err(|error| error.code())?;
    partition.tell_watchers();
    Ok(start_offset)
}

/// The records count as deleted only once no live replica could bring them back by being elected.
async fn await_followers(
    partition: Rc<Partition>,
    (start_offset, deadline): (i64, Instant),
) -> Result<i64, ErrorCode> {
    loop {
        match partition
            .replica()
            .as_leader(Leadership::lowest_start_offset)
            .filter(|_| !partition.is_closed())
        {
            None => return Err(ErrorCode::NotLeaderOrFollower),
            Some(lowest) if lowest.is_none_or(|offset| offset >= start_offset) => return Ok(start_offset),
            Some(_) if Instant::now() >= deadline => return Err(ErrorCode::RequestTimedOut),
            Some(_) => millrace_runtime::sleep(POLL_PAUSE).await,
        }
    }
}
