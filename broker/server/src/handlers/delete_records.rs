//! DeleteRecords.

use std::rc::Rc;

use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use millrace_state::metadata::is_internal_topic;
use millrace_wire::ErrorCode;

use super::{Call, by_owner};
use crate::partition::Partition;

const HIGH_WATERMARK: i64 = -1;

pub async fn handle(call: &Call, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let questions = request.topics.iter().flat_map(|topic| {
        let (name, internal) = (topic.name.as_str(), is_internal_topic(&topic.name));
        topic.partitions.iter().map(move |it| (name, it.partition_index, (it.offset, internal)))
    });
    let mut answers = by_owner::ask(&call.shard, questions, delete).await.into_iter();
    let topics = request.topics.iter().map(|topic| {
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
