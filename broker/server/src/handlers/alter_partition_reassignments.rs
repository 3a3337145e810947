//! AlterPartitionReassignments.

use kafka_protocol::messages::alter_partition_reassignments_request::ReassignableTopic;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest as Request, AlterPartitionReassignmentsResponse as Response,
};
use millrace_state::access::Operation;
use millrace_state::controller::{Command, MAX_ITEMS_PER_COMMAND, Outcome, Reassignment};

use super::Call;
use super::admin::{change, check_partition_count, error_fields, node_ids, plausible_name, unauthorized};

pub async fn handle(call: &Call, request: Request) -> Response {
    let Request { timeout_ms, allow_replication_factor_change, topics, .. } = request;
    let size =
        check_partition_count(topics.iter().map(|it| it.partitions.len()).sum(), MAX_ITEMS_PER_COMMAND);
    let admission = call.require_on_cluster(Operation::Alter).map_err(unauthorized);
    let (code, message) = error_fields(&admission.clone().and(size.clone()));
    let response = Response::default()
        .with_allow_replication_factor_change(allow_replication_factor_change)
        .with_error_code(code)
        .with_error_message(message);
    if size.is_err() {
        return response;
    }
    let items = topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|asked| {
            admission.clone()?;
            let target = asked.replicas.as_deref().map(node_ids);
            Ok(Reassignment { topic: plausible_name(&topic.name)?, partition: asked.partition_index, target })
        })
    });
    let command = |moves| Command::AlterReassignments { moves, allow_replication_factor_change };
    let mut decided = change(call, items, timeout_ms, command, Outcome::into_reassignments).await.into_iter();
    let of_topic = |topic: ReassignableTopic| {
        let partitions = topic.partitions.iter().zip(&mut decided).map(|(asked, decided)| {
            let (code, message) = error_fields(&decided);
            ReassignablePartitionResponse::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code)
                .with_error_message(message)
        });
        ReassignableTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
    };
    response.with_responses(topics.into_iter().map(of_topic).collect())
}
