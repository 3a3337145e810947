//! A producer test.

use std::time::Duration;

use anyhow::ensure;

use super::{Outcome, Purpose, Turn};
use crate::driver::Driver;
use crate::measure::READ_BACK;
use crate::topic::Topic;
use crate::workload::Load;

/// Runs share a topic until its replicas hold this much, which bounds the disk that the suite needs.
const TOPIC_BUDGET_BYTES: u64 = 3 << 29;
const PRIMING: (u32, Duration) = (10, Duration::from_millis(500));
const TRIAL: (u32, Duration) = (50, Duration::from_millis(1500));
/// A run this long must see deletion while it lasts. A shorter one may wait for it.
const DELETION_PATIENCE: Duration = Duration::from_secs(8);

impl Turn<'_> {
    pub(super) fn produce(&mut self, expects_deletion: bool, reads_back: bool) -> anyhow::Result<Outcome> {
        let topic = self.primed_topic()?;
        let load = match self.purpose {
            Purpose::Trial | Purpose::BriefWarmUp => self.workload.load.shortened(TRIAL.0, TRIAL.1),
            _ => self.workload.load.clone(),
        };
        let end_before = topic.end()?;
        let meter = self.meter(load.bytes() * u64::from(self.workload.brokers))?;
        let driven = self.send(&topic, &load)?;
        let has_deleted = expects_deletion && topic.start()? > end_before;
        let usage = meter.stop()?;

        if load.is_transactional() {
            // A commit leaves a marker in each partition that its transaction wrote to.
            let (records, commits) = (load.records, driven.loadgen["transactions"].as_u64().unwrap_or(0));
            let stored = topic.end()?.saturating_sub(end_before);
            ensure!(
                (records..=records + commits * load.partitions as u64).contains(&stored),
                "the topic grew by {stored}, after {records} records in {commits} transactions"
            );
        } else {
            topic.check_growth(end_before, load.records)?;
        }
        if expects_deletion && !has_deleted && self.purpose == Purpose::Result {
            let patience = DELETION_PATIENCE.saturating_sub(Duration::from_secs_f64(driven.elapsed_s));
            ensure!(!patience.is_zero(), "retention deleted none of the run's records while it lasted");
            self.rig.wait_until("retention deletes", patience, || Ok(topic.start()? > end_before))?;
        }
        let mut outcome = Outcome::of(driven, usage, load.rate);
        if reads_back && self.purpose != Purpose::BriefWarmUp {
            let read = Driver::consume(self.rig, self.cluster, &topic, &load)?.finish()?;
            outcome.set(READ_BACK, read.records as f64 / read.elapsed_s);
            if read.was_the_bottleneck() && outcome.note.is_none() {
                outcome.note =
                    Some("was read back as fast as loadgen could, in at least one run.".to_owned());
            }
        }
        if self.cluster.stored_bytes(&topic) > TOPIC_BUDGET_BYTES {
            self.cluster.delete_topics(self.rig)?;
        }
        Ok(outcome)
    }

    /// A short load of the same kind has opened its files, unless the workload is about fresh brokers.
    pub(super) fn primed_topic(&mut self) -> anyhow::Result<Topic> {
        if let Some(topic) = self.cluster.topics_of(self.rig, self.workload)?.into_iter().next() {
            return Ok(topic);
        }
        let topic = self.cluster.create_topic(self.rig, self.workload)?;
        if !self.workload.is_fresh {
            let load = self.workload.load.shortened(PRIMING.0, PRIMING.1);
            self.send(&topic, &Load { uses_kafka_tools: false, ..load })?;
        }
        Ok(topic)
    }
}
