//! From records to an image, and back.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_wire::{Id128, TopicId};

use super::names::undotted;
use super::records::{
    BrokerConfigsV1, BrokerV1, ClusterV1, FeatureLevelV1, FencingV1, OfflineReplicasV1, PartitionV1,
    PartitionsV1, ProducerIdsV1, Record, TopicConfigsV1, TopicDeletedV1, TopicGrowthV1, TopicV1,
};
use super::stored::DecodeError;
use super::{Image, NodeId, PartitionImage, TopicImage};

/// The highest feature level that this release understands. A broker registers with it.
pub const FEATURE_LEVEL: u16 = OFFLINE_REPLICAS_LEVEL;
/// The level that a new cluster gets. Every release knows it.
pub const FOUNDING_LEVEL: u16 = 1;
/// A broker that knows this level can serve transactions.
pub const TRANSACTIONS_LEVEL: u16 = 2;
/// A node that knows this level can replay ACLs, SCRAM credentials and quotas.
pub const ACCESS_LEVEL: u16 = 3;
/// A broker that knows this level can read which replicas are offline.
pub const OFFLINE_REPLICAS_LEVEL: u16 = 4;
/// The bound on [`Image::deleted_topics`].
pub const DELETIONS_REMEMBERED: usize = 10_000;

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error("the metadata has feature level {0}, and this release knows levels up to {FEATURE_LEVEL}")]
    FeatureLevel(u16),
    #[error("a record names broker {0} with epoch {1}, which is not registered")]
    UnknownBroker(NodeId, i64),
    #[error("a record names topic {0}, which does not exist")]
    UnknownTopic(TopicId),
    #[error("a record creates topic {0:?}, which exists")]
    DuplicateTopic(String),
    #[error("a record adds partition {1} to topic {0} before the lower ones")]
    PartitionGap(TopicId, u32),
    #[error("an ACL, credential or quota is of a kind that this release does not know")]
    UnknownCode,
}

impl Image {
    /// Applies one record. After an error the image is of no further use.
    pub fn replay(&mut self, record: Record) -> Result<(), ReplayError> {
        match record {
            Record::Cluster(cluster) => self.cluster_id = Id128(cluster.id),
            Record::FeatureLevel(FeatureLevelV1 { level }) if level > FEATURE_LEVEL => {
                return Err(ReplayError::FeatureLevel(level));
            }
            Record::FeatureLevel(FeatureLevelV1 { level }) => self.feature_level = level,
            Record::Broker(broker) => {
                self.bring_online(broker.id);
                self.brokers.insert(broker.id, Arc::new(broker.into()));
            }
            Record::OfflineReplicas(OfflineReplicasV1 { broker, topic, partitions }) => {
                let topic = self.topic_mut(topic)?;
                for index in partitions {
                    let state = topic.partitions.get_mut(index as usize);
                    let offline = &mut state.ok_or(ReplayError::PartitionGap(topic.id, index))?.offline;
                    if let Err(at) = offline.binary_search(&broker) {
                        offline.insert(at, broker);
                    }
                }
            }
            Record::Fencing(FencingV1 { broker: id, broker_epoch, fenced, shutting_down }) => {
                let broker = self.brokers.get_mut(&id).filter(|broker| broker.epoch == broker_epoch);
                let broker = Arc::make_mut(broker.ok_or(ReplayError::UnknownBroker(id, broker_epoch))?);
                (broker.fenced, broker.starting, broker.shutting_down) = (fenced, false, shutting_down);
            }
            Record::BrokerRemoved(broker) => {
                self.brokers.remove(&broker.id);
                self.broker_configs.remove(&Some(broker.id));
            }
            Record::TopicGrowth(growth) => self.topic_mut(growth.topic)?.grows_to = growth.replicas as usize,
            Record::Topic(topic) => self.add_topic(topic)?,
            Record::Partitions(partitions) => self.set_partitions(partitions)?,
            Record::TopicDeleted(topic) => self.delete_topic(TopicId(Id128(topic.id))),
            Record::TopicConfigs(TopicConfigsV1 { topic, configs }) => {
                self.topic_mut(topic)?.configs = configs.into_iter().collect();
            }
            Record::BrokerConfigs(BrokerConfigsV1 { broker, configs }) => {
                if configs.is_empty() {
                    self.broker_configs.remove(&broker);
                } else {
                    self.broker_configs.insert(broker, Arc::new(configs.into_iter().collect()));
                }
            }
            Record::ProducerIds(block) => self.next_producer_id = block.next,
            Record::Acl(acl) => self.replay_acl(acl).ok_or(ReplayError::UnknownCode)?,
            Record::Scram(credential) => self.replay_scram(credential).ok_or(ReplayError::UnknownCode)?,
            Record::Quota(quota) => self.replay_quota(quota).ok_or(ReplayError::UnknownCode)?,
        }
        Ok(())
    }

    /// Applies records that lie back to back in their envelopes.
    pub fn replay_sealed(&mut self, mut bytes: &[u8]) -> Result<(), ReplayError> {
        while !bytes.is_empty() {
            let (record, rest) = Record::open(bytes)?;
            self.replay(record)?;
            bytes = rest;
        }
        Ok(())
    }

