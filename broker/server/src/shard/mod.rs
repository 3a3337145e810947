//! A shard: one pinned thread, its connections, and the partitions that it alone touches.
//!
//! Other shards reach it through its mailbox. Their replies come back by one-shot channels, which
//! never wait for room. No `RefCell` borrow lives across an `.await`.

mod applier;
mod disk_faults;
mod journals;
mod opening;
mod partitions;
mod survey;
mod upkeep;
mod view;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use futures_channel::oneshot;
use millrace_log::{Store, StoreLimits};
use millrace_runtime::{self as runtime, RingDisk, Signal};
use millrace_state::metadata::Image;
use millrace_wire::{ErrorCode, TopicPartition};

pub use applier::Applier;
pub use view::{PlacedTopic, View};

use crate::complaints::Complaints;
use crate::connection::RequestMemory;
use crate::console_backend::Peers;
use crate::control::Control;
use crate::coordinator::Coordinators;
use crate::handlers::verification::Verifications;
use crate::node::Node;
use crate::partition::Partition;
use crate::replication::{self, Replication};
use crate::transactions::Transactions;

const TAIL_CACHE_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ShardId(pub usize);

pub struct Shard {
    pub id: ShardId,
    pub node: Arc<Node>,
    pub memory: RequestMemory,
    pub complaints: Complaints,
    pub coordinators: Coordinators,
    pub transactions: Transactions,
    pub replication: Rc<Replication>,
    pub verifications: Verifications,
    pub console_peers: Peers,
    view: RefCell<Arc<View>>,
    /// Held while partitions are opened, given their roles, or removed.
    changing_partitions: tokio::sync::Mutex<()>,
    /// `None` for a partition that could not be opened, or whose log folder is offline.
    partitions: RefCell<HashMap<TopicPartition, Option<Rc<Partition>>>>,
    store: Rc<Store<RingDisk>>,
    journals: journals::Journals,
    /// In the order of the log folders.
    rooms: Vec<Rc<crate::disks::Room>>,
    /// The partitions that could not be opened for lack of space or descriptors.
    starved: RefCell<HashSet<TopicPartition>>,
    /// The position of the last image that every shard has applied.
    applied_everywhere: Cell<u64>,
    /// The position of the last image for which this shard has begun to change its partitions.
    updated_to: Cell<u64>,
    is_stopping: Cell<bool>,
    changed: Signal,
}

impl Shard {
    /// Serves until `stop`, and returns the number of partitions that did not close cleanly.
    pub async fn run(id: ShardId, node: Arc<Node>) -> usize {
        // Each journal keeps a file open.
        let open_files = node.descriptors.files_per_shard.saturating_sub(node.folders.log_dirs.len());
        let limits = StoreLimits { open_files, tail_cache_bytes: TAIL_CACHE_BYTES };
        let shard = Rc::new(Self {
            id,
            memory: RequestMemory::new(&node),
            replication: Replication::new(&node),
            verifications: Verifications::default(),
            console_peers: Peers::default(),
            journals: journals::Journals::new(&node),
            rooms: disk_faults::rooms(&node),
            starved: RefCell::default(),
            changing_partitions: Default::default(),
            node,
            complaints: Complaints::default(),
            coordinators: Coordinators::default(),
            transactions: Transactions::default(),
            view: RefCell::default(),
            partitions: RefCell::default(),
            store: Store::new(RingDisk, limits),
            applied_everywhere: Cell::new(0),
            updated_to: Cell::new(0),
            is_stopping: Cell::new(false),
            changed: Signal::default(),
        });
        runtime::spawn(shard.clone().pump());
        disk_faults::start(&shard);
        upkeep::start(&shard);
        journals::start(&shard);
        replication::start(&shard);
        runtime::spawn(shard.clone().patrol());
        shard.stopping().await;
        let unclosed = shard.close_partitions().await;
        shard.journals.close().await;
        unclosed
    }

    async fn pump(self: Rc<Self>) {
        loop {
            self.node.doors[self.id.0].mailbox.receive().await(&self);
            runtime::pause().await;
        }
    }

    pub fn stop(&self) {
        self.is_stopping.set(true);
        self.changed.raise();
    }

    pub async fn stopping(&self) {
        self.changed.until(|| self.is_stopping.get()).await;
    }

    pub fn control(&self) -> &Control {
        &self.node.control
    }

    pub fn view(&self) -> Arc<View> {
        self.view.borrow().clone()
    }

    pub fn image(&self) -> Arc<Image> {
        self.view.borrow().image.clone()
    }

    pub fn has_quotas(&self) -> bool {
        !self.view.borrow().image.quotas.is_empty()
    }

    /// Ends once every shard has applied the image at `position`, and opened or removed its partitions.
    pub async fn applied(&self, position: u64) {
        self.changed.until(|| self.applied_everywhere.get() >= position).await;
    }

    pub fn owner(&self, partition: TopicPartition) -> Option<ShardId> {
        self.view.borrow().topic(partition.topic)?.owner(partition.partition).ok()
    }

    /// A partition that this shard owns and this broker leads.
    pub fn partition(&self, id: TopicPartition) -> Result<Rc<Partition>, ErrorCode> {
        Some(self.replica(id)?).filter(|partition| partition.leads()).ok_or(ErrorCode::NotLeaderOrFollower)
    }

    /// A partition that this shard owns, in any role.
    pub fn replica(&self, id: TopicPartition) -> Result<Rc<Partition>, ErrorCode> {
        match self.partitions.borrow().get(&id) {
            _ if self.is_stopping.get() => Err(ErrorCode::NotLeaderOrFollower),
            None => Err(ErrorCode::UnknownTopicOrPartition),
            Some(None) => Err(ErrorCode::KafkaStorageError),
            Some(Some(partition)) if partition.is_closed() => Err(ErrorCode::NotLeaderOrFollower),
            Some(Some(partition)) => Ok(partition.clone()),
        }
    }

    pub fn open_partitions(&self) -> Vec<Rc<Partition>> {
        self.partitions.borrow().values().flatten().cloned().collect()
    }

    /// Runs `job` on a shard, after this task's earlier jobs for it. Ends once it is queued.
    pub async fn post(self: &Rc<Self>, on: ShardId, job: impl FnOnce(&Rc<Self>) + Send + 'static) {
        if on == self.id {
            job(self);
        } else {
            self.node.doors[on.0].mailbox.send(Box::new(job)).await;
        }
    }

    /// Runs `work` on a shard, and gives its result. It may park for long: it holds no mailbox room.
    pub async fn call<T: Send + 'static, F: Future<Output = T> + 'static>(
        self: &Rc<Self>,
        on: ShardId,
        work: impl FnOnce(Rc<Self>) -> F + Send + 'static,
    ) -> T {
        if on == self.id {
            return work(self.clone()).await;
        }
        let (reply, result) = oneshot::channel();
        let job = move |shard: &Rc<Self>| {
            let working = work(shard.clone());
            runtime::spawn(async move { drop(reply.send(working.await)) });
        };
        self.post(on, job).await;
        result.await.expect("a shard never drops its tasks")
    }

    /// Runs `work` on every shard at once. Results are in the order of the shards.
    pub async fn call_all<T: Send + 'static, F: Future<Output = T> + 'static>(
        self: &Rc<Self>,
        work: impl FnOnce(Rc<Self>) -> F + Clone + Send + 'static,
    ) -> Vec<T> {
        let calls = (0..self.node.doors.len()).map(|index| self.call(ShardId(index), work.clone()));
        futures_util::future::join_all(calls).await
    }
}
