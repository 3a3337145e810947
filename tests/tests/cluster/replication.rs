//! Copying, acknowledgements and the ISR, while the leader stays.

use std::time::Duration;

use millrace_tests::records::{batch, batch_of, decode, keyed, values};
use millrace_tests::requests::{self, EARLIEST, FETCH_VERSION, LATEST, PRODUCE_VERSION};
use millrace_tests::{ErrorCode, text, wait_for, wait_until};

use crate::replicas::*;

#[test]
fn replicas_hold_the_same_bytes_whatever_their_shard_counts() {
    let mut cluster = steady(3);
    (1..=3).for_each(|id| cluster.node_mut(id).set("num.shards", id));
    let cluster = cluster.set("replica.fetch.max.bytes", 10_000).started();
    let topic = place(&cluster, &[2, 1, 3], &[("internal.segment.bytes", "300000")]);
    let mut leader = cluster.client(2);
    for (offset, size) in (0..).zip([1, 200_000, 50, 5_000, 250_000, 0, 70_000]) {
        assert_eq!(leader.append(&topic, 0, batch(&["x".repeat(size)])), offset);
        assert!([1, 3].iter().all(|&id| stored(&cluster, id) == stored(&cluster, 2)), "at offset {offset}");
    }
    assert_eq!(produce(&cluster, 1, &topic, 1, batch(&["no"])), Some(ErrorCode::NotLeaderOrFollower));
}

#[test]
fn neither_a_producer_nor_a_consumer_gets_ahead_of_a_stalled_follower() {
    let mut cluster = steady(2).started();
    let topic = place(&cluster, &[1, 2], &[]);
    let (mut waiting, mut other) = (cluster.client(1), cluster.client(1));
    other.append(&topic, 0, batch(&["a"]));
    cluster.pause(2);
    assert_eq!(produce(&cluster, 1, &topic, 1, batch(&["b"])), None);
    let impatient = requests::produce(&topic, [(0, batch(&["c"]))]).with_timeout_ms(50);
    let timed_out = other.call(&impatient, PRODUCE_VERSION).responses.remove(0).partition_responses.remove(0);
    assert_eq!((timed_out.error_code, timed_out.base_offset), (ErrorCode::RequestTimedOut.code(), -1));
    let sent = waiting.send(&requests::produce(&topic, [(0, batch(&["d"]))]), PRODUCE_VERSION);
    assert!(waiting.stays_silent(Duration::from_millis(200)));
    assert_eq!((other.offset(&topic, 0, LATEST), values(&other.read_all(&topic, 0))), (1, vec!["a".into()]));
    cluster.resume(2);
    assert_eq!(waiting.receive(sent).responses[0].partition_responses[0].base_offset, 3);
    assert_eq!(values(&other.read_all(&topic, 0)), ["a", "b", "c", "d"]);
}

#[test]
fn producers_that_wait_for_followers_leave_them_memory() {
    let cluster =
        steady(2).set("queued.max.request.bytes", 4096).set("socket.request.max.bytes", 4096).started();
    let topic = place(&cluster, &[1, 2], &[]);
    let mut client = cluster.client(1);
    let request = requests::produce(&topic, [(0, batch(&["x".repeat(3000)]))]);
    let sent: Vec<_> = (0..10).map(|_| client.send(&request, PRODUCE_VERSION)).collect();
    for (offset, sent) in (0..).zip(sent) {
        assert_eq!(client.receive(sent).responses[0].partition_responses[0].base_offset, offset);
    }
}

#[test]
fn a_lagging_follower_leaves_the_isr_and_rejoins() {
    let mut cluster = steady(2).set("replica.lag.time.max.ms", 1000).started();
    let topic = place(&cluster, &[1, 2], &[]);
    cluster.pause(2);
    assert_eq!(produce(&cluster, 1, &topic, -1, batch(&["a"])), None);
    await_state(&cluster, &topic, 1, &[1]);
    cluster.resume(2);
    await_state(&cluster, &topic, 1, &[1, 2]);
    await_same_bytes(&cluster, &[1, 2]);
}

#[test]
fn below_the_minimum_isr_nothing_is_committed() {
    let mut cluster = steady(2).set("replica.lag.time.max.ms", 3000).started();
    let topic = place(&cluster, &[1, 2], &[("min.insync.replicas", "2")]);
    cluster.pause(2);
    let errors = ["a", "refused"].map(|value| produce(&cluster, 1, &topic, -1, batch(&[value])));
    // A very slow machine can drop the follower before the first append.
    let first_was_appended = errors[0] != Some(ErrorCode::NotEnoughReplicas);
    assert!(!first_was_appended || errors[0] == Some(ErrorCode::NotEnoughReplicasAfterAppend), "{errors:?}");
    assert_eq!(errors[1], Some(ErrorCode::NotEnoughReplicas));
    assert_eq!(produce(&cluster, 1, &topic, 1, batch(&["b"])), None);
    assert_eq!(cluster.client(1).offset(&topic, 0, LATEST), 0);
    cluster.resume(2);
    await_values(&cluster, 1, &topic, if first_was_appended { &["a", "b"] } else { &["b"] });
}

