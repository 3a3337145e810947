//! The flags of `millrace-bench run`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};

use crate::results::System;

const LONGEST_LOAD: Duration = Duration::from_secs(90);

#[derive(Args)]
pub struct Options {
    /// Run this workload alone, or one point of it as NAME@POINT; may be repeated
    #[arg(long, value_name = "NAME")]
    pub only: Vec<String>,
    /// Run the main workloads on one broker, with fewer runs
    #[arg(long)]
    pub quick: bool,
    /// Run this system alone
    #[arg(long)]
    pub system: Option<System>,
    /// Measured runs of each workload [default: as its file says]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub runs: Option<u32>,
    /// Send this share of each workload's records
    #[arg(long, value_name = "PERCENT", default_value_t = 100, value_parser = value_parser!(u32).range(1..))]
    pub scale: u32,
    /// Give Kafka this share of the usual time to warm up [default: as --scale, up to 1000]
    #[arg(long, value_name = "PERCENT", value_parser = value_parser!(u32).range(1..=100_000))]
    pub warm_up: Option<u32>,
    /// Fail a workload if one of its loads takes longer [default: 90, and more with --scale]
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u32).range(1..))]
    pub load_timeout: Option<u32>,
    /// Records per second that the latency workloads offer shares of [default: Kafka's measured peak]
    #[arg(long, value_name = "RATE", value_parser = value_parser!(u32).range(1..))]
    pub peak: Option<u32>,
    /// Use this Millrace cluster, and start none
    #[arg(long, value_name = "HOST:PORT,...")]
    pub millrace_bootstrap: Option<String>,
    /// Use this Kafka cluster, and start none
    #[arg(long, value_name = "HOST:PORT,...")]
    pub kafka_bootstrap: Option<String>,
    /// Take the workloads from this folder [default: bench/workloads]
    #[arg(long, value_name = "FOLDER")]
    pub workloads: Option<PathBuf>,
    /// Use the millrace and loadgen in this folder [default: build them for release]
    #[arg(long, value_name = "FOLDER")]
    pub bin_dir: Option<PathBuf>,
    /// Where the brokers keep their temporary data [default: target/bench]
    #[arg(long, value_name = "FOLDER")]
    pub data_dir: Option<PathBuf>,
    /// Where to write the report [default: target/bench/report, and results after a full run]
    #[arg(long, value_name = "FOLDER")]
    pub out: Option<PathBuf>,
    /// Replace only the workloads that now run, in the report that this folder holds
    #[arg(long, value_name = "FOLDER", conflicts_with = "out")]
    pub update: Option<PathBuf>,
    /// Where to save a copy of the report's JSON [default: target/bench/results.json]
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
}

impl Options {
    pub fn systems(&self) -> Vec<System> {
        self.system.map_or(vec![System::Millrace, System::Kafka], |system| vec![system])
    }

    pub fn longest_load(&self) -> Duration {
        let given = self.load_timeout.map(|seconds| Duration::from_secs(seconds.into()));
        given.unwrap_or(LONGEST_LOAD * self.scale.max(100) / 100)
    }

    pub fn existing_clusters(&self) -> BTreeMap<System, String> {
        let given = [(System::Millrace, &self.millrace_bootstrap), (System::Kafka, &self.kafka_bootstrap)];
        let used = given.into_iter().filter(|(system, _)| self.systems().contains(system));
        used.filter_map(|(system, bootstrap)| Some((system, bootstrap.clone()?))).collect()
    }

    /// Whether it is the whole suite by its own method, and so may replace the published report.
    pub fn is_full_run(&self) -> bool {
        let is_partial = self.quick || !self.only.is_empty() || self.system.is_some();
        let is_shortened =
            self.scale.min(self.warm_up.unwrap_or(100)) < 100 || self.runs.is_some_and(|runs| runs < 3);
        let is_altered =
            self.peak.is_some() || self.workloads.is_some() || !self.existing_clusters().is_empty();
        !(is_partial || is_shortened || is_altered)
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        options: Options,
    }

    #[test]
    fn only_the_whole_suite_is_a_full_run() {
        let is_full =
            |flags: &str| Line::parse_from(format!("run {flags}").split_whitespace()).options.is_full_run();
        assert!(is_full("") && is_full("--scale 500 --runs 5 --bin-dir b"));
        let others = "--quick,--only start,--system kafka,--scale 99,--warm-up 99,--runs 2,--peak 1,--workloads w,--kafka-bootstrap k:1";
        others.split(',').for_each(|flags| assert!(!is_full(flags), "{flags}"));
    }
}
