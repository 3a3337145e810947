//! The APIs of consumer groups.

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest, FindCoordinatorRequest,
    LeaveGroupRequest, ListGroupsRequest, OffsetDeleteRequest, OffsetFetchRequest,
};
use millrace_tests::groups::{self, Seat, group_id};
use millrace_tests::{Broker, Client, ErrorCode, text, topic_name};

/// The name of a new topic, which also names the group.
fn prepare(client: &mut Client, version: i16) -> String {
    client.await_coordinators();
    client.create_topic(&format!("v{version}"), 2, &[]).name
}

fn stable_member(client: &mut Client, version: i16) -> Seat {
    let name = prepare(client, version);
    client.found_group(groups::join(&name, "connect", "wishes"), b"tasks")
}

fn committed_offset(client: &mut Client, version: i16) -> String {
    let name = prepare(client, version);
    assert_eq!(client.commit(&Seat::outside(&name).commit(&name, 1, 42)), 0);
    name
}

pub fn find_coordinator(broker: &Broker, client: &mut Client, version: i16) {
    client.await_coordinators();
    let request = FindCoordinatorRequest::default();
    let (code, host, port) = if version >= 4 {
        let found =
            client.call(&request.with_coordinator_keys(vec![text("g")]), version).coordinators.remove(0);
        assert_eq!(found.key.as_str(), "g");
        (found.error_code, found.host, found.port)
    } else {
        let found = client.call(&request.with_key(text("g")), version);
        (found.error_code, found.host, found.port)
    };
    assert_eq!((code, format!("{host}:{port}").as_str()), (0, broker.address()));
}

pub fn join_group(_: &Broker, client: &mut Client, version: i16) {
    let request = groups::join(&prepare(client, version), "connect", "wishes");
    let refused = client.call(&request.clone().with_session_timeout_ms(1), version);
    assert_eq!(refused.error_code, ErrorCode::InvalidSessionTimeout.code());
    assert_eq!(refused.protocol_name, (version < 7).then(|| text("")));
    let mut joined = client.call(&request, version);
    if version >= 4 {
        assert_eq!(joined.error_code, ErrorCode::MemberIdRequired.code());
        joined = client.call(&request.with_member_id(joined.member_id), version);
    }
    assert_eq!((joined.error_code, joined.generation_id, &joined.leader), (0, 1, &joined.member_id));
    assert_eq!(
        (joined.protocol_name, &joined.members[0].metadata[..]),
        (Some(text("range")), &b"wishes"[..])
    );
}

pub fn sync_group(_: &Broker, client: &mut Client, version: i16) {
    let name = prepare(client, version);
    let seat = Seat::of(&name, &client.call(&groups::join(&name, "connect", ""), 3));
    let synced = client.call(&seat.sync(&[(&seat, b"tasks")]), version);
    assert_eq!((synced.error_code, &synced.assignment[..]), (0, &b"tasks"[..]));
}

pub fn heartbeat(_: &Broker, client: &mut Client, version: i16) {
    let request = stable_member(client, version).heartbeat();
    assert_eq!(client.call(&request, version).error_code, 0);
    assert_eq!(
        client.call(&request.with_generation_id(7), version).error_code,
        ErrorCode::IllegalGeneration.code()
    );
}

pub fn leave_group(_: &Broker, client: &mut Client, version: i16) {
    let Seat { group, member_id, .. } = stable_member(client, version);
    let request = LeaveGroupRequest::default().with_group_id(group_id(&group));
    let request = if version >= 3 {
        request.with_members(vec![MemberIdentity::default().with_member_id(member_id)])
    } else {
        request.with_member_id(member_id)
    };
    for expected in [0, ErrorCode::UnknownMemberId.code()] {
        let left = client.call(&request, version);
        assert_eq!(if version >= 3 { left.members[0].error_code } else { left.error_code }, expected);
        assert_eq!(client.describe_group(&group).group_state.as_str(), "Empty");
    }
}

