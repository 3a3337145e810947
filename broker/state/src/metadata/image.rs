//! An immutable view of the metadata at one position of its log. Clones share structure.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;
use millrace_wire::{Id128, TopicId};

pub type NodeId = i32;
pub const NO_LEADER: NodeId = -1;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Image {
    /// The index of the last log entry applied.
    pub position: u64,
    pub cluster_id: Id128,
    pub feature_level: u16,
    pub brokers: OrdMap<NodeId, Arc<BrokerImage>>,
    pub topics: OrdMap<TopicId, Arc<TopicImage>>,
    pub topic_ids: OrdMap<Arc<str>, TopicId>,
    /// Settings changed at run time: for one broker, or under `None` for all of them.
    pub broker_configs: OrdMap<Option<NodeId>, Arc<BTreeMap<String, String>>>,
    pub next_producer_id: i64,
}

impl Image {
    pub fn topic_named(&self, name: &str) -> Option<&Arc<TopicImage>> {
        self.topics.get(self.topic_ids.get(name)?)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub listener: String,
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BrokerImage {
    pub id: NodeId,
    pub epoch: i64,
    pub fenced: bool,
    pub endpoints: Vec<Endpoint>,
    pub rack: Option<String>,
    pub directories: Vec<Id128>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicImage {
    pub id: TopicId,
    pub name: Arc<str>,
    pub partitions: Vec<PartitionImage>,
    /// Only the settings made on this topic.
    pub configs: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PartitionImage {
    pub leader: NodeId,
    pub leader_epoch: i32,
    pub partition_epoch: i32,
    pub replicas: Vec<NodeId>,
    pub isr: Vec<NodeId>,
    /// Out of the ISR, but known to hold every committed record.
    pub eligible: Vec<NodeId>,
    pub last_known_eligible: Vec<NodeId>,
}
