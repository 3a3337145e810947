//! What all workloads share: the binaries, the data folder, and who gets which CPUs.

use std::io::Write;
use std::path::{self, Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use signal_hook::consts::{SIGINT, SIGTERM};
use tempfile::TempDir;

use crate::tls::Tls;

/// With fewer, a broker and loadgen share them all.
const CPUS_TO_DIVIDE: usize = 4;
const MOST_TOUCHED_BYTES: u64 = 1 << 30;
const LONGEST_SLEEP: Duration = Duration::from_millis(100);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct Rig {
    pub binaries: PathBuf,
    /// Holds all that the run writes, but for its results.
    pub data: TempDir,
    pub broker_cpus: Vec<usize>,
    pub loadgen_cpus: Vec<usize>,
    pub longest_load: Duration,
    /// If a workload needs it, shared brokers get a second listener, and Kafka is still warmed up only once.
    pub tls: Option<Tls>,
    interrupted: Arc<AtomicBool>,
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate lies in the workspace")
}

pub fn kafka_script() -> Command {
    Command::new(repository().join("scripts/kafka"))
}

impl Rig {
    pub fn set_up(binaries: Option<PathBuf>, data: &Path, longest_load: Duration) -> anyhow::Result<Self> {
        let binaries = path::absolute(binaries.map_or_else(build_binaries, Ok)?)?;
        for program in ["millrace", "loadgen"] {
            ensure!(binaries.join(program).is_file(), "{binaries:?} holds no {program}");
        }
        let create = || {
            fs::create_dir_all(data)?;
            tempfile::Builder::new().prefix("run-").tempdir_in(path::absolute(data)?)
        };
        let data = create().with_context(|| format!("cannot create {data:?}"))?;
        // A thousand producers need more files than the usual soft limit.
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
        let allowed = sched_getaffinity(None)?;
        let mut broker_cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
        let loadgen_cpus = match broker_cpus.len() {
            ..CPUS_TO_DIVIDE => broker_cpus.clone(),
            count => broker_cpus.split_off(count / 2),
        };
        // A signal becomes an error at the next step, which ends the brokers and deletes their data.
        let interrupted = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, interrupted.clone())?;
        }
        Ok(Self { binaries, data, broker_cpus, loadgen_cpus, longest_load, tls: None, interrupted })
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    /// Sleeps, or fails after Ctrl-C.
    pub fn pause(&self, mut duration: Duration) -> anyhow::Result<()> {
        loop {
            ensure!(!self.is_interrupted(), "interrupted");
            if duration.is_zero() {
                return Ok(());
            }
            thread::sleep(duration.min(LONGEST_SLEEP));
            duration = duration.saturating_sub(LONGEST_SLEEP);
        }
    }

    pub fn wait_until(
        &self,
        what: &str,
        patience: Duration,
        mut is_so: impl FnMut() -> anyhow::Result<bool>,
    ) -> anyhow::Result<()> {
        let started = Instant::now();
        while !is_so()? {
            ensure!(started.elapsed() < patience, "gave up waiting until {what}");
            self.pause(POLL_INTERVAL.min(started.elapsed()))?;
        }
        Ok(())
    }

    /// Fills and frees this much page cache. A virtual machine may hand free memory back to its host, and a
    /// broker would pay up to three times as much for a write that gets such pages.
    pub fn touch_memory(&self, bytes: u64) -> anyhow::Result<()> {
        let (mut file, block) = (tempfile::tempfile_in(&self.data)?, vec![0; 1 << 20]);
        (0..bytes.min(MOST_TOUCHED_BYTES) >> 20).try_for_each(|_| Ok(file.write_all(&block)?))
    }

    /// Waits until all that was written to the data's file system is on disk.
    pub fn write_back(&self) -> anyhow::Result<()> {
        Ok(rustix::fs::syncfs(fs::File::open(&self.data)?)?)
    }
}

/// The child inherits the affinity of a thread that exists for that purpose.
pub fn spawn_on(cpus: &[usize], command: &mut Command) -> anyhow::Result<Child> {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    let spawn = || {
        sched_setaffinity(None, &set)?;
        command.spawn().with_context(|| format!("cannot start {:?}", command.get_program()))
    };
    thread::scope(|scope| scope.spawn(spawn).join().expect("spawning does not panic"))
}

/// Runs a command that must succeed.
pub fn output_of(command: &mut Command) -> anyhow::Result<String> {
    let output = command.output().with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(output.status.success(), "{command:?} failed\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// Without the variables that `cargo run` sets. ring watches them, and would be built anew for every run.
fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    for (name, _) in env::vars_os() {
        if ["CARGO_MANIFEST_", "CARGO_PKG_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Returns their folder.
fn build_binaries() -> anyhow::Result<PathBuf> {
    let mut cargo = cargo();
    cargo.args(["build", "--release", "--workspace", "--bin", "millrace", "--bin", "loadgen"]);
    cargo.arg("--message-format=json-render-diagnostics");
    let messages = output_of(cargo.current_dir(repository()).stderr(Stdio::inherit()))?;
    let folder_of = |message: &str| {
        let message: serde_json::Value = serde_json::from_str(message).ok()?;
        Some(Path::new(message["executable"].as_str()?).parent()?.to_owned())
    };
    messages.lines().find_map(folder_of).context("cargo named no binary")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_build_does_not_see_the_package_that_runs_it() {
        let cargo = super::cargo();
        for name in ["CARGO_MANIFEST_DIR", "CARGO_PKG_NAME", "CARGO_PKG_VERSION_MAJOR"] {
            assert!(cargo.get_envs().any(|change| change == (name.as_ref(), None)), "{name}");
        }
    }
}
