//! A partition's log on real files, through a shard's ring.

use std::hint::black_box;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use criterion::{Criterion, Throughput};
use millrace_log::{Log, LogConfig, Store, StoreLimits};
use millrace_runtime::RingDisk;
use millrace_wire::batch::{BatchHeader, Compression};
use millrace_wire::{Id128, TopicId};
use tempfile::TempDir;

use crate::shards::bench_on_shard;
use crate::{NOW_MS, batch, values};

const LOOKUP_BATCHES: usize = 4096;
/// The log is emptied at this size, off the clock, so that the disk's speed stays out of the figure.
const APPEND_LIMIT_BYTES: u64 = 128 << 20;

struct Partition {
    log: Log<RingDisk>,
    batch: BytesMut,
    header: BatchHeader,
    _home: TempDir,
}

impl Partition {
    async fn new(records: usize, value_bytes: usize) -> Self {
        let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let store = Store::new(RingDisk, StoreLimits { open_files: 64, tail_cache_bytes: 0 });
        let (folder, topic) = (home.path().join("bench-0"), TopicId(Id128([1; 16])));
        let log = Log::open(store, folder, topic, LogConfig::default(), NOW_MS).await.unwrap();
        let batch = batch(Compression::None, &values(records, value_bytes));
        Self { log, header: BatchHeader::parse(&batch).unwrap(), batch, _home: home }
    }

    /// In one write. Making the copies, which a broker gets from its sockets, is not timed.
    async fn append(&self, batches: usize) -> Duration {
        let copies = vec![self.batch.clone(); batches];
        let started = Instant::now();
        for copy in copies {
            self.log.append(copy, &self.header, 0, NOW_MS).unwrap();
        }
        self.log.commit(NOW_MS).await.unwrap();
        started.elapsed()
    }
}

/// From a random offset to its range of the file. Every large batch is in the index, while a small one is
/// found by scanning the file from the entry before it.
pub fn lookup(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("index lookup");
    for (name, value_bytes) in [("indexed batch", 4096), ("batch between entries", 100)] {
        let set_up = async move || {
            let partition = Partition::new(1, value_bytes).await;
            partition.append(LOOKUP_BATCHES).await;
            (partition, fastrand::Rng::with_seed(0))
        };
        bench_on_shard(&mut group, name, set_up, async |(partition, random), iterations| {
            let started = Instant::now();
            for _ in 0..iterations {
                let offset = random.i64(0..LOOKUP_BATCHES as i64);
                let slice = partition.log.read(offset, i64::MAX, 1 << 20, true).await.unwrap();
                assert!(!black_box(slice).is_empty());
            }
            started.elapsed()
        });
    }
}

pub fn append(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("append");
    for (batches, records) in [(1, 1), (64, 1), (1, 16), (1, 256)] {
        group.throughput(Throughput::Bytes((batches * records * 1000) as u64));
        let name = format!("{batches} x {records} KB");
        let set_up = async move || Partition::new(records, 1000).await;
        bench_on_shard(&mut group, &name, set_up, async move |partition, iterations| {
            let mut elapsed = Duration::ZERO;
            for _ in 0..iterations {
                elapsed += partition.append(batches).await;
                if partition.log.size_bytes() > APPEND_LIMIT_BYTES {
                    partition.log.restart_at(partition.log.end_offset() + 1).await.unwrap();
                }
            }
            elapsed
        });
    }
}
