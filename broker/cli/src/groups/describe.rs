//! `millrace groups --describe`.

use std::cmp::Reverse;
use std::io::Write;

use anyhow::Result;
use millrace_client::group::{Coordinator, Offsets, Partitions, indexes_by_topic};
use millrace_client::{Broker, Cluster, FetcherConfig, LATEST};
use serde_json::{Value, json};

use super::inspect::{self, Group};
use super::{Args, lag};
use crate::output::{Column, Output, fail_if_any, note};

/// Kafka's columns in Kafka's order. Ours comes last, so that scripts can go on reading by position.
const OFFSET_COLUMNS: &[Column] = &[
    ("GROUP", "group", 15),
    ("TOPIC", "topic", 15),
    ("PARTITION", "partition", 10),
    ("LEADER-EPOCH", "leader_epoch", 15),
    ("CURRENT-OFFSET", "current_offset", 15),
    ("LOG-END-OFFSET", "log_end_offset", 15),
    ("LAG", "lag", 15),
    ("CONSUMER-ID", "consumer_id", 15),
    ("HOST", "host", 15),
    ("CLIENT-ID", "client_id", 15),
    ("LAG-SECONDS", "lag_seconds", 0),
];
const MEMBER_COLUMNS: &[Column] = &[
    ("GROUP", "group", 15),
    ("CONSUMER-ID", "consumer_id", 15),
    ("GROUP-INSTANCE-ID", "group_instance_id", 17),
    ("HOST", "host", 15),
    ("CLIENT-ID", "client_id", 15),
    ("#PARTITIONS", "partition_count", 15),
    ("CURRENT-EPOCH", "current_epoch", 15),
    ("CURRENT-ASSIGNMENT", "current_assignment", 20),
    ("TARGET-EPOCH", "target_epoch", 15),
    ("TARGET-ASSIGNMENT", "target_assignment", 20),
    ("UPGRADED", "upgraded", 0),
];
const STATE_COLUMNS: &[Column] = &[
    ("GROUP", "group", 15),
    ("COORDINATOR (ID)", "coordinator", 25),
    ("ASSIGNMENT-STRATEGY", "assignment_strategy", 20),
    ("STATE", "state", 20),
    ("GROUP-EPOCH", "group_epoch", 15),
    ("TARGET-ASSIGNMENT-EPOCH", "target_assignment_epoch", 25),
    ("#MEMBERS", "member_count", 0),
];

pub fn run(
    args: &Args,
    cluster: &mut Cluster,
    config: &FetcherConfig,
    ids: &[String],
    out: &mut Output,
) -> Result<()> {
    let (mut all_rows, mut failures) = (Vec::new(), Vec::new());
    for id in ids {
        let mut coordinator = Coordinator::of(id);
        let Some(group) = inspect::describe(cluster, &mut coordinator)? else {
            // A listed group may have expired since.
            if !args.all_groups {
                failures.push(format!(
                    "Consumer group '{id}' does not exist. `millrace groups --list` shows the groups"
                ));
            }
            continue;
        };
        let (columns, rows) = if args.members {
            (MEMBER_COLUMNS, member_rows(id, &group))
        } else if args.state.is_some() {
            (STATE_COLUMNS, vec![state_row(id, &group, &coordinator.find(cluster)?, args.json)])
        } else {
            (OFFSET_COLUMNS, offset_rows(id, &group, cluster, &mut coordinator, config)?)
        };
        if args.json {
            all_rows.extend(rows);
            continue;
        }
        match group.state.as_str() {
            "Stable" => {}
            "Empty" => note!("\nConsumer group '{id}' has no active members."),
            _ => note!("\nWarning: Consumer group '{id}' is rebalancing."),
        }
        if !rows.is_empty() || args.members {
            let columns: Vec<_> =
                columns.iter().copied().filter(|(_, key, _)| is_shown(key, &rows, args.verbose)).collect();
            writeln!(out)?;
            out.table(&columns, &rows)?;
            out.flush()?;
        }
    }
    if args.json {
        out.json(all_rows)?;
    }
    fail_if_any(&failures)
}

fn is_shown(key: &str, rows: &[Value], verbose: bool) -> bool {
    match key {
        "group_instance_id" => rows.iter().any(|row| !row[key].is_null()),
        "upgraded" => verbose && [true, false].iter().all(|&kind| rows.iter().any(|row| row[key] == kind)),
        _ => verbose || !(key.ends_with("_epoch") || key.ends_with("_assignment")),
    }
}

fn offset_rows(
    id: &str,
    group: &Group,
    cluster: &mut Cluster,
    coordinator: &mut Coordinator,
    config: &FetcherConfig,
) -> Result<Vec<Value>> {
    let committed = inspect::committed(cluster, coordinator)?;
    let mut members: Vec<_> = group.members.iter().collect();
    members.sort_by_key(|member| Reverse(member.assignment.len()));
    let owned = members
        .iter()
        .flat_map(|&member| member.assignment.iter().map(move |partition| (partition, Some(member))));
    let owned: Vec<_> = owned.collect();
    let mut partitions: Partitions = owned.iter().map(|&(partition, _)| partition.clone()).collect();
    let unowned: Vec<_> = committed
        .keys()
        .filter(|&partition| partitions.insert(partition.clone()))
        .map(|partition| (partition, None))
        .collect();

    let ends = inspect::offsets_at(cluster, &partitions, LATEST)?;
    let offsets: Offsets =
        committed.iter().map(|(partition, committed)| (partition.clone(), committed.offset)).collect();
    let seconds = lag::seconds_behind(config, &offsets, &ends).unwrap_or_else(|error| {
        note!("warning: cannot measure the lag in seconds: {error}");
        Default::default()
    });
    let rows = owned.into_iter().chain(unowned).map(|(partition, member)| {
        let (offset, end) = (offsets.get(partition), ends.get(partition));
        json!({
            "group": id,
            "topic": partition.0,
            "partition": partition.1,
            "leader_epoch": committed.get(partition).and_then(|committed| committed.leader_epoch),
            "current_offset": offset,
            "log_end_offset": end,
            "lag": end.zip(offset).map(|(end, offset)| end - offset),
            "lag_seconds": seconds.get(partition),
            "consumer_id": member.map(|member| &member.id),
            "host": member.map(|member| &member.host),
            "client_id": member.map(|member| &member.client_id),
        })
    });
    Ok(rows.collect())
}

fn member_rows(id: &str, group: &Group) -> Vec<Value> {
    let nest = |partitions: &Partitions| json!(indexes_by_topic(partitions));
    let rows = group.members.iter().map(|member| {
        json!({
            "group": id,
            "consumer_id": member.id,
            "group_instance_id": member.instance_id,
            "host": member.host,
            "client_id": member.client_id,
            "partition_count": member.assignment.len(),
            "current_epoch": member.epoch,
            "current_assignment": nest(&member.assignment),
            "target_epoch": group.target_epoch,
            "target_assignment": member.target_assignment.as_ref().map(nest),
            "upgraded": member.upgraded,
        })
    });
    rows.collect()
}

fn state_row(id: &str, group: &Group, coordinator: &Broker, as_json: bool) -> Value {
    let address = coordinator.address();
    json!({
        "group": id,
        "coordinator": if as_json { address } else { format!("{address}  ({})", coordinator.id) },
        "coordinator_id": coordinator.id,
        "assignment_strategy": Some(&group.assignor).filter(|name| !name.is_empty()),
        "state": group.state,
        "group_epoch": group.epoch,
        "target_assignment_epoch": group.target_epoch,
        "member_count": group.members.len(),
    })
}
