//! What Produce accepts, stores and refuses.

use bytes::{Bytes, BytesMut};
use millrace_tests::records::{Record, batch, batch_of, decode, keyed, offsets, record, timed, values};
use millrace_tests::requests::{self, LATEST, PRODUCE_VERSION};
use millrace_tests::{Broker, Client, ErrorCode, Topic, now_ms, text};
use millrace_wire::batch::{
    BatchBuilder, BatchHeader, Compression, HEADER_BYTES, Records, crc_matches, reseal,
};

const CODECS: [Compression; 4] =
    [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];

pub fn compressed(codec: Compression, values: &[impl AsRef<[u8]>]) -> Bytes {
    let mut builder = BatchBuilder::new(codec);
    values.iter().for_each(|value| builder.push(now_ms(), None, Some(value.as_ref()), &[]));
    builder.finish(None).freeze()
}

/// Changes the header, and makes the size and the CRC match.
fn edited(batch: Bytes, edit: impl FnOnce(&mut BatchHeader)) -> Bytes {
    let mut batch = BytesMut::from(batch);
    let mut header = BatchHeader { size_bytes: batch.len() as u32, ..BatchHeader::parse(&batch).unwrap() };
    edit(&mut header);
    header.write(&mut batch);
    reseal(&mut batch);
    batch.freeze()
}

/// A batch that declares one record, and holds `payload`.
pub fn with_payload(codec: Compression, payload: &[u8]) -> Bytes {
    edited([&batch(&[""])[..HEADER_BYTES], payload].concat().into(), |header| {
        header.attributes = codec as i16
    })
}

#[track_caller]
fn assert_refused(client: &mut Client, topic: &Topic, batch: Bytes, expected: ErrorCode) {
    let response = client.produce(topic, 0, batch);
    assert_eq!((ErrorCode::try_from_code(response.error_code), response.base_offset), (Some(expected), -1));
}

#[test]
fn records_come_back_as_they_were_sent() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[]);
    let mut with_headers = keyed([0, 0xff], [0xfe, b'\n']);
    with_headers.headers.extend([(text("é"), Some(Bytes::from("v"))), (text("null"), None)]);
    let sent =
        [record("no key"), Record { value: None, ..keyed("no value", "") }, keyed("", ""), with_headers];
    assert_eq!(client.append(&topic, 0, batch(&["first"])), 0);
    assert_eq!(client.append(&topic, 0, batch_of(sent.clone())), 1);

    let found = client.read_all(&topic, 0);
    assert_eq!(offsets(&found), [0, 1, 2, 3, 4]);
    let content = |r: &Record| (r.key.clone(), r.value.clone(), r.headers.clone(), r.timestamp);
    assert_eq!(found[1..].iter().map(content).collect::<Vec<_>>(), sent.each_ref().map(content));
}

#[test]
fn compressed_batches_are_stored_byte_for_byte() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[]);
    // A raw snappy block of one literal, as librdkafka frames it.
    let plain = batch(&["raw"]).split_off(HEADER_BYTES);
    let raw_snappy = [&[plain.len() as u8, (plain.len() as u8 - 1) << 2][..], &plain].concat();
    let batches = CODECS.map(|codec| compressed(codec, &["one", &"two".repeat(200_000)]));
    for sent in batches.into_iter().chain([with_payload(Compression::Snappy, &raw_snappy)]) {
        let offset = client.append(&topic, 0, sent.clone());
        let stored = client.fetch(&topic, 0, offset).records.unwrap();
        assert_eq!((&stored[..8], &stored[16..]), (&offset.to_be_bytes()[..], &sent[16..]));
    }
    assert_eq!(client.offset(&topic, 0, LATEST), 9);
}

#[test]
fn a_topics_compression_type_replaces_the_producers() {
    let broker = Broker::start();
    let mut client = broker.client();
    let plain = client.create_topic("plain", 1, &[("compression.type", "uncompressed")]);
    for codec in CODECS {
        client.append(&plain, 0, compressed(codec, &["a"]));
        let name = format!("{codec:?}").to_lowercase();
        let topic = client.create_topic(&name, 1, &[("compression.type", &name)]);
        client.append(&topic, 0, batch(&["b"]));
        let stored = client.fetch(&topic, 0, 0).records.unwrap();
        let mut records = Records::new(&stored).unwrap();
        assert!(crc_matches(&stored));
        assert_eq!(records.header().compression(), Some(codec));
        assert_eq!(records.next_record().unwrap().unwrap().value, Some(&b"b"[..]));
    }
    assert_eq!(values(&client.read_all(&plain, 0)), ["a"; 4]);
}

#[test]
fn invalid_batches_are_refused_with_kafkas_codes() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[("max.message.bytes", "1000"), ("cleanup.policy", "compact")]);
    let good = batch_of([keyed("k", "a"), keyed("k", "b")]);
    let changed = |place: usize, byte| [&good[..place], &[byte], &good[place + 1..]].concat().into();
    let refusals = [
        (Bytes::new(), ErrorCode::InvalidRecord),
        (good.repeat(2).into(), ErrorCode::InvalidRecord),
        (good.slice(..good.len() - 1), ErrorCode::InvalidRecord),
        (changed(16, 1), ErrorCode::InvalidRecord),
        (edited(good.clone(), |header| header.record_count = 3), ErrorCode::InvalidRecord),
        (edited(good.clone(), |h| (h.record_count, h.last_offset_delta) = (3, 2)), ErrorCode::InvalidRecord),
        (batch_of([Record { control: true, ..keyed("k", "a") }]), ErrorCode::InvalidRecord),
        (batch(&["no key"]), ErrorCode::InvalidRecord),
        (changed(good.len() - 2, b'x'), ErrorCode::CorruptMessage),
        (batch_of([keyed("k", [0; 1000])]), ErrorCode::MessageTooLarge),
        (batch_of([Record { timestamp: i64::MAX, ..keyed("k", "a") }]), ErrorCode::InvalidTimestamp),
    ];
    for (index, (batch, code)) in refusals.into_iter().enumerate() {
        println!("refusal {index}");
        assert_refused(&mut client, &topic, batch, code);
    }
    let named = client.produce(&topic, 0, batch_of([keyed("k", "a"), record("b")])).record_errors;
    assert_eq!(named.iter().map(|error| error.batch_index).collect::<Vec<_>>(), [1]);
    assert_eq!(client.append(&topic, 0, good), 0);
}

