//! One run: a cluster with one partition under inspection, clients, a spell of faults, and then calm.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;
use millrace_log::sim::SimDisk;
use millrace_state::controller::{Command, Layout, NewTopic};
use millrace_state::metadata::{CONSUMER_OFFSETS_TOPIC, NodeId, PartitionImage};
use millrace_state::safety::Rules;
use millrace_wire::{Id128, TopicId, TopicPartition};

use crate::broker::Machine;
use crate::executor::{Executor, Process};
use crate::history::{Checked, History};
use crate::network::{CLIENTS, Network};
use crate::plan::Plan;
use crate::quorum::Quorum;
use crate::transactions::{self, Ledger, Tally};

pub const PARTITION: TopicPartition = TopicPartition { topic: TopicId(Id128([7; 16])), partition: 0 };
/// From the last fault until all is delivered, every replica is in sync and the preferred one leads.
const HEALING_MS: u64 = 60_000;

macro_rules! trace {
    ($world:expr, $($text:tt)*) => {
        if $world.is_traced {
            println!("{:>6} {}", $world.now_ms(), format_args!($($text)*));
        }
    };
}
pub(crate) use trace;

pub struct World {
    pub plan: Plan,
    pub rules: Rules,
    pub is_traced: bool,
    pub executor: Executor,
    pub network: Network,
    pub quorum: Quorum,
    pub machines: Vec<Machine>,
    pub clients: Rc<Process>,
    pub history: History,
    pub ledger: Ledger,
    /// For each offset that some high watermark has passed.
    pub committed_epochs: RefCell<Vec<Option<i32>>>,
    /// Whether a file was ever removed from outside, or a disk made to fail.
    pub has_damaged: Cell<bool>,
    pub is_healed: Cell<bool>,
    random: RefCell<Rng>,
    verdict: RefCell<Option<Checked>>,
}

#[derive(Debug, PartialEq)]
pub struct Report {
    pub verdict: Checked,
    pub committed_records: i64,
    pub leader_epochs: i32,
    pub is_forfeit: bool,
    pub tally: Tally,
    pub fingerprint: (u64, u64),
}

pub fn simulate(plan: Plan, mut random: Rng, rules: Rules, is_traced: bool) -> Report {
    let machine = |id| Machine {
        id,
        disk: SimDisk::new(random.u64(..)).into(),
        directory: Id128([id as u8; 16]).into(),
        clean_epoch: Cell::new(None),
        damaged_at_ms: Cell::new(None),
        running: RefCell::new(None),
        starts_ms: Cell::new(if plan.grows { random.u64(..10_000) * (id as u64 - 1) } else { 0 }),
    };
    let world = Rc::new(World {
        machines: (1..=plan.brokers).map(machine).collect(),
        plan,
        rules,
        is_traced,
        executor: Executor::default(),
        network: Network::default(),
        quorum: Quorum::new(),
        clients: Process::new(CLIENTS),
        history: History::default(),
        ledger: Ledger::default(),
        committed_epochs: RefCell::default(),
        has_damaged: Cell::new(false),
        is_healed: Cell::new(false),
        random: random.into(),
        verdict: RefCell::new(None),
    });
    trace!(world, "{:?}", world.plan);
    world.executor.spawn(&world.clients, 0, world.clone().direct());
    while world.verdict.borrow().is_none() {
        let host = world.executor.step();
        if let Some(broker) = (host > 0).then(|| world.machine(host).broker()).flatten() {
            world.inspect_broker(&broker);
        }
    }
    world.executor.clear();
    world.machines.iter().for_each(|machine| drop(machine.running.take()));
    Report {
        verdict: world.verdict.take().unwrap(),
        committed_records: world.committed_end(),
        leader_epochs: world.partition().map_or(0, |partition| partition.leader_epoch),
        is_forfeit: world.history.is_forfeit(),
        tally: world.ledger.tally.get(),
        fingerprint: world.executor.fingerprint(),
    }
}

