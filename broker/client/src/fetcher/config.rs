//! The fetcher's settings, with the names and defaults of Kafka 4's Java consumer.

use std::time::Duration;

use crate::{ClientError, EARLIEST, LATEST, NetworkConfig, Settings};

/// A group consumer takes its own keys first. Without a group they mean nothing.
const WITHOUT_EFFECT: &[&str] = &[
    "auto.commit.interval.ms",
    "default.api.timeout.ms",
    "enable.auto.commit",
    "exclude.internal.topics",
    "group.id",
    "group.instance.id",
    "group.protocol",
    "group.remote.assignor",
    "heartbeat.interval.ms",
    "key.deserializer",
    "max.poll.interval.ms",
    "max.poll.records",
    "partition.assignment.strategy",
    "session.timeout.ms",
    "value.deserializer",
];

#[derive(Clone, Debug)]
pub struct FetcherConfig {
    pub network: NetworkConfig,
    /// [`EARLIEST`] or [`LATEST`]. With `None`, a missing or lost position is an error.
    pub auto_offset_reset: Option<i64>,
    pub read_committed: bool,
    pub allow_auto_create_topics: bool,
    pub check_crcs: bool,
    pub min_bytes: i32,
    pub max_bytes: i32,
    pub max_partition_bytes: i32,
    pub max_wait: Duration,
}

impl FetcherConfig {
    /// Also returns a warning for each unknown property.
    pub fn from_settings(mut settings: Settings) -> Result<(Self, Vec<String>), ClientError> {
        let resets = [("earliest", Some(EARLIEST)), ("latest", Some(LATEST)), ("none", None)];
        let isolations = [("read_uncommitted", false), ("read_committed", true)];
        let config = Self {
            network: NetworkConfig::take_from(&mut settings)?,
            auto_offset_reset: settings.take_choice("auto.offset.reset", &resets)?.unwrap_or(Some(LATEST)),
            read_committed: settings.take_choice("isolation.level", &isolations)?.unwrap_or(false),
            allow_auto_create_topics: settings.take_parsed("allow.auto.create.topics")?.unwrap_or(true),
            check_crcs: settings.take_parsed("check.crcs")?.unwrap_or(true),
            min_bytes: settings.take_size("fetch.min.bytes", 0, 1)? as i32,
            max_bytes: settings.take_size("fetch.max.bytes", 0, 50 << 20)? as i32,
            max_partition_bytes: settings.take_size("max.partition.fetch.bytes", 0, 1 << 20)? as i32,
            max_wait: settings.take_millis("fetch.max.wait.ms", 500)?,
        };
        Ok((config, settings.into_warnings(WITHOUT_EFFECT)))
    }
}
