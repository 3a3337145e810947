//! WriteTxnMarkers: from another broker's coordinator, or from an operator who aborts a hanging transaction.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{TopicName, WriteTxnMarkersResponse};
use kafka_protocol::protocol::StrBytes;
use millrace_state::access::Operation;
use millrace_wire::frame::encode_response;
use millrace_wire::markers::{Entry, decode_request};
use millrace_wire::{ErrorCode, TopicPartition};

use super::Call;
use crate::connection::Closing;
use crate::markers;

const MARKERS_AT_ONCE: usize = 1024;
/// Later versions have its layout.
const RESPONSE_VERSION: i16 = 1;

pub async fn answer(call: &Call, correlation_id: i32, body: Bytes) -> Result<Bytes, Closing> {
    let entries = decode_request(&body, call.version)?;
    drop(body);
    let admission = call.require_broker(&[Operation::ClusterAction, Operation::Alter]);
    let results = stream::iter(entries).map(|entry| write(call, admission, entry)).buffered(MARKERS_AT_ONCE);
    let response = WriteTxnMarkersResponse::default().with_markers(results.collect().await);
    Ok(encode_response(correlation_id, RESPONSE_VERSION, &response)?)
}

async fn write(
    call: &Call,
    admission: Result<(), ErrorCode>,
    Entry { marker, transaction_version, topics }: Entry,
) -> WritableTxnMarkerResult {
    let view = call.shard.view();
    let resolve = |name| match marker.producer_id {
        ..0 => admission.and(Err(ErrorCode::InvalidRequest)),
        _ => admission.and(view.named(name)).map(|topic| topic.image.id),
    };
    let known = topics.iter().filter_map(|(name, partitions)| Some((resolve(name).ok()?, partitions)));
    let ids =
        known.flat_map(|(topic, all)| all.iter().map(move |&partition| TopicPartition { topic, partition }));
    let mut outcomes =
        markers::write_local(&call.shard, marker, transaction_version, ids.collect()).await.into_iter();
    let topics = topics.iter().map(|(name, partitions)| {
        let partitions = partitions.iter().map(|&index| {
            let outcome = resolve(name).and_then(|_| outcomes.next().expect("one outcome per partition"));
            WritableTxnMarkerPartitionResult::default()
                .with_partition_index(index)
                .with_error_code(outcome.err().map_or(0, |error| error.code()))
        });
        WritableTxnMarkerTopicResult::default()
            .with_name(TopicName(StrBytes::from_string(name.to_string())))
            .with_partitions(partitions.collect())
    });
    WritableTxnMarkerResult::default()
        .with_producer_id(marker.producer_id.into())
        .with_topics(topics.collect())
}
