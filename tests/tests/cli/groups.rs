use millrace_tests::now_ms;
use millrace_tests::records::{batch_of, timed};
use serde_json::json;

use crate::terminal::{Terminal, column, squeezed};

/// The groups `a` and `b`, which have each read one of the two records of `t`.
fn two_groups() -> Terminal {
    let terminal = Terminal::new();
    terminal.pipe("1\n2\n", "produce --topic t").ok();
    for group in ["b", "a"] {
        terminal.ok(&format!("consume --topic t --group {group} --from-beginning --max-messages 1"));
    }
    terminal
}

#[test]
fn groups_are_listed_and_filtered_by_state_and_type() {
    let terminal = two_groups();
    assert_eq!(terminal.ok("groups --list"), "a\nb\n");
    assert_eq!(
        squeezed(&terminal.ok("groups --list --state --type")),
        ["GROUP TYPE STATE", "a Classic Empty", "b Classic Empty"]
    );
    assert_eq!(
        terminal.json("groups --list --state empty")[1],
        json!({ "group": "b", "type": "Classic", "state": "Empty" })
    );
    assert_eq!(terminal.json("groups --list --state stable"), json!([]));
    assert_eq!(terminal.json("groups --list --type consumer"), json!([]));
    terminal.run("groups --list --state asleep").fails(1, "Choose among");
    assert_eq!(column(&terminal.json("groups --describe --all-groups"), "lag"), json!([1, 1]));
}

#[test]
fn lag_in_seconds_is_the_age_of_the_first_unread_record() {
    let terminal = Terminal::new();
    let topic = terminal.broker.client().create_topic("t", 3, &[]);
    let start = now_ms();
    for (partition, ages) in [(0, &[9000, 5000, 10][..]), (1, &[9000]), (2, &[9000, 700])] {
        let records = ages.iter().map(|seconds| timed(start - seconds * 1000));
        terminal.broker.client().append(&topic, partition, batch_of(records));
    }
    terminal.ok("groups --reset-offsets --group g --topic t --to-offset 1 --execute");
    assert_eq!(terminal.group_column("g", "lag"), json!([2, 0, 1]));
    let seconds: Vec<i64> = serde_json::from_value(terminal.group_column("g", "lag_seconds")).unwrap();
    let elapsed = 0..=(now_ms() - start) / 1000;
    assert!(elapsed.contains(&(seconds[0] - 5000)) && elapsed.contains(&(seconds[2] - 700)), "{seconds:?}");
    assert_eq!(seconds[1], 0);
}

#[test]
fn a_missing_group_fails_the_command_but_not_the_other_groups() {
    let terminal = two_groups();
    let described = terminal.run("groups --describe --group absent --group b");
    described.fails(1, "Consumer group 'absent' does not exist");
    assert!(squeezed(&described.text())[1].starts_with("b t 0 1 2 1 - - - "));
    let deleted = terminal.run("groups --delete --group absent --group b");
    deleted.fails(1, "Group 'absent' could not be deleted");
    assert_eq!(deleted.text(), "These consumer groups were deleted successfully: 'b'\n");
    assert_eq!(terminal.json("groups --delete --all-groups"), json!({ "deleted": ["a"] }));
    assert_eq!(terminal.ok("groups --list"), "");
}

#[test]
fn offsets_are_deleted_for_the_named_partitions_alone() {
    let terminal = Terminal::new();
    terminal.create("t", 3);
    terminal.ok("groups --reset-offsets --group g --topic t --to-earliest --execute");
    assert_eq!(
        squeezed(&terminal.ok("groups --delete-offsets --group g --topic t:1")),
        ["Request succeeded for deleting offsets from group g.", "TOPIC PARTITION STATUS", "t 1 Successful"]
    );
    let deleted = terminal.json("groups --delete-offsets --group g --topic t:2");
    assert_eq!(deleted, json!([{ "topic": "t", "partition": 2, "status": "Successful" }]));
    assert_eq!(terminal.group_column("g", "partition"), json!([0]));
}

#[test]
fn a_pattern_is_validated() {
    let terminal = Terminal::new();
    assert_eq!(terminal.ok("groups --validate-regex a.*"), "The regular expression `a.*` is valid.\n");
    terminal.run("groups --validate-regex a)(").fails(1, "not a regular expression");
}

#[test]
fn offsets_outlast_growing_and_deleting_topics() {
    let terminal = two_groups();
    terminal.run("topics --alter --topic __consumer_offsets --partitions 7").fails(1, "cannot grow");
    assert_eq!(terminal.json("topics --alter --topic .* --partitions 2"), json!({ "altered": ["t"] }));
    terminal.create("_scratch", 1);
    assert_eq!(terminal.json("topics --delete --topic _.*"), json!({ "deleted": ["_scratch"] }));
    for group in ["a", "b"] {
        assert_eq!(terminal.group_column(group, "current_offset"), json!([1]));
    }
}
