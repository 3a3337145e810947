//! JoinGroup.

use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use millrace_state::access::Operation;
use millrace_state::group::{Coordinator, Reply};
use millrace_wire::ErrorCode;

use super::Call;
use crate::coordinator::park;

pub async fn handle(call: &Call, request: JoinGroupRequest) -> JoinGroupResponse {
    let (member_id, reply) = match call.require_on_group(Operation::Read, &request.group_id) {
        Ok(()) => {
            (request.member_id.to_string(), park(call, request, |it| &it.group_id, Coordinator::join).await)
        }
        Err(code) => (String::new(), Err(code)),
    };
    let mut response = match reply {
        Ok(Reply::Join(response)) => response,
        other => JoinGroupResponse::default()
            .with_member_id(member_id.into())
            .with_error_code(other.err().unwrap_or(ErrorCode::UnknownServerError).code()),
    };
    // The name can be null from version 7.
    response.protocol_name.take_if(|name| name.is_empty() && response.error_code != 0 && call.version >= 7);
    response
}
