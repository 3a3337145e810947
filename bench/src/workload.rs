//! A workload, as its properties file describes it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use millrace_wire::properties;

use crate::broker::System;
use crate::measure::{self, Measure};

pub struct Workload {
    pub name: String,
    pub title: String,
    pub kind: Kind,
    pub runs: u32,
    /// The measures that get a row in the table.
    pub reported: Vec<Measure>,
    /// Broker settings, each under its system's name.
    settings: BTreeMap<String, String>,
}

pub enum Kind {
    Produce(Load),
    Start,
    Failover(Crash),
    IdleCluster { loadgen_flags: Vec<String> },
}

pub struct Crash {
    pub records: u64,
    pub after: Duration,
    pub spinners_per_cpu: usize,
    pub loadgen_flags: Vec<String>,
}

pub struct Load {
    pub records: u64,
    pub warmup_runs: u32,
    pub loadgen_flags: Vec<String>,
}

impl Workload {
    /// Those named in `only`, or else all, in order of their names.
    pub fn load_all(folder: &Path, only: &[String]) -> anyhow::Result<Vec<Self>> {
        let mut workloads = Vec::new();
        for entry in fs::read_dir(folder).with_context(|| format!("cannot list {folder:?}"))? {
            let path = entry?.path();
            if let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".properties")) {
                let parse = || Self::parse(name, &fs::read(&path)?);
                workloads.push(parse().with_context(|| format!("cannot use {path:?}"))?);
            }
        }
        workloads.sort_by(|a, b| a.name.cmp(&b.name));
        let names: Vec<_> = workloads.iter().map(|workload| workload.name.clone()).collect();
        if let Some(unknown) = only.iter().find(|name| !names.contains(name)) {
            bail!("no workload is named {unknown:?}: choose among {}", names.join(", "));
        }
        workloads.retain(|workload| only.is_empty() || only.contains(&workload.name));
        Ok(workloads)
    }

    fn parse(name: &str, text: &[u8]) -> anyhow::Result<Self> {
        let pairs = properties::parse(text)?.into_iter();
        let mut keys: BTreeMap<_, _> = pairs.map(|pair| (pair.key, pair.value.trim().to_owned())).collect();
        let mut take = |key: &str| keys.remove(key).with_context(|| format!("{key} is missing"));
        let words = |text: String| text.split_whitespace().map(str::to_owned).collect();
        let (kind, measures) = match take("kind")?.as_str() {
            "produce" => {
                let load = Load {
                    records: take("records")?.parse().context("records")?,
                    warmup_runs: take("warmup.runs")?.parse().context("warmup.runs")?,
                    loadgen_flags: words(take("loadgen")?),
                };
                (Kind::Produce(load), measure::OF_PRODUCE)
            }
            "start" => (Kind::Start, measure::OF_START),
            "failover" => {
                let crash = Crash {
                    records: take("records")?.parse().context("records")?,
                    after: Duration::from_millis(take("kill.after.ms")?.parse().context("kill.after.ms")?),
                    spinners_per_cpu: take("spinners.per.cpu")?
                        .parse::<u8>()
                        .context("spinners.per.cpu")?
                        .into(),
                    loadgen_flags: words(take("loadgen")?),
                };
                (Kind::Failover(crash), measure::OF_FAILOVER)
            }
            "idle-cluster" => {
                (Kind::IdleCluster { loadgen_flags: words(take("loadgen")?) }, measure::OF_IDLE_CLUSTER)
            }
            other => bail!("kind must be produce, start, failover or idle-cluster, not {other:?}"),
        };
        let find = |key: &str| {
            let found = measures.iter().find(|measure| measure.key == key.trim());
            found.copied().with_context(|| format!("report names {key:?}, which this kind does not measure"))
        };
        let reported = take("report")?.split(',').map(find).collect::<Result<_, _>>()?;
        let title = take("title")?;
        let runs = take("runs")?.parse::<std::num::NonZeroU32>().context("runs")?.get();
        let is_setting = |key: &str| matches!(key.split_once('.'), Some(("millrace" | "kafka", _)));
        if let Some(unknown) = keys.keys().find(|key| !is_setting(key)) {
            bail!("{unknown} is not a key of this kind of workload");
        }
        Ok(Self { name: name.to_owned(), title, kind, runs, reported, settings: keys })
    }

    pub fn resize(&mut self, runs: Option<u32>, percent: u32) {
        self.runs = runs.unwrap_or(self.runs);
        let scale = |records: &mut u64| *records = records.saturating_mul(percent.into()).div_ceil(100);
        match &mut self.kind {
            Kind::Produce(load) => scale(&mut load.records),
            Kind::Failover(crash) => {
                scale(&mut crash.records);
                crash.after = crash.after.saturating_mul(percent) / 100;
            }
            Kind::Start | Kind::IdleCluster { .. } => {}
        }
    }

    /// As `KEY=VALUE`.
    pub fn settings_of(&self, system: System) -> impl Iterator<Item = String> {
        self.settings.iter().filter_map(move |(key, value)| {
            let (owner, key) = key.split_once('.')?;
            (owner == system.key()).then(|| format!("{key}={value}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: &str = "title=T\nkind=start\nruns=1\nreport=first_produce_ms\n";

    #[test]
    fn each_system_gets_its_own_settings() {
        let text = format!("{START}millrace.num.shards=2\nkafka.num.io.threads=4");
        let workload = Workload::parse("t", text.as_bytes()).unwrap();
        assert!(workload.settings_of(System::Millrace).eq(["num.shards=2"]));
        assert!(workload.settings_of(System::Kafka).eq(["num.io.threads=4"]));
    }

    #[test]
    fn mistakes_are_named() {
        for (line, named) in [
            ("recods=1", "recods"),
            ("runs=0", "runs"),
            ("kind=produce", "records"),
            ("report=records_per_s", "records_per_s"),
        ] {
            let error = Workload::parse("t", format!("{START}{line}").as_bytes()).err().unwrap();
            assert!(error.to_string().contains(named), "{line}: {error}");
        }
    }
}
