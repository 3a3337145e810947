//! Asks partitions' leaders for offsets, and brokers for sizes.

use std::collections::{BTreeMap, HashMap};

use futures_util::future::join_all;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{DescribeLogDirsRequest, ListOffsetsRequest, TopicName};
use kafka_protocol::protocol::StrBytes;
use millrace_state::metadata::{NO_LEADER, NodeId, TopicImage};
use millrace_wire::ErrorCode;

use super::{ApiError, Session};

pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;

/// A topic's name and a partition's index.
pub type Place = (String, i32);

pub fn topic_name(name: &str) -> TopicName {
    TopicName(StrBytes::from_string(name.to_owned()))
}

pub fn leader(topic: &TopicImage, index: i32) -> Result<NodeId, ApiError> {
    let name = &topic.name;
    match usize::try_from(index).ok().and_then(|index| topic.partitions.get(index)) {
        None => {
            let last = topic.partitions.len() - 1;
            let message = format!("topic {name:?} has no partition {index}, only 0 to {last}");
            Err(ApiError::kafka(ErrorCode::UnknownTopicOrPartition, message))
        }
        Some(partition) if partition.leader == NO_LEADER => {
            Err(ApiError::kafka(ErrorCode::LeaderNotAvailable, format!("{name}-{index} has no leader")))
        }
        Some(partition) => Ok(partition.leader),
    }
}

/// Each partition's first offset at `time` or later, which is -1 if it has no record that late.
pub async fn at_time(
    session: &(dyn Session + 'static),
    partitions: &[(&TopicImage, i32)],
    time: i64,
    read_committed: bool,
) -> Vec<Result<i64, ApiError>> {
    let mut by_leader = BTreeMap::<NodeId, BTreeMap<&str, Vec<ListOffsetsPartition>>>::new();
    for &(topic, index) in partitions {
        if let Ok(leader) = leader(topic, index) {
            let asked = ListOffsetsPartition::default().with_partition_index(index).with_timestamp(time);
            by_leader.entry(leader).or_default().entry(&topic.name).or_default().push(asked);
        }
    }
    let mut asking = Vec::new();
    for (leader, topics) in by_leader {
        let topics = topics.into_iter().map(|(name, partitions)| {
            ListOffsetsTopic::default().with_name(topic_name(name)).with_partitions(partitions)
        });
        let request = ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_isolation_level(read_committed.into())
            .with_topics(topics.collect());
        asking.push(async move { (leader, session.ask(leader, 7, request).await) });
    }
    let answers: HashMap<_, _> = join_all(asking).await.into_iter().collect();
    let mut found = HashMap::new();
    for topic in answers.values().flatten().flat_map(|answer| &answer.topics) {
        found.extend(topic.partitions.iter().map(|it| ((topic.name.as_str(), it.partition_index), it)));
    }
    let offset = |&(topic, index): &(&TopicImage, i32)| {
        let leader = leader(topic, index)?;
        answers[&leader].as_ref().map_err(ApiError::clone)?;
        let found = found.get(&(&*topic.name, index));
        let found = found.ok_or_else(|| ApiError::unreachable(leader, "it left out a partition"))?;
        ApiError::check(found.error_code, leader, format_args!("{}-{index}", topic.name))?;
        Ok(found.offset)
    };
    partitions.iter().map(offset).collect()
}

/// The size of each replica that its broker reports. As in Kafka, it takes Describe on the cluster.
pub async fn sizes(
    session: &(dyn Session + 'static),
    topics: &[&TopicImage],
) -> HashMap<(Place, NodeId), i64> {
    let mut sizes = HashMap::new();
    if topics.is_empty() || !session.may_describe_cluster() {
        return sizes;
    }
    let asked = topics.iter().map(|topic| {
        DescribableLogDirTopic::default()
            .with_topic(topic_name(&topic.name))
            .with_partitions((0..topic.partitions.len() as i32).collect())
    });
    let request = DescribeLogDirsRequest::default().with_topics(Some(asked.collect()));
    let brokers: Vec<_> = session.image().live_brokers().map(|broker| broker.id).collect();
    let asking: Vec<_> = brokers.iter().map(|&broker| session.ask(broker, 4, request.clone())).collect();
    for (broker, answer) in brokers.iter().zip(join_all(asking).await) {
        for topic in answer.iter().flat_map(|answer| &answer.results).flat_map(|folder| &folder.topics) {
            for partition in &topic.partitions {
                let place = (topic.name.to_string(), partition.partition_index);
                sizes.insert((place, *broker), partition.partition_size);
            }
        }
    }
    sizes
}
