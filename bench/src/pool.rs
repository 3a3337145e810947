//! The clusters that are up. Workloads share them, so that Kafka is started and warmed up only once.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Context;

use crate::cluster::{Cluster, Spec};
use crate::results::System;
use crate::rig::Rig;
use crate::warm_up;
use crate::workload::Workload;

pub struct Pool<'a> {
    rig: &'a Rig,
    /// Bootstrap addresses of the systems that the suite does not start.
    pub existing: BTreeMap<System, String>,
    pub warmup_percent: u32,
    clusters: Vec<Cluster>,
    /// The cluster that was used last, and so the one that a failure may have upset.
    in_use: Option<Spec>,
}

impl<'a> Pool<'a> {
    pub fn new(rig: &'a Rig, existing: BTreeMap<System, String>, warmup_percent: u32) -> Self {
        Self { rig, existing, warmup_percent, clusters: Vec::new(), in_use: None }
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
            self.in_use = Some(cluster.spec.clone());
            cluster.set_paused(waits).with_context(|| cluster.name())?;
            waiting.extend(cluster.pids().into_iter().filter(|_| waits));
        }
        self.in_use = spec.cloned();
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
            warm_up::general(self.rig, &mut cluster, workload, self.warmup_percent)
                .with_context(|| format!("warming up {}", cluster.name()))?;
        }
        Ok(cluster)
    }

    /// Ends the other clusters.
    pub fn retain(&mut self, mut is_needed: impl FnMut(&Spec) -> bool) {
        self.clusters.retain(|cluster| is_needed(&cluster.spec));
    }

    /// After a failure its state is unknown. The others stay, as warming them up again would take minutes.
    pub fn end_the_one_in_use(&mut self) {
        let in_use = self.in_use.take();
        self.retain(|spec| Some(spec) != in_use.as_ref());
    }

    pub fn delete_topics(&mut self) -> anyhow::Result<()> {
        for cluster in self.clusters.iter_mut().filter(|cluster| !cluster.topics.is_empty()) {
            self.in_use = Some(cluster.spec.clone());
            cluster.set_paused(false)?;
            cluster.delete_topics(self.rig).with_context(|| cluster.name())?;
        }
        Ok(())
    }
}
