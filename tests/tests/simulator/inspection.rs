//! Checks from the inside, after every step. They see a loss when it happens, not when a client meets it.
//!
//! One leader writes in each epoch, so an offset and an epoch identify a record.

use bytes::Bytes;
use millrace_log::Slice;
use millrace_state::controller::Wants;
use millrace_state::metadata::PartitionImage;
use millrace_wire::TopicPartition;

use crate::broker::{Broker, Machine, Replica};
use crate::history::Checked;
use crate::plan::Budget;
use crate::transactions::PARTITIONS;
use crate::world::{PARTITION, World, trace};

impl World {
    /// Also wakes those who wait for the broker's replica to change.
    pub fn inspect_broker(&self, broker: &Broker) {
        if self.plan.transactions.is_some() {
            broker.notice_other_replicas();
        }
        let Some(replica) = broker.replica() else { return };
        let log = replica.log();
        let state = (
            log.end_offset(),
            log.high_watermark(),
            broker.image.borrow().position,
            replica.needs_controller(),
        );
        if broker.noticed.replace(state) == state {
            return;
        }
        trace!(
            self,
            "broker {}: (end, high watermark, image, asks) = {state:?}, last epoch {:?}",
            broker.id,
            log.last_epoch()
        );
        self.executor.notify(&broker.changed);
        if self.history.is_forfeit() {
            return;
        }
        let (committed_end, high_watermark) = (self.committed_end(), log.high_watermark());
        let agrees = self.holds_commits_below(&replica, high_watermark.min(committed_end));
        self.require(agrees, || format!("broker {} has committed other records than another did", broker.id));
        // A log that has lost its oldest segments has its high watermark at its new start, which shows nothing.
        if high_watermark > committed_end.max(log.start_offset()) {
            let epochs = (committed_end..high_watermark).map(|offset| log.epoch_at(offset));
            self.committed_epochs.borrow_mut().extend(epochs);
        }
        self.inspect_cluster();
    }

    pub fn inspect_cluster(&self) {
        let image = self.quorum.latest();
        let Some(partition) = image.partition(PARTITION) else { return };
        for machine in &self.machines {
            let broker = machine.broker().filter(|broker| broker.wants.get() != Wants::Fenced);
            let registered = image.brokers.get(&machine.id).map(|registered| registered.epoch);
            let serving = broker.filter(|broker| Some(broker.epoch.get()) == registered);
            let is_good =
                |id| image.partition(id).is_none_or(|it| is_made_good(machine, serving.as_deref(), it));
            if machine.damaged_at_ms.get().is_some() && self.partition_ids().into_iter().all(is_good) {
                machine.damaged_at_ms.set(None);
            }
            if let Some(replica) = serving.and_then(|broker| broker.replica())
                && partition.is_keeper(machine.id)
                && machine.damaged_at_ms.get().is_none()
                && !self.history.is_forfeit()
            {
                self.require(self.holds_commits_below(&replica, self.committed_end()), || {
                    let role = if partition.leader == machine.id { "leads" } else { "is trusted" };
                    format!("broker {} {role}, but lacks committed records", machine.id)
                });
            }
        }
        let is_intact_keeper = |it: &Machine| partition.is_keeper(it.id) && it.damaged_at_ms.get().is_none();
        if self.plan.budget == Budget::Unlimited && !self.machines.iter().any(is_intact_keeper) {
            self.history.forfeit();
        }
    }

    pub fn committed_end(&self) -> i64 {
        self.committed_epochs.borrow().len() as i64
    }

    fn holds_commits_below(&self, replica: &Replica, offset: i64) -> bool {
        let log = replica.log();
        let matches = || log.epoch_at(offset - 1) == self.committed_epochs.borrow()[offset as usize - 1];
        log.end_offset() >= offset && (offset <= log.start_offset() || matches())
    }

    /// The replicas, once all are in sync, committed to the same end, and led by the preferred one.
    pub fn settled_replicas(&self, id: TopicPartition) -> Option<Vec<Replica>> {
        let partition = self.quorum.latest().partition(id)?.clone();
        let is_whole = partition.isr.len() == partition.replicas.len() && !partition.is_reassigning();
        let replicas = partition.replicas.iter().map(|node| self.machine(*node).broker()?.replica_of(id));
        let replicas: Vec<_> = replicas.collect::<Option<_>>()?;
        let end_offset = replicas[0].log().end_offset();
        let is_level = |replica: &Replica| {
            let log = replica.log();
            replica.leader_epoch() == partition.leader_epoch
                && [log.end_offset(), log.next_offset()] == [end_offset; 2]
                && log.high_watermark() == end_offset
        };
        (is_whole && replicas[0].leads() && replicas.iter().all(is_level)).then_some(replicas)
    }

    /// Every replica must hold the same bytes, and in them all that any client was told.
    pub async fn audit(&self, replicas: &[Replica]) -> Checked {
        let start_offset = replicas.iter().map(|replica| replica.log().start_offset()).max().unwrap();
        let end_offset = replicas[0].log().end_offset();
        if start_offset > self.history.deleted_below.get() && !self.history.is_forfeit() {
            return Err(format!("the log starts at {start_offset}, which nobody asked for"));
        }
        if end_offset < self.history.end_offset() && !self.history.is_forfeit() {
            return Err(format!("the log ends at {end_offset}, and clients know of later records"));
        }
        let mut copies = Vec::new();
        for replica in replicas {
            let (mut copy, mut offset) = (Vec::new(), start_offset);
            while offset < end_offset {
                let read = replica.log().read(offset, end_offset, 1 << 20, true).await;
                let bytes = match read.map_err(|error| error.to_string())? {
                    Slice::Memory(bytes) => bytes,
                    Slice::File { file, position, len } => file.contents(position, len as usize),
                    Slice::Empty => Bytes::new(),
                };
                let next_offset = self.history.read(offset, &bytes)?;
                if next_offset <= offset {
                    return Err(format!("a replica has no record at offset {offset}"));
                }
                offset = next_offset;
                copy.extend_from_slice(&bytes);
            }
            copies.push(copy);
        }
        if copies.iter().any(|copy| *copy != copies[0]) {
            return Err("the replicas hold different bytes".into());
        }
        self.history.check_order()
    }
}

impl Broker {
    fn notice_other_replicas(&self) {
        let state = |id| {
            let replica = self.replica_of(id)?;
            Some((replica.log().end_offset(), replica.log().high_watermark(), replica.needs_controller()))
        };
        let states = (self.image.borrow().position, PARTITIONS.map(state));
        if self.others_noticed.replace(states) != states {
            trace!(self.world, "broker {}: (image, other replicas) = {states:?}", self.id);
            self.world.executor.notify(&self.changed);
        }
    }
}

/// Whether a later run of the broker is back in the ISR, or the partition is well without it.
fn is_made_good(machine: &Machine, serving: Option<&Broker>, partition: &PartitionImage) -> bool {
    let is_later_run = serving.is_some_and(|broker| Some(broker.started_ms) > machine.damaged_at_ms.get());
    let is_replaced = !partition.replicas.contains(&machine.id) && partition.isr.len() >= partition.min_isr;
    is_later_run && (partition.isr.contains(&machine.id) || is_replaced)
}
