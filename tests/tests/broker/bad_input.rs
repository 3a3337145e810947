//! Malformed, oversized, truncated and slow requests, and bombs, cost only their own connection.
//!
//! The brokers here have 512 MiB of address space, so that a reservation from a false length ends them.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::thread;
use std::time::Duration;

use bytes::BufMut;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use millrace_tests::records::{batch, batch_of, timed, values};
use millrace_tests::requests::{self, LATEST, PRODUCE_VERSION};
use millrace_tests::{Broker, Client, ErrorCode, Setup, now_ms, seeded_rng};
use millrace_wire::api::SERVED;
use millrace_wire::batch::{BatchBuilder, Compression};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::produce::{compressed, with_payload};

fn confined() -> Setup {
    Broker::setup().ulimit("-v 524288")
}

fn request(key: i16, version: i16, body: &[u8]) -> Vec<u8> {
    let flexible = ApiKey::try_from(key).is_ok_and(|api| api.request_header_version(version) >= 2);
    let mut frame = Vec::new();
    frame.put_u32(10 + u32::from(flexible) + body.len() as u32);
    frame.put_i16(key);
    frame.put_i16(version);
    frame.put_i32(1);
    frame.put_i16(-1);
    frame.put_bytes(0, flexible.into());
    frame.put_slice(body);
    frame
}

/// The broker may close the connection before it has read all.
fn send(broker: &Broker, bytes: &[u8]) -> Client {
    let mut client = broker.client();
    let _ = client.stream().write_all(bytes);
    client
}

/// Sends `bytes`, and waits for the broker to be done with them, whatever it answers.
fn send_and_hang_up(broker: &Broker, bytes: &[u8]) {
    let mut client = send(broker, bytes);
    let _ = client.stream().shutdown(Shutdown::Write);
    let outcome = client.stream().read_to_end(&mut Vec::new());
    assert!(
        !outcome.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock),
        "no end after {bytes:?}"
    );
}

#[track_caller]
fn assert_healthy(bystander: &mut Client) {
    let topic = bystander.create_topic("healthy", 2, &[]);
    for partition in 0..2 {
        bystander.append(&topic, partition, batch(&[vec![b'a'; 200_000]]));
        assert_eq!(bystander.read_all(&topic, partition).len(), 1);
    }
}

#[test]
fn a_request_that_cannot_be_served_closes_its_connection() {
    let broker = confined().set("socket.request.max.bytes", 1_000_000).start();
    let mut bystander = broker.client();
    let mut refused = vec![
        0_i32.to_be_bytes().to_vec(),
        (-1_i32).to_be_bytes().to_vec(),
        1_000_001_i32.to_be_bytes().to_vec(),
        i32::MAX.to_be_bytes().to_vec(),
        b"\0\0\0\x03abc".to_vec(),
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        request(9999, 0, &[]),
        request(-1, 0, &[]),
        request(ApiKey::Fetch as i16, 12, &[0; 5]),
        request(ApiKey::CreateTopics as i16, 4, &i32::MAX.to_be_bytes()),
        request(ApiKey::Metadata as i16, 4, b"\0\0\0\x01\0\x02\xff\xfe\0"),
    ];
    // Produce v0 to v2 are among these, though they are advertised.
    for api in SERVED.iter().filter(|api| api.key != ApiKey::ApiVersions) {
        refused.extend(
            (-1..api.min).chain([api.max + 1]).map(|version| request(api.key as i16, version, &[0; 64])),
        );
    }
    for bytes in refused {
        println!("{:?}", &bytes[..bytes.len().min(20)]);
        send(&broker, &bytes).expect_closed();
    }
    broker.wait_for_log("closed the connection from 127.0.0.1");
    assert_healthy(&mut bystander);
}

