//! The clients: pipelines that abort, crash and get rivals, and `read_committed` readers.

use std::cell::Cell;
use std::rc::Rc;

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, TxnOffsetCommitRequest};
use millrace_server::replica_log::Reader;
use millrace_state::group;
use millrace_state::transaction::Flow;
use millrace_tests::{text, topic_name};
use millrace_wire::batch::{BatchBuilder, Compression, ProducerStamp, split_batches};
use millrace_wire::{ErrorCode, TopicPartition};

use super::ledger::{Cursor, Fate};
use super::partitions::{Claim, consumer_at, named};
use super::{Bug, FLOWS, OFFSETS, OUTPUTS, STATES, Script};
use crate::broker::Broker;
use crate::network::CLIENTS;
use crate::world::{PARTITION, World, trace};

/// The transactional id and the group of each pipeline.
const NAMES: [&str; 2] = ["older", "newer"];
const TIMEOUT_MS: u64 = 2_000;
const BACKOFF_MS: u64 = 100;
const INPUT: &str = "t";

/// One run of a pipeline's process.
struct Instance {
    world: Rc<World>,
    pipeline: usize,
    claim: Claim,
    position: i64,
    sequence: i32,
}

impl World {
    pub fn script(&self) -> Script {
        self.plan.transactions.expect("the run has transactions")
    }

    pub fn has_bug(&self, bug: Bug) -> bool {
        self.script().bug == Some(bug)
    }

    pub fn whim(&self, rarity: u32) -> bool {
        self.mishap(self.script().whims_per_mille / rarity)
    }

    /// `running` is held until every instance has ended.
    pub fn start_pipelines(self: &Rc<Self>, running: &Rc<()>) {
        for pipeline in 0..FLOWS.len() {
            self.start_instance(pipeline, running.clone());
        }
        for output in 0..OUTPUTS.len() {
            self.executor.spawn(&self.clients, 0, self.clone().read_output(output));
        }
    }

    /// One whose successor has been started as its rival is not replaced again.
    fn start_instance(self: &Rc<Self>, pipeline: usize, running: Rc<()>) {
        let world = self.clone();
        self.executor.spawn(&self.clients, self.between(0, 500), async move {
            let successor = Cell::new(Some(running.clone()));
            let replace = || successor.take().into_iter().for_each(|it| world.start_instance(pipeline, it));
            let outcome = async { Instance::start(&world, pipeline).await?.work(&replace).await }.await;
            trace!(world, "an instance of {} ends: {outcome:?}", NAMES[pipeline]);
            // Sometimes only its timeout is left to end a transaction.
            if outcome.is_err() && !(world.is_healed.get() && world.one_in(2)) {
                replace();
            }
        });
    }

    /// Asks the partition's leader, again for as long as clients would.
    async fn insist<T: 'static, F: Future<Output = Result<T, ErrorCode>> + 'static>(
        self: &Rc<Self>,
        id: TopicPartition,
        serve: impl Fn(Rc<Broker>) -> F,
    ) -> Result<T, ErrorCode> {
        loop {
            if let Some(leader) = self.any_broker().and_then(|informant| informant.leader_of(id)) {
                let serve = || answered(serve(leader.clone()));
                match self.call(CLIENTS, &leader.process, TIMEOUT_MS, serve).await {
                    Some(Err(code)) if code.is_retriable() || code == ErrorCode::ConcurrentTransactions => {}
                    Some(answer) => return answer,
                    None => {}
                }
            }
            self.executor.sleep(BACKOFF_MS).await;
        }
    }