    /// Appends the records that build this image, but for its position, from an empty one.
    pub fn seal_records(&self, out: &mut Vec<u8>) {
        let mut put = |record: Record| record.seal(out);
        let pairs = |configs: &BTreeMap<String, String>| configs.clone().into_iter().collect();
        put(FeatureLevelV1 { level: self.feature_level }.into());
        put(ClusterV1 { id: self.cluster_id.0 }.into());
        put(ProducerIdsV1 { broker: -1, broker_epoch: -1, next: self.next_producer_id }.into());
        for broker in self.brokers.values() {
            put(BrokerV1::from((**broker).clone()).into());
            if !broker.starting {
                let (fenced, shutting_down) = (broker.fenced, broker.shutting_down);
                put(FencingV1 { broker: broker.id, broker_epoch: broker.epoch, fenced, shutting_down }.into());
            }
        }
        for (broker, configs) in &self.broker_configs {
            put(BrokerConfigsV1 { broker: *broker, configs: pairs(configs) }.into());
        }
        self.access_records().for_each(&mut put);
        for deleted in &self.deletion_order {
            put(TopicDeletedV1 { id: deleted.0.0 }.into());
        }
        for topic in self.topics.values() {
            let id = topic.id.0.0;
            put(TopicV1 { id, name: topic.name.to_string() }.into());
            if !topic.configs.is_empty() {
                put(TopicConfigsV1 { topic: id, configs: pairs(&topic.configs) }.into());
            }
            if topic.grows_to > 0 {
                put(TopicGrowthV1 { topic: id, replicas: topic.grows_to as u32 }.into());
            }
            let partitions = topic.partitions.iter().cloned().enumerate();
            let partitions =
                partitions.map(|(index, partition)| PartitionV1::new(index, partition)).collect();
            put(PartitionsV1 { topic: id, partitions }.into());
            let mut offline = BTreeMap::<_, Vec<_>>::new();
            for (state, index) in topic.partitions.iter().zip(0..) {
                state.offline.iter().for_each(|&broker| offline.entry(broker).or_default().push(index));
            }
            for (broker, partitions) in offline {
                put(OfflineReplicasV1 { broker, topic: id, partitions }.into());
            }
        }
    }

    fn topic_mut(&mut self, id: [u8; 16]) -> Result<&mut TopicImage, ReplayError> {
        let id = TopicId(Id128(id));
        self.topics.get_mut(&id).map(Arc::make_mut).ok_or(ReplayError::UnknownTopic(id))
    }

    fn bring_online(&mut self, broker: NodeId) {
        for (id, mut topic) in self.topics.clone() {
            if topic.partitions.iter().any(|state| state.offline.contains(&broker)) {
                let partitions = &mut Arc::make_mut(&mut topic).partitions;
                partitions.iter_mut().for_each(|state| state.offline.retain(|other| *other != broker));
                self.topics.insert(id, topic);
            }
        }
    }

    fn add_topic(&mut self, TopicV1 { id, name }: TopicV1) -> Result<(), ReplayError> {
        let id = TopicId(Id128(id));
        if self.topics.contains_key(&id) || self.topic_ids.contains_key(name.as_str()) {
            return Err(ReplayError::DuplicateTopic(name));
        }
        if name.contains('.') {
            self.dotted_topics.insert(undotted(&name), id);
        }
        let name: Arc<str> = name.into();
        self.topic_ids.insert(name.clone(), id);
        let topic = TopicImage { id, name, partitions: Vec::new(), configs: BTreeMap::new(), grows_to: 0 };
        self.topics.insert(id, Arc::new(topic));
        Ok(())
    }

    fn set_partitions(&mut self, record: PartitionsV1) -> Result<(), ReplayError> {
        let topic = self.topic_mut(record.topic)?;
        let count_before = topic.partitions.len();
        topic.partitions.reserve_exact(record.partitions.len().saturating_sub(count_before));
        for partition in record.partitions {
            let index = partition.index as usize;
            match index.cmp(&topic.partitions.len()) {
                Ordering::Less => {
                    let mut offline = std::mem::take(&mut topic.partitions[index].offline);
                    offline.retain(|broker| partition.replicas.contains(broker));
                    topic.partitions[index] = PartitionImage { offline, ..partition.into() };
                }
                Ordering::Equal => topic.partitions.push(partition.into()),
                Ordering::Greater => return Err(ReplayError::PartitionGap(topic.id, partition.index)),
            }
        }
        self.partition_count += topic.partitions.len() - count_before;
        Ok(())
    }

    /// A snapshot holds deletions without their topics, so the topic need not exist.
    fn delete_topic(&mut self, id: TopicId) {
        if let Some(topic) = self.topics.remove(&id) {
            self.topic_ids.remove(&topic.name);
            self.dotted_topics.remove(&undotted(&topic.name));
            self.partition_count -= topic.partitions.len();
        }
        if self.deleted_topics.insert(id).is_none() {
            self.deletion_order.push_back(id);
        }
        if self.deletion_order.len() > DELETIONS_REMEMBERED
            && let Some(oldest) = self.deletion_order.pop_front()
        {
            self.deleted_topics.remove(&oldest);
        }
    }
}
