//! `millrace consume`.

mod format;

use std::io::Write;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::ArgGroup;
use millrace_client::group::{GroupConfig, GroupConsumer, Subscription};
use millrace_client::{ClientError, EARLIEST, Fetched, Fetcher, FetcherConfig, LATEST, Settings, Start};

use self::format::Formatter;
use crate::connect::{self, Connect};
use crate::output::{Output, note, warn_all};
use crate::signals;

/// The longest that a signal or a closed pipe goes unnoticed.
const IDLE_WAIT: Duration = Duration::from_millis(50);
/// Shorter failures are normal changes of leader.
const QUIET_OUTAGE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(arg_required_else_help = true)]
#[command(group(ArgGroup::new("source").required(true).args(["topic", "include"])))]
#[command(mut_arg("command_config", |arg| arg.visible_alias("consumer.config")))]
#[command(mut_arg("command_property", |arg| arg.visible_alias("consumer-property")))]
pub struct Args {
    /// The topic to read
    #[arg(long)]
    topic: Option<String>,
    /// Read every topic whose name matches, including those made later
    #[arg(long, visible_alias = "whitelist", value_name = "REGEX")]
    include: Option<String>,
    /// The group to join and commit to [default: a new one, which commits nothing]
    #[arg(long)]
    group: Option<String>,
    /// Read this partition alone, outside any group
    #[arg(long, value_name = "N", conflicts_with_all = ["include", "group"])]
    partition: Option<i32>,
    /// Where to start in that partition: an offset, earliest or latest [default: latest]
    #[arg(long, allow_negative_numbers = true, value_parser = parse_offset, conflicts_with = "from_beginning")]
    offset: Option<i64>,
    /// Start with the oldest record where the group has no committed offset
    #[arg(long)]
    from_beginning: bool,
    /// Stop after this many records
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    max_messages: Option<i64>,
    /// Stop when no record has come for this long
    #[arg(long, value_name = "MS", allow_negative_numbers = true)]
    timeout_ms: Option<i64>,
    /// read_committed hides open and aborted transactions [default: read_uncommitted]
    #[arg(long, value_name = "LEVEL")]
    isolation_level: Option<String>,
    /// Skip a record that cannot be deserialized, instead of stopping
    #[arg(long)]
    skip_message_on_error: bool,
    #[command(flatten)]
    format: format::Args,
    #[command(flatten)]
    connect: Connect,
}

enum Source {
    Partition(Box<Fetcher>),
    Group(Box<GroupConsumer>),
}

impl Source {
    fn fetcher(&self) -> &Fetcher {
        match self {
            Self::Partition(fetcher) => fetcher,
            Self::Group(consumer) => consumer.fetcher(),
        }
    }
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    ensure!(
        args.offset.is_none() || args.partition.is_some(),
        "The partition is required when offset is specified. Add --partition N"
    );
    let formatter = Formatter::new(&args.format)?;
    let mut source = open(args)?;
    let handle = match &source {
        Source::Group(consumer) => Some(consumer.handle()),
        Source::Partition(_) => None,
    };
    signals::watch("the output was written and committed", move || {
        handle.iter().for_each(|handle| handle.leave())
    })?;
    // After a failure nothing more is committed, since the last records may not have been written.
    let count = print_records(args, &mut source, &formatter, out)?;
    if let Source::Group(consumer) = source {
        consumer.close().context("the group will read the last records again")?;
    }
    note!("Processed a total of {count} messages");
    Ok(())
}

