//! A shard's background work: syncs, retention and compaction.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use millrace_log::LogError;
use millrace_runtime::{self as runtime, now_ms};

use super::Shard;
use crate::disks::Use;
use crate::partition::Partition;

const SYNC_TICK: Duration = Duration::from_millis(250);
const SYNCED_AT_ONCE: usize = 4;
/// Recovery checks every unsynced byte, so these bound its time.
const UNSYNCED_BYTES_PER_LOG: u64 = 256 << 20;
const UNSYNCED_BYTES_PER_SHARD: u64 = 2 << 30;
/// By then the kernel has written the data back itself, and the sync is cheap.
const SYNC_ALL_EVERY: Duration = Duration::from_secs(60);
/// On a full volume, retention does not wait for its interval.
const RETENTION_TICK: Duration = Duration::from_secs(1);
const MIN_CLEANER_PAUSE: Duration = Duration::from_millis(10);

pub(super) fn start(shard: &Rc<Shard>) {
    runtime::spawn(sync(shard.clone()));
    runtime::spawn(retain(shard.clone()));
    if shard.node.config.cleaner_enable {
        runtime::spawn(compact(shard.clone()));
    }
}

fn report(shard: &Shard, what: &str, partition: &Partition, outcome: Result<(), LogError>) {
    if let (Err(error), false) = (&outcome, partition.is_closed()) {
        shard.complaints.warn(format_args!("cannot {what} {partition}: {error}"));
    }
}

fn working(shard: &Shard) -> Vec<Rc<Partition>> {
    let mut partitions = shard.open_partitions();
    partitions.retain(|partition| !partition.is_closed() && !partition.log().is_offline());
    partitions
}

async fn sync(shard: Rc<Shard>) {
    let mut all_synced = Instant::now();
    loop {
        runtime::sleep(SYNC_TICK).await;
        let mut due = working(&shard);
        let unsynced_bytes: u64 = due.iter().map(|partition| partition.log().unsynced_bytes()).sum();
        let threshold_bytes = if all_synced.elapsed() >= SYNC_ALL_EVERY {
            all_synced = Instant::now();
            0
        } else if unsynced_bytes > UNSYNCED_BYTES_PER_SHARD {
            (unsynced_bytes / due.len() as u64).min(UNSYNCED_BYTES_PER_LOG)
        } else {
            UNSYNCED_BYTES_PER_LOG
        };
        let now_ms = now_ms();
        due.retain(|partition| {
            let log = partition.log();
            (log.unsynced_bytes() >= threshold_bytes && !log.is_checkpointed()) || log.needs_upkeep(now_ms)
        });
        let sync = async |partition: Rc<Partition>| {
            report(&shard, "sync", &partition, partition.log().sync().await);
        };
        stream::iter(due).for_each_concurrent(SYNCED_AT_ONCE, sync).await;
    }
}

async fn retain(shard: Rc<Shard>) {
    let interval = Duration::from_millis(shard.node.config.retention_check_interval_ms);
    let mut all_checked = Instant::now();
    loop {
        runtime::sleep(interval.min(RETENTION_TICK)).await;
        let is_due = all_checked.elapsed() >= interval;
        if is_due {
            all_checked = Instant::now();
        } else if !shard.has_full_volume() {
            continue;
        }
        for partition in working(&shard).into_iter().filter(|it| is_due || it.tab.room.volume.is_full()) {
            let start_offset = partition.log().start_offset();
            report(&shard, "apply retention to", &partition, partition.log().retain(now_ms()).await);
            if partition.log().start_offset() != start_offset {
                partition.tell_watchers();
            }
            runtime::pause().await;
        }
    }
}

/// One pass at a time, so a shard never has more than one key map.
async fn compact(shard: Rc<Shard>) {
    let map_bytes = shard.node.config.cleaner_dedupe_buffer_bytes / shard.node.doors.len();
    let backoff = Duration::from_millis(shard.node.config.cleaner_backoff_ms);
    let mut has_worked = false;
    loop {
        runtime::sleep(if has_worked { MIN_CLEANER_PAUSE } else { backoff.max(MIN_CLEANER_PAUSE) }).await;
        let urgency = |it: Rc<Partition>| Some((it.log().compaction_urgency(now_ms())?, it));
        let mut due: Vec<_> = working(&shard).into_iter().filter_map(urgency).collect();
        due.sort_by(|(a, _), (b, _)| b.total_cmp(a));
        has_worked = !due.is_empty();
        for (_, partition) in due {
            let volume = &partition.tab.room.volume;
            // A step is settled when the next one asks, by when it is written.
            let step_bytes = Cell::new(0);
            let has_room = |bytes| {
                let is_granted = volume.claim(bytes, Use::Compaction);
                volume.settle(step_bytes.replace(if is_granted { bytes } else { 0 }));
                is_granted
            };
            let outcome =
                runtime::in_background(partition.log().compact_within(map_bytes, &has_room, now_ms())).await;
            volume.settle(step_bytes.get());
            has_worked &= outcome.is_ok();
            report(&shard, "compact", &partition, outcome);
        }
    }
}
