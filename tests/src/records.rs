//! Batches to send, and the records in a response.

use bytes::{Bytes, BytesMut};
pub use kafka_protocol::records::Record;
use kafka_protocol::records::{
    Compression, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};

use crate::now_ms;

/// A record of the present time, with no key and no producer.
pub fn record(value: impl AsRef<[u8]>) -> Record {
    Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: -1,
        producer_epoch: -1,
        timestamp_type: TimestampType::Creation,
        offset: 0,
        sequence: -1,
        timestamp: now_ms(),
        key: None,
        value: Some(Bytes::copy_from_slice(value.as_ref())),
        headers: Default::default(),
    }
}

pub fn keyed(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Record {
    Record { key: Some(Bytes::copy_from_slice(key.as_ref())), ..record(value) }
}

pub fn timed(timestamp: i64) -> Record {
    Record { timestamp, ..record(timestamp.to_string()) }
}

/// One uncompressed batch. Offsets count from 0, and sequences from the first record's.
pub fn batch_of(records: impl IntoIterator<Item = Record>) -> Bytes {
    let mut records: Vec<_> = records.into_iter().collect();
    let first_sequence = records[0].sequence;
    for (offset, record) in records.iter_mut().enumerate() {
        record.offset = offset as i64;
        record.sequence = first_sequence.wrapping_add(offset as i32);
    }
    let mut batch = BytesMut::new();
    let options = RecordEncodeOptions { version: 2, compression: Compression::None };
    RecordBatchEncoder::encode(&mut batch, &records, &options).expect("the records encode");
    batch.freeze()
}

pub fn batch(values: &[impl AsRef<[u8]>]) -> Bytes {
    batch_of(values.iter().map(record))
}

pub fn idempotent_batch(producer: (i64, i16), sequence: i32, values: &[impl AsRef<[u8]>]) -> Bytes {
    let (producer_id, producer_epoch) = producer;
    batch_of(values.iter().map(|value| Record { producer_id, producer_epoch, sequence, ..record(value) }))
}

/// The whole batches at the start of `bytes`.
pub fn whole_batches(mut bytes: Bytes) -> Vec<Bytes> {
    let size = |bytes: &[u8]| Some(12 + u32::from_be_bytes(*bytes.get(8..)?.first_chunk()?) as usize);
    std::iter::from_fn(|| size(&bytes).filter(|&size| size <= bytes.len()).map(|size| bytes.split_to(size)))
        .collect()
}

/// The records of a fetched partition's whole batches, which must be uncompressed. Checks each CRC.
pub fn decode(bytes: &Option<Bytes>) -> Vec<Record> {
    let batches = whole_batches(bytes.clone().unwrap_or_default()).into_iter();
    batches
        .flat_map(|mut batch| RecordBatchDecoder::decode(&mut batch).expect("the batch decodes").records)
        .collect()
}

pub fn values(records: &[Record]) -> Vec<String> {
    let value =
        |record: &Record| String::from_utf8_lossy(record.value.as_deref().unwrap_or_default()).into_owned();
    records.iter().map(value).collect()
}

pub fn offsets(records: &[Record]) -> Vec<i64> {
    records.iter().map(|record| record.offset).collect()
}
