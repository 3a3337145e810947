//! Consumer tests: from the page cache, and from the disk beside a live producer.

use std::time::Instant;

use anyhow::Context;

use super::{Outcome, Turn};
use crate::driver::{Driven, Driver};
use crate::measure::{ACK_P99, DRAIN_RATE, MIB, UNDISTURBED_P99};
use crate::procfs;
use crate::workload::Load;

impl Turn<'_> {
    /// Each consumer reads the whole topic.
    pub(super) fn consume(&mut self, consumers: u32) -> anyhow::Result<Outcome> {
        let load = &self.workload.load;
        let topic = match self.cluster.topics_of(self.rig, self.workload)?.pop() {
            Some(topic) => topic,
            None => {
                let topic = self.filled_topic(load.records)?;
                let plain = Load { uses_kafka_tools: false, ..load.clone() };
                Driver::consume(self.rig, self.cluster, &topic, &plain)?.finish()?;
                topic
            }
        };
        let meter = self.meter(0)?;
        let start = |_| Driver::consume(self.rig, self.cluster, &topic, load);
        let drivers: Vec<_> = (0..consumers).map(start).collect::<Result<_, _>>()?;
        let all: Vec<_> = drivers.into_iter().map(Driver::finish).collect::<Result<_, _>>()?;
        let usage = meter.stop()?;
        let (records, bytes) = (all.iter().map(|it| it.records).sum(), all.iter().map(|it| it.bytes).sum());
        let slowest = all.into_iter().max_by(|a, b| a.elapsed_s.total_cmp(&b.elapsed_s));
        Ok(Outcome::of(Driven { records, bytes, ..slowest.context("no consumer ran")? }, usage, None))
    }

    /// The live load runs twice: alone, and while the backlog is evicted and read, again and again.
    pub(super) fn drain(&mut self, records: u64) -> anyhow::Result<Outcome> {
        let live = self.primed_topic()?;
        let backlog = match self.cluster.topics.get(1) {
            Some(topic) => topic.clone(),
            None => self.filled_topic(records)?,
        };
        let load = &self.workload.load;
        let end_before = live.end()?;
        self.rig.write_back()?;
        self.cluster.settle(self.rig, super::LONGEST_SETTLING)?;
        self.rig.touch_memory(load.bytes())?;
        let undisturbed = self.send(&live, load)?;

        self.rig.write_back()?;
        self.cluster.evict(&backlog)?;
        let read_before = self.bytes_read_from_disk();
        let mut producer = Driver::produce(self.rig, self.cluster, &live, load)?;
        let (mut bytes, mut elapsed_s) = (0, 0.0);
        let started = Instant::now();
        loop {
            let whole = Load { records, ..load.clone() };
            let read = Driver::consume(self.rig, self.cluster, &backlog, &whole)?.finish()?;
            (bytes, elapsed_s) = (bytes + read.bytes, elapsed_s + read.elapsed_s);
            if producer.has_ended()? || started.elapsed() > self.rig.longest_load {
                break;
            }
            self.cluster.evict(&backlog)?;
        }
        let mut outcome = Outcome::of(producer.finish()?, None, load.rate);
        live.check_growth(end_before, 2 * load.records)?;
        outcome
            .set(UNDISTURBED_P99, *undisturbed.latencies.get(ACK_P99.key).context("no latency was saved")?);
        outcome.set(DRAIN_RATE, bytes as f64 / MIB / elapsed_s);
        if self.bytes_read_from_disk().saturating_sub(read_before) < bytes / 2 {
            outcome.note =
                Some("read less than half of the backlog from a disk: it was not cold.".to_owned());
        }
        Ok(outcome)
    }

    fn bytes_read_from_disk(&self) -> u64 {
        let read = |pid| procfs::value(&format!("{pid}/io"), "read_bytes").ok()?.parse::<u64>().ok();
        self.cluster.pids().into_iter().filter_map(read).sum()
    }
}
