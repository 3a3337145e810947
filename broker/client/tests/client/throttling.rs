//! Brokers that ask for a pause after each response.

use std::ops::ControlFlow;
use std::time::Duration;

use millrace_client::{
    Cluster, Fetcher, FetcherConfig, Message, NetworkConfig, Producer, ProducerConfig, Start,
};

use crate::mock::{Mock, TOPIC};

const ROUNDS: usize = 4;

fn throttling() -> Mock {
    let mock = Mock::start(1);
    mock.state().throttle_ms = 40;
    mock
}

fn assert_was_honoured(mock: &Mock) {
    let state = mock.state();
    assert!(state.throttled_responses >= ROUNDS);
    assert_eq!(state.early_requests, 0);
}

#[test]
fn producers_and_fetchers_wait() {
    let mock = throttling();
    let config = ProducerConfig::from_settings(mock.settings("enable.idempotence=false")).unwrap().0;
    let mut producer = Producer::new(config).unwrap();
    let topic = producer.topic(TOPIC).unwrap();
    for _ in 0..ROUNDS {
        let message =
            Message { topic, partition: None, timestamp: 0, key: None, value: Some(b"v"), headers: &[] };
        producer.send(&message, ()).unwrap();
        producer.flush().unwrap();
    }
    assert!(producer.metrics().throttled >= Duration::from_millis(40) * ROUNDS as u32);

    let config = FetcherConfig::from_settings(mock.settings("max.partition.fetch.bytes=1")).unwrap().0;
    let mut fetcher = Fetcher::new(config).unwrap();
    fetcher.assign(TOPIC, 0, Start::Offset(0));
    for _ in 0..ROUNDS {
        assert_eq!(fetcher.poll(Duration::from_secs(60), |_| ControlFlow::Continue(())).unwrap(), 1);
    }
    assert_was_honoured(&mock);
}

#[test]
fn blocking_calls_wait() {
    let mock = throttling();
    let mut cluster = Cluster::open(&NetworkConfig::take_from(&mut mock.settings("")).unwrap()).unwrap();
    for _ in 0..ROUNDS {
        cluster.brokers().unwrap();
    }
    assert_was_honoured(&mock);
}
