//! A transaction's first batch in a partition waits until its coordinator has confirmed or added the
//! partition (KIP-890). The producer's later batches for that partition line up behind it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use bytes::BytesMut;
use foldhash::HashMap;
use futures_util::FutureExt;
use millrace_log::Guard;
use millrace_runtime::{self as runtime, Budget, Permit, Signal, now_ms, steady_ms};
use millrace_wire::{ErrorCode, TopicPartition};

use super::produce::{Append, Outcomes, Terms};
use crate::partition::{CommitListener, Partition};
use crate::shard::Shard;
use crate::transactions;

const FIRST_VERSION_WITH_ABORTABLE: i16 = 11;
const FIRST_VERSION_ADDING_PARTITIONS: i16 = 12;
const WAITING_BYTES: usize = 32 << 20;
const OVERHEAD_BYTES: usize = 512;
/// A batch that has stood in line for this long is given up.
const MAX_WAIT_MS: i64 = 30_000;
/// Only a marker that comes during a verification calls for another.
const MAX_ATTEMPTS: usize = 3;

/// What the transactional batches of one request share.
pub struct Transaction {
    id: String,
    version: i16,
}

impl Transaction {
    /// `None` if its batches may be appended unverified.
    pub fn of(shard: &Shard, id: String, version: i16) -> Option<Arc<Self>> {
        let transaction = Self { id, version };
        (transaction.adds_partitions() || shard.view().verifies_transactions).then(|| Arc::new(transaction))
    }

    fn adds_partitions(&self) -> bool {
        self.version >= FIRST_VERSION_ADDING_PARTITIONS
    }

    /// What the producer is told of its coordinator's refusal.
    fn explain(&self, code: ErrorCode) -> (ErrorCode, Option<String>) {
        use ErrorCode::*;
        let not_added = || (InvalidTxnState, Some("the partition was not added to the transaction".into()));
        match code {
            ProducerFenced => (InvalidProducerEpoch, None),
            InvalidTxnState => not_added(),
            TransactionAbortable if self.version < FIRST_VERSION_WITH_ABORTABLE => not_added(),
            ConcurrentTransactions if self.adds_partitions() => (code, None),
            // Every producer retries after this code, and does not ask for metadata first.
            ConcurrentTransactions
            | NetworkException
            | CoordinatorLoadInProgress
            | CoordinatorNotAvailable
            | NotCoordinator => (NotEnoughReplicas, Some(format!("cannot verify the transaction: {code}"))),
            _ => (code, None),
        }
    }
}

/// The batches that wait on one shard.
pub struct Verifications {
    /// Their own, as the coordinator's traffic needs the memory for requests.
    memory: Rc<Budget>,
    /// The last request in line, by partition and producer.
    lines: RefCell<HashMap<(TopicPartition, i64), Rc<Turn>>>,
}

#[derive(Default)]
struct Turn {
    is_over: Cell<bool>,
    ended: Signal,
}

impl Default for Verifications {
    fn default() -> Self {
        Self { memory: Budget::new(WAITING_BYTES), lines: RefCell::default() }
    }
}

/// Gives the memory back once the batch is written.
impl CommitListener for Permit {
    fn settle(&self, _: usize, _: Result<(), ErrorCode>) {}
}

struct Waiting {
    tag: usize,
    append: Append,
    memory: Permit,
}

fn line_of(append: &Append) -> (TopicPartition, i64) {
    (append.partition, append.header.producer_id)
}

pub(super) fn must_wait(owner: &Shard, append: &Append) -> bool {
    let (producer_id, epoch) = (append.header.producer_id, append.header.producer_epoch);
    owner.verifications.lines.borrow().contains_key(&line_of(append))
        || owner.partition(append.partition).is_ok_and(|it| !it.log().is_in_transaction(producer_id, epoch))
}

fn guard(partition: &Partition, append: &Append, transaction: &Transaction) -> Option<Guard> {
    let header = &append.header;
    // Each transaction has an epoch of its own there, so its sequences start anew.
    let first_sequence = if transaction.adds_partitions() { 0 } else { header.base_sequence };
    partition.log().guard(header.producer_id, header.producer_epoch, first_sequence, now_ms())
}

