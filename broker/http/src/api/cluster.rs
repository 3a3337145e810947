//! `GET /api/v1/cluster`: the brokers, and the health of the partitions that the user may describe.

use std::collections::HashMap;

use axum::{Extension, Json};
use millrace_state::metadata::{BrokerImage, NO_LEADER, NodeId, PartitionImage};
use serde::Serialize;
use serde_json::{Value, json};

use super::Visit;
use super::input::{Nothing, Parameters};

#[derive(Default, Serialize)]
pub struct Health {
    partition_count: usize,
    under_replicated_partitions: usize,
    offline_partitions: usize,
}

impl Health {
    pub fn of<'a>(partitions: impl IntoIterator<Item = &'a PartitionImage>) -> Self {
        let mut health = Self::default();
        for partition in partitions {
            health.partition_count += 1;
            if partition.leader == NO_LEADER {
                health.offline_partitions += 1;
            } else if partition.isr.len() + partition.adding.len() < partition.replicas.len() {
                health.under_replicated_partitions += 1;
            }
        }
        health
    }
}

#[derive(Serialize)]
pub struct Cluster {
    cluster_id: String,
    version: &'static str,
    broker_id: NodeId,
    principal: String,
    topic_count: usize,
    #[serde(flatten)]
    health: Health,
    brokers: Vec<Value>,
}

pub async fn describe(Extension(session): Visit, _: Parameters<Nothing>) -> Json<Cluster> {
    let image = session.image();
    let topics: Vec<_> = image.topics.values().filter(|it| session.may_describe_topic(&it.name)).collect();
    let partitions = || topics.iter().flat_map(|topic| &topic.partitions);
    let (mut leaders, mut replicas) = (HashMap::<NodeId, usize>::new(), HashMap::<NodeId, usize>::new());
    for partition in partitions() {
        *leaders.entry(partition.leader).or_default() += 1;
        partition.replicas.iter().for_each(|&broker| *replicas.entry(broker).or_default() += 1);
    }
    // Kafka tells a client only of the listener that it came by, which leaves inner addresses unknown.
    let shows_listeners = session.may_describe_cluster();
    let brokers = image.brokers.values().map(|broker| {
        let listeners = broker.endpoints.iter();
        let listeners = listeners.map(|it| json!({ "name": it.listener, "host": it.host, "port": it.port }));
        json!({
            "id": broker.id,
            "state": state(broker),
            "rack": broker.rack,
            "listeners": shows_listeners.then(|| listeners.collect::<Vec<_>>()),
            "leaders": leaders.get(&broker.id).unwrap_or(&0),
            "replicas": replicas.get(&broker.id).unwrap_or(&0),
        })
    });
    Json(Cluster {
        cluster_id: image.cluster_id.to_string(),
        version: env!("CARGO_PKG_VERSION"),
        broker_id: session.broker_id(),
        principal: session.principal(),
        topic_count: topics.len(),
        health: Health::of(partitions()),
        brokers: brokers.collect(),
    })
}

fn state(broker: &BrokerImage) -> &'static str {
    match broker {
        BrokerImage { fenced: true, starting: true, .. } => "starting",
        BrokerImage { fenced: true, .. } => "down",
        BrokerImage { shutting_down: true, .. } => "stopping",
        _ => "up",
    }
}
