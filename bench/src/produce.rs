//! loadgen's producer test, against each system in turn.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use kafka_protocol::messages::DeleteTopicsRequest;
use millrace_client::{ClientError, Cluster, LATEST, topic_name};
use serde_json::Value;

use crate::broker::Broker;
use crate::measure::{PEAK_MEMORY, PER_BROKER_CPU, PER_MACHINE_CPU, RATE, Run};
use crate::procfs;
use crate::rig::{self, Rig};
use crate::workload::{Load, Workload};

const TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub fn run(rig: &Rig, workload: &Workload, load: &Load) -> anyhow::Result<Vec<Run>> {
    let start = |&system| Broker::start(rig, system, workload);
    let brokers: Vec<_> = rig.systems.iter().map(start).collect::<Result<_, _>>()?;
    let mut runs = Vec::new();
    for round in 0..load.warmup_runs + workload.runs {
        for broker in &brokers {
            let mut trial = Trial::prepare(rig, broker, load, format!("run{round}"))?;
            if round < load.warmup_runs {
                eprintln!("{}, {}: warming up", workload.name, broker.system.name());
                trial.loadgen(load.records)?;
            } else {
                runs.push(trial.measure(&brokers)?.announce(&workload.name));
            }
            trial.delete_topic()?;
        }
    }
    Ok(runs)
}

/// One run, on a topic of its own.
struct Trial<'a> {
    rig: &'a Rig,
    broker: &'a Broker,
    load: &'a Load,
    topic: String,
    cluster: Cluster,
}

impl<'a> Trial<'a> {
    fn prepare(rig: &'a Rig, broker: &'a Broker, load: &'a Load, topic: String) -> anyhow::Result<Self> {
        let cluster = Cluster::connect(&broker.address, "millrace-bench", TIMEOUT)?;
        let trial = Self { rig, broker, load, topic, cluster };
        // Creates the topic as the workload's flags describe it, before anything is measured.
        trial.loadgen(1)?;
        Ok(trial)
    }

    fn measure(&mut self, brokers: &[Broker]) -> anyhow::Result<Run> {
        let (records, pid) = (self.load.records, self.broker.pid());
        let stored_before = self.stored_records()?;
        // All but the work of loadgen, this program and the broker that waits for its turn.
        let machine_cpu_s = || {
            let idle = brokers.iter().map(Broker::pid).filter(|&other| other != pid);
            let idle_cpu_s: f64 = idle.map(procfs::process_cpu_s).sum::<anyhow::Result<_>>()?;
            anyhow::Ok(procfs::machine_cpu_s()? - procfs::own_cpu_s()? - idle_cpu_s)
        };
        self.rig.write_back()?;
        let (machine_before_s, broker_before_s) = (machine_cpu_s()?, procfs::process_cpu_s(pid)?);
        let loadgen = self.loadgen(records)?;
        let broker_s = procfs::process_cpu_s(pid)? - broker_before_s;
        self.rig.write_back()?;
        let machine_s = machine_cpu_s()? - machine_before_s;

        let stored = self.stored_records()? - stored_before;
        ensure!(
            stored as u64 == records,
            "{} stored {stored} of {records} records",
            self.broker.system.name()
        );
        let per_second_of = |cpu_s: f64| records as f64 / cpu_s.max(procfs::tick_s());
        let values = vec![
            (RATE, loadgen["records_per_s"].as_f64().context("loadgen saved no rate")?),
            (PER_BROKER_CPU, per_second_of(broker_s)),
            (PER_MACHINE_CPU, per_second_of(machine_s)),
            (PEAK_MEMORY, procfs::memory_mib(pid, "VmHWM")?),
        ];
        Ok(Run { system: self.broker.system, values, loadgen })
    }

    fn loadgen(&self, records: u64) -> anyhow::Result<Value> {
        let [results, log] = ["loadgen.json", "loadgen.log"].map(|name| self.broker.home.path().join(name));
        let mut command = Command::new(self.rig.binaries.join("loadgen"));
        command.args(["--bootstrap-server", &self.broker.address, "--topic", &self.topic]);
        command.args(["--num-records", &records.to_string(), "--json"]).arg(&results);
        command.args(&self.load.loadgen_flags).stdout(Stdio::null()).stderr(File::create(&log)?);
        let status = rig::spawn_on(&self.rig.loadgen_cpus, &mut command)?.wait()?;
        self.rig.pause(Duration::ZERO)?;
        let system = self.broker.system.name();
        ensure!(status.success(), "loadgen failed against {system}:\n{}", fs::read_to_string(log)?);
        Ok(serde_json::from_slice(&fs::read(results)?)?)
    }

    fn stored_records(&mut self) -> anyhow::Result<i64> {
        let topic = self.cluster.topic(&self.topic)?;
        let ends: Vec<_> = topic.partitions.iter().map(|partition| (partition.index, LATEST)).collect();
        Ok(self.cluster.list_offsets(&self.topic, &ends, false)?.iter().map(|end| end.offset).sum())
    }

    /// Returns once its files are gone, so that the next run does not pay for their removal.
    fn delete_topic(mut self) -> anyhow::Result<()> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![topic_name(&self.topic)])
            .with_timeout_ms(TIMEOUT.as_millis() as i32);
        for answer in self.cluster.controller()?.request(&request, 1..=5)?.responses {
            ClientError::check(answer.error_code, || format!("deleting topic {}", self.topic))?;
        }
        let started = Instant::now();
        while has_folder_of(&self.broker.data(), &self.topic)? {
            ensure!(started.elapsed() < TIMEOUT, "{} kept a deleted topic", self.broker.system.name());
            self.rig.pause(POLL_INTERVAL)?;
        }
        Ok(())
    }
}

/// Both systems rename a deleted partition's folder to a name that ends in `-delete`, and then remove it.
fn has_folder_of(data: &Path, topic: &str) -> anyhow::Result<bool> {
    let mut names = fs::read_dir(data)?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.any(|name| name.starts_with(&format!("{topic}-")) || name.ends_with("-delete")))
}
