use millrace_tests::records::values;
use millrace_tests::{Broker, Signal, seeded_rng, wait_until};
use serde_json::json;

use crate::terminal::{Terminal, parse_lines};

#[test]
fn piped_lines_arrive_byte_for_byte_in_any_encoding_with_either_line_end() {
    let terminal = Terminal::new();
    let mut lines: Vec<Vec<u8>> = [
        "\u{feff}Zürich 東京".as_bytes(),
        b"Z\xfcrich",
        b"\x93\x8c\x8b\x9e",
        b"",
        b"  spaces and\ttabs ",
        b"\0\x1a\x04 a lone \r inside",
    ]
    .map(Vec::from)
    .into();
    let mut random = seeded_rng();
    for _ in 0..300 {
        let bytes = (0..random.usize(..2000)).map(|_| random.u8(..));
        lines.push(bytes.filter(|byte| !b"\r\n".contains(byte)).chain(*b".").collect());
    }
    for (name, line_end) in [("lf", &b"\n"[..]), ("crlf", b"\r\n")] {
        let topic = terminal.broker.client().create_topic(name, 1, &[]);
        terminal.pipe(lines.join(line_end), &format!("produce --topic {name}")).ok();
        let stored = terminal.broker.client().read_all(&topic, 0);
        assert!(
            stored.iter().map(|record| record.value.as_deref().unwrap()).eq(lines.iter().map(Vec::as_slice))
        );
        let printed =
            terminal.run(&format!("consume --topic {name} --from-beginning --max-messages {}", lines.len()));
        assert!(printed.stdout.strip_suffix(b"\n") == Some(&lines.join(&b'\n')), "{}", printed.stderr);
    }
}

#[test]
fn utf16_comes_back_as_it_went_in_and_earns_a_warning() {
    let terminal = Terminal::new();
    let input: Vec<_> = "\u{feff}Oslo\r\n東京\r\n".encode_utf16().flat_map(u16::to_be_bytes).collect();
    assert!(terminal.pipe(&input, "produce --topic t").stderr.contains("iconv"));
    assert_eq!(terminal.run("consume --topic t --partition 0 --offset 0 --max-messages 2").stdout, input);
}

#[test]
fn a_key_keeps_its_records_in_order_in_the_partition_that_java_chooses() {
    let terminal = Terminal::new();
    let topic = terminal.broker.client().create_topic("animals", 3, &[]);
    let line = "produce --topic animals --property parse.key=true --property key.separator=:";
    terminal.pipe("cat:1\ncow:2\ncat:3\n", line).ok();
    terminal.pipe("cow:4\ncat:5\n", line).ok();
    // Where kafka-console-producer puts these keys.
    assert_eq!(values(&terminal.broker.client().read_all(&topic, 2)), ["1", "3", "5"]);
    assert_eq!(values(&terminal.broker.client().read_all(&topic, 1)), ["2", "4"]);
}

#[test]
fn a_typed_line_is_sent_without_waiting_for_the_next() {
    let terminal = Terminal::new();
    let mut producer = terminal.start("produce --topic t --json");
    producer.type_in("first\n");
    wait_until("the receipt", || producer.lines().len() == 1);
    let ended = producer.end_with(Signal::INT);
    assert_eq!(ended.status.code(), Some(130));
    assert_eq!(parse_lines(&ended.text()), [json!({ "line": 1, "topic": "t", "partition": 0, "offset": 0 })]);
}

#[test]
fn every_codec_and_acknowledgement_level_delivers() {
    let terminal = Terminal::new();
    for (codec, acks) in [("none", "0"), ("gzip", "1"), ("snappy", "-1"), ("lz4", "all"), ("zstd", "1")] {
        let (input, topic) = ("text ".repeat(100) + "\n", format!("--topic {codec}"));
        let flags = format!(
            "--compression-codec {codec} --request-required-acks {acks} --batch-size 900 --timeout 1"
        );
        terminal.pipe(&input, &format!("produce {topic} {flags}")).ok();
        assert_eq!(terminal.ok(&format!("consume {topic} --partition 0 --offset 0 --max-messages 1")), input);
        let batches = terminal.json_lines(&format!("dump-log --files data/{codec}-0/{:020}.log", 0));
        assert_eq!(batches[0]["compression"], codec);
    }
}

#[test]
fn a_failed_line_is_named_and_the_others_are_sent() {
    let terminal = Terminal::new();
    let topic = terminal.broker.client().create_topic("t", 1, &[("max.message.bytes", "500")]);
    let stored = || values(&terminal.broker.client().read_all(&topic, 0)).join(" ");
    let around = |bytes: usize| format!("a\n{}\nb\n", "x".repeat(bytes));

    terminal
        .pipe(around(2 << 20), "produce --topic t")
        .fails(1, "line 2: it is longer than max.request.size");
    assert_eq!(stored(), "a b");
    terminal.pipe(around(100_000), "produce --topic t --sync").fails(1, "line 2");
    assert_eq!(stored(), "a b a");
    let keyed = terminal.pipe("k\tc\nplain\nk\td\n", "produce --topic t --reader-property parse.key=true");
    keyed.fails(1, "No key separator found on line number 2");
    assert_eq!(stored(), "a b a c");
}

#[test]
fn a_topic_that_cannot_exist_is_an_error() {
    let terminal = Terminal::with(Broker::setup().set("auto.create.topics.enable", false));
    terminal.pipe("a\n", "produce --topic absent --max-block-ms 300").fails(1, "absent");
    terminal.pipe("a\n", "produce --topic a/b").fails(1, "letters, digits");
}
