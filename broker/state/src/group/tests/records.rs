//! The stored formats, against a segment that Apache Kafka 4.4 wrote for console consumers of both protocols.

use millrace_wire::batch::{Records, split_batches};

use super::*;
use crate::group::records::{Entry, RecordError};
use crate::group::{GroupConfig, Loader, Time, partition_for_group};

const SEGMENT: &[u8] = include_bytes!("../../../../../tests/fixtures/kafka-4-consumer-offsets.log");

fn kafkas_records() -> Vec<(Vec<u8>, Option<Vec<u8>>)> {
    let mut all = Vec::new();
    for batch in split_batches(SEGMENT) {
        let mut records = Records::new(batch.unwrap().1).unwrap();
        while let Some(record) = records.next_record().unwrap() {
            all.push((record.key.unwrap().to_vec(), record.value.map(<[u8]>::to_vec)));
        }
    }
    all
}

#[test]
fn every_type_of_record_is_written_byte_for_byte_as_kafka_does() {
    let mut types = BTreeSet::new();
    for (key, value) in kafkas_records() {
        let (group, entry) = Entry::decode(&key, value.as_deref()).unwrap().unwrap();
        let ours = entry.encode(&group);
        types.insert(key[1]);
        assert_eq!((ours.key, ours.value), (key, value), "{entry:?}");
    }
    assert_eq!(types, [1, 2, 3, 5, 6, 7, 8].into());
}

#[test]
fn kafkas_groups_load() {
    let mut loader = Loader::default();
    kafkas_records().iter().for_each(|(key, value)| loader.replay(key, value.as_deref()).unwrap());
    let coordinator = loader.finish(GroupConfig::default(), image(&[]), Time::default(), 0);
    assert_eq!(coordinator.describe_classic(5, "old").group_state.as_str(), "Empty");
    let members = coordinator.describe_consumer("mixed").members;
    let members = members.iter().map(|it| (it.instance_id.as_deref(), it.member_type, it.member_epoch));
    assert_eq!(members.collect::<Vec<_>>(), [(Some("two"), 0, 1), (Some("three"), 1, -2)]);
}

#[test]
fn a_cut_or_newer_value_is_an_error() {
    for (key, mut value) in kafkas_records().into_iter().filter_map(|(key, value)| Some((key, value?))) {
        // Nothing is read from the tagged fields that end a target assignment or a member's current one.
        for length in 0..value.len() - 1 {
            assert_eq!(Entry::decode(&key, Some(&value[..length])), Err(RecordError::Truncated));
        }
        value[1] = 9;
        assert_eq!(Entry::decode(&key, Some(&value)), Err(RecordError::UnknownVersion(9)));
    }
}

#[test]
fn groups_are_placed_by_javas_string_hash() {
    // The last has the hash that has no absolute value.
    for (group, partition) in [("test", 48), ("hello", 22), ("\u{1F600}", 49), ("polygenelubricants", 0)] {
        assert_eq!(partition_for_group(group, 50), partition, "{group}");
    }
}