pub fn describe_groups(_: &Broker, client: &mut Client, version: i16) {
    let seat = stable_member(client, version);
    let request =
        DescribeGroupsRequest::default().with_groups(vec![group_id(&seat.group), group_id("absent")]);
    let response = client.call(&request, version);
    let [group, absent] = &response.groups[..] else { panic!("{response:?}") };
    assert_eq!(
        [&group.group_state, &group.protocol_type, &group.protocol_data],
        ["Stable", "connect", "range"]
    );
    let member = &group.members[0];
    assert_eq!([&member.client_id, &member.client_host], [Client::ID, "/127.0.0.1"]);
    assert_eq!([&member.member_metadata, &member.member_assignment], ["wishes", "tasks"]);
    let code = if version >= 6 { ErrorCode::GroupIdNotFound.code() } else { 0 };
    assert_eq!((absent.error_code, absent.group_state.as_str()), (code, "Dead"));
}

pub fn list_groups(_: &Broker, client: &mut Client, version: i16) {
    let seat = stable_member(client, version);
    let listed = client.call(&ListGroupsRequest::default(), version).groups;
    let group = listed.iter().find(|group| group.group_id.as_str() == seat.group).unwrap();
    assert_eq!(group.protocol_type.as_str(), "connect");
    assert_eq!(group.group_state.as_str(), if version >= 4 { "Stable" } else { "" });
    assert_eq!(group.group_type.as_str(), if version >= 5 { "classic" } else { "" });
}

pub fn delete_groups(_: &Broker, client: &mut Client, version: i16) {
    let name = committed_offset(client, version);
    let request = DeleteGroupsRequest::default().with_groups_names(vec![group_id(&name)]);
    for expected in [0, ErrorCode::GroupIdNotFound.code()] {
        assert_eq!(client.call(&request, version).results[0].error_code, expected);
    }
    assert_eq!(client.committed(&name, &name, 1).committed_offset, -1);
}

pub fn offset_commit(_: &Broker, client: &mut Client, version: i16) {
    let seat = stable_member(client, version);
    let response = client.call(&seat.commit(&seat.group, 1, 42), version);
    assert_eq!(response.topics[0].partitions[0].error_code, 0);
    assert_eq!(client.committed(&seat.group, &seat.group, 1).committed_offset, 42);
}

pub fn offset_fetch(_: &Broker, client: &mut Client, version: i16) {
    let name = committed_offset(client, version);
    let found = if version >= 8 {
        let group = OffsetFetchRequestGroup::default().with_group_id(group_id(&name)).with_topics(None);
        let response = client.call(&OffsetFetchRequest::default().with_groups(vec![group]), version);
        let partition = &response.groups[0].topics[0].partitions[0];
        (partition.partition_index, partition.committed_offset)
    } else {
        let response = client.call(&groups::fetch_offset(&name, &name, 1), version);
        let partition = &response.topics[0].partitions[0];
        (partition.partition_index, partition.committed_offset)
    };
    assert_eq!(found, (1, 42));
}

pub fn offset_delete(_: &Broker, client: &mut Client, version: i16) {
    let name = committed_offset(client, version);
    let partitions = vec![OffsetDeleteRequestPartition::default().with_partition_index(1)];
    let topic = OffsetDeleteRequestTopic::default().with_name(topic_name(&name)).with_partitions(partitions);
    let request = OffsetDeleteRequest::default().with_group_id(group_id(&name)).with_topics(vec![topic]);
    assert_eq!(client.call(&request, version).topics[0].partitions[0].error_code, 0);
    assert_eq!(client.committed(&name, &name, 1).committed_offset, -1);
}

pub fn consumer_group_heartbeat(_: &Broker, client: &mut Client, version: i16) {
    let name = prepare(client, version);
    let member_id = if version == 0 { "" } else { "mine" };
    let joined = client.call(&groups::subscribe(&name, member_id, &[&name]), version);
    assert_eq!((joined.error_code, joined.heartbeat_interval_ms), (0, 5000));
    assert!(joined.member_id.is_some_and(|id| !id.is_empty() && id.starts_with(member_id)));
    assert_eq!(joined.assignment.unwrap().topic_partitions[0].partitions, [0, 1]);
}

pub fn consumer_group_describe(_: &Broker, client: &mut Client, version: i16) {
    let name = prepare(client, version);
    assert_eq!(client.call(&groups::subscribe(&name, "mine", &[&name]), 1).error_code, 0);
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group_id(&name)]);
    let group = client.call(&request, version).groups.remove(0);
    assert_eq!([&group.group_state, &group.assignor_name], ["Stable", "uniform"]);
    let assigned = &group.members[0].assignment.topic_partitions[0];
    assert_eq!((assigned.topic_name.as_str(), &assigned.partitions[..]), (&*name, &[0, 1][..]));
}
