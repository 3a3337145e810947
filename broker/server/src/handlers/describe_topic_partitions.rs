//! DescribeTopicPartitions: topics in the order of their names, a page of partitions at a time.

use std::collections::BTreeSet;
use std::ops::{Bound, Range};

use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as DescribedPartition,
    DescribeTopicPartitionsResponseTopic as DescribedTopic,
};
use kafka_protocol::messages::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};
use millrace_state::access::{Operation, ResourceType};
use millrace_state::metadata::{Image, NO_LEADER, TopicImage, is_internal_topic};
use millrace_wire::ErrorCode;

use super::Call;
use super::admin::{absence, broker_ids, is_reachable, offline_replicas, topic_name};

pub async fn handle(call: &Call, request: DescribeTopicPartitionsRequest) -> DescribeTopicPartitionsResponse {
    let listed: BTreeSet<_> = request.topics.iter().map(|topic| topic.name.as_str()).collect();
    let cursor = request.cursor.as_ref().map(|cursor| (cursor.topic_name.as_str(), cursor.partition_index));
    if cursor.is_some_and(|(name, index)| index < 0 || !(listed.is_empty() || listed.contains(name))) {
        let refuse = |name: &&str| named(name).with_error_code(ErrorCode::InvalidRequest.code());
        return DescribeTopicPartitionsResponse::default().with_topics(listed.iter().map(refuse).collect());
    }
    let (first_name, first_index) = cursor.unwrap_or_default();
    let asked_limit = usize::try_from(request.response_partition_limit).unwrap_or(0);
    let limit = asked_limit.min(call.shard.node.config.max_request_partitions).max(1);
    let (image, start) = (call.shard.image(), (first_name, first_index as usize));
    if listed.is_empty() {
        let names = image.topic_ids.range::<_, str>((Bound::Included(first_name), Bound::Unbounded));
        let is_visible = |name: &&str| call.may(Operation::Describe, ResourceType::Topic, name);
        return page(call, &image, names.map(|(name, _)| &**name).filter(is_visible), start, limit);
    }
    let mut names: Vec<&str> = listed.range(first_name..).copied().collect();
    let denied = call.take_denied(Operation::Describe, &mut names, |name| name);
    let mut response = page(call, &image, names.into_iter(), start, limit);
    let deny = |name| {
        named(name).with_is_internal(false).with_error_code(ErrorCode::TopicAuthorizationFailed.code())
    };
    response.topics.extend(denied.into_iter().map(deny));
    response
}

fn page<'a>(
    call: &Call,
    image: &Image,
    names: impl Iterator<Item = &'a str>,
    (first_name, first_index): (&str, usize),
    mut room: usize,
) -> DescribeTopicPartitionsResponse {
    let mut response = DescribeTopicPartitionsResponse::default();
    let cursor =
        |name, index| Cursor::default().with_topic_name(topic_name(name)).with_partition_index(index as i32);
    for name in names {
        if room == 0 {
            return response.with_next_cursor(Some(cursor(name, 0)));
        }
        let described =
            named(name).with_topic_authorized_operations(call.operations_on(ResourceType::Topic, name));
        let Some(topic) = image.topic_named(name) else {
            response.topics.push(described.with_error_code(absence(name).code()));
            continue;
        };
        let start = if name == first_name { first_index.min(topic.partitions.len()) } else { 0 };
        let end = topic.partitions.len().min(start + room);
        let partitions = partitions(call, image, topic, start..end);
        response.topics.push(described.with_topic_id(topic.id.into()).with_partitions(partitions));
        if end < topic.partitions.len() {
            return response.with_next_cursor(Some(cursor(name, end)));
        }
        room -= end - start;
    }
    response
}

fn named(name: &str) -> DescribedTopic {
    DescribedTopic::default().with_name(Some(topic_name(name))).with_is_internal(is_internal_topic(name))
}

fn partitions(
    call: &Call,
    image: &Image,
    topic: &TopicImage,
    indexes: Range<usize>,
) -> Vec<DescribedPartition> {
    let describe = |index: usize| {
        let partition = &topic.partitions[index];
        let leader = if is_reachable(call, image, partition.leader) { partition.leader } else { NO_LEADER };
        DescribedPartition::default()
            .with_partition_index(index as i32)
            .with_leader_id(leader.into())
            .with_leader_epoch(partition.leader_epoch)
            .with_replica_nodes(broker_ids(&partition.replicas))
            .with_isr_nodes(broker_ids(&partition.isr))
            .with_eligible_leader_replicas(Some(broker_ids(&partition.eligible)))
            .with_last_known_elr(Some(broker_ids(&partition.last_known_eligible)))
            .with_offline_replicas(offline_replicas(call, image, partition))
    };
    indexes.map(describe).collect()
}
