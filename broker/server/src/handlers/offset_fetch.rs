//! OffsetFetch. Before version 8 a request names one group, and is answered through the newer form.

use foldhash::HashSet;
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};
use millrace_state::access::{Operation, ResourceType};
use millrace_state::group::{Caller, Coordinator};
use millrace_wire::ErrorCode;

use super::Call;
use crate::coordinator::ask_each;

pub async fn handle(call: &Call, mut request: OffsetFetchRequest) -> OffsetFetchResponse {
    if call.version < 8 {
        return handle_single(call, request).await;
    }
    // A few bytes of request must not buy all of a group's offsets many times over.
    let mut seen = HashSet::default();
    request.groups.retain(|group| seen.insert(group.group_id.clone()));
    let asked: Vec<_> = request.groups.into_iter().map(|group| (group, request.require_stable)).collect();
    let results = fetch_each(call, &asked).await;
    let groups = results.into_iter().zip(asked).map(|(result, (group, _))| {
        let answer = OffsetFetchResponseGroup::default().with_group_id(group.group_id);
        match result {
            Ok(topics) => answer.with_topics(topics),
            Err(code) => answer.with_error_code(code.code()),
        }
    });
    OffsetFetchResponse::default().with_groups(groups.collect())
}

async fn fetch_each(
    call: &Call,
    asked: &[(OffsetFetchRequestGroup, bool)],
) -> Vec<Result<Vec<OffsetFetchResponseTopics>, ErrorCode>> {
    let results = ask_each(call, Operation::Describe, asked, |(group, _)| &group.group_id, fetch).await;
    results.into_iter().zip(asked).map(|(result, (group, _))| Ok(screen(call, group, result??))).collect()
}

/// The answer to a denied topic is made from the request, since the coordinator's shows what has been committed.
fn screen(
    call: &Call,
    asked: &OffsetFetchRequestGroup,
    mut topics: Vec<OffsetFetchResponseTopics>,
) -> Vec<OffsetFetchResponseTopics> {
    let Some(listed) = &asked.topics else {
        topics.retain(|topic| call.may(Operation::Describe, ResourceType::Topic, &topic.name));
        return topics;
    };
    for (topic, listed) in topics.iter_mut().zip(listed) {
        if let Err(code) = call.require_on_topic(Operation::Describe, &topic.name) {
            let denied = OffsetFetchResponsePartitions::default()
                .with_committed_offset(-1)
                .with_error_code(code.code());
            topic.partitions = listed
                .partition_indexes
                .iter()
                .map(|&index| denied.clone().with_partition_index(index))
                .collect();
        }
    }
    topics
}

fn fetch(
    groups: &mut Coordinator,
    _: Caller,
    (group, require_stable): &(OffsetFetchRequestGroup, bool),
) -> Result<Vec<OffsetFetchResponseTopics>, ErrorCode> {
    groups.fetch_offsets(group, *require_stable)
}

async fn handle_single(call: &Call, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let topics = request.topics.as_ref().map(|topics| {
        let topics = topics.iter().map(|topic| {
            OffsetFetchRequestTopics::default()
                .with_name(topic.name.clone())
                .with_partition_indexes(topic.partition_indexes.clone())
        });
        topics.collect()
    });
    let group =
        OffsetFetchRequestGroup::default().with_group_id(request.group_id.clone()).with_topics(topics);
    let result = fetch_each(call, &[(group, request.require_stable)]).await.remove(0);
    let response = OffsetFetchResponse::default();
    match result {
        Ok(topics) => response.with_topics(topics.into_iter().map(in_old_form).collect()),
        Err(code) if call.version >= 2 => response.with_error_code(code.code()),
        Err(code) => response.with_topics(refuse_all(request, code)),
    }
}

fn in_old_form(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|partition| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_metadata(partition.metadata)
            .with_error_code(partition.error_code)
    });
    OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}

fn refuse_all(request: OffsetFetchRequest, code: ErrorCode) -> Vec<OffsetFetchResponseTopic> {
    let refused =
        OffsetFetchResponsePartition::default().with_committed_offset(-1).with_error_code(code.code());
    let topics = request.topics.into_iter().flatten().map(|topic| {
        let partitions =
            topic.partition_indexes.iter().map(|&index| refused.clone().with_partition_index(index));
        OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
    });
    topics.collect()
}
