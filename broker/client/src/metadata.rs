//! What a Metadata response says, in plain types.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{MetadataResponseBroker, MetadataResponseTopic};
use kafka_protocol::messages::{BrokerId, MetadataRequest};
use millrace_wire::{ErrorCode, TopicId};

use crate::{ClientError, topic_name};

/// Version 4 is the first that can ask without creating the topic.
pub(crate) const VERSIONS: RangeInclusive<i16> = 4..=13;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broker {
    pub id: i32,
    pub host: String,
    pub port: i32,
    pub rack: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: Arc<str>,
    /// Zero on brokers that have no topic ids.
    pub id: TopicId,
    pub is_internal: bool,
    /// In order of their index.
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Debug)]
pub struct Partition {
    pub index: i32,
    pub leader: Option<i32>,
    pub leader_epoch: i32,
    pub replicas: Vec<i32>,
    pub in_sync_replicas: Vec<i32>,
}

/// `None` asks for every topic.
pub(crate) fn request<'a>(topics: Option<impl Iterator<Item = &'a str>>, create: bool) -> MetadataRequest {
    let topic = |name| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
    MetadataRequest::default()
        .with_topics(topics.map(|names| names.map(topic).collect()))
        .with_allow_auto_topic_creation(create)
}

impl Broker {
    pub(crate) fn from_response(broker: &MetadataResponseBroker) -> Self {
        Self {
            id: broker.node_id.0,
            host: broker.host.to_string(),
            port: broker.port,
            rack: broker.rack.as_ref().map(ToString::to_string),
        }
    }

    pub fn address(&self) -> String {
        let Self { host, port, .. } = self;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }
}

impl Topic {
    pub(crate) fn from_response(topic: &MetadataResponseTopic) -> Result<Self, ClientError> {
        let name = topic.name.as_ref().map_or("", |name| name.as_str());
        match ErrorCode::try_from_code(topic.error_code) {
            None => {}
            Some(ErrorCode::UnknownTopicOrPartition) => {
                return Err(ClientError::UnknownTopic(name.to_owned()));
            }
            Some(code @ ErrorCode::InvalidTopicException) => {
                let context = format!("topic {name:?}: a name is 1 to 249 letters, digits, '.', '_' or '-'");
                return Err(ClientError::broker(code, context));
            }
            Some(code) => return Err(ClientError::broker(code, format!("topic {name:?}"))),
        }
        let ids = |brokers: &[BrokerId]| brokers.iter().map(|broker| broker.0).collect();
        let mut partitions: Vec<_> = topic
            .partitions
            .iter()
            .map(|partition| Partition {
                index: partition.partition_index,
                leader: Some(partition.leader_id.0).filter(|id| *id >= 0),
                leader_epoch: partition.leader_epoch,
                replicas: ids(&partition.replica_nodes),
                in_sync_replicas: ids(&partition.isr_nodes),
            })
            .collect();
        partitions.sort_by_key(|partition| partition.index);
        Ok(Self { name: name.into(), id: topic.topic_id.into(), is_internal: topic.is_internal, partitions })
    }

    pub fn partition(&self, index: i32) -> Option<&Partition> {
        self.partitions.get(usize::try_from(index).ok()?)
    }
}
