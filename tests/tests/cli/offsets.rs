use millrace_tests::records::{batch_of, timed};
use serde_json::json;

use crate::terminal::Terminal;

#[test]
fn offsets_are_found_by_time_topic_and_partition() {
    let terminal = Terminal::new();
    let topic = terminal.broker.client().create_topic("a", 3, &[("retention.ms", "-1")]);
    terminal.broker.client().append(&topic, 1, batch_of([100, 300, 200].map(timed)));
    terminal.create("b", 1);
    for (flags, expected) in [
        ("", "a:0:0 a:1:3 a:2:0 b:0:0 "),
        ("--topic a --partitions 1,2 --time -1", "a:1:3 a:2:0 "),
        ("--topic-partitions a:1 --time earliest", "a:1:0 "),
        ("--topic-partitions a:1 --time -2", "a:1:0 "),
        ("--topic-partitions a:-2,b", "a:0:0 a:1:3 b:0:0 "),
        ("--topic-partitions :2-", "a:2:0 "),
        ("--time max-timestamp", "a:1:1 "),
        ("--time 101", "a:1:1 "),
        ("--time 301", ""),
    ] {
        assert_eq!(terminal.ok(&format!("offsets {flags}")).replace('\n', " "), expected, "{flags}");
    }
    assert_eq!(
        terminal.json("offsets --time 101"),
        json!([{ "topic": "a", "partition": 1, "offset": 1, "timestamp": 300 }])
    );
    terminal.run("offsets --topic c").fails(1, "Could not match any topic-partitions");
    terminal.run("offsets --time noon").fails(2, "milliseconds since 1970");
}
