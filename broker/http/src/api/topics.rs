//! `GET /api/v1/topics`, and one topic with its partitions and replicas.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::{Extension, Json};
use futures_util::future::join3;
use millrace_state::access::{Operation, ResourceType};
use millrace_state::metadata::{NO_LEADER, NodeId, TopicImage, is_internal_topic};
use serde::Serialize;

use super::cluster::Health;
use super::input::{Name, Nothing, Paging, Parameters};
use super::offsets::{self, EARLIEST, LATEST};
use super::{ApiError, Session, Visit};

#[derive(Serialize)]
pub struct Listing {
    topics: Vec<Summary>,
    total: usize,
    next: Option<String>,
}

#[derive(Serialize)]
struct Summary {
    name: String,
    id: String,
    internal: bool,
    replication_factor: usize,
    #[serde(flatten)]
    health: Health,
    records: Option<i64>,
    size_bytes: Option<i64>,
}

#[derive(Serialize)]
pub struct Detail {
    #[serde(flatten)]
    summary: Summary,
    configs: Option<BTreeMap<String, String>>,
    partitions: Vec<Partition>,
}

#[derive(Serialize)]
struct Partition {
    partition: i32,
    leader: Option<NodeId>,
    leader_epoch: i32,
    start_offset: Option<i64>,
    end_offset: Option<i64>,
    replicas: Vec<Replica>,
}

#[derive(Serialize)]
struct Replica {
    broker: NodeId,
    in_sync: bool,
    size_bytes: Option<i64>,
}

pub async fn list(
    Extension(session): Visit,
    Parameters(paging): Parameters<Paging>,
) -> Result<Json<Listing>, ApiError> {
    let image = session.image();
    let visible = image.topic_ids.keys().filter(|name| session.may_describe_topic(name));
    let page = paging.cut(visible.filter_map(|name| image.topic_named(name).cloned()), |it| &it.name)?;
    let topics = survey(&*session, &page.items).await.into_iter().map(|detail| detail.summary).collect();
    Ok(Json(Listing { topics, total: page.total, next: page.next }))
}

pub async fn describe(
    Extension(session): Visit,
    Name(name): Name,
    _: Parameters<Nothing>,
) -> Result<Json<Detail>, ApiError> {
    let topic = session.topic(Operation::Describe, &name)?;
    let mut detail = survey(&*session, std::slice::from_ref(&topic)).await.remove(0);
    if session.may(Operation::DescribeConfigs, ResourceType::Topic, &name) {
        detail.configs = Some(topic.configs.clone());
    }
    Ok(Json(detail))
}

/// What a broker does not tell is left null, so that the rest shows while it is down.
async fn survey(session: &(dyn Session + 'static), topics: &[Arc<TopicImage>]) -> Vec<Detail> {
    let topics: Vec<&TopicImage> = topics.iter().map(Arc::as_ref).collect();
    let mut all = Vec::new();
    for &topic in &topics {
        all.extend((0..topic.partitions.len() as i32).map(|index| (topic, index)));
    }
    let (starts, ends, sizes) = join3(
        offsets::at_time(session, &all, EARLIEST, false),
        offsets::at_time(session, &all, LATEST, false),
        offsets::sizes(session, &topics),
    )
    .await;
    let mut ranges = starts.into_iter().zip(ends);
    let detail = |topic: &TopicImage| {
        let partitions =
            topic.partitions.iter().zip(0..).zip(&mut ranges).map(|((it, index), (start, end))| {
                let replicas = it.replicas.iter().map(|&broker| Replica {
                    broker,
                    in_sync: it.isr.contains(&broker),
                    size_bytes: sizes.get(&((topic.name.to_string(), index), broker)).copied(),
                });
                Partition {
                    partition: index,
                    leader: Some(it.leader).filter(|&leader| leader != NO_LEADER),
                    leader_epoch: it.leader_epoch,
                    start_offset: start.ok(),
                    end_offset: end.ok(),
                    replicas: replicas.collect(),
                }
            });
        let partitions: Vec<_> = partitions.collect();
        Detail { summary: summarize(topic, &partitions), configs: None, partitions }
    };
    topics.into_iter().map(detail).collect()
}

fn summarize(topic: &TopicImage, partitions: &[Partition]) -> Summary {
    let leader_size =
        |it: &Partition| it.replicas.iter().find(|one| Some(one.broker) == it.leader)?.size_bytes;
    Summary {
        name: topic.name.to_string(),
        id: topic.id.to_string(),
        internal: is_internal_topic(&topic.name),
        replication_factor: topic.partitions.first().map_or(0, |first| first.target().len()),
        health: Health::of(&topic.partitions),
        records: partitions.iter().map(|it| Some((it.end_offset? - it.start_offset?).max(0))).sum(),
        size_bytes: partitions.iter().map(leader_size).sum(),
    }
}
