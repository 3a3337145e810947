//! ConsumerGroupDescribe.

use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};
use millrace_state::access::{Operation, ResourceType};
use millrace_wire::ErrorCode;

use super::Call;
use crate::coordinator::{ask_each, distinct, serves_consumer_protocol};

pub async fn handle(call: &Call, request: ConsumerGroupDescribeRequest) -> ConsumerGroupDescribeResponse {
    let ids = distinct(request.group_ids);
    let results = if serves_consumer_protocol(call) {
        ask_each(call, Operation::Describe, &ids, |id| id, |groups, _, id| groups.describe_consumer(id)).await
    } else {
        vec![Err(ErrorCode::UnsupportedVersion); ids.len()]
    };
    let groups = results.into_iter().zip(ids).map(|(result, id)| match result {
        Ok(group) if reveals_topics(call, &group) => DescribedGroup::default()
            .with_group_id(id)
            .with_error_code(ErrorCode::TopicAuthorizationFailed.code())
            .with_error_message(Some("The group reads topics that this user may not describe.".into())),
        Ok(group) if group.error_code == 0 && request.include_authorized_operations => {
            group.with_authorized_operations(call.operations_on(ResourceType::Group, &id))
        }
        Ok(group) => group,
        Err(code) => DescribedGroup::default().with_group_id(id).with_error_code(code.code()),
    });
    ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
}

fn reveals_topics(call: &Call, group: &DescribedGroup) -> bool {
    let assignments = group.members.iter().flat_map(|it| [&it.assignment, &it.target_assignment]);
    let mut topics = assignments.flat_map(|assignment| &assignment.topic_partitions);
    topics.any(|topic| call.require_on_topic(Operation::Describe, &topic.topic_name).is_err())
}
