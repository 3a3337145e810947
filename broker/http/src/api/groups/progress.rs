//! A group's committed offsets, and how far they are behind.

use std::collections::HashMap;

use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{GroupId, OffsetFetchRequest};
use millrace_state::metadata::NodeId;
use millrace_wire::TopicPartition;
use serde::Serialize;

use super::members::not_found;
use crate::api::{ApiError, Session};

#[derive(Serialize)]
pub struct Progress {
    pub topic: String,
    partition: i32,
    committed_offset: i64,
    end_offset: Option<i64>,
    pub lag: Option<u64>,
    pub lag_seconds: Option<f64>,
}

/// For each id, in order: its offsets in the topics that the user may describe, by topic and partition.
pub async fn measure(
    session: &(dyn Session + 'static),
    coordinator: NodeId,
    ids: &[GroupId],
) -> Result<Vec<Result<Vec<Progress>, ApiError>>, ApiError> {
    let whole = |id: &GroupId| OffsetFetchRequestGroup::default().with_group_id(id.clone()).with_topics(None);
    let request = OffsetFetchRequest::default().with_groups(ids.iter().map(whole).collect());
    let answer = session.ask(coordinator, 8, request).await?;
    let image = session.image();
    let (mut groups, mut committed) = (Vec::new(), Vec::new());
    for mut group in answer.groups {
        let mut offsets = Vec::new();
        group.topics.sort_by(|a, b| a.name.cmp(&b.name));
        for topic in group.topics.iter_mut().filter(|topic| session.may_describe_topic(&topic.name)) {
            let Some(&id) = image.topic_ids.get(topic.name.as_str()) else { continue };
            topic.partitions.sort_by_key(|it| it.partition_index);
            for it in topic.partitions.iter().filter(|it| it.committed_offset >= 0) {
                committed
                    .push((TopicPartition { topic: id, partition: it.partition_index }, it.committed_offset));
                offsets.push(Progress {
                    topic: topic.name.to_string(),
                    partition: it.partition_index,
                    committed_offset: it.committed_offset,
                    end_offset: None,
                    lag: None,
                    lag_seconds: None,
                });
            }
        }
        groups.push((group.group_id, group.error_code, offsets));
    }
    let lags = session.lag(committed).await;
    for (progress, lag) in groups.iter_mut().flat_map(|(.., offsets)| offsets).zip(lags) {
        progress.end_offset = lag.map(|lag| lag.end_offset);
        progress.lag = lag.map(|lag| lag.records);
        progress.lag_seconds = lag.and_then(|lag| lag.seconds);
    }
    let checked = groups.into_iter().map(|(id, code, offsets)| {
        (id, ApiError::check(code, coordinator, "the group's offsets").map(|()| offsets))
    });
    let mut by_id: HashMap<_, _> = checked.collect();
    Ok(ids.iter().map(|id| by_id.remove(id).ok_or_else(|| not_found(id))?).collect())
}
