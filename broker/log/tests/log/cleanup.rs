//! What retention and compaction keep, and when they run.

use millrace_log::LogConfig;
use millrace_log::sim::{Faults, SimDisk, run};
use millrace_wire::batch::{BatchBuilder, Compression, MAX_DECOMPRESSED_BYTES};

use crate::support::*;

/// One batch fills a segment.
fn compacted() -> LogConfig {
    LogConfig { segment_bytes: 135, compact: true, delete: false, delete_retention_ms: 100, ..small() }
}

fn publish(log: &SimLog, batch: bytes::BytesMut) {
    log.raise_high_watermark(write(log, batch, 0).next_offset);
}

fn filled(config: &LogConfig, batches: &[&[&str]]) -> (SimDisk, SimLog) {
    let disk = SimDisk::new(0);
    let log = open(&disk, config);
    batches.iter().for_each(|records| publish(&log, plain(records)));
    (disk, log)
}

/// Returns the number of passes.
fn compact_while_due(log: &SimLog, map_bytes: usize, now_ms: i64) -> usize {
    let pass =
        |_: &usize| log.compaction_urgency(now_ms).map(|_| run(log.compact(map_bytes, now_ms)).unwrap());
    (0..1000).find(|count| pass(count).is_none()).expect("compaction comes to rest")
}

fn texts(log: &SimLog) -> Vec<String> {
    records(log).iter().map(|record| format!("{} {}", record.offset, record.text)).collect()
}

#[test]
fn each_codec_keeps_its_batches_offsets_and_times() {
    for codec in CODECS {
        let (_, log) = filled(&LogConfig { segment_bytes: 1000, segment_ms: 5, ..compacted() }, &[]);
        for (timestamp, records) in [(10, ["a=1", "b=1", "c=1"]), (20, ["a=2", "c", "a=3"]), (30, ["b=2"; 3])]
        {
            publish(&log, build(codec, timestamp, &records, None));
        }
        assert_eq!(compact_while_due(&log, 1000, NOW_MS), 1);
        assert_eq!(texts(&log), ["1 b=1", "4 c", "5 a=3", "6 b=2", "7 b=2", "8 b=2"]);
        assert!(records(&log).iter().map(|record| record.timestamp).eq([10, 20, 20, 30, 30, 30]));
        assert!(headers(&contents(&log)).iter().all(|header| header.compression() == Some(codec)));
    }
}

#[test]
fn a_tombstone_stays_for_its_time_from_the_first_pass_even_across_a_restart() {
    let (disk, log) = filled(&compacted(), &[&["a=1"], &["a"], &["b=1"], &["c=1"]]);
    let first_pass_ms = NOW_MS + 5000;
    compact_while_due(&log, 1000, first_pass_ms);
    disk.lose_power();
    let log = open(&disk, &compacted());
    assert_eq!(log.compaction_urgency(first_pass_ms + 99), None);
    run(log.compact(1000, first_pass_ms + 99)).unwrap();
    assert_eq!(texts(&log)[..2], ["1 a", "2 b=1"]);
    compact_while_due(&log, 1000, first_pass_ms + 100);
    assert_eq!((log.start_offset(), texts(&log)[0].as_str()), (0, "2 b=1"));
}

#[test]
fn a_small_map_takes_more_passes_to_the_same_result() {
    let config = LogConfig { segment_bytes: 2000, min_cleanable_dirty_ratio: 0.0, ..compacted() };
    let [(passes, bounded), (_, roomy)] = [24 * 12, 1 << 20].map(|map_bytes| {
        let (_, log) = filled(&config, &[]);
        for batch in 0..40 {
            let records: Vec<_> = (0..25).map(|at| format!("{}={batch}", (batch * 25 + at) % 300)).collect();
            publish(&log, plain(&records.iter().map(String::as_str).collect::<Vec<_>>()));
        }
        (compact_while_due(&log, map_bytes, NOW_MS), texts(&log))
    });
    assert!(passes > 50 && roomy.len() < 450, "{passes} passes left {} records", roomy.len());
    assert_eq!(bounded, roomy);
}

