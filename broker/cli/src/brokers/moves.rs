//! `millrace brokers --rebalance` and `--drain`: shows a plan, and sees it through.

use std::collections::BTreeMap;
use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, ElectLeadersRequest, ListPartitionReassignmentsRequest,
};
use millrace_client::group::by_topic;
use millrace_client::{ClientError, Cluster, topic_name};
use millrace_wire::ErrorCode;
use serde_json::json;

use super::planner::{self, Goal, Node, Placement};
use super::roster::Roster;
use super::{Args, throttle};
use crate::connect::{ADMIN_TIMEOUT_MS, check};
use crate::output::{Column, Output, fail_if_any, note};
use crate::signals;

/// A controller bounds the size of one change.
const PARTITIONS_PER_REQUEST: usize = 1000;
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How long a broker's metadata may take to show a move that has ended.
const METADATA_PATIENCE: Duration = Duration::from_secs(10);
const UNFINISHED: &str = "the cluster goes on with any moves that have started, and any throttle stays. Run the \
                          same command again to finish";
const COLUMNS: &[Column] =
    &[("TOPIC", "topic", 15), ("PARTITION", "partition", 10), ("FROM", "from", 10), ("TO", "to", 0)];

pub struct Move {
    pub topic: String,
    pub partition: i32,
    pub from: Vec<i32>,
    pub to: Vec<i32>,
}

impl Move {
    pub fn added(&self) -> impl Iterator<Item = i32> {
        self.to.iter().copied().filter(|id| !self.from.contains(id))
    }
}

/// For each partition that is moving, the replicas that it had and those that it will have.
type UnderWay = BTreeMap<(String, i32), [Vec<i32>; 2]>;

pub fn run(args: &Args, cluster: &mut Cluster, goal: Goal, out: &mut Output) -> Result<()> {
    // In this order, a move that ends between the two is still planned from its result.
    let under_way = under_way(cluster)?;
    let roster = Roster::ask(cluster)?;
    let moves = plan(&roster, &under_way, goal)?;
    let rows = moves.iter().map(
        |each| json!({ "topic": each.topic, "partition": each.partition, "from": each.from, "to": each.to }),
    );
    let rows: Vec<_> = rows.collect();
    let copies: usize = moves.iter().map(|each| each.added().count()).sum();
    // A closed pipe ends a command with success, which here must mean that the moves were made.
    let shown = if args.json {
        out.json(rows)
    } else if moves.is_empty() {
        writeln!(out, "Nothing needs to move.")
    } else {
        out.table(COLUMNS, &rows).and_then(|()| {
            writeln!(out, "\nPartitions to change: {}. Replicas to copy: {copies}.", moves.len())
        })
    };
    let shown = shown.and_then(|()| out.flush());
    if !args.dry_run {
        signals::watch("the moves had ended", || {})?;
        let failures = execute(args, cluster, &roster, goal, moves)
            .map_err(|error| anyhow::anyhow!("{error:#}; {UNFINISHED}"))?;
        fail_if_any(&failures)?;
    }
    Ok(shown?)
}

/// Moves that are under way count as made, and are part of the plan.
fn plan(roster: &Roster, under_way: &UnderWay, goal: Goal) -> Result<Vec<Move>> {
    if let Goal::Drain(id) = goal {
        roster.member(id)?;
    }
    let nodes = roster.members.iter().map(|(&id, member)| Node {
        id,
        rack: member.rack.clone(),
        is_up: member.is_up,
    });
    let (mut origins, mut placements) = (Vec::new(), Vec::new());
    for (topic, partition) in roster.partitions() {
        let moving = under_way.get(&(topic.to_owned(), partition.index)).cloned();
        let [from, replicas] =
            moving.unwrap_or_else(|| [partition.replicas.clone(), partition.replicas.clone()]);
        origins.push(from);
        placements.push(Placement { topic, partition: partition.index, replicas });
    }
    let planned = planner::plan(&nodes.collect::<Vec<_>>(), &placements, goal)?;
    let mut moves = Vec::new();
    for (((topic, partition), from), to) in roster.partitions().zip(origins).zip(planned) {
        if from != to {
            ensure!(
                partition.leader.is_some(),
                "{topic}-{} has no leader to copy from. Start one of its brokers, or delete the topic",
                partition.index
            );
            moves.push(Move { topic: topic.to_owned(), partition: partition.index, from, to });
        }
    }
    Ok(moves)
}

