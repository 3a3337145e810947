//! The folder that a run's results go to, after each workload.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, ensure};

use crate::options::Options;
use crate::results::{Machine, Results, System, WorkloadResult};
use crate::rig::{self, Rig};
use crate::{kafka, procfs, report};

const JSON_FILE: &str = "results.json";
const HISTOGRAMS: &str = "histograms";

pub struct Store {
    pub folder: PathBuf,
    /// This run's alone. `saved` also has those that an update keeps.
    pub own: Results,
    saved: Results,
    is_update: bool,
    json_copy: PathBuf,
    started: Instant,
}

/// A histogram log, and its path in the folder.
pub type HistogramFile = (String, String);

pub fn histogram_path(workload: &str, system: System, run: usize) -> String {
    format!("{HISTOGRAMS}/{workload}.{}.{}.hdr", system.key(), run + 1)
}

pub fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}

impl Store {
    /// Fails now, and not after the first workload, if the results cannot be saved.
    pub fn open(options: &Options, rig: &Rig, starts_kafka: bool) -> anyhow::Result<Self> {
        let own_folder = rig::repository().join("target/bench");
        let own = Results {
            arguments: env::args_os().skip(1).map(|it| it.to_string_lossy().into_owned()).collect(),
            commit: commit(),
            started: Some(now()),
            machine: machine(rig, starts_kafka),
            ..Results::default()
        };
        let (folder, saved) = match &options.update {
            Some(folder) => (folder.clone(), earlier_results(folder, &own.machine)?),
            None => (options.out.clone().unwrap_or_else(|| own_folder.join("report")), own.clone()),
        };
        let is_update = options.update.is_some();
        if !is_update {
            clear(&folder)?;
        }
        let json_copy = options.json.clone().unwrap_or_else(|| own_folder.join(JSON_FILE));
        let store = Self { folder, own, saved, is_update, json_copy, started: Instant::now() };
        store.save_json()?;
        Ok(store)
    }

    pub fn add(&mut self, name: &str, result: WorkloadResult, files: &[HistogramFile]) -> anyhow::Result<()> {
        self.own.workloads.insert(name.to_owned(), result.clone());
        self.own.duration_s = self.started.elapsed().as_secs_f64();
        if !self.is_update {
            self.saved.duration_s = self.own.duration_s;
        }
        let earlier = self.saved.clone();
        self.saved.workloads.insert(name.to_owned(), result);
        for (path, log) in files {
            write(&self.folder.join(path), log)?;
        }
        remove_histograms(&self.folder, &earlier, &self.saved);
        self.save_json()
    }

    pub fn write_report(&self) -> anyhow::Result<()> {
        report::write(&self.saved, &self.folder)
    }

    /// Puts a copy in the place of the report in `folder`.
    pub fn publish(&self, folder: &Path) -> anyhow::Result<()> {
        clear(folder)?;
        for path in histograms_of(&self.saved).chain([JSON_FILE]) {
            write(&folder.join(path), &fs::read_to_string(self.folder.join(path))?)?;
        }
        report::write(&self.saved, folder)
    }

    fn save_json(&self) -> anyhow::Result<()> {
        let json = serde_json::to_string_pretty(&self.saved)? + "\n";
        write(&self.folder.join(JSON_FILE), &json)?;
        write(&self.json_copy, &json)
    }
}

fn histograms_of(results: &Results) -> impl Iterator<Item = &str> {
    let systems = results.workloads.values().flat_map(|it| System::ALL.map(|system| it.of(system))).flatten();
    systems.flat_map(|system| &system.runs).filter_map(|run| run.histograms.as_deref())
}

fn write(path: &Path, text: &str) -> anyhow::Result<()> {
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, text));
    written.with_context(|| format!("cannot write {path:?}"))
}

