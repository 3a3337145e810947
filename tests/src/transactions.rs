//! A transactional producer made of raw requests, and a reader of what is committed.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, DescribeTransactionsRequest, EndTxnRequest, FindCoordinatorRequest,
    InitProducerIdRequest, ProduceRequest, TransactionalId,
};
use kafka_protocol::protocol::Request;

use crate::records::{self, Record};
use crate::{Client, ErrorCode, Topic, requests, text, topic_name, wait_for, wait_until};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// The producer adds its partitions, and keeps its epoch.
    Older,
    /// KIP-890's.
    Newer,
}

pub const FLOWS: [Flow; 2] = [Flow::Older, Flow::Newer];

/// Repeats each request, with whichever broker is in charge, while its error is one that clients retry.
#[derive(Clone)]
pub struct Transactor {
    /// Those that it asks where to go.
    pub brokers: Vec<String>,
    pub id: TransactionalId,
    pub flow: Flow,
    pub producer: (i64, i16),
    sequences: BTreeMap<(String, i32), i32>,
}

fn verdict(code: i16) -> Option<Result<(), ErrorCode>> {
    match ErrorCode::try_from_code(code) {
        None => Some(Ok(())),
        Some(error) if error.is_retriable() || error == ErrorCode::ConcurrentTransactions => None,
        Some(error) => Some(Err(error)),
    }
}

impl Transactor {
    #[track_caller]
    pub fn start(brokers: &str, id: &str, flow: Flow) -> Self {
        Self::with_timeout(brokers, id, flow, 600_000)
    }

