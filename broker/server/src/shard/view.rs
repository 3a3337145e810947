//! A metadata image, with where on this broker each of its partitions lives.

use std::path::PathBuf;
use std::sync::Arc;

use millrace_state::metadata::{Image, TopicImage};
use millrace_wire::{ErrorCode, TopicId, TopicRef};

use super::ShardId;
use crate::config::TopicSettings;
use crate::folders::Folders;

#[derive(Clone, Default)]
pub struct View {
    pub image: Arc<Image>,
    /// In bytes per second.
    pub leader_throttle_rate: Option<u64>,
    pub follower_throttle_rate: Option<u64>,
    pub verifies_transactions: bool,
    pub(super) topics: imbl::HashMap<TopicId, Arc<PlacedTopic>>,
}

pub struct PlacedTopic {
    pub image: Arc<TopicImage>,
    pub settings: Arc<TopicSettings>,
    /// By partition. `None` where this broker has no replica.
    pub(super) homes: Vec<Option<Home>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Home {
    pub shard: ShardId,
    pub log_dir: usize,
}

impl View {
    pub fn topic(&self, id: TopicId) -> Option<&PlacedTopic> {
        self.topics.get(&id).map(Arc::as_ref)
    }

    pub fn named(&self, name: &str) -> Result<&PlacedTopic, ErrorCode> {
        let id = self.image.topic_ids.get(name);
        id.and_then(|&id| self.topic(id)).ok_or(ErrorCode::UnknownTopicOrPartition)
    }

    pub fn resolve(&self, topic: &TopicRef) -> Result<&PlacedTopic, ErrorCode> {
        match topic {
            TopicRef::Name(name) => self.named(name),
            TopicRef::Id(id) => self.topic(*id).ok_or(ErrorCode::UnknownTopicId),
        }
    }
}

impl PlacedTopic {
    pub fn owner(&self, partition: i32) -> Result<ShardId, ErrorCode> {
        let home = usize::try_from(partition).ok().and_then(|index| self.homes.get(index));
        let home = home.ok_or(ErrorCode::UnknownTopicOrPartition)?;
        home.map(|home| home.shard).ok_or(ErrorCode::NotLeaderOrFollower)
    }

    /// The index of the log folder that holds a partition.
    pub fn log_dir(&self, partition: i32) -> Option<usize> {
        Some(self.homes.get(partition as usize)?.as_ref()?.log_dir)
    }

    /// The partitions that this broker holds, each with the index of its log folder.
    pub fn log_dirs(&self) -> impl Iterator<Item = (i32, usize)> {
        self.homes.iter().zip(0..).filter_map(|(home, partition)| Some((partition, home.as_ref()?.log_dir)))
    }

    /// The partitions that `shard` owns, each with its folder.
    pub(super) fn owned_by(&self, shard: ShardId, folders: &Folders) -> impl Iterator<Item = (i32, PathBuf)> {
        self.log_dirs().filter(move |&(partition, _)| self.owner(partition) == Ok(shard)).map(
            |(partition, dir)| {
                (partition, folders.log_dirs[dir].path.join(format!("{}-{partition}", self.image.name)))
            },
        )
    }
}
