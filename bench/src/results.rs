//! What a run of the suite saves as JSON, and all that the report is made from.
//!
//! Files of earlier releases lack most fields, hence the defaults.

use std::collections::BTreeMap;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum System {
    Millrace,
    Kafka,
    /// A loop that does only the system calls: the machine's limit.
    #[value(skip)]
    Bare,
}

impl System {
    pub const ALL: [Self; 3] = [Self::Millrace, Self::Kafka, Self::Bare];

    pub fn name(self) -> &'static str {
        match self {
            Self::Millrace => "Millrace",
            Self::Kafka => "Kafka",
            Self::Bare => "bare loop",
        }
    }

    pub fn key(self) -> &'static str {
        match self {
            Self::Millrace => "millrace",
            Self::Kafka => "kafka",
            Self::Bare => "bare",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Results {
    /// The command line, without the program.
    pub arguments: Vec<String>,
    pub commit: Option<String>,
    /// RFC 3339, in UTC.
    pub started: Option<String>,
    pub duration_s: f64,
    pub machine: Machine,
    /// By name. Each point of a sweep is an entry of its own, named `NAME@POINT`.
    pub workloads: BTreeMap<String, WorkloadResult>,
}

impl Results {
    /// As the report lists them, with the points of a sweep together and in their order.
    pub fn in_order(&self) -> Vec<(&str, &WorkloadResult)> {
        let mut listed: Vec<_> = self.workloads.iter().map(|(name, it)| (name.as_str(), it)).collect();
        listed.sort_by_key(|&(name, it)| match &it.sweep {
            Some(point) => (it.order, point.workload.as_str(), point.index),
            None => (it.order, name, 0),
        });
        listed
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    pub cpu: Option<String>,
    /// As in `/proc/meminfo`: `24000000 kB`.
    pub memory: Option<String>,
    pub kernel: Option<String>,
    pub broker_cpus: Vec<usize>,
    pub loadgen_cpus: Vec<usize>,
    /// That of the brokers' data.
    pub file_system: Option<String>,
    pub java: Option<String>,
    pub kafka: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkloadResult {
    /// The same for all points of a sweep.
    pub title: String,
    pub kind: String,
    /// Its place in the report.
    pub order: u32,
    pub brokers: u32,
    /// `loadgen`, or `kafka-tools` for Kafka's own perf tests.
    pub driver: String,
    pub sweep: Option<Point>,
    /// Keys of the measures that get a row. Runs hold more.
    pub reported: Vec<String>,
    /// Beyond these, Millrace should be behind Kafka in no reported measure.
    pub targets: Vec<Target>,
    /// These three differ from the file's if the workload was run again on its own.
    pub commit: Option<String>,
    pub started: Option<String>,
    pub arguments: Vec<String>,
    pub duration_s: f64,
    /// Sentences for the reader, such as which measures an existing cluster cannot give.
    pub notes: Vec<String>,
    /// Why it failed. It then has no figures.
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub millrace: Option<SystemResult>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kafka: Option<SystemResult>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bare: Option<SystemResult>,
}

impl WorkloadResult {
    pub fn of(&self, system: System) -> Option<&SystemResult> {
        match system {
            System::Millrace => self.millrace.as_ref(),
            System::Kafka => self.kafka.as_ref(),
            System::Bare => self.bare.as_ref(),
        }
    }

    pub fn set(&mut self, system: System, result: SystemResult) {
        match system {
            System::Millrace => self.millrace = Some(result),
            System::Kafka => self.kafka = Some(result),
            System::Bare => self.bare = Some(result),
        }
    }

    pub fn median(&self, system: System, measure: &str) -> Option<f64> {
        Some(self.of(system)?.measures.get(measure)?.median)
    }
}

/// One step of a ladder.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Point {
    /// The name that all its points share.
    pub workload: String,
    /// What varies, such as `partitions` or `% of Kafka's peak`.
    pub label: String,
    /// Such as `100` or `lz4`.
    pub value: String,
    pub index: usize,
}

/// Millrace's median of `measure`, over the baseline, should be at least `ratio`; or at most, where less is
/// better.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub measure: String,
    pub ratio: f64,
    pub against: Baseline,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Baseline {
    /// If the workload has a bare loop that misses the ratio too, 80% of the bare loop meets the target.
    Kafka,
    Bare,
    /// Another of Millrace's measures in the same workload.
    Own(String),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SystemResult {
    /// By the measure's key.
    #[serde(flatten)]
    pub measures: BTreeMap<String, Spread>,
    pub runs: Vec<Run>,
    /// For a Kafka that the suite started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tuning: Option<Tuning>,
    /// The bootstrap address, if the cluster was not the suite's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub existing_cluster: Option<String>,
}

impl SystemResult {
    pub fn of(runs: Vec<Run>) -> Self {
        let spread = |key: &String| {
            let values = runs.iter().filter_map(|run| run.values.get(key).copied());
            Some((key.clone(), Spread::of(values.collect())?))
        };
        let measures = runs.iter().flat_map(|run| run.values.keys()).filter_map(spread).collect();
        Self { measures, runs, ..Self::default() }
    }

    pub fn was_limited_by(&self, limit: Limit) -> bool {
        self.runs.iter().any(|run| run.limited_by.contains(&limit))
    }
}

/// Which of Kafka's settings ran, and why.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tuning {
    /// `default` or `tuned`.
    pub chosen: String,
    /// The key of the measure that decided.
    pub measure: String,
    /// Each setting's figure in the trial. Empty if the workload's file chose.
    pub trials: BTreeMap<String, f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// By the measure's key.
    #[serde(flatten)]
    pub values: BTreeMap<String, f64>,
    /// What loadgen saved, if it drove the run.
    pub loadgen: Value,
    pub limited_by: Vec<Limit>,
    /// An HdrHistogram interval log in microseconds, relative to the JSON file's folder. It has one interval
    /// for each kind of latency, tagged `send`, `scheduled`, `end_to_end` or `commit`.
    pub histograms: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Loadgen,
    Disk,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

impl Spread {
    pub fn of(mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        let (min, max) = (*values.first()?, *values.last()?);
        Some(Self { median: values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]), min, max })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spread_is_the_median_and_the_range() {
        assert_eq!(Spread::of(vec![9.0, 1.0, 2.0]), Some(Spread { median: 2.0, min: 1.0, max: 9.0 }));
        assert_eq!(Spread::of(vec![9.0, 1.0, 2.0, 3.0]).map(|spread| spread.median), Some(2.5));
        assert_eq!(Spread::of(vec![]), None);
    }
}
