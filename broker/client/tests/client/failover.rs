//! Clients find a new leader by metadata alone: every timeout and backoff here outlasts the test.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use millrace_client::{Fetcher, FetcherConfig, Message, Producer, ProducerConfig, Start};
use millrace_wire::batch::{BatchBuilder, Compression};

use crate::mock::{Mock, Outage, TOPIC};

const ENDLESS: &str = "request.timeout.ms=3600000 socket.connection.setup.timeout.ms=3600000";
const PATIENCE: Duration = Duration::from_secs(120);
const STEP: Duration = Duration::from_millis(10);
/// Broker 0 is also the one that clients ask for metadata.
const OUTAGES: [(i32, Outage, &str); 4] = [
    (0, Outage::Frozen, ""),
    (1, Outage::Frozen, ""),
    (0, Outage::HangsUp, ""),
    (1, Outage::HangsUp, "reconnect.backoff.ms=3600000"),
];

fn repeat_until(mut step: impl FnMut() -> bool) {
    let started = Instant::now();
    while !step() {
        assert!(started.elapsed() < PATIENCE, "the client is stuck");
    }
}

/// Runs `step` until the client has been told the old leader a few times more, and then elects broker 2.
fn fail_over(mock: &Mock, mut step: impl FnMut()) {
    let asked_before = mock.state().metadata_requests;
    repeat_until(|| {
        step();
        mock.state().metadata_requests > asked_before + 5
    });
    mock.state().partitions[0].leader = 2;
}

#[test]
fn the_producer_leaves_a_dead_or_frozen_leader() {
    for (leader, outage, backoff) in OUTAGES {
        let mock = Mock::start(1);
        mock.state().partitions[0].leader = leader;
        let (config, _) =
            ProducerConfig::from_settings(mock.settings(&format!("{ENDLESS} {backoff}"))).unwrap();
        let mut producer = Producer::new(config).unwrap();
        let topic = producer.topic(TOPIC).unwrap();
        let message =
            |value| Message { topic, partition: None, timestamp: 1, key: None, value, headers: &[] };
        producer.send(&message(Some(b"before")), ()).unwrap();
        producer.flush().unwrap();

        mock.state().outages.insert(leader, outage);
        producer.send(&message(Some(b"after")), ()).unwrap();
        fail_over(&mock, || producer.poll(STEP).unwrap());
        repeat_until(|| producer.poll(STEP).is_ok() && producer.pending_records() == 0);
        assert_eq!(mock.state().partitions[0].values(), ["before", "after"], "{leader} {outage:?}");
    }
}

#[test]
fn the_fetcher_leaves_a_dead_or_frozen_leader() {
    for (leader, outage, backoff) in OUTAGES {
        let mock = Mock::start(1);
        mock.state().partitions[0].leader = leader;
        let settings = mock.settings(&format!("{ENDLESS} {backoff} fetch.max.wait.ms=1"));
        let mut fetcher = Fetcher::new(FetcherConfig::from_settings(settings).unwrap().0).unwrap();
        fetcher.assign(TOPIC, 0, Start::Offset(0));
        let mut poll = || fetcher.poll(STEP, |_| ControlFlow::Continue(())).unwrap();
        let append = || {
            let mut builder = BatchBuilder::new(Compression::None);
            builder.push(1, None, None, &[]);
            mock.state().partitions[0].push(builder.finish(None));
        };
        append();
        repeat_until(|| poll() == 1);

        mock.state().outages.insert(leader, outage);
        append();
        fail_over(&mock, || assert_eq!(poll(), 0));
        repeat_until(|| poll() == 1);
    }
}

#[test]
fn a_slow_broker_that_still_leads_keeps_its_requests() {
    let mock = Mock::start(1);
    let mut producer =
        Producer::new(ProducerConfig::from_settings(mock.settings(ENDLESS)).unwrap().0).unwrap();
    let topic = producer.topic(TOPIC).unwrap();
    mock.state().is_mute = true;
    producer
        .send(&Message { topic, partition: None, timestamp: 1, key: None, value: None, headers: &[] }, ())
        .unwrap();
    fail_over(&mock, || producer.poll(STEP).unwrap());
    assert_eq!((producer.metrics().retried_batches, producer.pending_records()), (0, 1));
}
