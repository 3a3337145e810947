//! `millrace groups --reset-offsets`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::ArgGroup;
use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp, civil};
use millrace_client::group::{Coordinator, Generation, Offsets, Partitions};
use millrace_client::{Cluster, EARLIEST, LATEST, now_ms};
use serde_json::json;

use super::plan_file::{self, Plans};
use super::{inspect, named_partitions};
use crate::output::{Column, Output, fail_if_any, note};

const COLUMNS: &[Column] = &[
    ("GROUP", "group", 15),
    ("TOPIC", "topic", 15),
    ("PARTITION", "partition", 10),
    ("NEW-OFFSET", "new_offset", 0),
];

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "With --reset-offsets")]
#[command(group(ArgGroup::new("scenario").conflicts_with_all(OTHER_ACTIONS)))]
#[command(group(ArgGroup::new("manner").multiple(true).conflicts_with_all(OTHER_ACTIONS)))]
pub struct Args {
    /// To the oldest record
    #[arg(long, group = "scenario")]
    to_earliest: bool,
    /// To the end
    #[arg(long, group = "scenario")]
    to_latest: bool,
    /// To where the group is, or else the end
    #[arg(long, group = "scenario")]
    to_current: bool,
    /// To this offset
    #[arg(long, value_name = "OFFSET", allow_negative_numbers = true, group = "scenario")]
    to_offset: Option<i64>,
    /// By this many records, forward or back
    #[arg(long, value_name = "N", allow_negative_numbers = true, group = "scenario")]
    shift_by: Option<i64>,
    /// To the first record from this time on, in UTC unless it has an offset: 2026-01-31T09:30:00.000
    #[arg(long, value_name = "TIME", value_parser = parse_datetime, group = "scenario")]
    to_datetime: Option<i64>,
    /// To the first record since this long ago: P1DT2H30M
    #[arg(long, value_name = "DURATION", value_parser = parse_time_ago, group = "scenario")]
    by_duration: Option<i64>,
    /// To the offsets in a CSV file, as --export writes it
    #[arg(long, value_name = "FILE", group = "scenario")]
    from_file: Option<PathBuf>,
    /// Every partition in which the group has an offset
    #[arg(long, group = "manner", conflicts_with = "topic")]
    all_topics: bool,
    /// Only show the new offsets (the default)
    #[arg(long, group = "manner", conflicts_with = "execute")]
    dry_run: bool,
    /// Commit the new offsets
    #[arg(long, group = "manner")]
    execute: bool,
    /// Print the new offsets as CSV
    #[arg(long, group = "manner", conflicts_with = "json")]
    export: bool,
}

const OTHER_ACTIONS: [&str; 5] = ["list", "describe", "delete", "delete_offsets", "validate_regex"];

pub fn run(args: &super::Args, cluster: &mut Cluster, ids: &[String], out: &mut Output) -> Result<()> {
    let reset = &args.reset;
    ensure!(
        reset.all_topics || !args.topic.is_empty() || reset.from_file.is_some(),
        "say which partitions to reset: --topic TOPIC, --topic TOPIC:0,1 or --all-topics"
    );
    let only_group = ids.first().filter(|_| ids.len() == 1 && !args.all_groups).map(String::as_str);
    let file = reset.from_file.as_deref().map(|path| plan_file::read(path, only_group)).transpose()?;
    let named = named_partitions(cluster, &args.topic)?;

    let (mut plans, mut failures) = (Plans::new(), Vec::new());
    for id in ids {
        let requested = file.as_ref().map(|file| file.get(id));
        let outcome = match requested {
            Some(None) if args.all_groups => continue,
            Some(None) => Err(anyhow::anyhow!("No reset plan for group {id} found in the file")),
            _ => reset_group(reset, cluster, id, &named, requested.flatten()),
        };
        match outcome {
            Ok(offsets) => drop(plans.insert(id.clone(), offsets)),
            Err(error) => failures.push(format!("{error:#}")),
        }
    }

    let rows = plans.iter().flat_map(|(id, offsets)| {
        offsets.iter().map(move |((topic, index), offset)| json!({ "group": id, "topic": topic, "partition": index, "new_offset": offset }))
    });
    let rows: Vec<_> = rows.collect();
    if args.json {
        out.json(rows)?;
    } else if reset.export {
        out.write_all(&plan_file::write(&plans, only_group.is_none())?)?;
    } else if !plans.is_empty() {
        writeln!(out)?;
        out.table(COLUMNS, &rows)?;
    }
    out.flush()?;
    if !reset.execute && !reset.dry_run && !plans.is_empty() {
        note!(
            "warning: nothing was changed. Add --execute to commit these offsets, or --dry-run to only show them"
        );
    }
    fail_if_any(&failures)
}

