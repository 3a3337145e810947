//! What Fetch returns, and when.

use std::time::Duration;

use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{DeleteTopicsRequest, FetchRequest};
use millrace_tests::records::{batch, decode, offsets, values};
use millrace_tests::requests::{self, FETCH_VERSION};
use millrace_tests::{Broker, Client, ErrorCode, Topic, seeded_rng, topic_name};

pub const A_WHILE: Duration = Duration::from_millis(200);

/// Only data, or an error, ends this fetch before the test gives up.
pub fn long_poll(request: FetchRequest, min_bytes: i32) -> FetchRequest {
    request.with_max_wait_ms(i32::MAX).with_min_bytes(min_bytes)
}

fn partitions(client: &mut Client, request: &FetchRequest) -> Vec<PartitionData> {
    client.call(request, FETCH_VERSION).responses.remove(0).partitions
}

#[test]
fn an_offset_inside_a_batch_returns_the_whole_batch() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[]);
    client.append(&topic, 0, batch(&["a"]));
    client.append(&topic, 0, batch(&["b", "c", "d"]));
    assert_eq!(offsets(&decode(&client.fetch(&topic, 0, 2).records)), [1, 2, 3]);
    let codes = [-1, 4, 5, i64::MAX]
        .map(|offset| ErrorCode::try_from_code(client.fetch(&topic, 0, offset).error_code));
    let outside = Some(ErrorCode::OffsetOutOfRange);
    assert_eq!(codes, [outside, None, outside, outside]);
}

#[test]
fn only_the_first_partition_with_records_may_exceed_the_limits() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 4, &[]);
    let large = batch(&[[0; 20_000]]);
    for partition in [1, 2, 3, 1, 2, 3] {
        client.append(&topic, partition, large.clone());
    }
    let size = large.len() as i32;
    let limits = [
        (0, 0, [0, 1, 0, 0]),
        (i32::MAX, 10, [0, 1, 0, 0]),
        (10, i32::MAX, [0, 1, 0, 0]),
        (i32::MAX, size, [0, 1, 1, 1]),
        (2 * size, size, [0, 1, 1, 0]),
        (6 * size, i32::MAX, [0, 2, 2, 2]),
    ];
    for (max_bytes, partition_max_bytes, expected) in limits {
        let mut request =
            requests::fetch(&topic, [0, 2, 1, 3].map(|index| (index, 0))).with_max_bytes(max_bytes);
        request.topics[0].partitions.iter_mut().for_each(|p| p.partition_max_bytes = partition_max_bytes);
        let found = partitions(&mut client, &request);
        assert_eq!(found.iter().map(|p| p.partition_index).collect::<Vec<_>>(), [0, 2, 1, 3]);
        let counts: Vec<_> = found.iter().map(|p| decode(&p.records).len()).collect();
        assert_eq!(counts, expected, "{max_bytes} in all, {partition_max_bytes} each");
        let total: usize = found.iter().map(|p| p.records.as_ref().unwrap().len()).sum();
        assert!(total as i32 <= max_bytes.max(size));
    }
}

#[test]
fn a_long_poll_waits_for_min_bytes_across_partitions() {
    let broker = Broker::start();
    let (mut consumer, mut producer) = (broker.client(), broker.client());
    let topic = producer.create_topic("t", 2, &[]);
    let waiting = consumer.send(&long_poll(requests::fetch(&topic, [(0, 0), (1, 0)]), 1500), FETCH_VERSION);
    assert!(consumer.stays_silent(A_WHILE));
    producer.append(&topic, 0, batch(&[[0; 1000]]));
    assert!(consumer.stays_silent(A_WHILE));
    producer.append(&topic, 1, batch(&[[1; 1000]]));
    let found = consumer.receive(waiting).responses.remove(0).partitions;
    assert_eq!(found.iter().map(|p| decode(&p.records).len()).collect::<Vec<_>>(), [1, 1]);
}

#[test]
fn a_long_poll_ends_at_max_wait_with_what_there_is() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[]);
    client.append(&topic, 0, batch(&["little"]));
    let request = requests::fetch(&topic, [(0, 0)]).with_min_bytes(1 << 20).with_max_wait_ms(50);
    assert_eq!(values(&decode(&partitions(&mut client, &request)[0].records)), ["little"]);
}

#[test]
fn no_append_is_missed_by_polls_that_race_with_it() {
    let broker = Broker::start();
    let mut producer = broker.client();
    let topic = producer.create_topic("t", 2, &[]);
    let mut consumers = [(); 3].map(|()| broker.client());
    for round in 0..200 {
        let (partition, offset) = (round % 2, i64::from(round / 2));
        let request = long_poll(requests::fetch(&topic, [(partition, offset)]), 1);
        let polls = consumers.each_mut().map(|consumer| consumer.send(&request, FETCH_VERSION));
        producer.append(&topic, partition, batch(&["a"]));
        for (consumer, poll) in consumers.iter_mut().zip(polls) {
            assert_eq!(
                offsets(&decode(&consumer.receive(poll).responses[0].partitions[0].records)),
                [offset]
            );
        }
    }
}

