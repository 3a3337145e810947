use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use kafka_protocol::messages::{DeleteTopicsRequest, MetadataRequest, OffsetCommitRequest};
use millrace_tests::ErrorCode::*;
use millrace_tests::groups::{self, Seat};
use millrace_tests::{text, topic_name, wait_for, wait_until};

use super::{OFFSETS_TOPIC, connect, setup};

fn with_metadata(offset: i64, metadata: &str) -> OffsetCommitRequest {
    let mut request = Seat::outside("g").commit("t", 0, offset);
    request.topics[0].partitions[0].committed_metadata = Some(text(metadata));
    request
}

#[test]
fn the_offsets_topic_appears_with_the_first_group() {
    let broker = setup().start();
    let all = MetadataRequest::default().with_topics(None);
    assert_eq!(broker.client().call(&all, 12).topics, []);
    let topic = connect(&broker).call(&all, 12).topics.remove(0);
    assert_eq!(
        (topic.name, topic.is_internal, topic.partitions.len()),
        (Some(topic_name(OFFSETS_TOPIC)), true, 3)
    );
}

#[test]
fn metadata_and_leader_epoch_survive_a_kill_and_another_shard_count() {
    let mut broker = setup().start();
    let mut client = connect(&broker);
    client.create_topic("t", 2, &[]);
    let mut request = with_metadata(42, "Zürich");
    request.topics[0].partitions[0].committed_leader_epoch = 7;
    assert_eq!(client.commit(&request), 0);
    assert_eq!(client.commit(&with_metadata(43, &"x".repeat(4097))), OffsetMetadataTooLarge.code());
    assert_eq!(client.commit(&Seat::outside("g").commit("t", 2, 1)), UnknownTopicOrPartition.code());

    broker.set("num.shards", 1);
    broker.restart();
    let mut client = connect(&broker);
    let found = client.committed("g", "t", 0);
    assert_eq!(
        (found.committed_offset, found.committed_leader_epoch, found.metadata),
        (42, 7, Some(text("Zürich")))
    );
    let none = client.committed("g", "t", 1);
    assert_eq!((none.error_code, none.committed_offset), (0, -1));
}

#[test]
fn no_acknowledged_commit_is_lost_to_a_kill_or_hidden_by_a_load() {
    let mut broker = setup().set("offsets.load.buffer.size", 200).start();
    connect(&broker).create_topic("t", 1, &[]);
    let groups = ["a", "b", "c", "d"].map(|name| (name, AtomicI64::new(0)));
    for round in 1..=3 {
        std::thread::scope(|scope| {
            for (name, acknowledged) in &groups {
                let mut client = connect(&broker);
                let next = || Seat::outside(name).commit("t", 0, acknowledged.load(SeqCst) + 1);
                scope.spawn(move || {
                    while let Ok(response) = client.try_call(&next(), 9) {
                        acknowledged
                            .fetch_add((response.topics[0].partitions[0].error_code == 0).into(), SeqCst);
                    }
                });
            }
            wait_until("commits", || groups.iter().all(|(_, count)| count.load(SeqCst) >= round * 100));
            broker.kill();
        });
        broker.restart();
        let mut client = broker.client();
        for (name, acknowledged) in &groups {
            let found = wait_for("the group to load", || {
                let response = client.call(&groups::fetch_offset(name, "t", 0), 7);
                (response.error_code == 0).then(|| response.topics[0].partitions[0].committed_offset)
            });
            assert!((0..=1).contains(&(found - acknowledged.load(SeqCst))), "{found} for {acknowledged:?}");
        }
    }
}

#[test]
fn a_commit_that_cannot_be_written_is_refused_and_leaves_no_trace() {
    let broker = setup().ulimit("-f 1024").start();
    let mut client = connect(&broker);
    client.create_topic("t", 1, &[]);
    let mut codes =
        (0..1000).map(|offset| (offset, client.commit(&with_metadata(offset, &"x".repeat(4000)))));
    let (refused, code) = codes.find(|&(_, code)| code != 0).expect("the file reaches its limit");
    assert_eq!(code, NotCoordinator.code());
    assert_eq!(connect(&broker).committed("g", "t", 0).committed_offset, refused - 1);
}

#[test]
fn a_topic_made_again_starts_without_offsets() {
    let broker = setup().start();
    let mut client = connect(&broker);
    client.create_topic("t", 1, &[]);
    assert_eq!(client.commit(&with_metadata(5, "")), 0);
    let request =
        DeleteTopicsRequest::default().with_timeout_ms(120_000).with_topic_names(vec![topic_name("t")]);
    assert_eq!(client.call(&request, 5).responses[0].error_code, 0);
    client.create_topic("t", 1, &[]);
    assert_eq!(client.committed("g", "t", 0).committed_offset, -1);
}

#[test]
fn offsets_expire_and_take_their_group_along() {
    let broker = setup().set("offsets.retention.check.interval.ms", 20).start();
    let mut client = connect(&broker);
    client.create_topic("t", 1, &[]);
    let response = client.call(&with_metadata(5, "").with_retention_time_ms(1), 2);
    assert_eq!(response.topics[0].partitions[0].error_code, 0);
    wait_until("the group to go", || client.describe_group("g").group_state.as_str() == "Dead");
}