    /// A member joins before it asks, which a deposed coordinator could not write. A commit stands in for that.
    pub async fn committed_offset(self: &Rc<Self>, pipeline: usize) -> Result<i64, ErrorCode> {
        let step = move |groups: &mut group::Coordinator| {
            let topic = OffsetCommitRequestTopic::default().with_name(topic_name(INPUT));
            let topics = vec![topic.with_partitions(vec![OffsetCommitRequestPartition::default()])];
            groups.commit_offsets(
                9,
                &OffsetCommitRequest::default().with_group_id(text("join").into()).with_topics(topics),
            );
            let topic = OffsetFetchRequestTopics::default().with_name(topic_name(INPUT));
            let request = OffsetFetchRequestGroup::default()
                .with_group_id(text(NAMES[pipeline]).into())
                .with_topics(Some(vec![topic.with_partition_indexes(vec![0])]));
            let fetched = groups.fetch_offsets(&request, true)?.remove(0).partitions.remove(0);
            ErrorCode::try_from_code(fetched.error_code).map_or(Ok(fetched.committed_offset.max(0)), Err)
        };
        self.insist(OFFSETS, move |broker| async move { broker.ask(step).await? }).await
    }

    /// Reads from any replica, and now and then starts again.
    async fn read_output(self: Rc<Self>, output: usize) {
        let (id, mut cursor) = (OUTPUTS[output], Cursor::default());
        loop {
            self.executor.sleep(self.between(0, 600)).await;
            let Some(broker) = self.any_broker() else { continue };
            if self.one_in(30) {
                cursor = Cursor::default();
            }
            let asked = consumer_at(id, cursor.offset, self.pick(&[300, 1 << 20]).unwrap());
            let serve = || broker.clone().fetch_committed(id, asked);
            if let Some(fetched) = self.call(CLIENTS, &broker.process, TIMEOUT_MS, serve).await {
                self.check(self.ledger.read(&mut cursor, fetched));
            }
        }
    }
}

async fn answered<T>(answer: impl Future<Output = T>) -> Option<T> {
    Some(answer.await)
}

impl Instance {
    async fn start(world: &Rc<World>, pipeline: usize) -> Result<Self, ErrorCode> {
        let (id, timeout_ms) = (NAMES[pipeline], world.script().timeout_ms);
        let init = move |broker: Rc<Broker>| async move {
            broker.ask_transactions(|it| it.init(id, timeout_ms, None)).await
        };
        let claim = Claim { id, producer: world.insist(STATES, init).await?, flow: FLOWS[pipeline] };
        let position = world.committed_offset(pipeline).await?;
        trace!(world, "{claim:?} starts at {position}");
        Ok(Self { world: world.clone(), pipeline, claim, position, sequence: 0 })
    }

    /// Ends well after a transaction that it began in a healed cluster.
    async fn work(mut self, start_rival: &impl Fn()) -> Result<(), ErrorCode> {
        let world = self.world.clone();
        loop {
            world.executor.sleep(world.between(0, 300)).await;
            let (is_last, end) = (world.is_healed.get(), self.consume().await);
            if world.whim(4) {
                start_rival();
            }
            if end > self.position {
                self.transact(end).await?;
            }
            if is_last {
                return Ok(());
            }
        }
    }

    /// The end of the next batch of input.
    async fn consume(&self) -> i64 {
        let Some(broker) = self.world.any_broker() else { return self.position };
        let serve = || broker.clone().fetch(Reader::Consumer, consumer_at(PARTITION, self.position, 1));
        let fetched = self.world.call(CLIENTS, &broker.process, TIMEOUT_MS, serve).await;
        let first = fetched.and_then(|(_, batches)| Some(split_batches(&batches).next()?.ok()?.0));
        first.map_or(self.position, |header| header.next_offset())
    }

