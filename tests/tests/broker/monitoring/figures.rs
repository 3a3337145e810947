//! The metrics match what clients did.

use std::time::Duration;

use kafka_protocol::messages::DeleteTopicsRequest;
use millrace_tests::records::{batch, idempotent_batch};
use millrace_tests::requests::{self, FETCH_VERSION};
use millrace_tests::{Topic, topic_name};

use super::with_http;

#[test]
fn bytes_records_requests_and_errors_are_those_of_the_clients() {
    let broker = with_http().start();
    let (mut one, mut other) = (broker.client(), broker.client());
    let (a, b) = (one.create_topic("a", 2, &[]), one.create_topic("b", 1, &[]));
    let (small, large) = (batch(&["1", "2", "3"]), batch(&["x".repeat(100_000)]));
    let repeated = idempotent_batch(one.init_producer(), 0, &["4", "5"]);
    one.append(&a, 0, small.clone());
    other.append(&a, 1, large.clone());
    assert_eq!([(); 2].map(|()| one.append(&b, 0, repeated.clone())), [0, 0]);
    one.produce(&Topic::unknown(), 0, small.clone());
    for (partition, offset) in [(0, 0), (1, 0), (1, 0), (1, 99)] {
        other.fetch(&a, partition, offset);
    }
    let (a_bytes, out_bytes) = (small.len() + large.len(), small.len() + 2 * large.len());
    let folder = format!("millrace_log_dir_size_bytes{{path={:?}}}", broker.data_dir());
    let metrics = broker.await_metrics(&[
        ("millrace_in_bytes_total", a_bytes + repeated.len()),
        ("millrace_in_records_total", 6),
        ("millrace_out_bytes_total", out_bytes),
        ("millrace_out_records_total", 5),
        (r#"millrace_topic_in_bytes_total{topic="a"}"#, a_bytes),
        (r#"millrace_topic_in_records_total{topic="b"}"#, 2),
        (r#"millrace_topic_out_bytes_total{topic="a"}"#, out_bytes),
        (r#"millrace_topic_out_records_total{topic="b"}"#, 0),
        (r#"millrace_topic_size_bytes{topic="a"}"#, a_bytes),
        (&folder, a_bytes + repeated.len()),
        (r#"millrace_requests_total{api="Produce"}"#, 5),
        (r#"millrace_requests_total{api="CreateTopics"}"#, 2),
        (r#"millrace_request_duration_seconds_bucket{api="Fetch",le="+Inf"}"#, 4),
        (r#"millrace_request_errors_total{api="Produce",error="UnknownTopicOrPartition"}"#, 1),
        (r#"millrace_request_errors_total{api="Fetch",error="OffsetOutOfRange"}"#, 1),
        (r#"millrace_shard_connections{shard="0"}"#, 1),
        (r#"millrace_shard_connections{shard="1"}"#, 1),
        ("millrace_cluster_partitions", 3),
        ("millrace_quorum_is_active_controller", 1),
    ]);
    assert_eq!(metrics.all("millrace_shard_leaders"), [2.0, 1.0]);
    assert!(metrics.value(r#"millrace_request_duration_seconds_sum{api="Produce"}"#) > 0.0);
    let busy = metrics.all("millrace_shard_busy_seconds_total");
    assert!(
        busy.iter().all(|&it| it > 0.0)
            && busy.iter().sum::<f64>() < metrics.value("process_cpu_seconds_total")
    );
    let volume = rustix::fs::statvfs(broker.data_dir()).unwrap();
    assert_eq!(metrics.all("millrace_log_dir_capacity_bytes"), [(volume.f_blocks * volume.f_frsize) as f64]);
}

#[test]
fn a_request_that_waits_is_timed_with_its_wait() {
    let broker = with_http().start();
    let mut client = broker.client();
    let (topic, wait) = (client.create_topic("t", 1, &[]), Duration::from_millis(120));
    let request =
        requests::fetch(&topic, [(0, 0)]).with_min_bytes(1).with_max_wait_ms(wait.as_millis() as i32);
    client.call(&request, FETCH_VERSION);
    let metrics = broker.await_metrics(&[(r#"millrace_request_duration_seconds_count{api="Fetch"}"#, 1)]);
    assert_eq!(metrics.value(r#"millrace_request_duration_seconds_bucket{api="Fetch",le="0.1"}"#), 0.0);
    assert!(metrics.value(r#"millrace_request_duration_seconds_sum{api="Fetch"}"#) >= wait.as_secs_f64());
}

#[test]
fn only_the_busiest_topics_have_series_and_a_deleted_one_loses_its_own() {
    let broker = with_http().set("http.metrics.max.topics", 1).start();
    let mut client = broker.client();
    for (name, records) in [("busy", 9), ("quiet", 1)] {
        let topic = client.create_topic(name, 1, &[]);
        client.append(&topic, 0, batch(&vec!["x"; records]));
    }
    let (busy, quiet) = (
        r#"millrace_topic_in_records_total{topic="busy"}"#,
        r#"millrace_topic_in_records_total{topic="quiet"}"#,
    );
    assert_eq!(broker.await_metrics(&[(busy, 9), ("millrace_topics_left_out", 1)]).find(quiet), None);
    let delete =
        DeleteTopicsRequest::default().with_topic_names(vec![topic_name("busy")]).with_timeout_ms(60_000);
    assert_eq!(client.call(&delete, 5).responses[0].error_code, 0);
    let metrics = broker.await_metrics(&[(quiet, 1), ("millrace_topics_left_out", 0)]);
    assert!(!metrics.0.contains("\"busy\""));
    assert_eq!(metrics.value("millrace_in_records_total"), 10.0);
}

#[test]
fn connections_that_carry_records_do_not_gather_on_one_shard() {
    let broker = with_http().start();
    let await_connections = |on_first, on_second| {
        broker.await_metrics(&[
            (r#"millrace_shard_connections{shard="0"}"#, on_first),
            (r#"millrace_shard_connections{shard="1"}"#, on_second),
        ])
    };
    let topic = broker.client().create_topic("a", 1, &[]);
    await_connections(0, 0);
    for produces in [true, false] {
        // As clients do, each asks for metadata on one connection and moves records on another.
        let open_pair = || {
            let (mut idle, mut busy) = (broker.client(), broker.client());
            idle.ping();
            if produces {
                busy.append(&topic, 0, batch(&["1"]));
            } else {
                busy.fetch(&topic, 0, 0);
            }
            [idle, busy]
        };
        let pairs = [open_pair(), open_pair()];
        await_connections(3, 1);
        drop(pairs);
        await_connections(0, 0);
    }
}

#[test]
fn connections_show_in_the_descriptors_and_in_the_faults() {
    let broker = with_http().ulimit("-n 4096").set("max.connections", 40).start();
    let mut garbled = broker.client();
    std::io::Write::write_all(garbled.stream(), b"GET / HTTP/1.1\r\n\r\n").unwrap();
    garbled.expect_closed();
    let idle = broker.await_metrics(&[
        ("millrace_connections_dropped_total", 1),
        (r#"millrace_shard_connections{shard="0"}"#, 0),
        ("millrace_connections_limit", 40),
        ("process_max_fds", 4096),
    ]);
    let mut clients: Vec<_> = (0..40).map(|_| broker.client()).collect();
    clients.iter_mut().for_each(|client| client.ping());
    broker.client().expect_closed();
    let full = broker.await_metrics(&[("millrace_connections_refused_total", 1)]);
    // The scrapes' own sockets come and go.
    assert!((35.0..=45.0).contains(&(full.value("process_open_fds") - idle.value("process_open_fds"))));
    let resident_bytes = full.value("process_resident_memory_bytes");
    assert!((1e6..=2.0 * broker.peak_resident_bytes() as f64).contains(&resident_bytes));
}
