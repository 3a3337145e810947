//! The requests of members.

use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, GroupId, HeartbeatRequest,
    JoinGroupRequest, LeaveGroupRequest, OffsetCommitRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::StrBytes;
use std::collections::BTreeMap;

use super::*;
use crate::group::Coordinator;

pub const SESSION_MS: i32 = 6_000;
pub const REBALANCE_MS: i32 = 10_000;

/// What a member knows of itself.
#[derive(Clone, Debug, Default)]
pub struct Seat {
    pub id: StrBytes,
    pub instance: Option<StrBytes>,
    /// The generation, or the member epoch.
    pub epoch: i32,
}

pub fn group_id() -> GroupId {
    GroupId(GROUP.into())
}

impl Seat {
    pub fn named(id: &str) -> Self {
        Self { id: text(id), ..Self::default() }
    }

    pub fn outside() -> Self {
        Self { epoch: -1, ..Self::default() }
    }

    pub fn at(&self, epoch: i32) -> Self {
        Self { epoch, ..self.clone() }
    }

    pub fn with_instance(self, instance: &str) -> Self {
        Self { instance: Some(text(instance)), ..self }
    }

    pub fn join(&self, topics: &[u8], owned: &Slots) -> JoinGroupRequest {
        let protocol = JoinGroupRequestProtocol::default().with_name("even".into());
        JoinGroupRequest::default()
            .with_group_id(group_id())
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_session_timeout_ms(SESSION_MS)
            .with_rebalance_timeout_ms(REBALANCE_MS)
            .with_protocol_type("consumer".into())
            .with_protocols(vec![protocol.with_metadata(encode_subscription(topics, owned))])
    }

    pub fn sync(&self, assignments: impl IntoIterator<Item = (StrBytes, Slots)>) -> SyncGroupRequest {
        let assignments = assignments.into_iter().map(|(id, slots)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(id)
                .with_assignment(encode_assignment(&slots))
        });
        SyncGroupRequest::default()
            .with_group_id(group_id())
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_generation_id(self.epoch)
            .with_assignments(assignments.collect())
    }

    pub fn heartbeat(&self) -> HeartbeatRequest {
        HeartbeatRequest::default()
            .with_group_id(group_id())
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_generation_id(self.epoch)
    }

    pub fn leave(&self) -> LeaveGroupRequest {
        let who = MemberIdentity::default().with_member_id(self.id.clone());
        let members = vec![who.with_group_instance_id(self.instance.clone())];
        LeaveGroupRequest::default().with_group_id(group_id()).with_members(members)
    }

    pub fn commit(&self, (topic, partition): Slot, offset: i64) -> OffsetCommitRequest {
        let partition = OffsetCommitRequestPartition::default().with_partition_index(partition);
        let topic = OffsetCommitRequestTopic::default().with_name(topic_name(topic));
        OffsetCommitRequest::default()
            .with_group_id(group_id())
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_generation_id_or_member_epoch(self.epoch)
            .with_topics(vec![topic.with_partitions(vec![partition.with_committed_offset(offset)])])
    }

    /// A heartbeat of the `consumer` protocol that reports no change.
    pub fn beat(&self) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(group_id())
            .with_member_id(self.id.clone())
            .with_instance_id(self.instance.clone())
            .with_member_epoch(self.epoch)
    }

    pub fn report(&self, owned: &Slots) -> ConsumerGroupHeartbeatRequest {
        let owned = owned.iter().map(|&(topic, partition)| {
            TopicPartitions::default().with_topic_id(topic_uuid(topic)).with_partitions(vec![partition])
        });
        self.beat().with_topic_partitions(Some(owned.collect()))
    }

    pub fn subscribe(&self, topics: &[u8], owned: &Slots) -> ConsumerGroupHeartbeatRequest {
        self.report(owned)
            .with_rebalance_timeout_ms(REBALANCE_MS)
            .with_subscribed_topic_names(Some(topics.iter().map(|&topic| topic_name(topic)).collect()))
    }
}

pub fn assignment_in(response: &ConsumerGroupHeartbeatResponse) -> Option<Slots> {
    let topics = response.assignment.as_ref()?.topic_partitions.iter();
    Some(topics.flat_map(|each| slots_of(each.topic_id.as_bytes()[0] - 1, &each.partitions)).collect())
}

pub fn committed_offsets(coordinator: &Coordinator) -> BTreeMap<Slot, i64> {
    let request = OffsetFetchRequestGroup::default().with_group_id(group_id()).with_topics(None);
    let topics = coordinator.fetch_offsets(&request, false).unwrap();
    let offsets = topics.iter().flat_map(|topic| {
        let number = topic_number(&topic.name);
        topic.partitions.iter().map(move |each| ((number, each.partition_index), each.committed_offset))
    });
    offsets.collect()
}

/// The group's state and its number of members, under either protocol.
pub fn state_of(coordinator: &Coordinator) -> (String, usize) {
    let consumer = coordinator.describe_consumer(GROUP);
    if consumer.error_code == 0 {
        return (consumer.group_state.to_string(), consumer.members.len());
    }
    let classic = coordinator.describe_classic(5, GROUP);
    (classic.group_state.to_string(), classic.members.len())
}
