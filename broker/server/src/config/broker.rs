//! The settings that are fixed while the broker runs.

use std::path::PathBuf;

use millrace_state::metadata::{Image, NodeId};
use millrace_state::settings::{Configs, Layers, Value, check_connection_limits};

use super::listeners::Listeners;
use super::{
    ConfigError, GroupSettings, Input, Listener, QuorumSettings, ReplicationSettings, Roles, quorum,
};

/// The size of the kernel's affinity mask.
const MAX_CPUS: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct BrokerConfig {
    /// `None`: the id stored in the data folder, or else 1.
    pub node_id: Option<NodeId>,
    pub rack: Option<String>,
    /// Never empty.
    pub log_dirs: Vec<PathBuf>,
    pub metadata_log_dir: PathBuf,
    /// `None`: by the size of each volume.
    pub reserved_bytes: Option<u64>,
    /// Those for clients. Empty only on a controller that is no broker.
    pub listeners: Vec<Listener>,
    pub num_shards: Option<usize>,
    pub shard_cpus: Option<Vec<usize>>,
    pub num_partitions: i32,
    pub default_replication_factor: i16,
    pub auto_create_topics: bool,
    pub delete_topic_enable: bool,
    pub socket_request_max_bytes: usize,
    /// `None` leaves the size to the kernel's tuning.
    pub socket_send_buffer_bytes: Option<usize>,
    pub socket_receive_buffer_bytes: Option<usize>,
    pub socket_listen_backlog: i32,
    /// For the whole broker.
    pub queued_max_request_bytes: Option<usize>,
    pub connections_max_idle_ms: u64,
    pub fetch_max_bytes: usize,
    pub request_read_timeout_ms: u64,
    pub retention_check_interval_ms: u64,
    pub cleaner_enable: bool,
    pub cleaner_backoff_ms: u64,
    pub cleaner_dedupe_buffer_bytes: usize,
    pub max_fetch_sessions: usize,
    /// The most partitions in one DescribeTopicPartitions response.
    pub max_request_partitions: usize,
    pub authorization: super::AuthorizationSettings,
    pub groups: GroupSettings,
    pub transactions: super::TransactionSettings,
    pub http: super::HttpSettings,
    pub logging: super::LoggingSettings,
    pub access: super::AccessSettings,
    pub quorum: QuorumSettings,
    pub replication: ReplicationSettings,
    pub channels: super::Channels,
    pub sasl: super::SaslSettings,
    /// The known settings of the file and the overrides, as written.
    pub written: Configs,
}

impl BrokerConfig {
    /// These settings, under those that were changed at run time.
    pub fn layers<'a>(&'a self, image: &'a Image, node_id: NodeId) -> Layers<'a> {
        Layers::new(&self.written, image, node_id)
    }

    /// `listener.name.NAME.KEY`, or else `KEY`, or else its default.
    pub fn for_listener(&self, name: &str, key: &str) -> Option<String> {
        super::value_for_listener(&self.written, name, key)
    }

    /// Whether clients have a listener apart from the inter-broker one, which their limits then pass over.
    pub fn has_protected_listener(&self) -> bool {
        self.listeners.len() > 1
    }

    /// A limit on connections as it was at the start.
    pub fn written_limit(&self, key: &str) -> Option<u32> {
        super::connection_limit(self.written.get(key)?.parse().ok())
    }

    pub fn wanted_connections(&self) -> Option<usize> {
        self.written_limit("max.connections").map(|count| count as usize)
    }

    pub fn verifies_transactions(&self, image: &Image, node_id: NodeId) -> bool {
        let value = self.layers(image, node_id).broker_value("transaction.partition.verification.enable");
        value != Some(Value::Boolean(false))
    }

