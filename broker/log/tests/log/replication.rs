//! What a follower needs of its log.

use bytes::Bytes;
use millrace_log::sim::{SimDisk, run};
use millrace_log::{LogConfig, LogError};
use millrace_wire::ErrorCode;

use crate::support::*;

fn follow(log: &SimLog, batches: &[Bytes]) -> Result<i64, LogError> {
    run(log.append_replicated(batches.concat().into(), 9, NOW_MS))
}

fn at(base_offset: i64, leader_epoch: i32) -> Bytes {
    placed(plain(&["a=1", "b=2"]), base_offset, leader_epoch)
}

#[test]
fn a_follower_keeps_bytes_gaps_epochs_and_producers() {
    let disk = SimDisk::new(0);
    let log = open(&disk, &small());
    let batches = [at(3, 1), placed(idempotent(4, 70, &["a=1"]), 300, 1), at(5 << 31, 4)];
    let partial = at(6 << 31, 4).slice(..70);
    assert_eq!(follow(&log, &[batches.concat().into(), partial]).unwrap(), (5 << 31) + 2);
    disk.kill();

    let log = open(&disk, &small());
    assert_eq!(contents(&log), batches.concat());
    assert_eq!((log.last_epoch(), log.end_of_epoch(3)), (Some(4), Some((1, 5 << 31))));
    assert_eq!(queue(&log, idempotent(4, 70, &["a=1"]), 5).unwrap().base_offset, 300);
}

#[test]
fn one_unfit_batch_refuses_them_all() {
    let log = open(&SimDisk::new(0), &small());
    follow(&log, &[at(0, 2)]).unwrap();
    let flipped = |at_byte: usize| {
        let mut bytes = at(4, 2).to_vec();
        bytes[at_byte] ^= 1;
        Bytes::from(bytes)
    };
    for (batches, problem) in [
        (vec![at(1, 2)], "ends at offset 2"),
        (vec![at(2, 2), at(3, 2)], "ends at offset 4"),
        (vec![at(2, 1)], "has epoch 2"),
        (vec![at(2, 3), at(4, 2)], "has epoch 3"),
        (vec![at(2, 2), flipped(65)], "checksum"),
        (vec![at(2, 2), flipped(16)], "version 3"),
        (vec![at(i64::MAX - 1, 2)], "impossible"),
    ] {
        let error = follow(&log, &batches).unwrap_err();
        assert!(error.to_string().contains(problem) && error.code() == ErrorCode::CorruptMessage, "{error}");
        assert_eq!((log.end_offset(), log.last_epoch()), (2, Some(2)));
    }
    assert_eq!(follow(&log, &[at(2, 9), at(4, 10)]).unwrap(), 4, "epoch 10 is newer than the fetch");
}

#[test]
fn an_epoch_led_without_writing_does_not_fence_the_next_leader() {
    let log = open(&SimDisk::new(0), &small());
    follow(&log, &[at(0, 1)]).unwrap();
    log.begin_epoch(3);
    assert_eq!((log.last_epoch(), log.end_of_epoch(3)), (Some(1), Some((3, 2))));
    follow(&log, &[at(2, 2), at(4, 4)]).unwrap();
    assert_eq!(log.end_of_epoch(3), Some((2, 4)));
}

#[test]
fn a_diverged_follower_ends_up_with_the_leaders_bytes() {
    let logs = [[1, 1, 2, 2, 4, 6], [1, 1, 1, 3, 3, 5]].map(|epochs| {
        let log = open(&SimDisk::new(0), &small());
        for epoch in epochs {
            write(&log, plain(&[&format!("epoch={epoch}")]), epoch);
        }
        log
    });
    let [leader, follower] = &logs;
    let mut ends = Vec::new();
    while let Some((epoch, end_offset)) = leader.end_of_epoch(follower.last_epoch().unwrap())
        && (Some(epoch) < follower.last_epoch() || end_offset < follower.end_offset())
    {
        ends.push(run(follower.truncate_diverged(epoch, end_offset)).unwrap());
    }
    assert_eq!(ends, [5, 3, 2]);
    while follower.end_offset() < leader.end_offset() {
        follow(follower, &[run(leader.read_bytes(follower.end_offset(), 1000)).unwrap()]).unwrap();
    }
    assert_eq!(contents(follower), contents(leader));
}