/// Makes room for a new report. Only the files of an earlier one go.
fn clear(folder: &Path) -> anyhow::Result<()> {
    report::check_folder(folder)?;
    if folder.join(JSON_FILE).exists() {
        remove_histograms(folder, &report::load(folder)?, &Results::default());
    }
    Ok(())
}

fn remove_histograms(folder: &Path, earlier: &Results, kept: &Results) {
    let unused = histograms_of(earlier).filter(|path| !histograms_of(kept).any(|kept| kept == *path));
    for name in unused.filter_map(|path| Path::new(path).file_name()) {
        let _ = fs::remove_file(folder.join(HISTOGRAMS).join(name));
    }
}

/// A report names one machine, so all of its figures must come from it.
fn earlier_results(folder: &Path, now: &Machine) -> anyhow::Result<Results> {
    report::check_folder(folder)?;
    let earlier = report::load(&folder.join(JSON_FILE))?;
    let then = &earlier.machine;
    let hardware = |it: &Machine| {
        (it.cpu.clone(), it.broker_cpus.clone(), it.loadgen_cpus.clone(), it.file_system.clone())
    };
    ensure!(
        hardware(then) == hardware(now),
        "{folder:?} was measured on other hardware, {:?}, so --update cannot add to it",
        hardware(then)
    );
    Ok(earlier)
}

fn machine(rig: &Rig, starts_kafka: bool) -> Machine {
    Machine {
        cpu: procfs::value("cpuinfo", "model name").ok(),
        memory: procfs::value("meminfo", "MemTotal").ok(),
        kernel: procfs::read("sys/kernel/osrelease").ok().map(|release| release.trim().to_owned()),
        broker_cpus: rig.broker_cpus.clone(),
        loadgen_cpus: rig.loadgen_cpus.clone(),
        file_system: procfs::file_system_of(rig.data.path()),
        java: starts_kafka.then(kafka::java_version).flatten(),
        kafka: starts_kafka.then(kafka::version).flatten(),
    }
}

/// A changed report does not make the code dirty.
fn commit() -> Option<String> {
    let git = |words: &str| {
        rig::output_of(Command::new("git").args(words.split(' ')).current_dir(rig::repository()))
    };
    let changes = git("status --porcelain --untracked-files=no -- . :!results").ok()?;
    Some(git("describe --always").ok()? + if changes.is_empty() { "" } else { "-dirty" })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::{Run, SystemResult};

    const LOG: &str = "#[Histogram log format version 1.3]\n";

    fn finished_run(folder: PathBuf, workload: &str) -> Store {
        let (own, saved, json_copy) = (Results::default(), Results::default(), folder.join("copy.json"));
        let mut store = Store { folder, own, saved, is_update: false, json_copy, started: Instant::now() };
        let path = histogram_path(workload, System::Millrace, 0);
        let values = [("records_per_s".to_owned(), 5.0)].into();
        let mut result = WorkloadResult { title: workload.to_owned(), ..WorkloadResult::default() };
        let run = Run { values, histograms: Some(path.clone()), ..Run::default() };
        result.set(System::Millrace, SystemResult::of(vec![run]));
        store.add(workload, result, &[(path, LOG.to_owned())]).unwrap();
        store
    }

    #[test]
    fn publishing_replaces_the_report_and_keeps_the_notes() {
        let home = tempfile::tempdir().unwrap();
        let published = home.path().join("results");
        finished_run(home.path().join("a"), "earlier").publish(&published).unwrap();
        fs::write(published.join("notes.md"), "Mine").unwrap();
        finished_run(home.path().join("b"), "later").publish(&published).unwrap();

        let read = |path: &str| fs::read_to_string(published.join(path)).ok();
        assert_eq!(read(&histogram_path("earlier", System::Millrace, 0)), None);
        assert_eq!(read(&histogram_path("later", System::Millrace, 0)).unwrap(), LOG);
        assert_eq!(read("notes.md").unwrap(), "Mine");
        assert!(read("README.md").is_some_and(|page| page.contains("later") && !page.contains("earlier")));
    }
}
