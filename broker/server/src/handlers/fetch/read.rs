//! The owning shard's part of a fetch: it finds each partition's records, and sends none of them.

use std::rc::Rc;
use std::sync::Arc;

use millrace_log::{Disk, Slice};
use millrace_runtime::{File, RingDisk, steady_ms};
use millrace_state::metadata::NodeId;
use millrace_wire::fetch::Partition as Asked;
use millrace_wire::{ErrorCode, TopicId, TopicPartition};

use crate::partition::Partition;
use crate::replica_log::{Access, Reader};
use crate::shard::Shard;
use crate::watch::Watch;

/// Below this, a copy costs less than `sendfile` and the packet of its own that it needs.
const COPIED_RANGE_BYTES: u32 = 4 << 10;
const COPIED_BYTES_PER_READ: usize = 1 << 20;
/// What a fetch without leased files takes from one shard, unless its first batch is larger.
const BYTES_WITHOUT_FILES: u32 = 256 << 10;

/// Who fetches.
#[derive(Clone)]
pub struct Asker {
    pub reader: Reader,
    /// A consumer's, if it may be sent to a replica near it.
    pub rack: Option<Arc<str>>,
    pub read_committed: bool,
    pub watch: Arc<Watch>,
}

pub struct Wanted {
    pub slot: usize,
    pub topic: TopicId,
    pub asked: Asked,
}

#[derive(Clone, Copy)]
pub struct Allowance {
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
    pub last_stable_offset: i64,
    pub log_start_offset: i64,
    /// The end of what this reader may have.
    pub limit_offset: i64,
    pub records: Slice<File>,
    /// The offset that follows them.
    pub next_offset: i64,
    pub topic: TopicId,
    /// The producer and first offset of each aborted transaction among them.
    pub aborted: Vec<(i64, i64)>,
    pub detour: Option<Detour>,
    /// A limit kept records back, so waiting for more would not help.
    pub held_back: bool,
}

/// What a reader must do before it gets records.
#[derive(Clone, Copy)]
pub enum Detour {
    /// Cut its log at the end of this epoch, which is at this offset.
    Truncate(i32, i64),
    /// Empty its log, and copy from the leader's start.
    Restart,
    FetchFrom(NodeId),
}

