//! Transactions on one broker.

use millrace_tests::transactions::{FLOWS, Flow, Transactor};
use millrace_tests::{Broker, ErrorCode, Setup, Topic, markers, requests, wait_until};

fn setup() -> Setup {
    Broker::setup().set("transaction.state.log.num.partitions", 2).set("num.shards", 2)
}

fn topic_for(broker: &Broker, flow: Flow) -> Topic {
    broker.client().create_topic(&format!("{flow:?}"), 2, &[])
}

#[test]
fn readers_get_committed_transactions_only() {
    let broker = setup().start();
    for flow in FLOWS {
        let (topic, mut producer) =
            (topic_for(&broker, flow), Transactor::start(broker.address(), "p", flow));
        for (value, commits) in [("a", true), ("b", false), ("c", true), ("d", false)] {
            (0..2).for_each(|partition| producer.send(&topic, partition, value).unwrap());
            producer.end(commits).unwrap();
        }
        (0..2).for_each(|partition| assert_eq!(producer.settled_values(&topic, partition), ["a", "c"]));
    }
}

#[test]
fn a_new_instance_fences_the_old_one() {
    let broker = setup().start();
    for flow in FLOWS {
        let (topic, mut old) = (topic_for(&broker, flow), Transactor::start(broker.address(), "p", flow));
        old.send(&topic, 0, "old").unwrap();
        let mut new = Transactor::start(broker.address(), "p", flow);
        new.send(&topic, 0, "new").unwrap();
        assert!(old.send(&topic, 0, "late").is_err() && old.send(&topic, 1, "late").is_err());
        assert_eq!(old.end(true), Err(ErrorCode::ProducerFenced));
        new.end(true).unwrap();
        assert_eq!(new.settled_values(&topic, 0), ["new"]);
    }
}

#[test]
fn an_open_transaction_outlasts_a_crash_and_a_stop() {
    let mut broker = setup().start();
    for flow in FLOWS {
        let (topic, mut producer) =
            (topic_for(&broker, flow), Transactor::start(broker.address(), "p", flow));
        for (value, commits, end) in
            [("a", true, Broker::kill as fn(&mut Broker)), ("b", false, Broker::stop)]
        {
            producer.send(&topic, 0, value).unwrap();
            end(&mut broker);
            broker.restart_on_same_port();
            producer.send(&topic, 1, value).unwrap();
            producer.end(commits).unwrap();
        }
        broker.kill();
        broker.restart_on_same_port();
        producer.await_state("CompleteAbort");
        (0..2).for_each(|partition| assert_eq!(producer.settled_values(&topic, partition), ["a"]));
    }
}

#[test]
fn an_abandoned_transaction_is_aborted_and_its_id_forgotten() {
    let broker = setup().set("transactional.id.expiration.ms", 500).start();
    let topic = topic_for(&broker, Flow::Newer);
    // On a slow machine the id may expire, or the transaction time out, before the batch is in.
    let mut producer = millrace_tests::wait_for("a batch", || {
        let mut producer = Transactor::with_timeout(broker.address(), "p", Flow::Newer, 300);
        producer.send(&topic, 0, "a").ok().map(|()| producer)
    });
    assert_eq!(producer.settled_values(&topic, 0), [""; 0]);
    wait_until("the id to expire", || producer.describe() == Err(ErrorCode::TransactionalIdNotFound));
    assert_eq!(producer.end(true), Err(ErrorCode::InvalidProducerIdMapping));
}

#[test]
fn a_deleted_topic_does_not_hold_up_a_commit() {
    let broker = setup().start();
    let [kept, deleted] = FLOWS.map(|flow| topic_for(&broker, flow));
    let mut producer = Transactor::start(broker.address(), "p", Flow::Newer);
    producer.send(&kept, 0, "a").and(producer.send(&deleted, 0, "a")).unwrap();
    let names = vec![millrace_tests::topic_name(&deleted.name)];
    let request = kafka_protocol::messages::DeleteTopicsRequest::default().with_topic_names(names);
    assert_eq!(broker.client().call(&request, 5).responses[0].error_code, 0);
    producer.end(true).unwrap();
    producer.await_state("CompleteCommit");
    assert_eq!(producer.settled_values(&kept, 0), ["a"]);
}

/// A response holds about 1 MiB of copied records at most, so a larger one was sent from the file.
#[test]
fn committed_records_are_sent_from_their_file() {
    let broker = setup().start();
    let topic = topic_for(&broker, Flow::Newer);
    let mut producer = Transactor::start(broker.address(), "p", Flow::Newer);
    let value = "x".repeat(900_000);
    for commits in [true, false, true, false, true, true] {
        producer.send(&topic, 0, &value).unwrap();
        producer.end(commits).unwrap();
    }
    let mut client = broker.client();
    wait_until("the last marker", || client.last_stable_offset(&topic, 0) == 12);
    let mut request = requests::fetch(&topic, [(0, 0)]).with_isolation_level(1);
    request.topics[0].partitions[0].partition_max_bytes = 16 << 20;
    let fetched = client.call(&request, requests::FETCH_VERSION).responses.remove(0).partitions.remove(0);
    assert_eq!((markers::aborted(&fetched).len(), markers::committed_values(&fetched).len()), (2, 4));
}
