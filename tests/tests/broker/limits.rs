//! The broker within the operating system's limits, and its own.

use std::io::Write;
use std::time::Duration;

use kafka_protocol::messages::{ApiVersionsRequest, MetadataRequest};
use millrace_tests::records::{batch, decode, values};
use millrace_tests::requests::{self, FETCH_VERSION, PRODUCE_VERSION};
use millrace_tests::{Broker, Client, ErrorCode, Topic, configs, wait_until};

/// Fetches until each partition has given its records, as one response need not serve all.
fn first_values(client: &mut Client, topic: &Topic, partitions: i32) -> Vec<Vec<String>> {
    let mut found = vec![Vec::new(); partitions as usize];
    loop {
        let missing: Vec<_> = (0..partitions).filter(|&index| found[index as usize].is_empty()).collect();
        if missing.is_empty() {
            return found;
        }
        let response =
            client.call(&requests::fetch(topic, missing.iter().map(|&index| (index, 0))), FETCH_VERSION);
        for partition in &response.responses[0].partitions {
            assert_eq!(partition.error_code, 0);
            found[partition.partition_index as usize] = values(&decode(&partition.records));
        }
        assert!(!found[missing[0] as usize].is_empty());
    }
}

#[test]
fn ten_thousand_partitions_work_with_4096_open_files() {
    const PARTITIONS: i32 = 10_000;
    let mut broker = Broker::setup().ulimit("-n 4096").start();
    let mut client = broker.client();
    let topic = client.create_topic("wide", PARTITIONS, &[]);
    // Large enough to be sent from its file, which must be open for that.
    let value = |partition: i32| format!("{partition:5000}");
    let request =
        requests::produce(&topic, (0..PARTITIONS).map(|partition| (partition, batch(&[value(partition)]))));
    for answer in client.call(&request, PRODUCE_VERSION).responses.remove(0).partition_responses {
        assert_eq!((answer.error_code, answer.base_offset), (0, 0), "{answer:?}");
    }
    let expected: Vec<_> = (0..PARTITIONS).map(|partition| vec![value(partition)]).collect();
    assert!(first_values(&mut client, &topic, PARTITIONS) == expected);
    broker.restart();
    assert!(first_values(&mut broker.client(), &topic, PARTITIONS) == expected);
}

#[test]
fn a_flood_of_connections_leaves_files_for_the_log() {
    let broker = Broker::setup().ulimit("-n 256").set("socket.listen.backlog.size", 1024).start();
    let mut early = broker.client();
    early.ping();
    let flood: Vec<_> = (0..300).map(|_| broker.client()).collect();
    let topic = early.create_topic("t", 4, &[]);
    assert_eq!(early.append(&topic, 3, batch(&["a"])), 0);
    drop(flood);
    wait_until("a new connection to be served", || {
        broker.client().try_call(&ApiVersionsRequest::default(), 0).is_ok()
    });
}

#[test]
fn consumers_that_stop_reading_leave_files_for_the_log() {
    const PARTITIONS: i32 = 220;
    let broker = Broker::setup().ulimit("-n 256").set("socket.send.buffer.bytes", 4096).start();
    let mut producer = broker.client();
    let topic = producer.create_topic("t", PARTITIONS, &[]);
    let mut append_to_all = |value: &[u8]| {
        let batch = batch(&[value]);
        (0..PARTITIONS).for_each(|partition| _ = producer.append(&topic, partition, batch.clone()));
    };
    append_to_all(&[0; 100_000]);
    let stall = |first| {
        let mut client = broker.client();
        let request = requests::fetch(&topic, (first..first + 4).map(|partition| (partition, 0)));
        let sent = client.send(&request, FETCH_VERSION);
        client.stream().peek(&mut [0]).unwrap();
        (client, sent)
    };
    let stalled: Vec<_> = (0..PARTITIONS).step_by(4).map(stall).collect();
    append_to_all(b"served");
    assert_eq!(broker.client().read_all(&topic, 0).len(), 2);
    for (mut client, sent) in stalled {
        let partitions = client.receive(sent).responses.remove(0).partitions;
        assert!(partitions.iter().all(|partition| partition.error_code == 0));
        assert_eq!(decode(&partitions[0].records).len(), 1);
    }
}

