//! A coordinator's settings and fixed limits.

use super::Assignor;

pub(super) const MAX_NAME_BYTES: usize = crate::codec::MAX_STRING_BYTES;
/// Client ids are only shown to people, so longer ones are cut rather than refused.
pub(super) const MAX_CLIENT_ID_BYTES: usize = 1024;
pub(super) const MAX_PROTOCOLS_PER_MEMBER: usize = 100;
/// Bounds a classic group's snapshot, which is one record, and the records of one offset commit.
pub(super) const MAX_WRITE_BYTES: usize = 32 << 20;

// What an entity is charged on top of its strings and metadata: its structs, map entries and timers.
pub(super) const GROUP_OVERHEAD_BYTES: usize = 2048;
pub(super) const MEMBER_OVERHEAD_BYTES: usize = 512;
pub(super) const ITEM_OVERHEAD_BYTES: usize = 64;

/// Whether a group that has members may change between the two protocols.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MigrationPolicy {
    pub upgrade: bool,
    pub downgrade: bool,
}

#[derive(Clone, Debug)]
pub struct GroupConfig {
    pub classic_min_session_timeout_ms: i32,
    pub classic_max_session_timeout_ms: i32,
    pub classic_initial_rebalance_delay_ms: i32,
    pub classic_max_size: usize,
    pub consumer_session_timeout_ms: i32,
    pub consumer_heartbeat_interval_ms: i32,
    /// The least time between two target assignments of a group, so that a wave of joins costs few of them.
    pub consumer_assignment_interval_ms: i32,
    pub consumer_max_size: usize,
    /// The first one is the default.
    pub consumer_assignors: Vec<Assignor>,
    pub migration: MigrationPolicy,
    pub offset_metadata_max_bytes: usize,
    pub offsets_retention_ms: i64,
    pub offsets_retention_check_interval_ms: i64,
    /// What all groups of one coordinator may hold. Beyond it, requests that would add to them are refused.
    pub max_state_bytes: usize,
    /// The largest batch that the log takes.
    pub max_batch_bytes: usize,
}

impl GroupConfig {
    /// Bounds a classic group's snapshot, and a subscription. Half a batch is left for the records that go with it.
    pub(super) fn max_record_bytes(&self) -> usize {
        MAX_WRITE_BYTES.min(self.max_batch_bytes / 2)
    }
}

impl Default for GroupConfig {
    /// Kafka's defaults.
    fn default() -> Self {
        Self {
            classic_min_session_timeout_ms: 6_000,
            classic_max_session_timeout_ms: 1_800_000,
            classic_initial_rebalance_delay_ms: 3_000,
            classic_max_size: usize::MAX,
            consumer_session_timeout_ms: 45_000,
            consumer_heartbeat_interval_ms: 5_000,
            consumer_assignment_interval_ms: 1_000,
            consumer_max_size: usize::MAX,
            consumer_assignors: vec![Assignor::Uniform, Assignor::Range],
            migration: MigrationPolicy { upgrade: true, downgrade: true },
            offset_metadata_max_bytes: 4096,
            offsets_retention_ms: 7 * 24 * 3_600_000,
            offsets_retention_check_interval_ms: 600_000,
            max_state_bytes: 128 << 20,
            max_batch_bytes: 100 << 20,
        }
    }
}