    pub(super) fn read(input: &Input) -> Result<Self, ConfigError> {
        let node_id = quorum::node_id(input)?;
        let roles = Roles::read(input)?;
        let listeners = Listeners::read(input, roles)?;
        check_log_defaults(input)?;
        check_connection_limits(&input.known).map_err(|why| input.refuse("max.connections.per.ip", why))?;
        let log_dirs = log_dirs(input)?;
        let replication = ReplicationSettings::read(input, &listeners.clients)?;
        let positive = |key| input.optional(key).filter(|&size: &usize| size > 0);
        Ok(Self {
            node_id,
            rack: input.text("broker.rack").map(String::from),
            metadata_log_dir: input
                .text("metadata.log.dir")
                .map_or_else(|| log_dirs[0].clone(), PathBuf::from),
            log_dirs,
            reserved_bytes: input.optional("log.dir.reserved.bytes"),
            quorum: QuorumSettings::read(input, node_id, roles, &listeners)?,
            channels: super::Channels::read(input, roles, &listeners, &replication.inter_broker_listener)?,
            sasl: super::SaslSettings::read(input, listeners.clients.iter().chain(&listeners.controllers))?,
            replication,
            listeners: listeners.clients,
            num_shards: input.optional("num.shards"),
            shard_cpus: shard_cpus(input)?,
            num_partitions: input.number("num.partitions"),
            default_replication_factor: input.number("default.replication.factor"),
            auto_create_topics: input.flag("auto.create.topics.enable"),
            delete_topic_enable: input.flag("delete.topic.enable"),
            socket_request_max_bytes: input.number("socket.request.max.bytes"),
            socket_send_buffer_bytes: positive("socket.send.buffer.bytes"),
            socket_receive_buffer_bytes: positive("socket.receive.buffer.bytes"),
            socket_listen_backlog: input.number("socket.listen.backlog.size"),
            queued_max_request_bytes: queued_max_request_bytes(input)?,
            connections_max_idle_ms: duration_ms(input, "connections.max.idle.ms"),
            fetch_max_bytes: input.number("fetch.max.bytes"),
            request_read_timeout_ms: duration_ms(input, "socket.request.read.timeout.ms"),
            retention_check_interval_ms: duration_ms(input, "log.retention.check.interval.ms"),
            cleaner_enable: input.flag("log.cleaner.enable"),
            cleaner_backoff_ms: duration_ms(input, "log.cleaner.backoff.ms"),
            cleaner_dedupe_buffer_bytes: input.number("log.cleaner.dedupe.buffer.size"),
            max_fetch_sessions: input.number("max.incremental.fetch.session.cache.slots"),
            max_request_partitions: input.number("max.request.partition.size.limit"),
            http: super::HttpSettings::read(input)?,
            logging: super::LoggingSettings::read(input),
            authorization: super::AuthorizationSettings::read(input)?,
            groups: GroupSettings::read(input)?,
            transactions: super::TransactionSettings::read(input),
            access: super::AccessSettings::read(input)?,
            written: input.known.clone(),
        })
    }
}

impl Default for BrokerConfig {
    fn default() -> Self {
        Self::read(&Input::default()).expect("the defaults are valid")
    }
}

/// "Never", which is -1 or a huge number, becomes a century, which is safe to add to any clock.
pub(super) fn duration_ms(input: &Input, key: &str) -> u64 {
    const CENTURY_MS: u64 = 100 * 365 * 24 * 3_600_000;
    input.optional(key).unwrap_or(CENTURY_MS).min(CENTURY_MS)
}

fn log_dirs(input: &Input) -> Result<Vec<PathBuf>, ConfigError> {
    let key = if input.is_set("log.dirs") { "log.dirs" } else { "log.dir" };
    let mut dirs = Vec::new();
    for dir in input.list(key).into_iter().map(PathBuf::from) {
        if dirs.contains(&dir) {
            return Err(input.refuse(key, format!("{dir:?} appears twice; name each folder once")));
        }
        if dir.starts_with("~") {
            return Err(input.refuse(key, "only a shell expands ~; write the full path"));
        }
        dirs.push(dir);
    }
    if dirs.is_empty() { Err(input.refuse(key, "this names no folder; name at least one")) } else { Ok(dirs) }
}

fn shard_cpus(input: &Input) -> Result<Option<Vec<usize>>, ConfigError> {
    const KEY: &str = "shard.cpus";
    let mut cpus = Vec::new();
    for item in input.list(KEY) {
        let cpu = |text: &str| text.trim().parse().ok().filter(|&cpu: &usize| cpu < MAX_CPUS);
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let Some((first, last)) = cpu(first).zip(cpu(last)).filter(|(first, last)| first <= last) else {
            return Err(
                input.refuse(KEY, format!("{item:?} is not a core or a range; write it like 0,2,4-7"))
            );
        };
        if let Some(twice) = (first..=last).find(|cpu| cpus.contains(cpu)) {
            return Err(input.refuse(KEY, format!("core {twice} appears twice; name each core once")));
        }
        cpus.extend(first..=last);
    }
    Ok((!cpus.is_empty()).then_some(cpus))
}

fn queued_max_request_bytes(input: &Input) -> Result<Option<usize>, ConfigError> {
    let limit = input.optional("queued.max.request.bytes").filter(|&bytes: &usize| bytes > 0);
    if limit.is_some() {
        input.require_order("socket.request.max.bytes", "queued.max.request.bytes")?;
    }
    Ok(limit)
}

fn check_log_defaults(input: &Input) -> Result<(), ConfigError> {
    let retention = ["log.retention.ms", "log.retention.minutes", "log.retention.hours"];
    if let Some(key) = retention.into_iter().find(|key| input.is_set(key))
        && input.optional(key) == Some(0)
    {
        return Err(input.refuse(key, "this would delete everything; use at least 1, or -1 for no limit"));
    }
    input.require_order("log.cleaner.min.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms")
}