#[test]
fn zstd_needs_version_7() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[]);
    let request = requests::produce(&topic, [(0, compressed(Compression::Zstd, &["a"]))]);
    let codes =
        [6, 7].map(|version| client.call(&request, version).responses[0].partition_responses[0].error_code);
    assert_eq!(codes, [ErrorCode::UnsupportedCompressionType.code(), 0]);
}

#[test]
fn unknown_and_internal_topics_are_refused() {
    let broker = Broker::start();
    let mut client = broker.client();
    assert_refused(&mut client, &Topic::unknown(), batch(&["a"]), ErrorCode::UnknownTopicOrPartition);
    let by_id = client.call(&requests::produce(&Topic::unknown(), [(0, batch(&["a"]))]), 13);
    assert_eq!(by_id.responses[0].partition_responses[0].error_code, ErrorCode::UnknownTopicId.code());
    let topic = client.create_topic("t", 1, &[]);
    for partition in [-1, 1, i32::MAX] {
        let response = client.produce(&topic, partition, batch(&["a"]));
        assert_eq!(response.error_code, ErrorCode::UnknownTopicOrPartition.code());
    }
    let internal = client.create_topic("__consumer_offsets", 1, &[]);
    assert_refused(&mut client, &internal, batch_of([keyed("k", "a")]), ErrorCode::InvalidTopicException);
}

#[test]
fn acks_0_gets_no_response_and_its_failure_closes_the_connection() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[]);
    client.send(&requests::produce(&topic, [(0, batch(&["unanswered"]))]).with_acks(0), PRODUCE_VERSION);
    // A response to it would fail this call's check of the correlation id.
    assert_eq!(values(&client.read_all(&topic, 0)), ["unanswered"]);
    client.send(&requests::produce(&topic, [(1, batch(&["lost"]))]).with_acks(0), PRODUCE_VERSION);
    client.expect_closed();
}

#[test]
fn acks_must_be_0_1_or_all() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[]);
    let codes = [-2, 2, 1, -1].map(|acks| {
        let request = requests::produce(&topic, [(0, batch(&[acks.to_string()]))]).with_acks(acks);
        client.call(&request, PRODUCE_VERSION).responses[0].partition_responses[0].error_code
    });
    assert_eq!(codes, [ErrorCode::InvalidRequiredAcks.code(), ErrorCode::InvalidRequiredAcks.code(), 0, 0]);
    assert_eq!(values(&client.read_all(&topic, 0)), ["1", "-1"]);
}

#[test]
fn the_max_timestamp_is_corrected_and_log_append_time_replaces_it() {
    let broker = Broker::start();
    let mut client = broker.client();
    let stored_header = |client: &mut Client, topic| {
        let stored = client.fetch(topic, 0, 0).records;
        assert_eq!(decode(&stored).len(), 2, "the CRC matches");
        BatchHeader::parse(&stored.unwrap()).unwrap()
    };
    let sent = edited(batch_of([2000, 1000].map(timed)), |header| header.max_timestamp = 5);
    let created = client.create_topic("created", 1, &[("retention.ms", "-1")]);
    assert_eq!(client.produce(&created, 0, sent.clone()).log_append_time_ms, -1);
    assert_eq!(stored_header(&mut client, &created).max_timestamp, 2000);

    let appended = client.create_topic("appended", 1, &[("message.timestamp.type", "LogAppendTime")]);
    let before_ms = now_ms();
    let append_time_ms = client.produce(&appended, 0, sent).log_append_time_ms;
    assert!((before_ms..=now_ms()).contains(&append_time_ms));
    let header = stored_header(&mut client, &appended);
    assert_eq!((header.max_timestamp, header.has(BatchHeader::LOG_APPEND_TIME)), (append_time_ms, true));
}

#[test]
fn pipelined_requests_take_effect_and_are_answered_in_order() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 4, &[]);
    // A batch that is slow to check must not be overtaken by the next.
    let batch_for = |round: i64| match round % 10 {
        0 => compressed(Compression::Zstd, &[vec![0; 2 << 20]]),
        _ => batch(&["small"]),
    };
    let rounds: Vec<_> = (0..60)
        .map(|round| {
            let produce = requests::produce(&topic, (0..4).map(|partition| (partition, batch_for(round))));
            let produced = client.send(&produce, PRODUCE_VERSION);
            (produced, (round % 7 == 0).then(|| client.send(&requests::list_offsets(&topic, 3, LATEST), 7)))
        })
        .collect();
    for (round, (produced, listed)) in (0..).zip(rounds) {
        let partitions = client.receive(produced).responses.remove(0).partition_responses;
        assert_eq!(partitions.iter().map(|p| p.base_offset).collect::<Vec<_>>(), [round; 4]);
        if let Some(listed) = listed {
            assert_eq!(client.receive(listed).topics[0].partitions[0].offset, round + 1);
        }
    }
}
