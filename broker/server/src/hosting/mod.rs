//! Runs a coordinator for each partition of an internal topic that this broker leads, on the shard that owns the
//! partition. Group and transaction coordinators differ only in their [`Machine`].

mod host;
pub mod storage;
mod topic;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use millrace_state::controller::NewTopic;
use millrace_state::group::{Ticket, Time, partition_for_group};
use millrace_state::metadata::{Image, NodeId};
use millrace_wire::batch::BatchHeader;
use millrace_wire::{ErrorCode, TopicPartition};

pub use self::host::Host;
use self::storage::LoadError;
pub use self::topic::{compacted_topic, ensure_topic};
use crate::config::BrokerConfig;
use crate::partition::Partition;
use crate::shard::{Shard, ShardId};

/// A state machine that changes its memory at once, and queues the records that describe the change.
pub trait Machine: Sized + 'static {
    const TOPIC: &str;
    /// What it keeps, for messages.
    const CONTENTS: &str;

    type Loader: Default;
    type Output;
    /// The answer to a parked request.
    type Reply;

    fn new_topic(config: &BrokerConfig) -> NewTopic;
    fn load_buffer_bytes(config: &BrokerConfig) -> u32;
    fn commit_timeout(config: &BrokerConfig) -> Duration;

    /// Gets every batch of the partition, control batches included.
    fn replay(loader: &mut Self::Loader, header: &BatchHeader, batch: &[u8]) -> Result<(), LoadError>;
    fn loaded(loader: Self::Loader, shard: &Shard, partition: &Partition, now: Time) -> Self;
    fn count(&self) -> usize;

    fn advance(&mut self, now: Time);
    fn next_deadline_ms(&self) -> Option<i64>;
    fn has_output(&self) -> bool;
    fn take_output(&mut self) -> Self::Output;

    /// Commits the output's records, and gives the replies that waited for them.
    async fn write(
        shard: &Rc<Shard>,
        host: &Rc<Host<Self>>,
        output: Self::Output,
    ) -> Result<Vec<(Ticket, Self::Reply)>, ErrorCode>;
}

/// One shard's coordinators of one kind.
pub struct Hosts<M: Machine> {
    hosts: RefCell<BTreeMap<TopicPartition, Rc<Host<M>>>>,
}

impl<M: Machine> Default for Hosts<M> {
    fn default() -> Self {
        Self { hosts: RefCell::default() }
    }
}

impl<M: Machine> Hosts<M> {
    pub fn host(&self, partition: TopicPartition) -> Result<Rc<Host<M>>, ErrorCode> {
        self.hosts.borrow().get(&partition).cloned().ok_or(ErrorCode::CoordinatorNotAvailable)
    }

    pub fn all(&self) -> Vec<Rc<Host<M>>> {
        self.hosts.borrow().values().cloned().collect()
    }

    /// Starts and stops coordinators as the shard's image has it.
    pub fn follow_leadership(&self, shard: &Rc<Shard>) {
        let (image, mut hosts) = (shard.image(), self.hosts.borrow_mut());
        hosts.extract_if(.., |_, host| !host.still_leads()).for_each(|(_, host)| host.close());
        let Some(topic) = image.topic_named(M::TOPIC) else { return };
        for id in
            (0..topic.partitions.len() as i32).map(|partition| TopicPartition { topic: topic.id, partition })
        {
            if let Ok(partition) = shard.partition(id) {
                hosts.entry(id).or_insert_with(|| Host::start(shard, partition));
            }
        }
    }

    /// What all of them list. It fails rather than leave out one that is loading.
    pub async fn list<T>(&self, list: impl Fn(&mut M) -> Vec<T>) -> Result<Vec<T>, ErrorCode> {
        let mut all = Vec::new();
        for host in self.all() {
            match host.ask(&list).await {
                Ok(listed) => all.extend(listed),
                Err(code @ ErrorCode::CoordinatorLoadInProgress) => return Err(code),
                Err(_) => {}
            }
            millrace_runtime::pause().await;
        }
        Ok(all)
    }
}

/// The partition that holds a group or a transactional id, and its leader.
pub fn home<M: Machine>(image: &Image, key: &str) -> Option<(TopicPartition, NodeId)> {
    let topic = image.topic_named(M::TOPIC)?;
    let partition = partition_for_group(key, topic.partitions.len());
    Some((TopicPartition { topic: topic.id, partition }, topic.partitions[partition as usize].leader))
}

/// Where on this broker the coordinator of `key` runs.
pub fn locate<M: Machine>(shard: &Shard, key: &str) -> Result<(ShardId, TopicPartition), ErrorCode> {
    let here = home::<M>(&shard.image(), key).filter(|&(_, leader)| leader == shard.node.id);
    here.and_then(|(id, _)| Some((shard.owner(id)?, id))).ok_or(ErrorCode::NotCoordinator)
}
