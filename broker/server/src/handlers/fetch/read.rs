//! The owning shard's part of a fetch: it finds each partition's records, and sends none of them.

use std::rc::Rc;
use std::sync::Arc;

use millrace_log::{Disk, Slice};
use millrace_runtime::{File, RingDisk};
use millrace_wire::batch::Compression;
use millrace_wire::fetch::Partition as Asked;
use millrace_wire::{ErrorCode, TopicId, TopicPartition};

use crate::partition::Partition;
use crate::shard::Shard;
use crate::watch::Watch;

/// Below this, a copy costs less than `sendfile` and the packet of its own that it needs.
const COPIED_RANGE_BYTES: u32 = 4 << 10;
const COPIED_BYTES_PER_READ: usize = 1 << 20;
/// What a fetch without leased files takes from one shard, unless its first batch is larger.
const BYTES_WITHOUT_FILES: u32 = 256 << 10;
const FIRST_VERSION_WITH_ZSTD: i16 = 10;

pub struct Wanted {
    pub slot: usize,
    pub topic: TopicId,
    pub asked: Asked,
}

#[derive(Clone, Copy)]
pub struct Allowance {
    pub version: i16,
    pub bytes: u32,
    pub ranges: usize,
    /// Whether the first batch found may exceed the byte limits.
    pub first_is_free: bool,
    pub may_hold_files: bool,
}

impl Allowance {
    pub fn with_files(self, files: usize) -> Self {
        match files {
            0 => Self { bytes: self.bytes.min(BYTES_WITHOUT_FILES), may_hold_files: false, ..self },
            ranges => Self { ranges, ..self },
        }
    }
}

pub struct Reading {
    pub high_watermark: i64,
    pub log_start_offset: i64,
    pub records: Slice<File>,
    /// Where the client's log parts from ours: an epoch and its end.
    pub diverging_epoch: Option<(i32, i64)>,
    /// A limit kept records back, so waiting for more would not help.
    pub held_back: bool,
}

pub async fn read_all(
    shard: Rc<Shard>,
    wanted: Vec<Wanted>,
    watch: Arc<Watch>,
    mut allowance: Allowance,
) -> Vec<(usize, Result<Reading, ErrorCode>)> {
    let mut readings = Vec::with_capacity(wanted.len());
    let mut copied_bytes = 0;
    for Wanted { slot, topic, asked } in wanted {
        let reading = match shard.partition(TopicPartition { topic, partition: asked.index }) {
            Ok(partition) => {
                // Before the read, so that no commit can fall between the two.
                partition.watch(&watch, slot);
                read(&partition, asked, allowance).await.inspect_err(|&code| {
                    if code == ErrorCode::KafkaStorageError {
                        shard.complaints.warn(format_args!("cannot read {partition}"));
                    }
                })
            }
            Err(code) => Err(code),
        };
        if let Ok(Reading { records, .. }) = &reading {
            let size = records.len();
            allowance.bytes = allowance.bytes.saturating_sub(size);
            allowance.first_is_free &= size == 0;
            match records {
                Slice::File { .. } => allowance.ranges -= 1,
                _ => copied_bytes += size as usize,
            }
            if copied_bytes >= COPIED_BYTES_PER_READ {
                allowance.ranges = 0;
            }
        }
        readings.push((slot, reading));
        millrace_runtime::pause().await;
    }
    readings
}

async fn read(partition: &Partition, asked: Asked, allowance: Allowance) -> Result<Reading, ErrorCode> {
    partition.check_epoch(asked.current_leader_epoch)?;
    if allowance.version < FIRST_VERSION_WITH_ZSTD
        && partition.settings().rules.target_compression == Some(Compression::Zstd)
    {
        return Err(ErrorCode::UnsupportedCompressionType);
    }
    let log = partition.log();
    let mut reading = Reading {
        high_watermark: partition.high_watermark(),
        log_start_offset: log.start_offset(),
        records: Slice::Empty,
        diverging_epoch: None,
        held_back: false,
    };
    if asked.fetch_offset < reading.log_start_offset {
        return Err(ErrorCode::OffsetOutOfRange);
    }
    if asked.last_fetched_epoch >= 0 {
        let (epoch, end_offset) =
            log.end_of_epoch(asked.last_fetched_epoch).ok_or(ErrorCode::OffsetOutOfRange)?;
        if epoch < asked.last_fetched_epoch || end_offset < asked.fetch_offset {
            return Ok(Reading { diverging_epoch: Some((epoch, end_offset)), ..reading });
        }
    }
    if asked.fetch_offset > log.end_offset() {
        return Err(ErrorCode::OffsetOutOfRange);
    }
    if asked.fetch_offset >= reading.high_watermark {
        return Ok(reading);
    }
    let max_bytes = allowance.bytes.min(asked.max_bytes.max(0) as u32);
    if allowance.ranges > 0 && (max_bytes > 0 || allowance.first_is_free) {
        let found =
            log.read_on(asked.fetch_offset, reading.high_watermark, max_bytes, allowance.first_is_free);
        let (records, next_offset) = found.await.map_err(|error| error.code())?;
        // An empty read that no limit explains has met a gap that compaction left at the end.
        reading.held_back =
            next_offset < reading.high_watermark && !(records.is_empty() && allowance.first_is_free);
        reading.records = match records {
            Slice::File { file, position, len } if len <= COPIED_RANGE_BYTES || !allowance.may_hold_files => {
                let copy = RingDisk.read_at(&file, position, len as usize).await;
                Slice::Memory(copy.map_err(|_| ErrorCode::KafkaStorageError)?)
            }
            records => records,
        };
    } else {
        reading.held_back = true;
    }
    Ok(reading)
}
