//! What all workloads share: the binaries, the data folder, and who gets which CPUs.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, ensure};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::broker::System;

/// With fewer, a broker and loadgen share them all.
const CPUS_TO_DIVIDE: usize = 4;

pub struct Rig {
    pub systems: Vec<System>,
    pub binaries: PathBuf,
    pub data: PathBuf,
    pub broker_cpus: Vec<usize>,
    pub loadgen_cpus: Vec<usize>,
    interrupted: Arc<AtomicBool>,
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate lies in the workspace")
}

pub fn kafka_script() -> Command {
    Command::new(repository().join("scripts/kafka"))
}

impl Rig {
    pub fn set_up(systems: Vec<System>, binaries: Option<PathBuf>, data: PathBuf) -> anyhow::Result<Self> {
        let binaries = binaries.map_or_else(build_binaries, Ok)?;
        if systems.contains(&System::Kafka) {
            output_of(kafka_script().arg("setup").stderr(Stdio::inherit()))?;
        }
        fs::create_dir_all(&data).with_context(|| format!("cannot create {data:?}"))?;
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
        Ok(Self { systems, binaries, data, broker_cpus, loadgen_cpus, interrupted })
    }

    /// Sleeps, or fails after Ctrl-C.
    pub fn pause(&self, duration: Duration) -> anyhow::Result<()> {
        ensure!(!self.interrupted.load(Ordering::Relaxed), "interrupted");
        thread::sleep(duration);
        Ok(())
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

/// Returns their folder.
fn build_binaries() -> anyhow::Result<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["build", "--release", "--workspace", "--bin", "millrace", "--bin", "loadgen"]);
    cargo.arg("--message-format=json-render-diagnostics");
    let messages = output_of(cargo.current_dir(repository()).stderr(Stdio::inherit()))?;
    let folder_of = |message: &str| {
        let message: serde_json::Value = serde_json::from_str(message).ok()?;
        Some(Path::new(message["executable"].as_str()?).parent()?.to_owned())
    };
    messages.lines().find_map(folder_of).context("cargo named no binary")
}
