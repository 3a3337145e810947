//! Idempotent batches that arrive ahead of a refused one.

use millrace_tests::cluster::Cluster;
use millrace_tests::records::{batch, idempotent_batch};
use millrace_tests::transactions::{Flow, Transactor};
use millrace_tests::{ErrorCode, Topic, requests, wait_for, wait_until};

use crate::replicas::*;

#[test]
fn the_batches_behind_a_refused_one_are_refused_like_it() {
    let mut cluster = Cluster::separate(1, 2).set("auto.leader.rebalance.enable", false).started();
    let mut client = cluster.client(2);
    let [known, too_early, misled, short_of_replicas] = [(); 4].map(|()| client.init_producer());
    let numbered = |producer, sequence| idempotent_batch(producer, sequence, &["a"]);
    // By name, as the topic has no id at first.
    let mut send = |producer, sequence| {
        let topic = Topic { name: "t".into(), ..Topic::unknown() };
        let response = client.call(&requests::produce(&topic, [(0, numbered(producer, sequence))]), 12);
        ErrorCode::try_from_code(response.responses[0].partition_responses[0].error_code)
    };
    let mut refusals = vec![(too_early, 0, send(too_early, 0))];
    let topic = place(&cluster, &[1, 2], &[("min.insync.replicas", "2")]);
    insist(&cluster, &topic, numbered(known, 0));
    refusals.extend([(known, 1, send(known, 1)), (misled, 0, send(misled, 0))]);
    cluster.kill(1);
    await_state(&cluster, &topic, 2, &[2]);
    let too_few = Some(ErrorCode::NotEnoughReplicas);
    wait_until("a refusal", || produce(&cluster, 2, &topic, -1, batch(&["b"])) == too_few);
    refusals.push((short_of_replicas, 0, send(short_of_replicas, 0)));
    cluster.start(&[1]);
    insist(&cluster, &topic, batch(&["b"]));

    for (producer, refused, error) in refusals {
        assert!(error.is_some_and(|it| it.is_retriable()), "{error:?}");
        assert_eq!([1, 2].map(|step| send(producer, refused + step)), [error; 2]);
        assert_eq!([0, 1, 2].map(|step| send(producer, refused + step)), [None; 3]);
    }
    assert_eq!(send(known, 9), Some(ErrorCode::NotLeaderOrFollower));
    wait_until("a gap that stays to be reported", || {
        send(known, 9) == Some(ErrorCode::OutOfOrderSequenceNumber)
    });
}

#[test]
fn a_new_leader_waits_once_for_what_the_former_one_may_have_refused() {
    let mut cluster = steady(2).started();
    let topic = place(&cluster, &[1, 2], &[]);
    let [known, unknown, faulty, expired] = [(); 4].map(|()| cluster.client(2).init_producer());
    let numbered = |producer, sequence| idempotent_batch(producer, sequence, &["a"]);
    let [moved, gap] = [ErrorCode::NotLeaderOrFollower, ErrorCode::OutOfOrderSequenceNumber].map(Some);
    for producer in [known, faulty] {
        insist(&cluster, &topic, numbered(producer, 0));
    }
    assert_eq!(produce(&cluster, 1, &topic, -1, numbered(known, 9)), gap);
    cluster.stop(1);
    await_state(&cluster, &topic, 2, &[2]);
    insist(&cluster, &topic, batch(&["b"]));

    let send = |producer, sequence| produce(&cluster, 2, &topic, -1, numbered(producer, sequence));
    for (producer, refused) in [(known, 1), (unknown, 0)] {
        assert_eq!([1, 2].map(|step| send(producer, refused + step)), [moved; 2]);
        assert_eq!([0, 1, 2].map(|step| send(producer, refused + step)), [None; 3]);
    }
    assert_eq!([7, 8, 7, 8].map(|sequence| send(expired, sequence)), [moved, moved, None, None]);
    assert_eq!(send(faulty, 9), moved);
    wait_until("a gap that stays to be reported", || send(faulty, 9) == gap);
}

#[test]
fn the_batches_behind_one_that_could_not_be_verified_are_refused_like_it() {
    let mut cluster = Cluster::separate(1, 2)
        .set("transaction.state.log.num.partitions", 1)
        .set("transaction.state.log.replication.factor", 1)
        .started();
    let producer = Transactor::start(&cluster.bootstrap_servers(), "p", Flow::Newer);
    let coordinator = wait_for("a coordinator", || producer.coordinator()).0;
    let leader = coordinator % 2 + 1;
    let topic = place(&cluster, &[leader], &[]);
    let mut client = cluster.client(leader);
    client.append(&topic, 0, batch(&["a"]));
    let mut send = |sequence| {
        let request = producer.produce_request(&topic, 0, sequence, "b");
        ErrorCode::try_from_code(client.call(&request, 12).responses[0].partition_responses[0].error_code)
    };
    let unverified = Some(ErrorCode::NotEnoughReplicas);
    cluster.stop(coordinator);
    assert_eq!(send(0), unverified);
    cluster.start(&[coordinator]);
    // From here on, the leader can verify again.
    Transactor::start(&cluster.bootstrap_servers(), "other", Flow::Newer).send(&topic, 0, "c").unwrap();

    assert_eq!(send(1), unverified);
    assert_eq!([0, 1].map(send), [None; 2]);
}
