//! OffsetDelete.

use kafka_protocol::messages::offset_delete_request::OffsetDeleteRequestTopic;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};
use millrace_state::access::Operation;
use millrace_wire::ErrorCode;

use super::Call;
use crate::coordinator::ask;

pub async fn handle(call: &Call, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    match delete(call, request).await {
        Ok(topics) => OffsetDeleteResponse::default().with_topics(topics),
        Err(code) => OffsetDeleteResponse::default().with_error_code(code.code()),
    }
}

async fn delete(
    call: &Call,
    mut request: OffsetDeleteRequest,
) -> Result<Vec<OffsetDeleteResponseTopic>, ErrorCode> {
    call.require_on_group(Operation::Delete, &request.group_id)?;
    let denied = call.take_denied(Operation::Read, &mut request.topics, |topic| &topic.name);
    let result =
        ask(call, request, |request| &request.group_id, |groups, _, request| groups.delete_offsets(request));
    let mut topics = result.await.flatten()?;
    topics.extend(denied.into_iter().map(deny));
    Ok(topics)
}

fn deny(topic: OffsetDeleteRequestTopic) -> OffsetDeleteResponseTopic {
    let denied =
        OffsetDeleteResponsePartition::default().with_error_code(ErrorCode::TopicAuthorizationFailed.code());
    let partitions =
        topic.partitions.iter().map(|it| denied.clone().with_partition_index(it.partition_index));
    OffsetDeleteResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
}
