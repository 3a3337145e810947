//! What a partition's broker does for transactions: verify, append, take markers, and serve what is stable.

use std::rc::Rc;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::TxnOffsetCommitRequest;
use millrace_log::{Guard, Slice};
use millrace_server::replica_log::{Acks, Reader};
use millrace_state::group;
use millrace_state::transaction::{Flow, NamedPartition, Producer};
use millrace_wire::batch::{BatchHeader, Marker};
use millrace_wire::fetch::Partition as Asked;
use millrace_wire::{ErrorCode, TopicPartition};

use super::{Bug, OFFSETS, STATES, TOPICS};
use crate::broker::{Broker, Replica};
use crate::world::trace;

const VERIFY_TIMEOUT_MS: u64 = 3_000;
const TRIES: usize = 3;

/// Whose transaction a request is part of.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub id: &'static str,
    pub producer: Producer,
    pub flow: Flow,
}

pub struct Fetched {
    pub batches: Bytes,
    /// Producer ids and first offsets.
    pub aborted: Vec<(i64, i64)>,
}

pub fn named(id: TopicPartition) -> NamedPartition {
    (TOPICS[usize::from(id.topic.0.0[0]) - 8].0.into(), id.partition)
}

pub fn consumer_at(id: TopicPartition, fetch_offset: i64, max_bytes: i32) -> Asked {
    let index = id.partition;
    Asked {
        index,
        current_leader_epoch: -1,
        fetch_offset,
        last_fetched_epoch: -1,
        log_start_offset: -1,
        max_bytes,
    }
}

impl Broker {
    /// By this broker's image, which may be behind.
    pub fn leader_of(&self, id: TopicPartition) -> Option<Rc<Self>> {
        let leader = self.image.borrow().partition(id)?.leader;
        self.world.machines.iter().find(|machine| machine.id == leader)?.broker()
    }

    fn leading(&self, id: TopicPartition) -> Result<Replica, ErrorCode> {
        self.replica_of(id).filter(|replica| replica.leads()).ok_or(ErrorCode::NotLeaderOrFollower)
    }

    /// Gives a guard under which the coordinator has confirmed or added the partition.
    async fn verify(
        &self,
        id: TopicPartition,
        claim: Claim,
        sequence: i32,
    ) -> Result<Option<Guard>, ErrorCode> {
        let (Claim { producer, flow, .. }, replica) = (claim, self.leading(id)?);
        let take_guard = || replica.log().guard(producer.id, producer.epoch, sequence, self.time().wall_ms);
        let guard = take_guard();
        if guard.is_none() || (flow == Flow::SameEpoch && self.world.has_bug(Bug::SkipVerification)) {
            return Ok(guard);
        }
        let coordinator = self.leader_of(STATES).ok_or(ErrorCode::CoordinatorNotAvailable)?;
        let serve = || {
            let (coordinator, partitions) = (coordinator.clone(), [named(id)]);
            async move {
                let asked = coordinator.ask_transactions(|it| match flow {
                    Flow::NewEpoch => it.add_partitions(claim.id, producer, &partitions, flow),
                    Flow::SameEpoch => Ok(it.verify_partitions(claim.id, producer, &partitions)?[0]?),
                });
                Some(asked.await)
            }
        };
        let verdict = self.world.call(self.id, &coordinator.process, VERIFY_TIMEOUT_MS, serve).await;
        verdict.unwrap_or(Err(ErrorCode::NetworkException))?;
        if self.world.whim(1) {
            self.world.executor.sleep(self.world.between(0, 400)).await;
        }
        Ok(if self.world.has_bug(Bug::IgnoreGuards) { take_guard() } else { guard })
    }

