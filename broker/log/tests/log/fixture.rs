//! The stored format is permanent: each of `tests/fixtures/log-*` must open, and be what the log still writes.

use std::fs;
use std::path::{Path, PathBuf};

use millrace_log::LogConfig;
use millrace_log::sim::{Operation, SimDisk, run};
use millrace_wire::batch::Compression;

use crate::support::*;

fn fixture_dir(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../tests/fixtures/{name}/t-0"))
}

fn load(name: &str) -> SimDisk {
    let disk = SimDisk::new(0);
    for entry in fs::read_dir(fixture_dir(name)).unwrap().map(Result::unwrap) {
        disk.set_file(path(entry.file_name().to_str().unwrap()), Some(&fs::read(entry.path()).unwrap()));
    }
    disk
}

fn assert_is_fixture(disk: &SimDisk, fixture: &str) {
    let dir = fixture_dir(fixture);
    assert_eq!(disk.names(DIR).len(), fs::read_dir(&dir).unwrap().count());
    for name in disk.names(DIR) {
        assert!(disk.file(path(&name)) == fs::read(dir.join(&name)).ok(), "{name} differs");
    }
}

fn config() -> LogConfig {
    LogConfig { segment_ms: 100, compact: true, index_interval_bytes: 64 << 10, ..LogConfig::default() }
}

/// Large enough for an index file.
fn wide_record() -> String {
    format!("wide={:30000}", "")
}

fn write_sample() -> SimDisk {
    let disk = SimDisk::new(0);
    let log = open(&disk, &config());
    write(&log, build(Compression::None, 10, &["a=1", "b=1", "c=1"], None), 1);
    write(&log, build(Compression::None, 20, &["b=2", "c"], Some((5, 0))), 2);
    for _ in 0..9 {
        write(&log, build(Compression::None, 500, &[&wide_record()], None), 4);
    }
    log.raise_high_watermark(12);
    run(log.compact(1000, NOW_MS)).unwrap();
    run(log.delete_before(1)).unwrap();
    run(log.close()).unwrap();
    disk
}

#[test]
fn the_fixture_opens() {
    let disk = load("log-v1");
    let log = open(&disk, &config());
    assert_eq!((log.start_offset(), log.high_watermark(), log.end_offset()), (1, 12, 14));
    assert_eq!((log.end_of_epoch(1), log.end_of_epoch(3)), (Some((1, 3)), Some((2, 5))));
    assert_eq!(queue(&log, idempotent(5, 0, &["b=2", "c"]), 4).unwrap().base_offset, 3);
    assert_eq!(log.compaction_urgency(NOW_MS), None);
    assert!(log.compaction_urgency(NOW_MS + config().delete_retention_ms).is_some());

    disk.take_counts();
    run(log.read(13, 14, 1 << 20, true)).unwrap();
    assert!(disk.take_counts()[&Operation::Read] < 5, "the index spares a scan");
    let texts: Vec<_> = records(&log).into_iter().map(|record| record.text).collect();
    assert_eq!(texts, [vec!["b=2".to_owned(), "c".to_owned()], vec![wide_record(); 9]].concat());
}

#[test]
fn the_log_still_writes_the_fixture() {
    assert_is_fixture(&write_sample(), "log-v1");
}

#[test]
fn the_log_still_writes_the_fixture_with_transactions() {
    let disk = SimDisk::new(0);
    let log = open(&disk, &LogConfig::default());
    for (id, record) in [(1, "a=aborted"), (2, "b=committed")] {
        write(&log, transactional((id, 0), 0, &[record]), 0);
    }
    mark(&log, (1, 1), false);
    mark(&log, (2, 0), true);
    for (id, record) in [(3, "c=ending"), (4, "d=open")] {
        write(&log, transactional((id, 0), 0, &[record]), 0);
    }
    mark(&log, (3, 0), true);
    log.raise_high_watermark(6);
    run(log.close()).unwrap();
    assert_is_fixture(&disk, "log-transactions");
}

#[test]
fn the_fixture_with_transactions_opens() {
    let log = open(&load("log-transactions"), &LogConfig::default());
    assert_eq!((log.last_stable_offset(), committed_texts(&log)), (4, vec!["b=committed".to_owned()]));
    assert!(!log.needs_upkeep(NOW_MS), "the index was not rebuilt");
    let producers = log.producers();
    let states = producers.iter().map(|it| (it.id, it.epoch, it.transaction_first_offset));
    assert!(states.eq([(1, 1, None), (2, 0, None), (3, 0, None), (4, 0, Some(5))]));
    log.raise_high_watermark(7);
    assert_eq!(log.last_stable_offset(), 5);
}
