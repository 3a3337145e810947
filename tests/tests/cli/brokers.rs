use serde_json::json;

use crate::terminal::{Terminal, squeezed};

#[test]
fn brokers_are_listed_and_one_is_shown_by_its_id() {
    let terminal = Terminal::new();
    terminal.create("t", 2);
    let row = format!("1 127.0.0.1 {} - up 2 2", terminal.broker.port());
    let table = ["ID HOST PORT RACK STATE REPLICAS LEADERS", &row];
    assert_eq!(squeezed(&terminal.ok("brokers")), table);
    let replicas = ["TOPIC PARTITION ROLE", "t 0 leader", "t 1 leader"];
    assert_eq!(squeezed(&terminal.ok("brokers --describe 1")), [&table[..], &replicas].concat());
    assert_eq!(terminal.json("brokers --list")[0]["port"], terminal.broker.port());
    let described = terminal.json("brokers --describe 1");
    assert_eq!(described["partitions"][1], json!({ "topic": "t", "partition": 1, "role": "leader" }));
}

#[test]
fn refusals_name_their_cause() {
    let terminal = Terminal::new();
    for (flags, status, message) in [
        ("--describe 7", 1, "no broker has the id 7. There are: 1"),
        ("--unregister 1", 1, "Stop it first"),
        ("--rebalance --drain 1", 2, "cannot be used with"),
        ("--unregister 1 --dry-run", 2, "cannot be used with"),
        ("--throttle 1000", 2, "--rebalance"),
    ] {
        terminal.run(&format!("brokers {flags}")).fails(status, message);
    }
}
