//! `millrace topics`.

mod describe;

use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, value_parser};
use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::{BrokerId, CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest};
use millrace_client::{Cluster, Topic, text, topic_name};
use millrace_wire::{ErrorCode, Id128};
use serde_json::json;

use crate::connect::{ADMIN_TIMEOUT_MS, Connect, check};
use crate::output::{Output, fail_if_any};
use crate::properties::Properties;
use crate::topic_pattern::TopicPattern;

#[derive(clap::Args)]
#[command(arg_required_else_help = true)]
#[command(group(ArgGroup::new("action").required(true).args(["list", "create", "describe", "alter", "delete"])))]
pub struct Args {
    /// List the topics
    #[arg(long)]
    list: bool,
    /// Create a topic
    #[arg(long, requires = "topic")]
    create: bool,
    /// Show partitions, leaders, replicas and settings
    #[arg(long)]
    describe: bool,
    /// Give topics more partitions
    #[arg(long, requires = "topic")]
    alter: bool,
    /// Delete topics
    #[arg(long, requires = "topic")]
    delete: bool,
    /// The topic. Except with --create, also a regular expression
    #[arg(long)]
    topic: Option<String>,
    /// The topic to describe, by its id
    #[arg(long, value_name = "ID", conflicts_with_all = ["list", "create", "alter", "delete"])]
    topic_id: Option<Id128>,
    /// The number of partitions [default: the broker's num.partitions]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = value_parser!(i32).range(1..))]
    #[arg(conflicts_with_all = ["list", "describe", "delete"])]
    partitions: Option<i32>,
    /// The copies of each partition [default: the broker's default.replication.factor]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = value_parser!(i16).range(1..))]
    #[arg(conflicts_with_all = ["list", "describe", "alter", "delete", "replica_assignment"])]
    replication_factor: Option<i16>,
    /// The brokers of each partition, such as 1:2,2:3 for two partitions with two replicas
    #[arg(long, value_name = "BROKERS", conflicts_with_all = ["list", "describe", "delete"])]
    replica_assignment: Option<String>,
    /// A setting of the new topic
    #[arg(long, value_name = "KEY=VALUE", conflicts_with_all = ["list", "describe", "delete"])]
    config: Vec<String>,
    /// Succeed if no topic matches
    #[arg(long, conflicts_with_all = ["list", "create"])]
    if_exists: bool,
    /// Succeed if the topic is already there
    #[arg(long, conflicts_with_all = ["list", "describe", "alter", "delete"])]
    if_not_exists: bool,
    /// Leave out internal topics such as __consumer_offsets
    #[arg(long, conflicts_with_all = ["create", "alter", "delete"])]
    exclude_internal: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    report: describe::Report,
    #[command(flatten)]
    connect: Connect,
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    if args.alter {
        ensure!(
            args.config.is_empty(),
            "--alter changes no settings: use `millrace configs --alter --topic TOPIC --add-config KEY=VALUE`"
        );
        ensure!(args.partitions.is_some(), "--alter needs --partitions N, the new number of partitions");
    }
    let cluster = &mut args.connect.admin()?;
    if args.create {
        return create(args, cluster, out);
    }
    let topics = select(args, cluster)?;
    if args.describe {
        describe::run(cluster, &topics, &args.report, args.json, out)
    } else if args.alter {
        grow(args, cluster, &topics, out)
    } else if args.delete {
        delete(args, cluster, &topics, out)
    } else if args.json {
        Ok(out.json(topics.iter().map(|topic| &*topic.name).collect::<Vec<_>>())?)
    } else {
        Ok(topics.iter().try_for_each(|topic| writeln!(out, "{}", topic.name))?)
    }
}

fn select(args: &Args, cluster: &mut Cluster) -> Result<Vec<Arc<Topic>>> {
    let pattern = TopicPattern::new(args.topic.as_deref())?;
    let id = args.topic_id.filter(|id| *id != Id128::ZERO);
    let mut topics = cluster.topics()?;
    topics.retain(|topic| id.map_or_else(|| pattern.matches(&topic.name), |id| topic.id.0 == id));
    topics.retain(|topic| !(args.exclude_internal && topic.is_internal));
    // Deleting `a.b` must not take `a-b` with it.
    let is_named = |topic: &Arc<Topic>| args.topic.as_deref() == Some(&topic.name);
    if (args.alter || args.delete) && topics.iter().any(is_named) {
        topics.retain(is_named);
    } else if args.alter || args.delete {
        // Nor must `.*` take every group's offsets.
        topics.retain(|topic| !topic.is_internal);
    }
    if topics.is_empty() && !args.list && !args.if_exists {
        let cure = "`millrace topics --list` shows the topics";
        match (id, &args.topic) {
            (Some(id), _) => bail!("TopicId '{id}' does not exist as expected. {cure}"),
            (None, Some(name)) => bail!("Topic '{name}' does not exist as expected. {cure}"),
            (None, None) => {}
        }
    }
    Ok(topics)
}

