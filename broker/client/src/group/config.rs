//! A group member's settings, under Java's names.

use std::time::Duration;

use regex::Regex;

use super::assignor::Assignor;
use crate::{ClientError, Settings};

#[derive(Clone, Debug)]
pub enum Subscription {
    Topics(Vec<String>),
    /// Every topic whose whole name matches, now or later. Made by [`Subscription::pattern`].
    Pattern(Regex),
}

impl Subscription {
    pub fn pattern(pattern: &str) -> Result<Self, ClientError> {
        let whole_name = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
        whole_name
            .map(Self::Pattern)
            .map_err(|cause| ClientError::Config(format!("{pattern:?} is not a regular expression: {cause}")))
    }
}

#[derive(Clone, Debug)]
pub struct GroupConfig {
    pub(super) group_id: String,
    pub(super) instance_id: Option<String>,
    pub(super) assignors: Vec<Assignor>,
    pub(super) session_timeout: Duration,
    pub(super) heartbeat_interval: Duration,
    pub(super) max_poll_interval: Duration,
    pub(super) max_poll_records: usize,
    /// `None` when `enable.auto.commit` is off.
    pub(super) commit_interval: Option<Duration>,
    pub(super) metadata_max_age: Duration,
    pub(super) exclude_internal_topics: bool,
}

impl GroupConfig {
    /// Takes the group's keys out of `settings`, and leaves the rest for the fetcher.
    ///
    /// Heartbeats and metadata checks are more frequent than Java's, so that someone who watches a terminal
    /// sees a new member or topic take effect.
    pub fn take_from(settings: &mut Settings) -> Result<Self, ClientError> {
        let refuse = |message: String| Err(ClientError::Config(message));
        let Some(group_id) = settings.take("group.id").filter(|id| !id.is_empty()) else {
            return refuse("a group needs a name: group.id is missing or empty".to_owned());
        };
        if let Some(protocol) =
            settings.take("group.protocol").filter(|name| !name.eq_ignore_ascii_case("classic"))
        {
            return refuse(format!(
                "group.protocol={protocol} is not supported. Remove it: a classic member can join a group of \
                 either protocol"
            ));
        }
        let session_timeout = settings.take_millis("session.timeout.ms", 45_000)?;
        let default_heartbeat_ms = (session_timeout.as_millis() as u64 / 3).min(1_000);
        let heartbeat_interval = settings.take_millis("heartbeat.interval.ms", default_heartbeat_ms)?;
        if heartbeat_interval >= session_timeout {
            return refuse("heartbeat.interval.ms must be lower than session.timeout.ms".to_owned());
        }
        let commit_interval = settings.take_millis("auto.commit.interval.ms", 5_000)?;
        let commits = settings.take_parsed("enable.auto.commit")?.unwrap_or(true);
        Ok(Self {
            group_id,
            instance_id: settings.take("group.instance.id"),
            assignors: take_assignors(settings)?,
            session_timeout,
            heartbeat_interval,
            max_poll_interval: settings.take_millis("max.poll.interval.ms", 300_000)?,
            max_poll_records: settings.take_size("max.poll.records", 1, 500)?,
            commit_interval: commits.then_some(commit_interval),
            metadata_max_age: settings.clone().take_millis("metadata.max.age.ms", 3_000)?,
            exclude_internal_topics: settings.take_parsed("exclude.internal.topics")?.unwrap_or(true),
        })
    }
}

fn take_assignors(settings: &mut Settings) -> Result<Vec<Assignor>, ClientError> {
    let Some(names) = settings.take("partition.assignment.strategy") else {
        return Ok(Assignor::ALL.to_vec());
    };
    let parse = |name: &str| {
        Assignor::parse(name.trim()).ok_or_else(|| {
            ClientError::Config(format!(
                "partition.assignment.strategy: {name:?} is not supported. Choose among range, roundrobin and \
                 cooperative-sticky"
            ))
        })
    };
    names.split(',').map(parse).collect()
}
