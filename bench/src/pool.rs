//! The clusters that are up. Workloads share them, so that Kafka is started and warmed up only once.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Context;

use crate::cluster::{Cluster, Spec};
use crate::driver::Driver;
use crate::results::System;
use crate::rig::Rig;
use crate::workload::{Load, Workload, scaled};

/// Loads that take Kafka through its paths for many bytes, many batches and many requests. Each ends after
/// its records, or after `WARM_UP_STEP` for each broker.
const WARM_UP: [(u64, &str); 3] = [
    (600_000, "--record-size 1000 --producers 2"),
    (600_000, "--record-size 100 --producers 2 --command-property batch.size=0"),
    (600_000, "--record-size 100 --producers 4 --command-property batch.size=0 max.request.size=400"),
];
const WARM_UP_STEP: Duration = Duration::from_secs(4);
const LONGEST_COMPILING: Duration = Duration::from_secs(4);

pub struct Pool<'a> {
    rig: &'a Rig,
    /// Bootstrap addresses of the systems that the suite does not start.
    pub existing: BTreeMap<System, String>,
    warmup_percent: u32,
    clusters: Vec<Cluster>,
}

impl<'a> Pool<'a> {
    pub fn new(rig: &'a Rig, existing: BTreeMap<System, String>, warmup_percent: u32) -> Self {
        Self { rig, existing, warmup_percent, clusters: Vec::new() }
    }

    /// Gives this cluster the machine, starting it if need be.
    pub fn turn_to(&mut self, spec: &Spec, workload: &Workload) -> anyhow::Result<&mut Cluster> {
        let bystanders = self.pause_all_but(Some(spec))?;
        let at = match self.clusters.iter().position(|cluster| cluster.spec == *spec) {
            Some(at) => at,
            None => {
                let cluster = self.start(spec.clone(), workload)?;
                self.clusters.push(cluster);
                self.clusters.len() - 1
            }
        };
        self.clusters[at].bystanders = bystanders;
        Ok(&mut self.clusters[at])
    }

    /// Returns the processes of the clusters that now wait.
    pub fn pause_all_but(&mut self, spec: Option<&Spec>) -> anyhow::Result<Vec<u32>> {
        let mut waiting = Vec::new();
        for cluster in &mut self.clusters {
            let waits = Some(&cluster.spec) != spec;
            cluster.set_paused(waits).with_context(|| cluster.name())?;
            waiting.extend(cluster.pids().into_iter().filter(|_| waits));
        }
        Ok(waiting)
    }

    fn start(&self, spec: Spec, workload: &Workload) -> anyhow::Result<Cluster> {
        let started = Instant::now();
        let mut cluster = match self.existing.get(&spec.system) {
            Some(bootstrap) => Cluster::existing(self.rig, spec, bootstrap.clone())?,
            None => Cluster::start(self.rig, spec)?,
        };
        if cluster.spec.system == System::Kafka && cluster.spec.owner.is_none() {
            eprintln!("{}: up after {:.0?}; warming it up", cluster.name(), started.elapsed());
            self.warm_up(&mut cluster, workload).with_context(|| format!("warming up {}", cluster.name()))?;
        }
        Ok(cluster)
    }

    fn warm_up(&self, cluster: &mut Cluster, workload: &Workload) -> anyhow::Result<()> {
        let topic = cluster.create_topic(self.rig, &workload.plain(20))?;
        let step = WARM_UP_STEP * workload.brokers * self.warmup_percent / 100;
        for (records, flags) in WARM_UP {
            let flags = flags.split(' ').chain(["--end-to-end"]).map(str::to_owned).collect();
            let records = scaled(records / u64::from(workload.brokers), self.warmup_percent);
            let load = Load { records, flags, ..Load::default() };
            let (mut driver, started) = (Driver::produce(self.rig, cluster, &topic, &load)?, Instant::now());
            while started.elapsed() < step && !driver.has_ended()? {
                self.rig.pause(step / 50)?;
            }
            if driver.has_ended()? {
                driver.finish()?;
            }
        }
        cluster.delete_topics(self.rig)?;
        cluster.settle(self.rig, LONGEST_COMPILING)
    }

    /// Ends the other clusters.
    pub fn retain(&mut self, mut is_needed: impl FnMut(&Spec) -> bool) {
        self.clusters.retain(|cluster| is_needed(&cluster.spec));
    }

    pub fn delete_topics(&mut self) -> anyhow::Result<()> {
        for cluster in self.clusters.iter_mut().filter(|cluster| !cluster.topics.is_empty()) {
            cluster.set_paused(false)?;
            cluster.delete_topics(self.rig).with_context(|| cluster.name())?;
        }
        Ok(())
    }
}