#[test]
fn a_producers_last_batch_stays_empty_until_the_producer_expires() {
    let (_, log) = filled(&compacted(), &[]);
    for batch in [idempotent(1, 0, &["a=1"]), idempotent(1, 1, &["a=2"]), plain(&["a=3"]), plain(&["b=1"])] {
        publish(&log, batch);
    }
    let counts =
        || headers(&contents(&log)).iter().map(|it| (it.base_offset, it.record_count)).collect::<Vec<_>>();
    compact_while_due(&log, 1000, NOW_MS);
    assert_eq!(counts(), [(1, 0), (2, 1), (3, 1)]);

    let follower = open(&SimDisk::new(0), &compacted());
    run(follower.append_replicated(contents(&log).into(), 0, NOW_MS)).unwrap();
    assert!(queue(&follower, idempotent(1, 1, &["a=2"]), 0).unwrap().duplicate);

    let later_ms = NOW_MS + compacted().producer_expiration_ms;
    run(log.retain(later_ms)).unwrap();
    run(log.compact(1000, later_ms)).unwrap();
    assert_eq!(counts(), [(2, 1), (3, 1)]);
}

#[test]
fn the_dirty_ratio_and_the_lags_decide_when() {
    let (_, log) = filled(&compacted(), &[&["a=1"], &["b=1"], &["c=1"], &["a=2"]]);
    assert_eq!(log.compaction_urgency(NOW_MS), Some(1.0));
    compact_while_due(&log, 1000, NOW_MS);
    publish(&log, plain(&["a=3"]));
    assert_eq!(log.compaction_urgency(NOW_MS), None);

    log.set_config(LogConfig { min_cleanable_dirty_ratio: 0.2, min_compaction_lag_ms: 50, ..compacted() });
    assert_eq!(log.compaction_urgency(NOW_MS + 49), None);
    assert_eq!(log.compaction_urgency(NOW_MS + 50), Some(0.25));

    log.set_config(LogConfig { min_cleanable_dirty_ratio: 1.0, max_compaction_lag_ms: 70, ..compacted() });
    assert_eq!(compact_while_due(&log, 1000, NOW_MS + 70), 0);
    compact_while_due(&log, 1000, NOW_MS + 71);
    assert_eq!(texts(&log), ["1 b=1", "2 c=1", "4 a=3"], "the active segment is compacted too");
}

#[test]
fn retention_goes_by_time_and_size_only_under_the_delete_policy() {
    let (disk, log) = filled(&compacted(), &[]);
    for timestamp in [10, 20, 30, 40, 50] {
        publish(&log, build(Compression::None, timestamp, &["a=1"], None));
    }
    let start_after = |delete, retention_ms, retention_bytes, now_ms| {
        log.set_config(LogConfig { delete, retention_ms, retention_bytes, ..compacted() });
        run(log.retain(now_ms)).unwrap();
        log.start_offset()
    };
    assert_eq!(start_after(false, 0, 0, NOW_MS), 0);
    assert_eq!(start_after(true, 100, -1, 120), 1);
    assert_eq!(start_after(true, -1, 141, NOW_MS), 2);
    assert_eq!(start_after(true, -1, 140, NOW_MS), 3);
    assert_eq!(start_after(true, 100, -1, NOW_MS), 5);
    assert_eq!(names_ending(&disk, ".log"), ["00000000000000000005.log"]);
}

#[test]
fn on_a_full_disk_compaction_gives_up_cleanly_and_retention_frees_space() {
    let config = LogConfig { delete: true, retention_bytes: 100, ..compacted() };
    let (disk, log) = filled(&config, &[&["a=1", "b=1"], &["a=2"], &["a=3"], &["a=4"]]);
    run(log.sync()).unwrap();
    let before = texts(&log);
    disk.set_faults(Faults { capacity_bytes: Some(0), ..Faults::default() });
    assert!(run(log.compact(1000, NOW_MS)).is_err());
    assert_eq!((texts(&log), names_ending(&disk, ".compacted")), (before, vec![]));
    run(log.retain(NOW_MS)).unwrap();
    disk.lose_power();
    assert_eq!(texts(&open(&disk, &config)), ["3 a=3", "4 a=4"]);
}

#[test]
fn a_record_too_large_to_hold_is_no_damage() {
    let (_, log) = filled(&LogConfig { segment_bytes: 1 << 20, segment_ms: 5, ..compacted() }, &[]);
    let mut huge = BatchBuilder::new(Compression::Lz4);
    huge.push(10, Some(b"a"), Some(&vec![0; MAX_DECOMPRESSED_BYTES]), &[]);
    publish(&log, huge.finish(None));
    publish(&log, plain(&["a=2"]));
    assert!(!run(log.compact(1000, NOW_MS)).unwrap_err().is_damage());
    assert_eq!(run(log.offset_for_time(0)).unwrap().unwrap().offset, 0);
}