/// Returns the failures of single partitions.
fn execute(
    args: &Args,
    cluster: &mut Cluster,
    roster: &Roster,
    goal: Goal,
    moves: Vec<Move>,
) -> Result<Vec<String>> {
    if let Some(rate) = args.throttle {
        throttle::set(cluster, &moves, rate)?;
    }
    let mut refused = BTreeMap::new();
    for chunk in moves.chunks(PARTITIONS_PER_REQUEST) {
        refused.extend(start(cluster, chunk)?);
    }
    let started: Vec<_> =
        moves.iter().filter(|each| !refused.contains_key(&(each.topic.clone(), each.partition))).collect();
    wait(cluster, &started)?;
    if args.throttle.is_some() {
        throttle::clear(cluster, &moves)?;
        note!("Cleared the throttle.");
    }
    let mut failures: Vec<_> = refused.into_values().collect();
    failures.extend(verify(cluster, &started)?);

    let moved = started
        .iter()
        .filter(|each| roster.is_up(each.to[0]))
        .map(|each| (each.topic.as_str(), each.partition));
    let displaced = roster.partitions().filter(|(_, partition)| {
        let preferred = partition.replicas.first().filter(|id| partition.in_sync_replicas.contains(id));
        preferred.is_some_and(|&id| partition.leader != Some(id) && goal != Goal::Drain(id))
    });
    let mut candidates: Vec<_> =
        moved.chain(displaced.map(|(topic, partition)| (topic, partition.index))).collect();
    candidates.sort_unstable();
    candidates.dedup();
    for chunk in candidates.chunks(PARTITIONS_PER_REQUEST) {
        failures.extend(elect_preferred(cluster, chunk)?);
    }
    Ok(failures)
}

/// Returns the partitions that were refused, and why.
fn start(cluster: &mut Cluster, moves: &[Move]) -> Result<BTreeMap<(String, i32), String>> {
    let partitions = moves.iter().map(|each| {
        let replicas = each.to.iter().copied().map(BrokerId).collect();
        let partition = ReassignablePartition::default().with_partition_index(each.partition);
        (each.topic.as_str(), partition.with_replicas(Some(replicas)))
    });
    let topics = by_topic(partitions).into_iter().map(|(topic, partitions)| {
        ReassignableTopic::default().with_name(topic_name(topic)).with_partitions(partitions)
    });
    let request = AlterPartitionReassignmentsRequest::default()
        .with_timeout_ms(ADMIN_TIMEOUT_MS)
        .with_topics(topics.collect());
    let response = cluster.retry(|cluster| {
        let controller = cluster.controller()?;
        let version = controller.version_for::<AlterPartitionReassignmentsRequest>(0..=1)?;
        // Metadata that lags behind another move shows more replicas than a partition is meant to have.
        let response =
            controller.call(&request.clone().with_allow_replication_factor_change(version == 0), version)?;
        ClientError::check(response.error_code, || "starting the moves".to_owned()).map(|()| response)
    })?;
    let mut refused = BTreeMap::new();
    for topic in &response.responses {
        for answer in &topic.partitions {
            if let Err(error) = check(answer.error_code, answer.error_message.as_ref()) {
                let (name, index) = (topic.name.as_str(), answer.partition_index);
                refused.insert((name.to_owned(), index), format!("cannot move {name}-{index}: {error}"));
            }
        }
    }
    Ok(refused)
}

