use std::io::Write;
use std::net::TcpListener;
use std::ops::Range;
use std::thread;
use std::time::Duration;

use millrace_client::{ClientError, Message, Producer, ProducerConfig, Settings, TopicHandle};
use millrace_wire::ErrorCode;
use millrace_wire::batch::partition_for_key;

use crate::mock::{Fault, Mock, TOPIC};

/// Sends numbers, each as its own value and tag.
struct Numbers {
    producer: Producer,
    topic: TopicHandle,
}

/// A number, its partition, and its offset or failure.
type Fate = (u64, i32, Result<i64, ClientError>);

impl Numbers {
    fn new(mock: &Mock, pairs: &str) -> Self {
        let mut producer =
            Producer::new(ProducerConfig::from_settings(mock.settings(pairs)).unwrap().0).unwrap();
        let topic = producer.topic(TOPIC).unwrap();
        Self { producer, topic }
    }

    fn try_send(
        &mut self,
        number: u64,
        partition: Option<i32>,
        key: Option<&[u8]>,
    ) -> Result<i32, ClientError> {
        let value = number.to_string();
        let message = Message {
            topic: self.topic,
            partition,
            timestamp: 1,
            key,
            value: Some(value.as_bytes()),
            headers: &[],
        };
        self.producer.send(&message, number)
    }

    fn send(&mut self, numbers: Range<u64>) -> &mut Self {
        for number in numbers {
            self.try_send(number, None, None).unwrap();
        }
        self
    }

    fn flush(&mut self) -> Vec<Fate> {
        self.producer.flush().unwrap();
        let mut fates = Vec::new();
        self.producer.deliveries(|delivery| {
            for (at, &number) in (0..).zip(delivery.tags) {
                fates.push((
                    number,
                    delivery.partition,
                    delivery.outcome.map(|base| base + at).map_err(Clone::clone),
                ));
            }
        });
        fates.sort_by_key(|(number, ..)| *number);
        fates
    }
}

fn logged(mock: &Mock, partition: usize) -> Vec<u64> {
    mock.state().partitions[partition].values().iter().map(|value| value.parse().unwrap()).collect()
}

fn failed(fates: &[Fate]) -> Vec<u64> {
    fates.iter().filter(|(.., outcome)| outcome.is_err()).map(|(number, ..)| *number).collect()
}

#[test]
fn every_record_lands_once_and_in_order_whatever_fails() {
    let seed =
        std::env::var("MILLRACE_SEED").map_or_else(|_| fastrand::u64(..), |seed| seed.parse().unwrap());
    println!("MILLRACE_SEED={seed}");
    for (max_version, pairs) in
        [(18, "batch.size=100"), (12, "batch.size=0"), (18, "batch.size=150 compression.type=lz4")]
    {
        let mock = Mock::start(5);
        let mut rng = fastrand::Rng::with_seed(seed);
        let faults = [
            Fault::Refuse(ErrorCode::NotEnoughReplicas),
            Fault::AppendButAnswer(ErrorCode::RequestTimedOut),
            Fault::AppendAndHangUp,
            Fault::HangUp,
            Fault::MoveLeader,
        ];
        mock.state().max_version = max_version;
        mock.state().next_fault = Box::new(move || faults.get(rng.usize(..80)).copied());
        let mut numbers = Numbers::new(&mock, &format!("buffer.memory=8000 {pairs}"));
        let fates = numbers.send(0..1500).flush();

        let logs: Vec<_> = (0..5).map(|partition| logged(&mock, partition)).collect();
        assert!(logs.iter().all(|log| log.is_sorted() && !log.is_empty()), "{pairs}: {logs:?}");
        assert_eq!((logs.concat().len(), fates.len()), (1500, 1500), "{pairs}");
        for (number, partition, outcome) in fates {
            assert_eq!(logs[partition as usize][outcome.unwrap() as usize], number, "{pairs}");
        }
        assert!(numbers.producer.metrics().retried_batches > 0);
    }
}

