//! SyncGroup.

use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use millrace_state::access::Operation;
use millrace_state::group::Reply;
use millrace_wire::ErrorCode;

use super::Call;
use crate::coordinator::park;

pub async fn handle(call: &Call, request: SyncGroupRequest) -> SyncGroupResponse {
    if let Err(code) = call.require_on_group(Operation::Read, &request.group_id) {
        return SyncGroupResponse::default().with_error_code(code.code());
    }
    let reply = park(
        call,
        request,
        |request| &request.group_id,
        |groups, ticket, _, request| groups.sync(ticket, request),
    );
    let code = match reply.await {
        Ok(Reply::Sync(response)) => return response,
        // The rebalance went with the last coordinator, and clients don't expect this error here.
        Err(ErrorCode::CoordinatorLoadInProgress) => ErrorCode::RebalanceInProgress,
        other => other.err().unwrap_or(ErrorCode::UnknownServerError),
    };
    SyncGroupResponse::default().with_error_code(code.code())
}
