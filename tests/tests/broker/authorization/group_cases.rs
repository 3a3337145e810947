//! The table's cases for the APIs of consumer groups.

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::{
    ApiKey, ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest, FindCoordinatorRequest,
    LeaveGroupRequest, ListGroupsRequest, OffsetDeleteRequest, OffsetFetchRequest,
};
use millrace_state::access::ResourceType;
use millrace_tests::groups::{Seat, fetch_offset, group_id, join, subscribe};
use millrace_tests::{text, topic_name};

use super::table::{Case, Probe, Scene, probe, unless_shown};

pub const CASES: &[Case] = &[
    (ApiKey::OffsetCommit, |scene| {
        let request = Seat::outside(scene.name).commit(scene.name, 0, 1);
        probe(request, |it| it.topics[0].partitions[0].error_code)
    }),
    (ApiKey::OffsetFetch, offset_fetch),
    (ApiKey::FindCoordinator, |scene| {
        let single = FindCoordinatorRequest::default().with_key(text(scene.name));
        let batched = FindCoordinatorRequest::default().with_coordinator_keys(vec![text(scene.name)]);
        Box::new(move |client, version| match version {
            ..4 => client.call(&single, version).error_code,
            _ => client.call(&batched, version).coordinators[0].error_code,
        })
    }),
    (ApiKey::JoinGroup, |scene| {
        let request = scene.guarded.admin.with_new_member_id(join(scene.name, "workers", "metadata"));
        probe(request, |it| it.error_code)
    }),
    (ApiKey::Heartbeat, |scene| probe(seat(scene).heartbeat(), |it| it.error_code)),
    (ApiKey::SyncGroup, |scene| probe(seat(scene).sync(&[]), |it| it.error_code)),
    (ApiKey::LeaveGroup, |scene| {
        let (id, request) = (seat(scene).member_id, LeaveGroupRequest::default());
        let request = request.with_group_id(group_id(scene.name));
        let single = request.clone().with_member_id(id.clone());
        let batched = request.with_members(vec![MemberIdentity::default().with_member_id(id)]);
        Box::new(move |client, version| {
            client.call(if version < 3 { &single } else { &batched }, version).error_code
        })
    }),
    (ApiKey::DescribeGroups, |scene| {
        seat(scene);
        let request = DescribeGroupsRequest::default().with_groups(vec![group_id(scene.name)]);
        probe(request, |it| it.groups[0].error_code)
    }),
    (ApiKey::ListGroups, |scene| {
        commit(scene);
        probe(ListGroupsRequest::default(), |it| unless_shown(!it.groups.is_empty(), ResourceType::Group))
    }),
    (ApiKey::DeleteGroups, |scene| {
        commit(scene);
        let request = DeleteGroupsRequest::default().with_groups_names(vec![group_id(scene.name)]);
        probe(request, |it| it.results[0].error_code)
    }),
    (ApiKey::OffsetDelete, |scene| {
        commit(scene);
        let topic = OffsetDeleteRequestTopic::default().with_name(topic_name(scene.name));
        let topics = vec![topic.with_partitions(vec![OffsetDeleteRequestPartition::default()])];
        let request = OffsetDeleteRequest::default().with_group_id(group_id(scene.name)).with_topics(topics);
        probe(request, |it| it.topics.first().map_or(it.error_code, |it| it.partitions[0].error_code))
    }),
    (ApiKey::ConsumerGroupHeartbeat, |scene| {
        probe(subscribe(scene.name, "member", &[scene.name]), |it| it.error_code)
    }),
    (ApiKey::ConsumerGroupDescribe, |scene| {
        assert_eq!(
            scene.guarded.admin.call(&subscribe(scene.name, "member", &[scene.name]), 1).error_code,
            0
        );
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group_id(scene.name)]);
        probe(request, |it| it.groups[0].error_code)
    }),
];

fn seat(scene: &mut Scene) -> Seat {
    scene.guarded.admin.found_group(join(scene.name, "workers", "metadata"), b"share")
}

fn commit(scene: &mut Scene) {
    assert_eq!(scene.guarded.admin.commit(&Seat::outside(scene.name).commit(scene.name, 0, 1)), 0);
}

fn offset_fetch(scene: &mut Scene) -> Probe {
    commit(scene);
    let single = fetch_offset(scene.name, scene.name, 0);
    let topic = OffsetFetchRequestTopics::default().with_name(topic_name(scene.name));
    let group = OffsetFetchRequestGroup::default().with_group_id(group_id(scene.name));
    let group = group.with_topics(Some(vec![topic.with_partition_indexes(vec![0])]));
    let batched = OffsetFetchRequest::default().with_groups(vec![group]);
    Box::new(move |client, version| {
        let (code, offset) = if version < 8 {
            let response = client.call(&single, version);
            let partition = response.topics.first().map(|topic| &topic.partitions[0]);
            partition.map_or((response.error_code, -1), |it| (it.error_code, it.committed_offset))
        } else {
            let group = client.call(&batched, version).groups.remove(0);
            let partition = group.topics.first().map(|topic| &topic.partitions[0]);
            partition.map_or((group.error_code, -1), |it| (it.error_code, it.committed_offset))
        };
        assert_eq!(offset, if code == 0 { 1 } else { -1 });
        code
    })
}
