//! The limits on connections: their number, their rate, and the process's open files.

use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use kafka_protocol::messages::ApiVersionsRequest;
use millrace_tests::configs::{self, ALL_BROKERS, DELETE, SET};
use millrace_tests::records::batch;
use millrace_tests::{Broker, Client, ErrorCode, Setup, wait_for};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

/// `None` if the broker closes it. One that is left to hang fails the test.
fn served(mut client: Client) -> Option<Client> {
    match client.try_call(&ApiVersionsRequest::default(), 0) {
        Ok(_) => Some(client),
        Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => panic!("the connection hangs"),
        Err(_) => None,
    }
}

/// Those that are served, of `count` connections.
fn open(address: &str, count: usize) -> Vec<Client> {
    (0..count).filter_map(|_| served(Client::connect(address))).collect()
}

fn open_from(source: &str, broker: &Broker, count: usize) -> Vec<Client> {
    let connect = |_| {
        let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
        rustix::net::bind(&socket, &SocketAddr::new(source.parse().unwrap(), 0)).unwrap();
        rustix::net::connect(&socket, &broker.address().parse::<SocketAddr>().unwrap()).unwrap();
        served(Client::over(TcpStream::from(socket)).unwrap())
    };
    (0..count).filter_map(connect).collect()
}

/// The broker's address is that of CLIENTS. The other is that of the inter-broker listener.
fn with_two_listeners(setup: Setup) -> (Broker, String) {
    let broker = setup
        .set("listeners", "CLIENTS://127.0.0.1:0,BROKERS://127.0.0.1:0")
        .set("listener.security.protocol.map", "CLIENTS:PLAINTEXT,BROKERS:PLAINTEXT")
        .set("inter.broker.listener.name", "BROKERS")
        .start();
    let second = wait_for("the second listener", || broker.addresses().get(1).cloned());
    (broker, second)
}

/// Lowers the running broker's limit, so that it can open about `more` files.
fn leave_files(broker: &Broker, more: u64) {
    let entries = std::fs::read_dir(format!("/proc/{}/fd", broker.pid())).unwrap().flatten();
    let numbers: Vec<u64> = entries.map(|it| it.file_name().to_str().unwrap().parse().unwrap()).collect();
    // A descriptor that it has inherited can lie far above its own.
    let highest = numbers.iter().filter(|&&number| number < 2 * numbers.len() as u64).max();
    let limit = Some(highest.unwrap() + 1 + more);
    prlimit(Pid::from_raw(broker.pid() as i32), Resource::Nofile, Rlimit { current: limit, maximum: limit })
        .unwrap();
}

#[test]
fn a_connection_past_the_limit_is_closed_until_another_leaves() {
    let broker = Broker::setup().set("max.connections", 3).start();
    let mut clients = open(broker.address(), 5);
    assert_eq!(clients.len(), 3);
    broker.wait_for_log("3 connections are open. Raise max.connections");
    clients.pop();
    wait_for("a free place", || served(broker.client()));
}

#[test]
fn max_connections_takes_up_to_half_the_segments_open_files() {
    // Of 200 free descriptors, connections have 75 and segments 100. An inter-broker listener keeps an eighth.
    for (wanted, held) in [(i32::MAX, [75, 66]), (100, [100, 100]), (1000, [125, 110])] {
        let setup = || Broker::setup().ulimit("-n 300").set("num.shards", 2).set("max.connections", wanted);
        let brokers = [setup().start(), with_two_listeners(setup()).0];
        assert_eq!(brokers.map(|broker| open(broker.address(), 130).len()), held, "max.connections={wanted}");
    }
}

#[test]
fn clients_cannot_shut_out_other_brokers() {
    let by_setting = Broker::setup().set("max.connections", 3);
    for setup in [by_setting, Broker::setup().ulimit("-n 256")] {
        let (broker, for_brokers) = with_two_listeners(setup);
        let clients = open(broker.address(), 70);
        assert!((3..70).contains(&clients.len()));
        assert_eq!(open(&for_brokers, 4).len(), 4);
    }
}

