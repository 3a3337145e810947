//! Several `millrace consume` in one group.

use std::io::{BufRead, BufReader};

use millrace_tests::records::batch;
use millrace_tests::{Signal, Topic, wait_until};
use serde_json::json;

use crate::terminal::{Running, Terminal, squeezed};

const MEMBER: &str =
    "consume --topic numbers --group g --from-beginning --command-property heartbeat.interval.ms=50";

/// Appends `ROUND-PARTITION` to each partition, and waits for the members to print those.
fn deal(terminal: &Terminal, topic: &Topic, partitions: i32, round: &str, members: &[&Running]) {
    for index in 0..partitions {
        let line = format!("{round}-{index}");
        terminal.broker.client().append(topic, index, batch(&[&line]));
        wait_until(&line, || members.iter().any(|member| member.lines().contains(&line)));
    }
}

#[test]
fn a_consumer_without_a_group_gets_one_and_only_then_are_offsets_kept() {
    let terminal = Terminal::new();
    terminal.create("numbers", 5);
    assert_eq!(terminal.ok("groups --list"), "");
    assert_eq!(terminal.ok("topics --list"), "numbers\n");
    let _consumer = terminal.start("consume --topic numbers");
    wait_until("the group", || terminal.ok("groups --list").starts_with("console-consumer-"));
    assert_eq!(terminal.ok("topics --list"), "__consumer_offsets\nnumbers\n");
    assert_eq!(terminal.ok("topics --list --exclude-internal"), "numbers\n");
}

#[test]
fn a_second_member_takes_some_partitions_and_reads_nothing_again() {
    for assignor in ["range", "roundrobin", "cooperative-sticky"] {
        let terminal = Terminal::new();
        let topic = terminal.broker.client().create_topic("numbers", 5, &[]);
        let member = format!("{MEMBER} --command-property partition.assignment.strategy={assignor}");
        let first = terminal.start(&member);
        deal(&terminal, &topic, 5, "old", &[&first]);
        let second = terminal.start(&member);
        terminal.wait_for_shares("g", &[3, 2]);
        deal(&terminal, &topic, 5, "new", &[&first, &second]);
        assert_eq!(first.lines().len() + second.lines().len(), 10, "{assignor}");
        assert!((2..=3).contains(&second.lines().len()), "{assignor}: {:?}", second.lines());
        assert_eq!(terminal.json("groups --describe --state --group g")[0]["assignment_strategy"], assignor);
    }
}

#[test]
fn a_description_shows_each_partitions_offsets_lag_and_member() {
    let terminal = Terminal::new();
    let topic = terminal.broker.client().create_topic("numbers", 2, &[]);
    let member = terminal.start(&format!("{MEMBER} --command-property auto.commit.interval.ms=20"));
    deal(&terminal, &topic, 2, "a", &[&member]);
    wait_until("the commit", || terminal.group_column("g", "current_offset") == json!([1, 1]));
    let id = terminal.group_column("g", "consumer_id")[0].as_str().unwrap().to_owned();
    let owner = format!("{id} /127.0.0.1 console-consumer");
    let describe = |flags: &str| squeezed(&terminal.ok(&format!("groups --describe --group g {flags}")));
    assert_eq!(
        describe(""),
        [
            "GROUP TOPIC PARTITION CURRENT-OFFSET LOG-END-OFFSET LAG CONSUMER-ID HOST CLIENT-ID LAG-SECONDS",
            &format!("g numbers 0 1 1 0 {owner} 0"),
            &format!("g numbers 1 1 1 0 {owner} 0"),
        ]
    );
    assert_eq!(
        describe("--members"),
        ["GROUP CONSUMER-ID HOST CLIENT-ID #PARTITIONS", &format!("g {owner} 2")]
    );
    assert_eq!(describe("--members --verbose")[1], format!("g {owner} 2 - numbers:0,1 - -"));
    assert_eq!(describe("--state")[1], format!("g {} (1) range Stable 1", terminal.broker.address()));

    for action in [
        "--reset-offsets --to-earliest --all-topics --execute",
        "--delete",
        "--delete-offsets --topic numbers",
    ] {
        terminal.run(&format!("groups --group g {action}")).fails(1, "Stop its members first");
    }
}

