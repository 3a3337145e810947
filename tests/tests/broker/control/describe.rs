//! Metadata, DescribeCluster, DescribeTopicPartitions and InitProducerId.

use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    DescribeClusterRequest, DescribeTopicPartitionsRequest, InitProducerIdRequest, MetadataRequest,
};
use millrace_tests::ErrorCode::*;
use millrace_tests::records::batch;
use millrace_tests::{Broker, Client, Topic, text, topic_name, wait_for};
use uuid::Uuid;

use super::{error, metadata_of, name_of, topic_names};

#[test]
fn an_empty_list_means_all_topics_only_in_v0() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.create_topic("cities", 1, &[]);
    let all = MetadataRequest::default().with_topics(None);
    let repeated = metadata_of(&["cities", "cities"], true);
    for (request, version, count) in
        [(&metadata_of(&[], true), 0, 1), (&metadata_of(&[], true), 1, 0), (&all, 1, 1), (&repeated, 12, 1)]
    {
        assert_eq!(client.call(request, version).topics.len(), count, "v{version}");
    }
}

#[test]
fn a_first_use_creates_a_topic_if_broker_and_client_agree() {
    let mut broker = Broker::setup().set("num.partitions", 3).start();
    let mut client = broker.client();
    let mut errors = |names: &[&str], may_create| -> Vec<_> {
        client
            .call(&metadata_of(names, may_create), 12)
            .topics
            .iter()
            .map(|it| error(it.error_code))
            .collect()
    };
    assert_eq!(errors(&["a.b", "a b"], false), [Some(UnknownTopicOrPartition), Some(InvalidTopicException)]);
    let mut client = broker.client();
    let created = wait_for("the topic", || {
        client.call(&metadata_of(&["a.b"], true), 12).topics.pop().filter(|topic| topic.error_code == 0)
    });
    assert_eq!(created.partitions.len(), 3);
    assert_eq!(client.append(&Topic { name: name_of(&created), id: created.topic_id }, 2, batch(&["x"])), 0);
    let expected = [InvalidTopicException, InvalidTopicException, UnknownTopicOrPartition];
    assert_eq!(errors(&["a_b", "a b", "__transaction_state"], true), expected.map(Some));

    broker.set("auto.create.topics.enable", false);
    broker.restart();
    let mut client = broker.client();
    assert_eq!(
        error(client.call(&metadata_of(&["c"], true), 0).topics[0].error_code),
        Some(UnknownTopicOrPartition)
    );
    assert_eq!(topic_names(&mut client), ["a.b"]);
}

#[test]
fn the_offsets_topic_is_internal_and_gets_its_own_settings() {
    let broker = Broker::setup().set("offsets.topic.num.partitions", 7).start();
    let mut client = broker.client();
    let request = metadata_of(&["__consumer_offsets"], true);
    let topic =
        wait_for("the topic", || client.call(&request, 12).topics.pop().filter(|it| it.error_code == 0));
    assert_eq!((topic.is_internal, topic.partitions.len()), (true, 7));
}

#[test]
fn topics_are_found_by_id_from_v12() {
    let broker = Broker::start();
    let mut client = broker.client();
    let ids = [client.create_topic("cities", 1, &[]).id, Uuid::new_v4()];
    let topics = ids.map(|id| MetadataRequestTopic::default().with_name(None).with_topic_id(id));
    let request = MetadataRequest::default().with_topics(Some(topics.into()));
    let found = client.call(&request, 12).topics;
    assert_eq!((name_of(&found[0]).as_str(), found[0].topic_id), ("cities", ids[0]));
    assert_eq!(
        (error(found[1].error_code), &found[1].name, found[1].topic_id),
        (Some(UnknownTopicId), &None, ids[1])
    );
    assert_eq!(error(client.call(&request, 11).topics[0].error_code), Some(InvalidRequest));
}

#[test]
fn operations_are_listed_only_on_request() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.create_topic("cities", 1, &[]);
    for (wanted, on_topic, on_cluster) in [(false, i32::MIN, i32::MIN), (true, 3576, 8096)] {
        let request = metadata_of(&["cities"], false)
            .with_include_topic_authorized_operations(wanted)
            .with_include_cluster_authorized_operations(wanted);
        let response = client.call(&request, 10);
        assert_eq!(response.topics[0].topic_authorized_operations, on_topic);
        assert_eq!(response.cluster_authorized_operations, on_cluster);
        let request = DescribeClusterRequest::default().with_include_cluster_authorized_operations(wanted);
        assert_eq!(client.call(&request, 2).cluster_authorized_operations, on_cluster);
    }
}

