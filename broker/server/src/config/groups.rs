//! The settings of consumer groups and their offsets. Each field has its setting's name.

use super::{ConfigError, Input};

const ASSIGNORS: [(&str, &str); 2] = [
    ("uniform", "org.apache.kafka.coordinator.group.assignor.UniformAssignor"),
    ("range", "org.apache.kafka.coordinator.group.assignor.RangeAssignor"),
];

/// Which way a group with members may change protocol. Up is from `classic` to `consumer`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MigrationPolicy {
    Bidirectional,
    Upgrade,
    Downgrade,
    Disabled,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupSettings {
    /// `classic`, and perhaps `consumer`.
    pub group_coordinator_rebalance_protocols: Vec<String>,
    pub group_initial_rebalance_delay_ms: i32,
    pub group_min_session_timeout_ms: i32,
    pub group_max_session_timeout_ms: i32,
    pub group_max_size: i32,
    pub group_consumer_session_timeout_ms: i32,
    pub group_consumer_heartbeat_interval_ms: i32,
    pub group_consumer_max_size: i32,
    pub group_consumer_assignment_interval_ms: i32,
    /// `uniform`, `range` or both. The first is the default.
    pub group_consumer_assignors: Vec<String>,
    pub group_consumer_migration_policy: MigrationPolicy,
    pub offset_metadata_max_bytes: i32,
    pub offsets_commit_timeout_ms: i32,
    pub offsets_load_buffer_size: i32,
    pub offsets_retention_minutes: i32,
    pub offsets_retention_check_interval_ms: i64,
    pub offsets_topic_num_partitions: i32,
    /// `None` unless it is configured.
    pub offsets_topic_replication_factor: Option<i16>,
    pub offsets_topic_segment_bytes: i32,
}

impl GroupSettings {
    pub(super) fn read(input: &Input) -> Result<Self, ConfigError> {
        input.require_order("group.min.session.timeout.ms", "group.max.session.timeout.ms")?;
        for name in ["session.timeout.ms", "heartbeat.interval.ms"] {
            let [min, value, max] = ["min.", "", "max."].map(|bound| format!("group.consumer.{bound}{name}"));
            input.require_order(&min, &value)?;
            input.require_order(&value, &max)?;
        }
        let settings = Self {
            group_coordinator_rebalance_protocols: protocols(input)?,
            group_initial_rebalance_delay_ms: input.number("group.initial.rebalance.delay.ms"),
            group_min_session_timeout_ms: input.number("group.min.session.timeout.ms"),
            group_max_session_timeout_ms: input.number("group.max.session.timeout.ms"),
            group_max_size: input.number("group.max.size"),
            group_consumer_session_timeout_ms: input.number("group.consumer.session.timeout.ms"),
            group_consumer_heartbeat_interval_ms: input.number("group.consumer.heartbeat.interval.ms"),
            group_consumer_max_size: input.number("group.consumer.max.size"),
            group_consumer_assignment_interval_ms: input.number("group.consumer.assignment.interval.ms"),
            group_consumer_assignors: assignors(input)?,
            group_consumer_migration_policy: migration_policy(input),
            offset_metadata_max_bytes: input.number("offset.metadata.max.bytes"),
            offsets_commit_timeout_ms: input.number("offsets.commit.timeout.ms"),
            offsets_load_buffer_size: input.number("offsets.load.buffer.size"),
            offsets_retention_minutes: input.number("offsets.retention.minutes"),
            offsets_retention_check_interval_ms: input.number("offsets.retention.check.interval.ms"),
            offsets_topic_num_partitions: input.number("offsets.topic.num.partitions"),
            offsets_topic_replication_factor: input
                .is_set("offsets.topic.replication.factor")
                .then(|| input.number("offsets.topic.replication.factor")),
            offsets_topic_segment_bytes: input.number("offsets.topic.segment.bytes"),
        };
        if settings.group_consumer_heartbeat_interval_ms >= settings.group_consumer_session_timeout_ms {
            let complaint =
                "sessions would end between heartbeats; keep it below group.consumer.session.timeout.ms";
            return Err(input.refuse("group.consumer.heartbeat.interval.ms", complaint));
        }
        Ok(settings)
    }
}

fn protocols(input: &Input) -> Result<Vec<String>, ConfigError> {
    const KEY: &str = "group.coordinator.rebalance.protocols";
    let names = input.list(KEY);
    if !names.contains(&"classic") {
        return Err(input.refuse(KEY, "the classic protocol cannot be turned off; add classic"));
    }
    Ok(names.into_iter().map(String::from).collect())
}

fn assignors(input: &Input) -> Result<Vec<String>, ConfigError> {
    const KEY: &str = "group.consumer.assignors";
    let built_in = |item| ASSIGNORS.iter().find(|&&(name, class)| item == name || item == class);
    let names: Option<Vec<_>> =
        input.list(KEY).into_iter().map(|item| Some(built_in(item)?.0.into())).collect();
    names
        .filter(|names| !names.is_empty())
        .ok_or_else(|| input.refuse(KEY, "Millrace cannot load Java plug-ins; name uniform, range or both"))
}

fn migration_policy(input: &Input) -> MigrationPolicy {
    match input.text("group.consumer.migration.policy").map(str::to_lowercase).as_deref() {
        Some("upgrade") => MigrationPolicy::Upgrade,
        Some("downgrade") => MigrationPolicy::Downgrade,
        Some("disabled") => MigrationPolicy::Disabled,
        _ => MigrationPolicy::Bidirectional,
    }
}

impl Default for GroupSettings {
    fn default() -> Self {
        Self::read(&Input::default()).expect("the defaults are valid")
    }
}
