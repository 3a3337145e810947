//! Leaders that stop, crash or lose their data.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{ElectLeadersRequest, FindCoordinatorRequest, OffsetForLeaderEpochRequest};
use millrace_tests::cluster::{Cluster, FIRST_CONTROLLER};
use millrace_tests::groups::{Seat, fetch_offset};
use millrace_tests::records::{batch, idempotent_batch, values};
use millrace_tests::{Client, ErrorCode, loadgen_path, requests, text, topic_name, wait_for, wait_until};

use crate::replicas::*;

#[test]
fn a_new_leader_knows_the_old_ones_batches_and_hands_back() {
    let mut cluster = Cluster::separate(1, 3).set("leader.imbalance.check.interval.seconds", 1).started();
    let topic = place(&cluster, &[1, 2, 3], &[]);
    let producer = cluster.client(2).init_producer();
    let numbered = |sequence, value| idempotent_batch(producer, sequence, &[value]);
    assert_eq!(insist(&cluster, &topic, numbered(0, "a")), 0);
    assert_eq!(insist(&cluster, &topic, numbered(1, "b")), 1);
    cluster.kill(1);
    assert_eq!(insist(&cluster, &topic, numbered(1, "b")), 1);
    assert_eq!(insist(&cluster, &topic, numbered(2, "c")), 2);
    cluster.start(&[1]);
    await_state(&cluster, &topic, 1, &[1, 2, 3]);
    await_values(&cluster, 1, &topic, &["a", "b", "c"]);
    await_same_bytes(&cluster, &[1, 2, 3]);
}

#[test]
fn a_former_leader_drops_what_only_it_had() {
    let mut cluster = steady(2).set("auto.leader.rebalance.enable", false).started();
    let topic = place(&cluster, &[1, 2], &[]);
    cluster.client(1).append(&topic, 0, batch(&["a"]));
    cluster.pause(2);
    // The fetch that waits at the leader can take no more than its first batch.
    for _ in 0..2 {
        assert_eq!(produce(&cluster, 1, &topic, 1, batch(&["x".repeat(600_000)])), None);
    }
    cluster.kill(1);
    cluster.resume(2);
    cluster.start(&[1]);
    await_state(&cluster, &topic, 2, &[1, 2]);
    assert!(cluster.client(2).append(&topic, 0, batch(&["b"])) <= 2);
    await_same_bytes(&cluster, &[1, 2]);
    cluster.node(1).wait_for_log("to match its leader");
}

#[test]
fn a_leader_that_reaches_no_controller_does_not_fault_a_client_that_is_ahead() {
    let mut cluster = steady(1).started();
    let topic = place(&cluster, &[1], &[]);
    let mut client = cluster.client(1);
    let producer = client.init_producer();
    client.append(&topic, 0, idempotent_batch(producer, 0, &["a"]));
    let later_epoch = OffsetForLeaderTopic::default()
        .with_topic(topic_name("t"))
        .with_partitions(vec![OffsetForLeaderPartition::default().with_leader_epoch(99)]);
    let later_epoch = OffsetForLeaderEpochRequest::default().with_topics(vec![later_epoch]);
    let verdicts = |client: &mut Client| {
        [
            client.produce(&topic, 0, idempotent_batch(producer, 9, &["ahead"])).error_code,
            client.fetch(&topic, 0, 9).error_code,
            client.call(&later_epoch, 4).topics[0].partitions[0].error_code,
        ]
    };
    let faults = [ErrorCode::OutOfOrderSequenceNumber.code(), ErrorCode::OffsetOutOfRange.code(), 0];
    wait_until("the client to be faulted", || verdicts(&mut client) == faults);

    cluster.kill(FIRST_CONTROLLER);
    wait_until("the broker to doubt itself", || {
        verdicts(&mut client) == [ErrorCode::NotLeaderOrFollower.code(); 3]
    });
    assert_eq!(client.append(&topic, 0, idempotent_batch(producer, 1, &["b"])), 1);
    cluster.start(&[FIRST_CONTROLLER]);
    wait_until("the client to be faulted again", || verdicts(&mut client) == faults);
}

