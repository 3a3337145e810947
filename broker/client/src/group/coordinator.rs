//! The broker that coordinates one group, and the offsets that it keeps.

use std::collections::BTreeMap;

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{GroupId, OffsetCommitRequest, OffsetFetchRequest};
use millrace_wire::ErrorCode;

use super::{Offsets, by_topic};
use crate::{Broker, ClientError, Cluster, Connection, text, topic_name};

const GROUP_KEY_TYPE: i8 = 0;

/// A member's place in one generation of its group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Generation {
    pub id: i32,
    pub member_id: String,
    pub instance_id: Option<String>,
}

impl Generation {
    /// Commits from outside the group, which work only while it has no members.
    pub const OUTSIDER: Self = Self { id: -1, member_id: String::new(), instance_id: None };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Committed {
    pub offset: i64,
    pub leader_epoch: Option<i32>,
}

type CommittedOffsets = BTreeMap<(String, i32), Committed>;

/// Every call is one attempt. Wrap it in [`Cluster::retry`] to follow a coordinator that moves or loads.
pub struct Coordinator {
    group: String,
    broker: Option<Broker>,
}

impl Coordinator {
    pub fn of(group: &str) -> Self {
        Self { group: group.to_owned(), broker: None }
    }

    pub fn group_id(&self) -> GroupId {
        GroupId(text(&self.group))
    }

    pub fn find(&mut self, cluster: &mut Cluster) -> Result<Broker, ClientError> {
        if let Some(broker) = &self.broker {
            return Ok(broker.clone());
        }
        let broker = cluster.find_coordinator(&self.group, GROUP_KEY_TYPE)?;
        Ok(self.broker.insert(broker).clone())
    }

    /// After a failure that may pass, the next call looks for the coordinator again.
    pub fn call<T>(
        &mut self,
        cluster: &mut Cluster,
        exchange: impl FnOnce(&mut Connection) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let address = self.find(cluster)?.address();
        let outcome = cluster.at(&address).and_then(exchange);
        if outcome.as_ref().is_err_and(ClientError::is_retriable) {
            self.broker = None;
        }
        outcome
    }

    /// Every committed offset, whatever open transactions may change.
    pub fn committed(&mut self, cluster: &mut Cluster) -> Result<CommittedOffsets, ClientError> {
        self.fetch(cluster, None)
    }

    /// Fails retriably while an open transaction has an offset for one of these partitions.
    pub(super) fn stable<'a>(
        &mut self,
        cluster: &mut Cluster,
        partitions: impl Iterator<Item = &'a (String, i32)>,
    ) -> Result<CommittedOffsets, ClientError> {
        let topics = by_topic(partitions.map(|(topic, index)| (topic.as_str(), *index))).into_iter();
        let topics = topics.map(|(topic, indexes)| {
            OffsetFetchRequestTopic::default().with_name(topic_name(topic)).with_partition_indexes(indexes)
        });
        self.fetch(cluster, Some(topics.collect()))
    }

    fn fetch(
        &mut self,
        cluster: &mut Cluster,
        topics: Option<Vec<OffsetFetchRequestTopic>>,
    ) -> Result<CommittedOffsets, ClientError> {
        let (context, stable) = (format!("reading the offsets of group {:?}", self.group), topics.is_some());
        let request = OffsetFetchRequest::default().with_group_id(self.group_id()).with_topics(topics);
        self.call(cluster, |connection| {
            let version = connection.version_for::<OffsetFetchRequest>(2..=7)?;
            let response = connection.call(&request.with_require_stable(stable && version >= 7), version)?;
            ClientError::check(response.error_code, || context.clone())?;
            let mut committed = BTreeMap::new();
            for topic in &response.topics {
                for partition in &topic.partitions {
                    ClientError::check(partition.error_code, || context.clone())?;
                    if partition.committed_offset >= 0 {
                        let leader_epoch = Some(partition.committed_leader_epoch).filter(|epoch| *epoch >= 0);
                        let key = (topic.name.to_string(), partition.partition_index);
                        committed.insert(key, Committed { offset: partition.committed_offset, leader_epoch });
                    }
                }
            }
            Ok(committed)
        })
    }

    /// Partitions whose topic has been deleted are left out without an error.
    pub fn commit(
        &mut self,
        cluster: &mut Cluster,
        generation: &Generation,
        offsets: &Offsets,
    ) -> Result<(), ClientError> {
        if offsets.is_empty() {
            return Ok(());
        }
        let partitions = offsets.iter().map(|((topic, index), &offset)| {
            let partition = OffsetCommitRequestPartition::default().with_partition_index(*index);
            (topic.as_str(), partition.with_committed_offset(offset))
        });
        let topics = by_topic(partitions).into_iter().map(|(topic, partitions)| {
            OffsetCommitRequestTopic::default().with_name(topic_name(topic)).with_partitions(partitions)
        });
        let request = OffsetCommitRequest::default()
            .with_group_id(self.group_id())
            .with_generation_id_or_member_epoch(generation.id)
            .with_member_id(text(&generation.member_id))
            .with_group_instance_id(generation.instance_id.as_deref().map(text))
            .with_topics(topics.collect());
        let context = format!("committing the offsets of group {:?}", self.group);
        self.call(cluster, |connection| {
            let response = connection.request(&request, 7..=8)?;
            let codes =
                response.topics.iter().flat_map(|topic| &topic.partitions).map(|answer| answer.error_code);
            codes
                .filter(|&code| code != ErrorCode::UnknownTopicOrPartition.code())
                .try_for_each(|code| ClientError::check(code, || context.clone()))
        })
    }
}
