//! The APIs that write and read records.

use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{InitProducerIdRequest, OffsetForLeaderEpochRequest};
use millrace_tests::records::{batch, batch_of, decode, idempotent_batch, offsets, timed, values};
use millrace_tests::requests::{self, EARLIEST, LATEST, MAX_TIMESTAMP};
use millrace_tests::{Broker, Client, ErrorCode, Topic, topic_name};

fn new_topic(client: &mut Client, version: i16) -> Topic {
    client.create_topic(&format!("v{version}"), 2, &[])
}

pub fn produce(_: &Broker, client: &mut Client, version: i16) {
    let topic = new_topic(client, version);
    client.append(&topic, 1, batch(&["first"]));
    let request =
        requests::produce(&topic, [(1, batch(&["b", "c"])), (0, batch(&["a"])), (2, batch(&["x"]))]);
    let response = client.call(&request, version).responses.remove(0);
    if version >= 13 {
        assert_eq!(response.topic_id, topic.id);
    } else {
        assert_eq!(response.name.as_str(), topic.name);
    }
    let mut outcomes: Vec<_> =
        response.partition_responses.iter().map(|p| (p.index, p.error_code, p.base_offset)).collect();
    outcomes.sort();
    assert_eq!(outcomes, [(0, 0, 0), (1, 0, 1), (2, ErrorCode::UnknownTopicOrPartition.code(), -1)]);
    assert_eq!(values(&client.read_all(&topic, 1)), ["first", "b", "c"]);
}

pub fn fetch(_: &Broker, client: &mut Client, version: i16) {
    let topic = new_topic(client, version);
    client.append(&topic, 0, batch(&["a"]));
    client.append(&topic, 0, batch(&["b", "c"]));
    let response = client.call(&requests::fetch(&topic, [(0, 1), (1, 0)]), version).responses.remove(0);
    if version >= 13 {
        assert_eq!(response.topic_id, topic.id);
    } else {
        assert_eq!(response.topic.as_str(), topic.name);
    }
    let [full, empty] = &response.partitions[..] else { panic!("{response:?}") };
    assert_eq!((full.error_code, full.high_watermark, full.last_stable_offset), (0, 3, 3));
    assert_eq!(full.log_start_offset, if version >= 5 { 0 } else { -1 });
    assert_eq!(values(&decode(&full.records)), ["b", "c"]);
    assert_eq!(offsets(&decode(&full.records)), [1, 2]);
    assert_eq!((empty.partition_index, empty.error_code, empty.high_watermark), (1, 0, 0));
    assert_eq!(empty.records.as_deref(), Some(&[][..]));
}

pub fn list_offsets(_: &Broker, client: &mut Client, version: i16) {
    const EARLIEST_LOCAL: i64 = -4;
    const LATEST_TIERED: i64 = -5;
    let topic = client.create_topic(&format!("v{version}"), 1, &[("retention.ms", "-1")]);
    client.append(&topic, 0, batch_of([1000, 3000, 2000].map(timed)));
    let lookups = [
        (1, EARLIEST, (0, -1)),
        (1, LATEST, (3, -1)),
        (1, 1500, (1, 3000)),
        (7, MAX_TIMESTAMP, (1, 3000)),
        (8, EARLIEST_LOCAL, (0, -1)),
        (9, LATEST_TIERED, (-1, -1)),
    ];
    for (first_version, timestamp, expected) in lookups {
        let response = client.call(&requests::list_offsets(&topic, 0, timestamp), version);
        let found = &response.topics[0].partitions[0];
        if version >= first_version {
            assert_eq!((found.error_code, (found.offset, found.timestamp)), (0, expected), "{timestamp}");
        } else {
            assert_eq!(found.error_code, ErrorCode::UnsupportedVersion.code(), "{timestamp}");
        }
    }
}

pub fn delete_records(_: &Broker, client: &mut Client, version: i16) {
    let topic = new_topic(client, version);
    client.append(&topic, 1, batch(&["a", "b", "c"]));
    let response = client.call(&requests::delete_records(&topic, 1, 2), version);
    let deleted = &response.topics[0].partitions[0];
    assert_eq!((deleted.partition_index, deleted.error_code, deleted.low_watermark), (1, 0, 2));
    assert_eq!(values(&client.read_all(&topic, 1)), ["c"]);
}

pub fn init_producer_id(_: &Broker, client: &mut Client, version: i16) {
    let topic = new_topic(client, version);
    let response = client.call(&InitProducerIdRequest::default().with_transactional_id(None), version);
    assert_eq!((response.error_code, response.producer_epoch), (0, 0));
    assert_ne!(response.producer_id.0, client.init_producer().0);
    let batch = idempotent_batch((response.producer_id.0, 0), 0, &["once"]);
    assert_eq!([client.append(&topic, 0, batch.clone()), client.append(&topic, 0, batch)], [0, 0]);
}

pub fn offset_for_leader_epoch(_: &Broker, client: &mut Client, version: i16) {
    let topic = new_topic(client, version);
    client.append(&topic, 1, batch(&["a", "b"]));
    let epoch = client.read_all(&topic, 1)[0].partition_leader_epoch;
    let partition = OffsetForLeaderPartition::default().with_partition(1).with_leader_epoch(epoch);
    let wanted =
        OffsetForLeaderTopic::default().with_topic(topic_name(&topic.name)).with_partitions(vec![partition]);
    let response = client.call(&OffsetForLeaderEpochRequest::default().with_topics(vec![wanted]), version);
    let end = &response.topics[0].partitions[0];
    assert_eq!((end.partition, end.error_code, end.leader_epoch, end.end_offset), (1, 0, epoch, 2));
}

pub fn describe_log_dirs(_: &Broker, client: &mut Client, version: i16) {
    let topic = new_topic(client, version);
    let batch = batch(&["a", "b"]);
    client.append(&topic, 1, batch.clone());
    let request = kafka_protocol::messages::DescribeLogDirsRequest::default().with_topics(None);
    let response = client.call(&request, version);
    let described = response.results[0].topics.iter().find(|it| it.name.as_str() == topic.name).unwrap();
    let sizes: Vec<_> =
        described.partitions.iter().map(|it| (it.partition_index, it.partition_size)).collect();
    assert!(sizes.contains(&(0, 0)) && sizes.contains(&(1, batch.len() as i64)), "{sizes:?}");
}
