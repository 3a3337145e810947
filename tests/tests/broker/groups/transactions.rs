//! Offsets that are committed in transactions.

use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{AddOffsetsToTxnRequest, TxnOffsetCommitRequest};
use millrace_tests::ErrorCode::{self, *};
use millrace_tests::groups::{Seat, fetch_offset, group_id};
use millrace_tests::transactions::{Flow, Transactor};
use millrace_tests::{Broker, Client, Setup, text, topic_name, wait_for, wait_until};

use super::{OFFSETS_TOPIC, connect};

fn add_group(by: &Transactor) {
    let request = AddOffsetsToTxnRequest::default()
        .with_transactional_id(by.id.clone())
        .with_producer_id(by.producer.0.into())
        .with_producer_epoch(by.producer.1)
        .with_group_id(group_id("g"));
    by.ask(&request, 3, |response| response.error_code).unwrap();
}

/// For the group `g` and the topic `t`, on a lone broker.
fn offer(by: &Transactor, version: i16, partition: i32, offset: i64) -> Result<(), ErrorCode> {
    let partition = TxnOffsetCommitRequestPartition::default().with_partition_index(partition);
    let topic = TxnOffsetCommitRequestTopic::default().with_name(topic_name("t"));
    let request = TxnOffsetCommitRequest::default()
        .with_transactional_id(by.id.clone())
        .with_producer_id(by.producer.0.into())
        .with_producer_epoch(by.producer.1)
        .with_group_id(group_id("g"))
        .with_topics(vec![topic.with_partitions(vec![partition.with_committed_offset(offset)])]);
    by.ask(&request, version, |response| response.topics[0].partitions[0].error_code).map(drop)
}

fn setup() -> Setup {
    super::setup().set("offsets.topic.num.partitions", 1).set("transaction.state.log.num.partitions", 1)
}

fn begin(broker: &Broker) -> (Client, Transactor) {
    let mut client = connect(broker);
    client.create_topic("t", 3, &[]);
    let committer = Transactor::start(broker.address(), "a", Flow::Newer);
    (client, committer)
}

fn stable(client: &mut Client, partition: i32) -> Result<i64, ErrorCode> {
    let response = client.call(&fetch_offset("g", "t", partition).with_require_stable(true), 7);
    let found = &response.topics[0].partitions[0];
    ErrorCode::try_from_code(found.error_code).map_or(Ok(found.committed_offset), Err)
}

/// Markers follow the answer to EndTxn.
fn once_stable(client: &mut Client, partition: i32) -> i64 {
    wait_for("a stable offset", || stable(client, partition).ok())
}

/// An offset is pending until its transaction ends. The versions take turns on one broker.
pub fn use_version(broker: &Broker, client: &mut Client, version: i16) {
    client.await_coordinators();
    if version == 0 {
        client.create_topic("t", 1, &[]);
    }
    let flow = if version < 5 { Flow::Older } else { Flow::Newer };
    let (mut committer, before) = (Transactor::start(broker.address(), "a", flow), i64::from(version) - 1);
    for (commits, after) in [(false, before), (true, version.into())] {
        if version < 5 {
            add_group(&committer);
        }
        assert_eq!(offer(&committer, version, 0, version.into()), Ok(()));
        assert_eq!(stable(client, 0), Err(UnstableOffsetCommit));
        assert_eq!(client.committed("g", "t", 0).committed_offset, before);
        committer.end(commits).unwrap();
        assert_eq!(once_stable(client, 0), after);
    }
}

#[test]
fn offsets_outside_a_transaction_or_from_a_fenced_producer_are_refused() {
    let broker = setup().start();
    let (mut client, committer) = begin(&broker);
    assert_eq!(offer(&committer, 3, 0, 1), Err(InvalidTxnState));
    assert_eq!(offer(&committer, 4, 0, 1), Err(TransactionAbortable));
    for id in [-1, committer.producer.0 + 1] {
        let mut stranger = committer.clone();
        stranger.producer.0 = id;
        assert_eq!(offer(&stranger, 5, 0, 1), Err(InvalidProducerIdMapping));
    }
    assert_eq!(stable(&mut client, 0), Ok(-1));

    assert_eq!(offer(&committer, 5, 0, 1), Ok(()));
    Transactor::start(broker.address(), "a", Flow::Newer);
    assert_eq!(offer(&committer, 5, 0, 2), Err(InvalidProducerEpoch));
    assert_eq!(stable(&mut client, 0), Ok(-1));
}

#[test]
fn committed_aborted_and_open_offsets_stay_so_through_compaction_and_a_kill() {
    let setup = setup().set("offsets.topic.segment.bytes", 1 << 20).set("log.cleaner.backoff.ms", 20);
    let mut broker = setup.start();
    let (mut client, mut committer) = begin(&broker);
    for (offset, commits) in [(1, true), (2, false)] {
        assert_eq!(offer(&committer, 5, 0, offset), Ok(()));
        committer.end(commits).unwrap();
    }
    assert_eq!(offer(&committer, 5, 1, 3), Ok(()));
    assert_eq!(client.commit(&Seat::outside("g").commit("t", 1, 4)), 0);
    committer.end(true).unwrap();

    let mut filler = Seat::outside("filler").commit("t", 0, 0);
    filler.topics[0].partitions[0].committed_metadata = Some(text(&"x".repeat(4000)));
    filler.topics[0].partitions = vec![filler.topics[0].partitions[0].clone(); 100];
    (0..4).for_each(|_| assert_eq!(client.commit(&filler), 0));
    assert_eq!(offer(&committer, 5, 2, 5), Ok(()));
    wait_until("compaction", || {
        let first = broker.segments(OFFSETS_TOPIC, 0).into_iter().next();
        first.and_then(|path| path.metadata().ok()).is_some_and(|file| file.len() < 100_000)
    });

    broker.kill();
    broker.restart();
    committer.brokers = vec![broker.address().to_owned()];
    let mut client = connect(&broker);
    assert_eq!([0, 1, 2].map(|it| stable(&mut client, it)), [Ok(1), Ok(4), Err(UnstableOffsetCommit)]);
    committer.end(true).unwrap();
    assert_eq!(once_stable(&mut client, 2), 5);
}
