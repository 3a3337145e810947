//! The requests of group members.

use bytes::Bytes;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::offset_fetch_response::OffsetFetchResponsePartition;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, DescribeGroupsRequest, FindCoordinatorRequest, GroupId, HeartbeatRequest,
    JoinGroupRequest, JoinGroupResponse, ListGroupsRequest, OffsetCommitRequest, OffsetFetchRequest,
    SyncGroupRequest, describe_groups_response,
};
use kafka_protocol::protocol::StrBytes;

use crate::{Client, ErrorCode, text, topic_name, wait_until};

/// Longer than any test, so that only the timeouts that a test sets can fire.
pub const LONG_TIMEOUT_MS: i32 = 600_000;

pub fn group_id(name: &str) -> GroupId {
    GroupId(text(name))
}

/// A first join that offers one protocol.
pub fn join(group: &str, protocol_type: &str, metadata: impl Into<Bytes>) -> JoinGroupRequest {
    let protocol =
        JoinGroupRequestProtocol::default().with_name(text("range")).with_metadata(metadata.into());
    JoinGroupRequest::default()
        .with_group_id(group_id(group))
        .with_session_timeout_ms(LONG_TIMEOUT_MS)
        .with_rebalance_timeout_ms(LONG_TIMEOUT_MS)
        .with_protocol_type(text(protocol_type))
        .with_protocols(vec![protocol])
}

/// A member of one generation of a classic group.
#[derive(Clone, Debug)]
pub struct Seat {
    pub group: String,
    pub member_id: StrBytes,
    pub generation: i32,
}

impl Seat {
    #[track_caller]
    pub fn of(group: &str, joined: &JoinGroupResponse) -> Self {
        assert_eq!(joined.error_code, 0);
        Self {
            group: group.to_owned(),
            member_id: joined.member_id.clone(),
            generation: joined.generation_id,
        }
    }

    /// For commits from outside the group, as tools make them.
    pub fn outside(group: &str) -> Self {
        Self { group: group.to_owned(), member_id: text(""), generation: -1 }
    }

    pub fn sync(&self, assignments: &[(&Seat, &[u8])]) -> SyncGroupRequest {
        let assignments = assignments.iter().map(|(seat, bytes)| {
            let assignment = SyncGroupRequestAssignment::default().with_member_id(seat.member_id.clone());
            assignment.with_assignment(Bytes::copy_from_slice(bytes))
        });
        SyncGroupRequest::default()
            .with_group_id(group_id(&self.group))
            .with_member_id(self.member_id.clone())
            .with_generation_id(self.generation)
            .with_assignments(assignments.collect())
    }

    pub fn heartbeat(&self) -> HeartbeatRequest {
        HeartbeatRequest::default()
            .with_group_id(group_id(&self.group))
            .with_member_id(self.member_id.clone())
            .with_generation_id(self.generation)
    }

    pub fn commit(&self, topic: &str, partition: i32, offset: i64) -> OffsetCommitRequest {
        let partition = OffsetCommitRequestPartition::default()
            .with_partition_index(partition)
            .with_committed_offset(offset);
        let topic = OffsetCommitRequestTopic::default().with_name(topic_name(topic));
        OffsetCommitRequest::default()
            .with_group_id(group_id(&self.group))
            .with_member_id(self.member_id.clone())
            .with_generation_id_or_member_epoch(self.generation)
            .with_topics(vec![topic.with_partitions(vec![partition])])
    }
}

/// For versions up to 7.
pub fn fetch_offset(group: &str, topic: &str, partition: i32) -> OffsetFetchRequest {
    let topic = OffsetFetchRequestTopic::default().with_name(topic_name(topic));
    let topics = vec![topic.with_partition_indexes(vec![partition])];
    OffsetFetchRequest::default().with_group_id(group_id(group)).with_topics(Some(topics))
}

/// The first heartbeat of a member of the `consumer` protocol.
pub fn subscribe(group: &str, member_id: &str, topics: &[&str]) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(group_id(group))
        .with_member_id(text(member_id))
        .with_rebalance_timeout_ms(LONG_TIMEOUT_MS)
        .with_subscribed_topic_names(Some(topics.iter().map(|topic| topic_name(topic)).collect()))
        .with_topic_partitions(Some(Vec::new()))
}

impl Client {
    /// Has `__consumer_offsets` created if need be, and waits until this broker's coordinators have loaded.
    #[track_caller]
    pub fn await_coordinators(&mut self) {
        let find = FindCoordinatorRequest::default().with_key(text("any"));
        wait_until("a coordinator", || self.call(&find, 3).error_code == 0);
        wait_until("the groups to load", || self.call(&ListGroupsRequest::default(), 5).error_code == 0);
    }

    /// The same request, with the member id that a first join is given.
    #[track_caller]
    pub fn with_new_member_id(&mut self, request: JoinGroupRequest) -> JoinGroupRequest {
        let response = self.call(&request, 9);
        assert_eq!(response.error_code, ErrorCode::MemberIdRequired.code());
        request.with_member_id(response.member_id)
    }

    /// Makes a stable group of one member.
    #[track_caller]
    pub fn found_group(&mut self, request: JoinGroupRequest, assignment: &[u8]) -> Seat {
        let request = self.with_new_member_id(request);
        let seat = Seat::of(&request.group_id, &self.call(&request, 9));
        assert_eq!(self.call(&seat.sync(&[(&seat, assignment)]), 5).error_code, 0);
        seat
    }

    /// The error code of the request's first partition.
    #[track_caller]
    pub fn commit(&mut self, request: &OffsetCommitRequest) -> i16 {
        self.call(request, 9).topics[0].partitions[0].error_code
    }

    #[track_caller]
    pub fn committed(&mut self, group: &str, topic: &str, partition: i32) -> OffsetFetchResponsePartition {
        let mut response = self.call(&fetch_offset(group, topic, partition), 7);
        assert_eq!(response.error_code, 0);
        response.topics.remove(0).partitions.remove(0)
    }

    #[track_caller]
    pub fn describe_group(&mut self, group: &str) -> describe_groups_response::DescribedGroup {
        self.call(&DescribeGroupsRequest::default().with_groups(vec![group_id(group)]), 5).groups.remove(0)
    }
}
