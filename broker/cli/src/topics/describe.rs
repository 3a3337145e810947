//! `millrace topics --describe`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use anyhow::Result;
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::{BrokerId, DescribeTopicPartitionsRequest, ListPartitionReassignmentsRequest};
use millrace_client::{Cluster, Partition, Topic, topic_name};
use serde_json::{Map, Value, json};

use crate::configs::entries::{self, Entry, Kind};
use crate::connect::{ADMIN_TIMEOUT_MS, if_served};
use crate::output::{Output, join};

#[derive(clap::Args)]
#[command(next_help_heading = "With --describe")]
#[group(conflicts_with_all = ["list", "create", "alter", "delete"])]
pub struct Report {
    /// Only partitions with a replica out of sync
    #[arg(long)]
    under_replicated_partitions: bool,
    /// Only partitions without a leader
    #[arg(long)]
    unavailable_partitions: bool,
    /// Only partitions with fewer in-sync replicas than min.insync.replicas
    #[arg(long)]
    under_min_isr_partitions: bool,
    /// Only partitions with exactly min.insync.replicas in sync
    #[arg(long)]
    at_min_isr_partitions: bool,
    /// Only topics with settings other than the defaults, without their partitions
    #[arg(long, conflicts_with_all = [
        "under_replicated_partitions", "unavailable_partitions", "under_min_isr_partitions", "at_min_isr_partitions",
    ])]
    topics_with_overrides: bool,
    /// The most partitions to ask for at a time [default: 2000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    partition_size_limit_per_response: Option<i32>,
}

impl Report {
    fn picks_partitions(&self) -> bool {
        self.under_replicated_partitions
            || self.unavailable_partitions
            || self.under_min_isr_partitions
            || self.at_min_isr_partitions
    }

    fn shows(&self, partition: &Partition, replication_factor: usize, min_in_sync: usize) -> bool {
        let (in_sync, leaderless) = (partition.in_sync_replicas.len(), partition.leader.is_none());
        !(self.picks_partitions() || self.topics_with_overrides)
            || (self.under_replicated_partitions && in_sync < replication_factor)
            || (self.unavailable_partitions && leaderless)
            || (self.under_min_isr_partitions && (leaderless || in_sync < min_in_sync))
            || (self.at_min_isr_partitions && in_sync == min_in_sync)
    }
}

/// What Metadata does not say about a partition. Each is `None` if the broker does not say it either.
#[derive(Clone, Default)]
struct Details {
    eligible: Option<Vec<i32>>,
    last_known_eligible: Option<Vec<i32>>,
    adding: Option<Vec<i32>>,
    removing: Option<Vec<i32>>,
}

type AllDetails = BTreeMap<(String, i32), Details>;

pub fn run(
    cluster: &mut Cluster,
    topics: &[Arc<Topic>],
    report: &Report,
    as_json: bool,
    out: &mut Output,
) -> Result<()> {
    let names: Vec<_> = topics.iter().map(|topic| &*topic.name).collect();
    let configs = entries::describe(cluster, Kind::Topics, &names)?;
    let mut details =
        eligible_replicas(cluster, &names, report.partition_size_limit_per_response.unwrap_or(2000))?;
    add_reassignments(cluster, &mut details)?;
    let described =
        topics.iter().zip(&configs).filter_map(|(topic, entries)| describe(topic, entries, &details, report));
    let described: Vec<_> = described.collect();
    if as_json {
        return Ok(out.json(described)?);
    }
    Ok(described.iter().try_for_each(|topic| print(topic, !report.picks_partitions(), out))?)
}

/// `None` if the report leaves the topic out.
fn describe(topic: &Topic, entries: &[Entry], details: &AllDetails, report: &Report) -> Option<Value> {
    let overrides = entries.iter().filter(|entry| !entry.is_default());
    let overrides: Map<_, _> =
        overrides.map(|entry| (entry.name.clone(), entry.value.clone().into())).collect();
    let min_in_sync = entries.iter().find(|entry| entry.name == "min.insync.replicas");
    let min_in_sync = min_in_sync.and_then(|entry| entry.value.as_ref()?.parse().ok()).unwrap_or(1);

    let (mut partitions, mut first_replication_factor) = (Vec::new(), None);
    for partition in &topic.partitions {
        let details = details.get(&(topic.name.to_string(), partition.index)).cloned().unwrap_or_default();
        let replication_factor =
            partition.replicas.len().saturating_sub(details.adding.as_ref().map_or(0, Vec::len));
        first_replication_factor.get_or_insert(replication_factor);
        if report.shows(partition, replication_factor, min_in_sync) {
            partitions.push(json!({
                "partition": partition.index,
                "leader": partition.leader,
                "replicas": partition.replicas,
                "isr": partition.in_sync_replicas,
                "adding_replicas": details.adding,
                "removing_replicas": details.removing,
                "elr": details.eligible,
                "last_known_elr": details.last_known_eligible,
            }));
        }
    }
    let shown = if report.topics_with_overrides { !overrides.is_empty() } else { !partitions.is_empty() };
    shown.then(|| {
        json!({
            "topic": &*topic.name,
            "topic_id": topic.id.to_string(),
            "internal": topic.is_internal,
            "partition_count": topic.partitions.len(),
            "replication_factor": first_replication_factor,
            "configs": overrides,
            "partitions": partitions,
        })
    })
}

