//! What a run measures, and the summary of several runs.

use serde_json::Value;

use crate::broker::System;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Measure {
    /// Its name in workload files and in the JSON.
    pub key: &'static str,
    pub label: &'static str,
    pub more_is_better: bool,
}

const fn more(key: &'static str, label: &'static str) -> Measure {
    Measure { key, label, more_is_better: true }
}

const fn less(key: &'static str, label: &'static str) -> Measure {
    Measure { key, label, more_is_better: false }
}

pub const RATE: Measure = more("records_per_s", "records/s");
pub const PER_BROKER_CPU: Measure = more("records_per_broker_cpu_s", "records per broker CPU-second");
pub const PER_MACHINE_CPU: Measure = more("records_per_machine_cpu_s", "records per machine CPU-second");
pub const PEAK_MEMORY: Measure = less("peak_resident_mib", "peak resident MiB");
pub const FIRST_PRODUCE: Measure = less("first_produce_ms", "ms to first produce");
pub const IDLE_MEMORY: Measure = less("idle_resident_mib", "idle resident MiB");
pub const LONGEST_WAIT: Measure = less("longest_wait_ms", "ms that the slowest record waited");
pub const FALSE_FAILOVERS: Measure = less("false_failovers", "partitions upset before the kill");
pub const IDLE_CPU: Measure = less("idle_cpu_ms_per_s", "CPU ms per second");

pub const OF_FAILOVER: &[Measure] = &[LONGEST_WAIT, FALSE_FAILOVERS, RATE];
pub const OF_IDLE_CLUSTER: &[Measure] = &[IDLE_CPU, IDLE_MEMORY];
pub const OF_PRODUCE: &[Measure] = &[RATE, PER_BROKER_CPU, PER_MACHINE_CPU, PEAK_MEMORY];
pub const OF_START: &[Measure] = &[FIRST_PRODUCE, IDLE_MEMORY];

pub struct Run {
    pub system: System,
    pub values: Vec<(Measure, f64)>,
    /// What loadgen saved, if it drove the run.
    pub loadgen: Value,
}

impl Run {
    pub fn was_limited_by_loadgen(&self) -> bool {
        self.loadgen["client"]["bottleneck"] == true
    }

    pub fn announce(self, workload: &str) -> Self {
        let values: Vec<_> =
            self.values.iter().map(|(measure, value)| format!("{value:.0} {}", measure.label)).collect();
        eprintln!("{workload}, {}: {}", self.system.name(), values.join(", "));
        self
    }
}

#[derive(Debug, PartialEq)]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

impl Spread {
    pub fn of(runs: &[Run], system: System, measure: Measure) -> Option<Self> {
        let values = runs.iter().filter(|run| run.system == system).flat_map(|run| &run.values);
        let mut values: Vec<_> = values.filter(|(of, _)| *of == measure).map(|(_, value)| *value).collect();
        values.sort_by(f64::total_cmp);
        let (min, max) = (*values.first()?, *values.last()?);
        Some(Self { median: values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]), min, max })
    }
}