#[test]
fn requests_before_a_bad_one_are_answered_and_trailing_bytes_are_ignored() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[]);
    let (produce, produced) = client.frame(&requests::produce(&topic, [(0, batch(&["a"]))]), PRODUCE_VERSION);
    let (fetch, fetched) = client.frame(&requests::fetch(&topic, [(0, 0)]), 12);
    let (list, listed) = client.frame(&requests::list_offsets(&topic, 0, LATEST), 7);
    for frame in [produce, fetch, list] {
        let length = (frame.len() as u32 - 4 + 3).to_be_bytes();
        client.stream().write_all(&[&length, &frame[4..], b"\xff\xff\xff"].concat()).unwrap();
    }
    client.stream().write_all(&request(9999, 0, &[])).unwrap();
    assert_eq!(client.receive(produced).responses[0].partition_responses[0].error_code, 0);
    assert_eq!(client.receive(fetched).responses[0].partitions[0].high_watermark, 1);
    assert_eq!(client.receive(listed).topics[0].partitions[0].offset, 1);
    client.expect_closed();
}

#[test]
fn a_false_length_at_any_place_of_any_api_reserves_nothing() {
    let broker = confined().start();
    let mut bystander = broker.client();
    for api in SERVED {
        for version in [api.min, api.max] {
            let flexible = api.key.request_header_version(version) >= 2;
            let (empty, huge): (u8, &[u8]) =
                if flexible { (1, b"\xff\xff\xff\xff\x07") } else { (0, b"\x7f\xff\xff\xff") };
            for place in 0..24 {
                send_and_hang_up(
                    &broker,
                    &request(api.key as i16, version, &[&vec![empty; place], huge].concat()),
                );
            }
        }
    }
    assert_healthy(&mut bystander);
}

#[test]
fn millions_of_empty_entries_are_refused_in_bounded_memory() {
    let broker = confined().start();
    let mut bystander = broker.client();
    const ENTRIES: u32 = 5_000_000;
    // Each is an empty name, and for Produce an empty list of partitions.
    let arrays =
        [(ApiKey::Metadata, 4, &[][..], 2), (ApiKey::Produce, 3, &[0xff, 0xff, 0, 1, 0, 0, 0, 0], 6)];
    for (api, version, before, entry_bytes) in arrays {
        let body = [before, &ENTRIES.to_be_bytes(), &vec![0; ENTRIES as usize * entry_bytes + 1]].concat();
        send(&broker, &request(api as i16, version, &body)).expect_closed();
    }
    assert!(broker.peak_resident_bytes() < 256 << 20);
    assert_healthy(&mut bystander);
}

#[test]
fn damaged_and_truncated_requests_harm_nobody() {
    let mut rng = seeded_rng();
    let broker = confined().start();
    let mut bystander = broker.client();
    let topic = bystander.create_topic("t", 2, &[]);
    let produce = requests::produce(&topic, [(0, batch(&["intact"])), (1, batch(&["intact"]))]);
    let frames = [
        bystander.frame(&produce, 3).0,
        bystander.frame(&produce, 13).0,
        bystander.frame(&requests::fetch(&topic, [(0, 0), (1, 0)]), 4).0,
        bystander.frame(&requests::fetch(&topic, [(0, 0), (1, 0)]), 18).0,
        bystander.frame(&requests::list_offsets(&topic, 0, 5), 7).0,
    ];
    for size in 0..frames[0].len() {
        send_and_hang_up(&broker, &frames[0][..size]);
    }
    assert_eq!(bystander.offset(&topic, 0, LATEST), 0, "a part of a request appends nothing");
    for _ in 0..1500 {
        let mut frame = rng.choice(&frames).unwrap().clone();
        for _ in 0..rng.u8(1..4) {
            let (place, any) = (rng.usize(6..frame.len()), rng.u8(..));
            frame[place] = rng.choice([0, 0x7f, 0x80, 0xff, any]).unwrap();
        }
        send_and_hang_up(&broker, &frame);
    }
    let stored = values(&bystander.read_all(&topic, 0));
    assert!(!stored.is_empty() && stored.iter().all(|value| value == "intact"));
    assert_healthy(&mut bystander);
}