#[test]
fn the_second_batch_cannot_overtake_a_refused_first() {
    let mock = Mock::start(1);
    mock.script([Some(Fault::Refuse(ErrorCode::NotLeaderOrFollower))]);
    Numbers::new(&mock, "batch.size=0").send(0..5).flush();
    assert_eq!(logged(&mock, 0), [0, 1, 2, 3, 4]);
}

#[test]
fn later_batches_do_not_push_a_retry_out_of_the_brokers_memory() {
    let mock = Mock::start(1);
    let (unsure, refused) =
        (Fault::AppendButAnswer(ErrorCode::RequestTimedOut), Fault::Refuse(ErrorCode::NotEnoughReplicas));
    mock.script([None, Some(unsure), None, None, None, None, Some(refused)]);
    Numbers::new(&mock, "batch.size=0").send(0..12).flush();
    assert_eq!(logged(&mock, 0), Vec::from_iter(0..12));
}

#[test]
fn a_batch_that_fails_for_good_does_not_take_later_ones_along() {
    let mock = Mock::start(1);
    mock.script([None, None, Some(Fault::Refuse(ErrorCode::InvalidRecord))]);
    let fates = Numbers::new(&mock, "batch.size=0").send(0..9).flush();
    assert_eq!(failed(&fates), [2]);
    assert!(fates[2].2.as_ref().unwrap_err().to_string().contains("INVALID_RECORD"));
    assert_eq!(logged(&mock, 0), [0, 1, 3, 4, 5, 6, 7, 8]);
    let epochs: Vec<_> =
        mock.state().partitions[0].headers().iter().map(|header| header.producer_epoch).collect();
    assert_eq!(epochs, [0, 0, 1, 1, 1, 1, 1, 1]);
}

#[test]
fn retries_are_counted() {
    for (retries, expected_failures) in [(0, vec![0]), (1, vec![0]), (2, vec![])] {
        let mock = Mock::start(1);
        mock.script([Some(Fault::HangUp); 2]);
        let fates = Numbers::new(&mock, &format!("retries={retries}")).send(0..1).flush();
        assert_eq!(failed(&fates), expected_failures);
    }
}

#[test]
fn without_idempotence_one_request_in_flight_keeps_the_order() {
    let mock = Mock::start(1);
    mock.script([None, Some(Fault::Refuse(ErrorCode::NotEnoughReplicas))]);
    Numbers::new(&mock, "acks=1 batch.size=0 max.in.flight.requests.per.connection=1").send(0..4).flush();
    assert_eq!(logged(&mock, 0), [0, 1, 2, 3]);
    assert!(mock.state().partitions[0].headers().iter().all(|header| header.producer_id == -1));
}

#[test]
fn a_batch_that_is_too_large_is_split() {
    let mock = Mock::start(1);
    mock.state().max_batch_bytes = 200;
    let fates = Numbers::new(&mock, "batch.size=1000").send(0..300).flush();
    assert_eq!(failed(&fates), []);
    assert!(logged(&mock, 0).into_iter().eq(0..300));
}

#[test]
fn records_expire_while_there_is_no_leader() {
    let mock = Mock::start(1);
    mock.state().partitions[0].leader = -1;
    let mut numbers = Numbers::new(&mock, "delivery.timeout.ms=3005 request.timeout.ms=3000");
    let message = numbers.send(0..1).flush().remove(0).2.unwrap_err().to_string();
    assert!(message.contains("timed out") && message.contains("LEADER_NOT_AVAILABLE"), "{message}");
}

#[test]
fn a_silent_broker_costs_a_retry() {
    let mock = Mock::start(1);
    let mut numbers = Numbers::new(&mock, "request.timeout.ms=1000");
    mock.state().is_mute = true;
    numbers.send(0..1);
    while numbers.producer.metrics().retried_batches == 0 {
        numbers.producer.poll(Duration::from_secs(1)).unwrap();
    }
    mock.state().is_mute = false;
    assert_eq!(failed(&numbers.flush()), []);
    assert_eq!(logged(&mock, 0), [0]);
}

