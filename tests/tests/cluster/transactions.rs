//! Transactions across brokers, while coordinators and leaders fail.

use std::time::Duration;

use millrace_tests::cluster::Cluster;
use millrace_tests::transactions::{FLOWS, Flow, Transactor};
use millrace_tests::{ErrorCode, wait_for};

use crate::replicas::{await_state, place, steady};

const PARTITIONS: &str = "transaction.state.log.num.partitions";

fn coordinator(producer: &Transactor) -> i32 {
    wait_for("a coordinator", || producer.coordinator()).0
}

#[test]
fn more_producers_than_connections_commit_side_by_side() {
    let cluster = steady(3).set(PARTITIONS, 1).set("num.shards", 1).started();
    let (topic, brokers) = (cluster.create_topic("t", 3, 3, &[]), cluster.bootstrap_servers());
    let run = |number: usize| {
        let mut producer = Transactor::start(&brokers, &format!("p{number}"), FLOWS[number % 2]);
        for round in 0..4 {
            (0..3).for_each(|index| producer.send(&topic, index, &format!("{number:02} {round}")).unwrap());
            producer.end(round % 2 == 1).unwrap();
        }
        producer
    };
    let producers = std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..24).map(|number| scope.spawn(move || run(number))));
        Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()))
    });
    let expected =
        Vec::from_iter((0..24).flat_map(|number| [1, 3].map(|round| format!("{number:02} {round}"))));
    for index in 0..3 {
        let mut values = producers[0].settled_values(&topic, index);
        values.sort();
        assert_eq!(values, expected);
    }
}

#[test]
fn the_next_coordinator_ends_an_open_transaction() {
    let mut cluster = Cluster::separate(1, 3).set(PARTITIONS, 1).started();
    let (topic, brokers) = (cluster.create_topic("t", 3, 3, &[]), cluster.bootstrap_servers());
    let mut producers = FLOWS.map(|flow| Transactor::start(&brokers, &format!("{flow:?}"), flow));
    let mut abandoned = Transactor::start(&brokers, "abandoned", Flow::Newer);
    for index in 0..3 {
        producers.iter_mut().for_each(|producer| producer.send(&topic, index, "kept").unwrap());
        abandoned.send(&topic, index, "abandoned").unwrap();
    }
    cluster.kill(coordinator(&abandoned));
    producers.iter_mut().for_each(|producer| producer.end(true).unwrap());
    let successor = Transactor::start(&brokers, "abandoned", Flow::Newer);
    assert_eq!(abandoned.end(true), Err(ErrorCode::ProducerFenced));
    (0..3).for_each(|index| assert_eq!(successor.settled_values(&topic, index), ["kept"; 2]));
}

#[test]
fn the_next_coordinator_writes_the_markers_that_a_stopped_leader_has_missed() {
    let mut cluster =
        Cluster::separate(1, 3).set(PARTITIONS, 1).set("transaction.state.log.min.isr", 1).started();
    let mut producer = Transactor::start(&cluster.bootstrap_servers(), "p", Flow::Newer);
    let first = coordinator(&producer);
    let leader = first % 3 + 1;
    let topic = place(&cluster, &[leader], &[]);
    producer.send(&topic, 0, "a").unwrap();
    cluster.stop(leader);
    producer.end(true).unwrap();

    let response = cluster.client(first).call(&producer.add_request(&topic, &[0]), 3);
    let code = response.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code;
    assert_eq!(code, ErrorCode::ConcurrentTransactions.code());
    cluster.kill(first);
    producer.await_state("PrepareCommit");
    cluster.start(&[leader]);
    producer.send(&topic, 0, "b").unwrap();
    producer.end(false).unwrap();
    assert_eq!(producer.settled_values(&topic, 0), ["a"]);
}

#[test]
fn markers_follow_a_partition_away_from_a_leader_that_hangs() {
    let mut cluster = Cluster::separate(1, 3)
        .set(PARTITIONS, 1)
        .set("transaction.state.log.replication.factor", 1)
        .started();
    let mut producer = Transactor::start(&cluster.bootstrap_servers(), "p", Flow::Older);
    let here = coordinator(&producer);
    let (hanging, next) = (here % 3 + 1, (here + 1) % 3 + 1);
    let topic = place(&cluster, &[hanging, next], &[]);
    producer.brokers = vec![cluster.address(here)];
    producer.send(&topic, 0, "a").unwrap();
    cluster.pause(hanging);
    producer.end(true).unwrap();
    producer.await_state("CompleteCommit");
    await_state(&cluster, &topic, next, &[next]);
    assert_eq!(producer.settled_values(&topic, 0), ["a"]);
}

#[test]
fn the_last_of_two_brokers_holds_an_overdue_transaction_quietly_until_the_other_is_back() {
    let mut cluster = Cluster::separate(1, 2).set(PARTITIONS, 1).started();
    let mut producer = Transactor::with_timeout(&cluster.bootstrap_servers(), "p", Flow::Newer, 60_000);
    let here = coordinator(&producer);
    let topic = place(&cluster, &[here], &[]);
    producer.send(&topic, 0, "committed").unwrap();
    producer.end(true).unwrap();
    // On a slow machine the transaction may time out before the other broker has gone.
    let (other, brokers) = (here % 2 + 1, cluster.address(here));
    let log = |cluster: &Cluster| cluster.node(here).log();
    let before = wait_for("a transaction that times out on the last broker", || {
        producer = Transactor::with_timeout(&brokers, "p", Flow::Newer, 1500);
        producer.send(&topic, 0, "abandoned").ok()?;
        let before = log(&cluster).len();
        cluster.stop(other);
        let is_stuck = wait_for("the timeout", || {
            let described = cluster.client(here).call(&producer.describe_request(), 0);
            let is_aborted = described.transaction_states[0].transaction_state.as_str() == "CompleteAbort";
            let is_stuck = log(&cluster)[before..].contains("are reloaded");
            (is_aborted || is_stuck).then_some(is_stuck)
        });
        // Time for several loads, were they made without a rest.
        std::thread::sleep(Duration::from_millis(600));
        cluster.start(&[other]);
        is_stuck.then_some(before)
    });
    assert_eq!(producer.settled_values(&topic, 0), ["committed"]);
    let loads = log(&cluster)[before..].matches("ids loaded from").count();
    assert!(loads <= 3, "{loads} loads are logged");
}
