use std::fs::File;
use std::io::Read;

use millrace_tests::records::{batch, batch_of, keyed, timed};
use millrace_tests::{Signal, wait_until};
use serde_json::json;

use crate::terminal::{Running, Terminal};

#[test]
fn only_new_lines_are_shown_unless_all_are_asked_for() {
    let terminal = Terminal::new();
    terminal.pipe("old\n", "produce --topic cities").ok();
    for _ in 0..2 {
        let ended = terminal.run("consume --topic cities --from-beginning --max-messages 1");
        assert_eq!((&*ended.ok(), &*ended.stderr), ("old\n", "Processed a total of 1 messages\n"));
    }
    let consumer = terminal.start("consume --topic cities");
    // Nothing shows when the consumer has found the end, so lines go on until it prints one.
    wait_until("a new line", || {
        terminal.pipe("new\n", "produce --topic cities").ok();
        !consumer.lines().is_empty()
    });
    let ended = consumer.end_with(Signal::INT);
    assert!(ended.text().lines().all(|line| line == "new"));
    assert_eq!(ended.status.code(), Some(130));
}

#[test]
fn a_pattern_takes_in_topics_made_later() {
    let terminal = Terminal::new();
    terminal.pipe("one\n", "produce --topic city1").ok();
    terminal.pipe("other\n", "produce --topic velocity1").ok();
    let consumer = terminal.start(
        "consume --whitelist city.* --from-beginning --max-messages 2 --consumer-property metadata.max.age.ms=50",
    );
    consumer.wait_for_line("one");
    terminal.pipe("two\n", "produce --topic city2").ok();
    assert_eq!(consumer.wait().ok(), "one\ntwo\n");
}

#[test]
fn one_partition_is_read_from_its_beginning_or_an_offset() {
    let terminal = Terminal::new();
    let topic = terminal.broker.client().create_topic("animals", 3, &[]);
    terminal.broker.client().append(&topic, 0, batch(&["elsewhere"]));
    terminal.broker.client().append(&topic, 1, batch(&["ant", "bee", "cat"]));
    let consume = |flags: &str| terminal.run(&format!("consume --topic animals {flags}"));
    assert_eq!(consume("--partition 1 --from-beginning --max-messages 3").ok(), "ant\nbee\ncat\n");
    assert_eq!(consume("--partition 1 --offset 1 --max-messages 2").ok(), "bee\ncat\n");
    assert_eq!(consume("--partition 1 --offset latest --timeout-ms 100").ok(), "");
    consume("--offset 1").fails(1, "The partition is required when offset is specified");
    consume("--partition 1 --offset 4").fails(1, "choose one from 0 to 3");
    consume("--partition 3").fails(1, "has no partition 3");
    consume("--partition 1 --group g").fails(2, "cannot be used with");
    assert_eq!(terminal.ok("groups --list"), "");
}

#[test]
fn properties_choose_the_columns_and_json_has_them_all() {
    let terminal = Terminal::new();
    let topic = terminal.broker.client().create_topic("t", 1, &[("retention.ms", "-1")]);
    terminal.broker.client().append(&topic, 0, batch_of([timed(1234)]));
    let reader = "--property parse.key=true --property parse.headers=true --property null.marker=-";
    terminal.pipe(b"a:1,b:-\t\xff\t-\n", &format!("produce --topic t {reader}")).ok();
    let consume = |offset| format!("consume --topic t --partition 0 --offset {offset} --max-messages 1");

    let columns = ["timestamp", "partition", "offset", "headers", "key"]
        .map(|name| format!("--property print.{name}=true"));
    assert_eq!(
        terminal.ok(&format!("{} {}", consume(0), columns.join(" "))),
        "CreateTime:1234\tPartition:0\tOffset:0\tNO_HEADERS\tnull\t1234\n"
    );
    terminal.save(
        "format",
        "\u{feff}print.headers = true\r\nprint.key=true \r\n\r\nkey.separator=|\r\nnull.literal=?\r\n",
    );
    assert_eq!(
        terminal.run(&format!("{} --formatter-config format", consume(1))).stdout,
        b"a:1,b:?|\xff|?\n"
    );

    let mut record = terminal.json_lines(&consume(1)).remove(0);
    assert!(record["timestamp"].take().is_i64());
    let expected = json!({
        "topic": "t", "partition": 0, "offset": 1, "timestamp": null, "timestamp_type": "CreateTime",
        "headers": [{ "key": "a", "value": "1" }, { "key": "b", "value": null }],
        "key": { "base64": "/w==" }, "value": null,
    });
    assert_eq!(record, expected);
}

#[test]
fn a_record_that_does_not_fit_its_deserializer_stops_the_command_or_is_skipped() {
    let terminal = Terminal::new();
    let topic = terminal.broker.client().create_topic("t", 1, &[]);
    terminal.broker.client().append(
        &topic,
        0,
        batch_of([keyed("a", "short"), keyed("b", 42i64.to_be_bytes())]),
    );
    let line = "consume --topic t --group g --from-beginning --max-messages 2 \
                --value-deserializer org.apache.kafka.common.serialization.LongDeserializer";
    terminal.run(line).fails(1, "cannot print offset 0 of t-0");
    assert_eq!(terminal.ok(&format!("{line} --skip-message-on-error")), "42\n");
}

#[test]
fn a_closed_pipe_ends_the_consumer_quietly_even_on_an_idle_topic() {
    let terminal = Terminal::new();
    terminal.pipe("a\n", "produce --topic idle").ok();
    terminal.pipe("a\n".repeat(100_000), "produce --topic busy").ok();
    for topic in ["idle", "busy"] {
        let command = terminal.command(&format!("consume --topic {topic} --group {topic} --from-beginning"));
        let mut consumer = Running::start_piped(command);
        consumer.child.stdout.take().unwrap().read_exact(&mut [0; 2]).unwrap();
        let ended = consumer.wait();
        assert_eq!((ended.status.code(), &*ended.stderr), (Some(0), ""));
        let state = terminal.json(&format!("groups --describe --state --group {topic}"));
        assert_eq!(state[0]["member_count"], 0);
    }
}

#[test]
fn records_that_could_not_be_written_are_not_committed() {
    let terminal = Terminal::new();
    terminal.pipe("a\n", "produce --topic t").ok();
    let line = "consume --topic t --group g --from-beginning --max-messages 1";
    let full = File::options().write(true).open("/dev/full").unwrap();
    Running::start_with(terminal.command(line), |_| full.into()).wait().fails(1, "No space left");
    assert_eq!(terminal.ok(line), "a\n");
}
