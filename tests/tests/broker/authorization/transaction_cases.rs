//! The table's cases for the APIs of transactions.

use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, ApiKey, DescribeTransactionsRequest, InitProducerIdRequest,
    ListTransactionsRequest, TxnOffsetCommitRequest,
};
use millrace_state::access::ResourceType;
use millrace_tests::groups::group_id;
use millrace_tests::markers::{ABORT, COMMIT, marker};
use millrace_tests::{text, topic_name};

use super::table::{Case, probe, unless_shown};

/// Later ones are for brokers.
const LAST_CLIENT_VERSION: i16 = 3;

pub const CASES: &[Case] = &[
    (ApiKey::InitProducerId, |scene| {
        let request = InitProducerIdRequest::default().with_transactional_id(Some(text(scene.name).into()));
        probe(request.with_transaction_timeout_ms(600_000), |it| it.error_code)
    }),
    (ApiKey::AddPartitionsToTxn, |scene| {
        let request = scene.transactor().add_request(&scene.topic, &[0]);
        Box::new(move |client, version| {
            let response = client.call(&request, version.min(LAST_CLIENT_VERSION));
            response.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
        })
    }),
    (ApiKey::AddOffsetsToTxn, |scene| {
        let transactor = scene.transactor();
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(transactor.id)
            .with_producer_id(transactor.producer.0.into())
            .with_producer_epoch(transactor.producer.1)
            .with_group_id(group_id(scene.name));
        probe(request, |it| it.error_code)
    }),
    (ApiKey::EndTxn, |scene| {
        let mut transactor = scene.transactor();
        transactor.send(&scene.topic, 0, "pending").unwrap();
        probe(transactor.end_request(COMMIT), |it| it.error_code)
    }),
    (ApiKey::WriteTxnMarkers, |scene| {
        let marker = marker(&scene.topic, &[0], (7, 3), ABORT);
        Box::new(move |client, version| client.write_marker(marker.clone(), (version >= 2).then_some(2))[0])
    }),
    (ApiKey::TxnOffsetCommit, |scene| {
        let transactor = scene.transactor();
        let topic = TxnOffsetCommitRequestTopic::default().with_name(topic_name(scene.name));
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(transactor.id)
            .with_producer_id(transactor.producer.0.into())
            .with_producer_epoch(transactor.producer.1)
            .with_group_id(group_id(scene.name))
            .with_topics(vec![topic.with_partitions(vec![TxnOffsetCommitRequestPartition::default()])]);
        probe(request, |it| it.topics[0].partitions[0].error_code)
    }),
    (ApiKey::DescribeTransactions, |scene| {
        let request =
            DescribeTransactionsRequest::default().with_transactional_ids(vec![scene.transactor().id]);
        probe(request, |it| it.transaction_states[0].error_code)
    }),
    (ApiKey::ListTransactions, |scene| {
        scene.transactor();
        probe(ListTransactionsRequest::default(), |it| {
            unless_shown(!it.transaction_states.is_empty(), ResourceType::TransactionalId)
        })
    }),
];
