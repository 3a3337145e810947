//! The APIs that move leaders, replicas and brokers, as far as one broker can show them.

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, DescribeClusterRequest, ElectLeadersRequest,
    ListPartitionReassignmentsRequest, UnregisterBrokerRequest,
};
use millrace_tests::{Broker, Client, ErrorCode, topic_name};

const UNKNOWN: Option<ErrorCode> = Some(ErrorCode::UnknownTopicOrPartition);

fn own_id(client: &mut Client) -> BrokerId {
    client.call(&DescribeClusterRequest::default(), 0).controller_id
}

pub fn elect_leaders(_: &Broker, client: &mut Client, version: i16) {
    let topic = client.create_topic(&format!("v{version}"), 1, &[]);
    let of = |name: &str, indexes| {
        TopicPartitions::default().with_topic(topic_name(name)).with_partitions(indexes)
    };
    let listed = Some(vec![of("no such", vec![0]), of(&topic.name, vec![0, 1, -1])]);
    let mut elect = |election_type, partitions| {
        let request = ElectLeadersRequest::default().with_election_type(election_type);
        let response = client.call(&request.with_topic_partitions(partitions), version);
        let results = response.replica_election_results.iter().flat_map(|topic| &topic.partition_result);
        (response.error_code, Vec::from_iter(results.map(|it| ErrorCode::try_from_code(it.error_code))))
    };
    for election_type in 0..=version.min(1) as i8 {
        let expected = vec![UNKNOWN, Some(ErrorCode::ElectionNotNeeded), UNKNOWN, UNKNOWN];
        assert_eq!(elect(election_type, listed.clone()), (0, expected));
        assert_eq!(elect(election_type, None), (0, Vec::new()));
    }
    if version >= 1 {
        let invalid = ErrorCode::InvalidRequest;
        assert_eq!(elect(2, listed), (invalid.code(), vec![Some(invalid); 4]));
    }
}

pub fn alter_reassignments(_: &Broker, client: &mut Client, version: i16) {
    let (topic, own) = (client.create_topic(&format!("v{version}"), 1, &[]), own_id(client));
    let invalid = Some(ErrorCode::InvalidReplicaAssignment);
    let (moves, expected): (Vec<_>, Vec<_>) = [
        (0, Some(vec![own]), None),
        (0, None, Some(ErrorCode::NoReassignmentInProgress)),
        (0, Some(vec![]), invalid),
        (0, Some(vec![own, own]), invalid),
        (0, Some(vec![BrokerId(own.0 + 1)]), invalid),
        (1, Some(vec![own]), UNKNOWN),
    ]
    .into_iter()
    .map(|(index, target, code)| {
        (ReassignablePartition::default().with_partition_index(index).with_replicas(target), code)
    })
    .unzip();
    let mut alter = |moves| {
        let topic = ReassignableTopic::default().with_name(topic_name(&topic.name)).with_partitions(moves);
        client.call(&AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]), version)
    };
    assert_eq!(alter(vec![moves[0].clone(); 10_001]).error_code, ErrorCode::PolicyViolation.code());
    let response = alter(moves);
    let codes = response.responses[0].partitions.iter().map(|it| ErrorCode::try_from_code(it.error_code));
    assert_eq!((response.error_code, codes.collect()), (0, expected));
}

pub fn list_reassignments(_: &Broker, client: &mut Client, version: i16) {
    let topic = client.create_topic(&format!("v{version}"), 1, &[]);
    let of = |name: &str| {
        ListPartitionReassignmentsTopics::default()
            .with_name(topic_name(name))
            .with_partition_indexes(vec![0, 9])
    };
    for topics in [None, Some(vec![of(&topic.name), of("missing")])] {
        let response =
            client.call(&ListPartitionReassignmentsRequest::default().with_topics(topics), version);
        assert_eq!((response.error_code, response.topics), (0, Vec::new()));
    }
}

pub fn unregister_broker(_: &Broker, client: &mut Client, version: i16) {
    let own = own_id(client);
    for (id, code) in
        [(own, ErrorCode::InvalidRequest), (BrokerId(own.0 + 1), ErrorCode::BrokerIdNotRegistered)]
    {
        let response = client.call(&UnregisterBrokerRequest::default().with_broker_id(id), version);
        assert_eq!(response.error_code, code.code());
    }
}
