//! ElectLeaders.

use indexmap::IndexMap;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};
use millrace_state::access::Operation;
use millrace_state::controller::{Command, Elected, Election, MAX_PARTITIONS, Outcome, Refusal};

use super::Call;
use super::admin::{
    change, check_partition_count, decide, error_fields, invalid_request, plausible_name, topic_name,
    unauthorized,
};

pub async fn handle(call: &Call, request: ElectLeadersRequest) -> ElectLeadersResponse {
    let ElectLeadersRequest { election_type, topic_partitions, timeout_ms, .. } = request;
    let count = topic_partitions.iter().flatten().map(|topic| topic.partitions.len()).sum();
    let admission = call.require_on_cluster(Operation::Alter).map_err(unauthorized);
    let election = admission.and(check_partition_count(count, MAX_PARTITIONS)).and(match election_type {
        0 => Ok(Election::Preferred),
        1 => Ok(Election::Unclean),
        other => Err(invalid_request(&format!("Unknown election type {other}."))),
    });
    let results = match (election, &topic_partitions) {
        (Ok(election), Some(topics)) => Ok(elect_listed(call, election, topics, timeout_ms).await),
        (Ok(election), None) => elect_all(call, election, timeout_ms).await,
        (Err(refusal), _) => Err(refusal),
    };
    let response = ElectLeadersResponse::default();
    let code = match results {
        Ok(results) => return response.with_replica_election_results(results),
        Err(refusal) => refusal.code.code(),
    };
    // v0 has no error for the whole request.
    let refuse = |topic: TopicPartitions| {
        let result = |index| PartitionResult::default().with_partition_id(index).with_error_code(code);
        let results = topic.partitions.into_iter().map(|index| result(index).with_error_message(None));
        ReplicaElectionResult::default().with_topic(topic.topic).with_partition_result(results.collect())
    };
    response
        .with_error_code(if call.version > 0 { code } else { 0 })
        .with_replica_election_results(topic_partitions.into_iter().flatten().map(refuse).collect())
}

async fn elect_listed(
    call: &Call,
    election: Election,
    topics: &[TopicPartitions],
    timeout_ms: i32,
) -> Vec<ReplicaElectionResult> {
    let items = topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|index| Ok((plausible_name(&topic.topic)?, *index))));
    let command = |partitions| Command::ElectLeaders { election, partitions: Some(partitions) };
    let results = |outcome: Outcome| outcome.into_elections().into_iter().map(|it| it.result).collect();
    let mut decided = change(call, items, timeout_ms, command, results).await.into_iter();
    let of_topic = |topic: &TopicPartitions| {
        let results = topic.partitions.iter().zip(&mut decided).map(|(index, it)| result(*index, &it));
        ReplicaElectionResult::default()
            .with_topic(topic.topic.clone())
            .with_partition_result(results.collect())
    };
    topics.iter().map(of_topic).collect()
}

async fn elect_all(
    call: &Call,
    election: Election,
    timeout_ms: i32,
) -> Result<Vec<ReplicaElectionResult>, Refusal> {
    let outcome = decide(call, Command::ElectLeaders { election, partitions: None }, timeout_ms).await?;
    let mut by_topic = IndexMap::<_, Vec<_>>::new();
    for Elected { topic, partition, result: decided } in outcome.into_elections() {
        by_topic.entry(topic).or_default().push(result(partition, &decided));
    }
    let of_topic = |(name, results): (String, _)| {
        ReplicaElectionResult::default().with_topic(topic_name(&name)).with_partition_result(results)
    };
    Ok(by_topic.into_iter().map(of_topic).collect())
}

fn result(index: i32, decided: &Result<(), Refusal>) -> PartitionResult {
    let (code, message) = error_fields(decided);
    PartitionResult::default().with_partition_id(index).with_error_code(code).with_error_message(message)
}
