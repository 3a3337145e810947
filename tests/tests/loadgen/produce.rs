//! Flags, lines and result files of the producer test, checked against what the broker stored.

use std::collections::BTreeSet;
use std::fs;

use millrace_tests::{Broker, records};
use millrace_wire::batch::{BatchHeader, Compression, partition_for_key, split_batches};
use serde_json::json;

use crate::run::{Loadgen, file, run, start, topic};

const PROGRESS: &str =
    "N records sent, N.d records/sec (N.dd MB/sec), N.d ms avg latency, N.d ms max latency.";
const SUMMARY: &str = "N records sent, N.dddddd records/sec (N.dd MB/sec), N.dd ms avg latency, \
                       N.dd ms max latency, N ms Nth, N ms Nth, N ms Nth, N ms N.dth.";

fn batches(broker: &Broker, topic: &str) -> Vec<BatchHeader> {
    let bytes = fs::read(&broker.segments(topic, 0)[0]).unwrap();
    split_batches(&bytes).map(|batch| batch.unwrap().0).collect()
}

#[test]
fn the_defaults_are_a_topic_named_perf_and_the_java_producers_settings() {
    let broker = Broker::start();
    let ended = run(&broker, "--num-records 500").succeeded();
    assert!(ended.stderr.contains("Latency histogram"), "{}", ended.stderr);
    let mut client = broker.client();
    let stored: Vec<_> = (0..100).flat_map(|partition| client.read_all(&topic("perf"), partition)).collect();
    assert_eq!(stored.len(), 500);
    for record in stored {
        assert_eq!((record.key, record.value.unwrap().len(), record.producer_id >= 0), (None, 1000, true));
    }
    let json = ended.json;
    assert_eq!([&json["records"], &json["bytes"], &json["partitions"]], [500, 500_000, 100]);
    assert_eq!(json["latency_us"]["send"]["count"], 500);
    assert!(json["latency_us"]["scheduled"].is_null());
    assert_eq!([&json["properties"]["acks"], &json["properties"]["linger.ms"]], [-1, 5]);
}

#[test]
fn standard_output_holds_kafkas_lines_alone() {
    let broker = Broker::start();
    let flags = "--num-records 300 --throughput 1000 --partitions 1 --reporting-interval 20";
    let ended = run(&broker, flags).succeeded();
    let mut shapes = ended.shapes();
    assert_eq!(shapes.pop().unwrap(), SUMMARY);
    assert!(!shapes.is_empty() && shapes.iter().all(|shape| shape == PROGRESS), "{shapes:#?}");
    assert!(ended.stdout.lines().last().unwrap().starts_with("300 records sent"));
    // The clock starts at the first send, which may itself be late.
    let late_s = ended.json["latency_us"]["scheduled"]["max"].as_f64().unwrap() / 1e6;
    assert!(ended.json["elapsed_s"].as_f64().unwrap() + late_s > 0.298, "it ran ahead: {}", ended.json);

    let ended = run(&broker, "--num-records 30 --warmup-records 10 --end-to-end").succeeded();
    assert_eq!(ended.shapes().pop().unwrap(), SUMMARY.replacen("N ", "N steady state ", 1));
    assert_eq!([&ended.json["records"], &ended.json["steady_state"]["records"]], [30, 20]);
    assert_eq!(ended.json["steady_state"]["latency_us"]["end_to_end"]["count"], 20);
}

#[test]
fn old_and_new_spellings_do_the_same() {
    let broker = Broker::start();
    let address = broker.address();
    let config = file(&broker, "config", "\u{feff}# saved on Windows\r\n\r\nacks = 1 \r\nbatch.size=7\r\n");
    let config = config.display();
    for flags in [
        format!("--producer.config {config} --producer-props bootstrap.servers={address} batch.size=99"),
        format!("--command-config {config} --command-property batch.size=99 --bootstrap-server {address}"),
        format!("--producer.config={config} --command-property batch.size=99 --broker-list {address}"),
    ] {
        let common = "--topic t --partitions 1 --num-records 10 --throughput -1 --record-size 3";
        let json = Loadgen::start(&format!("{common} {flags}")).wait().succeeded().json;
        assert_eq!(
            [&json["properties"]["acks"], &json["properties"]["batch.size"], &json["bytes"]],
            [1, 99, 30]
        );
    }
    assert_eq!(broker.client().read_all(&topic("t"), 0).len(), 30);
}