#[test]
fn a_leader_that_wakes_deposed_does_not_fault_its_successors_clients() {
    let with_a_controller_apart = (Cluster::separate(1, 2).started(), vec![1, 2]);
    let combined = Cluster::combined(3).started();
    let active = combined.active_controller();
    for (mut cluster, replicas) in [with_a_controller_apart, (combined, vec![active, active % 3 + 1])] {
        let (former, successor) = (replicas[0], replicas[1]);
        let topic = place(&cluster, &replicas, &[]);
        let (mut producer, mut consumer) = (cluster.client(former), cluster.client(former));
        let id = producer.init_producer();
        producer.append(&topic, 0, idempotent_batch(id, 0, &["a"]));
        consumer.fetch(&topic, 0, 0);

        cluster.pause(former);
        wait_until("the successor to take a record", || {
            cluster.client(successor).produce(&topic, 0, idempotent_batch(id, 1, &["b"])).error_code == 0
        });
        let next = requests::produce(&topic, [(0, idempotent_batch(id, 2, &["c"]))]);
        let produced = producer.send(&next, requests::PRODUCE_VERSION);
        // From version 11 on, the broker may also answer as the follower that it is about to become.
        let fetched = consumer.send(&requests::fetch(&topic, [(0, 2)]), 10);
        cluster.resume(former);
        let verdicts = [
            producer.receive(produced).responses[0].partition_responses[0].error_code,
            consumer.receive(fetched).responses[0].partitions[0].error_code,
        ];
        assert_eq!(verdicts, [ErrorCode::NotLeaderOrFollower.code(); 2]);
    }
}

fn coordinator(cluster: &Cluster) -> Option<Client> {
    let found = cluster.any_client().call(&FindCoordinatorRequest::default().with_key(text("g")), 3);
    cluster.running_brokers().contains(&found.node_id.0).then(|| cluster.client(found.node_id.0))
}

#[test]
fn records_and_group_offsets_outlast_two_of_three_brokers() {
    let mut cluster = Cluster::separate(1, 3).set("offsets.topic.num.partitions", 1).started();
    let topic = place(&cluster, &[1, 2, 3], &[]);
    let producer = cluster.client(1).init_producer();
    for (step, value) in (0..).zip(["a", "b", "c"]) {
        insist(&cluster, &topic, idempotent_batch(producer, step, &[value]));
        let commit = Seat::outside("g").commit("t", 0, step.into());
        wait_until("a commit", || coordinator(&cluster).is_some_and(|mut it| it.commit(&commit) == 0));
        if step < 2 {
            let offsets = cluster.any_client().metadata(&["__consumer_offsets"]).topics.remove(0);
            let running = cluster.running_brokers();
            let victim = running.iter().find(|&&id| id == offsets.partitions[0].leader_id.0);
            cluster.kill(*victim.unwrap_or(&running[0]));
        }
        let committed = wait_for("the offset", || {
            let response = coordinator(&cluster)?.call(&fetch_offset("g", "t", 0), 7);
            (response.error_code == 0).then(|| response.topics[0].partitions[0].committed_offset)
        });
        assert_eq!(committed, i64::from(step));
    }
    await_values(&cluster, cluster.running_brokers()[0], &topic, &["a", "b", "c"]);
}

/// Broker 2 has only "a". Broker 1, which stopped last, has "b" too. Both are down.
fn stopped_in_turn(configs: &[(&str, &str)]) -> (Cluster, millrace_tests::Topic) {
    let mut cluster = steady(2).set("auto.leader.rebalance.enable", false).started();
    let topic = place(&cluster, &[1, 2], configs);
    cluster.client(1).append(&topic, 0, batch(&["a"]));
    cluster.stop(2);
    cluster.client(1).append(&topic, 0, batch(&["b"]));
    cluster.stop(1);
    (cluster, topic)
}

#[test]
fn a_replica_that_fell_behind_does_not_lead() {
    let (mut cluster, topic) = stopped_in_turn(&[]);
    cluster.start(&[2]);
    await_state(&cluster, &topic, -1, &[]);
    cluster.start(&[1]);
    await_state(&cluster, &topic, 1, &[1, 2]);
    await_values(&cluster, 2, &topic, &["a", "b"]);
}

#[test]
fn with_unclean_election_it_does_and_the_other_follows() {
    let (mut cluster, topic) = stopped_in_turn(&[("unclean.leader.election.enable", "true")]);
    cluster.start(&[2]);
    await_state(&cluster, &topic, 2, &[2]);
    assert_eq!(cluster.client(2).append(&topic, 0, batch(&["c"])), 1);
    cluster.start(&[1]);
    await_values(&cluster, 1, &topic, &["a", "c"]);
}

