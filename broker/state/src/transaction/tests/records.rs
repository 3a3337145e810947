//! The stored format.

use super::*;

/// Laid out by Kafka's schema: a prepared commit of `t0-0` and `t0-1` in the last epoch.
const PREPARED: &[&[u8]] = &[
    &[0, 1],
    &1i64.to_be_bytes(),
    &i16::MAX.to_be_bytes(),
    &TIMEOUT_MS.to_be_bytes(),
    &[2],
    &[2, 3, b't', b'0', 3, 0, 0, 0, 0, 0, 0, 0, 1, 0],
    &1_700_000_000_009i64.to_be_bytes(),
    &1_700_000_000_000i64.to_be_bytes(),
    &[3],
    &[1, 8, 0, 0, 0, 0, 0, 0, 0, 2],
    &[2, 2, 0, 2],
    &[0x90, 0x4e, 2, 0x7f, 0xfe],
];

#[test]
fn a_record_has_kafkas_layout_and_no_part_of_it_passes_for_one() {
    let mut rig = Rig::new();
    let producer = rig.open_at(i16::MAX - 1);
    rig.pass(9);
    rig.end(producer, true, NewEpoch).unwrap();
    let value = PREPARED.concat();
    assert_eq!(Vec::from_iter(rig.log.clone()), [(b"\0\0\0\x08payments".to_vec(), value.clone())]);
    assert_eq!(rig.stored(), rig.coordinator.transactions[ID]);
    assert!((0..value.len()).all(|len| Transaction::decode(&value[..len]).is_err()));
}

#[test]
fn the_version_without_tags_is_read() {
    let partition: &[u8] = &[0, 0, 0, 1, 0, 2, b't', b'0', 0, 0, 0, 1, 0, 0, 0, 3];
    let value = [&[&[0, 0][..]], &PREPARED[1..5], &[partition], &PREPARED[6..8]].concat().concat();
    let read = Transaction::decode(&value).unwrap();
    assert_eq!((read.status, read.flow, read.last), (Status::PrepareCommit, SameEpoch, None));
    assert_eq!(Vec::from_iter(read.partitions.iter()), partitions(&[3]));
}

#[test]
fn a_segment_of_the_first_release_with_transactions_loads() {
    let segment = include_bytes!("../../../../../tests/fixtures/transaction-state-v1.log");
    let mut loader = Loader::default();
    for batch in millrace_wire::batch::split_batches(segment) {
        let mut records = millrace_wire::batch::Records::new(batch.unwrap().1).unwrap();
        while let Some(record) = records.next_record().unwrap() {
            loader.replay(record.key.unwrap(), record.value).unwrap();
        }
    }
    let now = Time { steady_ms: 0, unix_ms: 1_798_227_470_458 };
    let mut loaded = loader.finish(TransactionConfig::default(), image(&TOPIC_SIZES), now, 1);
    let producer = |id, epoch| Producer { id, epoch };
    assert_eq!(loaded.end("newer", producer(0, 0), true, NewEpoch), Ok(producer(0, 1)));
    assert_eq!(loaded.end("aborted", producer(1, 0), true, SameEpoch), refused(InvalidTxnState));
    assert_eq!(loaded.verify_partitions("open", producer(2, 0), &[("perf".into(), 0)]), Ok(vec![Ok(())]));
    assert_eq!(loaded.next_deadline_ms(), Some(60_000));
}