/// Takes over the batches that [`must_wait`], each with its tag in `outcomes`.
pub(super) fn start(owner: &Rc<Shard>, appends: Vec<(usize, Append)>, terms: Terms, outcomes: Rc<Outcomes>) {
    let Some((_, first)) = appends.first() else { return };
    let Some(transaction) = first.transaction.clone() else { return };
    let producer = (first.header.producer_id, first.header.producer_epoch);
    let mut waiting = Vec::with_capacity(appends.len());
    for (tag, mut append) in appends {
        let bytes = append.batch.len() + transaction.id.len() + OVERHEAD_BYTES;
        if (append.header.producer_id, append.header.producer_epoch) != producer {
            let message = "the request has batches of more than one producer or epoch";
            outcomes.refuse(tag, (ErrorCode::InvalidProducerIdMapping, Some(message.into())));
        } else if let Some(memory) = owner.verifications.memory.take(bytes).now_or_never() {
            // A part of a request's buffer would keep all of it.
            append.batch = BytesMut::from(&append.batch[..]);
            waiting.push(Waiting { tag, append, memory });
        } else {
            // The guard notes its sequence, so that no later batch takes its place.
            owner.partition(append.partition).ok().and_then(|it| guard(&it, &append, &transaction));
            let message = "too many batches wait for their transactions to be verified";
            outcomes.refuse(tag, (ErrorCode::NotEnoughReplicas, Some(message.into())));
        }
    }
    let (turn, own_lines) = (Rc::<Turn>::default(), waiting.iter().map(|it| line_of(&it.append)));
    let own_lines: Vec<_> = own_lines.collect();
    let lines = &mut *owner.verifications.lines.borrow_mut();
    let ahead = own_lines.iter().filter_map(|&line| lines.insert(line, turn.clone()));
    let ahead: Vec<_> = ahead.filter(|other| !Rc::ptr_eq(other, &turn)).collect();
    let request = Request { owner: owner.clone(), transaction, producer, terms, outcomes };
    runtime::spawn(request.run(waiting, ahead, turn, own_lines));
}

/// One owner's waiting part of a request.
struct Request {
    owner: Rc<Shard>,
    transaction: Arc<Transaction>,
    producer: (i64, i16),
    terms: Terms,
    outcomes: Rc<Outcomes>,
}

impl Request {
    async fn run(
        self,
        mut waiting: Vec<Waiting>,
        ahead: Vec<Rc<Turn>>,
        turn: Rc<Turn>,
        own_lines: Vec<(TopicPartition, i64)>,
    ) {
        let deadline_ms = steady_ms() + MAX_WAIT_MS;
        for other in ahead {
            other.ended.until(|| other.is_over.get()).await;
        }
        for _ in 0..MAX_ATTEMPTS {
            if !waiting.is_empty() && steady_ms() < deadline_ms {
                waiting = self.attempt(waiting).await;
            }
        }
        for Waiting { tag, .. } in waiting {
            self.outcomes.refuse(tag, self.transaction.explain(ErrorCode::CoordinatorNotAvailable));
        }
        let lines = &mut *self.owner.verifications.lines.borrow_mut();
        for line in own_lines {
            if lines.get(&line).is_some_and(|last| Rc::ptr_eq(last, &turn)) {
                lines.remove(&line);
            }
        }
        turn.is_over.set(true);
        turn.ended.raise();
    }

    /// Appends or refuses each batch, but for those whose guards a marker has broken.
    async fn attempt(&self, waiting: Vec<Waiting>) -> Vec<Waiting> {
        let (mut guarded, mut partitions) = (Vec::new(), Vec::new());
        for batch in waiting {
            let partition = self.owner.partition(batch.append.partition).ok();
            match partition.and_then(|it| Some((guard(&it, &batch.append, &self.transaction)?, it))) {
                Some((guard, partition)) => {
                    partitions.push((partition.topic_name().clone(), partition.id.partition));
                    guarded.push((batch, guard));
                }
                None => self.append(batch),
            }
        }
        if guarded.is_empty() {
            return Vec::new();
        }
        let ((producer_id, epoch), transaction) = (self.producer, &self.transaction);
        let adds = transaction.adds_partitions();
        let verdicts =
            transactions::verify(&self.owner, &transaction.id, producer_id, epoch, partitions, adds).await;
        let mut unsettled = Vec::new();
        for ((batch, guard), verdict) in guarded.into_iter().zip(verdicts) {
            let partition = self.owner.partition(batch.append.partition);
            match verdict.map(|()| partition.map(|it| it.log().check_guard(producer_id, epoch, Some(guard))))
            {
                Err(code) => self.outcomes.refuse(batch.tag, transaction.explain(code)),
                Ok(Ok(Err(refusal))) if refusal.code == ErrorCode::InvalidTxnState => unsettled.push(batch),
                // The append refuses an old epoch, and a partition that is no longer led here.
                Ok(_) => self.append(batch),
            }
        }
        unsettled
    }

    fn append(&self, Waiting { tag, append, memory }: Waiting) {
        self.outcomes.append(tag, append, self.terms, Some(&Rc::new(memory)));
    }
}
