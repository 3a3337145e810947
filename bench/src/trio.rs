//! Three Millrace nodes, each a broker and a controller: failover, and the cost of idle partitions.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use kafka_protocol::messages::DescribeQuorumRequest;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use millrace_client::{Cluster, topic_name};
use serde_json::Value;
use tempfile::TempDir;

use crate::broker::{System, free_addresses};
use crate::measure::{FALSE_FAILOVERS, IDLE_CPU, IDLE_MEMORY, LONGEST_WAIT, Measure, RATE, Run};
use crate::procfs;
use crate::rig::{self, Rig};
use crate::workload::{Crash, Workload};

const TOPIC: &str = "perf";
const TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const SETTLING: Duration = Duration::from_secs(5);
const IDLING: Duration = Duration::from_secs(10);

/// Killed when dropped.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

struct Trio<'a> {
    rig: &'a Rig,
    /// By id.
    nodes: Vec<Process>,
    addresses: String,
    loadgen_flags: &'a [String],
    home: TempDir,
}

impl<'a> Trio<'a> {
    /// Returns once the topic exists, as the workload's flags describe it.
    fn start(rig: &'a Rig, workload: &Workload, loadgen_flags: &'a [String]) -> anyhow::Result<Self> {
        let home = tempfile::Builder::new().prefix("trio-").tempdir_in(&rig.data)?;
        let addresses: [_; 6] = free_addresses()?;
        let (for_clients, for_nodes) = addresses.split_at(3);
        let voters: Vec<_> =
            for_nodes.iter().zip(0..).map(|(address, id)| format!("{id}@{address}")).collect();
        let mut trio = Self { rig, nodes: Vec::new(), addresses: for_clients.join(","), loadgen_flags, home };
        for id in 0..3 {
            let settings = [
                format!("node.id={id}"),
                format!("log.dirs=data-{id}"),
                format!("listeners=PLAINTEXT://{},CONTROLLER://{}", for_clients[id], for_nodes[id]),
                "controller.listener.names=CONTROLLER".to_owned(),
                format!("controller.quorum.voters={}", voters.join(",")),
            ];
            let mut command = Command::new(std::path::absolute(rig.binaries.join("millrace"))?);
            command.arg("server").current_dir(&trio.home).stdin(Stdio::null());
            for setting in settings.into_iter().chain(workload.settings_of(System::Millrace)) {
                command.args(["--override", &setting]);
            }
            command.stderr(File::create(trio.home.path().join(format!("{id}.log")))?);
            trio.nodes.push(Process(rig::spawn_on(&rig.broker_cpus, &mut command)?));
        }
        let started = Instant::now();
        while !(0..3).all(|id| trio.read(&format!("{id}.log")).contains("listening on")) {
            ensure!(started.elapsed() < TIMEOUT, "the cluster did not start:\n{}", trio.read("0.log"));
            rig.pause(POLL_INTERVAL)?;
        }
        trio.finish(trio.start_loadgen(1)?)?;
        rig.write_back()?;
        Ok(trio)
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.home.path().join(file)).unwrap_or_default()
    }

    fn start_loadgen(&self, records: u64) -> anyhow::Result<Process> {
        let mut command = Command::new(self.rig.binaries.join("loadgen"));
        command.args(["--bootstrap-server", &self.addresses, "--topic", TOPIC, "--replication-factor", "3"]);
        command.args(["--num-records", &records.to_string(), "--json"]).arg(self.home.path().join("results"));
        command.args(self.loadgen_flags).stdout(Stdio::null());
        command.stderr(File::create(self.home.path().join("loadgen.log"))?);
        Ok(Process(rig::spawn_on(&self.rig.loadgen_cpus, &mut command)?))
    }

    fn finish(&self, mut loadgen: Process) -> anyhow::Result<Value> {
        ensure!(loadgen.0.wait()?.success(), "loadgen failed:\n{}", self.read("loadgen.log"));
        Ok(serde_json::from_str(&self.read("results"))?)
    }

    /// The active controller, and how many partitions have ever changed their leader or lack a replica.
    fn inspect(&self) -> anyhow::Result<(usize, usize)> {
        let mut cluster = Cluster::connect(&self.addresses, "millrace-bench", TIMEOUT)?;
        let partitions = &cluster.topic(TOPIC)?.partitions;
        let upset =
            partitions.iter().filter(|it| it.leader_epoch > 0 || it.in_sync_replicas.len() < 3).count();
        let topic = TopicData::default().with_topic_name(topic_name("__cluster_metadata"));
        let topics = vec![topic.with_partitions(vec![PartitionData::default()])];
        let quorum = cluster.any()?.request(&DescribeQuorumRequest::default().with_topics(topics), 0..=1)?;
        let leader =
            quorum.topics.first().and_then(|topic| topic.partitions.first()).map(|it| it.leader_id.0);
        Ok((leader.and_then(|id| id.try_into().ok()).context("no controller is active")?, upset))
    }
}

