//! OffsetCommit.

use std::sync::Arc;

use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestTopic;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use millrace_state::access::Operation;
use millrace_wire::ErrorCode;

use super::Call;
use crate::coordinator::ask;

pub async fn handle(call: &Call, mut request: OffsetCommitRequest) -> OffsetCommitResponse {
    if let Err(code) = call.require_on_group(Operation::Read, &request.group_id) {
        return OffsetCommitResponse::default().with_topics(refuse_all(&request.topics, code));
    }
    let denied = call.take_denied(Operation::Read, &mut request.topics, |topic| &topic.name);
    let request = Arc::new(request);
    let topics = ask(
        call,
        request.clone(),
        |request| &request.group_id,
        |groups, caller, request| groups.commit_offsets(caller.version, request),
    );
    let mut topics = topics.await.unwrap_or_else(|code| refuse_all(&request.topics, code));
    topics.extend(refuse_all(&denied, ErrorCode::TopicAuthorizationFailed));
    OffsetCommitResponse::default().with_topics(topics)
}

fn refuse_all(topics: &[OffsetCommitRequestTopic], code: ErrorCode) -> Vec<OffsetCommitResponseTopic> {
    let refused = OffsetCommitResponsePartition::default().with_error_code(code.code());
    let topics = topics.iter().map(|topic| {
        let partitions =
            topic.partitions.iter().map(|each| refused.clone().with_partition_index(each.partition_index));
        OffsetCommitResponseTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    topics.collect()
}
