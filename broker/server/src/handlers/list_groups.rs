//! ListGroups.

use kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};
use millrace_state::access::{Operation, ResourceType};

use super::Call;
use crate::coordinator::list_groups;

pub async fn handle(call: &Call, request: ListGroupsRequest) -> ListGroupsResponse {
    match list_groups(call, request).await {
        Ok(mut groups) => {
            if !call.may_on_cluster(Operation::Describe) {
                groups.retain(|group| call.may(Operation::Describe, ResourceType::Group, &group.group_id));
            }
            ListGroupsResponse::default().with_groups(groups)
        }
        Err(code) => ListGroupsResponse::default().with_error_code(code.code()),
    }
}
