//! Batches to write, and a log with its disk.

use std::path::PathBuf;
use std::rc::Rc;

use bytes::{Bytes, BytesMut};
use millrace_log::sim::{SimDisk, run};
use millrace_log::{Aborted, Appended, Log, LogConfig, LogError, Refusal, Slice, Store, StoreLimits};
use millrace_wire::batch::{self, BatchBuilder, BatchHeader, Compression, Marker, ProducerStamp, Records};
use millrace_wire::{Id128, TopicId};

pub const DIR: &str = "/t-0";
pub const TOPIC: TopicId = TopicId(Id128([7; 16]));
pub const NOW_MS: i64 = 1_000_000;
pub const CODECS: [Compression; 5] =
    [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];

pub type SimLog = Log<SimDisk>;

/// Runs `test` with `count` fixed seeds. A failure shows its seed.
pub fn for_seeds(count: u64, test: impl Fn(u64)) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect("a number"));
    let seeds = number("MILLRACE_SEED").map(|seed| seed..seed + 1);
    for seed in seeds.unwrap_or(0..number("MILLRACE_SEEDS").unwrap_or(count)) {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| test(seed)));
        assert!(outcome.is_ok(), "MILLRACE_SEED={seed}");
    }
}

pub fn store(disk: &SimDisk) -> Rc<Store<SimDisk>> {
    Store::new(disk.clone(), StoreLimits { open_files: 4, tail_cache_bytes: 2000 })
}

pub fn try_open(disk: &SimDisk, config: &LogConfig) -> Result<SimLog, LogError> {
    run(Log::open(store(disk), DIR.into(), TOPIC, config.clone(), NOW_MS))
}

pub fn open(disk: &SimDisk, config: &LogConfig) -> SimLog {
    try_open(disk, config).unwrap()
}

/// Segments of three or four short batches.
pub fn small() -> LogConfig {
    LogConfig { segment_bytes: 300, index_interval_bytes: 100, ..LogConfig::default() }
}

pub fn path(name: &str) -> PathBuf {
    PathBuf::from(DIR).join(name)
}

pub fn names_ending(disk: &SimDisk, suffix: &str) -> Vec<String> {
    disk.names(DIR).into_iter().filter(|name| name.ends_with(suffix)).collect()
}

/// `key=value` for each record, or just `key` for a tombstone.
pub fn build(codec: Compression, timestamp: i64, records: &[&str], producer: Option<(i64, i32)>) -> BytesMut {
    let mut builder = BatchBuilder::new(codec);
    for record in records {
        let (key, value) = record.split_once('=').map_or((*record, None), |(key, value)| (key, Some(value)));
        builder.push(timestamp, Some(key.as_bytes()), value.map(str::as_bytes), &[]);
    }
    builder.finish(producer.map(|(id, base_sequence)| ProducerStamp { id, epoch: 0, base_sequence }))
}

pub fn plain(records: &[&str]) -> BytesMut {
    build(Compression::None, NOW_MS, records, None)
}

pub fn idempotent(producer_id: i64, sequence: i32, records: &[&str]) -> BytesMut {
    build(Compression::None, NOW_MS, records, Some((producer_id, sequence)))
}

/// As a leader would send it.
pub fn placed(mut batch: BytesMut, base_offset: i64, leader_epoch: i32) -> Bytes {
    batch::assign_offset(&mut batch, base_offset, leader_epoch);
    batch.freeze()
}

pub fn queue(log: &SimLog, batch: BytesMut, leader_epoch: i32) -> Result<Appended, Refusal> {
    let header = BatchHeader::parse(&batch).unwrap();
    log.append(batch, &header, leader_epoch, NOW_MS)
}

/// Appends and commits, leaving the high watermark.
pub fn write(log: &SimLog, batch: BytesMut, leader_epoch: i32) -> Appended {
    let appended = queue(log, batch, leader_epoch).unwrap();
    run(log.commit(NOW_MS)).unwrap();
    appended
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    pub offset: i64,
    pub leader_epoch: i32,
    pub timestamp: i64,
    /// In the notation of `build`.
    pub text: String,
}

impl Stored {
    pub fn key(&self) -> &str {
        self.text.split('=').next().unwrap()
    }

