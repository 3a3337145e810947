//! `server.properties` and `--override`.

use kafka_protocol::messages::MetadataRequest;
use millrace_tests::cluster::Port;
use millrace_tests::records::{batch, values};
use millrace_tests::{Broker, Setup, requests};

use super::*;

/// The file that Kafka 4 ships, moved to free loopback ports and to the test's folder.
fn stock_file(controller: &Port) -> String {
    include_str!("../../../fixtures/kafka-4-server.properties")
        .replace("://:", "://127.0.0.1:")
        .replace(":9092", ":0")
        .replace(":9093", &format!(":{}", controller.address.port()))
        .replace("/tmp/", "")
}

fn without_overrides(file: impl AsRef<[u8]>) -> Setup {
    Broker::setup().unset("listeners").unset("log.dirs").unset("num.shards").file(file)
}

fn lines_with(log: &str, word: &str) -> Vec<String> {
    log.lines().filter(|line| line.contains(word)).map(str::to_owned).collect()
}

#[test]
fn kafkas_stock_file_starts_it_with_one_notice_however_it_was_saved() {
    let controller = Port::reserve();
    let stock = stock_file(&controller);
    let windows = format!("\u{feff}{}", stock.replace('=', " = ").replace('\n', " \r\n\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [stock.into_bytes(), windows.into_bytes(), utf16] {
        let broker = without_overrides(file).start();
        let mut client = broker.client();
        let topic = client.create_topic("t", -1, &[]);
        client.append(&topic, 0, batch(&["a"]));
        assert_eq!(values(&client.read_all(&topic, 0)), ["a"]);
        assert!(broker.home().join("kraft-combined-logs/t-0").is_dir());
        let node = client.call(&MetadataRequest::default(), 12).brokers.remove(0);
        assert_eq!((node.node_id.0, node.host.as_str(), node.port), (1, "localhost", broker.port().into()));

        let [notice] = &lines_with(&broker.log(), "ignoring")[..] else { panic!("one notice") };
        assert!(notice.contains("num.io.threads") && notice.contains("num.network.threads"));
        assert_eq!(lines_with(&broker.log(), "WARN"), [""; 0]);
    }
}

#[test]
fn the_manuals_example_works_and_overrides_beat_it() {
    let manual = include_str!("../../../../docs/configuration.md");
    let example = manual.split_once("```properties\n").unwrap().1.split_once("```").unwrap().0;
    let broker = Broker::setup().file(example).set("num.shards", 3).start();
    let mut client = broker.client();
    client.create_topic("cities", 1, &[]);
    assert_eq!(client.config_value(CITIES, "retention.ms"), (72 * 3_600_000).to_string());
    assert_eq!(client.config_value(THIS_BROKER, "num.shards"), "3");
    assert_eq!(client.call(&MetadataRequest::default(), 12).brokers[0].host.as_str(), "broker.example.org");
    assert_eq!(lines_with(&broker.log(), "WARN"), [""; 0]);
}

#[test]
fn javas_syntax_and_the_older_names_work() {
    let file = "! a comment\nbroker.id : 7\nnum.partitions 3\nlog.dir=caf\\u00e9,\\\n    two\\ words\n";
    let broker = Broker::setup().unset("log.dirs").file(file).start();
    let mut client = broker.client();
    assert_eq!(client.call(&requests::create_topic("t", -1, &[]), 7).topics[0].num_partitions, 3);
    assert_eq!(client.call(&MetadataRequest::default(), 12).brokers[0].node_id.0, 7);
    assert!(broker.home().join("café/t-0").is_dir() && broker.home().join("two words/t-1").is_dir());
}

#[test]
fn an_unknown_key_gets_a_warning_with_the_nearest_name() {
    let broker = Broker::setup().file("\nlog.retention.hour=1\n").set("num.shard", 1).start();
    let [in_file, in_override] = &lines_with(&broker.log(), "WARN")[..] else { panic!("two warnings") };
    assert!(in_file.contains("server.properties:2: log.retention.hour:"));
    assert!(in_file.ends_with("did you mean log.retention.hours?"));
    assert!(
        in_override.contains("--override: num.shard:") && in_override.ends_with("did you mean num.shards?")
    );
}

#[test]
fn a_bad_value_or_a_refused_setting_stops_the_start_and_leaves_no_folder() {
    for line in [
        "log.segment.bytes=1GB",
        "auto.create.topics.enable=yes",
        "num.shards=0",
        "shard.cpus=1023",
        "listeners=localhost:9092",
        "listeners=TLS://127.0.0.1:0",
        "zookeeper.connect=localhost:port",
        "authorizer.class.name=com.example.Authorizer",
        "super.users=admin",
        "super.users=User:a,User:b",
        "delegation.token.secret.key=hunter2",
        "remote.log.storage.system.enable=true",
    ] {
        let (key, value) = line.split_once('=').unwrap();
        for setup in [Broker::setup().unset(key).file(line), Broker::setup().set(key, value)] {
            let elsewhere = tempfile::tempdir().unwrap();
            let log = setup.set("log.dirs", elsewhere.path().join("data").display()).refusal().log;
            assert!(
                log.lines().count() == 1 && log.contains(key) && !log.contains("hunter2"),
                "{line}: {log}"
            );
            assert!(!elsewhere.path().join("data").exists());
        }
    }
}
