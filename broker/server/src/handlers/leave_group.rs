//! LeaveGroup.

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};
use millrace_state::access::Operation;

use super::Call;
use crate::coordinator::ask;

pub async fn handle(call: &Call, mut request: LeaveGroupRequest) -> LeaveGroupResponse {
    if let Err(code) = call.require_on_group(Operation::Read, &request.group_id) {
        return LeaveGroupResponse::default().with_error_code(code.code());
    }
    let is_batched = call.version >= 3;
    if !is_batched {
        request.members = vec![MemberIdentity::default().with_member_id(request.member_id.clone())];
    }
    let result = ask(call, request, |request| &request.group_id, |groups, _, request| groups.leave(request));
    match result.await.flatten() {
        Ok(members) if is_batched => LeaveGroupResponse::default().with_members(members),
        Ok(members) => LeaveGroupResponse::default().with_error_code(members[0].error_code),
        Err(code) => LeaveGroupResponse::default().with_error_code(code.code()),
    }
}
