//! Files from ZooKeeper's days, and what the controller listener makes of strangers.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use millrace_tests::cluster::{Cluster, FIRST_CONTROLLER, Port};
use millrace_tests::{Broker, Client, PATIENCE, seeded_rng, wait_until};
use millrace_wire::envelope;

/// The settings of the `server.properties` that Kafka 3 ships, but for the four that differ here.
const BROKER: &str = "\
num.network.threads=3
num.io.threads=8
socket.send.buffer.bytes=102400
socket.receive.buffer.bytes=102400
socket.request.max.bytes=104857600
num.partitions=1
num.recovery.threads.per.data.dir=1
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
log.retention.hours=168
log.segment.bytes=1073741824
log.retention.check.interval.ms=300000
zookeeper.connection.timeout.ms=18000
group.initial.rebalance.delay.ms=0
";

fn as_saved_on_windows(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', " \r\n"))
}

#[test]
fn a_zookeeper_file_and_three_broker_files_make_a_cluster() {
    let port = Port::reserve();
    let number = port.address.port();
    let file = format!(
        "dataDir=zookeeper\nclientPort={number}\nclientPortAddress=127.0.0.1\nmaxClientCnxns=0\nadmin.enableServer=false\n"
    );
    let controller = Broker::setup().controller().file(as_saved_on_windows(&file)).start();
    assert!(controller.home().join("zookeeper/millrace-metadata").is_dir());
    let brokers = [0, 1, 2].map(|id| {
        let own = format!("broker.id={id}\nlisteners=PLAINTEXT://127.0.0.1:0\nlog.dirs=kafka-logs-{id}\n");
        let file = format!("{BROKER}{own}zookeeper.connect=localhost:{number}\n");
        Broker::setup().unset("listeners").unset("log.dirs").file(as_saved_on_windows(&file)).start()
    });
    for broker in &brokers {
        wait_until("three brokers", || broker.client().live_brokers() == [0, 1, 2]);
        assert!(!broker.log().contains("unknown setting"), "{}", broker.log());
    }
    brokers[2].client().create_topic("cars", 5, &[]);

    let second = Broker::setup().controller().file(file).refusal();
    assert!(second.log.contains("choose another port in clientPort"), "{}", second.log);
}

#[test]
fn a_broker_gives_up_on_a_controller_that_never_comes() {
    let port = Port::reserve();
    let setup = Broker::setup()
        .set("zookeeper.connect", port.address)
        .set("initial.broker.registration.timeout.ms", 200);
    let log = setup.refusal().log;
    assert!(log.contains(&port.address.to_string()) && log.contains("correct zookeeper.connect"), "{log}");
}

fn frame(kind: u16, payload: &[u8]) -> Vec<u8> {
    let mut bytes = ((envelope::HEADER_BYTES + payload.len()) as u32).to_be_bytes().to_vec();
    envelope::seal(kind, 1, payload, &mut bytes);
    bytes
}

/// From the release `9.9.9-rc`.
fn hello(min_version: u8, max_version: u8) -> Vec<u8> {
    frame(300, &[&[min_version, 0, max_version, 0][..], b"9.9.9-rc"].concat())
}

fn answer_to(address: &str, bytes: &[u8]) -> Vec<u8> {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut answer = Vec::new();
    // The controller may hang up on unread bytes.
    let _ = stream.write_all(bytes).and_then(|()| stream.shutdown(std::net::Shutdown::Write));
    let _ = stream.read_to_end(&mut answer);
    answer
}

#[test]
fn the_controller_listener_explains_and_survives_what_it_cannot_serve() {
    let cluster = Cluster::separate(1, 1).started();
    let (controller, address) =
        (cluster.node(FIRST_CONTROLLER), cluster.controller_address(FIRST_CONTROLLER));

    let request = kafka_protocol::messages::ApiVersionsRequest::default();
    assert!(Client::connect(&address).try_call(&request, 0).is_err());
    controller.wait_for_log("Clients connect to brokers");

    let own_hello = answer_to(&address, &hello(7, 9));
    assert_eq!(envelope::open(&own_hello[4..]).unwrap().0.kind, 300);
    controller.wait_for_log("it runs Millrace \"9.9.9-rc\" with protocol versions 7..=9");

    // A later release that still speaks version 1 is served, and told which requests are unknown.
    let answer = answer_to(&address, &[hello(1, 9), frame(999, b"")].concat());
    assert_eq!(envelope::open(&answer[own_hello.len() + 4..]).unwrap().0.payload, 35_i16.to_le_bytes());

    answer_to(&address, &[hello(1, 1), vec![0xff; 4]].concat());
    controller.wait_for_log("over the limit");
    let mut rng = seeded_rng();
    for _ in 0..200 {
        let payload: Vec<_> = (0..rng.usize(..300)).map(|_| rng.u8(..) & rng.u8(..2)).collect();
        answer_to(&address, &[hello(1, 1), frame(rng.u16(300..=303), &payload)].concat());
    }
    cluster.create_topic("cities", 1, 1, &[]);
}

#[test]
fn a_broker_names_a_controller_of_an_unknown_version() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let setup = Broker::setup().set("zookeeper.connect", listener.local_addr().unwrap());
    let mut broker = setup.set("controller.quorum.fetch.timeout.ms", 600_000).stopped();
    broker.launch();
    let (mut stream, _) = listener.accept().unwrap();
    stream.write_all(&hello(7, 9)).unwrap();
    broker.wait_for_log("with protocol versions 7..=9, and this is Millrace");
    broker.stop();
}
