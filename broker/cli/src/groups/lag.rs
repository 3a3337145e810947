//! Lag in time: the age of the first record that a group has not read.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::Result;
use millrace_client::group::Offsets;
use millrace_client::{EARLIEST, Fetched, Fetcher, FetcherConfig, Start, now_ms};

/// Partitions still unknown after this long without progress are shown as unknown.
const PATIENCE: Duration = Duration::from_secs(2);
const POLL_SLICE: Duration = Duration::from_millis(5);
/// Enough for a usual batch. A larger one arrives when its partition comes first in a fetch.
const PARTITION_BYTES: i32 = 32 << 10;

/// Whole seconds for each of the `committed` partitions that has an end. Zero when nothing is left to read.
pub fn seconds_behind(
    config: &FetcherConfig,
    committed: &Offsets,
    ends: &Offsets,
) -> Result<BTreeMap<(String, i32), i64>> {
    let (mut seconds, mut waiting) = (BTreeMap::new(), Offsets::new());
    for (partition, &end) in ends {
        match committed.get(partition) {
            Some(&offset) if offset < end => drop(waiting.insert(partition.clone(), end)),
            Some(_) => drop(seconds.insert(partition.clone(), 0)),
            None => {}
        }
    }
    if waiting.is_empty() {
        return Ok(seconds);
    }
    let mut fetcher = Fetcher::new(FetcherConfig {
        // Retention may have removed the committed offset.
        auto_offset_reset: Some(EARLIEST),
        allow_auto_create_topics: false,
        read_committed: false,
        max_partition_bytes: PARTITION_BYTES,
        max_wait: Duration::ZERO,
        ..config.clone()
    })?;
    waiting.keys().for_each(|partition @ (topic, index)| {
        fetcher.assign(topic, *index, Start::Offset(committed[partition]))
    });
    let mut progress_at = Instant::now();
    while !waiting.is_empty() && progress_at.elapsed() < PATIENCE {
        let mut first = None;
        let received = fetcher.poll(POLL_SLICE, |fetched: &Fetched| {
            first = Some(((fetched.topic.to_owned(), fetched.partition), fetched.record.timestamp));
            ControlFlow::Break(())
        })?;
        if let Some((partition, timestamp)) = first {
            fetcher.unassign(&partition.0, partition.1);
            waiting.remove(&partition);
            seconds.extend((timestamp >= 0).then(|| (partition, (now_ms() - timestamp).max(0) / 1000)));
            progress_at = Instant::now();
        }
        if received == 0 {
            // What was left of these was transaction markers, or has been deleted.
            let drained =
                waiting.extract_if(.., |(topic, index), end| fetcher.position(topic, *index) >= Some(*end));
            for (partition, _) in drained.collect::<Vec<_>>() {
                fetcher.unassign(&partition.0, partition.1);
                seconds.insert(partition, 0);
            }
        }
    }
    Ok(seconds)
}
