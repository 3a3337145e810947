//! Opening, updating, removing and closing the partitions of one shard.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use millrace_log::{Disk, Log};
use millrace_runtime::{RingDisk, now_ms};
use millrace_wire::{TopicId, TopicPartition};
use tracing::error;

use super::{PlacedTopic, Shard, View};
use crate::coordinator;
use crate::partition::Partition;

/// Each holds a thread of the disk pool, and an open file or two.
const OPENED_AT_ONCE: usize = 8;
const CLOSED_AT_ONCE: usize = 32;

impl Shard {
    fn owned<'a>(
        &'a self,
        view: &'a View,
        topics: &'a [TopicId],
    ) -> impl Iterator<Item = (TopicPartition, &'a PlacedTopic, PathBuf)> {
        topics.iter().filter_map(|&id| view.topic(id)).flat_map(|topic| {
            let owned = topic.owned_by(self.id, &self.node.folders);
            owned.map(move |(partition, dir)| {
                (TopicPartition { topic: topic.image.id, partition }, topic, dir)
            })
        })
    }

    pub(super) async fn remove_partitions(&self, after: &View, changed: &[TopicId]) {
        let before = self.view();
        let stays =
            |id: TopicPartition| after.topic(id.topic).is_some_and(|topic| topic.owner(id.partition).is_ok());
        let leaving = self.owned(&before, changed).filter(|&(id, ..)| !stays(id));
        let remove = async |(id, _, dir): (TopicPartition, &PlacedTopic, PathBuf)| {
            let partition = self.partitions.borrow_mut().remove(&id).flatten();
            let removed = match partition {
                Some(partition) => partition.destroy().await.map_err(|error| error.to_string()),
                None => RingDisk.remove_dir_all(&dir).await.map_err(|error| error.to_string()),
            };
            if let Err(error) = removed {
                error!("cannot remove {dir:?}, whose topic was deleted: {error}");
            }
        };
        stream::iter(leaving).for_each_concurrent(OPENED_AT_ONCE, remove).await;
    }

    pub(super) async fn update_partitions(&self, after: &View, changed: &[TopicId]) {
        let update = async |(id, topic, dir): (TopicPartition, &PlacedTopic, PathBuf)| {
            let mut partition = self.partitions.borrow().get(&id).cloned().flatten();
            if partition.is_none() && !self.is_stopping.get() {
                let config = topic.settings.log.clone();
                partition = match Log::open(self.store.clone(), dir, id.topic, config, now_ms()).await {
                    Ok(log) => Some(Partition::new(id, topic, log)),
                    Err(error) => {
                        error!("{}-{} is offline: {error}", topic.image.name, id.partition);
                        None
                    }
                };
                self.partitions.borrow_mut().insert(id, partition.clone());
            }
            if let Some(partition) = partition {
                partition.update(topic, self.node.id);
            }
            millrace_runtime::pause().await;
        };
        stream::iter(self.owned(after, changed)).for_each_concurrent(OPENED_AT_ONCE, update).await;
    }

    pub(super) fn install(self: &Rc<Self>, after: Arc<View>) {
        let before = self.view.replace(after);
        coordinator::apply_image(self, &before.image);
    }

    /// Returns how many failed.
    pub(super) async fn close_partitions(&self) -> usize {
        let close = |partition: Rc<Partition>| async move {
            let closed = partition.close().await;
            closed.inspect_err(|error| error!("cannot close {partition}: {error}")).is_err()
        };
        let closing = stream::iter(self.open_partitions()).map(close).buffer_unordered(CLOSED_AT_ONCE);
        closing.filter(|&failed| async move { failed }).count().await
    }
}
