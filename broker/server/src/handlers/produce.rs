//! Produce: batches are validated on the connection's shard, and appended on their owners.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures_channel::oneshot;
use futures_util::FutureExt;
use kafka_protocol::messages::ApiKey;
use millrace_log::{Appended, Refusal};
use millrace_runtime::{Permit, now_ms, pause};
use millrace_state::access::{Operation, ResourceType};
use millrace_state::metadata::is_internal_topic;
use millrace_wire::batch::{self, BatchHeader, Compression, Rejection};
use millrace_wire::produce::{self, PartitionResponse, Request, TopicResponse};
use millrace_wire::{ErrorCode, TopicPartition};

use super::by_owner::ByOwner;
use super::verification::{self, Transaction};
use crate::authorize;
use crate::caller::Caller;
use crate::connection::Closing;
use crate::metrics::{self, Kind};
use crate::partition::{CommitListener, Partition};
use crate::replica_log::Acks;
use crate::setbacks::Turn;
use crate::shard::{PlacedTopic, Shard, ShardId};

/// Past this, a response names no single records: a small request could draw a huge one.
const MAX_RECORD_ERRORS: usize = 1000;

/// A partition's place in the response: the indexes of its topic and of itself.
type Place = (u32, u32);

pub(super) struct Append {
    place: Place,
    pub partition: TopicPartition,
    pub batch: BytesMut,
    pub header: BatchHeader,
    turn: Option<Turn>,
    /// Set if the batch may have to be verified.
    pub transaction: Option<Arc<Transaction>>,
}

struct Outcome {
    place: Place,
    offsets: Result<Offsets, (ErrorCode, Option<String>)>,
    log_start_offset: i64,
    turn: Option<Turn>,
}

struct Offsets {
    base_offset: i64,
    log_append_time_ms: i64,
}

/// A request whose batches have their places in the owners' queues.
#[derive(Default)]
pub struct Appending {
    wants_reply: bool,
    waits_for_followers: bool,
    topics: Vec<TopicResponse>,
    owners: Vec<oneshot::Receiver<Vec<Outcome>>>,
    /// Each ends once its owner has written its part. Asked for only if memory must go before the reply.
    writes: Vec<oneshot::Receiver<()>>,
    recompressed: Vec<Permit>,
}

#[derive(Clone, Copy)]
pub(super) struct Terms {
    acks: Acks,
    timeout_ms: i64,
    now_ms: i64,
}

