//! The consumer of `--end-to-end`, which checks that every record arrives once and in order.

use std::ops::ControlFlow;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use millrace_client::{ClientError, Fetched, Fetcher};

use super::worker::Plan;
use crate::interrupt;
use crate::latency::Latencies;

pub const HEADER_KEY: &[u8] = b"loadgen";
const POLL_TIMEOUT: Duration = Duration::from_millis(20);
/// Once the producers are done, a record that takes longer than this after the one before is missing.
const PATIENCE: Duration = Duration::from_secs(15);

/// Travels in a header, so that it fits any payload.
pub struct Mark {
    pub run_id: u64,
    pub index: u64,
    pub sent_us: u64,
}

impl Mark {
    pub fn to_bytes(&self) -> [u8; 24] {
        let words = [self.run_id, self.index, self.sent_us].map(u64::to_be_bytes);
        words.as_flattened().try_into().expect("three words")
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let (&[run_id, index, sent_us], []) = bytes.as_chunks() else { return None };
        let [run_id, index, sent_us] = [run_id, index, sent_us].map(u64::from_be_bytes);
        Some(Self { run_id, index, sent_us })
    }
}

/// One bit for each record.
#[derive(Default)]
pub struct IndexSet(Vec<u64>);

impl IndexSet {
    /// Returns whether it is new.
    pub fn insert(&mut self, index: u64) -> bool {
        let (word, bit) = ((index / 64) as usize, 1 << (index % 64));
        if word >= self.0.len() {
            self.0.resize(word + 1, 0);
        }
        let is_new = self.0[word] & bit == 0;
        self.0[word] |= bit;
        is_new
    }

    pub fn add(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word |= other);
    }

    fn count_not_in(&self, other: &Self) -> u64 {
        let others = other.0.iter().chain(std::iter::repeat(&0));
        self.0.iter().zip(others).map(|(word, other)| u64::from((word & !other).count_ones())).sum()
    }
}

/// What the consumer must reach, known once the producers are done.
pub struct Goal {
    pub acknowledged: IndexSet,
    /// Reading this far also finds duplicates behind the last record.
    pub end_offsets: Vec<i64>,
}

#[derive(Default)]
pub struct Check {
    pub latencies: Latencies,
    /// Without the warm-up's records. Empty if there is no warm-up.
    pub steady_latencies: Latencies,
    pub missing: u64,
    pub duplicated: u64,
    pub reordered: u64,
    seen: IndexSet,
    /// The highest index so far, by partition and producer.
    latest: foldhash::HashMap<(i32, u64), u64>,
}

impl Check {
    pub fn run(
        plan: &Plan,
        mut fetcher: Fetcher,
        topic: &str,
        goal: &OnceLock<Goal>,
    ) -> Result<Self, ClientError> {
        let mut check = Self::default();
        let mut progress_at = Instant::now();
        loop {
            let count = fetcher.poll(POLL_TIMEOUT, |fetched| {
                check.on_record(plan, fetched);
                ControlFlow::Continue(())
            })?;
            let goal = goal.get();
            if count > 0 || goal.is_none() {
                progress_at = Instant::now();
            }
            let Some(goal) = goal else { continue };
            let has_read = |(partition, &end)| fetcher.position(topic, partition).is_some_and(|at| at >= end);
            let gives_up = progress_at.elapsed() > PATIENCE || (interrupt::requested() && count == 0);
            if gives_up || (0..).zip(&goal.end_offsets).all(has_read) {
                check.missing = goal.acknowledged.count_not_in(&check.seen);
                if gives_up || check.missing == 0 {
                    return Ok(check);
                }
            }
        }
    }

    /// Records of other runs and programs are passed over.
    fn on_record(&mut self, plan: &Plan, fetched: &Fetched) {
        let mut headers = fetched.record.headers;
        let mark = headers.find(|(key, _)| *key == HEADER_KEY).and_then(|(_, value)| Mark::parse(value?));
        if let Some(mark) = mark.filter(|mark| Some(mark.run_id) == plan.run_id && mark.index < plan.records)
        {
            let latency_us = plan.now_us().saturating_sub(mark.sent_us);
            if (1..=mark.index).contains(&plan.warmup_records) {
                self.steady_latencies.record(latency_us);
            }
            self.observe(fetched.partition, mark.index % plan.producers, mark.index, latency_us);
        }
    }

    fn observe(&mut self, partition: i32, producer: u64, index: u64, latency_us: u64) {
        if !self.seen.insert(index) {
            self.duplicated += 1;
            return;
        }
        self.latencies.record(latency_us);
        let latest = self.latest.entry((partition, producer)).or_default();
        self.reordered += u64::from(index < *latest);
        *latest = index.max(*latest);
    }

    pub fn has_passed(&self) -> bool {
        self.missing + self.duplicated + self.reordered == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_duplicates_reordering_and_losses() {
        let mut check = Check::default();
        for index in [0, 2, 1, 2, 200] {
            check.observe(0, 0, index, 1);
        }
        let mut acknowledged = IndexSet::default();
        for index in [0, 1, 2, 3, 200, 1000] {
            acknowledged.insert(index);
        }
        assert_eq!((check.duplicated, check.reordered, acknowledged.count_not_in(&check.seen)), (1, 1, 2));
    }

    #[test]
    fn order_holds_only_within_a_partition_and_a_producer() {
        let mut check = Check::default();
        for (partition, producer, index) in [(0, 0, 4), (1, 0, 2), (0, 1, 1), (0, 0, 6)] {
            check.observe(partition, producer, index, 1);
        }
        assert!(check.has_passed());
    }
}
