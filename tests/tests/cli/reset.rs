//! `millrace groups --reset-offsets`.

use millrace_tests::now_ms;
use millrace_tests::records::{batch_of, timed};
use millrace_tests::requests::delete_records;
use serde_json::json;

use crate::terminal::{Terminal, column, squeezed};

const DAY_MS: i64 = 86_400_000;
const RESET: &str = "groups --reset-offsets --group g";

/// Partition 0 of `t` has the offsets 1 to 5, and partition 1 has 0 to 5. The group `g` is at 3 in both.
fn group_in_the_middle() -> Terminal {
    let terminal = Terminal::new();
    let mut client = terminal.broker.client();
    let topic = client.create_topic("t", 2, &[("retention.ms", "-1")]);
    for partition in 0..2 {
        let times = [1, DAY_MS, 2 * DAY_MS, 3 * DAY_MS, now_ms() - 2 * DAY_MS, now_ms()];
        client.append(&topic, partition, batch_of(times.map(timed)));
    }
    client.call(&delete_records(&topic, 0, 1), 2);
    terminal.ok(&format!("{RESET} --topic t --to-offset 3 --execute"));
    terminal
}

#[test]
fn every_mode_plans_its_offsets_and_commits_them_only_when_told() {
    let terminal = group_in_the_middle();
    terminal.save("plan.csv", "t,0,2\nt,1,99\n");
    for (mode, expected) in [
        ("--to-earliest", [1, 0]),
        ("--to-latest", [6, 6]),
        ("--to-current", [3, 3]),
        ("--to-offset 0", [1, 0]),
        ("--to-offset 99", [6, 6]),
        ("--shift-by 2", [5, 5]),
        ("--shift-by -1", [2, 2]),
        ("--shift-by -99", [1, 0]),
        ("--to-datetime 1970-01-03T00:00:00.000", [2, 2]),
        ("--to-datetime 1970-01-03T00:00:00.000-01:00", [3, 3]),
        ("--to-datetime 2999-01-01T00:00:00.000", [6, 6]),
        ("--by-duration P3D", [4, 4]),
        ("--by-duration PT1H", [5, 5]),
        ("--from-file plan.csv", [2, 6]),
    ] {
        let planned = terminal.json(&format!("{RESET} --all-topics {mode} --dry-run"));
        assert_eq!(column(&planned, "new_offset"), json!(expected), "{mode}");
        assert_eq!(terminal.group_column("g", "current_offset"), json!([3, 3]), "{mode}");
        terminal.ok(&format!("{RESET} --topic t {mode} --execute"));
        assert_eq!(terminal.group_column("g", "current_offset"), json!(expected), "{mode}");
        terminal.ok(&format!("{RESET} --topic t --to-offset 3 --execute"));
    }
}

#[test]
fn without_execute_the_plan_is_shown_with_a_warning() {
    let terminal = group_in_the_middle();
    let ended = terminal.run(&format!("{RESET} --topic t:1 --to-latest"));
    assert_eq!(squeezed(&ended.ok()), ["GROUP TOPIC PARTITION NEW-OFFSET", "g t 1 6"]);
    assert!(ended.stderr.contains("--execute"));
    assert_eq!(terminal.group_column("g", "current_offset"), json!([3, 3]));
}

#[test]
fn a_reset_group_and_a_new_group_read_everything_again() {
    let terminal = Terminal::new();
    terminal.pipe("1\n2\n", "produce --topic t").ok();
    let read = |flags: &str| terminal.ok(&format!("consume --topic t --max-messages 2 {flags}"));
    assert_eq!(read("--group g --from-beginning"), "1\n2\n");
    terminal.ok(&format!("{RESET} --all-topics --to-earliest --execute"));
    assert_eq!(read("--group g"), "1\n2\n");
    assert_eq!(read("--group new --from-beginning"), "1\n2\n");
}

#[test]
fn an_export_restores_the_offsets_even_after_a_spreadsheet_saved_it() {
    let terminal = group_in_the_middle();
    assert_eq!(terminal.ok(&format!("{RESET} --all-topics --to-current --export")), "t,0,3\nt,1,3\n");
    let export = terminal.ok("groups --reset-offsets --all-groups --all-topics --to-current --export");
    assert_eq!(export, "g,t,0,3\ng,t,1,3\n");
    terminal.ok(&format!("{RESET} --all-topics --to-latest --execute"));
    terminal.save("plan.csv", format!("\u{feff}{}\r\n", export.replace(',', ";").replace('\n', "\r\n")));
    terminal.ok("groups --reset-offsets --all-groups --from-file plan.csv --execute");
    assert_eq!(terminal.group_column("g", "current_offset"), json!([3, 3]));
}

#[test]
fn a_bad_plan_changes_nothing() {
    let terminal = group_in_the_middle();
    terminal.save("typo.csv", "t,0,1\nt,1,l\n");
    terminal.save("stale.csv", "t,0,1\nt,7,1\n");
    for (flags, status, message) in [
        ("--from-file typo.csv", 1, "line 2"),
        ("--from-file stale.csv", 1, "t-7 does not exist"),
        ("--from-file absent.csv", 1, "absent.csv"),
        ("--topic t:0,7 --to-earliest", 1, "no partition"),
        ("--topic t --topic absent --to-earliest", 1, "does not exist"),
        ("--to-earliest", 1, "--all-topics"),
        ("--topic t", 2, "--to-earliest"),
        ("--topic t --to-earliest --to-latest", 2, "cannot be used with"),
        ("--topic t --to-datetime yesterday", 2, "write a time like"),
        ("--topic t --to-earliest --dry-run", 2, "cannot be used with"),
    ] {
        terminal.run(&format!("{RESET} --execute {flags}")).fails(status, message);
    }
    assert_eq!(terminal.group_column("g", "current_offset"), json!([3, 3]));
}