fn create(args: &Args, cluster: &mut Cluster, out: &mut Output) -> Result<()> {
    let name = args.topic.as_deref().unwrap_or_default();
    let replicas = args.replica_assignment.as_deref().map(parse_replicas).transpose()?;
    ensure!(
        replicas.is_none() || args.partitions.is_none(),
        "--replica-assignment sets the number of partitions: leave out --partitions"
    );
    let assignments = replicas.into_iter().flatten().zip(0..).map(|(brokers, index)| {
        CreatableReplicaAssignment::default().with_partition_index(index).with_broker_ids(brokers)
    });
    let configs = Properties::load(None, &args.config)?.into_map().into_iter().map(|(key, value)| {
        CreatableTopicConfig::default().with_name(text(&key)).with_value(Some(text(value.trim())))
    });
    let topic = CreatableTopic::default()
        .with_name(topic_name(name))
        .with_num_partitions(args.partitions.unwrap_or(-1))
        .with_replication_factor(args.replication_factor.unwrap_or(-1))
        .with_assignments(assignments.collect())
        .with_configs(configs.collect());
    let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(ADMIN_TIMEOUT_MS);
    let response = cluster.controller()?.request(&request, 4..=7)?;
    let result = response.topics.first().context("the broker's answer names no topic")?;
    let existed = result.error_code == ErrorCode::TopicAlreadyExists.code();
    if existed {
        ensure!(args.if_not_exists, "Topic '{name}' already exists. Add --if-not-exists to accept that");
    } else {
        check(result.error_code, result.error_message.as_ref())
            .with_context(|| format!("cannot create topic {name:?}"))?;
    }
    let message = (!existed).then(|| format!("Created topic {name}."));
    Ok(out.confirm(args.json, json!({ "topic": name, "created": !existed }), message)?)
}

fn grow(args: &Args, cluster: &mut Cluster, topics: &[Arc<Topic>], out: &mut Output) -> Result<()> {
    let replicas = args.replica_assignment.as_deref().map(parse_replicas).transpose()?;
    let topics = topics.iter().map(|topic| {
        let assignments = replicas.as_ref().map(|replicas| {
            let added = replicas.iter().skip(topic.partitions.len());
            added
                .map(|brokers| CreatePartitionsAssignment::default().with_broker_ids(brokers.clone()))
                .collect()
        });
        CreatePartitionsTopic::default()
            .with_name(topic_name(&topic.name))
            .with_count(args.partitions.unwrap_or_default())
            .with_assignments(assignments)
    });
    let request =
        CreatePartitionsRequest::default().with_topics(topics.collect()).with_timeout_ms(ADMIN_TIMEOUT_MS);
    let response = cluster.controller()?.request(&request, 0..=3)?;
    let results = response.results.iter();
    let outcomes =
        results.map(|result| (result.name.as_str(), check(result.error_code, result.error_message.as_ref())));
    report("alter", "altered", outcomes, args.json, out)
}

fn delete(args: &Args, cluster: &mut Cluster, topics: &[Arc<Topic>], out: &mut Output) -> Result<()> {
    let names = topics.iter().map(|topic| topic_name(&topic.name)).collect();
    let request = DeleteTopicsRequest::default().with_topic_names(names).with_timeout_ms(ADMIN_TIMEOUT_MS);
    let response = cluster.controller()?.request(&request, 1..=5)?;
    let outcomes = response.responses.iter().map(|result| {
        let name = result.name.as_ref().map_or("", |name| name.as_str());
        (name, check(result.error_code, result.error_message.as_ref()))
    });
    report("delete", "deleted", outcomes, args.json, out)
}

/// Like Kafka's tool, says nothing of success unless asked for JSON.
fn report<'a>(
    verb: &str,
    json_key: &str,
    outcomes: impl Iterator<Item = (&'a str, Result<()>)>,
    as_json: bool,
    out: &mut Output,
) -> Result<()> {
    let (mut changed, mut failures) = (Vec::new(), Vec::new());
    for (name, outcome) in outcomes {
        match outcome {
            Ok(()) => changed.push(name),
            Err(error) => failures.push(format!("cannot {verb} topic {name:?}: {error}")),
        }
    }
    changed.sort_unstable();
    out.confirm(as_json, json!({ json_key: changed }), None)?;
    fail_if_any(&failures)
}

fn parse_replicas(list: &str) -> Result<Vec<Vec<BrokerId>>> {
    let brokers = |partition: &str| partition.split(':').map(|id| id.trim().parse().map(BrokerId)).collect();
    let parsed: Result<_, std::num::ParseIntError> = list.split(',').map(brokers).collect();
    parsed.ok().with_context(|| {
        format!("{list:?} is not a replica assignment: write broker ids, with ':' between replicas and ',' between partitions")
    })
}
