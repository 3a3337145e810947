use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use millrace_tests::ErrorCode::*;
use millrace_tests::groups::{self, Seat, group_id};
use millrace_tests::{Topic, text, wait_for, wait_until};

use super::{connect, setup};

#[test]
fn a_rebalance_passes_opaque_bytes_and_fences_by_generation() {
    let broker = setup().start();
    let (mut one, mut two) = (connect(&broker), broker.client());
    one.create_topic("t", 1, &[]);
    let join = groups::join("g", "connect", &b"\xff\x00one"[..]);
    let old = one.found_group(join.clone(), b"all");
    assert_eq!(one.commit(&Seat::outside("g").commit("t", 0, 1)), UnknownMemberId.code());

    let second = two.with_new_member_id(groups::join("g", "connect", "two"));
    let parked = two.send(&second, 9);
    wait_until("a rebalance", || one.call(&old.heartbeat(), 4).error_code == RebalanceInProgress.code());
    assert_eq!(one.commit(&old.commit("t", 0, 2)), 0);

    let joined = one.call(&join.with_member_id(old.member_id.clone()), 9);
    let metadata: Vec<_> = joined.members.iter().map(|member| &member.metadata[..]).collect();
    assert_eq!(metadata, [&b"\xff\x00one"[..], b"two"]);
    let (leader, follower) = (Seat::of("g", &joined), Seat::of("g", &two.receive(parked)));
    assert_eq!(one.commit(&leader.commit("t", 0, 3)), RebalanceInProgress.code());

    let parked = two.send(&follower.sync(&[]), 5);
    assert_eq!(one.call(&leader.sync(&[(&leader, b"left"), (&follower, b"right")]), 5).assignment, "left");
    assert_eq!(two.receive(parked).assignment, "right");
    assert_eq!(one.commit(&old.commit("t", 0, 4)), IllegalGeneration.code());
    assert_eq!(one.committed("g", "t", 0).committed_offset, 2);
}

#[test]
fn a_session_ends_with_no_request_to_prompt_it() {
    let broker = setup().set("group.min.session.timeout.ms", 1).start();
    let mut client = connect(&broker);
    let join = groups::join("g", "connect", "");
    assert_eq!(client.call(&join.clone().with_session_timeout_ms(500), 3).error_code, 0);
    // This join is answered only once the first member is out.
    assert_eq!(client.call(&join, 3).members.len(), 1);
}

#[test]
fn a_stable_classic_group_survives_a_kill() {
    let mut broker = setup().start();
    let seat = connect(&broker).found_group(groups::join("g", "connect", "wishes"), b"tasks");
    let before = broker.client().describe_group("g");
    broker.restart();
    let mut client = connect(&broker);
    assert_eq!(client.call(&seat.heartbeat(), 4).error_code, 0);
    assert_eq!(client.call(&seat.sync(&[]), 5).assignment, "tasks");
    assert_eq!(client.describe_group("g"), before);
}

#[test]
fn a_parked_join_does_not_hold_up_a_stop() {
    let mut broker = setup().start();
    let (mut one, mut two) = (connect(&broker), broker.client());
    let seat = one.found_group(groups::join("g", "connect", ""), b"");
    two.send(&groups::join("g", "connect", ""), 3);
    wait_until("a rebalance", || one.call(&seat.heartbeat(), 4).error_code == RebalanceInProgress.code());
    broker.stop();
}

fn report(
    joined: &ConsumerGroupHeartbeatResponse,
    topic: &Topic,
    owned: &[i32],
) -> ConsumerGroupHeartbeatRequest {
    let owned = TopicPartitions::default().with_topic_id(topic.id).with_partitions(owned.to_vec());
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(group_id("g"))
        .with_member_id(joined.member_id.clone().unwrap())
        .with_member_epoch(joined.member_epoch)
        .with_topic_partitions(Some(vec![owned]))
}

fn partitions(response: &ConsumerGroupHeartbeatResponse) -> Vec<i32> {
    assert_eq!(response.error_code, 0, "{:?}", response.error_message);
    let topics = response.assignment.iter().flat_map(|assignment| &assignment.topic_partitions);
    topics.flat_map(|topic| topic.partitions.clone()).collect()
}

#[test]
fn a_handover_between_consumer_members_goes_on_after_a_kill() {
    let mut broker = setup().start();
    let mut client = connect(&broker);
    let topic = client.create_topic("t", 2, &[]);
    let giver = client.call(&groups::subscribe("g", "a", &["t"]), 1);
    let taker = client.call(&groups::subscribe("g", "b", &["t"]), 1);
    assert_eq!((partitions(&giver), partitions(&taker)), (vec![0, 1], vec![]));
    assert_eq!(partitions(&client.call(&report(&giver, &topic, &[0, 1]), 1)), [0]);

    broker.restart();
    let mut client = connect(&broker);
    assert_eq!(partitions(&client.call(&report(&taker, &topic, &[]), 1)), [0; 0]);
    assert_eq!(client.call(&report(&giver, &topic, &[0]), 1).member_epoch, taker.member_epoch);
    assert_eq!(partitions(&client.call(&report(&taker, &topic, &[]), 1)), [1]);
}

#[test]
fn a_pattern_takes_in_a_new_topic() {
    let broker = setup().start();
    let mut client = connect(&broker);
    let request = groups::subscribe("g", "a", &[]).with_subscribed_topic_regex(Some(text("orders-.*")));
    let joined = client.call(&request, 1);
    client.create_topic("old-orders-eu", 1, &[]);
    let topic = client.create_topic("orders-eu", 1, &[]);
    let assigned = wait_for("an assignment", || client.call(&report(&joined, &topic, &[]), 1).assignment);
    assert_eq!(assigned.topic_partitions.iter().map(|each| each.topic_id).collect::<Vec<_>>(), [topic.id]);
}

#[test]
fn the_consumer_protocol_can_be_turned_off() {
    let broker = setup().set("group.coordinator.rebalance.protocols", "classic").start();
    assert_eq!(
        connect(&broker).call(&groups::subscribe("g", "a", &["t"]), 1).error_code,
        UnsupportedVersion.code()
    );
}

#[test]
fn ids_too_long_to_store_are_refused() {
    let broker = setup().start();
    let mut client = connect(&broker);
    let long = "x".repeat(40_000);
    assert_eq!(client.call(&groups::join(&long, "connect", ""), 9).error_code, InvalidGroupId.code());
    assert_eq!(client.call(&groups::join("g", &long, ""), 9).error_code, InvalidRequest.code());
    assert_eq!(client.call(&groups::subscribe("g", &long, &["t"]), 1).error_code, InvalidRequest.code());
}
