//! Loading a coordinator, writing its records, and holding its answers until they are committed, as the server does.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use millrace_server::replica_log::{Acks, Ticket};
use millrace_state::group::records::EncodedRecord;
use millrace_state::group::{self, Time};
use millrace_state::transaction;
use millrace_wire::batch::{BatchBuilder, BatchHeader, Compression, ProducerStamp, split_batches};
use millrace_wire::{ErrorCode, TopicPartition};

use crate::broker::{Broker, Replica};
use crate::world::trace;

const COMMIT_TIMEOUT_MS: u64 = 5_000;
const RETRY_MS: u64 = 100;

pub trait Machine: Sized + 'static {
    const PARTITION: TopicPartition;
    type Output;

    fn host(broker: &Broker) -> &Host<Self>;
    fn load(broker: &Broker, batches: &[u8], epoch: i32) -> Self;
    fn advance(&mut self, now: Time);
    fn next_deadline_ms(&self) -> Option<i64>;
    fn has_output(&self) -> bool;
    fn take_output(&mut self) -> Self::Output;
    async fn write(broker: &Rc<Broker>, replica: &Replica, output: Self::Output) -> Option<()>;
}

#[derive(Default)]
pub struct Hosts {
    pub transactions: Host<transaction::Coordinator>,
    pub groups: Host<group::Coordinator>,
}

pub struct Host<M> {
    machine: RefCell<Option<M>>,
    pub epoch: Cell<i32>,
    /// Rises whenever a coordinator is dropped.
    pub run: Cell<u64>,
    outputs_taken: Cell<u64>,
    outputs_written: Cell<u64>,
}

impl<M> Default for Host<M> {
    fn default() -> Self {
        let [run, outputs_taken, outputs_written] = Default::default();
        Self { machine: RefCell::new(None), epoch: Cell::new(-1), run, outputs_taken, outputs_written }
    }
}

impl Broker {
    pub fn coordinator_time(&self) -> Time {
        Time { steady_ms: self.time().steady_ms, unix_ms: self.time().wall_ms }
    }

    fn led<M: Machine>(&self) -> Option<Replica> {
        self.replica_of(M::PARTITION)
            .filter(|it| it.leads() && it.leader_epoch() == M::host(self).epoch.get())
    }

    /// Runs `step` at once. What it sees may not be committed yet.
    pub fn tell<M: Machine, T>(&self, step: impl FnOnce(&mut M) -> T) -> Result<T, ErrorCode> {
        let mut machine = M::host(self).machine.borrow_mut();
        let machine = self.led::<M>().and(machine.as_mut()).ok_or(ErrorCode::NotCoordinator)?;
        machine.advance(self.coordinator_time());
        self.world.executor.notify(&self.changed);
        Ok(step(machine))
    }

    pub async fn ask<M: Machine, T>(&self, step: impl FnOnce(&mut M) -> T) -> Result<T, ErrorCode> {
        let host = M::host(self);
        let (result, has_output) = self.tell(|machine| (step(machine), machine.has_output()))?;
        let (run, needed) = (host.run.get(), host.outputs_taken.get() + u64::from(has_output));
        let outcome = || match host.run.get() == run {
            true => (host.outputs_written.get() >= needed).then_some(true),
            false => Some(false),
        };
        let is_committed = self.world.executor.watch(&self.changed, 60_000, outcome).await;
        is_committed.filter(|&it| it).map(|_| result).ok_or(ErrorCode::NotCoordinator)
    }

