//! A shard's background work: syncs, retention and compaction.

use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use millrace_log::LogError;
use millrace_runtime::{self as runtime, now_ms};

use super::Shard;
use crate::partition::Partition;

const SYNC_TICK: Duration = Duration::from_millis(250);
const SYNCED_AT_ONCE: usize = 4;
/// Recovery checks every unsynced byte, so these bound its time.
const UNSYNCED_BYTES_PER_LOG: u64 = 256 << 20;
const UNSYNCED_BYTES_PER_SHARD: u64 = 2 << 30;
/// By then the kernel has written the data back itself, and the sync is cheap.
const SYNC_ALL_EVERY: Duration = Duration::from_secs(60);

pub(super) fn start(shard: &Rc<Shard>) {
    runtime::spawn(sync(shard.clone()));
    runtime::spawn(retain(shard.clone()));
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
            1
        } else if unsynced_bytes > UNSYNCED_BYTES_PER_SHARD {
            (unsynced_bytes / due.len() as u64).min(UNSYNCED_BYTES_PER_LOG)
        } else {
            UNSYNCED_BYTES_PER_LOG
        };
        let now_ms = now_ms();
        due.retain(|it| it.log().unsynced_bytes() >= threshold_bytes || it.log().needs_upkeep(now_ms));
        let sync = async |partition: Rc<Partition>| {
            report(&shard, "sync", &partition, partition.log().sync().await);
        };
        stream::iter(due).for_each_concurrent(SYNCED_AT_ONCE, sync).await;
    }
}

async fn retain(shard: Rc<Shard>) {
    loop {
        runtime::sleep(Duration::from_millis(shard.node.config.retention_check_interval_ms)).await;
        for partition in working(&shard) {
            let start_offset = partition.log().start_offset();
            report(&shard, "apply retention to", &partition, partition.log().retain(now_ms()).await);
            if partition.log().start_offset() != start_offset {
                partition.tell_watchers();
            }
            runtime::pause().await;
        }
    }
}
