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