#[test]
fn an_idle_member_takes_over_when_another_stops_or_is_killed() {
    for signal in [Signal::TERM, Signal::KILL] {
        let terminal = Terminal::new();
        let topic = terminal.broker.client().create_topic("numbers", 1, &[]);
        let member = format!("{MEMBER} --command-property session.timeout.ms=3000");
        let mut members = vec![terminal.start(&member), terminal.start(&member)];
        terminal.wait_for_shares("g", &[1, 0]);
        deal(&terminal, &topic, 1, "before", &[&members[0], &members[1]]);
        members.sort_by_key(|member| member.lines().len());
        members.pop().unwrap().end_with(signal);
        deal(&terminal, &topic, 1, "after", &[&members[0]]);
        terminal.wait_for_shares("g", &[1]);
    }
}

#[test]
fn members_share_a_topic_that_grew_and_a_restarted_one_goes_on_from_its_commit() {
    let terminal = Terminal::new();
    let topic = terminal.broker.client().create_topic("numbers", 1, &[]);
    let member = format!("{MEMBER} --command-property metadata.max.age.ms=50");
    let mut members = vec![terminal.start(&member)];
    deal(&terminal, &topic, 1, "small", &[&members[0]]);
    terminal.ok("topics --alter --topic numbers --partitions 3");
    terminal.wait_for_shares("g", &[3]);
    members.extend([terminal.start(&member), terminal.start(&member)]);
    terminal.wait_for_shares("g", &[1, 1, 1]);
    members.push(terminal.start(&member));
    terminal.wait_for_shares("g", &[1, 1, 1, 0]);
    deal(&terminal, &topic, 3, "grown", &members.iter().collect::<Vec<_>>());
    let printed = members.into_iter().map(|member| member.end_with(Signal::INT).text());
    assert_eq!(printed.map(|text| text.lines().count()).sum::<usize>(), 4);

    let restarted = terminal.start(&member);
    deal(&terminal, &topic, 3, "later", &[&restarted]);
    assert_eq!(restarted.lines(), ["later-0", "later-1", "later-2"]);
}

#[test]
fn a_member_outlives_its_broker_and_repeats_nothing() {
    let mut terminal = Terminal::new();
    let topic = terminal.broker.client().create_topic("numbers", 2, &[]);
    let member = terminal.start(MEMBER);
    deal(&terminal, &topic, 2, "before", &[&member]);
    terminal.broker.restart_on_same_port();
    deal(&terminal, &topic, 2, "after", &[&member]);
    assert_eq!(member.end_with(Signal::TERM).text(), "before-0\nbefore-1\nafter-0\nafter-1\n");
    assert_eq!(terminal.group_column("g", "current_offset"), json!([2, 2]));
}

#[test]
fn a_member_whose_output_is_blocked_gives_way_and_no_record_is_lost() {
    let terminal = Terminal::new();
    let lines: Vec<_> = (0..2000).map(|number| format!("{number:0200}")).collect();
    terminal.pipe(lines.join("\n"), "produce --topic numbers").ok();
    let stuck = terminal.command(&format!("{MEMBER} --command-property max.poll.interval.ms=1000"));
    let mut stuck = Running::start_piped(stuck);
    let mut unread = BufReader::new(stuck.child.stdout.take().unwrap());
    unread.fill_buf().unwrap();
    let relief = terminal.start(MEMBER);
    relief.wait_for_line(&lines[1999]);
    assert_eq!(stuck.end_with(Signal::TERM).status.code(), Some(143));
    let mut printed: Vec<_> = unread.lines().map(Result::unwrap).chain(relief.lines()).collect();
    printed.sort();
    assert!(lines.iter().all(|line| printed.binary_search(line).is_ok()));
}

#[test]
fn a_static_member_is_replaced_by_its_namesake() {
    let terminal = Terminal::new();
    terminal.create("numbers", 1);
    let member = format!("{MEMBER} --command-property group.instance.id=one");
    let first = terminal.start(&member);
    terminal.wait_for_shares("g", &[1]);
    let second = terminal.start(&member);
    first.wait().fails(1, "same group.instance.id");
    terminal.pipe("a\n", "produce --topic numbers").ok();
    second.wait_for_line("a");
}