    pub fn is_tombstone(&self) -> bool {
        !self.text.contains('=')
    }
}

pub fn headers(bytes: &[u8]) -> Vec<BatchHeader> {
    batch::split_batches(bytes).map(|batch| batch.unwrap().0).collect()
}

pub fn decode(bytes: &[u8]) -> Vec<Stored> {
    let mut all = Vec::new();
    for (header, batch) in batch::split_batches(bytes).map(Result::unwrap) {
        assert!(batch::crc_matches(batch));
        let mut records = Records::new(batch).unwrap();
        while let Some(record) = records.next_record().unwrap() {
            let fields = [record.key, record.value].into_iter().flatten().map(String::from_utf8_lossy);
            let text = fields.collect::<Vec<_>>().join("=");
            let (offset, timestamp) = (record.offset, record.timestamp);
            all.push(Stored { offset, leader_epoch: header.leader_epoch, timestamp, text });
        }
    }
    all
}

pub fn try_contents(log: &SimLog) -> Result<Vec<u8>, LogError> {
    let (mut all, mut offset) = (Vec::new(), log.start_offset());
    loop {
        let bytes = run(log.read_bytes(offset, 1 << 20))?;
        let Some(last) = headers(&bytes).pop() else { return Ok(all) };
        all.extend_from_slice(&bytes);
        offset = last.next_offset();
    }
}

pub fn contents(log: &SimLog) -> Vec<u8> {
    try_contents(log).unwrap()
}

pub fn records(log: &SimLog) -> Vec<Stored> {
    decode(&contents(log)).into_iter().filter(|record| record.offset >= log.start_offset()).collect()
}

pub fn offsets(log: &SimLog) -> Vec<i64> {
    records(log).iter().map(|record| record.offset).collect()
}

pub fn transactional((id, epoch): (i64, i16), base_sequence: i32, records: &[&str]) -> BytesMut {
    let mut builder = BatchBuilder::new(Compression::None).transactional();
    for (key, value) in records.iter().map(|record| record.split_once('=').unwrap()) {
        builder.push(NOW_MS, Some(key.as_bytes()), Some(value.as_bytes()), &[]);
    }
    builder.finish(Some(ProducerStamp { id, epoch, base_sequence }))
}

pub fn marker((producer_id, producer_epoch): (i64, i16), commits: bool) -> Marker {
    Marker { producer_id, producer_epoch, coordinator_epoch: 0, commits }
}

/// Appends and commits a marker of the older flow, leaving the high watermark.
pub fn mark(log: &SimLog, producer: (i64, i16), commits: bool) {
    log.append_marker(marker(producer, commits), 0, 0, NOW_MS).unwrap();
    run(log.commit(NOW_MS)).unwrap();
}

/// What a `read_committed` consumer gets from `offset` on, with fetches of `max_bytes`.
pub fn committed(log: &SimLog, mut offset: i64, max_bytes: u32) -> Vec<Stored> {
    let (from_offset, mut all) = (offset, Vec::new());
    loop {
        let reading = log.read_with_aborted(offset, log.last_stable_offset(), max_bytes, true);
        let (slice, next_offset, mut aborted) = run(reading).unwrap();
        let bytes = match slice {
            Slice::Empty => return all,
            Slice::Memory(bytes) => bytes,
            Slice::File { file, position, len } => file.contents(position, len as usize),
        };
        for (header, batch) in batch::split_batches(&bytes).map(Result::unwrap) {
            // A consumer is not told where an aborted transaction ends, and looks for its marker.
            let covers = |it: &Aborted| {
                it.producer_id == header.producer_id && it.first_offset <= header.last_offset()
            };
            if header.has(BatchHeader::CONTROL) {
                aborted.retain(|it| !covers(it) || Marker::parse(batch).unwrap().commits);
            } else if !aborted.iter().any(covers) {
                all.extend(decode(batch).into_iter().filter(|record| record.offset >= from_offset));
            }
        }
        offset = next_offset;
    }
}

pub fn committed_texts(log: &SimLog) -> Vec<String> {
    committed(log, log.start_offset(), 1 << 20).into_iter().map(|record| record.text).collect()
}
