//! Creating, growing and deleting topics. Checks run in Kafka's order, so that the same error wins.

use std::sync::Arc;

use millrace_wire::{ErrorCode, TopicId, TopicPartition, TopicRef};

use super::configs::check_topic_configs;
use super::placement::{bad_assignment, check_new, spread};
use super::{
    Draft, Growth, Layout, MAX_ITEMS_PER_COMMAND, MAX_PARTITIONS, MAX_PARTITIONS_PER_COMMAND, NewTopic,
    Refusal, policy,
};
use crate::metadata::records::{TopicConfigsV1, TopicDeletedV1, TopicGrowthV1, TopicV1};
use crate::metadata::{
    NodeId, PartitionImage, TRANSACTION_STATE_TOPIC, TRANSACTIONS_LEVEL, TopicImage, validate_topic_name,
};

/// Kafka keeps its metadata log under this name, and its tools treat it specially.
const RESERVED_TOPIC: &str = "__cluster_metadata";

type Decided = Result<Arc<TopicImage>, Refusal>;

impl Draft<'_> {
    pub(super) fn create_topics(&mut self, topics: Vec<NewTopic>) -> Vec<Decided> {
        let partitions = topics.iter().map(|topic| topic.layout.partition_count()).sum();
        if let Err(refusal) = check_size(topics.len(), partitions) {
            return vec![Err(refusal); topics.len()];
        }
        topics.into_iter().map(|topic| self.create_topic(topic)).collect()
    }

    fn create_topic(&mut self, NewTopic { name, layout, configs }: NewTopic) -> Decided {
        self.check_new_name(&name)?;
        check_topic_configs(&configs)?;
        let id = TopicId((self.fresh_id)());
        let (partitions, grows_to) = match layout {
            Layout::Manual(assignments) => (self.place_as_told(assignments)?, None),
            Layout::Counts { partitions, replication_factor } => {
                (self.place(partitions, replication_factor)?, None)
            }
            Layout::Growing { partitions, max_replicas } => {
                let brokers = i16::try_from(self.image.brokers.len()).unwrap_or(i16::MAX);
                (self.place(partitions, max_replicas.min(brokers))?, Some(max_replicas as u32))
            }
        };
        self.check_room(partitions.len())?;
        if name == TRANSACTION_STATE_TOPIC {
            self.require_level(TRANSACTIONS_LEVEL);
        }
        self.emit(TopicV1 { id: id.0.0, name });
        if !configs.is_empty() {
            self.emit(TopicConfigsV1 { topic: id.0.0, configs: configs.into_iter().collect() });
        }
        if let Some(replicas) = grows_to {
            self.emit(TopicGrowthV1 { topic: id.0.0, replicas });
        }
        Ok(self.add_partitions(id, 0, partitions))
    }

    fn place(&self, partitions: i32, replication_factor: i16) -> Result<Vec<Vec<NodeId>>, Refusal> {
        let advice = "give 1 or more, or -1 for the default";
        if replication_factor <= 0 {
            let message = format!("The replication factor is {replication_factor}: {advice}.");
            return Err(Refusal::new(ErrorCode::InvalidReplicationFactor, message));
        }
        if partitions <= 0 {
            let message = format!("The number of partitions is {partitions}: {advice}.");
            return Err(Refusal::new(ErrorCode::InvalidPartitions, message));
        }
        spread(&self.image, None, 0..partitions as usize, replication_factor as usize)
    }

    fn check_new_name(&self, name: &str) -> Result<(), Refusal> {
        if name == RESERVED_TOPIC {
            return Err(Refusal::new(ErrorCode::InvalidRequest, format!("The name '{name}' is reserved.")));
        }
        validate_topic_name(name)
            .map_err(|message| Refusal::new(ErrorCode::InvalidTopicException, message))?;
        match self.image.topic_named_like(name).map(|topic| &*topic.name) {
            None => Ok(()),
            Some(other) if other == name => {
                Err(Refusal::new(ErrorCode::TopicAlreadyExists, format!("Topic '{name}' already exists.")))
            }
            Some(other) => {
                let message =
                    format!("Topic '{name}' collides with '{other}': '.' and '_' count as the same.");
                Err(Refusal::new(ErrorCode::InvalidTopicException, message))
            }
        }
    }

    fn place_as_told(&self, mut assignments: Vec<(i32, Vec<NodeId>)>) -> Result<Vec<Vec<NodeId>>, Refusal> {
        let Some((_, first)) = assignments.first() else {
            return Err(bad_assignment("it has no partitions"));
        };
        let replication_factor = first.len();
        assignments.sort_by_key(|(index, _)| *index);
        if assignments.iter().zip(0..).any(|((index, _), expected)| *index != expected) {
            return Err(bad_assignment("it must name each partition once, from 0 and without gaps"));
        }
        assignments
            .into_iter()
            .map(|(_, replicas)| check_new(&self.image, &replicas, replication_factor).map(|()| replicas))
            .collect()
    }

    pub(super) fn grow_topics(&mut self, topics: Vec<Growth>) -> Vec<Decided> {
        let added = |growth: &Growth| {
            let wanted = usize::try_from(growth.count).unwrap_or(0);
            self.image
                .topic_named(&growth.name)
                .map_or(0, |topic| wanted.saturating_sub(topic.partitions.len()))
        };
        if let Err(refusal) = check_size(topics.len(), topics.iter().map(added).sum()) {
            return vec![Err(refusal); topics.len()];
        }
        topics.into_iter().map(|growth| self.grow_topic(growth)).collect()
    }

    fn grow_topic(&mut self, Growth { name, count, assignments }: Growth) -> Decided {
        let topic = self.topic_named(&name)?;
        let present = topic.partitions.len();
        let Some(wanted) = usize::try_from(count).ok().filter(|wanted| *wanted > present) else {
            let message =
                format!("Topic '{name}' already has {present} partition(s), so it can't grow to {count}.");
            return Err(Refusal::new(ErrorCode::InvalidPartitions, message));
        };
        let model = topic.partitions[0].target();
        let replication_factor = model.len();
        let partitions = match assignments {
            None => spread(&self.image, Some(model[0]), present..wanted, replication_factor)?,
            Some(assignments) if assignments.len() != wanted - present => {
                let (listed, added) = (assignments.len(), wanted - present);
                return Err(bad_assignment(format!(
                    "it lists {listed} partition(s), and {added} would be added"
                )));
            }
            Some(assignments) => assignments
                .into_iter()
                .map(|replicas| check_new(&self.image, &replicas, replication_factor).map(|()| replicas))
                .collect::<Result<_, _>>()?,
        };
        self.check_room(partitions.len())?;
        Ok(self.add_partitions(topic.id, present, partitions))
    }

    fn add_partitions(&mut self, topic: TopicId, first: usize, added: Vec<Vec<NodeId>>) -> Arc<TopicImage> {
        let start = |replicas: Vec<NodeId>| {
            let isr: Vec<_> =
                replicas.iter().copied().filter(|broker| self.image.is_active(*broker)).collect();
            let min_isr = policy::min_isr(&self.image, &self.image.topics[&topic], &replicas);
            PartitionImage { leader: isr[0], replicas, isr, min_isr, ..PartitionImage::default() }
        };
        self.record(topic, (first..).zip(added.into_iter().map(start)).collect());
        self.image.topics[&topic].clone()
    }

    fn check_room(&self, added: usize) -> Result<(), Refusal> {
        let present = self.image.partition_count;
        if present + added > MAX_PARTITIONS {
            let message = format!(
                "The cluster has {present} partitions, and {added} more would pass its limit of {MAX_PARTITIONS}."
            );
            return Err(Refusal::new(ErrorCode::PolicyViolation, message));
        }
        Ok(())
    }

    pub(super) fn delete_topics(&mut self, topics: Vec<TopicRef>) -> Vec<Decided> {
        if let Err(refusal) = check_size(topics.len(), 0) {
            return vec![Err(refusal); topics.len()];
        }
        topics.into_iter().map(|topic| self.delete_topic(topic)).collect()
    }

    fn delete_topic(&mut self, topic: TopicRef) -> Decided {
        let topic = match topic {
            TopicRef::Name(name) => self.topic_named(&name)?,
            TopicRef::Id(id) => self.image.topics.get(&id).cloned().ok_or_else(|| {
                Refusal::new(ErrorCode::UnknownTopicId, format!("No topic has the id {id}."))
            })?,
        };
        self.emit(TopicDeletedV1 { id: topic.id.0.0 });
        Ok(topic)
    }

    pub(super) fn partition_named(
        &self,
        name: &str,
        index: i32,
    ) -> Result<(TopicPartition, &PartitionImage), Refusal> {
        let id = TopicPartition { topic: self.topic_named(name)?.id, partition: index };
        let state = self.image.partition(id).ok_or_else(|| {
            Refusal::new(
                ErrorCode::UnknownTopicOrPartition,
                format!("Topic '{name}' has no partition {index}."),
            )
        })?;
        Ok((id, state))
    }

    pub(super) fn topic_named(&self, name: &str) -> Decided {
        self.image.topic_named(name).cloned().ok_or_else(|| {
            // Only a valid name is short and plain enough to be quoted.
            let message = validate_topic_name(name).err();
            let message = message.unwrap_or_else(|| format!("Topic '{name}' does not exist."));
            Refusal::new(ErrorCode::UnknownTopicOrPartition, message)
        })
    }
}

/// Refuses a whole command before any work that grows with its counts.
pub(super) fn check_size(items: usize, partitions: usize) -> Result<(), Refusal> {
    let message = if partitions > MAX_PARTITIONS_PER_COMMAND {
        format!(
            "One request may add {MAX_PARTITIONS_PER_COMMAND} partitions, and this one adds {partitions}."
        )
    } else if items > MAX_ITEMS_PER_COMMAND {
        format!("One request may change {MAX_ITEMS_PER_COMMAND} resources, and this one names {items}.")
    } else {
        return Ok(());
    };
    Err(Refusal::new(ErrorCode::PolicyViolation, message))
}
