//! Moving replicas between brokers.

use std::fs;
use std::time::Instant;

use kafka_protocol::messages::AlterPartitionReassignmentsRequest;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use millrace_tests::cluster::{Cluster, Role};
use millrace_tests::configs::{ALL_BROKERS, SET, TOPIC};
use millrace_tests::records::{batch, values};
use millrace_tests::{ErrorCode, topic_name, wait_until};
use serde_json::Value;

use crate::replicas::*;

#[track_caller]
fn reassign(cluster: &Cluster, replicas: Option<&[i32]>) {
    let replicas = replicas.map(|ids| ids.iter().map(|&id| id.into()).collect());
    let partitions = vec![ReassignablePartition::default().with_replicas(replicas)];
    let topic = ReassignableTopic::default().with_name(topic_name("t")).with_partitions(partitions);
    let response =
        cluster.any_client().call(&AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]), 0);
    assert_eq!((response.error_code, response.responses[0].partitions[0].error_code), (0, 0));
}

fn holds(cluster: &Cluster, id: i32) -> bool {
    cluster.node(id).data_dir().join("t-0").exists()
}

#[test]
fn a_partition_moves_and_grows_and_leaves_no_replica_behind() {
    let mut cluster = steady(3).started();
    let topic = place(&cluster, &[1], &[]);
    cluster.client(1).append(&topic, 0, batch(&["a"]));
    reassign(&cluster, Some(&[2, 3]));
    await_state(&cluster, &topic, 2, &[2, 3]);
    await_values(&cluster, 3, &topic, &["a"]);
    wait_until("the old folder to go", || !holds(&cluster, 1));
    cluster.stop(3);
    reassign(&cluster, Some(&[2]));
    cluster.start(&[3]);
    assert!(!holds(&cluster, 3) && cluster.node(3).data_dir().join("millrace-stray").exists());
}

#[test]
fn moving_a_damaged_sole_replica_waits_for_its_repair() {
    let mut cluster = steady(2).started();
    let topic = place(&cluster, &[1], &[]);
    cluster.client(1).append(&topic, 0, batch(&["a"]));
    cluster.stop(1);
    let (segment, whole) = (cluster.node(1).segments("t", 0).remove(0), stored(&cluster, 1));
    fs::write(&segment, &whole[..whole.len() - 1]).unwrap();
    reassign(&cluster, Some(&[2]));
    cluster.start(&[1]);
    assert_eq!(cluster.client(1).fetch(&topic, 0, 0).error_code, ErrorCode::KafkaStorageError.code());
    cluster.stop(1);
    fs::write(&segment, whole).unwrap();
    cluster.start(&[1]);
    await_state(&cluster, &topic, 2, &[2]);
    await_values(&cluster, 2, &topic, &["a"]);
}

#[test]
fn a_cancelled_move_puts_the_replicas_back() {
    let mut cluster = steady(2).started();
    let topic = place(&cluster, &[1], &[]);
    cluster.client(1).append(&topic, 0, batch(&["a"]));
    cluster.pause(2);
    reassign(&cluster, Some(&[2]));
    assert_eq!(cluster.client(1).append(&topic, 0, batch(&["b"])), 1);
    reassign(&cluster, None);
    cluster.resume(2);
    await_state(&cluster, &topic, 1, &[1]);
    assert_eq!(cluster.partition(&topic, 0).replica_nodes, [1]);
    await_values(&cluster, 1, &topic, &["a", "b"]);
}

#[test]
fn either_side_throttles_a_move() {
    for side in ["leader", "follower"] {
        let cluster = steady(2).set("replica.fetch.max.bytes", 50_000).started();
        let topic = place(&cluster, &[1], &[]);
        let mut client = cluster.client(1);
        (0..8).for_each(|_| _ = client.append(&topic, 0, batch(&["x".repeat(50_000)])));
        client.edit_configs(ALL_BROKERS, &[(SET, &format!("{side}.replication.throttled.rate"), "100000")]);
        client.edit_configs((TOPIC, "t"), &[(SET, &format!("{side}.replication.throttled.replicas"), "*")]);
        let began = Instant::now();
        reassign(&cluster, Some(&[1, 2]));
        await_state(&cluster, &topic, 1, &[1, 2]);
        // Four seconds' worth, less one second's burst and the last batch. A slow machine only adds to it.
        assert!(began.elapsed().as_millis() >= 2400, "the {side} took {:?}", began.elapsed());
        await_same_bytes(&cluster, &[1, 2]);
    }
}

#[test]
fn a_broker_is_added_filled_and_another_drained_and_retired() {
    let mut cluster = steady(2).started();
    let topic = cluster.create_topic("t", 6, 2, &[]);
    for partition in 0..6 {
        cluster.client(cluster.leader(&topic, partition)).append(
            &topic,
            partition,
            batch(&[partition.to_string()]),
        );
    }
    let replicas_of = |cluster: &Cluster| {
        let listed: Value = serde_json::from_str(&millrace(cluster, "brokers --json")).unwrap();
        listed.as_array().unwrap().iter().map(|it| it["replicas"].as_u64().unwrap()).collect::<Vec<_>>()
    };
    cluster.add(3, Role::Broker);
    cluster.start(&[3]);
    cluster.await_brokers();
    millrace(&cluster, "brokers --rebalance --throttle 1000000");
    wait_until("an even spread", || replicas_of(&cluster) == [4, 4, 4]);
    millrace(&cluster, "brokers --drain 1");
    wait_until("an empty broker", || replicas_of(&cluster) == [0, 6, 6]);
    cluster.stop(1);
    millrace(&cluster, "brokers --unregister 1");
    wait_until("two brokers", || replicas_of(&cluster) == [6, 6]);
    assert!(millrace(&cluster, "brokers --quorum").contains("101"));
    for partition in 0..6 {
        let mut leader = cluster.client(cluster.leader(&topic, partition));
        wait_until("the record", || leader.fetch(&topic, partition, 0).high_watermark == 1);
        assert_eq!(values(&leader.read_all(&topic, partition)), [partition.to_string()]);
    }
}
