//! ConsumerGroupHeartbeat.

use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use millrace_state::group::Coordinator;
use millrace_wire::ErrorCode;

use super::Call;
use crate::coordinator::{ask, serves_consumer_protocol};

pub async fn handle(call: &Call, request: ConsumerGroupHeartbeatRequest) -> ConsumerGroupHeartbeatResponse {
    let refusal = |code: ErrorCode| ConsumerGroupHeartbeatResponse::default().with_error_code(code.code());
    if !serves_consumer_protocol(call) {
        return refusal(ErrorCode::UnsupportedVersion);
    }
    ask(call, request, |request| &request.group_id, Coordinator::consumer_heartbeat)
        .await
        .unwrap_or_else(refusal)
}
