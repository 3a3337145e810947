//! Updating, removing and closing the partitions of one shard.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use millrace_log::Disk;
use millrace_runtime::RingDisk;
use millrace_wire::{TopicId, TopicPartition};
use tracing::error;

use super::opening::{OPENED_AT_ONCE, Place};
use super::{PlacedTopic, Shard, View};
use crate::partition::Partition;
use crate::{coordinator, transactions};

const CLOSED_AT_ONCE: usize = 32;

impl Shard {
    pub(super) fn owned<'a>(
        &'a self,
        view: &'a View,
        topics: &'a [TopicId],
    ) -> impl Iterator<Item = Place<'a>> {
        topics.iter().filter_map(|&id| view.topic(id)).flat_map(|topic| {
            let owned = topic.owned_by(self.id, &self.node.folders);
            owned.map(move |(partition, dir)| {
                (TopicPartition { topic: topic.image.id, partition }, topic, dir)
            })
        })
    }

    pub(super) async fn remove_partitions(&self, after: &View, changed: &[TopicId]) {
        let _changing = self.changing_partitions.lock().await;
        self.updated_to.set(after.image.position);
        let before = self.view();
        let stays =
            |id: TopicPartition| after.topic(id.topic).is_some_and(|topic| topic.owner(id.partition).is_ok());
        let leaving = self.owned(&before, changed).filter(|&(id, ..)| !stays(id));
        let remove = async |(id, _, dir): (TopicPartition, &PlacedTopic, PathBuf)| {
            let partition = self.partitions.borrow_mut().remove(&id).flatten();
            let removed = match partition {
                // The next start that can use the folder tidies it.
                _ if self.room_of(&dir).log_dir.is_offline() => {
                    partition
                        .into_iter()
                        .for_each(|it| millrace_runtime::spawn(async move { it.abandon().await }));
                    Ok(())
                }
                Some(partition) => partition.destroy().await.map_err(|error| error.to_string()),
                None => RingDisk.remove_dir_all(&dir).await.map_err(|error| error.to_string()),
            };
            if let Err(error) = removed {
                error!("cannot remove {dir:?}, which this broker no longer holds: {error}");
            }
        };
        stream::iter(leaving).for_each_concurrent(OPENED_AT_ONCE, remove).await;
    }

    pub(super) async fn update_partitions(&self, after: &View, changed: &[TopicId]) {
        let _changing = self.changing_partitions.lock().await;
        let open = |id| self.partitions.borrow().get(&id).cloned().flatten();
        if !self.is_stopping.get() {
            self.open_all(self.owned(after, changed).filter(|&(id, ..)| open(id).is_none()).collect(), false)
                .await;
        }
        let update = async |(id, topic, _): Place<'_>| {
            if let Some(partition) = open(id).filter(|partition| !partition.is_closed()) {
                partition.update(topic, &after.image).await;
            }
            millrace_runtime::pause().await;
        };
        stream::iter(self.owned(after, changed)).for_each_concurrent(OPENED_AT_ONCE, update).await;
    }

    pub(super) fn install(self: &Rc<Self>, after: Arc<View>) {
        let before = self.view.replace(after);
        coordinator::apply_image(self, &before.image);
        transactions::apply_image(self);
        crate::metrics::apply_image(self, &before.image);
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
