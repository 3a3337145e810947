//! A broker's life, step for step as the server's: register, recover, serve, hand over and stop.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use millrace_log::journal::{Journal, replay};
use millrace_log::sim::{Faults, JOURNAL_LIMITS, SimDisk};
use millrace_log::{Log, LogConfig, LogError, Store, StoreLimits, read_topic_id};
use millrace_server::replica_log::{ReplicaLog, Time};
use millrace_state::controller::{Command, Registration, Standing, Wants};
use millrace_state::metadata::{BrokerDefaults, Directory, FEATURE_LEVEL, Image, NodeId};
use millrace_state::replica::ReplicaConfig;
use millrace_wire::{Id128, TopicPartition};

use crate::executor::{Process, Signal};
use crate::network::QUORUM;
use crate::transactions::{Hosts, PARTITIONS, is_compacted};
use crate::world::{PARTITION, World, trace};

const HEARTBEAT_MS: u64 = 500;
const RETRY_MS: u64 = 200;
const RESEND_MS: u64 = 1_000;
const SHUTDOWN_PATIENCE_MS: u64 = 5_000;

pub type Replica = Rc<ReplicaLog<SimDisk>>;

/// Its end, its high watermark, and whether it needs the controller.
type Outline = Option<(i64, i64, bool)>;

pub fn folder(id: TopicPartition) -> String {
    format!("/t{}-{}", id.topic.0.0[0], id.partition)
}

/// What outlives a broker's process.
pub struct Machine {
    pub id: NodeId,
    pub disk: RefCell<SimDisk>,
    pub directory: Cell<Id128>,
    pub clean_epoch: Cell<Option<i64>>,
    /// Set from a loss of data until the replica is made good.
    pub damaged_at_ms: Cell<Option<u64>>,
    pub running: RefCell<Option<Rc<Broker>>>,
    /// When it starts again, if it is down.
    pub starts_ms: Cell<u64>,
}

impl Machine {
    pub fn broker(&self) -> Option<Rc<Broker>> {
        self.running.borrow().clone()
    }
}

pub struct Broker {
    pub world: Rc<World>,
    pub id: NodeId,
    pub process: Rc<Process>,
    pub started_ms: u64,
    pub epoch: Cell<i64>,
    pub wants: Cell<Wants>,
    pub image: RefCell<Rc<Image>>,
    pub changed: Signal,
    /// The replica as it was at the last notification of `changed`.
    pub noticed: Cell<(i64, i64, u64, bool)>,
    /// The same for the partitions of transactions, with the position of the image.
    pub others_noticed: Cell<(u64, [Outline; PARTITIONS.len()])>,
    pub hosts: Hosts,
    replicas: RefCell<BTreeMap<TopicPartition, Replica>>,
    store: Rc<Store<SimDisk>>,
    /// If the topic flushes.
    journal: Option<Rc<Journal<SimDisk>>>,
}

impl World {
    pub fn start(self: &Rc<Self>, machine: &Machine) {
        trace!(self, "broker {} starts", machine.id);
        let disk = machine.disk.borrow().clone();
        disk.kill();
        disk.set_faults(self.disk_faults());
        let limits = StoreLimits { open_files: 8, tail_cache_bytes: self.plan.tail_cache_bytes };
        let journal = || Journal::new(disk.clone(), "/".as_ref(), self.between(0, u64::MAX), JOURNAL_LIMITS);
        let broker = Rc::new(Broker {
            world: self.clone(),
            id: machine.id,
            process: Process::new(machine.id),
            started_ms: self.now_ms(),
            epoch: Cell::new(-1),
            wants: Cell::new(Wants::Fenced),
            image: RefCell::default(),
            changed: Signal::default(),
            noticed: Cell::default(),
            others_noticed: Cell::default(),
            hosts: Hosts::default(),
            replicas: RefCell::default(),
            journal: self.plan.flushes.then(journal),
            store: Store::new(disk, limits),
        });
        broker.process.disk_step_ms.set(self.between(0, 3));
        machine.running.replace(Some(broker.clone()));
        broker.spawn(Broker::live);
    }