#[test]
fn producer_settings_shape_the_stored_batches() {
    let broker = Broker::start();
    let mut runs = 0;
    let mut stored = |properties: &str| {
        runs += 1;
        let flags = "--partitions 1 --num-records 60 --record-size 100 --end-to-end --command-property";
        let ended =
            run(&broker, &format!("--topic t{runs} {flags} linger.ms=600000 {properties}")).succeeded();
        assert_eq!(ended.json["end_to_end"]["received"], 60, "{properties}");
        batches(&broker, &format!("t{runs}"))
    };
    assert_eq!(stored("--throughput 1000").len(), 1, "all records linger into one batch");
    assert_eq!(stored("batch.size=0 max.in.flight.requests.per.connection=1").len(), 60);
    assert!(stored("batch.size=1000").iter().all(|batch| (800..=1000).contains(&batch.size_bytes)));
    assert!(stored("acks=all retries=1")[0].producer_id >= 0);
    for properties in ["acks=0", "acks=1", "retries=0", "enable.idempotence=false"] {
        assert_eq!(stored(properties)[0].producer_id, -1, "{properties}");
    }
    for codec in [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd] {
        assert_eq!(stored(&format!("compression.type={codec:?}"))[0].compression(), Some(codec));
    }
}

#[test]
fn several_producers_share_the_records_and_keys_pick_the_partition() {
    let broker = Broker::start();
    let flags = "--num-records 1000 --producers 3 --keys 10 --partitions 4 --payload-monotonic --end-to-end";
    let ended = run(&broker, flags).succeeded();
    assert_eq!(
        ended.json["end_to_end"],
        json!({ "received": 1000, "missing": 0, "duplicated": 0, "reordered": 0 })
    );
    let (mut numbers, mut producers) = (Vec::new(), BTreeSet::new());
    for partition in 0..4 {
        let stored = broker.client().read_all(&topic("perf"), partition);
        for (record, value) in stored.iter().zip(records::values(&stored)) {
            let (key, number) = (record.key.as_ref().unwrap(), value.parse::<u32>().unwrap());
            assert_eq!(
                (&key[..], partition_for_key(key, 4)),
                ((number % 10).to_string().as_bytes(), partition)
            );
            numbers.push(number);
            producers.insert(record.producer_id);
        }
    }
    numbers.sort();
    assert!(numbers.into_iter().eq(0..1000));
    assert_eq!(producers.len(), 3);
}

#[test]
fn a_payload_file_gives_its_lines() {
    let broker = Broker::start();
    let payloads = file(&broker, "payloads", "\u{feff}one\r\n\r\ntwo words\r\n");
    let flags = format!("--num-records 50 --partitions 1 --payload-file {}", payloads.display());
    assert!(run(&broker, &flags).succeeded().stdout.contains("Number of records read: 2\n"));
    let values = BTreeSet::from_iter(records::values(&broker.client().read_all(&topic("perf"), 0)));
    assert!(values.iter().eq(["one", "two words"]), "{values:?}");
}

#[test]
fn the_histogram_log_has_each_kind_of_latency() {
    let broker = Broker::start();
    let mut loadgen =
        start(&broker, "--num-records 20 --partitions 1 --throughput 1000 --end-to-end --hdr hdr");
    let json = loadgen.wait().succeeded().json;
    let log = loadgen.read("hdr");
    let intervals: Vec<Vec<_>> =
        log.lines().filter_map(|line| Some(line.strip_prefix("Tag=")?.split(',').collect())).collect();
    assert!(intervals.iter().map(|fields| fields[0]).eq(["send", "scheduled", "end_to_end"]), "{log}");
    for fields in intervals {
        let exact_max = json["latency_us"][fields[0]]["max"].as_f64().unwrap();
        assert!((fields[3].parse::<f64>().unwrap() / exact_max - 1.0).abs() < 0.002, "{fields:?}");
        assert!(fields[4].starts_with("HISTF"));
    }
}

#[test]
fn mistakes_are_named_before_anything_is_sent() {
    let broker = Broker::start();
    for (flags, message) in [
        ("--throughput 0", "-1 for no limit"),
        ("--record-size 5 --payload-monotonic", "cannot be used with"),
        ("--payload-file absent", "cannot read the payload file \"absent\""),
        ("--producer.config absent", "cannot read \"absent\""),
        ("--producer-props acks=2", "acks must be one of"),
        ("--producer-props acks=1 enable.idempotence=true", "needs acks=all"),
        ("--warmup-records 5", "less than --num-records"),
        ("--transactional-id a --producer-props acks=1", "transactions need enable.idempotence=true"),
        ("--transaction-duration-ms 0", "--transaction-duration-ms"),
        ("--end-to-end --producer-props isolation.level=some", "read_committed"),
        ("--zookeeper zk", "--bootstrap-server"),
        ("--hdr absent/file", "cannot write"),
        ("--replication-factor 3", "INVALID_REPLICATION_FACTOR"),
    ] {
        assert_eq!(run(&broker, &format!("--num-records 5 {flags}")).failed_with(message).stdout, "");
    }
    assert!(broker.segments("perf", 0).is_empty());
}
