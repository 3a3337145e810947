//! One run of each kind of workload, on one cluster.

pub mod bare_loop;
mod consume;
mod failover;
mod lifecycle;
mod produce;

use std::time::Duration;

use anyhow::Context;

use crate::cluster::Cluster;
use crate::driver::{Driven, Driver};
use crate::measure::*;
use crate::meter::{Meter, Usage};
use crate::results::{Limit, Run};
use crate::rig::Rig;
use crate::topic::Topic;
use crate::workload::{Kind, Load, Workload};

const LONGEST_SETTLING: Duration = Duration::from_secs(1);
/// A throttled run that comes this close has held its rate.
const HELD_RATE_SHARE: f64 = 0.95;
/// Keeps a rate finite where a clock saw no time pass.
const SHORTEST_TIME_S: f64 = 1e-6;

/// Why a run is made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    WarmUp,
    /// As short as a trial.
    BriefWarmUp,
    /// To choose between Kafka's settings.
    Trial,
    Result,
}

#[derive(Default)]
pub struct Outcome {
    pub run: Run,
    /// As an HdrHistogram log.
    pub histograms: Option<String>,
    pub note: Option<String>,
}

/// A workload's turn on a cluster.
pub struct Turn<'a> {
    pub rig: &'a Rig,
    pub workload: &'a Workload,
    pub cluster: &'a mut Cluster,
    pub purpose: Purpose,
}

impl<'a> Turn<'a> {
    pub fn run(mut self) -> anyhow::Result<Outcome> {
        let outcome = match self.workload.kind {
            Kind::Produce { expects_deletion, reads_back, .. } => self.produce(expects_deletion, reads_back),
            Kind::Consume { consumers } => self.consume(consumers),
            Kind::Drain { backlog } => self.drain(backlog),
            Kind::Start => self.start(),
            Kind::Recovery => self.recover(),
            Kind::Failover { after, spinners_per_cpu } => self.fail_over(after, spinners_per_cpu),
            Kind::IdleCluster { idling } => self.idle(idling),
        };
        // A broker's end says more than the failure that it caused.
        let alive = self.cluster.brokers.iter_mut().try_for_each(|broker| broker.check_alive());
        alive.and(outcome).with_context(|| self.cluster.name())
    }

    fn meter(&self, written_bytes: u64) -> anyhow::Result<Meter<'a>> {
        let Self { rig, cluster, purpose, .. } = self;
        cluster.settle(rig, LONGEST_SETTLING)?;
        Meter::start(rig, &cluster.pids(), &cluster.bystanders, written_bytes, *purpose == Purpose::Result)
    }

    fn send(&self, topic: &Topic, load: &Load) -> anyhow::Result<Driven> {
        Driver::produce(self.rig, self.cluster, topic, load)?.finish()
    }

    /// A new topic with this many records, which loadgen sends as fast as it can.
    fn filled_topic(&mut self, records: u64) -> anyhow::Result<Topic> {
        let topic = self.cluster.create_topic(self.rig, self.workload)?;
        self.send(
            &topic,
            &Load { records, rate: None, uses_kafka_tools: false, ..self.workload.load.clone() },
        )?;
        topic.check_growth(0, records)?;
        Ok(topic)
    }
}

impl Outcome {
    /// The figures of a load. `offered` is its rate, if it was throttled.
    fn of(driven: Driven, usage: Option<Usage>, offered: Option<f64>) -> Self {
        let was_loadgen_limited = driven.was_the_bottleneck();
        let mut outcome = Self { histograms: driven.histograms, ..Self::default() };
        let mut set_rates = |of_records, of_bytes, time_s: f64| {
            outcome.set(of_records, driven.records as f64 / time_s.max(SHORTEST_TIME_S));
            outcome.set(of_bytes, driven.bytes as f64 / MIB / time_s.max(SHORTEST_TIME_S));
        };
        set_rates(RATE, BYTE_RATE, driven.elapsed_s);
        if let Some(usage) = &usage {
            set_rates(PER_BROKER_CPU, BYTES_PER_BROKER_CPU, usage.broker_cpu_s);
            set_rates(PER_MACHINE_CPU, BYTES_PER_MACHINE_CPU, usage.machine_cpu_s);
            outcome.set(PEAK_MEMORY, usage.peak_mib);
            if usage.compiling_s > 0.0 {
                outcome.set(COMPILING, 100.0 * usage.compiling_s / usage.broker_cpu_s.max(usage.compiling_s));
            }
        }
        outcome.run.values.extend(driven.latencies.iter().map(|(&key, &ms)| (key.to_owned(), ms)));
        let held_rate = offered.is_some_and(|rate| outcome.run.values[RATE.key] >= HELD_RATE_SHARE * rate);
        if let Some(rate) = offered {
            outcome.set(OFFERED_RATE, rate);
            outcome.note =
                (!held_rate).then(|| "fell short of the offered rate in at least one run.".to_owned());
        }
        if was_loadgen_limited {
            outcome.run.limited_by.push(Limit::Loadgen);
        } else if !held_rate && usage.is_some_and(|usage| usage.was_disk_saturated) {
            outcome.run.limited_by.push(Limit::Disk);
        }
        outcome.run.loadgen = driven.loadgen;
        outcome
    }

    fn with(values: &[(Measure, f64)]) -> Self {
        let mut outcome = Self::default();
        values.iter().for_each(|&(measure, value)| outcome.set(measure, value));
        outcome
    }

    fn set(&mut self, measure: Measure, value: f64) {
        self.run.values.insert(measure.key.to_owned(), value);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn outcome(is_client_busy: bool, was_disk_saturated: bool, offered: Option<f64>) -> Outcome {
        let loadgen = json!({ "client": { "bottleneck": is_client_busy } });
        let driven = Driven { records: 1000, bytes: 8 << 20, elapsed_s: 2.0, loadgen, ..Driven::default() };
        let usage = Usage {
            broker_cpu_s: 0.5,
            compiling_s: 0.1,
            machine_cpu_s: 1.0,
            peak_mib: 7.0,
            was_disk_saturated,
        };
        Outcome::of(driven, Some(usage), offered)
    }

    #[test]
    fn rates_are_over_each_clock() {
        let values = outcome(false, false, None).run.values;
        let measures = [RATE, BYTE_RATE, PER_BROKER_CPU, BYTES_PER_BROKER_CPU, BYTES_PER_MACHINE_CPU];
        assert_eq!(values[COMPILING.key], 20.0);
        assert_eq!(measures.map(|measure| values[measure.key]), [500.0, 4.0, 2000.0, 16.0, 8.0]);
    }

    #[test]
    fn only_a_run_that_was_held_back_is_marked() {
        assert_eq!(outcome(false, false, None).run.limited_by, []);
        assert_eq!(outcome(true, true, None).run.limited_by, [Limit::Loadgen]);
        assert_eq!(outcome(false, true, None).run.limited_by, [Limit::Disk]);
        let [held, short] = [500.0, 600.0].map(|rate| outcome(false, true, Some(rate)));
        assert_eq!((held.run.limited_by, held.note), (vec![], None));
        assert_eq!((short.run.limited_by, short.note.is_some()), (vec![Limit::Disk], true));
    }
}
