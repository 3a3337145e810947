//! DescribeQuorum, as the active controller sees it.

use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::{DescribeQuorumRequest, DescribeQuorumResponse};
use millrace_state::access::Operation;
use millrace_wire::ErrorCode;
use uuid::Uuid;

use super::Call;
use super::admin::{text, topic_name, unauthorized};
use crate::control::{NodeProgress, QuorumState};

const METADATA_TOPIC: &str = "__cluster_metadata";

/// Kafka tells a wiped voter from its former self by a directory id. Here the Raft id does that.
pub fn directory_id(raft_id: u64) -> Uuid {
    Uuid::from_u64_pair(0, raft_id)
}

pub async fn handle(call: &Call, request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    let refuse = |code: ErrorCode, message: &str| {
        DescribeQuorumResponse::default().with_error_code(code.code()).with_error_message(Some(text(message)))
    };
    if let Err(code) = call.require_on_cluster(Operation::Describe) {
        return refuse(code, &unauthorized(code).message);
    }
    let is_metadata_log = matches!(&request.topics[..], [topic]
        if topic.topic_name.as_str() == METADATA_TOPIC && topic.partitions.iter().map(|it| it.partition_index).eq([0]));
    if !is_metadata_log {
        return refuse(
            ErrorCode::UnknownTopicOrPartition,
            "The only quorum is that of __cluster_metadata-0.",
        );
    }
    match call.shard.control().describe_quorum().await {
        Ok(quorum) => describe(&quorum, call.version),
        Err(code) => refuse(code, "No controller is active: a majority of them must run."),
    }
}

fn describe(quorum: &QuorumState, version: i16) -> DescribeQuorumResponse {
    let state = |node: &NodeProgress| {
        ReplicaState::default()
            .with_replica_id(node.member.node_id.into())
            .with_replica_directory_id(if version >= 2 {
                directory_id(node.member.raft_id)
            } else {
                Uuid::nil()
            })
            .with_log_end_offset(if node.position < 0 { -1 } else { node.position + 1 })
            .with_last_fetch_timestamp(node.heard_at_ms)
            .with_last_caught_up_timestamp(node.caught_up_at_ms)
    };
    let those = |votes| quorum.nodes.iter().filter(move |node| node.member.votes == votes);
    let partition = PartitionData::default()
        .with_leader_id(quorum.leader_id.into())
        .with_leader_epoch(quorum.term as i32)
        .with_high_watermark(quorum.position as i64 + 1)
        .with_current_voters(those(true).map(state).collect())
        .with_observers(those(false).map(state).collect());
    let node = |voter: &NodeProgress| {
        let listeners = voter.member.endpoint.iter().map(|it| {
            Listener::default().with_name(text(&it.listener)).with_host(text(&it.host)).with_port(it.port)
        });
        Node::default().with_node_id(voter.member.node_id.into()).with_listeners(listeners.collect())
    };
    let topic =
        TopicData::default().with_topic_name(topic_name(METADATA_TOPIC)).with_partitions(vec![partition]);
    let nodes = those(true).filter(|_| version >= 2).map(node).collect();
    DescribeQuorumResponse::default().with_topics(vec![topic]).with_nodes(nodes)
}
