//! The programs that put load on a cluster: loadgen, and Kafka's own perf tools.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::Value;
use tempfile::TempDir;

use crate::broker::Process;
use crate::cluster::Cluster;
use crate::measure::*;
use crate::payload::{self, RECORD_BYTES};
use crate::rig::{self, Rig};
use crate::topic::Topic;
use crate::workload::Load;

/// The first tenth of a throttled run opens its connections, and is left out of its latencies.
const RECORDS_PER_WARMUP_RECORD: u64 = 10;
/// Kafka's consumer test gives up when it gets nothing for this long.
const TOOL_TIMEOUT_MS: &str = "60000";

#[derive(Clone, Copy)]
enum Program {
    Loadgen,
    KafkaProducer,
    KafkaConsumer,
}

/// One that is running.
pub struct Driver {
    program: Program,
    records: u64,
    process: Process,
    patience: Duration,
    folder: TempDir,
}

#[derive(Debug, Default)]
pub struct Driven {
    pub records: u64,
    pub bytes: u64,
    pub elapsed_s: f64,
    /// Milliseconds, by the measure's key.
    pub latencies: BTreeMap<&'static str, f64>,
    /// What loadgen saved.
    pub loadgen: Value,
    /// As an HdrHistogram log.
    pub histograms: Option<String>,
}

impl Driven {
    pub fn was_the_bottleneck(&self) -> bool {
        self.loadgen["client"]["bottleneck"] == true
    }
}

impl Driver {
    pub fn produce(rig: &Rig, cluster: &Cluster, topic: &Topic, load: &Load) -> anyhow::Result<Self> {
        let (program, mut command) = if load.uses_kafka_tools {
            (Program::KafkaProducer, tool("producer-perf-test"))
        } else {
            (Program::Loadgen, Command::new(rig.binaries.join("loadgen")))
        };
        command.args(["--throughput", &load.rate.unwrap_or(-1.0).to_string()]);
        // Without a file, Kafka's tool spends most of its time drawing random letters.
        if load.has_text_payload || load.uses_kafka_tools {
            command.arg("--payload-file").arg(payload::file(rig, load.has_text_payload)?);
        }
        let folder = tempfile::tempdir_in(&cluster.home)?;
        if !load.uses_kafka_tools {
            command.arg("--hdr").arg(folder.path().join("hdr"));
            if load.rate.is_some() && !load.flags.iter().any(|flag| flag.starts_with("--warmup-records")) {
                command.args(["--warmup-records", &(load.records / RECORDS_PER_WARMUP_RECORD).to_string()]);
            }
        }
        command.args(&load.flags);
        Self::spawn(rig, cluster, topic, load, program, command, folder)
    }

    /// Reads the topic's first records.
    pub fn consume(rig: &Rig, cluster: &Cluster, topic: &Topic, load: &Load) -> anyhow::Result<Self> {
        let (program, mut command) = if load.uses_kafka_tools {
            let mut command = tool("consumer-perf-test");
            command.args(["--timeout", TOOL_TIMEOUT_MS]);
            (Program::KafkaConsumer, command)
        } else {
            let mut command = Command::new(rig.binaries.join("loadgen"));
            command.args(["consume", "--assign"]);
            (Program::Loadgen, command)
        };
        command.args(&load.consumer_flags);
        Self::spawn(rig, cluster, topic, load, program, command, tempfile::tempdir_in(&cluster.home)?)
    }

    fn spawn(
        rig: &Rig,
        cluster: &Cluster,
        topic: &Topic,
        load: &Load,
        program: Program,
        mut command: Command,
        folder: TempDir,
    ) -> anyhow::Result<Self> {
        rig.pause(Default::default())?;
        let (records, mut bootstrap) = (load.records, &cluster.bootstrap);
        if let Some(tls) = rig.tls.as_ref().filter(|_| load.has_tls) {
            let address = cluster.brokers.first().and_then(|broker| broker.tls_address.as_ref());
            bootstrap = address.context("the broker has no TLS listener")?;
            command.arg("--command-config").arg(&tls.client_file);
        }
        command.args(["--bootstrap-server", bootstrap, "--topic", &topic.name]);
        command.args(["--num-records", &records.to_string()]);
        if let Program::Loadgen = program {
            command.arg("--json").arg(folder.path().join("json"));
        }
        let process = Process::spawn(&rig.loadgen_cpus, &mut command, folder.path().join("log"))?;
        Ok(Self { program, records, process, patience: rig.longest_load, folder })
    }

    pub fn has_ended(&mut self) -> anyhow::Result<bool> {
        self.process.has_ended()
    }

    /// Fails unless it sent, or read, all of its records.
    pub fn finish(self) -> anyhow::Result<Driven> {
        let printed = self.process.finish(self.patience).context("the load failed")?;
        let driven = match self.program {
            Program::Loadgen => {
                let json = serde_json::from_slice(&fs::read(self.folder.path().join("json"))?)?;
                let histograms = fs::read_to_string(self.folder.path().join("hdr")).ok();
                from_loadgen(json)
                    .map(|it| Driven { histograms: histograms.as_deref().map(steady_part), ..it })
            }
            Program::KafkaProducer => printed.lines().rev().find_map(from_producer_line),
            Program::KafkaConsumer => printed.lines().rev().find_map(from_consumer_line),
        };
        let driven = driven.with_context(|| format!("the load gave no summary:\n{printed}"))?;
        ensure!(
            driven.records == self.records,
            "the load had {} of {} records",
            driven.records,
            self.records
        );
        Ok(driven)
    }
}