#[test]
fn a_request_may_arrive_a_byte_at_a_time() {
    let broker = Broker::start();
    let mut client = broker.client();
    let (frame, sent) = client.frame(&ApiVersionsRequest::default(), 0);
    for byte in frame {
        client.stream().write_all(&[byte]).unwrap();
        thread::sleep(Duration::from_millis(2));
    }
    assert_eq!(client.receive(sent).error_code, 0);
}

#[test]
fn a_request_that_stalls_is_given_up() {
    let broker = confined().set("socket.request.read.timeout.ms", 300).start();
    let frame = request(ApiKey::Produce as i16, 3, &[0; 500_000]);
    [1, 4, 100, 300_000]
        .map(|size| send(&broker, &frame[..size]))
        .into_iter()
        .for_each(Client::expect_closed);
    broker.wait_for_log("socket.request.read.timeout.ms");
}

#[test]
fn stalled_large_requests_hold_up_nobody() {
    let broker = confined().set("socket.request.read.timeout.ms", 3_600_000).start();
    let mut stalled = Vec::new();
    for claimed in [100_000_000_u32, 1_000_000] {
        for sent_bytes in [0, 70_000] {
            let start = [&claimed.to_be_bytes()[..], &vec![0; sent_bytes]].concat();
            stalled.extend((0..40).map(|_| send(&broker, &start)));
        }
    }
    assert_healthy(&mut broker.client());
    assert!(broker.peak_resident_bytes() < 256 << 20);
}

/// One record whose value is 1 GiB of zeros, in 32 KiB, with the widest window that consumers accept.
fn zstd_bomb() -> Vec<u8> {
    const RAW: u32 = 0;
    const REPEAT: u32 = 2;
    const LAST: u32 = 1;
    let block =
        |kind: u32, size: u32, content: &[u8]| [&(size << 3 | kind).to_le_bytes()[..3], content].concat();
    let record_start = b"\x94\x80\x80\x80\x08\0\0\0\x01\x80\x80\x80\x80\x08";
    let blocks = [
        block(RAW, 14, record_start),
        block(REPEAT, 128 << 10, &[0]).repeat(8192),
        block(RAW | LAST, 1, &[0]),
    ];
    [&b"\x28\xb5\x2f\xfd\x00\x88"[..], &blocks.concat()].concat()
}

#[test]
fn decompression_bombs_are_refused_in_bounded_memory() {
    let broker = confined().start();
    let mut bystander = broker.client();
    let topic = bystander.create_topic("t", 1, &[]);
    let zeros = [vec![0; 129 << 20]];
    let mut bombs = vec![(with_payload(Compression::Zstd, &zstd_bomb()), ErrorCode::MessageTooLarge); 30];
    bombs.push((compressed(Compression::Gzip, &zeros), ErrorCode::MessageTooLarge));
    bombs.push((with_payload(Compression::Snappy, b"\xff\xff\xff\xff\x0f"), ErrorCode::InvalidRecord));
    let attempts: Vec<_> = (bombs.into_iter())
        .map(|(bomb, code)| {
            let mut client = broker.client();
            (client.send(&requests::produce(&topic, [(0, bomb)]), PRODUCE_VERSION), client, code)
        })
        .collect();
    assert_healthy(&mut bystander);
    for (sent, mut client, code) in attempts {
        assert_eq!(client.receive(sent).responses[0].partition_responses[0].error_code, code.code());
    }
    assert_eq!(bystander.offset(&topic, 0, LATEST), 0);
    assert!(broker.peak_resident_bytes() < 256 << 20);
}

#[test]
fn batches_that_grow_under_the_topics_codec_are_stored_in_order_in_bounded_memory() {
    const BATCHES: i64 = 150;
    let broker = confined().start();
    let topic = broker.client().create_topic("t", 2, &[("compression.type", "uncompressed")]);
    let small = compressed(Compression::Lz4, &[vec![0; 1_000_000]]);
    let attempts = [0, 1].map(|partition| {
        let mut client = broker.client();
        let request = requests::produce(&topic, (0..BATCHES).map(|_| (partition, small.clone())));
        (client.send(&request, PRODUCE_VERSION), client)
    });
    for (sent, mut client) in attempts {
        let answers = client.receive(sent).responses.remove(0).partition_responses;
        assert!(answers.iter().map(|answer| answer.base_offset).eq(0..BATCHES), "{answers:?}");
    }
    assert!(broker.peak_resident_bytes() < 192 << 20);
}

