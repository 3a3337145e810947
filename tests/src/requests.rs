//! The requests that most tests need.

use bytes::Bytes;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{
    ApiVersionsRequest, CreateTopicsRequest, DeleteRecordsRequest, FetchRequest, InitProducerIdRequest,
    ListOffsetsRequest, ProduceRequest,
};
use uuid::Uuid;

use crate::records::{self, Record};
use crate::{Client, PATIENCE, text, topic_name};

/// The last versions that name a topic by its name.
pub const PRODUCE_VERSION: i16 = 12;
pub const FETCH_VERSION: i16 = 12;
pub const LIST_OFFSETS_VERSION: i16 = 7;
pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
pub const MAX_TIMESTAMP: i64 = -3;
const TIMEOUT_MS: i32 = PATIENCE.as_millis() as i32;

/// Requests carry both the name and the id, and the version picks one.
#[derive(Clone, Debug)]
pub struct Topic {
    pub name: String,
    pub id: Uuid,
}

impl Topic {
    pub fn unknown() -> Self {
        Self { name: "no-such-topic".to_owned(), id: Uuid::new_v4() }
    }
}

/// With `acks=all`.
pub fn produce(topic: &Topic, batches: impl IntoIterator<Item = (i32, Bytes)>) -> ProduceRequest {
    let partition =
        |(index, batch)| PartitionProduceData::default().with_index(index).with_records(Some(batch));
    let data = TopicProduceData::default()
        .with_name(topic_name(&topic.name))
        .with_topic_id(topic.id)
        .with_partition_data(batches.into_iter().map(partition).collect());
    ProduceRequest::default().with_acks(-1).with_timeout_ms(TIMEOUT_MS).with_topic_data(vec![data])
}

/// From each `(partition, offset)`, up to 1 MiB, with no wait and no session.
pub fn fetch(topic: &Topic, positions: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
    let partition = |(index, offset)| {
        FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20)
    };
    let wanted = FetchTopic::default()
        .with_topic(topic_name(&topic.name))
        .with_topic_id(topic.id)
        .with_partitions(positions.into_iter().map(partition).collect());
    FetchRequest::default().with_max_bytes(50 << 20).with_topics(vec![wanted])
}

pub fn list_offsets(topic: &Topic, partition: i32, timestamp: i64) -> ListOffsetsRequest {
    let partition = ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(timestamp);
    let wanted =
        ListOffsetsTopic::default().with_name(topic_name(&topic.name)).with_partitions(vec![partition]);
    ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![wanted])
}

pub fn delete_records(topic: &Topic, partition: i32, before: i64) -> DeleteRecordsRequest {
    let partition = DeleteRecordsPartition::default().with_partition_index(partition).with_offset(before);
    let wanted =
        DeleteRecordsTopic::default().with_name(topic_name(&topic.name)).with_partitions(vec![partition]);
    DeleteRecordsRequest::default().with_timeout_ms(TIMEOUT_MS).with_topics(vec![wanted])
}

pub fn create_topic(name: &str, partitions: i32, configs: &[(&str, &str)]) -> CreateTopicsRequest {
    let config =
        |&(key, value)| CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)));
    let topic = CreatableTopic::default()
        .with_name(topic_name(name))
        .with_num_partitions(partitions)
        .with_replication_factor(1)
        .with_configs(configs.iter().map(config).collect());
    CreateTopicsRequest::default().with_timeout_ms(TIMEOUT_MS).with_topics(vec![topic])
}

impl Client {
    #[track_caller]
    pub fn create_topic(&mut self, name: &str, partitions: i32, configs: &[(&str, &str)]) -> Topic {
        let created = self.call(&create_topic(name, partitions, configs), 7).topics.remove(0);
        assert_eq!(created.error_code, 0, "{:?}", created.error_message);
        Topic { name: name.to_owned(), id: created.topic_id }
    }

    /// A new producer id, and its epoch.
    #[track_caller]
    pub fn init_producer(&mut self) -> (i64, i16) {
        let response = self.call(&InitProducerIdRequest::default().with_transactional_id(None), 4);
        assert_eq!(response.error_code, 0);
        (response.producer_id.0, response.producer_epoch)
    }

    #[track_caller]
    pub fn produce(&mut self, topic: &Topic, partition: i32, batch: Bytes) -> PartitionProduceResponse {
        let mut response = self.call(&produce(topic, [(partition, batch)]), PRODUCE_VERSION);
        response.responses.remove(0).partition_responses.remove(0)
    }

    /// A produce that must succeed. Returns the batch's first offset.
    #[track_caller]
    pub fn append(&mut self, topic: &Topic, partition: i32, batch: Bytes) -> i64 {
        let response = self.produce(topic, partition, batch);
        assert_eq!(response.error_code, 0, "{:?}", response.error_message);
        response.base_offset
    }

    #[track_caller]
    pub fn fetch(&mut self, topic: &Topic, partition: i32, offset: i64) -> PartitionData {
        self.call(&fetch(topic, [(partition, offset)]), FETCH_VERSION)
            .responses
            .remove(0)
            .partitions
            .remove(0)
    }

    /// All of a partition's records, from its start to its high watermark.
    #[track_caller]
    pub fn read_all(&mut self, topic: &Topic, partition: i32) -> Vec<Record> {
        let mut all = Vec::new();
        let mut offset = self.offset(topic, partition, EARLIEST);
        loop {
            let fetched = self.fetch(topic, partition, offset);
            assert_eq!(fetched.error_code, 0);
            if offset >= fetched.high_watermark {
                return all;
            }
            all.extend(
                records::decode(&fetched.records).into_iter().filter(|record| record.offset >= offset),
            );
            // By the last batch's header, as compaction may have taken its last records.
            let last = records::whole_batches(fetched.records.unwrap_or_default()).pop();
            let last = last.expect("a fetch below the high watermark returns a batch");
            let base_offset = i64::from_be_bytes(last[..8].try_into().expect("8 bytes"));
            offset =
                base_offset + i64::from(i32::from_be_bytes(last[23..27].try_into().expect("4 bytes"))) + 1;
        }
    }

    #[track_caller]
    pub fn list_offset(
        &mut self,
        topic: &Topic,
        partition: i32,
        timestamp: i64,
    ) -> ListOffsetsPartitionResponse {
        let mut response = self.call(&list_offsets(topic, partition, timestamp), LIST_OFFSETS_VERSION);
        response.topics.remove(0).partitions.remove(0)
    }

    /// A ListOffsets that must succeed.
    #[track_caller]
    pub fn offset(&mut self, topic: &Topic, partition: i32, timestamp: i64) -> i64 {
        let response = self.list_offset(topic, partition, timestamp);
        assert_eq!(response.error_code, 0);
        response.offset
    }

    /// Checks that the connection is still served.
    #[track_caller]
    pub fn ping(&mut self) {
        assert_eq!(self.call(&ApiVersionsRequest::default(), 0).error_code, 0);
    }
}
