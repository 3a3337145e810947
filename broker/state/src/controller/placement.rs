//! Which brokers hold a new partition.

use std::ops::Range;

use millrace_wire::{ErrorCode, TopicId};

use super::Refusal;
use crate::metadata::{Image, NodeId, PartitionImage};

/// Deals `indexes` out to the live brokers in turn, from a start that depends on the topic.
pub(super) fn spread(
    image: &Image,
    topic: TopicId,
    indexes: Range<usize>,
    replication_factor: usize,
) -> Result<Vec<PartitionImage>, Refusal> {
    let live: Vec<NodeId> = image.live_brokers().map(|broker| broker.id).collect();
    if replication_factor > live.len() {
        let message = format!(
            "A replication factor of {replication_factor} needs as many brokers, and the cluster has {}.",
            live.len()
        );
        return Err(Refusal::new(ErrorCode::InvalidReplicationFactor, message));
    }
    let start = usize::from(topic.0.0[0]);
    let place = |index: usize| {
        let replicas: Vec<_> =
            (0..replication_factor).map(|nth| live[(start + index + nth) % live.len()]).collect();
        new_partition(replicas.clone(), replicas)
    };
    Ok(indexes.map(place).collect())
}

/// A partition on the brokers that the user chose.
pub(super) fn assigned(
    image: &Image,
    replicas: Vec<NodeId>,
    replication_factor: usize,
) -> Result<PartitionImage, Refusal> {
    if replicas.is_empty() {
        return Err(bad_assignment("a partition has no replicas"));
    }
    for (nth, broker) in replicas.iter().enumerate() {
        if !image.brokers.contains_key(broker) {
            return Err(bad_assignment(format!("broker {broker} is not registered")));
        }
        if replicas[..nth].contains(broker) {
            return Err(bad_assignment(format!("a partition lists broker {broker} twice")));
        }
    }
    if replicas.len() != replication_factor {
        let count = replicas.len();
        return Err(bad_assignment(format!(
            "a partition has {count} replicas, and others {replication_factor}"
        )));
    }
    let isr: Vec<_> = replicas.iter().copied().filter(|broker| image.is_live(*broker)).collect();
    if isr.is_empty() {
        return Err(bad_assignment(format!("none of the brokers {replicas:?} is running")));
    }
    Ok(new_partition(replicas, isr))
}

pub(super) fn bad_assignment(problem: impl std::fmt::Display) -> Refusal {
    Refusal::new(
        ErrorCode::InvalidReplicaAssignment,
        format!("The replica assignment is invalid: {problem}."),
    )
}

fn new_partition(replicas: Vec<NodeId>, isr: Vec<NodeId>) -> PartitionImage {
    PartitionImage {
        leader: isr[0],
        leader_epoch: 0,
        partition_epoch: 0,
        replicas,
        isr,
        eligible: Vec::new(),
        last_known_eligible: Vec::new(),
    }
}
