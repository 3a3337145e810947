//! The table's cases for the APIs of topics and their records.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::describe_topic_partitions_request::TopicRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{
    ApiKey, CreatePartitionsRequest, DeleteTopicsRequest, DescribeTopicPartitionsRequest, MetadataRequest,
    OffsetForLeaderEpochRequest, delete_topics_request,
};
use millrace_tests::configs::{self, SET, TOPIC};
use millrace_tests::records::batch;
use millrace_tests::requests::{self, LATEST};
use millrace_tests::{Topic, topic_name};

use super::table::{Case, Probe, Scene, probe};

pub const CASES: &[Case] = &[
    (ApiKey::Produce, |scene| {
        let request = requests::produce(&scene.topic, [(0, batch(&["second"]))]);
        probe(request, |it| it.responses[0].partition_responses[0].error_code)
    }),
    (ApiKey::Fetch, |scene| {
        probe(requests::fetch(&scene.topic, [(0, 0)]), |it| {
            let fetched = &it.responses[0].partitions[0];
            assert_eq!(fetched.records.iter().all(|it| it.is_empty()), fetched.error_code != 0);
            fetched.error_code
        })
    }),
    (ApiKey::ListOffsets, |scene| {
        probe(requests::list_offsets(&scene.topic, 0, LATEST), |it| it.topics[0].partitions[0].error_code)
    }),
    (ApiKey::Metadata, |scene| probe(metadata(scene.name), |it| it.topics[0].error_code)),
    (ApiKey::CreateTopics, |scene| {
        delete_topic(scene)(&mut scene.guarded.admin, 6);
        probe(requests::create_topic(scene.name, 1, &[]), |it| it.topics[0].error_code)
    }),
    (ApiKey::DeleteTopics, delete_topic),
    (ApiKey::DeleteRecords, |scene| {
        probe(requests::delete_records(&scene.topic, 0, 1), |it| it.topics[0].partitions[0].error_code)
    }),
    (ApiKey::OffsetForLeaderEpoch, |scene| {
        probe(end_of_epoch(&scene.topic), |it| it.topics[0].partitions[0].error_code)
    }),
    (ApiKey::DescribeConfigs, |scene| {
        probe(configs::describe((TOPIC, scene.name)), |it| it.results[0].error_code)
    }),
    (ApiKey::AlterConfigs, |scene| {
        let request = configs::replace((TOPIC, scene.name), &[("retention.ms", "-1")]);
        probe(request, |it| it.responses[0].error_code)
    }),
    (ApiKey::IncrementalAlterConfigs, |scene| {
        let request = configs::edit((TOPIC, scene.name), &[(SET, "retention.ms", "-1")]);
        probe(request, |it| it.responses[0].error_code)
    }),
    (ApiKey::CreatePartitions, |scene| {
        let topic = CreatePartitionsTopic::default().with_name(topic_name(scene.name));
        let topics = vec![topic.with_count(2).with_assignments(None)];
        probe(CreatePartitionsRequest::default().with_topics(topics), |it| it.results[0].error_code)
    }),
    (ApiKey::DescribeProducers, |scene| {
        let topic = scene.topic.clone();
        Box::new(move |client, _| client.describe_producers(&topic, 0).err().unwrap_or(0))
    }),
    (ApiKey::DescribeTopicPartitions, |scene| {
        let topics = vec![TopicRequest::default().with_name(topic_name(scene.name))];
        probe(DescribeTopicPartitionsRequest::default().with_topics(topics), |it| it.topics[0].error_code)
    }),
];

/// It allows creation on first use.
pub fn metadata(name: &str) -> MetadataRequest {
    let topic = MetadataRequestTopic::default().with_name(Some(topic_name(name)));
    MetadataRequest::default().with_topics(Some(vec![topic]))
}

pub fn end_of_epoch(topic: &Topic) -> OffsetForLeaderEpochRequest {
    let topic = OffsetForLeaderTopic::default().with_topic(topic_name(&topic.name));
    let partitions = vec![OffsetForLeaderPartition::default()];
    OffsetForLeaderEpochRequest::default().with_topics(vec![topic.with_partitions(partitions)])
}

/// By id where the version has one.
fn delete_topic(scene: &mut Scene) -> Probe {
    let by_name = DeleteTopicsRequest::default().with_topic_names(vec![topic_name(scene.name)]);
    let id = delete_topics_request::DeleteTopicState::default().with_name(None).with_topic_id(scene.topic.id);
    let by_id = DeleteTopicsRequest::default().with_topics(vec![id]);
    Box::new(move |client, version| {
        client.call(if version >= 6 { &by_id } else { &by_name }, version).responses[0].error_code
    })
}
