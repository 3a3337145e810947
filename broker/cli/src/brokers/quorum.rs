//! `millrace brokers --quorum`.

use std::io::Write;

use anyhow::{Context, Result};
use kafka_protocol::messages::DescribeQuorumRequest;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::describe_quorum_response::ReplicaState;
use millrace_client::{Cluster, topic_name};
use millrace_wire::Id128;
use serde_json::json;

use super::roster::Roster;
use crate::connect::check;
use crate::output::{Column, Output};

const METADATA_TOPIC: &str = "__cluster_metadata";
/// Those of `kafka-metadata-quorum describe --replication`, and then ours.
const COLUMNS: &[Column] = &[
    ("NodeId", "id", 0),
    ("DirectoryId", "directory_id", 0),
    ("LogEndOffset", "log_end_offset", 0),
    ("Lag", "lag", 0),
    ("LastFetchTimestamp", "last_fetch_timestamp", 0),
    ("LastCaughtUpTimestamp", "last_caught_up_timestamp", 0),
    ("Status", "status", 0),
    ("Endpoints", "endpoints", 0),
];

pub fn run(cluster: &mut Cluster, as_json: bool, out: &mut Output) -> Result<()> {
    const FAILED: &str = "cannot describe the quorum, which needs a majority of the controllers to be up";
    let topic = TopicData::default()
        .with_topic_name(topic_name(METADATA_TOPIC))
        .with_partitions(vec![PartitionData::default()]);
    let request = DescribeQuorumRequest::default().with_topics(vec![topic]);
    let response = cluster.controller()?.request(&request, 0..=2).context(FAILED)?;
    check(response.error_code, response.error_message.as_ref()).context(FAILED)?;
    let log = response.topics.iter().flat_map(|topic| &topic.partitions).next().context(FAILED)?;
    check(log.error_code, log.error_message.as_ref()).context(FAILED)?;

    let leader = log.current_voters.iter().find(|voter| voter.replica_id == log.leader_id);
    let known = |number: i64| (number >= 0).then_some(number);
    let row = |replica: &ReplicaState, status: &str| {
        let nodes = response.nodes.iter().filter(|node| node.node_id == replica.replica_id);
        let listeners = nodes.flat_map(|node| &node.listeners);
        let end = known(replica.log_end_offset);
        json!({
            "id": replica.replica_id.0,
            "directory_id": Id128(replica.replica_directory_id.into_bytes()).to_string(),
            "log_end_offset": end,
            "lag": leader.zip(end).map(|(leader, end)| leader.log_end_offset - end),
            "last_fetch_timestamp": known(replica.last_fetch_timestamp),
            "last_caught_up_timestamp": known(replica.last_caught_up_timestamp),
            "status": if leader == Some(replica) { "Leader" } else { status },
            "endpoints": listeners.map(|at| format!("{}://{}:{}", at.name, at.host, at.port)).collect::<Vec<_>>(),
        })
    };
    let voters = log.current_voters.iter().map(|voter| row(voter, "Follower"));
    let rows: Vec<_> = voters.chain(log.observers.iter().map(|observer| row(observer, "Observer"))).collect();

    let (cluster_id, leader_id) = (Roster::ask(cluster)?.cluster_id, log.leader_id.0);
    let (epoch, high_watermark) = (log.leader_epoch, log.high_watermark);
    if as_json {
        return Ok(out.json(json!({
            "cluster_id": cluster_id,
            "leader_id": leader_id,
            "leader_epoch": epoch,
            "high_watermark": high_watermark,
            "nodes": rows,
        }))?);
    }
    writeln!(out, "ClusterId:     {cluster_id}\nLeaderId:      {leader_id}")?;
    writeln!(out, "LeaderEpoch:   {epoch}\nHighWatermark: {high_watermark}\n")?;
    Ok(out.table(COLUMNS, &rows)?)
}
