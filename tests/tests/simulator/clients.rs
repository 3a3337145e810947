//! Producers and readers. Every record has a value of its own.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use bytes::BytesMut;
use millrace_server::replica_log::{Acks, Reader};
use millrace_wire::ErrorCode;
use millrace_wire::batch::{BatchBuilder, Compression, ProducerStamp};
use millrace_wire::fetch::Partition as Asked;

use crate::broker::Broker;
use crate::history::Write;
use crate::network::CLIENTS;
use crate::serving::Produced;
use crate::world::{PARTITION, World, trace};

const TIMEOUT_MS: u64 = 1_500;
const BACKOFF_MS: u64 = 300;

impl World {
    pub fn any_broker(&self) -> Option<Rc<Broker>> {
        self.machine(self.between(1, self.plan.brokers as u64) as i32).broker()
    }

    /// The leader according to some broker, which may be behind.
    fn find_leader(&self) -> Option<Rc<Broker>> {
        let informant = (0..3).find_map(|_| self.any_broker())?;
        let leader = informant.image.borrow().partition(PARTITION)?.leader;
        self.machines.iter().find(|machine| machine.id == leader)?.broker()
    }

    fn next_batch(&self, producer: Option<ProducerStamp>) -> (Range<u64>, BytesMut) {
        let count = self.between(1, self.plan.max_batch_records as u64);
        let values = self.history.begin(producer.map(|stamp| stamp.id), count);
        let mut builder = BatchBuilder::new(Compression::None);
        for value in values.clone() {
            builder.push(self.now_ms() as i64, None, Some(&value.to_be_bytes()), &[]);
        }
        (values, builder.finish(producer))
    }

    /// Sends each batch again until it is acknowledged, and ends after one that it began in a healed cluster.
    pub async fn produce_idempotently(self: Rc<Self>) {
        let fresh_stamp =
            || ProducerStamp { id: self.between(0, 1 << 60) as i64, epoch: 0, base_sequence: 0 };
        let mut stamp = fresh_stamp();
        loop {
            self.executor.sleep(self.between(0, 2 * self.plan.write_every_ms)).await;
            let is_last = self.is_healed.get();
            let (values, batch) = self.next_batch(Some(stamp));
            match self.deliver(&batch).await {
                Ok(offset) => {
                    trace!(self, "values {values:?} are acknowledged at {offset}");
                    stamp.base_sequence += values.clone().count() as i32;
                    self.check(self.history.acknowledge(values, offset));
                    if is_last {
                        return;
                    }
                }
                // A replica that starts afresh past deleted records does not know their producers.
                Err(code) => {
                    let has_cause = self.history.is_forfeit() || self.history.deleted_below.get() > 0;
                    self.require(has_cause, || format!("{stamp:?} got {code}"));
                    stamp = fresh_stamp();
                }
            }
        }
    }

    async fn deliver(self: &Rc<Self>, batch: &BytesMut) -> Result<i64, ErrorCode> {
        loop {
            if let Some(leader) = self.find_leader() {
                let serve = || leader.clone().produce(batch.clone(), Acks::All);
                match self.call(CLIENTS, &leader.process, TIMEOUT_MS, serve).await {
                    Some(Produced::At(offset)) => return Ok(offset),
                    // A leader that is behind the times may lack the batch before.
                    Some(Produced::Refused(code @ ErrorCode::OutOfOrderSequenceNumber))
                        if self.is_current(&leader) =>
                    {
                        return Err(code);
                    }
                    _ => {}
                }
            }
            self.executor.sleep(BACKOFF_MS).await;
        }
    }

    fn is_current(&self, leader: &Broker) -> bool {
        let epoch = leader.replica().map(|replica| replica.leader_epoch());
        self.is_healed.get()
            && self.partition().is_some_and(|it| Some(it.leader_epoch) == epoch && it.leader == leader.id)
    }

    /// Sends each batch once and does not wait. With `acks=1` it makes the tails that leaders must give up.
    pub async fn produce_carelessly(self: Rc<Self>) {
        while !self.is_healed.get() {
            if let Some(leader) = self.find_leader() {
                self.executor.spawn(&self.clients, 0, self.clone().send_once(leader));
            }
            self.executor.sleep(self.between(0, 2 * self.plan.write_every_ms)).await;
        }
    }

    async fn send_once(self: Rc<Self>, leader: Rc<Broker>) {
        let acks = if self.one_in(3) { Acks::All } else { Acks::Leader };
        let (values, batch) = self.next_batch(None);
        // TCP repeats nothing, and only sequence numbers would make up for it.
        let unsent = Cell::new(Some(batch));
        let serve = || {
            let serving = unsent.take().map(|batch| leader.clone().produce(batch, acks));
            async move { serving?.await }
        };
        match self.call(CLIENTS, &leader.process, 2 * TIMEOUT_MS, serve).await {
            Some(Produced::At(offset)) if acks == Acks::All => {
                self.check(self.history.acknowledge(values, offset))
            }
            Some(Produced::Refused(_)) => self.check(self.history.settle(values, Write::Failed)),
            _ => {}
        }
    }

    /// Reads from any replica, leader or not, and now and then goes back.
    pub async fn read(self: Rc<Self>, position: Rc<Cell<i64>>) {
        loop {
            self.executor.sleep(self.between(0, if self.is_healed.get() { 200 } else { 2_000 })).await;
            let Some(broker) = self.any_broker() else { continue };
            if self.one_in(10) && !self.is_healed.get() {
                position.update(|offset| (offset - self.between(0, 20) as i64).max(0));
            }
            let asked = Asked {
                index: PARTITION.partition,
                current_leader_epoch: -1,
                fetch_offset: position.get(),
                last_fetched_epoch: -1,
                log_start_offset: -1,
                max_bytes: 1 << 20,
            };
            let serve = || broker.clone().fetch(Reader::Consumer, asked);
            let Some((answer, records)) = self.call(CLIENTS, &broker.process, TIMEOUT_MS, serve).await else {
                continue;
            };
            match self.history.read(asked.fetch_offset, &records) {
                Ok(next_offset) => position.set(next_offset.max(answer.log_start_offset)),
                Err(violation) => self.check(Err(violation)),
            }
        }
    }
}