/// Kafka is not run.
fn repeat(
    rig: &Rig,
    workload: &Workload,
    measure: impl Fn() -> anyhow::Result<(Vec<(Measure, f64)>, Value)>,
) -> anyhow::Result<Vec<Run>> {
    let runs = if rig.systems.contains(&System::Millrace) { workload.runs } else { 0 };
    let run = |(values, loadgen)| Run { system: System::Millrace, values, loadgen }.announce(&workload.name);
    (0..runs).map(|_| measure().map(run)).collect()
}

/// Kills the active controller, which also leads a third of the partitions.
pub fn fail_over(rig: &Rig, workload: &Workload, crash: &Crash) -> anyhow::Result<Vec<Run>> {
    repeat(rig, workload, || {
        let mut trio = Trio::start(rig, workload, &crash.loadgen_flags)?;
        let (loadgen, upset) = with_spinners(crash.spinners_per_cpu * rig.broker_cpus.len(), || {
            let loadgen = trio.start_loadgen(crash.records)?;
            rig.pause(crash.after)?;
            let (controller, upset) = trio.inspect()?;
            trio.nodes[controller].0.kill()?;
            anyhow::Ok((trio.finish(loadgen)?, upset))
        })?;
        let number = |path| loadgen.pointer(path).and_then(Value::as_f64).context("loadgen saved too little");
        ensure!(number("/elapsed_s")? > crash.after.as_secs_f64(), "the load ended before the crash");
        let values = vec![
            (LONGEST_WAIT, number("/latency_us/send/max")? / 1e3),
            (FALSE_FAILOVERS, upset as f64),
            (RATE, number("/records_per_s")?),
        ];
        Ok((values, loadgen))
    })
}

fn with_spinners<T>(count: usize, work: impl FnOnce() -> T) -> T {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..count {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    std::hint::spin_loop();
                }
            });
        }
        let outcome = work();
        is_done.store(true, Ordering::Relaxed);
        outcome
    })
}

/// The figures are those of the node that needs most.
pub fn idle(rig: &Rig, workload: &Workload, loadgen_flags: &[String]) -> anyhow::Result<Vec<Run>> {
    repeat(rig, workload, || {
        let trio = Trio::start(rig, workload, loadgen_flags)?;
        let of_each = |measure: &dyn Fn(u32) -> anyhow::Result<f64>| -> anyhow::Result<Vec<f64>> {
            trio.nodes.iter().map(|node| measure(node.0.id())).collect()
        };
        rig.pause(SETTLING)?;
        let before = of_each(&procfs::process_cpu_s)?;
        rig.pause(IDLING)?;
        let spent =
            of_each(&procfs::process_cpu_s)?.into_iter().zip(before).map(|(after, before)| after - before);
        let memory = of_each(&|pid| procfs::memory_mib(pid, "VmRSS"))?;
        let upset = trio.inspect()?.1;
        ensure!(upset == 0, "{upset} partitions lost their leader or a replica");
        let values = vec![
            (IDLE_CPU, spent.fold(0.0, f64::max) * 1e3 / IDLING.as_secs_f64()),
            (IDLE_MEMORY, memory.into_iter().fold(0.0, f64::max)),
        ];
        Ok((values, Value::Null))
    })
}