    pub fn disk_faults(&self) -> Faults {
        Faults {
            max_delay_polls: self.plan.disk_delay_polls,
            short_writes_per_mille: 20,
            ..Faults::default()
        }
    }

    /// As `kill -9`.
    pub fn end(&self, machine: &Machine) {
        if let Some(broker) = machine.running.take() {
            trace!(self, "broker {} ends", machine.id);
            self.executor.kill(&broker.process);
        }
    }
}

impl Broker {
    pub fn replica(&self) -> Option<Replica> {
        self.replica_of(PARTITION)
    }

    pub fn replica_of(&self, id: TopicPartition) -> Option<Replica> {
        self.replicas.borrow().get(&id).cloned()
    }

    fn replicas(&self) -> Vec<Replica> {
        self.replicas.borrow().values().cloned().collect()
    }

    pub fn time(&self) -> Time {
        let now_ms = self.world.now_ms() as i64;
        Time { wall_ms: now_ms, steady_ms: now_ms }
    }

    pub fn spawn<F: Future<Output = ()> + 'static>(self: &Rc<Self>, task: impl FnOnce(Rc<Self>) -> F) {
        self.world.executor.spawn(&self.process, 0, task(self.clone()));
    }

    fn machine(&self) -> &Machine {
        self.world.machine(self.id)
    }

    async fn live(self: Rc<Self>) {
        let registered_at = self.register().await;
        self.spawn(Self::beat);
        if let Some(journal) = self.journal.clone() {
            if replay(self.store.disk(), &["/".into()], JOURNAL_LIMITS).await.is_err() {
                return self.exit().await;
            }
            self.spawn(|this| this.tend(journal));
        }
        let mut image = self.next_image(registered_at).await;
        self.machine().clean_epoch.set(None);
        self.apply(image.clone()).await;
        self.wants.set(Wants::Serving);
        for id in self.world.partition_ids() {
            self.spawn(|this| this.fetch_from_leader(id));
            self.spawn(|this| this.inform_controller(id));
            self.spawn(|this| this.keep_up(id));
        }
        if self.world.plan.transactions.is_some() {
            self.start_coordinators();
        }
        loop {
            image = self.next_image(image.position + 1).await;
            self.apply(image.clone()).await;
        }
    }

    async fn register(&self) -> u64 {
        let registration = Registration {
            cluster_id: Id128([1; 16]),
            id: self.id,
            incarnation: self.world.fresh_id(),
            endpoints: Vec::new(),
            rack: None,
            directories: vec![Directory { id: self.machine().directory.get(), path: "/".into() }],
            clean_epoch: self.machine().clean_epoch.get(),
            started_at_ms: self.started_ms,
            max_feature_level: FEATURE_LEVEL,
            defaults: BrokerDefaults::default(),
        };
        loop {
            let answer = self.world.submit(self.id, Command::RegisterBroker(registration.clone())).await;
            if let Some((Ok(epoch), position)) = answer.map(|(it, at)| (it.into_broker_epoch(), at)) {
                self.epoch.set(epoch);
                return position;
            }
            self.world.executor.sleep(RETRY_MS).await;
        }
    }

    /// An image at `position` or later. It may skip some, and need not be the latest.
    async fn next_image(&self, position: u64) -> Rc<Image> {
        let (world, quorum) = (&self.world, &self.world.quorum);
        loop {
            let newest = || Some(quorum.latest().position).filter(|latest| *latest >= position);
            let Some(latest) = world.executor.watch(&quorum.committed, 60_000, newest).await else {
                continue;
            };
            let delay_ms = world.transit_ms(QUORUM, self.id);
            world.executor.sleep(delay_ms.unwrap_or(RETRY_MS)).await;
            if delay_ms.is_some() {
                return quorum.image_at(world.between(position, latest));
            }
        }
    }

    async fn apply(&self, image: Rc<Image>) {
        for id in self.world.partition_ids() {
            let Some(partition) = image.partition(id) else { continue };
            let is_replica = partition.replicas.contains(&self.id);
            if let Some(replica) = self.replica_of(id) {
                replica.apply(partition, &image, self.time()).await;
                if !is_replica {
                    self.replicas.borrow_mut().remove(&id);
                    if replica.log().destroy().await.is_err() {
                        return self.exit().await;
                    }
                }
            } else if is_replica {
                let Ok(log) = self.open_log(id).await else { return self.exit().await };
                let (lag_time_max_ms, rules) = (self.world.plan.lag_time_max_ms, self.world.rules);
                let replica =
                    ReplicaLog::new(id, log, ReplicaConfig { node: self.id, lag_time_max_ms, rules });
                replica.apply(partition, &image, self.time()).await;
                self.replicas.borrow_mut().insert(id, Rc::new(replica));
            }
        }
        self.image.replace(image);
        self.show_coordinators_the_image();
    }

    /// The controller hears of a loss before anything on the disk could hide it.
    async fn open_log(&self, id: TopicPartition) -> Result<Log<SimDisk>, LogError> {
        let plan = &self.world.plan;
        let config = LogConfig {
            segment_bytes: plan.segment_bytes,
            index_interval_bytes: 300,
            compact: is_compacted(id),
            flush_messages: if plan.flushes { 1 } else { i64::MAX as u64 },
            ..LogConfig::default()
        };
        let (store, dir, now_ms) = (&self.store, folder(id), self.time().wall_ms);
        let at_start = self.wants.get() == Wants::Fenced;
        if at_start && !matches!(read_topic_id(store.disk(), dir.as_ref()).await, Ok(Some(_))) {
            self.report_loss(id, at_start).await;
        }
        let log = match Log::open(store.clone(), dir.clone().into(), id.topic, config.clone(), now_ms).await {
            Err(error) if error.is_damage() => {
                trace!(self.world, "broker {}: {error}", self.id);
                self.world
                    .require(self.world.has_damaged.get(), || format!("a crash alone caused this: {error}"));
                Log::open_emptied(store.clone(), dir.into(), id.topic, config, now_ms).await?
            }
            opened => opened?,
        };
        self.journal.iter().for_each(|journal| log.use_journal(journal.clone()));
        if log.has_lost_data() {
            self.report_loss(id, at_start).await;
        }
        Ok(log)
    }

    async fn report_loss(&self, id: TopicPartition, at_start: bool) {
        let (broker, broker_epoch) = (self.id, self.epoch.get());
        let command = Command::ReplicasLost { broker, broker_epoch, partitions: vec![id], at_start };
        trace!(self.world, "broker {broker} reports {} lost", folder(id));
        self.insist(command).await;
    }

    async fn insist(&self, command: Command) {
        while self.world.submit(self.id, command.clone()).await.is_none_or(|(it, _)| it.into_done().is_err())
        {
            self.world.executor.sleep(RETRY_MS).await;
        }
    }

    async fn beat(self: Rc<Self>) {
        loop {
            self.spawn(async |this| _ = this.heartbeat().await);
            self.world.executor.sleep(HEARTBEAT_MS).await;
        }
    }

    async fn heartbeat(&self) -> Option<Standing> {
        let (broker, broker_epoch, wants) = (self.id, self.epoch.get(), self.wants.get());
        let applied_position = self.image.borrow().position;
        let command = Command::Heartbeat { broker, broker_epoch, applied_position, wants };
        let standing = self.world.submit(broker, command).await?.0.into_standing();
        if standing.is_err() {
            self.exit().await;
        }
        standing.ok()
    }

    async fn inform_controller(self: Rc<Self>, id: TopicPartition) {
        let (broker, broker_epoch) = (self.id, self.epoch.get());
        let news = || self.replica_of(id).map(|it| (it.isr_change(), it.log_report())).unwrap_or_default();
        loop {
            let told = news();
            let command = match told.clone() {
                (Some(change), _) => Some(Command::AlterIsr { broker, broker_epoch, changes: vec![change] }),
                (_, report) => {
                    report.map(|log| Command::ReportLogs { broker, broker_epoch, logs: vec![log] })
                }
            };
            if let Some(command) = command {
                trace!(self.world, "{command:?}");
                self.spawn(async move |this| drop(this.world.submit(broker, command).await));
            }
            self.world.executor.watch(&self.changed, RESEND_MS, || (news() != told).then_some(())).await;
        }
    }

    async fn keep_up(self: Rc<Self>, id: TopicPartition) {
        let mut has_reported = false;
        loop {
            self.world.executor.sleep(HEARTBEAT_MS).await;
            let Some(replica) = self.replica_of(id) else { continue };
            replica.tick(self.time().steady_ms);
            if self.world.one_in(self.world.plan.sync_every_ms / HEARTBEAT_MS) {
                self.spawn(async move |this| _ = this.sync(id).await);
            }
            if is_compacted(id) && self.world.one_in(8) {
                let (replica, now_ms) = (replica.clone(), self.time().wall_ms);
                self.spawn(async move |_| _ = replica.log().compact(2_000, now_ms).await);
            }
            if replica.log().is_offline() && !std::mem::replace(&mut has_reported, true) {
                // As the server does for a failed folder, and for one damaged log.
                match replica.log().offline_cause().is_some_and(|cause| cause.is_damage()) {
                    true => self.report_loss(id, false).await,
                    false => self.report_offline(id).await,
                }
            }
        }
    }

    async fn report_offline(&self, id: TopicPartition) {
        let (broker, broker_epoch) = (self.id, self.epoch.get());
        trace!(self.world, "broker {broker} reports {} offline", folder(id));
        self.insist(Command::ReplicasOffline { broker, broker_epoch, partitions: vec![id] }).await;
    }

    /// Only the controller's side of a full disk: the broker goes on taking records.
    pub async fn claim_to_be_full(self: Rc<Self>) {
        let (broker, broker_epoch) = (self.id, self.epoch.get());
        for _ in 0..2 {
            self.insist(Command::ReplicasFull { broker, broker_epoch, partitions: vec![PARTITION] }).await;
        }
    }

    /// A failing disk may refuse any of it.
    async fn tend(self: Rc<Self>, journal: Rc<Journal<SimDisk>>) {
        loop {
            self.world.executor.sleep(RETRY_MS).await;
            let _ = journal.add_file().await;
            for replica in self.replicas().iter().filter(|replica| replica.log().holds_up_journal()) {
                let _ = replica.log().release_journal().await;
            }
        }
    }

    async fn sync(&self, id: TopicPartition) -> Option<()> {
        self.replica_of(id)?.log().sync().await.ok()
    }

    /// As SIGTERM, to a broker that serves.
    pub async fn shut_down(self: Rc<Self>) {
        self.wants.set(Wants::Shutdown);
        let deadline_ms = self.world.now_ms() + SHUTDOWN_PATIENCE_MS;
        while self.heartbeat().await != Some(Standing::MayStop) && self.world.now_ms() < deadline_ms {
            self.world.executor.sleep(RETRY_MS).await;
        }
        let mut is_closed = true;
        for replica in self.replicas() {
            is_closed &= replica.log().close().await.is_ok();
        }
        if let Some(journal) = &self.journal {
            let _ = journal.close().await;
        }
        self.machine().clean_epoch.set(is_closed.then_some(self.epoch.get()));
        self.exit().await;
    }

    /// Never returns.
    async fn exit(&self) {
        self.world.end(self.machine());
        std::future::pending().await
    }
}