    pub async fn produce_in(
        &self,
        id: TopicPartition,
        claim: Claim,
        batch: BytesMut,
    ) -> Result<(), ErrorCode> {
        let (header, producer) = (BatchHeader::parse(&batch).unwrap(), claim.producer);
        let sequence = if claim.flow == Flow::NewEpoch { 0 } else { header.base_sequence };
        for _ in 0..TRIES {
            let guard = self.verify(id, claim, sequence).await?;
            let replica = self.leading(id)?;
            match replica.log().check_guard(producer.id, producer.epoch, guard) {
                Err(refusal) if refusal.code == ErrorCode::InvalidTxnState => continue,
                checked => checked.map_err(|refusal| refusal.code)?,
            }
            let appended = replica.append(batch, &header, Acks::All, self.time().wall_ms);
            let (appended, ticket) = appended.map_err(|refusal| refusal.code)?;
            trace!(self.world, "broker {} queues {appended:?} of {producer:?} in {:?}", self.id, named(id));
            return self.await_commit(&replica, ticket).await;
        }
        Err(ErrorCode::CoordinatorNotAvailable)
    }

    pub async fn commit_offsets_in(
        &self,
        claim: Claim,
        request: &TxnOffsetCommitRequest,
        is_lost: impl Fn() -> bool,
    ) -> Result<(), ErrorCode> {
        for _ in 0..TRIES {
            let guard = self.verify(OFFSETS, claim, -1).await?;
            let replica = self
                .leading(OFFSETS)
                .and_then(|it| (!is_lost()).then_some(it).ok_or(ErrorCode::NetworkException))?;
            let admission = replica.log().check_guard(claim.producer.id, claim.producer.epoch, guard);
            let admission = admission.map_err(|refusal| refusal.code);
            if admission != Err(ErrorCode::InvalidTxnState) {
                let topics =
                    self.ask(|it: &mut group::Coordinator| it.commit_in_transaction(request, admission));
                return ErrorCode::try_from_code(topics.await?[0].partitions[0].error_code)
                    .map_or(Ok(()), Err);
            }
        }
        Err(ErrorCode::CoordinatorNotAvailable)
    }

    pub async fn write_marker(
        self: Rc<Self>,
        id: TopicPartition,
        marker: Marker,
        version: i8,
        is_lost: impl Fn() -> bool,
    ) -> Option<Result<(), ErrorCode>> {
        let replica = self.replica_of(id)?;
        let version = if self.world.has_bug(Bug::MarkWithoutEpochCheck) { 0 } else { version };
        let place = || {
            let placed = (!is_lost()).then(|| replica.append_marker(marker, version, self.time().wall_ms))?;
            trace!(self.world, "broker {} takes {marker:?} in {:?}: {placed:?}", self.id, named(id));
            // As in the server, it is written even if nobody is left to wait for it.
            let replica = replica.clone();
            self.spawn(async move |this| _ = replica.commit(this.time()).await);
            Some(placed.map(|(_, ticket)| ticket).map_err(|refusal| refusal.code))
        };
        let place_among_offsets = |groups: &mut group::Coordinator| {
            let placed = groups.may_end_transaction(marker.producer_id).then(place)??;
            Some(placed.inspect(|_| groups.end_transaction(marker.producer_id, marker.commits)))
        };
        let mut placed = if id == OFFSETS { None } else { Some(place()?) };
        for _ in 0..TRIES {
            if placed.is_none() {
                placed = self.ask(place_among_offsets).await.unwrap_or_else(|code| Some(Err(code)));
            }
        }
        Some(
            async { self.await_commit(&replica, placed.unwrap_or(Err(ErrorCode::RequestTimedOut))?).await }
                .await,
        )
    }

    pub async fn fetch_committed(self: Rc<Self>, id: TopicPartition, asked: Asked) -> Option<Fetched> {
        let replica = self.replica_of(id)?;
        replica.admit(Reader::Consumer, &asked, self.time().steady_ms).ok()?;
        let log = replica.log();
        let until = match self.world.has_bug(Bug::ReadPastStableOffset) {
            true => log.high_watermark(),
            false => log.last_stable_offset(),
        };
        let read = log.read_with_aborted(asked.fetch_offset, until, asked.max_bytes as u32, true);
        let (slice, _, aborted) = read.await.ok()?;
        let batches = match slice {
            Slice::Empty => Bytes::new(),
            Slice::Memory(bytes) => bytes,
            Slice::File { file, position, len } => file.contents(position, len as usize),
        };
        let aborted = aborted.iter().filter(|_| !self.world.has_bug(Bug::HideAborted));
        Some(Fetched { batches, aborted: aborted.map(|it| (it.producer_id, it.first_offset)).collect() })
    }
}