fn reset_group(
    args: &Args,
    cluster: &mut Cluster,
    id: &str,
    named: &Partitions,
    requested: Option<&Offsets>,
) -> Result<Offsets> {
    let mut coordinator = Coordinator::of(id);
    let group = inspect::describe(cluster, &mut coordinator)?;
    if let Some(state) = group.map(|group| group.state).filter(|state| state != "Empty") {
        bail!(
            "Assignments can only be reset if the group '{id}' is inactive, but the current state is {state}. Stop its members first"
        );
    }
    let committed = inspect::committed(cluster, &mut coordinator)?;
    let committed: Offsets =
        committed.into_iter().map(|(partition, committed)| (partition, committed.offset)).collect();
    let partitions: Partitions = match requested {
        Some(offsets) => offsets.keys().cloned().collect(),
        None if args.all_topics => committed.keys().cloned().collect(),
        None => named.clone(),
    };
    if let Some((topic, index)) = partitions.difference(named).next().filter(|_| !named.is_empty()) {
        bail!(
            "the file also resets {topic}-{index}, which --topic does not name. Leave out --topic to apply all of it"
        );
    }
    if partitions.is_empty() {
        note!("warning: group {id:?} has no committed offsets. Name its topics with --topic");
    }
    let offsets = plan(args, cluster, &partitions, &committed, requested)?;
    if args.execute {
        cluster.retry(|cluster| coordinator.commit(cluster, &Generation::OUTSIDER, &offsets))?;
    }
    Ok(offsets)
}

fn plan(
    args: &Args,
    cluster: &mut Cluster,
    partitions: &Partitions,
    committed: &Offsets,
    requested: Option<&Offsets>,
) -> Result<Offsets> {
    let starts = inspect::offsets_at(cluster, partitions, EARLIEST)?;
    let ends = inspect::offsets_at(cluster, partitions, LATEST)?;
    let time = args.to_datetime.or(args.by_duration);
    let at_time = time.map(|time| inspect::offsets_at(cluster, partitions, time.max(0))).transpose()?;
    let mut offsets = Offsets::new();
    for partition @ (topic, index) in partitions {
        let (&start, &end) = starts
            .get(partition)
            .zip(ends.get(partition))
            .with_context(|| format!("the partition {topic}-{index} does not exist, or has no leader"))?;
        let within_log = |offset: i64| {
            let nearest = offset.min(end).max(start);
            if nearest != offset {
                note!("warning: {topic}-{index} has no offset {offset}. Using the nearest, {nearest}");
            }
            nearest
        };
        let current = committed.get(partition).copied();
        let offset = if let Some(offset) = args.to_offset.or(requested.map(|offsets| offsets[partition])) {
            within_log(offset)
        } else if let Some(shift) = args.shift_by {
            let current = current
                .with_context(|| format!("cannot shift {topic}-{index}: it has no committed offset"))?;
            within_log(current.saturating_add(shift))
        } else if let Some(at_time) = &at_time {
            at_time.get(partition).copied().unwrap_or(end)
        } else if args.to_earliest {
            start
        } else {
            current.filter(|_| args.to_current).unwrap_or(end)
        };
        offsets.insert(partition.clone(), offset);
    }
    Ok(offsets)
}

/// Milliseconds since 1970.
fn parse_datetime(text: &str) -> Result<i64> {
    let in_utc = |_| text.parse::<civil::DateTime>().and_then(|time| TimeZone::UTC.to_timestamp(time));
    let time = text.parse::<Timestamp>().or_else(in_utc).ok();
    time.map(Timestamp::as_millisecond)
        .context("write a time like 2026-01-31T09:30:00.000, in UTC or with an offset like +01:00")
}

/// Milliseconds since 1970.
fn parse_time_ago(text: &str) -> Result<i64> {
    let duration =
        text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours())).ok();
    let duration = duration.context("write days, hours, minutes and seconds like P1DT2H30M or PT90S")?;
    Ok(now_ms().saturating_sub(duration.as_millis() as i64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_without_an_offset_is_in_utc() {
        for text in
            ["1970-01-02T00:00:00.000", "1970-01-02T00:00:00Z", "1970-01-02T01:00:00.000+01:00", "1970-01-02"]
        {
            assert_eq!(parse_datetime(text).unwrap(), 86_400_000, "{text}");
        }
        assert!(parse_datetime("02/01/1970").is_err());
    }

    #[test]
    fn a_duration_counts_back_from_now() {
        let before = now_ms();
        let time = parse_time_ago("P1DT1H0M1.5S").unwrap() + 90_001_500;
        assert!((before..=now_ms()).contains(&time));
        assert!(parse_time_ago("P1M").is_err(), "a month has no fixed length");
    }
}