#[test]
fn a_write_that_the_disk_refuses_loses_nothing_and_spares_other_partitions() {
    // In blocks of 512 bytes, or of 1,024 in some shells.
    let mut broker = Broker::setup().ulimit("-f 4096").start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 2, &[]);
    let large = batch(&[vec![0; 300_000]]);
    let codes: Vec<_> = (0..20).map(|_| client.produce(&topic, 0, large.clone()).error_code).collect();
    let stored = codes.iter().take_while(|&&code| code == 0).count();
    assert!((1..20).contains(&stored), "{codes:?}");
    assert!(codes[stored..].iter().all(|&code| code == ErrorCode::KafkaStorageError.code()), "{codes:?}");
    broker.wait_for_log("File too large");
    assert_eq!(client.append(&topic, 1, large), 0);
    assert_eq!(client.read_all(&topic, 0).len(), stored);
    assert_eq!(broker.log().matches("cannot write to t-0").count(), 1, "retries flood the log");
    broker.restart();
    assert_eq!(broker.client().append(&topic, 0, batch(&["fits"])), stored as i64);
}

#[test]
fn an_idle_connection_is_closed() {
    let broker = Broker::setup().set("connections.max.idle.ms", 200).start();
    broker.client().expect_closed();
}

/// Writes `frame` again and again without reading, until the broker takes no more.
fn write_until_held_back(client: &mut Client, frame: &[u8]) {
    const MORE_THAN_SOCKETS_BUFFER_BYTES: usize = 256 << 20;
    client.stream().set_write_timeout(Some(Duration::from_millis(500))).unwrap();
    let frames = frame.repeat((64 << 10) / frame.len() + 1);
    let attempts = MORE_THAN_SOCKETS_BUFFER_BYTES / frames.len();
    assert!(
        (0..attempts).any(|_| client.stream().write_all(&frames).is_err()),
        "the broker reads without bound"
    );
}

#[test]
fn a_client_that_stops_reading_is_held_back() {
    let broker = Broker::setup().set("num.shards", 1).start();
    let mut other = broker.client();
    let topic = other.create_topic("t", 50, &[]);
    other.append(&topic, 0, batch(&[vec![0; 900_000]]));
    let before_bytes = broker.peak_resident_bytes();

    let refused = requests::produce(&topic, (100..150).map(|partition| (partition, Default::default())));
    let frames = [
        other.frame(&requests::fetch(&topic, [(0, 0)]), FETCH_VERSION).0,
        other.frame(&MetadataRequest::default().with_topics(None), 12).0,
        other.frame(&refused, PRODUCE_VERSION).0,
    ];
    let mut stuck = frames.map(|frame| {
        let mut client = broker.client();
        write_until_held_back(&mut client, &frame);
        client
    });
    assert_eq!(other.append(&topic, 0, batch(&["served"])), 1);
    assert!(broker.peak_resident_bytes() < before_bytes + (48 << 20));
    // Held back, not dropped: the responses flow once it reads.
    for client in &mut stuck {
        let sizes: Vec<_> = (0..20).map(|_| client.read_frame().unwrap().len()).collect();
        assert!(sizes.iter().all(|&size| size > 1000), "{sizes:?}");
    }
}

#[test]
fn large_replies_that_nobody_reads_are_given_up_oldest_first() {
    let broker = Broker::setup().set("num.shards", 1).set("socket.send.buffer.bytes", 4096).start();
    // Each refusal repeats its name, which makes a reply of 8 MB.
    let mut request = configs::describe((99, &"x".repeat(32_000)));
    request.resources = vec![request.resources[0].clone(); 250];
    let ask = |_| {
        let mut client = broker.client();
        let sent = client.send(&request, 4);
        client.stream().peek(&mut [0]).unwrap();
        (client, sent)
    };
    let stalled: Vec<_> = (0..40).map(ask).collect();
    assert!(broker.peak_resident_bytes() < 256 << 20);
    let answered: Vec<_> =
        stalled.into_iter().map(|(mut client, sent)| client.try_receive(sent).is_ok()).collect();
    assert_eq!(answered, [&[false; 32][..], &[true; 8]].concat());
    broker.wait_for_log("left a large reply unread");
}

#[test]
fn made_up_partitions_get_no_fetch_session() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[]);
    for (partitions, is_kept) in [(1_000, true), (2_000, false)] {
        let request = requests::fetch(&topic, (0..partitions).map(|index| (index, 0))).with_session_epoch(0);
        assert_eq!(client.call(&request, FETCH_VERSION).session_id != 0, is_kept);
    }
}
