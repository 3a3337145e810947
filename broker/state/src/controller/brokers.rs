//! Broker registration and producer-id blocks.

use std::ops::Range;

use millrace_wire::{ErrorCode, Id128};

use super::{Draft, PRODUCER_ID_BLOCK, Refusal, Registration};
use crate::metadata::records::{
    BrokerV1, ClusterV1, FeatureLevelV1, FencingV1, PartitionV1, PartitionsV1, ProducerIdsV1,
};
use crate::metadata::{BrokerImage, FEATURE_LEVEL, NodeId, PartitionImage};

impl Draft<'_> {
    pub(super) fn register(&mut self, registration: Registration) -> Result<i64, Refusal> {
        let Registration { cluster_id, id, incarnation, endpoints, rack, directories } = registration;
        if self.image.feature_level == 0 {
            self.emit(FeatureLevelV1 { level: FEATURE_LEVEL });
            self.emit(ClusterV1 { id: cluster_id.0 });
        } else if self.image.cluster_id != cluster_id {
            let message =
                format!("Broker {id} is of cluster {cluster_id}, not of {}.", self.image.cluster_id);
            return Err(Refusal::new(ErrorCode::InconsistentClusterId, message));
        }
        // Following the log's position keeps epochs rising even for an id that was unregistered in between.
        let last_epoch = self.image.brokers.get(&id).map_or(0, |broker| broker.epoch);
        let epoch = last_epoch.max(self.image.position as i64) + 1;
        self.emit(BrokerV1::from(BrokerImage {
            id,
            epoch,
            fenced: true,
            endpoints,
            rack,
            directories,
            incarnation,
            max_feature_level: FEATURE_LEVEL,
        }));
        self.emit(FencingV1 { broker: id, broker_epoch: epoch, fenced: false });
        self.elect_sole_replica(id);
        Ok(epoch)
    }

    /// A restarted broker may have lost its unsynced tail. A new leader epoch lets clients find that out.
    fn elect_sole_replica(&mut self, broker: NodeId) {
        let elected = |(index, partition): (usize, &PartitionImage)| {
            (partition.replicas == [broker]).then(|| PartitionV1 {
                index: index as u32,
                leader: broker,
                leader_epoch: partition.leader_epoch + 1,
                partition_epoch: partition.partition_epoch + 1,
                replicas: vec![broker],
                isr: vec![broker],
                eligible: Vec::new(),
                last_known_eligible: Vec::new(),
            })
        };
        for topic in self.image.topics.clone().values() {
            let partitions: Vec<_> = topic.partitions.iter().enumerate().filter_map(elected).collect();
            if !partitions.is_empty() {
                self.emit(PartitionsV1 { topic: topic.id.0.0, partitions });
            }
        }
    }

    pub(super) fn allocate_producer_ids(
        &mut self,
        broker: NodeId,
        incarnation: Id128,
    ) -> Result<Range<i64>, Refusal> {
        let Some(registered) = self.image.brokers.get(&broker).filter(|it| it.incarnation == incarnation)
        else {
            let message = format!("This run of broker {broker} is not the registered one.");
            return Err(Refusal::new(ErrorCode::StaleBrokerEpoch, message));
        };
        let first = self.image.next_producer_id;
        let next = first + PRODUCER_ID_BLOCK;
        self.emit(ProducerIdsV1 { broker, broker_epoch: registered.epoch, next });
        Ok(first..next)
    }
}
