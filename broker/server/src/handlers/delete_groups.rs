//! DeleteGroups.

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};
use millrace_state::access::Operation;

use super::Call;
use crate::coordinator::{ask_each, distinct};

pub async fn handle(call: &Call, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let ids = distinct(request.groups_names);
    let results =
        ask_each(call, Operation::Delete, &ids, |id| id, |groups, _, id| groups.delete_group(id)).await;
    let results = results.into_iter().zip(ids).map(|(result, id)| {
        let code = result.flatten().err().map_or(0, |code| code.code());
        DeletableGroupResult::default().with_group_id(id).with_error_code(code)
    });
    DeleteGroupsResponse::default().with_results(results.collect())
}
