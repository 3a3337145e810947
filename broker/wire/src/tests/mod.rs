//! Tests of the public interface, with `kafka-protocol` and each codec's own library as oracles.
//!
//! A failing property prints its smallest input; `PROPTEST_RNG_SEED` fixes the inputs.

mod batches;
mod codecs;
mod envelopes;
mod fetches;
mod frames;
mod produces;
mod validation;

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::{Encodable, StrBytes};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::batch::{
    BatchBuilder, BatchHeader, Compression, HEADER_BYTES, Records, Rejection, Rules, reseal, validate,
};
use crate::{ErrorCode, Id128, TopicId, TopicRef};

const NOW_MS: i64 = 1_700_000_000_000;
const CODECS: [Compression; 5] =
    [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];

fn config(cases: u32) -> ProptestConfig {
    let mut config = ProptestConfig { cases, failure_persistence: None, ..ProptestConfig::default() };
    if matches!(config.rng_seed, RngSeed::Random) {
        config.rng_seed = RngSeed::Fixed(fastrand::u64(..));
    }
    println!("PROPTEST_RNG_SEED={}", config.rng_seed);
    config
}

fn encoded(message: &impl Encodable, version: i16) -> BytesMut {
    let mut bytes = BytesMut::new();
    message.encode(&mut bytes, version).unwrap();
    bytes
}

fn without_length(frame: impl Into<Bytes>) -> Bytes {
    let mut frame = frame.into();
    assert_eq!(frame.get_u32() as usize, frame.len());
    frame
}

fn any_topic(version: i16) -> BoxedStrategy<TopicRef> {
    if version >= 13 {
        any::<[u8; 16]>().prop_map(|id| TopicRef::Id(TopicId(Id128(id)))).boxed()
    } else {
        "\\PC{0,60}".prop_map(|name| TopicRef::Name(name.into())).boxed()
    }
}

fn any_error() -> impl Strategy<Value = Option<ErrorCode>> {
    (-1_i16..140).prop_map(ErrorCode::try_from_code)
}

fn any_bytes(max_bytes: usize) -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(any::<u8>(), 0..max_bytes)
}

fn name_of(topic: &TopicRef) -> TopicName {
    match topic {
        TopicRef::Name(name) => TopicName(StrBytes::from_string(name.to_string())),
        TopicRef::Id(_) => TopicName::default(),
    }
}

fn id_of(topic: &TopicRef) -> uuid::Uuid {
    match topic {
        TopicRef::Name(_) => uuid::Uuid::nil(),
        TopicRef::Id(id) => (*id).into(),
    }
}

/// Overwrites a few bytes.
type Damage = Vec<(prop::sample::Index, u8)>;

fn any_damage() -> impl Strategy<Value = Damage> {
    prop::collection::vec(
        (any::<prop::sample::Index>(), prop_oneof![any::<u8>(), Just(0xff), Just(0x7f)]),
        1..6,
    )
}

fn apply(damage: &Damage, bytes: &mut [u8]) {
    for (place, byte) in damage {
        *place.get_mut(bytes) = *byte;
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Owned {
    timestamp: i64,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

fn plain(value: impl Into<Vec<u8>>) -> Owned {
    Owned { timestamp: NOW_MS, key: None, value: Some(value.into()), headers: Vec::new() }
}

fn any_records() -> impl Strategy<Value = Vec<Owned>> {
    let field = || prop::option::of(any_bytes(100));
    let headers = prop::collection::vec(("[ab]{0,2}".prop_map(String::into_bytes), field()), 0..3);
    let record = (0..NOW_MS, field(), field(), headers).prop_map(|(timestamp, key, value, headers)| Owned {
        timestamp,
        key,
        value,
        headers,
    });
    prop::collection::vec(record, 1..8)
}

fn any_codec() -> impl Strategy<Value = Compression> {
    prop::sample::select(&CODECS[..])
}

fn build(compression: Compression, records: &[Owned]) -> BytesMut {
    let mut builder = BatchBuilder::new(compression);
    for Owned { timestamp, key, value, headers } in records {
        let headers: Vec<_> = headers.iter().map(|(key, value)| (&key[..], value.as_deref())).collect();
        let foretold = builder.size_with(*timestamp, key.as_deref(), value.as_deref(), &headers);
        builder.push(*timestamp, key.as_deref(), value.as_deref(), &headers);
        assert_eq!(builder.size_bytes(), foretold);
    }
    builder.finish(None)
}

fn read(batch: &[u8]) -> Result<(Vec<i64>, Vec<Owned>), crate::batch::BatchError> {
    let (mut offsets, mut all) = (Vec::new(), Vec::new());
    let mut records = Records::new(batch)?;
    while let Some(record) = records.next_record()? {
        offsets.push(record.offset);
        all.push(Owned {
            timestamp: record.timestamp,
            key: record.key.map(Vec::from),
            value: record.value.map(Vec::from),
            headers: record.headers.map(|(key, value)| (key.to_vec(), value.map(Vec::from))).collect(),
        });
    }
    Ok((offsets, all))
}

/// Changes the header, and makes the size and the CRC match.
fn edited(mut batch: BytesMut, edit: impl FnOnce(&mut BatchHeader)) -> BytesMut {
    let mut header = BatchHeader { size_bytes: batch.len() as u32, ..BatchHeader::parse(&batch).unwrap() };
    edit(&mut header);
    header.write(&mut batch);
    reseal(&mut batch);
    batch
}

/// `batch`'s header in front of another payload.
fn with_payload(batch: &[u8], compression: Compression, payload: &[u8]) -> BytesMut {
    let joined = BytesMut::from(&[&batch[..HEADER_BYTES], payload].concat()[..]);
    edited(joined, |header| header.attributes = compression as i16)
}

fn check(batch: &mut BytesMut, rules: &Rules) -> Result<BatchHeader, Rejection> {
    match pin!(validate(batch, 13, rules, NOW_MS, async || {})).poll(&mut Context::from_waker(Waker::noop()))
    {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => panic!("a lone validation never waits"),
    }
}

fn refusal(mut batch: BytesMut) -> Option<ErrorCode> {
    check(&mut batch, &Rules::default()).err().map(|rejection| rejection.code)
}