pub async fn begin(shard: &Rc<Shard>, caller: &Caller, request: Request, version: i16) -> Appending {
    let (view, now_ms) = (shard.view(), now_ms());
    let (config, setbacks) = (&shard.node.config, &shard.node.setbacks);
    let admission = match &request.transactional_id {
        Some(id) if config.authorization.is_on && has_transactional_batch(&request) => authorize::require(
            config,
            &view.image,
            caller,
            Operation::Write,
            ResourceType::TransactionalId,
            id,
        ),
        _ => Ok(()),
    };
    let checks =
        Checks { acks: request.acks, transactional: request.transactional_id.is_some(), version, now_ms };
    let transaction = request.transactional_id.and_then(|id| Transaction::of(shard, id, version));
    let acks = if request.acks == -1 { Acks::All } else { Acks::Leader };
    let terms = Terms { acks, timeout_ms: request.timeout_ms.into(), now_ms };
    let mut appending = Appending { wants_reply: request.acks != 0, ..Appending::default() };
    appending.topics.reserve_exact(request.topics.len());
    let mut by_owner = ByOwner::new(shard);
    let mut record_errors_left = MAX_RECORD_ERRORS;
    for asked in request.topics {
        let topic = admission
            .and_then(|()| authorize::resolve(config, &view, caller, Operation::Write, &asked.topic));
        let mut partitions = Vec::with_capacity(asked.partitions.len());
        for produce::Partition { index, records } in asked.partitions {
            let place = (appending.topics.len() as u32, partitions.len() as u32);
            let mut response = PartitionResponse::failed(index, ErrorCode::UnknownServerError);
            let mut batch = records.unwrap_or_default();
            let room = match topic.ok().and_then(|topic| may_grow_to(topic, &batch)) {
                Some(bytes) => Some(Box::pin(appending.make_room(shard, &mut by_owner, terms, bytes)).await),
                None => None,
            };
            match checks.admit(topic, index, &mut batch).await {
                Ok((owner, partition, header)) => {
                    appending.waits_for_followers |= acks == Acks::All
                        && topic.is_ok_and(|it| it.image.partitions[index as usize].isr.len() > 1);
                    let transaction = transaction.clone().filter(|_| header.has(BatchHeader::TRANSACTIONAL));
                    // Its coordinator may have to wait for followers.
                    appending.waits_for_followers |= transaction.is_some();
                    if let Some(mut room) = room {
                        room.shrink_to(batch.capacity());
                        appending.recompressed.push(room);
                    }
                    let turn = setbacks.turn_of(&asked.topic, index, &header);
                    by_owner.push(owner, Append { place, partition, batch, header, turn, transaction });
                }
                Err(Rejection { code, message, record_errors }) => {
                    let header = BatchHeader::parse(&batch).ok();
                    setbacks.note(header.and_then(|it| setbacks.turn_of(&asked.topic, index, &it)), code);
                    (response.error, response.error_message) = (Some(code), message);
                    if let Some(left) = record_errors_left.checked_sub(record_errors.len()) {
                        (record_errors_left, response.record_errors) = (left, record_errors);
                    }
                }
            }
            partitions.push(response);
        }
        appending.topics.push(TopicResponse { topic: asked.topic, partitions });
    }
    appending.post(shard, by_owner, terms, appending.waits_for_followers).await;
    appending
}

fn has_transactional_batch(request: &Request) -> bool {
    let mut batches =
        request.topics.iter().flat_map(|it| &it.partitions).filter_map(|it| it.records.as_ref());
    batches.any(|batch| BatchHeader::parse(batch).is_ok_and(|header| header.has(BatchHeader::TRANSACTIONAL)))
}

/// The size that a compressed batch may reach, if its topic wants another codec.
fn may_grow_to(topic: &PlacedTopic, batch: &[u8]) -> Option<usize> {
    let rules = &topic.settings.rules;
    let target = rules.target_compression?;
    let source = BatchHeader::parse(batch).ok()?.compression()?;
    (source != target && source != Compression::None).then_some(rules.max_message_bytes as usize)
}

struct Checks {
    acks: i16,
    transactional: bool,
    version: i16,
    now_ms: i64,
}

impl Checks {
    async fn admit(
        &self,
        topic: Result<&PlacedTopic, ErrorCode>,
        partition: i32,
        batch: &mut BytesMut,
    ) -> Result<(ShardId, TopicPartition, BatchHeader), Rejection> {
        let reject = |code, message: Option<&str>| Rejection {
            code,
            message: message.map(str::to_owned),
            record_errors: Vec::new(),
        };
        let topic = topic.map_err(|code| reject(code, None))?;
        let owner = topic.owner(partition).map_err(|code| reject(code, None))?;
        if !(-1..=1).contains(&self.acks) {
            return Err(reject(ErrorCode::InvalidRequiredAcks, None));
        }
        if is_internal_topic(&topic.image.name) {
            return Err(reject(
                ErrorCode::InvalidTopicException,
                Some("only the broker writes to an internal topic"),
            ));
        }
        let header = batch::validate(batch, self.version, &topic.settings.rules, self.now_ms, pause).await?;
        if header.has(BatchHeader::TRANSACTIONAL) && !self.transactional {
            let message = "the batch is transactional, and the request has no transactional id";
            return Err(reject(ErrorCode::TransactionalIdAuthorizationFailed, Some(message)));
        }
        if header.has(BatchHeader::TRANSACTIONAL) && header.producer_id < 0 {
            return Err(reject(ErrorCode::InvalidRecord, Some("a transactional batch needs a producer id")));
        }
        Ok((owner, TopicPartition { topic: topic.image.id, partition }, header))
    }
}

