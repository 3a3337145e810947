//! The broker ends under load, again and again. No acknowledged record is lost, moved or doubled, and
//! none that a consumer saw is taken back.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use kafka_protocol::messages::ProduceRequest;
use millrace_tests::records::{decode, idempotent_batch, values};
use millrace_tests::requests::{self, FETCH_VERSION, PRODUCE_VERSION};
use millrace_tests::{Broker, Client, Signal, Topic, seeded_rng, wait_until};

const PARTITIONS: i32 = 4;
const PRODUCERS: usize = 3;
const IN_FLIGHT: usize = 5;

/// A record's partition, offset and value.
type Placed = (i32, i64, String);

/// Sends again what was not acknowledged, as the Java producer does.
struct Producer {
    id: (i64, i16),
    rng: fastrand::Rng,
    next_sequence: i32,
    unacknowledged: VecDeque<(ProduceRequest, Vec<String>)>,
    acknowledged: Vec<Placed>,
}

impl Producer {
    /// The same values go to every partition.
    fn queue_request(&mut self, topic: &Topic) {
        let (first, width) = (self.next_sequence, 1 << self.rng.u32(4..13));
        self.next_sequence += self.rng.i32(1..4);
        let values: Vec<_> =
            (first..self.next_sequence).map(|n| format!("{:4}{n:8}{:width$}", self.id.0, "")).collect();
        let batch = idempotent_batch(self.id, first, &values);
        let request = requests::produce(topic, (0..PARTITIONS).map(|partition| (partition, batch.clone())));
        self.unacknowledged.push_back((request, values));
    }

    /// With `progress`, goes on until the connection breaks. Without, only until nothing is unacknowledged.
    fn run(&mut self, mut client: Client, topic: &Topic, progress: Option<&AtomicUsize>) -> io::Result<()> {
        let mut in_flight = VecDeque::new();
        loop {
            while progress.is_some() && self.unacknowledged.len() < IN_FLIGHT {
                self.queue_request(topic);
            }
            for (request, _) in self.unacknowledged.iter().skip(in_flight.len()) {
                in_flight.push_back(client.try_send(request, PRODUCE_VERSION)?);
            }
            let Some(oldest) = in_flight.pop_front() else { return Ok(()) };
            let answers = client.try_receive(oldest)?.responses.remove(0).partition_responses;
            if let Some(code) =
                answers.iter().find_map(|p| millrace_tests::ErrorCode::try_from_code(p.error_code))
            {
                // A broker that is stopping may refuse, but only so that the producer tries again.
                assert!(code.is_retriable(), "{answers:?}");
                return Err(io::Error::other(code));
            }
            let (_, values) = self.unacknowledged.pop_front().unwrap();
            for answer in answers {
                let placed =
                    (answer.base_offset..).zip(&values).map(|(offset, v)| (answer.index, offset, v.clone()));
                self.acknowledged.extend(placed);
            }
            progress.map(|count| count.fetch_add(1, Ordering::Relaxed));
        }
    }
}

fn follow(mut client: Client, topic: &Topic, seen: &mut Vec<String>) -> io::Result<()> {
    loop {
        let request =
            requests::fetch(topic, [(0, seen.len() as i64)]).with_min_bytes(1).with_max_wait_ms(100);
        let fetched = client.try_call(&request, FETCH_VERSION)?.responses.remove(0).partitions.remove(0);
        assert_ne!(fetched.error_code, millrace_tests::ErrorCode::OffsetOutOfRange.code());
        seen.extend(values(&decode(&fetched.records)));
    }
}

fn survive(signal: Signal, flush_messages: i64) {
    let mut rng = seeded_rng();
    let mut broker = Broker::start();
    let configs = [("internal.segment.bytes", "200000"), ("flush.messages", &flush_messages.to_string())];
    let topic = broker.client().create_topic("t", PARTITIONS, &configs);
    let mut producers = [(); PRODUCERS].map(|()| Producer {
        id: broker.client().init_producer(),
        rng: rng.fork(),
        next_sequence: 0,
        unacknowledged: VecDeque::new(),
        acknowledged: Vec::new(),
    });
    let mut seen = Vec::new();
    for _ in 0..5 {
        let progress = AtomicUsize::new(0);
        thread::scope(|scope| {
            let (topic, progress, seen) = (&topic, &progress, &mut seen);
            let consumer = broker.client();
            scope.spawn(move || follow(consumer, topic, seen));
            let running = producers.each_mut().map(|producer| {
                let client = broker.client();
                scope.spawn(move || producer.run(client, topic, Some(progress)))
            });
            let goal = rng.usize(20..200);
            let mut failed = false;
            wait_until("acknowledgements", || {
                failed = running.iter().any(|thread| thread.is_finished());
                failed || progress.load(Ordering::Relaxed) >= goal
            });
            let exit = broker.end_with(signal);
            assert!(!failed && exit.status.success() == (signal != Signal::KILL), "{}", exit.status);
        });
        broker.set("num.shards", rng.usize(1..=3));
        broker.restart();
    }

    let mut acknowledged = Vec::new();
    for mut producer in producers {
        producer.run(broker.client(), &topic, None).unwrap();
        acknowledged.append(&mut producer.acknowledged);
    }
    acknowledged.sort();
    let mut stored = Vec::new();
    for partition in 0..PARTITIONS {
        let records = broker.client().read_all(&topic, partition);
        stored.extend(
            records.iter().zip(values(&records)).map(|(record, value)| (partition, record.offset, value)),
        );
        for producer in
            values(&records).iter().map(|value| &value[..4]).collect::<std::collections::HashSet<_>>()
        {
            assert!(values(&records).iter().filter(|value| value.starts_with(producer)).is_sorted());
        }
    }
    assert_eq!(stored.len(), acknowledged.len());
    assert!(stored == acknowledged, "an acknowledged record is not at its offset");
    assert!(
        seen.iter().eq(stored[..seen.len()].iter().map(|(.., value)| value)),
        "a consumer saw something else"
    );
}

#[test]
fn kill_9_loses_and_doubles_nothing() {
    survive(Signal::KILL, i64::MAX);
}

#[test]
fn kill_9_loses_and_doubles_nothing_when_every_write_is_synced() {
    survive(Signal::KILL, 1);
}

#[test]
fn sigterm_under_load_is_clean() {
    survive(Signal::TERM, i64::MAX);
}
