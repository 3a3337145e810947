//! One or three brokers of a system: the suite's own, on loopback, or a cluster that exists already.

use std::time::{Duration, Instant};

use anyhow::Context;
use millrace_client::{Message, Producer, ProducerConfig, Settings, now_ms};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::broker::Broker;
use crate::procfs::CpuClock;
use crate::results::System;
use crate::rig::Rig;
use crate::topic::Topic;
use crate::workload::{Kind, Variant, Workload};

pub const PATIENCE: Duration = Duration::from_secs(180);
/// Brokers that use less than this share of a CPU over one step have settled.
const SETTLED_SHARE: f64 = 0.25;
const SETTLING_STEP: Duration = Duration::from_millis(50);

/// Workloads with the same spec share a cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub system: System,
    pub brokers: u32,
    pub variant: Variant,
    pub settings: Vec<(String, String)>,
    /// An idle JVM still runs its timers and its compiler, so Kafka is stopped while it waits for its turn.
    pub is_pausable: bool,
    /// The workload that has it to itself.
    pub owner: Option<String>,
}

impl Spec {
    pub fn of(workload: &Workload, system: System, variant: Variant) -> Self {
        let is_kafka = system == System::Kafka;
        let keeps_its_nodes =
            matches!(workload.kind, Kind::Produce { .. } | Kind::Consume { .. } | Kind::Drain { .. });
        Self {
            system,
            brokers: workload.brokers,
            variant: if is_kafka { variant } else { Variant::Default },
            settings: workload.settings_of(system.key()),
            is_pausable: is_kafka && keeps_its_nodes,
            owner: workload.is_fresh.then(|| workload.name.clone()),
        }
    }
}

/// Dropping it ends its brokers and deletes their data; or, if it is not the suite's own, its topics.
pub struct Cluster {
    pub spec: Spec,
    pub bootstrap: String,
    /// By id. Empty for an existing cluster.
    pub brokers: Vec<Broker>,
    /// Those that this run created, and so may delete.
    pub topics: Vec<Topic>,
    /// The processes of other clusters, whose CPU time is not this one's.
    pub bystanders: Vec<u32>,
    pub time_to_first_produce: Duration,
    pub home: TempDir,
}

impl Cluster {
    pub fn existing(rig: &Rig, spec: Spec, bootstrap: String) -> anyhow::Result<Self> {
        let home = tempfile::Builder::new().prefix(spec.system.key()).tempdir_in(&rig.data)?;
        let (brokers, topics, bystanders) = Default::default();
        Ok(Self { spec, bootstrap, brokers, topics, bystanders, time_to_first_produce: Duration::ZERO, home })
    }

    /// Returns once it has acknowledged a record, for a topic that it creates on demand.
    pub fn start(rig: &Rig, spec: Spec) -> anyhow::Result<Self> {
        let mut cluster = Self::existing(rig, spec, String::new())?;
        cluster.brokers = Broker::prepare_all(rig, &cluster.spec, cluster.home.path())?;
        let addresses: Vec<_> = cluster.brokers.iter().map(|broker| broker.address.as_str()).collect();
        cluster.bootstrap = addresses.join(",");
        rig.write_back()?;
        let started = Instant::now();
        let outcome = cluster.revive(rig).and_then(|()| cluster.produce_to_each_partition("first"));
        cluster.time_to_first_produce = started.elapsed();
        outcome.with_context(|| format!("{} did not start", cluster.name()))?;
        Ok(cluster)
    }

    /// Starts those of its brokers that do not run.
    pub fn revive(&mut self, rig: &Rig) -> anyhow::Result<()> {
        let mut dead: Vec<_> = self.brokers.iter_mut().filter(|broker| broker.pid().is_none()).collect();
        dead.iter_mut().try_for_each(|broker| broker.spawn(rig))?;
        dead.iter_mut().try_for_each(|broker| broker.wait_for_port(rig))?;
        if dead.is_empty() || self.brokers.len() == 1 {
            return Ok(());
        }
        rig.wait_until("all brokers have joined", PATIENCE, || {
            self.brokers.iter_mut().try_for_each(Broker::check_alive)?;
            Ok(self.brokers.iter().all(|it| count_brokers(&it.address).ok() == Some(self.brokers.len())))
        })
    }

    pub fn name(&self) -> String {
        match self.spec.system {
            System::Kafka if !self.brokers.is_empty() => format!("{} Kafka", self.spec.variant.key()),
            system => system.name().to_owned(),
        }
    }

    pub fn pids(&self) -> Vec<u32> {
        self.brokers.iter().filter_map(Broker::pid).collect()
    }

    pub fn client(&self) -> anyhow::Result<millrace_client::Cluster> {
        connect(&self.bootstrap)
    }

    pub fn set_paused(&mut self, is_paused: bool) -> anyhow::Result<()> {
        let signal = if is_paused && self.spec.is_pausable { Signal::STOP } else { Signal::CONT };
        self.brokers.iter_mut().try_for_each(|broker| broker.signal(signal))
    }

    /// Lets compilers and the like finish, so that a run does not pay for what came before it.
    pub fn settle(&self, rig: &Rig, longest: Duration) -> anyhow::Result<()> {
        let started = Instant::now();
        while started.elapsed() < longest {
            let clocks: Vec<_> = self.pids().into_iter().map(CpuClock::start).collect::<Result<_, _>>()?;
            rig.pause(SETTLING_STEP)?;
            let spent_s = clocks.iter().map(CpuClock::elapsed_s).sum::<anyhow::Result<f64>>()?;
            if spent_s < SETTLED_SHARE * SETTLING_STEP.as_secs_f64() {
                break;
            }
        }
        Ok(())
    }

    pub fn produce_to_each_partition(&self, topic: &str) -> anyhow::Result<()> {
        let mut settings = Settings::new();
        settings.set("bootstrap.servers", &self.bootstrap);
        settings.set("retry.backoff.ms", "5");
        let mut producer = Producer::new(ProducerConfig::from_settings(settings)?.0)?;
        let topic = producer.topic(topic)?;
        let value = Some(&b"first"[..]);
        for partition in (0..producer.partition_count(topic)).map(Some) {
            let message = Message { topic, partition, timestamp: now_ms(), key: None, value, headers: &[] };
            producer.send(&message, ())?;
        }
        producer.flush()?;
        let mut failure = None;
        producer.deliveries(|delivery| failure = failure.take().or(delivery.outcome.err().cloned()));
        Ok(failure.map_or(Ok(()), Err)?)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for topic in self.topics.iter().filter(|_| self.brokers.is_empty()) {
            if let Err(error) = topic.delete() {
                eprintln!("warning: topic {} is left on {}: {error:#}", topic.name, self.bootstrap);
            }
        }
    }
}

pub fn connect(bootstrap: &str) -> anyhow::Result<millrace_client::Cluster> {
    Ok(millrace_client::Cluster::connect(bootstrap, "millrace-bench", PATIENCE)?)
}

pub fn count_brokers(bootstrap: &str) -> anyhow::Result<usize> {
    Ok(connect(bootstrap)?.brokers()?.len())
}