fn print_records(args: &Args, source: &mut Source, formatter: &Formatter, out: &mut Output) -> Result<u64> {
    let limit = args.max_messages.and_then(|limit| u64::try_from(limit).ok()).unwrap_or(u64::MAX);
    let patience =
        args.timeout_ms.and_then(|ms| u64::try_from(ms).ok()).map_or(Duration::MAX, Duration::from_millis);
    let (mut count, mut active_at, mut line) = (0, Instant::now(), Vec::new());
    let mut in_trouble = false;
    while count < limit && !signals::stop_requested() {
        let mut outcome = Ok(());
        let print = |fetched: &Fetched| {
            line.clear();
            count += 1;
            let place =
                || format!("offset {} of {}-{}", fetched.record.offset, fetched.topic, fetched.partition);
            match formatter.write(fetched, &mut line) {
                Ok(()) => outcome = out.write_all(&line).map_err(anyhow::Error::from),
                Err(error) if args.skip_message_on_error => note!("warning: skipping {}: {error:#}", place()),
                Err(error) => {
                    outcome =
                        Err(error
                            .context(format!("cannot print {} (--skip-message-on-error skips it)", place())));
                }
            }
            let goes_on = outcome.is_ok() && count < limit && !signals::stop_requested();
            if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        let wait = patience.saturating_sub(active_at.elapsed()).min(IDLE_WAIT);
        let received = match source {
            Source::Partition(fetcher) => fetcher.poll(wait, print)?,
            Source::Group(consumer) => {
                warn_all(consumer.take_notices());
                consumer.poll(wait, print)?
            }
        };
        outcome?;
        if received > 0 {
            out.flush()?;
            active_at = Instant::now();
        } else if active_at.elapsed() >= patience {
            break;
        } else {
            out.check_reader()?;
            let trouble = source.fetcher().trouble().filter(|_| active_at.elapsed() > QUIET_OUTAGE);
            if let Some(error) = trouble.filter(|_| !in_trouble) {
                note!("warning: still trying to read: {error}");
            }
            in_trouble = trouble.is_some();
        }
    }
    Ok(count)
}

fn open(args: &Args) -> Result<Source> {
    let mut settings = args.connect.settings("console-consumer")?;
    args.isolation_level.iter().for_each(|level| settings.set("isolation.level", level));
    if args.from_beginning {
        if let Some(reset) = settings.get("auto.offset.reset").filter(|reset| *reset != "earliest") {
            bail!("--from-beginning contradicts auto.offset.reset={reset}: remove one of them");
        }
        settings.set("auto.offset.reset", "earliest");
    }
    match (&args.topic, args.partition) {
        (Some(topic), Some(index)) => open_partition(args, settings, topic, index),
        _ => join_group(args, settings),
    }
}

fn open_partition(args: &Args, settings: Settings, topic: &str, index: i32) -> Result<Source> {
    ensure!(settings.get("group.id").is_none(), "--partition reads outside any group: remove group.id");
    let may_reset = settings.get("auto.offset.reset").is_some();
    let (config, warnings) = FetcherConfig::from_settings(settings)?;
    warn_all(warnings);
    let mut cluster = connect::cluster(&config.network)?;
    let first = cluster.list_offsets(topic, &[(index, EARLIEST)], false)?[0].offset;
    let end = cluster.list_offsets(topic, &[(index, LATEST)], false)?[0].offset;
    let start = match args.offset.unwrap_or(if args.from_beginning { EARLIEST } else { LATEST }) {
        EARLIEST => Start::Earliest,
        LATEST => Start::Latest,
        offset if may_reset || (first..=end).contains(&offset) => Start::Offset(offset),
        offset => {
            bail!("{topic}-{index} has no offset {offset}: choose one from {first} to {end}, or earliest")
        }
    };
    let mut fetcher = Fetcher::new(config)?;
    fetcher.assign(topic, index, start);
    Ok(Source::Partition(Box::new(fetcher)))
}

fn join_group(args: &Args, mut settings: Settings) -> Result<Source> {
    match (args.group.as_deref(), settings.get("group.id")) {
        (Some(flag), Some(setting)) if flag != setting => {
            bail!("--group {flag:?} contradicts group.id={setting:?}: remove one of them")
        }
        (Some(group), _) => settings.set("group.id", group),
        (None, Some(_)) => {}
        (None, None) => {
            settings.set("group.id", format!("console-consumer-{}", fastrand::u32(..)));
            settings.set_default("enable.auto.commit", "false");
        }
    }
    let group = GroupConfig::take_from(&mut settings)?;
    let (config, warnings) = FetcherConfig::from_settings(settings)?;
    warn_all(warnings);
    let subscription = match &args.topic {
        Some(topic) => {
            match connect::cluster(&config.network)?.topic(topic) {
                Err(ClientError::UnknownTopic(_)) => {
                    note!("warning: topic {topic:?} does not exist yet. Waiting for its records")
                }
                Err(error) if !error.is_retriable() => return Err(error.into()),
                _ => {}
            }
            Subscription::Topics(vec![topic.clone()])
        }
        None => Subscription::pattern(args.include.as_deref().unwrap_or_default())?,
    };
    Ok(Source::Group(Box::new(GroupConsumer::new(group, config, subscription)?)))
}

fn parse_offset(offset: &str) -> Result<i64> {
    match offset.to_ascii_lowercase().as_str() {
        "earliest" => Ok(EARLIEST),
        "latest" => Ok(LATEST),
        number => number
            .parse()
            .ok()
            .filter(|offset| *offset >= 0)
            .context("write earliest, latest, or a number from 0"),
    }
}
