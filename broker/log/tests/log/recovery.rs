//! Opening files that were cut, damaged or removed.

use millrace_log::sim::{Operation, SimDisk, run};
use millrace_log::{Log, LogConfig, LogError};
use millrace_wire::{Id128, TopicId};

use crate::support::*;

const FIRST: &str = "00000000000000000000.log";
const SECOND: &str = "00000000000000000004.log";
const CHECKPOINT: &str = "checkpoint.state";
const BATCH_BYTES: usize = 70;

/// Segments of four batches, of which `synced` are checkpointed and the others only written.
fn written(seed: u64, synced: usize, unsynced: usize) -> (SimDisk, SimLog) {
    let disk = SimDisk::new(seed);
    let log = open(&disk, &small());
    for count in 1..=synced + unsynced {
        write(&log, plain(&["a=1"]), 0);
        if count == synced {
            run(log.sync()).unwrap();
        }
    }
    (disk, log)
}

fn edit(disk: &SimDisk, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = disk.file(path(name)).unwrap();
    change(&mut bytes);
    disk.set_file(path(name), Some(&bytes));
}

fn all_files(disk: &SimDisk) -> Vec<(Option<Vec<u8>>, String)> {
    disk.names(DIR).into_iter().map(|name| (disk.file(path(&name)), name)).collect()
}

fn open_emptied(disk: &SimDisk) -> Result<SimLog, LogError> {
    run(Log::open_emptied(store(disk), DIR.into(), TOPIC, small(), NOW_MS))
}

#[test]
fn a_cut_at_any_byte_keeps_the_whole_batches_or_is_reported() {
    for (len, padded_len) in (0..=4 * BATCH_BYTES).flat_map(|len| [(len, len), (len, 5 * BATCH_BYTES)]) {
        let (disk, _) = written(0, 5, 5);
        let original = disk.file(path(SECOND)).unwrap();
        edit(&disk, SECOND, |bytes| {
            bytes.truncate(len);
            bytes.resize(padded_len, 0);
        });
        let left = disk.file(path(SECOND)).unwrap();
        let whole = original.iter().zip(&left).take_while(|(a, b)| a == b).count() / BATCH_BYTES;
        let before = all_files(&disk);
        match try_open(&disk, &small()).and_then(|log| try_contents(&log).map(|_| log)) {
            Ok(log) => {
                let end_offset = if whole == 4 { 10 } else { 4 + whole as i64 };
                assert!(whole > 0, "a synced batch went unnoticed at {len}");
                assert_eq!(write(&log, plain(&["b=2"]), 0).base_offset, end_offset);
                disk.kill();
                assert_eq!(offsets(&open(&disk, &small())), Vec::from_iter(0..=end_offset));
            }
            Err(error) => {
                assert!(whole == 0 && error.is_damage() && error.to_string().contains(SECOND), "{error}");
                assert!(padded_len > len || all_files(&disk) == before);
            }
        }
    }
}

#[test]
fn a_changed_byte_before_the_synced_point_takes_the_log_offline_when_it_is_verified() {
    // Nothing covers a batch's epoch.
    for at in (0..4 * BATCH_BYTES).filter(|at| !(12..16).contains(&(at % BATCH_BYTES))) {
        let (disk, _) = written(0, 6, 0);
        edit(&disk, FIRST, |bytes| bytes[at] ^= 0x10);
        let (before, log) = (all_files(&disk), open(&disk, &small()));
        let error = try_contents(&log).unwrap_err();
        assert!(error.to_string().contains(FIRST), "{error}");
        assert!(log.offline_cause().unwrap().is_damage());
        assert!(queue(&log, plain(&["a=1"]), 0).is_err());
        assert_eq!(all_files(&disk), before);
    }
}

#[test]
fn a_changed_offset_misleads_neither_a_reader_nor_compaction() {
    for (batch, wrong_offset) in [(1, 0), (3, 0), (3, 9)] {
        let (disk, _) = written(0, 6, 0);
        edit(&disk, FIRST, |bytes| bytes[batch * BATCH_BYTES + 7] = wrong_offset);
        assert!(run(open(&disk, &small()).read_bytes(batch as i64, 1)).unwrap_err().is_damage());
        let log = open(&disk, &LogConfig { compact: true, ..small() });
        log.raise_high_watermark(6);
        assert!(run(log.compact(1000, NOW_MS)).unwrap_err().is_damage());
    }
}

#[test]
fn a_damaged_checkpoint_or_a_missing_segment_is_named_and_nothing_changes() {
    let checkpoint_bytes = written(0, 10, 0).0.file(path(CHECKPOINT)).unwrap().len();
    for flipped in (0..checkpoint_bytes).map(Some).chain([None]) {
        let (disk, _) = written(0, 10, 0);
        match flipped {
            Some(at) => edit(&disk, CHECKPOINT, |bytes| bytes[at] ^= 1),
            None => disk.set_file(path(SECOND), None),
        }
        let before = all_files(&disk);
        let Err(LogError::Damaged { path: named, .. }) = try_open(&disk, &small()) else {
            panic!("it opened")
        };
        assert_eq!(named, path(flipped.map_or(SECOND, |_| CHECKPOINT)));
        assert_eq!(all_files(&disk), before);
    }
}

