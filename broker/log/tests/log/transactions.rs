//! Markers, guards, the bounds on transactions, and what compaction leaves of them.

use millrace_log::sim::{SimDisk, run};
use millrace_log::{LogConfig, MAX_OPEN_TRANSACTIONS, Refusal};
use millrace_wire::ErrorCode;
use millrace_wire::batch::{BatchHeader, Marker};

use crate::support::*;

fn new_log() -> SimLog {
    open(&SimDisk::new(0), &LogConfig::default())
}

fn code<T>(outcome: Result<T, Refusal>) -> Option<ErrorCode> {
    outcome.err().map(|refusal| refusal.code)
}

#[test]
fn a_transaction_is_unstable_until_its_marker_is_replicated() {
    let log = new_log();
    write(&log, plain(&["a=0"]), 0);
    write(&log, transactional((1, 0), 0, &["a=1"]), 0);
    mark(&log, (1, 0), true);
    let stable_at = |high_watermark| {
        log.raise_high_watermark(high_watermark);
        log.last_stable_offset()
    };
    assert_eq!([0, 1, 2, 3].map(stable_at), [0, 1, 1, 3]);
}

#[test]
fn late_markers_are_refused_and_repeated_ones_end_nothing() {
    let log = new_log();
    let send = |epoch, coordinator_epoch, version| {
        code(log.append_marker(Marker { coordinator_epoch, ..marker((1, epoch), true) }, version, 0, NOW_MS))
    };
    write(&log, transactional((1, 4), 0, &["a=1"]), 0);
    assert_eq!([send(3, 7, 0), send(4, 7, 2)], [Some(ErrorCode::InvalidProducerEpoch); 2]);
    assert_eq!([send(5, 7, 2), send(5, 7, 2)], [None; 2]);
    assert_eq!(send(5, 6, 2), Some(ErrorCode::TransactionCoordinatorFenced));
    assert_eq!(
        code(queue(&log, transactional((1, 4), 1, &["a=2"]), 0)),
        Some(ErrorCode::InvalidProducerEpoch)
    );
    write(&log, transactional((1, 5), 0, &["a=2"]), 0);
    assert_eq!(send(5, 7, 2), Some(ErrorCode::InvalidProducerEpoch));
    assert!(log.is_in_transaction(1, 5));
}

#[test]
fn a_producer_writes_nothing_else_during_its_transaction() {
    let log = new_log();
    write(&log, transactional((1, 0), 0, &["a=1"]), 0);
    assert_eq!(code(queue(&log, idempotent(1, 1, &["a=2"]), 0)), Some(ErrorCode::InvalidTxnState));
    mark(&log, (1, 0), false);
    write(&log, idempotent(1, 1, &["a=2"]), 0);
}

#[test]
fn a_marker_breaks_a_guard_unless_it_ends_an_earlier_epoch() {
    let log = new_log();
    let broken = Some(ErrorCode::InvalidTxnState);
    assert_eq!(code(log.check_guard(1, 3, None)), broken);
    let guard = log.guard(1, 3, 0, NOW_MS);
    log.append_marker(marker((1, 3), true), 2, 0, NOW_MS).unwrap();
    assert_eq!(code(log.check_guard(1, 3, guard)), None);
    mark(&log, (1, 3), false);
    let next = log.guard(1, 3, 0, NOW_MS);
    assert_eq!([guard, next].map(|it| code(log.check_guard(1, 3, it))), [broken, None]);

    write(&log, transactional((1, 3), 0, &["a=1"]), 0);
    assert_eq!(log.guard(1, 3, 1, NOW_MS), None);
    assert_eq!(code(log.check_guard(1, 2, next)), Some(ErrorCode::InvalidProducerEpoch));
}

#[test]
fn no_batch_overtakes_one_whose_verification_failed() {
    let log = new_log();
    write(&log, plain(&["a=0"]), 0);
    assert_eq!(log.guard(1, 0, 5, NOW_MS), log.guard(1, 0, 6, NOW_MS));
    let overtaking = queue(&log, transactional((1, 0), 6, &["a=2"]), 0);
    assert_eq!(code(overtaking), Some(ErrorCode::OutOfOrderSequenceNumber));
    write(&log, transactional((1, 0), 5, &["a=1"]), 0);
}

