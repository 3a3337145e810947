//! Our transactional producer in both flows, and the commands on what it leaves in a topic.

use std::time::Duration;

use millrace_client::{Message, Producer, ProducerConfig, Settings, TransactionConfig, now_ms};
use millrace_tests::{Broker, ErrorCode, Signal, wait_until};
use serde_json::json;

use crate::terminal::Terminal;

fn terminal() -> Terminal {
    Terminal::with(Broker::setup().set("transaction.state.log.num.partitions", 1))
}

fn producer(terminal: &Terminal, id: &str, older_flow: bool) -> Producer<()> {
    let mut settings = Settings::new();
    settings.set("bootstrap.servers", terminal.broker.address());
    let transactions = TransactionConfig { id: id.to_owned(), timeout: Duration::from_secs(600), older_flow };
    Producer::transactional(ProducerConfig::from_settings(settings).unwrap().0, transactions).unwrap()
}

fn write(producer: &mut Producer<()>, topic: &str, values: &[&str]) {
    let topic = producer.topic(topic).unwrap();
    for value in values.iter().map(|value| Some(value.as_bytes())) {
        let message = Message { topic, partition: None, timestamp: now_ms(), key: None, value, headers: &[] };
        producer.send(&message, ()).unwrap();
    }
    producer.flush().unwrap();
}

fn read_committed(terminal: &Terminal, topic: &str, count: usize) -> String {
    let flags = "--partition 0 --from-beginning --isolation-level read_committed";
    terminal.ok(&format!("consume --topic {topic} {flags} --max-messages {count}")).replace('\n', " ")
}

#[test]
fn only_the_newer_flow_has_an_epoch_for_each_transaction() {
    let terminal = terminal();
    for (topic, older_flow, epochs) in [("older", true, [0, 0, 0]), ("newer", false, [0, 1, 2])] {
        terminal.create(topic, 1);
        let mut producer = producer(&terminal, topic, older_flow);
        producer.commit().unwrap();
        for (value, commits) in [("a", true), ("b", false), ("c", true)] {
            write(&mut producer, topic, &[value]);
            if commits { producer.commit() } else { producer.abort() }.unwrap();
        }
        assert_eq!(read_committed(&terminal, topic, 2), "a c ");
        let stored = std::fs::read(&terminal.broker.segments(topic, 0)[0]).unwrap();
        let headers = millrace_wire::batch::split_batches(&stored).map(|batch| batch.unwrap().0);
        let data = headers.filter(|header| header.base_sequence >= 0);
        assert_eq!(data.map(|header| header.producer_epoch).collect::<Vec<_>>(), epochs);
    }
}

#[test]
fn a_failed_record_forbids_the_commit_and_an_abort_lets_the_producer_go_on() {
    let terminal = terminal();
    for (topic, older_flow) in [("older", true), ("newer", false)] {
        terminal.broker.client().create_topic(topic, 1, &[("max.message.bytes", "200")]);
        let mut producer = producer(&terminal, topic, older_flow);
        write(&mut producer, topic, &["a", &"x".repeat(200), "b"]);
        assert_eq!(producer.commit().unwrap_err().code(), Some(ErrorCode::MessageTooLarge));
        producer.abort().unwrap();
        // Together they are too large, so their batch is split.
        let halves = ["c", "d"].map(|letter| letter.repeat(100));
        write(&mut producer, topic, &[&halves[0], &halves[1]]);
        producer.commit().unwrap();
        assert_eq!(read_committed(&terminal, topic, 2), halves.join(" ") + " ");
    }
}

#[test]
fn the_commands_pass_over_markers_and_read_committed_stops_at_an_open_transaction() {
    let terminal = terminal();
    terminal.create("t", 1);
    let [mut first, mut second] = ["first", "second"].map(|id| producer(&terminal, id, false));
    let await_end =
        |end| wait_until("a marker", || terminal.ok("offsets --topic t") == format!("t:0:{end}\n"));
    write(&mut first, "t", &["aborted"]);
    first.abort().unwrap();
    write(&mut first, "t", &["committed"]);
    write(&mut second, "t", &["open"]);
    first.commit().unwrap();
    await_end(5);
    let all = terminal.ok("consume --topic t --from-beginning --max-messages 3");
    assert_eq!(all, "aborted\ncommitted\nopen\n");

    let member =
        "consume --topic t --group g --from-beginning --command-property isolation.level=read_committed";
    let running = terminal.start(member);
    running.wait_for_line("committed");
    assert_eq!(running.end_with(Signal::INT).text(), "committed\n");
    assert_eq!(terminal.group_column("g", "current_offset"), json!([3]));
    second.commit().unwrap();
    await_end(6);
    assert_eq!(terminal.ok(&format!("{member} --max-messages 1")), "open\n");
    // Only markers are left, and they are no records to be late for.
    assert_eq!(terminal.group_column("g", "lag_seconds"), json!([0]));
    terminal
        .pipe("x\n", "produce --topic t --command-property transactional.id=a")
        .fails(1, "no transactions");
}
