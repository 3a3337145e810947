//! The transaction coordinator's APIs.

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, ListTransactionsRequest};
use millrace_tests::groups::group_id;
use millrace_tests::transactions::{Flow, Transactor};
use millrace_tests::{Broker, Client, ErrorCode, Topic, text};

fn begin(broker: &Broker, client: &mut Client, version: i16) -> (Transactor, Topic) {
    let name = format!("v{version}");
    let (producer, topic) =
        (Transactor::start(broker.address(), &name, Flow::Older), client.create_topic(&name, 2, &[]));
    producer.add(&topic, &[0]).unwrap();
    (producer, topic)
}

fn fenced(version: i16) -> i16 {
    if version >= 2 { ErrorCode::ProducerFenced } else { ErrorCode::InvalidProducerEpoch }.code()
}

pub fn add_partitions(broker: &Broker, client: &mut Client, version: i16) {
    let (producer, topic) = begin(broker, client, version);
    let mut add = |partitions: &[i32], epoch, verify_only| {
        let mut request = producer.add_request(&topic, partitions).with_v3_and_below_producer_epoch(epoch);
        if version >= 4 {
            let asked = AddPartitionsToTxnTransaction::default()
                .with_transactional_id(producer.id.clone())
                .with_producer_id(producer.producer.0.into())
                .with_producer_epoch(epoch)
                .with_verify_only(verify_only)
                .with_topics(request.v3_and_below_topics);
            request = AddPartitionsToTxnRequest::default().with_transactions(vec![asked]);
        }
        let response = client.call(&request, version);
        let batched = response.results_by_transaction.iter().flat_map(|it| &it.topic_results);
        let results =
            batched.chain(&response.results_by_topic_v3_and_below).flat_map(|it| &it.results_by_partition);
        Vec::from_iter(results.map(|it| it.partition_error_code))
    };
    let unknown = [ErrorCode::OperationNotAttempted, ErrorCode::UnknownTopicOrPartition];
    assert_eq!(add(&[1, 2], 0, false), unknown.map(|error| error.code()));
    assert_eq!(add(&[1], 1, false), [fenced(version)]);
    if version >= 4 {
        assert_eq!(add(&[0, 1], 0, true), [0, ErrorCode::TransactionAbortable.code()]);
    }
    assert_eq!(add(&[1], 0, false), [0]);
    assert_eq!(producer.describe().unwrap().topics[0].partitions, [0, 1]);
}

pub fn add_offsets(broker: &Broker, client: &mut Client, version: i16) {
    let (producer, _) = begin(broker, client, version);
    let request = AddOffsetsToTxnRequest::default()
        .with_transactional_id(producer.id.clone())
        .with_producer_id(producer.producer.0.into())
        .with_group_id(group_id("g"));
    assert_eq!(client.call(&request.clone().with_producer_epoch(1), version).error_code, fenced(version));
    assert_eq!(client.call(&request, version).error_code, 0);
    let added = producer.describe().unwrap().topics.remove(0);
    assert_eq!((added.topic.as_str(), added.partitions), ("__consumer_offsets", vec![1]));
}

pub fn end(broker: &Broker, client: &mut Client, version: i16) {
    let (producer, _) = begin(broker, client, version);
    let request = producer.end_request(true);
    assert_eq!(client.call(&request.clone().with_producer_epoch(1), version).error_code, fenced(version));
    let response = client.call(&request, version);
    assert_eq!((response.error_code, response.producer_epoch), (0, if version >= 5 { 1 } else { -1 }));
    producer.await_state("CompleteCommit");
}

pub fn describe(broker: &Broker, client: &mut Client, version: i16) {
    let (mut producer, _) = begin(broker, client, version);
    let described = producer.describe().unwrap();
    assert_eq!(
        (described.transaction_state.as_str(), described.transaction_timeout_ms),
        ("Ongoing", 600_000)
    );
    producer.id = text("unknown").into();
    assert_eq!(producer.describe(), Err(ErrorCode::TransactionalIdNotFound));
}

pub fn list(broker: &Broker, client: &mut Client, version: i16) {
    begin(broker, client, version);
    let request = ListTransactionsRequest::default().with_state_filters(vec![text("Ongoing"), text("Open")]);
    let response = client.call(&request, version);
    assert_eq!((response.error_code, response.unknown_state_filters), (0, vec![text("Open")]));
    assert_eq!(response.transaction_states.len(), version as usize + 1);
    if version >= 2 {
        let response = client.call(&request.with_transactional_id_pattern(Some(text("("))), version);
        assert_eq!(response.error_code, ErrorCode::InvalidRegularExpression.code());
    }
}
