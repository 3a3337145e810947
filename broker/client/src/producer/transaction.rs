//! Transactions, in both of Kafka's flows.
//!
//! Under KIP-890 a Produce request adds its partitions by itself, and each transaction has a new epoch. In the older
//! flow the coordinator must hear of a partition first. Calls to the coordinator block. Java's producer likewise
//! sends no batch while one is under way.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest, TransactionalId,
};
use millrace_wire::ErrorCode;

use super::dispatch::Identity;
use super::{Producer, ProducerConfig};
use crate::network::deadline_after;
use crate::{ClientError, Cluster, Connection, Settings, text, topic_name};

/// As in Java: the last transaction's markers take less time than `retry.backoff.ms`.
const FIRST_PARTITIONS_BACKOFF: Duration = Duration::from_millis(20);
/// The last version of Produce that adds no partition to a transaction.
const OLDER_FLOW_PRODUCE_VERSION: i16 = 11;
const TRANSACTION_KEY_TYPE: i8 = 1;

#[derive(Clone, Debug)]
pub struct TransactionConfig {
    pub id: String,
    pub timeout: Duration,
    /// Keeps to the older flow even if the cluster offers KIP-890's.
    pub older_flow: bool,
}

impl TransactionConfig {
    /// Takes its own keys out of `settings`, if they have a `transactional.id`.
    pub fn take_from(settings: &mut Settings) -> Result<Option<Self>, ClientError> {
        let Some(id) = settings.take("transactional.id") else { return Ok(None) };
        if id.is_empty() {
            return Err(ClientError::Config("transactional.id must not be empty".to_owned()));
        }
        let timeout = settings.take_millis("transaction.timeout.ms", 60_000)?;
        Ok(Some(Self { id, timeout, older_flow: false }))
    }

    pub fn check(&self, producer: &ProducerConfig) -> Result<(), ClientError> {
        if producer.idempotent {
            return Ok(());
        }
        let message = "transactions need enable.idempotence=true, acks=all and retries above 0";
        Err(ClientError::Config(message.to_owned()))
    }
}

pub(super) struct Transaction {
    config: TransactionConfig,
    cluster: Cluster,
    coordinator: Option<String>,
    max_block: Duration,
    retry_backoff: Duration,
    producer: (i64, i16),
    bumps_epochs: bool,
    /// Whether the coordinator may know of a partition.
    is_open: bool,
    /// Why it can only be aborted.
    pub failure: Option<ClientError>,
    pub waited: Duration,
}

impl Transaction {
    pub fn id(&self) -> &str {
        &self.config.id
    }

    pub fn max_produce_version(&self) -> i16 {
        if self.bumps_epochs { i16::MAX } else { OLDER_FLOW_PRODUCE_VERSION }
    }

    fn wire_id(&self) -> TransactionalId {
        TransactionalId(text(self.id()))
    }

    /// Follows the coordinator and retries, for up to `max.block.ms`. `exchange` gives a code and an answer.
    fn call<T>(
        &mut self,
        doing: &str,
        busy_backoff: Duration,
        exchange: impl Fn(&mut Connection) -> Result<(i16, T), ClientError>,
    ) -> Result<T, ClientError> {
        let (started, deadline) = (Instant::now(), deadline_after(self.max_block));
        let context = |id: &str| format!("{doing} for the transactional id {id:?}");
        let outcome = loop {
            let attempt = self.connection().and_then(&exchange);
            let checked = attempt
                .and_then(|(code, answer)| ClientError::check(code, || context(self.id())).map(|()| answer));
            let (error, backoff) = match checked {
                Err(error) if error.code() == Some(ErrorCode::ConcurrentTransactions) => {
                    (error, busy_backoff)
                }
                Err(error) if error.is_retriable() => {
                    self.coordinator = None;
                    (error, self.retry_backoff)
                }
                outcome => break outcome,
            };
            if Instant::now() + backoff >= deadline {
                let doing = format!("{} (last failure: {error})", context(self.id()));
                break Err(ClientError::Timeout { doing, after: self.max_block });
            }
            std::thread::sleep(backoff);
        };
        self.waited += started.elapsed();
        outcome
    }

    fn connection(&mut self) -> Result<&mut Connection, ClientError> {
        let address = match self.coordinator.take() {
            Some(address) => address,
            None => self.cluster.find_coordinator(&self.config.id, TRANSACTION_KEY_TYPE)?.address(),
        };
        self.cluster.at(self.coordinator.insert(address))
    }