#[test]
fn the_cluster_is_described_as_configured() {
    let setup = Broker::setup().set("node.id", 5).set("broker.rack", "east");
    let broker = setup.set("advertised.listeners", "PLAINTEXT://localhost:1234").start();
    let mut client = broker.client();
    let node = client.call(&DescribeClusterRequest::default(), 2).brokers.remove(0);
    assert_eq!((node.broker_id.0, node.host.as_str(), node.port), (5, "localhost", 1234));
    assert_eq!(node.rack, Some(text("east")));
    for (endpoint_type, expected) in [(2, MismatchedEndpointType), (9, UnsupportedEndpointType)] {
        let response = client.call(&DescribeClusterRequest::default().with_endpoint_type(endpoint_type), 1);
        assert_eq!(error(response.error_code), Some(expected));
    }
}

fn description_of(names: &[&str], limit: i32, cursor: Option<(&str, i32)>) -> DescribeTopicPartitionsRequest {
    let cursor =
        cursor.map(|(name, at)| Cursor::default().with_topic_name(topic_name(name)).with_partition_index(at));
    DescribeTopicPartitionsRequest::default()
        .with_topics(names.iter().map(|name| TopicRequest::default().with_name(topic_name(name))).collect())
        .with_response_partition_limit(limit)
        .with_cursor(cursor)
}

/// Follows the cursors. Each page is written as `a0 a1 b0`, and an error as `name!code`.
fn pages(client: &mut Client, names: &[&str], limit: i32, start: Option<(&str, i32)>) -> Vec<String> {
    let response = client.call(&description_of(names, limit, start), 0);
    let mut words = Vec::new();
    for topic in &response.topics {
        let name = topic.name.as_ref().unwrap().as_str();
        words.extend(topic.partitions.iter().map(|partition| format!("{name}{}", partition.partition_index)));
        words.extend(error(topic.error_code).map(|error| format!("{name}!{}", error.code())));
    }
    let later = response
        .next_cursor
        .map(|at| pages(client, names, limit, Some((&at.topic_name, at.partition_index))));
    [words.join(" ")].into_iter().chain(later.into_iter().flatten()).collect()
}

#[test]
fn partitions_are_described_in_pages() {
    let broker = Broker::setup().set("max.request.partition.size.limit", 4).start();
    let client = &mut broker.client();
    for (name, partitions) in [("c", 1), ("a", 3), ("b", 2)] {
        client.create_topic(name, partitions, &[]);
    }
    assert_eq!(pages(client, &[], 100, None), ["a0 a1 a2 b0", "b1 c0"]);
    assert_eq!(pages(client, &[], 3, None), ["a0 a1 a2", "b0 b1 c0"]);
    assert_eq!(pages(client, &["b"], -1, None), ["b0", "b1"]);
    assert_eq!(pages(client, &["c", "b b", "ab", "c"], 9, None), ["ab!3 b b!17 c0"]);
    assert_eq!(pages(client, &[], 9, Some(("ab", 1))), ["b0 b1 c0"]);
    assert_eq!(pages(client, &["a", "c"], 9, Some(("a", i32::MAX))), ["c0"]);
    assert_eq!(pages(client, &["a"], 9, Some(("b", 0))), ["a!42"]);
    assert_eq!(pages(client, &["a"], 9, Some(("a", -1))), ["a!42"]);
}

#[test]
fn a_malformed_init_producer_id_is_refused() {
    let broker = Broker::start();
    let mut client = broker.client();
    let request = |id: Option<&str>| {
        InitProducerIdRequest::default().with_transactional_id(id.map(|id| text(id).into()))
    };
    for (request, expected) in [
        (request(Some("payments")).with_transaction_timeout_ms(0), InvalidTransactionTimeout),
        (request(Some(&"x".repeat(40_000))).with_transaction_timeout_ms(1), InvalidRequest),
        (request(Some("")), InvalidRequest),
        (request(None).with_producer_id(4.into()), InvalidRequest),
    ] {
        let response = client.call(&request, 4);
        assert_eq!((error(response.error_code), response.producer_id.0), (Some(expected), -1));
    }
}
