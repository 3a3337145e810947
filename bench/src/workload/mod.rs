//! A workload, as its properties file describes it. Each point of a sweep is a workload of its own.

mod keys;
mod parse;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};

use crate::measure::Measure;
use crate::payload::RECORD_BYTES;
use crate::results::{Point, System, Target};

#[derive(Clone)]
pub struct Workload {
    pub name: String,
    pub title: String,
    pub note: Option<String>,
    pub order: u32,
    pub sweep: Option<Point>,
    pub kind: Kind,
    pub brokers: u32,
    pub systems: Vec<System>,
    /// `None` leaves the choice to a trial.
    pub variant: Option<Variant>,
    /// Its brokers are neither warmed up nor shared with other workloads.
    pub is_fresh: bool,
    pub is_quick: bool,
    pub has_bare_loop: bool,
    pub min_cpus: usize,
    pub runs: u32,
    pub warmup_runs: u32,
    pub load: Load,
    /// The measures that get a row in the table. The first decides Kafka's trial.
    pub reported: Vec<Measure>,
    pub targets: Vec<Target>,
    /// Each under `millrace`, `kafka` or `topic`.
    settings: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Produce { offer: Option<Offer>, expects_deletion: bool, reads_back: bool },
    Consume { consumers: u32 },
    Drain { backlog: u64 },
    Start,
    Recovery,
    Failover { after: Duration, spinners_per_cpu: usize },
    IdleCluster { idling: Duration },
}

/// A rate that is a share of the peak, which is measured first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Offer {
    pub percent: u32,
    pub duration: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct Load {
    pub records: u64,
    pub partitions: i32,
    /// Records per second.
    pub rate: Option<f64>,
    /// Without `--partitions` and `--throughput`.
    pub flags: Vec<String>,
    pub consumer_flags: Vec<String>,
    pub has_text_payload: bool,
    pub uses_kafka_tools: bool,
    pub has_tls: bool,
}

/// Kafka's settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant {
    Default,
    Tuned,
}

impl Variant {
    pub fn key(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::Tuned => "tuned",
        }
    }
}

impl Kind {
    pub fn key(&self) -> &'static str {
        match self {
            Self::Produce { .. } => "produce",
            Self::Consume { .. } => "consume",
            Self::Drain { .. } => "drain",
            Self::Start => "start",
            Self::Recovery => "recovery",
            Self::Failover { .. } => "failover",
            Self::IdleCluster { .. } => "idle-cluster",
        }
    }
}

impl Workload {
    /// Those named in `only`, or else all, in the order in which they run: single brokers first.
    pub fn load_all(folder: &Path, only: &[String]) -> anyhow::Result<Vec<Self>> {
        let mut workloads = Vec::new();
        for entry in fs::read_dir(folder).with_context(|| format!("cannot list {folder:?}"))? {
            let path = entry?.path();
            if let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".properties")) {
                let parse = || parse::file(name, &fs::read(&path)?);
                workloads.extend(parse().with_context(|| format!("cannot use {path:?}"))?);
            }
        }
        workloads.sort_by(|a, b| (a.brokers, a.order, a.family()).cmp(&(b.brokers, b.order, b.family())));
        if let Some(unknown) = only.iter().find(|name| !workloads.iter().any(|it| it.answers_to(name))) {
            let names: Vec<_> = workloads.iter().map(|workload| workload.name.as_str()).collect();
            bail!("no workload is named {unknown:?}: choose among {}", names.join(", "));
        }
        workloads.retain(|workload| only.is_empty() || only.iter().any(|name| workload.answers_to(name)));
        Ok(workloads)
    }

    /// The name of its file.
    pub fn family(&self) -> &str {
        self.sweep.as_ref().map_or(&self.name, |point| &point.workload)
    }

    fn answers_to(&self, name: &str) -> bool {
        self.name == name || self.family() == name
    }

    pub fn resize(&mut self, runs: Option<u32>, percent: u32) {
        self.runs = runs.unwrap_or(self.runs);
        self.load.records = scaled(self.load.records, percent);
        match &mut self.kind {
            Kind::Drain { backlog } => *backlog = scaled(*backlog, percent),
            Kind::Produce { offer: Some(Offer { duration, .. }), .. }
            | Kind::Failover { after: duration, .. }
            | Kind::IdleCluster { idling: duration } => *duration = duration.saturating_mul(percent) / 100,
            _ => {}
        }
    }

    /// The same workload with its offer turned into a rate, given the peak in records per second.
    pub fn offered(&self, peak: Option<f64>) -> Self {
        let mut fixed = self.clone();
        if let (Kind::Produce { offer: Some(offer), .. }, Some(peak)) = (&self.kind, peak) {
            let rate = (peak * f64::from(offer.percent) / 100.0).ceil();
            fixed.load.rate = Some(rate);
            fixed.load.records = (rate * offer.duration.as_secs_f64()).ceil() as u64;
        }
        fixed
    }

    /// The same brokers, for a topic without settings.
    pub fn plain(&self, partitions: i32) -> Self {
        Self { load: Load { partitions, ..Load::default() }, settings: BTreeMap::new(), ..self.clone() }
    }

    /// `owner` is `millrace`, `kafka` or `topic`.
    pub fn settings_of(&self, owner: &str) -> Vec<(String, String)> {
        let own = |(key, value): (&String, &String)| {
            Some((key.strip_prefix(owner)?.strip_prefix('.')?.to_owned(), value.clone()))
        };
        self.settings.iter().filter_map(own).collect()
    }
}

impl Load {
    /// A share of it that lasts no longer than `longest`, if it has a rate.
    pub fn shortened(&self, percent: u32, longest: Duration) -> Self {
        let most = self.rate.map_or(u64::MAX, |rate| (rate * longest.as_secs_f64()).ceil() as u64);
        Self { records: scaled(self.records, percent).min(most), ..self.clone() }
    }

    /// Of its values, before any compression.
    pub fn bytes(&self) -> u64 {
        let size = self.flags.iter().skip_while(|flag| *flag != "--record-size").nth(1);
        self.records.saturating_mul(size.and_then(|size| size.parse().ok()).unwrap_or(RECORD_BYTES as u64))
    }

    pub fn is_transactional(&self) -> bool {
        self.flags.iter().any(|flag| flag.contains("transaction"))
    }
}

pub fn scaled(records: u64, percent: u32) -> u64 {
    records.saturating_mul(percent.into()).div_ceil(100)
}