    pub async fn host<M: Machine>(self: Rc<Self>) {
        let (executor, host) = (&self.world.executor, M::host(&self));
        loop {
            // The broker takes an image as its own only after its replicas have.
            let epoch = || self.image.borrow().partition(M::PARTITION).map(|it| it.leader_epoch);
            let leading = || {
                self.replica_of(M::PARTITION).filter(|it| it.leads() && Some(it.leader_epoch()) == epoch())
            };
            let Some(replica) = executor.watch(&self.changed, 60_000, leading).await else { continue };
            host.epoch.set(replica.leader_epoch());
            if let Some(machine) = self.load::<M>(&replica).await {
                trace!(self.world, "broker {} coordinates {:?}", self.id, M::PARTITION);
                host.machine.replace(Some(machine));
                while self.serve_once::<M>(&replica).await.is_some() {}
            }
            host.machine.take();
            host.run.update(|run| run + 1);
            host.outputs_written.set(host.outputs_taken.get());
            executor.notify(&self.changed);
            executor.sleep(RETRY_MS).await;
        }
    }

    async fn load<M: Machine>(&self, replica: &Replica) -> Option<M> {
        let (executor, log) = (&self.world.executor, replica.log());
        executor
            .watch(&self.changed, RETRY_MS, || (log.next_offset() == log.end_offset()).then_some(()))
            .await?;
        let (mut batches, mut offset) = (Vec::new(), log.start_offset());
        while offset < log.end_offset() {
            let bytes = log.read_bytes(offset, 1 << 20).await.ok()?;
            offset = split_batches(&bytes).last()?.unwrap().0.next_offset();
            batches.extend_from_slice(&bytes);
        }
        executor.watch(&self.changed, 1_000, || (log.high_watermark() >= offset).then_some(())).await?;
        self.led::<M>().map(|_| M::load(self, &batches, replica.leader_epoch()))
    }

    async fn serve_once<M: Machine>(self: &Rc<Self>, replica: &Replica) -> Option<()> {
        let (executor, host) = (&self.world.executor, M::host(self));
        let look = || host.machine.borrow().as_ref().map(|it| (it.has_output(), it.next_deadline_ms()));
        let (_, deadline_ms) = look()?;
        let rest_ms = deadline_ms.map_or(60_000, |at_ms| (at_ms - self.time().steady_ms).max(1) as u64);
        let has_work = || (self.led::<M>().is_none() || look() != Some((false, deadline_ms))).then_some(());
        executor.watch(&self.changed, rest_ms, has_work).await;
        if let Some(output) = self.tell(|it: &mut M| it.has_output().then(|| it.take_output())).ok()? {
            host.outputs_taken.update(|count| count + 1);
            M::write(self, replica, output).await?;
            self.led::<M>()?;
            host.outputs_written.set(host.outputs_taken.get());
            executor.notify(&self.changed);
        }
        Some(())
    }

    /// One batch at a time. `written` runs before the wait for the followers.
    pub async fn append_records(
        &self,
        replica: &Replica,
        records: &[EncodedRecord],
        written: impl AsyncFn(),
    ) -> Option<()> {
        let now_ms = self.time().wall_ms;
        for records in records.chunk_by(|one, next| one.transaction == next.transaction) {
            let mut builder = BatchBuilder::new(Compression::None);
            records.iter().for_each(|it| builder.push(now_ms, Some(&it.key), it.value.as_deref(), &[]));
            let batch = match records[0].transaction {
                None => builder.finish(None),
                Some(by) => {
                    let stamp =
                        ProducerStamp { id: by.producer_id, epoch: by.producer_epoch, base_sequence: -1 };
                    builder.transactional().finish(Some(stamp))
                }
            };
            let header = BatchHeader::parse(&batch).unwrap();
            let (_, ticket) = replica.append(batch, &header, Acks::All, now_ms).ok()?;
            replica.commit(self.time()).await.ok()?;
            written().await;
            self.await_commit(replica, ticket).await.ok()?;
        }
        Some(())
    }

    pub async fn await_commit(&self, replica: &Replica, ticket: Ticket) -> Result<(), ErrorCode> {
        // The verdict tells of a failure.
        let _ = replica.commit(self.time()).await;
        let verdict = self.world.executor.watch(&self.changed, COMMIT_TIMEOUT_MS, || replica.verdict(ticket));
        verdict.await.unwrap_or(Err(ErrorCode::RequestTimedOut))
    }
}
