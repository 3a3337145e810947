//! The group coordinator as its host sees it.

use std::rc::Rc;
use std::time::Duration;

use millrace_state::controller::{Layout, NewTopic};
use millrace_state::group::{
    Assignor, Coordinator, GroupConfig, Loader, MigrationPolicy, Output, Reply, Ticket, Time,
};
use millrace_state::metadata::CONSUMER_OFFSETS_TOPIC;
use millrace_wire::ErrorCode;
use millrace_wire::batch::{BatchHeader, Marker};

use crate::config::{self, BrokerConfig, GroupSettings};
use crate::hosting::storage::{self, LoadError};
use crate::hosting::{Host, Machine, compacted_topic};
use crate::partition::Partition;
use crate::shard::Shard;

impl Machine for Coordinator {
    const TOPIC: &str = CONSUMER_OFFSETS_TOPIC;
    const CONTENTS: &str = "groups";

    type Loader = Loader;
    type Output = Output;
    type Reply = Reply;

    fn new_topic(config: &BrokerConfig) -> NewTopic {
        let settings = &config.groups;
        let layout = Layout::internal(
            settings.offsets_topic_num_partitions,
            settings.offsets_topic_replication_factor,
        );
        compacted_topic(Self::TOPIC, layout, settings.offsets_topic_segment_bytes)
    }

    fn load_buffer_bytes(config: &BrokerConfig) -> u32 {
        config.groups.offsets_load_buffer_size as u32
    }

    fn commit_timeout(config: &BrokerConfig) -> Duration {
        Duration::from_millis(config.groups.offsets_commit_timeout_ms as u64)
    }

    fn replay(loader: &mut Loader, header: &BatchHeader, batch: &[u8]) -> Result<(), LoadError> {
        if header.has(BatchHeader::CONTROL) {
            if let Some(marker) = Marker::parse(batch) {
                loader.replay_marker(marker.producer_id, marker.commits);
            }
            return Ok(());
        }
        if header.has(BatchHeader::TRANSACTIONAL) {
            let replay =
                |key: &[u8], value: Option<&[u8]>| loader.replay_pending(header.producer_id, key, value);
            return storage::replay(header, batch, replay);
        }
        storage::replay(header, batch, |key, value| loader.replay(key, value))
    }

    fn loaded(loader: Loader, shard: &Shard, partition: &Partition, now: Time) -> Self {
        let max_batch_bytes = partition.settings().log.max_segment_bytes() as usize;
        let config = GroupConfig { max_batch_bytes, ..group_config(&shard.node.config.groups) };
        loader.finish(config, shard.image(), now, fresh_seed())
    }

    fn count(&self) -> usize {
        self.group_count()
    }

    fn advance(&mut self, now: Time) {
        self.advance(now);
    }

    fn next_deadline_ms(&self) -> Option<i64> {
        self.next_deadline_ms()
    }

    fn has_output(&self) -> bool {
        self.has_output()
    }

    fn take_output(&mut self) -> Output {
        self.take_output()
    }

    async fn write(
        _: &Rc<Shard>,
        host: &Rc<Host<Self>>,
        output: Output,
    ) -> Result<Vec<(Ticket, Reply)>, ErrorCode> {
        storage::append(&host.partition, output.records).await?;
        Ok(output.replies)
    }
}

fn fresh_seed() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    high ^ low
}

fn group_config(settings: &GroupSettings) -> GroupConfig {
    use config::MigrationPolicy::{Bidirectional, Downgrade, Upgrade};
    let policy = settings.group_consumer_migration_policy;
    GroupConfig {
        classic_min_session_timeout_ms: settings.group_min_session_timeout_ms,
        classic_max_session_timeout_ms: settings.group_max_session_timeout_ms,
        classic_initial_rebalance_delay_ms: settings.group_initial_rebalance_delay_ms,
        classic_max_size: settings.group_max_size as usize,
        consumer_session_timeout_ms: settings.group_consumer_session_timeout_ms,
        consumer_heartbeat_interval_ms: settings.group_consumer_heartbeat_interval_ms,
        consumer_assignment_interval_ms: settings.group_consumer_assignment_interval_ms,
        consumer_max_size: settings.group_consumer_max_size as usize,
        consumer_assignors: settings
            .group_consumer_assignors
            .iter()
            .filter_map(|name| Assignor::named(name))
            .collect(),
        migration: MigrationPolicy {
            upgrade: matches!(policy, Bidirectional | Upgrade),
            downgrade: matches!(policy, Bidirectional | Downgrade),
        },
        offset_metadata_max_bytes: settings.offset_metadata_max_bytes as usize,
        offsets_retention_ms: i64::from(settings.offsets_retention_minutes) * 60_000,
        offsets_retention_check_interval_ms: settings.offsets_retention_check_interval_ms,
        ..GroupConfig::default()
    }
}
