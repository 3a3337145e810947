//! The log's formats and levels.

use std::io::Write;

use millrace_tests::Broker;
use serde_json::Value;

/// A name with a line of the log in it, and a terminal's command.
const FOLDER: &str = "a\"\n2026-01-01T00:00:00Z ERROR forged\x1b[2J";

/// Makes it warn of a connection and of a stray folder.
fn noisy(format: &str, level: &str) -> String {
    let setup = Broker::setup().set("logging.format", format).set("logging.level", level);
    let folder = setup.home().join(FOLDER);
    let mut broker = setup.set("log.dirs", folder.display()).start();
    broker.stop();
    std::fs::create_dir(folder.join("stray-0")).unwrap();
    broker.restart();
    let mut client = broker.client();
    client.stream().write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    client.expect_closed();
    broker.stop();
    broker.log()
}

#[test]
fn each_line_of_a_json_log_is_one_event() {
    let log = noisy("JSON", "info");
    let events: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    for event in &events {
        assert_eq!(Vec::from_iter(event.as_object().unwrap().keys()), ["timestamp", "level", "message"]);
    }
    let level_of = |words| {
        &events.iter().find(|it| it["message"].as_str().unwrap().contains(words)).expect(words)["level"]
    };
    assert_eq!(
        [level_of("listening on"), level_of("it speaks HTTP"), level_of("forged")],
        ["INFO", "WARN", "WARN"]
    );
    assert!(!log.contains('\x1b'));
}

#[test]
fn a_level_hides_all_below_it_but_the_addresses() {
    let log = noisy("text", "warn");
    assert!(log.contains("it speaks HTTP") && log.contains("forged") && !log.contains("stopped"), "{log}");
    assert!(!log.contains('\x1b') && !log.contains("\n2026-01-01T00:00:00Z"), "{log}");
    let log = noisy("text", "error");
    assert!(log.lines().count() == 1 && log.contains("listening on"), "{log}");
}

#[test]
fn a_failed_start_is_reported_in_json_too() {
    let log = Broker::setup().set("logging.format", "json").set("shard.cpus", 1023).refusal().log;
    let event: Value = serde_json::from_str(&log).expect(&log);
    assert!(event["level"] == "ERROR" && event["message"].as_str().unwrap().contains("shard.cpus"));
}
