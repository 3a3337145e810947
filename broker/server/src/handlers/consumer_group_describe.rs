//! ConsumerGroupDescribe.

use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};
use millrace_wire::ErrorCode;

use super::Call;
use crate::coordinator::{GROUP_OPERATIONS, ask_each, distinct, serves_consumer_protocol};

pub async fn handle(call: &Call, request: ConsumerGroupDescribeRequest) -> ConsumerGroupDescribeResponse {
    let ids = distinct(request.group_ids);
    let results = if serves_consumer_protocol(call) {
        ask_each(call, &ids, |id| id, |groups, _, id| groups.describe_consumer(id)).await
    } else {
        vec![Err(ErrorCode::UnsupportedVersion); ids.len()]
    };
    let groups = results.into_iter().zip(ids).map(|(result, id)| match result {
        Ok(group) if group.error_code == 0 && request.include_authorized_operations => {
            group.with_authorized_operations(GROUP_OPERATIONS)
        }
        Ok(group) => group,
        Err(code) => DescribedGroup::default().with_group_id(id).with_error_code(code.code()),
    });
    ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
}
