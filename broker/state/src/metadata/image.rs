//! An immutable view of the metadata at one position of its log. Clones share structure.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet, Vector};
use millrace_wire::{Id128, TopicId, TopicPartition};

use crate::access::{Acls, Quotas, ScramUsers};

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
    /// The latest deletions: the proof that a partition's folder may be removed.
    pub deleted_topics: OrdSet<TopicId>,
    /// `deleted_topics`, oldest first.
    pub deletion_order: Vector<TopicId>,
    /// The topics with a dot in their name, by that name with underscores for dots.
    pub dotted_topics: OrdMap<String, TopicId>,
    /// Over all topics.
    pub partition_count: usize,
    pub acls: Acls,
    pub scram: ScramUsers,
    pub quotas: Quotas,
}

impl Image {
    pub fn topic_named(&self, name: &str) -> Option<&Arc<TopicImage>> {
        self.topics.get(self.topic_ids.get(name)?)
    }

    /// The topic whose name is `name` once dots and underscores count as the same character.
    pub fn topic_named_like(&self, name: &str) -> Option<&Arc<TopicImage>> {
        let undotted = super::names::undotted(name);
        self.topics.get(self.topic_ids.get(undotted.as_str()).or_else(|| self.dotted_topics.get(&undotted))?)
    }

    /// The brokers that are not fenced, by rising id.
    pub fn live_brokers(&self) -> impl Iterator<Item = &Arc<BrokerImage>> {
        self.brokers.values().filter(|broker| !broker.fenced)
    }

    pub fn is_live(&self, broker: NodeId) -> bool {
        self.brokers.get(&broker).is_some_and(|broker| !broker.fenced)
    }

    /// Whether the broker may lead and be in an ISR: it is live, and not shutting down.
    pub fn is_active(&self, broker: NodeId) -> bool {
        self.brokers.get(&broker).is_some_and(|broker| !broker.fenced && !broker.shutting_down)
    }

    /// Whether the broker may lead this partition and be in its ISR.
    pub fn may_serve(&self, broker: NodeId, partition: &PartitionImage) -> bool {
        self.is_active(broker) && !partition.offline.contains(&broker)
    }

    pub fn has_partition(&self, topic: &str, index: i32) -> bool {
        self.topic_named(topic).is_some_and(|topic| (0..topic.partitions.len() as i32).contains(&index))
    }

    pub fn partition(&self, id: TopicPartition) -> Option<&PartitionImage> {
        self.topics.get(&id.topic)?.partitions.get(usize::try_from(id.partition).ok()?)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub listener: String,
    pub host: String,
    pub port: u16,
}

/// One of a broker's log folders.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Directory {
    pub id: Id128,
    /// Only for messages: a folder that is moved keeps its id.
    pub path: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BrokerImage {
    pub id: NodeId,
    pub epoch: i64,
    pub fenced: bool,
    /// It has not been unfenced since it registered.
    pub starting: bool,
    /// It has asked to stop. This lasts until it registers again.
    pub shutting_down: bool,
    pub endpoints: Vec<Endpoint>,
    pub rack: Option<String>,
    pub directories: Vec<Directory>,
    /// Random for each run of the broker's process.
    pub incarnation: Id128,
    pub max_feature_level: u16,
    pub defaults: BrokerDefaults,
}

/// The settings in a broker's file that the controller acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BrokerDefaults {
    pub min_insync_replicas: u32,
    pub unclean_leader_election: bool,
}

impl Default for BrokerDefaults {
    fn default() -> Self {
        Self { min_insync_replicas: 1, unclean_leader_election: false }
    }
}

impl BrokerImage {
    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.listener == listener)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicImage {
    pub id: TopicId,
    pub name: Arc<str>,
    pub partitions: Vec<PartitionImage>,
    /// Only the settings made on this topic.
    pub configs: BTreeMap<String, String>,
    /// Partitions gain replicas as brokers join, until they have this many. Zero for most topics.
    pub grows_to: usize,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PartitionImage {
    pub leader: NodeId,
    pub leader_epoch: i32,
    pub partition_epoch: i32,
    /// The first is the preferred leader. During a reassignment: its target, and then `removing`.
    pub replicas: Vec<NodeId>,
    pub isr: Vec<NodeId>,
    /// Out of the ISR, but known to hold every committed record.
    pub eligible: Vec<NodeId>,
    /// Would be eligible, but restarted uncleanly and may have lost a tail.
    pub last_known_eligible: Vec<NodeId>,
    /// The `min.insync.replicas` in force, capped by the number of replicas.
    pub min_isr: usize,
    pub adding: Vec<NodeId>,
    pub removing: Vec<NodeId>,
    /// The replicas before the reassignment in progress. Empty if there is none.
    pub original: Vec<NodeId>,
    /// The replicas whose log folders have failed since their brokers registered.
    pub offline: Vec<NodeId>,
}

impl PartitionImage {
    pub fn is_reassigning(&self) -> bool {
        !self.original.is_empty()
    }

    /// The replicas once the reassignment in progress, if any, has completed.
    pub fn target(&self) -> &[NodeId] {
        &self.replicas[..self.replicas.len().saturating_sub(self.removing.len())]
    }

    /// Whether the replica holds every committed record, unless its disk has lost some.
    pub fn is_keeper(&self, broker: NodeId) -> bool {
        [&self.isr, &self.eligible, &self.last_known_eligible].iter().any(|set| set.contains(&broker))
    }
}