#[test]
fn without_its_checkpoint_a_log_keeps_all_that_is_intact_and_admits_a_loss() {
    let (disk, _) = written(0, 10, 0);
    edit(&disk, SECOND, |bytes| bytes[BATCH_BYTES + 30] ^= 1);
    let damaged = disk.file(path(SECOND)).unwrap();
    disk.set_file(path(CHECKPOINT), None);
    for _ in 0..2 {
        let log = open(&disk, &small());
        assert_eq!((offsets(&log), log.has_lost_data()), (vec![0, 1, 2, 3, 4, 8, 9], true));
        disk.lose_power();
    }
    assert_eq!(disk.file(path(&names_ending(&disk, ".aside")[0])).unwrap(), damaged[BATCH_BYTES..]);
}

#[test]
fn emptying_keeps_the_bytes_and_is_remembered_whenever_it_crashes() {
    for_seeds(6, |seed| {
        for operations in 0.. {
            let (disk, log) = written(seed, 10, 0);
            run(log.abandon());
            edit(&disk, SECOND, |bytes| bytes.truncate(100));
            let before = all_files(&disk);
            disk.halt_after(operations);
            let finished = open_emptied(&disk).is_ok();
            if seed % 3 == 0 {
                disk.kill()
            } else {
                disk.lose_power()
            }

            let Ok(log) = try_open(&disk, &small()) else {
                assert!(!finished && all_files(&disk) == before);
                continue;
            };
            assert_eq!((log.end_offset(), log.has_lost_data(), log.is_new()), (0, true, false));
            assert!(before.iter().all(|(bytes, _)| all_files(&disk).iter().any(|(kept, _)| kept == bytes)));
            write(&log, plain(&["b=2"]), 0);
            run(log.forget_loss()).unwrap();
            disk.lose_power();
            let log = open(&disk, &small());
            assert_eq!((log.end_offset(), log.has_lost_data()), (1, false));
            if finished {
                break;
            }
        }
    });
}

#[test]
fn another_topics_folder_is_neither_opened_nor_emptied() {
    let (disk, log) = written(0, 2, 0);
    assert!(log.is_new());
    let (before, other) = (all_files(&disk), TopicId(Id128([8; 16])));
    let opened = run(Log::open(store(&disk), DIR.into(), other, small(), NOW_MS));
    let emptied = run(Log::open_emptied(store(&disk), DIR.into(), other, small(), NOW_MS));
    assert!([opened, emptied].iter().all(|outcome| matches!(outcome, Err(LogError::OtherTopic { .. }))));
    assert_eq!(all_files(&disk), before);
}

#[test]
fn a_failed_sync_is_never_tried_again() {
    let (disk, log) = written(0, 1, 1);
    disk.fail_next(Operation::Sync);
    assert!(matches!(run(log.sync()), Err(LogError::SyncFailed { .. })));
    disk.take_counts();
    assert!(run(log.sync()).is_err() && run(log.close()).is_err());
    assert!(disk.take_counts().is_empty());
}

#[test]
fn a_damaged_index_is_rebuilt() {
    let (disk, config) = (SimDisk::new(0), LogConfig::default());
    let log = open(&disk, &config);
    for _ in 0..40 {
        write(&log, plain(&[&format!("a={:9000}", "")]), 0);
    }
    run(log.close()).unwrap();
    edit(&disk, &names_ending(&disk, ".seek")[0], |bytes| bytes[100] ^= 1);
    let log = open(&disk, &config);
    for offset in 0..40 {
        assert_eq!(headers(&run(log.read_bytes(offset, 1)).unwrap())[0].base_offset, offset);
    }
}

#[test]
fn the_simulated_disk_replays_a_seed_and_loses_pages_and_names() {
    let after_power_loss = |seed| {
        let (disk, _) = written(seed, 5, 5);
        disk.lose_power();
        all_files(&disk)
    };
    let outcomes: Vec<_> = (0..100).map(after_power_loss).collect();
    assert!((0..100).map(after_power_loss).eq(outcomes.iter().cloned()));
    let intact = written(0, 5, 5).0.file(path(SECOND)).unwrap();
    let seconds = outcomes.iter().flatten().filter(|(_, name)| name == SECOND);
    let has_hole = |bytes: &Vec<u8>| *bytes != intact && bytes.get(256..) == intact.get(256..);
    assert!(seconds.clone().any(|(bytes, _)| bytes.as_ref().is_some_and(has_hole)));
    assert!(seconds.flat_map(|(bytes, _)| bytes).all(|bytes| bytes.starts_with(&intact[..BATCH_BYTES])));
    assert!(outcomes.iter().any(|files| files.len() < outcomes.iter().map(Vec::len).max().unwrap()));
}

#[test]
fn without_its_oldest_segment_a_log_starts_later_and_admits_a_loss() {
    let (disk, _) = written(0, 10, 0);
    disk.set_file(path(FIRST), None);
    for _ in 0..2 {
        let log = open(&disk, &small());
        assert_eq!((log.start_offset(), log.has_lost_data()), (4, true));
        run(log.sync()).unwrap();
        disk.lose_power();
    }
}
