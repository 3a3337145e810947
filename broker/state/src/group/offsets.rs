//! One group's offsets.

use std::collections::{BTreeMap, BTreeSet};

use super::Name;
use super::config::ITEM_OVERHEAD_BYTES;
use super::env::Env;
use super::pending::Pending;
use super::records::{CommittedOffset, EncodedRecord, Entry, Transactor};

pub(super) struct Offsets {
    group: Name,
    topics: BTreeMap<Name, BTreeMap<i32, CommittedOffset>>,
    size_bytes: usize,
    pending: Pending,
}

impl Offsets {
    pub fn new(group: Name) -> Self {
        Self { pending: Pending::new(group.clone()), group, topics: BTreeMap::new(), size_bytes: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.topics.is_empty() && self.pending.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes + self.pending.size_bytes()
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

    pub fn pending(&self) -> &Pending {
        &self.pending
    }

    pub fn has_topic(&self, topic: &str) -> bool {
        self.topics.contains_key(topic) || self.pending.has_topic(topic)
    }

    /// Applies a record that is part of no transaction.
    pub fn apply(&mut self, topic: Name, partition: i32, value: Option<CommittedOffset>) {
        match value {
            Some(_) => self.pending.overtake(&topic, partition),
            None => self.pending.delete(&topic, partition),
        }
        self.set(topic, partition, value);
    }

    pub fn apply_pending(&mut self, producer_id: i64, topic: Name, partition: i32, value: CommittedOffset) {
        self.pending.add(producer_id, topic, partition, value);
    }

    pub fn end_transaction(&mut self, producer_id: i64, commits: bool) {
        for (topic, partition, value) in self.pending.end(producer_id, commits) {
            self.set(topic, partition, Some(value));
        }
    }

    fn set(&mut self, topic: Name, partition: i32, value: Option<CommittedOffset>) {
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

    pub fn write_pending(
        &mut self,
        env: &mut Env,
        by: Transactor,
        topic: &Name,
        partition: i32,
        value: CommittedOffset,
    ) {
        let entry = Entry::Offset { topic: topic.clone(), partition, value: Some(value.clone()) };
        env.output.records.push(EncodedRecord { transaction: Some(by), ..entry.encode(&self.group) });
        self.apply_pending(by.producer_id, topic.clone(), partition, value);
    }

    fn committed(&self) -> impl Iterator<Item = (&Name, i32, &CommittedOffset)> {
        self.topics.iter().flat_map(|(topic, partitions)| {
            partitions.iter().map(move |(&partition, value)| (topic, partition, value))
        })
    }

    /// Pending offsets go too.
    pub fn delete_where(&mut self, env: &mut Env, doomed: impl Fn(&str, &CommittedOffset) -> bool) {
        let all = self.committed().chain(self.pending.iter());
        let keys = keys_of(all.filter(|(topic, _, value)| doomed(topic, value)));
        keys.into_iter().for_each(|(topic, partition)| self.write(env, &topic, partition, None));
    }

    /// Spares partitions with a pending offset, which the tombstone would take along.
    pub fn expire_where(&mut self, env: &mut Env, is_expired: impl Fn(&str, &CommittedOffset) -> bool) {
        let stable = self.committed().filter(|(topic, partition, _)| !self.pending.has(topic, *partition));
        let keys = keys_of(stable.filter(|(topic, _, value)| is_expired(topic, value)));
        keys.into_iter().for_each(|(topic, partition)| self.write(env, &topic, partition, None));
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

fn keys_of<'a>(offsets: impl Iterator<Item = (&'a Name, i32, &'a CommittedOffset)>) -> BTreeSet<(Name, i32)> {
    offsets.map(|(topic, partition, _)| (topic.clone(), partition)).collect()
}
