//! Transactions as a partition sees them, with the test in the coordinator's place.

use bytes::Bytes;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::describe_producers_response::ProducerState;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use kafka_protocol::messages::{DescribeProducersRequest, ProduceRequest, WriteTxnMarkersRequest};

use crate::records::{Record, batch_of, decode, keyed, values};
use crate::requests::{self, FETCH_VERSION, LATEST, LIST_OFFSETS_VERSION};
use crate::{Client, Topic, text, topic_name};

/// With this off, Produce up to `UNVERIFIED_VERSION` asks no coordinator.
pub const VERIFICATION: &str = "transaction.partition.verification.enable";
pub const UNVERIFIED_VERSION: i16 = 11;
pub const COMMIT: bool = true;
pub const ABORT: bool = false;

/// Each record's key is its value's first letter.
pub fn transactional_batch(
    (producer_id, producer_epoch): (i64, i16),
    sequence: i32,
    values: &[&str],
) -> Bytes {
    batch_of(values.iter().map(|value| Record {
        transactional: true,
        producer_id,
        producer_epoch,
        sequence,
        ..keyed(&value[..1], value)
    }))
}

pub fn produce(id: &str, topic: &Topic, batches: impl IntoIterator<Item = (i32, Bytes)>) -> ProduceRequest {
    requests::produce(topic, batches).with_transactional_id(Some(text(id).into()))
}

/// From coordinator epoch 0.
pub fn marker(
    topic: &Topic,
    partitions: &[i32],
    (id, epoch): (i64, i16),
    commits: bool,
) -> WritableTxnMarker {
    let topic = WritableTxnMarkerTopic::default()
        .with_name(topic_name(&topic.name))
        .with_partition_indexes(partitions.to_vec());
    WritableTxnMarker::default()
        .with_producer_id(id.into())
        .with_producer_epoch(epoch)
        .with_transaction_result(commits)
        .with_topics(vec![topic])
}

/// The producer id and first offset of each.
pub fn aborted(fetched: &PartitionData) -> Vec<(i64, i64)> {
    fetched.aborted_transactions.iter().flatten().map(|it| (it.producer_id.0, it.first_offset)).collect()
}

/// What a `read_committed` consumer makes of a response.
pub fn committed_values(fetched: &PartitionData) -> Vec<String> {
    let (mut aborted, mut kept) = (aborted(fetched), Vec::new());
    for record in decode(&fetched.records) {
        let covers = |&(id, first): &(i64, i64)| id == record.producer_id && first <= record.offset;
        if record.control {
            aborted.retain(|it| !covers(it));
        } else if !(record.transactional && aborted.iter().any(covers)) {
            kept.push(record);
        }
    }
    values(&kept)
}

impl Client {
    /// To partition 0, unverified. Gives the error code.
    pub fn try_append_transactional(&mut self, topic: &Topic, batch: Bytes) -> i16 {
        self.call(&produce("id", topic, [(0, batch)]), UNVERIFIED_VERSION).responses[0].partition_responses[0]
            .error_code
    }

    #[track_caller]
    pub fn append_transactional(
        &mut self,
        topic: &Topic,
        producer: (i64, i16),
        sequence: i32,
        values: &[&str],
    ) {
        assert_eq!(self.try_append_transactional(topic, transactional_batch(producer, sequence, values)), 0);
    }

    /// The error code of each partition. A transaction version is sent with v2, and none with v1.
    pub fn write_marker(&mut self, marker: WritableTxnMarker, transaction_version: Option<u8>) -> Vec<i16> {
        let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
        let response = match transaction_version {
            None => self.call(&request, 1),
            // The field comes before the empty tags of the marker and of the request.
            Some(field) => self.call_edited(&request, (1, 2), |frame| frame.insert(frame.len() - 2, field)),
        };
        response.markers[0].topics[0].partitions.iter().map(|it| it.error_code).collect()
    }

    #[track_caller]
    pub fn mark(&mut self, topic: &Topic, producer: (i64, i16), commits: bool) {
        assert_eq!(self.write_marker(marker(topic, &[0], producer, commits), None), [0]);
    }

    #[track_caller]
    pub fn fetch_committed(&mut self, topic: &Topic, partition: i32, offset: i64) -> PartitionData {
        let request = requests::fetch(topic, [(partition, offset)]).with_isolation_level(1);
        let fetched = self.call(&request, FETCH_VERSION).responses.remove(0).partitions.remove(0);
        assert_eq!(fetched.error_code, 0);
        fetched
    }

    pub fn last_stable_offset(&mut self, topic: &Topic, partition: i32) -> i64 {
        let request = requests::list_offsets(topic, partition, LATEST).with_isolation_level(1);
        self.call(&request, LIST_OFFSETS_VERSION).topics[0].partitions[0].offset
    }

    pub fn describe_producers(&mut self, topic: &Topic, partition: i32) -> Result<Vec<ProducerState>, i16> {
        let topic = TopicRequest::default()
            .with_name(topic_name(&topic.name))
            .with_partition_indexes(vec![partition]);
        let mut response = self.call(&DescribeProducersRequest::default().with_topics(vec![topic]), 0);
        let described = response.topics.remove(0).partitions.remove(0);
        if described.error_code == 0 { Ok(described.active_producers) } else { Err(described.error_code) }
    }
}
