//! A producer's retries append nothing twice.

use bytes::Bytes;
use millrace_tests::records::{idempotent_batch, values};
use millrace_tests::requests::{self, LATEST, PRODUCE_VERSION};
use millrace_tests::{Broker, ErrorCode};

/// The batch of two records that a producer sends as its `index`th.
fn nth(producer: (i64, i16), index: i32) -> Bytes {
    idempotent_batch(producer, 2 * index, &["a", "b"])
}

#[test]
fn the_last_five_batches_are_recognised_across_restarts() {
    let mut broker = Broker::start();
    let topic = broker.client().create_topic("t", 1, &[("internal.segment.bytes", "200")]);
    let producer = broker.client().init_producer();
    let mut sent = 0;
    for end in [Broker::kill, Broker::stop, Broker::kill] {
        let mut client = broker.client();
        for _ in 0..7 {
            assert_eq!(client.append(&topic, 0, nth(producer, sent)), i64::from(2 * sent));
            sent += 1;
        }
        let assert_remembered = |broker: &Broker| {
            let mut client = broker.client();
            for index in sent - 5..sent {
                assert_eq!(client.append(&topic, 0, nth(producer, index)), i64::from(2 * index));
            }
            let too_old = client.produce(&topic, 0, nth(producer, sent - 6));
            assert_eq!(too_old.error_code, ErrorCode::OutOfOrderSequenceNumber.code());
            assert_eq!(client.offset(&topic, 0, LATEST), i64::from(2 * sent));
        };
        assert_remembered(&broker);
        end(&mut broker);
        broker.restart();
        assert_remembered(&broker);
    }
}

#[test]
fn a_duplicate_right_behind_its_original_gets_the_same_offset() {
    let broker = Broker::start();
    let mut client = broker.client();
    let (topic, producer) = (client.create_topic("t", 1, &[("flush.messages", "1")]), client.init_producer());
    let sent = [0, 0, 1, 0, 1, 2]
        .map(|index| client.send(&requests::produce(&topic, [(0, nth(producer, index))]), PRODUCE_VERSION));
    assert_eq!(
        sent.map(|sent| client.receive(sent).responses[0].partition_responses[0].base_offset),
        [0, 0, 2, 0, 2, 4]
    );
}

#[test]
fn gaps_and_older_epochs_are_refused() {
    let broker = Broker::start();
    let mut client = broker.client();
    let (topic, (id, _)) = (client.create_topic("t", 1, &[]), client.init_producer());
    let steps = [
        (0, 0, None),
        (0, 2, Some(ErrorCode::OutOfOrderSequenceNumber)),
        (0, 1, None),
        (1, 2, Some(ErrorCode::OutOfOrderSequenceNumber)),
        (1, 0, None),
        (0, 2, Some(ErrorCode::InvalidProducerEpoch)),
    ];
    for (epoch, sequence, expected) in steps {
        let batch = idempotent_batch((id, epoch), sequence, &[format!("{epoch}.{sequence}")]);
        assert_eq!(ErrorCode::try_from_code(client.produce(&topic, 0, batch).error_code), expected);
    }
    assert_eq!(values(&client.read_all(&topic, 0)), ["0.0", "0.1", "1.0"]);
}

#[test]
fn sequences_wrap() {
    let broker = Broker::start();
    let mut client = broker.client();
    let (topic, producer) = (client.create_topic("t", 1, &[]), client.init_producer());
    // In a log that is not empty, a producer that it does not know may start anywhere.
    client.append(&topic, 0, millrace_tests::records::batch(&["other"]));
    let wrapping = idempotent_batch(producer, i32::MAX - 1, &["a", "b", "c"]);
    assert_eq!(client.append(&topic, 0, wrapping.clone()), 1);
    assert_eq!(client.append(&topic, 0, idempotent_batch(producer, 1, &["d"])), 4);
    assert_eq!(client.append(&topic, 0, wrapping), 1);
}

#[test]
fn producer_ids_are_never_given_twice() {
    let mut broker = Broker::start();
    let mut ids = std::collections::HashSet::new();
    for _ in 0..3 {
        for _ in 0..4 {
            assert!(ids.insert(broker.client().init_producer().0));
        }
        broker.restart();
    }
}
