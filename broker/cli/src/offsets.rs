//! `millrace offsets`.

use std::io::Write;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::ListOffsetsRequest;
use millrace_client::{EARLIEST, LATEST, MAX_TIMESTAMP};
use serde_json::json;

use crate::connect::Connect;
use crate::output::{Output, fail_if_any};
use crate::topic_pattern::TopicPattern;

const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EVERY_PARTITION: Range<i64> = 0..i64::MAX;

#[derive(clap::Args)]
pub struct Args {
    /// A topic or a regular expression [default: all topics]
    #[arg(long)]
    topic: Option<String>,
    /// Partition numbers [default: all]
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    partitions: Vec<u32>,
    /// Topics with their partitions. A range leaves out its end: a:1,b:0-3,c,d:5-,e:-3
    #[arg(long, value_name = "RULES", value_delimiter = ',', value_parser = parse_rule)]
    #[arg(conflicts_with_all = ["topic", "partitions"])]
    topic_partitions: Vec<Rule>,
    /// Milliseconds since 1970, or latest (-1), earliest (-2), max-timestamp (-3), earliest-local (-4),
    /// latest-tiered (-5)
    #[arg(long, default_value = "latest", allow_negative_numbers = true, value_parser = parse_time)]
    time: i64,
    /// Leave out internal topics such as __consumer_offsets
    #[arg(long)]
    exclude_internal_topics: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connect: Connect,
}

#[derive(Clone)]
struct Rule {
    topics: TopicPattern,
    partitions: Range<i64>,
}

impl Args {
    fn rules(&self) -> Result<Vec<Rule>> {
        if !self.topic_partitions.is_empty() {
            return Ok(self.topic_partitions.clone());
        }
        let topics = TopicPattern::new(self.topic.as_deref())?;
        let ranges = self.partitions.iter().map(|&index| i64::from(index)..i64::from(index) + 1);
        let ranges = ranges.chain(self.partitions.is_empty().then_some(EVERY_PARTITION));
        Ok(ranges.map(|partitions| Rule { topics: topics.clone(), partitions }).collect())
    }
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    let rules = args.rules()?;
    let mut cluster = args.connect.admin()?;
    if args.time <= EARLIEST_LOCAL {
        // An older broker would take these for times.
        cluster.any()?.version_for::<ListOffsetsRequest>(if args.time == LATEST_TIERED {
            9..=9
        } else {
            8..=9
        })?;
    }
    let (mut found, mut failures, mut matched) = (Vec::new(), Vec::new(), false);
    for topic in cluster.topics()?.iter().filter(|topic| !(args.exclude_internal_topics && topic.is_internal))
    {
        let rules: Vec<_> = rules.iter().filter(|rule| rule.topics.matches(&topic.name)).collect();
        let mut queries = Vec::new();
        for partition in &topic.partitions {
            if rules.iter().any(|rule| rule.partitions.contains(&partition.index.into())) {
                matched = true;
                match partition.leader {
                    Some(_) => queries.push((partition.index, args.time)),
                    None => failures.push(format!("{}-{} has no leader", topic.name, partition.index)),
                }
            }
        }
        let listed = cluster.list_offsets(&topic.name, &queries, false)?;
        let listed = queries.iter().zip(listed).filter(|(_, listed)| listed.offset >= 0);
        found.extend(listed.map(|(&(index, _), listed)| (topic.name.clone(), index, listed)));
    }
    ensure!(
        matched,
        "Could not match any topic-partitions with the specified filters. `millrace topics --describe` shows them"
    );
    if args.json {
        let rows = found.iter().map(|(topic, index, listed)| {
            let timestamp = Some(listed.timestamp).filter(|timestamp| *timestamp >= 0);
            json!({ "topic": &**topic, "partition": index, "offset": listed.offset, "timestamp": timestamp })
        });
        out.json(rows.collect::<Vec<_>>())?;
    } else {
        // Kafka's tool sorts as text, 10 before 2.
        found.sort_by_cached_key(|(topic, index, _)| format!("{topic}-{index}"));
        found
            .iter()
            .try_for_each(|(topic, index, listed)| writeln!(out, "{topic}:{index}:{}", listed.offset))?;
    }
    fail_if_any(&failures)
}

fn parse_time(time: &str) -> Result<i64> {
    Ok(match time {
        "latest" => LATEST,
        "earliest" => EARLIEST,
        "max-timestamp" => MAX_TIMESTAMP,
        "earliest-local" => EARLIEST_LOCAL,
        "latest-tiered" => LATEST_TIERED,
        _ => time.parse().ok().filter(|time| *time >= LATEST_TIERED).context(
            "write milliseconds since 1970, or one of latest, earliest, max-timestamp, earliest-local and latest-tiered",
        )?,
    })
}

fn parse_rule(rule: &str) -> Result<Rule> {
    let (topics, partitions) = rule.split_once(':').unwrap_or((rule, ""));
    let bound = |text: &str, default| match text.trim() {
        "" => Ok(default),
        text => text.parse::<u32>().map(i64::from).ok().context("write TOPIC, TOPIC:N or TOPIC:FROM-UNTIL"),
    };
    let partitions = match partitions.split_once('-') {
        Some((from, until)) => bound(from, 0)?..bound(until, i64::MAX)?,
        None => bound(partitions, 0)?..bound(partitions, i64::MAX - 1)? + 1,
    };
    Ok(Rule { topics: TopicPattern::new(Some(topics).filter(|topics| !topics.is_empty()))?, partitions })
}
