//! Starting, starting again after a crash, and doing nothing.

use std::time::{Duration, Instant};

use anyhow::ensure;

use super::{Outcome, Turn};
use crate::broker::Broker;
use crate::measure::{FIRST_PRODUCE, IDLE_CPU, IDLE_MEMORY, RECOVERY};
use crate::procfs::{self, CpuClock};

const REST: Duration = Duration::from_secs(1);

impl Turn<'_> {
    /// The cluster was started for this run.
    pub(super) fn start(&mut self) -> anyhow::Result<Outcome> {
        self.rig.pause(REST)?;
        let first_produce_ms = self.cluster.time_to_first_produce.as_secs_f64() * 1e3;
        Ok(Outcome::with(&[(FIRST_PRODUCE, first_produce_ms), (IDLE_MEMORY, self.resident_mib()?)]))
    }

    /// The broker has synced none of the records, so it must check them all.
    pub(super) fn recover(&mut self) -> anyhow::Result<Outcome> {
        let load = &self.workload.load;
        self.rig.write_back()?;
        let topic = self.filled_topic(load.records)?;
        self.cluster.brokers.iter_mut().for_each(Broker::kill);
        let started = Instant::now();
        self.cluster.revive(self.rig)?;
        self.cluster.produce_to_each_partition(&topic.name)?;
        let recovery_ms = started.elapsed().as_secs_f64() * 1e3;
        topic.check_growth(0, load.records + load.partitions as u64)?;
        self.cluster.delete_topics(self.rig)?;
        Ok(Outcome::with(&[(RECOVERY, recovery_ms)]))
    }

    /// The figures are those of the node that needs most.
    pub(super) fn idle(&mut self, idling: Duration) -> anyhow::Result<Outcome> {
        let topic = match self.cluster.topics_of(self.rig, self.workload)?.pop() {
            Some(topic) => topic,
            None => self.filled_topic(1)?,
        };
        self.rig.write_back()?;
        self.rig.pause(idling / 2)?;
        let clocks: Vec<_> =
            self.cluster.pids().into_iter().map(CpuClock::start).collect::<Result<_, _>>()?;
        self.rig.pause(idling)?;
        let cpu_ms_per_s = greatest(clocks.iter().map(CpuClock::elapsed_s))? * 1e3 / idling.as_secs_f64();
        let outcome = Outcome::with(&[(IDLE_CPU, cpu_ms_per_s), (IDLE_MEMORY, self.resident_mib()?)]);
        let upset = self.upset_partitions(&topic)?;
        ensure!(upset == 0, "{upset} partitions lost their leader or a replica");
        Ok(outcome)
    }

    fn resident_mib(&self) -> anyhow::Result<f64> {
        greatest(self.cluster.pids().into_iter().map(|pid| procfs::memory_mib(pid, "VmRSS")))
    }
}

fn greatest(mut values: impl Iterator<Item = anyhow::Result<f64>>) -> anyhow::Result<f64> {
    values.try_fold(0.0, |most: f64, value| Ok(most.max(value?)))
}
