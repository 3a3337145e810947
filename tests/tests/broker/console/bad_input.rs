//! Each refusal is JSON that names its cause.

use serde_json::json;

use super::with_http;

#[test]
fn wrong_queries_and_bodies_are_refused_and_write_nothing() {
    let broker = with_http().set("auto.create.topics.enable", false).start();
    let (api, mut client) = (broker.api(), broker.client());
    client.create_topic("t", 2, &[]);
    client.create_topic("compact", 1, &[("cleanup.policy", "compact")]);
    client.await_coordinators();
    for (path, status, words) in [
        ("nothing", 404, "NO_SUCH_ROUTE"),
        ("/console/../Cargo.toml", 404, "NO_SUCH_ROUTE"),
        ("topics/t/batch", 405, "does not take GET"),
        ("cluster?verbose=1", 400, "verbose"),
        ("topics?limit=0", 400, "from 1 to 1000"),
        ("topics/absent", 404, "does not exist"),
        ("topics/a%20b", 400, "INVALID_TOPIC"),
        ("topics/%ff", 400, "UTF-8"),
        ("groups/absent", 404, "does not exist"),
        ("group?id=", 404, "does not exist"),
        ("group", 400, "id"),
        ("topics/absent/records", 404, "does not exist"),
        ("topics/t/records?partition=2", 404, "only 0 to 1"),
        ("topics/t/records?partition=-1", 404, "only 0 to 1"),
        ("topics/t/records?offset=first", 400, "earliest or latest"),
        ("topics/t/records?offset=1&time=1", 400, "only one of"),
        ("topics/t/records?time=yesterday", 400, "milliseconds"),
        ("topics/t/records?time=-2", 400, "milliseconds"),
        ("topics/t/records?cursor=0:-1", 400, "PARTITION:OFFSET"),
        ("topics/t/records?cursor=9:0", 404, "only 0 to 1"),
        ("topics/t/records?limit=10001", 400, "from 1 to 10000"),
        ("topics/t/records?limit=many", 400, "limit"),
        ("topics/t/records?wait_ms=30001", 400, "wait_ms"),
        ("topics/t/records?encoding=hex", 400, "base64"),
    ] {
        api.ask(path).assert_refused(status, words);
    }
    let many = json!({ "records": vec![json!({}); 10_001] }).to_string();
    let extremes = json!({ "records": [{"timestamp": -1}, {"timestamp": i64::MAX}] }).to_string();
    for (path, body, status, words) in [
        ("absent/records", "v", 404, "does not exist"),
        ("__consumer_offsets/records", "v", 400, "internal topic"),
        ("compact/records", "v", 400, "key"),
        ("t/records?key=%ff", "v", 400, "UTF-8"),
        ("t/records?key=a&key=b", "v", 400, "once each"),
        ("t/records?header=bare", "v", 400, "NAME:VALUE"),
        ("t/records?partition=2", "v", 404, "only 0 to 1"),
        ("t/records", &"x".repeat(2 << 20), 413, "MESSAGE_TOO_LARGE"),
        ("t/records", &"x".repeat((2 << 20) + 1), 413, "2 MiB"),
        ("t/batch", "", 400, "not JSON"),
        ("t/batch", &"[".repeat(100_000), 400, "not JSON"),
        ("t/batch", &many, 400, "from 0 to 10000"),
        ("t/batch", &extremes, 400, "INVALID_TIMESTAMP"),
        ("t/batch", r#"{"records": [{}, {"valeu": 1}]}"#, 400, "record 1: unknown field"),
        ("t/batch", r#"{"records": [{}, {"partition": 2}]}"#, 404, "only 0 to 1"),
        ("t/batch", r#"{"records": [{"value": "!", "value_encoding": "base64"}]}"#, 400, "not base64"),
        ("t/batch", r#"{"records": [{"value": "\ud800"}]}"#, 400, "the value"),
        ("t/batch", r#"{"records": [{"timestamp": -2}]}"#, 400, "negative"),
    ] {
        api.send("POST", &format!("topics/{path}"), body).assert_refused(status, words);
    }
    assert_eq!(api.get("topics/t")["records"], 0);
}
