//! ConsumerGroupHeartbeat.

use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest as Request, ConsumerGroupHeartbeatResponse as Response,
};
use millrace_state::access::{Operation, ResourceType};
use millrace_state::group::Coordinator;
use millrace_wire::ErrorCode;

use super::Call;
use crate::authorize::allows;
use crate::coordinator::{ask, serves_consumer_protocol};

pub async fn handle(call: &Call, request: Request) -> Response {
    beat(call, request).await.unwrap_or_else(|code| Response::default().with_error_code(code.code()))
}

async fn beat(call: &Call, request: Request) -> Result<Response, ErrorCode> {
    if !serves_consumer_protocol(call) {
        return Err(ErrorCode::UnsupportedVersion);
    }
    call.require_on_group(Operation::Read, &request.group_id)?;
    for topic in request.subscribed_topic_names.iter().flatten() {
        call.require_on_topic(Operation::Describe, topic)?;
    }
    if !call.is_restricted() {
        return ask(call, request, |request| &request.group_id, Coordinator::consumer_heartbeat).await;
    }
    let (node, image, caller) = (call.shard.node.clone(), call.shard.image(), call.caller.clone());
    let may_describe = move |topic: &str| {
        allows(&node.config, &image, &caller, Operation::Describe, ResourceType::Topic, topic)
    };
    ask(
        call,
        (request, may_describe),
        |(request, _)| &request.group_id,
        |groups, caller, (request, may_describe)| {
            groups.screened_heartbeat(caller, request, Some(may_describe))
        },
    )
    .await
}
