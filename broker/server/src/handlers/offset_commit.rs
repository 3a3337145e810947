//! OffsetCommit.

use std::sync::Arc;

use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use millrace_wire::ErrorCode;

use super::Call;
use crate::coordinator::ask;

pub async fn handle(call: &Call, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let request = Arc::new(request);
    let topics = ask(
        call,
        request.clone(),
        |request| &request.group_id,
        |groups, caller, request| groups.commit_offsets(caller.version, request),
    );
    OffsetCommitResponse::default()
        .with_topics(topics.await.unwrap_or_else(|code| refuse_all(&request, code)))
}

fn refuse_all(request: &OffsetCommitRequest, code: ErrorCode) -> Vec<OffsetCommitResponseTopic> {
    let refused = OffsetCommitResponsePartition::default().with_error_code(code.code());
    let topics = request.topics.iter().map(|topic| {
        let partitions =
            topic.partitions.iter().map(|each| refused.clone().with_partition_index(each.partition_index));
        OffsetCommitResponseTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    topics.collect()
}