/// One owner's part of a request. It replies when the last partition lets go of it.
pub(super) struct Outcomes {
    owner: Rc<Shard>,
    outcomes: RefCell<Vec<Outcome>>,
    reply: Cell<Option<oneshot::Sender<Vec<Outcome>>>>,
}

impl CommitListener for Outcomes {
    fn settle(&self, tag: usize, outcome: Result<(), ErrorCode>) {
        if let Err(code) = outcome {
            self.refuse(tag, (code, None));
        }
    }
}

impl Drop for Outcomes {
    fn drop(&mut self) {
        if let Some(reply) = self.reply.take() {
            let _ = reply.send(self.outcomes.take());
        }
    }
}

/// Its receiver hears when the last partition lets go of it.
impl CommitListener for oneshot::Sender<()> {
    fn settle(&self, _: usize, _: Result<(), ErrorCode>) {}
}

impl Outcomes {
    pub(super) fn refuse(&self, tag: usize, refusal: (ErrorCode, Option<String>)) {
        let outcome = &mut self.outcomes.borrow_mut()[tag];
        self.owner.node.setbacks.note(outcome.turn, refusal.0);
        outcome.offsets = Err(refusal);
    }

    /// `written` is let go once the batch is written.
    pub(super) fn append(
        self: &Rc<Self>,
        tag: usize,
        Append { partition, batch, header, turn, .. }: Append,
        Terms { acks, timeout_ms, now_ms }: Terms,
        written: Option<&Rc<impl CommitListener + 'static>>,
    ) {
        use ErrorCode::{NotLeaderOrFollower, OutOfOrderSequenceNumber};
        let partition = match self.owner.partition(partition) {
            Ok(partition) => partition,
            Err(code) => return self.refuse(tag, (code, None)),
        };
        self.outcomes.borrow_mut()[tag].log_start_offset = partition.log().start_offset();
        let hold_back = || self.hold_back(turn, &partition, header.producer_id).map(|code| (code, None));
        let offsets = if header.base_sequence > 0
            && partition.log().last_offset_of(header.producer_id).is_none()
            && let Some(held) = hold_back()
        {
            Err(held)
        } else {
            match partition.append(batch, &header, acks, now_ms) {
                Ok((Appended { duplicate, base_offset, log_append_time_ms, .. }, ticket)) => {
                    if !duplicate {
                        metrics::note_produced(partition.id.topic, &header);
                    }
                    partition.await_verdict(ticket, timeout_ms, self.clone(), tag);
                    if let Some(written) = written.cloned() {
                        partition.await_verdict(ticket.with_acks(Acks::Leader), timeout_ms, written, tag);
                    }
                    Ok(Offsets { base_offset, log_append_time_ms })
                }
                Err(Refusal { code: OutOfOrderSequenceNumber, .. }) if self.owner.control().is_cut_off() => {
                    return self.refuse(tag, (NotLeaderOrFollower, None));
                }
                Err(Refusal { code: code @ OutOfOrderSequenceNumber, message }) => {
                    Err(hold_back().unwrap_or((code, Some(message))))
                }
                Err(Refusal { code, message }) => return self.refuse(tag, (code, Some(message))),
            }
        };
        self.outcomes.borrow_mut()[tag].offsets = offsets;
    }

    /// The error for a batch that is not known to be its producer's next, if the next may still come.
    fn hold_back(&self, turn: Option<Turn>, partition: &Partition, producer_id: i64) -> Option<ErrorCode> {
        let setbacks = &self.owner.node.setbacks;
        if self.owner.view().image.brokers.len() > 1 && partition.is_new_leader_to(producer_id) {
            setbacks.suspect_former_leader(turn?);
        }
        setbacks.hold_back(turn?)
    }
}

