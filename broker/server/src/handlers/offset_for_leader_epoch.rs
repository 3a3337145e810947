//! OffsetForLeaderEpoch.

use std::iter::repeat;
use std::rc::Rc;

use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use millrace_state::access::Operation;
use millrace_wire::ErrorCode;

use super::{Call, by_owner};
use crate::partition::Partition;

pub async fn handle(call: &Call, mut request: OffsetForLeaderEpochRequest) -> OffsetForLeaderEpochResponse {
    let denied = match *request.replica_id {
        0.. => call.take_unless_broker(&mut request.topics),
        _ if call.may_on_cluster(Operation::ClusterAction) => Vec::new(),
        _ => call.take_denied(Operation::Describe, &mut request.topics, |topic| &topic.topic),
    };
    let questions = request.topics.iter().flat_map(|topic| {
        let partitions = topic.partitions.iter();
        partitions.map(|it| (topic.topic.as_str(), it.partition, (it.current_leader_epoch, it.leader_epoch)))
    });
    // Before and after, as it can change while the other shards answer.
    let was_cut_off = call.shard.control().is_cut_off();
    let answers = by_owner::ask(&call.shard, questions, end_of_epoch).await;
    let is_in_doubt = was_cut_off || call.shard.control().is_cut_off();
    let mut answers = answers.into_iter().chain(repeat(Err(ErrorCode::TopicAuthorizationFailed)));
    let topics = request.topics.iter().chain(&denied).map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut answers).map(|(asked, answer)| {
            let response = EpochEndOffset::default().with_partition(asked.partition);
            match answer {
                Ok(Some((epoch, end_offset))) => {
                    response.with_leader_epoch(epoch).with_end_offset(end_offset)
                }
                Ok(None) if is_in_doubt => response.with_error_code(ErrorCode::NotLeaderOrFollower.code()),
                Ok(None) => response,
                Err(error) => response.with_error_code(error.code()),
            }
        });
        OffsetForLeaderTopicResult::default()
            .with_topic(topic.topic.clone())
            .with_partitions(partitions.collect())
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

async fn end_of_epoch(
    partition: Rc<Partition>,
    (current, asked): (i32, i32),
) -> Result<Option<(i32, i64)>, ErrorCode> {
    partition.replica().check_epoch(current)?;
    Ok(partition.log().end_of_epoch(asked))
}
