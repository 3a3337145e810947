//! Heartbeat.

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};
use millrace_state::access::Operation;
use millrace_wire::ErrorCode;

use super::Call;
use crate::coordinator::ask;

pub async fn handle(call: &Call, request: HeartbeatRequest) -> HeartbeatResponse {
    if let Err(code) = call.require_on_group(Operation::Read, &request.group_id) {
        return HeartbeatResponse::default().with_error_code(code.code());
    }
    let result =
        ask(call, request, |request| &request.group_id, |groups, _, request| groups.heartbeat(request));
    match result.await.flatten() {
        // Clients take this error for fatal here, and sessions start anew after the load anyway.
        Ok(()) | Err(ErrorCode::CoordinatorLoadInProgress) => HeartbeatResponse::default(),
        Err(code) => HeartbeatResponse::default().with_error_code(code.code()),
    }
}
