//! ListOffsets, DeleteRecords and OffsetForLeaderEpoch.

use kafka_protocol::messages::OffsetForLeaderEpochRequest;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use millrace_tests::records::{batch, batch_of, timed, values};
use millrace_tests::requests::{self, EARLIEST, LATEST, MAX_TIMESTAMP};
use millrace_tests::{Broker, Client, ErrorCode, Topic, seeded_rng, topic_name};
use millrace_wire::batch::{BatchBuilder, Compression};

#[test]
fn an_empty_or_unknown_partition_has_no_times() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[]);
    assert_eq!(
        [EARLIEST, LATEST, MAX_TIMESTAMP, 0].map(|time| client.offset(&topic, 0, time)),
        [0, 0, -1, -1]
    );
    for (topic, partition) in [(&topic, 1), (&Topic::unknown(), 0)] {
        let found = client.list_offset(topic, partition, LATEST);
        assert_eq!((found.error_code, found.offset), (ErrorCode::UnknownTopicOrPartition.code(), -1));
    }
}

#[test]
fn a_time_finds_the_first_record_at_or_after_it() {
    let mut rng = seeded_rng();
    let mut broker = Broker::start();
    let mut client = broker.client();
    let configs =
        [("internal.segment.bytes", "2000"), ("index.interval.bytes", "200"), ("retention.ms", "-1")];
    let topic = client.create_topic("t", 1, &configs);
    let mut times = Vec::new();
    for round in 0..100 {
        let codecs =
            [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];
        let mut builder = BatchBuilder::new(rng.choice(codecs).unwrap());
        for _ in 0..rng.u8(1..5) {
            // Rising on the whole, and out of order in places.
            let time = 1000 + 10 * round + rng.i64(..) % 200;
            builder.push(time, None, None, &[]);
            times.push(time);
        }
        client.append(&topic, 0, builder.finish(None).freeze());
    }
    let greatest = *times.iter().max().unwrap();
    for end in [Broker::kill, Broker::stop, Broker::kill] {
        let probes = (0..60).map(|_| rng.i64(700..2300)).chain([0, greatest, greatest + 1, MAX_TIMESTAMP]);
        for probe in probes {
            let wanted = if probe == MAX_TIMESTAMP { greatest } else { probe };
            let expected =
                (0..).zip(times.iter().copied()).find(|&(_, time)| time >= wanted).unwrap_or((-1, -1));
            let found = client.list_offset(&topic, 0, probe);
            assert_eq!((found.error_code, (found.offset, found.timestamp)), (0, expected), "time {probe}");
        }
        end(&mut broker);
        broker.restart();
        client = broker.client();
    }
}

fn delete_records(client: &mut Client, topic: &Topic, before: i64) -> Result<i64, ErrorCode> {
    let result =
        client.call(&requests::delete_records(topic, 0, before), 2).topics.remove(0).partitions.remove(0);
    ErrorCode::try_from_code(result.error_code).map_or(Ok(result.low_watermark), Err)
}

#[test]
fn deleted_records_stay_deleted() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[("retention.ms", "-1")]);
    client.append(&topic, 0, batch_of([10, 20, 30, 40].map(timed)));
    assert_eq!(delete_records(&mut client, &topic, 5), Err(ErrorCode::OffsetOutOfRange));
    assert_eq!(delete_records(&mut client, &topic, 2), Ok(2));
    assert_eq!(delete_records(&mut client, &topic, 1), Ok(2));

    broker.restart();
    let mut client = broker.client();
    assert_eq!(values(&client.read_all(&topic, 0)), ["30", "40"]);
    assert_eq!(client.offset(&topic, 0, 0), 2);
    assert_eq!(client.fetch(&topic, 0, 1).error_code, ErrorCode::OffsetOutOfRange.code());
    assert_eq!(delete_records(&mut client, &topic, -1), Ok(4));

    broker.restart();
    let mut client = broker.client();
    let produced = client.produce(&topic, 0, batch(&["next"]));
    assert_eq!((produced.base_offset, produced.log_start_offset), (4, 4));
    let compacted = client.create_topic("compacted", 1, &[("cleanup.policy", "compact")]);
    assert_eq!(delete_records(&mut client, &compacted, 0), Err(ErrorCode::PolicyViolation));
}

#[test]
fn each_leader_epoch_ends_where_the_next_begins() {
    let mut broker = Broker::start();
    let topic = broker.client().create_topic("t", 1, &[]);
    for _ in 0..3 {
        broker.client().append(&topic, 0, batch(&["a", "b"]));
        broker.restart();
    }
    let mut client = broker.client();
    let epochs: Vec<_> =
        client.read_all(&topic, 0).iter().step_by(2).map(|r| r.partition_leader_epoch).collect();
    assert!(epochs.is_sorted_by(|earlier, later| earlier < later), "{epochs:?}");
    assert_eq!(client.list_offset(&topic, 0, EARLIEST).leader_epoch, epochs[0]);
    let mut end_of = |epoch| {
        let partition = OffsetForLeaderPartition::default().with_leader_epoch(epoch);
        let wanted =
            OffsetForLeaderTopic::default().with_topic(topic_name("t")).with_partitions(vec![partition]);
        let response = client.call(&OffsetForLeaderEpochRequest::default().with_topics(vec![wanted]), 4);
        let end = &response.topics[0].partitions[0];
        (end.error_code, end.leader_epoch, end.end_offset)
    };
    for (&epoch, end_offset) in epochs.iter().zip([2, 4, 6]) {
        assert_eq!(end_of(epoch), (0, epoch, end_offset));
    }
    assert_eq!(end_of(1000), (0, -1, -1));
}

#[test]
fn a_partition_that_is_named_twice_is_refused_once() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[]);
    let mut request = requests::list_offsets(&topic, 0, LATEST);
    request.topics[0].partitions.extend_from_within(..);
    let answers = client.call(&request, 7).topics.remove(0).partitions;
    let codes: Vec<_> = answers.iter().map(|answer| answer.error_code).collect();
    assert_eq!(codes, [ErrorCode::InvalidRequest.code()]);
}
