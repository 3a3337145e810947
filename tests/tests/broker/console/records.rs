//! Producing and reading.

use millrace_tests::api::column;
use millrace_tests::records::{batch, batch_of, keyed, record, timed};
use millrace_tests::transactions::{Flow, Transactor};
use millrace_tests::{requests, wait_until};
use serde_json::{Value, json};

use super::with_http;

#[test]
fn a_body_reaches_a_kafka_client_byte_for_byte_in_a_topic_that_is_made_for_it() {
    let broker = with_http().start();
    let value = b"\xff\0 a+b%20\r\n";
    let written = broker.api().post("topics/new/records?key=gr%C3%BC%C3%9F&header=trace:a:b", value);
    assert_eq!((&written["partition"], &written["offset"]), (&json!(0), &json!(0)));
    let mut client = broker.client();
    let id = client.metadata(&["new"]).topics[0].topic_id;
    let stored = client.read_all(&requests::Topic { name: "new".into(), id }, 0).remove(0);
    assert_eq!((stored.key.unwrap(), stored.value.unwrap()), ("grüß".into(), value[..].into()));
    let (name, content) = stored.headers.first().unwrap();
    assert_eq!((name.as_str(), content.as_deref()), ("trace", Some(&b"a:b"[..])));
    assert_eq!(written["timestamp"], stored.timestamp);
}