fn print(topic: &Value, with_heading: bool, out: &mut Output) -> io::Result<()> {
    let text = |value: &Value| value.as_str().unwrap_or("null").to_owned();
    let list = |value: &Value| value.as_array().map_or("N/A".to_owned(), |ids| join(ids, ","));
    let name = text(&topic["topic"]);
    if with_heading {
        let configs = topic["configs"].as_object().into_iter().flatten();
        let configs = join(configs.map(|(key, value)| format!("{key}={}", text(value))), ",");
        let (id, count, factor) =
            (text(&topic["topic_id"]), &topic["partition_count"], &topic["replication_factor"]);
        writeln!(
            out,
            "Topic: {name}\tTopicId: {id}\tPartitionCount: {count}\tReplicationFactor: {factor}\tConfigs: {configs}"
        )?;
    }
    for partition in topic["partitions"].as_array().into_iter().flatten() {
        let leader = partition["leader"].as_i64().map_or("none".to_owned(), |id| id.to_string());
        write!(out, "\tTopic: {name}\tPartition: {}\tLeader: {leader}", partition["partition"])?;
        write!(out, "\tReplicas: {}\tIsr: {}", list(&partition["replicas"]), list(&partition["isr"]))?;
        if !partition["adding_replicas"].is_null() {
            write!(out, "\tAdding Replicas: {}", list(&partition["adding_replicas"]))?;
            write!(out, "\tRemoving Replicas: {}", list(&partition["removing_replicas"]))?;
        }
        writeln!(
            out,
            "\tElr: {}\tLastKnownElr: {}",
            list(&partition["elr"]),
            list(&partition["last_known_elr"])
        )?;
    }
    Ok(())
}

fn eligible_replicas(cluster: &mut Cluster, names: &[&str], page_partitions: i32) -> Result<AllDetails> {
    let mut details = AllDetails::new();
    let topics = names.iter().map(|name| TopicRequest::default().with_name(topic_name(name)));
    let mut request = DescribeTopicPartitionsRequest::default()
        .with_topics(topics.collect())
        .with_response_partition_limit(page_partitions);
    while let Some(page) = if_served(cluster.any()?.request(&request, 0..=0))? {
        for topic in &page.topics {
            for partition in &topic.partitions {
                let name = topic.name.as_ref().map(|name| name.to_string()).unwrap_or_default();
                let entry = details.entry((name, partition.partition_index)).or_default();
                entry.eligible = Some(ids(partition.eligible_leader_replicas.as_deref().unwrap_or_default()));
                entry.last_known_eligible =
                    Some(ids(partition.last_known_elr.as_deref().unwrap_or_default()));
            }
        }
        let next = page.next_cursor.map(|next| {
            Cursor::default().with_topic_name(next.topic_name).with_partition_index(next.partition_index)
        });
        if next.is_none() || next == request.cursor {
            break;
        }
        request.cursor = next;
    }
    Ok(details)
}

fn add_reassignments(cluster: &mut Cluster, details: &mut AllDetails) -> Result<()> {
    let request =
        ListPartitionReassignmentsRequest::default().with_topics(None).with_timeout_ms(ADMIN_TIMEOUT_MS);
    for topic in
        if_served(cluster.any()?.request(&request, 0..=0))?.iter().flat_map(|response| &response.topics)
    {
        for partition in &topic.partitions {
            let entry = details.entry((topic.name.to_string(), partition.partition_index)).or_default();
            entry.adding = Some(ids(&partition.adding_replicas));
            entry.removing = Some(ids(&partition.removing_replicas));
        }
    }
    Ok(())
}

fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|broker| broker.0).collect()
}
