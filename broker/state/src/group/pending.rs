//! One group's offsets that wait for their transactions to end.
//!
//! Of the committed records for a partition the last in the log counts, wherever the markers lie. That is also the
//! one that compaction keeps.

use std::collections::{BTreeMap, BTreeSet};

use super::Name;
use super::config::ITEM_OVERHEAD_BYTES;
use super::offsets::Offsets;
use super::records::CommittedOffset;

struct Waiting {
    producer_id: i64,
    value: CommittedOffset,
    /// A later record is committed already. This one still makes the partition unstable, as in Kafka.
    is_overtaken: bool,
}

pub(super) struct Pending {
    group: Name,
    /// Each list is in the log's order, and has a producer at most once.
    topics: BTreeMap<Name, BTreeMap<i32, Vec<Waiting>>>,
    /// A producer stays until its marker, even if its offsets are deleted.
    by_producer: BTreeMap<i64, BTreeSet<(Name, i32)>>,
    offsets_bytes: usize,
}

impl Pending {
    pub fn new(group: Name) -> Self {
        Self { group, topics: BTreeMap::new(), by_producer: BTreeMap::new(), offsets_bytes: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.topics.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        self.offsets_bytes + self.by_producer.len() * ITEM_OVERHEAD_BYTES
    }

    pub fn producers(&self) -> impl Iterator<Item = i64> {
        self.by_producer.keys().copied()
    }

    pub fn has_topic(&self, topic: &str) -> bool {
        self.topics.contains_key(topic)
    }

    pub fn has(&self, topic: &str, partition: i32) -> bool {
        self.topics.get(topic).is_some_and(|partitions| partitions.contains_key(&partition))
    }

    pub fn get(&self, producer_id: i64, topic: &str, partition: i32) -> Option<&CommittedOffset> {
        let list = self.topics.get(topic)?.get(&partition)?;
        list.iter().find(|waiting| waiting.producer_id == producer_id).map(|waiting| &waiting.value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, i32, &CommittedOffset)> {
        self.topics.iter().flat_map(|(topic, partitions)| {
            partitions.iter().flat_map(move |(&partition, list)| {
                list.iter().map(move |waiting| (topic, partition, &waiting.value))
            })
        })
    }

    pub fn add(&mut self, producer_id: i64, topic: Name, partition: i32, value: CommittedOffset) {
        self.take(producer_id, &topic, partition, false);
        self.offsets_bytes += Offsets::charge_bytes(&self.group, &topic, &value.metadata);
        self.by_producer.entry(producer_id).or_default().insert((topic.clone(), partition));
        let list = self.topics.entry(topic).or_default().entry(partition).or_default();
        list.push(Waiting { producer_id, value, is_overtaken: false });
    }

    /// A plain commit has followed.
    pub fn overtake(&mut self, topic: &str, partition: i32) {
        let list = self.topics.get_mut(topic).and_then(|partitions| partitions.get_mut(&partition));
        list.into_iter().flatten().for_each(|waiting| waiting.is_overtaken = true);
    }

    /// A tombstone has followed.
    pub fn delete(&mut self, topic: &Name, partition: i32) {
        let list = self.topics.get(topic).and_then(|partitions| partitions.get(&partition));
        let producers: Vec<_> = list.into_iter().flatten().map(|waiting| waiting.producer_id).collect();
        for producer_id in producers {
            self.take(producer_id, topic, partition, false);
            self.by_producer.entry(producer_id).or_default().remove(&(topic.clone(), partition));
        }
    }

    /// Ends a transaction, and gives the offsets that count from now on.
    pub fn end(&mut self, producer_id: i64, commits: bool) -> Vec<(Name, i32, CommittedOffset)> {
        let keys = self.by_producer.remove(&producer_id).unwrap_or_default();
        let winners = keys.into_iter().filter_map(|(topic, partition)| {
            let waiting = self.take(producer_id, &topic, partition, commits)?;
            (commits && !waiting.is_overtaken).then_some((topic, partition, waiting.value))
        });
        winners.collect()
    }

    fn take(&mut self, producer_id: i64, topic: &str, partition: i32, overtakes: bool) -> Option<Waiting> {
        let partitions = self.topics.get_mut(topic)?;
        let list = partitions.get_mut(&partition)?;
        let at = list.iter().position(|waiting| waiting.producer_id == producer_id)?;
        list[..at].iter_mut().for_each(|earlier| earlier.is_overtaken |= overtakes);
        let waiting = list.remove(at);
        self.offsets_bytes -= Offsets::charge_bytes(&self.group, topic, &waiting.value.metadata);
        if list.is_empty() {
            partitions.remove(&partition);
        }
        if partitions.is_empty() {
            self.topics.remove(topic);
        }
        Some(waiting)
    }
}
