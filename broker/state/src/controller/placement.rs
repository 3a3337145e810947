//! Which brokers hold a partition.
//!
//! Brokers stand in a ring that alternates between racks. Leaders go round it, and each leader's followers
//! come from further along, at a distance that changes with every round, so that a broker's load falls on
//! all the others when it fails. A rack that a partition lacks goes first, and then a broker that is up.

use std::collections::BTreeMap;
use std::ops::Range;

use millrace_wire::ErrorCode;

use super::Refusal;
use crate::metadata::{BrokerImage, Image, NodeId};

/// The replicas of the partitions `indexes`. Partition 0 is, or would be, led by `first_leader`.
pub(super) fn spread(
    image: &Image,
    first_leader: Option<NodeId>,
    indexes: Range<usize>,
    replication_factor: usize,
) -> Result<Vec<Vec<NodeId>>, Refusal> {
    let ring = ring(image);
    let leaders: Vec<_> = (0..ring.len()).filter(|at| image.is_active(ring[*at].id)).collect();
    if replication_factor > ring.len() || leaders.is_empty() {
        let count = if leaders.is_empty() { "none running".to_owned() } else { ring.len().to_string() };
        let message = format!(
            "A replication factor of {replication_factor} needs as many brokers, and the cluster has {count}."
        );
        return Err(Refusal::new(ErrorCode::InvalidReplicationFactor, message));
    }
    // A new topic goes on where all the others together left off, which balances small topics too.
    let start = leaders.iter().position(|at| Some(ring[*at].id) == first_leader);
    let start = start.unwrap_or(image.partition_count);
    let place = |index: usize| {
        let leader = leaders[(start + index) % leaders.len()];
        let round = start / leaders.len() + index / leaders.len();
        let mut others = [&ring[leader + 1..], &ring[..leader]].concat();
        others.rotate_left(round % (ring.len() - 1).max(1));
        fill(image, vec![ring[leader].id], others, replication_factor)
    };
    Ok(indexes.map(place).collect())
}

/// `replicas` with active brokers added, up to `count`. `None` if there is none to add.
pub(super) fn widened(image: &Image, replicas: &[NodeId], index: usize, count: usize) -> Option<Vec<NodeId>> {
    let mut others = ring(image);
    others.retain(|broker| image.is_active(broker.id) && !replicas.contains(&broker.id));
    let turn = index.checked_rem(others.len())?;
    others.rotate_left(turn);
    let mut widened = fill(image, replicas.to_vec(), others, count);
    // Otherwise the first broker would go on leading every partition.
    let turn = index % widened.len();
    widened.rotate_left(turn);
    Some(widened)
}

fn ring(image: &Image) -> Vec<&BrokerImage> {
    let mut seen_of_rack = BTreeMap::new();
    let mut ring: Vec<_> = image.brokers.values().map(|broker| &**broker).collect();
    ring.sort_by_cached_key(|broker| {
        let nth = *seen_of_rack.entry(broker.rack.as_deref()).and_modify(|seen| *seen += 1).or_insert(0);
        (nth, broker.rack.clone())
    });
    ring
}

fn fill(image: &Image, mut chosen: Vec<NodeId>, mut others: Vec<&BrokerImage>, count: usize) -> Vec<NodeId> {
    let mut racks: Vec<_> = chosen.iter().filter_map(|id| Some(&image.brokers.get(id)?.rack)).collect();
    while chosen.len() < count {
        let cost = |broker: &BrokerImage| {
            (
                racks.iter().filter(|rack| ***rack == broker.rack).count(),
                broker.fenced || broker.shutting_down,
            )
        };
        let Some(best) = (0..others.len()).min_by_key(|at| cost(others[*at])) else { break };
        let broker = others.remove(best);
        chosen.push(broker.id);
        racks.push(&broker.rack);
    }
    chosen
}

/// Checks the brokers that a user chose for a new partition.
pub(super) fn check_new(
    image: &Image,
    replicas: &[NodeId],
    replication_factor: usize,
) -> Result<(), Refusal> {
    check_replicas(image, replicas)?;
    let count = replicas.len();
    if count != replication_factor {
        return Err(bad_assignment(format!(
            "a partition has {count} replicas, and others {replication_factor}"
        )));
    }
    if !replicas.iter().any(|broker| image.is_active(*broker)) {
        return Err(bad_assignment(format!("none of the brokers {replicas:?} is running")));
    }
    Ok(())
}

pub(super) fn check_replicas(image: &Image, replicas: &[NodeId]) -> Result<(), Refusal> {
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
    Ok(())
}

pub(super) fn bad_assignment(problem: impl std::fmt::Display) -> Refusal {
    Refusal::new(
        ErrorCode::InvalidReplicaAssignment,
        format!("The replica assignment is invalid: {problem}."),
    )
}
