//! The settings of the transaction coordinator and its topic.

use millrace_state::transaction::TransactionConfig;

use super::Input;

const MIN_SEGMENT_BYTES: i32 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionSettings {
    pub coordinator: TransactionConfig,
    pub topic_partitions: i32,
    /// `None` unless it is configured.
    pub topic_replication_factor: Option<i16>,
    pub topic_min_isr: i32,
    pub topic_segment_bytes: i32,
    pub load_buffer_bytes: u32,
}

impl TransactionSettings {
    pub(super) fn read(input: &Input) -> Self {
        const FACTOR: &str = "transaction.state.log.replication.factor";
        Self {
            coordinator: TransactionConfig {
                max_timeout_ms: input.number("transaction.max.timeout.ms"),
                id_expiration_ms: input.number("transactional.id.expiration.ms"),
                ..TransactionConfig::default()
            },
            topic_partitions: input.number("transaction.state.log.num.partitions"),
            topic_replication_factor: input.is_set(FACTOR).then(|| input.number(FACTOR)),
            topic_min_isr: input.number("transaction.state.log.min.isr"),
            topic_segment_bytes: MIN_SEGMENT_BYTES.max(input.number("transaction.state.log.segment.bytes")),
            load_buffer_bytes: input.number("transaction.state.log.load.buffer.size"),
        }
    }
}