    /// Gets a new epoch, which fences earlier producers and aborts what they left open.
    fn init(&mut self) -> Result<(), ClientError> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.wire_id()))
            .with_transaction_timeout_ms(self.config.timeout.as_millis().try_into().unwrap_or(i32::MAX))
            .with_producer_id(self.producer.0.into())
            .with_producer_epoch(self.producer.1);
        let (producer, level) = self.call("asking for a producer id", self.retry_backoff, |connection| {
            let answer = connection.request(&request, 3..=5)?;
            let producer = (answer.producer_id.0, answer.producer_epoch);
            Ok((answer.error_code, (producer, connection.transaction_version())))
        })?;
        (self.producer, self.bumps_epochs) = (producer, level >= 2 && !self.config.older_flow);
        Ok(())
    }

    fn add(&mut self, topics: Vec<AddPartitionsToTxnTopic>) -> Result<(), ClientError> {
        let was_open = std::mem::replace(&mut self.is_open, true);
        if self.bumps_epochs {
            return Ok(());
        }
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.wire_id())
            .with_v3_and_below_producer_id(self.producer.0.into())
            .with_v3_and_below_producer_epoch(self.producer.1)
            .with_v3_and_below_topics(topics);
        let backoff = self.retry_backoff.min(if was_open { Duration::MAX } else { FIRST_PARTITIONS_BACKOFF });
        self.call("adding partitions to a transaction", backoff, |connection| {
            let topics = connection.request(&request, 0..=3)?.results_by_topic_v3_and_below;
            let codes = topics.iter().flat_map(|topic| &topic.results_by_partition);
            let mut codes = codes.map(|partition| partition.partition_error_code);
            let cause = codes.find(|&code| code != 0 && code != ErrorCode::OperationNotAttempted.code());
            Ok((cause.unwrap_or(0), ()))
        })
    }

    fn end(&mut self, commits: bool) -> Result<(), ClientError> {
        // After a failure the older flow has gaps in its sequences, which only a new epoch closes.
        if self.failure.is_some() && !self.bumps_epochs {
            return self.init();
        }
        let request = EndTxnRequest::default()
            .with_transactional_id(self.wire_id())
            .with_producer_id(self.producer.0.into())
            .with_producer_epoch(self.producer.1)
            .with_committed(commits);
        let versions = if self.bumps_epochs { 5..=5 } else { 0..=4 };
        let doing = if commits { "committing a transaction" } else { "aborting a transaction" };
        let next = self.call(doing, self.retry_backoff, |connection| {
            let answer = connection.request(&request, versions.clone())?;
            Ok((answer.error_code, (answer.producer_id.0, answer.producer_epoch)))
        })?;
        if self.bumps_epochs && next.0 >= 0 {
            self.producer = next;
        }
        Ok(())
    }
}

impl<T: Copy> Producer<T> {
    /// A producer whose every record is part of a transaction. The first one after the last end begins the next.
    pub fn transactional(
        config: ProducerConfig,
        transaction: TransactionConfig,
    ) -> Result<Self, ClientError> {
        transaction.check(&config)?;
        let network = &config.network;
        let mut transaction = Transaction {
            config: transaction,
            cluster: Cluster::open(network)?,
            coordinator: None,
            max_block: config.max_block,
            retry_backoff: network.retry_backoff,
            producer: (-1, -1),
            bumps_epochs: false,
            is_open: false,
            failure: None,
            waited: Duration::ZERO,
        };
        transaction.init()?;
        let identity = Identity::Known { id: transaction.producer.0, epoch: transaction.producer.1 };
        Ok(Self { identity, transaction: Some(Box::new(transaction)), ..Self::new(config)? })
    }

    /// Flushes, and commits unless a record has failed: then only [`Self::abort`] is left. After a timeout the
    /// outcome is unknown, and it may be called again.
    pub fn commit(&mut self) -> Result<(), ClientError> {
        self.flush()?;
        self.transaction()?.failure.clone().map_or(Ok(()), Err)?;
        self.end_transaction(true)
    }

    /// Fails the records that have not left yet, waits for the others, and aborts.
    pub fn abort(&mut self) -> Result<(), ClientError> {
        self.transaction()?;
        loop {
            for queue in 0..self.queues.len() {
                while let Some(batch) = self.queues[queue].give_up() {
                    let error = ClientError::Other("the transaction was aborted".to_owned());
                    self.finish(queue, batch, Err(error), Instant::now());
                }
            }
            if self.pending_records == 0 {
                return self.end_transaction(false);
            }
            self.poll(self.config.delivery_timeout)?;
        }
    }

    fn transaction(&mut self) -> Result<&mut Transaction, ClientError> {
        let missing = || ClientError::Config("this producer has no transactional.id".to_owned());
        self.transaction.as_deref_mut().ok_or_else(missing)
    }

    fn end_transaction(&mut self, commits: bool) -> Result<(), ClientError> {
        let transaction = self.transaction()?;
        let before = transaction.producer;
        if transaction.is_open || transaction.failure.is_some() {
            transaction.end(commits)?;
        }
        (transaction.is_open, transaction.failure) = (false, None);
        let (id, epoch) = transaction.producer;
        self.identity = Identity::Known { id, epoch };
        for queue in &mut self.queues {
            queue.is_in_transaction = false;
            if (id, epoch) != before {
                queue.restart_sequence(id, epoch);
            }
        }
        Ok(())
    }

    /// Sees to it that every partition with unsent records belongs to the transaction.
    pub(super) fn enlist_partitions(&mut self) -> Result<(), ClientError> {
        let Some(transaction) = &mut self.transaction else { return Ok(()) };
        let is_new = |&queue: &usize| {
            !self.queues[queue].is_in_transaction && self.queues[queue].oldest_unsent().is_some()
        };
        let new: Vec<usize> = self.listed.iter().copied().filter(is_new).collect();
        if new.is_empty() {
            return Ok(());
        }
        let mut by_topic = BTreeMap::<_, Vec<_>>::new();
        for &queue in &new {
            by_topic.entry(self.queues[queue].topic).or_default().push(self.queues[queue].partition);
        }
        let topics = by_topic.into_iter().map(|(topic, partitions)| {
            let name = topic_name(&self.topics[topic].name);
            AddPartitionsToTxnTopic::default().with_name(name).with_partitions(partitions)
        });
        transaction.add(topics.collect()).inspect_err(|error| transaction.failure = Some(error.clone()))?;
        new.into_iter().for_each(|queue| self.queues[queue].is_in_transaction = true);
        Ok(())
    }
}
