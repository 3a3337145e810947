//! The topic settings that a log honours.

const DAY_MS: i64 = 24 * 60 * 60 * 1000;

/// Names and defaults follow Kafka's topic settings.
#[derive(Clone, Debug, PartialEq)]
pub struct LogConfig {
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub segment_jitter_ms: i64,
    /// The least distance between the lasting entries of an index.
    pub index_interval_bytes: u32,
    /// An index that reaches this size gets sparser. Its segment does not roll.
    pub index_max_bytes: u32,
    /// Negative for no limit.
    pub retention_ms: i64,
    /// Negative for no limit.
    pub retention_bytes: i64,
    pub delete: bool,
    pub compact: bool,
    pub delete_retention_ms: i64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_cleanable_dirty_ratio: f64,
    pub flush_messages: u64,
    pub flush_ms: i64,
    pub producer_expiration_ms: i64,
}

impl Default for LogConfig {
    fn default() -> Self {
        Self {
            segment_bytes: 1 << 30,
            segment_ms: 7 * DAY_MS,
            segment_jitter_ms: 0,
            index_interval_bytes: 4096,
            index_max_bytes: 10 << 20,
            retention_ms: 7 * DAY_MS,
            retention_bytes: -1,
            delete: true,
            compact: false,
            delete_retention_ms: DAY_MS,
            min_compaction_lag_ms: 0,
            max_compaction_lag_ms: i64::MAX,
            min_cleanable_dirty_ratio: 0.5,
            flush_messages: i64::MAX as u64,
            flush_ms: i64::MAX,
            producer_expiration_ms: DAY_MS,
        }
    }
}

impl LogConfig {
    /// Kafka's tools cannot read a segment of 2 GiB.
    pub fn max_segment_bytes(&self) -> u64 {
        self.segment_bytes.min(i32::MAX as u64)
    }

    /// How much time the records of one segment may span. The same `seed` gives the same jitter.
    pub(crate) fn roll_ms(&self, seed: u64) -> i64 {
        let span_ms = match self.compact {
            true => self.segment_ms.min(self.max_compaction_lag_ms),
            false => self.segment_ms,
        };
        match self.segment_jitter_ms.min(span_ms) {
            ..=0 => span_ms,
            jitter_ms => span_ms - fastrand::Rng::with_seed(seed).i64(0..jitter_ms),
        }
    }
}