fn under_way(cluster: &mut Cluster) -> Result<UnderWay> {
    let request =
        ListPartitionReassignmentsRequest::default().with_topics(None).with_timeout_ms(ADMIN_TIMEOUT_MS);
    let response = cluster.retry(|cluster| {
        let response = cluster.controller()?.request(&request, 0..=0)?;
        ClientError::check(response.error_code, || "listing the moves".to_owned()).map(|()| response)
    })?;
    let mut under_way = UnderWay::new();
    for topic in &response.topics {
        for partition in &topic.partitions {
            let without = |some: &Vec<BrokerId>| {
                partition.replicas.iter().filter(|id| !some.contains(id)).map(|id| id.0).collect()
            };
            let ends = [&partition.adding_replicas, &partition.removing_replicas].map(without);
            under_way.insert((topic.name.to_string(), partition.partition_index), ends);
        }
    }
    Ok(under_way)
}

/// Lasts as long as the copying does, or until a signal.
fn wait(cluster: &mut Cluster, moves: &[&Move]) -> Result<()> {
    let mut shown = None;
    while !moves.is_empty() && shown != Some(moves.len()) {
        ensure!(!signals::stop_requested(), "interrupted");
        thread::sleep(POLL_INTERVAL);
        let under_way = under_way(cluster)?;
        let ended = moves
            .iter()
            .filter(|each| !under_way.contains_key(&(each.topic.clone(), each.partition)))
            .count();
        if shown.replace(ended) != Some(ended) {
            note!("Moved {ended} of {} partitions.", moves.len());
        }
    }
    Ok(())
}

/// A move also ends when somebody cancels or replaces it. One whose topic was deleted has not failed.
fn verify(cluster: &mut Cluster, moves: &[&Move]) -> Result<Vec<String>> {
    let started = Instant::now();
    loop {
        let topics: BTreeMap<_, _> =
            cluster.retry(Cluster::topics)?.into_iter().map(|topic| (topic.name.clone(), topic)).collect();
        let astray = moves.iter().filter_map(|Move { topic, partition, to, .. }| {
            let replicas = &topics.get(topic.as_str())?.partition(*partition)?.replicas;
            (replicas != to).then(|| {
                format!(
                    "{topic}-{partition} is on {replicas:?}, not {to:?}: its move was cancelled or replaced"
                )
            })
        });
        let astray: Vec<_> = astray.collect();
        if astray.is_empty() || started.elapsed() > METADATA_PATIENCE {
            return Ok(astray);
        }
        thread::sleep(POLL_INTERVAL);
    }
}

/// Returns the failures.
fn elect_preferred(cluster: &mut Cluster, partitions: &[(&str, i32)]) -> Result<Vec<String>> {
    let topics = by_topic(partitions.iter().copied()).into_iter().map(|(topic, indexes)| {
        TopicPartitions::default().with_topic(topic_name(topic)).with_partitions(indexes)
    });
    let request = ElectLeadersRequest::default()
        .with_topic_partitions(Some(topics.collect()))
        .with_timeout_ms(ADMIN_TIMEOUT_MS);
    let response = cluster.retry(|cluster| {
        let response = cluster.controller()?.request(&request, 0..=2)?;
        ClientError::check(response.error_code, || "electing leaders".to_owned()).map(|()| response)
    })?;
    let harmless =
        [ErrorCode::ElectionNotNeeded, ErrorCode::UnknownTopicOrPartition].map(|error| error.code());
    let (mut elected, mut failures) = (0, Vec::new());
    for topic in &response.replica_election_results {
        for result in topic.partition_result.iter().filter(|result| !harmless.contains(&result.error_code)) {
            let context =
                || format!("cannot elect the preferred leader of {}-{}", *topic.topic, result.partition_id);
            match check(result.error_code, result.error_message.as_ref()).with_context(context) {
                Ok(()) => elected += 1,
                Err(error) => failures.push(format!("{error:#}")),
            }
        }
    }
    if elected > 0 {
        note!("Elected the preferred leader of {elected} partitions.");
    }
    Ok(failures)
}
