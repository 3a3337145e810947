//! What a shard does about log folders that are offline, full or stuck.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use millrace_runtime::{self as runtime, steady_ms};
use millrace_state::controller::{Command, MAX_ITEMS_PER_COMMAND, Outcome};
use millrace_state::metadata::{Image, PartitionImage};
use millrace_wire::{ErrorCode, TopicPartition};

use super::{Shard, ShardId};
use crate::disks::Room;
use crate::node::Node;
use crate::partition::Partition;

const PAUSE: Duration = Duration::from_millis(500);
const STUCK_WRITE_MS: i64 = 5_000;

/// In the order of the log folders.
pub(super) fn rooms(node: &Node) -> Vec<Rc<Room>> {
    let log_dirs = node.folders.log_dirs.iter().enumerate();
    log_dirs.map(|(index, log_dir)| Room::new(log_dir.clone(), node.volumes.of(index).clone())).collect()
}

pub(super) fn start(shard: &Rc<Shard>) {
    let node = Arc::downgrade(&shard.node);
    runtime::on_disk_fault(move |path, error| {
        node.upgrade().inspect(|node| node.fail_folder_of(path, error));
    });
    runtime::spawn(shard.clone().retire_offline());
    runtime::spawn(shard.clone().inform_controller());
}

impl Shard {
    /// For a partition's folder.
    pub(super) fn room_of(&self, dir: &Path) -> &Rc<Room> {
        &self.rooms[self.node.folders.holder_of(dir).expect("a partition lies in a log folder")]
    }

    pub(super) fn has_full_volume(&self) -> bool {
        self.rooms.iter().any(|room| room.volume.is_full() && !room.log_dir.is_offline())
    }

    /// Ends once no write has been under way for long.
    pub async fn until_writes_end(&self) {
        let is_stuck = || {
            let since_ms = steady_ms() - STUCK_WRITE_MS;
            self.partitions.borrow().values().flatten().any(|it| it.tab.is_writing_since(since_ms))
        };
        while is_stuck() {
            runtime::sleep(PAUSE).await;
        }
    }

    /// Closes the partitions of offline folders. This needs neither the controller nor their disk.
    async fn retire_offline(self: Rc<Self>) {
        loop {
            runtime::sleep(PAUSE).await;
            if self.node.folders.are_all_online() {
                continue;
            }
            let is_offline = |partition: &mut Rc<Partition>| partition.tab.room.log_dir.is_offline();
            for partition in self.partitions.borrow_mut().values_mut().filter_map(|it| it.take_if(is_offline))
            {
                runtime::spawn(async move { partition.abandon().await });
            }
        }
    }

    /// What gets no answer is simply found again.
    async fn inform_controller(self: Rc<Self>) {
        loop {
            runtime::sleep(PAUSE).await;
            if self.has_full_volume() {
                self.report_full().await;
            }
            if self.id == ShardId(0) && !self.node.folders.are_all_online() {
                self.report_offline(&self.image(), self.placed_offline()).await;
            }
        }
    }

    async fn report_full(&self) {
        let mut refusing = self.open_partitions();
        refusing.retain(|it| it.has_peers() && it.replica().is_in_sync());
        let partitions = refusing.iter().filter(|it| it.tab.take_refusal()).map(|it| it.id);
        let partitions: Vec<_> = partitions.take(MAX_ITEMS_PER_COMMAND).collect();
        // Even an empty list keeps other full brokers from handing their partitions to this one.
        if !partitions.is_empty() || self.id == ShardId(0) {
            let (broker, broker_epoch) = (self.node.id, self.control().broker_epoch());
            let _ = self.control().submit(Command::ReplicasFull { broker, broker_epoch, partitions }).await;
        }
    }

    /// Of all shards.
    fn placed_offline(&self) -> Vec<TopicPartition> {
        let view = self.view();
        let of_topics = view.topics.iter().flat_map(|(&topic, placed)| {
            let offline = placed.log_dirs().filter(|&(_, log_dir)| self.rooms[log_dir].log_dir.is_offline());
            offline.map(move |(partition, _)| TopicPartition { topic, partition })
        });
        of_topics.collect()
    }

    pub(super) async fn report_offline(&self, image: &Image, mut replicas: Vec<TopicPartition>) {
        let (broker, broker_epoch) = (self.node.id, self.control().broker_epoch());
        replicas.retain(|&id| image.partition(id).is_some_and(|state| !state.offline.contains(&broker)));
        for chunk in replicas.chunks(MAX_ITEMS_PER_COMMAND) {
            let command = Command::ReplicasOffline { broker, broker_epoch, partitions: chunk.to_vec() };
            let answer = self.control().submit(command).await;
            if let Ok((Outcome::Done(Err(_)), _)) | Err(ErrorCode::UnsupportedVersion) = answer {
                // An older release knows only lost replicas, and would not wait for the last keeper.
                let is_spare = |it: &PartitionImage| it.isr.contains(&broker) && it.isr.len() > 1;
                let spare = chunk.iter().copied().filter(|&id| image.partition(id).is_some_and(is_spare));
                self.report_lost(spare.collect()).await;
            }
        }
    }
}