#[test]
fn deleted_records_leave_every_replica_and_a_follower_that_was_away_starts_anew() {
    let mut cluster = steady(3).started();
    let topic = place(&cluster, &[1, 2, 3], &[]);
    let mut leader = cluster.client(1);
    leader.append(&topic, 0, batch(&["a"]));
    cluster.stop(3);
    leader.append(&topic, 0, batch(&["b"]));
    leader.append(&topic, 0, batch(&["c", "d", "e"]));
    let deleted =
        leader.call(&requests::delete_records(&topic, 0, 3), 2).topics.remove(0).partitions.remove(0);
    assert_eq!((deleted.error_code, deleted.low_watermark), (0, 3));
    assert_eq!(cluster.client(2).fetch(&topic, 0, 2).error_code, ErrorCode::OffsetOutOfRange.code());
    cluster.start(&[3]);
    await_state(&cluster, &topic, 1, &[1, 2, 3]);
    cluster.stop(2);
    cluster.stop(1);
    await_state(&cluster, &topic, 3, &[3]);
    assert_eq!(cluster.client(3).offset(&topic, 0, EARLIEST), 3);
    assert_eq!(values(&cluster.client(3).read_all(&topic, 0)), ["d", "e"]);
}

#[test]
fn a_follower_copies_a_compacted_log_across_its_gaps() {
    let mut cluster = steady(2).set("log.cleaner.backoff.ms", 50).started();
    let configs = [
        ("cleanup.policy", "compact"),
        ("internal.segment.bytes", "200"),
        ("min.cleanable.dirty.ratio", "0.01"),
    ];
    let topic = place(&cluster, &[1, 2], &configs);
    cluster.stop(2);
    let mut leader = cluster.client(1);
    for step in 0..30 {
        leader.append(
            &topic,
            0,
            batch_of([keyed(if step == 3 { "rare" } else { "often" }, step.to_string())]),
        );
    }
    wait_until("compaction", || leader.read_all(&topic, 0).len() < 10);
    cluster.start(&[2]);
    await_state(&cluster, &topic, 1, &[1, 2]);
    cluster.stop(1);
    await_state(&cluster, &topic, 2, &[2]);
    let kept = values(&cluster.client(2).read_all(&topic, 0));
    assert_eq!((kept[0].as_str(), kept[kept.len() - 1].as_str()), ("3", "29"));
}

#[test]
fn a_consumer_is_sent_to_the_replica_in_its_rack() {
    let mut cluster =
        steady(2).set("replica.selector.class", "org.apache.kafka.common.replica.RackAwareReplicaSelector");
    cluster.node_mut(1).set("broker.rack", "east");
    cluster.node_mut(2).set("broker.rack", "west");
    let cluster = cluster.started();
    let topic = place(&cluster, &[1, 2], &[]);
    cluster.client(1).append(&topic, 0, batch(&["a"]));
    let fetch = |id, rack: &str, version| {
        let request = requests::fetch(&topic, [(0, 0)]).with_rack_id(text(rack));
        cluster.client(id).call(&request, version).responses.remove(0).partitions.remove(0)
    };
    let from_leader = |rack| {
        let fetched = fetch(1, rack, FETCH_VERSION);
        (fetched.preferred_read_replica.0, decode(&fetched.records).len())
    };
    assert_eq!(["west", "east", "north", ""].map(from_leader), [(2, 0), (-1, 1), (-1, 1), (-1, 1)]);
    let read = wait_for("the follower to serve", || decode(&fetch(2, "west", FETCH_VERSION).records).pop());
    assert_eq!(values(&[read]), ["a"]);
    assert_eq!(fetch(2, "", 10).error_code, ErrorCode::NotLeaderOrFollower.code());
}

#[test]
fn a_client_that_names_a_replica_id_cannot_move_the_high_watermark() {
    let mut cluster = steady(2).started();
    let topic = place(&cluster, &[1, 2], &[]);
    let mut client = cluster.client(1);
    client.append(&topic, 0, batch(&["a"]));
    cluster.pause(2);
    assert_eq!(produce(&cluster, 1, &topic, 1, batch(&["b"])), None);
    for replica in [2, 7] {
        let request = requests::fetch(&topic, [(0, 2)]).with_replica_id(replica.into());
        let fetched = client.call(&request, FETCH_VERSION).responses.remove(0).partitions.remove(0);
        assert_eq!(fetched.error_code, ErrorCode::NotLeaderOrFollower.code());
    }
    assert_eq!(client.offset(&topic, 0, LATEST), 1);
}