#[test]
fn truncation_finds_a_producers_earlier_batches() {
    let log = open(&SimDisk::new(0), &small());
    for sequence in 0..20 {
        write(&log, idempotent(1, sequence, &["a=1"]), 0);
    }
    assert_eq!(run(log.truncate_to(6)).unwrap(), 6);
    assert!(queue(&log, idempotent(1, 5, &["a=1"]), 1).unwrap().duplicate);
    let refusal = queue(&log, idempotent(1, 7, &["a=1"]), 1).unwrap_err();
    assert_eq!(refusal.code, ErrorCode::OutOfOrderSequenceNumber);
    assert!(!queue(&log, idempotent(1, 6, &["a=1"]), 1).unwrap().duplicate);
}

#[test]
fn a_saved_index_does_not_outlive_a_truncation() {
    let (disk, config) = (SimDisk::new(0), LogConfig::default());
    let mut log = open(&disk, &config);
    for (width, is_closed) in [(9000, true), (11_000, false)] {
        run(log.truncate_to(1)).unwrap();
        for _ in 0..40 {
            write(&log, plain(&[&format!("a={:width$}", "")]), 0);
        }
        if is_closed { run(log.close()) } else { run(log.sync()) }.unwrap();
        log = open(&disk, &config);
    }
    assert_eq!(headers(&run(log.read_bytes(20, 1)).unwrap())[0].base_offset, 20);
}

#[test]
fn a_log_restarted_inside_a_batch_takes_that_batch() {
    let log = open(&SimDisk::new(0), &small());
    follow(&log, &[at(0, 5)]).unwrap();
    run(log.restart_at(101)).unwrap();
    assert_eq!((log.high_watermark(), log.last_epoch()), (101, None));
    assert_eq!(follow(&log, &[at(100, 1), at(102, 1)]).unwrap(), 104);
    assert_eq!(offsets(&log), [101, 102, 103]);
}

#[test]
fn nothing_is_deleted_past_the_high_watermark() {
    let disk = SimDisk::new(0);
    let config = LogConfig { retention_bytes: 0, compact: true, ..small() };
    let log = open(&disk, &config);
    for _ in 0..14 {
        write(&log, plain(&["a=1"]), 3);
    }
    run(log.retain(NOW_MS)).unwrap();
    assert_eq!((log.start_offset(), log.compaction_urgency(NOW_MS)), (0, None));

    log.raise_high_watermark(6);
    run(log.compact(1000, NOW_MS)).unwrap();
    assert_eq!(offsets(&log), Vec::from_iter(3..14));
    run(log.retain(NOW_MS)).unwrap();
    assert_eq!(log.start_offset(), 4);
    assert_eq!(run(log.delete_before(7)).unwrap_err().code(), ErrorCode::OffsetOutOfRange);
    run(log.follow_start(12)).unwrap();
    assert_eq!(log.start_offset(), 6);

    log.raise_high_watermark(9);
    log.raise_high_watermark(7);
    run(log.sync()).unwrap();
    disk.lose_power();
    let log = open(&disk, &config);
    assert_eq!((log.start_offset(), log.high_watermark()), (6, 9));
    log.raise_high_watermark(99);
    run(log.retain(NOW_MS)).unwrap();
    assert_eq!((log.start_offset(), log.high_watermark(), log.last_epoch()), (14, 14, Some(3)));
}

#[test]
fn a_copy_of_a_compacted_log_knows_where_each_epoch_ended() {
    let config = LogConfig { compact: true, ..small() };
    let [leader, copy] = [0, 1].map(|seed| open(&SimDisk::new(seed), &config));
    for offset in 0..30 {
        let record = if offset == 0 { "kept=1" } else { "a=1" };
        write(&leader, plain(&[record]), 1 + offset / 5);
    }
    leader.raise_high_watermark(30);
    run(leader.compact(1000, NOW_MS)).unwrap();
    assert!(offsets(&leader)[1] > 20);
    follow(&copy, &[contents(&leader).into()]).unwrap();
    // With a later end, a former leader of that epoch would keep records that were never committed.
    for epoch in 1..=6 {
        assert_eq!(copy.end_of_epoch(epoch), Some((epoch, i64::from(epoch) * 5)));
    }
}
