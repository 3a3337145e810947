//! ListPartitionReassignments.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    ListPartitionReassignmentsRequest as Request, ListPartitionReassignmentsResponse as Response,
};
use millrace_state::access::Operation;
use millrace_state::controller::Command;
use millrace_state::metadata::TopicImage;

use super::Call;
use super::admin::{broker_ids, decide, error_fields, topic_name, unauthorized};

pub async fn handle(call: &Call, request: Request) -> Response {
    if let Err(code) = call.require_on_cluster(Operation::Describe) {
        let (code, message) = error_fields::<()>(&Err(unauthorized(code)));
        let topics = request.topics.into_iter().flatten().map(echo).collect();
        return Response::default().with_error_code(code).with_error_message(message).with_topics(topics);
    }
    // Tools take an empty list for "finished", so this broker first catches up with the controller.
    let nothing = Command::AlterReassignments { moves: Vec::new(), allow_replication_factor_change: true };
    let caught_up = decide(call, nothing, request.timeout_ms).await;
    let (code, message) = error_fields(&caught_up);
    let response = Response::default().with_error_code(code).with_error_message(message);
    if caught_up.is_err() {
        return response;
    }
    let image = call.shard.image();
    let Some(listed) = request.topics else {
        return response.with_topics(image.topics.values().filter_map(|it| ongoing(it, |_| true)).collect());
    };
    let mut wanted = BTreeMap::<_, BTreeSet<i32>>::new();
    for topic in &listed {
        wanted.entry(topic.name.as_str()).or_default().extend(&topic.partition_indexes);
    }
    let found = wanted
        .iter()
        .filter_map(|(name, indexes)| ongoing(image.topic_named(name)?, |it| indexes.contains(&it)));
    response.with_topics(found.collect())
}

fn echo(topic: ListPartitionReassignmentsTopics) -> OngoingTopicReassignment {
    let bare = |index| OngoingPartitionReassignment::default().with_partition_index(index);
    let partitions = topic.partition_indexes.into_iter().map(bare).collect();
    OngoingTopicReassignment::default().with_name(topic.name).with_partitions(partitions)
}

fn ongoing(topic: &TopicImage, is_wanted: impl Fn(i32) -> bool) -> Option<OngoingTopicReassignment> {
    let moving =
        (0..).zip(&topic.partitions).filter(|(index, state)| state.is_reassigning() && is_wanted(*index));
    let partitions = Vec::from_iter(moving.map(|(index, state)| {
        OngoingPartitionReassignment::default()
            .with_partition_index(index)
            .with_replicas(broker_ids(&state.replicas))
            .with_adding_replicas(broker_ids(&state.adding))
            .with_removing_replicas(broker_ids(&state.removing))
    }));
    (!partitions.is_empty()).then(|| {
        OngoingTopicReassignment::default().with_name(topic_name(&topic.name)).with_partitions(partitions)
    })
}