#[test]
fn open_transactions_are_bounded_and_never_forgotten() {
    let (disk, config) = (SimDisk::new(0), LogConfig { retention_ms: -1, ..LogConfig::default() });
    let (log, most) = (open(&disk, &config), MAX_OPEN_TRANSACTIONS as i64);
    for id in 0..most {
        queue(&log, transactional((id, 0), 0, &["a=1"]), 0).unwrap();
    }
    assert_eq!(
        code(queue(&log, transactional((most, 0), 0, &["a=1"]), 0)),
        Some(ErrorCode::NotEnoughReplicas)
    );
    for id in most..2 * most + 10 {
        queue(&log, idempotent(id, 0, &["a=1"]), 0).unwrap();
    }
    run(log.commit(NOW_MS)).unwrap();
    assert!(log.producers().len() < 2 * MAX_OPEN_TRANSACTIONS);
    run(log.retain(NOW_MS + 2 * config.producer_expiration_ms)).unwrap();
    assert!(log.producers().iter().map(|it| it.id).eq(0..most));
}

/// More than the log remembers one by one, and more than one block of the index.
#[test]
fn thousands_of_transactions_above_the_high_watermark_stay_exact() {
    let (disk, config) = (SimDisk::new(0), LogConfig::default());
    let log = open(&disk, &config);
    for number in 0..2500 {
        queue(&log, transactional((1, 0), number, &[&format!("a={number}")]), 0).unwrap();
        log.append_marker(marker((1, 0), number % 100 == 0), 0, 0, NOW_MS).unwrap();
    }
    run(log.close()).unwrap();
    let log = open(&disk, &config);
    log.raise_high_watermark(1);
    assert_eq!(log.last_stable_offset(), 0);
    log.raise_high_watermark(4999);
    assert_eq!(log.last_stable_offset(), 4998);
    let read_from = |offset| committed(&log, offset, 20_000).iter().map(|it| it.offset).collect::<Vec<_>>();
    assert!(read_from(3001).into_iter().eq((3200..5000).step_by(200)));
    assert!(read_from(1001).into_iter().eq((1200..5000).step_by(200)));
    assert!(!log.needs_upkeep(NOW_MS), "the index was not rebuilt");

    run(log.truncate_to(403)).unwrap();
    assert_eq!((log.last_stable_offset(), read_from(0)), (402, vec![0, 200, 400]));
    assert_eq!(disk.file(path(&names_ending(&disk, ".txnindex")[0])).unwrap().len(), 198 * 34);
}

#[test]
fn compaction_drops_aborted_records_at_once_and_markers_after_their_records() {
    let config = LogConfig { compact: true, segment_bytes: 100, delete_retention_ms: 50, ..small() };
    let disk = SimDisk::new(0);
    let log = open(&disk, &config);
    let compact = |now_ms| {
        log.raise_high_watermark(log.end_offset());
        run(log.compact(1000, now_ms)).unwrap();
        let stored = headers(&contents(&log));
        let offsets = |is_marker| {
            let chosen = stored.iter().filter(|it| it.has(BatchHeader::CONTROL) == is_marker);
            chosen.map(|it| it.base_offset).collect::<Vec<_>>()
        };
        (offsets(false), offsets(true))
    };
    for (epoch, record, commits) in
        [(0, "a=1", true), (1, "b=1", true), (2, "a=aborted", false), (3, "b=2", true)]
    {
        write(&log, transactional((1, epoch), 0, &[record]), 0);
        mark(&log, (1, epoch + 1), commits);
    }
    write(&log, transactional((2, 0), 0, &["a=open"]), 0);
    write(&log, plain(&["b=unstable"]), 0);
    write(&log, plain(&["c=unstable"]), 0);
    assert_eq!(compact(NOW_MS), (vec![0, 6, 8, 9, 10], vec![1, 3, 5, 7]));
    assert_eq!(committed_texts(&log), ["a=1", "b=2"]);
    assert_eq!([49, 50].map(|ms| log.compaction_urgency(NOW_MS + ms).is_some()), [false, true]);
    assert_eq!(compact(NOW_MS + 50), (vec![0, 6, 8, 9, 10], vec![1, 7]));
    assert_eq!(log.compaction_urgency(NOW_MS + 1000), None);
    assert_eq!(names_ending(&disk, ".txnindex"), [""; 0]);
}
