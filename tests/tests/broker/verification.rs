//! Produce requests that overlap while a transaction's coordinator is asked.

use millrace_tests::markers::{produce, transactional_batch};
use millrace_tests::transactions::{FLOWS, Flow, Transactor};
use millrace_tests::{Broker, ErrorCode};

#[test]
fn batches_keep_their_order_behind_one_that_is_being_verified() {
    let broker = Broker::setup().set("transaction.state.log.num.partitions", 1).start();
    let mut client = broker.client();
    for (flow, version) in FLOWS.into_iter().zip([11, 12]) {
        let (id, values) = (format!("{flow:?}"), Vec::from_iter((0..40).map(|it| it.to_string())));
        let topic = client.create_topic(&id, 4, &[]);
        let mut producer = Transactor::start(broker.address(), &id, flow);
        if flow == Flow::Older {
            producer.add(&topic, &[0, 1, 2, 3]).unwrap();
        }
        // Each partition joins ten requests after the one before, and all go in one write.
        let requests = values.iter().zip(0..).map(|(value, nth)| {
            let batch =
                |index: i32| (index, transactional_batch(producer.producer, nth - 10 * index, &[value]));
            client.frame(&produce(&id, &topic, (0..=nth / 10).map(batch)), version)
        });
        let (frames, sent): (Vec<_>, Vec<_>) = requests.unzip();
        std::io::Write::write_all(client.stream(), &frames.concat()).unwrap();
        for sent in sent {
            let answers = client.receive(sent).responses.remove(0).partition_responses;
            assert!(answers.iter().all(|it| it.error_code == 0), "{answers:?}");
        }
        producer.end(true).unwrap();
        for index in 0..4 {
            assert_eq!(producer.settled_values(&topic, index), values[10 * index as usize..]);
        }
    }
}

#[test]
fn a_request_cannot_slip_another_producer_past_the_coordinator() {
    let broker = Broker::setup().set("transaction.state.log.num.partitions", 1).set("num.shards", 1).start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 2, &[]);
    let producer = Transactor::start(broker.address(), "id", Flow::Newer).producer;
    let batches = [producer, (producer.0 + 1, 0)].map(|it| transactional_batch(it, 0, &["a"]));
    let answers = client.call(&produce("id", &topic, (0..).zip(batches)), 12).responses.remove(0);
    let codes: Vec<_> = answers.partition_responses.iter().map(|it| it.error_code).collect();
    assert_eq!(codes, [0, ErrorCode::InvalidProducerIdMapping.code()]);
}