#[test]
fn an_operator_elects_uncleanly_and_then_the_preferred_leader() {
    let elect = |cluster: &Cluster, election_type| {
        let request = ElectLeadersRequest::default().with_election_type(election_type);
        let mut response = cluster.client(2).call(&request.with_topic_partitions(None), 2);
        let result = response.replica_election_results.remove(0).partition_result.remove(0);
        ErrorCode::try_from_code(result.error_code)
    };
    let (mut cluster, topic) = stopped_in_turn(&[]);
    cluster.start(&[2]);
    assert_eq!(elect(&cluster, 0), Some(ErrorCode::PreferredLeaderNotAvailable));
    assert_eq!(elect(&cluster, 1), None);
    cluster.start(&[1]);
    await_state(&cluster, &topic, 2, &[1, 2]);
    assert_eq!(elect(&cluster, 0), None);
    await_state(&cluster, &topic, 1, &[1, 2]);
    await_values(&cluster, 1, &topic, &["a"]);
}

#[test]
fn a_replica_that_lost_its_oldest_segment_copies_it_before_it_leads_again() {
    let mut cluster = steady(2).set("auto.leader.rebalance.enable", false).started();
    let topic = place(&cluster, &[1, 2], &[("segment.bytes", "1048576")]);
    let value = "x".repeat(600_000);
    for _ in 0..2 {
        cluster.client(1).append(&topic, 0, batch(&[&value]));
    }
    cluster.stop(1);
    fs::remove_file(&cluster.node(1).segments("t", 0)[0]).unwrap();
    cluster.start(&[1]);
    await_state(&cluster, &topic, 2, &[1, 2]);
    cluster.stop(2);
    await_state(&cluster, &topic, 1, &[1]);
    assert_eq!(values(&cluster.client(1).read_all(&topic, 0)).len(), 2);
}

#[test]
fn the_last_leader_does_not_make_its_peer_truncate_after_losing_its_data() {
    let losses: [fn(&mut Cluster); 4] = [
        |cluster| cluster.wipe(1),
        |cluster| fs::remove_dir_all(cluster.node(1).data_dir().join("t-0")).unwrap(),
        |cluster| fs::remove_file(&cluster.node(1).segments("t", 0)[0]).unwrap(),
        |cluster| fs::write(&cluster.node(1).segments("t", 0)[0], b"short").unwrap(),
    ];
    for lose in losses {
        let (mut cluster, topic) = stopped_in_turn(&[]);
        lose(&mut cluster);
        cluster.start(&[1]);
        await_state(&cluster, &topic, -1, &[]);
        cluster.start(&[2]);
        await_state(&cluster, &topic, 2, &[1, 2]);
        await_values(&cluster, 1, &topic, &["a"]);
    }
}

#[test]
fn a_leader_that_finds_damage_while_running_steps_down_and_rebuilds() {
    let cluster = steady(2).set("auto.leader.rebalance.enable", false).started();
    let topic = place(&cluster, &[1, 2], &[]);
    let value = "x".repeat(100_000);
    cluster.client(1).append(&topic, 0, batch(&[&value]));
    fs::write(&cluster.node(1).segments("t", 0)[0], b"").unwrap();
    // A search by time reads the segment itself.
    assert_ne!(cluster.client(1).list_offset(&topic, 0, 1).error_code, 0);
    await_state(&cluster, &topic, 2, &[1, 2]);
    await_values(&cluster, 1, &topic, &[&value]);
}

#[test]
fn the_last_keeper_is_waited_for_when_its_log_only_fails_to_open() {
    let (mut cluster, topic) = stopped_in_turn(&[]);
    let checkpoint = cluster.node(1).data_dir().join("t-0/checkpoint.state");
    let saved = fs::read(&checkpoint).unwrap();
    fs::remove_file(&checkpoint).and_then(|()| fs::create_dir(&checkpoint)).unwrap();
    cluster.start(&[1, 2]);
    await_state(&cluster, &topic, 1, &[1]);
    cluster.stop(1);
    fs::remove_dir(&checkpoint).and_then(|()| fs::write(&checkpoint, saved)).unwrap();
    cluster.start(&[1]);
    await_values(&cluster, 2, &topic, &["a", "b"]);
}