fn append_all(
    owner: &Rc<Shard>,
    appends: Vec<Append>,
    terms: Terms,
    reply: oneshot::Sender<Vec<Outcome>>,
    written: Option<oneshot::Sender<()>>,
) {
    let written = written.map(Rc::new);
    let undecided = |it: &Append| Outcome {
        place: it.place,
        offsets: Err((ErrorCode::UnknownServerError, None)),
        log_start_offset: -1,
        turn: it.turn,
    };
    let outcomes = RefCell::new(appends.iter().map(undecided).collect());
    let listener = Rc::new(Outcomes { owner: owner.clone(), outcomes, reply: Cell::new(Some(reply)) });
    let mut unverified = Vec::new();
    for (tag, append) in appends.into_iter().enumerate() {
        if append.transaction.is_some() && verification::must_wait(owner, &append) {
            unverified.push((tag, append));
        } else {
            listener.append(tag, append, terms, written.as_ref());
        }
    }
    verification::start(owner, unverified, terms, listener);
}

impl Appending {
    async fn post(&mut self, shard: &Rc<Shard>, batches: ByOwner<Append>, terms: Terms, tracks_writes: bool) {
        for (owner, appends) in batches.into_groups(shard.id) {
            let (reply, outcomes) = oneshot::channel();
            let (written, write) = tracks_writes.then(oneshot::channel).unzip();
            shard.post(owner, move |owner| append_all(owner, appends, terms, reply, written)).await;
            self.owners.push(outcomes);
            self.writes.extend(write);
        }
    }

    async fn await_writes(&mut self) {
        for write in self.writes.drain(..) {
            let _ = write.await;
        }
        self.recompressed.clear();
    }

    /// Requests that held room while waiting for more could block each other, so `batches` go first.
    async fn make_room(
        &mut self,
        shard: &Rc<Shard>,
        batches: &mut ByOwner<Append>,
        terms: Terms,
        bytes: usize,
    ) -> Permit {
        if let Some(room) = shard.memory.room_to_recompress(bytes).now_or_never() {
            return room;
        }
        self.post(shard, std::mem::replace(batches, ByOwner::new(shard)), terms, true).await;
        self.await_writes().await;
        shard.memory.room_to_recompress(bytes).await
    }

    pub fn partition_count(&self) -> usize {
        self.topics.iter().map(|topic| 1 + topic.partitions.len()).sum()
    }

    /// The response once every batch is committed or refused. Empty under `acks=0`.
    pub async fn finish(
        mut self,
        memory: Permit,
        correlation_id: i32,
        version: i16,
    ) -> Result<Bytes, Closing> {
        // Producers that wait for followers must not hold the memory that the followers' fetches need.
        if self.waits_for_followers {
            self.await_writes().await;
            drop(memory);
        }
        for owner in self.owners {
            for Outcome { place: (topic, partition), offsets, log_start_offset, .. } in
                owner.await.unwrap_or_default()
            {
                let response = &mut self.topics[topic as usize].partitions[partition as usize];
                response.log_start_offset = log_start_offset;
                match offsets {
                    Ok(Offsets { base_offset, log_append_time_ms }) => {
                        (response.error, response.base_offset) = (None, base_offset);
                        response.log_append_time_ms = log_append_time_ms;
                    }
                    Err((code, message)) => (response.error, response.error_message) = (Some(code), message),
                }
            }
        }
        let errors = self.topics.iter().flat_map(|topic| &topic.partitions).filter_map(|it| it.error);
        errors.for_each(|error| metrics::note_error(Kind::Api(ApiKey::Produce), error));
        if self.wants_reply {
            return Ok(produce::encode_response(correlation_id, version, &self.topics));
        }
        // Closing is the only way to make such a producer look at the metadata again.
        match self.topics.iter().flat_map(|topic| &topic.partitions).find_map(|partition| partition.error) {
            Some(error) => Err(Closing::Because(format!("a Produce with acks=0 failed: {error}"))),
            None => Ok(Bytes::new()),
        }
    }
}
