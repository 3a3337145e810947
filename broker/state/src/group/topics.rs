//! What groups need to know about topics.

use imbl::ordmap::DiffItem;
use millrace_wire::{TopicId, TopicPartition};

use super::Name;
use crate::metadata::Image;

#[derive(Debug, Default)]
pub struct TopicChanges {
    /// Topics that were created, deleted, or given more partitions.
    pub(super) reshaped: Vec<Name>,
    pub(super) deleted: Vec<Name>,
}

impl TopicChanges {
    pub fn between(before: &Image, after: &Image) -> Self {
        let mut changes = Self::default();
        for item in before.topics.diff(&after.topics) {
            match item {
                DiffItem::Add(_, topic) => changes.reshaped.push(topic.name.clone()),
                DiffItem::Update { old: (_, old), new: (_, new) } => {
                    if old.partitions.len() != new.partitions.len() {
                        changes.reshaped.push(new.name.clone());
                    }
                }
                DiffItem::Remove(_, topic) => {
                    changes.reshaped.push(topic.name.clone());
                    changes.deleted.push(topic.name.clone());
                }
            }
        }
        changes
    }
}

/// Gathers sorted partitions by topic, as messages and records list them.
pub(super) fn by_topic<'a>(sorted: impl IntoIterator<Item = &'a TopicPartition>) -> Vec<(TopicId, Vec<i32>)> {
    let mut topics: Vec<(TopicId, Vec<i32>)> = Vec::new();
    for each in sorted {
        match topics.last_mut() {
            Some((topic, partitions)) if *topic == each.topic => partitions.push(each.partition),
            _ => topics.push((each.topic, vec![each.partition])),
        }
    }
    topics
}

pub(super) fn find_partition(image: &Image, topic: &str, partition: i32) -> Option<TopicPartition> {
    let topic = image.topic_named(topic)?;
    (usize::try_from(partition).ok()? < topic.partitions.len())
        .then_some(TopicPartition { topic: topic.id, partition })
}
