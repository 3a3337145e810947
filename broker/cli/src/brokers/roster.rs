//! The brokers, whether up or down, and what each holds.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result};
use kafka_protocol::messages::DescribeClusterRequest;
use millrace_client::{Cluster, Partition, Topic};
use serde_json::{Value, json};

use crate::connect::check;
use crate::output::{Column, Output, join};

const BROKER_COLUMNS: &[Column] = &[
    ("ID", "id", 5),
    ("HOST", "host", 15),
    ("PORT", "port", 6),
    ("RACK", "rack", 10),
    ("STATE", "state", 6),
    ("REPLICAS", "replicas", 9),
    ("LEADERS", "leaders", 0),
];
const REPLICA_COLUMNS: &[Column] =
    &[("TOPIC", "topic", 15), ("PARTITION", "partition", 10), ("ROLE", "role", 0)];

#[derive(Default)]
pub struct Member {
    /// `None` for a broker that only partitions still name.
    endpoint: Option<(String, i32)>,
    pub rack: Option<String>,
    pub is_up: bool,
    pub replicas: usize,
    leaders: usize,
}

pub struct Roster {
    pub cluster_id: String,
    pub members: BTreeMap<i32, Member>,
    pub topics: Vec<Arc<Topic>>,
}

impl Roster {
    pub fn ask(cluster: &mut Cluster) -> Result<Self> {
        let connection = cluster.any()?;
        let version = connection.version_for::<DescribeClusterRequest>(0..=2)?;
        let request = DescribeClusterRequest::default().with_include_fenced_brokers(version >= 2);
        let response = connection.call(&request, version)?;
        check(response.error_code, response.error_message.as_ref()).context("cannot describe the cluster")?;
        let registered = response.brokers.iter().map(|broker| {
            let member = Member {
                endpoint: Some((broker.host.to_string(), broker.port)),
                rack: broker.rack.as_deref().map(str::to_owned),
                is_up: !broker.is_fenced,
                ..Member::default()
            };
            (broker.broker_id.0, member)
        });
        let mut members: BTreeMap<_, _> = registered.collect();
        let topics = cluster.topics()?;
        for partition in topics.iter().flat_map(|topic| &topic.partitions) {
            for &id in &partition.replicas {
                let member = members.entry(id).or_default();
                member.replicas += 1;
                member.leaders += usize::from(partition.leader == Some(id));
            }
        }
        Ok(Self { cluster_id: response.cluster_id.to_string(), members, topics })
    }

    pub fn member(&self, id: i32) -> Result<&Member> {
        let ids = || join(self.members.keys(), ", ");
        self.members.get(&id).with_context(|| format!("no broker has the id {id}. There are: {}", ids()))
    }

    pub fn is_up(&self, id: i32) -> bool {
        self.members.get(&id).is_some_and(|member| member.is_up)
    }

    pub fn partitions(&self) -> impl Iterator<Item = (&str, &Partition)> {
        self.topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(|partition| (&*topic.name, partition)))
    }

    pub fn list(&self, as_json: bool, out: &mut Output) -> Result<()> {
        let rows: Vec<_> = self.members.iter().map(|(&id, member)| row(id, member)).collect();
        Ok(if as_json { out.json(rows) } else { out.table(BROKER_COLUMNS, &rows) }?)
    }

    pub fn describe(&self, id: i32, as_json: bool, out: &mut Output) -> Result<()> {
        let mut broker = row(id, self.member(id)?);
        let held = self.partitions().filter(|(_, partition)| partition.replicas.contains(&id));
        let replicas = held.map(|(topic, partition)| {
            let follower = if partition.in_sync_replicas.contains(&id) { "in-sync" } else { "out-of-sync" };
            let role = if partition.leader == Some(id) { "leader" } else { follower };
            json!({ "topic": topic, "partition": partition.index, "role": role })
        });
        let replicas: Vec<_> = replicas.collect();
        if as_json {
            broker["partitions"] = replicas.into();
            return Ok(out.json(broker)?);
        }
        out.table(BROKER_COLUMNS, &[broker])?;
        writeln!(out)?;
        Ok(out.table(REPLICA_COLUMNS, &replicas)?)
    }
}

fn row(id: i32, member: &Member) -> Value {
    let (host, port) = member.endpoint.clone().unzip();
    json!({
        "id": id,
        "host": host,
        "port": port,
        "rack": member.rack,
        "state": if member.is_up { "up" } else { "down" },
        "replicas": member.replicas,
        "leaders": member.leaders,
    })
}