#[test]
fn a_take_over_from_an_old_backup_reuses_no_producer_id_and_no_epoch() {
    let mut cluster = steady(1).started();
    let topic = place(&cluster, &[1], &[]);
    let metadata = cluster.node(FIRST_CONTROLLER).data_dir().join("millrace-metadata");
    let stop_all = |cluster: &mut Cluster| [1, FIRST_CONTROLLER].into_iter().for_each(|id| cluster.stop(id));
    let write = |cluster: &Cluster, value| {
        let producer = cluster.client(1).init_producer();
        cluster.client(1).append(&topic, 0, idempotent_batch(producer, 0, &[value]))
    };
    stop_all(&mut cluster);
    let backup = fs::read(metadata.join("journal")).unwrap();
    for value in ["a", "b"] {
        cluster.start(&[FIRST_CONTROLLER, 1]);
        write(&cluster, value);
        stop_all(&mut cluster);
    }
    fs::write(metadata.join("journal"), backup)
        .and_then(|()| fs::write(metadata.join("take-over"), ""))
        .unwrap();
    cluster.start(&[FIRST_CONTROLLER, 1]);
    assert_eq!(write(&cluster, "c"), 2);
}

#[test]
fn a_new_leader_names_no_end_until_its_high_watermark_reaches_its_epoch() {
    let mut cluster = steady(2).started();
    let topic = place(&cluster, &[1, 2], &[("min.insync.replicas", "2")]);
    cluster.stop(2);
    assert_eq!(produce(&cluster, 1, &topic, 1, batch(&["a"])), None);
    cluster.stop(1);
    cluster.start(&[1]);
    await_state(&cluster, &topic, 1, &[1]);
    let latest = || requests::list_offsets(&topic, 0, requests::LATEST);
    let errors =
        [4, 5].map(|version| cluster.client(1).call(&latest(), version).topics[0].partitions[0].error_code);
    assert_eq!(errors, [ErrorCode::LeaderNotAvailable.code(), ErrorCode::OffsetNotAvailable.code()]);
    cluster.start(&[2]);
    await_values(&cluster, 1, &topic, &["a"]);
    assert_eq!(cluster.client(1).offset(&topic, 0, requests::LATEST), 1);
}

/// Ends with a failure if any record fails, or is not read back once and in order.
fn start_load(cluster: &Cluster) -> Child {
    let flags = "--topic t --num-records 6000 --throughput 500 --record-size 100 --end-to-end";
    let mut command = Command::new(loadgen_path());
    command.args(flags.split(' ')).args(["--bootstrap-server", &cluster.bootstrap_servers()]);
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("loadgen starts");
    wait_until("the first record", || {
        (0..6).any(|partition| !cluster.node(1).segments("t", partition).is_empty())
    });
    child
}

#[test]
fn a_rolling_restart_and_a_crash_cost_a_running_client_nothing() {
    let mut cluster = Cluster::combined(3).started();
    let topic = cluster.create_topic("t", 6, 3, &[("min.insync.replicas", "2")]);
    let load = start_load(&cluster);
    for (id, is_crash) in [(1, false), (2, false), (3, false), (1, true)] {
        if is_crash {
            cluster.kill(id)
        } else {
            cluster.stop(id)
        }
        cluster.start(&[id]);
        wait_until("a whole ISR", || {
            (0..6).all(|partition| cluster.partition(&topic, partition).isr_nodes.len() == 3)
        });
    }
    succeeded(load.wait_with_output().unwrap());
    await_same_bytes(&cluster, &[1, 2, 3]);
}

#[test]
fn a_broker_lists_itself_while_all_are_fenced() {
    let mut cluster = Cluster::separate(1, 1).started();
    let fencings = |cluster: &Cluster| cluster.node(FIRST_CONTROLLER).log().matches("and is fenced").count();
    // It is fenced only for a moment after it wakes, which a slow machine can miss.
    let while_fenced = wait_for("an answer from a fenced broker", || {
        let (mut client, before) = (cluster.client(1), fencings(&cluster));
        cluster.pause(1);
        wait_until("the broker to be fenced", || fencings(&cluster) > before);
        cluster.resume(1);
        let ends_at = Instant::now() + Duration::from_secs(1);
        let answers = std::iter::repeat_with(|| client.metadata(&[]));
        answers.take_while(|_| Instant::now() < ends_at).find(|answer| answer.controller_id.0 == -1)
    });
    assert_eq!(Vec::from_iter(while_fenced.brokers.iter().map(|broker| broker.node_id.0)), [1]);
}