    async fn transact(&mut self, end: i64) -> Result<(), ErrorCode> {
        let (world, claim) = (self.world.clone(), self.claim);
        let attempt = world.ledger.begin(self.pipeline, self.position..end);
        trace!(world, "{claim:?} begins attempt {attempt} for {:?}", self.position..end);
        let crash = || if world.whim(6) { Err(ErrorCode::UnknownServerError) } else { Ok(()) };
        if claim.flow == Flow::SameEpoch {
            let add = move |broker: Rc<Broker>| async move {
                let partitions = [OUTPUTS[0], OUTPUTS[1], OFFSETS].map(named);
                broker
                    .ask_transactions(|it| {
                        it.add_partitions(claim.id, claim.producer, &partitions, claim.flow)
                    })
                    .await
            };
            world.insist(STATES, add).await?;
        }
        let mut builder = BatchBuilder::new(Compression::None).transactional();
        builder.push(world.now_ms() as i64, None, Some(&attempt.to_be_bytes()), &[]);
        let (id, epoch) = (claim.producer.id, claim.producer.epoch);
        let batch = builder.finish(Some(ProducerStamp { id, epoch, base_sequence: self.sequence }));
        self.sequence += 1;
        for id in OUTPUTS {
            let (sender, batch) = (world.clone(), batch.clone());
            let sending = async move {
                let produce = |broker: Rc<Broker>| {
                    let batch = batch.clone();
                    async move { broker.produce_in(id, claim, batch).await }
                };
                sender.insist(id, produce).await
            };
            if world.whim(3) {
                // It gives up on a batch that is still on its way, aborts, and starts anew as it must.
                world.executor.spawn(&world.clients, 0, async move { _ = sending.await });
                world.executor.sleep(world.between(0, 100)).await;
                return self.end(attempt, false).await.and(Err(ErrorCode::RequestTimedOut));
            }
            sending.await?;
            crash()?;
        }
        self.send_offset(attempt, end).await?;
        crash()?;
        let commits = !world.whim(1);
        self.end(attempt, commits).await?;
        if commits {
            self.position = end;
        }
        crash()
    }

    /// In the older flow, a copy of a request that outlives its transaction would count for the next.
    fn loss_of_late_copies(&self, attempt: usize) -> impl Fn() -> bool + Clone + use<> {
        let (world, flow) = (self.world.clone(), self.claim.flow);
        move || {
            flow == Flow::SameEpoch
                && world.ledger.is_answered(attempt)
                && !world.has_bug(Bug::LateEndsInOlderFlow)
        }
    }

    async fn send_offset(&self, attempt: usize, offset: i64) -> Result<(), ErrorCode> {
        let (claim, is_lost) = (self.claim, self.loss_of_late_copies(attempt));
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default().with_name(topic_name(INPUT));
        let request = TxnOffsetCommitRequest::default()
            .with_group_id(text(claim.id).into())
            .with_producer_id(claim.producer.id.into())
            .with_producer_epoch(claim.producer.epoch)
            .with_topics(vec![topic.with_partitions(vec![partition])]);
        let commit = |broker: Rc<Broker>| {
            let (request, is_lost) = (request.clone(), is_lost.clone());
            async move { broker.commit_offsets_in(claim, &request, is_lost).await }
        };
        self.world.insist(OFFSETS, commit).await
    }

    async fn end(&mut self, attempt: usize, commits: bool) -> Result<(), ErrorCode> {
        let (Claim { id, producer, flow }, is_lost) = (self.claim, self.loss_of_late_copies(attempt));
        let ledger = &self.world.ledger;
        if commits {
            ledger.set_fate(attempt, Fate::MayCommit);
        }
        let end = |broker: Rc<Broker>| {
            let is_lost = is_lost.clone();
            async move {
                let asked = broker.ask_transactions(|it| match is_lost() {
                    true => Err(ErrorCode::NetworkException.into()),
                    false => it.end(id, producer, commits, flow),
                });
                asked.await
            }
        };
        self.claim.producer = self.world.insist(STATES, end).await?;
        trace!(self.world, "attempt {attempt} has ended, commits: {commits}");
        ledger.set_fate(attempt, if commits { Fate::Committed } else { Fate::Aborted });
        if flow == Flow::NewEpoch {
            self.sequence = 0;
        }
        Ok(())
    }
}
