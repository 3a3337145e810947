//! DescribeGroups, for classic groups.

use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};
use millrace_state::access::{Operation, ResourceType};

use super::Call;
use crate::coordinator::{ask_each, distinct};

pub async fn handle(call: &Call, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let ids = distinct(request.groups);
    let results = ask_each(
        call,
        Operation::Describe,
        &ids,
        |id| id,
        |groups, caller, id| groups.describe_classic(caller.version, id),
    );
    let groups = results.await.into_iter().zip(ids).map(|(result, id)| match result {
        Ok(group) if group.error_code == 0 && request.include_authorized_operations => {
            group.with_authorized_operations(call.operations_on(ResourceType::Group, &id))
        }
        Ok(group) => group,
        Err(code) => DescribedGroup::default().with_group_id(id).with_error_code(code.code()),
    });
    DescribeGroupsResponse::default().with_groups(groups.collect())
}
