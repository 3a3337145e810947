//! Leaders and followers whose disks fill up, fail or hang.

use std::fs;

use kafka_protocol::messages::AlterPartitionReassignmentsRequest;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use millrace_tests::cluster::{Cluster, FIRST_CONTROLLER};
use millrace_tests::records::{batch, idempotent_batch};
use millrace_tests::volume::Volume;
use millrace_tests::{ErrorCode, requests, topic_name, wait_until};

use crate::replicas::*;

fn with_first_broker_on(volume: &Volume, mut cluster: Cluster) -> Cluster {
    cluster.node_mut(1).set("log.dirs", volume.data_dir().display());
    cluster.set("leader.imbalance.check.interval.seconds", 1).started()
}

#[test]
fn a_failed_folder_gives_up_its_leaderships_and_is_waited_for_if_it_has_the_only_copy() {
    let mut cluster = steady(2);
    cluster.node_mut(1).set("log.dirs", "failing,data");
    cluster.node_mut(1).set("metadata.log.dir", "data");
    let mut cluster = cluster.set("auto.leader.rebalance.enable", false).started();
    let [folder, away] = ["failing", "away"].map(|name| cluster.node(1).home().join(name));
    let topic = place(&cluster, &[1, 2], &[]);
    cluster.client(1).append(&topic, 0, batch(&["a"]));

    fs::rename(&folder, &away).unwrap();
    await_state(&cluster, &topic, 2, &[2]);
    assert_eq!(cluster.client(2).partition(&topic, 0).unwrap().offline_replicas, [1]);
    cluster.client(2).append(&topic, 0, batch(&["b"]));
    // It does not wait for a replica that is offline.
    assert_eq!(
        cluster.client(2).call(&requests::delete_records(&topic, 0, 0), 2).topics[0].partitions[0].error_code,
        0
    );
    let repair = |cluster: &mut Cluster| {
        cluster.stop(1);
        fs::rename(&away, &folder).unwrap();
        cluster.start(&[1]);
    };
    repair(&mut cluster);
    await_state(&cluster, &topic, 2, &[1, 2]);

    cluster.stop(2);
    await_state(&cluster, &topic, 1, &[1]);
    cluster.client(1).append(&topic, 0, batch(&["c"]));
    fs::rename(&folder, &away).unwrap();
    await_state(&cluster, &topic, -1, &[]);
    cluster.start(&[2]);
    cluster.node(FIRST_CONTROLLER).wait_for_log("has no leader until the brokers [1]");
    repair(&mut cluster);
    await_state(&cluster, &topic, 1, &[1, 2]);
    await_values(&cluster, 2, &topic, &["a", "b", "c"]);
}

#[test]
fn a_full_leader_or_follower_steps_aside_until_it_has_room() {
    let volume = Volume::tmpfs(32);
    let cluster = with_first_broker_on(&volume, steady(2));
    let topic = place(&cluster, &[1, 2], &[]);
    let producer = cluster.client(1).init_producer();
    let numbered = |sequence, value| idempotent_batch(producer, sequence, &[value]);
    insist(&cluster, &topic, numbered(0, "a"));
    let fill = |times| {
        volume.fill(4 << 20);
        wait_until("a full disk", || cluster.node(1).log().matches("is nearly full, or").count() == times);
    };

    fill(1);
    assert_eq!(insist(&cluster, &topic, numbered(1, "b")), 1);
    await_state(&cluster, &topic, 2, &[2]);
    volume.unfill();
    await_state(&cluster, &topic, 1, &[1, 2]);

    let reversed = ReassignablePartition::default().with_replicas(Some(vec![2.into(), 1.into()]));
    let reversed = ReassignableTopic::default().with_name(topic_name("t")).with_partitions(vec![reversed]);
    cluster.client(2).call(&AlterPartitionReassignmentsRequest::default().with_topics(vec![reversed]), 0);
    await_state(&cluster, &topic, 2, &[1, 2]);
    fill(2);
    // The leader would wait ten minutes for its follower.
    assert_eq!(insist(&cluster, &topic, numbered(2, "c")), 2);
    await_state(&cluster, &topic, 2, &[2]);
    let deleted = cluster.client(2).call(&requests::delete_records(&topic, 0, 1), 2);
    assert_eq!(deleted.topics[0].partitions[0].error_code, 0);
    assert_eq!(cluster.client(1).fetch(&topic, 0, 0).error_code, ErrorCode::OffsetOutOfRange.code());
    volume.unfill();
    await_state(&cluster, &topic, 2, &[1, 2]);
}

#[test]
fn a_broker_whose_ext4_hangs_is_fenced_until_it_answers() {
    let cluster;
    // It is dropped first, which thaws it: a process that waits for it can't be killed.
    let Some(mut volume) = Volume::ext4(64) else { return };
    cluster = with_first_broker_on(&volume, Cluster::separate(1, 2).set("replica.lag.time.max.ms", 600_000));
    let topic = place(&cluster, &[1, 2], &[]);
    insist(&cluster, &topic, batch(&["a"]));
    await_state(&cluster, &topic, 1, &[1, 2]);
    volume.freeze();
    // Too large for the shard to write itself, so the shard stays responsive.
    let mut client = cluster.client(1);
    client.send(&requests::produce(&topic, [(0, batch(&[[0; 100_000]]))]), requests::PRODUCE_VERSION);
    cluster.node(1).wait_for_log("gives up its leaderships");
    wait_until("the other broker to lead", || {
        cluster.client(2).produce(&topic, 0, batch(&["b"])).error_code == 0
    });
    volume.thaw();
    await_state(&cluster, &topic, 1, &[1, 2]);
    await_values(&cluster, 1, &topic, &["a", "b"]);
}
