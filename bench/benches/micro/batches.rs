//! Validation and the compression codecs. Throughput counts the values' bytes before compression.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use futures_lite::future::block_on;
use millrace_wire::batch::{Compression, Records, Rules, validate};

use crate::{NOW_MS, PRODUCE_VERSION, batch, values};

const CODECS: [(&str, Compression); 5] = [
    ("none", Compression::None),
    ("gzip", Compression::Gzip),
    ("snappy", Compression::Snappy),
    ("lz4", Compression::Lz4),
    ("zstd", Compression::Zstd),
];

pub fn validation(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("validate");
    let rules = Rules::default();
    let plain = [(1, 1000), (160, 100), (256, 1000)].map(|shape| (CODECS[0], shape));
    for ((name, codec), (count, value_bytes)) in CODECS.map(|it| (it, (16, 1000))).into_iter().chain(plain) {
        // A valid batch is left as it came, so one serves every iteration.
        let mut records = batch(codec, &values(count, value_bytes));
        group.throughput(Throughput::Bytes((count * value_bytes) as u64));
        group.bench_function(format!("{name}/{count} x {value_bytes} B"), |bencher| {
            bencher.iter(|| {
                let checked = validate(black_box(&mut records), PRODUCE_VERSION, &rules, NOW_MS, async || {});
                block_on(checked).unwrap()
            });
        });
    }
}

pub fn codecs(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("codec");
    let values = values(16, 1000);
    group.throughput(Throughput::Bytes(16_000));
    for (name, codec) in CODECS {
        group.bench_function(format!("{name}/build"), |bencher| {
            bencher.iter(|| batch(codec, black_box(&values)))
        });
        let built = batch(codec, &values);
        group.bench_function(format!("{name}/read"), |bencher| {
            bencher.iter(|| {
                let (mut records, mut count) = (Records::new(black_box(&built)).unwrap(), 0);
                while black_box(records.next_record().unwrap()).is_some() {
                    count += 1;
                }
                assert_eq!(count, values.len());
            });
        });
    }
}
