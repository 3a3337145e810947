//! ListTransactions and DescribeTransactions.

use std::collections::BTreeSet;

use kafka_protocol::messages::ListTransactionsRequest;
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState as Described};
use kafka_protocol::messages::list_transactions_response::TransactionState as Listed;
use kafka_protocol::protocol::StrBytes;
use millrace_wire::ErrorCode;
use regex::bytes::Regex;

use super::record::Transaction;
use super::{Coordinator, Status};
use crate::pattern;

/// Kafka passes through these two in memory. They are valid in a filter, and match nothing.
const FLEETING_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

pub struct ListFilter {
    /// `None` for any.
    states: Option<Vec<Status>>,
    producer_ids: BTreeSet<i64>,
    min_duration_ms: Option<i64>,
    pattern: Option<Regex>,
    pub unknown_states: Vec<StrBytes>,
}

impl ListFilter {
    pub fn new(request: &ListTransactionsRequest) -> Result<Self, ErrorCode> {
        let names: indexmap::IndexSet<&str> = request.state_filters.iter().map(StrBytes::as_str).collect();
        let is_known =
            |name: &str| FLEETING_STATES.contains(&name) || Status::ALL.iter().any(|it| it.name() == name);
        let source = request.transactional_id_pattern.as_deref().filter(|source| !source.is_empty());
        let pattern = source.map(pattern::compile_for_text).transpose();
        Ok(Self {
            states: (!names.is_empty())
                .then(|| Status::ALL.into_iter().filter(|status| names.contains(status.name())).collect()),
            producer_ids: request.producer_id_filters.iter().map(|id| id.0).collect(),
            min_duration_ms: Some(request.duration_filter).filter(|&duration_ms| duration_ms >= 0),
            pattern: pattern.map_err(|_| ErrorCode::InvalidRegularExpression)?,
            unknown_states: names.iter().filter(|name| !is_known(name)).map(|name| text(name)).collect(),
        })
    }

    fn admits(&self, id: &str, transaction: &Transaction, now_ms: i64) -> bool {
        self.states.as_ref().is_none_or(|states| states.contains(&transaction.status))
            && (self.producer_ids.is_empty() || self.producer_ids.contains(&transaction.producer.id))
            && self
                .min_duration_ms
                .is_none_or(|min_ms| now_ms.saturating_sub(transaction.started_at_ms) > min_ms)
            && self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(id.as_bytes()))
    }
}

fn text(value: &str) -> StrBytes {
    StrBytes::from_string(value.to_owned())
}

impl Coordinator {
    pub fn list(&self, filter: &ListFilter) -> Vec<Listed> {
        let admitted =
            self.transactions.iter().filter(|(id, known)| filter.admits(id, known, self.now.unix_ms));
        let listed = admitted.map(|(id, known)| {
            Listed::default()
                .with_transactional_id(text(id).into())
                .with_producer_id(known.producer.id.into())
                .with_transaction_state(known.status.name().into())
        });
        listed.collect()
    }

    pub fn describe(&self, id: &str) -> Result<Described, ErrorCode> {
        let known = self.transactions.get(id).ok_or(ErrorCode::TransactionalIdNotFound)?;
        let topics = known.partitions.topics().map(|(topic, indexes)| {
            TopicData::default()
                .with_topic(text(topic).into())
                .with_partitions(indexes.iter().copied().collect())
        });
        Ok(Described::default()
            .with_transactional_id(text(id).into())
            .with_transaction_state(known.status.name().into())
            .with_transaction_timeout_ms(known.timeout_ms)
            .with_transaction_start_time_ms(known.started_at_ms)
            .with_producer_id(known.producer.id.into())
            .with_producer_epoch(known.producer.epoch)
            .with_topics(topics.collect()))
    }
}