    /// `brokers` are separated by commas.
    #[track_caller]
    pub fn with_timeout(brokers: &str, id: &str, flow: Flow, timeout_ms: i32) -> Self {
        let (brokers, id) = (brokers.split(',').map(String::from).collect(), text(id).into());
        let new = Self { brokers, id, flow, producer: (-1, -1), sequences: BTreeMap::new() };
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(new.id.clone()))
            .with_transaction_timeout_ms(timeout_ms);
        let response = new.ask(&request, 5, |response| response.error_code).expect("the id is initialised");
        Self { producer: (response.producer_id.0, response.producer_epoch), ..new }
    }

    fn any_broker(&self) -> Option<Client> {
        self.brokers.iter().find_map(|address| Client::try_connect(address).ok())
    }

    /// The coordinator's id and address.
    pub fn coordinator(&self) -> Option<(i32, String)> {
        let request = FindCoordinatorRequest::default().with_key(self.id.0.clone()).with_key_type(1);
        let found = self.any_broker()?.try_call(&request, 3).ok().filter(|found| found.error_code == 0)?;
        Some((found.node_id.0, format!("{}:{}", found.host, found.port)))
    }

    #[track_caller]
    pub fn ask<R: Request>(
        &self,
        request: &R,
        version: i16,
        code: fn(&R::Response) -> i16,
    ) -> Result<R::Response, ErrorCode> {
        wait_for("the transaction coordinator", || {
            let response =
                Client::try_connect(&self.coordinator()?.1).ok()?.try_call(request, version).ok()?;
            Some(verdict(code(&response))?.map(|()| response))
        })
    }

    pub fn add_request(&self, topic: &Topic, partitions: &[i32]) -> AddPartitionsToTxnRequest {
        let topic = AddPartitionsToTxnTopic::default().with_name(topic_name(&topic.name));
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(self.producer.0.into())
            .with_v3_and_below_producer_epoch(self.producer.1)
            .with_v3_and_below_topics(vec![topic.with_partitions(partitions.to_vec())])
    }

    #[track_caller]
    pub fn add(&self, topic: &Topic, partitions: &[i32]) -> Result<(), ErrorCode> {
        let added = self.ask(&self.add_request(topic, partitions), 3, |response| {
            response.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
        });
        added.map(drop)
    }

    fn leader(&self, topic: &Topic, partition: i32) -> Option<Client> {
        let metadata = self.any_broker()?.metadata(&[&topic.name]);
        let leader =
            metadata.topics[0].partitions.iter().find(|it| it.partition_index == partition)?.leader_id;
        let broker = metadata.brokers.iter().find(|broker| broker.node_id == leader)?;
        Client::try_connect(&format!("{}:{}", broker.host, broker.port)).ok()
    }

    pub fn produce_request(
        &self,
        topic: &Topic,
        partition: i32,
        sequence: i32,
        value: &str,
    ) -> ProduceRequest {
        let (producer_id, producer_epoch) = self.producer;
        let record =
            Record { transactional: true, producer_id, producer_epoch, sequence, ..records::record(value) };
        requests::produce(topic, [(partition, records::batch_of([record]))])
            .with_transactional_id(Some(self.id.clone()))
    }

    #[track_caller]
    pub fn send(&mut self, topic: &Topic, partition: i32, value: &str) -> Result<(), ErrorCode> {
        if self.flow == Flow::Older {
            self.add(topic, &[partition])?;
        }
        let next = self.sequences.entry((topic.name.clone(), partition)).or_default();
        let sequence = std::mem::replace(next, *next + 1);
        let request = self.produce_request(topic, partition, sequence, value);
        let version = if self.flow == Flow::Older { 11 } else { 12 };
        wait_for("an acknowledgement", || {
            let response = self.leader(topic, partition)?.try_call(&request, version).ok()?;
            verdict(response.responses[0].partition_responses[0].error_code)
        })
    }

    pub fn end_request(&self, commits: bool) -> EndTxnRequest {
        EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer.0.into())
            .with_producer_epoch(self.producer.1)
            .with_committed(commits)
    }

    #[track_caller]
    pub fn end(&mut self, commits: bool) -> Result<(), ErrorCode> {
        let version = if self.flow == Flow::Older { 4 } else { 5 };
        let response = self.ask(&self.end_request(commits), version, |response| response.error_code)?;
        if self.flow == Flow::Newer {
            self.producer = (response.producer_id.0, response.producer_epoch);
            self.sequences.clear();
        }
        Ok(())
    }

    pub fn describe_request(&self) -> DescribeTransactionsRequest {
        DescribeTransactionsRequest::default().with_transactional_ids(vec![self.id.clone()])
    }

    #[track_caller]
    pub fn describe(&self) -> Result<TransactionState, ErrorCode> {
        let request = self.describe_request();
        let mut response = self.ask(&request, 0, |response| response.transaction_states[0].error_code)?;
        Ok(response.transaction_states.remove(0))
    }

    #[track_caller]
    pub fn await_state(&self, state: &str) {
        wait_until(state, || self.describe().is_ok_and(|it| it.transaction_state.as_str() == state));
    }

    /// What a `read_committed` consumer gets, once no transaction is open in a partition that fits one fetch.
    #[track_caller]
    pub fn settled_values(&self, topic: &Topic, partition: i32) -> Vec<String> {
        let request = requests::fetch(topic, [(partition, 0)]).with_isolation_level(1);
        let fetched = wait_for("the partition's transactions to end", || {
            let mut response = self.leader(topic, partition)?.call(&request, requests::FETCH_VERSION);
            let fetched = response.responses.remove(0).partitions.remove(0);
            (fetched.error_code == 0 && fetched.last_stable_offset == fetched.high_watermark)
                .then_some(fetched)
        });
        let (aborted, mut aborting) = (fetched.aborted_transactions.unwrap_or_default(), BTreeSet::new());
        let mut found = records::decode(&fetched.records);
        found.retain(|record| {
            aborting.extend(
                aborted.iter().filter(|it| it.first_offset == record.offset).map(|it| it.producer_id.0),
            );
            if record.control {
                aborting.remove(&record.producer_id);
            }
            !record.control && !aborting.contains(&record.producer_id)
        });
        records::values(&found)
    }
}