pub async fn read_all(
    shard: Rc<Shard>,
    wanted: Vec<Wanted>,
    asker: Asker,
    mut allowance: Allowance,
) -> Vec<(usize, Result<Reading, ErrorCode>)> {
    let mut readings = Vec::with_capacity(wanted.len());
    let mut copied_bytes = 0;
    for Wanted { slot, topic, asked } in wanted {
        let reading = match shard.replica(TopicPartition { topic, partition: asked.index }) {
            Ok(partition) => {
                read(&shard, &partition, slot, asked, &asker, allowance).await.inspect_err(|&code| {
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

async fn read(
    shard: &Shard,
    partition: &Rc<Partition>,
    slot: usize,
    asked: Asked,
    asker: &Asker,
    allowance: Allowance,
) -> Result<Reading, ErrorCode> {
    let follower = match asker.reader {
        Reader::Follower { id, .. } => Some(id),
        _ => None,
    };
    let access = partition.replica().admit(asker.reader, &asked, steady_ms());
    if follower.is_some() {
        partition.settle();
    }
    // Before the first await, so that no change can fall between the two.
    match asker.reader {
        Reader::Consumer | Reader::LeaderOnlyConsumer => partition.watch(&asker.watch, slot),
        Reader::Inspector | Reader::Follower { .. } => partition.watch_end(&asker.watch, slot),
    }
    let last_stable_offset = partition.log().last_stable_offset();
    let (limit_offset, detour) = match access {
        Ok(Access::Below(offset)) => {
            let nearer = asker.rack.as_ref().and_then(|rack| nearer_replica(shard, partition, rack, asked));
            (if asker.read_committed { last_stable_offset } else { offset }, nearer.map(Detour::FetchFrom))
        }
        Ok(Access::Diverged(epoch, end_offset)) => (i64::MAX, Some(Detour::Truncate(epoch, end_offset))),
        Err(ErrorCode::OffsetOutOfRange) if follower.is_some() => (i64::MAX, Some(Detour::Restart)),
        Err(ErrorCode::OffsetOutOfRange)
            if asked.fetch_offset >= partition.log().start_offset() && shard.control().is_cut_off() =>
        {
            return Err(ErrorCode::NotLeaderOrFollower);
        }
        Err(code) => return Err(code),
    };
    let reading = Reading {
        high_watermark: partition.high_watermark(),
        last_stable_offset,
        log_start_offset: partition.log().start_offset(),
        limit_offset,
        records: Slice::Empty,
        next_offset: asked.fetch_offset,
        topic: partition.id.topic,
        aborted: Vec::new(),
        detour,
        held_back: false,
    };
    if detour.is_some() || asked.fetch_offset >= limit_offset {
        return Ok(reading);
    }
    let Some(rate) = follower.and_then(|follower| throttle_rate(shard, partition, follower)) else {
        return fill(reading, partition, asked, asker, allowance).await;
    };
    let throttle = &shard.node.throttles.leader;
    if !throttle.is_open(steady_ms()) {
        return Ok(reading);
    }
    let reading = Box::pin(fill(reading, partition, asked, asker, allowance)).await?;
    throttle.charge(reading.records.len(), rate, steady_ms());
    Ok(reading)
}

fn throttle_rate(shard: &Shard, partition: &Partition, follower: NodeId) -> Option<u64> {
    let is_throttled = partition.replica().as_leader(|it| it.is_in_isr(follower)) == Some(false)
        && partition.settings().leader_throttled.covers(partition.id.partition, shard.node.id);
    is_throttled.then(|| shard.view().leader_throttle_rate).flatten()
}

/// The most advanced in-sync follower in the consumer's rack, unless the leader is in that rack too.
fn nearer_replica(shard: &Shard, partition: &Partition, rack: &str, asked: Asked) -> Option<NodeId> {
    let image = shard.image();
    let is_near =
        |broker: NodeId| image.brokers.get(&broker).is_some_and(|it| it.rack.as_deref() == Some(rack));
    if is_near(shard.node.id) {
        return None;
    }
    partition.replica().as_leader(|leadership| {
        let near = leadership.holders_of(asked.fetch_offset).filter(|&(broker, _)| is_near(broker));
        near.max_by_key(|&(_, end_offset)| end_offset).map(|(broker, _)| broker)
    })?
}

async fn fill(
    mut reading: Reading,
    partition: &Partition,
    asked: Asked,
    asker: &Asker,
    allowance: Allowance,
) -> Result<Reading, ErrorCode> {
    let log = partition.log();
    let max_bytes = allowance.bytes.min(asked.max_bytes.max(0) as u32);
    if allowance.ranges > 0 && (max_bytes > 0 || allowance.first_is_free) {
        let (from, until, at_least_one) = (asked.fetch_offset, reading.limit_offset, allowance.first_is_free);
        let found = if asker.read_committed {
            let found = Box::pin(log.read_with_aborted(from, until, max_bytes, at_least_one)).await;
            found.map(|(records, next_offset, aborted)| {
                reading.aborted = aborted.iter().map(|it| (it.producer_id, it.first_offset)).collect();
                (records, next_offset)
            })
        } else {
            log.read_on(from, until, max_bytes, at_least_one).await
        };
        let (records, next_offset) = found.map_err(|error| error.code())?;
        // Under a new leader, this log may have been cut while the read waited.
        partition.replica().check_epoch(asked.current_leader_epoch.max(-1))?;
        // An empty read that no limit explains has met a gap that compaction left at the end.
        reading.held_back =
            next_offset < reading.limit_offset && !(records.is_empty() && allowance.first_is_free);
        reading.next_offset = next_offset;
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
