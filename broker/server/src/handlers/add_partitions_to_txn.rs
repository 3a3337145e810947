//! AddPartitionsToTxn: from a client up to version 3, and from a broker, for many transactions, after that.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction as Asked;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};
use millrace_state::access::Operation;
use millrace_state::metadata::is_internal_topic;
use millrace_state::transaction::{Flow, Producer};
use millrace_wire::ErrorCode;

use super::Call;
use crate::transactions::{Claim, Results, code_for};

/// More than a broker puts into one request.
const TRANSACTIONS_AT_ONCE: usize = 2048;

pub async fn handle(call: &Call, request: AddPartitionsToTxnRequest) -> AddPartitionsToTxnResponse {
    if call.version >= 4 {
        if let Err(code) = call.require_broker(&[Operation::ClusterAction]) {
            return AddPartitionsToTxnResponse::default().with_error_code(code.code());
        }
        let results = request.transactions.into_iter().map(|asked| async move {
            millrace_runtime::pause().await;
            let results = settle(call, &asked, Flow::NewEpoch).await;
            answer(call, asked, results)
        });
        let results = stream::iter(results).buffered(TRANSACTIONS_AT_ONCE).collect().await;
        return AddPartitionsToTxnResponse::default().with_results_by_transaction(results);
    }
    let asked = Asked::default()
        .with_transactional_id(request.v3_and_below_transactional_id)
        .with_producer_id(request.v3_and_below_producer_id)
        .with_producer_epoch(request.v3_and_below_producer_epoch)
        .with_topics(request.v3_and_below_topics);
    let results = match denials(call, &asked) {
        Some(denials) => denials,
        None => settle(call, &asked, Flow::SameEpoch).await,
    };
    let result = answer(call, asked, results);
    AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(result.topic_results)
}

/// `None` if the client may add them all. Otherwise it adds none.
fn denials(call: &Call, asked: &Asked) -> Option<Results> {
    let on_id = call.require_on_transaction(Operation::Write, &asked.transactional_id);
    let on_topic = |name: &str| match is_internal_topic(name) {
        true => Err(ErrorCode::TopicAuthorizationFailed),
        false => call.require_on_topic(Operation::Write, name),
    };
    let verdicts: Vec<_> =
        asked.topics.iter().map(|topic| on_id.and_then(|()| on_topic(&topic.name))).collect();
    if on_id.is_ok() && verdicts.iter().all(Result::is_ok) {
        return None;
    }
    let image = &call.shard.image();
    let results = asked.topics.iter().zip(verdicts).flat_map(|(topic, verdict)| {
        topic.partitions.iter().map(move |&index| {
            verdict.and(Err(match image.has_partition(&topic.name, index) {
                true => ErrorCode::OperationNotAttempted,
                false => ErrorCode::UnknownTopicOrPartition,
            }))
        })
    });
    Some(results.collect())
}

async fn settle(call: &Call, asked: &Asked, flow: Flow) -> Results {
    let partitions = asked.topics.iter().flat_map(|topic| {
        let name = Arc::<str>::from(topic.name.as_str());
        topic.partitions.iter().map(move |&index| (name.clone(), index))
    });
    let claim = Claim {
        transactional_id: asked.transactional_id.0.clone(),
        producer: Producer { id: asked.producer_id.0, epoch: asked.producer_epoch },
        partitions: partitions.collect(),
        add: (!asked.verify_only).then_some(flow),
    };
    claim.settle_here(&call.shard).await
}

fn answer(call: &Call, asked: Asked, results: Results) -> AddPartitionsToTxnResult {
    let mut results = results.into_iter();
    let topics = asked.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut results).map(|(&index, result)| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(index)
                .with_partition_error_code(code_for(result, call.version >= 2))
        });
        AddPartitionsToTxnTopicResult::default()
            .with_results_by_partition(partitions.collect())
            .with_name(topic.name)
    });
    AddPartitionsToTxnResult::default()
        .with_topic_results(topics.collect())
        .with_transactional_id(asked.transactional_id)
}