impl World {
    async fn direct(self: Rc<Self>) {
        self.replace_controller(0);
        self.executor.spawn(&self.clients, 0, self.clone().restart_brokers());
        self.create_topic(self.topic_name(), 1).await;
        let (producing, has_pipelines) = (Rc::new(()), self.plan.transactions.is_some());
        if has_pipelines {
            for (name, partitions) in transactions::TOPICS {
                self.create_topic(name.to_owned(), partitions).await;
            }
            self.start_pipelines(&producing);
        }
        let unsettled = || has_pipelines.then(|| self.unsettled_partition()).flatten();
        for _ in 0..2 {
            let (world, producing) = (self.clone(), producing.clone());
            self.executor.spawn(&self.clients, 0, async move {
                world.produce_idempotently().await;
                drop(producing);
            });
        }
        self.executor.spawn(&self.clients, 0, self.clone().produce_carelessly());
        let readers = [Rc::new(Cell::new(0)), Rc::default()];
        for position in &readers {
            self.executor.spawn(&self.clients, 0, self.clone().read(position.clone()));
        }

        self.wreak_havoc().await;
        self.heal();
        let (world, deadline_ms) = (self.clone(), self.now_ms() + HEALING_MS);
        self.executor.spawn(&self.clients, 2 * HEALING_MS, async move {
            world.check(Err("the audit gets no answer".into()));
        });
        while self.now_ms() < deadline_ms {
            self.executor.sleep(200).await;
            let has_read_all = readers.iter().all(|position| position.get() >= self.committed_end());
            if Rc::strong_count(&producing) == 1
                && (has_read_all || self.history.is_forfeit())
                && let Some(replicas) = self.settled_replicas(PARTITION)
                && unsettled().is_none()
            {
                let mut verdict = self.audit(&replicas).await;
                if verdict.is_ok() && has_pipelines {
                    verdict = self.audit_pipelines().await;
                }
                self.verdict.borrow_mut().get_or_insert(verdict);
                return;
            }
        }
        self.check(unsettled().map_or(Ok(()), Err));
        self.check(Err(format!("the cluster has not healed: {:?}", self.partition())));
    }

    async fn restart_brokers(self: Rc<Self>) {
        loop {
            let is_due =
                |machine: &&Machine| machine.broker().is_none() && machine.starts_ms.get() <= self.now_ms();
            self.machines.iter().filter(is_due).for_each(|machine| self.start(machine));
            self.executor.sleep(self.between(1, 400)).await;
        }
    }

    pub fn topic_name(&self) -> String {
        if self.plan.grows { CONSUMER_OFFSETS_TOPIC } else { "t" }.to_owned()
    }

    async fn create_topic(&self, name: String, partitions: i32) {
        let plan = &self.plan;
        let layout = Layout::internal(partitions, (!plan.grows).then_some(plan.replicas as i16));
        let configs = BTreeMap::from([
            ("min.insync.replicas".to_owned(), plan.min_isr.to_string()),
            (
                "unclean.leader.election.enable".to_owned(),
                (plan.elects_uncleanly && self.one_in(2)).to_string(),
            ),
        ]);
        let topics = vec![NewTopic { name: name.clone(), layout, configs }];
        while self.quorum.latest().topic_named(&name).is_none() {
            self.executor.sleep(700).await;
            self.enqueue(Command::CreateTopics { topics: topics.clone(), validate_only: false });
            self.executor.sleep(50).await;
        }
    }

    pub fn now_ms(&self) -> u64 {
        self.executor.now_ms()
    }

    pub fn machine(&self, id: NodeId) -> &Machine {
        &self.machines[id as usize - 1]
    }

    pub fn partition_ids(&self) -> Vec<TopicPartition> {
        let others = self.plan.transactions.iter().flat_map(|_| transactions::PARTITIONS);
        [PARTITION].into_iter().chain(others).collect()
    }

    /// As last committed.
    pub fn partition(&self) -> Option<PartitionImage> {
        self.quorum.latest().partition(PARTITION).cloned()
    }

    /// Both ends included.
    pub fn between(&self, low: u64, high: u64) -> u64 {
        self.random.borrow_mut().u64(low..=high)
    }

    pub fn one_in(&self, count: u64) -> bool {
        self.between(1, count) == 1
    }

    pub fn pick<T: Copy>(&self, options: &[T]) -> Option<T> {
        self.random.borrow_mut().choice(options).copied()
    }

    pub fn mishap(&self, per_mille: u32) -> bool {
        per_mille > 0 && !self.is_healed.get() && self.between(1, 1_000) <= per_mille.into()
    }

    pub fn fresh_id(&self) -> Id128 {
        Id128(self.random.borrow_mut().u128(..).to_le_bytes())
    }

    /// The first violation ends the run.
    pub fn check(&self, checked: Checked) {
        if let Err(violation) = checked {
            self.verdict.borrow_mut().get_or_insert(Err(format!("at {} ms, {violation}", self.now_ms())));
        }
    }

    pub fn require(&self, holds: bool, violation: impl FnOnce() -> String) {
        if !holds {
            self.check(Err(violation()));
        }
    }
}
