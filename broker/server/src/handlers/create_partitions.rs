//! CreatePartitions.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};
use millrace_state::access::Operation;
use millrace_state::controller::{Command, Growth, Refusal};
use millrace_state::metadata::{CONSUMER_OFFSETS_TOPIC, TRANSACTION_STATE_TOPIC};
use millrace_wire::ErrorCode;

use super::Call;
use super::admin::{error_fields, node_ids, once_each, unauthorized};
use super::mutations::mutate_topics;

const FIRST_VERSION_WITH_QUOTA_ERROR: i16 = 3;

pub async fn handle(call: &Call, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let CreatePartitionsRequest { topics, timeout_ms, validate_only, .. } = request;
    let (names, topics): (Vec<_>, Vec<_>) = once_each(topics, |topic| topic.name.clone()).into_iter().unzip();
    let command = |topics| Command::CreatePartitions { topics, validate_only };
    let decided = mutate_topics(
        call,
        FIRST_VERSION_WITH_QUOTA_ERROR,
        topics.into_iter().map(|it| growth(call, it?)),
        timeout_ms,
        command,
    )
    .await;
    let results = names.into_iter().zip(decided).map(|(name, decided)| {
        let (code, message) = error_fields(&decided);
        CreatePartitionsTopicResult::default()
            .with_name(name)
            .with_error_code(code)
            .with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}

fn growth(call: &Call, topic: CreatePartitionsTopic) -> Result<Growth, Refusal> {
    call.require_on_topic(Operation::Alter, &topic.name).map_err(unauthorized)?;
    if topic.name.as_str() == CONSUMER_OFFSETS_TOPIC {
        let message =
            "The offsets topic cannot grow: groups would move to partitions that lack their offsets.";
        return Err(Refusal::new(ErrorCode::InvalidPartitions, message));
    }
    if topic.name.as_str() == TRANSACTION_STATE_TOPIC {
        let message =
            "The transaction state topic cannot grow: ids would move to partitions that lack their state.";
        return Err(Refusal::new(ErrorCode::InvalidPartitions, message));
    }
    let assignments = topic.assignments.map(|all| all.iter().map(|it| node_ids(&it.broker_ids)).collect());
    Ok(Growth { name: topic.name.to_string(), count: topic.count, assignments })
}
