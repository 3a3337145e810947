//! TxnOffsetCommit.

use std::sync::Arc;

use kafka_protocol::messages::txn_offset_commit_response::TxnOffsetCommitResponseTopic;
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};
use millrace_state::access::Operation;
use millrace_state::group::answer_txn_offset_commit;
use millrace_wire::ErrorCode;

use super::Call;
use crate::coordinator::commit_in_transaction;

pub async fn handle(call: &Call, mut request: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse {
    let admission = call
        .require_on_transaction(Operation::Write, &request.transactional_id)
        .and_then(|()| call.require_on_group(Operation::Read, &request.group_id));
    if admission.is_err() {
        return TxnOffsetCommitResponse::default()
            .with_topics(answer_txn_offset_commit(&request, |_, _| admission));
    }
    let denied = call.take_denied(Operation::Read, &mut request.topics, |topic| &topic.name);
    let denied = TxnOffsetCommitRequest::default().with_topics(denied);
    let mut topics = commit(call, request).await;
    topics.extend(answer_txn_offset_commit(&denied, |_, _| Err(ErrorCode::TopicAuthorizationFailed)));
    TxnOffsetCommitResponse::default().with_topics(topics)
}

async fn commit(call: &Call, request: TxnOffsetCommitRequest) -> Vec<TxnOffsetCommitResponseTopic> {
    let (request, image) = (Arc::new(request), call.shard.image());
    let exists = |topic: &str, index: i32| {
        image.topic_named(topic).is_some_and(|topic| topic.partitions.get(index as usize).is_some())
    };
    let has_known = request
        .topics
        .iter()
        .any(|topic| topic.partitions.iter().any(|partition| exists(&topic.name, partition.partition_index)));
    // These two must not add a partition to the transaction.
    let topics = if !has_known {
        Err(ErrorCode::UnknownTopicOrPartition)
    } else if request.group_id.is_empty() {
        Err(ErrorCode::InvalidGroupId)
    } else {
        commit_in_transaction(call, request.clone()).await
    };
    let refuse_all = |code| {
        answer_txn_offset_commit(&request, |topic, index| {
            Err(if exists(topic, index) { code } else { ErrorCode::UnknownTopicOrPartition })
        })
    };
    topics.unwrap_or_else(refuse_all)
}