#[test]
fn text_json_and_binary_are_told_apart_and_a_read_can_be_sent_back() {
    let broker = with_http().start();
    let (api, mut client) = (broker.api(), broker.client());
    let from = client.create_topic("from", 1, &[]);
    let exact = r#"{"id": 18446744073709551617, "price": 1.10}"#;
    let mut tombstone = keyed("gone", "");
    tombstone.value = None;
    client.append(
        &from,
        0,
        batch_of([record("<b>é</b>"), record(exact), record(b"\0\xff"), record(""), tombstone]),
    );
    let plain = &api.get("topics/from/records")["records"];
    assert_eq!(column(plain, "value"), json!(["<b>é</b>", exact, "AP8=", "", null]));
    assert_eq!(column(plain, "value_encoding"), json!(["text", "text", "base64", "text", null]));
    assert!(api.ask("topics/from/records?encoding=json").body.contains(&format!(r#""value":{exact}"#)));

    for encoding in ["text", "json", "base64"] {
        let copy = client.create_topic(encoding, 1, &[]);
        let read = api.ask(&format!("topics/from/records?encoding={encoding}")).body;
        let written = api.post(&format!("topics/{encoding}/batch"), format!("\u{feff}{read}\r\n"));
        assert_eq!(column(&written["records"], "offset"), json!([0, 1, 2, 3, 4]));
        let mut contents = |topic| -> Vec<_> {
            client.read_all(topic, 0).into_iter().map(|it| (it.timestamp, it.key, it.value)).collect()
        };
        assert_eq!(contents(&copy), contents(&from));
    }
}

#[test]
fn a_read_starts_at_an_offset_or_a_time() {
    let broker = with_http().start();
    let (api, mut client) = (broker.api(), broker.client());
    let topic = client.create_topic("t", 1, &[("retention.ms", "-1"), ("compression.type", "zstd")]);
    client.append(&topic, 0, batch_of([1000, 2000, 3000].map(timed)));
    client.append(&topic, 0, batch_of([4000, 5000].map(timed)));
    client.call(&requests::delete_records(&topic, 0, 1), 2);
    for (query, offsets) in [
        ("", json!([1, 2, 3, 4])),
        ("offset=0&limit=1", json!([1])),
        ("offset=2&limit=2", json!([2, 3])),
        ("offset=-2", json!([3, 4])),
        ("offset=-9223372036854775808", json!([1, 2, 3, 4])),
        ("offset=9223372036854775807", json!([])),
        ("offset=latest", json!([])),
        ("time=2001", json!([2, 3, 4])),
        ("time=1970-01-01T01:00:04+01:00", json!([3, 4])),
        ("time=5001", json!([])),
        ("cursor=0:2&until=0:4", json!([2, 3])),
        ("max_bytes=1", json!([1])),
    ] {
        assert_eq!(
            column(&api.get(&format!("topics/t/records?{query}"))["records"], "offset"),
            offsets,
            "{query}"
        );
    }
}

#[test]
fn a_cursor_gives_every_record_once_and_in_the_order_of_time() {
    let broker = with_http().start();
    let api = broker.api();
    broker.client().create_topic("t", 7, &[("retention.ms", "-1")]);
    let records: Vec<_> =
        (0..300).map(|n| json!({"key": format!("k{}", n % 23), "value": n, "timestamp": n})).collect();
    api.post("topics/t/batch", json!({ "records": records }).to_string());
    let (mut query, mut times) = ("offset=earliest".to_owned(), Vec::new());
    loop {
        let page = api.get(&format!("topics/t/records?limit=17&{query}"));
        times.extend(page["records"].as_array().unwrap().iter().map(|it| it["timestamp"].as_i64().unwrap()));
        if page["caught_up"] == true {
            break;
        }
        query = format!("cursor={}", page["cursor"].as_str().unwrap());
    }
    assert_eq!(times, Vec::from_iter(0..300));
}

#[test]
fn partitions_with_large_batches_are_merged_by_time_too() {
    let broker = with_http().start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 12, &[("retention.ms", "-1")]);
    for partition in 0..12 {
        let records = [timed(partition.into()), record("x".repeat(600_000))];
        client.append(&topic, partition, batch_of(records));
    }
    let read = broker.api().get("topics/t/records?limit=12");
    assert_eq!(column(&read["records"], "timestamp"), json!(Vec::from_iter(0..12)));
}

#[test]
fn a_read_at_the_end_waits_for_the_next_record() {
    let broker = with_http().start();
    let (api, mut client) = (broker.api(), broker.client());
    let topic = client.create_topic("t", 2, &[]);
    assert_eq!(api.get("topics/t/records?wait_ms=20")["records"], json!([]));
    let waiting = std::thread::spawn(move || api.get("topics/t/records?offset=latest&wait_ms=30000"));
    wait_until("the read to end", || {
        client.append(&topic, 1, batch(&["late"]));
        waiting.is_finished()
    });
    assert_eq!(waiting.join().unwrap()["records"][0]["value"], "late");
}

#[test]
fn read_committed_leaves_out_aborted_and_open_transactions() {
    let broker = with_http().start();
    let topic = broker.client().create_topic("t", 1, &[]);
    let mut transactor = Transactor::start(broker.address(), "id", Flow::Newer);
    for (value, commits) in [("aborted", false), ("committed", true)] {
        transactor.send(&topic, 0, value).unwrap();
        transactor.end(commits).unwrap();
    }
    transactor.send(&topic, 0, "open").unwrap();
    let values = |query: &str| -> Value {
        column(&broker.api().get(&format!("topics/t/records{query}"))["records"], "value")
    };
    assert_eq!(values(""), json!(["aborted", "committed", "open"]));
    assert_eq!(values("?isolation=read_committed"), json!(["committed"]));
}

#[test]
fn a_batch_that_fails_in_one_partition_tells_what_was_written() {
    let broker = with_http().start();
    broker.client().create_topic("t", 2, &[("max.message.bytes", "1000")]);
    let records = json!([{"partition": 0, "value": "x".repeat(2000)}, {"partition": 1, "value": "fits"}]);
    let reply = broker.api().send("POST", "topics/t/batch", json!({ "records": records }).to_string());
    reply.assert_refused(413, "MESSAGE_TOO_LARGE");
    assert_eq!(column(&reply.json()["records"], "offset"), json!([null, 0]));
}

#[test]
fn quotas_hold_for_http() {
    let broker = with_http().start();
    let (api, mut client) = (broker.api(), broker.client());
    client.create_topic("t", 1, &[]);
    for (quota, method) in [("producer_byte_rate", "POST"), ("consumer_byte_rate", "GET")] {
        client.set_quota(("client-id", Some("millrace-http")), quota, Some(10.0));
        wait_until("a refusal", || {
            let reply = api.send(method, "topics/t/records", [b'x'; 10_000]);
            reply.status == 429 && reply.head.contains("retry-after: ")
        });
    }
}
