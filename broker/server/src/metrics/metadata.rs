//! The figures that come from the metadata: the health of in-sync sets, and how they change.

use imbl::ordmap::DiffItem;
use millrace_http::metrics::{Cluster, Replication};
use millrace_state::metadata::{Image, NO_LEADER, NodeId, PartitionImage};

use super::counters::COUNTERS;
use crate::shard::{Shard, ShardId};

pub fn apply_image(shard: &Shard, before: &Image) {
    let (image, is_first) = (shard.image(), shard.id == ShardId(0));
    COUNTERS.with_borrow_mut(|counters| {
        counters.is_gathered = true;
        if image.deletion_order.back() != before.deletion_order.back() {
            counters.topics.retain(|id, _| image.topics.contains_key(id));
        }
        if is_first {
            count_isr_changes(&mut counters.replication, before, &image, shard.node.id);
        }
    });
}

fn count_isr_changes(counts: &mut Replication, before: &Image, after: &Image, node_id: NodeId) {
    for change in before.topics.diff(&after.topics) {
        let DiffItem::Update { old: (_, old), new: (_, new) } = change else { continue };
        for (old, new) in old.partitions.iter().zip(&new.partitions).filter(|(_, new)| new.leader == node_id)
        {
            // A replica that was moved away has not fallen behind.
            let left = old.isr.iter().filter(|id| !new.isr.contains(id) && new.replicas.contains(id));
            counts.isr_shrinks += left.count() as u64;
            counts.isr_expands += new.isr.iter().filter(|id| !old.isr.contains(id)).count() as u64;
        }
    }
}

fn partitions(image: &Image) -> impl Iterator<Item = &PartitionImage> {
    image.topics.values().flat_map(|topic| &topic.partitions)
}

pub(super) fn cluster(image: &Image, node_id: NodeId) -> Cluster {
    let live_brokers = image.live_brokers().count();
    Cluster {
        id: image.cluster_id.to_string(),
        node_id,
        is_fenced: !image.is_live(node_id),
        live_brokers,
        fenced_brokers: image.brokers.len() - live_brokers,
        topics: image.topics.len(),
        partitions: image.partition_count,
        offline_partitions: partitions(image).filter(|it| it.leader == NO_LEADER).count(),
    }
}

pub(super) fn isr_health(image: &Image, node_id: NodeId) -> Replication {
    let mut health = Replication::default();
    for partition in partitions(image).filter(|it| it.leader == node_id) {
        // As in Kafka, a replica that is being added is not missed yet.
        let expected = partition.replicas.len().saturating_sub(partition.adding.len());
        health.under_replicated += usize::from(partition.isr.len() < expected);
        health.under_min_isr += usize::from(partition.isr.len() < partition.min_isr);
        health.reassigning += usize::from(partition.is_reassigning());
    }
    health
}
