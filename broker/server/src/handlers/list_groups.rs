//! ListGroups.

use kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};

use super::Call;
use crate::coordinator::list_groups;

pub async fn handle(call: &Call, request: ListGroupsRequest) -> ListGroupsResponse {
    match list_groups(call, request).await {
        Ok(groups) => ListGroupsResponse::default().with_groups(groups),
        Err(code) => ListGroupsResponse::default().with_error_code(code.code()),
    }
}
