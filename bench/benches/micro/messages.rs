//! The Produce and Fetch codecs. Throughput counts partitions, as batches are never copied.

use std::hint::black_box;

use bytes::BytesMut;
use criterion::{BatchSize, Criterion, Throughput};
use kafka_protocol::messages::ApiKey;
use millrace_wire::batch::Compression;
use millrace_wire::frame::{RequestHead, split_head};
use millrace_wire::{ErrorCode, Id128, TopicId, TopicRef, fetch, produce};

use crate::{PRODUCE_VERSION, batch, values};

const PARTITIONS: [i32; 2] = [1, 100];
const FETCH_VERSION: i16 = 17;
const TOPIC: TopicRef = TopicRef::Id(TopicId(Id128([1; 16])));
const LENGTH_BYTES: usize = 4;

pub fn produce(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("produce");
    let head =
        RequestHead { api: ApiKey::Produce, version: PRODUCE_VERSION, correlation_id: 1, client_id: None };
    let records = batch(Compression::None, &values(1, 100)).freeze();
    for partitions in PARTITIONS {
        group.throughput(Throughput::Elements(partitions as u64));
        let batches = (0..partitions).map(|index| (index, records.clone())).collect();
        let topics = [produce::OutgoingTopic { topic: TOPIC, batches }];
        let request =
            produce::Outgoing { transactional_id: None, acks: -1, timeout_ms: 1000, topics: &topics };
        group.bench_function(format!("encode request/{partitions}"), |bencher| {
            bencher.iter(|| produce::encode_request(&head, black_box(&request)));
        });

        let frame = produce::encode_request(&head, &request).concat();
        group.bench_function(format!("decode request/{partitions}"), |bencher| {
            let decode = |mut frame| {
                let head = split_head(&mut frame).unwrap();
                produce::decode_request(frame, head.version).unwrap()
            };
            bencher.iter_batched(|| BytesMut::from(&frame[LENGTH_BYTES..]), decode, BatchSize::LargeInput);
        });

        let answer = |index| produce::PartitionResponse {
            error: None,
            base_offset: 1_000_000,
            ..produce::PartitionResponse::failed(index, ErrorCode::UnknownServerError)
        };
        let topics =
            [produce::TopicResponse { topic: TOPIC, partitions: (0..partitions).map(answer).collect() }];
        group.bench_function(format!("encode response/{partitions}"), |bencher| {
            bencher.iter(|| produce::encode_response(1, PRODUCE_VERSION, black_box(&topics)));
        });
    }
}

pub fn fetch(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("fetch");
    for partitions in PARTITIONS {
        let answer = |index| fetch::PartitionResponse {
            error: None,
            high_watermark: 1_000_000,
            records_bytes: 16 << 10,
            ..fetch::PartitionResponse::failed(index, ErrorCode::UnknownServerError)
        };
        let topics =
            [fetch::TopicResponse { topic: TOPIC, partitions: (0..partitions).map(answer).collect() }];
        group.throughput(Throughput::Elements(partitions as u64));
        group.bench_function(format!("encode response/{partitions}"), |bencher| {
            bencher.iter(|| fetch::encode_response(1, FETCH_VERSION, None, 1, black_box(&topics)));
        });
    }
}