#[test]
fn a_partition_error_ends_a_long_poll() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 2, &[]);
    for (bad, code) in [((1, 5), ErrorCode::OffsetOutOfRange), ((2, 0), ErrorCode::UnknownTopicOrPartition)] {
        let found = partitions(&mut client, &long_poll(requests::fetch(&topic, [(0, 0), bad]), 1));
        assert_eq!(found.iter().find(|p| p.partition_index == bad.0).unwrap().error_code, code.code());
    }
    let by_id = client.call(&long_poll(requests::fetch(&Topic::unknown(), [(0, 0)]), 1), 13);
    assert_eq!(by_id.responses[0].partitions[0].error_code, ErrorCode::UnknownTopicId.code());

    let waiting = client.send(&long_poll(requests::fetch(&topic, [(0, 0)]), 1), FETCH_VERSION);
    assert!(client.stays_silent(A_WHILE));
    broker.client().call(&DeleteTopicsRequest::default().with_topic_names(vec![topic_name("t")]), 5);
    let code = ErrorCode::try_from_code(client.receive(waiting).responses[0].partitions[0].error_code);
    assert!(
        matches!(code, Some(ErrorCode::UnknownTopicOrPartition | ErrorCode::NotLeaderOrFollower)),
        "{code:?}"
    );
}

#[test]
fn a_stale_or_future_leader_epoch_is_refused() {
    let mut broker = Broker::start();
    let topic = broker.client().create_topic("t", 1, &[]);
    // Each start is a new epoch, and an epoch below 0 would mean "any".
    broker.restart();
    let mut client = broker.client();
    let epoch = client.list_offset(&topic, 0, requests::LATEST).leader_epoch;
    assert!(epoch > 0);
    let outcomes =
        [(-1, Some(ErrorCode::FencedLeaderEpoch)), (0, None), (1, Some(ErrorCode::UnknownLeaderEpoch))];
    for (difference, expected) in outcomes {
        let mut fetch = requests::fetch(&topic, [(0, 0)]);
        fetch.topics[0].partitions[0].current_leader_epoch = epoch + difference;
        assert_eq!(ErrorCode::try_from_code(partitions(&mut client, &fetch)[0].error_code), expected);
        let mut list = requests::list_offsets(&topic, 0, requests::LATEST);
        list.topics[0].partitions[0].current_leader_epoch = epoch + difference;
        assert_eq!(
            ErrorCode::try_from_code(client.call(&list, 7).topics[0].partitions[0].error_code),
            expected
        );
    }
}

#[test]
fn read_committed_reaches_the_high_watermark_without_transactions() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[]);
    client.append(&topic, 0, batch(&["a", "b"]));
    let found = partitions(&mut client, &requests::fetch(&topic, [(0, 0)]).with_isolation_level(1)).remove(0);
    assert_eq!((found.last_stable_offset, found.aborted_transactions), (2, Some(Vec::new())));
    assert_eq!(values(&decode(&found.records)), ["a", "b"]);
    let latest = client.call(&requests::list_offsets(&topic, 0, requests::LATEST).with_isolation_level(1), 7);
    assert_eq!(latest.topics[0].partitions[0].offset, 2);
}

/// Small ranges come from memory and large ones from files, and a restart empties the memory.
#[test]
fn any_offset_and_limit_returns_the_right_records() {
    let mut rng = seeded_rng();
    let mut broker = Broker::start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[("internal.segment.bytes", "300000")]);
    let mut all = Vec::new();
    for _ in 0..150 {
        let size = 1 << rng.u32(..13);
        let values: Vec<_> =
            (0..rng.usize(1..5)).map(|index| format!("{:size$}", all.len() + index)).collect();
        client.append(&topic, 0, batch(&values));
        all.extend(values);
    }
    for _ in 0..2 {
        for _ in 0..150 {
            let offset = rng.usize(..all.len());
            let mut request = requests::fetch(&topic, [(0, offset as i64)]);
            request.topics[0].partitions[0].partition_max_bytes = 1 << rng.u32(..19);
            let found = decode(&partitions(&mut client, &request)[0].records);
            let first = found[0].offset as usize;
            assert!((first..first + found.len()).contains(&offset) && offset - first < 4);
            assert!(values(&found) == all[first..first + found.len()]);
        }
        broker.restart();
        client = broker.client();
    }
}

#[test]
fn neither_an_old_version_nor_a_negative_epoch_keeps_records_back() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[("compression.type", "zstd")]);
    client.append(&topic, 0, batch(&["a"]));
    let mut fetch = requests::fetch(&topic, [(0, 0)]);
    fetch.topics[0].partitions[0].current_leader_epoch = -2;
    let partition = client.call(&fetch, 9).responses.remove(0).partitions.remove(0);
    assert_eq!(partition.error_code, 0);
    assert_eq!(partition.records, client.fetch(&topic, 0, 0).records);
}
