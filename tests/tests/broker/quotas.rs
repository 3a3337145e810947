//! Quotas. The rates are so low that a slow machine changes no outcome.

use std::time::{Duration, Instant};

use kafka_protocol::messages::{ApiVersionsRequest, MetadataRequest};
use millrace_tests::records::{batch, decode};
use millrace_tests::requests::{create_topic, fetch, produce};
use millrace_tests::{Broker, Client, ErrorCode};

const OURS: (&str, Option<&str>) = ("client-id", Some(Client::ID));
const MOMENT: Duration = Duration::from_millis(200);

fn is_about(throttle_ms: i32, seconds: i32) -> bool {
    (seconds * 800..seconds * 1100).contains(&throttle_ms)
}

#[test]
fn producers_on_any_shard_share_a_quota_and_are_not_read_while_they_owe() {
    let broker = Broker::setup().set("num.shards", 2).start();
    // Before any has produced, they go to the shards in turn.
    let (mut admin, mut first, mut second) = (broker.client(), broker.client(), broker.client());
    second.ping();
    let topic = admin.create_topic("t", 1, &[]);
    let request = produce(&topic, [(0, batch(&[[0; 100_000]]))]);
    admin.set_quota(("client-id", Some("another")), "producer_byte_rate", Some(1.0));
    assert_eq!(admin.call(&request, 9).throttle_time_ms, 0);

    admin.set_quota(("user", None), "producer_byte_rate", Some(100.0));
    for (client, version, seconds) in [(&mut first, 3, 1000), (&mut second, 12, 2000)] {
        let response = client.call(&request, version);
        assert_eq!(response.responses[0].partition_responses[0].error_code, 0);
        assert!(is_about(response.throttle_time_ms, seconds), "{}", response.throttle_time_ms);
    }
    let ignored = first.send(&request, 9);
    assert!(first.stays_silent(MOMENT));
    assert_eq!(admin.read_all(&topic, 0).len(), 3);

    admin.set_quota(("user", None), "producer_byte_rate", None);
    assert_eq!(first.receive(ignored).throttle_time_ms, 0, "a change of quotas ends the wait");
}

#[test]
fn a_producer_gets_no_more_than_its_rate() {
    let broker = Broker::setup().set("quota.window.num", 2).start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[]);
    client.set_quota(OURS, "producer_byte_rate", Some(1e6));
    let began = Instant::now();
    for _ in 0..21 {
        client.append(&topic, 0, batch(&[[0; 100_000]]));
    }
    // The first second's worth and the last batch cost no wait.
    assert!(began.elapsed() >= Duration::from_secs(1));
}

#[test]
fn a_consumer_over_its_quota_gets_nothing_even_on_a_new_connection() {
    let broker = Broker::start();
    let mut admin = broker.client();
    let topic = admin.create_topic("t", 1, &[]);
    for _ in 0..3 {
        admin.append(&topic, 0, batch(&[[0; 100_000]]));
    }
    admin.set_quota(OURS, "consumer_byte_rate", Some(100.0));
    let request = fetch(&topic, [(0, 0)]);
    let first = broker.client().call(&request, 12);
    assert_eq!(decode(&first.responses[0].partitions[0].records).len(), 1);
    assert!(is_about(first.throttle_time_ms, 1000), "{}", first.throttle_time_ms);
    let second = broker.client().call(&request, 4);
    assert_eq!(second.responses, []);
    assert!(is_about(second.throttle_time_ms, 1000), "{}", second.throttle_time_ms);

    admin.set_quota(OURS, "consumer_byte_rate", Some(1e9));
    assert_eq!(admin.read_all(&topic, 0).len(), 3);
}

#[test]
fn a_client_that_uses_too_much_time_waits_one_window_at_most() {
    let broker = Broker::start();
    broker.client().set_quota(OURS, "request_percentage", Some(1e-9));
    assert_eq!(broker.client().call(&MetadataRequest::default(), 12).throttle_time_ms, 1000);
}

#[test]
fn topic_changes_past_the_mutation_rate_are_refused_or_delayed() {
    let broker = Broker::start();
    broker.client().set_quota(OURS, "controller_mutation_rate", Some(0.002));
    let create = |request: kafka_protocol::messages::CreateTopicsRequest, version| {
        let response = broker.client().call(&request, version);
        (response.topics[0].error_code, response.throttle_time_ms)
    };
    assert_eq!(create(create_topic("trial", 9, &[]).with_validate_only(true), 7), (0, 0));
    for (name, version, expected, seconds) in
        [("a", 7, 0, 1000), ("b", 6, ErrorCode::ThrottlingQuotaExceeded.code(), 1000), ("b", 5, 0, 2000)]
    {
        let (code, throttle_ms) = create(create_topic(name, 2, &[]), version);
        assert!(code == expected && is_about(throttle_ms, seconds), "v{version}: {code}, {throttle_ms}");
    }
}

#[test]
fn an_address_that_connects_too_often_is_turned_away() {
    let broker = Broker::setup().set("quota.window.num", 2).start();
    let mut admin = broker.client();
    admin.set_quota(("ip", Some("::ffff:127.0.0.1")), "connection_creation_rate", Some(1.0));
    let mut clients: Vec<_> = (0..60).map(|_| broker.client()).collect();
    let served = clients.iter_mut().map(|it| it.try_call(&ApiVersionsRequest::default(), 0).is_ok());
    let served: Vec<_> = served.collect();
    assert!(served[0] && served.contains(&false), "{served:?}");
    broker.wait_for_log("connection_creation_rate");
    admin.ping();
}
