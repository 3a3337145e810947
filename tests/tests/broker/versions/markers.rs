//! The APIs that end and show a partition's transactions.

use millrace_tests::markers::{COMMIT, marker};
use millrace_tests::records::{decode, idempotent_batch};
use millrace_tests::{Broker, Client, ErrorCode, Topic};

pub fn write_txn_markers(_: &Broker, client: &mut Client, version: i16) {
    let topic = client.create_topic(&format!("v{version}"), 2, &[]);
    let marker = marker(&topic, &[1, 2, 0], (7, 3), COMMIT).with_coordinator_epoch(5);
    let codes = client.write_marker(marker, (version >= 2).then_some(2));
    assert_eq!(codes, [0, ErrorCode::UnknownTopicOrPartition.code(), 0]);
    let [written] = &decode(&client.fetch_committed(&topic, 1, 0).records)[..] else { panic!("one record") };
    assert!(written.control && written.transactional);
    assert_eq!((written.producer_id, written.producer_epoch), (7, 3));
    assert_eq!(written.key.as_deref(), Some(&[0, 0, 0, 1][..]));
    assert_eq!(written.value.as_deref(), Some(&[0, 0, 0, 0, 0, 5][..]));
}

pub fn describe_producers(_: &Broker, client: &mut Client, version: i16) {
    let topic = client.create_topic(&format!("v{version}"), 1, &[]);
    client.append(&topic, 0, idempotent_batch((7, 3), 0, &["a", "b"]));
    let [it] = &client.describe_producers(&topic, 0).unwrap()[..] else { panic!("one producer") };
    assert_eq!((it.producer_id.0, it.producer_epoch, it.last_sequence), (7, 3, 1));
    assert_eq!((it.coordinator_epoch, it.current_txn_start_offset), (-1, -1));
    let unknown = client.describe_producers(&Topic::unknown(), 0);
    assert_eq!(unknown, Err(ErrorCode::UnknownTopicOrPartition.code()));
}
