use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, ListGroupsRequest, OffsetDeleteRequest,
};
use millrace_tests::ErrorCode::*;
use millrace_tests::groups::{self, Seat, group_id};
use millrace_tests::{Broker, Client, text, topic_name};

use super::{connect, setup};

/// `idle` has offsets only, `workers` is a classic group, and `readers` is a `consumer` group on topic `t`.
fn three_groups(broker: &Broker) -> Client {
    let mut client = connect(broker);
    for topic in ["t", "u"] {
        client.create_topic(topic, 1, &[]);
        for group in ["idle", "readers"] {
            assert_eq!(client.commit(&Seat::outside(group).commit(topic, 0, 1)), 0);
        }
    }
    client.found_group(groups::join("workers", "connect", ""), b"");
    assert_eq!(client.call(&groups::subscribe("readers", "a", &["t"]), 1).error_code, 0);
    client
}

fn list(client: &mut Client, request: &ListGroupsRequest) -> Vec<String> {
    let mut names: Vec<_> =
        client.call(request, 5).groups.iter().map(|group| group.group_id.to_string()).collect();
    names.sort();
    names
}

#[test]
fn groups_are_listed_by_state_and_type() {
    let broker = setup().start();
    let mut client = three_groups(&broker);
    let stable = ListGroupsRequest::default().with_states_filter(vec![text("stable")]);
    assert_eq!(list(&mut client, &ListGroupsRequest::default()), ["idle", "readers", "workers"]);
    assert_eq!(list(&mut client, &stable), ["readers", "workers"]);
    assert_eq!(list(&mut client, &stable.with_types_filter(vec![text("Classic")])), ["workers"]);

    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group_id("workers")]);
    assert_eq!(client.call(&request, 1).groups[0].error_code, GroupIdNotFound.code());
}

#[test]
fn only_empty_groups_are_deleted_and_they_stay_deleted() {
    let mut broker = setup().start();
    let names = ["idle", "workers", "readers", "absent"].map(group_id).to_vec();
    let response = three_groups(&broker).call(&DeleteGroupsRequest::default().with_groups_names(names), 2);
    let codes: Vec<_> = response.results.iter().map(|result| result.error_code).collect();
    assert_eq!(codes, [0, NonEmptyGroup.code(), NonEmptyGroup.code(), GroupIdNotFound.code()]);
    broker.restart();
    assert_eq!(list(&mut connect(&broker), &ListGroupsRequest::default()), ["readers", "workers"]);
}

#[test]
fn only_offsets_that_no_member_reads_are_deleted() {
    let mut broker = setup().start();
    let mut client = three_groups(&broker);
    let topics = ["t", "u"].map(|name| {
        let partitions = vec![OffsetDeleteRequestPartition::default()];
        OffsetDeleteRequestTopic::default().with_name(topic_name(name)).with_partitions(partitions)
    });
    let request =
        |group| OffsetDeleteRequest::default().with_group_id(group_id(group)).with_topics(topics.to_vec());
    assert_eq!(client.call(&request("workers"), 0).error_code, NonEmptyGroup.code());
    let results = client.call(&request("readers"), 0).topics;
    assert_eq!(
        [0, 1].map(|index| results[index].partitions[0].error_code),
        [GroupSubscribedToTopic.code(), 0]
    );
    broker.restart();
    let mut client = connect(&broker);
    assert_eq!(["t", "u"].map(|topic| client.committed("readers", topic, 0).committed_offset), [1, -1]);
}
