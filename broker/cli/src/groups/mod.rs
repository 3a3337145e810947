//! `millrace groups`.

mod delete;
mod describe;
pub mod inspect;
mod lag;
mod plan_file;
mod reset;

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ArgGroup;
use millrace_client::Cluster;
use millrace_client::group::{Partitions, Subscription};
use serde_json::json;

use crate::connect::{self, Connect};
use crate::output::Output;

const STATES: [&str; 7] =
    ["PreparingRebalance", "CompletingRebalance", "Stable", "Dead", "Empty", "Assigning", "Reconciling"];
const TYPES: [&str; 2] = ["Classic", "Consumer"];
const BESIDES_DESCRIBE: [&str; 5] = ["list", "delete", "reset_offsets", "delete_offsets", "validate_regex"];

#[derive(clap::Args)]
#[command(arg_required_else_help = true)]
#[command(group(ArgGroup::new("action").required(true).arg("describe").args(BESIDES_DESCRIBE)))]
#[command(group(ArgGroup::new("which").args(["group", "all_groups"]).conflicts_with_all(["list", "validate_regex"])))]
#[command(group(ArgGroup::new("view").args(["offsets", "members", "state"])))]
pub struct Args {
    /// List the consumer groups
    #[arg(long)]
    list: bool,
    /// Show offsets and lag, members, or state
    #[arg(long, requires = "which")]
    describe: bool,
    /// Delete groups that have no members, with their offsets
    #[arg(long, requires = "which")]
    delete: bool,
    /// Move the offsets of groups that have no members
    #[arg(long, requires_all = ["which", "scenario"])]
    reset_offsets: bool,
    /// Delete a group's offsets in some topics
    #[arg(long, requires_all = ["group", "topic"], conflicts_with = "all_groups")]
    delete_offsets: bool,
    /// Check a pattern for a subscription
    #[arg(long, value_name = "REGEX")]
    validate_regex: Option<String>,
    /// A group. May be repeated
    #[arg(long)]
    group: Vec<String>,
    /// Every consumer group
    #[arg(long)]
    all_groups: bool,
    /// A topic, or some of its partitions as TOPIC:0,1,2. May be repeated
    #[arg(long, conflicts_with_all = ["list", "describe", "delete", "validate_regex"])]
    topic: Vec<String>,
    /// With --describe: each partition's offset and lag (the default)
    #[arg(long, conflicts_with_all = BESIDES_DESCRIBE)]
    offsets: bool,
    /// With --describe: the members
    #[arg(long, conflicts_with_all = BESIDES_DESCRIBE)]
    members: bool,
    /// With --describe: the group's state. With --list: show states, or only groups in these
    #[arg(long, value_name = "STATE,...", num_args = 0..=1, default_missing_value = "", conflicts_with_all = &BESIDES_DESCRIBE[1..])]
    state: Option<String>,
    /// With --list: show types, or only groups of these (classic, consumer)
    #[arg(long = "type", value_name = "TYPE,...", num_args = 0..=1, default_missing_value = "")]
    #[arg(conflicts_with = "describe", conflicts_with_all = &BESIDES_DESCRIBE[1..])]
    types: Option<String>,
    /// With --describe: add epochs and assignments
    #[arg(long, conflicts_with_all = BESIDES_DESCRIBE)]
    verbose: bool,
    /// How long to wait for a broker [default: 30000]
    #[arg(long, value_name = "MS")]
    timeout: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reset: reset::Args,
    #[command(flatten)]
    connect: Connect,
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    if let Some(pattern) = &args.validate_regex {
        Subscription::pattern(pattern)?;
        let message = format!("The regular expression `{pattern}` is valid.");
        return Ok(out.confirm(args.json, json!({ "regex": pattern, "valid": true }), Some(message))?);
    }
    let mut config = args.connect.admin_config()?;
    if let Some(timeout_ms) = args.timeout {
        config.network.request_timeout = Duration::from_millis(timeout_ms.into());
    }
    let cluster = &mut connect::cluster(&config.network)?;
    if args.list {
        return list(args, cluster, out);
    }
    let mut groups = args.group.clone();
    if args.all_groups {
        groups.extend(inspect::list(cluster)?.into_iter().map(|listing| listing.id));
    }
    groups.sort();
    groups.dedup();
    if args.describe {
        ensure!(args.state.as_ref().is_none_or(String::is_empty), "with --describe, --state takes no value");
        describe::run(args, cluster, &config, &groups, out)
    } else if args.delete {
        delete::groups(cluster, &groups, args.json, out)
    } else if args.delete_offsets {
        ensure!(groups.len() == 1, "--delete-offsets takes one --group");
        let partitions = named_partitions(cluster, &args.topic)?;
        delete::offsets(cluster, &groups[0], &partitions, args.json, out)
    } else {
        reset::run(args, cluster, &groups, out)
    }
}

fn list(args: &Args, cluster: &mut Cluster, out: &mut Output) -> Result<()> {
    let (states, types) =
        (choices("state", args.state.as_deref(), &STATES)?, choices("type", args.types.as_deref(), &TYPES)?);
    let mut groups = inspect::list(cluster)?;
    groups.retain(|group| states.is_empty() || states.contains(&group.state.as_str()));
    groups.retain(|group| types.is_empty() || types.contains(&group.kind));
    let rows =
        groups.iter().map(|group| json!({ "group": group.id, "type": group.kind, "state": group.state }));
    let rows: Vec<_> = rows.collect();
    let width = groups.iter().map(|group| group.id.chars().count()).fold(15, usize::max) + 10;
    let mut columns = vec![("GROUP", "group", width)];
    columns.extend(args.types.is_some().then_some(("TYPE", "type", 20)));
    columns.extend(args.state.is_some().then_some(("STATE", "state", 20)));
    if args.json {
        out.json(rows)?;
    } else if columns.len() > 1 {
        out.table(&columns, &rows)?;
    } else {
        groups.iter().try_for_each(|group| writeln!(out, "{}", group.id))?;
    }
    Ok(())
}

fn choices(what: &str, list: Option<&str>, valid: &[&'static str]) -> Result<Vec<&'static str>> {
    let choose = |word: &str| {
        let found = valid.iter().copied().find(|name| name.eq_ignore_ascii_case(word));
        found.with_context(|| format!("{word:?} is not a group {what}. Choose among {}", valid.join(", ")))
    };
    list.unwrap_or_default().split(',').map(str::trim).filter(|word| !word.is_empty()).map(choose).collect()
}

/// The partitions that `--topic` arguments name. All of them exist.
fn named_partitions(cluster: &mut Cluster, arguments: &[String]) -> Result<Partitions> {
    let mut partitions = Partitions::new();
    for argument in arguments {
        let (name, indexes) =
            argument.split_once(':').map_or((argument.as_str(), None), |(name, list)| (name, Some(list)));
        let topic = cluster.topic(name)?;
        let Some(indexes) = indexes else {
            partitions.extend(topic.partitions.iter().map(|partition| (name.to_owned(), partition.index)));
            continue;
        };
        for index in indexes.split(',') {
            let partition =
                index.trim().parse().ok().and_then(|index| topic.partition(index)).with_context(|| {
                    format!(
                        "topic {name:?} has no partition {index:?}: it has {}, from 0",
                        topic.partitions.len()
                    )
                })?;
            partitions.insert((name.to_owned(), partition.index));
        }
    }
    Ok(partitions)
}
