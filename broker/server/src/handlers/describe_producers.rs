//! DescribeProducers. Any replica answers, so that a tool can compare them.

use std::iter::repeat;
use std::rc::Rc;

use foldhash::HashSet;
use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};
use millrace_state::access::Operation;
use millrace_state::metadata::validate_topic_name;
use millrace_wire::ErrorCode;

use super::{Call, by_owner};
use crate::partition::Partition;

pub async fn handle(call: &Call, mut request: DescribeProducersRequest) -> DescribeProducersResponse {
    // A few bytes of request must not buy a large description many times over.
    let mut seen = HashSet::default();
    for topic in &mut request.topics {
        topic.partition_indexes.retain(|&index| seen.insert((topic.name.clone(), index)));
    }
    let denied = call.take_denied(Operation::Read, &mut request.topics, |topic| &topic.name);
    let topics = request.topics.iter();
    let questions =
        topics.flat_map(|it| it.partition_indexes.iter().map(|&index| (it.name.as_str(), index, ())));
    let answers = by_owner::ask_replicas(&call.shard, questions, describe).await;
    let mut answers = answers.into_iter().chain(repeat(Err(ErrorCode::TopicAuthorizationFailed)));
    let topics = request.topics.iter().chain(&denied).map(|topic| {
        let is_legal = validate_topic_name(&topic.name).is_ok();
        let partitions = topic.partition_indexes.iter().map(|&index| {
            let response = PartitionResponse::default().with_partition_index(index);
            match answers.next().expect("one answer per question") {
                Ok(producers) => response.with_active_producers(producers),
                Err(error) if is_legal => response.with_error_code(error.code()),
                Err(_) => response.with_error_code(ErrorCode::InvalidTopicException.code()),
            }
        });
        TopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    DescribeProducersResponse::default().with_topics(topics.collect())
}

async fn describe(partition: Rc<Partition>, (): ()) -> Result<Vec<ProducerState>, ErrorCode> {
    let states = partition.log().producers().into_iter().map(|producer| {
        ProducerState::default()
            .with_producer_id(producer.id.into())
            .with_producer_epoch(producer.epoch.into())
            .with_last_sequence(producer.last_sequence)
            .with_last_timestamp(producer.last_timestamp)
            .with_coordinator_epoch(producer.coordinator_epoch)
            .with_current_txn_start_offset(producer.transaction_first_offset.unwrap_or(-1))
    });
    Ok(states.collect())
}