#[test]
fn a_full_buffer_blocks_and_then_fails_the_send() {
    let mock = Mock::start(1);
    let mut numbers = Numbers::new(&mock, "batch.size=100 buffer.memory=300 max.block.ms=3000");
    mock.state().is_mute = true;
    let error = (0..100).find_map(|number| numbers.try_send(number, None, None).err()).unwrap();
    assert!(error.to_string().contains("buffer.memory"), "{error}");
    assert_eq!(numbers.producer.pending_records(), 12, "three batches of four");
}

#[test]
fn max_request_size_bounds_records_and_requests() {
    let mock = Mock::start(30);
    let mut numbers = Numbers::new(&mock, "batch.size=200 max.request.size=500");
    let error = numbers.try_send(0, None, Some(&[0; 500])).unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::MessageTooLarge));
    assert_eq!(failed(&numbers.send(0..2000).flush()), []);
    assert!((400..600).contains(&mock.state().largest_request_bytes));
}

#[test]
fn records_without_keys_fill_one_batch_after_another() {
    for (pairs, records_per_batch) in [("batch.size=0", 1), ("batch.size=70", 1), ("batch.size=161", 10)] {
        let mock = Mock::start(4);
        Numbers::new(&mock, pairs).send(100..1000).flush();
        for partition in &mock.state().partitions {
            assert!(
                partition.headers().iter().all(|header| header.record_count == records_per_batch),
                "{pairs}"
            );
            assert!(!partition.batches.is_empty(), "{pairs}");
        }
    }
}

#[test]
fn keys_and_explicit_partitions_are_obeyed() {
    let mock = Mock::start(7);
    let mut numbers = Numbers::new(&mock, "");
    assert_eq!(numbers.try_send(0, None, Some(b"key")).unwrap(), partition_for_key(b"key", 7));
    assert_eq!(numbers.try_send(1, Some(6), Some(b"key")).unwrap(), 6);
    for partition in [-1, 7] {
        assert!(numbers.try_send(2, Some(partition), None).unwrap_err().to_string().contains("it has 7"));
    }
    numbers.flush();
    assert!(logged(&mock, 6).contains(&1));
}

#[test]
fn a_batch_lingers_until_it_is_flushed() {
    let mock = Mock::start(1);
    let mut numbers = Numbers::new(&mock, "linger.ms=600000");
    for number in 0..10 {
        numbers.send(number..number + 1).producer.poll(Duration::from_millis(1)).unwrap();
    }
    numbers.flush();
    assert_eq!(logged(&mock, 0).len(), 10);
    assert_eq!(mock.state().partitions[0].batches.len(), 1);
}

#[test]
fn without_acks_a_written_batch_is_delivered() {
    let mock = Mock::start(1);
    mock.state().is_mute = true;
    let fates = Numbers::new(&mock, "acks=0 batch.size=0").send(0..50).flush();
    assert_eq!((fates.len(), failed(&fates)), (50, vec![]));
}

#[test]
fn a_server_of_another_protocol_is_named_or_passed_over() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n");
            let _ = std::io::copy(&mut stream, &mut std::io::sink());
        }
    });
    let mock = Mock::start(1);
    let connect = |bootstrap: String| {
        let mut settings = Settings::new();
        settings.set("bootstrap.servers", bootstrap);
        Producer::<()>::new(ProducerConfig::from_settings(settings).unwrap().0).unwrap().topic(TOPIC)
    };
    assert!(connect(address.to_string()).unwrap_err().to_string().contains("like a Kafka broker"));
    assert!(connect(format!("{address},{}", mock.settings("").get("bootstrap.servers").unwrap())).is_ok());
}
