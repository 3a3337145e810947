//! The APIs that describe the cluster and manage topics.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    CreatePartitionsRequest, DeleteTopicsRequest, DescribeClusterRequest, DescribeTopicPartitionsRequest,
    MetadataRequest,
};
use millrace_tests::records::batch;
use millrace_tests::{Broker, Client, ErrorCode, Topic, requests, topic_name};

pub fn metadata(broker: &Broker, client: &mut Client, version: i16) {
    let topic = client.create_topic(&format!("v{version}"), 3, &[]);
    let wanted = MetadataRequestTopic::default().with_name(Some(topic_name(&topic.name)));
    let response = client.call(&MetadataRequest::default().with_topics(Some(vec![wanted])), version);
    let ([node], [described]) = (&response.brokers[..], &response.topics[..]) else { panic!("{response:?}") };
    assert_eq!(format!("{}:{}", node.host, node.port), broker.address());
    assert_eq!((described.error_code, described.partitions.len()), (0, 3));
    for partition in &described.partitions {
        assert_eq!((partition.leader_id, &partition.isr_nodes[..]), (node.node_id, &[node.node_id][..]));
    }
    if version >= 1 {
        assert_eq!(response.controller_id, node.node_id);
    }
    if version >= 10 {
        assert_eq!(described.topic_id, topic.id);
    }
}

pub fn describe_cluster(broker: &Broker, client: &mut Client, version: i16) {
    let response = client.call(&DescribeClusterRequest::default(), version);
    let [node] = &response.brokers[..] else { panic!("{response:?}") };
    assert_eq!((response.error_code, response.controller_id), (0, node.broker_id));
    assert_eq!(format!("{}:{}", node.host, node.port), broker.address());
    assert_eq!(Some(response.cluster_id), client.call(&MetadataRequest::default(), 12).cluster_id);
}

pub fn create_topics(_: &Broker, client: &mut Client, version: i16) {
    let name = format!("v{version}");
    let request = requests::create_topic(&name, 2, &[("retention.ms", "86400000")]);
    let created = client.call(&request, version).topics.remove(0);
    assert_eq!((created.name.as_str(), created.error_code), (&*name, 0));
    if version >= 5 {
        assert_eq!((created.num_partitions, created.replication_factor), (2, 1));
    }
    assert_eq!(client.append(&Topic { name, id: created.topic_id }, 1, batch(&["a"])), 0);
    assert_eq!(client.call(&request, version).topics[0].error_code, ErrorCode::TopicAlreadyExists.code());
}

pub fn delete_topics(_: &Broker, client: &mut Client, version: i16) {
    let topic = client.create_topic(&format!("v{version}"), 1, &[]);
    let request = DeleteTopicsRequest::default().with_timeout_ms(120_000);
    let request = if version >= 6 {
        request.with_topics(vec![DeleteTopicState::default().with_topic_id(topic.id)])
    } else {
        request.with_topic_names(vec![topic_name(&topic.name)])
    };
    let deleted = client.call(&request, version).responses.remove(0);
    assert_eq!((deleted.name, deleted.error_code), (Some(topic_name(&topic.name)), 0));
    assert_eq!(
        client.produce(&topic, 0, batch(&["a"])).error_code,
        ErrorCode::UnknownTopicOrPartition.code()
    );
}

pub fn create_partitions(_: &Broker, client: &mut Client, version: i16) {
    let topic = client.create_topic(&format!("v{version}"), 1, &[]);
    let growth = CreatePartitionsTopic::default()
        .with_name(topic_name(&topic.name))
        .with_count(3)
        .with_assignments(None);
    let request = CreatePartitionsRequest::default().with_timeout_ms(120_000).with_topics(vec![growth]);
    assert_eq!(client.call(&request, version).results[0].error_code, 0);
    assert_eq!(client.append(&topic, 2, batch(&["a"])), 0);
}

pub fn describe_topic_partitions(_: &Broker, client: &mut Client, version: i16) {
    let topic = client.create_topic(&format!("v{version}"), 2, &[]);
    let described = client.call(&DescribeTopicPartitionsRequest::default(), version).topics.remove(0);
    assert_eq!((described.error_code, described.topic_id, described.partitions.len()), (0, topic.id, 2));
    let partition = &described.partitions[1];
    assert_eq!((partition.partition_index, &partition.isr_nodes[..]), (1, &[partition.leader_id][..]));
    assert_eq!(partition.eligible_leader_replicas, Some(Vec::new()));
}