fn tool(name: &str) -> Command {
    let mut script = rig::kafka_script();
    script.arg(name).env("KAFKA_OPTS", "-Duser.language=en -Duser.country=US");
    script
}

fn from_loadgen(loadgen: Value) -> Option<Driven> {
    let kinds = [
        ("send", "p50", ACK_P50),
        ("send", "p99", ACK_P99),
        ("send", "p999", ACK_P999),
        ("end_to_end", "p50", END_TO_END_P50),
        ("end_to_end", "p99", END_TO_END_P99),
        ("end_to_end", "p999", END_TO_END_P999),
        ("commit", "p50", COMMIT_P50),
        ("commit", "p99", COMMIT_P99),
    ];
    let latency = |&(kind, percentile, measure): &(&str, &str, Measure)| {
        let us_in = |part: &Value| part["latency_us"][kind][percentile].as_f64();
        Some((measure.key, us_in(&loadgen["steady_state"]).or(us_in(&loadgen))? / 1e3))
    };
    Some(Driven {
        records: loadgen["records"].as_u64()?,
        bytes: loadgen["bytes"].as_u64()?,
        elapsed_s: loadgen["elapsed_s"].as_f64()?,
        latencies: kinds.iter().filter_map(latency).collect(),
        loadgen,
        histograms: None,
    })
}

/// Puts each histogram of the steady state in the place of the whole run's.
fn steady_part(log: &str) -> String {
    let is_replaced = |line: &str| {
        let tag = line.strip_prefix("Tag=").and_then(|rest| rest.split(',').next());
        tag.is_some_and(|tag| log.contains(&format!("Tag=steady_state.{tag},")))
    };
    let kept = log.lines().filter(|line| !is_replaced(line));
    kept.map(|line| line.replacen("Tag=steady_state.", "Tag=", 1) + "\n").collect()
}

/// The tool's latencies are whole milliseconds from a sample, and so are not kept.
fn from_producer_line(line: &str) -> Option<Driven> {
    let (records, rest) = line.split_once(" records sent, ").filter(|_| line.ends_with("99.9th."))?;
    let (records, rate): (u64, f64) = (records.parse().ok()?, rest.split(' ').next()?.parse().ok()?);
    let bytes = records * RECORD_BYTES as u64;
    Some(Driven { records, bytes, elapsed_s: records as f64 / rate, ..Driven::default() })
}

/// Its time is that of fetching, without joining the group.
fn from_consumer_line(line: &str) -> Option<Driven> {
    let [_, _, mib, _, records, _, _, fetch_ms, _, _] = line.split(", ").collect::<Vec<_>>()[..] else {
        return None;
    };
    Some(Driven {
        records: records.parse().ok()?,
        bytes: (mib.parse::<f64>().ok()? * MIB) as u64,
        elapsed_s: fetch_ms.parse::<f64>().ok()? / 1e3,
        ..Driven::default()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_summaries_of_kafkas_tools_are_read() {
        let progress =
            "500 records sent, 250.0 records/sec (0.24 MB/sec), 3.1 ms avg latency, 9.0 ms max latency";
        assert!(from_producer_line(&format!("{progress}.")).is_none());
        let driven =
            from_producer_line(&format!("{progress}, 2 ms 50th, 5 ms 95th, 8 ms 99th, 9 ms 99.9th."));
        assert_eq!(driven.map(|it| (it.records, it.bytes, it.elapsed_s)), Some((500, 500_000, 2.0)));

        let header = "start.time, end.time, data.consumed.in.MB, MB.sec, data.consumed.in.nMsg, nMsg.sec, \
                      rebalance.time.ms, fetch.time.ms, fetch.MB.sec, fetch.nMsg.sec";
        assert!(from_consumer_line(header).is_none());
        let driven = from_consumer_line(
            "10:00:00:000, 10:00:01:000, 2.0000, 2.0, 2097, 2097.0, 750, 250, 8.0, 8388.0",
        );
        assert_eq!(driven.map(|it| (it.records, it.bytes, it.elapsed_s)), Some((2097, 2 << 20, 0.25)));
    }

    #[test]
    fn the_steady_state_stands_for_the_run_where_there_is_one() {
        let driven = from_loadgen(json!({
            "records": 1, "bytes": 1, "elapsed_s": 1.0,
            "latency_us": { "send": { "p99": 9000 }, "commit": { "p99": 4000 }, "end_to_end": null },
            "steady_state": { "latency_us": { "send": { "p99": 500 } } },
        }));
        assert_eq!(driven.unwrap().latencies, [(ACK_P99.key, 0.5), (COMMIT_P99.key, 4.0)].into());
        let log = "#Comment\nTag=send,whole\nTag=commit,whole\nTag=steady_state.send,steady\n";
        assert_eq!(steady_part(log), "#Comment\nTag=commit,whole\nTag=send,steady\n");
    }
}
