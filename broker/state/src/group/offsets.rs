//! One group's committed offsets.

use std::collections::BTreeMap;

use super::Name;
use super::config::ITEM_OVERHEAD_BYTES;
use super::env::Env;
use super::records::{CommittedOffset, Entry};

pub(super) struct Offsets {
    group: Name,
    topics: BTreeMap<Name, BTreeMap<i32, CommittedOffset>>,
    size_bytes: usize,
}

impl Offsets {
    pub fn new(group: Name) -> Self {
        Self { group, topics: BTreeMap::new(), size_bytes: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.topics.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// What an offset is charged. Its key counts, because its tombstone will need that much.
    pub fn charge_bytes(group: &str, topic: &str, metadata: &str) -> usize {
        ITEM_OVERHEAD_BYTES + group.len() + topic.len() + metadata.len()
    }

    pub fn get(&self, topic: &str, partition: i32) -> Option<&CommittedOffset> {
        self.topics.get(topic)?.get(&partition)
    }

    pub fn by_topic(&self) -> &BTreeMap<Name, BTreeMap<i32, CommittedOffset>> {
        &self.topics
    }

    pub fn apply(&mut self, topic: Name, partition: i32, value: Option<CommittedOffset>) {
        let charge = |value: &CommittedOffset| Self::charge_bytes(&self.group, &topic, &value.metadata);
        self.size_bytes += value.as_ref().map_or(0, charge);
        let partitions = self.topics.entry(topic.clone()).or_default();
        let old = match value {
            Some(value) => partitions.insert(partition, value),
            None => partitions.remove(&partition),
        };
        self.size_bytes -= old.as_ref().map_or(0, charge);
        if partitions.is_empty() {
            self.topics.remove(&topic);
        }
    }

    pub fn write(&mut self, env: &mut Env, topic: &Name, partition: i32, value: Option<CommittedOffset>) {
        env.append(&self.group, &Entry::Offset { topic: topic.clone(), partition, value: value.clone() });
        self.apply(topic.clone(), partition, value);
    }

    pub fn delete_where(&mut self, env: &mut Env, doomed: impl Fn(&str, &CommittedOffset) -> bool) {
        let mut keys = Vec::new();
        for (topic, partitions) in &self.topics {
            let partitions = partitions.iter().filter(|(_, value)| doomed(topic, value));
            keys.extend(partitions.map(|(&partition, _)| (topic.clone(), partition)));
        }
        for (topic, partition) in keys {
            self.write(env, &topic, partition, None);
        }
    }

    /// Deletes the offsets of topics that are gone, also where a new topic has taken the name.
    pub fn delete_orphans(&mut self, env: &mut Env, deleted: &[Name]) {
        let image = env.image.clone();
        self.delete_where(env, |name, value| match (image.topic_named(name), value.topic_id) {
            (None, _) => true,
            (Some(topic), Some(id)) => topic.id != id,
            (Some(_), None) => deleted.iter().any(|deleted| **deleted == *name),
        });
    }
}
