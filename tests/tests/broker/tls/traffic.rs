use std::fs::File;

use millrace_tests::certificates::Authority;
use millrace_tests::requests::{self, FETCH_VERSION, PRODUCE_VERSION};
use millrace_tests::{Client, records, seeded_rng};

use super::secured;

#[test]
fn records_of_all_sizes_come_back_whole_from_cached_and_cold_files() {
    let (authority, mut rng) = (Authority::new(), seeded_rng());
    let mut broker = secured(&authority).start();
    let mut client = Client::connect_tls(broker.address(), &authority.settings());
    let topic = client.create_topic("t", 3, &[]);
    let sizes = [1, 4000, 16_300, 16_384, 70_000, 131_072, 900_000, 5];
    let values = sizes.map(|size| String::from_iter((0..size).map(|_| rng.alphanumeric())));
    for value in &values {
        let request = requests::produce(&topic, (0..3).map(|index| (index, records::batch(&[value]))));
        let response = client.call(&request, PRODUCE_VERSION);
        assert!(response.responses[0].partition_responses.iter().all(|it| it.error_code == 0));
    }
    assert!(records::values(&client.read_all(&topic, 0)) == values);

    broker.stop();
    broker.restart();
    for segment in (0..3).flat_map(|index| broker.segments("t", index)) {
        rustix::fs::fadvise(File::open(segment).unwrap(), 0, None, rustix::fs::Advice::DontNeed).unwrap();
    }
    let mut client = Client::connect_tls(broker.address(), &authority.settings());
    let response = client.call(&requests::fetch(&topic, (0..3).map(|index| (index, 6))), FETCH_VERSION);
    assert_eq!(response.responses[0].partitions.len(), 3);
    for partition in &response.responses[0].partitions {
        assert!(records::values(&records::decode(&partition.records)) == values[6..]);
    }
}

#[test]
fn requests_are_answered_however_they_fall_into_records() {
    let (authority, mut rng) = (Authority::new(), seeded_rng());
    let broker = secured(&authority).start();
    let mut client = Client::connect_tls(broker.address(), &authority.settings());
    let topic = client.create_topic("t", 1, &[]);
    for (round, longest_piece) in [7, 5000, 1 << 20].into_iter().enumerate() {
        let (mut bytes, mut sent) = (Vec::new(), Vec::new());
        for _ in 0..30 {
            let value = vec![b'x'; rng.usize(1..(10 * longest_piece).min(150_000))];
            let (frame, request) =
                client.frame(&requests::produce(&topic, [(0, records::batch(&[value]))]), PRODUCE_VERSION);
            bytes.extend(frame);
            sent.push(request);
        }
        let mut rest = &bytes[..];
        while let Some(piece) = rest.split_off(..rng.usize(1..=longest_piece).min(rest.len()))
            && !piece.is_empty()
        {
            client.write_all(piece).unwrap();
        }
        client.tls().refresh_traffic_keys().unwrap();
        for (nth, request) in sent.into_iter().enumerate() {
            let offset = client.receive(request).responses[0].partition_responses[0].base_offset;
            assert_eq!(offset as usize, 30 * round + nth);
        }
    }
}

#[test]
fn consumers_that_do_not_read_hold_little_memory_and_can_go_on() {
    let authority = Authority::new();
    let broker = secured(&authority).set("socket.send.buffer.bytes", 65536).start();
    let connect = || Client::connect_tls(broker.address(), &authority.settings());
    let mut client = connect();
    let topic = client.create_topic("t", 1, &[]);
    let batch = records::batch(&[vec![b'x'; 1_000_000]]);
    (0..16).for_each(|_| _ = client.append(&topic, 0, batch.clone()));
    let mut request = requests::fetch(&topic, [(0, 0)]);
    request.topics[0].partitions[0].partition_max_bytes = 32 << 20;
    let before = broker.peak_resident_bytes();
    let mut stalled = Vec::from_iter((0..20).map(|_| {
        let mut consumer = connect();
        let sent = consumer.send(&request, FETCH_VERSION);
        consumer.stream().peek(&mut [0]).unwrap();
        (consumer, sent)
    }));
    let (mut consumer, sent) = stalled.swap_remove(0);
    assert_eq!(records::decode(&consumer.receive(sent).responses[0].partitions[0].records).len(), 16);
    let grown = broker.peak_resident_bytes().saturating_sub(before);
    assert!(grown < 40 << 20, "answers of 320 MB took {grown} bytes");
}
