//! Where the consumer test gets its partitions from: a group, or its own choice.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use millrace_client::group::{GroupConfig, GroupConsumer, Subscription};
use millrace_client::{Cluster, Fetched, Fetcher, FetcherConfig, Settings, Start, Topic};

use crate::options::ConsumeOptions;
use crate::output::note;
use crate::target::DEFAULT_ADDRESS;

/// How finely the end of a rebalance is timed.
const REBALANCE_STEP: Duration = Duration::from_millis(1);

enum Source {
    Group(Box<GroupConsumer>),
    Assigned(Box<Fetcher>),
}

pub struct Reader {
    source: Source,
    pub rebalance_time: Duration,
}

impl Reader {
    /// Reports mistakes before any broker is started or touched.
    pub fn check(options: &ConsumeOptions, settings: &Settings) -> anyhow::Result<()> {
        subscription(options)?;
        let mut trial = settings.clone();
        trial.set_default("bootstrap.servers", DEFAULT_ADDRESS);
        if !options.assign {
            GroupConfig::take_from(&mut trial)?;
        }
        FetcherConfig::from_settings(trial)?.1.iter().for_each(|warning| note!("warning: {warning}"));
        Ok(())
    }

    pub fn open(
        options: &ConsumeOptions,
        mut settings: Settings,
        cluster: &mut Cluster,
    ) -> anyhow::Result<Self> {
        let subscription = subscription(options)?;
        // A group would wait for a topic to appear, and a misspelt name would pass for a timeout.
        let topics = existing_topics(&subscription, cluster)?;
        let source = if options.assign {
            let mut fetcher = Fetcher::new(FetcherConfig::from_settings(settings)?.0)?;
            for topic in topics {
                for partition in &topic.partitions {
                    fetcher.assign(&topic.name, partition.index, Start::Reset);
                }
            }
            Source::Assigned(Box::new(fetcher))
        } else {
            let group = GroupConfig::take_from(&mut settings)?;
            let (fetching, _) = FetcherConfig::from_settings(settings)?;
            Source::Group(Box::new(GroupConsumer::new(group, fetching, subscription)?))
        };
        Ok(Self { source, rebalance_time: Duration::ZERO })
    }

    pub fn poll(
        &mut self,
        timeout: Duration,
        on_record: impl FnMut(&Fetched) -> ControlFlow<()>,
    ) -> anyhow::Result<usize> {
        Ok(match &mut self.source {
            Source::Assigned(fetcher) => fetcher.poll(timeout, on_record)?,
            Source::Group(consumer) if consumer.is_reading() => consumer.poll(timeout, on_record)?,
            Source::Group(consumer) => {
                consumer.take_notices().iter().for_each(|notice| note!("warning: {notice}"));
                let started = Instant::now();
                let count = consumer.poll(REBALANCE_STEP, on_record)?;
                self.rebalance_time += started.elapsed();
                count
            }
        })
    }

    pub fn fetcher(&self) -> &Fetcher {
        match &self.source {
            Source::Group(consumer) => consumer.fetcher(),
            Source::Assigned(fetcher) => fetcher,
        }
    }

    /// A member commits what it has read, and leaves its group.
    pub fn close(self) -> anyhow::Result<()> {
        match self.source {
            Source::Group(consumer) => consumer.close().context("cannot commit the group's offsets"),
            Source::Assigned(_) => Ok(()),
        }
    }
}

fn subscription(options: &ConsumeOptions) -> anyhow::Result<Subscription> {
    match &options.include {
        Some(pattern) => Subscription::pattern(pattern).context("--include"),
        None => Ok(Subscription::Topics(vec![options.common.topic.clone()])),
    }
}

fn existing_topics(subscription: &Subscription, cluster: &mut Cluster) -> anyhow::Result<Vec<Arc<Topic>>> {
    let pattern = match subscription {
        Subscription::Topics(names) => return names.iter().map(|name| Ok(cluster.topic(name)?)).collect(),
        Subscription::Pattern(pattern) => pattern,
    };
    let mut topics = cluster.topics()?;
    topics.retain(|topic| !topic.is_internal && pattern.is_match(&topic.name));
    if topics.is_empty() {
        bail!("no topic matches --include");
    }
    Ok(topics)
}
