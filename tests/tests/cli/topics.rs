use millrace_tests::{Broker, wait_until};
use serde_json::json;

use crate::terminal::{Terminal, column};

#[test]
fn a_new_topic_has_a_folder_and_is_listed_and_described() {
    let terminal = Terminal::new();
    let created = terminal.ok("topics --create --topic cities --config retention.ms=5000000");
    assert_eq!(created, "Created topic cities.\n");
    assert!(terminal.broker.data_dir().join("cities-0").is_dir());
    assert_eq!(terminal.ok("topics --list"), "cities\n");
    assert_eq!(terminal.json("topics --list"), json!(["cities"]));

    let topic = &terminal.json("topics --describe")[0];
    assert_eq!(topic["configs"]["retention.ms"], "5000000");
    let id = topic["topic_id"].as_str().unwrap();
    let described = terminal.ok("topics --describe --topic cities");
    let (heading, partitions) = described.split_once('\n').unwrap();
    let start = format!("Topic: cities\tTopicId: {id}\tPartitionCount: 1\tReplicationFactor: 1\tConfigs: ");
    assert!(heading.starts_with(&start) && heading.contains("retention.ms=5000000"), "{heading}");
    assert_eq!(
        partitions,
        "\tTopic: cities\tPartition: 0\tLeader: 1\tReplicas: 1\tIsr: 1\tElr: \tLastKnownElr: \n"
    );
    assert_eq!(terminal.ok(&format!("topics --describe --topic-id {id}")), described);
}

#[test]
fn a_description_is_whole_however_small_its_pages() {
    let terminal = Terminal::new();
    terminal.create("a", 3);
    terminal.create("b", 2);
    let paged = terminal.ok("topics --describe --partition-size-limit-per-response 2");
    assert_eq!(paged, terminal.ok("topics --describe"));
    assert_eq!(paged.matches("Elr: \tLastKnownElr: \n").count(), 5);
}

#[test]
fn reports_pick_partitions_by_their_in_sync_replicas() {
    let terminal = Terminal::new();
    terminal.create("plain", 1);
    terminal.ok("topics --create --topic strict --replica-assignment 1,1 --config min.insync.replicas=2");
    let report = |flag: &str| column(&terminal.json(&format!("topics --describe {flag}")), "topic");
    assert_eq!(report("--under-min-isr-partitions"), json!(["strict"]));
    assert_eq!(report("--at-min-isr-partitions"), json!(["plain"]));
    assert_eq!(report("--under-replicated-partitions"), json!([]));
    assert_eq!(report("--unavailable-partitions"), json!([]));
    let lines = terminal.ok("topics --describe --under-min-isr-partitions");
    assert!(lines.lines().count() == 2 && lines.starts_with("\tTopic: strict\tPartition: 0"), "{lines}");
    let overridden = terminal.ok("topics --describe --topics-with-overrides --topic strict");
    assert!(overridden.contains("min.insync.replicas=2") && !overridden.contains("Leader"), "{overridden}");
}

#[test]
fn topics_grow_and_are_deleted_by_name_or_pattern() {
    let terminal = Terminal::new();
    for topic in ["a.b", "a-b", "log1", "log2"] {
        terminal.create(topic, 1);
    }
    assert_eq!(
        terminal.json("topics --alter --topic log.* --partitions 3"),
        json!({ "altered": ["log1", "log2"] })
    );
    assert_eq!(
        column(&terminal.json("topics --describe --topic log1,a-b"), "partition_count"),
        json!([1, 3])
    );
    assert_eq!(terminal.ok("topics --delete --topic a.b"), "");
    assert_eq!(terminal.json("topics --delete --topic log[0-9]"), json!({ "deleted": ["log1", "log2"] }));
    assert_eq!(terminal.ok("topics --list"), "a-b\n");
}

#[test]
fn refusals_name_their_cause_and_change_nothing() {
    let terminal = Terminal::new();
    terminal.create("t", 2);
    for (flags, status, message) in [
        ("--create --topic t", 1, "Topic 't' already exists"),
        ("--create --topic u --replication-factor 3", 1, "INVALID_REPLICATION_FACTOR"),
        ("--create --topic u --config retention.ms=soon", 1, "retention.ms"),
        ("--create --topic u --config retention.ms", 1, "KEY=VALUE"),
        ("--create --topic u --replica-assignment 1:x", 1, "not a replica assignment"),
        ("--create --topic u/v", 1, "INVALID_TOPIC"),
        ("--create --topic u --partitions 0", 2, "--partitions"),
        ("--alter --topic t --partitions 1", 1, "INVALID_PARTITIONS"),
        ("--alter --topic t --config a=b", 1, "millrace configs --alter"),
        ("--describe --topic u", 1, "Topic 'u' does not exist"),
        ("--delete --topic u", 1, "Topic 'u' does not exist"),
        ("--delete --topic (", 1, "regular expression"),
        ("--delete", 2, "--topic"),
        ("--list --delete --topic t", 2, "cannot be used with"),
    ] {
        terminal.run(&format!("topics {flags}")).fails(status, message);
    }
    assert_eq!(terminal.ok("topics --delete --topic u --if-exists"), "");
    let again = terminal.json("topics --create --topic t --if-not-exists");
    assert_eq!(again, json!({ "topic": "t", "created": false }));
    assert_eq!(column(&terminal.json("topics --describe"), "partition_count"), json!([2]));
}

#[test]
fn the_brokers_retention_settings_delete_whole_segments_from_the_old_end() {
    let retention_ms = |terminal: &Terminal| {
        terminal.create("t", 1);
        let configs = terminal.json("configs --describe --all --topic t")[0]["configs"].take();
        configs.as_array().unwrap().iter().find(|entry| entry["name"] == "retention.ms").unwrap()["value"]
            .clone()
    };
    assert_eq!(retention_ms(&Terminal::new()), "604800000");
    assert_eq!(retention_ms(&Terminal::with(Broker::setup().set("log.retention.hours", 2))), "7200000");
    assert_eq!(retention_ms(&Terminal::with(Broker::setup().set("log.retention.minutes", 2))), "120000");

    for (key, value, first_kept) in [("log.retention.bytes", 1_000_000, 3), ("log.retention.ms", 1, 5)] {
        let setup = Broker::setup()
            .set(key, value)
            .set("log.segment.bytes", 1 << 20)
            .set("log.retention.check.interval.ms", 20);
        let terminal = Terminal::with(setup);
        // Each line fills a segment.
        terminal.pipe(("x".repeat(600_000) + "\n").repeat(5), "produce --topic t --sync").ok();
        wait_until(key, || terminal.ok("offsets --time earliest") == format!("t:0:{first_kept}\n"));
        wait_until("the old segments to go", || {
            terminal.broker.segments("t", 0)[0].ends_with(format!("{first_kept:020}.log"))
        });
    }
}
