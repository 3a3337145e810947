//! What still works when the disk has no room, and that a crash in the middle of it loses nothing else.

use std::cell::Cell;

use millrace_log::LogConfig;
use millrace_log::sim::{Faults, SimDisk, run};

use crate::support::*;

const BATCHES: i64 = 20;

fn filled(seed: u64, config: &LogConfig) -> (SimDisk, SimLog) {
    let disk = SimDisk::new(seed);
    let log = open(&disk, config);
    for offset in 0..BATCHES {
        log.raise_high_watermark(write(&log, plain(&[&format!("key={offset:0300}")]), 0).next_offset);
    }
    run(log.sync()).unwrap();
    (disk, log)
}

/// Two batches to a segment.
fn paired() -> LogConfig {
    LogConfig { segment_bytes: 800, ..small() }
}

fn take_all_room(disk: &SimDisk) {
    let used_bytes = disk.names(DIR).iter().map(|name| disk.file(path(name)).unwrap().len() as u64).sum();
    disk.set_faults(Faults { capacity_bytes: Some(used_bytes), ..Faults::default() });
}

#[test]
fn deleting_records_frees_the_room_that_its_checkpoint_needs() {
    for start_offset in [14, 15] {
        let (disk, log) = filled(0, &paired());
        take_all_room(&disk);
        queue(&log, plain(&["refused"]), 0).unwrap();
        assert!(run(log.commit(NOW_MS)).unwrap_err().is_shortage());
        assert_eq!(run(log.delete_before(start_offset)).unwrap(), start_offset);
        assert_eq!(write(&log, plain(&["fits"]), 0).base_offset, BATCHES);
        drop(log);
        disk.kill();
        let log = open(&disk, &paired());
        assert_eq!((offsets(&log), log.has_lost_data()), (Vec::from_iter(start_offset..=BATCHES), false));
    }
}

#[test]
fn a_power_loss_amid_that_keeps_all_from_the_new_start_on() {
    for_seeds(200, |seed| {
        let (disk, log) = filled(seed, &paired());
        take_all_room(&disk);
        disk.halt_after(seed % 50);
        let is_done = run(log.follow_start(15)).is_ok();
        drop(log);
        disk.lose_power();
        disk.set_faults(Faults::default());
        let log = open(&disk, &paired());
        assert!(log.start_offset() == 15 || !is_done && log.start_offset() < 15);
        assert_eq!(offsets(&log), Vec::from_iter(log.start_offset()..BATCHES));
    });
}

#[test]
fn compaction_writes_no_more_than_it_is_granted() {
    let (disk, log) = filled(0, &LogConfig { compact: true, delete: false, ..paired() });
    assert!(run(log.compact_within(1000, &|bytes| bytes == 0, NOW_MS)).unwrap_err().is_disk_full());
    assert_eq!((offsets(&log), names_ending(&disk, ".compacted")), (Vec::from_iter(16..BATCHES), vec![]));
    let granted_bytes = Cell::new(0);
    let grant = |bytes| {
        granted_bytes.update(|sum| sum + bytes);
        true
    };
    run(log.compact_within(1000, &grant, NOW_MS)).unwrap();
    assert_eq!((offsets(&log), granted_bytes.get()), (vec![17, 18, 19], log.size_bytes() / 3));
}
