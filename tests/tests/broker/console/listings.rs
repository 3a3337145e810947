//! The cluster, its load, topics and groups.

use millrace_tests::api::column;
use millrace_tests::groups::{Seat, join, subscribe};
use millrace_tests::records::{batch, batch_of, timed};
use millrace_tests::{now_ms, wait_for, wait_until};
use serde_json::json;

use super::with_http;

#[test]
fn topics_are_searched_paged_and_described() {
    let broker = with_http().start();
    let (api, mut client) = (broker.api(), broker.client());
    let [topic, ..] =
        ["a-log", "b-LOG", "c", "d-log"].map(|it| client.create_topic(it, 2, &[("retention.ms", "-1")]));
    let records = batch(&["x", "y"]);
    client.append(&topic, 1, records.clone());
    let first = api.get("topics?search=log&limit=2");
    assert_eq!(column(&first["topics"], "name"), json!(["a-log", "b-LOG"]));
    assert_eq!((&first["total"], &first["next"]), (&json!(3), &json!("b-LOG")));
    let second = api.get("topics?search=log&limit=2&after=b-LOG");
    assert_eq!((column(&second["topics"], "name"), &second["next"]), (json!(["d-log"]), &json!(null)));

    let detail = api.get("topics/a-log");
    assert_eq!((&detail["records"], &detail["size_bytes"]), (&json!(2), &json!(records.len())));
    assert_eq!(detail["configs"], json!({"retention.ms": "-1"}));
    assert_eq!(column(&detail["partitions"], "end_offset"), json!([0, 2]));
    let cluster = api.get("cluster");
    assert_eq!(cluster["partition_count"], 8);
    assert_eq!(cluster["brokers"][0]["listeners"][0]["port"], broker.port());
}

#[test]
fn the_load_shows_the_topic_that_is_written() {
    let broker = with_http().start();
    let api = broker.api();
    let load = wait_for("traffic", || {
        api.post("topics/busy/records", "value");
        Some(api.get("load")).filter(|load| load["records_in_per_second"].as_f64() > Some(0.0))
    });
    assert_eq!(column(&load["topics"], "name"), json!(["busy"]));
    assert_eq!(column(&load["cores"], "shard"), json!([0, 1]));
    assert_eq!(column(&load["folders"], "state"), json!(["online"]));
}

#[test]
fn groups_of_both_protocols_show_members_and_lag() {
    let broker = with_http().start();
    let (api, mut client) = (broker.api(), broker.client());
    assert_eq!(api.get("groups")["groups"], json!([]));
    let topic = client.create_topic("t", 1, &[]);
    for hours in [3, 2, 1] {
        client.append(&topic, 0, batch_of([timed(now_ms() - hours * 3_600_000)]));
    }
    client.await_coordinators();
    assert_eq!(client.commit(&Seat::outside("a/b ?").commit("t", 0, 1)), 0);
    // A group's leader may hand out any bytes. These claim two billion topics.
    client.found_group(join("classic", "consumer", ""), b"\0\0\x7f\xff\xff\xff");
    assert_eq!(client.call(&subscribe("modern", "member", &["t"]), 1).error_code, 0);

    let groups = &api.get("groups")["groups"];
    assert_eq!(column(groups, "id"), json!(["a/b ?", "classic", "modern"]));
    assert_eq!(column(groups, "member_count"), json!([0, 1, 1]));
    assert_eq!(column(groups, "lag"), json!([2, null, null]));
    for path in ["groups/a%2Fb%20%3F", "group?id=a%2Fb+%3F"] {
        let offset = &api.get(path)["offsets"][0];
        assert_eq!((&offset["committed_offset"], &offset["end_offset"]), (&json!(1), &json!(3)));
        assert!((7200.0..10_000.0).contains(&offset["lag_seconds"].as_f64().unwrap()), "{offset}");
    }
    assert_eq!(api.get("groups/classic")["members"][0]["assignment"], json!([]));
    wait_until("the assignment", || {
        api.get("groups/modern")["members"][0]["assignment"] == json!([{"topic": "t", "partitions": [0]}])
    });
}
