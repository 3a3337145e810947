//! What all commands have in common.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::process::Command;

use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, getsockname, socket_with};

use crate::terminal::{Running, Terminal, millrace};

const CLIENTS: [&str; 6] = [
    "topics --list",
    "produce --topic t",
    "consume --topic t --from-beginning --max-messages 1",
    "groups --list",
    "configs --describe --topic t",
    "offsets",
];

#[test]
fn old_flags_work_or_say_what_to_type() {
    let terminal = Terminal::new();
    terminal.pipe("a\n", "produce --topic t").ok();
    let address = terminal.broker.address();
    for line in CLIENTS {
        Running::start(millrace(&format!("{line} --broker-list {address}"))).wait().ok();
        terminal.run(&format!("{line} --zookeeper {address}")).fails(2, "--bootstrap-server HOST:PORT");
    }
    terminal.run("topics --alter --topic t --delete-config x").fails(2, "millrace configs --alter");
}

#[test]
fn an_absent_broker_is_named_with_the_flag_that_chooses_another() {
    // A port that is bound but does not listen refuses connections, and nobody else can take it.
    let socket = socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None).unwrap();
    bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)).unwrap();
    let absent = SocketAddrV4::try_from(getsockname(&socket).unwrap()).unwrap();
    for line in CLIENTS {
        let ended = Running::start(millrace(&format!("{line} --bootstrap-server {absent}"))).wait();
        ended.fails(1, &format!("cannot connect to {absent}"));
        ended.fails(1, "--bootstrap-server");
    }
    let terminal = Terminal::new();
    terminal.create("t", 1);
    let line = format!("topics --list --bootstrap-server {absent},{}", terminal.broker.address());
    assert_eq!(Running::start(millrace(&line)).wait().ok(), "t\n");
}

#[test]
fn client_settings_come_from_a_file_saved_on_windows() {
    let terminal = Terminal::new();
    terminal.pipe("a\n", "produce --topic t").ok();
    terminal.save(
        "client",
        "\u{feff}group.id = filed \r\n\r\n# Note\r\nauto.offset.reset:earliest\r\ncolour=red",
    );
    let ended = terminal.run("consume --topic t --max-messages 1 --consumer.config client");
    assert_eq!(ended.ok(), "a\n");
    assert!(ended.stderr.contains("unknown property \"colour\""), "{}", ended.stderr);
    assert_eq!(terminal.ok("groups --list"), "filed\n");
    terminal.run("topics --list --command-config absent").fails(1, "cannot read \"absent\"");
    terminal.run("topics --list --command-property security.protocol=TLS").fails(1, "security.protocol");
}

#[test]
fn every_command_ends_quietly_on_a_closed_pipe() {
    let terminal = Terminal::new();
    terminal.pipe("a\n", "produce --topic t").ok();
    terminal.ok("groups --reset-offsets --group g --topic t --to-earliest --execute");
    let dump = format!("dump-log --files data/t-0/{:020}.log", 0);
    for line in
        CLIENTS.into_iter().chain([&dump, "completions zsh", "topics --describe --json", "topics --help"])
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ended = Running::start_with(terminal.command(line), |_| writer.into()).wait();
        ended.ok();
        // Another test's child may hold the reading end until its exec, and then the record is written.
        assert!(ended.stderr.is_empty() || ended.stderr.starts_with("Processed"), "{line}: {}", ended.stderr);
    }
}

#[test]
fn a_producer_whose_receipts_are_not_read_still_sends_every_line() {
    let terminal = Terminal::new();
    let mut producer = Running::start_piped(terminal.command("produce --topic t --json"));
    drop(producer.child.stdout.take());
    producer.type_in(("x".repeat(99) + "\n").repeat(20_000));
    producer.wait().ok();
    assert_eq!(terminal.ok("offsets"), "t:0:20000\n");
}

#[test]
fn completions_offer_the_flags() {
    let script = |shell: &str| Running::start(millrace(&format!("completions {shell}"))).wait().ok();
    for shell in ["zsh", "fish"] {
        assert!(script(shell).contains("from-beginning"), "{shell}");
    }
    let ask = r#"eval "$(cat)"; COMP_WORDS=(millrace consume --from); COMP_CWORD=2
                 _millrace millrace --from consume; echo "${COMPREPLY[@]}""#;
    let mut bash = Command::new("bash");
    bash.args(["-c", ask]);
    let mut bash = Running::start(bash);
    bash.type_in(script("bash"));
    assert_eq!(bash.wait().ok(), "--from-beginning\n");
}
