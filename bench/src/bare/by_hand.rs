//! `millrace-bench bare`: one run of a bare loop, outside any workload.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, ensure};
use clap::Args;
use rustix::thread::{CpuSet, sched_getaffinity};
use serde_json::json;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::{Load, Server};
use crate::{procfs, rig};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    load: Load,
    /// The loop's CPUs; it has a thread for each [default: all]
    #[arg(long, value_name = "CPU,...", value_delimiter = ',')]
    server_cpus: Vec<usize>,
    /// The driver's CPUs [default: all]
    #[arg(long, value_name = "CPU,...", value_delimiter = ',')]
    client_cpus: Vec<usize>,
    /// Where the loop keeps its temporary files [default: target/bench]
    #[arg(long, value_name = "FOLDER")]
    data_dir: Option<PathBuf>,
    /// Save the latency histograms
    #[arg(long, value_name = "FILE")]
    hdr: Option<PathBuf>,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let (server_cpus, client_cpus) = (usable(&options.server_cpus)?, usable(&options.client_cpus)?);
    let data = options.data_dir.clone().unwrap_or_else(|| rig::repository().join("target/bench"));
    fs::create_dir_all(&data).with_context(|| format!("cannot create {data:?}"))?;
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    let go_on = || {
        ensure!(!interrupted.load(Ordering::Relaxed), "interrupted");
        Ok(())
    };

    let mut server = Server::start(&options.load, &data, &server_cpus)?;
    let machine_cpu_s = || anyhow::Ok(procfs::machine_cpu_s()? - procfs::own_cpu_s()?);
    let (machine_before_s, clock) = (machine_cpu_s()?, procfs::CpuClock::start(server.pid())?);
    let outcome = server.drive(&client_cpus, &go_on)?;
    let server_s = clock.elapsed_s()?.max(1e-6);
    rustix::fs::syncfs(fs::File::open(&data)?)?;
    let machine_s = (machine_cpu_s()? - machine_before_s).max(server_s);

    let (records, mib) = (outcome.records as f64, outcome.bytes as f64 / f64::from(1 << 20));
    let figures = json!({
        "records": outcome.records,
        "bytes": outcome.bytes,
        "elapsed_s": outcome.elapsed_s,
        "records_per_s": (records / outcome.elapsed_s).round(),
        "mib_per_s": mib / outcome.elapsed_s,
        "records_per_broker_cpu_s": (records / server_s).round(),
        "records_per_machine_cpu_s": (records / machine_s).round(),
        "broker_cpu_s_per_gib": server_s * 1024.0 / mib,
        "machine_cpu_s_per_gib": machine_s * 1024.0 / mib,
        "latency_us": outcome.latency_json(),
    });
    println!("{figures:#}");
    options.hdr.as_ref().map_or(Ok(()), |path| outcome.save_hdr(path))
}

/// None stands for all.
fn usable(cpus: &[usize]) -> anyhow::Result<Vec<usize>> {
    let mask = sched_getaffinity(None)?;
    let allowed: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).collect();
    for cpu in cpus {
        ensure!(allowed.contains(cpu), "CPU {cpu} is not among this process's CPUs, {allowed:?}");
    }
    Ok(if cpus.is_empty() { allowed } else { cpus.to_vec() })
}
