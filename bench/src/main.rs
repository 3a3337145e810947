//! Runs the workloads of `bench/workloads` against Millrace and Apache Kafka. `docs/benchmarks.md` has the method.

#[allow(dead_code, unused_imports, reason = "the runner does not call the loops yet")]
mod bare;
mod broker;
mod measure;
mod procfs;
mod produce;
mod report;
mod rig;
mod start;
mod trio;
mod workload;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Context;
use clap::{Args, Parser, value_parser};

use crate::broker::System;
use crate::rig::Rig;
use crate::workload::{Kind, Workload};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the same workloads against Millrace and Apache Kafka
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Run the workloads, print a Markdown table and save JSON
    Run(Options),
    /// Measure the machine's limit with a loop that only moves bytes, and print JSON
    Bare(bare::Options),
    #[command(hide = true)]
    BareServer { load: String },
}

#[derive(Args)]
struct Options {
    /// Run this workload alone; may be repeated
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// Run this system alone
    #[arg(long)]
    system: Option<System>,
    /// Measured runs of each workload [default: as its file says]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    runs: Option<u32>,
    /// Send this share of each workload's records
    #[arg(long, value_name = "PERCENT", default_value_t = 100, value_parser = value_parser!(u32).range(1..))]
    scale: u32,
    /// Use the millrace and loadgen in this folder [default: build them for release]
    #[arg(long, value_name = "FOLDER")]
    bin_dir: Option<PathBuf>,
    /// Where the brokers keep their temporary data [default: target/bench]
    #[arg(long, value_name = "FOLDER")]
    data_dir: Option<PathBuf>,
    /// Where to save the results [default: target/bench/results.json]
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(options) => run(&options),
        Command::Bare(options) => bare::run(&options),
        Command::BareServer { load } => bare::serve(&load),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> anyhow::Result<()> {
    let mut workloads = Workload::load_all(&rig::repository().join("bench/workloads"), &options.only)?;
    for workload in &mut workloads {
        workload.resize(options.runs, options.scale);
    }
    let own_folder = rig::repository().join("target/bench");
    let json_path = options.json.clone().unwrap_or_else(|| own_folder.join("results.json"));
    let cannot_save = || format!("cannot write {json_path:?}");
    json_path.parent().map_or(Ok(()), fs::create_dir_all).with_context(cannot_save)?;
    let systems = options.system.map_or(vec![System::Millrace, System::Kafka], |system| vec![system]);
    let rig = Rig::set_up(systems, options.bin_dir.clone(), options.data_dir.clone().unwrap_or(own_folder))?;

    let started = Instant::now();
    let mut results = Vec::new();
    for workload in &workloads {
        let runs = match &workload.kind {
            Kind::Produce(load) => produce::run(&rig, workload, load),
            Kind::Start => start::run(&rig, workload),
            Kind::Failover(crash) => trio::fail_over(&rig, workload, crash),
            Kind::IdleCluster { loadgen_flags } => trio::idle(&rig, workload, loadgen_flags),
        };
        results.push((workload, runs.with_context(|| format!("workload {}", workload.name))?));
    }
    print!("{}", report::markdown(&rig.systems, &results));
    fs::write(&json_path, format!("{:#}\n", report::json(&rig, &results))).with_context(cannot_save)?;
    eprintln!("Took {} s. Saved {}", started.elapsed().as_secs(), json_path.display());
    Ok(())
}
