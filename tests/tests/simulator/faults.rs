//! What goes wrong, and what operators do meanwhile.

use std::rc::Rc;

use millrace_log::sim::{Faults, SimDisk};
use millrace_state::controller::{
    Command, ConfigChange, ConfigEdit, ConfigResource, Election, Reassignment, Wants,
};
use millrace_state::metadata::{NodeId, PartitionImage};

use crate::broker::{Broker, Machine, folder};
use crate::network::{CLIENTS, Outage, QUORUM};
use crate::plan::Budget;
use crate::world::{PARTITION, World, trace};

macro_rules! faults {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Fault {
            $($(#[$doc])* $name,)*
        }

        impl Fault {
            pub const EACH: &[Self] = &[$(Self::$name,)*];
        }
    };
}

faults! {
    Kill,
    KillAll,
    Stop,
    Pause,
    SlowDisk,
    LosePower,
    /// Every machine, as far as the budget allows. The others are killed.
    LosePowerEverywhere,
    Wipe,
    /// The partition's folder, or one file in it.
    RemoveFiles,
    FailDisk,
    FillDisk,
    /// One broker from all other hosts.
    Isolate,
    /// One broker from the other brokers.
    CutFromPeers,
    /// One broker from the quorum, in one direction or both.
    CutFromQuorum,
    /// From one broker to another.
    CutLink,
    PauseController,
    StallCommits,
    ReplaceController,
    Reassign,
    ChangeMinIsr,
    Elect,
    Unregister,
    DeleteRecords,
    /// This and the rest are sequences: see `ambushes.rs`.
    LoseTheJoiner,
    ReplayAFetch,
    RaceATruncation,
    AbandonABranch,
    FellTheLastReplica,
}

impl Fault {
    pub fn is_ambush(self) -> bool {
        self as u8 >= Self::LoseTheJoiner as u8
    }
}

impl World {
    pub async fn wreak_havoc(self: &Rc<Self>) {
        while self.now_ms() < self.plan.havoc_ms {
            // The narrow windows open when the metadata changes.
            let (quorum, longest_ms) = (&self.quorum, self.plan.longest_calm_ms);
            if self.one_in(2) {
                let position = quorum.latest().position;
                let has_changed = || (quorum.latest().position > position).then_some(());
                self.executor.watch(&quorum.committed, longest_ms, has_changed).await;
                self.executor.sleep(self.between(0, 100)).await;
            } else {
                self.executor.sleep(self.between(0, longest_ms)).await;
            }
            let partition = self.partition().unwrap();
            let (fault, victim) = (self.pick(&self.plan.faults).unwrap(), self.pick_victim(&partition));
            let longest_ms = self.pick(&[300, 3_000, 8_000]).unwrap();
            self.inflict(fault, self.machine(victim), self.between(0, longest_ms)).await;
        }
        self.executor.sleep(self.between(0, 3_000)).await;
    }

    pub fn heal(&self) {
        trace!(self, "all faults end");
        self.is_healed.set(true);
        self.network.mend();
        for machine in &self.machines {
            machine.starts_ms.set(0);
            let Some(broker) = machine.broker() else { continue };
            broker.process.disk_step_ms.set(1);
            // Only a restart ends the failure of a disk.
            if machine.damaged_at_ms.get() >= Some(broker.started_ms) {
                self.end(machine);
            }
        }
    }

    fn pick_victim(&self, partition: &PartitionImage) -> NodeId {
        let favoured = match self.between(0, 3) {
            0 | 1 if partition.leader > 0 => Some(partition.leader),
            2 => self.pick(&partition.replicas),
            _ => None,
        };
        favoured.unwrap_or_else(|| self.between(1, self.plan.brokers as u64) as NodeId)
    }

    async fn inflict(self: &Rc<Self>, fault: Fault, victim: &Machine, duration_ms: u64) {
        trace!(self, "FAULT {fault:?} of {} for {duration_ms} ms", victim.id);
        let until_ms = self.now_ms() + duration_ms;
        let staggered_ms = || self.now_ms() + self.between(0, duration_ms);
        let outage = if self.one_in(2) { Outage::Drops } else { Outage::Holds };
        let sever = |other| {
            self.network.cut(victim.id, other, outage, until_ms);
            self.network.cut(other, victim.id, outage, until_ms);
        };
        let (brokers, broker) = (1..=self.plan.brokers, victim.broker());
        match fault {
            Fault::Kill => self.take_down(victim, until_ms),
            Fault::KillAll => {
                self.machines.iter().for_each(|machine| self.take_down(machine, staggered_ms()))
            }
            Fault::Stop => {
                if let Some(broker) = broker.filter(|broker| broker.wants.get() == Wants::Serving) {
                    victim.starts_ms.set(until_ms);
                    broker.spawn(Broker::shut_down);
                }
            }
            Fault::Pause => drop(broker.inspect(|broker| broker.process.paused_until_ms.set(until_ms))),
            Fault::SlowDisk => {
                drop(broker.inspect(|broker| broker.process.disk_step_ms.set(duration_ms / 100)))
            }
            Fault::FillDisk => drop(broker.inspect(|broker| broker.spawn(Broker::claim_to_be_full))),
            Fault::LosePower => self.lose_power(victim, until_ms),
            Fault::LosePowerEverywhere => {
                self.lose_power(victim, staggered_ms());
                self.machines.iter().for_each(|machine| self.lose_power(machine, staggered_ms()));
            }
            Fault::Wipe | Fault::RemoveFiles | Fault::FailDisk | Fault::Unregister => {
                let was_intact = victim.damaged_at_ms.get().is_none();
                if self.charge_damage(victim) {
                    // Losing the checkpoint and the only segment, but not the topic id, looks like a new log.
                    let fault = if fault == Fault::RemoveFiles && !was_intact { Fault::Wipe } else { fault };
                    self.destroy(fault, victim, until_ms);
                }
            }
            Fault::Isolate => brokers.chain([QUORUM, CLIENTS]).for_each(sever),
            Fault::CutFromPeers => brokers.for_each(sever),
            Fault::CutFromQuorum => match self.between(0, 2) {
                0 => self.network.cut(victim.id, QUORUM, outage, until_ms),
                1 => self.network.cut(QUORUM, victim.id, outage, until_ms),
                _ => sever(QUORUM),
            },
            Fault::CutLink => {
                self.network.cut(
                    victim.id,
                    self.between(1, self.plan.brokers as u64) as NodeId,
                    outage,
                    until_ms,
                );
            }
            Fault::PauseController => self.quorum.process.borrow().paused_until_ms.set(until_ms),
            Fault::StallCommits => self.quorum.stalled_until_ms.set(until_ms),
            Fault::ReplaceController => self.replace_controller(duration_ms / 2),
            Fault::Reassign => self.reassign(),
            Fault::ChangeMinIsr => self.change_min_isr(),
            Fault::Elect => {
                let is_unclean = self.plan.elects_uncleanly && self.one_in(2);
                let election = if is_unclean { Election::Unclean } else { Election::Preferred };
                self.enqueue(Command::ElectLeaders { election, partitions: None });
            }
            Fault::DeleteRecords => drop(broker.inspect(|broker| broker.spawn(Broker::delete_records))),
            Fault::LoseTheJoiner => _ = self.lose_the_joiner().await,
            Fault::ReplayAFetch => _ = self.replay_a_fetch().await,
            Fault::RaceATruncation => _ = self.race_a_truncation().await,
            Fault::AbandonABranch => _ = self.abandon_a_branch().await,
            Fault::FellTheLastReplica => _ = self.fell_the_last_replica().await,
        }
    }

    pub fn take_down(&self, machine: &Machine, until_ms: u64) {
        self.end(machine);
        machine.starts_ms.set(until_ms);
    }

    /// Whether the budget lets this machine lose data now. If so, it counts as damaged.
    fn charge_damage(&self, machine: &Machine) -> bool {
        let others =
            self.machines.iter().filter(|it| it.id != machine.id && it.damaged_at_ms.get().is_some());
        let is_allowed = self.plan.budget == Budget::Unlimited || others.count() + 1 < self.plan.min_isr;
        if is_allowed {
            trace!(self, "broker {} is damaged", machine.id);
            machine.damaged_at_ms.set(Some(self.now_ms()));
            self.inspect_cluster();
        }
        is_allowed
    }

    pub fn lose_power(&self, machine: &Machine, until_ms: u64) {
        self.take_down(machine, until_ms);
        if self.plan.flushes || machine.clean_epoch.get().is_some() || self.charge_damage(machine) {
            machine.disk.borrow().lose_power();
        }
    }

    fn destroy(self: &Rc<Self>, fault: Fault, machine: &Machine, until_ms: u64) {
        let disk = machine.disk.borrow().clone();
        self.has_damaged.update(|was| was || matches!(fault, Fault::RemoveFiles | Fault::FailDisk));
        if let Some(broker) = machine.broker().filter(|_| fault == Fault::FailDisk) {
            disk.set_faults(Faults { failures_per_mille: 150, ..self.disk_faults() });
            let delay_ms = until_ms - self.now_ms();
            return self.executor.spawn(&broker.process.clone(), delay_ms, async move {
                broker.world.end(broker.world.machine(broker.id));
            });
        }
        self.take_down(machine, until_ms);
        match fault {
            Fault::Wipe => {
                machine.disk.replace(SimDisk::new(self.between(0, u64::MAX)));
                machine.directory.set(self.fresh_id());
                machine.clean_epoch.set(None);
            }
            Fault::RemoveFiles => {
                let id = self.plan.transactions.and_then(|_| self.pick(&self.partition_ids()));
                let folder = folder(id.unwrap_or(PARTITION));
                let names = disk.names(&folder);
                match self.pick(&Vec::from_iter(&names)).filter(|_| self.one_in(2)) {
                    Some(name) => disk.set_file(format!("{folder}/{name}"), None),
                    None => disk.set_file(folder, None),
                }
            }
            Fault::Unregister if !self.quorum.latest().is_live(machine.id) => {
                self.enqueue(Command::UnregisterBroker(machine.id));
            }
            _ => {}
        }
    }

    fn reassign(&self) {
        let mut others: Vec<_> = (1..=self.plan.brokers).collect();
        let count = match self.one_in(2) {
            true => self.plan.replicas as u64,
            false => self.between(self.plan.min_isr as u64, others.len() as u64),
        };
        let target = (0..count).map(|_| others.remove(self.between(0, others.len() as u64 - 1) as usize));
        self.move_to(Some(target.collect()).filter(|_| !self.one_in(4)));
    }

    pub fn move_to(&self, target: Option<Vec<NodeId>>) {
        let moves = vec![Reassignment { topic: self.topic_name(), partition: 0, target }];
        self.enqueue(Command::AlterReassignments { moves, allow_replication_factor_change: true });
    }

    fn change_min_isr(&self) {
        let value = self.between(self.plan.min_isr as u64, self.plan.min_isr as u64 + 2).to_string();
        let edits = vec![("min.insync.replicas".to_owned(), ConfigEdit::Set(value))];
        let change =
            ConfigChange { resource: ConfigResource::Topic(self.topic_name()), replace_all: false, edits };
        self.enqueue(Command::AlterConfigs { changes: vec![change], validate_only: false });
    }
}

impl Broker {
    async fn delete_records(self: Rc<Self>) {
        let Some(replica) = self.replica().filter(|replica| replica.leads()) else { return };
        let offset = (replica.log().high_watermark() - self.world.between(0, 5) as i64).max(0);
        self.world.history.deleted_below.update(|below| below.max(offset));
        // A failing disk may refuse.
        let _ = replica.log().delete_before(offset).await;
    }
}