#[test]
fn each_address_has_its_limit() {
    let broker = Broker::setup()
        .set("max.connections.per.ip", 2)
        .set("max.connections.per.ip.overrides", "localhost:4, 127.0.0.3:0, [::1]:4,")
        .start();
    let mut held =
        ["127.0.0.1", "127.0.0.2", "127.0.0.3", "127.0.0.4"].map(|source| open_from(source, &broker, 6));
    assert_eq!(held.each_ref().map(Vec::len), [4, 2, 0, 2]);
    broker.wait_for_log("Raise max.connections.per.ip");
    held[1].pop();
    wait_for("a free place", || open_from("127.0.0.2", &broker, 1).pop());
}

#[test]
fn the_limits_change_at_run_time() {
    let broker = Broker::start();
    let mut admin = broker.client();
    let only_admin =
        [(SET, "max.connections.per.ip", "0"), (SET, "max.connections.per.ip.overrides", "127.0.0.1:2")];
    admin.edit_configs(ALL_BROKERS, &only_admin);
    assert_eq!([open_from("127.0.0.1", &broker, 3).len(), open_from("127.0.0.2", &broker, 3).len()], [1, 0]);
    for refused in [
        (DELETE, "max.connections.per.ip.overrides", ""),
        (SET, "max.connections.per.ip.overrides", "127.0.0.1"),
        (SET, "max.connections", "0"),
    ] {
        let answer = admin.call(&configs::edit(ALL_BROKERS, &[refused]), 1).responses.remove(0);
        assert!(ErrorCode::try_from_code(answer.error_code).is_some(), "{refused:?}");
        assert!(answer.error_message.unwrap().contains(refused.1));
    }
    admin.edit_configs(ALL_BROKERS, &[(DELETE, "max.connections.per.ip", "")]);
    assert_eq!(open_from("127.0.0.2", &broker, 3).len(), 3);
}

#[test]
fn limits_that_make_no_sense_are_refused_at_the_start() {
    for (key, value, cause) in [
        ("max.connections.per.ip", "0", "lets some host in"),
        ("max.connections.per.ip.overrides", "127.0.0.1=5", "HOST:COUNT"),
        ("max.connections.per.ip.overrides", "a:-1", "HOST:COUNT"),
    ] {
        let log = Broker::setup().set(key, value).refusal().log;
        assert!(log.contains(key) && log.contains(cause), "{log}");
    }
}

#[test]
fn connections_over_the_rate_wait_and_are_then_served() {
    let broker = Broker::setup().set("max.connection.creation.rate", 10).start();
    let began = Instant::now();
    assert_eq!(open(broker.address(), 16).len(), 16);
    assert!(began.elapsed() >= Duration::from_millis(600));
}

#[test]
fn without_a_free_file_clients_are_turned_away_and_the_broker_does_not_spin() {
    // The inter-broker listener's connections are never shed, so they can use up the files.
    let (broker, for_brokers) = with_two_listeners(Broker::setup());
    leave_files(&broker, 10);
    let held = open(&for_brokers, 60);
    assert!((1..60).contains(&held.len()));
    broker.wait_for_log("refused a connection: Too many open files");

    let busy_ticks = || {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", broker.pid())).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>()
    };
    let (before, began) = (busy_ticks(), Instant::now());
    std::thread::sleep(Duration::from_millis(500));
    let busy = Duration::from_millis(10 * (busy_ticks() - before));
    assert!(busy < began.elapsed() / 2, "{busy:?}");

    drop(held);
    wait_for("a new connection to be served", || served(broker.client()));
}

#[test]
fn the_newest_connections_give_up_their_files_for_the_log() {
    let broker = Broker::start();
    let mut oldest = open(broker.address(), 1).remove(0);
    let mut others = open(broker.address(), 40);
    leave_files(&broker, 0);
    others.pop().unwrap().expect_closed();
    broker.wait_for_log("newest connections are closed");
    let topic = oldest.create_topic("t", 1, &[]);
    assert_eq!(oldest.append(&topic, 0, batch(&["a"])), 0);
}