#[test]
fn a_refusal_names_a_bounded_number_of_records() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[]);
    let from_the_future = batch_of(vec![timed(2 * now_ms()); 100]);
    let request = requests::produce(&topic, vec![(0, from_the_future); 50]);
    let answers = client.call(&request, PRODUCE_VERSION).responses.remove(0).partition_responses;
    assert!(answers.iter().all(|answer| answer.error_code == ErrorCode::InvalidTimestamp.code()));
    assert_eq!(answers.iter().map(|answer| answer.record_errors.len()).sum::<usize>(), 1000);
}

#[test]
fn time_lookups_pass_a_huge_record_in_bounded_memory() {
    let broker = confined().start();
    let topic = broker.client().create_topic("t", 1, &[]);
    let (mut builder, now_ms) = (BatchBuilder::new(Compression::Lz4), now_ms());
    builder.push(now_ms - 1, None, Some(&vec![0; 100 << 20]), &[]);
    builder.push(now_ms, None, None, &[]);
    broker.client().append(&topic, 0, builder.finish(None).freeze());
    let attempts = [(); 8].map(|()| {
        let mut client = broker.client();
        (client.send(&requests::list_offsets(&topic, 0, now_ms), 7), client)
    });
    for (sent, mut client) in attempts {
        let answer = client.receive(sent).topics.remove(0).partitions.remove(0);
        assert_eq!((answer.error_code, answer.offset), (0, 1));
    }
    assert!(broker.peak_resident_bytes() < 192 << 20);
}

#[test]
fn connections_amid_a_request_cannot_use_up_the_address_space() {
    const CONNECTIONS: usize = 3000;
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let broker = confined().set("socket.listen.backlog.size", CONNECTIONS).start();
    let mut bystander = broker.client();
    bystander.ping();
    let room = files.maximum.map_or(CONNECTIONS, |limit| CONNECTIONS.min(limit as usize / 2));
    let _stalled: Vec<_> = (0..room).map(|_| send(&broker, &[0])).collect();
    broker.wait_for_log("connections are open");
    assert_healthy(&mut bystander);
}

#[test]
fn requests_of_very_many_entries_are_answered_in_turn() {
    const NAMES: u32 = 40_000;
    let broker = confined().set("num.shards", 1).start();
    let names: String = (0..NAMES).map(|index| format!("\0\x05{index:05}")).collect();
    let frame = request(ApiKey::Metadata as i16, 4, &[&NAMES.to_be_bytes(), names.as_bytes(), &[0]].concat());
    let before_bytes = broker.peak_resident_bytes();
    for mut client in [(); 16].map(|()| send(&broker, &frame)) {
        assert!(client.read_frame().unwrap().len() > frame.len());
    }
    assert!(broker.peak_resident_bytes() < before_bytes + (80 << 20));
}

#[test]
fn a_produce_or_fetch_of_far_more_partitions_than_there_are_is_not_answered() {
    let broker = confined().start();
    let mut bystander = broker.client();
    let topic = bystander.create_topic("t", 1, &[]);
    let produce = |count| requests::produce(&topic, (1..=count).map(|index| (index, Default::default())));
    let fetch = |count| requests::fetch(&topic, (1..=count).map(|index| (index, 0)));
    assert_eq!(bystander.call(&produce(10_000), 7).responses[0].partition_responses.len(), 10_000);
    assert_eq!(bystander.call(&fetch(10_000), 7).responses[0].partitions.len(), 10_000);
    for frame in [broker.client().frame(&produce(190_000), 7).0, broker.client().frame(&fetch(190_000), 7).0]
    {
        [(); 8].map(|()| send(&broker, &frame)).into_iter().for_each(Client::expect_closed);
    }
    broker.wait_for_log("far more than there are");
    bystander.ping();
}
