use std::fs;

use millrace_tests::records::{Record, batch_of, keyed, timed};
use millrace_tests::wait_until;
use serde_json::{Value, json};

use crate::terminal::{Terminal, parse_lines};

const SEGMENT: &str = "data/t-0/00000000000000000000.log";

/// With the bytes of the first batch.
fn two_batches() -> (Terminal, Vec<u8>) {
    let terminal = Terminal::new();
    let topic = terminal.broker.client().create_topic("t", 1, &[("retention.ms", "-1")]);
    let first = batch_of([Record { timestamp: 77, ..keyed("key", "value") }]);
    terminal.broker.client().append(&topic, 0, first.clone());
    terminal.broker.client().append(&topic, 0, batch_of([77, 78].map(timed)));
    (terminal, first.into())
}

#[test]
fn batches_and_records_are_printed_as_kafkas_tool_prints_them() {
    let (terminal, first) = two_batches();
    let (size, crc) = (first.len(), u32::from_be_bytes(first[17..21].try_into().unwrap()));
    assert_eq!(
        terminal.ok(&format!("dump-log --files {SEGMENT} --print-data-log --max-bytes {}", size + 9)),
        format!(
            "Dumping {SEGMENT}\nLog starting offset: 0\n\
             baseOffset: 0 lastOffset: 0 count: 1 baseSequence: -1 lastSequence: -1 producerId: -1 \
             producerEpoch: -1 partitionLeaderEpoch: 0 isTransactional: false isControl: false \
             deleteHorizonMs: OptionalLong.empty position: 0 CreateTime: 77 size: {size} magic: 2 \
             compresscodec: none crc: {crc} isvalid: true\n\
             | offset: 0 CreateTime: 77 keySize: 3 valueSize: 5 sequence: -1 headerKeys: [] key: key payload: value\n"
        )
    );
    let batches =
        terminal.json_lines(&format!("dump-log --files {SEGMENT} --print-data-log --skip-record-metadata"));
    assert_eq!((&batches[1]["position"], &batches[1]["last_offset"]), (&json!(size), &json!(2)));
    assert_eq!(
        batches[1]["records"],
        json!([{ "key": null, "value": "77" }, { "key": null, "value": "78" }])
    );
}

#[test]
fn damage_is_located_and_the_rest_is_still_printed() {
    let (terminal, first) = two_batches();
    let whole = fs::read(terminal.broker.home().join(SEGMENT)).unwrap();
    let mut flipped = whole.clone();
    flipped[first.len() - 2] ^= 1;
    terminal.save("flipped.log", flipped);
    terminal.save("torn.log", &whole[..first.len() + 65]);
    let ended = terminal.run("dump-log --json --files flipped.log,absent.log,torn.log,data");
    for message in
        ["position 0 is damaged", "\"absent.log\": cannot open it", "the 65 bytes from", "a folder"]
    {
        ended.fails(1, message);
    }
    let valid: Value = parse_lines(&ended.text()).iter().map(|batch| batch["valid"].clone()).collect();
    assert_eq!(valid, json!([false, true, true]));
}

#[test]
fn kafkas_indexes_are_checked_against_their_segment() {
    let (terminal, first) = two_batches();
    let segment = fs::read(terminal.broker.home().join(SEGMENT)).unwrap();
    terminal.save("0.log", segment);
    let index = |position: usize| [2, position as u32, 0, 0].map(u32::to_be_bytes).concat();
    terminal.save("0.index", index(first.len()));
    assert_eq!(
        terminal.ok("dump-log --files 0.index"),
        format!("Dumping 0.index\noffset: 2 position: {}\n", first.len())
    );
    terminal.save("0.index", index(5));
    terminal.run("dump-log --files 0.index --verify-index-only").fails(1, "gives offset 2 the position 5");
}

#[test]
fn the_records_of_groups_are_decoded() {
    let terminal = Terminal::new();
    terminal.pipe("a\n", "produce --topic t").ok();
    terminal.ok("consume --topic t --group g --from-beginning --max-messages 1");
    let formatted = terminal.start(
        "consume --topic __consumer_offsets --partition 0 --from-beginning \
         --formatter org.apache.kafka.tools.consumer.OffsetsMessageFormatter",
    );
    wait_until("the commit", || !formatted.lines().is_empty());
    let commit = &parse_lines(&formatted.lines()[0])[0];
    assert_eq!(commit["key"], json!({ "type": 1, "data": { "group": "g", "topic": "t", "partition": 0 } }));
    assert_eq!(commit["value"]["data"]["offset"], 1);

    terminal.ok("groups --delete --group g");
    let dumped =
        terminal.ok(&format!("dump-log --offsets-decoder --files data/__consumer_offsets-0/{:020}.log", 0));
    let key = r#"key: {"type":"1","data":{"group":"g","topic":"t","partition":0}} payload: "#;
    for expected in [
        &format!(r#"{key}{{"version":"4","data":{{"offset":1,"#),
        &format!("{key}<DELETE>"),
        r#""subscription":{"topics":["t"],"#,
        r#""assignment":{"assignedPartitions":[{"topic":"t","partitions":[0]}],"#,
    ] {
        assert!(dumped.contains(expected), "{expected} in {dumped}");
    }
}

#[test]
fn aborted_transactions_are_listed() {
    let terminal = Terminal::new();
    let index = include_bytes!("../../fixtures/log-transactions/t-0/00000000000000000000.txnindex");
    terminal.save("0.txnindex", index);
    assert_eq!(
        terminal.ok("dump-log --files 0.txnindex"),
        "Dumping 0.txnindex\nversion: 0 producerId: 1 firstOffset: 0 lastOffset: 2 lastStableOffset: 1\n"
    );
    assert_eq!(terminal.json_lines("dump-log --files 0.txnindex")[0]["last_offset"], 2);
    terminal.save("0.txnindex", &index[..33]);
    terminal.run("dump-log --files 0.txnindex").fails(1, "not a multiple of 34 bytes");
}
